"""Tracers for arrays that have attributes which ndarrays lack, as their kind says.

Each such class gets a subclass of `TracedArray` with a property for each attribute. A `__getattr__` would be shorter,
but CPython reads every attribute of a class that has one several times slower.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..core.values.aliases import Value
from ..core.values.arrays import attributes_of
from .traced_array import TracedArray

Getter = Callable[[Any], Any]


def array_class(value: Value) -> type[TracedArray]:
    """The class of the tracers that stand for this array."""
    getters = attributes_of(value)
    return _with_properties(tuple(getters.items())) if getters else TracedArray


@functools.cache
def _with_properties(getters: tuple[tuple[str, Getter], ...]) -> type[TracedArray]:
    properties = {name: property(getter) for name, getter in getters}
    return type("TracedArray", (TracedArray,), {"__slots__": (), **properties})
