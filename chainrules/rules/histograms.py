"""Counting into bins. Counts are linear in the weights and piecewise constant in the samples; edges may move too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import AbstractZero, ArrayLike, NoRuleError, NoTangent, Pullback, as_array, composite_rule, frule, rrule
from .aliases import Array, Function, Tangents
from .exact_value import constant_call, with_value
from .rearranging import on_axis


@frule.register(np.bincount, ArrayLike)
@frule.register(np.bincount, ArrayLike, ArrayLike)
def bincount_frule(
    tangents: Tangents, f: Function, x: Array, weights: Array = None, minlength: int = 0
) -> tuple[Array, Array]:
    dweights = tangents[2]
    return f(x, weights, minlength), dweights if isinstance(dweights, AbstractZero) else f(x, dweights, minlength)


@rrule.register(np.bincount, ArrayLike)
@rrule.register(np.bincount, ArrayLike, ArrayLike)
def bincount_rrule(f: Function, x: Array, weights: Array = None, minlength: int = 0) -> tuple[Array, Pullback]:
    weighted = weights is not None

    def bincount_pullback(dy: Array) -> Tangents:
        return NoTangent(), NoTangent(), dy[x.astype(np.intp)] if weighted else NoTangent(), NoTangent()

    return f(x, weights, minlength), bincount_pullback


def _edges(value: Array, samples: Array, bins: Any, limits: Any) -> Array:
    """NumPy's bin edges `value` for one axis, with their derivatives by `bins`, `limits` or the extreme samples."""
    if not isinstance(bins, str) and np.ndim(bins := as_array(bins)):
        return bins  # NumPy hands back the very array, which is why these rules may return views
    if np.iscomplexobj(samples):
        raise NoRuleError("no derivative for a histogram of complex samples.\nCount np.real or np.abs of them.")
    if limits is None and not np.size(samples):
        return value
    low, high = (np.min(samples), np.max(samples)) if limits is None else limits
    return with_value(np.linspace(low, high, len(value)), value)


def _cells(columns: Sequence[Array], edges: Sequence[Array]) -> Array:
    """The flat index of each sample's cell. Those outside get the index after the last."""
    cell, inside = 0, True
    for samples, bounds in zip(columns, edges):
        count = len(bounds) - 1
        cell = cell * count + np.minimum(np.searchsorted(bounds, samples, side="right") - 1, count - 1)
        inside = inside & (bounds[0] <= samples) & (samples <= bounds[-1])
    return np.where(inside, cell, math.prod(len(bounds) - 1 for bounds in edges))


def _totals(cells: Array, weights: Array, size: int) -> Array:
    if weights is not None and weights.dtype.kind == "c":
        return _totals(cells, weights.real, size) + 1j * _totals(cells, weights.imag, size)
    return np.bincount(cells, weights, size + 1)[:size]


def _heights(value: Array, columns: Sequence[Array], edges: Sequence[Array], density: Any, weights: Array) -> Array:
    """NumPy's histogram `value`, with its derivatives by the weights and, for a density, by the edges."""
    if weights is None and not density:
        return value
    weights = weights if weights is None else np.ravel(as_array(weights))
    y = np.reshape(_totals(constant_call(_cells, columns, edges), weights, value.size), value.shape)
    if density:
        with np.errstate(all="ignore"):
            y = y / np.sum(y)
            for i, bounds in enumerate(edges):
                y = y / on_axis(np.diff(bounds), i, y.ndim)
    return with_value(y, value)


@composite_rule(np.histogram_bin_edges, ArrayLike, view=True)
def histogram_bin_edges(a: Array, bins: Any = 10, range: Any = None, weights: Array = None) -> Array:
    return _edges(constant_call(np.histogram_bin_edges, a, bins, range, weights), a, bins, range)


@composite_rule(np.histogram, ArrayLike, view=True)
def histogram(a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None) -> Any:
    heights, edges = constant_call(np.histogram, a, bins, range, density, weights)
    edges = _edges(edges, a, bins, range)
    return _heights(heights, [np.ravel(a)], [edges], density, weights), edges


@composite_rule(np.histogramdd, view=True)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None) -> Any:
    heights, edges = constant_call(np.histogramdd, sample, bins, range, density, weights)
    # A matrix has one sample in each row, but a sequence has one coordinate in each entry.
    columns = list(sample.T if getattr(sample, "ndim", 0) == 2 else np.atleast_2d(as_array(sample)))
    each_bins = bins if isinstance(bins, (list, tuple)) or np.ndim(bins) else [bins] * len(columns)
    edges = list(map(_edges, edges, columns, each_bins, [None] * len(columns) if range is None else range))
    return _heights(heights, columns, edges, density, weights), edges


@composite_rule(np.histogram2d, ArrayLike, ArrayLike, view=True)
def histogram2d(
    x: Array, y: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> Any:
    if (isinstance(bins, (list, tuple)) or np.ndim(bins)) and len(bins) > 2:  # one set of edges for both axes
        bins = [as_array(bins)] * 2
    heights, edges = histogramdd([x, y], bins, range, density, weights)
    return heights, *edges
