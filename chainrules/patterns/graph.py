"""The dependencies between the entries of the arrays of one run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.errors import DifferentiationError, name_of, user_line
from ..core.values.aliases import Function, NDArray, Shape

Vertices: TypeAlias = Any
"""An integer, or an array of them: the vertex of each entry of a value. Vertex 0 depends on nothing."""
INDEX = np.int32
MAX_ENTRIES = 1 << 28
"""The most vertices in a graph, and the most entries in the patterns that are found from it."""


class Block(NamedTuple):
    """The edges of consecutive vertices, counted from `start`."""

    start: int
    tails: NDArray | None
    """Where each edge begins. If None, `heads` is a matrix with a column for each vertex."""
    heads: NDArray


class Graph:
    """The entries of the arguments are the vertices from 1 to `inputs`. Every edge leads to an earlier vertex."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self.size = inputs, inputs + 1
        self._blocks: list[Block] = []
        self._tails: list[int] = []
        self._heads: list[int] = []
        """The edges of scalars, which a Python loop makes one by one."""
        self.widest = 0, ""
        """The most entries that one call has mixed, and that call."""

    def _new(self, shape: Shape, tails: NDArray | None, heads: NDArray) -> Vertices:
        start = self.size
        self.size += math.prod(shape)
        if self.size > MAX_ENTRIES:
            raise DifferentiationError(
                f"a sparsity pattern can follow {MAX_ENTRIES:,} intermediate numbers, and the function has computed "
                f"more, at {user_line()}.\nTake the Jacobian of one step of it, or use jvp or vjp."
            )
        self._blocks.append(Block(start, tails, heads))
        return np.arange(start, self.size, dtype=INDEX).reshape(shape)

    def note_mixing(self, f: Function, width: int) -> None:
        """A result of `f` depends on so many entries. If the pattern is full, the widest such call is named."""
        if width > self.widest[0]:
            self.widest = width, f"{name_of(f)}, at {user_line()}"

    def union(self, parts: Sequence[Vertices], shape: Shape) -> Vertices:
        """Each entry depends on the same entry of all the parts, which are broadcast to `shape`."""
        first = parts[0]
        if len(parts) == 1 or (len(parts) == 2 and parts[1] is first):
            return first if getattr(first, "shape", ()) == shape else np.broadcast_to(first, shape)
        if not shape:
            self._tails += [self.size] * len(parts)
            self._heads += map(int, parts)
            self.size += 1
            return INDEX(self.size - 1)
        heads = np.empty((len(parts), *shape), INDEX)
        for row, part in zip(heads, parts):
            row[...] = part
        return self._new(shape, None, heads.reshape(len(parts), -1))

    def reduce(self, x: Vertices, axes: Sequence[int] | None = None) -> Vertices:
        """The union along `axes`, or along all. Those axes stay, with length 1."""
        shape = np.shape(x)
        axes = range(len(shape)) if axes is None else [axis % len(shape) for axis in axes]
        width = math.prod(shape[axis] for axis in axes)
        if width == 1:
            return x
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
        heads = np.array(np.moveaxis(x, axes, range(len(axes))), INDEX, order="C")
        return self._new(kept, None, heads.reshape(width, math.prod(kept)))

    def accumulate(self, x: Vertices, axis: int) -> Vertices:
        """Each entry depends on those up to it along an axis."""
        x = np.moveaxis(x, axis, 0)
        heads = np.zeros((2, *x.shape), INDEX)
        y = self._new(x.shape, None, heads.reshape(2, x.size))
        heads[0], heads[1, 1:] = x, y[:-1]
        return np.moveaxis(y, 0, axis)

    def scatter(self, x: Vertices, places: NDArray, shape: Shape) -> Vertices:
        """Each entry depends on the entries of `x` that have its flat position in `places`."""
        tails, heads = (np.array(a, INDEX, order="C").ravel() for a in np.broadcast_arrays(places, x))
        return self._new(shape, tails, heads)

    def edges(self) -> tuple[NDArray, NDArray]:
        """The vertices at which they begin, and those at which they end."""
        tails, heads = [np.array(self._tails, INDEX)], [np.array(self._heads, INDEX)]
        for start, own, ends in self._blocks:
            columns = np.tile(np.arange(ends.shape[1], dtype=INDEX), len(ends)) if own is None else own
            tails.append(columns + start)
            heads.append(ends.ravel())
        return np.concatenate(tails), np.concatenate(heads)

    def same_as(self, other: Graph) -> bool:
        return self._outline() == other._outline() and all(
            np.array_equal(a.heads, b.heads) and (a.tails is None or np.array_equal(a.tails, b.tails))  # type: ignore[arg-type]
            for a, b in zip(self._blocks, other._blocks)
        )

    def _outline(self) -> tuple[Any, ...]:
        return self.inputs, self.size, self._tails, self._heads, [(b.start, b.tails is None) for b in self._blocks]
