"""`implicit_rule(..., elementwise=True)`."""

import numpy as np
import pytest

import chainrules as cr
from chainrules import testing

M = np.array([[0.3, 1.0, 2.5], [0.0, -0.7, 4.0]])


def roots(solver, residual, batched=False, **options):
    solver = cr.primitive(solver, batched=batched)
    cr.implicit_rule(solver, residual, elementwise=True, **options)
    return solver


def newton(mean, e, steps=12):
    angle = mean + 0 * e
    for _ in range(steps):
        angle = angle - (angle - e * np.sin(angle) - mean) / (1 - e * np.cos(angle))
    return angle


anomaly = roots(newton, lambda angle, mean, e: angle - e * np.sin(angle) - mean)


def slope(mean, e):
    return 1 / (1 - e * np.cos(newton(mean, e)))


@pytest.mark.parametrize("args", [(M, 0.3), (1.0, 0.3), (M[0].astype(np.float32), 0.3), (M[0] + 0.2j, M[:, :1])])
def test_both_directions_to_second_order(args):
    testing.test_rrule(anomaly, *args, order=2)
    testing.test_frule(anomaly, *args, order=2)


def test_third_order():
    f = roots(lambda a: float(a) ** (1 / 3), lambda y, a: y**3 - a)
    assert cr.grad(cr.grad(cr.grad(f)))(8.0) == pytest.approx(10 / 27 * 8 ** (-8 / 3), rel=1e-12)


def test_parameters_that_all_roots_share():
    f = roots(lambda x, p: ((x - p["c"][0]) / p["c"][1]) ** (1 / 3), lambda y, x, p: p["c"][1] * y**3 + p["c"][0] - x)
    testing.test_grads(f, np.array([2.0, 3.0]), {"c": np.array([0.5, 1.5])})


def test_many_roots_with_slopes_of_every_size():
    a = np.logspace(-30, 30, 20_000)
    f = roots(np.cbrt, lambda y, a: y**3 - a)
    np.testing.assert_allclose(cr.grad(lambda a: f(a).sum())(a), np.cbrt(a) / a / 3, rtol=1e-13)


def test_under_vmap_and_compile():
    calls = []
    f = roots(lambda m, e: calls.append(1) or newton(m, e), lambda y, m, e: y - e * np.sin(y) - m, batched=True)
    mean = np.linspace(0, 3, 50)
    for g in (anomaly, f):
        np.testing.assert_allclose(cr.vmap(cr.grad(g), (0, None))(mean, 0.3), slope(mean, 0.3), rtol=1e-12)
    assert len(calls) < 5
    gradient = cr.compile(cr.grad(lambda m, e: anomaly(m, e, steps=4).sum()))
    for e in np.array([0.1, 0.2, 0.3]):
        np.testing.assert_allclose(gradient(M, e), slope(M, e), rtol=1e-9)
    with pytest.raises(cr.DifferentiationError, match="residual is too large"):
        gradient(M, np.float64(0.99))


def test_each_root_is_held_to_the_tolerance():
    f = roots(lambda a: np.sqrt(a) + np.array([0, 1e-3, 0]), lambda y, a: y * y - a)
    with pytest.raises(cr.DifferentiationError, match=r"residual is too large.*entry \[1\]; 1 of 3"):
        cr.grad(lambda a: f(a).sum())(np.array([1e12, 2.0, 3.0]))


@pytest.mark.parametrize("elementwise", [True, False])
def test_a_short_step_on_a_steep_residual(elementwise):
    f = cr.primitive(lambda a: 1000 + np.log(a) / 10 + 0.005)
    cr.implicit_rule(f, lambda y, a: np.exp(10 * (y - 1000)) - a, elementwise=elementwise)
    with pytest.raises(cr.DifferentiationError, match="residual is too large"):
        cr.grad(f)(2.0)


@pytest.mark.parametrize(
    ("solver", "residual", "message"),
    [
        (lambda a: a - a.mean() / 2, lambda y, a: y + y.mean() - a, "other entries"),
        (lambda a: a[::-1], lambda y, a: y[::-1] - a, "other entries"),
        (lambda a: a + 0j, lambda y, a: np.conj(y) - a, "conjugate"),
        (lambda a: a, lambda y, a: (y - a) ** 2, "singular"),
        (lambda a: a + 1e-9, lambda y, a: y * y - 2 * a * y + a * a, "singular"),
        (lambda a: a, lambda y, a: np.sum(y - a), "like the solution"),
        (lambda a: (a, a), lambda y, a: y[0] - a, "one float or array"),
    ],
)
def test_what_is_refused(solver, residual, message):
    with pytest.raises(cr.DifferentiationError, match=message):
        cr.jvp(roots(solver, residual), (np.array([1.0, 2.0]),), (np.ones(2),))


def test_a_root_that_is_nan_spoils_no_other():
    f = roots(lambda a: np.sqrt(np.where(a < 0, np.nan, a)), lambda y, a: y * y - a)
    np.testing.assert_array_equal(cr.grad(lambda a: np.nansum(f(a)))(np.array([-1.0, 4.0])), [0, 0.25])
    np.testing.assert_array_equal(cr.jvp(f, (np.array([-1.0, 4.0]),), (np.ones(2),))[1], [np.nan, 0.25])
