"""One array that a call is given twice. Each place gets a copy of its own, unless the code could tell with `is`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.values.aliases import Function, Value
from ..core.values.arrays import is_inexact
from ..core.values.trees import Path, leaves, map_leaves
from .habits import reading_of

Twins = tuple[tuple[Path, Path], ...]
"""The path of each repeat, with that of the first."""
_NUMBERS = (float, complex, np.generic)  # these are never copied


def can_tell(f: Function, given: Sequence[object] = ()) -> bool:
    return bool((habits := reading_of(f, given).habits) and habits.compares_identity)


def twins_in(x: Value) -> Twins:
    first: dict[int, Path] = {}
    floats = [(path, leaf) for path, leaf in leaves(x) if is_inexact(leaf) and not issubclass(type(leaf), _NUMBERS)]
    return tuple((path, first[id(leaf)]) for path, leaf in floats if first.setdefault(id(leaf), path) != path)


def rejoined(x: Value, twins: Twins) -> Value:
    """A copy of the struct that had these `twins`, with one object for them again."""
    if not twins:
        return x
    parts, first = dict(leaves(x)), dict(twins)
    return map_leaves(lambda path, leaf: parts[first[path]] if path in first else leaf, x)
