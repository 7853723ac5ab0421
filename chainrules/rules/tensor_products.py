"""Products of vectors and tensors, defined by the matrix product and by elementwise multiplication."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import ArrayLike, as_array, composite_rule
from .aliases import Array, Axis
from .products import as_operand, conj


def _flat(x: Array) -> Array:
    """`np.ravel`, which would put a step on the tape even for a vector."""
    return x if getattr(x, "ndim", 0) == 1 else np.ravel(x)


@composite_rule(np.vdot, ArrayLike, ArrayLike)
def vdot(a: Array, b: Array) -> Array:
    return conj(_flat(a)) @ _flat(b)


@composite_rule(np.inner, ArrayLike, ArrayLike)
def inner(a: Array, b: Array) -> Array:
    if np.ndim(a) == 0 or np.ndim(b) < 2:
        return np.dot(a, b)
    return np.tensordot(a, b, (-1, -1))


@composite_rule(np.outer, ArrayLike, ArrayLike)
def outer(a: Array, b: Array) -> Array:
    return _flat(a)[:, None] * _flat(b)


@composite_rule(np.kron, ArrayLike, ArrayLike)
def kron(a: Array, b: Array) -> Array:
    a, b = as_operand(a), as_operand(b)
    if not a.ndim or not b.ndim:
        return a * b
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    blocks = np.reshape(a, [k for m in left for k in (m, 1)]) * np.reshape(b, [k for n in right for k in (1, n)])
    return np.reshape(blocks, [m * n for m, n in zip(left, right)])


def _merged(x: Array, *groups: Sequence[int]) -> Array:
    """`x` with one axis for each group of its axes."""
    order = tuple(i for group in groups for i in group)
    shape = tuple(math.prod(x.shape[i] for i in group) for group in groups)
    if order != tuple(range(x.ndim)):
        x = np.transpose(x, order)
    return x if x.shape == shape else np.reshape(x, shape)


@composite_rule(np.linalg.tensordot, ArrayLike, ArrayLike)
@composite_rule(np.tensordot, ArrayLike, ArrayLike)
def tensordot(a: Array, b: Array, axes: Axis | tuple[Axis, Axis] = 2) -> Array:
    a, b = as_operand(a), as_operand(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError(f"tensordot can't pair axes {left} of shape {a.shape} with axes {right} of shape {b.shape}.")
    rows, columns = [i for i in range(a.ndim) if i not in left], [i for i in range(b.ndim) if i not in right]
    a_matrix = _merged(a, rows, left) if rows else _merged(a, left)
    product = a_matrix @ (_merged(b, right, columns) if columns else _merged(b, right))
    shape = (*(a.shape[i] for i in rows), *(b.shape[i] for i in columns))
    product = product if product.shape == shape else np.reshape(product, shape)
    return product if shape else np.copy(product)  # NumPy's is an array even with no axes


def _in_space(v: Array) -> Array:
    """Vectors of the plane, with a third component of 0."""
    return v if v.shape[-1] == 3 else np.concatenate([v, np.zeros((*v.shape[:-1], 1), v.dtype)], axis=-1)


@composite_rule(np.cross, ArrayLike, ArrayLike)
def cross(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a = a if axisa == -1 else np.moveaxis(a, axisa, -1)
    b = b if axisb == -1 else np.moveaxis(b, axisb, -1)
    if np.shape(a)[-1:] != (3,) or np.shape(b)[-1:] != (3,):
        # Whether other lengths are a warning or an error depends on NumPy's version.
        if np.cross(np.ones(np.shape(a)[-1:]), np.ones(np.shape(b)[-1:])).ndim == 0:
            return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
        a, b = _in_space(a), _in_space(b)
    c = np.roll(a * np.roll(b, -1, -1) - np.roll(a, -1, -1) * b, -1, -1)
    return c if axisc == -1 else np.moveaxis(c, -1, axisc)


@composite_rule(np.linalg.vecdot, ArrayLike, ArrayLike)
@composite_rule(np.vecdot, ArrayLike, ArrayLike)
def vecdot(x1: Array, x2: Array, *, axis: int = -1, keepdims: bool = False) -> Array:
    if axis != -1:
        x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if np.shape(x1)[-1:] != np.shape(x2)[-1:] or not np.ndim(x1):
        raise ValueError(f"vecdot needs vectors of one length, not shapes {np.shape(x1)} and {np.shape(x2)}")
    y = np.einsum("...i,...i", conj(x1), x2)
    return np.expand_dims(y, axis) if keepdims else y


def _require_matrix_and_vector(matrix: Array, vector: Array) -> None:
    if np.ndim(matrix) < 2 or np.ndim(vector) < 1:
        raise ValueError(f"a matrix and a vector are needed, not shapes {np.shape(matrix)} and {np.shape(vector)}")


def matvec(x1: Array, x2: Array) -> Array:
    _require_matrix_and_vector(x1, x2)
    return x1 @ x2 if x2.ndim == 1 else (x1 @ x2[..., None])[..., 0]


def vecmat(x1: Array, x2: Array) -> Array:
    _require_matrix_and_vector(x2, x1)
    return conj(x1) @ x2 if x1.ndim == 1 else (conj(x1)[..., None, :] @ x2)[..., 0, :]


for _definition in (matvec, vecmat):
    if hasattr(np, _definition.__name__):  # from NumPy 2.2
        composite_rule(getattr(np, _definition.__name__), ArrayLike, ArrayLike)(_definition)


@composite_rule(np.linalg.matmul, ArrayLike, ArrayLike)
def linalg_matmul(x1: Array, x2: Array) -> Array:
    return np.matmul(x1, x2)


@composite_rule(np.linalg.outer, ArrayLike, ArrayLike)
def linalg_outer(x1: Array, x2: Array) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError(f"linalg.outer needs one-dimensional arrays, not shapes {np.shape(x1)} and {np.shape(x2)}")
    return np.outer(x1, x2)


@composite_rule(np.linalg.cross, ArrayLike, ArrayLike)
def linalg_cross(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError(f"linalg.cross needs vectors of length 3, not shapes {np.shape(x1)} and {np.shape(x2)}")
    return np.cross(x1, x2, axis=axis)


@functools.lru_cache(maxsize=256)
def _cheapest_splits(sizes: tuple[int, ...]) -> dict[tuple[int, int], tuple[int, int]]:
    """For the matrices i to j - 1 of a chain with these side lengths: the least cost, and where to split for it."""
    best = {(i, i + 1): (0, i) for i in range(len(sizes) - 1)}
    for length in range(2, len(sizes)):
        for i in range(len(sizes) - length):
            j = i + length
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )
    return best


@composite_rule(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Array]) -> Array:
    chain = [as_operand(as_array(x)) for x in arrays]
    if len(chain) < 2:
        raise ValueError(f"multi_dot takes at least two arrays, not {len(chain)}.")
    if len(chain) == 2:
        return np.dot(*chain)
    first, *middle, last = chain
    if any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise np.linalg.LinAlgError("multi_dot takes matrices; only the first and the last may be vectors")
    rows, columns = math.prod(first.shape[:-1]), math.prod(last.shape[1:])
    splits = _cheapest_splits((rows, *(x.shape[0] for x in chain[1:]), columns))

    def product(i: int, j: int) -> Array:
        k = splits[i, j][1]
        return chain[i] if k == i else product(i, k) @ product(k, j)

    return product(0, len(chain))
