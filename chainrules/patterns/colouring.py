"""Grouping the columns and rows of a pattern, so that one pass finds a whole group.

Columns that share no row can be added up in one forward pass, and still be told apart (Curtis, Powell and Reid). One
full row would forbid that, so the longest rows are found apart, by reverse passes, if that takes fewer in all.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ..core.values.aliases import NDArray
from .graph import INDEX
from .reachability import Pattern, rows_of


class Colouring(NamedTuple):
    """Each column's colour, and each row's. It is -1 for one that no pass seeds.

    An entry is read from the pass of its row, if that has a colour. Otherwise it is read from that of its column, or in
    a symmetric matrix, if that has none, from its mirror image.
    """

    columns: NDArray
    rows: NDArray


def _greedy(members: Pattern) -> NDArray:
    """For each row, the first colour that no earlier row has which shares a column with it. -1 for an empty row."""
    filled = np.diff(members.indptr) > 0
    if np.bincount(members.indices).max(initial=0) == np.count_nonzero(filled):  # one column is in them all
        return np.where(filled, np.cumsum(filled) - 1, -1).astype(INDEX)
    indices, bounds = members.indices.tolist(), members.indptr.tolist()
    taken, colours = [0] * members.shape[1], []  # the colours in each column, as the bits of an integer
    for start, stop in itertools.pairwise(bounds):
        columns, forbidden = indices[start:stop], 0
        for column in columns:
            forbidden |= taken[column]
        free = ~forbidden & (forbidden + 1)
        for column in columns:
            taken[column] |= free
        colours.append(free.bit_length() - 1 if columns else -1)
    return np.array(colours, INDEX)


def _periodic(pattern: Pattern) -> NDArray | None:
    """For a matrix of a few diagonals, the columns' numbers modulo a period that tells those apart, if one is short."""
    lengths = np.diff(pattern.indptr)
    diagonals = np.flatnonzero(np.bincount(pattern.indices + np.repeat(np.arange(len(lengths), 0, -1), lengths)))
    for period in range(max(len(diagonals), 1), lengths.max(initial=0) + 2):
        if len(np.unique(diagonals % period)) == len(diagonals) and period < pattern.shape[1]:
            return np.arange(pattern.shape[1], dtype=INDEX) % period
    return None


def _only_rows(pattern: Pattern, chosen: NDArray) -> Pattern:
    """The pattern with its other rows emptied."""
    if chosen.all():
        return pattern
    lengths = np.diff(pattern.indptr)
    indptr = np.append(0, np.cumsum(lengths * chosen)).astype(INDEX)
    return rows_of(pattern.indices[np.repeat(chosen, lengths)], indptr, pattern.shape[1])


def _long_rows(pattern: Pattern) -> NDArray:
    """Which rows to find by reverse passes.

    The others need as many colours as the longest of them has entries, and these as many as their fullest column has.
    The cut that makes the sum least is sought among the powers of two. It must be worth a second kind of pass.
    """
    lengths = np.diff(pattern.indptr)
    best, fewest = np.zeros(len(lengths), bool), 0.75 * lengths.max(initial=0)
    for rank in np.unique(np.frexp(lengths[lengths > 0])[1]):
        long = lengths >= 2 ** (int(rank) - 1)
        passes = lengths[~long].max(initial=0) + np.bincount(pattern.indices[np.repeat(long, lengths)]).max()
        if passes + 1 < fewest:
            best, fewest = long, passes + 1
    return best


def colour(pattern: Pattern, long: NDArray | None = None, symmetric: bool = False) -> Colouring:
    """`long` says which rows are found by reverse passes. By default that is chosen for the fewest passes."""
    long = _long_rows(pattern) if long is None else long
    columns = None if long.any() or not pattern.nnz else _periodic(pattern)
    if columns is None:
        by_columns = _only_rows(pattern, ~long).T.tocsr()
        columns = _greedy(_only_rows(by_columns, ~long) if symmetric else by_columns)
    rows = np.full(len(long), -1, INDEX)
    if long.any():
        rows[long] = _greedy(pattern[long])
    return Colouring(columns, rows)
