"""The program in terms of memory: statements that each loop over a shape, and steps that Python runs between them."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from ...core.values.aliases import DType, Function, NDArray, Shape, Value
from ..graph import Node

CODES = {np.dtype(np.float64): "d", np.dtype(np.float32): "f", np.dtype(np.int64): "i", np.dtype(bool): "b"}
"""The dtypes that native code handles, and the letter, or `code`, by which it names each."""
LARGE_BYTES = 1 << 14
"""Smaller arrays are copied into and out of the workspace. Larger ones are read and written where they lie."""


def is_native(node: Node) -> bool:
    """Whether native code can hold this value."""
    return node.dtype in CODES and 0 not in node.shape


class Buffer:
    """A block of memory. It is scratch space unless it has `data`, or a `source` from which Python fills it."""

    data: NDArray | None = None
    source: Node | None = None
    initial: Buffer | None = None
    """A number to fill it with before it is first used."""
    loaded = exposed = False
    """Whether a kernel loads it, and whether Python reads it. If neither, its values stay in registers."""
    written_in = read_in = -1
    """During fusion, the positions of the last groups that write it and read it."""
    first = last = -1
    """The first and the last kernel or step that needs its memory."""
    slot: int | None = None
    """If it lies outside the workspace, the place at the head of the workspace that holds its address."""
    moves = False
    """Whether it is a cursor: a loop points its slot at another row of an array for each step."""
    start = 0
    """Its offset in the workspace, in bytes."""

    def __init__(self, dtype: DType, count: int) -> None:
        self.dtype, self.count = dtype, count

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize


Access = tuple[Buffer, int, Shape]
"""A buffer, an offset, and a stride for each axis of a loop, counted in entries."""


class Region:
    """An array within a buffer."""

    __slots__ = ("buffer", "offset", "shape", "strides")

    def __init__(self, buffer: Buffer, offset: int, shape: Shape, strides: Shape) -> None:
        self.buffer, self.offset, self.shape, self.strides = buffer, offset, shape, strides

    @staticmethod
    def new(dtype: DType, shape: Shape) -> Region:
        if not shape:
            return Region(Buffer(dtype, 1), 0, (), ())
        return Region(Buffer(dtype, math.prod(shape)), 0, shape, dense_strides(shape))

    def broadcast(self, shape: Shape) -> Region:
        """Broadcast to `shape`. As in a write, leading axes of length one may be dropped."""
        if shape == self.shape:
            return self
        strides = (0,) * len(shape) + tuple([s if n > 1 else 0 for n, s in zip(self.shape, self.strides)])
        return Region(self.buffer, self.offset, shape, strides[len(strides) - len(shape) :])

    def is_dense(self) -> bool:
        return all(n == 1 or s == d for n, s, d in zip(self.shape, self.strides, dense_strides(self.shape)))

    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in C order."""
        return self.is_dense() and not self.offset and math.prod(self.shape) == self.buffer.count

    def indexed(self, index: tuple[Value, ...]) -> Region:
        """The part that a basic index selects. Slices are given as tuples."""
        offset, axis, shape, strides = self.offset, 0, [], []
        for part in index:
            if part is None:
                shape.append(1)
                strides.append(0)
            elif part is Ellipsis:
                end = axis + len(self.shape) - sum(p is not None and p is not Ellipsis for p in index)
                shape += self.shape[axis:end]
                strides += self.strides[axis:end]
                axis = end
            elif type(part) is int:
                offset += part % self.shape[axis] * self.strides[axis]
                axis += 1
            else:
                chosen = range(*slice(*part).indices(self.shape[axis]))
                offset += chosen.start * self.strides[axis]
                shape.append(len(chosen))
                strides.append(chosen.step * self.strides[axis])
                axis += 1
        return Region(self.buffer, offset, (*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]))

    def viewed(self, f: Function) -> Region | None:
        """The view that `f` makes of it, or None if `f` would copy. `f` is tried on a dummy array of bytes."""
        memory = np.empty(self.buffer.count, np.uint8)
        view = f(np.ndarray(self.shape, np.uint8, memory, self.offset, self.strides))
        offset = view.ctypes.data - memory.ctypes.data if type(view) is np.ndarray else -1
        return Region(self.buffer, offset, view.shape, view.strides) if 0 <= offset < memory.size else None


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


class Head:
    """The start of the workspace, in words. One holds two flags. The others are slots for addresses and counts."""

    def __init__(self) -> None:
        self.flags, self.words = Buffer(np.dtype(bool), 2), Buffer(np.dtype(np.int64), 1)
        self.new_slot = itertools.count(1).__next__
        self.mismatch = Region(self.flags, 0, (), ())
        """Set by a guard that fails."""
        self.unusual = Region(self.flags, 1, (), ())
        """Set on meeting a case that is left to NumPy, such as a singular matrix."""


class Statement:
    """`target = instruction(*sources)` at each place of `shape`, computed in the dtype `code`.

    If it `reduces`, the target has strides of 0, and is itself the instruction's first operand.
    """

    __slots__ = ("code", "instruction", "reduces", "shape", "sources", "target")
    shape: Shape
    target: Access
    sources: list[Access]

    def __init__(self, instruction: str, code: str, target: Region, sources: list[Region], reduces: bool) -> None:
        self.instruction, self.code, self.reduces = instruction, code, reduces
        shape = target.shape
        if not shape:
            self.shape, self.target = (), (target.buffer, target.offset, ())
            self.sources = [(x.buffer, x.offset, ()) for x in sources]
            return
        accesses = [(x.buffer, x.offset, x.broadcast(shape).strides) for x in (target, *sources)]
        if 1 in shape:
            axes = [axis for axis, n in enumerate(shape) if n > 1]
            shape = tuple([shape[axis] for axis in axes])
            accesses = [(buffer, at, tuple([strides[axis] for axis in axes])) for buffer, at, strides in accesses]
        self.shape, self.target, self.sources = shape, accesses[0], accesses[1:]


class Procedure(Statement):
    """A kernel by itself, which `procedures` writes from its `options`. It gets the address of each of its arrays.

    It may read its target too. Its shape only tells how much work it is.
    """

    __slots__ = ("options",)

    def __init__(self, instruction: str, options: tuple[int, ...], work: int, target: Region, *sources: Region) -> None:
        self.instruction, self.options, self.shape = instruction, options, (work,)
        self.code, self.reduces = CODES[target.buffer.dtype], False
        self.target, self.sources = (target.buffer, target.offset, ()), [(x.buffer, x.offset, ()) for x in sources]


class Boundary(Procedure):
    """The start of a loop of `length` steps, or with a length of 0 its end. No statement may move across it."""

    __slots__ = ("length",)
    length: int


class Step:
    """A node that Python computes, into `out` if that is given. With no node, the start of the call."""

    __slots__ = ("node", "out", "reads", "regions", "views", "writes")

    def __init__(self, node: Node | None, regions: dict[Node, Region], out: Region | None = None) -> None:
        self.node, self.out = node, out
        self.regions = regions
        """Those of its operands that it finds in the workspace."""
        self.reads = [region.buffer for region in regions.values()]
        self.writes: list[Buffer] = [] if out is None else [out.buffer]
        self.views: list[Node] = []
        """Views of its result, which cost nothing to make at once."""
