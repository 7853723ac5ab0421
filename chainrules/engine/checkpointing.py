"""`checkpoint`: trading a second run of a function for the memory of its tape."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..core import HasForwardMode, HasReverseMode, NoTangent, frule, primitive, rrule
from ..core.dispatch.interception import traced_in
from ..core.dispatch.registry import in_force, registry_in_force
from ..core.dispatch.terms import MACHINERY, declare_terms
from ..core.errors import DifferentiationError, TracerError, name_of, user_line
from ..core.tangent import tangent_from_parts
from ..core.values.aliases import AnyTangent, Function, Keywords, Value
from ..core.values.arrays import deferred_kind, dtype_of, example_of, generic_vector, is_inexact, shape_of
from ..core.values.trees import Path, leaves, map_leaves
from ..tracing.boundary import enter, leave
from ..tracing.draws import Draws, States, replaying
from ..tracing.reruns import has_zeros, not_repeatable, same_floats
from ..tracing.running import running, running_traces
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.traced_scalar import TracedComplex, TracedScalar
from ..tracing.twins import can_tell, rejoined, twins_in
from ..tracing.views import View
from .forward import ForwardTrace
from .passes import Tape, push
from .singular.masks import is_dense
from .singular.probe import probing
from .wrappers import Wrapper

P = ParamSpec("P")
R = TypeVar("R")

declare_terms(__name__, MACHINERY)


def _floats(x: Value) -> list[Any]:
    return [leaf for _, leaf in leaves(x) if is_inexact(leaf)]


def _with_writes(call: Any) -> tuple[Any, dict[int, Any], dict[Path, tuple[int, bool]]]:
    """Run `call`, which is `(f, args, kwargs, twins)` with tracers in it, and report what it did to its arrays.

    An array's "place" is its index in `_floats(call)`. Returns `(y, written, views)`: `written` maps a place to the
    array's new value, and `views` maps the path of each result that aliases an array to its place, and to whether the
    result is that very array.
    """
    f, args, kwargs = call = rejoined(call[:3], call[3])
    given = dict(leaves(call))
    arrays = {i: leaf for i, leaf in enumerate(_floats(call)) if isinstance(leaf, TracedArray)}
    before = {i: x.memory and x.memory.writes for i, x in arrays.items()}
    y = f(*args, **kwargs)
    _require_no_stores(f, given, dict(leaves(call)))
    written = {i: x for i, x in arrays.items() if x.memory and x.memory.writes != (before[i] or 0)}
    places = {id(x): i for i, x in arrays.items()}
    results = [(path, x) for path, x in leaves(y) if isinstance(x, TracedArray) and id(x.root) in places]
    return y, written, {path: (places[id(x.root)], x is x.root) for path, x in results}


def _require_no_stores(f: Function, before: dict[Path, Any], after: dict[Path, Any]) -> None:
    """A float that `f` stores in a container or a `nonlocal` would lose its derivative. A plain array has none."""
    lost = any(is_inexact(x) and after.get(path) is not x for path, x in before.items())
    stored = (x for path, x in after.items() if before.get(path) is not x)
    if lost or any(is_inexact(x) and type(x) is not np.ndarray for x in stored):
        raise _side_effect(f, "stores a float in one of its arguments or captured variables")


def _side_effect(f: Function, what: str) -> DifferentiationError:
    return DifferentiationError(
        f"the checkpointed function {name_of(f)} {what}, at {user_line()}.\nReturn the new value instead."
    )


class _Rehearsal(ForwardTrace):
    """The first run. It records nothing, but detects writes, and keeps them away from the caller's arrays.

    Its tracers stand for values that have a derivative, so one that escapes is an error, and not a constant.
    """

    def _after_the_end(self, f: Function, args: Any, kwargs: Keywords) -> Value:
        self.require_live()

    def require_live(self) -> None:
        if not self.live:
            raise TracerError(
                f"a value that a checkpointed function stored has escaped from it, and was used at {user_line()}.\n"
                "Return it, or store chainrules.ignore_derivatives(x)."
            )

    release_constant = require_live

    def wrap(self, value: Value, node: Any) -> Value:
        wrapped = super().wrap(value, node)
        if wrapped is not value:
            return wrapped
        return (TracedComplex if dtype_of(value).kind == "c" else TracedScalar)(self, value, None)


@primitive
def checkpointed_call(call: Any) -> Any:
    """After `(f, args, kwargs, twins)`, `call` has the places of the numbers that were traced. Others stay plain."""
    trace, places, moving = _Rehearsal(), itertools.count(), set(call[4:])

    def node_for(path: Path, leaf: Value) -> Any:
        is_number = isinstance(example_of(leaf), (float, complex, np.generic))
        return False if next(places) not in moving and is_number else None

    traced, _ = enter(trace, call, node_for, lambda array: array)
    return trace.run(lambda: leave(trace, _with_writes(traced)))[0]


def _run_again(call: Any) -> Any:
    """`_with_writes`, which `rechecking` may call on plain values. Only tracers show writes, so it rehearses then."""
    return _with_writes(call) if traced_in(call) else checkpointed_call(call)


@frule.register(checkpointed_call, config=HasForwardMode)
def checkpointed_frule(config: Any, tangents: Sequence[AnyTangent], f: Function, call: Any) -> Any:
    y, parts = push(_run_again, (call,), tangents[1:])
    return y, tangent_from_parts(y, parts)


class WithPresentRules:
    """`function`, run under the rules that are in force now: the call's `rule_scope` may end before the pullback."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function, self.rules = function, registry_in_force()

    def __call__(self) -> Any:
        with in_force(self.rules):
            return self.function()


def _slopes(call: Any, moving: list[bool], order: int, drawn: States) -> Any:
    """The derivatives up to this order along one direction, to compare where values can't tell; None if refused."""
    call = map_leaves(lambda path, x: example_of(x) if is_inexact(x) else x, call)
    moved = itertools.compress(((path, x) for path, x in leaves(call) if is_inexact(x)), moving)
    parts = {path: generic_vector(np.size(x)).reshape(shape_of(x)) for path, x in moved if is_dense(x)}
    direction = tangent_from_parts(call, parts)

    def pushed(order: int, call: Any) -> Any:
        return push(functools.partial(pushed, order - 1), (call,), (direction,)) if order else _run_again(call)

    apart = copy_context()
    apart.run(running.set, ())
    apart.run(probing.set, True)  # singular steps are for the true pass to settle
    try:
        with replaying(drawn):
            return apart.run(pushed, order, call)
    except Exception:  # a rule may serve reverse mode only
        return None


@rrule.register(checkpointed_call, config=HasReverseMode)
def checkpointed_rrule(config: Any, f: Function, call: Any) -> Any:
    draws = Draws((call,))
    y = draws.watching(lambda: f(call))
    line, drawn, unseen = user_line(), draws.moved(), draws.unseen
    floats, wants = _floats(call), getattr(config, "wants", is_inexact)
    constants, slopes = [x for x in floats if not wants(x)], None
    if has_zeros([*filter(wants, floats), *_floats(y)]):
        order = sum(trace.differentiates for trace in running_traces())
        slopes = WithPresentRules(functools.partial(_slopes, call, list(map(wants, floats)), order, drawn))
    first_slopes = slopes and slopes()

    @WithPresentRules
    def record() -> Tape:
        idle = set(map(id, constants))  # not sooner, as pickling changes them
        wanted = [lambda x: is_inexact(x) and id(x) not in idle]
        return Tape(_run_again, (call,), wanted, once=True, writable=True, verdicts=getattr(config, "verdicts", None))

    def recomputing_pullback(dy: AnyTangent) -> Any:
        if slopes and first_slopes and not same_floats(slopes(), first_slopes, normwise=True):
            raise not_repeatable(f"the checkpointed function {name_of(call[0])}", line)
        found = []
        for _ in range(2 if unseen else 1):  # fresh noise times 0 shows only in the derivative
            with replaying(drawn):
                tape = record()
            found.append(tape.tangents(dy))
            if not same_floats(tape.y, y) or (len(found) == 2 and not same_floats(*found)):
                raise not_repeatable(f"the checkpointed function {name_of(call[0])}", line)
        return NoTangent(), *found[0]

    return y, recomputing_pullback


def _may_overlap(a: Any, b: Any) -> bool:
    if not (isinstance(a, TracedArray) and isinstance(b, TracedArray) and a.root is b.root):
        return False
    distinct_views = a is not b and all(x.view_of is not None and x.view_of.selects for x in (a, b))
    return not distinct_views or bool(np.isin(a.positions(), b.positions()).any())


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, but reverse mode keeps only its arguments and result, and runs it again in the backward pass.

    Its draws from the generators that it can reach are repeated. Apart from that, `f` must give the same result
    each time, and hand its floats back as results or by writing to arrays.
    """
    if not callable(f):
        raise TypeError(f"checkpoint takes a function, not a {type(f).__name__}.")
    return Checkpointed(f)


class Checkpointed(Wrapper):
    def __call__(self, /, *args: Value, **kwargs: Value) -> Value:
        f = self.__wrapped__
        call = (f, args, kwargs)
        if not any(isinstance(x, Traced) for x in traced_in(call)):
            return f(*args, **kwargs)
        arrays = _floats(call)
        if deferred_kind(arrays):  # its tape holds no data to free, and two runs of it can't be compared
            return f(*args, **kwargs)
        moving = (i for i, x in enumerate(arrays) if isinstance(x, Traced) and not isinstance(x, TracedArray))
        twins = twins_in(call) if len(set(map(id, arrays))) < len(arrays) and can_tell(f, (args, kwargs)) else ()
        y, written, views = checkpointed_call((*call, twins, *moving))
        if deferred_kind(_floats(y)):  # from a global
            return f(*args, **kwargs)
        for place in written:
            if sum(_may_overlap(arrays[place], other) for other in arrays) > 1:
                raise _side_effect(f, "writes to an array that it also reaches under another name")
        for place, value in written.items():
            arrays[place][...] = value

        def with_aliasing(path: Path, result: Value) -> Any:
            place, same = views.get(path, (None, False))
            if same:
                return arrays[place]
            if place is not None and isinstance(arrays[place], TracedArray) and isinstance(result, TracedArray):
                result.view_of = View(arrays[place], f, None, {}, False)
            return result

        return map_leaves(with_aliasing, y) if views else y
