"""Forward mode at points where only the use of a result tells whether it has a derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def logistic(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(
    "f", [lambda x: np.log(logistic(x)), lambda x: np.log(np.exp(2 * x)), lambda x: np.log1p(np.tanh(x))]
)
def test_the_slope_that_an_underflow_lost_is_not_zero(f):
    assert np.isnan(cr.jvp(f, (-740.0,), (1.0,))[1])
    x = np.array([-740.0, 1.0])
    assert_allclose(cr.jvp(f, (x,), (np.ones(2),))[1], [np.nan, cr.grad(f)(1.0)])
    assert_allclose(cr.jvp(f, (x,), (np.array([0.0, 1.0]),))[1], [0, cr.grad(f)(1.0)])


def test_a_zero_that_was_given_or_selected_stays():
    x = np.array([0.0, 2.0])
    assert_allclose(cr.jacobian(np.log)(x), [[np.inf, 0], [0, 0.5]])
    assert_allclose(cr.jvp(lambda x: np.log(x * [0, 1]), (x + 1,), (np.ones(2),))[1], [0, 1 / 3])


@pytest.mark.parametrize(
    "step", [[[1.0, 2], [2, -1]], [[0.0, 1], [0, 0]], [[0.0, 1], [0, 0], [1, 0]], [[0, 1j], [1, 0]]]
)
def test_a_matrix_of_zeros_rebuilt_from_its_svd(step):
    def rebuilt(t):
        u, s, vh = np.linalg.svd(t * np.array(step), full_matrices=False)
        return ((u * s) @ vh)[0, 1]

    with pytest.raises(cr.DifferentiationError, match="singular here"):
        cr.jvp(rebuilt, (0.0,), (1.0,))


def with_a_zero_anchor():
    """A Hermitian matrix whose lowest eigenvector begins with 0 but for rounding, and a direction."""
    rng = np.random.default_rng(0)
    columns, step = rng.normal(size=(2, 4, 4)) + 1j * rng.normal(size=(2, 4, 4))
    columns[0, 0] = 1e-14
    q = np.linalg.qr(columns).Q
    return (q * [1, 2, 3, 5]) @ q.conj().T, step + step.conj().T


VECTORS = pytest.mark.parametrize(
    "vector", [lambda a: np.linalg.eigh(a)[1][:, 0], lambda a: np.linalg.svd(a)[2][-1]], ids=["eigh", "svd"]
)


@VECTORS
def test_an_arbitrary_phase_has_no_derivative(vector):
    a, step = with_a_zero_anchor()
    assert np.isnan(cr.jvp(lambda t: vector(a + t * step)[1].real, (0.0,), (1.0,))[1])


@VECTORS
def test_a_use_that_cancels_an_arbitrary_phase(vector):
    a, step = with_a_zero_anchor()

    def f(t):
        v = vector(a + t * step)
        return np.outer(v, v.conj())

    slope = (f(1e-5) - f(-1e-5)) / 2e-5
    assert_allclose(cr.jvp(f, (0.0,), (1.0,))[1], slope, atol=1e-7)
    assert_allclose(cr.jacobian(lambda t: f(t.sum()).imag)(np.zeros(2))[..., 1], slope.imag, atol=1e-7)
    curvature = (f(1e-4) - 2 * f(0) + f(-1e-4))[1, 2].real / 1e-8
    assert_allclose(cr.hvp(lambda t: f(t)[1, 2].real, 0.0, 1.0), curvature, rtol=1e-5)


def test_the_span_of_a_repeated_eigenvalue():
    step = np.arange(9.0).reshape(3, 3)

    def f(t):
        v = np.linalg.eigh(np.diag([1.0, 1, 3]) + t * (step + step.T))[1][:, :2]
        return v @ v.T

    assert_allclose(cr.jvp(f, (0.0,), (1.0,))[1], (f(1e-6) - f(-1e-6)) / 2e-6, atol=1e-7)
