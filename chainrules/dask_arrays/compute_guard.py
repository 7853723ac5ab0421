"""Stopping Dask from computing an array that nobody asked for.

Dask computes an array when NumPy converts it, when Python asks for its truth, and when it lacks a NumPy function. In
each case it first tests whether its `scheduler` setting is set. The guard replaces that setting by a stand-in whose
truth test raises. The setting is global, so in every other respect, and on other threads, the stand-in acts as the
setting that it replaced.
"""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any

from ..core.errors import ArrayKindError
from ..core.values.aliases import Value

_EXPLICIT = {"compute", "persist", "compute_chunk_sizes", "store", "to_zarr", "to_hdf5", "to_npy_stack"}
_FIX = (
    "Apply it to each block of rows with chainrules.blockwise, write it with functions that Dask has, or call "
    ".compute() on the data first if it fits in memory."
)

_lock = threading.Lock()
_guarded_threads: dict[object, int] = {}
"""The thread of each owner of the guard."""


class NotLazyError(ArrayKindError):
    """An operation on a Dask array can't be differentiated without computing the array."""

    def __init__(self, what: str, why: str, fix: str = "") -> None:
        super().__init__(what, why, fix or _FIX)

    def __str__(self) -> str:
        what, why, fix = self.args
        return f"{what} can't stay lazy on a Dask array, at {self._line}: {why}\n{fix}"


def forbid_computing(owner: object) -> None:
    """Make this thread's implicit computations raise, until `allow_computing(owner)`."""
    config = sys.modules["dask"].config
    with _lock:
        _guarded_threads[owner] = threading.get_ident()
        setting = config.get("scheduler", None)
        if not isinstance(setting, _StandIn):
            config.set(scheduler=_stand_in_for(setting))


def allow_computing(owner: object) -> None:
    """End `forbid_computing(owner)`, if it is in force. The last owner puts Dask's setting back."""
    config = sys.modules["dask"].config
    with _lock:
        _guarded_threads.pop(owner, None)
        stand_in = config.get("scheduler", None)
        if not _guarded_threads and isinstance(stand_in, _StandIn):
            if stand_in.setting is None:
                del config.config["scheduler"]
            else:
                config.set(scheduler=stand_in.setting)


class _StandIn:
    setting: Any

    def __bool__(self) -> bool:
        if threading.get_ident() in _guarded_threads.values():
            entry = _entry_into_dask(sys._getframe(1))
            if entry is not None and entry not in _EXPLICIT:
                raise _refusal(entry)
        return bool(self.setting)

    def __reduce__(self) -> Any:  # a new worker process is sent the configuration, and needs the real setting
        return next, (iter([self.setting]),)


class _NameStandIn(_StandIn, str):
    """For a scheduler's name, or for no setting. Dask resolves it as it would the name."""


class _ClientStandIn(_StandIn):
    """For a client, which Dask recognises by the word in its class's name. `persist` must reach the client itself."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.setting, name)


class _FunctionStandIn(_ClientStandIn):
    """For a function or an executor."""

    def __call__(self, *args: Value, **kwargs: Value) -> Any:
        return sys.modules["dask.base"].get_scheduler(scheduler=self.setting)(*args, **kwargs)


def _stand_in_for(setting: Any) -> _StandIn:
    stand_in: _StandIn
    if isinstance(setting, str | None):
        stand_in = _NameStandIn(setting or "")
    else:
        stand_in = _ClientStandIn() if hasattr(setting, "persist") else _FunctionStandIn()
    stand_in.setting = setting
    return stand_in


def _entry_into_dask(frame: FrameType | None) -> str | None:
    """The name of the function through which other code called into Dask, if `frame` is Dask's."""
    entry = None
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("dask", "distributed"):
        entry, frame = frame.f_code.co_name, frame.f_back
    return entry


def _refusal(entry: str) -> NotLazyError:
    if entry in ("__bool__", "__int__", "__float__", "__complex__", "__index__"):
        fix = "Choose with np.where in place of a branch, or ask for the value with .compute()."
        return NotLazyError("a branch on a value, or a conversion to a number,", "it would compute the data.", fix)
    names = {"__array__": "a conversion to a NumPy array", "__array_function__": "a NumPy function that Dask lacks"}
    return NotLazyError(names.get(entry, f"Dask's {entry}"), "it would pull the whole array into memory.")
