"""Remembering variables, containers and arrays, and testing exactly and quickly whether they have changed."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Callable, Collection, MappingView
from types import CellType

import numpy as np

from ...core.dispatch.interception import traced_in
from ...core.values.aliases import NDArray, Value
from ..errors import Unrecordable
from ..graph import same_bits

Getter = Callable[[Value, Value, object], Value]
"""`get(owner, key, default)`."""
MAX_BYTES = 1 << 30
ABSENT = object()
_BUILT_IN = ("cell_contents", "__code__", "__defaults__", "__kwdefaults__", "__dict__", "__class__")
_COMPARED_BY_VALUE = (float, int, complex, str, np.float64, np.float32, np.int64)


def _unchanged(now: object, then: object) -> bool:
    return now is then or (type(now) is type(then) and type(now) in _COMPARED_BY_VALUE and same_bits(now, then))


def _cell_contents(cell: CellType, _: Value, default: object) -> Value:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return default


def _stored_attribute(owner: Value, name: str, default: object) -> Value:
    """`getattr`, without the class's own `__getattr__` or `__getattribute__`."""
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return default


def _only_extended(now: list[Value], then: list[Value]) -> bool:
    return len(now) >= len(then) and all(map(_unchanged, now, then)) and not traced_in(now[len(then) :])


class Snapshot:
    """Each `keep_` method remembers one piece of state, and returns the objects that it holds."""

    def __init__(self) -> None:
        self.arrays: list[NDArray] = []
        self._variables: list[tuple[Getter, Value, Value, Value]] = []
        """`(get, owner, key, value)`, where `get(owner, key, ABSENT)` gave `value`."""
        self._tests: list[Callable[[], bool]] = []
        self._lenient: dict[object, Callable[[], bool]] = {}
        """For some of the tests, a version that allows a cache to be filled."""
        self._bytes = 0

    def holds(self) -> bool:
        """Whether nothing has changed. It runs before every replay."""
        for get, owner, key, value in self._variables:
            if get(owner, key, ABSENT) is not value and not _unchanged(get(owner, key, ABSENT), value):
                return False
        for test in self._tests:  # noqa: SIM110  (a generator would double the time)
            if not test():
                return False
        return True

    def tests(self, refer: Callable[[object], str]) -> list[str]:
        """Python expressions, all of which are true only if it `holds`. They may also raise if it doesn't."""
        found = []
        for get, owner, key, value in self._variables:
            if get is getattr and key in _BUILT_IN and value is not ABSENT:
                found.append(f"{refer(owner)}.{key} is {refer(value)}")
            elif type(owner) is dict and type(key) is str:
                held = (
                    f"{refer(key)} not in {refer(owner)}"
                    if value is ABSENT
                    else f"{refer(owner)}[{refer(key)}] is {refer(value)}"
                )
                found.append(held)
            else:
                found.append(f"{refer(get)}({refer(owner)}, {refer(key)}, {refer(ABSENT)}) is {refer(value)}")
        return found + [f"{refer(test)}()" for test in self._tests]

    def only_caches_filled(self) -> bool:
        """Whether nothing has changed, except that plain values were put where there was nothing, or None."""
        for get, owner, key, value in self._variables:
            now = get(owner, key, ABSENT)
            if not _unchanged(now, value) and not ((value is ABSENT or value is None) and not traced_in((now,))):
                return False
        return all(self._lenient.get(test, test)() for test in self._tests)

    def _keep(self, get: Getter, owner: Value, key: Value) -> Value:
        value = get(owner, key, ABSENT)
        self._variables.append((get, owner, key, value))
        return value

    def keep_entry(self, namespace: Value, name: str) -> Value:
        return self._keep(dict.get if isinstance(namespace, dict) else type(namespace).get, namespace, name)

    def keep_attribute(self, owner: Value, name: str) -> Value:
        """For a slot or a built-in attribute, which no Python code computes."""
        plain = type(owner).__getattribute__ is object.__getattribute__ and not hasattr(type(owner), "__getattr__")
        return self._keep(getattr if plain or type(owner).__module__ == "builtins" else _stored_attribute, owner, name)

    def keep_cell(self, cell: CellType) -> Value:
        if _cell_contents(cell, None, ABSENT) is ABSENT:
            return self._keep(_cell_contents, cell, None)
        return self.keep_attribute(cell, "cell_contents")

    def keep_items(self, items: Collection[Value]) -> list[Value]:
        """For a list, a set, or a live view of a dict."""
        known = list(items)

        def test() -> bool:
            if len(items) != len(known):
                return False
            return all(map(operator.is_, items, known)) or all(map(_unchanged, items, known))

        self._tests.append(test if known else lambda: not items)
        if isinstance(items, MappingView):
            self._lenient[self._tests[-1]] = lambda: _only_extended(list(items), known)
        return known

    def keep_array(self, x: NDArray) -> None:
        self._bytes += x.nbytes
        if self._bytes > MAX_BYTES:
            raise Unrecordable(f"it reads over {MAX_BYTES >> 30} GiB of arrays that aren't arguments. Pass them in")
        self.arrays.append(x)
        shape, dtype, plain = x.shape, x.dtype, np.ndarray.view(x, np.ndarray)
        rows: Value = plain.T if plain.flags.f_contiguous else plain
        known = rows.tobytes()
        if rows.flags.c_contiguous and dtype.kind in "fciub":  # startswith compares the two buffers in place
            self._tests.append(lambda: x.shape == shape and x.dtype is dtype and known.startswith(rows))
        else:
            self._tests.append(lambda: x.shape == shape and x.dtype is dtype and known == rows.tobytes())

    def keep_cache(self, cached: Value) -> None:
        """For a function under `functools.lru_cache`."""
        self.keep_answer(lambda: cached.cache_info().misses)
        self._lenient[self._tests[-1]] = lambda: True

    def keep_answer(self, ask: Callable[[], object]) -> None:
        known = ask()
        self._tests.append(lambda: ask() == known)

    def keep_pickle(self, x: Value) -> None:
        """For an object whose state is not in its attributes."""
        try:
            known = pickle.dumps(x)
        except Exception as error:
            raise Unrecordable(
                f"it uses a {type(x).__name__}, whose state can't be read. Pass in the numbers that it holds"
            ) from error
        self._tests.append(lambda: pickle.dumps(x) == known)
