"""Projecting what a rule returned. A tangent that doesn't fit its value is the rule's fault, and the error says so."""

from __future__ import annotations

from ..errors import DifferentiationError
from ..projection import project
from ..thunks import unthunk
from ..values.aliases import AnyTangent, Value
from .rule import Match


def project_input(match: Match, index: int, x: Value, dx: AnyTangent, stated: bool = False) -> AnyTangent:
    """The forced, projected cotangent of one input."""
    dx = unthunk(dx)
    try:
        return project(x, dx, (), stated)
    except DifferentiationError:
        raise
    except (TypeError, ValueError) as error:
        raise match.malformed(str(error), index) from None


def project_output(match: Match, y: Value, dy: AnyTangent) -> AnyTangent:
    """The forced, projected tangent of the result."""
    dy = unthunk(dy)
    try:
        return project(y, dy)
    except DifferentiationError:
        raise
    except (TypeError, ValueError) as error:
        raise match.malformed(f"its tangent doesn't fit its value: {error}") from None
