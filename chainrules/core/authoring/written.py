"""Rules that an author wrote as an `rrule` or an `frule`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..dispatch.config import RuleConfig, default_config, offering
from ..dispatch.rule import REVERSE, LeftOut, Match, Rule, run_users_code
from ..errors import MissingDerivativeError
from ..projection import is_zero
from ..values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..values.arrays import as_numbers
from ..values.parameters import Parameters, read_parameters
from ..zeros import NO_TANGENT, ZERO, Symbolic


class WrittenRule(Rule):
    """One direction is the author's function. The other is derived by tracing it."""

    def __init__(self, direction: str, implementation: Function, ability: type | None, style: str) -> None:
        """`style` is "call" if an instance takes `f`'s place, "reflected" for a `__radd__`, else "function"."""
        super().__init__(getattr(implementation, "__name__", type(implementation).__name__))
        self.directions = (direction,)
        self.implementation, self.ability, self.style = implementation, ability, style

    @functools.cached_property
    def parameters(self) -> Parameters:
        skip = (self.ability is not None) + (self.directions != (REVERSE,)) + (self.style != "call")
        found = read_parameters(self.implementation, skip)
        return found._replace(positional=found.positional[::-1]) if self.style == "reflected" else found

    def _call(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Sequence[AnyTangent] | None,
        f: Function,
        args: Any,
        kwargs: Keywords,
    ) -> Value:
        """Run the author's function on the arranged arguments, and check that it returns a pair."""
        if self.style == "function":
            args = (f, *args)
        elif self.style == "reflected":
            method = f
            args = (lambda instance, other: method(other, instance), *args[::-1])
            tangents = tangents and tangents[::-1]
        if tangents is not None:
            args = (tuple(tangents) if self.style == "call" else (NO_TANGENT, *tangents), *args)
        if self.ability is not None:
            args = (offering(config, self.ability), *args)
        if self.traceable or self.ability:
            result = self.implementation(*args, **kwargs)
        else:
            result = run_users_code(self.implementation, *args, **kwargs)
        return self.checked(match, result, tangents is None)

    def checked(self, match: Match, result: object, reverse: bool) -> tuple[Value, Any]:
        if not isinstance(result, tuple) or len(result) != 2 or (reverse and not callable(result[1])):
            wanted = "(y, pullback)" if reverse else "(y, dy)"
            raise match.malformed(f"it must return {wanted}, not {_describe(result)}.")
        return result if self.for_ndarrays else (as_numbers(result[0]), result[1])

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        if self.directions != (REVERSE,):
            return default_config().pull_by_transposing(match, config, f, args, kwargs)
        y, pullback = self._call(match, config, None, f, *match.arrange(args, kwargs))
        if not (self.traceable or self.ability):
            pullback = functools.partial(run_users_code, pullback)
        return y, self.for_callers(match, pullback if self.pure else default_config().repeatable(match, pullback))

    def for_callers(self, match: Match, pullback: Function) -> Function:
        """The author's pullback, with its result checked and in the order of the call's inputs."""
        return lambda dy: self.in_callers_order(match, pullback(dy))

    def in_callers_order(self, match: Match, result: Value) -> Any:
        layout = match.layout
        first = 0 if self.style == "call" else 1
        if not isinstance(result, (tuple, list)):
            raise match.malformed(f"a pullback returns a tuple (df, *dargs), not {_describe(result)}.")
        count = len(result) - first
        if count > layout.width or count < 0:
            raise match.malformed(f"its pullback gave {len(result)} entries, not {layout.width + first}: (df, *dargs).")
        if first and not isinstance(result[0], Symbolic) and not is_zero(result[0]) and count < layout.width:
            raise match.malformed("a pullback's first entry is the function's own, usually NoTangent().", 0)
        entries = result[first:]
        if self.style == "reflected":
            entries = [*entries, *[LeftOut(match, 0)] * (2 - count)][::-1]
        elif layout.unchanged and count == layout.width:
            return entries
        return [
            entries[place] if type(place) is int and place < len(entries) else LeftOut(match, i)
            for i, place in enumerate(layout.places)
        ]

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> tuple[Value, AnyTangent]:
        if self.directions == (REVERSE,):
            return default_config().push_by_transposing(match, config, tangents, f, args, kwargs)
        arranged = match.arrange(args, kwargs)
        placed = [ZERO if isinstance(x, (float, complex)) else NO_TANGENT for x in match.layout.template]
        for i, (place, t) in enumerate(zip(match.layout.places, tangents)):
            if type(place) is int:
                placed[place] = t
            elif not is_zero(t):
                raise MissingDerivativeError(f"{match.left_out(i)}\nMake it a positional parameter of the rule.")
        return self._call(match, config, placed, f, *arranged)


def _describe(result: Value) -> str:
    if isinstance(result, tuple):
        return f"({', '.join(type(part).__name__ for part in result)})"
    return "None" if result is None else f"a single {type(result).__name__}"
