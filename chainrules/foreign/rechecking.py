"""Checking a run that left NumPy's protocols or caught our error, and deciding whether `adapt` should repeat it.

On an object array, NumPy assumes that the entries are real and never NaN, picks one side of a tie, and ignores our
rules. A wrong value shows up when the function is run again on plain values. A wrong derivative may not, so where one
is possible, `adapt(f)`, which makes no object arrays, is differentiated instead.
"""

from __future__ import annotations

import ctypes
import dataclasses
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.overrides import as_constant
from ..core.dispatch.interception import pack_object_arrays
from ..core.errors import (
    DifferentiationError,
    LeftNumPyError,
    NoRuleError,
    TracerError,
    is_internal,
    line_of,
    user_line,
)
from ..core.values.aliases import Function, Value
from ..core.values.arrays import dtype_of, example_of, generic_vector, holds_objects, is_array, is_inexact, numbers_of
from ..core.values.trees import Path, leaves, map_leaves
from ..engine.forward import ForwardTrace
from ..engine.reverse import ReverseTrace
from ..tracing.boundary import enter, leave, without_thunks
from ..tracing.inputs import private_copy
from ..tracing.leaving import without_labels
from ..tracing.reruns import agree, largest
from ..tracing.running import running_traces
from ..tracing.trace import Trace
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.traced_scalar import UnsizedError
from .adapting.calls import Adapted
from .caught_errors import note_errors, swallowed
from .mirrors import mirror_named_in
from .object_arrays import Unpacked, bypass_error, users_array_rule

# What code raises when it is given an object array, or a tracer, that it can't work with.
_REFUSALS = (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError, NotImplementedError, SystemError)
_FIX = "Wrap the function in chainrules.adapt, or build the array with chainrules.as_array or np.stack."
_OPT_OUT = "If the function has side effects or draws random numbers, use chainrules.unchecked_object_arrays."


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
            y = Adapted(self.f)(*_copies(xs) if self.optional else xs)
        except _REFUSALS:
            if not self.optional:
                raise
            y = self.f(*xs)
        _require_same(numbers_in(y), self.expected, self.record)
        return y

    def _require_same_failure(self, failure: Exception, xs: Sequence[Value]) -> None:
        """The failed run may have used up some state, such as an iterator. If not, it fails again on the same data."""
        trace = running_traces()[-1]
        try:
            self.f(*_copies(xs))
        except _REFUSALS:
            if trace.unpacked and trace.unpacked.digest == self.record.digest:
                trace.unpacked = None
                return
        raise _refusal(failure, self.record) from failure


def _copies(xs: Sequence[Value], traced: bool = True) -> Any:
    """Arguments that a run may write to. Even a number becomes a new object, so that its container is copied too."""

    def copy(path: Path, x: Value) -> Any:
        if traced:
            is_number = isinstance(x, Traced) and not isinstance(x, TracedArray)
            return x.owner.wrap(*x.held()) if is_number else private_copy(x)
        value = as_constant(private_copy(x)) if is_array(x) else x
        return value.copy("K") if isinstance(value, np.ndarray) else value * 1 if is_inexact(value) else value

    return map_leaves(copy, tuple(xs))


def numbers_in(y: Value) -> list[Any]:
    """The leaves of a result, as plain numeric arrays."""
    y = pack_object_arrays(map_leaves(lambda path, leaf: without_labels(leaf), without_thunks(y)))
    found = (numbers_of(private_copy(leaf)) for _, leaf in leaves(y) if is_array(leaf))
    arrays = (x.toarray() if hasattr(x, "toarray") else np.asarray(x) for x in found)
    return [np.array(x.tolist()) if holds_objects(x) else x for x in arrays]


def _agree(a: Any, b: Any, record: Unpacked) -> bool:
    if a.shape != b.shape or a.dtype.kind not in "fciub" or b.dtype.kind not in "fciub":
        return a.shape == b.shape
    eps = max([record.eps, *(float(np.finfo(x.dtype).eps) for x in (a, b) if x.dtype.kind in "fc")])
    # Sums are taken in another order. The second term is for a result that cancels, such as a residual.
    return agree(a, b, 0, eps**0.5 * largest(b) + eps**0.75 * record.scale)


def same_numbers(got: list[Any], expected: list[Any], record: Unpacked) -> bool:
    return len(got) == len(expected) and all(_agree(a, b, record) for a, b in zip(got, expected))


def _require_same(got: list[Any], expected: list[Any], record: Unpacked) -> None:
    if not same_numbers(got, expected, record):
        if record.caught is not None:
            raise swallowed(record.caught, "it gave another result when it was run again on plain values")
        if record.labelled:
            raise _labels_matter(record, "the function gave another result when it was run again on plain values")
        if record.constant and not (record.entries or record.refused):
            raise LeftNumPyError(
                f"the function that is differentiated at {record.line} gave a constant, but another result on plain "
                f"values: one of its `except` blocks has hidden an error about a traced value.\nTake it out to see "
                f"the error. {_OPT_OUT}"
            )
        raise LeftNumPyError(
            f"traced values left NumPy's protocols at {record.line}, and the function gave another result when it was "
            "run again on plain values. NumPy gets some results wrong for object arrays, and code that catches our "
            f"errors, such as that of float(x), takes another path.\n{_FIX} {_OPT_OUT}"
        )


def _labels_matter(record: Unpacked, problem: str) -> LeftNumPyError:
    return LeftNumPyError(
        f"a pandas or xarray object met a traced value at {record.line}, which gives an array without labels, and "
        f"{problem}.\nConvert it with .to_numpy() first, once it is aligned and free of NaN."
    )


def _nudged(path: Path, x: Value) -> Value:
    if not is_inexact(x) or hasattr(example_of(x), "tocoo"):
        return x
    step = (1e-2 * generic_vector(np.size(x))).astype(np.finfo(dtype_of(x)).dtype).reshape(np.shape(x))
    return x + (x + (x == 0)) * (step if step.ndim else float(step))


@np.errstate(all="ignore")
def _require_same_nearby(trace: Trace, f: Function, xs: Sequence[Value], record: Unpacked) -> float:
    """Equal values at one point say little of the slopes: a term that was dropped or misaligned may be 0 just there.

    Returns the size of the smallest result nearby, a scale for one that cancels here, as a gradient does at a minimum.
    """
    xs = map_leaves(_nudged, _copies(xs, traced=False))
    probe: Any = ReverseTrace() if isinstance(trace, ReverseTrace) else ForwardTrace()
    node_for = (lambda path, x: probe.new_node()) if isinstance(trace, ReverseTrace) else lambda path, x: x * 1
    try:
        traced, _ = enter(probe, xs, node_for, private_copy)
        got = numbers_in(probe.run(lambda: leave(probe, f(*traced)))[0])
        expected = numbers_in(f(*xs))
    except (*_REFUSALS, ArithmeticError, AssertionError, RuntimeError):  # the point lies outside the function's domain
        return 0.0
    _require_same(got, expected, record)
    if isinstance(record.caught, DifferentiationError) and not probe.errors:
        raise swallowed(record.caught, "remembered that, so that no later run shows what it does with plain values")
    return min((largest(y) for y in expected if y.dtype.kind in "fc"), default=0.0)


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
    return LeftNumPyError(f"traced values went through np.array or np.asarray at {record.line}, and {problem}.\n{_FIX}")


def after_result(trace: Trace, f: Function, xs: Sequence[Value], y: Value) -> Repeat | None:
    """Check `y = f(*xs)`. Returns the function to differentiate in place of `f`, if there is one."""
    if trace.errors:
        note_errors(trace)
    record: Unpacked | None = trace.unpacked
    if record is None or not record.checked:
        return None
    for outer in running_traces() if record.refused or record.labelled else ():
        cause = "catches an error that only traced values cause" if record.refused else "computes with pandas objects"
        outer.distrust(f"it {cause}, so each result must be checked")
    doubt = _doubt(trace, record)
    if isinstance(f, Repeat) and doubt is not None:
        raise doubt
    if isinstance(f, Repeat) and record.labelled:
        _require_same_nearby(trace, Adapted(f.f), xs, record)
    suspect = record.entries or record.refused or record.labelled or (record.constant and not trace.deferred)
    if isinstance(f, Repeat) or not (suspect or doubt is not None):
        return None
    if trace.deferred and record.caught is not None:
        raise swallowed(record.caught, "checking its result would compute a deferred array")
    if trace.deferred:
        raise LeftNumPyError(
            f"traced values left NumPy's protocols at {record.line}, and checking the result would compute a deferred "
            f"array.\n{_FIX}"
        )
    try:
        expected = numbers_in(f(*_copies(xs, traced=False)))
    except Exception as error:
        raise LeftNumPyError(
            f"traced values left NumPy's protocols at {record.line}, and the function failed when it was run again "
            f"on plain values to check the result: {error!r}\n{_FIX} {_OPT_OUT}"
        ) from error
    got = numbers_in(y)
    if record.labelled:
        record.scale = max(record.scale, _require_same_nearby(trace, f, xs, record))
    _require_same(got, expected, record)
    if record.caught is not None and not record.labelled:
        _require_same_nearby(trace, f, xs, record)
    if doubt is not None or (record.tied and record.entries):
        return Repeat(f, expected, record, optional=doubt is None)
    return None


def _refusal(error: Exception, record: Unpacked) -> LeftNumPyError:
    return LeftNumPyError(
        f"traced values left NumPy's protocols at {record.line}, and the code that got them "
        f"failed: {type(error).__name__}: {error}\n{_FIX}"
    )


def after_error(trace: Trace, f: Function, xs: Sequence[Value], error: Exception) -> Repeat:
    """`f(*xs)` raised `error`. Returns the function to differentiate in its place, or raises the error to give."""
    if trace.deferred:  # running the function again would compute its data
        raise error
    record, ours = trace.unpacked, isinstance(error, DifferentiationError)
    if type(error) is NoRuleError and (mirror := _unnamed_mirror(error)):
        error.args = (f"{error}\nIt arose in SciPy's own code: call its mirror, {mirror}.",)
        error.mirror = mirror  # type: ignore[attr-defined]
    if not (isinstance(error, TracerError) if ours else isinstance(error, _REFUSALS) or _is_compiled_refusal(error)):
        raise error
    if (record or isinstance(error, TypeError) or _is_compiled_refusal(error)) and (mirror := _unnamed_mirror(error)):
        if ours or (record and not record.checked) or _plain_result(f, xs) is not None:
            raise _use_mirror(error, mirror) from None
        raise error
    if record and record.labelled and not (ours or record.entries) and _plain_result(f, xs) is not None:
        raise _labels_matter(record, f"the code that got it failed at {_called_at(error)}: {error!r}") from error
    if (
        not ours
        and not (record and (record.entries or record.aliased))
        and _refuses_a_tracer(error)
        and _plain_result(f, xs) is not None
    ):
        raise LeftNumPyError(
            f"compiled code refused a traced value at {_called_at(error)}: {error}\n"
            "Mark a function around it with @chainrules.primitive, and give that a rule."
        ) from error
    if record is None or not record.checked or (ours and not _arose_in_numpy(error)):
        raise error
    if not (record.entries or record.aliased or "namespaces" in str(error)):
        raise error
    if isinstance(f, Repeat):
        raise _refusal(error, record) from error
    expected = _plain_result(f, xs)
    if expected is None:
        raise error
    return Repeat(f, expected, record, error)


def _refuses_a_tracer(error: Exception) -> bool:
    named = isinstance(error, TypeError) and "Traced" in str(error)
    return named or isinstance(error, (UnsizedError, ctypes.ArgumentError))


def _is_compiled_refusal(error: Exception) -> bool:
    """Compiled code that refuses an argument, or loses the error of a callback, may raise a class of its own."""
    if type(error) is RuntimeError:  # scipy.ndimage, for an object array
        return str(error).startswith(("array type", "data type"))
    if isinstance(error, (SystemError, ctypes.ArgumentError)):
        return True
    return type(error).__module__.lstrip("_") in ("minpack", "quadpack", "odepack")


def _unnamed_mirror(error: Exception) -> str | None:
    """The mirror to recommend, unless an inner differentiation has done so."""
    return None if hasattr(error, "mirror") else mirror_named_in(error)


def _use_mirror(error: Exception, mirror: str) -> Exception:
    named = LeftNumPyError(
        f"SciPy's own {mirror.removeprefix('chainrules.')} can't be traced, at {_called_at(error)}.\n"
        f"Call its mirror, {mirror}, or wrap your function in chainrules.adapt, which substitutes it."
    )
    named.mirror = mirror  # type: ignore[attr-defined]
    return named.with_traceback(error.__traceback__)


def _called_at(error: Exception) -> str:
    """The line that called into SciPy."""
    line = user_line()
    for frame, number in traceback.walk_tb(error.__traceback__):
        if str(frame.f_globals.get("__name__")).startswith("scipy."):
            break
        line = line if is_internal(frame) else line_of(frame, number)
    return line


def _arose_in_numpy(error: Exception) -> bool:
    """Whether it was NumPy or pandas that converted a tracer, as np.gradient does with an object array."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if not is_internal(frame)]
    return bool(frames) and str(frames[-1].f_globals.get("__name__")).startswith(("numpy.", "pandas."))


def _plain_result(f: Function, xs: Sequence[Value]) -> list[Any] | None:
    """The plain result, or None if that run fails too: then the fault is the function's own."""
    try:
        return numbers_in((f.f if isinstance(f, Repeat) else f)(*_copies(xs, traced=False)))
    except Exception as error:
        if isinstance(error, _REFUSALS) or _is_compiled_refusal(error):
            return None
        raise
