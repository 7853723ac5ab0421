"""What the mirrors of sparse arrays and solvers need to know of tracers and of SciPy's classes."""

from __future__ import annotations

from typing import Any

from .. import Tracer, map_leaves
from ._mirrors import Function, remember


def underlying(x: Any) -> Any:
    """The value under all tracers. Read only its class and structure from it."""
    while isinstance(x, Tracer):
        x = x.value
    return x


def tracer_depth(x: Any) -> int:
    """How many tracers are around `x`. Each takes one derivative, so this is the highest order that can be wanted."""
    return 1 + tracer_depth(x.value) if isinstance(x, Tracer) else 0


def tracers_in(x: Any) -> list[Any]:
    """The tracers in a struct, or among the values that a function captures."""
    found = []

    def note(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, Tracer):
            found.append(leaf)
        return leaf

    map_leaves(note, x)
    return found


def mirror_class(original: type, construct: Function) -> Any:
    """Stands for SciPy's class in `isinstance` and as a base class. Calling it calls `construct`."""

    class Mirror(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs) if cls is stand_in else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, x: Any) -> bool:
            return issubclass(type(underlying(x)), cls)

        def __subclasscheck__(cls, other: type) -> bool:
            return (original if cls is stand_in else cls) in other.__mro__

    home = f"chainrules.{original.__module__.partition('._')[0]}"
    stand_in = Mirror(original.__name__, (original,), {"__module__": home, "__doc__": original.__doc__})
    remember(original, stand_in)
    return stand_in
