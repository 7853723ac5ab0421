"""`flatten`: a struct as one real vector, for optimisers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.arrays import attribute_getter, is_inexact
from ..core.trees import Path, map_leaves
from ..core.vectors import as_vector
from .boundary import differentiable


def flatten(x: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`(vector, unflatten)`: the floats of `x` in one float64 vector, and the function that rebuilds `x` from such.

    A complex array takes its real parts, then its imaginary parts, and a sparse array its stored entries.
    A gradient flattens in its argument's order. Both functions can be differentiated.

    >>> vector, unflatten = flatten({"w": np.ones(2), "name": "net"})
    >>> unflatten(3 * vector)
    {'w': array([3., 3.]), 'name': 'net'}
    """
    rebuilders: dict[Path, Callable[[Any], Any]] = {}

    def opened(path: Path, leaf: Any) -> Any:
        if is_inexact(leaf) and (free_entries := attribute_getter(leaf, "free_entries")):
            leaf, rebuilders[path] = free_entries(leaf)
        return leaf

    vector, from_entries = as_vector(map_leaves(opened, differentiable(x, "the argument of flatten")))

    def unflatten(vector: Any) -> Any:
        return map_leaves(
            lambda path, leaf: rebuilders[path](leaf) if path in rebuilders else leaf, from_entries(vector)
        )

    return vector, unflatten if rebuilders else from_entries
