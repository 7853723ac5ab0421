"""What every engine promises, each with a small program that shows whether it holds.

Most rules here are not the derivative of their function's body. That is how a result shows which of the two was used.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import (
    HasForwardMode,
    HasReverseMode,
    InplaceableThunk,
    NoTangent,
    RuleConfig,
    Tangent,
    Thunk,
    ZeroTangent,
    frule,
    frule_via_ad,
    ignore_derivatives,
    non_differentiable,
    not_implemented,
    primitive,
    rrule,
    rrule_via_ad,
    rule_scope,
    scalar_rule,
)
from ..core.values.aliases import AnyTangent, Array, Function
from .reporting import CheckError

_X = np.array([0.5, -1.0, 2.0])
_X.flags.writeable = False
_NO = NoTangent()
_total = primitive(lambda x: np.sum(x))
_add = primitive(lambda a, b: a + b)
_times = primitive(lambda a, b: a * b)


class Engine(NamedTuple):
    grad: Function
    # The engine's own result, for nesting: the gradient of `f` at `x`, or in forward mode the sum of its entries.
    derivative: Callable[[Array, Array], Array]
    reverse: bool

    def expect(self, f: Function, wanted: Array) -> Array:
        """The gradient of the sum of `f(x)` must be `wanted`."""
        x = _X.copy()
        got = self.grad(lambda x: _total(f(x)))(x)
        if not np.array_equal(x, _X):
            raise CheckError("it changed its caller's array.")
        if np.shape(got) != x.shape or not np.allclose(got, wanted, rtol=1e-5, atol=0):
            raise CheckError(f"it gave {got}, not {np.broadcast_to(wanted, x.shape)}.")
        return got

    def expect_or_error(self, f: Function, wanted: Array) -> None:
        """An error will do too. With `wanted` NaN, only an error will."""
        try:
            self.expect(f, wanted)
        except CheckError as wrong:
            raise CheckError(str(wrong).replace(str(np.full(3, np.nan)), "an error")) from None
        except Exception:
            return


def _ruled(body: Callable[..., Any], pull: Callable[..., tuple[Any, ...]], *types: Any) -> Any:
    f = primitive(body)
    rrule.register(f, *types)(lambda f, *args: (f(*args), lambda dy: (_NO, *pull(dy, *args))))
    return f


def _sevenfold() -> Function:
    return _ruled(lambda x: 2 * x, lambda dy, x: (7 * dy,))


def _uses_an_rrule(engine: Engine) -> None:
    """An rrule decides the derivative, in place of the body."""
    engine.expect(_sevenfold(), 7)


def _uses_an_frule(engine: Engine) -> None:
    """An frule alone decides the derivative too."""
    f = primitive(lambda x: 2 * x)
    frule.register(f)(lambda tangents, f, x: (f(x), 7 * tangents[1]))
    engine.expect(f, 7)


def _hides_tracers_from_bodies(engine: Engine) -> None:
    """The body of a function with a rule sees plain values, so it may be any code."""
    f = primitive(lambda x: np.array([math.exp(entry) for entry in x]))
    scalar_rule(f, lambda y, x: y)
    engine.expect(f, np.exp(_X))


def _differentiates_bodies(engine: Engine) -> None:
    """With no matching rule, a primitive's body is differentiated: by shipped rules and by those of primitives."""
    inner = _sevenfold()
    engine.expect(_ruled(lambda x: np.sin(x) * x[0] + inner(x), lambda dy, x: (dy,), str), _body_gradient())
    engine.expect(primitive(lambda x: np.mean(np.outer(x, x)) + np.stack([x, -x]).T @ np.ones(2)), 2 * _X.mean())


def _body_gradient() -> np.ndarray:
    return np.cos(_X) * _X[0] + np.array([np.sin(_X).sum(), 0, 0]) + 7


def _obeys_the_rules_in_force(engine: Engine) -> None:
    """A user's rule for a NumPy function beats the shipped one in every spelling, and ends with its scope."""
    spellings = [primitive(lambda x: -x), primitive(lambda x: np.negative(x))]
    engine.expect(spellings[0], -1)
    with rule_scope():
        scalar_rule(np.negative, lambda y, x: 7.0)
        for f in spellings:
            engine.expect(f, 7)
    engine.expect(spellings[1], -1)


def _dispatches_on_values(engine: Engine) -> None:
    """Rules are chosen by the types of the values, not of their tracers."""
    engine.expect(_ruled(lambda x: 2 * x, lambda dy, x: (7 * dy,), np.ndarray), 7)


def _accumulates(engine: Engine) -> None:
    """A value that is used twice gets both contributions, even from a pullback that hands one array to both."""
    plus, f = _ruled(lambda a, b: a + b, lambda dy, a, b: (dy, dy)), _sevenfold()

    def program(x: Array) -> Array:
        a, b = f(x), f(f(x))
        return plus(plus(plus(a, b), a), plus(x, x))

    engine.expect(program, 7 + 49 + 7 + 2)


def _leaves_cotangents_alone(engine: Engine) -> None:
    """An array that a pullback returns is never written to, nor handed to the caller: the rule may keep it."""
    if not engine.reverse:
        return
    kept: list[tuple[Array, Array]] = []

    def pull(dy: AnyTangent, x: Array) -> tuple[AnyTangent, ...]:
        kept.append((7 * dy, 7 * dy))
        return (kept[-1][0],)

    f = _ruled(lambda x: 2 * x, pull)
    gradients = [engine.expect(f, 7), engine.expect(lambda x: _add(f(x), f(x)), 14)]
    if not all(np.array_equal(*pair) for pair in kept):
        raise CheckError("it added into that array.")
    if any(np.shares_memory(gradient, array) for gradient in gradients for array, _ in kept):
        raise CheckError("the gradient shares its memory.")


def _forces_only_needed_thunks(engine: Engine) -> None:
    """Thunks of every kind are forced when needed, and that of a constant never is."""
    f = _ruled(lambda x, c: x * c, lambda dy, x, c: (Thunk(lambda: 7 * dy), Thunk(lambda: 1 / 0)))
    g = _ruled(lambda x: x, lambda dy, x: (InplaceableThunk(lambda b: np.add(b, dy, out=b), Thunk(lambda: dy)),))
    engine.expect(lambda x: _add(f(x, _X), _add(g(x), g(x))), 9)


def _respects_not_implemented(engine: Engine) -> None:
    """A derivative that is `not_implemented` is an error if it is needed, and only then."""
    f = _ruled(lambda x, c: x * c, lambda dy, x, c: (7 * dy, not_implemented("nobody has derived it")))
    engine.expect(lambda x: f(x, _X), 7)
    engine.expect_or_error(lambda x: f(_X, x), np.nan)


def _handles_zeros(engine: Engine) -> None:
    """`ZeroTangent`, `non_differentiable` and `ignore_derivatives` stop a derivative, and no derivative is zeros."""
    zero, constant = _ruled(lambda x: 2 * x, lambda dy, x: (ZeroTangent(),)), primitive(lambda x: 2 * x)
    non_differentiable(constant)
    engine.expect(zero, 0)
    engine.expect(lambda x: _add(x, _add(zero(x), _add(constant(x), ignore_derivatives(x)))), 1)
    engine.expect(primitive(lambda x: np.where(x > 0, np.sqrt(x), 0)), np.where(_X > 0, 0.5 / np.sqrt(abs(_X)), 0))


class _Split(NamedTuple):
    first: Array
    second: Array
    order: Array


def _handles_several_results(engine: Engine) -> None:
    """A result may be a struct, with integer parts and parts that go unused."""
    f = _ruled(lambda x: _Split(x + 1, x + 2, np.argsort(x)), lambda dy, x: (3 * dy.first + 5 * dy.second,))
    engine.expect(lambda x: f(x).second, 5)
    engine.expect(lambda x: _add(*f(x)[:2]), 8)


@dataclasses.dataclass
class _Gain:
    factor: Array

    @primitive
    def __call__(self, x: Array) -> Array:
        return self.factor * x


def _looks_into_structs(engine: Engine) -> None:
    """Traced values are found inside containers, dataclasses and callable objects."""
    f = _ruled(lambda box: box["a"][1].factor + 0, lambda dy, box: ({"a": [_NO, Tangent(_Gain, factor=7 * dy)]},))
    engine.expect(lambda x: f({"a": ["label", _Gain(x)]}), 7)
    rrule.register(_Gain.__call__)(lambda g, x: (g(x), lambda dy: (Tangent(_Gain, factor=3 * dy), 5 * dy)))
    engine.expect(lambda x: _Gain(x)(_X), 3)
    engine.expect(lambda x: _Gain(x)(x), 8)


def _passes_keywords(engine: Engine) -> None:
    """Keywords reach the rule. A traced one gets its derivative, or is an error."""
    f = primitive(lambda x, shift=0.0, *, slope=1.0: x + shift)
    rrule.register(f)(
        lambda f, x, shift=0.0, *, slope=1.0: (f(x, shift), lambda dy: (_NO, slope * dy, _fit(3 * dy, shift)))
    )
    engine.expect(lambda x: f(x, slope=7.0), 7)
    engine.expect_or_error(lambda x: f(x, shift=x), 4)


def _fit(dx: AnyTangent, x: Array) -> Array:
    return dx if np.ndim(x) else np.sum(dx)


def _offers_a_config(engine: Engine) -> None:
    """A rule that asks for a `RuleConfig` gets one, and can differentiate a closure with it."""
    apply = primitive(lambda g, x: g(x))

    def pulled(config: RuleConfig, f: Function, g: Function, x: Array) -> tuple[Array, Function]:
        y, pullback = rrule_via_ad(config, g, x)
        return y, lambda dy: (_NO, *pullback(7 * dy))

    def pushed(
        config: RuleConfig, tangents: AnyTangent, f: Function, g: Function, x: Array
    ) -> tuple[Array, AnyTangent]:
        y, dy = frule_via_ad(config, tangents[1:], g, x)
        return y, 7 * dy

    if engine.reverse:
        rrule.register(apply, config=HasReverseMode)(pulled)
    else:
        frule.register(apply, config=HasForwardMode)(pushed)
    engine.expect(lambda x: apply(lambda t: _times(t, x), x), 14 * _X)


def _follows_the_complex_convention(engine: Engine) -> None:
    """A pullback is the adjoint under Re <a, b>, and a real value keeps the real part of its cotangent."""
    turn = _ruled(lambda z: (1 + 2j) * z, lambda dy, z: ((1 - 2j) * dy,))
    imaginary = _ruled(lambda z: z.imag, lambda dy, z: (1j * dy,))
    if np.iscomplexobj(engine.expect(lambda x: imaginary(turn(turn(x))), 4)):
        raise CheckError("the gradient of a real array is complex.")


def _keeps_the_dtype(engine: Engine) -> None:
    """A gradient has its argument's dtype, whatever the rule returns."""
    f = _ruled(lambda x: np.sum(x), lambda dy, x: (dy * np.ones(3),))
    dtype = np.asarray(engine.grad(lambda x: f(x))(_X.astype(np.float32))).dtype
    if dtype != np.float32:
        raise CheckError(f"it gave {dtype} for float32.")


def _is_never_silently_wrong(engine: Engine) -> None:
    """A body that can't be traced, or a malformed pullback, is an error. It never counts as a constant."""
    engine.expect_or_error(primitive(lambda x: np.array([math.exp(entry) for entry in x])), np.exp(_X))
    engine.expect_or_error(primitive(lambda x: np.asarray(np.frompyfunc(math.exp, 1, 1)(x), float)), np.exp(_X))
    engine.expect_or_error(_ruled(lambda x: 2 * x, lambda dy, x: (dy[:1],)), np.nan)


def _takes_long_programs(engine: Engine) -> None:
    """The length of a program is not limited by Python's stack."""
    step = primitive(lambda x: x + 1)
    scalar_rule(step, lambda y, x: 1.0)

    def program(x: Array) -> Array:
        for _ in range(1100):
            x = step(x)
        return x

    engine.expect(program, 1)


def _nests(engine: Engine) -> None:
    """A second derivative comes from tracing the rule."""
    f = _ruled(lambda x: 2 * x, lambda dy, x: (x**3 * dy,))
    engine.expect(lambda x: engine.derivative(lambda t: _total(f(t)), x), 3 * _X**2)


def _tells_levels_apart(engine: Engine) -> None:
    """To an inner derivative, the values of an outer one are constants."""
    engine.expect(lambda x: engine.derivative(lambda t: _total(_times(_times(x, x), t)), x), 2 * _X)
    engine.expect(lambda x: _times(x, engine.derivative(lambda t: _total(_add(x, t)), _X)), 1 if engine.reverse else 3)


FIRST_ORDER = [
    *(_uses_an_rrule, _uses_an_frule, _hides_tracers_from_bodies, _differentiates_bodies, _obeys_the_rules_in_force),
    *(_dispatches_on_values, _accumulates, _leaves_cotangents_alone, _forces_only_needed_thunks),
    *(_respects_not_implemented, _handles_zeros, _handles_several_results, _looks_into_structs, _passes_keywords),
    *(_offers_a_config, _follows_the_complex_convention, _keeps_the_dtype, _is_never_silently_wrong),
    _takes_long_programs,
]
SECOND_ORDER = [_nests, _tells_levels_apart]
