"""Noticing that a traced function caught one of our errors, and so may have left the path that plain values take.

An objective that ends in `except Exception: return 1e10` would otherwise turn a missing rule into a gradient of zero.
"""

from __future__ import annotations

from ..core.errors import DifferentiationError, is_internal, observers
from .object_arrays import is_checking, record_of
from .running import running_traces
from .trace import Trace


def _note(error: DifferentiationError) -> None:
    if is_checking():
        for trace in running_traces():
            if trace.direction:
                trace.errors = trace.errors or []
                trace.errors.append(error)


observers.append(_note)


def note_caught(trace: Trace) -> None:
    """The function has returned in spite of `trace.errors`. Ask for a recheck, unless we handled them all ourselves."""
    for error in trace.errors or ():
        # A traceback begins at the frame that caught its error.
        if error.__traceback__ is not None and not is_internal(error.__traceback__.tb_frame):
            record = record_of(trace)
            record.refused, record.caught = True, error
            break
    trace.errors = None
