"""The pattern that a graph implies: for each result, the inputs that a path leads to."""

from __future__ import annotations

from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.values.aliases import NDArray
from .graph import INDEX, MAX_ENTRIES, Graph

Pattern: TypeAlias = Any
"""A boolean `csr_array`."""


def scipy_sparse() -> ModuleType:
    """SciPy is an extra, so it is imported at its first use."""
    try:
        import scipy.sparse.csgraph
    except ImportError as error:
        raise ImportError('sparse Jacobians need SciPy.\nRun: pip install "chainrules[scipy]"') from error
    return scipy.sparse


def rows_of(indices: NDArray, indptr: NDArray, width: int) -> Pattern:
    return scipy_sparse().csr_array((np.ones(len(indices), bool), indices, indptr), shape=(len(indptr) - 1, width))


def _adjacency(tails: NDArray, heads: NDArray, size: int) -> Pattern:
    return scipy_sparse().csr_array((np.ones(len(tails), bool), (tails, heads)), shape=(size, size))


def _needed_edges(graph: Graph, results: NDArray) -> tuple[NDArray, NDArray, int]:
    """The edges that lie on paths from the results, and the number of vertices. Each result gets a last one."""
    tails, heads = graph.edges()
    root = graph.size + len(results)
    own = np.arange(graph.size, root, dtype=INDEX)
    tails, heads = np.concatenate([tails, own]), np.concatenate([heads, results])
    everything = _adjacency(np.append(tails, np.full_like(own, root)), np.append(heads, own), root + 1)
    reached = np.zeros(root + 1, bool)
    reached[scipy_sparse().csgraph.breadth_first_order(everything, root, return_predecessors=False)] = True
    needed = reached.take(tails) & (heads != 0)
    return tails[needed], heads[needed], root


def _contracted(graph: Graph, results: NDArray) -> Pattern:
    """The adjacency matrix of the inputs, the vertices that are used more than once, and the results, in that order.

    A vertex that is used once hands its edges to its user. So a sum of n terms in a loop costs n, and not n**2 / 2.
    """
    tails, heads, size = _needed_edges(graph, results)
    kept = np.bincount(heads, minlength=size) > 1
    kept[1 : graph.inputs + 1] = kept[graph.size :] = True
    stays, user = kept.take(heads), np.arange(size, dtype=INDEX)
    merged, above = heads[~stays], tails[~stays]
    while len(merged):  # pointer jumping: a chain of n vertices takes log(n) rounds
        user[merged] = above
        unfinished = ~kept.take(above)
        merged, above = merged[unfinished], user.take(above[unfinished])
    numbers = np.cumsum(kept, dtype=INDEX) - 1
    return _adjacency(numbers.take(user.take(tails[stays])), numbers.take(heads[stays]), int(kept.sum()))


class _Sets:
    """The inputs that each finished vertex depends on, as the rows of a matrix that grows."""

    def __init__(self, graph: Graph, vertices: int, room: int) -> None:
        self.graph, self.count, self.room = graph, graph.inputs, room
        self.row = np.arange(vertices, dtype=INDEX)
        self.indptr = np.arange(vertices + 1, dtype=INDEX)
        self.indices, self.data = np.arange(self.count, dtype=INDEX), np.ones(self.count, bool)

    def matrix(self) -> Pattern:
        used = self.indptr[self.count]
        parts = self.data[:used], self.indices[:used], self.indptr[: self.count + 1]
        return scipy_sparse().csr_array(parts, shape=(self.count, self.graph.inputs))

    def finish(self, vertices: NDArray, edges: Pattern) -> None:
        """`edges` has a row for each of the vertices. They all lead to finished ones."""
        rows, start = self.row.take(edges.indices), int(self.indptr[self.count])
        self._require_room(start, self.indptr.take(rows + 1) - self.indptr.take(rows), edges.indptr)
        found = rows_of(rows, edges.indptr, self.count) @ self.matrix()
        stop = start + found.nnz
        if stop > len(self.indices):
            self.indices, self.data = np.resize(self.indices, stop + start), np.ones(stop + start, bool)
        self.indices[start:stop] = found.indices
        self.row[vertices] = np.arange(self.count, self.count + len(vertices))
        self.indptr[self.count : self.count + len(vertices) + 1] = found.indptr + start
        self.count += len(vertices)

    def _require_room(self, used: int, sizes: NDArray, indptr: NDArray) -> None:
        """A union is at least as large as its largest set, and seldom much smaller than all its sets together."""
        if used + sizes.sum(dtype=np.int64) <= self.room:
            return
        starts = indptr[:-1][np.diff(indptr) > 0]
        at_least = np.maximum.reduceat(sizes, starts).sum(dtype=np.int64)
        at_most = np.minimum(np.add.reduceat(sizes, starts, dtype=np.int64), self.graph.inputs).sum()
        if used + max(at_least, at_most // 4) > self.room:
            width, call = self.graph.widest
            raise DifferentiationError(
                f"the Jacobian wanted at {user_line()} is not sparse: its pattern would take more than {self.room:,} "
                + (f"entries. The call that mixes the most entries, {width:,}, is {call}." if width else "entries.")
                + "\nUse jvp or vjp with an iterative solver. If the call is your primitive's, write its rule in NumPy."
            )


def pattern_of(graph: Graph, results: NDArray, room: int = MAX_ENTRIES) -> Pattern:
    """A row for each vertex in `results`, and a column for each input. Work on over `room` entries is refused."""
    edges = _contracted(graph, results)
    size = edges.shape[0]
    inner = edges[:, graph.inputs :]
    if not inner.nnz:
        return edges[size - len(results) :, : graph.inputs]
    sets, users, waiting = _Sets(graph, size, min(room, MAX_ENTRIES)), inner.T.tocsr(), np.diff(inner.indptr)
    ready = graph.inputs + np.flatnonzero(waiting[graph.inputs :] == 0)
    while len(ready):  # Kahn's topological order, a whole level at a time
        sets.finish(ready, edges[ready])
        touched, times = np.unique(users[ready - graph.inputs].indices, return_counts=True)
        waiting[touched] -= times
        ready = touched[waiting[touched] == 0]
    pattern = sets.matrix()[sets.row[size - len(results) :]]
    pattern.sort_indices()
    return pattern
