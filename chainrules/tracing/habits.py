"""What a function's code does that no tracer is told of: `a is b`, `type(x)`, writes, and broad `except`s.

Most functions do none of it, and pay only for a look-up. `foreign.unseen` watches the runs of the others.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from ..core.errors import DifferentiationError
from ..core.values.aliases import Function
from .callers import Step, steps_of, watching_errors
from .reach import Reach, is_library

_BROAD = {"Exception", "BaseException", "TypeError", "AttributeError", "ValueError", "BufferError", "suppress"}
_WRITERS = {"append", "pop", "update", "insert", "extend", "clear", "setattr", "fill", "sort", "copyto"}
_NUMERIC = {"ndarray", "float", "complex", "float64", "float32", "complex128"}
_AS_FOR_PLAIN_VALUES = re.compile("iterable|callable|subscriptable|unhashable|integer|unsupported operand|mapping")
_IDENTITY_TESTS = {"is_", "is_not", "shares_memory", "may_share_memory"}


@dataclasses.dataclass
class Habits:
    compares_identity: bool
    writes: bool
    catches: bool
    tests_type: bool
    ran_cleanly: bool = False
    """Whether a watched run has caught no error about a tracer."""


@contextlib.contextmanager
def catching_watched(habits: Sequence[Habits], caught: list[BaseException]) -> Iterator[None]:
    """Add to `caught` those of Python's own errors about tracers that are caught in the block.

    Watching slows Python down, so it stops once a run of this code has had none.
    """
    unproven = [h for h in habits if h.catches and not h.ran_cleanly]
    with contextlib.ExitStack() as stack:
        raised = stack.enter_context(watching_errors()) if unproven else []
        yield
    caught += filter(_is_about_a_tracer, raised)
    for h in unproven:
        h.ran_cleanly = not caught


def _is_about_a_tracer(error: BaseException) -> bool:
    if isinstance(error, (DifferentiationError, AttributeError)):  # a tracer lacks only what its value lacks
        return False
    return bool(re.search("Traced|Batched", str(error))) and not _AS_FOR_PLAIN_VALUES.search(str(error))


class Known(NamedTuple):
    """What holds for all the functions of one code object, or all the callables of one class."""

    habits: tuple[Habits, ...]
    inner: tuple[Callable[[Any], Any], ...]
    """Getters for the functions that it wraps, which differ from one to the next."""
    origin: object


KNOWN: dict[int, Known] = {}
"""By the id of the origin."""


def learn(f: Function, origin: Any, roots: tuple[object, ...]) -> Known:
    """Read the code that `f`, whose call `roots` describe, can reach now."""
    code = origin if isinstance(origin, CodeType) else getattr(type(f).__call__, "__code__", None)
    habits = []
    if code is not None and not is_library(code.co_filename):
        reach = Reach((*roots, f))
        found = list(map(_habits_in, reach.codes))
        compared = set().union(*(names for names, _ in found))
        identity = None in compared or bool(compared & reach.array_names or _IDENTITY_TESTS & reach.names)
        flags = identity, *map(any, zip(*(others for _, others in found)))
        habits = [Habits(*flags)] if any(flags) else []
    getters: list[Any] = [_wrapped]
    if isinstance(origin, CodeType) and hasattr(f, "__closure__"):
        getters = [functools.partial(_captured, i) for i in range(len(origin.co_freevars))]
    if len(KNOWN) > 4096:
        KNOWN.clear()
    known = KNOWN[id(origin)] = Known(tuple(habits), tuple(get for get in getters if callable(get(f))), origin)
    return known


def _captured(position: int, f: Any) -> object:
    try:
        return f.__closure__[position].cell_contents
    except ValueError:  # not assigned yet
        return None


def _wrapped(f: Any) -> object:
    return f.func if isinstance(f, functools.partial) else getattr(f, "__wrapped__", None)


@functools.lru_cache(maxsize=4096)
def _habits_in(code: CodeType) -> tuple[set[str | None], tuple[bool, bool, bool]]:
    """The names that are compared by identity, with None for a variable; and the other `Habits`."""
    steps = steps_of(code)
    kinds = [kind for kind, _ in steps]
    compared: set[str | None] = {None} if ("LOAD_GLOBAL", "id") in steps else set()
    writes = not _WRITERS.isdisjoint(code.co_names)
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for before, (kind, name) in itertools.pairwise(steps):
        if kind == "IS_OP" and "CONST" not in before[0]:
            compared.add(before[1] if before[0] in ("LOAD_GLOBAL", "LOAD_ATTR") else None)
        elif kind.startswith("STORE"):
            is_given = "FAST" not in kind or name.partition(",")[0] in arguments
            writes |= kind.endswith(("SUBSCR", "SLICE", "ATTR")) or (is_given and _is_in_place(before))
    handlers = sum(kind == "WITH_EXCEPT_START" or "EXC_MATCH" in kind for kind in kinds)
    bare = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(kinds) or kinds.count("SETUP_FINALLY") > handlers
    catches = bare or bool(handlers and _BROAD.intersection(code.co_names))
    tests_type = ("LOAD_GLOBAL", "type") in steps and not _NUMERIC.isdisjoint(code.co_names)
    return compared, (writes, catches, tests_type and not {"IS_OP", "COMPARE_OP", "CONTAINS_OP"}.isdisjoint(kinds))


def _is_in_place(step: Step) -> bool:
    return step[0].startswith("INPLACE") or (step[0] == "BINARY_OP" and step[1].endswith("="))
