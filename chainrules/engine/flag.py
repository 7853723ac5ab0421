"""Telling a function that it is being differentiated."""

from __future__ import annotations

from ..core.authoring.calling import rrule
from ..core.dispatch.primitive import primitive
from ..core.dispatch.terms import RULE_SET, declare_terms
from ..core.values.aliases import Function, Pullback
from ..core.zeros import NO_TANGENT
from ..tracing.running import running_traces

declare_terms(__name__, RULE_SET)


@primitive
def is_differentiating() -> bool:
    """Whether the calling code runs inside a function that is being differentiated, in this thread or task."""
    return any(trace.live and trace.differentiates for trace in running_traces())


@rrule.register(is_differentiating)
def is_differentiating_rrule(f: Function) -> tuple[bool, Pullback]:
    """Whoever asks for a rule is differentiating."""
    return True, lambda dy: (NO_TANGENT,)
