"""Walks over nested structs. A leaf is anything that is not a struct; a path is the fields that lead to it."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..errors import DifferentiationError, user_line
from .structs import struct_of

Path = tuple[Any, ...]
MAX_DEPTH = 100


def show_path(path: Path) -> str:
    return "".join(f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in path)


def check_depth(path: Path) -> None:
    if len(path) > MAX_DEPTH:
        raise DifferentiationError(
            f"a struct is nested more than {MAX_DEPTH} deep, or is cyclic, along {show_path(path[:6])}..., "
            f"at {user_line()}.\nKeep its parts in a flat list or dict."
        )


def map_leaves(visit: Callable[[Path, Any], Any], x: Any, *, acyclic: bool = False) -> Any:
    """`x` with each leaf replaced by `visit(path, leaf)`. Parts in which nothing changes are shared, not copied.

    A struct that contains itself is an error if `acyclic`; otherwise the inner reference is left as it is. Functions
    that call each other are cyclic by nature, and are an error only if something that they capture changes.
    """
    return _map(visit, x, (), {}, set() if acyclic else None)


def _map(
    visit: Callable[[Path, Any], Any], x: Any, path: Path, ancestors: dict[int, type], cyclic: set[int] | None
) -> Any:
    struct = struct_of(type(x))
    if struct is None:
        return visit(path, x)
    if id(x) in ancestors:
        if cyclic is not None:
            if FunctionType not in ancestors.values():
                raise _cyclic(x, path, "Remove the reference back, or leave it out with chainrules.register_struct.")
            cyclic.add(id(x))
        return x
    check_depth(path)
    ancestors[id(x)] = type(x)
    changes = {}
    for key, old in struct.fields(x).items():
        new = _map(visit, old, (*path, key), ancestors, cyclic)
        if new is not old:
            changes[key] = new
    del ancestors[id(x)]
    if changes and cyclic and id(x) in cyclic:
        raise _cyclic(x, path, "Pass the values that these functions share as arguments.")
    return struct.replace(x, changes) if changes else x


def _cyclic(x: Any, path: Path, fix: str) -> DifferentiationError:
    where = f" at {show_path(path)}" if path else ""
    return DifferentiationError(
        f"a cyclic struct: the {type(x).__name__}{where} contains itself, at {user_line()}.\n{fix}"
    )


def leaves(x: Any, *, acyclic: bool = False) -> list[tuple[Path, Any]]:
    """Each leaf of `x` with its path, in the order in which `map_leaves` visits them."""
    found: list[tuple[Path, Any]] = []

    def note(path: Path, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    map_leaves(note, x, acyclic=acyclic)
    return found


def search(x: Any, atoms: frozenset[type]) -> list[Any]:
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
