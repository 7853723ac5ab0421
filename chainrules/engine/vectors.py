"""The floats of a struct as one real vector."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.values.aliases import Value
from ..core.values.arrays import as_array, cast, dtype_of, example_of, is_inexact, shape_of
from ..core.values.trees import Path, leaves, map_leaves

Vector = Any
"""A 1-D float64 array, or a tracer of one."""


def as_vector(x: Value) -> tuple[Vector, Callable[[Vector], Any]]:
    """The floats of `x` in one float64 vector, and the function that rebuilds `x` from such. Both can be traced."""
    pieces: list[Any] = []
    places, size = {}, 0
    for path, leaf in leaves(x):
        if is_inexact(leaf):
            if hasattr(example_of(leaf), "tocoo"):
                raise DifferentiationError(
                    f"a sparse array can't be laid out as a vector, at {user_line()}.\n"
                    "Use its .data in its place, and rebuild it with chainrules.scipy.sparse."
                )
            places[path] = size
            parts = (np.real(leaf), np.imag(leaf)) if dtype_of(leaf).kind == "c" else (leaf,)
            pieces += map(np.ravel, parts)
            size += len(parts) * math.prod(shape_of(leaf))
    vector = cast(np.concatenate(pieces), float) if pieces else np.zeros(0)
    return vector, functools.partial(_from_vector, x, places, size)


def _from_vector(x: Value, places: dict[Path, int], size: int, vector: Vector) -> Value:
    vector = as_array(vector)
    if shape_of(vector) != (size,):
        raise ValueError(f"unflatten takes a vector of shape {(size,)}, not {shape_of(vector)}.")

    def rebuild(path: Path, leaf: Value) -> Any:
        if path not in places:
            return leaf
        start, count = places[path], math.prod(shape_of(leaf))
        part = vector[start : start + count]
        if dtype_of(leaf).kind == "c":
            part = part + 1j * vector[start + count : start + 2 * count]
        part = cast(part, dtype_of(leaf)).reshape(shape_of(leaf))
        return part if isinstance(example_of(leaf), np.ndarray) else part[()]

    return map_leaves(rebuild, x)
