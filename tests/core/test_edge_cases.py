"""Rules in unusual places: each is used, or its failure is an error."""

import dataclasses
import math
import operator
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

import chainrules as cr
from chainrules import InplaceableThunk, NoTangent, Tangent, Thunk
from chainrules.core.values.structs import state_of

X = np.array([0.3, 1.2, 2.6])


@pytest.fixture(autouse=True)
def own_rules():
    with cr.rule_scope():
        yield


def with_pullback(body, pull):
    f = cr.primitive(body)
    cr.rrule.register(f)(lambda g, x: (g(x), lambda dy: (NoTangent(), pull(dy, x))))
    return f


def assert_slopes(f, want):
    x = X.copy()
    np.testing.assert_allclose(cr.grad(lambda x: np.sum(f(x)))(x), want)
    np.testing.assert_allclose(cr.jvp(f, (x,), (np.ones(3),))[1], want)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(("python", "numpy"), [(math.floor, np.floor), (math.ceil, np.ceil), (math.trunc, np.trunc)])
def test_a_rule_for_rounding_holds_for_the_math_spelling(python, numpy):
    assert cr.grad(lambda x: x * [5.0, 6.0, 7.0][python(x)])(1.5) == 5 + python(1.5)
    cr.scalar_rule(numpy, lambda y, x: 3)
    assert cr.grad(python)(1.5) == 3


def test_a_scalar_rule_survives_a_body_that_overwrites_its_argument():
    square = cr.primitive(lambda x: operator.imul(x, x))
    cr.scalar_rule(square, lambda y, x: 2 * x)
    assert_slopes(square, 2 * X)


def test_a_scalar_rule_survives_a_body_that_reuses_its_result():
    buffer = np.empty(3)
    exp = cr.primitive(lambda x: np.exp(x, out=buffer))
    cr.scalar_rule(exp, lambda y, x: y)
    assert_slopes(lambda x: exp(x) + exp(2 * x), np.exp(X) + 2 * np.exp(2 * X))


def test_a_surrogate_slope_holds_for_a_boolean_result():
    spike = cr.primitive(lambda x: x > 1)
    cr.scalar_rule(spike, lambda y, x: 1 / (1 + x * x))
    assert_slopes(lambda x: 2 * spike(x), 2 / (1 + X * X))


def test_rules_hold_for_results_of_dtype_object():
    sin = np.frompyfunc(math.sin, 1, 1)
    assert_slopes(with_pullback(lambda x: sin(x), lambda dy, x: dy * np.cos(x)), np.cos(X))
    cr.scalar_rule(sin, lambda y, x: np.cos(x))
    assert_slopes(sin, np.cos(X))


@pytest.mark.parametrize("wrap", [deque, iter])
def test_a_result_that_hides_its_floats_is_refused(wrap):
    f = with_pullback(lambda x: wrap(x), lambda dy, x: dy)
    with pytest.raises(cr.DifferentiationError, match="the result of"):
        cr.grad(lambda x: x[0] + sum(f(x)))(X)


def test_a_tracer_that_passes_from_one_unknown_object_to_another_does_not_bypass_the_rule():
    f = with_pullback(lambda box: SimpleNamespace(v=2 * box.v), lambda dy, box: NoTangent())
    with pytest.raises(cr.TracerError, match="hidden"):
        cr.grad(lambda x: f(SimpleNamespace(v=x)).v)(1.0)


def test_a_pullback_that_ignores_its_cotangent_is_refused_at_any_scale():
    f = with_pullback(lambda x: 1e-12 * np.sin(x), lambda dy, x: 1e-12 * np.cos(x))
    with pytest.raises(cr.RuleError, match="not linear"):
        cr.jvp(f, (X,), (X,))


def test_the_error_for_an_untraceable_pullback_names_only_the_users_line():
    f = with_pullback(lambda x: 2 * x, lambda dy, x: 2 * float(dy))
    with pytest.raises(cr.RuleError, match="can't be traced") as caught:
        cr.jvp(f, (1.0,), (1.0,))
    assert "contextlib" not in str(caught.value)


def test_a_complex_cotangent_is_projected_before_it_is_added_in_place():
    def pull(dy, x):
        return InplaceableThunk(lambda buffer: operator.iadd(buffer, -1j * dy), Thunk(lambda: -1j * dy))

    turn = with_pullback(lambda x: 1j * x, pull)
    np.testing.assert_array_equal(cr.grad(lambda x: np.sum(turn(x).imag + turn(x).imag))(X), [2, 2, 2])


def test_tangents_can_be_summed():
    point = dataclasses.make_dataclass("Point", ["x", "y"])
    assert sum([Tangent(point, x=1.0), Tangent(point, x=2.0, y=1.0)]) == Tangent(point, x=3.0, y=1.0)


def test_a_thunk_is_forced_as_an_exponent():
    assert 2 ** Thunk(lambda: 3) == 8


def test_a_scalar_rule_refuses_an_option_that_its_partials_do_not_take():
    cr.scalar_rule(np.round, lambda y, x: 1)
    assert_slopes(lambda x: x.round(0), [1, 1, 1])
    with pytest.raises(cr.NoRuleError, match="doesn't handle the argument 'decimals'"):
        cr.grad(lambda x: round(x, 1))(1.23)
    cr.scalar_rule(np.round, lambda y, x, decimals=0: decimals)
    assert_slopes(lambda x: x.round(2), [2, 2, 2])


def test_cancellation_in_a_linear_rule_is_not_taken_for_nonlinearity():
    x = np.random.default_rng(0).normal(size=31).astype(np.float32)

    def weights(x):
        return np.exp(x) / np.sum(np.exp(x))

    def slope(dx, x):
        return 1e5 * weights(x) * (dx - np.sum(dx * weights(x)))

    by_pullback = with_pullback(lambda x: 1e5 * weights(x), slope)
    by_frule = cr.primitive(lambda x: 1e5 * weights(x))
    cr.frule.register(by_frule)(lambda tangents, f, x: (f(x), slope(tangents[1], x)))
    np.testing.assert_allclose(cr.jvp(by_pullback, (x,), (np.ones_like(x),))[1], 0, atol=1e5 * 1e-6)
    np.testing.assert_allclose(cr.grad(lambda x: np.sum(by_frule(x)))(x), 0, atol=1e5 * 1e-6)


def test_a_rules_own_error_is_not_blamed_on_tracing():
    inverse = cr.primitive(np.linalg.inv)
    cr.frule.register(inverse)(lambda tangents, f, a: (f(a), -f(a) @ tangents[1] @ f(a)))
    with pytest.raises(np.linalg.LinAlgError):
        cr.grad(lambda a: inverse(a).sum())(np.zeros((2, 2)))


@pytest.mark.parametrize("answer", [lambda name: 1.0, lambda name: {"made_up": 1.0}, {}.__getitem__])
def test_the_state_of_an_object_is_not_asked_of_its_getattr(answer):
    class Slotted:
        __slots__ = ("empty", "filled")

        def __getattr__(self, name):
            return answer(name)

    x = Slotted()
    x.filled = 2.0
    assert state_of(x) == {"filled": 2.0}
