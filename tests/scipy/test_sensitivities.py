"""Derivatives of integrals and differential equations are accurate at their own scale, for small systems and large."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg

import chainrules as cr
from chainrules.scipy import integrate, linalg
from tests.scipy.closed_forms import agrees


@pytest.fixture(params=[0, 100], ids=["few", "many"])
def slopes(request):
    """The derivative of `f(x, zero)` in each mode. Many parameters in `zero` lead to the way for large systems."""

    def both(f, x):
        def g(p):
            spare = p[1:]
            return f(p[0], lambda: 0 * np.sum(spare))

        p = np.append(x, np.ones(request.param))
        return [cr.grad(g)(p)[0], cr.jvp(g, (p,), (np.eye(p.size)[0],))[1]]

    return both


def end(rate, zero, span, y0, **options):
    return integrate.solve_ivp(lambda t, y: cr.as_array(rate(t, y)) + zero(), (0, span), y0, **options).y[:, -1]


MODELS = {  # a function, a point, and its derivative there
    "heavy and at rest": (
        lambda k, zero: end(lambda t, y: [y[1], k * np.sin(3 * t) / 1e20 - y[0]], zero, 5, [0.0, 0.0])[0],
        0.0,
        (3 * np.sin(5) - np.sin(15)) / 8e20,
    ),
    "light and at rest": (
        lambda k, zero: end(lambda t, y: 1e20 * k * (t > 1) - y, zero, 3, [0.0])[0],
        0.0,
        -1e20 * np.expm1(-2),
    ),
    "weakly fed": (
        lambda x, zero: end(lambda t, y: [y[1], -25 * y[0], 1e-20 * y[0]], zero, 2, [x, 0.0, 0.0])[2],
        0.0,
        1e-20 * np.sin(10) / 5,
    ),
    "idle pulse": (
        lambda k, zero: end(lambda t, y: [k * np.exp(-4 * (t - 5) ** 2)], zero, 20, [1.0])[0],
        0.0,
        0.886227,
    ),
    "idle for a moment": (lambda k, zero: end(lambda t, y: [k * (5 < t < 5.001)], zero, 20, [1.0])[0], 0.0, 1e-3),
    "idle around a time": (
        lambda k, zero: end(lambda t, y: [k * (abs(t - 3.3) < 0.01)], zero, 20, [1.0])[0],
        0.0,
        0.02,
    ),
    "atoms": (
        lambda k, zero: end(lambda t, y: [-k * y[0], 1e-23 * y[0]], zero, 3, [1e23, 0.0], method="BDF")[1],
        1.0,
        4 * np.exp(-3) - 1,
    ),
    "all below atol": (lambda k, zero: end(lambda t, y: -k * y, zero, 3, [1e-12])[0], 2.0, -3e-12 * np.exp(-6)),
    "stiff only in its tangent": (
        lambda k, zero: end(lambda t, y: -1e6 * (y - k * np.sin(t)), zero, 1, [0.0], method="Radau")[0],
        0.0,
        np.sin(1),
    ),
    "decayed": (lambda k, zero: end(lambda t, y: -k * y, zero, 15, [1.0], atol=1e-30)[0], 2.0, -15 * np.exp(-30)),
}


@pytest.mark.parametrize("name", MODELS)
def test_at_its_own_scale(name, slopes):
    f, x, exact = MODELS[name]
    assert slopes(f, x) == pytest.approx([exact] * 2, rel=1e-4, abs=0)


def test_a_start_that_is_all_but_forgotten():
    found = cr.grad(lambda x: integrate.solve_ivp(lambda t, y: 1 - y, (0, 35), [x]).y[0, -1])(3.0)
    assert found == pytest.approx(np.exp(-35), rel=1e-3, abs=0)


def test_a_derivative_that_is_only_rounding(slopes):
    def f(k, zero):
        return end(lambda t, y: [y[1], -np.sin(y[0] * k / k) * (3 * k) / k], zero, 3, [1.0, 0.0], rtol=1e-9)[0]

    assert slopes(f, 0.7) == pytest.approx([0, 0], abs=1e-12)


def test_default_tolerances_give_the_exact_solutions_derivative():
    found = cr.grad(lambda k: integrate.solve_ivp(lambda t, y: [y[1], -k * y[0]], (0, 60), [1.0, 0]).y[0, -1])(1.0)
    assert found == pytest.approx(-30 * np.sin(60), rel=1e-3)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_a_field(method):
    n = 70
    second = np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n)

    def solved(u):
        return integrate.solve_ivp(lambda t, y: second @ y, (0, 3), u, method, [1, 3], rtol=1e-6, atol=1e-9).y[n // 2]

    rows = np.stack([scipy.linalg.expm(t * second)[n // 2] for t in (1, 3)])
    agrees(solved, lambda u: rows @ u, np.eye(n)[30], 1e-4, order=1)


@pytest.mark.parametrize("seed", range(3))
def test_random_linear_systems_in_random_units(seed):
    rng = np.random.default_rng(seed)
    a, start, units = rng.normal(size=(3, 3)), rng.normal(size=3), 10 ** rng.uniform(-10, 10, 3)

    def solved(a):
        found = integrate.solve_ivp(lambda t, y: units * (a @ (y / units)), (0, 1), units * start, atol=1e-6 * units)
        return found.y[:, -1] / units

    np.testing.assert_allclose(cr.jacobian(solved)(a), cr.jacobian(lambda a: linalg.expm(a) @ start)(a), atol=1e-4)


class Patient:
    dose = 0.0

    def rate(self, t, y, k, zero):
        return -k * y + zero() + (self.dose if t < 1 else 0.0)


def test_each_solve_keeps_its_own_attributes_and_variables(slopes):
    def total(k, zero):
        patient, result = Patient(), 0.0
        for gain in (1, 4):
            patient.dose = 5.0 * gain
            result += integrate.solve_ivp(patient.rate, (0, 2), [0.0], args=(k, zero)).y[0, -1]
            result += integrate.quad(lambda x: k * patient.dose * gain, 0, 1)[0]  # noqa: B023
        return result

    exact = cr.grad(lambda k: -25 * np.expm1(-k) / k * np.exp(-k) + 85 * k)(0.5)
    assert slopes(total, 0.5) == pytest.approx([exact] * 2, rel=1e-5)


SETTINGS = {}


def test_a_changed_global_is_refused():
    def f(k):
        SETTINGS["gain"] = 1.0
        value = integrate.quad(lambda x: k * SETTINGS["gain"], 0, 1)[0]
        SETTINGS["gain"] = 2.0
        return value

    with pytest.raises(cr.DifferentiationError, match="no longer gives"):
        cr.grad(f)(0.0)


def test_a_random_equation_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(cr.DifferentiationError, match="random"):
        cr.grad(lambda k: integrate.solve_ivp(lambda t, y: -k * y + 1e-3 * rng.normal(), (0, 1), [1.0]).y[0, -1])(1.0)


def test_the_value_of_odeint_is_scipys():
    def solved(module, k):
        return module.odeint(lambda y, t: -k * y * y, [1.0, 2.0], [0, 0.3, 2])

    np.testing.assert_array_equal(cr.vjp(lambda k: solved(integrate, k), 1.0)[0], solved(scipy.integrate, 1.0))


@pytest.mark.parametrize("limits", [(0, 10), (10, 0), (0, np.inf), (-np.inf, np.inf)])
def test_quad_sees_a_line_that_the_value_resolved(limits):
    def flux(height):
        return integrate.quad(
            lambda x: 1 / (1 + 25 * (x - 3) ** 2) + height * np.exp(-((x - 3.3) ** 2) / 2e-4), *limits
        )[0]

    assert cr.grad(flux)(1.0) == pytest.approx(np.sign(limits[1] - limits[0]) * 0.01 * np.sqrt(2 * np.pi))


def test_dblquad():
    def solved(p):
        return integrate.dblquad(lambda y, x, c: c * x * y, 0, p[1], 0, lambda x: p[0] * x, args=(p[0],))[0]

    agrees(solved, lambda p: p[0] ** 3 * p[1] ** 4 / 8, np.array([1.3, 0.7]), order=1)
