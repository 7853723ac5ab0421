"""Rules that restate a call as other calls, whose derivative is then the call's."""

from __future__ import annotations

import functools
from typing import Any

from ..errors import NoRuleError, name_of, user_line
from ..values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..values.arrays import as_array
from ..values.parameters import Parameters, read_parameters
from ..zeros import NO_TANGENT
from .config import HasForwardMode, HasReverseMode, RuleConfig, default_config
from .rule import Match, Rule
from .terms import Terms


class CompositeRule(Rule):
    """An engine that traces NumPy can call `expand` on its tracers. For other callers an engine does just that."""

    def __init__(self, definition: Function, view: bool) -> None:
        super().__init__(getattr(definition, "__name__", "composite_rule").replace("<lambda>", "composite_rule"))
        self.definition, self.view = definition, view

    @functools.cached_property
    def parameters(self) -> Parameters:
        return read_parameters(self.definition)

    def expand(self, match: Match, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        arranged, options = match.arrange(args, kwargs)
        return self.definition(*arranged, **options)

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        engine = config if isinstance(config, HasReverseMode) else default_config()
        y, pullback = engine.rrule_via_ad(_Expansion(match, f, kwargs), *args)
        _require_result(match, y)
        return y, lambda dy: pullback(dy)[1:]

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> tuple[Value, AnyTangent]:
        engine = config if isinstance(config, HasForwardMode) else default_config()
        y, dy = engine.frule_via_ad((NO_TANGENT, *tangents[: len(args)]), _Expansion(match, f, kwargs), *args)
        _require_result(match, y)
        return y, dy


def _require_result(match: Match, y: Value) -> None:
    if y is None:
        raise NoRuleError(
            f"{name_of(match.rule.function)} writes to its argument, which only an engine whose traced arrays can be "
            f"written to can follow, at {user_line()}.\nMake a new array instead, with np.where."
        )


class _Expansion:
    """The definition as a function of the call's arguments. Unlike a closure, it has no fields to trace."""

    def __init__(self, match: Match, f: Function, kwargs: Keywords) -> None:
        self.match, self.f, self.kwargs = match, f, kwargs

    def __call__(self, *args: Value) -> Any:
        return self.match.rule.expand(self.match, self.f, args, self.kwargs)  # type: ignore[attr-defined]


class ListsToArrays(CompositeRule):
    """Stands before a rule that takes arrays, when some are given as lists: it makes them arrays and calls again."""

    def __init__(self, rule: Rule, positions: list[int]) -> None:
        for name in ("function", "types", "name", "module", "location", *Terms._fields):
            setattr(self, name, getattr(rule, name))
        self.rule, self.positions, self.view = rule, positions, True
        self.parameters = Parameters()

    def expand(self, match: Match, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        return f(*(as_array(x) if i in self.positions else x for i, x in enumerate(args)), **kwargs)
