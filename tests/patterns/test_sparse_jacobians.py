"""`jacobian` and `hessian` with sparse=True: the numbers, the stored entries, and what is kept between calls."""

import dataclasses
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules.engine import directions
from chainrules.patterns import reachability

scipy = pytest.importorskip("scipy")
from chainrules.scipy import fft, ndimage, signal, sparse, special  # noqa: E402

X = np.random.default_rng(0).uniform(0.5, 1.5, 12)
BAND = np.eye(12, k=-1) - 2 * np.eye(12) + np.eye(12, k=1)
CSR = scipy.sparse.csr_array(BAND)
EVEN = np.arange(12) % 2 == 0
CELLS = np.arange(12) // 3


def agrees(f, x=X, transform=cr.jacobian):
    """Check the sparse result against the dense one. Returns both."""
    got = transform(f, sparse=True)(x)
    dense = np.reshape(transform(f)(x), got.shape)
    assert type(got) is scipy.sparse.csr_array and got.dtype == dense.dtype
    assert all(np.all(np.diff(row) > 0) for row in np.split(got.indices, got.indptr[1:-1]))
    assert_allclose(got.toarray(), dense, rtol=1e3 * np.finfo(dense.dtype).eps, atol=1e-12)
    return got, dense


def grid(u):
    return u.reshape(3, 4)


def stencil(u):
    out = np.zeros_like(u)
    out[1:-1] = u[:-2] - 2 * u[1:-1] + u[2:] + np.exp(u[1:-1])
    return out


def through_views(u):
    out = u**2
    rows = grid(out)
    rows[0] = rows[1] * rows[2]
    rows.T[1] += np.sin(u[:3])
    out[-1] = 1.0
    return out


def in_a_loop(u):
    out, previous = np.zeros_like(u), 0.0
    for i in range(12):
        flux = u[i] * u[i - 1]
        out[i], previous = flux + np.sin(previous), flux
    return out


def added_at(u):
    out = np.zeros_like(u)
    np.add.at(out, CELLS, u**2)
    return out


def stepped(u):
    for _ in range(3):
        u = u + 0.1 * stencil(u)
    return u


def arrow(u):
    return np.concatenate([[np.sum(u**2)], u[0] * u[1:]])


TIGHT = {
    "stencil": stencil,
    "views": through_views,
    "loop": in_a_loop,
    "steps": stepped,
    "arrow": arrow,
    "add.at": added_at,
    "checkpoint": lambda u: cr.checkpoint(stencil)(u),
    "object array": lambda u: np.array([u[0] * u[1], np.sin(u[2]), 1.0]),
    "bincount": lambda u: np.bincount(CELLS, u**2),
    "reduceat": lambda u: np.add.reduceat(u**2, [0, 5, 7]),
    "pad": lambda u: np.diff(np.pad(grid(u), 1, "wrap") ** 2, axis=0),
    "gradient": lambda u: np.gradient(grid(u) ** 2, axis=1),
    "windows": lambda u: sliding_window_view(u, 3).prod(axis=1),
    "constant mask": lambda u: np.where(EVEN, u, np.roll(u, 3)) + EVEN * u[::-1],
    "cumsum": lambda u: np.cumsum(grid(u) ** 2, axis=0),
    "cumprod": lambda u: np.cumprod(grid(u), axis=1),
    "norm": lambda u: np.linalg.norm(grid(u), axis=0) + np.std(grid(u), axis=0),
    "trace": lambda u: np.trace(u.reshape(2, 2, 3)),
    "banded matrix": lambda u: BAND @ u**2 + u @ np.eye(12, k=2),
    "matrix on one axis": lambda u: grid(u) @ BAND[:4, :4],
    "stacked products": lambda u: u.reshape(3, 2, 2) @ u[:4].reshape(1, 2, 2),
    "einsum": lambda u: np.einsum("ij,jk,k->ik", BAND[:3, :3], grid(u), u[:4]),
    "outer": lambda u: np.outer(u[:3], u[5:]),
    "cross": lambda u: np.cross(u.reshape(4, 3), u.reshape(4, 3)[::-1] ** 2),
    "convolve": lambda u: np.convolve(u**2, [1.0, 0.0, 0.0, 2.0], "same"),
    "kernel": lambda u: np.correlate(u[:8], u[8:10], "full"),
    "inverses": lambda u: np.linalg.inv(u.reshape(3, 2, 2)),
    "det": lambda u: np.linalg.det(u.reshape(3, 2, 2)),
    "svdvals": lambda u: np.linalg.svdvals(u.reshape(3, 2, 2)),
    "slogdet": lambda u: np.linalg.slogdet(u.reshape(3, 2, 2))[1],
    "solves": lambda u: np.linalg.solve(BAND[:3, :3], grid(u)),
    "fft": lambda u: np.abs(np.fft.rfft(u.reshape(4, 3)) + 1j),
    "interp": lambda u: np.interp([0.5, 7.25], np.arange(12.0), u),
    "scipy dct": lambda u: fft.dct(grid(u), axis=1),
    "softmax": lambda u: special.softmax(grid(u), axis=1),
    "logsumexp": lambda u: special.logsumexp(grid(u), axis=0),
    "convolve2d": lambda u: signal.convolve2d(grid(u), [[0, 1.0, 0], [1, -4, 1], [0, 1, 0]], "same"),
    "correlate": lambda u: ndimage.correlate(grid(u) ** 2, BAND[:3, :2], mode="wrap"),
    "uniform_filter": lambda u: ndimage.uniform_filter1d(u**2, 3, mode="constant"),
    "sparse matrix": lambda u: CSR @ u**2,
    "sparse on one axis": lambda u: grid(u) @ CSR[:4, :4],
    "assembled": lambda u: (CSR @ sparse.diags_array(np.exp(u)) @ CSR) @ u,
    "densified": lambda u: (sparse.coo_array((u, (CELLS, CELLS[::-1]))) * 2).toarray(),
}


@pytest.mark.parametrize("f", TIGHT.values(), ids=TIGHT)
def test_it_stores_the_entries_that_are_not_zero_and_no_others(f):
    got, dense = agrees(f)
    assert got.nnz == np.count_nonzero(dense)
    assert np.array_equal(cr.sparsity(f)(X).toarray(), dense != 0)


@pytest.mark.parametrize("name", TIGHT)
def test_hessians_are_tight_too(name):
    got, dense = agrees(lambda u: np.sum(np.sin(TIGHT[name](u))), transform=cr.hessian)
    overwritten = name == "views"  # the cotangent of u[3] ** 2 is 0, but the gradient still computes with u[3]
    assert got.nnz == np.count_nonzero(np.abs(dense) > 1e-14) + overwritten


def counting(f):
    def counted(u):
        counted.calls += 1
        return f(u)

    counted.calls = 0
    return counted


def test_an_arrow_takes_a_few_passes_at_any_size():
    x, f = np.linspace(1, 2, 20_000), counting(arrow)
    got = cr.jacobian(f, sparse=True)(x)
    assert f.calls == 4  # twice for the pattern, and once in each direction
    assert_allclose(got @ x, cr.jvp(arrow, (x,), (x,))[1])
    energy = counting(lambda u: np.sum(u[0] * u[1:] ** 3))
    got = cr.hessian(energy, sparse=True)(x)
    assert got.nnz == 3 * 19_999 and energy.calls == 4
    assert_allclose(got @ x, cr.hvp(energy, x, x))


@pytest.mark.parametrize("f", [np.cumsum, lambda u: np.concatenate([np.cumsum(u)[-12:], u**2])])
def test_colours_that_take_several_batches(f, monkeypatch):
    x = np.linspace(1, 2, 60)
    dense = cr.jacobian(f)(x)
    monkeypatch.setattr(directions, "_fitting", lambda *floats: 9)
    assert_allclose(cr.jacobian(f, sparse=True)(x).toarray(), dense)


def masked_write(u):
    out = np.sin(u)
    out[u > 1] = u[0] ** 2
    return out


BY_VALUE = {
    "maximum": lambda u: np.maximum(u[:-1], u[1:]),
    "upwind": lambda u: np.where(u > 1, np.roll(u, 1), np.roll(u, -1)) * u,
    "mask as a factor": lambda u: (u > 1) * u[::-1],
    "mask as a matrix": lambda u: (u[:, None] > u) @ u,
    "mask as an index": masked_write,
    "max": lambda u: grid(u).max(axis=0),
    "running maximum": lambda u: np.maximum.accumulate(grid(u), axis=1).ravel(),
    "sort": np.sort,
    "argsort": lambda u: u[np.argsort(u)] * u,
    "median": lambda u: np.median(grid(u), axis=1),
    "table": lambda u: np.interp(u[:6], np.linspace(0, 2, 6), u[6:]),
    "constant factor": lambda u: cr.ignore_derivatives(np.maximum(u - 1, 0)) * u[::-1],
}
POINTS = [np.zeros(12), X, 2 - X, X[::-1].copy(), np.round(X)]


@pytest.mark.parametrize("f", BY_VALUE.values(), ids=BY_VALUE)
@pytest.mark.parametrize("wrap", [lambda g: g, cr.compile], ids=["eager", "compiled"])
def test_one_point_never_spoils_another(f, wrap):
    jacobian = wrap(cr.jacobian(f, sparse=True))
    for x in POINTS:
        assert_allclose(jacobian(x).toarray(), cr.jacobian(f)(x), atol=1e-14)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", BY_VALUE.values(), ids=BY_VALUE)
def test_sparsity_holds_at_every_point(f):
    anywhere = np.any([cr.jacobian(f)(x) != 0 for x in POINTS], axis=0)
    for x in POINTS[:2]:
        pattern = cr.sparsity(f)(x)
        assert pattern.dtype == bool and np.all(pattern.toarray() >= anywhere)


def test_sparsity_says_where_python_chose():
    def f(u):
        return u if u[0] > 0 else u[::-1]

    with pytest.warns(
        RuntimeWarning, match=f"py:{f.__code__.co_firstlineno + 1}, so this pattern holds only"
    ) as caught:
        assert np.array_equal(cr.sparsity(f)(X).toarray(), np.eye(12))
    assert caught[0].filename == __file__
    jacobian = cr.jacobian(f, sparse=True)
    assert np.array_equal(jacobian(X).toarray(), jacobian(-X).toarray()[::-1])


@pytest.mark.parametrize(
    "f",
    [
        lambda u: np.sum(u[u > 2]),
        lambda u: np.sum(u[np.nonzero(u > 2)]),
        lambda u: np.concatenate([np.unique(np.floor(u)), u])[:5],
        lambda u: u[int(u[0])],
        lambda u: u if np.allclose(u, 0) else u[::-1],
    ],
)
def test_sparsity_says_when_a_shape_or_a_python_value_comes_from_the_argument(f):
    with pytest.warns(RuntimeWarning, match="holds only"):
        cr.sparsity(f)(X)


def test_a_coefficient_that_is_zero_for_now_stays_in_the_pattern():
    assert cr.sparsity(lambda t, u: t * u + np.sin(t * X) * u[::-1], 1)(0.0, X).nnz == 24


def test_the_pattern_is_found_again_only_when_it_may_differ(monkeypatch):
    contracted = counting(lambda args: reachability_contracted(*args))
    reachability_contracted = reachability._contracted
    monkeypatch.setattr(reachability, "_contracted", lambda *args: contracted(args))
    partner, matrix = np.roll(np.arange(12), 1), BAND.copy()

    def f(u):
        return matrix @ u[partner] + BY_VALUE["upwind"](u)

    jacobian = cr.jacobian(f, sparse=True)
    for change, found in [(partner.sum, 1), (matrix.sum, 1), (partner.sort, 2), (matrix.sort, 3), (matrix.sum, 3)]:
        change()
        for x in POINTS:
            assert_allclose(jacobian(x).toarray(), cr.jacobian(f)(x))
        assert contracted.calls == found


@pytest.mark.parametrize("wrap", [lambda g: g, cr.compile], ids=["eager", "compiled"])
def test_each_result_is_the_callers_own(wrap):
    jacobian = wrap(cr.jacobian(stencil, sparse=True))
    for _ in range(3):
        got = jacobian(X)
        assert_allclose(got.toarray(), cr.jacobian(stencil)(X))
        got.data[::2] = 0
        got.eliminate_zeros()


def test_compile_replays_it_without_the_function(monkeypatch):
    def f(u, partner, matrix):
        return matrix @ u[partner] ** 2

    jacobian, partner = cr.compile(cr.jacobian(f, sparse=True)), np.arange(12)
    for args in [(X, partner, BAND), (X, partner[::-1].copy(), BAND), (X, partner, np.eye(12, k=3))]:
        got = jacobian(*args)
        assert got.nnz == np.count_nonzero(args[2])
        assert_allclose(got.toarray(), cr.jacobian(f)(*args))
    expected = cr.jacobian(f)(2 * X, partner, 3 * BAND)
    monkeypatch.setattr(reachability, "_contracted", None)
    assert_allclose(jacobian(2 * X, partner, 3 * BAND).toarray(), expected)


def test_a_compiled_function_that_uses_it_runs_uncompiled():
    step = cr.compile(lambda u: cr.jacobian(stencil, sparse=True)(u) @ u)
    with pytest.warns(UserWarning, match="can only return one"):
        assert_allclose(step(X), cr.jacobian(stencil)(X) @ X)


def test_it_can_be_differentiated():
    def size(u, matrix, **options):
        return np.sum((cr.jacobian(lambda v: matrix @ stencil(v), **options)(u) @ X) ** 2)

    for got, expected in zip(*(cr.grad(size, (0, 1))(X, BAND, sparse=way) for way in (True, False))):
        assert_allclose(got, expected, atol=1e-12)


def shift():
    return cr.primitive(lambda u: np.array(u.tolist()[1:]))


def test_a_users_rule_gives_the_pattern():
    with cr.rule_scope():
        pulled, pushed, linear = shift(), shift(), cr.primitive(lambda u: u[1:] - u[:-1])
        cr.rrule.register(pulled)(lambda f, u: (f(u), lambda dy: (cr.NoTangent(), np.concatenate([dy, [0.0]]))))
        cr.frule.register(pushed)(lambda t, f, u: (f(u), (u[1:] - X[1:]) * t[1][:-1]))
        cr.linear_rule(linear, lambda dy, u: -np.diff(dy, prepend=0, append=0))
        cr.scalar_rule(np.floor, lambda y, x: 1)
        cr.frule.register(np.flip)(lambda t, f, u: (f(u), t[1]))
        for f, stored in [(pulled, 11), (pushed, 11), (linear, 22), (np.floor, 12), (np.flip, 12)]:
            assert agrees(f)[0].nnz == agrees(f, 2 * X)[0].nnz == cr.sparsity(f)(X).nnz == stored


@pytest.mark.parametrize(
    "pull",
    [
        lambda dy: np.array([0.0, *map(float, dy)]),
        lambda dy: np.concatenate([[0.0], dy]) + np.concatenate([cr.ignore_derivatives(dy), [0.0]]),
        lambda dy: np.concatenate([[0.0], dy]) / max(2 * np.linalg.norm(dy), 1),
    ],
    ids=["compiled", "hidden", "clipping"],
)
def test_a_rule_that_cannot_be_followed_may_reach_anything(pull):
    with cr.rule_scope():
        g = shift()
        cr.rrule.register(g)(lambda f, u: (f(u), lambda dy: (cr.NoTangent(), pull(dy))))
        assert agrees(lambda u: np.concatenate([g(u[:5]), u[5:] ** 2]))[0].nnz == 4 * 5 + 7


def test_a_surrogate_gradient_is_not_taken_for_symmetric():
    with cr.rule_scope():
        pair = cr.primitive(lambda a, b: a * b)
        cr.scalar_rule(pair, lambda y, a, b: b, lambda y, a, b: 3 * a)
        _, dense = agrees(lambda u: np.sum(pair(u[0], u[1:])), transform=cr.hessian)
        assert not np.allclose(dense, dense.T)


def test_a_special_case_that_drops_entries_is_refused_as_it_is_when_dense():
    def f(u):
        return np.stack([0.0 if x == 0 else np.sin(x) for x in u]) + np.zeros_like(u)

    for way in (False, True):
        with pytest.raises(cr.DifferentiationError, match="test_sparse_jacobians"):
            cr.jacobian(f, sparse=way)(np.zeros(3))


def test_an_infinite_partial_stays_in_its_own_entry():
    with np.errstate(all="ignore"):
        got, _ = agrees(lambda u: np.sqrt(u[1:]) + u[:-1], np.where(EVEN, 0, X))
    assert np.count_nonzero(np.isinf(got.data)) == 5


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (stencil, X.astype(np.float32)),
        (stencil, np.arange(5)),
        (lambda u: u.T[1:] * u.T[:-1], np.asfortranarray(grid(X))),
        (np.sin, 2.0),
        (np.sin, np.array(2.0)),
        (np.sum, X),
        (lambda u: u * X, 2.0),
        (np.sin, np.zeros(0)),
        (lambda u: u[:0], X),
        (lambda u: np.ones(3), X),
        (np.floor, X),
        (lambda u: np.exp(1j * arrow(u)), X),
        (lambda z: np.abs(arrow(z)), X + 1j * X[::-1]),
    ],
)
def test_kinds_of_argument_and_result(f, x):
    assert agrees(f, x)[0].shape == (np.size(f(x * 1.0)), np.size(x))


@dataclasses.dataclass
class Fields:
    u: np.ndarray
    rate: float
    name: str = "flow"


@pytest.mark.parametrize("transform", [cr.jacobian, cr.hessian])
def test_structs_give_a_block_for_each_pair_of_floats(transform):
    def f(fields, v, power):
        y = {"a": stencil(fields.u) * fields.rate, "n": 3, "b": (v**power * fields.u[:3], fields.rate)}
        return y if transform is cr.jacobian else np.sum(y["a"]) + np.sum(y["b"][0]), {"mean": np.mean(v)}

    args = Fields(X, 2.0), X[:3]
    (got, aux), (dense, _) = (transform(f, (0, 1), True, sparse=way)(*args, power=3) for way in (True, False))
    assert aux == {"mean": np.mean(X[:3])}
    flat = cr.map_leaves(lambda path, x: x.toarray() if scipy.sparse.issparse(x) else x, got)
    assert_allclose(cr.flatten(flat)[0], cr.flatten(dense)[0])


@dataclasses.dataclass
class Symmetric:
    matrix: np.ndarray


cr.ProjectTo.register(Symmetric)(lambda x, dx: cr.Tangent(Symmetric, matrix=(dx.matrix + dx.matrix.T) / 2))


def test_a_projection_of_the_argument_is_part_of_the_pattern():
    x = Symmetric(BAND[:4, :4])
    got, dense = (cr.jacobian(lambda s: np.exp(s.matrix), sparse=way)(x).matrix for way in (True, False))
    assert got.nnz == 28
    assert_allclose(got.toarray(), dense.reshape(16, 16))


def test_a_number_keeps_its_pattern_when_its_source_is_overwritten():
    def f(u):
        cell = np.zeros_like(u, shape=(1, 1))
        cell[0, 0] = u[0]
        before = np.trace(cell)
        cell[0, 0] = u[1]
        return np.stack([before, np.trace(cell)])

    assert agrees(f)[0].nnz == 2


def test_compile_gives_blocks_and_follows_a_scan():
    def f(u):
        return {"steps": cr.scan(lambda last, x: (x, last * x), 1.0, u)[1], "total": np.sum(u)}, np.max(u)

    jacobian = cr.compile(cr.jacobian(f, has_aux=True, sparse=True))
    for x in (np.tile(X, 3), np.tile(2 - X, 3)):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*runs uncompiled")
            (got, aux), (dense, _) = jacobian(x), cr.jacobian(f, has_aux=True)(x)
        assert aux == np.max(x) and got["steps"].nnz == 71
        assert_allclose(scipy.sparse.vstack(list(got.values())).toarray(), np.vstack(list(dense.values())))


def test_it_pickles_and_leaves_the_argument_alone():
    x, jacobian = X.copy(), cr.jacobian(np.cumsum, sparse=True)
    assert (jacobian(x) != pickle.loads(pickle.dumps(jacobian))(x)).nnz == 0
    agrees(lambda u: u.__imul__(u[::-1].copy()), x)
    assert np.array_equal(x, X)


def test_a_random_function_is_refused_even_where_its_value_is_not_random():
    rng = np.random.default_rng(0)
    for f in (lambda u: u[rng.permutation(12)], lambda u: (rng.random(12) > 0.5) * u):
        with pytest.raises(cr.DifferentiationError, match="gave another result"):
            cr.jacobian(f, sparse=True)(np.zeros(12))


def test_a_full_pattern_is_refused_before_it_fills_the_memory():
    with pytest.raises(cr.DifferentiationError, match=r"is not sparse.*100,000, is numpy.mean, at .*test_sparse"):
        cr.jacobian(lambda u: u - np.mean(u), sparse=True)(np.zeros(100_000))


def test_what_has_no_sparse_jacobian():
    with pytest.raises(cr.DifferentiationError, match=r"use its \.data"):
        cr.jacobian(lambda a: a @ X, sparse=True)(CSR)
    with pytest.raises(cr.DifferentiationError, match="complex result by a complex argument"):
        cr.jacobian(np.exp, sparse=True)(1j * X)
    with pytest.raises(cr.DifferentiationError, match="needs a real scalar"):
        cr.hessian(stencil, sparse=True)(X)
    with warnings.catch_warnings(), pytest.raises(cr.NoRuleError):
        warnings.simplefilter("error")
        cr.sparsity(np.frompyfunc(abs, 1, 1))(X)


def test_without_scipy_it_says_what_to_install():
    code = "import sys; sys.modules['scipy'] = None; import chainrules as cr; cr.grad(abs)(1.0); cr.sparsity(abs)(1.0)"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert 'pip install "chainrules[scipy]"' in failed.stderr


def test_a_conversion_to_plain_integers_gives_a_warning():
    with pytest.warns(RuntimeWarning, match="holds only"):
        cr.sparsity(lambda u: u * np.asarray(u, int))(X)


def test_float16_gives_float32_which_scipy_can_hold():
    got = cr.jacobian(np.square, sparse=True)(X.astype(np.float16))
    assert_allclose(got.toarray(), np.diag(2 * X.astype(np.float16)).astype(np.float32), rtol=0, strict=True)


@pytest.mark.parametrize("transform", [cr.jacobian, cr.hessian])
def test_a_pattern_is_not_taken_for_the_flag(transform):
    with pytest.raises(TypeError, match="True or False"):
        transform(np.sum, sparse=CSR)
