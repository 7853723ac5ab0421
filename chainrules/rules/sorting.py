"""Sorting, partitions and sets. Equal entries share their derivatives equally."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import (
    ArrayLike,
    NoTangent,
    Pullback,
    composite_rule,
    frule,
    ignore_derivatives,
    linear_rule,
    primitive,
    rrule,
)
from .aliases import Array, Function, Tangents
from .exact_value import constant_call, with_value
from .indexing import positions, scatter
from .precision import widened
from .rearranging import on_axis
from .shapes import converted


@primitive
def group_mean(x: Array, groups: Array) -> Array:
    """`x` with each entry replaced by the mean of those that have its label in `groups`."""
    counts = np.bincount(np.ravel(groups))
    if counts.max(initial=0) <= 1:
        return np.copy(x)
    totals = scatter(widened(x, counts.max()), counts.shape, groups)
    return (totals[groups] / counts[groups]).astype(x.dtype)


linear_rule(group_mean, lambda dy, x, groups: group_mean(dy, groups))


@np.errstate(all="ignore")
def share_ties(x: Array, groups: Array) -> Array:
    """`x`, whose entries are equal within each group, with the derivatives of the groups' means."""
    return with_value(group_mean(x, groups), ignore_derivatives(x))


def _runs(ordered: Array, axis: int) -> Array:
    """A label for each run of equal neighbours along an axis."""
    rows = ordered.swapaxes(axis, -1)
    starts = np.ones(rows.shape, bool)
    np.not_equal(rows[..., 1:], rows[..., :-1], out=starts[..., 1:])
    return starts.cumsum().reshape(rows.shape).swapaxes(axis, -1)


def _order(descending: bool | None) -> dict[str, Any]:
    """NumPy has this keyword from 2.5 on."""
    return {"descending": True} if descending else {}


def _ranks(x: Array, axis: int | None) -> Array:
    """The place of each entry in the sorted array."""
    rows = np.argsort(x, axis).swapaxes(axis or 0, -1)
    ranks = np.empty_like(rows)
    np.put_along_axis(ranks, rows, np.arange(rows.shape[-1]), -1)
    return ranks.swapaxes(axis or 0, -1)


@frule.register(np.sort, ArrayLike)
def sort_frule(
    tangents: Tangents,
    f: Function,
    a: Array,
    axis: int | None = -1,
    kind: Any = None,
    *,
    stable: Any = None,
    descending: bool | None = None,
) -> tuple[Array, Array]:
    y = f(a, axis, kind, stable=stable, **_order(descending))
    moved = np.take_along_axis(tangents[1], np.argsort(a, axis, **_order(descending)), axis)
    return y, group_mean(moved, constant_call(_runs, y, axis or 0))


@rrule.register(np.sort, ArrayLike)
def sort_rrule(
    f: Function,
    a: Array,
    axis: int | None = -1,
    kind: Any = None,
    *,
    stable: Any = None,
    descending: bool | None = None,
) -> tuple[Array, Pullback]:
    y = f(a, axis, kind, stable=stable, **_order(descending))
    ranks = np.argsort(np.argsort(a, axis, **_order(True)), axis) if descending else constant_call(_ranks, a, axis)
    shape, runs = np.shape(a), constant_call(_runs, y, axis or 0)

    def sort_pullback(dy: Array) -> Tangents:
        return NoTangent(), np.take_along_axis(group_mean(dy, runs), ranks, axis).reshape(shape)

    return y, sort_pullback


@composite_rule(np.sort_complex, ArrayLike)
def sort_complex(a: Array) -> Array:
    return converted(np.sort(a), np.sort_complex(np.zeros(1, np.result_type(a))).dtype)


@composite_rule(np.partition, ArrayLike)
def partition(
    a: Array, kth: Any, axis: int | None = -1, kind: str = "introselect", *, descending: bool | None = None
) -> Array:
    # np.argpartition may arrange the two sides otherwise than np.partition does, so it can't say which entry is where.
    arranged = constant_call(np.partition, a, kth, axis, **(_order(descending) or {"kind": kind}))
    return np.take_along_axis(np.sort(a, axis), constant_call(_ranks, arranged, axis), axis)


def top_k(
    a: Array, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    _, indices = constant_call(vars(np)["top_k"], a, k, axis=axis, mode=mode, sorted=sorted)
    ranks = np.take_along_axis(constant_call(_ranks, a, axis), indices, axis)
    return np.take_along_axis(np.sort(a, axis), ranks, axis), indices


if hasattr(np, "top_k"):  # from NumPy 2.6
    composite_rule(np.top_k, ArrayLike)(top_k)


def _drawn_from(pool: Array, result: Any) -> Array:
    """NumPy's `result`, looked up in `pool` so that it has those entries' derivatives. Of a tuple, the first part."""
    if isinstance(result, tuple):
        parts = (_drawn_from(pool, result[0]), *result[1:])
        return result._make(parts) if hasattr(result, "_make") else parts
    ordered = np.sort(pool, axis=None)
    return ordered[np.searchsorted(ordered, result)]


def _unique_slices(ar: Array, axis: int, **options: Any) -> Any:
    """`np.unique` along an axis, where whole slices tie."""
    _, first, inverse = constant_call(np.unique, ar, True, True, False, axis, **options)
    slices = np.moveaxis(ar, axis, 0)
    places = positions(slices.shape[1:])
    groups = on_axis(inverse, 0, slices.ndim) * places.size + places
    return np.moveaxis(share_ties(slices, groups)[first], 0, axis)


@composite_rule(np.unique, ArrayLike)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    result = constant_call(np.unique, ar, return_index, return_inverse, return_counts, axis, **options)
    if axis is None or np.ndim(ar) == 1:
        return _drawn_from(ar, result)
    values = _unique_slices(ar, axis, **options)
    return (values, *result[1:]) if isinstance(result, tuple) else values


def _set_operation(f: Function, sources: int) -> None:
    """Register a function whose result holds entries of its first `sources` arguments."""

    @composite_rule(f, *[ArrayLike] * sources)
    def set_operation(*args: Any, **kwargs: Any) -> Any:
        pool = np.concatenate([np.ravel(x) for x in args[:sources]])
        return _drawn_from(pool, constant_call(f, *args, **kwargs))


for _f in (np.unique_values, np.unique_counts, np.unique_inverse, np.unique_all, np.setdiff1d):
    _set_operation(_f, sources=1)
for _g in (np.union1d, np.intersect1d, np.setxor1d):
    _set_operation(_g, sources=2)
