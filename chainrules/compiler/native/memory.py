"""Loops, loads and stores in LLVM IR."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator

from .assembly import REGISTER_TYPES, Function

_MEMORY_TYPES = {**REGISTER_TYPES, "b": "i8"}


class Totals(dict[Hashable, str]):
    """Values that stay in registers throughout a loop. `kinds` gives the LLVM type of each."""

    def __init__(self) -> None:
        self.kinds: dict[Hashable, str] = {}

    def begin(self, key: Hashable, kind: str, value: str) -> None:
        self.kinds[key], self[key] = kind, value


class Looping(Function):
    after: str
    """The place in the table that the driver goes on from."""

    def moved(self, pointer: str, code: str, entries: str | int) -> str:
        return self.emit(f"getelementptr {_MEMORY_TYPES[code]}, ptr {pointer}, i64 {entries}")

    @contextlib.contextmanager
    def loop(self, start: int | str, stop: int | str, step: int = 1, totals: Totals | None = None) -> Iterator[str]:
        """Yields the index. It runs at least once. The `totals` are carried from one iteration to the next."""
        n, totals = len(self.lines), Totals() if totals is None else totals
        self.lines += [f"br label %before{n}\nbefore{n}:\nbr label %loop{n}\nloop{n}:"]
        index = self.emit(f"phi i64 [{start}, %before{n}], [%next{n}, %again{n}]")
        carried = [(k, totals.kinds[k], f"%total{n}.{place}") for place, k in enumerate(totals)]
        for k, kind, name in carried:
            totals[k] = self.emit(f"phi {kind} [{totals[k]}, %before{n}], [{name}, %again{n}]")
        yield index
        self.lines += [f"br label %again{n}\nagain{n}:\n%next{n} = add nuw nsw i64 {index}, {step}"]
        self.lines += [f"{name} = bitcast {kind} {totals[k]} to {kind}" for k, kind, name in carried]
        more = self.emit(f"icmp ult i64 %next{n}, {stop}")
        self.lines += [f"br i1 {more}, label %loop{n}, label %after{n}\nafter{n}:"]

    @contextlib.contextmanager
    def provided(self, condition: str) -> Iterator[None]:
        n = len(self.lines)
        self.lines.append(f"br i1 {condition}, label %then{n}, label %done{n}\nthen{n}:")
        yield
        self.lines.append(f"br label %done{n}\ndone{n}:")

    @contextlib.contextmanager
    def each(self, start: int | str, stop: int | str) -> Iterator[str]:
        """A loop that may not run at all."""
        with self.provided(self.emit(f"icmp slt i64 {start}, {stop}")), self.loop(start, stop) as index:
            yield index

    def vector_ranges(self, length: int, width: int) -> Iterator[tuple[int, int]]:
        """The part of an axis that whole vectors cover, and then the rest, each with its own width in force."""
        end = length - length % width
        for start, stop, lanes in ((0, end, width), (end, length, length - end)):
            if start < stop:
                with self.at_width(lanes):
                    yield start, stop

    def load(self, pointer: str, code: str, stride: int) -> str:
        if self.width == 1 or stride == 1:
            kind = self.lanes(_MEMORY_TYPES[code])
            x = self.emit(f"load {kind}, ptr {pointer}, align 1")
            return self.emit(f"icmp ne {kind} {x}, zeroinitializer") if code == "b" else x
        count, vector = self.width if stride else 1, "poison"
        with self.at_width(1):
            lanes = [self.load(self.moved(pointer, code, lane * stride), code, 1) for lane in range(count)]
        if not stride:
            return self.splat(lanes[0], code)
        for lane, x in enumerate(lanes):
            vector = self.emit(f"insertelement {self.type(code)} {vector}, {REGISTER_TYPES[code]} {x}, i32 {lane}")
        return vector

    def store(self, x: str, pointer: str, code: str, stride: int) -> None:
        if self.width == 1 or stride == 1:
            kind = self.lanes(_MEMORY_TYPES[code])
            x = self.emit(f"zext {self.type('b')} {x} to {kind}") if code == "b" else x
            self.lines.append(f"store {kind} {x}, ptr {pointer}, align 1")
            return
        lanes = [self.shuffle(x, code, [lane]) for lane in range(self.width)]
        with self.at_width(1):
            for lane, value in enumerate(lanes):
                self.store(value, self.moved(pointer, code, lane * stride), code, 1)
