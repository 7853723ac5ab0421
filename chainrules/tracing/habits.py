"""What a function's code does that no tracer is told of: `a is b`, `type(x)`, writes, and broad `except`s.

Most functions do none of it, and pay only for a look-up. `foreign.unseen` watches the runs of the others.
"""

from __future__ import annotations

import functools
import itertools
import operator
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.errors import DifferentiationError
from ..core.values.aliases import Function
from ..core.values.caching import holding_classes
from .callers import Note, UnwatchedError, watching_errors
from .instructions import PANDAS_TESTS, habits_in
from .reach import GENERATORS, Reach, Variable, is_installed, is_read

R = TypeVar("R")
_NUMERIC = (np.ndarray, float, complex, np.float64, np.float32, np.complex128)
_NUMERIC_NAMES = {"numpy", "__module__", "ScalarType", "sctypeDict", *(cls.__name__ for cls in _NUMERIC)}
_AS_FOR_PLAIN_VALUES = re.compile("iterable|callable|subscriptable|unhashable|integer|unsupported operand|mapping")
_IDENTITY_TESTS = {"is_", "is_not", "shares_memory", "may_share_memory"}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "__getattribute__", "getmembers"}
_THREADS = {"Thread", "ThreadPool", "ThreadPoolExecutor", "Parallel"}
_JOBS, _JOBS_ERRORS = {"submit", "apply_async"}, {"exception", "successful", "return_exceptions"}
_WATCHED_FOR = ("compares_identity", "catches", "tests_type")
_UNFOLLOWED = re.compile("__(?!init|call|new)[a-z]+__")
_DATA = (ATOMS | {np.ndarray, ModuleType}) - {type}
_CONTAINERS = {list, tuple, dict}
_all_data, _contents = _DATA.issuperset, operator.attrgetter("cell_contents")


class Habits(NamedTuple):
    compares_identity: bool
    writes: bool
    catches: bool
    tests_type: bool
    eludes_adapt: bool
    """Whether such a test may be made in a call that `adapt` doesn't follow."""
    ignores_workers: bool
    """Whether it may run code in a thread, and never ask for that thread's error."""
    awaits_modules: bool
    """Whether it may import code that could not be read yet."""


NO_HABITS = Habits(*[False] * len(Habits._fields))


class Reading(NamedTuple):
    """What holds for all calls with the same `_origins`, until one of the `bindings` changes."""

    habits: Habits | None
    """None if it has none."""
    data: list[Variable]
    """The variables through which the code may reach an argument."""
    bindings: list[tuple[Any, str, object]]
    """The user's variables that hold code or None, each with its `_origin`."""
    holders: list[Variable]
    held: list[object]
    """The user's variables that may hold code inside, such as a table of functions, and its `_origins`."""
    origins: list[object]
    draws: bool
    """Whether it can reach a random generator."""
    names: set[str] | None
    """The attributes that it may read. None for all."""


_READINGS: dict[object, Reading] = {}
holding_classes.append(_READINGS.clear)


def reading_of(f: Function, given: Sequence[object]) -> Reading:
    """The reading of the code that `f` can reach when it is `given` these arguments."""
    try:
        simple = type(f) is FunctionType and _all_data(map(type, (*given, *map(_contents, f.__closure__ or ()))))
    except ValueError:  # a variable is not assigned yet
        simple = False
    origins: list[object] = [f.__code__] if simple else _origins([f] if _all_data(map(type, given)) else [f, *given])
    reading = _READINGS.get(key := id(origins[0]) if len(origins) == 1 else tuple(map(id, origins)))
    if reading is not None:
        for space, name, origin in reading.bindings:
            if (x.__code__ if type(x := space.get(name)) is FunctionType else type(x)) is not origin is not x:
                break
        else:
            if not reading.holders or _held_in(reading.holders, reading.names) == reading.held:
                return reading
    if len(_READINGS) > 4096:
        _READINGS.clear()
    reading = _READINGS[key] = _read(Reach((f, *given)), origins)
    return reading


def _origin(x: object) -> object:
    return x.__code__ if type(x) is FunctionType else x if issubclass(type(x), (type, Primitive)) else type(x)


def _held_in(holders: list[Variable], names: set[str] | None) -> list[object]:
    return _origins([space.get(name) for space, name in holders], names)


def _origins(pending: list[Any], names: set[str] | None = None) -> list[object]:
    """The codes and classes of these objects, and of what they wrap, capture or hold. Each call pays for it.

    With `names`, only those attributes are followed.
    """
    found: list[object] = []
    for x in pending:
        if (cls := type(x)) in _DATA:
            continue
        if cls is FunctionType:
            found.append(x.__code__)
            if not (cells := x.__closure__):
                continue
            try:
                parts: Any = [*map(_contents, cells)]
            except ValueError:  # one is not assigned yet
                parts = [cell.cell_contents for cell in cells if cell != CellType()]
        elif cls in _CONTAINERS:
            parts = [*itertools.islice(x.values(), 8)] if cls is dict else x[:8]
            if len(x) > 8 and any(map(_is_routine, parts)):  # a table of functions, and no log, data or layers
                parts = [*itertools.islice(x.values(), 200)] if cls is dict else x[:200]
        elif cls is MethodType:
            parts = x.__func__, x.__self__
        elif cls is functools.partial:
            parts = x.func, x.args, x.keywords
        else:
            found.append(x if cls is type else cls)
            state = {} if cls in weakref.ProxyTypes else getattr(x, "__dict__", {})
            if not is_read(cls):
                parts = (state.get("__wrapped__"),)
            else:
                parts = state.values() if names is None else [*map(state.get, filter(names.__contains__, [*state]))]
        if not _all_data(map(type, parts)) and len(pending) < 200:
            pending += parts
    return found


def _is_routine(x: object) -> bool:
    return callable(x) and not is_read(type(x))


def _read(reach: Reach, origins: list[object]) -> Reading:
    variables = [(space, name, space.get(name)) for space, name in reach.variables()]
    numeric = _NUMERIC_NAMES | {name for _, name, x in variables if _holds_numeric_class(x)}
    found = list(map(habits_in, reach.codes))
    compared = set().union(*(code.compared for code in found))
    pandas = "pandas" in map(_package_of, reach.objects.values())
    testing = [
        code.co_name
        for code, its in zip(reach.codes, found)
        if numeric & its.beside_type or (pandas and not PANDAS_TESTS.isdisjoint(code.co_names + code.co_freevars))
    ]
    habits = Habits(
        None in compared or bool(compared & reach.array_names or _IDENTITY_TESTS & reach.names),
        any(code.writes for code in found),
        any(code.catches for code in found) or bool(_JOBS & reach.names and _JOBS_ERRORS & reach.names),
        bool(testing),
        bool(testing) and bool(_THREADS & reach.names or any(map(_UNFOLLOWED.fullmatch, testing)) or _has_pool(reach)),
        "Thread" in reach.names or bool(_JOBS & reach.names and "result" not in reach.names),
        bool(reach.awaited),
    )
    data = [(space, name) for space, name, x in variables if _may_hold_data(x, _is_users(space))]
    own = [(space, name, x) for space, name, x in variables if _is_users(space) and _may_be_rebound(name, x)]
    bindings = [(space, name, _origin(x)) for space, name, x in own if type(x) not in _CONTAINERS]
    bindings += [(sys.modules, name, NoneType) for name in reach.awaited]
    holders = [(space, name) for space, name, x in own if _may_hold_code(x)]
    draws = "random" in reach.names or any(issubclass(type(x), GENERATORS) for x in reach.objects.values())
    names = None if reach.any_member or _ANY_ATTRIBUTE & reach.names else reach.names
    return Reading(
        habits if any(habits) else None, data, bindings, holders, _held_in(holders, names), origins, draws, names
    )


def _package_of(x: Any) -> str:
    named = x.__name__ if type(x) is ModuleType else x.__module__ if hasattr(type(x), "__code__") else ""
    return str(named).partition(".")[0]


def _has_pool(reach: Reach) -> bool:
    return any(str(type(x).__module__).startswith(("concurrent.", "multiprocessing.")) for x in reach.objects.values())


def _is_users(space: Any) -> bool:
    """Whether the namespace of a module or a class is one that is not installed."""
    module = space if type(space) is dict else getattr(sys.modules.get(space.get("__module__")), "__dict__", {})
    return not is_installed(module.get("__file__") or "")


def _may_be_rebound(name: str, x: object) -> bool:
    """Whether the variable holds code, or is waiting for some. Each costs a look at every call."""
    is_special = name[:2] == "__" and name != "__call__"
    return not is_special and (x is None or type(x) not in _DATA)


def _may_hold_code(x: Any) -> bool:
    if type(x) in _CONTAINERS:  # one that holds only data is taken to stay so
        first = itertools.islice(x.values() if type(x) is dict else x, 8)
        return not x or NoneType in map(type, first) or bool(_origins([x]))
    return not issubclass(type(x), (type, Primitive)) and (len(_origins([x])) > 1 or is_read(type(x)))


def _may_hold_data(x: object, users: bool) -> bool:
    """It is searched at each call, so in an installed package only what holds an array now is."""
    if not users:
        return type(x) is not FunctionType and np.ndarray in map(type, Reach((x,), code=False).objects.values())
    if type(x) is FunctionType:
        return bool(x.__closure__) or not ATOMS.issuperset(map(type, x.__defaults__ or ()))
    return not issubclass(type(x), (type, ModuleType, str, property))


def _holds_numeric_class(x: Any) -> bool:
    parts = itertools.islice(x, 100) if type(x) in (tuple, list, set, frozenset, dict) else (x,)
    return any(part is cls for part in parts for cls in _NUMERIC)


def has_gained(habits: Habits, f: Function, given: Sequence[object]) -> bool:
    """Whether a run of `f` has imported code that it should have been watched for."""
    now = habits.awaits_modules and reading_of(f, given).habits
    return bool(now) and any(getattr(now, name) > getattr(habits, name) for name in _WATCHED_FOR)


def catching_watched(habits: Habits, caught: list[BaseException], run: Callable[[], R]) -> R:
    """`run()`. Adds to `caught` those of Python's own errors about tracers that are, or may have been, caught in it."""
    here, in_workers = habits.catches, habits.ignores_workers
    return noting_refusals(caught.append, run, "Traced|Batched", here, in_workers) if here or in_workers else run()


def noting_refusals(note: Note, run: Callable[[], R], tracers: str, here: bool = True, in_workers: bool = False) -> R:
    """`watching_errors`, for those in which Python refuses an object whose class matches `tracers`."""

    def sift(error: BaseException) -> None:
        if isinstance(error, (DifferentiationError, AttributeError, StopIteration)):
            return  # a tracer lacks only what its value lacks
        named = re.search(tracers, str(error)) and not _AS_FOR_PLAIN_VALUES.search(str(error))
        if named or type(error) is UnwatchedError:
            note(error)

    return watching_errors(sift, run, here, in_workers)
