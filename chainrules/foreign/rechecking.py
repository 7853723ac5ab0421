"""Checking a run that left NumPy's protocols or caught our error, and deciding whether `adapt` should repeat it.

On an object array, NumPy assumes that the entries are real and never NaN, picks one side of a tie, and ignores our
rules. A wrong value shows up when the function is run again on plain values. A wrong derivative may not, so where one
is possible, `adapt(f)`, which makes no object arrays, is differentiated instead.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..core.errors import (
    LeftNumPyError,
)
from ..core.values.aliases import Function, Value
from ..core.values.arrays import is_inexact
from ..core.values.trees import leaves
from ..tracing.reruns import has_zeros
from ..tracing.running import running_traces
from ..tracing.trace import Trace
from .adapting.calls import Adapted
from .caught_errors import note_errors, swallowed
from .comparing import FIX, OPT_OUT, REFUSALS, copies, numbers_in, require_same, require_same_nearby
from .object_arrays import Unpacked, bypass_error, users_array_rule


@dataclasses.dataclass
class Repeat:
    """`adapt(f)`, to be differentiated in place of `f`. It must give the numbers that the plain run gave."""

    f: Function
    expected: list[Any]
    record: Unpacked
    failure: Exception | None = None
    """The error of the first run, if it failed."""
    optional: bool = False
    """Whether `f` itself will do, if `adapt` can't run it."""

    def __call__(self, *xs: Value) -> Any:
        if self.failure is not None:
            self._require_same_failure(self.failure, xs)
        try:
            y = Adapted(self.f)(*copies(xs) if self.optional else xs)
        except REFUSALS:
            if not self.optional:
                raise
            y = self.f(*xs)
        require_same(numbers_in(y), self.expected, self.record)
        return y

    def _require_same_failure(self, failure: Exception, xs: Sequence[Value]) -> None:
        """The failed run may have used up some state, such as an iterator. If not, it fails again on the same data."""
        trace = running_traces()[-1]
        try:
            self.f(*copies(xs))
        except REFUSALS:
            if trace.unpacked and trace.unpacked.digest == self.record.digest:
                trace.unpacked = None
                return
        raise refusal(failure, self.record) from failure


def refusal(error: Exception, record: Unpacked) -> LeftNumPyError:
    return LeftNumPyError(
        f"traced values left NumPy's protocols at {record.line}, and the code that got them "
        f"failed: {type(error).__name__}: {error}\n{FIX}"
    )


def _doubt(trace: Trace, record: Unpacked) -> Exception | None:
    """If the derivative may be wrong although the value is right: the error to raise should `adapt` not help."""
    if record.entries and (rule := users_array_rule()):
        return bypass_error(rule, record.line)
    if record.entries and trace.complex_scalars:
        problem = "NumPy takes their complex entries for real"
    elif record.stale:
        problem = "the traced array was written to afterwards, which the copy that np.asarray gave doesn't show"
    else:
        return None
    return LeftNumPyError(f"traced values went through np.array or np.asarray at {record.line}, and {problem}.\n{FIX}")


def after_result(trace: Trace, f: Function, xs: Sequence[Value], y: Value) -> Function | None:
    """Check `y = f(*xs)`. Returns the function to differentiate in place of `f`, if there is one."""
    if trace.errors:
        note_errors(trace)
    record: Unpacked | None = trace.unpacked
    if record is None or not record.checked:
        return None
    if record.unread:
        return f
    for outer in running_traces() if record.refused or record.labelled else ():
        cause = "catches an error that only traced values cause" if record.refused else "computes with pandas objects"
        outer.distrust(f"it {cause}, so each result must be checked")
    doubt = _doubt(trace, record)
    if isinstance(f, Repeat):  # it has compared its own result, and there is nothing further to try
        if doubt is not None:
            raise doubt
        if record.labelled:
            require_same_nearby(trace, Adapted(f.f), xs, record)
        return None
    if not (doubt or record.entries or record.refused or record.labelled or (record.constant and not trace.deferred)):
        return None
    expected = _expected(trace, f, xs, record)
    if record.labelled:
        record.scale = max(record.scale, require_same_nearby(trace, f, xs, record))
    require_same(numbers_in(y), expected, record)
    repeats = doubt or (record.tied and record.entries)
    blind = record.entries and not repeats and has_zeros([*(x for _, x in leaves(xs) if is_inexact(x)), *expected])
    if (blind or record.caught is not None) and not record.labelled:
        require_same_nearby(trace, f, xs, record)
    return Repeat(f, expected, record, optional=not doubt) if repeats else None


def _expected(trace: Trace, f: Function, xs: Sequence[Value], record: Unpacked) -> list[Any]:
    """The numbers of a plain run."""
    if trace.deferred and record.caught is not None:
        raise swallowed(record.caught, "checking its result would compute a deferred array")
    if trace.deferred:
        raise LeftNumPyError(
            f"traced values left NumPy's protocols at {record.line}, and checking the result would compute a deferred "
            f"array.\n{FIX}"
        )
    try:
        return numbers_in(f(*copies(xs, traced=False)))
    except Exception as error:
        raise LeftNumPyError(
            f"traced values left NumPy's protocols at {record.line}, and the function failed when it was run again "
            f"on plain values to check the result: {error!r}\n{FIX} {OPT_OUT}"
        ) from error
