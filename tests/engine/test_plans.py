"""An author's rule gets the same copies, checks and results through its plan as through the general way."""

import numpy as np
import pytest

import chainrules as cr
from chainrules import NoTangent, Thunk, rrule
from chainrules.engine import vetting
from chainrules.engine.reverse import ReverseTrace
from chainrules.tracing.trace import Trace

X = np.array([0.5, 1.0, 2.0])


@pytest.fixture(autouse=True, params=["planned", "general", "watched"])
def way(request, monkeypatch):
    if request.param != "watched":
        monkeypatch.setattr(vetting, "_WATCHED_CALLS", 0)
    if request.param == "general":
        monkeypatch.setattr(ReverseTrace, "call", Trace.call)


def written(body, pullback):
    f = cr.primitive(body)
    rrule.register(f)(lambda f, x: (f(x.copy() if np.ndim(x) else x), lambda dy: pullback(dy, x)))
    return f


def test_plain_calls_never_take_the_arguments_apart(request, monkeypatch):
    f, g, h = written(lambda x: x * x, lambda dy, x: (NoTangent(), 2 * x * dy)), *map(cr.primitive, (np.sin, np.flip))
    cr.scalar_rule(g, lambda y, x: np.cos(x))
    cr.linear_rule(h, lambda dy, x: dy[::-1])
    applied, apply = [], ReverseTrace.apply
    monkeypatch.setattr(ReverseTrace, "apply", lambda *args: applied.append(args[1]) or apply(*args))
    np.testing.assert_allclose(cr.grad(lambda x: np.sum(f(g(h(x)))))(X), np.sin(2 * X))
    assert bool(applied) == ("planned" not in request.node.name)
    applied.clear()
    cr.grad(lambda x: np.sum(f(g(h(x)))))(X)
    assert bool(applied) == ("general" in request.node.name)


@pytest.mark.parametrize("kind", ["written", "scalar", "linear"])
def test_a_rule_may_overwrite_what_it_gets_and_reuse_what_it_returns(kind):
    value, cotangent = np.empty(3), np.empty(3)

    def triple(x):
        x *= 3
        value[:] = x
        return value

    def pull(dy, x):
        dy *= 3
        cotangent[:] = dy
        return cotangent

    f = written(triple, lambda dy, x: (NoTangent(), pull(dy, x))) if kind == "written" else cr.primitive(triple)
    if kind == "scalar":
        cr.scalar_rule(f, lambda y, x: np.divide(y, x, out=y))
    elif kind == "linear":
        cr.linear_rule(f, pull)
    got = cr.value_and_grad(lambda x: np.sum(f(x) * f(x * x) + (f(x) + x)))(X)
    assert np.isclose(got[0], np.sum(9 * X**3 + 4 * X))
    np.testing.assert_allclose(got[1], 27 * X**2 + 4)


@pytest.mark.parametrize(
    ("pullback", "message"),
    [
        (lambda dy, x: dy, "returns a tuple"),
        (lambda dy, x: (dy,), "first entry"),
        (lambda dy, x: (NoTangent(), dy, dy), "3 entries"),
        (lambda dy, x: (NoTangent(),), "gives no derivative"),
        (lambda dy, x: (NoTangent(), Thunk(lambda: dy[:2])), "shape"),
        (lambda dy, x: (NoTangent(), cr.not_implemented("too hard")), "too hard"),
    ],
)
def test_a_malformed_pullback_is_named(pullback, message):
    f = written(lambda x: 2 * x, pullback)
    with pytest.raises(cr.DifferentiationError, match=message):
        cr.grad(lambda x: np.sum(f(x)))(X)


def test_a_rule_that_returns_no_pair_is_named():
    f = cr.primitive(lambda x: 2 * x)
    rrule.register(f)(lambda f, x: f(x))
    with pytest.raises(cr.RuleError, match="must return"):
        cr.vjp(f, X)


def test_a_partial_of_the_wrong_shape_is_named():
    f = cr.primitive(lambda x: 2 * x)
    cr.scalar_rule(f, lambda y, x: np.ones(2))
    with pytest.raises(cr.RuleError, match="wrong shape"):
        cr.grad(lambda x: np.sum(f(x)))(X)


@pytest.mark.parametrize("scalar", [False, True])
def test_a_tracer_in_the_bodys_closure_is_refused(scalar):
    def loss(x):
        f = cr.primitive(lambda y: y * x)
        if scalar:
            cr.scalar_rule(f, lambda y, x: 1)
        else:
            rrule.register(f)(lambda f, y: (f(y), lambda dy: (NoTangent(), dy)))
        return np.sum(f(2 * x))

    with pytest.raises(cr.TracerError, match="can't see it"):
        cr.grad(loss)(X)


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_constant_that_changes_later_is_kept_or_refused(size):
    f = cr.primitive(lambda x, c: x * c)
    cr.scalar_rule(f, lambda y, x, c: c, lambda y, x, c: x)

    def loss(x):
        c = np.full(size, 2.0)
        y = f(x, c)
        c[:] = 5
        return np.sum(y)

    try:
        np.testing.assert_array_equal(cr.grad(loss)(np.ones(size)), 2)
    except cr.DifferentiationError as error:
        assert size > 3 and "changed in place" in str(error)


def test_a_rule_registered_later_replaces_the_plan():
    f = written(lambda x: 2 * x, lambda dy, x: (NoTangent(), 2 * dy))
    assert cr.grad(f)(1.0) == 2
    with cr.rule_scope():
        cr.scalar_rule(f, lambda y, x: 7)
        assert cr.grad(f)(1.0) == 7
    assert cr.grad(f)(1.0) == 2
