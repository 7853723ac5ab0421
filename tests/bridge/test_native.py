"""`native=True`: the body and rule see the engine's own arrays."""

import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import NoTangent, Tangent, Thunk
from tests.bridge.engines import among, natively
from tests.bridge.functions import Line, V, X


def native(body):
    def checked(*args):
        assert not any(isinstance(x, np.ndarray) for x in args)
        return body(*args)

    return cr.primitive(checked, native=True)


# No rule gives the body's true slope, so that a test shows which of the two was used.
def by_rrule(f, *types):
    cr.rrule.register(f, *types)(lambda f, x: (f(x), lambda dy: (NoTangent(), Thunk(lambda: dy * x * f(x)))))


def by_frule(f):
    cr.frule.register(f)(lambda tangents, f, x: (f(x), tangents[1] * x * f(x)))


RULES = {
    "rrule": by_rrule,
    "rrule for ndarrays": lambda f: by_rrule(f, np.ndarray),
    "frule": by_frule,
    "scalar_rule": lambda f: cr.scalar_rule(f, lambda y, x: x * y),
}


in_all_four = among("torch", "torch.func", "jax", "jax.jit", "tensorflow", "mlx")


@in_all_four
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_holds_at_every_order(engine, rule):
    f = native(lambda x: x**2)
    RULES[rule](f)
    assert_rule_holds(engine, f)


def assert_rule_holds(engine, f):
    assert_allclose(engine.grad(lambda x: engine.xp.sum(f(x)), X)[0], X**3)
    assert_allclose(engine.jvp(f, [X], [V]), X**3 * V)
    assert_allclose(engine.hessian(lambda x: engine.xp.sum(f(x)), X), np.diag(X**2 + X**4))


@in_all_four
def test_a_rule_for_the_engines_class_runs_on_its_arrays(engine):
    f = cr.primitive(lambda x: np.array([float(entry) ** 2 for entry in x]))
    cr.scalar_rule(f, lambda y, x: 7.0)

    @cr.rrule.register(f, engine.array_class)
    def own_rrule(f, x):
        assert isinstance(x, engine.array_class)
        return f(x), lambda dy: (NoTangent(), dy * x * f(x))

    assert_allclose(engine.value(f, X), X**2)
    assert_rule_holds(engine, f)
    assert_allclose(cr.grad(lambda x: f(x).sum())(X), 7)


@among("torch", "torch.func", "jax", "jax.jit")
def test_a_body_that_changes_before_it_runs_again(engine):
    state = types.SimpleNamespace()
    f = native(lambda x: state.gain * x)
    cr.scalar_rule(f, lambda y, x: y / x)

    def total(x):
        state.gain = 2.0
        y = f(x)
        state.gain = 3.0
        return (y * y).sum()

    assert_allclose(engine.value(total, X), 4 * X @ X)
    with pytest.raises(cr.DifferentiationError, match="another result"):
        engine.hessian(total, X)


@among("torch", "jax")
@pytest.mark.parametrize(("n", "slope"), [(2, 7), (2.0, 2)])
def test_a_scalar_matches_the_rules_for_its_own_kind_only(engine, n, slope):
    f = native(lambda x, n: x * n)
    cr.rrule.register(f, float, int)(lambda f, x, n: (f(x, n), lambda dy: (NoTangent(), 7 * dy)))
    assert engine.grad(lambda x: f(x, engine.xp.asarray(n)), 1.0) == [slope]


@natively
def test_the_other_helpers(engine):
    roll, square, constant, plain = (native(body) for body in (lambda x: engine.xp.roll(x, 1), *[lambda x: x**2] * 3))
    cr.linear_rule(roll, lambda dy, x: engine.xp.roll(dy, -1).reshape(x.shape))
    cr.composite_rule(square)(lambda x: x**3)
    cr.non_differentiable(constant)

    def f(x):
        return roll(square(x))[0] + (constant(x) * x + plain(x)).sum()

    slope = 3 * X**2 * [0, 0, 1] + X**2 + 2 * X
    assert_allclose(engine.grad(f, X)[0], slope)
    assert_allclose(engine.jvp(f, [X], [V]), slope @ V)


@natively
def test_scalar_rule_broadcasts_conjugates_and_keeps_strong_zeros(engine):
    f = native(lambda a, b: a * b**0.5)
    cr.scalar_rule(f, lambda y, a, b: b**0.5, lambda y, a, b: 0.5 * a / b**0.5)
    da, db = engine.grad(lambda a, b: f(a, b)[1:].sum(), 2.0, np.array([0.0, 1.0, 4.0]))
    assert_allclose([da, *db], [3, 0, 1, 0.5])
    z = X + 1j * V
    found, expected = (engine.grad(lambda a, z, g=g: g(a, z).imag.sum(), 2.0, z) for g in (f, f.body))
    for pair in zip(found, expected):
        assert_allclose(*pair)


@natively
def test_structs_and_several_results(engine):
    f = native(lambda line, x: (line.slope * x, x.argmax(), line.offset * 1))

    @cr.rrule.register(f)
    def both_rrule(f, line, x):
        def both_pullback(dy):
            return NoTangent(), Tangent(Line, slope=(dy[0] * x).sum(), offset=dy[2]), cr.ProjectTo(x)(7 * dy[0])

        return f(line, x), both_pullback

    def first(slope, offset, x):
        return f(Line(slope, offset), x)[0].sum()

    slope, offset, dx = engine.grad(first, 2.0, 1.0, X)
    assert_allclose([slope, offset, *dx], [X.sum(), 0, 7, 7, 7])
    assert_allclose(engine.jvp(first, [2.0, 1.0, X], [1.0, 1.0, V]), X.sum() + 7 * V.sum())


@natively
@pytest.mark.parametrize("direction", ["rrule", "frule"])
def test_a_rule_calls_back_into_the_engine_itself(engine, direction):
    apply = native(lambda g, x: g(x))

    def apply_rrule(config, f, g, x):
        y, pullback = cr.rrule_via_ad(config, g, x)
        return y, lambda dy: (NoTangent(), *pullback(2 * dy))

    def apply_frule(config, tangents, f, g, x):
        y, dy = cr.frule_via_ad(config, tangents[1:], g, x)
        return y, 2 * dy

    if direction == "rrule":
        cr.rrule.register(apply, config=cr.HasReverseMode)(apply_rrule)
    else:
        cr.frule.register(apply, config=cr.HasForwardMode)(apply_frule)
    da, dx = engine.grad(lambda a, x: apply(lambda z: a * engine.xp.sin(z), x).sum(), 3.0, X)
    assert_allclose([da, *dx], [2 * np.sin(X).sum(), *(6 * np.cos(X))])


@natively
def test_a_scope_and_a_malformed_rule(engine):
    f = native(lambda x: x**2)

    def scoped(x, rule):
        with cr.rule_scope():
            rule(f)
            return f(x).sum()

    def short(f):
        cr.rrule.register(f)(lambda f, x: (f(x), lambda dy: (NoTangent(), dy[1:])))

    assert_allclose(engine.hessian(lambda x: scoped(x, by_rrule), X), np.diag(X**2 + X**4))
    with pytest.raises(cr.RuleError, match="malformed"):
        engine.grad(lambda x: scoped(x, short), X)


@natively
def test_a_value_hidden_from_the_rule_is_an_error(engine):
    def f(x, w):
        scaled = native(lambda x: w * x)
        by_rrule(scaled)
        return scaled(x).sum()

    with pytest.raises(cr.TracerError, match="hidden in a global"):
        engine.grad(f, X, V)
    with pytest.raises(cr.TracerError, match="hidden in a global"):
        engine.jvp(f, [X, V], [X, V])
