"""The kernels that are not one loop over entries. Each is written from its options and the addresses of its arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from .assembly import WIDTH
from .instructions import INSTRUCTIONS
from .memory import Looping, Totals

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
        for entry in _across(b, 0, length):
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


def _running(name: str, b: Looping, code: str, options: Options, array: str) -> None:
    """Running sums or products along the middle axis, in place."""
    count, length, inner = options
    with b.loop(0, count) as block, b.each(1, length) as i:
        row = b.moved(array, code, b.op("mul", "i", b.op("add", "i", b.op("mul", "i", block, length), i), inner))
        above = b.moved(row, code, -inner)
        for at in _across(b, 0, inner):
            before, own = (b.load(b.moved(x, code, at), code, 1) for x in (above, row))
            b.store(INSTRUCTIONS[code][name](b, code, before, own), b.moved(row, code, at), code, 1)


def _across(b: Looping, start: int, stop: int) -> Iterator[str]:
    """The index of each loop that covers this range, with its width in force."""
    for first, last in b.vector_ranges(stop - start, min(WIDTH, stop - start)):
        with b.loop(start + first, start + last, b.width) as index:
            yield index


class _Matrix:
    """One of a dense stack of matrices of float64, with rows of this `width`."""

    def __init__(self, b: Looping, start: str, width: int) -> None:
        self.b, self.start, self.width = b, start, width

    def at(self, i: str, j: str) -> str:
        row = self.b.emit(f"mul i64 {i}, {self.width}")
        return self.b.moved(self.b.moved(self.start, "d", row), "d", j)

    def __getitem__(self, index: tuple[str, str]) -> str:
        return self.b.load(self.at(*index), "d", 1)

    def __setitem__(self, index: tuple[str, str], value: str) -> None:
        self.b.store(value, self.at(*index), "d", 1)

    def subtract(self, i: str, factor: str, k: str, start: int) -> None:
        """Take a multiple of row `k` from row `i`, from the column `start` on."""
        b = self.b
        for j in _across(b, start, self.width):
            self[i, j] = b.op("fsub", "d", self[i, j], b.op("fmul", "d", b.splat(factor, "d"), self[k, j]))


def _matrices(b: Looping, options: Options, array: str) -> Iterator[_Matrix]:
    count, n, width = options
    with b.loop(0, count) as number:
        yield _Matrix(b, b.moved(array, "d", b.op("mul", "i", number, n * width)), width)


def _require_pivot(b: Looping, pivot: str, scale: str) -> None:
    """A pivot that is lost in the rounding of `scale`, or not finite, sets the flag that leaves the call to NumPy."""
    with b.provided(b.op("fcmp ule", "d", pivot, b.intrinsic("fmuladd", "d", scale, 1e-12, 1e-290))):
        b.lines.append(f"store i8 1, ptr {b.moved('%workspace', 'b', 1)}")


def _eliminate(b: Looping, code: str, options: Options, array: str) -> None:
    """Gaussian elimination with partial pivoting, and back substitution in the columns beyond the square.

    Of two rows that change places, one changes sign, which keeps the determinant. It leaves rubbish below the diagonal.
    """
    _, n, width = options
    for a in _matrices(b, options, array):
        with b.loop(0, n) as k:
            below, totals = b.op("add", "i", k, 1), Totals()
            for place, start in enumerate([("i64", k), ("double", b.number(0)), ("double", b.number(0))]):
                totals.begin(place, *start)
            with b.loop(0, n, 1, totals) as i:
                size = b.intrinsic("fabs", "d", a[i, k])
                better = b.op("and", "b", b.op("fcmp ogt", "d", size, totals[1]), b.op("icmp sge", "i", i, k))
                totals[0], totals[1] = b.select("i", better, i, totals[0]), b.select("d", better, size, totals[1])
                totals[2] = b.op("fadd", "d", totals[2], size)
            best, size, column = totals.values()
            _require_pivot(b, size, column)
            with b.provided(b.op("icmp ne", "i", best, k)):
                for j in _across(b, 0, width):
                    a[k, j], a[best, j] = a[best, j], b.op("fneg", "d", a[k, j])
            with b.each(below, n) as i:
                a.subtract(i, b.op("fdiv", "d", a[i, k], a[k, k]), k, 0)
        if width == n:
            continue
        with b.loop(0, n) as step:
            k = b.op("sub", "i", n - 1, step)
            pivot = a[k, k]
            for j in _across(b, n, width):
                a[k, j] = b.op("fdiv", "d", a[k, j], b.splat(pivot, "d"))
            with b.each(0, k) as i:
                a.subtract(i, a[i, k], k, n)


def _substitute(b: Looping, code: str, options: Options, array: str, triangle: str) -> None:
    """Solve in place with one triangle of a matrix that has these strides. What is not finite is left to NumPy."""
    n, width, lower, down, across = options
    x = _Matrix(b, array, width)

    def entry(i: str, j: str) -> str:
        row = b.moved(triangle, "d", b.op("mul", "i", i, down))
        return b.load(b.moved(row, "d", b.op("mul", "i", j, across)), "d", 1)

    with b.loop(0, n) as step:
        k = step if lower else b.op("sub", "i", n - 1, step)
        pivot = entry(k, k)
        for j in _across(b, 0, width):
            x[k, j] = b.op("fdiv", "d", x[k, j], b.splat(pivot, "d"))
        _require_pivot(b, b.intrinsic("fabs", "d", pivot), b.op("fmul", "d", x[k, "0"], 0))
        with b.each(*((b.op("add", "i", k, 1), n) if lower else (0, k))) as i:
            x.subtract(i, entry(i, k), k, 0)


def _cholesky(b: Looping, code: str, options: Options, array: str) -> None:
    """Row by row, from the lower triangle alone."""
    n = options[1]
    for a in _matrices(b, options, array):
        with b.loop(0, n) as i:
            diagonal = a[i, i]
            with b.loop(0, b.op("add", "i", i, 1)) as j:
                with b.each(0, j) as k:
                    a[i, j] = b.op("fsub", "d", a[i, j], b.op("fmul", "d", a[i, k], a[j, k]))
                with b.provided(b.op("icmp ne", "i", i, j)):
                    a[i, j], a[j, i] = b.op("fdiv", "d", a[i, j], a[j, j]), b.number(0)
            _require_pivot(b, a[i, i], b.intrinsic("fabs", "d", diagonal))
            a[i, i] = b.intrinsic("sqrt", "d", a[i, i])


PROCEDURES: dict[str, Callable[..., None]] = {
    **{name: functools.partial(_rows, name) for name in ("gather", "scatter", "scatter_add")},
    **{f"running_{name}": functools.partial(_running, name) for name in ("add", "multiply")},
    **{"eliminate": _eliminate, "substitute": _substitute, "cholesky": _cholesky},
    **{"enter": _enter, "advance": _advance, "repeat": _repeat},
}
