"""The pattern rules of the four primitives that all operations on SciPy's sparse arrays are made of.

A `form` is what those primitives take for the places of a sparse array's values. It has `coords` and a `shape`.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.values.aliases import Array, NDArray
from .call import MAX_EDGES, Call, CannotTell, Moving, vertices
from .graph import INDEX, Vertices

Form: TypeAlias = Any


class Stored(NamedTuple):
    """The node of a sparse array: the flat positions of its entries, in order, and their vertices."""

    places: NDArray
    vertices: Vertices


def _places(form: Form) -> NDArray:
    return np.ravel_multi_index(form.coords, form.shape)


def stored_with(vertex: Vertices, a: Array) -> Stored:
    """The node of a sparse array whose entries all have one vertex."""
    coo = a.tocoo()
    places = np.unique(np.ravel_multi_index(coo.coords, coo.shape))
    return Stored(places, np.full(len(places), vertex, INDEX))


def _at(node: Stored, places: NDArray) -> Vertices:
    found = np.searchsorted(node.places, places)
    return np.where(np.append(node.places, -1)[found] == places, np.append(node.vertices, INDEX(0))[found], 0)


def _added_up(call: Call, x: Vertices, places: NDArray) -> Stored:
    distinct, which = np.unique(places, return_inverse=True)
    return Stored(distinct, call.graph.scatter(x, which, distinct.shape))


def assemble(call: Call, values: Moving, pattern: Form) -> Stored:
    return _added_up(call, vertices(values), _places(pattern))


def entries(call: Call, a: Moving, pattern: Form) -> Vertices:
    return _at(vertices(a), _places(pattern))


def densified(call: Call, a: Moving) -> Vertices:
    node, dense = vertices(a), np.zeros(call.shape, INDEX)
    dense.flat[node.places] = node.vertices
    return dense


def _triplets(call: Call, x: Moving | Array, form: Form) -> tuple[NDArray, NDArray, Vertices]:
    """The rows, columns and vertices of the entries of a matrix that may not be 0. A vector is one column."""
    own = np.ravel(vertices(x))
    rows, columns = form.coords if form else np.indices((*x.shape, 1)[:2], INDEX).reshape(2, -1)
    mask = None if form else call.nonzero(x)
    kept = slice(None) if mask is None else mask.ravel()
    return rows[kept], columns[kept], own[kept]


def product(
    call: Call, a: Moving | Array, b: Moving | Array, left: Form, right: Form, result: Form, strong: bool
) -> Vertices:
    graph = call.graph
    if not left and not right:  # some entries of a dense product, or of the outer product of two vectors
        by_row = graph.reduce(vertices(a), range(1, len(a.shape)))
        by_column = graph.reduce(vertices(b), range(len(b.shape) - 1))
        return graph.union([np.ravel(x)[at] for x, at in zip((by_row, by_column), result.coords)], call.shape)
    (rows, inner, of_a), (middle, columns, of_b) = _triplets(call, a, left), _triplets(call, b, right)
    # Each entry of `a` meets all those in one row of `b`.
    lengths = np.bincount(middle, minlength=(right or b).shape[0])
    counts = lengths[inner]
    if counts.sum() > MAX_EDGES:
        raise CannotTell
    i = np.repeat(np.arange(len(inner)), counts)
    j = np.argsort(middle, stable=True)[np.arange(len(i)) + (np.cumsum(lengths)[inner] - np.cumsum(counts))[i]]
    places = rows[i].astype(np.int64) * (*(right or b).shape, 1)[1] + columns[j]
    terms = graph.union([x[at] for x, at, y in ((of_a, i, a), (of_b, j, b)) if isinstance(y, Moving)], i.shape)
    return _at(_added_up(call, terms, places), _places(result)) if result else graph.scatter(terms, places, call.shape)
