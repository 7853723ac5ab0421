"""Noticing that a traced function caught one of our errors, and so may have left the path that plain values take.

An objective that ends in `except Exception: return 1e10` would otherwise turn a missing rule into a gradient of zero.
"""

from __future__ import annotations

from ..core.errors import DifferentiationError, LeftNumPyError, is_internal, line_of, observers
from .object_arrays import is_checking
from .running import running_traces


def _note(error: DifferentiationError) -> None:
    if is_checking():
        for trace in running_traces():
            if trace.direction:
                trace.errors = trace.errors or []
                trace.errors.append(error)


observers.append(_note)


def caught_by_others(errors: list[DifferentiationError]) -> list[DifferentiationError]:
    """Those that we didn't handle ourselves. A traceback begins at the frame that caught its error."""
    return [error for error in errors if error.__traceback__ and not is_internal(error.__traceback__.tb_frame)]


def swallowed(error: Exception, problem: str) -> LeftNumPyError:
    """The error to raise in place of one that was caught."""
    assert error.__traceback__ is not None
    line = line_of(error.__traceback__.tb_frame, error.__traceback__.tb_lineno)
    refusal = LeftNumPyError(
        f"the function caught an error at {line}, and {problem}: {error}\n"
        "If its `except` block computes the very same function, say so with chainrules.unchecked_object_arrays."
    )
    refusal.__cause__ = error
    return refusal
