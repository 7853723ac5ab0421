"""What a function reads besides its arguments, for one that is run later than it was called."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.rule import Rule
from ..core.values.aliases import NDArray, Value
from ..core.values.structs import Fields, state_of, struct_of
from .constants import COPY_LIMIT
from .instructions import habits_in
from .reach import Reach, codes_in, is_installed, is_read
from .templates import as_it_is_now

Place = tuple[int, object]
"""The id of a holder, and a key among its fields."""
_FUNCTIONS: Any = struct_of(FunctionType)
_MOST_HOLDERS = 200
"""The nearest are watched. Beyond those lie data, more than settings."""
_LONGEST = 100
"""Of a longer container, only the length is watched."""
_SIZE, _ENTRIES = object(), object()
_BY_VALUE = (int, float, complex, str, bytes, np.number)


class Surroundings:
    """The globals, captured variables, attributes and items that a `Reach` leads to, as they are now.

    An array of up to `copied` bytes is kept whole, and of a larger one a sample.
    """

    def __init__(self, reach: Reach, copied: int) -> None:
        self._names, self._copied = None if reach.any_member else reach.names, copied
        self._known = self._holders(reach.roots)
        self._codes = reach.codes
        self.own: set[Place] = set()
        """The places that the function changes itself, such as its counters and workspaces."""

    def __reduce__(self) -> tuple[type, tuple[Reach, int]]:
        """Another process has other objects, of which it knows nothing."""
        return Surroundings, (Reach(()), 0)

    def _holders(self, roots: Iterable[object]) -> dict[int, tuple[Any, Fields]]:
        """With their fields, by id. A library's objects aren't entered: what changes in those is their own business."""
        found: dict[int, tuple[Any, Fields]] = {}
        pending, plainly, with_rules = list(roots), Reach(()), Reach((), everything=True)
        for x in pending:
            if (type(x) not in ATOMS or type(x) is type) and id(x) not in found and len(found) < _MOST_HOLDERS:
                found[id(x)] = x, (fields := self._fields(x))
                reach = with_rules if issubclass(type(x), (Primitive, Rule)) else plainly
                pending += fields.values() or reach.parts_of(x)
                pending += [base for base in type(x).__mro__ if is_read(base)]
        return {key: pair for key, pair in found.items() if pair[1]}

    def _fields(self, x: Any) -> dict[object, Any]:
        cls = type(x)
        if cls is np.ndarray:
            return {_ENTRIES: (x if x.nbytes <= self._copied else sample(x)).tobytes()} if can_change(x) else {}
        if cls is FunctionType:
            return {**_globals_of(x), **_FUNCTIONS.fields(x)}
        if issubclass(cls, (list, tuple, dict)):
            items = struct_of(cls).fields(x) if len(x) <= _LONGEST else {}  # type: ignore[union-attr]
            return {**items, _SIZE: len(x)}
        if issubclass(cls, (type, ModuleType)):
            return self._named(vars(x), special=cls is not ModuleType) if _is_users(x) else {}
        if cls is SimpleNamespace or is_read(cls):
            return {**(named := self._named(state_of(x))), _SIZE: len(named)}
        return dict(struct.fields(x)) if (struct := struct_of(cls)) else {}

    def _named(self, fields: Fields, special: bool = False) -> dict[object, Any]:
        """Those that the code mentions. Python calls `special` methods unnamed."""
        names = self._names
        return {k: x for k, x in list(fields.items()) if names is None or k in names or (special and k[:2] == "__")}

    def changed(self) -> set[Place]:
        """The places that hold something else by now, apart from the function's `own`."""
        found: set[Place] = set()
        for key, (x, old) in self._known.items():
            new = self._fields(x)
            found.update((key, name) for name, part in old.items() if not _is_same(new.get(name, self), part))
        return found - self.own

    def note_own(self) -> None:
        """Call it after a run of the function, if nothing had changed before that."""
        self.own |= self.changed()

    def restored(self, root: Value, changed: set[Place], others: Mapping[int, Value] = {}) -> Value:
        """`root`, with copies of the old contents in place of what has changed, and `others` in place of those ids.

        Classes, modules and primitives can't be copied, so `still_changed` tells what is left.
        """
        stale, done = {key for key, _ in changed}, dict(others)

        def visit(x: Value) -> Value:
            if id(x) not in done and id(x) in self._known:
                done[id(x)], old = x, self._known[id(x)][1]
                parts = {name: visit(part) for name, part in old.items()}
                if id(x) in stale or any(parts[name] is not part for name, part in old.items()):
                    done[id(x)] = self._with_fields(x, parts)
            return done.get(id(x), x)

        return visit(root)

    def _with_fields(self, x: Any, parts: Fields) -> Value:
        """A copy of `x` with these fields, or `x` if there can be none."""
        cls: Any = type(x)
        items = {name: part for name, part in parts.items() if name is not _SIZE}
        if cls is np.ndarray:
            is_whole = len(parts[_ENTRIES]) == x.nbytes and not x.dtype.hasobject
            return np.frombuffer(parts[_ENTRIES], x.dtype).reshape(x.shape).copy() if is_whole else x
        if cls is FunctionType:
            return _with_variables(x, parts)
        if cls in (list, dict) and parts[_SIZE] <= _LONGEST:
            return items if cls is dict else list(items.values())
        if cls is SimpleNamespace or (is_read(cls) and cls.__new__ is object.__new__ and not hasattr(cls, "__del__")):
            twin, state = cls.__new__(cls), state_of(x)
            for name in state.keys() - self._named(state).keys() | items.keys():
                object.__setattr__(twin, name, (items if name in items else state)[name])
            return twin
        struct = struct_of(cls)
        return struct.replace(x, items) if struct and self._fields(x).get(_SIZE) == parts.get(_SIZE) else x

    def _named_in(self, x: Value, name: object) -> Iterable[object]:
        """The attribute that changed; or, if their number has, those that are new or gone."""
        return self._fields(x).keys() ^ self._known[id(x)][1].keys() if name is _SIZE else (name,)

    def still_changed(self, root: Value, changed: set[Place]) -> list[str]:
        """Descriptions of those places that `root` leads to, and that its code can't have written to itself."""
        reached, habits = self._holders((root,)), list(map(habits_in, self._codes))
        stored = set().union(*(h.stored for h in habits))
        found = []
        for key, name in changed:
            x = self._known[key][0]
            is_item = issubclass(type(x), (np.ndarray, list, dict))
            if key in reached and (is_item or stored.isdisjoint(self._named_in(x, name))):
                found.append(f"the contents of one {type(x).__name__}" if is_item or name is _SIZE else repr(name))
        return sorted(found)


class AsCalled:
    """A struct with functions in it, for a run that comes later. It pickles as it was, too."""

    def __init__(self, x: Value) -> None:
        self.kept = as_it_is_now(x)
        self.around = Surroundings(Reach((self.kept,), everything=True), COPY_LIMIT)
        self.lost: list[str] = []

    def get(self) -> tuple[Value, list[str]]:
        """The struct as it was, and descriptions of what has changed and can't be put back."""
        if not (changed := self.around.changed()):
            return self.kept, self.lost
        restored = self.around.restored(self.kept, changed)
        return restored, self.around.still_changed(restored, changed)

    def __getstate__(self) -> dict[str, Value]:
        return {**vars(self), **dict(zip(("kept", "lost"), self.get()))}


def can_change(x: Any) -> bool:
    """To read all of a broadcast or of a mapped file may take minutes."""
    is_broadcast = any(n > 1 and not stride for n, stride in zip(x.shape, x.strides))
    return not (is_broadcast or issubclass(type(x), np.memmap)) and x.flags.writeable


def sample(x: NDArray) -> NDArray:
    return x.flat[:: x.size // 256 | 1]


def _is_same(new: Value, old: Value) -> bool:
    return new is old or (type(new) is type(old) and issubclass(type(old), _BY_VALUE) and new == old)


def _globals_of(f: FunctionType) -> dict[str, Value]:
    if is_installed(f.__code__.co_filename):
        return {}
    names = (name for code in codes_in(f.__code__) for name in habits_in(code).globals)
    return {name: f.__globals__[name] for name in names if name in f.__globals__}


def _is_users(x: type | ModuleType) -> bool:
    module = x if isinstance(x, ModuleType) else sys.modules.get(x.__module__)
    file = getattr(module, "__dict__", {}).get("__file__")
    return module is sys.modules["__main__"] or not is_installed(file or "<frozen")


def _with_variables(original: FunctionType, parts: Fields) -> FunctionType:
    f = _FUNCTIONS.replace(original, parts)
    variables = {**f.__globals__, **{name: parts[name] for name in _globals_of(f).keys() & parts.keys()}}
    twin = FunctionType(f.__code__, variables, f.__name__, f.__defaults__, f.__closure__)
    twin.__kwdefaults__, twin.__qualname__ = f.__kwdefaults__, f.__qualname__
    vars(twin).update(vars(f))
    return twin
