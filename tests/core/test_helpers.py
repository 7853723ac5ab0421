"""The helpers that give both directions, and deriving one direction from the other."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from chainrules import NoTangent, ZeroTangent, frule, rrule, unthunk
from chainrules.testing import test_frule, test_rrule

X = np.array([0.5, 1.5, 2.0])


def opaque(f):
    """A primitive whose body no engine can trace."""
    return cr.primitive(lambda *args: f(*(np.asarray(x, np.result_type(x, 1.0)) for x in args)))


def check(f, *args):
    test_rrule(f, *args, order=2)
    test_frule(f, *args, order=2)


def test_scalar_rule():
    f = opaque(lambda a, b: a * np.exp(b))
    cr.scalar_rule(f, lambda y, a, b: np.exp(b), lambda y, a, b: y)
    check(f, X[:, None], X + 1j)
    assert_allclose(cr.grad(lambda b: np.sum(f([1.0, b], b)))(0.0), 2)


def test_scalar_rule_has_strong_zeros_and_uses_defaults():
    f = cr.primitive(lambda x, p=0.5: x**p)
    cr.scalar_rule(f, lambda y, x, p: p * x ** (p - 1), None)
    assert_array_equal(unthunk(rrule(f, np.array([0.0, 4.0]))[1](np.array([0.0, 1.0]))[1]), [0, 0.25])
    assert frule((NoTangent(), 0.0), f, 0.0)[1] == 0
    assert cr.grad(f)(0.0) == np.inf


def test_scalar_rule_needs_a_partial_for_each_argument():
    with pytest.raises(cr.RuleError, match="one partial"):
        cr.scalar_rule(cr.primitive(lambda a, b: a), lambda y, a, b: 1)


def test_linear_rule():
    f = opaque(lambda x: 1j * np.cumsum(x))
    cr.linear_rule(f, lambda dy, x: -1j * np.cumsum(dy[::-1])[::-1])
    check(f, X)
    check(f, X + 2j)


def test_composite_rule():
    f = opaque(lambda x: np.log(np.sum(np.exp(x))))
    cr.composite_rule(f)(lambda x: np.log(np.sum(np.exp(x))))
    check(f, X)


def test_non_differentiable_and_ignore_derivatives():
    f = opaque(np.median)
    cr.non_differentiable(f)
    assert_array_equal(cr.grad(lambda x: f(x) * x[0])(X), [1.5, 0, 0])
    assert rrule(f, X)[1](1.0) == (NoTangent(), NoTangent())
    assert cr.grad(cr.grad(lambda x: x * x * cr.ignore_derivatives({"x": x})["x"]))(3.0) == 6


def test_opt_out_is_for_its_types_only():
    f = cr.primitive(lambda x: x * x)
    cr.scalar_rule(f, lambda y, x: 7.0)
    cr.opt_out(f, np.ndarray)
    assert (cr.grad(f)(1.0), cr.grad(f)(np.array(1.0)), rrule(f, X)) == (7, 2, None)


@pytest.mark.parametrize(
    "mapped",
    [cr.broadcast, lambda g, a, b: np.vectorize(g)(a, b), lambda g, a, b: np.stack([g(v, b) for v in a])],
)
def test_a_scalar_rule_holds_however_it_is_mapped(mapped):
    g = cr.primitive(math.hypot)
    cr.scalar_rule(g, lambda y, a, b: 3.0, lambda y, a, b: 5.0)
    da, db = cr.grad(lambda a, b: np.sum(mapped(g, a, b)), (0, 1))(X, 2.0)
    assert (list(da), db) == ([3, 3, 3], 15)


@pytest.mark.parametrize("direction", ["rrule", "frule"])
def test_one_direction_serves_structured_complex_results(direction):
    f = opaque(lambda a, b: (a * b, {"sum": np.sum(a)}))
    if direction == "rrule":

        def rule(f, a, b):
            def pullback(dy):
                return NoTangent(), dy[0] * np.conj(b) + dy[1]["sum"] * np.ones(3), np.sum(dy[0] * np.conj(a))

            return f(a, b), pullback

        rrule.register(f)(rule)
    else:
        frule.register(f)(lambda t, f, a, b: (f(a, b), (t[1] * b + a * t[2], {"sum": np.sum(t[1])})))
    check(f, X + 1j, 0.5)


def test_a_pullback_that_leaves_numpy_serves_first_order_only():
    f = opaque(np.exp)
    rrule.register(f)(lambda f, x: (f(x), lambda dy: (NoTangent(), math.exp(x) * float(dy))))
    assert cr.grad(f)(0.0) == 1
    assert_array_equal(cr.jacobian(lambda x: f(x) * np.ones(5))(0.0), np.ones(5))
    for more in (cr.grad(cr.grad(f)), lambda x: cr.jvp(f, (x,), (1.0,))):
        with pytest.raises(cr.RuleError, match=r"(?s)can't be traced.*@chainrules.primitive"):
            more(0.0)


@pytest.mark.parametrize("bend", [lambda dy: np.clip(dy, -0.1, 0.1), lambda dy: np.maximum(dy, 0) / 10])
def test_a_pullback_that_is_not_linear_has_no_forward_mode(bend):
    f = cr.primitive(lambda x: x * 1)
    rrule.register(f)(lambda f, x: (f(x), lambda dy: (NoTangent(), bend(dy))))
    assert cr.grad(f)(1.0) == 0.1
    with pytest.raises(cr.RuleError, match="not linear"):
        cr.jvp(f, (1.0,), (1.0,))


def test_a_rule_calls_back_into_the_engine_and_constants_stay_plain():
    @cr.primitive
    def apply(g, x):
        return g(x)

    @rrule.register(apply, config=cr.HasReverseMode)
    def _(config, f, g, x):
        y, pullback = cr.rrule_via_ad(config, g, x)
        return y, lambda dy: (NoTangent(), *pullback(dy))

    def loss(a, step=4.0):
        return apply(lambda x: a**2 * x * math.sqrt(step), a)

    assert both(loss) == (6, 6)
    assert cr.grad(cr.grad(loss))(1.0) == 12
    assert rrule(apply, np.sin, 0.0)[1](ZeroTangent())[2] == ZeroTangent()


def both(f):
    return cr.grad(f)(1.0), cr.jvp(f, (1.0,), (1.0,))[1]
