"""Statistics of samples. Of the values of `nan_policy`, only the default has a rule."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.stats

from ... import as_array
from .. import _ufuncs as sp
from .._mirrors import Array, mirrored
from ..special._incomplete import power_product


def _count(a: Array, axis: Any) -> int:
    return int(np.prod(a.shape if axis is None else np.take(a.shape, axis)))


def _standardised(a: Array, axis: Any, ddof: int = 0) -> Array:
    """As in SciPy, it is NaN for a sample whose spread is no more than the rounding of its mean."""
    mean, spread = np.mean(a, axis, keepdims=True), np.std(a, axis, ddof=ddof, keepdims=True)
    constant = spread <= np.finfo(spread.dtype).eps * np.abs(mean)
    return (a - mean) / (spread * np.where(constant, np.nan, 1).astype(spread.dtype))


def _standard_moment(a: Array, order: int, axis: Any) -> Array:
    return np.mean(_standardised(a, axis) ** order, axis)


@mirrored(scipy.stats.zscore)
def zscore(a: Array, axis: Any = 0, ddof: int = 0) -> Array:
    return _standardised(as_array(a), axis, ddof)


@mirrored(scipy.stats.skew)
def skew(a: Array, axis: Any = 0, bias: bool = True) -> Array:
    a = as_array(a)
    y, n = _standard_moment(a, 3, axis), _count(a, axis)
    return y if bias or n < 3 else y * (n * (n - 1)) ** 0.5 / (n - 2)


@mirrored(scipy.stats.kurtosis)
def kurtosis(a: Array, axis: Any = 0, fisher: bool = True, bias: bool = True) -> Array:
    a = as_array(a)
    y, n = _standard_moment(a, 4, axis), _count(a, axis)
    excess = y - 3 if bias or n < 4 else ((n + 1) * y - 3 * (n - 1)) * (n - 1) / ((n - 2) * (n - 3))
    return excess if fisher else excess + 3


@mirrored(scipy.stats.gmean)
def gmean(a: Array, axis: Any = 0, *, weights: Any = None) -> Array:
    a = as_array(a)
    a, weights = np.broadcast_arrays(a, np.ones((), a.dtype) if weights is None else as_array(weights))
    shares = weights / np.sum(weights, axis, keepdims=True)
    return power_product(a, shares, 0 if _count(a, axis) else np.nan, axis)


@mirrored(scipy.stats.entropy)
def entropy(pk: Array, qk: Array = None, base: Any = None, axis: Any = 0) -> Array:
    if base is not None and base <= 0:
        raise ValueError("base must be a positive number or None.")
    given = np.broadcast_arrays(*(as_array(x) for x in (pk, qk) if x is not None))
    shares = [x / np.sum(x, axis, keepdims=True) for x in given]
    total = np.sum(sp.entr(*shares) if qk is None else sp.rel_entr(*shares), axis)
    return total if base is None else total / np.log(base * np.ones((), total.dtype))
