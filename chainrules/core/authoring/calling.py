"""`rrule` and `frule`: what authors register with, and what consumers call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, TypeVar

import numpy as np

from ..dispatch.config import RuleConfig
from ..dispatch.expansion import ListsToArrays
from ..dispatch.lookup import OptOut, find
from ..dispatch.primitive import Primitive
from ..dispatch.registration import is_call_method, register, target_of
from ..dispatch.registry import current_registry
from ..dispatch.rule import FORWARD, REVERSE, LeftOut, Match, Rule
from ..dispatch.rule_results import project_input, project_output
from ..dispatch.terms import registrant
from ..errors import RuleError, name_of
from ..projection import force, is_zero, project
from ..tangent import build_tangent, part_at, tangent_of
from ..thunks import InplaceableThunk, Thunk, unthunk
from ..values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..values.arrays import cast, deferred_kind, is_inexact
from ..values.parameters import by_position
from ..values.spelling import NUMPY_CALLABLES
from ..values.structs import struct_of
from ..values.trees import Path, leaves, map_leaves
from ..zeros import NO_TANGENT, ZERO, NotImplementedTangent
from .linear import LinearRule
from .scalar import ScalarRule
from .written import WrittenRule

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


class RestatedCall:
    """A consumer's call, restated as a call of the function that rules are kept under."""

    def __init__(self, direction: str, f: Any, args: Arguments, kwargs: Keywords) -> None:
        self.given, self.count = f, len(args)
        self.bound = True
        if isinstance(f, MethodType) and isinstance(f.__func__, Primitive):
            f, args = f.__func__, (f.__self__, *args)
        elif not isinstance(f, Primitive) and is_call_method(getattr(type(f), "__call__", None)):  # noqa: B004
            f, args = type(f).__call__, (f, *args)
        else:
            self.bound = False
        self.swapped = isinstance(f, Primitive) and f.reflected is not None
        if self.swapped:
            f, args = f.reflected, args[::-1]
        self.match: Match | None = None
        if isinstance(f, (Primitive, *NUMPY_CALLABLES)) or f is cast:
            args, kwargs = by_position(f, args, kwargs)
            self.match = find(direction, f, args, kwargs)
        self.laid_out = _c_ordered if self.match and _may_read_memory(self.match.rule, direction) else lambda x: x
        args, kwargs = self.laid_out(args), self.laid_out(kwargs)
        self.deferred = deferred_kind(*args)
        self.f, self.args, self.kwargs = f, self.deferred.unread(f, args) if self.deferred else args, kwargs

    def guarded(self, part: Function, args: Arguments | None = None) -> Function:
        """A part of the rule, made to raise where it would have to read a deferred array."""
        kind = self.deferred
        assert kind is not None

        def guarded_part(*given: Any) -> Any:
            with kind.guard(self.f, args, ours=bool(self.match and self.match.rule.traceable)):
                return part(*given)

        return guarded_part

    def to_consumer(self, entries: list[Any]) -> tuple[Any, ...]:
        """`(df, *dargs)`, from an entry for each of the restated arguments."""
        if self.swapped:
            entries = entries[::-1]
        if not self.bound:
            return NO_TANGENT, *entries
        if isinstance(self.given, MethodType):
            return tangent_of(MethodType, {"__self__": entries[0]}), *entries[1:]
        return tuple(entries)

    def from_consumer(self, tangents: Sequence[AnyTangent]) -> Arguments:
        """A forced, projected tangent for each input, from `(df, *dargs)`."""
        if not isinstance(tangents, (tuple, list)) or len(tangents) != self.count + 1:
            raise TypeError(
                f"frule needs a tuple of {self.count + 1} tangents for this call of {name_of(self.given)}: one for the "
                "function, usually NoTangent(), then one for each positional argument."
            )
        df, *given = tangents
        if self.bound:
            given.insert(0, part_at(df, ("__self__",)) if isinstance(self.given, MethodType) else df)
        inputs = (*self.args, *self.kwargs.values())
        given = [*(given[::-1] if self.swapped else given), *(_zero(x) for x in inputs[len(given) :])]
        return tuple(force(project(x, unthunk(t), stated=True)) for x, t in zip(inputs, given))


def _may_read_memory(rule: Rule, direction: str) -> bool:
    """Whether an author's own code gets the arrays. A rule that calls back into an engine must get the very objects."""
    written = isinstance(rule, WrittenRule) and direction in rule.directions and not rule.ability
    return not rule.pure and (written or isinstance(rule, (ScalarRule, LinearRule)))


def _c_ordered(x: Value) -> Value:
    def visit(path: Path, leaf: Value) -> Value:
        return (
            leaf.copy()
            if isinstance(leaf, np.ndarray) and not (leaf.flags.c_contiguous and leaf.flags.aligned)
            else leaf
        )

    return map_leaves(visit, x)


def _zero(x: Value) -> AnyTangent:
    return ZERO if any(is_inexact(leaf) for _, leaf in leaves(x)) else NO_TANGENT


def _checked(match: Match, index: int, x: Value, dx: AnyTangent) -> AnyTangent:
    """One entry of a pullback's result, projected; lazily if it is a thunk."""
    if isinstance(dx, LeftOut):
        if _zero(x) is NO_TANGENT:
            return NO_TANGENT
        optional = {**match.rule.parameters.defaults, **match.layout.function.defaults}
        if isinstance(match.rule, WrittenRule) and match.layout.names[index] not in optional:
            raise match.malformed("its pullback gave no entry for it.", index)
    if not isinstance(dx, Thunk):
        return project_input(match, index, x, dx, stated=True)
    lazy = project(x, dx)
    if not isinstance(lazy, Thunk):
        return lazy
    checked = Thunk(lambda: project_input(match, index, x, dx, stated=True))
    return InplaceableThunk(lazy.add_to, checked) if isinstance(lazy, InplaceableThunk) else checked


def _split_config(args: Arguments, needed: int, usage: str) -> tuple[RuleConfig | None, Arguments]:
    config, args = (args[0], args[1:]) if args and isinstance(args[0], RuleConfig) else (None, args)
    if len(args) < needed or not callable(args[needed - 1]):
        raise TypeError(f"the call is {usage}, where f is a function.")
    return config, args


class _Direction:
    direction: str

    def register(
        self, f: Function, /, *types: Any, config: type | None = None
    ) -> Callable[[Implementation], Implementation]:
        """Decorate a rule for `f`. The `types` constrain its leading positional arguments.

        With `config=HasReverseMode` or `HasForwardMode`, the rule gets the calling engine's `RuleConfig` first.
        """
        if config is not None and not (isinstance(config, type) and issubclass(config, RuleConfig)):
            raise RuleError(
                f"config must be HasReverseMode, HasForwardMode or another RuleConfig class, not {config!r}."
            )
        style = "call" if is_call_method(f) else "reflected" if getattr(f, "reflected", None) else "function"

        def decorate(implementation: Implementation) -> Implementation:
            if not callable(implementation):
                raise RuleError(f"a rule must be a function, not a {type(implementation).__name__}.")
            register(WrittenRule(self.direction, implementation, config, style), f, types)
            return implementation

        target_of(f, types, registrant()[2].shipped)  # refuse at this line, before the rule is even defined
        return decorate

    def which(self, f: Function, /, *args: Value, **kwargs: Value) -> Rule | None:
        """The rule that this call would run, or None."""
        match = RestatedCall(self.direction, f, args, kwargs).match
        return None if match is None else match.rule.rule if isinstance(match.rule, ListsToArrays) else match.rule

    def signatures(self) -> list[Rule]:
        """All rules in force that give this direction, each with its `function` and `types`."""
        rules = current_registry().rules(self.direction)
        return [rule for rule in rules if rule.listed and not isinstance(rule, OptOut)]

    def __repr__(self) -> str:
        return f"chainrules.{self.direction}"


class RRule(_Direction):
    """`rrule([config,] f, *args, **kwargs)` is `(y, pullback)`, or None if `f` has no rule for these arguments.

    `pullback(dy)` returns one projected cotangent for `f` and one for each positional argument; some may be thunks.
    It accepts thunks and zeros, and can be called again.
    """

    direction = REVERSE

    def __call__(self, /, *args: Value, **kwargs: Value) -> Any:
        config, (f, *given) = _split_config(args, 1, "rrule([config,] f, *args, **kwargs)")
        call = RestatedCall(REVERSE, f, tuple(given), kwargs)
        match = call.match
        if match is None:
            return None
        reverse = call.guarded(match.rule.reverse, call.args) if call.deferred else match.rule.reverse
        y, raw = reverse(match, config, call.f, call.args, call.kwargs)
        wanted = call.args[: call.count + call.bound]

        def pullback(dy: AnyTangent) -> tuple[Any, ...]:
            dy = force(project(y, unthunk(dy)))
            if is_zero(dy) or isinstance(dy, NotImplementedTangent):
                zeros = [_zero(x) for x in wanted]
                return call.to_consumer([dy if z is ZERO and not is_zero(dy) else z for z in zeros])
            entries = raw(call.laid_out(complete(y, dy)))
            return call.to_consumer([_checked(match, i, x, entries[i]) for i, x in enumerate(wanted)])

        def deferred_pullback(dy: AnyTangent) -> tuple[Any, ...]:
            entries = call.guarded(pullback)(dy)
            return tuple(Thunk(call.guarded(dx._force)) if isinstance(dx, Thunk) else dx for dx in entries)

        return y, deferred_pullback if call.deferred else pullback


def complete(y: Value, dy: AnyTangent) -> AnyTangent:
    """A structured cotangent with a part for every field, so that it unpacks as `y` does."""
    if struct_of(type(y)) is None:
        return dy
    return build_tangent(y, lambda path, leaf: part_at(dy, path))


class FRule(_Direction):
    """`frule([config,] (df, *dargs), f, *args, **kwargs)` is `(y, dy)`, or None if no rule of `f` matches."""

    direction = FORWARD

    def __call__(self, /, *args: Value, **kwargs: Value) -> Any:
        config, (tangents, f, *given) = _split_config(args, 2, "frule([config,] (df, *dargs), f, *args, **kwargs)")
        call = RestatedCall(FORWARD, f, tuple(given), kwargs)
        match = call.match
        if match is None:
            return None
        tangents = call.laid_out(call.from_consumer(tangents))
        if tangents and all(map(is_zero, tangents)):
            y = call.f(*call.args, **call.kwargs)
            return y, _zero(y)
        forward = call.guarded(match.rule.forward, call.args) if call.deferred else match.rule.forward
        y, dy = forward(match, config, tangents, call.f, call.args, call.kwargs)
        return y, project_output(match, y, dy)


rrule = RRule()
frule = FRule()
