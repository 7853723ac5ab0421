"""From a graph to statements over memory. What native code can't do, or NumPy does faster, is left to a step."""

from __future__ import annotations

import functools
import math
import operator
import sys
from typing import Any

import numpy as np

from ...core.authoring.strong_zero import strong_multiply
from ...core.values.arrays import PYTHON_DTYPES, cast
from ..errors import NoNativeCode
from ..graph import (
    CONSTANT,
    END,
    FINAL,
    GATHER,
    GUARD,
    JOIN,
    LOOP,
    LOOPING,
    MAP,
    PRODUCT,
    REDUCE,
    STACK,
    UPDATE,
    VIEW,
    Graph,
    Node,
    compact,
)
from ..replay.lifetimes import Lifetimes
from .instructions import LOGICAL, ON_OWN_DTYPE, ONE_AT_A_TIME, supports
from .statements import CODES, Boundary, Buffer, Head, Procedure, Region, Statement, Step

_BOOL, _DOUBLE = np.dtype(bool), np.dtype(float)
_MAX_C_CALLS = 512  # beyond this many entries, NumPy's own loop beats one call of the C library for each
_SMALL_PRODUCT = 4096  # multiplications; beyond this, BLAS wins
_POWERS = {1: "copy", 2: "square", 3: "cube", 4: "fourth_power", -1: "reciprocal", 0.5: "sqrt"}
_NAMES = {strong_multiply: "strong_multiply", np.where: "where", cast: "copy"}


class Lowering:
    """`items` are the statements and steps in order. Native code finds a value in its region, Python in a variable."""

    def __init__(self, graph: Graph, results: list[Node]) -> None:
        self.lifetimes, self._results = Lifetimes(graph, results), set(results)
        self.items: list[Statement | Step] = [start := Step(None, {})]
        self.regions: dict[Node, Region] = {}
        self.steps: dict[Node, Step] = {}
        """For each value that has a Python variable, the step that sets it."""
        self._numbers: dict[Any, Region] = {}
        self.head = Head()
        self.may_give_up = False
        """Whether it leaves some cases to NumPy."""
        self._rows_of: dict[Node, Region] = {}
        """For each stack, this step's row."""
        self._loops: list[tuple[Node, int, Region, tuple[int, ...]]] = []
        """For each open loop: its node, its place among the items, its slots, and the bytes that its cursors move."""
        for node in graph.inputs:
            self._held_by_python(node, start)
        lower: dict[str, Any] = {
            MAP: self._map,
            VIEW: self._view,
            REDUCE: self._reduce,
            JOIN: self._join,
            PRODUCT: self._product,
            UPDATE: self._update,
            GATHER: self._gather,
            GUARD: self._guard,
        }
        for node in graph.nodes:
            if node.op in LOOPING:
                self._looping(node)
                continue
            method = lower.get(node.op)
            if node.op is VIEW and node.operands[0] in self.steps:
                self.steps[node] = self.steps[node.operands[0]]
                self.steps[node].views.append(node)
            operands = [self.regions.get(x) or self._constant(x) for x in node.operands] if method else [None]
            native = None not in operands and (node.op is GUARD or _is_native(node))
            region = method(node, *operands) if method and native else None
            if region is not None:
                self.regions[node] = region
            elif node not in self.steps:
                self._step(node)

    def _held_by_python(self, node: Node, step: Step) -> None:
        """The value also gets a region, which is filled only if native code turns out to read it."""
        self.steps[node] = step
        if _is_native(node):
            self.regions[node] = region = Region.new(node.dtype, node.shape)
            region.buffer.source = node
            step.writes.append(region.buffer)

    def _step(self, node: Node) -> None:
        reads = {x: self.regions[x] for x in node.operands if x not in self.steps and x.op is not CONSTANT}
        for x, region in reads.items():
            if region.buffer.moves or (node.op is PRODUCT and _repeats(region)):  # BLAS can't take a broadcast
                reads[x] = self._dense(region)
            reads[x].buffer.exposed = True
        takes_out = node.op is PRODUCT or (node.op is MAP and isinstance(node.option, np.ufunc))
        if takes_out and node.shape and _is_native(node) and node not in self._results:
            self.regions[node] = out = Region.new(node.dtype, node.shape)
            self.items.append(Step(node, reads, out))
        else:
            self.items.append(step := Step(node, reads))
            self._held_by_python(node, step)

    def _constant(self, node: Node) -> Region | None:
        if node.op is not CONSTANT or not _is_native(node) or (node.kind is int and abs(node.option) >= 2**63):
            return None
        if not node.shape:
            self.regions[node] = self._number(node.option, node.dtype)
            return self.regions[node]
        data = compact(node.option)
        if not (data.flags.aligned and (data.flags.c_contiguous or data.flags.f_contiguous)):
            data = data.copy()
        buffer = Buffer(node.dtype, data.size)
        buffer.data = data
        region = Region(buffer, 0, data.shape, tuple([stride // data.itemsize for stride in data.strides]))
        self.regions[node] = region.broadcast(node.shape)
        return self.regions[node]

    def _number(self, value: Any, dtype: np.dtype[Any]) -> Region:
        data = np.array(value, dtype)
        key = data.tobytes(), dtype
        if key not in self._numbers:
            self._numbers[key] = Region.new(dtype, ())
            self._numbers[key].buffer.data = data
        return self._numbers[key]

    def _copy(self, source: Region, target: Region) -> Region:
        self.items.append(Statement("copy", CODES[target.buffer.dtype], target, [source], False))
        return target

    def _dense(self, x: Region) -> Region:
        return self._copy(x, Region.new(x.buffer.dtype, x.shape))

    def _elementwise(self, name: str, code: str, dtype: Any, shape: Any, sources: list[Region]) -> Region:
        """Along an axis where all the sources repeat, the result is computed once and repeated too."""
        needed = shape
        if shape and not any(x.shape == shape and 0 not in x.strides for x in sources):
            sources = [x.broadcast(shape) for x in sources]
            needed = tuple([n if any(x.strides[k] for x in sources) else 1 for k, n in enumerate(shape)])
        target = Region.new(dtype, needed)
        self.items.append(Statement(name, code, target, sources, False))
        return target if needed == shape else target.broadcast(shape)

    def _map(self, node: Node, *sources: Region) -> Region | None:
        operands = node.operands
        name = _name_of(node.option)
        dtype = _BOOL if name in LOGICAL else _common_dtype(operands) if name in ON_OWN_DTYPE else node.dtype
        code, given = CODES.get(dtype, ""), list(sources)
        if name == "power" and operands[1].op is CONSTANT and not operands[1].shape and dtype.kind == "f":
            name = _POWERS.get(float(operands[1].option), name)
            given = given if name == "power" else given[:1]
        if not supports(name, code) or (node.kind is int and not supports(name, "d")):
            return None
        if node.kind is int:  # Python's integers don't overflow
            size = self._elementwise("absolute", "d", _DOUBLE, (), [self._elementwise(name, "d", _DOUBLE, (), given)])
            large = self._elementwise("greater", "d", _BOOL, (), [size, self._number(2.0**53, _DOUBLE)])
            self.leave_to_numpy(large)
        if name in ONE_AT_A_TIME and math.prod(node.shape) > _MAX_C_CALLS:
            return None
        if code == "i" and name == "copy" and operands[0].dtype.kind == "f":  # LLVM leaves the integer of NaN undefined
            return None
        return self._elementwise(name, code, node.dtype, node.shape, given)

    def _view(self, node: Node, x: Region) -> Region | None:
        f, index = node.option
        if f is operator.getitem:
            view = x.indexed(index)
        elif math.prod(x.shape) == 1:
            view = Region(x.buffer, x.offset, node.shape, (0,) * len(node.shape))
        else:
            view = x.viewed(node.f) or self._dense(x).viewed(node.f)  # type: ignore[assignment]
        return self._dense(view) if node in self.lifetimes.copied and x.buffer.source is None else view

    def _accumulate(self, name: str, dtype: Any, x: Region, axes: Any, shape: Any) -> Region:
        code = CODES[dtype]
        if name == "add" and code == "f":  # a running sum needs float64 to match NumPy's pairwise float32 sum
            return self._copy(self._accumulate(name, _DOUBLE, x, axes, shape), Region.new(dtype, shape))
        kept = Region.new(dtype, tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)]))
        if kept.shape == x.shape:
            self._copy(x, kept)
        else:
            kept.buffer.initial = self._number(_neutral(name, code), dtype).buffer
            self.items.append(Statement(name, code, kept.broadcast(x.shape), [x], True))
        result = Region.new(dtype, shape)
        result.buffer = kept.buffer
        return result

    def _reduce(self, node: Node, x: Region) -> Region | None:
        ufunc, axes, _ = node.option
        return self._accumulate(ufunc.__name__, node.dtype, x, axes, node.shape)

    def _product(self, node: Node, a: Region, b: Region) -> Region | None:
        inner = a.shape[-1]
        if math.prod(node.shape) * inner > _SMALL_PRODUCT or node.dtype.kind != "f":
            return None
        # Terms have the axes (..., i, j, k) for a[..., i, j] * b[..., j, k], without those that a vector lacks.
        axis = len(node.shape) - (len(b.shape) > 1)
        if len(b.shape) > 1:
            b = b.indexed((..., None, (None,), (None,))) if len(a.shape) > 1 else b
            a = a.indexed((..., None))
        shape = (*node.shape[:axis], inner, *node.shape[axis:])
        name = "strong_multiply" if node.option else "multiply"
        terms = self._elementwise(name, CODES[node.dtype], node.dtype, shape, [a, b])
        return self._accumulate("add", node.dtype, terms, (axis,), node.shape)

    def _join(self, node: Node, *parts: Region) -> Region | None:
        (axis, stacked), whole, start = node.option, Region.new(node.dtype, node.shape), 0
        for part in parts:
            stop = start + (1 if stacked else part.shape[axis])
            self._copy(part, whole.indexed((*[(None,)] * axis, start if stacked else (start, stop))))
            start = stop
        return whole

    def _rows(self, name: str, length: int, target: Region, data: Region, numbers: Region) -> Region | None:
        data, numbers = (x if x.is_dense() else self._dense(x) for x in (data, numbers))
        total = math.prod((data if name == "gather" else target).shape) // length
        count = math.prod(numbers.shape)
        self.items.append(Procedure(name, (count, length, total), count * length, target, data, numbers))
        return target

    def _gather(self, node: Node, x: Region, numbers: Region) -> Region | None:
        return self._rows("gather", node.option, Region.new(node.dtype, node.shape), x, numbers)

    def _update(self, node: Node, old: Region, value: Region, numbers: Region | None = None) -> Region | None:
        if node.dtype.kind == "i" and value.buffer.dtype.kind == "f":
            return None
        if numbers is None and 0 in old.indexed(node.option).shape:
            return self._dense(old)
        buffer = old.buffer
        if node in self.lifetimes.in_place and buffer.source is None and buffer.data is None and old.is_whole():
            new = old
        elif buffer.data is not None and buffer.count == 1:
            new = Region.new(node.dtype, node.shape)
            new.buffer.initial = buffer
        else:
            new = self._dense(old)
        if numbers is not None:
            picked, length, adds = node.option
            return self._rows("scatter_add" if adds else "scatter", length, new, value.broadcast(picked), numbers)
        self._copy(value, new.indexed(node.option))
        return new

    def _guard(self, node: Node, x: Region) -> Region | None:
        dtype = x.buffer.dtype
        if x.shape or dtype.kind == "f":
            return None
        differs = self._elementwise("not_equal", CODES[dtype], _BOOL, (), [x, self._number(node.option, dtype)])
        return self._raise_flag(self.head.mismatch, differs)

    def leave_to_numpy(self, condition: Region) -> None:
        self.may_give_up = True
        self._raise_flag(self.head.unusual, condition)

    def _raise_flag(self, flag: Region, condition: Region) -> Region:
        if condition.shape:
            condition = self._accumulate("logical_or", _BOOL, condition, range(len(condition.shape)), ())
        self.items.append(Statement("logical_or", "b", flag, [flag, condition], False))
        return flag

    def _region(self, node: Node) -> Region:
        region = self.regions.get(node) or self._constant(node)
        if region is None:
            raise NoNativeCode("a loop carries an array that native code can't hold")
        return region

    def _looping(self, node: Node) -> None:
        if node.op is LOOP:
            self._begin_loop(node)
        elif node.op is STACK:
            self._copy(self._region(node.operands[0]), self._rows_of[node])
        elif node.op is END:
            self._end_loop(node)
        elif node.op is FINAL:
            self.regions[node] = self.regions[node.option]

    def _begin_loop(self, node: Node) -> None:
        loop, slots = node.option, Region(self.head.words, self.head.new_slot(), (), ())
        self.head.new_slot()
        for carry in loop.carries:
            self.regions[carry] = self._dense(self._region(carry.operands[0]))
        for stack in loop.stacks:
            if not _is_native(stack):
                raise NoNativeCode("a loop carries an array that native code can't hold")
            self.regions[stack] = Region.new(stack.dtype, stack.shape)
        arrays = [self._region(x) for x in (*(x.operands[0] for x in loop.slices), *loop.stacks)]
        for x, array in zip((*loop.slices, *loop.stacks), arrays):
            cursor = Buffer(array.buffer.dtype, array.buffer.count)
            cursor.slot, cursor.moves, cursor.exposed = self.head.new_slot(), True, True
            row = Region(cursor, array.offset, array.shape[1:], array.strides[1:])
            (self._rows_of if x.op is STACK else self.regions)[x] = row
        strides = [array.strides[0] * array.buffer.dtype.itemsize for array in arrays]
        first_rows = [stride * (loop.length - 1) * loop.reverse for stride in strides]
        starts = [Region(array.buffer, 0, (), ()) for array in arrays]
        self.items.append(enter := Boundary("enter", (loop.length, *first_rows), 1, slots, *starts))
        enter.length = loop.length
        self._loops.append((node, len(self.items), slots, tuple([-s if loop.reverse else s for s in strides])))

    def _end_loop(self, node: Node) -> None:
        """If Python has a part in each step, it runs the loop too."""
        (begin, start, slots, strides), carries = self._loops.pop(), node.option.carries
        targets = {self.regions[carry].buffer for carry in carries}
        moves = []
        for carry in carries:
            old, new = self.regions[carry], self._region(carry.option)
            if new.buffer is not old.buffer or not new.is_whole():
                moves.append((self._dense(new) if new.buffer in targets else new, old))
        for new, old in moves:
            self._copy(new, old)
        by_python = any(isinstance(item, Step) for item in self.items[start:])
        self.items.append(end := Boundary("advance" if by_python else "repeat", strides, 1, slots))
        end.length = 0
        if by_python:
            self.items.insert(start, Step(begin, {}))
            self.items.append(Step(node, {}))


@functools.lru_cache(maxsize=1024)
def _name_of(f: Any) -> str:
    """The name of the instruction for an elementwise function. Most ufuncs of other libraries have none."""
    if f is getattr(sys.modules.get("scipy.special"), "expit", None):
        return "expit"
    return _NAMES.get(f) or (f.__name__ if f is vars(np).get(f.__name__, 0) else "")


def _repeats(x: Region) -> bool:
    return any(n > 1 and not stride for n, stride in zip(x.shape, x.strides))


def _is_native(node: Node) -> bool:
    """Whether native code can hold this value."""
    return node.dtype in CODES and 0 not in node.shape


def _common_dtype(operands: tuple[Node, ...]) -> np.dtype[Any]:
    return np.result_type(*[x.kind() if x.kind in PYTHON_DTYPES else x.dtype for x in operands])


def _neutral(name: str, code: str) -> Any:
    """What a reduction starts from."""
    if name not in ("maximum", "minimum") or code == "b":
        return name in ("logical_and", "minimum")
    lowest, highest = (-np.inf, np.inf) if code in "df" else (-(2**63), 2**63 - 1)
    return lowest if name == "maximum" else highest
