"""`broadcast`: a function of scalars over arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..values.aliases import Function, Value
from ..values.arrays import as_array, shape_of


def broadcast(f: Function, /, *args: Value) -> Value:
    """Apply `f` to each set of entries of the broadcast `args`. Its rule, if it has one, holds for each entry.

    Examples:
        >>> import math
        >>> broadcast(math.pow, [[1.0], [2.0]], [2, 3])
        array([[1., 1.],
               [4., 8.]])
    """
    if isinstance(f, np.ufunc):
        return f(*map(as_array, args))
    arrays = [as_array(x) if isinstance(x, (list, tuple, range, np.ndarray)) else x for x in args]
    shape = np.broadcast_shapes(*map(shape_of, arrays))
    if not shape:
        return f(*(x[()] if isinstance(x, np.ndarray) else x for x in arrays))
    size = int(np.prod(shape))
    columns = [np.ravel(np.broadcast_to(x, shape)) if hasattr(x, "shape") else [x] * size for x in arrays]
    results = [f(*entries) for entries in zip(*columns)]
    if results and isinstance(results[0], tuple):
        return tuple(_assemble(list(part), shape) for part in zip(*results))
    return _assemble(results, shape)


def _assemble(entries: list[Any], shape: tuple[int, ...]) -> Any:
    flat = as_array(entries)
    return np.reshape(flat, shape + flat.shape[1:])
