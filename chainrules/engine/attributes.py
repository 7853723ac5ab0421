"""Tracers for arrays that have attributes which ndarrays lack: Dask's, and the classes given to `register_array`.

Each such class gets a subclass of `TracedArray` with a property for each attribute. A `__getattr__` would be shorter,
but CPython reads every attribute of a class that has one several times slower.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from ..core.arrays import attributes_of, plain
from ..core.lazy import is_lazy, rechunk
from ..core.tracer import lost_derivative
from .traced_array import TracedArray

Getter = Callable[[Any], Any]


def array_class(value: Any) -> type[TracedArray]:
    """The class of the tracers that stand for this array."""
    getters = _OF_DASK if is_lazy(value) else attributes_of(value)
    return _with_properties(tuple(getters.items())) if getters else TracedArray


@functools.cache
def _with_properties(getters: tuple[tuple[str, Getter], ...]) -> type[TracedArray]:
    properties = {name: property(getter) for name, getter in getters}
    return type("TracedArray", (TracedArray,), {"__slots__": (), **properties})


def _of_value(name: str, x: TracedArray) -> Any:
    return getattr(plain(x), name)


def _refuse(name: str, fix: str, x: TracedArray) -> NoReturn:
    raise lost_derivative(f"Dask's .{name}", fix)


_OF_DASK: dict[str, Getter] = {
    **{name: functools.partial(_of_value, name) for name in ("chunks", "chunksize", "numblocks", "npartitions")},
    **{
        name: functools.partial(_refuse, name, "Call it on the gradient, or on constant data.")
        for name in ("compute", "persist")
    },
    "map_blocks": functools.partial(_refuse, "map_blocks", "Use chainrules.blockwise."),
    "rechunk": lambda x: functools.partial(rechunk, x),
}
