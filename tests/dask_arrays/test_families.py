"""The families of rules that are promised to stay lazy, on uneven chunks, in reverse mode, forward mode and hvp."""

import tracemalloc

import numpy as np
import pytest

import chainrules as cr
from tests.dask_arrays.comparing import assert_close, compare, computed, da, refusing, uneven

RNG = np.random.default_rng(0)
X, W, CUBE = RNG.normal(size=(7, 4)), RNG.normal(size=4), RNG.normal(size=(3, 4, 2))


def like(x, index):
    return uneven(index) if hasattr(x, "chunks") else np.asarray(index)


OF_ONE = {
    "elementwise": lambda x: np.tanh(x) * np.exp(-x) / (1 + x**2),
    "branches": lambda x: np.where(x > 0, np.maximum(x, 0.5), np.clip(x, -1, 1) * abs(x)),
    "complex": lambda x: abs(np.exp(1j * x) + x),
    "sum": lambda x: x.sum(axis=0) * np.mean(x, axis=1, keepdims=True),
    "extremes": lambda x: np.max(x, axis=1) * x.min(),
    "variance": lambda x: np.var(x, axis=0) + x.std(),
    "prod": lambda x: np.prod(x, axis=1),
    "cumsum": lambda x: np.cumsum(x, axis=0),
    "cumprod": lambda x: np.cumprod(x, axis=0),
    "norm": lambda x: np.linalg.norm(x, axis=1),
    "gram": lambda x: x.T @ x,
    "diagonal": lambda x: np.einsum("ii->i", x[:4]),
    "reshape": lambda x: x.reshape(7, 2, 2).transpose(2, 0, 1).ravel()[1:] ** 2,
    "join": lambda x: np.concatenate([x, 2 * x[:2]]) + np.stack([x[0], x[1]]).sum(axis=0),
    "rechunk": lambda x: (x.rechunk((2, 4)) if hasattr(x, "chunks") else x) ** 2,
    "slices": lambda x: x[1:, ::-2] * x[-2::-1, None, 1],
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 2), (0, -1)),
    "a slice with an empty chunk": lambda x: x[1:3:2, 1] ** 3,
    "one entry": lambda x: x[3, -1] * x[..., 0],
    "repeats": lambda x: x[[5, 0, -2, 5, 1]][:, [1, 1, 3]],
    "rows by a mask": lambda x: x[X[:, 0] > 0, 1:],
    "lazy indices": lambda x: x[like(x, [6, 0, 6, -1, 2])],
    "lazy position": lambda x: x[:, 0][np.argmax(x[:, 1])],
    "products under a lazy mask": lambda x: np.max(np.where(x[x[:, 0] > 0] > 0, x[x[:, 0] > 0], 0) @ W),
    "lazy mask": lambda x: x[x > 0.5] ** 2,
    "mean under a lazy mask": lambda x: np.mean(x[x[:, 0] > 0], axis=0) * np.var(x[x[:, 1] > 0][:, 2]),
}
OF_TWO = {
    "broadcast": (lambda x, w: x * w + w[None] ** 2, X, W),
    "matvec": (lambda x, w: x @ w, X, W),
    "vecmat": (lambda x, w: w @ x.T, X, W),
    "dot": (lambda x, w: np.dot(x, w), X, CUBE[0]),
    "stacks": (lambda x, c: x @ c, X[None], CUBE),
    "tensordot": (lambda x, c: np.tensordot(x, c, (1, 1)), X, CUBE),
    "einsum": (lambda x, c: np.einsum("ij,ajk,ij->ak", x, c, x), X, CUBE),
    "outer": (lambda x, w: np.outer(x[:, 0], w), X, W),
    "complex product": (lambda x, w: (x @ w) / 4, X + 0.5j * X[::-1], W * 1j),
}


@pytest.mark.parametrize("name", OF_ONE)
def test_of_one_array(name):
    compare(OF_ONE[name], [X], [uneven(X)])


@pytest.mark.parametrize("name", OF_TWO)
def test_of_two_arrays(name):
    f, a, b = OF_TWO[name]
    compare(f, [a, b], [uneven(a), da.from_array(b, chunks=3)], order=1)
    compare(f, [a, b], [uneven(a), b])


def test_random_indices_on_random_chunks():
    rng = np.random.default_rng(1)
    for _ in range(20):
        ends = [None, *range(-7, 9)]
        rows = slice(rng.choice(ends), rng.choice(ends), rng.choice([-3, -1, 1, 2, 5]))
        columns = [int(rng.integers(-4, 4)), rng.integers(-4, 4, 5), rng.random(4) < 0.6][rng.integers(3)]
        lazy = da.from_array(X, chunks=tuple(rng.integers(1, 5, 2).tolist()))
        gradient = cr.grad(lambda x, index: np.sum(x[index] ** 2))
        assert_close(computed(gradient(lazy, (rows, columns))), gradient(X, (rows, columns)))


def test_building_takes_no_memory_of_the_datas_size():
    def loss(xs):
        x, w = xs
        windows = np.lib.stride_tricks.sliding_window_view(x[:, 0], 2)
        return np.sum((x + w)[[5, 5, -1]]) + np.mean(np.prod(x[::2], axis=1)) + np.max(windows) + np.sum(x[x > w[0]])

    x = da.ones((10**8, 4), chunks=(4 * 10**7, 4))
    tracemalloc.start()
    try:
        with refusing():
            cr.grad(loss)([x, W])
            cr.jvp(lambda w: loss([x, w]), (W,), (W,))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 100


def test_single_precision_stays_single():
    x = X.astype(np.float32)
    compare(lambda x, w: np.mean(x @ w), [x, x[0]], [uneven(x), uneven(x[0])], order=1, tolerance=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("product", [np.matmul, lambda x, w: np.einsum("ij,j", x, w)], ids=["matmul", "einsum"])
def test_strong_zeros(product):
    rows = X.copy()
    rows[2, 1], rows[5, 0] = np.nan, np.inf
    good = np.isfinite(rows).all(axis=1)
    gradient = cr.grad(lambda w: np.sum(np.where(good, product(uneven(rows), w), 0)))(W)
    assert_close(computed(gradient), X[good].sum(axis=0))


def test_an_unused_or_linear_argument_has_its_chunks_too():
    x, y = uneven(X), da.from_array(X, chunks=2)
    with refusing():
        dx, dy = cr.grad(lambda x, y: np.sum(y), (0, 1))(x, y)
        (pulled,) = cr.vjp(np.negative, x)[1](X)
    assert (dx.chunks, dy.chunks, pulled.chunks) == (x.chunks, y.chunks, x.chunks)
    assert_close(computed([dx, dy, pulled]), [0 * X, 0 * X + 1, -X])


def test_any_rule_can_prepare_the_parameters():
    @cr.primitive
    def opaque(w):
        return np.array([np.expm1(float(v)) for v in w])

    def loss(w, rows):
        v = np.linalg.solve(np.eye(4) + np.outer(w, w), np.sort(opaque(w)))
        v[1:3] = np.cumprod(v[:2])
        return np.mean((rows @ (v * np.linalg.eigh(np.diag(w) + 1)[0])) ** 2)

    with cr.rule_scope():
        cr.rrule.register(opaque)(lambda f, w: (f(w), lambda dy: (cr.NoTangent(), np.array(dy) * np.exp(w))))
        with refusing():
            lazy = cr.grad(loss)(W, uneven(X))
        assert_close(computed(lazy), cr.grad(loss)(W, X))


def test_a_hessian_by_parameters_is_lazy():
    hessian = cr.hessian(lambda w, rows: np.sum(np.logaddexp(0, rows @ w)))
    with refusing():
        lazy = hessian(W[:2], uneven(X[:, :2]))
    assert_close(computed(lazy), hessian(W[:2], X[:, :2]))


def test_a_later_write_to_the_data_changes_nothing():
    rows = uneven(X)
    _, pullback = cr.vjp(lambda w: np.sum(rows * w) + np.sum(rows @ w), W)
    rows[0] = 100.0
    assert_close(computed(pullback(1.0)), (2 * X.sum(axis=0),))


@pytest.mark.parametrize("reduce", [np.sum, np.mean, lambda x: 0.5 * np.sum(x) / len(x)])
@pytest.mark.parametrize("wrap", [lambda f: f, cr.blockwise], ids=["direct", "blockwise"])
def test_each_block_of_a_gradient_needs_only_its_own_block_of_data(reduce, wrap):
    """If it needed the total, all blocks would be held until the reduction ends."""
    read = []

    def load(block_id=None):
        read.append(block_id[0])
        return X

    rows = da.map_blocks(load, chunks=((7,) * 5, (4,)), meta=np.empty((0, 0)))
    losses = wrap(lambda rows, w: np.logaddexp(0, rows @ w))
    both = cr.value_and_grad(lambda w, rows: reduce(losses(rows, w)) + np.sum(w**2), (0, 1))(W, rows)
    both[1][1].blocks[3].compute(scheduler="synchronous")
    assert read == [3]
    computed(both)
    assert sorted(read[1:]) == [0, 1, 2, 3, 4]


def test_a_random_checkpoint_has_the_derivative_of_its_value():
    rng = np.random.default_rng(0)
    for f in (lambda gain, rows=uneven(np.ones(5)): gain * rows, lambda gain: gain * uneven(np.ones(5))):  # noqa: B008
        noisy = cr.checkpoint(lambda gain, f=f: np.sum(f(gain) * rng.normal(size=5)))
        assert_close(*computed(cr.value_and_grad(noisy)(1.0)))
