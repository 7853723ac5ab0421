"""LLVM IR for a program's kernels, and for the driver that runs them from a table.

The loops are written with vectors from the start. No optimiser need run, which keeps compiling quick.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

from ...core.values.aliases import Shape
from .instructions import INSTRUCTIONS, ON_OWN_DTYPE, ONE_AT_A_TIME
from .layout import ACCUMULATE, ADDRESS, CLEAR, LOAD, STORE, Code, Compute, Memory
from .memory import Looping, Totals
from .procedures import PROCEDURES

Places = dict[int, str]


# A table holds the address of a kernel, in two entries, then its offsets; and so on until a null address.
# `run` returns the two flags of the workspace's head, and clears them.
DRIVER = """define i32 @run(ptr %workspace, ptr %table) nounwind {
start:
  br label %next
next:
  %at = phi ptr [%table, %start], [%after, %work]
  %kernel = load ptr, ptr %at, align 4
  %done = icmp eq ptr %kernel, null
  br i1 %done, label %end, label %work
work:
  %offsets = getelementptr i32, ptr %at, i64 2
  %after = call ptr %kernel(ptr %workspace, ptr %offsets)
  br label %next
end:
  %flag = load i16, ptr %workspace
  store i16 0, ptr %workspace
  %failed = zext i16 %flag to i32
  ret i32 %failed
}"""


def module_text(kernels: Sequence[tuple[Code, int]]) -> str:
    """The functions `kernel0`, `kernel1` and so on, of these widths. Each returns where the table goes on."""
    needs: dict[str, str] = {}
    header = "ptr @kernel{}(ptr %workspace, ptr %offsets)"
    bodies = [_KernelWriter(needs, *code, width).text(header.format(k)) for k, (code, width) in enumerate(kernels)]
    return "\n".join([*needs.values(), *bodies])


class _KernelWriter(Looping):
    """The dicts `pointers`, `values` and `strides` are keyed by the position of an operation in `ops`."""

    def __init__(self, needs: dict[str, str], shape: Shape, ops: Sequence[Any], width: int) -> None:
        super().__init__(needs)
        self.ops = ops
        memory = {k: op for k, op in enumerate(ops) if type(op) is Memory}
        in_loop = {k: op.strides for k, op in memory.items() if op.name in (LOAD, STORE, ACCUMULATE)}
        self.shape, self.strides = _merged(shape, in_loop) if in_loop else (shape, {})
        *places, size = itertools.accumulate([1 + op.outside for op in memory.values()], initial=0)
        self.entries = dict(zip(memory, places))
        """Where in the kernel's table each operation finds its offset."""
        for k, op in memory.items():
            if op.name is CLEAR:
                needs["memset"] = "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
                start = self._address(k)
                self.lines.append(f"call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {op.nbytes}, i1 false)")
        self.invariant: Places = {}
        """The values of the loads that are the same in every iteration."""
        self.after = self.emit(f"getelementptr i32, ptr %offsets, i64 {size}")
        if arrays := [self._address(k) for k, op in memory.items() if op.name is ADDRESS]:
            PROCEDURES[ops[-1].name](self, ops[-1].code, ops[-1].operands, *arrays)
        elif not shape:
            self._body({}, Totals(), 0)
        else:
            pointers = {k: self._address(k) for k in in_loop}
            for k, strides in self.strides.items():
                if ops[k].name is LOAD and not any(strides):
                    self.invariant[k] = self.load(pointers.pop(k), ops[k].code, 0)
            self.widest = 1 if any(op.name in ONE_AT_A_TIME for op in ops) else min(width, self.shape[-1])
            self._loop_nest(0, pointers, Totals())
        self.lines.append(f"ret ptr {self.after}")

    def _entry(self, place: int) -> str:
        entry = self.emit(f"load i32, ptr {self.emit(f'getelementptr i32, ptr %offsets, i64 {place}')}")
        return self.emit(f"zext i32 {entry} to i64")

    def _address(self, k: int) -> str:
        base, place = "%workspace", self.entries[k]
        if self.ops[k].outside:
            base = self.emit(f"load ptr, ptr {self.moved('%workspace', 'i', self._entry(place))}")
        return self.moved(base, "b", self._entry(place + self.ops[k].outside))

    def _advanced(self, pointers: Places, axis: int, index: str | int) -> Places:
        strides = {k: self.strides[k][axis] for k in pointers if self.strides[k][axis]}
        steps = {stride: self.emit(f"mul i64 {index}, {stride}") for stride in set(strides.values())}
        return pointers | {k: self.moved(pointers[k], self.ops[k].code, steps[s]) for k, s in strides.items()}

    def _loop_nest(self, axis: int, pointers: Places, totals: Totals) -> None:
        """The loops from `axis` inwards. A row has two parts, whole vectors and the rest, each with its own totals."""
        parts = functools.partial(self.vector_ranges, self.shape[-1], self.widest)
        held = [k for k in pointers if (k, 0) not in totals and self._fits_in_registers(k, axis)]
        for start, _ in parts():
            for k in held:
                totals.begin((k, start), self.type(self.ops[k].code), self._first_total(k, pointers[k], start))
        if axis + 1 < len(self.shape):
            with self.loop(0, self.shape[axis], 1, totals) as index:
                self._loop_nest(axis + 1, self._advanced(pointers, axis, index), totals)
        else:
            for start, stop in parts():
                once = stop - start == self.width
                with contextlib.nullcontext(start) if once else self.loop(start, stop, self.width, totals) as at:
                    self._body(self._advanced(pointers, axis, at), totals, start)
        for start, _ in parts():
            for k in held:
                code, total, across = self.ops[k].code, totals.pop((k, start)), self.strides[k][-1]
                if across:
                    self.store(total, self.moved(pointers[k], code, start * across), code, across)
                else:
                    self._reduce_lanes(k, total, pointers[k])

    def _fits_in_registers(self, k: int, axis: int) -> bool:
        """Whether the loops from `axis` inwards accumulate into one entry, or into one short row."""
        *outer, across = self.strides[k][axis:]
        return self.ops[k].name is ACCUMULATE and not any(outer) and (not across or self.shape[-1] < 2 * self.widest)

    def _first_total(self, k: int, pointer: str, start: int) -> str:
        """The result so far. But lanes that will be summed start from -0.0, and those to be multiplied from 1."""
        op, across = self.ops[k], self.strides[k][-1]
        neutral = {"add": -0.0, "multiply": 1.0}.get(op.combine)
        if across or neutral is None:
            return self.load(self.moved(pointer, op.code, start * across), op.code, across)
        return self.number(neutral, op.code)

    def _reduce_lanes(self, k: int, total: str, pointer: str) -> None:
        """Combine the lanes of `total` by halves, and then with the result so far."""
        code, before = self.ops[k].code, self.width
        combine, rest = INSTRUCTIONS[code][self.ops[k].combine], []
        while self.width > 1:
            half = self.width // 2
            rest += [self.shuffle(total, code, [self.width - 1])] if self.width % 2 else []
            low, high = (self.shuffle(total, code, list(range(start, start + half))) for start in (0, half))
            self.width = half
            total = combine(self, code, low, high)
        for part in (*rest, self.load(pointer, code, 0)):
            total = combine(self, code, part, total)
        self.store(total, pointer, code, 0)
        self.width = before

    def _body(self, pointers: Places, totals: Totals, start: int) -> None:
        """One vector's worth of the part of a row that begins at `start`."""
        values: Places = {}

        def operand(k: int, code: str) -> str:
            op = self.ops[k]
            return self.cast(values[k], op.code if op.name is LOAD else op.result, code)

        for k, op in enumerate(self.ops):
            name, code = op.name, op.code
            if type(op) is Compute:
                wanted = ("b", code, code) if name == "where" else (code, code)
                result = INSTRUCTIONS[code][name](self, code, *map(operand, op.operands, wanted))
                values[k] = self.cast(result, "b" if name in ON_OWN_DTYPE else code, op.result)
            elif k in self.invariant:
                values[k] = self.splat(self.invariant[k], code)
            elif (k, start) in totals:
                totals[k, start] = INSTRUCTIONS[code][op.combine](self, code, totals[k, start], operand(op.value, code))
            elif name is not CLEAR:
                pointer, stride = (pointers[k], self.strides[k][-1]) if self.shape else (self._address(k), 0)
                if name is LOAD:
                    values[k] = self.load(pointer, code, stride)
                    continue
                value = operand(op.value, code)
                if name is ACCUMULATE:
                    value = INSTRUCTIONS[code][op.combine](self, code, self.load(pointer, code, stride), value)
                self.store(value, pointer, code, stride)


def _merged(shape: Shape, strides: dict[int, Shape]) -> tuple[Shape, dict[int, Shape]]:
    """The same loops, with two axes made one wherever every access runs straight on from one to the other."""
    for axis in reversed(range(1, len(shape))):
        if all(steps[axis - 1] == steps[axis] * shape[axis] for steps in strides.values()):
            shape = (*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :])
            strides = {k: steps[: axis - 1] + steps[axis:] for k, steps in strides.items()}
    return shape, strides
