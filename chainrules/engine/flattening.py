"""`flatten`: a struct as one real vector, for optimisers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.thunks import Thunk
from ..core.values.aliases import Value
from ..core.values.arrays import acts_differently, as_array, attributes_of, dtype_of, example_of, is_inexact
from ..core.values.trees import Path, map_leaves, show_path
from ..core.zeros import ZeroTangent
from ..tracing.boundary import differentiable
from .vectors import as_vector


def flatten(x: Value) -> tuple[Any, Callable[[Any], Any]]:
    """`(vector, unflatten)`: the floats of `x` in one float64 vector, and the function that turns a vector back.

    A complex array gives its real parts, then its imaginary parts. A sparse array gives its stored entries.
    A gradient flattens in its argument's order. Both functions can be differentiated.

    Examples:
        >>> vector, unflatten = flatten({"w": np.ones(2), "name": "net"})
        >>> unflatten(3 * vector)
        {'w': array([3., 3.]), 'name': 'net'}
    """
    entries: dict[Path, Any] = {}
    rebuilders: dict[Path, Callable[[Any], Any]] = {}

    def take_out(path: Path, leaf: Value) -> Any:
        _require_flattenable(leaf, path)
        if not is_inexact(leaf):
            return leaf
        free_entries = attributes_of(leaf).get("free_entries")
        entries[path], rebuilders[path] = free_entries(leaf) if free_entries else (leaf, lambda dense: dense)
        return ...

    template = map_leaves(take_out, differentiable(x, "the argument of flatten"))  # later changes to x don't reach it
    vector, to_entries = as_vector(entries)

    def unflatten(vector: Any) -> Any:
        vector = as_array(vector)
        if dtype_of(vector).kind == "c":
            raise TypeError(f"unflatten takes a real vector, not one of {dtype_of(vector)}, at {user_line()}.")
        new = to_entries(vector)
        return map_leaves(lambda path, leaf: rebuilders[path](new[path]) if path in new else leaf, template)

    return vector, unflatten


def _require_flattenable(leaf: Value, path: Path) -> None:
    value = example_of(leaf)
    if isinstance(value, (ZeroTangent, Thunk)):
        fix = "Its size is unknown. Flatten chainrules.zero_tangent(x) + dx, which has an array for each float of x."
    elif isinstance(value, np.ndarray) and is_inexact(value) and acts_differently(type(value)):
        fix = "unflatten would give back a plain array. Convert it first (np.asarray, .filled())."
    else:
        return
    raise DifferentiationError(
        f"the argument of flatten{show_path(path)} is a {type(value).__name__}, at {user_line()}.\n{fix}"
    )
