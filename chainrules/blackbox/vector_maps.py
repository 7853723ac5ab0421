"""What `implicit_rule` and `finite_difference_rule` share: both see a call as a map between real vectors."""

from __future__ import annotations

import copy
from collections.abc import Collection

import numpy as np

from ..core.projection import materialize
from ..core.tangent import part_at, tangent_from_parts
from ..core.values.aliases import AnyTangent, Arguments, Function, Value
from ..core.values.arrays import FLOAT64, TracerBase, dtype_of, is_array, is_inexact
from ..core.values.trees import leaves, map_leaves
from ..engine.vectors import Vector, as_vector


def call_on_copies(f: Function, inputs: Arguments, keywords: Collection[str]) -> Value:
    """Call `f`, which may overwrite its arguments or reuse its result. The last `inputs` go to the `keywords`."""

    def copied(x: Value) -> Value:
        return map_leaves(
            lambda path, leaf: leaf if isinstance(leaf, TracerBase) or not is_array(leaf) else copy.deepcopy(leaf), x
        )

    inputs = tuple(x if callable(x) else copied(x) for x in inputs)
    count = len(inputs) - len(keywords)
    return copied(f(*inputs[:count], **dict(zip(keywords, inputs[count:]))))


def epsilon_of(x: Value) -> float:
    """The machine epsilon of the least precise float in `x`, and at least that of float64."""
    dtypes = [FLOAT64, *(dtype_of(leaf) for _, leaf in leaves(x) if is_inexact(leaf))]
    return max(float(np.finfo(dtype).eps) for dtype in dtypes)


def tangent_to_vector(t: AnyTangent, x: Value) -> Vector:
    """The tangent `t` of `x`, laid out as `as_vector(x)` is."""
    return as_vector([materialize(part_at(t, path), leaf) for path, leaf in leaves(x) if is_inexact(leaf)])[0]


def vector_to_tangent(vector: Vector, x: Value) -> AnyTangent:
    """The inverse of `tangent_to_vector`."""
    _, unflatten = as_vector(x)
    return tangent_from_parts(x, {path: leaf for path, leaf in leaves(unflatten(vector)) if is_inexact(leaf)})
