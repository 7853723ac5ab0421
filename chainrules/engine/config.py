"""The built-in engine as a `RuleConfig`: how rules call back into it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..core.dispatch.config import HasForwardMode, HasReverseMode
from ..core.tangent import tangent_from_parts
from ..core.values.aliases import AnyTangent, Arguments, Function, Keywords, Pullback, Value
from ..core.values.arrays import is_inexact
from .passes import Tape, Wanted, push
from .rule_checks import repeatable
from .singular.probe import Verdict
from .transposition import pull_by_transposing, push_by_transposing


class EngineConfig(HasReverseMode, HasForwardMode):
    """The built-in engine, for a caller that hasn't said which derivatives it needs."""

    repeatable = staticmethod(repeatable)
    pull_by_transposing = staticmethod(pull_by_transposing)
    push_by_transposing = staticmethod(push_by_transposing)

    def rrule_via_ad(self, f: Function, /, *args: Value, **kwargs: Value) -> tuple[Any, Pullback]:
        return self.rrule_with_captured(is_inexact, f, args, kwargs)

    def rrule_with_captured(
        self, captured: Wanted, f: Function, args: Arguments, kwargs: Keywords, verdicts: list[Verdict] | None = None
    ) -> tuple[Value, Pullback]:
        """`rrule_via_ad` that traces, of the values that functions capture, only those that `captured` accepts."""
        wanted = [captured if callable(x) else is_inexact for x in (f, *args)]
        tape = Tape(lambda g, *xs: g(*xs, **kwargs), (f, *args), wanted, verdicts=verdicts)
        return tape.y, lambda dy: tuple(tape.tangents(dy))

    def rrule_of_arguments(self, f: Function, /, *args: Value) -> tuple[Any, Callable[[Any], list[Any]]]:
        """`rrule_via_ad` that leaves `f`'s own fields alone, and gives no entry for it."""
        tape = Tape(f, args)
        return tape.y, tape.tangents

    def frule_of_arguments(self, tangents: Sequence[AnyTangent], f: Function, /, *args: Value) -> tuple[Any, Any]:
        """`frule_via_ad` that leaves `f`'s own fields alone, and takes no tangent for it."""
        y, parts = push(f, args, tangents)
        return y, tangent_from_parts(y, parts)

    def frule_via_ad(
        self, tangents: Sequence[AnyTangent], f: Function, /, *args: Value, **kwargs: Value
    ) -> tuple[Any, Any]:
        if len(tangents) != len(args) + 1:
            raise TypeError(
                f"frule_via_ad needs {len(args) + 1} tangents: one for the function, one for each argument."
            )
        y, parts = push(lambda g, *xs: g(*xs, **kwargs), (f, *args), tangents)
        return y, tangent_from_parts(y, parts)


ENGINE = EngineConfig()
