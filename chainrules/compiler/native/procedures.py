"""The kernels that are not one loop over entries. Each is written from its options and the addresses of its arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable

from .assembly import WIDTH
from .instructions import INSTRUCTIONS
from .memory import Looping

Options = tuple[int, ...]


def _rows(name: str, b: Looping, code: str, options: Options, target: str, data: str, numbers: str) -> None:
    """Gather or scatter rows. A number that is out of range fails the replay, so that NumPy raises its own error."""
    count, length, total = options
    with b.loop(0, count) as i:
        number = b.load(b.moved(numbers, "i", i), "i", 1)
        number = b.select("i", b.op("icmp slt", "i", number, 0), b.op("add", "i", number, total), number)
        b.lines.append(f"br i1 {b.op('icmp ult', 'i', number, total)}, label %inside, label %outside")
        b.lines.append("outside:\nstore i8 1, ptr %workspace\nbr label %finished\ninside:")
        rows = zip((target, data), (i, number) if name == "gather" else (number, i))
        into, source = (b.moved(array, code, b.op("mul", "i", row, length)) for array, row in rows)
        for start, stop in b.vector_ranges(length, min(WIDTH, length)):
            with b.loop(start, stop, b.width) as entry:
                value, place = b.load(b.moved(source, code, entry), code, 1), b.moved(into, code, entry)
                if name == "scatter_add":
                    value = INSTRUCTIONS[code]["add"](b, code, b.load(place, code, 1), value)
                b.store(value, place, code, 1)
    b.lines.append("br label %finished\nfinished:")


# A loop has slots for the steps that are left, for the place in the table where a step starts, and for its cursors.
def _enter(b: Looping, code: str, options: Options, slots: str, *arrays: str) -> None:
    length, *first_rows = options
    b.store(str(length), slots, "i", 1)
    for k, pointer in enumerate([b.after, *(b.moved(x, "b", row) for x, row in zip(arrays, first_rows))], 1):
        b.lines.append(f"store ptr {pointer}, ptr {b.moved(slots, 'i', k)}")


def _advance(b: Looping, code: str, strides: Options, slots: str) -> None:
    for k, stride in enumerate(strides, 2):
        slot = b.moved(slots, "i", k)
        b.lines.append(f"store ptr {b.moved(b.emit(f'load ptr, ptr {slot}'), 'b', stride)}, ptr {slot}")


def _repeat(b: Looping, code: str, strides: Options, slots: str) -> None:
    _advance(b, code, strides, slots)
    left = b.op("sub", "i", b.load(slots, "i", 1), 1)
    b.store(left, slots, "i", 1)
    with b.provided(b.op("icmp ne", "i", left, 0)):
        start = b.emit(f"load ptr, ptr {b.moved(slots, 'i', 1)}")
        b.lines.append(f"ret ptr {start}\nunreached:")


PROCEDURES: dict[str, Callable[..., None]] = {
    **{name: functools.partial(_rows, name) for name in ("gather", "scatter", "scatter_add")},
    **{"enter": _enter, "advance": _advance, "repeat": _repeat},
}
