"""`adapt` follows Numba's functions to their source."""

import math

import numpy as np
import pytest

import chainrules as cr

numba = pytest.importorskip("numba")
X = np.array([0.5, 2.0])


def test_loops_writes_and_nested_calls():
    wave = numba.njit(lambda t: math.sin(t))

    @numba.njit
    def fill(x, out):
        for i in numba.prange(len(x)):
            out[i] = wave(x[i])

    def f(x):
        out = np.zeros(2)
        fill(x, out)
        return out.sum()

    np.testing.assert_allclose(cr.hessian(cr.adapt(f))(X), np.diag(-np.sin(X)))


def test_a_vectorized_function():
    ramp = numba.vectorize(lambda x, k: x * x if x > k else 0.0)
    np.testing.assert_array_equal(cr.grad(cr.adapt(lambda x: ramp(x, 1.0).sum()))(X), [0, 4])


def test_a_global_that_numba_froze_is_noticed():
    gain = np.ones(2)
    scaled = numba.njit(lambda x: gain[0] * x)
    scaled(1.0)
    gain = np.zeros(2)
    with pytest.raises(cr.DifferentiationError, match="another result than Numba's"):
        cr.grad(cr.adapt(lambda x: scaled(x)))(1.0)


def test_a_callback_of_a_solver():
    integrate = pytest.importorskip("scipy.integrate")
    line = numba.njit(lambda x, k: x * k * k)
    assert np.isclose(cr.grad(cr.adapt(lambda k: integrate.quad(line, 0, 1, args=(k,))[0]))(3.0), 3)
