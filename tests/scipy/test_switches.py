"""Integrands and right-hand sides that jump or kink at a place that moves."""

import math

import numpy as np
import pytest

import chainrules as cr
from chainrules.scipy import integrate, stats
from tests.scipy.closed_forms import agrees

P = np.array([1.3, 0.7])


def by_quad(f, end=2):
    return integrate.quad(f, 0, end)[0]


def by_ivp(f, end=2):
    return integrate.solve_ivp(lambda t, y: [f(t)], (0, end), [0.0], rtol=1e-7, atol=1e-9).y[0, -1]


def final(rate, y0=1.0, **options):
    return integrate.solve_ivp(rate, (0, 3), [y0], **options).y[0, -1]


def slopes(f, x):
    """The derivative of a function of one number, in each mode."""
    return [cr.grad(f)(x), cr.jvp(f, (x,), (1.0,))[1]]


def written(x, a):
    out = np.zeros(2)
    out[0] = x - a
    return 1e-5 * (out[0] > 0) + np.sin(3 * x)


SPELLINGS = {  # an integrand on (0, 2), and the derivative of its integral at a = 0.7
    "if": (lambda x, a: 2.0 if x < a else 0.5, 1.5),
    "tiny": (lambda x, a: np.sin(3 * x) + 1e-6 * (x > a), -1e-6),
    "twice": (lambda x, a: 2 * (x < a) + 3 * (x >= a), -1),
    "sign": (lambda x, a: np.sign(x - a), -2),
    "heaviside": (lambda x, a: np.heaviside(x - a, 0.5) * x, -0.7),
    "floor": (lambda x, a: np.floor(x / a), -3),
    "int": (lambda x, a: [1.0, 3.0, 4.0][int(x / a)], -4),
    "mod": (lambda x, a: 1.0 * (x % a < 0.1), 0),
    "searchsorted": (lambda x, a: np.array([1.0, 3.0])[np.searchsorted(np.stack([a]), x)], -2),
    "pulse": (lambda x, a: x if a < x < a + 1e-3 else 0.0, 1e-3),
    "on a fixed switch": (lambda x, a: (x > a) + 5.0 * (x > 0.7), -1),
    "after a fixed switch": (lambda x, a: 5.0 * (x > 0.7) + (x > a), -1),
    "after a fixed branch": (lambda x, a: (1.0 * (x < 9) if x > 0.7 else 0.0) + (x > a), -1),
    "beside math": (lambda x, a: math.cos(x) * (1 if x < a else 0.999), 1e-3 * math.cos(0.7)),
    "object array": (lambda x, a: np.sin(3 * x) + 1e-6 * np.sum(np.array([a, 2 * a]) < x), -3e-6),
    "fixed, with a traced threshold": (lambda x, a: 1.0 * (a > (0 if x < 1.1 else 1)), 0),
    "root": (lambda x, a: np.sqrt(x - a) if x > a else 0.0, -np.sqrt(1.3)),
}


@pytest.mark.parametrize(
    ("name", "solver"),
    [(name, by_quad) for name in SPELLINGS]
    + [(name, by_ivp) for name in ("tiny", "int", "pulse", "after a fixed branch", "root")],
)
def test_a_moving_jump_adds_its_term(name, solver):
    f, exact = SPELLINGS[name]
    assert cr.grad(lambda a: solver(lambda x: f(x, a)))(0.7) == pytest.approx(exact, rel=1e-4, abs=1e-10)


@pytest.mark.parametrize("solver", [by_quad, by_ivp])
def test_a_small_jump_that_cannot_be_watched_is_refused(solver):
    with pytest.raises(cr.DifferentiationError, match=r"jumps at 0\.7"):
        cr.grad(cr.adapt(lambda a: solver(lambda x: written(x, a))))(0.7)


def test_a_switch_in_adapted_code():
    def rate(t, y, day):
        out = np.zeros(1)
        out[0] = math.sin(y[0]) * 0 + (1.0 if t < day else 1.001)
        return out

    assert cr.grad(cr.adapt(lambda a: final(rate, args=(a,))))(0.7) == pytest.approx(-1e-3)


def agree_to_second_order(f, exact):
    v = np.array([1.0, -0.6])
    found, expected = (cr.jvp(cr.grad(g), (P,), (v,)) for g in (f, exact))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("solver", [by_quad, by_ivp])
def test_jumps_and_kinks_to_second_order(solver):
    def f(p):
        return solver(lambda x: np.maximum(x - p[0], 0) + (p[0] * x if x < p[1] else 1.0))

    agree_to_second_order(f, lambda p: (2 - p[0]) ** 2 / 2 + p[0] * p[1] ** 2 / 2 + 2 - p[1])


def test_a_switch_in_the_state_to_second_order():
    def exact(p):
        reached = np.log(2 / p[1]) / p[0]
        return 2 + (3 - reached) / 2

    agree_to_second_order(lambda p: final(lambda t, y: p[0] * y if y[0] < 2 else [0.5], p[1]), exact)


@pytest.mark.parametrize("method", ["RK45", "BDF", "LSODA"])
def test_outputs_on_both_sides_of_a_switch_backwards_in_time(method):
    def solved(p):
        def rate(t, y):
            return -(p[0] if t > p[1] else 2.0) * y

        return integrate.solve_ivp(rate, (1, 0), [1.0], method, [0.9, 0.5, 0], rtol=1e-7, atol=1e-9).y[0]

    def exact(p):
        return np.exp(np.stack([0.1 * p[0], *(p[0] * (1 - p[1]) + 2 * (p[1] - t) for t in (0.5, 0))]))

    agrees(solved, exact, P, 1e-4, order=1)


def test_an_output_at_the_switch_itself():
    def at_switch(a):
        return integrate.solve_ivp(lambda t, y: [2.0 if t < a else 5.0], (0, 2), [0.0], dense_output=True).sol(a)[0]

    assert slopes(at_switch, 0.7) == pytest.approx([2, 2])


def test_equal_switch_times_are_told_apart():
    assert cr.grad(lambda p: by_ivp(lambda t: (t > p[0]) + 3.0 * (t > p[1])))(np.ones(2)) == pytest.approx([-1, -3])


def test_an_equation_that_changes_at_its_terminal_event():
    def landing(g):
        def ground(t, y):
            return y[0]

        ground.terminal = True
        found = integrate.solve_ivp(lambda t, y: [y[1], -g if y[0] > 0 else 50.0], (0, 9), [2.0, 0], events=ground)
        return found.y[1, -1]

    assert slopes(landing, 4.0) == pytest.approx([-0.5, -0.5], rel=1e-4)


def test_a_kink_that_the_subdivision_hides():
    for a in np.random.default_rng(0).uniform(size=4):
        assert cr.grad(lambda a: by_quad(lambda x: np.maximum(x - a, 0), 1))(a) == pytest.approx(a - 1, rel=1e-9)


@cr.primitive
def hidden_kink(x):
    return max(x, 0.0)


cr.scalar_rule(hidden_kink, lambda y, x: 1.0 * (y > 0))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: final(lambda t, y: -a * np.sign(y), atol=1e-2), "holds the solution on a switch"),
        (lambda a: by_quad(lambda x: stats.expon.pdf(x, loc=a)), "jumps at 0.7"),
        (lambda a: by_ivp(lambda t: stats.expon.pdf(t, loc=a)), "jumps at 0.7"),
        (lambda a: by_quad(lambda x: (x - a) ** -0.5 if x > a else 0.0), "infinite|integrable|converge"),
        (lambda a: cr.grad(lambda a: by_quad(lambda x: hidden_kink(x - a)))(a), "has a kink"),
        (lambda a: cr.grad(lambda a: by_ivp(lambda t: hidden_kink(t - a)))(a), "has a kink"),
        (lambda a: integrate.quad(lambda x: 1.0 * (x > a), 0, 1, weight="sin", wvar=1)[0], "weight"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(cr.DifferentiationError, match=message):
        cr.grad(f)(0.7)


@pytest.mark.parametrize("solve", [by_quad, by_ivp])
@pytest.mark.parametrize("height", [1e-7, 1e-10])
def test_a_small_hidden_jump_is_refused_if_it_moves(solve, height):
    def total(start, gain):
        return solve(lambda t: gain * np.cos(t) + height * stats.uniform.pdf(t, start, 5))

    with pytest.raises(cr.DifferentiationError, match=r"jumps at 0\.7"):
        cr.grad(total)(0.7, 1.0)
    assert cr.grad(total, 1)(0.7, 1.0) == pytest.approx(np.sin(2), rel=1e-6)


def iterated_root(a, tolerance):
    x = 1.0
    while abs(x * x - a) > tolerance:
        x += (a - x * x) / 3
    return x


@pytest.mark.parametrize(
    "body",
    [lambda a: iterated_root(a, 1e-8), lambda a: iterated_root(a, 1e-10), lambda a: float(np.float32(np.sqrt(a)))],
)
def test_the_rounding_of_a_primitive_is_no_jump(body):
    def settled(root, p):
        return final(lambda t, y: 10 * (root(p[0] + 0.3 * y[0] + 1e-4 * p[1]) - y))

    root = cr.primitive(body)
    cr.scalar_rule(root, lambda y, a: 0.5 / y)
    assert cr.grad(settled, 1)(root, P) == pytest.approx(cr.grad(settled, 1)(np.sqrt, P), rel=1e-5)


def test_switches_that_no_nudge_parts_are_refused():
    with pytest.raises(cr.DifferentiationError, match="two switches"):
        cr.grad(lambda p: by_ivp(lambda t: (t > 1 + p[0]) + 3.0 * (t > 1 + p[1])))(np.zeros(2))


@pytest.mark.parametrize("count", [1, 60])
def test_a_special_case_that_holds_only_at_the_start(count):
    def end(p, guarded):
        def rate(t, y):
            return np.mean(p[1:]) - (0 * y if guarded and y[0] == 0 else p[0] * y / (y + 1))

        return np.sum(integrate.solve_ivp(rate, (0, 1), np.zeros(count), rtol=1e-9, atol=1e-11).y[:, -1])

    p = np.linspace(0.3, 1, count + 1)
    np.testing.assert_allclose(cr.grad(end)(p, True), cr.grad(end)(p, False), rtol=1e-6)
