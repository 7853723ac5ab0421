"""`ufunc.at`, which applies a ufunc in place, once for each time that the index names an entry.

The selected entries are read into a vector, in which one entry of the array may occur several times. One of those
occurrences is its *leader*. A *combiner* takes that vector, each occurrence's leader and the operands, and returns a
vector with each entry's final value at its leader's place.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core import as_array, composite_rule
from .aliases import Array, Function
from .exact_value import constant_call, with_value
from .indexing import Shape, positions, scatter
from .inplace import require_traced
from .precision import safe_terms
from .shapes import converted
from .sorting import share_ties


def _leaders(shape: Shape, index: Any, selected: Shape) -> Array:
    """The leader of each selected entry. Only those entries of `scratch` are touched, so its size costs nothing."""
    scratch = np.empty(shape, np.intp)
    scratch[index] = positions(selected)
    return np.ravel(scratch[index])


def _applied(ufunc: np.ufunc, a: Array, index: Any, operand: Array) -> Array:
    a = a.copy()
    ufunc.at(a, index, operand)
    return a


def _summed(ufunc: np.ufunc, entries: Array, leaders: Any, operand: Array) -> Array:
    total = ufunc(entries, scatter(operand, entries.shape, leaders))
    if operand.size <= safe_terms(entries.dtype):
        return total
    return with_value(total, constant_call(_applied, ufunc, entries, leaders, operand))  # NumPy rounds after each term


def _find_winners(ufunc: np.ufunc, candidates: Any, leaders: Array) -> tuple[Any, Any]:
    """Labels that put the tied winners of each entry in one group, and at each leader's place the index of a winner.

    The candidates are the selected entries, of which only the leaders compete, followed by the operands.
    """
    count = len(leaders)
    best = candidates[:count].copy()
    ufunc.at(best, leaders, candidates[count:])
    own, rivals = np.arange(2 * count), np.tile(leaders, 2)
    wins = (candidates == best[rivals]) | (np.isnan(candidates) & np.isnan(best[rivals]))
    wins[:count] &= leaders == own[:count]
    winners = np.arange(count)
    winners[rivals[wins]] = own[wins]
    return np.where(wins, winners[rivals], own), winners


def _extreme(ufunc: np.ufunc, entries: Array, leaders: Array, operand: Array) -> Array:
    candidates = np.concatenate([entries, operand])
    groups, winners = constant_call(_find_winners, ufunc, candidates, leaders)
    return share_ties(candidates, groups)[winners]


def _in_rounds(ufunc: np.ufunc, entries: Array, leaders: Array, *operands: Any) -> Array:
    """Round k applies the ufunc to the k-th repeat of every entry at once."""
    by_entry = np.argsort(leaders, stable=True)
    turns = np.arange(len(leaders)) - np.searchsorted(leaders[by_entry], leaders[by_entry])
    state = np.copy(entries)
    for members in np.split(by_entry[np.argsort(turns)], np.cumsum(np.bincount(turns))[:-1]):
        slots = leaders[members]
        state[slots] = ufunc(state[slots], *(operand[members] for operand in operands))
    return state


# Up to about this size, adding to the whole array costs less than finding the leaders.
_FEW_ENTRIES = 1000

_COMBINERS: dict[np.ufunc, Function] = {
    **dict.fromkeys((np.add, np.subtract), _summed),
    **dict.fromkeys((np.maximum, np.minimum, np.fmax, np.fmin), _extreme),
}


def _at_rule(ufunc: np.ufunc) -> None:
    @composite_rule(ufunc.at)
    def ufunc_at(a: Array, indices: Any, b: Array = None) -> None:
        require_traced(a, f"{ufunc.__name__}.at")
        entries = a[indices]
        shape = np.shape(entries)
        operands = [] if b is None else [np.broadcast_to(as_array(b), shape)]
        combine = _COMBINERS.get(ufunc, _in_rounds)
        if combine is _summed:
            operands = [converted(operands[0], np.result_type(a, operands[0]))]
            if a.size <= _FEW_ENTRIES + 4 * math.prod(shape):
                a[...] = _summed(ufunc, a, indices, operands[0])
                return
        leaders = constant_call(_leaders, a.shape, indices, shape)
        final = combine(ufunc, np.ravel(entries), leaders, *map(np.ravel, operands))
        a[indices] = np.reshape(final[leaders], shape)


for _ufunc in {f: None for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}:
    if {"d->d", "dd->d", "di->d"}.intersection(_ufunc.types):
        _at_rule(_ufunc)
