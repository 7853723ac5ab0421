"""Adding statements to a program: the steps from which each kind of node is lowered."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ...core.values.aliases import DType, NDArray, Shape
from .statements import CODES, Buffer, Head, Region, Statement, Step

BOOL, DOUBLE = np.dtype(bool), np.dtype(float)


class Emitter:
    def __init__(self) -> None:
        self.items: list[Statement | Step] = []
        self.head = Head()
        self.may_give_up = False
        """Whether it leaves some cases to NumPy."""
        self._numbers: dict[tuple[bytes, DType], Region] = {}

    def number(self, value: float, dtype: DType) -> Region:
        data = np.array(value, dtype)
        key = data.tobytes(), dtype
        if key not in self._numbers:
            self._numbers[key] = Region.new(dtype, ())
            self._numbers[key].buffer.data = data
        return self._numbers[key]

    def constant(self, data: NDArray) -> Region:
        if not (data.flags.aligned and (data.flags.c_contiguous or data.flags.f_contiguous)):
            data = data.copy()
        buffer = Buffer(data.dtype, data.size)
        buffer.data = data
        return Region(buffer, 0, data.shape, tuple([stride // data.itemsize for stride in data.strides]))

    def copy(self, source: Region, target: Region) -> Region:
        self.items.append(Statement("copy", CODES[target.buffer.dtype], target, [source], False))
        return target

    def dense(self, x: Region) -> Region:
        return self.copy(x, Region.new(x.buffer.dtype, x.shape))

    def elementwise(self, name: str, code: str, dtype: DType, shape: Shape, sources: list[Region]) -> Region:
        """Along an axis where all the sources repeat, the result is computed once and repeated too."""
        needed = shape
        if shape and not any(x.shape == shape and 0 not in x.strides for x in sources):
            sources = [x.broadcast(shape) for x in sources]
            needed = tuple([n if any(x.strides[k] for x in sources) else 1 for k, n in enumerate(shape)])
        target = Region.new(dtype, needed)
        self.items.append(Statement(name, code, target, sources, False))
        return target if needed == shape else target.broadcast(shape)

    def in_double(self, name: str, *sources: Region | float, dtype: DType = DOUBLE) -> Region:
        """An elementwise function, computed in float64."""
        regions = [x if isinstance(x, Region) else self.number(x, DOUBLE) for x in sources]
        return self.elementwise(name, "d", dtype, np.broadcast_shapes(*(x.shape for x in regions)), regions)

    def accumulate(self, name: str, dtype: DType, x: Region, axes: Collection[int], shape: Shape) -> Region:
        code = CODES[dtype]
        if name == "add" and code == "f":  # a running sum needs float64 to match NumPy's pairwise float32 sum
            return self.copy(self.accumulate(name, DOUBLE, x, axes, shape), Region.new(dtype, shape))
        kept = Region.new(dtype, tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)]))
        if kept.shape == x.shape:
            self.copy(x, kept)
        else:
            kept.buffer.initial = self.number(_neutral(name, code), dtype).buffer
            self.items.append(Statement(name, code, kept.broadcast(x.shape), [x], True))
        result = Region.new(dtype, shape)
        result.buffer = kept.buffer
        return result

    def leave_to_numpy(self, condition: Region) -> None:
        self.may_give_up = True
        self.raise_flag(self.head.unusual, condition)

    def raise_flag(self, flag: Region, condition: Region) -> Region:
        if condition.shape:
            condition = self.accumulate("logical_or", BOOL, condition, range(len(condition.shape)), ())
        self.items.append(Statement("logical_or", "b", flag, [flag, condition], False))
        return flag


def _neutral(name: str, code: str) -> float:
    """What a reduction starts from."""
    if name not in ("maximum", "minimum") or code == "b":
        return name in ("logical_and", "minimum", "multiply")
    lowest, highest = (-np.inf, np.inf) if code in "df" else (-(2**63), 2**63 - 1)
    return lowest if name == "maximum" else highest
