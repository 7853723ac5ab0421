"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...core import (
    ArrayLike,
    NoTangent,
    Pullback,
    composite_rule,
    frule,
    ignore_derivatives,
    rrule,
    strong_multiply,
)
from ..aliases import Array, Axis, Function, Tangents
from ..exact_value import constant_call, with_value
from ..precision import is_long
from ..products import conj
from ..reduced_axes import as_rows, kept_shape, with_kept_axes
from .solving import strong_inv
from .spectra import precision


@np.errstate(invalid="ignore")
def _direction(x: Array, y: Array, axis: Axis) -> Array:
    """x / y for its Euclidean norm y, 0 at the kink, and NaN where y has overflowed."""
    return x / with_kept_axes(np.where(y == 0, np.inf, y + (y - y)), getattr(x, "shape", ()), axis)


# These two rules serve calls that give no `ord`.
@frule.register(np.linalg.norm, ArrayLike)
def norm_frule(
    tangents: Tangents, f: Function, x: Array, axis: Axis = None, keepdims: bool = False
) -> tuple[Array, Array]:
    y = f(x, axis=axis, keepdims=keepdims)
    return y, np.sum(strong_multiply(conj(_direction(x, y, axis)), tangents[1]).real, axis=axis, keepdims=keepdims)


@rrule.register(np.linalg.norm, ArrayLike)
def norm_rrule(f: Function, x: Array, axis: Axis = None, keepdims: bool = False) -> tuple[Array, Pullback]:
    y = f(x, axis=axis, keepdims=keepdims)

    def norm_pullback(dy: Array) -> Tangents:
        direction = _direction(x, y, axis)
        return NoTangent(), strong_multiply(with_kept_axes(dy, direction.shape, axis), direction)

    return y, norm_pullback


def _extreme(x: Array, axis: Axis, ord: float) -> Array:
    """The largest entry for a positive `ord`, and the smallest for a negative one."""
    if ord < 0:
        return np.min(x, axis=axis)
    return np.max(x, axis=axis) if x.size else np.sum(x, axis=axis)


def _vector_norm(x: Array, ord: Any, axis: int) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"a vector has no norm of order {ord!r}.")
    is_constant = isinstance(ord, (int, float, np.number))  # the order may be traced too
    if ord is None or (is_constant and ord == 2):
        return np.linalg.norm(x, axis=None if np.ndim(x) == 1 else axis)
    size = np.abs(x)
    if ord in (np.inf, -np.inf):
        return _extreme(size, axis, ord)
    if ord == 0:
        return np.sum(size != 0, axis=axis, dtype=size.dtype)
    if is_constant and ord == 1:
        return np.sum(size, axis=axis)
    ord = ord.astype(size.dtype) if hasattr(ord, "astype") else np.longdouble(ord) if is_long(size) else ord
    return np.sum(size**ord, axis=axis) ** (1 / ord)


def _matrix_norm(x: Array, ord: Any, axes: tuple[int, ...]) -> Array:
    """`ord` picks one of a few norms, so it carries no derivative."""
    if ord in (None, "fro", "f"):
        return np.linalg.norm(x, axis=axes)
    if ord in (2, -2, "nuc"):
        s = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        if ord == 2:
            return _extreme(s, -1, ord)
        # A singular value that is only rounding error counts as 0, a kink whose slope is 0.
        s = np.where(s <= s.shape[-1] * precision(s) * s[..., :1], ignore_derivatives(s), s)
        return np.sum(s, axis=-1) if ord == "nuc" else _extreme(s, -1, ord)
    if ord in (1, -1, np.inf, -np.inf):
        summed = axes[0] if ord in (1, -1) else axes[1]
        return _extreme(np.sum(np.abs(x), axis=summed, keepdims=True), axes, ord)
    raise ValueError(f"a matrix has no norm of order {ord!r}.")


@composite_rule(np.linalg.norm, ArrayLike, (ArrayLike, str, type(None)))
def norm(x: Array, ord: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    if ord is None:
        return np.linalg.norm(x, axis=axis, keepdims=keepdims)
    axes = tuple(range(np.ndim(x))) if axis is None else normalize_axis_tuple(axis, np.ndim(x))
    if len(axes) not in (1, 2):
        raise ValueError(f"a norm with an `ord` runs over one axis or two, not {len(axes)}.")
    y = _vector_norm(x, ord, axes[0]) if len(axes) == 1 else _matrix_norm(x, ord, axes)
    return np.reshape(y, kept_shape(np.shape(x), axes)) if keepdims else y


@composite_rule(np.linalg.vector_norm, ArrayLike)
def vector_norm(x: Array, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Array:
    y = _vector_norm(as_rows(x, axis), ord, -1)
    return np.reshape(y, kept_shape(np.shape(x), axis)) if keepdims else y


@composite_rule(np.linalg.matrix_norm, ArrayLike)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@composite_rule(np.linalg.cond, ArrayLike)
@np.errstate(all="ignore")
def cond(x: Array, p: Any = None) -> Array:
    value = constant_call(np.linalg.cond, x, p)
    if p in (None, 2, -2):
        s = np.linalg.svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(strong_inv(x), ord=p)
    return with_value(ratio, value)
