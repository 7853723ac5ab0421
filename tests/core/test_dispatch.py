"""Which rule runs, and how its arguments reach it."""

import abc
import asyncio
import contextvars
import gc
import inspect
import numbers
import operator
import pickle
import threading
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import chainrules as cr
from chainrules import NoTangent, Tangent, frule, rrule, unthunk

X = np.array([1.0, 2.0])


def slope_of(k):
    return lambda f, *args, **kwargs: (f(*args, **kwargs), lambda dy: (NoTangent(), *[k * dy] * len(args)))


def pushing(k):
    return lambda tangents, f, x: (f(x), k * tangents[1])


def both_modes(f, x=1.0):
    return cr.grad(f)(x), cr.jvp(f, (x,), (1.0,))[1]


def test_specificity_unions_and_replacement():
    f = cr.primitive(lambda x: x * 1)
    rrule.register(f, float | complex)(slope_of(2))
    rrule.register(f, numbers.Number)(slope_of(3))
    assert (both_modes(f), cr.grad(f)(np.float32(1))) == ((2, 2), 3)
    rrule.register(f, float)(slope_of(4))
    assert both_modes(f) == (4, 4)
    assert rrule(f, X) is None


def test_the_more_specific_rule_decides_both_directions():
    f = cr.primitive(lambda x: x * 1)
    frule.register(f)(pushing(2))
    rrule.register(f, float)(slope_of(5))
    assert (both_modes(f), both_modes(f, np.float32(1))) == ((5, 5), (2, 2))


def test_a_higher_layer_wins_whatever_its_direction():
    with cr.rule_scope():
        rrule.register(np.exp, float)(slope_of(2))
        with cr.rule_scope():
            frule.register(np.exp)(pushing(3))
            assert both_modes(np.exp) == (3, 3)
        assert both_modes(np.exp) == (2, 2)
    assert both_modes(np.exp, 0.0) == (1, 1)


@pytest.mark.parametrize("spelling", [operator.mul, np.multiply, np.ndarray.__mul__])
def test_one_rule_covers_all_spellings(spelling):
    with cr.rule_scope():
        rrule.register(spelling)(slope_of(7))
        for f in (lambda x: x * 2, lambda x: 2 * x, lambda x: np.multiply(x, 2), lambda x: np.float64(2) * x):
            assert both_modes(f) == (7, 7)


def test_a_scope_inside_a_differentiated_function():
    def f(x):
        before = np.sin(x)
        with cr.rule_scope():
            rrule.register(np.sin)(slope_of(10))
            inside = np.sin(x)
        return before + inside + np.sin(x)

    assert both_modes(f, 0.0) == (12, 12)


def test_scopes_are_local_to_threads_and_tasks():
    async def task(k):
        with cr.rule_scope():
            rrule.register(np.sin)(slope_of(k))
            await asyncio.sleep(0)
            seen = []
            thread = threading.Thread(target=lambda: seen.append(cr.grad(np.sin)(0.0)))
            thread.start()
            thread.join()
            return cr.grad(np.sin)(0.0), *seen

    async def both():
        return await asyncio.gather(task(2), task(3))

    assert asyncio.run(both()) == [(2, 1), (3, 1)]


def test_a_tie_names_both_rules():
    f = cr.primitive(lambda x: x)

    def for_python(f, x): ...

    def for_numpy(f, x): ...

    rrule.register(f, float)(for_python)
    rrule.register(f, np.floating)(for_numpy)
    with pytest.raises(cr.RuleError, match=r"(?s)(?=.*for_python)(?=.*for_numpy)(?=.*test_dispatch.py)"):
        cr.grad(f)(np.float64(1))


def test_a_late_abc_registration_is_seen():
    class Marked(abc.ABC):  # noqa: B024
        pass

    f = cr.primitive(lambda x: x * 1)
    rrule.register(f, Marked)(slope_of(9))
    assert cr.grad(f)(1.0) == 1
    Marked.register(float)
    assert cr.grad(f)(1.0) == 9


class Unmarked:
    def __matmul__(self, other): ...

    def method(self): ...


@pytest.mark.parametrize(
    "target",
    [
        (lambda x: x,),
        (np.asarray,),
        (abs.__call__,),
        (Unmarked.method,),
        (np.matmul, Unmarked),
        (operator.getitem, dict),
    ],
)
def test_a_rule_that_would_be_bypassed_is_refused(target):
    with pytest.raises(cr.RuleError, match="primitive"):
        rrule.register(*target)


@dataclass
class Scale:
    k: float

    @cr.primitive
    def __rmul__(self, x):
        return float(self.k) * x

    @cr.primitive
    def apply(self, x):
        return float(self.k) * x


@pytest.mark.parametrize("on_method", [True, False])
def test_reflected_operators(on_method):
    def reflected(f, s, x):
        return f(s, x), lambda dy: (NoTangent(), Tangent(Scale, k=np.sum(dy * x)), dy * s.k)

    def forward(f, x, s):
        return f(x, s), lambda dy: (NoTangent(), dy * s.k, Tangent(Scale, k=np.sum(dy * x)))

    with cr.rule_scope():
        rrule.register(Scale.__rmul__)(reflected) if on_method else rrule.register(np.multiply, object, Scale)(forward)
        assert cr.grad(lambda s: 3.0 * s)(Scale(2.0)).k == 3
        dx, ds = cr.grad(lambda x, s: x * s, (0, 1))(3.0, Scale(2.0))
        assert (dx, ds.k) == (2, 3)
        assert cr.jvp(lambda x: x * Scale(2.0), (3.0,), (1.0,)) == (6, 2)


def test_a_bound_method_gives_its_instance_a_tangent():
    with cr.rule_scope():
        rrule.register(Scale.apply)(
            lambda f, s, x: (f(s, x), lambda dy: (NoTangent(), Tangent(Scale, dy * x), dy * s.k))
        )
        df, dx = rrule(Scale(2.0).apply, 5.0)[1](1.0)
        assert (df.__self__.k, dx) == (5, 2)


def test_results_line_up_with_the_rule_however_the_call_is_spelt():
    f = cr.primitive(lambda x, shift=0.0, gain=1.0, *, name="": gain * x + shift)

    @rrule.register(f)
    def _(f, x, shift=0.0, gain=1.0):
        return f(x, shift, gain), lambda dy: (NoTangent(), gain * dy, dy, x * dy)

    for call in (lambda k: f(3.0, 0.0, k), lambda k: f(3.0, gain=k), lambda k: f(gain=k, x=3.0, name="")):
        assert both_modes(call) == (3, 3)
    assert len(rrule(f, 3.0, gain=2.0)[1](1.0)) == 2
    with pytest.raises(cr.NoRuleError, match="'name'"):
        cr.grad(lambda x: f(x, name="other"))(1.0)


def test_a_traced_keyword_that_the_rule_leaves_out_is_an_error():
    f = cr.primitive(lambda x, *, gain=1.0: gain * x)
    rrule.register(f)(lambda f, x, *, gain=1.0: (f(x, gain=gain), lambda dy: (NoTangent(), gain * dy)))
    assert both_modes(lambda x: f(x, gain=4.0)) == (4, 4)
    for mode in (lambda g: cr.grad(g)(1.0), lambda g: cr.jvp(g, (1.0,), (1.0,))):
        with pytest.raises(cr.NoRuleError, match="gain"):
            mode(lambda k: f(2.0, gain=k))


@pytest.mark.parametrize(
    "result",
    [
        lambda dy: dy * X,
        lambda dy: (dy * X,),
        lambda dy: (NoTangent(),),
        lambda dy: (NoTangent(), X, X),
        lambda dy: (NoTangent(), dy),
        lambda dy: (NoTangent(), None),
        lambda dy: (NoTangent(), "text"),
        lambda dy: (NoTangent(), cr.Thunk(lambda: np.ones(3))),
    ],
)
def test_a_malformed_pullback_names_the_rule_and_its_line(result):
    f = cr.primitive(lambda weights: weights.sum())

    @rrule.register(f)
    def careless(f, weights):
        return f(weights), result

    for use in (lambda: cr.grad(f)(X), lambda: unthunk(rrule(f, X)[1](1.0)[1]), lambda: cr.jvp(f, (X,), (X,))):
        with pytest.raises(cr.DifferentiationError, match=r"careless.*test_dispatch.py:\d+"):
            use()


def test_which_and_signatures():
    f = cr.primitive(lambda x: x)
    rrule.register(f, float)(slope_of(1))
    rule = rrule.which(f, 1.0)
    assert (rule.function, rule.types, rule.shipped) == (f, (float,), False)
    assert rule in rrule.signatures()
    assert rrule.which(f, "text") is None
    assert rrule.which(operator.add, [1.0], X).function is np.add


@cr.primitive
def documented(x, gain=2.0):
    """Scales."""
    return gain * x


def test_a_primitive_keeps_its_signature_and_pickles():
    assert (documented.__doc__, list(inspect.signature(documented).parameters)) == ("Scales.", ["x", "gain"])
    assert pickle.loads(pickle.dumps(documented)) is documented
    assert pickle.loads(pickle.dumps(cr.grad(documented)))(1.0) == 2


@pytest.mark.parametrize("helper", ["rrule", "frule", "scalar_rule", "implicit_rule"])
def test_a_local_primitive_is_freed_with_its_rule(helper):
    def use(gain):
        f = cr.primitive(lambda x: gain * x)
        {
            "rrule": lambda: cr.rrule.register(f)(lambda _, x: (f(x), lambda dy: (cr.NoTangent(), gain * dy))),
            "frule": lambda: cr.frule.register(f)(lambda tangents, _, x: (f(x), gain * tangents[1])),
            "scalar_rule": lambda: cr.scalar_rule(f, lambda y, x: gain),
            "implicit_rule": lambda: cr.implicit_rule(f, lambda y, x: y - gain * x),
        }[helper]()
        gc.collect()
        assert cr.grad(lambda x: f(x).sum())(np.ones(2)).tolist() == [3, 3]
        return weakref.ref(gain)

    first = contextvars.Context().run(use, np.full(2, 3.0))
    for _ in range(8):
        cr.primitive(abs)
    gc.collect()
    assert first() is None
