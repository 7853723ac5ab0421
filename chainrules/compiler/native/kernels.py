"""LLVM IR for a program's kernels, and for the driver that runs them from a table.

The loops are written with vectors from the start. No optimiser need run, which keeps compiling quick.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .assembly import REGISTER_TYPES, WIDTH, Function
from .instructions import INSTRUCTIONS, ON_OWN_DTYPE, ONE_AT_A_TIME
from .layout import ACCUMULATE, ADDRESS, CLEAR, LOAD, STORE, Compute, Memory

_MEMORY_TYPES = {**REGISTER_TYPES, "b": "i8"}
Places = dict[int, str]


# A table holds the address of a kernel, in two entries, then its offsets; and so on until a null address.
# `run` returns whether a guard has failed, and clears that flag.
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
  %flag = load i8, ptr %workspace
  store i8 0, ptr %workspace
  %failed = zext i8 %flag to i32
  ret i32 %failed
}"""


def picks_rows(ops: Sequence[Compute | Memory]) -> bool:
    return any(op.name is ADDRESS for op in ops[:2])


def module_text(codes: Sequence[Any]) -> str:
    """The functions `kernel0`, `kernel1` and so on. Each returns the end of its offsets."""
    needs: dict[str, str] = {}
    header = "ptr @kernel{}(ptr %workspace, ptr %offsets)"
    bodies = [_KernelWriter(needs, *code).text(header.format(k)) for k, code in enumerate(codes)]
    return "\n".join([*needs.values(), *bodies])


class _KernelWriter(Function):
    """The dicts `pointers`, `values`, `totals` and `strides` are keyed by the position of an operation in `ops`."""

    def __init__(self, needs: dict[str, str], shape: tuple[int, ...], ops: Sequence[Any]) -> None:
        super().__init__(needs)
        self.ops = ops
        memory = {k: op for k, op in enumerate(ops) if type(op) is Memory}
        in_loop = {k: op.strides for k, op in memory.items() if op.name in (LOAD, STORE, ACCUMULATE)}
        self.shape, self.strides = _merged(shape, in_loop) if in_loop else (shape, {})
        self.entries = {k: entry for entry, k in enumerate(memory)}
        """Where in the kernel's table each operation finds its offset."""
        for k, op in memory.items():
            if op.name is CLEAR:
                needs["memset"] = "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
                start = self._address(k)
                self.lines.append(f"call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {op.nbytes}, i1 false)")
        self.invariant: Places = {}
        """The values of the loads that are the same in every iteration."""
        if picks_rows(ops):
            arrays = [self._address(k) for k, op in memory.items() if op.name is ADDRESS]
            self._pick_rows(ops[-1].name, ops[-1].code, *arrays)
        elif not shape:
            self._body({}, {})
        else:
            pointers = {k: self._address(k) for k in in_loop}
            for k, strides in self.strides.items():
                if ops[k].name is LOAD and not any(strides):
                    self.invariant[k] = self._load(pointers.pop(k), ops[k].code, 0)
            self._loop_nest(0, pointers)
        self.lines.append(f"ret ptr {self.emit(f'getelementptr i32, ptr %offsets, i64 {len(self.entries)}')}")

    def _address(self, k: int) -> str:
        base, slot = "%workspace", self.ops[k].slot
        if slot is not None:
            base = self.emit(f"load ptr, ptr {self.emit(f'getelementptr i64, ptr %workspace, i64 {slot}')}")
        entry = self.emit(f"load i32, ptr {self.emit(f'getelementptr i32, ptr %offsets, i64 {self.entries[k]}')}")
        return self.emit(f"getelementptr i8, ptr {base}, i64 {self.emit(f'zext i32 {entry} to i64')}")

    def _moved(self, pointer: str, code: str, entries: str | int) -> str:
        return self.emit(f"getelementptr {_MEMORY_TYPES[code]}, ptr {pointer}, i64 {entries}")

    def _advanced(self, pointers: Places, axis: int, index: str | int) -> Places:
        strides = {k: self.strides[k][axis] for k in pointers if self.strides[k][axis]}
        steps = {stride: self.emit(f"mul i64 {index}, {stride}") for stride in set(strides.values())}
        return pointers | {k: self._moved(pointers[k], self.ops[k].code, steps[s]) for k, s in strides.items()}

    @contextlib.contextmanager
    def _loop(self, start: int, stop: int, step: int, totals: Places) -> Iterator[str]:
        """Yields the index. The `totals` are carried from one iteration to the next."""
        n = len(self.lines)
        self.lines += [f"br label %before{n}\nbefore{n}:\nbr label %loop{n}\nloop{n}:"]
        index = self.emit(f"phi i64 [{start}, %before{n}], [%next{n}, %again{n}]")
        kinds = {k: self.type(self.ops[k].code) for k in totals}
        for k in totals:
            totals[k] = self.emit(f"phi {kinds[k]} [{totals[k]}, %before{n}], [%total{n}.{k}, %again{n}]")
        yield index
        self.lines += [f"br label %again{n}\nagain{n}:\n%next{n} = add nuw nsw i64 {index}, {step}"]
        self.lines += [f"%total{n}.{k} = bitcast {kinds[k]} {totals[k]} to {kinds[k]}" for k in totals]
        more = self.emit(f"icmp ult i64 %next{n}, {stop}")
        self.lines += [f"br i1 {more}, label %loop{n}, label %after{n}\nafter{n}:"]

    def _loop_nest(self, axis: int, pointers: Places) -> None:
        length = self.shape[axis]
        if axis + 1 < len(self.shape):
            with self._loop(0, length, 1, {}) as index:
                self._loop_nest(axis + 1, self._advanced(pointers, axis, index))
            return
        width = 1 if any(op.name in ONE_AT_A_TIME for op in self.ops) else min(WIDTH, length)
        for start, stop in self._vector_ranges(length, width):
            # The totals along this axis stay in registers, one for each lane, until the loop is over.
            along = [k for k in pointers if self.ops[k].name is ACCUMULATE and not self.strides[k][axis]]
            totals = {k: self._neutral(k, pointers[k]) for k in along}
            if stop - start == self.width:
                self._body(self._advanced(pointers, axis, start), totals)
            else:
                with self._loop(start, stop, self.width, totals) as index:
                    self._body(self._advanced(pointers, axis, index), totals)
            for k, total in totals.items():
                self._reduce_lanes(k, total, pointers[k])

    def _pick_rows(self, name: str, code: str, target: str, data: str, numbers: str) -> None:
        """A number that is out of range fails the replay, so that NumPy raises its own error."""
        count, length, total = self.shape
        with self._loop(0, count, 1, {}) as i:
            number = self._load(self._moved(numbers, "i", i), "i", 1)
            number = self.select("i", self.op("icmp slt", "i", number, 0), self.op("add", "i", number, total), number)
            self.lines.append(f"br i1 {self.op('icmp ult', 'i', number, total)}, label %inside, label %outside")
            self.lines.append("outside:\nstore i8 1, ptr %workspace\nbr label %finished\ninside:")
            rows = zip((target, data), (i, number) if name == "gather" else (number, i))
            into, source = (self._moved(array, code, self.op("mul", "i", row, length)) for array, row in rows)
            for start, stop in self._vector_ranges(length, min(WIDTH, length)):
                with self._loop(start, stop, self.width, {}) as entry:
                    value, place = self._load(self._moved(source, code, entry), code, 1), self._moved(into, code, entry)
                    if name == "scatter_add":
                        value = INSTRUCTIONS[code]["add"](self, code, self._load(place, code, 1), value)
                    self._store(value, place, code, 1)
        self.lines.append("br label %finished\nfinished:")

    def _vector_ranges(self, length: int, width: int) -> Iterator[tuple[int, int]]:
        """The part of an axis that whole vectors cover, and then the rest, each with its own width in force."""
        end = length - length % width
        for start, stop, lanes in ((0, end, width), (end, length, length - end)):
            if start < stop:
                with self.at_width(lanes):
                    yield start, stop

    def _neutral(self, k: int, pointer: str) -> str:
        """A sum starts from -0.0. The other reductions are idempotent, so they can start from the result so far."""
        op = self.ops[k]
        return self.number(-0.0, op.code) if op.combine == "add" else self._load(pointer, op.code, 0)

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
        for part in (*rest, self._load(pointer, code, 0)):
            total = combine(self, code, part, total)
        self._store(total, pointer, code, 0)
        self.width = before

    def _body(self, pointers: Places, totals: Places) -> None:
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
            elif k in totals:
                totals[k] = INSTRUCTIONS[code][op.combine](self, code, totals[k], operand(op.value, code))
            elif name is not CLEAR:
                pointer, stride = (pointers[k], self.strides[k][-1]) if self.shape else (self._address(k), 0)
                if name is LOAD:
                    values[k] = self._load(pointer, code, stride)
                    continue
                value = operand(op.value, code)
                if name is ACCUMULATE:
                    value = INSTRUCTIONS[code][op.combine](self, code, self._load(pointer, code, stride), value)
                self._store(value, pointer, code, stride)

    def _load(self, pointer: str, code: str, stride: int) -> str:
        if self.width == 1 or stride == 1:
            kind = self.lanes(_MEMORY_TYPES[code])
            x = self.emit(f"load {kind}, ptr {pointer}, align 1")
            return self.emit(f"icmp ne {kind} {x}, zeroinitializer") if code == "b" else x
        count, vector = self.width if stride else 1, "poison"
        with self.at_width(1):
            lanes = [self._load(self._moved(pointer, code, lane * stride), code, 1) for lane in range(count)]
        if not stride:
            return self.splat(lanes[0], code)
        for lane, x in enumerate(lanes):
            vector = self.emit(f"insertelement {self.type(code)} {vector}, {REGISTER_TYPES[code]} {x}, i32 {lane}")
        return vector

    def _store(self, x: str, pointer: str, code: str, stride: int) -> None:
        if self.width == 1 or stride == 1:
            kind = self.lanes(_MEMORY_TYPES[code])
            x = self.emit(f"zext {self.type('b')} {x} to {kind}") if code == "b" else x
            self.lines.append(f"store {kind} {x}, ptr {pointer}, align 1")
            return
        lanes = [self.shuffle(x, code, [lane]) for lane in range(self.width)]
        with self.at_width(1):
            for lane, value in enumerate(lanes):
                self._store(value, self._moved(pointer, code, lane * stride), code, 1)


def _merged(shape: tuple[int, ...], strides: dict[int, Any]) -> tuple[tuple[int, ...], dict[int, Any]]:
    """The same loops, with two axes made one wherever every access runs straight on from one to the other."""
    for axis in reversed(range(1, len(shape))):
        if all(steps[axis - 1] == steps[axis] * shape[axis] for steps in strides.values()):
            shape = (*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :])
            strides = {k: steps[: axis - 1] + steps[axis:] for k, steps in strides.items()}
    return shape, strides
