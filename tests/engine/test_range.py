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
