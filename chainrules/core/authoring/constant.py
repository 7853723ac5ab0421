"""Functions that pass no derivative on."""

from __future__ import annotations

from typing import Any

from ..dispatch.config import RuleConfig
from ..dispatch.registration import register
from ..dispatch.rule import Match, Rule
from ..values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..zeros import NO_TANGENT


class ConstantRule(Rule):
    """Engines call the function on the plain values, and record nothing."""

    differentiable = False

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        zeros = [NO_TANGENT] * (len(args) + len(kwargs))
        return f(*args, **kwargs), lambda dy: zeros

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> tuple[Value, AnyTangent]:
        return f(*args, **kwargs), NO_TANGENT


def non_differentiable(f: Function, /, *types: Any) -> None:
    """Declare that no derivative flows through `f`: its result is an index or a flag, or is piecewise constant."""
    register(ConstantRule("non_differentiable"), f, types)
