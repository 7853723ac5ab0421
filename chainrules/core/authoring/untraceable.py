"""The error for a rule whose other direction, or higher orders, an engine can't derive."""

from __future__ import annotations

from ..dispatch.rule import Match
from ..errors import DifferentiationError, RuleError, user_line


class UntraceableRuleError(RuleError):
    """A rule gives first derivatives in its own direction only, because its formula can't itself be differentiated."""


def untraceable(match: Match, error: Exception) -> UntraceableRuleError:
    """The error for a rule whose formula raised `error` when it was traced."""
    cause = error.__cause__ if isinstance(error.__cause__, DifferentiationError) else error
    return UntraceableRuleError(
        f"{match.rule} can't be traced, which the other direction and higher orders need, at {user_line()}.\n"
        f"It raised {type(cause).__name__}: {str(cause).splitlines()[0] if str(cause) else ''}\n"
        "Move the part of the pullback (or frule) that leaves NumPy into a primitive with a rule of its own:\n\n"
        "    @chainrules.primitive\n"
        "    def f_adjoint(x, dy): ...  # the compiled call\n\n"
        "    @chainrules.rrule.register(f_adjoint)\n"
        "    def f_adjoint_rrule(f, x, dy): ...\n"
    )
