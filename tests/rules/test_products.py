"""Products: strong zeros, views, errors, and einsum on random subscripts."""

import warnings

import numpy as np
import pytest

import chainrules as cr
from chainrules import testing
from chainrules.rules.products import strong_matmul
from tests.rules.case import assert_same
from tests.rules.matrices import Draw

PRODUCTS = {
    "matmul": lambda x, w: x @ w,
    "dot": np.dot,
    "stacked": lambda x, w: (x[:, None] @ w[None, :, None])[:, 0, 0],
    "inner": np.inner,
    "tensordot": lambda x, w: np.tensordot(x, w, 1),
    "vecdot": np.vecdot,
    "einsum": lambda x, w: np.einsum("ij,j", x, w),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_masked_row_of_data_does_not_poison_derivatives(name, bad):
    data, w = np.array([[1.0, 2.0], [bad, 1.0], [3.0, 5.0]]), np.array([0.5, -1.0])
    clean = data[[0, 2]]

    def loss(w):
        return np.sum(np.where([True, False, True], PRODUCTS[name](data, w), 0) ** 2) / 2

    assert_same(cr.grad(loss)(w), clean.T @ clean @ w)
    assert_same(cr.hessian(loss)(w), clean.T @ clean)
    assert_same(cr.jvp(lambda w: PRODUCTS[name](data, w), (w,), (np.array([0.0, 1.0]),))[1], data[:, 1])


def test_strong_matmul_keeps_what_is_really_not_finite():
    b = np.array([[np.nan, 1, 1], [2, np.inf, np.nan]], np.float32)
    assert_same(strong_matmul(np.array([0, 1], np.float32), b), b[1])


@pytest.mark.parametrize(("subscripts", "expected"), [("ij->ji", [[0.0, 1], [0, 1]]), ("ii->i", [[0.0, 1], [1, 1]])])
def test_a_write_goes_through_the_view_that_einsum_gives(subscripts, expected):
    def f(x):
        a = x * 1.0
        np.einsum(subscripts, a)[0] = 0.0
        return np.sum(a)

    assert_same(cr.grad(f)(np.ones((2, 2))), np.array(expected))


@pytest.mark.parametrize("lengths", [(2, 2), (2, 3), (3, 2)])
def test_cross_of_plane_vectors_is_as_in_numpy(lengths):
    a, b = (Draw(n).real(2, n) + i for i, n in enumerate(lengths))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            expected = np.cross(a, b)
        except ValueError:
            with pytest.raises(ValueError):
                cr.vjp(np.cross, a, b)
            return
        assert_same(cr.vjp(np.cross, a, b)[0], expected)
        testing.test_grads(np.cross, a, b)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.einsum("ii", x),
        lambda x: np.einsum("ij,ij", x, x.T),
        lambda x: np.einsum("ij->k", x),
        lambda x: np.einsum("ijk", x),
        lambda x: np.einsum("...j->j", x),
        lambda x: np.einsum(x, [0, 60]),
        lambda x: np.einsum("ij,ij", x, x, dtype=np.float32),
        lambda x: np.tensordot(x, x.T),
        lambda x: np.vecdot(x, x[:, :1]),
        lambda x: np.vdot(x, x[0]),
        lambda x: np.linalg.outer(x, x),
        lambda x: np.linalg.cross(x, x, axis=0),
        lambda x: np.linalg.multi_dot([x, x[0], x]),
    ],
)
def test_what_numpy_refuses_is_refused(call):
    x = np.ones((2, 3))
    with pytest.raises((ValueError, TypeError)) as plain:
        call(x)
    with pytest.raises(plain.type):
        cr.vjp(call, x)


def test_a_keyword_without_a_rule_is_an_error():
    with pytest.raises(cr.NoRuleError, match="axes"):
        cr.vjp(lambda x: np.matmul(x, x, axes=[(1, 0), (0, 1), (0, 1)]), np.eye(2))


def check_multilinear(f, operands, draw):
    """A multilinear function is its own derivative in each argument, which gives exact expectations."""
    y, pullback = cr.vjp(f, *operands)
    assert_same(y, f(*operands))
    dy = (draw.complex if np.iscomplexobj(y) else draw.real)(*np.shape(y))
    for i, cotangent in enumerate(pullback(dy)):
        dx = (draw.complex if np.iscomplexobj(operands[i]) else draw.real)(*operands[i].shape)
        expected = f(*operands[:i], dx, *operands[i + 1 :])
        assert_same(cr.jvp(lambda x, i=i: f(*operands[:i], x, *operands[i + 1 :]), (operands[i],), (dx,))[1], expected)
        assert np.vdot(cotangent, dx).real == pytest.approx(np.vdot(dy, expected).real, rel=1e-9, abs=1e-10)


@pytest.mark.parametrize("seed", range(150))
def test_einsum_on_random_subscripts(seed):
    draw = Draw(seed)
    rng = draw.rng
    sizes = dict(zip("abCd", rng.choice([0, 1, 2, 3], 4, p=[0.04, 0.16, 0.4, 0.4])))
    terms, operands = [], []
    for _ in range(rng.integers(1, 5)):
        labels = list(rng.choice(list(sizes), rng.integers(4)))
        own = {label: 1 if rng.random() < 0.15 else n for label, n in sizes.items()}
        shape = [own[label] for label in labels]
        if rng.random() < 0.4:
            at = rng.integers(len(labels) + 1)
            shape[at:at] = [(), (3,), (1,), (2, 3), (2, 1)][rng.integers(5)]
            labels.insert(at, "...")
        terms.append("".join(labels))
        operands.append((draw.complex if rng.random() < 0.3 else draw.real)(*shape))
    subscripts = ",".join(terms)
    if rng.random() < 0.6:
        output = ["...", *(label for label in sizes if label in subscripts and rng.random() < 0.6)]
        subscripts += "->" + "".join(rng.permutation(output))
    optimize = bool(rng.integers(2))

    def f(*xs):
        traced = any(isinstance(x, cr.Tracer) for x in xs)  # the reference is NumPy's plain loop
        return np.einsum(subscripts, *xs, optimize=optimize and traced)

    check_multilinear(f, operands, draw)


def test_large_contractions_go_through_matrix_products():
    draw = Draw(0)
    check_multilinear(lambda *xs: np.einsum("bij,bkj->bik", *xs), [draw.real(2, 50, 40), draw.real(2, 30, 40)], draw)
    check_multilinear(lambda *xs: np.einsum("ij,jk,kl", *xs), [draw.real(20, 20) for _ in range(3)], draw)


@pytest.mark.parametrize("seed", range(40))
def test_matmul_on_random_shapes(seed):
    draw = Draw(seed)
    m, k, n = draw.rng.integers(4, size=3)
    stacks = [(), (), (2,), (1,), (3, 1), (3, 2)]
    left = (k,) if draw.rng.random() < 0.3 else (*stacks[draw.rng.integers(6)], m, k)
    right = (k,) if draw.rng.random() < 0.3 else (*stacks[draw.rng.integers(6)], k, n)
    check_multilinear(np.matmul, [draw.complex(*left), (draw.real if seed % 2 else draw.complex)(*right)], draw)
