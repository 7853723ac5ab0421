"""On hard points, the checker passes the right derivative and fails one with a single wrong entry."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrules import ignore_derivatives
from chainrules.testing import test_frule, test_grads, test_rrule
from tests.testing.specimens import LARGE, U, elementwise, pulled, summed

WIDE = np.array([1e12, 1.0, 1e-12, 1e-3])
DECADES = np.logspace(12, -12, 100)
SPIKE = np.where(np.arange(300) == 5, 1e10, 1.0)


def one(x):
    return np.ones_like(x)


def bump(x):
    return 1 / (1 + (1e7 * (x - 1)) ** 2)


def sech2(x):
    return 1 - np.tanh(x) ** 2


# The function, its derivative, the point, and a factor that must be noticed in the last entry.
POINTS = {
    "smooth": (np.sin, np.cos, U, 1 + 1e-5),
    "float32": (np.sin, np.cos, U.astype(np.float32), 1.001),
    "float16": (np.sin, np.cos, U.astype(np.float16), 1.1),
    "longdouble": (np.sin, np.cos, U.astype(np.longdouble), 1 + 1e-5),
    "float32 with an offset": (lambda x: np.sin(x) + 1e6, np.cos, U.astype(np.float32), 1.01),
    "float32 that saturates": (np.tanh, sech2, np.array([9, -12, 0.5], np.float32), 1.001),
    "float32 inside": (lambda x: np.sin(x.astype(np.float32)).astype(float), np.cos, U, 1.01),
    "float32 only": (lambda x: np.sin(x.astype(np.float32, casting="no")), np.cos, U.astype(np.float32), 1.05),
    "inputs of mixed scale": (np.log, lambda x: 1 / x, np.array([1e200, 1e-200, 1.0, 1e-9]), 1 + 1e-4),
    "outputs of mixed scale": (lambda x: WIDE * x, lambda x: WIDE, U, 1.001),
    "tiny values": (lambda x: 1e-250 * x**2, lambda x: 2e-250 * x, U, 1 + 1e-5),
    "huge values": (np.exp, np.exp, np.array([690.0, 700.0]), 1 + 1e-5),
    "tiny inputs": (np.exp, np.exp, np.array([1e-30, 1e-25]), 1 + 1e-5),
    "zeros": (np.exp, np.exp, np.zeros(3), 1 + 1e-5),
    "a stationary point": (np.cos, lambda x: -np.sin(x), np.array([0, np.pi, 1.0]), 1 + 1e-5),
    "near the edge": (np.arcsin, lambda x: ((1 - x) * (1 + x)) ** -0.5, np.array([0.2, 1 - 1e-9]), 1.01),
    "on the edge": (lambda x: x**1.5 + x, lambda x: 1.5 * x**0.5 + 1, np.array([1.0, 0.0]), 1.001),
    "an infinite slope": (np.sqrt, lambda x: 0.5 / np.sqrt(x), np.array([0.0, 2.0]), 1 + 1e-5),
    "near a pole": (np.tan, lambda x: np.cos(x) ** -2, np.array([np.pi / 2 - 1e-6]), 1.001),
    "a corner": (np.abs, np.sign, np.array([0.0, -1.0]), 1 + 1e-5),
    "near a corner": (np.abs, np.sign, np.array([1.0, -1e-10]), 1.001),
    "a jump": (lambda x: x + np.floor(x), one, np.array([0.5, 1.0]), 1.001),
    "fast oscillation": (lambda x: np.sin(1e6 * x), lambda x: 1e6 * np.cos(1e6 * x), U, 1.001),
    "many periods away": (np.sin, np.cos, np.array([1e8]), 1.001),
    "a narrow bump": (bump, lambda x: -2e14 * (x - 1) * bump(x) ** 2, np.array([1 + 1e-7]), 1.001),
    "an offset": (lambda x: np.sin(x) + 1e10, np.cos, U, 1.01),
    "an offset that hides every small step": (lambda x: 3 * x + 1e18, lambda x: 3 * one(x), U, 1.001),
    "an offset that cancels": (lambda x: (np.sin(x) + 1e8) - 1e8, np.cos, U, 1.001),
    "a slope far below the value": (lambda x: 1 + 1e-18 * x, lambda x: 1e-18 * one(x), U, 1.001),
    "infinite entries": (np.tanh, sech2, np.array([np.inf, -np.inf, 0.5]), 1 + 1e-5),
    "missing entries": (lambda x: np.nan_to_num(x**2), lambda x: np.nan_to_num(2 * x), np.array([np.nan, 0.5]), 1.001),
    "large": (np.sin, np.cos, LARGE[:21_000], 1.01),
    "large float32": (np.sin, np.cos, LARGE[:5000].astype(np.float32), 1.05),
    "large, with corners": (np.abs, np.sign, np.append(LARGE[:2000].round(1), 1.0), 1.01),
    "a float16 result": (lambda x: x.astype(np.float16), one, U, 1.3),
    "many entries of every scale": (lambda x: DECADES * x, lambda x: DECADES, LARGE[:100], 1.1),
    "many entries and one spike": (lambda x: SPIKE * x, lambda x: SPIKE, LARGE[:300], 1.1),
}  # fmt: skip


def last_times(factor, slope):
    return lambda x: slope(x) * np.append(np.ones(x.size - 1), factor).astype(x.dtype)


@pytest.mark.parametrize("reverse", [True, False], ids=["rrule", "frule"])
@pytest.mark.parametrize("wrap", [elementwise, summed])
@pytest.mark.parametrize("name", POINTS)
def test_hard_points(name, wrap, reverse, seed=0):
    body, slope, x, factor = POINTS[name]
    check = test_rrule if reverse else test_frule
    if (name, wrap, reverse) != ("an infinite slope", summed, False):  # there 0 * inf spoils the one result
        check(wrap(reverse, body, slope), x, seed=seed)
        with pytest.raises(AssertionError, match=rf"is wrong(?s:.*)x\[{x.size - 1}\]"):
            check(wrap(reverse, body, last_times(factor, slope)), x, seed=seed)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(-30, 30), st.integers(-30, 30), st.integers(1, 40), st.integers(0, 2**32))
def test_any_scale_size_and_seed(x_decade, y_decade, size, seed):
    rng = np.random.default_rng(seed)
    unit, gain, matrix = 10.0**x_decade, 10.0**y_decade, rng.normal(size=(5, size))
    x, fault = unit * rng.normal(size=size), np.ones(size)
    fault[rng.integers(size)] = 1.001

    def rule(fault):
        return pulled(
            lambda x: gain * matrix @ np.arctan(x / unit),
            lambda dy, y, x: fault * gain / unit * (dy @ matrix) / (1 + (x / unit) ** 2),
        )

    test_rrule(rule(1), x, seed=seed)
    with pytest.raises(AssertionError, match="is wrong"):
        test_rrule(rule(fault), x, seed=seed)


@pytest.mark.parametrize("slope", [0.0, 0.5, 1.0])
def test_a_corner_allows_any_slope_between_its_sides(slope):
    test_rrule(elementwise(True, lambda x: np.maximum(x, 0), lambda x: slope), 0.0)
    with pytest.raises(AssertionError, match="corner"):
        test_rrule(elementwise(True, lambda x: np.maximum(x, 0), lambda x: slope + 1.1), 0.0)


@pytest.mark.parametrize("decimals", [0, 2, 5])
def test_a_staircase_has_slope_zero(decimals):
    test_rrule(elementwise(True, lambda x: np.round(x, decimals), np.zeros_like), U + 1e-3 / 7)
    with pytest.raises(AssertionError, match="is wrong"):
        test_rrule(elementwise(True, lambda x: np.round(x, decimals), lambda x: 2), U + 1e-3 / 7)


def test_a_nan_output_does_not_hide_the_others():
    x = np.array([-1.0, 2.0])
    test_rrule(elementwise(True, np.sqrt, lambda x: 0.5 / np.sqrt(x)), x)
    with pytest.raises(AssertionError, match=r"x\[1\]"):
        test_rrule(elementwise(True, np.sqrt, lambda x: 1 / np.sqrt(x)), x)


def test_a_function_may_raise_outside_its_domain():
    def strict_log(x):
        if np.any(x <= 0):
            raise ValueError("not positive")
        return np.log(x)

    test_rrule(elementwise(True, strict_log, lambda x: 1 / x), np.array([1e-7, 1.0, 2.0]))


@pytest.mark.parametrize(
    ("body", "slope", "x"),
    [
        (lambda x: np.sin(x) + 1e18, np.cos, U),
        (np.sign, np.zeros_like, np.zeros(2)),
        (np.sqrt, lambda x: 0.5 / np.sqrt(x), np.zeros(2)),
        (np.log, lambda x: 1 / x, -np.ones(2)),
    ],
)
def test_no_check_passes_vacuously(body, slope, x):
    with pytest.raises(AssertionError, match="resolve no derivative in x"):
        test_rrule(elementwise(True, body, slope), x)


@pytest.mark.parametrize("reverse", [True, False], ids=["rrule", "frule"])
def test_a_second_derivative_is_held_to_the_same_tolerance(reverse):
    def slope(x):  # its value is right, and its own derivative is off by 3e-6
        return np.cos(x + 3e-6 * (x - ignore_derivatives(x)))

    with pytest.raises(AssertionError, match="second derivative"):
        (test_rrule if reverse else test_frule)(elementwise(reverse, np.sin, slope), U, order=2)


def test_tolerances_can_be_set():
    rough = elementwise(True, np.sin, lambda x: np.cos(x) + 1e-4)
    test_rrule(rough, U, rtol=1e-3, atol=1e-9)
    test_rrule(rough, U, atol=2e-4)
    with pytest.raises(AssertionError, match="pass rtol"):
        test_rrule(rough, U)
    with pytest.raises(AssertionError, match="is wrong"):
        test_rrule(elementwise(True, np.sin, lambda x: np.cos(x) * (1 + 1e-8)), U, rtol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_a_derivative_that_is_all_rounding(seed):
    test_grads(lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, U[:2], order=2, seed=seed + 2)
    test_rrule(np.linalg.det, np.outer(U[:3] + 1j, np.exp(U[1:]) - 0.3j), seed=seed)
    with pytest.raises(AssertionError, match="is wrong"):
        test_rrule(elementwise(True, lambda x: 0 * x, lambda x: 1e-10), U, seed=seed)


def test_a_solver_is_checked_near_the_point_only():
    def fixed_point(a):
        assert abs(a - 0.7) < 0.1 or far.append(a)
        old, t = 1.0, 0.0
        while abs(t - old) > 1e-8:
            old, t = t, a * np.cos(t)
        return t

    far = []
    test_rrule(pulled(fixed_point, lambda dy, y, a: dy * np.cos(y) / (1 + a * np.sin(y))), 0.7)
    assert not far
