"""Medians and quantiles: the sorted values, interpolated at a fractional rank. Tied entries share equally."""

from __future__ import annotations

import numpy as np

from ..core import ArrayLike, composite_rule, ignore_derivatives
from .aliases import Array, Axis, Function
from .exact_value import constant_call, is_traced, with_value
from .interpolation import slope_at_kink
from .moments import aligned_weights
from .reduced_axes import as_rows

# alpha + beta for each continuous method, in NumPy's terms. The rank grows with q at the rate n + 1 - alpha - beta.
_ALPHA_PLUS_BETA = {
    "interpolated_inverted_cdf": 1,
    "hazen": 1,
    "weibull": 0,
    "linear": 2,
    "median_unbiased": 2 / 3,
    "normal_unbiased": 3 / 4,
}


def _sorted_rows(a: Array, axis: Axis, skip_nan: bool) -> tuple[Array, Array]:
    """A matrix with one sorted slice in each row, and a column that counts each row's entries other than NaN."""
    rows = as_rows(a, axis)
    rows = np.sort(np.reshape(rows, (-1, rows.shape[-1])), axis=1)
    numbers = rows == rows
    return np.where(numbers, rows, 0) if skip_nan else rows, np.sum(numbers, axis=1, keepdims=True)


def _ranks(quantile: Function, counts: Array, q: Array, method: str) -> Array:
    """The fractional rank for each row and each `q`, which is the same quantile of 0, 1, ..., count - 1."""
    distinct, which = np.unique(counts.ravel(), return_inverse=True)
    table = [np.ravel(quantile(np.arange(max(n, 1), dtype=float), q, method=method)) for n in distinct]
    return np.array(table, float)[which]


def _ranks_of_values(rows: Array, counts: Array, values: Array) -> Array:
    """The rank of each of `values` among the numbers in its row."""
    by_row = np.reshape(values, (-1, len(rows))).T
    found = [np.searchsorted(row[:n], wanted) for row, (n,), wanted in zip(rows, counts, by_row)]
    return np.minimum(found, rows.shape[1] - 1)


def _at(rows: Array, ranks: Array) -> Array:
    return rows[np.arange(rows.shape[0])[:, None], ranks.astype(np.intp)]


def _interpolated(rows: Array, ranks: Array) -> Array:
    below = np.floor(ranks)
    fraction = ranks - below
    return (1 - fraction) * _at(rows, below) + fraction * _at(rows, np.ceil(ranks))


def _slope(rows: Array, counts: Array, ranks: Array, method: str) -> Array:
    """The derivative of the quantile by `q`. Each whole rank is a kink, except the two ends in method "linear"."""
    last = np.maximum(counts - 1, 0)

    def step_after(rank: Array) -> Array:
        if method == "linear":
            rank = np.clip(rank, 0, np.maximum(last - 1, 0))
        return _at(rows, np.clip(rank + 1, 0, last)) - _at(rows, np.clip(rank, 0, last))

    step = slope_at_kink(step_after(np.ceil(ranks) - 1), step_after(np.floor(ranks)))
    return (counts + 1 - _ALPHA_PLUS_BETA[method]) * step


def _passing_nan_on(rows: Array, counts: Array, ranks: Array) -> Array:
    """`ranks`, but for a row with a NaN the rank of that NaN, which sorts last."""
    return np.where(counts < rows.shape[1], rows.shape[1] - 1, ranks)


def _define_quantile(f: Function, strict: Function, largest_q: int) -> None:
    """`strict` is the version of `f` that doesn't skip NaN. `largest_q` is 1, or 100 for percentiles."""
    skip_nan = f is not strict

    @composite_rule(f, ArrayLike, ArrayLike)
    def quantile(
        a: Array,
        q: Array,
        axis: Axis = None,
        overwrite_input: bool = False,  # it permits NumPy to spoil `a`, and doesn't oblige it to
        method: str = "linear",
        keepdims: bool = False,
        weights: Array = None,
    ) -> Array:
        value = constant_call(f, a, q, axis=axis, method=method, keepdims=keepdims, weights=weights)
        if not np.size(a) or not np.size(value):
            return value
        if weights is None:
            rows, counts = _sorted_rows(a, axis, skip_nan)
            ranks = constant_call(_ranks, strict, counts, q, method)
            ranks = ranks if skip_nan else _passing_nan_on(rows, counts, ranks)
        else:  # each result is one of the entries that have weight
            counted = np.where(aligned_weights(weights, np.shape(a), axis) > 0, a, np.nan)
            rows, counts = _sorted_rows(counted, axis, skip_nan=True)
            ranks = constant_call(_ranks_of_values, rows, counts, value)
        with np.errstate(all="ignore"):
            y = _interpolated(rows, ranks)
            if method in _ALPHA_PLUS_BETA and is_traced(q):
                y = y + _slope(rows, counts, ranks, method) * np.ravel(q - ignore_derivatives(q)) / largest_q
        return with_value(y.T, value)


def _define_median(f: Function, skip_nan: bool) -> None:
    @composite_rule(f, ArrayLike)
    def median(a: Array, axis: Axis = None, overwrite_input: bool = False, keepdims: bool = False) -> Array:
        value = constant_call(f, a, axis=axis, keepdims=keepdims)
        if not np.size(a):
            return value
        rows, counts = _sorted_rows(a, axis, skip_nan)
        ranks = np.maximum(counts - 1, 0) / 2
        with np.errstate(all="ignore"):
            return with_value(_interpolated(rows, ranks if skip_nan else _passing_nan_on(rows, counts, ranks)), value)


_define_quantile(np.quantile, np.quantile, 1)
_define_quantile(np.nanquantile, np.quantile, 1)
_define_quantile(np.percentile, np.percentile, 100)
_define_quantile(np.nanpercentile, np.percentile, 100)
_define_median(np.median, skip_nan=False)
_define_median(np.nanmedian, skip_nan=True)
