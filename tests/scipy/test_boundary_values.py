import numpy as np
import pytest
import scipy.integrate

import chainrules as cr
from chainrules.scipy import integrate
from tests.scipy.closed_forms import agrees

P, MESH, AT = np.array([1.3, 0.7]), np.linspace(0, 1, 5), np.array([0.1, 0.55])


def clamped(load, module=integrate):
    """y'' = load(x, y), with y = 0 at both ends."""
    return module.solve_bvp(
        lambda x, y: np.vstack([y[1], load(x, y[0])]), lambda a, b: np.array([a[0], b[0]]), MESH, np.zeros((2, 5))
    )


def test_a_nonlinear_equation_with_a_traced_length():
    def solved(p):
        def bc(a, b):
            return [a[0] - 1 / p[0], b[0] - 1 / (p[0] + p[1])]

        guess = np.ones((2, 5)) * [[0.6], [-0.3]]
        found = integrate.solve_bvp(lambda x, y: [y[1], 2 * y[0] ** 3], bc, p[1] * MESH, guess, tol=1e-7)
        return np.hstack([found.x[-1], found.y[1, -1], found.yp[0, 0], found.sol(AT)[0], found.sol(p[1] / 2, 1)[0]])

    def exact(p):
        return np.hstack([p[1], -(np.stack([p.sum(), p[0]]) ** -2), 1 / (p[0] + AT), -((p[0] + p[1] / 2) ** -2)])

    agrees(solved, exact, P, 1e-5)


def test_an_unknown_parameter():
    def solved(p):
        def bc(a, b, k):
            return [a[0], b[0], a[1] - p[1]]

        guess = [np.sin(np.pi * MESH), np.pi * np.cos(np.pi * MESH)]
        return integrate.solve_bvp(lambda x, y, k: [y[1], -k[0] * p[0] * y[0]], bc, MESH, guess, [7.0], tol=1e-6).p

    agrees(solved, lambda p: np.pi**2 / p[:1], P, 1e-6, order=1)


def test_a_singular_term():
    def solved(p):
        fun, bc = lambda x, y: [y[1], p[0] ** 2 * y[0]], lambda a, b: [a[1], b[0] - p[1]]
        return integrate.solve_bvp(fun, bc, MESH, np.ones((2, 5)), S=np.diag([0.0, -2]), tol=1e-7).y[0, 0]

    agrees(solved, lambda p: p[1] * p[0] / np.sinh(p[0]), P, 1e-6, order=1)


def test_an_idle_load_gets_a_mesh_of_its_own():
    found = cr.grad(lambda k: clamped(lambda x, y: 1e-20 * k * np.sin(51 * np.pi * x)).sol(0.5)[0])(0.0)
    assert found == pytest.approx(1e-20 / (51 * np.pi) ** 2, rel=1e-4, abs=0)


def test_through_adapt_the_values_are_scipys():
    def solved(k):
        found = clamped(lambda x, y: -k * np.exp(y), scipy.integrate)
        return np.hstack([found.x, found.y[0], found.sol(AT)[1]])

    value, slope = cr.jvp(cr.adapt(solved), (1.0,), (1.0,))
    np.testing.assert_array_equal(value, solved(1.0))
    np.testing.assert_allclose(slope, (solved(1.01) - solved(0.99)) / 0.02, atol=2e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda a: lambda x, y: 1 + 1e-5 * (x > a), "changes formula at 0.7"),
        (lambda a: lambda x, y: -9 * a * np.exp(np.minimum(y, 50)), "did not converge"),
    ],
)
def test_refusals(load, message):
    with pytest.raises(cr.DifferentiationError, match=message):
        cr.grad(lambda a: clamped(load(a)).y[0, 2])(0.7)
