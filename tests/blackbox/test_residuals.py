"""Residuals as people write them: large and sparse, or filled in entry by entry."""

import numpy as np
import pytest

import chainrules as cr
from chainrules.blackbox import linear_systems

pytest.importorskip("scipy")

from chainrules.scipy import integrate, optimize

N = 6000
UNITS = 10.0 ** np.random.default_rng(0).integers(-6, 6, N)


def bratu(u, heat):
    """With a drift, so that the Jacobian is not symmetric."""
    padded = np.pad(u, 1)
    return UNITS * (2 * u - (1 + 1 / N) * padded[2:] - (1 - 1 / N) * padded[:-2] - heat * np.exp(u) / N**2)


def newton(heat):
    from scipy.linalg import solve_banded

    u, bands = np.zeros(N), np.outer([-1 - 1 / N, 2, -1 + 1 / N], np.ones(N))
    for _ in range(6):
        bands[1] = 2 - heat * np.exp(u) / N**2
        u = u - solve_banded((1, 1), bands, bratu(u, heat) / UNITS)
    return u


@pytest.mark.parametrize("limit", [linear_systems.SPARSE_LIMIT, 0])
def test_a_sparse_system_that_is_too_hard_for_gmres_is_factorised(limit, monkeypatch):
    monkeypatch.setattr(linear_systems, "SPARSE_LIMIT", limit)
    monkeypatch.setattr(linear_systems, "DENSE_LIMIT", 100)
    solve = cr.primitive(newton)
    cr.implicit_rule(solve, bratu)
    below, here, above = (newton(2 + step)[1000] for step in (-0.01, 0, 0.01))

    def probe(heat):
        return solve(heat)[1000]

    assert cr.grad(probe)(2.0) == pytest.approx((above - below) / 0.02, rel=1e-4)
    assert cr.jvp(probe, (2.0,), (1.0,))[1] == pytest.approx((above - below) / 0.02, rel=1e-4)
    assert cr.hessian(probe)(2.0) == pytest.approx((above - 2 * here + below) / 1e-4, rel=1e-3)


@pytest.mark.parametrize("weights", [np.ones(N), np.random.default_rng(1).uniform(1, 2, N), np.arange(N) % 7 * 1.0])
def test_a_singular_sparse_system_is_refused(weights):
    def ring(u, level):  # any constant solves it
        flux = weights * (np.roll(u, -1) - u)
        return level * (flux - np.roll(flux, 1))

    solve = cr.primitive(lambda level: np.full(N, level))
    cr.implicit_rule(solve, ring)
    with pytest.raises(cr.DifferentiationError, match="singular, or not finite"):
        cr.grad(lambda level: solve(level)[0])(1.0)


def filled(y, a):
    r = np.zeros_like(y)
    r[0], r[1] = y[0] ** 3 - a, y[1] - a**2
    return r


@pytest.mark.parametrize("elementwise", [False, True])
def test_a_residual_may_write_its_parameters_into_zeros_like_the_root(elementwise):
    solve = cr.primitive(lambda a: np.array([np.cbrt(a), a**2]))
    cr.implicit_rule(solve, filled, elementwise=elementwise)
    cr.testing.test_grads(solve, 2.0, order=2)


def test_so_may_the_equations_of_scipys_solvers():
    np.testing.assert_allclose(cr.jacobian(lambda a: optimize.fsolve(filled, [2, 60], args=(a,)))(8.0), [1 / 12, 16])

    def slope(k):
        def rate(x, y):
            dy = np.zeros_like(y)
            dy[0], dy[1] = y[1], k**2 * y[0]
            return dy

        mesh, guess = np.linspace(0, 1, 5), np.ones((2, 5))
        return integrate.solve_bvp(rate, lambda a, b: np.array([a[0] - 1, b[0]]), mesh, guess, tol=1e-7).y[1, 0]

    assert cr.grad(slope)(0.5) == pytest.approx(cr.grad(lambda k: -k / np.tanh(k))(0.5), rel=1e-6)


@pytest.mark.parametrize("mixing", [np.cumsum, lambda y: y - y.mean(), lambda y: np.fft.fft(y).real])
def test_a_dense_jacobian_is_not_taken_for_a_sparse_one(mixing):
    assert linear_systems.jacobian_if_sparse(mixing, np.ones(600), 100) is None
