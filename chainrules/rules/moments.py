"""Weighted means, variances and covariances."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import ArrayLike, as_array, composite_rule, primitive, scalar_rule
from .exact_value import evaluate
from .products import conj
from .reductions import count_selected

Array = Any


def _divided(total: Array, count: Any) -> Array:
    """`total / count` in the dtype of `total`."""
    quotient = np.divide(total, count)
    return quotient if quotient.dtype == total.dtype else quotient.astype(total.dtype)


def selected_mean(a: Array, axis: Any, dtype: Any, keepdims: bool, where: Any) -> Array:
    if where is True:
        return np.mean(a, axis=axis, dtype=dtype, keepdims=keepdims)
    total = np.sum(np.where(where, a, 0), axis=axis, dtype=dtype, keepdims=keepdims)
    return _divided(total, count_selected(np.shape(a), axis, keepdims, where))


@primitive
def standard_deviation(variance: Array) -> Array:
    """The square root, with slope 0 at 0: there the standard deviation has a kink, as a norm does."""
    return np.sqrt(variance)


scalar_rule(standard_deviation, lambda y, variance: np.where(y == 0, 0, 0.5 / y))


def _define_spread(f: Callable[..., Any], *, root: bool, skip_nan: bool) -> None:
    @composite_rule(f, ArrayLike)
    def variance(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Array:
        if correction is not None and ddof != 0:
            raise ValueError("ddof and correction are two names for one argument: give only one of them.")
        if skip_nan:
            where = np.logical_and(where, a == a)
        deviation = a - (selected_mean(a, axis, dtype, True, where) if mean is None else as_array(mean))
        if where is not True:
            deviation = np.where(where, deviation, 0)
        if skip_nan and np.result_type(a).kind in "fc" and deviation.dtype != np.result_type(a):
            deviation = deviation.astype(np.result_type(a))  # NumPy subtracts in place here
        squares = np.real(deviation * conj(deviation)) if deviation.dtype.kind == "c" else np.square(deviation)
        freedom = count_selected(np.shape(a), axis, keepdims, where) - (ddof if correction is None else correction)
        if type(freedom) is not int or freedom <= 0:
            freedom = np.where(freedom > 0, freedom, np.nan if skip_nan else 0)
        y = _divided(np.sum(squares, axis=axis, dtype=dtype, keepdims=keepdims), freedom)
        return standard_deviation(y) if root else y


_define_spread(np.var, root=False, skip_nan=False)
_define_spread(np.std, root=True, skip_nan=False)
_define_spread(np.nanvar, root=False, skip_nan=True)
_define_spread(np.nanstd, root=True, skip_nan=True)


def aligned_weights(weights: Any, shape: tuple[int, ...], axis: Any) -> Array:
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


@composite_rule(np.average, ArrayLike)
def average(a: Array, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: bool = False) -> Any:
    axis = axis if axis is None else normalize_axis_tuple(axis, np.ndim(a))
    if weights is None:
        y = np.mean(a, axis=axis, keepdims=keepdims)
        total = y.dtype.type(np.size(a) / y.size)
    else:
        weights = aligned_weights(weights, np.shape(a), axis)
        dtype = np.result_type(a, weights, 1.0 if np.result_type(a).kind in "fc" else np.float64)
        total = np.sum(weights, axis=axis, dtype=dtype, keepdims=keepdims)
        if not hasattr(total, "chunks") and np.any(total == 0):  # a lazy array isn't computed just to check it
            raise ZeroDivisionError("the weights of np.average sum to zero, so they can't be normalised.")
        y = np.sum(np.multiply(a, weights, dtype=dtype), axis=axis, keepdims=keepdims) / total
    return (y, total + np.zeros(y.shape, y.dtype)) if returned else y


def _variables(x: Array, dtype: Any, transpose: bool) -> Array:
    """A matrix with one variable in each row."""
    if np.ndim(x) > 2:
        raise ValueError(f"np.cov takes arrays of at most 2 dimensions, not of shape {np.shape(x)}.")
    x = np.atleast_2d(x)
    x = x if x.dtype == dtype else x.astype(dtype)
    return x.T if transpose else x


def _check_cov_weights(count: int, fweights: Any, aweights: Any) -> bool:
    np.cov(np.zeros(count), ddof=0, fweights=fweights, aweights=aweights)
    return True


@composite_rule(np.cov, ArrayLike)
def cov(
    m: Array,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    dtype: Any = None,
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
        freedom = x.shape[1] - ddof
    else:
        evaluate(_check_cov_weights, x.shape[1], fweights, aweights)
        reliability = np.float64(1) if aweights is None else as_array(aweights)
        weights = reliability * (np.float64(1) if fweights is None else evaluate(np.asarray, fweights, float))
        total = np.sum(weights)
        centred = (x - (x @ weights / total)[:, None]).astype(dtype)
        weighted = centred * weights
        freedom = total - ddof * np.sum(weights * reliability) / total
    return np.squeeze(_divided(centred @ conj(weighted).T, np.where(freedom > 0, freedom, 0)))


@primitive
def clip_rounding(r: Array) -> Array:
    """Correlations, with the rounding errors that take them past 1 cut off. That is no kink, so the slope stays 1."""
    return np.clip(r.real, -1, 1) + 1j * np.clip(r.imag, -1, 1) if r.dtype.kind == "c" else np.clip(r, -1, 1)


scalar_rule(clip_rounding, lambda y, r: 1)


@composite_rule(np.corrcoef, ArrayLike)
def corrcoef(x: Array, y: Any = None, rowvar: bool = True, dtype: Any = None) -> Array:
    c = np.cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    scale = np.sqrt(np.real(np.diagonal(c)))
    return clip_rounding(c / scale[:, None] / scale)
