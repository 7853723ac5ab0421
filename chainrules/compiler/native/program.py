"""A graph as native code, with generated Python for the steps between its stretches.

All intermediate values live in one workspace, which is kept from call to call. Calls that overlap each get their own.
"""

from __future__ import annotations

import array
import functools
import struct
import sys
from collections import Counter
from collections.abc import Callable

import numpy as np

from ...core.authoring.strong_zero import has_nan
from ...core.values.aliases import Array, DType, Function, NDArray, Shape, Value
from ..errors import Mismatch, NoNativeCode
from ..graph import CONSTANT, END, LOOP, PRODUCT, Graph, Node, nodes_in
from ..replay import numpy_calls
from ..replay.numpy_calls import expression, is_large
from ..replay.source import Source, define
from .fusion import fuse
from .jit import routines_for, run_table
from .layout import Code, Kernel, Layout
from .lowering import Lowering
from .statements import LARGE_BYTES, Buffer, Region, Step

_MAX_OFFSET = 2**32  # kernels' tables hold 32-bit offsets
_ALIGNMENT = 64


def build(graph: Graph, result: Value) -> Function:
    """The function of the graph's inputs that gives its result."""
    results = nodes_in(result)
    lowering = Lowering(graph, results)
    returned = [lowering.regions[node] for node in results if node not in lowering.steps and node.op is not CONSTANT]
    _place_results(returned, lowering)
    layout = Layout(fuse(lowering.items), lowering.head, [region.buffer for region in returned])
    if max([layout.size, *(buffer.nbytes for buffer in layout.outside)]) >= _MAX_OFFSET:
        raise NoNativeCode("its arrays are too large")
    by_numpy = functools.cache(lambda: numpy_calls.build(graph, result)) if lowering.may_give_up else None
    return Program(_Writer(graph, result, lowering, layout), layout, by_numpy).run


def _place_results(returned: list[Region], lowering: Lowering) -> None:
    """Give each large result that only kernels touch a slot, so that they write straight to the returned array."""
    by_python = {buffer for item in lowering.items if isinstance(item, Step) for buffer in item.writes}
    uses = Counter(region.buffer for region in returned)
    for region in returned:
        buffer = region.buffer
        only_kernels = not buffer.exposed and buffer not in by_python
        if only_kernels and uses[buffer] == 1 and buffer.nbytes > LARGE_BYTES and region.is_whole():
            buffer.slot = lowering.head.new_slot()
        buffer.exposed = True


class _Writer(Source):
    """Writes the Python side of a replay: the steps, and a native call for each stretch of kernels between them."""

    def __init__(self, graph: Graph, result: Value, lowering: Lowering, layout: Layout) -> None:
        super().__init__(graph.inputs)
        self.lowering, self.quiet = lowering, False
        self.views: dict[str, tuple[Shape, DType, int, Shape | None]] = {
            "addresses": ((layout.slots,), np.dtype(np.uint64), 0, None)
        }
        """The arrays by which Python reaches the workspace: the shape, dtype, offset and strides of each."""
        self.stretches: list[list[Kernel]] = []
        self._last_reader = self._last_readers(nodes_in(result), layout)
        for buffer in layout.outside:
            if buffer.data is None and buffer.source is None:
                self._point_at(buffer, self.call(np.empty, self.refer(buffer.count), self.refer(buffer.dtype)))
        stretch: list[Kernel] = []
        for part in layout.schedule:
            if isinstance(part, Kernel):
                stretch.append(part)
            else:
                self._run_kernels(stretch)
                self._step(part)
        self._run_kernels(stretch)
        self.lines.append(f"return {self.build(result, self._result)}")

    def _last_readers(self, results: list[Node], layout: Layout) -> dict[Node, Step | None]:
        """The last step that reads each value, or None if it is needed to the end."""
        steps = [part for part in layout.schedule if isinstance(part, Step)]
        wanted: dict[Node, Step | None] = {x: step for step in steps if step.node for x in step.node.operands}
        wanted.update(dict.fromkeys(results))
        for step in steps:
            for view in reversed(step.views):
                if view in wanted:
                    wanted.setdefault(view.operands[0], None)
        return wanted

    def _run_kernels(self, stretch: list[Kernel]) -> None:
        if stretch:
            self.lines.append(
                f"if flags := run(workspace, table{len(self.stretches)}): raise {self.call(_failure, 'flags')}"
            )
            self.stretches.append(stretch.copy())
            stretch.clear()

    def _view(self, region: Region) -> str:
        name, dtype = f"view{len(self.views)}", region.buffer.dtype
        strides = tuple(stride * dtype.itemsize for stride in region.strides)
        self.views[name] = region.shape, dtype, region.buffer.start + region.offset * dtype.itemsize, strides
        return name

    def _value(self, node: Node, regions: dict[Node, Region]) -> str:
        if node.op is CONSTANT:
            return self.refer(node.option)
        if node in self.lowering.steps:
            return self.variable(node)
        view = self._view(regions[node])
        if node.kind is np.ndarray:
            return view
        return f"{view}[()]" if issubclass(node.kind, np.generic) else f"{view}.item()"

    def _point_at(self, buffer: Buffer, value: str) -> None:
        name = self.variable(buffer)
        self.lines += [f"{name} = {value}", f"addresses[{buffer.slot}] = {name}.ctypes.data"]

    def _step(self, step: Step) -> None:
        node, lifetimes = step.node, self.lowering.lifetimes
        if node is not None and node.op is LOOP:
            self.begin_loop("_", range(node.option.steps))
        elif node is not None and node.op is END:
            self.end_loop()
        elif node is not None:
            self.quiet = True
            operands = [self._value(x, step.regions) for x in node.operands]
            if node.op is PRODUCT and step.out is not None:
                product = functools.partial(_strong_product, node.f) if node.option else np.matmul
                self.lines.append(self.call(product, *operands, self._view(step.out)))
            elif step.out is not None:
                self.lines.append(self.call(node.option, *operands, f"out={self._view(step.out)}"))
            else:
                in_place = node in lifetimes.in_place and node.operands[0] not in self.lowering.regions
                self.lines.append(f"{self.variable(node)} = {expression(self, node, operands, lifetimes, in_place)}")
        for view in step.views:
            if view in self._last_reader:
                value = expression(self, view, [self.variable(view.operands[0])], lifetimes, False)
                self.lines.append(f"{self.variable(view)} = {value}")
        for buffer in step.writes:
            if buffer.source is not None and buffer.loaded:
                self._hand_over(buffer, buffer.source)
        for x in dict.fromkeys(node.operands if node else ()):
            if self._last_reader[x] is step and x in self.lowering.steps and is_large(x):
                self.lines.append(f"del {self.variable(x)}")

    def _hand_over(self, buffer: Buffer, node: Node) -> None:
        """Pass a Python value to native code: a small one as a copy, and a large one by its address."""
        if buffer.slot is None:
            self.lines.append(f"{self._view(self.lowering.regions[node])}[...] = {self.variable(node)}")
        else:
            self._point_at(buffer, self.call(_contiguous, self.variable(node)))

    def _result(self, node: Node) -> str:
        if node.kind is not np.ndarray or node in self.lowering.steps or node.op is CONSTANT:
            return self.result(
                node, self._value(node, self.lowering.regions), self.lowering.lifetimes.owns_memory(node)
            )
        buffer = self.lowering.regions[node].buffer
        if buffer.slot is not None:
            return f"{self.variable(buffer)}.reshape({self.refer(node.shape)})"
        return f"{self._value(node, self.lowering.regions)}.copy()"


class _Unusual(Exception):
    """Native code has met a case that it leaves to NumPy. What it computed after that, guards too, means nothing."""


def _failure(flags: int) -> Exception:
    return _Unusual() if flags.to_bytes(2, sys.byteorder)[1] else Mismatch()


def _contiguous(x: NDArray) -> NDArray:
    return x if x.flags.c_contiguous and x.flags.aligned else x.copy()


def _strong_product(f: Function, a: NDArray, b: NDArray, out: NDArray) -> None:
    if has_nan(np.matmul(a, b, out)):
        out[...] = f(a, b)


class Program:
    """The machine code, and a pool of replay functions that each have their own workspace."""

    def __init__(self, writer: _Writer, layout: Layout, by_numpy: Callable[[], Function] | None) -> None:
        self._by_numpy = by_numpy
        self._code, self._views, self._quiet = writer.code(), writer.views, writer.quiet
        uses: Counter[Code] = Counter()
        for stretch in writer.stretches:
            for kernel in stretch:
                uses[kernel.code] += kernel.runs
        self._routines = dict(zip(uses, routines_for(uses)))
        self._tables = list(map(self._table, writer.stretches))
        self._namespace: dict[str, Value] = {
            f"table{k}": table.buffer_info()[0] for k, table in enumerate(self._tables)
        }
        self._namespace.update(writer.namespace, run=run_table)
        self._size = layout.size
        self._constants = [(buffer.start, np.asarray(buffer.data).tobytes("A")) for buffer in layout.constants]
        self._outside = [(buffer.slot, buffer.data) for buffer in layout.outside if buffer.data is not None]
        self._idle: list[Function] = []

    def _table(self, stretch: list[Kernel]) -> array.array[int]:
        table = array.array("I")
        for kernel in stretch:
            table.frombytes(struct.pack("Q", self._routines[kernel.code].address))
            for buffer, offset, _ in kernel.accesses:
                if buffer.slot is not None:
                    table.append(buffer.slot)
                table.append(buffer.start + offset * buffer.dtype.itemsize)
        table.extend([0, 0])
        return table

    def _with_new_workspace(self) -> Function:
        memory = np.zeros(self._size + _ALIGNMENT, np.uint8)
        memory = memory[-memory.ctypes.data % _ALIGNMENT :]
        for start, data in self._constants:
            memory.data[start : start + len(data)] = data
        namespace: dict[str, Value] = {**self._namespace, "workspace": memory.ctypes.data}
        for name, (shape, dtype, offset, strides) in self._views.items():
            namespace[name] = np.ndarray(shape, dtype, memory, offset, strides)
        for slot, constant in self._outside:
            namespace["addresses"][slot] = constant.ctypes.data
        return define(self._code, namespace, self._quiet)

    def run(self, *inputs: Array) -> Value:
        try:
            replay = self._idle.pop()
        except IndexError:
            replay = self._with_new_workspace()
        try:
            return replay(*inputs)
        except _Unusual:
            assert self._by_numpy is not None
            return self._by_numpy()(*inputs)
        finally:
            self._idle.append(replay)
