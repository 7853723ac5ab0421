"""NumPy's functions that write to an argument, as `x[index] = values`. They serve engines whose tracers allow that."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import ArrayLike, Tracer, TracerError, as_array, composite_rule
from .exact_value import evaluate
from .indexing import Shape, positions, scatter
from .selecting import along_axis, in_range, unravelled
from .shapes import converted
from .sorting import share_ties


def _require_traced(target: Any, name: str) -> None:
    if not isinstance(target, Tracer):
        raise TracerError(
            f"np.{name} would lose the derivatives that it writes into a plain {type(target).__name__}.\n"
            "Make the array from a traced one, as in np.zeros_like(x, shape=...), or wrap the code in chainrules.adapt."
        )


def _write_cyclically(a: Any, places: Any, values: Any) -> None:
    """`a.flat[places] = values`, which repeats the values as often as it needs to."""
    if np.size(values) and np.size(places):
        target = a if a.ndim else a[None]
        target[unravelled(places, target.shape)] = np.take(values, np.arange(np.size(places)), mode="wrap")


def _sources(write: Callable[..., Any], shape: Shape, selection: Any, values_shape: Shape, *options: Any) -> Any:
    """For each entry of an array, the position of the value that `write` puts there, or -1."""
    sources = np.full(shape, -1)
    write(sources, selection, positions(values_shape), *options)
    return sources


def _write_as(write: Callable[..., Any], a: Any, selection: Any, values: Any, *options: Any) -> None:
    sources = evaluate(_sources, write, a.shape, selection, np.shape(values), *options)
    if np.size(values):
        a[...] = np.where(sources < 0, a, np.take(values, sources))


@composite_rule(np.put, object, ArrayLike, ArrayLike)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    _require_traced(a, "put")
    if np.size(ind) and not a.size:
        raise IndexError("cannot replace elements of an empty array")
    _write_cyclically(a, np.ravel(in_range(ind, a.size, mode)), v)


@composite_rule(np.put_along_axis, object, object, ArrayLike)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    _require_traced(arr, "put_along_axis")
    if axis is None or np.ndim(indices) != arr.ndim or indices.dtype.kind not in "iu":
        _write_as(np.put_along_axis, arr, indices, values, axis)
    else:
        arr[along_axis(arr.shape, indices, np.lib.array_utils.normalize_axis_index(axis, arr.ndim))] = values


@composite_rule(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    _require_traced(a, "putmask")
    _write_as(np.putmask, a, mask, as_array(values))


@composite_rule(np.place, object, object, ArrayLike)
def place(arr: Any, mask: Any, vals: Any) -> None:
    _require_traced(arr, "place")
    _write_as(np.place, arr, mask, vals)


@composite_rule(np.fill_diagonal, object, ArrayLike)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    _require_traced(a, "fill_diagonal")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"np.fill_diagonal needs a matrix, or more axes of equal length, not shape {a.shape}.")
    width = a.shape[-1]
    end = a.size if wrap else min(a.size, width**a.ndim)
    _write_cyclically(a, np.arange(0, end, sum(width**k for k in range(a.ndim))), val)


@composite_rule(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    _require_traced(dst, "copyto")
    src, where = as_array(src), as_array(where)
    dtype = np.result_type(src, dst.dtype) if isinstance(src, (int, float, complex)) else np.result_type(src)
    if not np.can_cast(dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast array data from {dtype!r} to {dst.dtype!r} according to the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, src, dst)


# `ufunc.at` applies the ufunc once for each time that the index names an entry. Each function below takes the selected
# entries, the operands, and the `leaders`: for each, the one among the repeats of its entry that stands for them all.
# It returns the final value of each entry at its leader's place.


def _leaders(shape: Shape, index: Any, selected: Shape) -> Any:
    """Only the selected entries of the scratch array are touched, so its size costs nothing."""
    scratch = np.empty(shape, np.intp)
    scratch[index] = positions(selected)
    return np.ravel(scratch[index])


def _summed(ufunc: np.ufunc, entries: Any, leaders: Any, operand: Any) -> Any:
    return ufunc(entries, scatter(operand, entries.shape, leaders))


def _contest(ufunc: np.ufunc, candidates: Any, leaders: Any) -> tuple[Any, Any]:
    """Groups in which each entry's winning candidates tie, and a winner at each leader's place.

    The candidates are the selected entries, of which only the leaders take part, and then the operands.
    """
    count = len(leaders)
    best = candidates[:count].copy()
    ufunc.at(best, leaders, candidates[count:])
    own, contest = np.arange(2 * count), np.tile(leaders, 2)
    wins = (candidates == best[contest]) | (np.isnan(candidates) & np.isnan(best[contest]))
    wins[:count] &= leaders == own[:count]
    winners = np.arange(count)
    winners[contest[wins]] = own[wins]
    return np.where(wins, winners[contest], own), winners


def _extreme(ufunc: np.ufunc, entries: Any, leaders: Any, operand: Any) -> Any:
    candidates = np.concatenate([entries, operand])
    groups, winners = evaluate(_contest, ufunc, candidates, leaders)
    return share_ties(candidates, groups)[winners]


def _in_rounds(ufunc: np.ufunc, entries: Any, leaders: Any, *operands: Any) -> Any:
    """Round k applies the ufunc to the k-th repeat of every entry at once."""
    by_entry = np.argsort(leaders, stable=True)
    turns = np.arange(len(leaders)) - np.searchsorted(leaders[by_entry], leaders[by_entry])
    state = np.copy(entries)
    for members in np.split(by_entry[np.argsort(turns)], np.cumsum(np.bincount(turns))[:-1]):
        slots = leaders[members]
        state[slots] = ufunc(state[slots], *(operand[members] for operand in operands))
    return state


# A sum over this many more entries than were selected costs less than finding the leaders.
_FEW_ENTRIES = 1000

_COMBINERS: dict[np.ufunc, Callable[..., Any]] = {
    **dict.fromkeys((np.add, np.subtract), _summed),
    **dict.fromkeys((np.maximum, np.minimum, np.fmax, np.fmin), _extreme),
}


def _at_rule(ufunc: np.ufunc) -> None:
    @composite_rule(ufunc.at)
    def ufunc_at(a: Any, indices: Any, b: Any = None) -> None:
        _require_traced(a, f"{ufunc.__name__}.at")
        entries = a[indices]
        shape = np.shape(entries)
        operands = [] if b is None else [np.broadcast_to(as_array(b), shape)]
        combine = _COMBINERS.get(ufunc, _in_rounds)
        if combine is _summed:
            operands = [converted(operands[0], np.result_type(a, operands[0]))]
            if a.size <= _FEW_ENTRIES + 4 * math.prod(shape):
                a[...] = ufunc(a, scatter(operands[0], a.shape, indices))
                return
        leaders = evaluate(_leaders, a.shape, indices, shape)
        final = combine(ufunc, np.ravel(entries), leaders, *map(np.ravel, operands))
        a[indices] = np.reshape(final[leaders], shape)


for _ufunc in {f: None for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}:
    if {"d->d", "dd->d", "di->d"}.intersection(_ufunc.types):
        _at_rule(_ufunc)
