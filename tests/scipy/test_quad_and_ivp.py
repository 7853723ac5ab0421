import math

import numpy as np
import pytest
import scipy.integrate

import chainrules as cr
from chainrules import testing
from chainrules.scipy import integrate, sparse, special
from chainrules.scipy.integrate import _families, _flow, _marching, _quad
from tests.scipy.closed_forms import agrees

P = np.array([1.3, 0.7])
TIGHT = {"rtol": 1e-8, "atol": 1e-10, "method": "DOP853"}


class Decay:
    def at(self, theta):
        return lambda t, y=1.0: np.sin(theta * t) - theta * y**2


@pytest.mark.parametrize("check", [testing.test_rrule, testing.test_frule])
def test_the_rules(check):
    y0, one = np.array([0.8]), np.ones(1)
    control = _marching.Control("RK45", 1e-8, 1e-10 * one, np.inf, one, 1e-8 * one, [], [])
    schedule = _flow.Schedule(0.0, np.array([0.0, 0.02]), control, [(0.01, y0)], True, {})
    check(_quad.integral, Decay(), P[:1], _quad.Interval(0.0, 1.0, [0.5], {}), order=2)
    check(_flow.flow, Decay(), P[:1], y0, schedule, rtol=1e-5)
    check(_flow.adjoint, Decay(), P[:1], y0, schedule, P[:, None], rtol=1e-5)


INTEGRALS = {
    "closure": (
        lambda p: integrate.quad(lambda x: np.exp(p[0] * x) * p[1], 0, 1),
        lambda p: np.expm1(p[0]) / p[0] * p[1],
    ),
    "limits": (
        lambda p: integrate.quad(lambda x, k: np.cos(k * x), p[0] ** 2, p[1], args=(p[0],)),
        lambda p: (np.sin(p[0] * p[1]) - np.sin(p[0] ** 3)) / p[0],
    ),
    "empty": (
        lambda p: integrate.quad(lambda x: p[1] * x, 1.3, p[0]),
        lambda p: p[1] * (p[0] ** 2 - 1.3**2) / 2,
    ),
    "complex": (
        lambda p: integrate.quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True),
        lambda p: (np.exp(1j * p[0] * p[1]) - 1) / (1j * p[0]),
    ),
}
HARD_INTEGRALS = {
    "infinite": (
        lambda p: integrate.quad(lambda x: np.exp(-p[0] * x), p[1], np.inf),
        lambda p: np.exp(-np.prod(p)) / p[0],
    ),
    "singular": (lambda p: integrate.quad(lambda x: (1 - x) ** (p[1] - 1), 0, 1), lambda p: 1 / p[1]),
    "kink": (lambda p: integrate.quad(lambda x: abs(x - p[1]), 0, 1, points=[p[1]]), lambda p: p[1] ** 2 - p[1] + 0.5),
    "fixed jump": (lambda p: integrate.quad(lambda x: p[0] if x < 0.3 else p[1], 0, 1), lambda p: p @ [0.3, 0.7]),
    "jump at a limit": (lambda p: integrate.quad(lambda x: 2.0 * (x < p[1]), 0, p[1]), lambda p: 2 * p[1]),
    "weight": (
        lambda p: integrate.quad(lambda x: np.exp(-p[0] * x), 0, np.inf, weight="cos", wvar=2),
        lambda p: p[0] / (p[0] ** 2 + 4),
    ),
    "math": (lambda p: integrate.quad(math.cos, 0, p[0]), lambda p: np.sin(p[0])),
    "special": (lambda p: integrate.quad(lambda x: special.expit(x * p[0]), -1, 1), lambda p: 1 + 0 * p[0]),
    "nested": (
        lambda p: integrate.quad(lambda x: integrate.quad(lambda y: p[0] * x * y, 0, x)[0], 0, p[1]),
        lambda p: p[0] * p[1] ** 4 / 8,
    ),
}


@pytest.mark.parametrize("name", [*INTEGRALS, *HARD_INTEGRALS])
def test_quad(name):
    f, exact = {**INTEGRALS, **HARD_INTEGRALS}[name]
    agrees(lambda p: f(p)[0], exact, P, order=1 + (name in INTEGRALS))


@pytest.mark.parametrize(
    ("integral", "order", "reason"),
    [
        (lambda a: integrate.quad(lambda x: (np.cos(x) - np.cos(a)) ** -0.5, 0, a), 1, "infinite at the traced limit"),
        (lambda a: integrate.quad(lambda x: np.sqrt(a * a - x * x), 0, a), 2, "infinite at the traced limit"),
        (lambda a: integrate.quad(lambda x: (a - x) ** -0.5, 0, 1.3), 1, "not integrable at 1.3"),
        (lambda a: integrate.quad(lambda x: (x + a - 1.3) ** -0.5, 0, 1), 1, "not integrable at 0"),
        (lambda a: integrate.quad(lambda x: np.log(abs(x - a)), 0, 2, points=[a]), 1, "not integrable at 1.3"),
        (lambda a: integrate.quad(lambda x: np.exp(1j * a * x), 1, 0, complex_func=True), 1, "Swap the limits"),
    ],
)
def test_quad_refuses_where_leibnizs_rule_fails(integral, order, reason):
    slope = cr.grad(lambda a: np.real(integral(a)[0]))
    with pytest.raises(cr.DifferentiationError, match=reason):
        (slope if order == 1 else cr.grad(slope))(1.3)


@pytest.mark.parametrize("span", [lambda a: (0, a), lambda a: (a, 2)])
def test_a_kink_at_a_traced_end_has_a_second_derivative(span):
    def f(a):
        return integrate.solve_ivp(lambda t, y: [np.abs(t - a)], span(a), [0.0]).y[0, -1]

    assert cr.hvp(f, 1.3, 1.0) == pytest.approx(1)


def test_singularities_that_leibnizs_rule_allows():
    quarter_disc = cr.grad(lambda a: integrate.quad(lambda x: np.sqrt(a * a - x * x), 0, a)[0])
    assert quarter_disc(1.3) == pytest.approx(np.pi / 2 * 1.3)
    assert cr.grad(lambda a: integrate.quad(lambda x: x ** (a - 1), 0, 1)[0])(0.03) == pytest.approx(-1 / 0.03**2)


def test_quad_to_third_order():
    f = lambda a: integrate.quad(lambda x: np.exp(a * x), 0, a)[0]  # noqa: E731
    third = lambda g: cr.grad(cr.grad(cr.grad(g)))(0.8)  # noqa: E731
    assert third(f) == pytest.approx(third(lambda a: np.expm1(a * a) / a), rel=1e-9)


def test_the_derivative_has_its_own_error_control():
    """The integrand is flat at a = 0, and its derivative is not."""
    found = cr.grad(lambda a: 1e-20 * integrate.quad(lambda x: 1 + a * np.sin(99 * x), 0, 1)[0])(0.0)
    assert found == pytest.approx(1e-20 * (1 - np.cos(99)) / 99, rel=1e-8, abs=0)
    solved = lambda a: 1e-20 * integrate.solve_ivp(lambda t, y: [a * np.sin(30 * t)], (0, 1), [1.0], **TIGHT).y[0, -1]  # noqa: E731
    for found in (cr.grad(solved)(0.0), cr.jvp(solved, (0.0,), (1e-20,))[1] * 1e20):
        assert found == pytest.approx(1e-20 * (1 - np.cos(30)) / 30, rel=1e-6, abs=0)


def test_the_error_estimate_can_be_compared_but_not_differentiated():
    def f(a):
        value, error = integrate.quad(lambda x: a * x, 0, 1)
        assert error < 1e-9 and float(f"{error:.1e}") < 1e-9
        return value + error

    with pytest.raises(cr.TracerError, match="error estimate"):
        cr.grad(f)(1.0)


def logistic(t, y, k):
    return k * y * (1 - y)


def exact_logistic(t, y0, k):
    return 1 / (1 + (1 / y0 - 1) * np.exp(-k * t))


def test_everything_traced_to_second_order():
    def solved(p):
        times = p[1] + np.array([0.0, 0.2]) * p[0]
        result = integrate.solve_ivp(logistic, (p[1], 1), [p[1] / 2], t_eval=times, args=(p[0],), rtol=1e-6, atol=1e-9)
        return np.append(result.y, result.t)

    def exact(p):
        elapsed = np.array([0.0, 0.2]) * p[0]
        return np.append(exact_logistic(elapsed, p[1] / 2, p[0]), p[1] + elapsed)

    agrees(solved, exact, P, 1e-5)


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_methods_backwards_in_time(method):
    def solved(p):
        options = {"args": (p[0],), "rtol": 1e-6, "atol": [1e-9], "vectorized": True}
        return integrate.solve_ivp(logistic, (0, -p[1]), [0.3], method, **options).y[:, -1]

    agrees(solved, lambda p: exact_logistic(-p[1], 0.3, p[0]), P, 1e-4, order=1)


def test_the_result_is_scipys():
    def solved(module, k):
        return module.solve_ivp(logistic, (0, 2), [0.2, 0.4], args=(k,))

    found, expected = cr.vjp(lambda k: solved(integrate, k), 1.0)[0], solved(scipy.integrate, 1.0)
    assert type(found) is type(expected) and found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, strict=True)


def test_a_stiff_system_with_a_traced_sparse_matrix():
    def solved(p):
        a = sparse.diags_array(-p * [1e5, 1])
        return integrate.solve_ivp(lambda t, y: a @ (y - p), (0, 1), np.zeros(2), "BDF", [0.5, 1], rtol=1e-5).y

    exact = lambda p: -p[:, None] * np.expm1(-np.outer(p * [1e5, 1], [0.5, 1]))  # noqa: E731
    agrees(solved, exact, P, 2e-4, order=1)


def test_complex_states_and_dense_output():
    def solved(p):
        result = integrate.solve_ivp(lambda t, y: 1j * p[0] * y, (0, 1), [p[1] + 1j], dense_output=True, **TIGHT)
        return np.append(result.sol([0.9, 0.1, 0.9]), result.sol(p[1]))

    agrees(solved, lambda p: (p[1] + 1j) * np.exp(1j * p[0] * np.append([0.9, 0.1, 0.9], p[1])), P, 1e-6, order=1)


def test_events():
    def solved(p):
        def ground(t, y):
            return y[0]

        ground.terminal = True
        events = [ground, lambda t, y: y[0] - p[1] / 2, lambda t, y: 1.0]
        result = integrate.solve_ivp(lambda t, y: [y[1], -p[0]], (0, 9), [p[1], 0], events=events, first_step=2)
        assert result.status == 1 and result.t_events[2].size == 0
        return np.hstack([result.t[-1], result.y[:, -1], result.t_events[1], result.y_events[0][0]])

    def exact(p):
        t = np.sqrt(2 * p[1] / p[0])
        return np.stack([t, 0, -p[0] * t, t / np.sqrt(2), 0, -p[0] * t])

    agrees(solved, exact, P)


def test_a_switch_can_be_split_at_an_event_or_a_traced_time():
    def by_time(p):
        def rate(t, y):
            return [p[0] if t < p[1] else -1.0]

        first = integrate.solve_ivp(rate, (0, p[1]), [0.0], **TIGHT)
        return integrate.solve_ivp(rate, (p[1], 2), first.y[:, -1], **TIGHT).y[:, -1]

    def by_event(p):
        def level(t, y):
            return y[0] - p[0] * p[1]

        level.terminal = True
        first = integrate.solve_ivp(lambda t, y: [p[0]], (0, 2), [0.0], events=level)
        return integrate.solve_ivp(lambda t, y: [-1.0], (first.t[-1], 2), first.y[:, -1]).y[:, -1]

    for solved in (by_time, by_event):
        agrees(solved, lambda p: p[0] * p[1] - (2 - p[1]), P, 1e-6, order=1)


def test_a_switch_at_a_fixed_time():
    def solved(p):
        return integrate.solve_ivp(lambda t, y: [p[0] if t < 0.3 else p[1]], (0, 1), [0.0], rtol=1e-7, atol=1e-9).y[
            :, -1
        ]

    agrees(solved, lambda p: p @ [0.3, 0.7], P, 1e-4, order=1)


def test_odeint():
    t = np.linspace(0, 1, 3)
    solved = lambda p: integrate.odeint(lambda y, t, k: logistic(t, y, k), p[1], t, (p[0],))  # noqa: E731
    assert cr.vjp(solved, P)[0].shape == (3, 1)
    agrees(solved, lambda p: exact_logistic(t, p[1], p[0]), P, 1e-6, order=1)


@pytest.mark.parametrize("t", [[0.0], [0.0, 0.0, 0.5, 0.5, 1.0]])
def test_odeint_at_repeated_times(t):
    solved = lambda p: integrate.odeint(lambda y, t: logistic(t, y, 1.0), p[1], p[0] * np.array(t))  # noqa: E731
    agrees(solved, lambda p: exact_logistic(p[0] * np.array(t), p[1], 1.0), P, 1e-6, order=1)


def test_parametrising_keeps_shapes_dtypes_and_sharing():
    def f(a, z):
        family, theta = _families.parametrise(lambda: (a, z, a))
        assert theta.size == 6
        return family.at(theta)()

    a = np.arange(4, dtype=np.float32).reshape(2, 2)
    for found, expected in zip(cr.vjp(f, a, 1 + 2j)[0], (a, 1 + 2j, a)):
        np.testing.assert_array_equal(found, expected, strict=True)


def final(rate, y0=1.0):
    return integrate.solve_ivp(rate, (0, 3), [y0]).y[0, -1]


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: integrate.quad(lambda x: a / x, 0, 1)[0], "did not converge"),
        (lambda a: integrate.quad(lambda x: np.sqrt(x * x + a - 0.7), 0, 1)[0], "did not converge"),
        (lambda a: integrate.quad(np.cos, 0, 1, weight="sin", wvar=a)[0], "weight"),
        (lambda a: final(lambda t, y: a * y**2), "did not converge"),
        (lambda a: final(lambda t, y: np.sqrt(y), a - 0.7), "not finite"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(cr.DifferentiationError, match=message):
        cr.grad(f)(0.7)
