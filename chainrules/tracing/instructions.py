"""The `habits` that the instructions of one code object show."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import NamedTuple

from .callers import Step, steps_of
from .reach import is_installed

_BROAD = {"TypeError", "ValueError", "BufferError", "ArgumentError"}
_WRITERS = {"append", "pop", "update", "insert", "extend", "clear", "setattr", "fill", "sort", "copyto"}
_IN_PLACE = re.compile("(out|output|at|place|partition|shuffle)$|put|fill|overwrite|inplace|nan_to_num|__set")
_FETCHING = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "BINARY_S", "FOR_ITER", "UNPACK", "STORE_FAST")
ARRAY_MARKS = {"__array_interface__", "__array_struct__", "__array_wrap__", "__array_finalize__", "__buffer__"}
_SPECIAL = {"__iter__", "__getitem__", "__array__", *ARRAY_MARKS}
"""A tracer can't answer `hasattr` for these as its value does, nor hide `__len__` from `Sized`."""
_CLASS_TESTS = {"isinstance", "issubclass", "issubdtype", "result_type", "promote_types", "can_cast", "isdtype"}
_NUMPY = {"np", "numpy", "dtype", "astype"}
PANDAS_TESTS = {"is_scalar", "is_float", "is_complex", "is_number", "is_list_like", "is_array_like", "is_hashable"}
"""These see a tracer's true class."""


class InCode(NamedTuple):
    compared: set[str | None]
    """The names that are compared by identity, with None for a local variable."""
    writes: bool
    catches: bool
    beside_type: set[str]
    """If it uses `type(x)`: the names and strings that it may compare that with."""
    globals: set[str]
    """The global names that it reads."""
    stored: set[str]
    """The globals, captured variables and attributes that it assigns."""
    may_write: bool
    """Like `writes`, with the updates of all local variables, and what `__init__` may write."""


@functools.lru_cache(maxsize=4096)
def habits_in(code: CodeType) -> InCode:
    steps = steps_of(code)
    compared: set[str | None] = set()
    if ("LOAD_GLOBAL", "id") in steps and not is_installed(code.co_filename):  # a library's is the key of a cache
        compared.add(None)
    keywords = (name for names in code.co_consts if type(names) is tuple for name in names if type(name) is str)
    names = {*set(code.co_names) - {"out", "output"}, *keywords}  # as attributes, those are layers and results
    writes = not _WRITERS.isdisjoint(code.co_names) or any(map(_IN_PLACE.match, names))
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given = {*arguments, *_other_names(steps)}
    for before, (kind, name) in itertools.pairwise(steps):
        if kind == "IS_OP" and "CONST" not in before[0]:
            compared.add(before[1] if before[0] in ("LOAD_GLOBAL", "LOAD_ATTR") else None)
        elif kind.startswith("STORE"):
            is_given = "FAST" not in kind or name.partition(",")[0] in given
            writes |= kind.endswith(("SUBSCR", "SLICE", "ATTR")) or (is_given and _is_in_place(before))
    if (code.co_name, code.co_filename) == ("__eq__", "<string>"):  # a dataclass's only takes a short cut with `is`
        compared.discard(None)
    writes = writes and code.co_name not in ("__init__", "__annotate__")
    read = {name for kind, name in steps if kind in ("LOAD_GLOBAL", "LOAD_NAME")}
    stored = {name for kind, name in steps if kind in ("STORE_GLOBAL", "STORE_ATTR") and code.co_name != "__init__"}
    stored |= {name for kind, name in steps if kind == "STORE_DEREF" and name in code.co_freevars}
    may_write = writes or any(map(_is_in_place, steps)) or any(_IN_PLACE.match(x) or x[:3] == "set" for x in names)
    return InCode(compared, writes, _catches(steps), _beside_type(code, steps), read, stored, may_write)


def _other_names(steps: list[Step]) -> Iterator[str]:
    """The local variables that are assigned what exists already: a variable, an attribute or an item."""
    for (source, operator), (kind, name) in itertools.pairwise(steps):
        if kind.startswith("STORE_FAST") and (
            source.startswith(_FETCHING) or (source, operator) == ("BINARY_OP", "[]")
        ):
            yield from name.split(", ")


def _is_in_place(step: Step) -> bool:
    return step[0].startswith("INPLACE") or (step[0] == "BINARY_OP" and step[1].endswith("="))


def _catches(steps: list[Step]) -> bool:
    """Whether a handler could take the error by which compiled code refuses a tracer."""
    kinds = [kind for kind, _ in steps]
    handlers = sum(kind == "WITH_EXCEPT_START" or "EXC_MATCH" in kind for kind in kinds)
    if ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(kinds) or kinds.count("SETUP_FINALLY") > handlers:
        return True  # a bare `except:`
    for i, (kind, name) in enumerate(steps):
        if name == "suppress":
            listed = _loads(steps[i + 1 :])
        else:
            listed = _loads(reversed(steps[:i]))[::-1] if "EXC_MATCH" in kind or kind == "CHECK_EG_MATCH" else []
        for (_, cls), (after, _) in itertools.pairwise([*listed, ("", "")]):
            if after != "LOAD_ATTR" and (cls in _BROAD or not cls.endswith(("Error", "Warning", "Iteration", "rupt"))):
                return True
    return False


def _loads(steps: Iterable[Step]) -> list[Step]:
    run = itertools.takewhile(lambda step: step[0].startswith(("LOAD", "BUILD", "PUSH_NULL")), steps)
    return [step for step in run if step[0].startswith("LOAD")]


def _is_only_the_type(steps: list[Step]) -> bool:
    """Whether these, which begin with `type` and end in a return, give the class or its name, and no instance."""
    kinds = [kind for kind, _ in steps]
    return sum(kind.startswith("CALL") for kind in kinds) == 1 and kinds[-2].startswith(("CALL", "LOAD_ATTR"))


def _is_passed_on(steps: list[Step]) -> bool:
    """Whether these, which begin with `type`, give the class to another call, and don't call it or read its name."""
    kinds = [kind for kind, _ in steps]
    after = next((kinds[i + 1 : i + 3] for i, kind in enumerate(kinds) if kind.startswith("CALL")), [])
    is_last = after[:1] == ["KW_NAMES"] or after in (["LOAD_CONST", "CALL_KW"], ["LOAD_CONST", "CALL_FUNCTION_KW"])
    return is_last or "".join(after).startswith("CALL")


def _beside_type(code: CodeType, steps: list[Step]) -> set[str]:
    """What the statements with a `type(x)` mention, but for error messages. If it is stored, all the code counts."""
    found: set[str] = set()
    start = 0
    for end, (last, _) in enumerate(steps):
        if not last.startswith(("RAISE", "RETURN", "STORE", "POP", "JUMP")):
            continue
        statement, start = [step for step in steps[start : end + 1] if step[0] != "PRECALL"], end + 1
        words = {word for _, text in statement for word in re.findall(r"\w+", text)}
        if ("Sized" in words or ("hasattr" in words and words & _SPECIAL)) and not is_installed(code.co_filename):
            found.add("float")
        uses = [i for i, step in enumerate(statement[:-2]) if step == ("LOAD_GLOBAL", "type")]
        uses = [i for i in uses if statement[i + 1][1] != "self" or not statement[i + 2][0].startswith("CALL")]
        if uses and not last.startswith("RAISE"):
            stored = last.startswith("STORE") and uses[-1] + 4 >= len(statement)
            found |= words.union(code.co_names if stored else ())
            if len(uses) > 1 and any(kind in ("IS_OP", "COMPARE_OP") for kind, _ in statement):  # with another type
                found.add("float")
            returned = last.startswith("RETURN") and _is_only_the_type(statement[uses[-1] :])
            to_numpy = words & _NUMPY and last != "POP_TOP" and any(_is_passed_on(statement[i:]) for i in uses)
            if (returned or to_numpy or words & _CLASS_TESTS) and not is_installed(code.co_filename):
                found.add("float")
    return found
