"""Walks over nested structs. A leaf is anything that is not a struct; a path is the fields that lead to it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import FunctionType
from typing import Any

from ..errors import DifferentiationError, user_line
from .aliases import Value
from .structs import Fields, Struct, struct_of

Path = tuple[Any, ...]
Visit = Callable[[Path, Value], Any]
Join = Callable[[Path, Value, Struct, Fields, Fields], Any]
"""It gets a struct with its path, its description, its fields and their results."""
Cycle = Callable[[Path, Value, Collection[type]], Any]
"""It also gets the classes of the structs around."""

MAX_DEPTH = 100


def show_path(path: Path) -> str:
    return "".join(f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in path)


def check_depth(path: Path) -> None:
    if len(path) > MAX_DEPTH:
        raise DifferentiationError(
            f"a struct is nested more than {MAX_DEPTH} deep, or is cyclic, along {show_path(path[:6])}..., "
            f"at {user_line()}.\nKeep its parts in a flat list or dict."
        )


def fold(x: Value, visit: Visit, join: Join, cycle: Cycle) -> Any:
    """The one walk with paths: `visit` gives a leaf's result, and `join` a struct's, from those of its fields.

    A struct that is met again inside itself goes to `cycle`.
    """
    return _fold(x, (), visit, join, cycle, {})


def _fold(x: Value, path: Path, visit: Visit, join: Join, cycle: Cycle, ancestors: dict[int, type]) -> Any:
    struct = struct_of(type(x))
    if struct is None:
        return visit(path, x)
    if id(x) in ancestors:
        return cycle(path, x, ancestors.values())
    check_depth(path)
    ancestors[id(x)] = type(x)
    fields = struct.fields(x)
    parts = {key: _fold(part, (*path, key), visit, join, cycle, ancestors) for key, part in fields.items()}
    del ancestors[id(x)]
    return join(path, x, struct, fields, parts)


def map_leaves(visit: Visit, x: Value, *, acyclic: bool = False) -> Value:
    """`x` with each leaf replaced by `visit(path, leaf)`. Parts in which nothing changes are shared, not copied.

    A struct that contains itself is an error if `acyclic`; otherwise the inner reference is left as it is. Functions
    that call each other are cyclic by nature, and are an error only if something that they capture changes.
    """
    if struct_of(type(x)) is None:
        return visit((), x)
    cyclic = set()

    def cycle(path: Path, x: Value, ancestors: Collection[type]) -> Value:
        if acyclic:
            if FunctionType not in ancestors:
                raise _cyclic(x, path, "Remove the reference back, or leave it out with chainrules.register_struct.")
            cyclic.add(id(x))
        return x

    def join(path: Path, x: Value, struct: Struct, fields: Fields, parts: Fields) -> Value:
        changes = {key: new for key, new in parts.items() if new is not fields[key]}
        if changes and id(x) in cyclic:
            raise _cyclic(x, path, "Pass the values that these functions share as arguments.")
        return struct.replace(x, changes) if changes else x

    return fold(x, visit, join, cycle)


def _cyclic(x: Value, path: Path, fix: str) -> DifferentiationError:
    where = f" at {show_path(path)}" if path else ""
    return DifferentiationError(
        f"a cyclic struct: the {type(x).__name__}{where} contains itself, at {user_line()}.\n{fix}"
    )


def leaves(x: Value, *, acyclic: bool = False) -> list[tuple[Path, Any]]:
    """Each leaf of `x` with its path, in the order in which `map_leaves` visits them."""
    found: list[tuple[Path, Any]] = []

    def note(path: Path, leaf: Value) -> Any:
        found.append((path, leaf))
        return leaf

    map_leaves(note, x, acyclic=acyclic)
    return found


def search(x: Value, atoms: frozenset[type]) -> list[Any]:
    """The leaves of `x` whose type is not in `atoms`. Unlike `leaves`, it accepts any depth, and gives no paths."""
    found, pending, seen = [], [x], {}
    while pending:
        x = pending.pop()
        cls = type(x)
        if cls in atoms:
            continue
        struct = struct_of(cls)
        if struct is None:
            found.append(x)
        elif id(x) not in seen:
            seen[id(x)] = x
            parts = x if cls is list or cls is tuple else struct.fields(x).values()
            if not atoms.issuperset(map(type, parts)):
                pending += parts
    return found
