"""`composite_rule`: a function whose derivative is that of its definition in simpler functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .arrays import as_array
from .config import HasForwardMode, HasReverseMode, RuleConfig, default_config
from .errors import NoRuleError, name_of, user_line
from .parameters import Arguments, Keywords, Parameters, read_parameters
from .registration import register
from .rule import Match, Rule
from .spelling import Function
from .terms import Terms
from .zeros import NO_TANGENT

Definition = TypeVar("Definition", bound=Callable[..., Any])


class CompositeRule(Rule):
    """An engine that traces NumPy can call `expand` on its tracers. For other callers an engine does just that."""

    def __init__(self, definition: Function, view: bool) -> None:
        super().__init__(getattr(definition, "__name__", "composite_rule").replace("<lambda>", "composite_rule"))
        self.definition, self.view = definition, view

    @functools.cached_property
    def parameters(self) -> Parameters:
        return read_parameters(self.definition)

    def expand(self, match: Match, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        arranged, options = match.arrange(args, kwargs)
        return self.definition(*arranged, **options)

    def reverse(self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords) -> Any:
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
    ) -> Any:
        engine = config if isinstance(config, HasForwardMode) else default_config()
        y, dy = engine.frule_via_ad((NO_TANGENT, *tangents[: len(args)]), _Expansion(match, f, kwargs), *args)
        _require_result(match, y)
        return y, dy


def _require_result(match: Match, y: Any) -> None:
    if y is None:
        raise NoRuleError(
            f"{name_of(match.rule.function)} writes to its argument, which only an engine whose traced arrays can be "
            f"written to can follow, at {user_line()}.\nMake a new array instead, with np.where."
        )


class _Expansion:
    """The definition as a function of the call's arguments. Unlike a closure, it has no fields to trace."""

    def __init__(self, match: Match, f: Function, kwargs: Keywords) -> None:
        self.match, self.f, self.kwargs = match, f, kwargs

    def __call__(self, *args: Any) -> Any:
        return self.match.rule.expand(self.match, self.f, args, self.kwargs)  # type: ignore[attr-defined]


class ListsToArrays(CompositeRule):
    """Stands before a rule that takes arrays, when some are given as lists: it makes them arrays and calls again."""

    def __init__(self, rule: Rule, positions: list[int]) -> None:
        for name in ("function", "types", "name", "module", "location", *Terms._fields):
            setattr(self, name, getattr(rule, name))
        self.rule, self.positions, self.view = rule, positions, True
        self.parameters = Parameters()

    def expand(self, match: Match, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        return f(*(as_array(x) if i in self.positions else x for i, x in enumerate(args)), **kwargs)


def composite_rule(f: Function, /, *types: Any, view: bool = False) -> Callable[[Definition], Definition]:
    """Decorate a definition of `f` in terms of functions that have rules. It gives both directions and every order.

    The definition takes `f`'s arguments. Set `view` if `f` returns a view of an argument, so that a write to the
    result reaches the argument; otherwise the result is independent, whatever the definition returns.

    Examples:
        >>> spread = primitive(lambda x: float(max(x) - min(x)))
        >>> @composite_rule(spread)
        ... def _(x):
        ...     return np.max(x) - np.min(x)
    """

    def decorate(definition: Definition) -> Definition:
        register(CompositeRule(definition, view), f, types)
        return definition

    return decorate
