"""Reading and writing by an index, as nodes: by integers and slices, or by rows that an array of integers picks."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from ...core.dispatch.interception import traced_in
from ..graph import GATHER, UPDATE, VIEW, Graph, Node
from .values import Recorded, node_of

_MAX_POSITIONS = 1 << 18  # numbering the entries of a larger array, for each index into it, would slow the recording


def basic_index(index: Any) -> tuple[Any, ...] | None:
    """An index of integers and slices as a tuple with `(start, stop, step)` for each slice; None for any other."""
    if type(index) is int:
        return (index,)
    parts: list[Any] = []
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


def with_slices(index: tuple[Any, ...]) -> Any:
    """The inverse of `basic_index`."""
    parts = tuple([slice(*part) if type(part) is tuple else part for part in index])
    return parts[0] if len(parts) == 1 else parts


def indexed(graph: Graph, x: Node, index: tuple[Any, ...], y: Any) -> Node:
    key = operator.getitem, index
    return graph.add(VIEW, operator.itemgetter(with_slices(index)), (x,), key, y, key)


def updated(graph: Graph, old: Node, index: tuple[Any, ...], value: Node, like: Any) -> Node:
    if index in ((...,), ((None, None, None),)) and value.describes(like):
        return value
    return graph.add(UPDATE, functools.partial(_write, with_slices(index)), (old, value), index, like)


def _write(index: Any, target: Any, value: Any) -> Any:
    target[index] = value
    return target


def _rows(graph: Graph, shape: tuple[int, ...], index: Any) -> tuple[Node, tuple[int, ...]] | None:
    """An index of arrays as the numbers of the rows that it picks from the flat array, and the shape of a row."""
    if (type(index) is np.ndarray or isinstance(index, Recorded)) and index.dtype == np.int64 and shape:
        return node_of(graph, index), shape[1:]
    if traced_in((index,)) or math.prod(shape) > _MAX_POSITIONS:
        return None
    return graph.constant(np.array(np.arange(math.prod(shape), dtype=np.int64).reshape(shape)[index])), ()


def gathered(graph: Graph, x: Node, index: Any, y: Any) -> Node | None:
    rows = _rows(graph, x.shape, index) if y.size else None
    return None if rows is None else picked(graph, x, rows[0], math.prod(rows[1]), y)


def picked(graph: Graph, x: Node, numbers: Node, length: int, y: Any) -> Node:
    key = length, y.shape, type(y)
    return graph.add(GATHER, functools.partial(_gather, *key), (x, numbers), length, y, key)


def _gather(length: int, shape: tuple[int, ...], kind: type, x: Any, numbers: Any) -> Any:
    y = np.reshape(x, (-1, length)).take(numbers, 0).reshape(shape)
    return y if kind is np.ndarray else y[()]


def scattered(graph: Graph, old: Node, index: Any, value: Node, adds: bool, like: Any) -> Node | None:
    """`old` with `value` written, or added, at an index of arrays."""
    rows = _rows(graph, old.shape, index) if like.size and value.dtype == old.dtype else None
    if rows is None:
        return None
    numbers, row = rows
    option = numbers.shape + row, math.prod(row), adds
    return graph.add(UPDATE, functools.partial(_scatter, *option), (old, value, numbers), option, like)


def _scatter(shape: tuple[int, ...], length: int, adds: bool, target: Any, value: Any, numbers: Any) -> Any:
    flat = target.reshape(-1)  # a copy, unless it is in C order
    places = np.reshape(numbers, (-1, 1)) * length + np.arange(length) if length > 1 else numbers
    if np.shape(value) != shape:
        value = np.full(shape, value)
    if adds:
        np.add.at(flat, np.ravel(places), np.ravel(value))
    else:
        flat[np.ravel(places)] = np.ravel(value)
    return flat.reshape(target.shape)
