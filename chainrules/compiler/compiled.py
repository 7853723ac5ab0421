"""A compiled function: which recording serves a call, when to make another, and when to run uncompiled."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NamedTuple

from ..core.dispatch.registry import registry_in_force, version
from ..core.errors import name_of
from ..core.values.aliases import Arguments, Keywords
from ..tracing.debugging import is_debugging
from ..tracing.running import running_traces
from .errors import TooLongError, Unrecordable
from .recording.record import record
from .replay import numpy_calls
from .signature import NotPlain, describe

MAX_SIGNATURES = 32
MAX_RECORDINGS = 8
"""For one signature. They differ in the branches that the function took."""
_CALLS_PER_RECORDING = 50
_SIGNATURES_CHANGE = "the shapes, integers or objects among its arguments keep changing"
_READS_CHANGE = "the variables, arrays or rules that it reads keep changing. Pass such values as arguments"


class Replay(NamedTuple):
    run: Callable[..., Any]
    holds: Callable[[], bool]
    """Whether all that the function reads from outside is unchanged."""
    version: int
    """Of the registered rules."""


class Budget:
    """A token bucket. A recording costs as much as many plain calls, so after the first `burst` they are rationed."""

    def __init__(self, burst: int) -> None:
        self.burst, self.left, self.calls = burst, float(burst), 0

    def take(self, calls: int) -> bool:
        """Spend a token if there is one. `calls` counts all calls so far, which refill the bucket."""
        self.left = min(self.burst, self.left + (calls - self.calls) / _CALLS_PER_RECORDING)
        self.calls = calls
        allowed = self.left >= 1
        self.left -= allowed
        return allowed


class Entry:
    """What is kept for one signature. `replays` is replaced, never changed, so that threads can read it freely."""

    def __init__(self) -> None:
        self.replays: tuple[Replay, ...] = ()
        self.budget = Budget(MAX_RECORDINGS)
        self.recording = False
        """Whether a thread is recording for it now."""
        self.last_used = 0
        self.reason = ""
        """Why the last call was not replayed, for the warning."""


class Compiled:
    """What `compile` returns. It keeps `f`'s signature, binds as a method, and pickles if `f` does."""

    # Slots keep the cache out of `__dict__`, which a decorator such as functools.wraps would copy.
    __slots__ = ("__dict__", "__weakref__", "_budget", "_calls", "_entries", "_lock", "_warned")
    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise TypeError(f"compile takes a function, not a {type(f).__name__}.")
        functools.update_wrapper(self, f, updated=())
        self._entries: dict[Any, Entry] = {}
        self._budget = Budget(4 * MAX_SIGNATURES)
        self._calls, self._warned = 0, False
        self._lock = threading.Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        traces = running_traces()
        # `debug()` and an outer recording, which is a trace with no direction, must see each operation.
        if is_debugging() or (traces and any(trace.records for trace in traces)):
            return self.__wrapped__(*args, **kwargs)
        parts: list[Any] = [(registry_in_force(), bool(traces))]  # the function can ask `is_differentiating()`
        inputs: list[Any] = []
        try:
            describe(args, parts, inputs)
            if kwargs:
                parts.append(...)
                describe((kwargs,), parts, inputs)
        except NotPlain:
            return self.__wrapped__(*args, **kwargs)
        key = tuple(parts)
        self._calls += 1
        entry = self._entries.get(key)
        if entry is not None:
            entry.last_used, rules = self._calls, version()
            for replay in entry.replays:
                if replay.version == rules and replay.holds():
                    try:
                        return replay.run(*inputs)
                    except Exception:  # a guard failed, or an operation raised an error that the function may catch
                        continue
        return self._record(key, args, kwargs)

    def _record(self, key: tuple[Any, ...], args: Arguments, kwargs: Keywords) -> Any:
        entry = self._entry_for(key)
        if entry is None:
            return self._run_uncompiled(_SIGNATURES_CHANGE, args, kwargs)
        with self._lock:
            busy = entry.recording
            allowed = not busy and entry.budget.take(self._calls)
            entry.recording |= allowed
        if busy:  # the other thread's recording will probably serve later calls like this one
            return self.__wrapped__(*args, **kwargs)
        if not allowed:
            entry.replays = entry.replays[:1]  # trying them all each time would be slower than the function
            return self._run_uncompiled(entry.reason, args, kwargs)
        try:
            build = _backend()  # first, since imports can change the choice of rules
            with _gc_paused():
                return self._add_replay(entry, build, key, args, kwargs)
        except Unrecordable as error:
            entry.reason = str(error)
            entry.budget.left /= 4  # it is likely to fail again
        except TooLongError:
            entry.budget.left += 1  # so that each call raises it
            raise
        finally:
            entry.recording = False
        return self._run_uncompiled(entry.reason, args, kwargs)

    def _add_replay(self, entry: Entry, build: Any, key: tuple[Any, ...], args: Arguments, kwargs: Keywords) -> Any:
        rules = version()
        recording = record(self.__wrapped__, args, kwargs, key[1:])
        if recording.flaw is not None:  # perhaps only this once, as when the first call fills a cache
            entry.reason = recording.flaw
            entry.budget.left /= 2
            return recording.value
        valid = [replay for replay in entry.replays if replay.version == rules and replay.holds()]
        entry.reason = _values_change(recording.last_guard) if valid else _READS_CHANGE
        replay = Replay(build(recording.graph, recording.result), recording.watch.holds, rules)
        entry.replays = (replay, *valid)[:MAX_RECORDINGS]
        return recording.value

    def _entry_for(self, key: tuple[Any, ...]) -> Entry | None:
        """None if there is none, and too many have been made lately. A new one evicts the least recently used."""
        with self._lock:
            if key not in self._entries:
                if not self._budget.take(self._calls):
                    return None
                if len(self._entries) >= MAX_SIGNATURES:
                    del self._entries[min(self._entries.items(), key=lambda item: item[1].last_used)[0]]
                self._entries[key] = Entry()
            self._entries[key].last_used = self._calls
            return self._entries[key]

    def _run_uncompiled(self, reason: str, args: Arguments, kwargs: Keywords) -> Any:
        y = self.__wrapped__(*args, **kwargs)  # first, so that there is no warning if it raises
        if reason and not self._warned and not running_traces():
            self._warned = True
            warnings.warn(f"{name_of(self.__wrapped__)} runs uncompiled, because {reason}.", stacklevel=4)
        return y

    def __get__(self, instance: Any, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self.__qualname__ if _is_global(self) else (Compiled, (self.__wrapped__,))  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"<compiled {name_of(self.__wrapped__)}>"


def _values_change(guard: str | None) -> str:
    where = f", as at {guard}" if guard else ""
    return (
        f"it needs the actual values of its arguments{where}, and they keep changing. Use np.where for branches and "
        "masks, NumPy's functions for math's, and np.stack for np.array([a, b])"
    )


@contextlib.contextmanager
def _gc_paused() -> Iterator[None]:
    """A graph is many small objects that all stay alive. Searching them for cycles would take a third of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _is_global(f: Any) -> bool:
    """Whether `f` is found under its own name, as it is when `compile` was used as a decorator."""
    found: Any = sys.modules.get(f.__module__)
    for name in getattr(f, "__qualname__", "?").split("."):
        found = getattr(found, name, None)
    return found is f


@functools.cache
def has_native_code() -> bool:
    try:
        from .native import jit  # noqa: F401
    except (ImportError, OSError) as error:
        warnings.warn(
            f"chainrules.compile runs generated NumPy calls, since llvmlite can't be used ({error}). For native code, "
            "which is many times faster on small arrays: pip install 'chainrules[fast]'.",
            stacklevel=5,
        )
        return False
    return True


def _backend() -> Callable[..., Any]:
    if has_native_code():
        from .native.program import build  # it needs llvmlite

        return build
    return numpy_calls.build
