"""Whole Jacobians and Hessians: a batch of unit directions, forward or back."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.tangent import build_tangent
from ..core.values.aliases import Array, Function, NDArray, Value
from ..core.values.arrays import deferred_kind, dtype_of, has_unknown_size, is_inexact, numbers_of, shape_of
from ..core.values.trees import Path
from ..core.zeros import NO_TANGENT
from ..tracing.writes import assign
from .directions import Floats, Pushes, floats_of, pull_many
from .passes import Tape
from .transforms import Argnums, P, Transformed, grad

Blocks = dict[tuple[Path, Path], Array]
"""The Jacobian of each float of the result by each float of the arguments, keyed by their two paths."""


def _is_complex(x: Array) -> bool:
    return dtype_of(x).kind == "c"


class _Basis:
    """The unit directions of some floats, numbered. A complex array has those of its real part, then i times those."""

    def __init__(self, floats: Floats) -> None:
        self.floats = floats
        sizes = [math.prod(shape_of(x)) * (1 + _is_complex(x)) for x in floats.values()]
        self.spans = dict(zip(floats, itertools.pairwise(itertools.accumulate(sizes, initial=0))))
        self.count = sum(sizes)

    def units(self, start: int, stop: int, prefix: Path = ()) -> dict[Path, NDArray]:
        found = {}
        for path, x in self.floats.items():
            (first, end), size = self.spans[path], math.prod(shape_of(x))
            batch = np.zeros((stop - start, size), dtype_of(x))
            for unit, offset in zip((1, 1j), range(first, end, size or 1)):
                low, high = max(start, offset), min(stop, offset + size)
                if low < high:
                    np.fill_diagonal(batch[low - start : high - start, low - offset :], unit)
            found[prefix + path] = batch.reshape(stop - start, *shape_of(x))
        return found

    def part(self, matrix: Array, path: Path) -> Array:
        """Of a matrix with a row for each direction, the rows for the entries of one float."""
        first, end = self.spans[path]
        if _is_complex(self.floats[path]):
            return matrix[first : (first + end) // 2] + 1j * matrix[(first + end) // 2 : end]
        return matrix if end - first == self.count else matrix[first:end].copy("K")


def _gathered(batches: Iterable[tuple[int, int, Floats]], count: int, order: str) -> Floats:
    """For each float with a derivative, the matrix that has a row for each direction, laid out in this order."""
    matrices: Floats = {}
    deferred: dict[Path, dict[int, Array]] = {}
    for start, stop, found in batches:
        for path, batch in found.items():
            batch = np.reshape(batch, (stop - start, math.prod(batch.shape[1:])))
            if deferred_kind(batch):
                deferred.setdefault(path, {})[start] = batch
            elif stop - start == count:
                matrices[path] = np.copy(batch, order)  # type: ignore[call-overload]
            else:
                matrix = matrices[path] if path in matrices else np.zeros((count, batch.shape[1]), batch.dtype, order)  # type: ignore[call-overload]
                matrices[path] = assign(matrix, slice(start, stop), batch)
    for path, rows in deferred.items():  # they come one at a time
        zeros = np.zeros_like(next(iter(rows.values())))
        known = matrices.get(path)
        matrices[path] = np.concatenate(
            [rows.get(i, zeros if known is None else known[i : i + 1]) for i in range(count)]
        )
    return matrices


def _block(matrix: Array | None, y: Array, x: Array) -> Array:
    shape = shape_of(y) + shape_of(x)
    dtype = np.result_type(dtype_of(x), 1j) if _is_complex(y) else dtype_of(x)
    if matrix is None:
        return np.zeros(shape, dtype)[()]
    block = np.reshape(matrix, shape)
    return (block if block.dtype == dtype else block.astype(dtype))[()]


def _by_rows(tape: Tape, xs: Floats) -> tuple[Value, Blocks]:
    ys = _Basis(_results(tape.y, xs))
    found = _gathered(pull_many(tape, ys.count, lambda start, stop: ys.units(start, stop, (0,))), ys.count, "C")
    return tape.y, {
        (out, path): _block(ys.part(found[path], out) if path in found else None, y, x)
        for (out, y), (path, x) in itertools.product(ys.floats.items(), xs.items())
    }


def _by_columns(f: Function, args: list[Value], floats: Floats) -> tuple[Value, Blocks]:
    xs = _Basis(floats)
    pushes = Pushes(f, args, xs.count, xs.units)

    def of_results() -> Iterable[tuple[int, int, Floats]]:
        for start, stop, found in pushes:
            if not start:
                _results(pushes.y, floats)
            yield start, stop, {path[1:]: batch for path, batch in found.items() if path[0] == 0}

    found = _gathered(of_results(), xs.count, "F")
    return pushes.y, {
        (out, path): _block(xs.part(found[out], path).T if out in found else None, y, x)
        for (out, y), (path, x) in itertools.product(floats_of(pushes.y[0]).items(), floats.items())
    }


def _results(pair: tuple[Value, Value], xs: Floats) -> Floats:
    """The floats of a result that came with its `aux`, provided that their Jacobian by `xs` can be had."""
    ys = floats_of(pair[0])
    if any(map(_is_complex, ys.values())) and any(map(_is_complex, xs.values())):
        raise DifferentiationError(
            f"one matrix can't hold the derivative of a complex result by a complex argument, at {user_line()}.\n"
            "Pass the real and imaginary parts as real arguments, or use jvp or vjp."
        )
    both = (*ys.values(), *xs.values())
    for x in both:
        if (kind := deferred_kind(x)) and has_unknown_size(x):
            raise kind.refusal(
                "jacobian", "a mask has made a length unknown.", "Mask with np.where, or use jvp or vjp."
            )
    rows, columns = (sum(math.prod(shape_of(x)) for x in floats.values()) for floats in (ys, xs))
    if rows * columns > _SURELY_FITS and not deferred_kind(*both):
        _require_memory(rows, columns, max(dtype_of(x).itemsize for x in both))
    return ys


_SURELY_FITS = 1 << 20


def _require_memory(rows: int, columns: int, itemsize: int) -> None:
    """A system that overcommits would grant the array, and end the process while it is being filled."""
    size = rows * columns * itemsize
    if hasattr(os, "sysconf") and size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise MemoryError(
            f"a Jacobian of {rows:,} by {columns:,} entries takes {size / 1e9:,.1f} GB, more than this machine has, at "
            f"{user_line()}.\nUse sparse=True, or jvp, vjp or hvp for its products with vectors."
        )


def _with_no_aux(f: Function) -> Function:
    return lambda *args: (f(*args), None)


def _by_either(f: Function, args: list[Value]) -> tuple[Value, Blocks]:
    """In the cheaper direction; or in the other, since some rules serve one only."""
    xs = floats_of(args)
    try:
        tape = Tape(f, args)
    except DifferentiationError as error:
        refusal, other = error, lambda: _by_columns(f, args, xs)
    else:
        ways = [lambda: _by_rows(tape, xs), lambda: _by_columns(f, args, xs)]
        if 2 * _Basis(xs).count < _Basis(_results(tape.y, xs)).count:  # columns run the function again
            ways.reverse()
        try:
            return ways[0]()
        except DifferentiationError as error:
            refusal, other = error, ways[1]
    try:
        y, blocks = other()
    except DifferentiationError:
        raise refusal from None
    # What one direction refuses as singular, the other may return as NaN.
    if any(deferred_kind(block) or not np.isfinite(numbers_of(block)).all() for block in blocks.values()):
        raise refusal
    return y, blocks


def _jacobian(how: Transformed, f: Function, args: list[Value]) -> Value:
    (y, aux), blocks = _by_either(f if how.has_aux else _with_no_aux(f), args)

    def for_result(out: Path, result: Value) -> Value:
        if not is_inexact(result):
            return None if result is None else NO_TANGENT

        def for_argument(path: Path, x: Value) -> Value:
            return blocks.get((out, path), None if x is None else NO_TANGENT)

        return how.pick(build_tangent(args, for_argument, containers=True))

    found = build_tangent(y, for_result, containers=True)
    return (found, aux) if how.has_aux else found


def jacobian(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the Jacobian of `f`, of shape `y.shape + x.shape`, in the cheaper direction.

    For structs it has the result's structure, with the argument's structure at each of its floats.
    """
    return Transformed(_jacobian, f, argnums, has_aux)


def hessian(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the Hessian of `f`: the Jacobian of its gradient."""
    return jacobian(grad(f, argnums, has_aux), argnums, has_aux)
