"""Reading the stored entries of a Jacobian from one pass for each colour."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import numpy as np

from ..core.values.aliases import Array, NDArray
from ..patterns.colouring import Colouring
from ..patterns.reachability import Pattern

Seeds = Callable[[int, int], NDArray]
"""The flat directions with the numbers from `start` to `stop`, one in each row."""
Passes = Callable[[int, Seeds], Iterable[tuple[int, int, Array]]]
"""From a count of directions and their seeds to `(start, stop, rows of results)`, for each batch of them."""


class _Side:
    """The passes in one direction. Each entry that they find lies at one of the `positions` of one of their results."""

    def __init__(self, colours: NDArray, passes: NDArray, positions: NDArray, length: int) -> None:
        self.colours, self.count, self.length = colours, int(colours.max(initial=-1)) + 1, length
        self.places = passes.astype(np.intp) * length + positions

    def seeds(self, start: int, stop: int) -> NDArray:
        return np.equal.outer(np.arange(start, stop, dtype=self.colours.dtype), self.colours)

    @functools.cached_property
    def _by_colour(self) -> tuple[NDArray, NDArray]:
        """The places in order, and where each entry is among them."""
        order = np.argsort(self.places, stable=True)
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        return self.places[order], ranks

    def entries(self, passes: Passes) -> Array:
        parts = []
        for start, stop, found in passes(self.count, self.seeds):
            if stop - start == self.count:
                return np.ravel(found)[self.places]
            places, first = self._by_colour[0], start * self.length
            parts.append(np.ravel(found)[places[slice(*places.searchsorted([first, stop * self.length]))] - first])
        return np.concatenate(parts)[self._by_colour[1]]


class Compression:
    """Where the passes for a colouring leave each stored entry of a pattern."""

    def __init__(self, pattern: Pattern, colouring: Colouring) -> None:
        self.pattern = pattern
        height, width = pattern.shape
        rows, columns = np.repeat(np.arange(height), np.diff(pattern.indptr)), pattern.indices
        by_row, by_column = colouring.rows.take(rows), colouring.columns.take(columns)
        forward = (by_row < 0) & (by_column >= 0)
        self.forward = _Side(colouring.columns, by_column[forward], rows[forward], height)
        rows, columns, mirrored = rows[~forward], columns[~forward], by_row[~forward] < 0
        rows, columns = np.where(mirrored, columns, rows), np.where(mirrored, rows, columns)
        self.reverse = _Side(colouring.rows, colouring.rows.take(rows), columns, width)
        self.order: NDArray | None = None
        """If there are passes in both directions, the place of each entry among the results of both."""
        if self.forward.count and self.reverse.count:
            self.order = np.where(forward, np.cumsum(forward), np.cumsum(~forward) + len(self.forward.places)) - 1

    def entries(self, push: Passes, pull: Passes) -> Array:
        """The stored entries, in the order of the pattern."""
        parts = [side.entries(passes) for side, passes in ((self.forward, push), (self.reverse, pull)) if side.count]
        return np.concatenate(parts)[self.order] if len(parts) > 1 else parts[0] if parts else np.zeros(0)
