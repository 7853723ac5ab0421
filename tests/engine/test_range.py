"""A partial derivative may be too small for the floats, although the values and the whole derivative are not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr

LARGE = [np.float16(9), np.float32(60), np.float64(400)]
"""The exponential of each is finite, and its square is not."""
SIGMOIDS = {
    "quotient": lambda x: 1 / (1 + np.exp(-x)),
    "reciprocal": lambda x: np.reciprocal(1 + np.exp(-x)),
    "power": lambda x: (1 + np.exp(-x)) ** -1,
}
FIRST = {
    "reverse": lambda f, x: cr.grad(lambda x: np.sum(f(x)))(x),
    "forward": lambda f, x: cr.jvp(f, (x,), (np.ones_like(x),))[1],
    "compiled": lambda f, x: cr.compile(cr.grad(lambda x: np.sum(f(x))))(x),
    "mapped": lambda f, x: cr.vmap(cr.grad(f))(np.ravel(x)),
}


@pytest.mark.parametrize("way", FIRST.values(), ids=FIRST)
@pytest.mark.parametrize("sigmoid", SIGMOIDS.values(), ids=SIGMOIDS)
@pytest.mark.parametrize("x", LARGE)
def test_the_logarithm_of_a_tiny_sigmoid(way, sigmoid, x):
    for point in (-x, np.full(3, -x), np.full(5000, -x)):
        assert_allclose(way(lambda x: np.log(sigmoid(x)), point), 1, rtol=8 * np.finfo(x.dtype).eps)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_same_beside_a_masked_entry():
    gradient = cr.grad(lambda b: np.sum(np.where(b > 0, np.log(1 / b), 0)))(np.array([0, 1e200]))
    assert_allclose(gradient, [0, -1e-200])


@pytest.mark.parametrize("x", LARGE)
@pytest.mark.parametrize(
    "hessian", [cr.hessian, lambda f: cr.jacobian(cr.grad(f)), lambda f: cr.compile(cr.hessian(f))]
)
def test_the_hessian_of_a_plain_logsumexp(hessian, x):
    found = hessian(lambda x: np.log(np.sum(np.exp(x))))(np.full(2, x))
    assert_allclose(found, np.eye(2) / 2 - 0.25, rtol=8 * np.finfo(x.dtype).eps)


def test_the_curvature_of_a_large_determinant():
    assert_allclose(cr.grad(cr.grad(lambda s: np.log(np.linalg.det(s * np.eye(100)))))(100.0), -0.01)


def test_an_authors_quotient():
    inverse = cr.primitive(lambda x: 1 / x)
    cr.scalar_rule(inverse, lambda y, x: cr.Quotient(-y, x))
    for x in (0.7, np.array([0.5, -2.0]), 0.3 + 1j):
        cr.testing.test_rrule(inverse, x, order=2)
        cr.testing.test_frule(inverse, x, order=2)
    for way in FIRST.values():
        assert_allclose(way(lambda x: np.log(inverse(np.exp(x))), np.full(2, 400.0)), -1)


@pytest.mark.parametrize(
    "a, b, db, dtype", [(30000, 40, 100, "f2"), (2e30, 1.5e11, 1e20, "f4"), (6.6e-34, 1e-9, 1e-21, "f4")]
)
def test_a_quotient_near_the_ends_of_the_range(a, b, db, dtype):
    top, bottom, tangent = (np.array([x], dtype) for x in (a, b, db))
    assert_allclose(cr.jvp(lambda b: top / b, (bottom,), (tangent,))[1], -a * db / b**2, rtol=4 * np.finfo(dtype).eps)


SECOND = {
    "hessian": cr.hessian,
    "reverse twice": lambda f: lambda x: cr.grad(lambda x: cr.grad(f)(x)[0])(x)[None],
    "compiled": lambda f: cr.compile(cr.hessian(f)),
}


@pytest.mark.parametrize("hessian", SECOND.values(), ids=SECOND)
@pytest.mark.parametrize(("dtype", "p", "size"), [("f4", 8, 1e3), ("f4", 8, 1e-3), ("f8", 40, 1e6)])
def test_the_curvature_of_a_root(hessian, dtype, p, size):
    x = np.array([1, 0.9])
    unit = x / np.linalg.norm(x, p)
    row = (p - 1) / np.linalg.norm(x, p) * ([unit[0] ** (p - 2), 0] - (unit[0] * unit) ** (p - 1))
    assert_allclose(hessian(lambda x: np.linalg.norm(x, p))((size * x).astype(dtype))[0], row / size, rtol=1e-5)


def test_the_curvature_of_a_geometric_mean():
    for exponent in (0.01, np.array(0.01)):
        row = cr.hvp(lambda x, exponent=exponent: np.prod(x) ** exponent, np.full(100, 100.0), np.eye(100)[0])
        assert_allclose(row[:2], [-99e-6, 1e-6])


@pytest.mark.parametrize("way", FIRST.values(), ids=FIRST)
@pytest.mark.parametrize(
    ("f", "dtype"),
    [
        (lambda x: np.arctan(300 * x), "f2"),
        (lambda x: 1e4 * np.tanh(6 * x), "f2"),
        (lambda x: np.expm1(4000 * x - 4016), "f2"),
        (lambda x: np.logaddexp(0, 4000 * x - 4012), "f2"),
        (lambda x: 1e25 * np.arctan(1e25 * x), "f4"),
        (lambda x: 1e25 * np.arctan2(1, 1e25 * x), "f4"),
        (lambda x: 1e33 * (1e22 * x) ** -1.5, "f4"),
        (lambda x: 1e33 * (1e22 * x) ** np.full_like(x, -1.5), "f4"),
    ],
)
def test_a_slope_that_underflows_alone(way, f, dtype):
    x = np.ones(2, dtype)
    assert_allclose(way(f, x), way(f, np.ones(2)), rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("f", "curvature"),
    [(np.arctan, -1), (np.arcsinh, 0), (np.arccosh, 0), (lambda x: np.arctan2(x, 1), -1)],
)
def test_curvature_far_from_zero(f, curvature):
    """In w = log(x), arctan is pi / 2 - exp(-w) there, and the others are linear."""
    w = np.float32(60)
    slope, found = cr.jvp(cr.grad(lambda w: np.float32(1e10) * f(np.exp(w))), (w,), (np.float32(1),))
    assert slope > 0 and found / slope == pytest.approx(curvature, abs=1e-5)


@pytest.mark.parametrize("f", [np.arctan, lambda x: x**-13])
def test_entries_beside_a_far_one(f):
    x = np.array([0.5, -1, 1, 2, 1e80, np.inf])
    for derivative in (cr.grad, lambda f: cr.grad(lambda x: np.sum(cr.grad(f)(x)))):
        of_each = derivative(lambda x: np.sum(f(x)))
        assert_allclose(of_each(x), [*of_each(x[:4]), 0, 0], atol=1e-150)
