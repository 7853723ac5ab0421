"""Reading and writing by an index, as nodes: by integers and slices, or by rows that an array of integers picks."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from ...core.dispatch.interception import traced_in
from ...core.values.aliases import Array, Shape, Value
from ...core.values.arrays import example_of
from ..graph import GATHER, MAP, UPDATE, VIEW, Graph, Node
from .values import Recorded, node_of

BasicIndex = tuple[Value, ...]
"""Integers, None, Ellipsis, and a tuple for each slice."""
_MAX_POSITIONS = 1 << 18  # numbering the entries of a larger array, for each index into it, would slow the recording


def basic_index(index: Value) -> BasicIndex | None:
    """An index of integers and slices as a tuple with `(start, stop, step)` for each slice; None for any other."""
    if type(index) is int:
        return (index,)
    parts: list[Value] = []
    for part in index if type(index) is tuple else (index,):
        if type(part) is slice:
            parts.append(tuple([n if n is None else operator.index(n) for n in (part.start, part.stop, part.step)]))
        elif part is None or part is Ellipsis or type(part) is int:
            parts.append(part)
        elif issubclass(type(part), np.integer):
            parts.append(int(part))
        else:
            return None
    return tuple(parts)


def with_slices(index: BasicIndex) -> Value:
    """The inverse of `basic_index`."""
    parts = tuple([slice(*part) if type(part) is tuple else part for part in index])
    return parts[0] if len(parts) == 1 else parts


def indexed(graph: Graph, x: Node, index: BasicIndex, y: Array) -> Node:
    key = operator.getitem, index
    return graph.add(VIEW, operator.itemgetter(with_slices(index)), (x,), key, y, key)


def updated(graph: Graph, old: Node, index: BasicIndex, value: Node, like: Array) -> Node:
    if index in ((...,), ((None, None, None),)) and value.describes(like):
        return value
    return graph.add(UPDATE, functools.partial(_write, with_slices(index)), (old, value), index, like)


def _write(index: Value, target: Array, value: Array) -> Array:
    target[index] = value
    return target


def _rows(graph: Graph, shape: tuple[int, ...], index: Value) -> tuple[Node, tuple[int, ...]] | None:
    """An index of arrays as the numbers of the rows that it picks from the flat array, and the shape of a row."""
    if (type(index) is np.ndarray or isinstance(index, Recorded)) and index.dtype == np.int64 and shape:
        return node_of(graph, index), shape[1:]
    if math.prod(shape) > _MAX_POSITIONS:
        return None
    positions = np.arange(math.prod(shape), dtype=np.int64).reshape(shape)
    if traced_in((index,)):
        return _by_traced_integers(graph, positions, index if type(index) is tuple else (index,))
    return graph.constant(np.array(positions[index])), ()


def _by_traced_integers(graph: Graph, positions: Array, index: tuple[Value, ...]) -> tuple[Node, Shape] | None:
    """For an index such as `[:, i]`: the positions that 0 would pick, plus an offset for each traced part.

    An offset is read from a table for its axis, which checks the bounds and counts negative numbers from the end.
    """
    arrays = [axis for axis, part in enumerate(index) if type(part) is not slice]
    if not all(type(index[axis]) is int or getattr(index[axis], "dtype", None) == np.int64 for axis in arrays):
        return None
    if traced_in([(part.start, part.stop, part.step) for part in index if type(part) is slice]):
        return None
    found = np.array(positions[tuple(np.zeros(x.shape, int) if isinstance(x, Recorded) else x for x in index)])
    together = arrays[-1] - arrays[0] == len(arrays) - 1  # or else NumPy puts their axes first
    later = (1,) * (positions.ndim - len(arrays) - arrays[0] * together)
    node = graph.constant(found)
    for axis in arrays:
        if isinstance(part := index[axis], Recorded):
            table = graph.constant(np.arange(positions.shape[axis]) * math.prod(positions.shape[axis + 1 :]))
            offset = picked(graph, table, node_of(graph, part), 1, np.zeros(part.shape + later, np.int64))
            node = graph.add(MAP, np.add, (node, offset), np.add, found + 0, np.add)
    return node, ()


def gathered(graph: Graph, x: Node, index: Value, y: Array) -> Node | None:
    rows = _rows(graph, x.shape, index) if y.size else None
    return None if rows is None else picked(graph, x, rows[0], math.prod(rows[1]), y)


def picked(graph: Graph, x: Node, numbers: Node, length: int, y: Array) -> Node:
    key = length, y.shape, type(y)
    return graph.add(GATHER, functools.partial(_gather, *key), (x, numbers), length, y, key)


def _gather(length: int, shape: tuple[int, ...], kind: type, x: Array, numbers: Array) -> Array:
    y = np.reshape(x, (-1, length)).take(numbers, 0).reshape(shape)
    return y if kind is np.ndarray else y[()]


def most_repeats(index: Value) -> int:
    """A bound on how often an index of arrays picks one entry."""
    parts = [np.asarray(example_of(part)) for part in (index if type(index) is tuple else (index,))]
    arrays = np.broadcast_arrays(*(part for part in parts if part.dtype.kind in "iu"))
    if len(arrays) != 1 or traced_in((index,)) or not arrays[0].size:
        return arrays[0].size if arrays else 1
    return int(np.unique(arrays[0], return_counts=True)[1].max())


def scattered(graph: Graph, old: Node, index: Value, value: Node, adds: bool, like: Array) -> Node | None:
    """`old` with `value` written, or added, at an index of arrays."""
    rows = _rows(graph, old.shape, index) if like.size and value.dtype == old.dtype else None
    if rows is None:
        return None
    numbers, row = rows
    option = numbers.shape + row, math.prod(row), adds
    return graph.add(UPDATE, functools.partial(_scatter, *option), (old, value, numbers), option, like)


def _scatter(shape: tuple[int, ...], length: int, adds: bool, target: Array, value: Array, numbers: Array) -> Array:
    flat = target.reshape(-1)  # a copy, unless it is in C order
    places = np.reshape(numbers, (-1, 1)) * length + np.arange(length) if length > 1 else numbers
    if np.shape(value) != shape:
        value = np.full(shape, value)
    if adds:
        np.add.at(flat, np.ravel(places), np.ravel(value))
    else:
        flat[np.ravel(places)] = np.ravel(value)
    return flat.reshape(target.shape)
