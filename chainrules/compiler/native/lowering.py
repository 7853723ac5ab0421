"""From a graph to statements over memory. What native code can't do, or NumPy does faster, is left to a step."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable

import numpy as np

from ...core.authoring.strong_zero import strong_multiply
from ...core.values.aliases import DType, Function, Shape
from ...core.values.arrays import PYTHON_DTYPES, cast
from ...tracing.naming import shipped_name
from ..errors import NoNativeCode
from ..graph import (
    ALGEBRA,
    CONSTANT,
    GATHER,
    GUARD,
    JOIN,
    LOOPING,
    MAP,
    PRODUCT,
    REDUCE,
    RUNNING,
    SECH_SQUARED,
    UPDATE,
    VIEW,
    Graph,
    Node,
    compact,
)
from ..replay.lifetimes import Lifetimes
from .algebra import Algebra
from .emitting import BOOL, Emitter
from .hyperbolic import Hyperbolic
from .instructions import LOGICAL, ON_OWN_DTYPE, ONE_AT_A_TIME, supports
from .loops import Loops
from .statements import CODES, Procedure, Region, Step, dense_strides, is_native

_MAX_C_CALLS = 512  # beyond this many entries, NumPy's own loop beats one call of the C library for each
_SMALL_PRODUCT = 4096  # multiplications; beyond this, BLAS wins
_POWERS = {1: "copy", 2: "square", 3: "cube", 4: "fourth_power", -1: "reciprocal", 0.5: "sqrt"}
_NAMES = {strong_multiply: "strong_multiply", np.where: "where", cast: "copy"}


class Lowering(Emitter):
    """`items` are the statements and steps in order. Native code finds a value in its region, Python in a variable."""

    def __init__(self, graph: Graph, results: list[Node]) -> None:
        self.lifetimes, self._results = Lifetimes(graph, results), set(results)
        super().__init__()
        self.items.append(start := Step(None, {}))
        self.regions: dict[Node, Region] = {}
        self.steps: dict[Node, Step] = {}
        """For each value that has a Python variable, the step that sets it."""
        self._loops = Loops(self)
        sloped = {x.operands[0] for x in graph.nodes if x.op is MAP and _name_of(x.option) == SECH_SQUARED}
        self._hyperbolic = Hyperbolic(self, sloped)
        for node in graph.inputs:
            self._held_by_python(node, start)
        lower: dict[str, Callable[..., Region | None]] = {
            MAP: self._map,
            VIEW: self._view,
            REDUCE: self._reduce,
            JOIN: self._join,
            PRODUCT: self._product,
            UPDATE: self._update,
            GATHER: self._gather,
            GUARD: self._guard,
            RUNNING: self._running,
            ALGEBRA: Algebra(self).lower,
        }
        for node in graph.nodes:
            if node.op in LOOPING:
                self._loops.lower(node)
                continue
            method = lower.get(node.op)
            if node.op is VIEW and node.operands[0] in self.steps:
                self.steps[node] = self.steps[node.operands[0]]
                self.steps[node].views.append(node)
            operands = [self.regions.get(x) or self._constant(x) for x in node.operands] if method else [None]
            native = None not in operands and (node.op is GUARD or is_native(node))
            region = method(node, *operands) if method and native else None
            if region is not None:
                self.regions[node] = region
            elif node not in self.steps:
                self._step(node)

    def _held_by_python(self, node: Node, step: Step) -> None:
        """The value also gets a region, which is filled only if native code turns out to read it."""
        self.steps[node] = step
        if is_native(node):
            self.regions[node] = region = Region.new(node.dtype, node.shape)
            region.buffer.source = node
            step.writes.append(region.buffer)

    def _step(self, node: Node) -> None:
        reads = {x: self.regions[x] for x in node.operands if x not in self.steps and x.op is not CONSTANT}
        for x, region in reads.items():
            if region.buffer.moves or (node.op is PRODUCT and _repeats(region)):  # BLAS can't take a broadcast
                reads[x] = self.dense(region)
            reads[x].buffer.exposed = True
        takes_out = node.op is PRODUCT or (node.op is MAP and isinstance(node.option, np.ufunc))
        if takes_out and node.shape and is_native(node) and node not in self._results:
            self.regions[node] = out = Region.new(node.dtype, node.shape)
            self.items.append(Step(node, reads, out))
        else:
            self.items.append(step := Step(node, reads))
            self._held_by_python(node, step)

    def _constant(self, node: Node) -> Region | None:
        if node.op is not CONSTANT or not is_native(node) or (node.kind is int and abs(node.option) >= 2**63):
            return None
        if not node.shape:
            self.regions[node] = self.number(node.option, node.dtype)
            return self.regions[node]
        self.regions[node] = self.constant(compact(node.option)).broadcast(node.shape)
        return self.regions[node]

    def _map(self, node: Node, *sources: Region) -> Region | None:
        operands = node.operands
        name = _name_of(node.option)
        if name in ("tanh", SECH_SQUARED) and operands[0] in self._hyperbolic.sloped:
            return self._hyperbolic.lower(name, node, *sources)
        dtype = BOOL if name in LOGICAL else _common_dtype(operands) if name in ON_OWN_DTYPE else node.dtype
        code, given = CODES.get(dtype, ""), list(sources)
        if name == "power" and operands[1].op is CONSTANT and not operands[1].shape and dtype.kind == "f":
            name = _POWERS.get(float(operands[1].option), name)
            given = given if name == "power" else given[:1]
        if code == "i" and name in ("remainder", "floor_divide"):  # the processor traps on some divisors
            divisor = operands[1]
            positive = divisor.op is CONSTANT and np.all(divisor.option > 0)
            return self.elementwise(name, code, node.dtype, node.shape, given) if positive else None
        if not supports(name, code) or (node.kind is int and not supports(name, "d")):
            return None
        if node.kind is int:  # Python's integers don't overflow
            size = self.in_double("absolute", self.in_double(name, *given))
            self.leave_to_numpy(self.in_double("greater", size, 2.0**53, dtype=BOOL))
        if name in ONE_AT_A_TIME and math.prod(node.shape) > _MAX_C_CALLS:
            return None
        if code == "i" and name == "copy" and operands[0].dtype.kind == "f":  # LLVM leaves the integer of NaN undefined
            return None
        return self.elementwise(name, code, node.dtype, node.shape, given)

    def _view(self, node: Node, x: Region) -> Region | None:
        f, index = node.option
        if f is operator.getitem:
            view = x.indexed(index)
        elif math.prod(x.shape) == 1:
            view = Region(x.buffer, x.offset, node.shape, (0,) * len(node.shape))
        else:
            view = x.viewed(node.f) or self.dense(x).viewed(node.f)  # type: ignore[assignment]
        return self.dense(view) if node in self.lifetimes.copied and x.buffer.source is None else view

    def _reduce(self, node: Node, x: Region) -> Region | None:
        ufunc, axes, _ = node.option
        if ufunc is np.multiply and node.dtype.kind == "f":  # in another order, it might overflow
            if 1 != len(axes) < len(x.shape):
                return None
            flat = len(axes) > 1
            running = self._run(
                ufunc, node.dtype, x, (math.prod(x.shape),) if flat else x.shape, 0 if flat else axes[0]
            )
            last = self.dense(running.indexed((*[(None,)] * (0 if flat else axes[0]), -1)))
            return Region(last.buffer, 0, node.shape, dense_strides(node.shape))
        return self.accumulate(ufunc.__name__, node.dtype, x, axes, node.shape)

    def _running(self, node: Node, x: Region) -> Region | None:
        ufunc, axis = node.option
        return self._run(ufunc, node.dtype, x, node.shape, axis)

    def _run(self, ufunc: np.ufunc, dtype: DType, x: Region, shape: Shape, axis: int) -> Region:
        """The running sums or products of `x`, taken as an array of this shape."""
        y = Region.new(dtype, shape)
        self.copy(x, Region(y.buffer, 0, x.shape, dense_strides(x.shape)))
        options = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        self.items.append(Procedure(f"running_{ufunc.__name__}", options, y.buffer.count, y))
        return y

    def _product(self, node: Node, a: Region, b: Region) -> Region | None:
        inner = a.shape[-1]
        if math.prod(node.shape) * inner > _SMALL_PRODUCT * (4 if self._loops.is_open else 1) or node.dtype.kind != "f":
            return None
        # Terms have the axes (..., i, j, k) for a[..., i, j] * b[..., j, k], without those that a vector lacks.
        axis = len(node.shape) - (len(b.shape) > 1)
        if len(b.shape) > 1:
            b = b.indexed((..., None, (None,), (None,))) if len(a.shape) > 1 else b
            a = a.indexed((..., None))
        shape = (*node.shape[:axis], inner, *node.shape[axis:])
        name = "strong_multiply" if node.option else "multiply"
        terms = self.elementwise(name, CODES[node.dtype], node.dtype, shape, [a, b])
        return self.accumulate("add", node.dtype, terms, (axis,), node.shape)

    def _join(self, node: Node, *parts: Region) -> Region | None:
        (axis, stacked), whole, start = node.option, Region.new(node.dtype, node.shape), 0
        for part in parts:
            stop = start + (1 if stacked else part.shape[axis])
            self.copy(part, whole.indexed((*[(None,)] * axis, start if stacked else (start, stop))))
            start = stop
        return whole

    def _rows(self, name: str, length: int, target: Region, data: Region, numbers: Region) -> Region | None:
        data, numbers = (x if x.is_dense() else self.dense(x) for x in (data, numbers))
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
            return self.dense(old)
        buffer = old.buffer
        if node in self.lifetimes.in_place and buffer.source is None and buffer.data is None and old.is_whole():
            new = old
        elif buffer.data is not None and buffer.count == 1:
            new = Region.new(node.dtype, node.shape)
            new.buffer.initial = buffer
        else:
            new = self.dense(old)
        if numbers is not None:
            picked, length, adds = node.option
            return self._rows("scatter_add" if adds else "scatter", length, new, value.broadcast(picked), numbers)
        self.copy(value, new.indexed(node.option))
        return new

    def _guard(self, node: Node, x: Region) -> Region | None:
        dtype = x.buffer.dtype
        if x.shape or dtype.kind == "f":
            return None
        differs = self.elementwise("not_equal", CODES[dtype], BOOL, (), [x, self.number(node.option, dtype)])
        return self.raise_flag(self.head.mismatch, differs)

    def region(self, node: Node) -> Region:
        region = self.regions.get(node) or self._constant(node)
        if region is None:
            raise NoNativeCode("a loop carries an array that native code can't hold")
        return region


@functools.lru_cache(maxsize=1024)
def _name_of(f: Function) -> str:
    """The name of the instruction for an elementwise function. Most ufuncs of other libraries have none."""
    if f is getattr(sys.modules.get("scipy.special"), "expit", None):
        return "expit"
    return _NAMES.get(f) or shipped_name(f) or (f.__name__ if f is vars(np).get(f.__name__, 0) else "")


def _repeats(x: Region) -> bool:
    return any(n > 1 and not stride for n, stride in zip(x.shape, x.strides))


def _common_dtype(operands: tuple[Node, ...]) -> DType:
    return np.result_type(*[x.kind() if x.kind in PYTHON_DTYPES else x.dtype for x in operands])
