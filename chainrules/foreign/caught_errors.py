"""Noticing that a traced function caught one of our errors, and so may have left the path that plain values take.

An objective that ends in `except Exception: return 1e10` would otherwise turn a missing rule into a gradient of zero.
"""

from __future__ import annotations

from ..core.errors import LeftNumPyError, NoRuleError, line_of, user_line
from ..tracing.leaving import caught_in
from ..tracing.trace import Trace
from .object_arrays import record_of


def note_errors(trace: Trace) -> None:
    """The function has returned in spite of `trace.errors`. Refuse the result, or have `rechecking` check it."""
    caught = caught_in(trace)
    if not caught or not (record := record_of(trace)).checked:
        return
    for error in caught:
        # Code may try float(x) or hash(x) and do as well without. It has no such way round a rule, and equal values
        # would prove little: the term that it dropped may be 0 just here.
        if isinstance(error, NoRuleError):
            raise swallowed(error, "went on without that derivative")
    record.refused, record.caught = True, caught[0]


def swallowed(error: BaseException, problem: str) -> LeftNumPyError:
    """The error to raise in place of one that was caught."""
    if (where := error.__traceback__) is None:  # an UnwatchedError
        return LeftNumPyError(
            f"the function that is differentiated at {user_line()} may have caught an error about a traced value, "
            f"which Python 3.11 and older don't show {error}, and {problem}.\nCatch narrower errors. If it has side "
            "effects or draws random numbers, use chainrules.unchecked_object_arrays."
        )
    line = line_of(where.tb_frame, where.tb_lineno)
    refusal = LeftNumPyError(
        f"the function caught an error at {line}, and {problem}: {error}\n"
        "If its `except` block computes the very same function, say so with chainrules.unchecked_object_arrays."
    )
    refusal.__cause__ = error
    return refusal
