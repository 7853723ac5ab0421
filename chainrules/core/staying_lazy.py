"""Keeping Dask from computing while a derivative is being built, and explaining what it can't do lazily.

Dask computes an array whenever NumPy converts it, Python asks for its truth, or it lacks a NumPy function. All of
these ask its configuration for a scheduler, so one stand-in there catches them all.
"""

from __future__ import annotations

import sys
import threading
import traceback
from types import FrameType
from typing import Any

from .errors import DifferentiationError, name_of, user_line
from .interception import ATOMS
from .lazy import has_unknown_size, is_lazy
from .parameters import Arguments
from .trees import search

_ASKED = {"compute", "persist", "compute_chunk_sizes", "store", "to_zarr", "to_hdf5", "to_npy_stack"}
_FIX = (
    "Apply it to each block of rows with chainrules.blockwise, write it with functions that Dask has, or call "
    ".compute() on the data first if it fits in memory."
)

_FAILURES = (TypeError, ValueError, LookupError, AttributeError, AssertionError, NotImplementedError, FutureWarning)

_lock = threading.Lock()
_holds: dict[object, int] = {}
"""The thread of each differentiation that has met a lazy array."""


class NotLazyError(DifferentiationError):
    """An operation on a Dask array can't be differentiated without computing the array."""

    def __init__(self, what: str, why: str, fix: str = _FIX) -> None:
        super().__init__(what, why, fix)
        self.line = user_line()

    def __str__(self) -> str:
        what, why, fix = self.args
        return f"{what} can't stay lazy on a Dask array, at {self.line}: {why}\n{fix}"


def _unasked() -> str | None:
    """The function through which this thread entered Dask, unless it is one whose purpose is to compute."""
    if threading.get_ident() not in _holds.values():
        return None
    frame: FrameType | None = sys._getframe(2)
    entry = None
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("dask", "distributed"):
        entry, frame = frame.f_code.co_name, frame.f_back
    return None if entry in _ASKED else entry


def is_dask_naming() -> bool:
    """Whether the caller runs because Dask is making up a name for a part of a graph."""
    return any(frame.f_globals.get("__name__") == "dask.tokenize" for frame, _ in traceback.walk_stack(sys._getframe()))


class _Refusal:
    """Stands in for the configured scheduler. The setting is global, so every other thread must see through it."""

    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler

    def __bool__(self) -> bool:  # Dask takes a false setting for none
        return bool(self.scheduler) or _unasked() is not None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        entry = _unasked()
        if entry is None:
            schedule = sys.modules["dask.base"].get_scheduler(scheduler=self.scheduler or "threads")
            return schedule(*args, **kwargs)
        if entry in ("__bool__", "__int__", "__float__", "__complex__", "__index__"):
            fix = "Choose with np.where in place of a branch, or ask for the value with .compute()."
            raise NotLazyError("a branch on a value, or a conversion to a number,", "it would compute the data.", fix)
        if entry == "__array__":
            raise NotLazyError("a conversion to a NumPy array", "it would pull the whole array into memory.")
        raise NotLazyError("a NumPy function", "Dask would pull the whole array into memory for it.")

    def __reduce__(self) -> Any:  # a new worker process is sent the configuration
        return next, (iter([self.scheduler]),)


def hold() -> object:
    """Refuse this thread's implicit computations, until the returned token is released."""
    config, token = sys.modules["dask"].config, object()
    with _lock:
        _holds[token] = threading.get_ident()
        scheduler = config.get("scheduler", None)
        if not isinstance(scheduler, _Refusal):
            config.set(scheduler=_Refusal(scheduler))
    return token


def release(token: object) -> None:
    config = sys.modules["dask"].config
    with _lock:
        del _holds[token]
        refusal = config.get("scheduler", None)
        if not _holds and isinstance(refusal, _Refusal):
            config.set(scheduler=refusal.scheduler)
            if refusal.scheduler is None:
                del config.config["scheduler"]


class StayingLazy:
    """A context for part of the derivative of `f`. Whatever Dask would compute, or can't do, is a NotLazyError.

    The errors of code that is not `ours` are left alone. `args` is None for a pullback.
    """

    def __init__(self, f: Any, args: Arguments | None, *, ours: bool) -> None:
        self.f, self.args, self.ours = f, args, ours

    def __enter__(self) -> None:
        self.token = hold()

    def __exit__(self, kind: Any, error: BaseException | None, frames: Any) -> None:
        release(self.token)
        if error is None:
            return
        what = "a derivative" if self.f is None else f"the derivative of {name_of(self.f)}"
        if isinstance(error, NotLazyError):
            error.args = (what, *error.args[1:])  # the outermost call is the one that the user wrote
        elif self.ours and isinstance(error, _FAILURES) and not self._may_be_the_callers(error):
            why = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise NotLazyError(what, f"Dask can't do what it needs ({why[:200]}).") from error

    def _may_be_the_callers(self, error: BaseException) -> bool:
        """A bad shape or index would be an error in NumPy too, unless chunks or unknown lengths are behind it."""
        if isinstance(error, DifferentiationError):
            return True
        if self.args is None or not isinstance(error, (ValueError, IndexError)) or "chunk" in str(error).lower():
            return False
        modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
        if "dask.array.linalg" in modules:  # it takes fewer shapes than NumPy's does
            return False
        return not any(map(has_unknown_size, filter(is_lazy, search(self.args, ATOMS))))
