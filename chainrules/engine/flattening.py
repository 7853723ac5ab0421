"""`flatten`: a struct as one real vector, for optimisers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import as_array, cast, dtype_of, is_inexact, plain, shape_of
from ..core.trees import leaves, map_leaves
from .boundary import differentiable


def flatten(x: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`(vector, unflatten)`: the floats of `x` in one float64 vector, and the function that rebuilds `x` from such.

    A complex array takes its real parts, then its imaginary parts. A gradient flattens in its argument's order.
    Both functions can be differentiated.

    >>> vector, unflatten = flatten({"w": np.ones(2), "name": "net"})
    >>> unflatten(3 * vector)
    {'w': array([3., 3.]), 'name': 'net'}
    """
    x = differentiable(x, "the argument of flatten")
    pieces: list[Any] = []
    places, size = {}, 0
    for path, leaf in leaves(x):
        if is_inexact(leaf):
            places[path] = size
            parts = (np.real(leaf), np.imag(leaf)) if dtype_of(leaf).kind == "c" else (leaf,)
            pieces += map(np.ravel, parts)
            size += len(parts) * math.prod(shape_of(leaf))

    def unflatten(vector: Any) -> Any:
        vector = as_array(vector)
        if shape_of(vector) != (size,):
            raise ValueError(f"unflatten takes a vector of shape {(size,)}, not {shape_of(vector)}.")

        def rebuild(path: Any, leaf: Any) -> Any:
            if path not in places:
                return leaf
            start, count = places[path], math.prod(shape_of(leaf))
            part = vector[start : start + count]
            if dtype_of(leaf).kind == "c":
                part = part + 1j * vector[start + count : start + 2 * count]
            part = cast(part, dtype_of(leaf)).reshape(shape_of(leaf))
            return part if isinstance(plain(leaf), np.ndarray) else part[()]

        return map_leaves(rebuild, x)

    return cast(np.concatenate(pieces), float) if pieces else np.zeros(0), unflatten
