"""When a traced run fails: telling whether the tracers were the cause, and naming the way round or taking it."""

from __future__ import annotations

import ctypes
import traceback
from collections.abc import Callable, Sequence
from typing import Any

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
from ..tracing.trace import Trace
from ..tracing.traced_scalar import UnsizedError
from .adapting.calls import Adapted
from .comparing import REFUSALS, copies, labels_matter, numbers_in
from .mirrors import mirror_named_in
from .object_arrays import Unpacked
from .rechecking import Repeat, refusal


def after_error(trace: Trace, f: Function, xs: Sequence[Value], error: Exception) -> Repeat:
    """`f(*xs)` raised `error`. Returns the function to differentiate in its place, or raises the error to give."""
    if trace.deferred:  # running the function again would compute its data
        raise error
    record, ours = trace.unpacked, isinstance(error, DifferentiationError)
    if type(error) is NoRuleError and (mirror := _unnamed_mirror(error)):
        error.args = (f"{error}\nIt arose in SciPy's own code: call its mirror, {mirror}.",)
        error.mirror = mirror  # type: ignore[attr-defined]
    if not (isinstance(error, TracerError) if ours else isinstance(error, REFUSALS) or _is_compiled_refusal(error)):
        raise error
    if (record or isinstance(error, TypeError) or _is_compiled_refusal(error)) and (mirror := _unnamed_mirror(error)):
        if ours or (record and not record.checked) or _plain_result(f, xs) is not None:
            raise _use_mirror(error, mirror) from None
        raise error
    if not ours and (cause := _cause(error, record)) and _plain_result(f, xs) is not None:
        raise cause() from error
    if record is None or not _adapt_may_help(error, record):
        raise error
    if isinstance(f, Repeat):
        raise refusal(error, record) from error
    if (expected := _plain_result(f, xs)) is None:
        raise error
    return Repeat(f, expected, record, error)


def _cause(error: Exception, record: Unpacked | None) -> Callable[[], Exception] | None:
    """For another package's error that no object array explains: makes ours, should a plain run succeed."""
    if record and record.labelled and not record.entries:
        return lambda: labels_matter(record, f"the code that got it failed at {_called_at(error)}: {error!r}")
    if not (record and (record.entries or record.aliased)) and _refuses_a_tracer(error):
        return lambda: LeftNumPyError(
            f"compiled code refused a traced value at {_called_at(error)}: {error}\n"
            "Mark a function around it with @chainrules.primitive, and give that a rule."
        )
    return None


def _adapt_may_help(error: Exception, record: Unpacked) -> bool:
    if not record.checked or (isinstance(error, DifferentiationError) and not _arose_in_numpy(error)):
        return False
    return record.entries or record.aliased or "namespaces" in str(error)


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
    fix = f"Call its mirror, {mirror}, or wrap your function in chainrules.adapt, which substitutes it."
    if any(frame.f_code is Adapted.__call__.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)):
        fix = (
            f"adapt is in use, but can't substitute the mirror here, as in a subclass that has none. Call {mirror} "
            "yourself, or mark a function around this call with @chainrules.primitive, and give that a rule."
        )
    named = LeftNumPyError(
        f"SciPy's own {mirror.removeprefix('chainrules.')} can't be traced, at {_called_at(error)}.\n{fix}"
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
        return numbers_in((f.f if isinstance(f, Repeat) else f)(*copies(xs, traced=False)))
    except Exception as error:
        if isinstance(error, REFUSALS) or _is_compiled_refusal(error):
            return None
        raise
