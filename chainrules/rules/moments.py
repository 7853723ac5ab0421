"""Weighted means, covariances and correlations."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import ArrayLike, as_array, composite_rule, ignore_derivatives, primitive, scalar_rule
from .aliases import Array, Axis, DType
from .exact_value import constant_call
from .overriding import overridable
from .products import conj
from .reductions import count_selected, divided
from .shapes import converted


def aligned_weights(weights: Array, shape: tuple[int, ...], axis: Axis) -> Array:
    """Weights for the whole array or for its axes `axis`, in a shape that broadcasts against it."""
    weights = as_array(weights)
    if np.shape(weights) == shape:
        return weights
    if axis is None:
        raise TypeError(f"weights of shape {np.shape(weights)} need an `axis` for an array of shape {shape}.")
    axes = normalize_axis_tuple(axis, len(shape))
    if np.shape(weights) != tuple(shape[i] for i in axes):
        raise ValueError(f"weights of shape {np.shape(weights)} don't fit the axes {axes} of the shape {shape}.")
    in_order = np.transpose(weights, tuple(map(axes.index, sorted(axes))))
    return np.reshape(in_order, tuple(n if i in axes else 1 for i, n in enumerate(shape)))


@overridable
def require_normalisable(total: Array) -> None:
    if np.any(total == 0):
        raise ZeroDivisionError("the weights of np.average sum to zero, so they can't be normalised.")


@composite_rule(np.average, ArrayLike)
def average(a: Array, axis: Axis = None, weights: Array = None, returned: bool = False, keepdims: bool = False) -> Any:
    axis = axis if axis is None else normalize_axis_tuple(axis, np.ndim(a))
    if weights is None:
        y = np.mean(a, axis=axis, keepdims=keepdims)
        total = converted(count_selected(a, axis, keepdims, True), y.dtype)
    else:
        weights = aligned_weights(weights, np.shape(a), axis)
        dtype = np.result_type(a, weights, 1.0 if np.result_type(a).kind in "fc" else np.float64)
        total = np.sum(weights, axis=axis, dtype=dtype, keepdims=keepdims)
        require_normalisable(total)
        y = np.sum(np.multiply(a, weights, dtype=dtype), axis=axis, keepdims=keepdims) / total
    return (y, total + np.zeros_like(ignore_derivatives(y))) if returned else y


def _variables(x: Array, dtype: DType, transpose: bool) -> Array:
    """A matrix with one variable in each row."""
    if np.ndim(x) > 2:
        raise ValueError(f"np.cov takes arrays of at most 2 dimensions, not of shape {np.shape(x)}.")
    x = converted(np.atleast_2d(x), dtype)
    return x.T if transpose else x


def _check_cov_weights(count: int, fweights: Array, aweights: Array) -> bool:
    """Let NumPy refuse bad weights. It returns a value because `compile` can't record a call that has none."""
    np.cov(np.zeros(count), ddof=0, fweights=fweights, aweights=aweights)
    return True


@composite_rule(np.cov, ArrayLike)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Array = None,
    fweights: Array = None,
    aweights: Array = None,
    dtype: DType = None,
) -> Array:
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"np.cov takes an integer ddof, not {ddof}.")
    ddof = (0 if bias else 1) if ddof is None else ddof
    y = y if y is None else as_array(y)
    dtype = np.result_type(m, m if y is None else y, np.float64) if dtype is None else dtype
    # Before 2.2, NumPy took a single row for one variable, whatever `rowvar` said.
    one_row_is_a_variable = np.shape(m)[:1] == (1,) and np.lib.NumpyVersion(np.__version__) < "2.2.0"
    x = _variables(m, dtype, not rowvar and np.ndim(m) == 2 and not one_row_is_a_variable)
    if x.shape[0] == 0:
        return np.zeros((0, 0))
    if y is not None:
        x = np.concatenate([x, _variables(y, dtype, not rowvar and np.ndim(y) == 2 and y.shape[0] != 1)])
    if fweights is None and aweights is None:
        centred = weighted = x - np.mean(x, axis=1, keepdims=True)
        freedom = int(x.shape[1]) - ddof  # int refuses a length that is not known yet, which is NaN
    else:
        constant_call(_check_cov_weights, x.shape[1], fweights, aweights)
        reliability = np.float64(1) if aweights is None else as_array(aweights)
        weights = reliability * (np.float64(1) if fweights is None else constant_call(np.asarray, fweights, float))
        total = np.sum(weights)
        centred = (x - (x @ weights / total)[:, None]).astype(dtype)
        weighted = centred * weights
        freedom = total - ddof * np.sum(weights * reliability) / total
    return np.squeeze(divided(centred @ conj(weighted).T, np.where(freedom > 0, freedom, 0)))


@primitive
def clip_rounding(r: Array) -> Array:
    """Correlations, with the rounding errors that take them past 1 cut off. That is no kink, so the slope stays 1."""
    return np.clip(r.real, -1, 1) + 1j * np.clip(r.imag, -1, 1) if r.dtype.kind == "c" else np.clip(r, -1, 1)


scalar_rule(clip_rounding, lambda y, r: 1)


@composite_rule(np.corrcoef, ArrayLike)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, dtype: DType = None) -> Array:
    c = np.cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    scale = np.sqrt(np.real(np.diagonal(c)))
    return clip_rounding(c / scale[:, None] / scale)
