"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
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
    primitive,
    rrule,
    strong_multiply,
)
from ..aliases import Array, Function
from ..exact_value import evaluate, with_value
from ..products import conj
from .solving import identity_like, strong_solve
from .spectra import precision

Axes = tuple[int, ...]


@primitive
def euclidean(x: Array, axes: Axes | None) -> Array:
    """The root of the sum of squares over one or two axes, or over all."""
    return np.linalg.norm(x, axis=axes)


def _spread(y: Array, axes: Axes | None) -> Array:
    return np.expand_dims(y, axes) if axes is not None and np.ndim(y) else y


@np.errstate(invalid="ignore")
def _direction(x: Array, y: Array, axes: Axes | None) -> Array:
    """x / y, and 0 at the kink."""
    return x / _spread(np.where(y == 0, np.inf, y), axes)


@frule.register(euclidean, ArrayLike)
def euclidean_frule(tangents: Any, f: Function, x: Array, axes: Axes | None) -> tuple[Array, Array]:
    y = f(x, axes)
    return y, np.sum(strong_multiply(conj(_direction(x, y, axes)), tangents[1]).real, axis=axes)


@rrule.register(euclidean, ArrayLike)
def euclidean_rrule(f: Function, x: Array, axes: Axes | None) -> tuple[Array, Pullback]:
    y = f(x, axes)

    def norm_pullback(dy: Array) -> tuple[Any, ...]:
        return NoTangent(), strong_multiply(_spread(dy, axes), _direction(x, y, axes))

    return y, norm_pullback


def _extreme(x: Array, axis: Any, ord: float) -> Array:
    """The largest entry for a positive `ord`, and the smallest for a negative one."""
    if ord < 0:
        return np.min(x, axis=axis)
    return np.max(x, axis=axis) if x.size else np.sum(x, axis=axis)


def _vector_norm(x: Array, ord: Any, axes: Axes) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    is_constant = isinstance(ord, (int, float, np.number))  # the order may be traced too
    if ord is None or (is_constant and ord == 2):
        return euclidean(x, None if len(axes) == np.ndim(x) else axes)
    size = np.abs(x)
    if ord in (np.inf, -np.inf):
        return _extreme(size, axes, ord)
    if ord == 0:
        return np.sum(size != 0, axis=axes, dtype=size.dtype)
    if is_constant and ord == 1:
        return np.sum(size, axis=axes)
    ord = ord.astype(size.dtype) if hasattr(ord, "astype") else ord
    return np.sum(size**ord, axis=axes) ** (1 / ord)


def _matrix_norm(x: Array, ord: Any, axes: Axes) -> Array:
    if ord in (None, "fro", "f"):
        return euclidean(x, axes)
    if ord in (2, -2, "nuc"):
        s = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        if ord == 2:
            return _extreme(s, -1, ord)
        # A value that is only rounding error is at the kink, where the slope is 0.
        s = np.where(s <= s.shape[-1] * precision(s) * s[..., :1], ignore_derivatives(s), s)
        return np.sum(s, axis=-1) if ord == "nuc" else _extreme(s, -1, ord)
    if ord in (1, -1, np.inf, -np.inf):
        summed = axes[0] if ord in (1, -1) else axes[1]
        return _extreme(np.sum(np.abs(x), axis=summed, keepdims=True), axes, ord)
    raise ValueError("Invalid norm order for matrices.")


def _kept(y: Array, x: Array, axes: Axes, keepdims: bool) -> Array:
    return np.reshape(y, [1 if i in axes else n for i, n in enumerate(np.shape(x))]) if keepdims else y


def _axes(x: Array, axis: Any) -> Axes:
    return tuple(range(np.ndim(x))) if axis is None else normalize_axis_tuple(axis, np.ndim(x))


@composite_rule(np.linalg.norm, ArrayLike)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord is None and axis is None and not keepdims:
        return euclidean(x, None)
    axes = _axes(x, axis)
    if len(axes) == 1 or (ord is None and axis is None):
        return _kept(_vector_norm(x, ord, axes), x, axes, keepdims)
    if len(axes) == 2:
        return _kept(_matrix_norm(x, ord, axes), x, axes, keepdims)
    raise ValueError("Improper number of dimensions to norm.")


@composite_rule(np.linalg.vector_norm, ArrayLike)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    axes = _axes(x, axis)
    if len(axes) == 1:
        return norm(x, ord, axes, keepdims)
    rest = [n for i, n in enumerate(np.shape(x)) if i not in axes]
    length = math.prod(np.shape(x)[i] for i in axes)
    vectors = np.reshape(np.moveaxis(x, axes, range(len(axes))) if rest else x, (length, *rest))
    return _kept(_vector_norm(vectors, ord, (0,)), x, axes, keepdims)


@composite_rule(np.linalg.matrix_norm, ArrayLike)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@composite_rule(np.linalg.cond, ArrayLike)
@np.errstate(all="ignore")
def cond(x: Array, p: Any = None) -> Array:
    value = evaluate(np.linalg.cond, x, p)
    if p in (None, 2, -2):
        s = np.linalg.svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(strong_solve(x, identity_like(x)), ord=p)
    return with_value(value, ratio)
