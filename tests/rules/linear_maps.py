"""An exact check for linear functions: NumPy's own function, applied to a tangent, is the derivative."""

import numpy as np
from numpy.testing import assert_allclose

import chainrules as cr

DTYPES = (np.float64, np.float32, np.complex128)


def like(x, rng):
    """Small random integers, so that sums are exact, in the shape and dtype of `x`."""
    real, imaginary = rng.integers(-9, 10, (2, *np.shape(x)))
    return np.asarray(real + 1j * imaginary if np.iscomplexobj(x) else real, x.dtype)


def random_array(rng, least_ndim=0, least_length=1):
    shape = rng.integers(least_length, 5, rng.integers(least_ndim, 4))
    return like(np.empty(shape, DTYPES[rng.integers(len(DTYPES))]), rng)


def assert_is_numpys_linear_map(f, x, rng):
    """The value is NumPy's, the tangent is `f(dx)`, and `<dy, J dx> = <J* dy, dx>`."""
    expected, dx = f(x), like(x, rng)
    dy = like(expected, rng)
    tolerance = 1000 * np.finfo(x.dtype).eps
    y, tangent = cr.jvp(f, (x,), (dx,))
    value, pullback = cr.vjp(f, x)
    (cotangent,) = pullback(dy)
    for got, wanted in ((y, expected), (value, expected), (tangent, f(dx))):
        assert (np.shape(got), np.result_type(got)) == (wanted.shape, wanted.dtype)
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
    assert (np.shape(cotangent), np.result_type(cotangent)) == (x.shape, x.dtype)
    scale = 1 + np.sum(np.abs(dy * tangent))
    assert_allclose(np.vdot(cotangent, dx).real, np.vdot(dy, tangent).real, rtol=0, atol=tolerance * scale)
