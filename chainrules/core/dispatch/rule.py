"""What all kinds of rule have in common, and what an engine may ask of one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from ..errors import MissingDerivativeError, RuleError, name_of, user_line
from ..values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..values.arrays import ArrayLike
from ..values.parameters import Layout, Parameters
from ..values.spelling import PrimitiveBase
from ..zeros import NotImplementedTangent
from .config import RuleConfig
from .terms import registrant

REVERSE, FORWARD = "rrule", "frule"
Types = tuple[type | tuple[type, ...], ...]


rule_runner: ContextVar[Function | None] = ContextVar("chainrules.rule_runner", default=None)
"""Set while `compile` records: a part of a user's rule that can't be recorded must stay a call."""


def run_users_code(f: Function, /, *args: Value, **kwargs: Value) -> Any:
    runner = rule_runner.get()
    return f(*args, **kwargs) if runner is None else runner(f, *args, **kwargs)


class Rule:
    """A registered rule, as `rrule.which` and `rrule.signatures` return it.

    Attributes:
        function: what it is a rule for, under its NumPy name.
        types: the constraints on the leading arguments.
        name: the name of the function that its author wrote, or of the helper that made it.
        module: the module that registered it.
        location: the file and line that registered it.
        shipped: whether it came with chainrules.
    """

    directions: tuple[str, ...] = (REVERSE, FORWARD)
    differentiable = True
    function: Function
    types: Types

    def __init__(self, name: str) -> None:
        self.name = name
        self.module, self.location, terms = registrant()
        self.shipped, self.pure, self.traceable, self.for_ndarrays, self.listed = terms

    def __repr__(self) -> str:
        shown = (" | ".join(c.__name__ for c in t) if isinstance(t, tuple) else t.__name__ for t in self.types)
        return f"<{self.name} for {name_of(self.function)}({', '.join([*shown, '...'])}) at {self.location}>"

    def __str__(self) -> str:
        return f"the rule {self.name} for {name_of(self.function)} ({self.location})"

    @functools.cached_property
    def parameters(self) -> Parameters:
        """The parameters that stand for the function's own."""
        return Parameters()

    def takes_array(self, position: int) -> bool:
        """Whether the argument at this position is meant as an array, even when it is given as a list."""
        return position < len(self.types) and self.types[position] is ArrayLike

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        """`(y, pullback)`. The pullback takes a forced, non-zero, projected cotangent.

        It returns an unprojected tangent for each input: the arguments, then the keywords' values.
        """
        raise NotImplementedError

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> tuple[Value, AnyTangent]:
        """`(y, dy)`, from a forced tangent for each input. `dy` is not yet projected."""
        raise NotImplementedError


class Match:
    """The rule for one way of calling a function: so many arguments of such types, and such keywords."""

    def __init__(self, rule: Rule, function: Parameters, count: int, keywords: Sequence[str]) -> None:
        self.rule = rule
        self.layout = Layout(function, rule.parameters, count, keywords, isinstance(rule.function, PrimitiveBase))

    def arrange(self, args: Arguments, kwargs: Keywords) -> tuple[Any, Keywords]:
        return self.layout.arrange(args, kwargs, self.refusal)

    def refusal(self, problem: str) -> Exception:
        return MissingDerivativeError(
            f"{self.rule} {problem}, at {user_line()}.\nWrite the call without it, or register a rule that handles it."
        )

    def malformed(self, problem: str, index: int | None = None) -> RuleError:
        """The error for a bad result of the rule, about the input `index` if there is one."""
        about = "" if index is None else f" for its argument {self.layout.names[index]!r}"
        return RuleError(
            f"{self.rule} returned a malformed result{about}: {problem}\n"
            "Mend the rule, and check it with chainrules.testing.test_rrule or test_frule."
        )

    def left_out(self, index: int) -> str:
        return f"{self.rule} gives no derivative for its argument {self.layout.names[index]!r}."


class LeftOut(NotImplementedTangent):
    """The cotangent of an argument for which a pullback returned no entry."""

    __slots__ = ("index", "match")

    def __init__(self, match: Match, index: int) -> None:
        self.match, self.index = match, index

    @property
    def reason(self) -> str:  # type: ignore[override]
        return self.match.left_out(self.index)
