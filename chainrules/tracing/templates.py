"""Taking the arrays out of a struct, so that a call becomes a function of a flat list."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..core.values.aliases import Array, Value
from ..core.values.structs import Fields, Struct
from ..core.values.trees import Path, fold, map_leaves


class Slot(int):
    """Stands in a struct for the array at this position of a flat list."""


def extract(x: Value, belongs: Callable[[Value], bool], arrays: list[Array]) -> tuple[Value, list[Path]]:
    """Move the leaves of `x` that belong to the end of `arrays`. Returns `x` with slots for them, and their paths."""
    paths = []

    def visit(path: Path, leaf: Value) -> Value:
        if not belongs(leaf):
            return leaf
        paths.append(path)
        arrays.append(leaf)
        return Slot(len(arrays) - 1)

    return map_leaves(visit, x, acyclic=True), paths


def insert(template: Value, arrays: Sequence[Array]) -> Value:
    """The inverse of `extract`."""
    if type(template) is Slot:
        return arrays[template]
    return map_leaves(lambda path, leaf: arrays[leaf] if type(leaf) is Slot else leaf, template)


def as_it_is_now(x: Value) -> Value:
    """A copy of the containers and closures in `x`, for a call that runs when a loop variable may have moved on."""

    def join(path: Path, x: Value, struct: Struct, fields: Fields, parts: Fields) -> Value:
        return struct.replace(x, parts) if fields or type(x) in (list, dict) else x

    return fold(x, lambda path, leaf: leaf, join, lambda path, x, ancestors: x)
