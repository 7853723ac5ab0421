"""Finding tracers, and looking under them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .. import Tracer, map_leaves


def underlying(x: Any) -> Any:
    """The value under all tracers. Read only its class and structure from it."""
    while isinstance(x, Tracer):
        x = x.value
    return x


def tracer_depth(x: Any) -> int:
    """How many tracers are around `x`. Each takes one derivative, so this is the highest order that can be wanted."""
    return 1 + tracer_depth(x.value) if isinstance(x, Tracer) else 0


def indexable(table: Any, index: Any) -> Any:
    """The table, in a form that takes this index. Under `vmap` or `compile` that is traced, and an ndarray can't."""
    if isinstance(index, Tracer) and not isinstance(table, Tracer):
        return index.process(operator.getitem, (table, ...), {})
    return table


def holds_tracer(x: Any) -> bool:
    """Whether `x` is a tracer, or a list, tuple, dict or object array that holds one. It ignores other structs."""
    if isinstance(x, (list, tuple)):
        return any(map(holds_tracer, x))
    if isinstance(x, dict):
        return any(map(holds_tracer, x.values()))
    if isinstance(x, np.ndarray):
        return x.dtype.hasobject and any(map(holds_tracer, x.flat))
    return isinstance(x, Tracer)


def tracers_in(x: Any) -> list[Any]:
    """The tracers in a struct, or among the values that a function captures."""
    found = []

    def note(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, Tracer):
            found.append(leaf)
        return leaf

    map_leaves(note, x)
    return found
