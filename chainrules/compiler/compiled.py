"""A compiled function: which recording serves a call, when to make another, and when to run uncompiled."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from contextvars import copy_context
from types import MethodType
from typing import Generic, NamedTuple, ParamSpec, TypeVar

from ..core.dispatch.pickling import name_what_is_wrapped, under_its_name
from ..core.dispatch.registry import GLOBAL, registry_in_force, version
from ..core.errors import DifferentiationError, name_of
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..tracing.debugging import is_debugging
from ..tracing.running import running_traces
from . import backends, process, report
from .errors import FAILED, TooLongError, Unrecordable
from .graph import nodes_in
from .recording.record import record
from .shortcut import shortcut
from .signature import Key, NotPlain, Seen, describe, sameness
from .watching import floating_point
from .watching.walk import users_rules
from .watching.watch import Watch

P = ParamSpec("P")
R = TypeVar("R")

MAX_SIGNATURES = 32
MAX_RECORDINGS = 8
"""For one signature. They differ in the branches that the function took."""
_CALLS_PER_RECORDING = 50
_CHEAP, _MISSES_PER_RECORDING = 2000, 100
"""Once a signature's recordings have so many operations, another branch or count of turns is recorded only after so
many plain calls, which take about as long as that recording."""
_NO_SHORTCUT = None, 0
_SIGNATURES_CHANGE = "the shapes, integers or objects among its arguments keep changing"
_READS_CHANGE = "the variables, arrays or rules that it reads keep changing. Pass such values as arguments"


class Replay(NamedTuple):
    run: Function
    watch: Watch
    """All that the function reads from outside."""
    version: int
    """Of the registered rules."""
    sameness: list[int] | None
    """Which arguments must be one object, or one that it watches. None if the function can't tell."""
    shortcut: Function | None
    size: int
    """The number of its operations."""

    def fits(self, inputs: list[Array], seen: dict[int, Seen]) -> bool:
        return self.sameness is None or self.sameness == sameness(_objects(inputs, seen), self.watch.reached)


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
        self.last_used = 0
        self.reason = ""
        """Why the last call was not replayed, for the warning."""
        self.last_guard: str | None = None
        self.misses = 0
        """The calls since the last recording that have taken other branches than all of them."""

    def valid_replays(self) -> list[Replay]:
        return [replay for replay in self.replays if replay.version == version() and replay.watch.holds()]


class Compiled(Generic[P, R]):
    """What `compile` returns. It keeps `f`'s signature, binds as a method, and pickles if `f` does."""

    # Slots keep the cache out of `__dict__`, which a decorator such as functools.wraps would copy.
    __slots__ = ("__dict__", "__weakref__", "_budget", "_calls", "_entries", "_shortcut", "_warned")
    __wrapped__: Function
    __qualname__: str

    def __init__(self, f: Callable[P, R]) -> None:
        if not callable(f):
            raise TypeError(f"compile takes a function, not a {type(f).__name__}.")
        functools.update_wrapper(self, f, updated=())
        self._entries: dict[Key, Entry] = {}
        self._budget = Budget(4 * MAX_SIGNATURES)
        self._calls, self._warned = 0, False
        self._shortcut: tuple[Function | None, int] = _NO_SHORTCUT
        """That of the last replay, and the version of the rules that it is for."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        quick, rules = self._shortcut
        if quick and not kwargs and (not copy_context() or _is_ordinary_context()) and rules == version():
            try:
                if (y := quick(args)) is not FAILED:
                    self._calls += 1
                    return y
            except Exception:  # the way below deals with it
                self._shortcut = _NO_SHORTCUT
        traces = running_traces()
        # `debug()` and an outer recording must see each operation.
        if is_debugging() or (traces and any(trace.records for trace in traces)):
            return self.__wrapped__(*args, **kwargs)
        parts: list[object] = [(registry_in_force(), bool(traces))]  # the function can ask `is_differentiating()`
        inputs: list[Array] = []
        seen: dict[int, Seen] = {}
        try:
            describe(args, parts, inputs, seen)
            if kwargs:
                parts.append(...)
                describe((kwargs,), parts, inputs, seen)
        except NotPlain:
            return self.__wrapped__(*args, **kwargs)
        if floating_point.errors_are_raised():
            return self._run_uncompiled(floating_point.REASON, args, kwargs, stacklevel=3)
        key = tuple(parts)
        self._calls += 1
        entry = self._entries.get(key)
        if entry is not None:
            entry.last_used, rules = self._calls, version()
            for replay in entry.replays:
                if replay.version == rules and replay.watch.holds() and replay.fits(inputs, seen):
                    try:
                        y = replay.run(*inputs)
                    except Exception:  # a guard failed, or an operation raised an error that the function may catch
                        continue
                    if replay.shortcut and len(entry.replays) == 1:
                        self._shortcut = replay.shortcut, rules
                    return y
        return self._record(key, args, kwargs, _objects(inputs, seen))

    def _record(self, key: Key, args: Arguments, kwargs: Keywords, objects: list[object]) -> Value:
        entry = self._entry_for(key)
        if entry is None:
            return self._run_uncompiled(_SIGNATURES_CHANGE, args, kwargs)
        self._shortcut = _NO_SHORTCUT
        if sum(replay.size for replay in entry.valid_replays()) > _CHEAP and entry.misses < _MISSES_PER_RECORDING:
            entry.misses += 1
            reason = _values_change(entry.last_guard) if entry.misses > MAX_RECORDINGS else ""
            return self._run_uncompiled(reason, args, kwargs)
        with process.LOCK:
            busy = process.is_recording(entry)
            allowed = not busy and entry.budget.take(self._calls)
        if busy:  # the other thread's recording will probably serve later calls like this one
            return self.__wrapped__(*args, **kwargs)
        if not allowed:
            entry.replays = entry.replays[:1]  # trying them all each time would be slower than the function
            return self._run_uncompiled(entry.reason, args, kwargs)
        try:
            backends.has_native_code()  # first, since imports can change the choice of rules
            return process.recording(entry, lambda: self._add_replay(entry, key, args, kwargs, objects))
        except Unrecordable as error:
            entry.reason = str(error)
            entry.budget.left /= 4  # it is likely to fail again
        except (TooLongError, KeyboardInterrupt):
            entry.budget.left += 1  # so that the next call tries again
            raise
        return self._run_uncompiled(entry.reason, args, kwargs)

    def _add_replay(self, entry: Entry, key: Key, args: Arguments, kwargs: Keywords, objects: list[object]) -> Value:
        rules, of_users = version(), users_rules()
        recording = record(self.__wrapped__, args, kwargs, key[1:], objects)
        if (now := version()) != rules and users_rules() == of_users:  # shipped rules load at their first use
            rules = now
        if recording.flaw is not None:  # perhaps only this once, as when the first call fills a cache
            entry.reason = recording.flaw
            entry.budget.left /= 2
            return recording.value
        valid = entry.valid_replays()
        entry.reason = _values_change(recording.last_guard) if valid else _READS_CHANGE
        entry.last_guard, entry.misses = recording.last_guard, 0
        watch, same, run = recording.watch, recording.sameness, backends.build(recording.graph, recording.result)
        ordinary = not kwargs and same is None and key[0] == (GLOBAL, False)
        quick = shortcut(args, watch.snapshot, run) if ordinary else None
        replay = Replay(run, watch, rules, same, quick, len(recording.graph.nodes))
        entry.replays = (replay, *valid)[:MAX_RECORDINGS]
        return recording.value

    def _entry_for(self, key: Key) -> Entry | None:
        """None if there is none, and too many have been made lately. A new one evicts the least recently used."""
        with process.LOCK:
            if key not in self._entries:
                if not self._budget.take(self._calls):
                    return None
                if len(self._entries) >= MAX_SIGNATURES:
                    del self._entries[min(self._entries.items(), key=lambda item: item[1].last_used)[0]]
                self._entries[key] = Entry()
            self._entries[key].last_used = self._calls
            return self._entries[key]

    def _run_uncompiled(self, reason: str, args: Arguments, kwargs: Keywords, stacklevel: int = 4) -> Value:
        y = self.__wrapped__(*args, **kwargs)  # first, so that there is no warning if it raises
        if reason and not self._warned and not running_traces():
            self._warned = True
            warnings.warn(f"{name_of(self.__wrapped__)} runs uncompiled, because {reason}.", stacklevel=stacklevel)
        return y

    def python_calls(self, /, *args: P.args, **kwargs: P.kwargs) -> dict[str, int]:
        """The operations that a replay for these arguments leaves to Python, and how often it runs each.

        It calls the function once. If the function would run uncompiled, it raises an error that says why.
        """
        parts: list[object] = []
        inputs: list[Array] = []
        seen: dict[int, Seen] = {}
        try:
            describe((args, kwargs), parts, inputs, seen)
            recording = record(self.__wrapped__, args, kwargs, tuple(parts), _objects(inputs, seen))
            if recording.flaw is None:
                return report.python_calls(recording.graph, nodes_in(recording.result))
            reason = recording.flaw
        except (NotPlain, Unrecordable) as error:
            reason = str(error) or "its arguments are not NumPy's own arrays"
        raise DifferentiationError(f"{name_of(self.__wrapped__)} runs uncompiled, because {reason}.")

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        if under_its_name(self) is self and self.__module__ != "__main__":  # which a worker may lack
            return self.__qualname__
        name_what_is_wrapped(self)
        return Compiled, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"<compiled {name_of(self.__wrapped__)}>"


def _values_change(guard: str | None) -> str:
    where = f", as at {guard}" if guard else ""
    return (
        f"it needs the actual values of its arguments{where}, and they keep changing. Use np.where for branches and "
        "masks, NumPy's functions for math's, and np.stack for np.array([a, b])"
    )


def _is_ordinary_context() -> bool:
    """Whether no trace, scope, `debug()` or strict `np.errstate` is in force. Each sets a context variable."""
    return (
        not (running_traces() or is_debugging() or floating_point.errors_are_raised()) and registry_in_force() is GLOBAL
    )


def _objects(inputs: list[Array], seen: dict[int, Seen]) -> list[object]:
    return inputs + [x for _, x in seen.values()]
