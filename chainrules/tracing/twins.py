"""One array that a call is given twice. Each place gets a copy of its own, unless the code could tell with `is`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import registry_in_force
from ..core.values.aliases import Function, Value
from ..core.values.arrays import is_inexact
from ..core.values.trees import Path, leaves, map_leaves
from .habits import reading_of
from .instructions import habits_in
from .reach import Reach

Twins = tuple[tuple[Path, Path], ...]
"""The path of each repeat, with that of the first."""
_NUMBERS = (float, complex, np.generic)  # these are never copied


def can_tell(f: Function, given: Sequence[object] = ()) -> bool:
    habits = reading_of(f, given).habits
    return bool(habits and habits.compares_identity) and not (isinstance(f, Primitive) and _has_rule_that_writes(f))


def _has_rule_that_writes(f: Function) -> bool:
    """Such a rule counts on copies of its own."""
    registry, key = registry_in_force(), (f, "writes")
    if key not in registry.cache:
        of_rules = {*Reach((f,), everything=True).codes} - {*Reach((f,)).codes}
        return bool(registry.remember(key, any(habits_in(code).writes for code in of_rules)))
    return bool(registry.cache.get(key, True))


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
