"""Whole Jacobians and Hessians: a batch of unit directions, forward or back."""

from __future__ import annotations

import functools
import itertools
import math
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.values.aliases import Array, Function, NDArray, Value
from ..core.values.arrays import deferred_kind, dtype_of, has_unknown_size, numbers_of, shape_of
from ..core.values.trees import Path
from ..tracing.draws import Draws
from ..tracing.habits import reading_of
from ..tracing.reruns import agree, largest
from ..tracing.writes import assign
from .blocks import arranged, block_dtype, is_complex, require_one_matrix
from .directions import Floats, Pushes, floats_of, pull_many
from .passes import Tape
from .singular.probe import SingularPointError
from .sparse_jacobians import sparse_hessian, sparse_jacobian
from .transforms import Argnums, P, Transformed, grad

Blocks = dict[tuple[Path, Path], Array]
"""The Jacobian of each float of the result by each float of the arguments, keyed by their two paths."""
_SURELY_FITS = 1 << 20
_tall: weakref.WeakKeyDictionary[Transformed, int | None] = weakref.WeakKeyDictionary()
"""The number of columns of a function's last Jacobian, if it was tall. The next needs no tape to tell its shape."""


class _Basis:
    """The unit directions of some floats, numbered. A complex array has those of its real part, then i times those."""

    def __init__(self, floats: Floats) -> None:
        self.floats = floats
        sizes = [math.prod(shape_of(x)) * (1 + is_complex(x)) for x in floats.values()]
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
        if is_complex(self.floats[path]):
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
    dtype = block_dtype(y, x)
    if matrix is None:
        return np.zeros(shape, dtype)[()]
    block = np.reshape(matrix, shape)
    return (block if block.dtype == dtype else block.astype(dtype))[()]


class _Problem:
    """The Jacobian of `f(*args)`. Each way returns the result of the run that it differentiated, and the blocks."""

    def __init__(self, how: Transformed, f: Function, args: list[Value]) -> None:
        self.how, self.f, self.args, self.xs = how, f, args, _Basis(floats_of(args))
        self.prefix: Path = (0,) * how.has_aux
        """The path of the result, which may come with an `aux`."""
        self.draws = Draws((f, args)) if reading_of(f, args).draws else None

    def _rewind(self) -> None:
        """Each way differentiates the first draw."""
        if self.draws:
            self.draws.undo()

    def _results(self, y: Value) -> _Basis:
        ys = _Basis(floats_of(y[0] if self.prefix else y))
        _require_possible(ys.floats, self.xs.floats)
        _tall[self.how] = self.xs.count if 2 * self.xs.count < ys.count else None
        return ys

    def _tape(self) -> tuple[Tape, _Basis]:
        self._rewind()
        tape = Tape(self.f, self.args)
        return tape, self._results(tape.y)

    def _by_rows(self, tape: Tape, ys: _Basis) -> tuple[Value, Blocks]:
        rows = pull_many(tape, ys.count, functools.partial(ys.units, prefix=self.prefix))
        found = _gathered(rows, ys.count, "C")
        return tape.y, {
            (out, path): _block(ys.part(found[path], out) if path in found else None, y, x)
            for (out, y), (path, x) in itertools.product(ys.floats.items(), self.xs.floats.items())
        }

    def _by_columns(self) -> tuple[Value, Blocks]:
        self._rewind()
        xs, skip = self.xs, len(self.prefix)
        pushes = Pushes(self.f, self.args, xs.count, xs.units)
        batches = iter(pushes)
        first = list(itertools.islice(batches, 1))
        ys = self._results(pushes.y)
        columns = (
            (start, stop, {path[skip:]: batch for path, batch in found.items() if path[:skip] == self.prefix})
            for start, stop, found in itertools.chain(first, batches)
        )
        found = _gathered(columns, xs.count, "F")
        return pushes.y, {
            (out, path): _block(xs.part(found[out], path).T if out in found else None, y, x)
            for (out, y), (path, x) in itertools.product(ys.floats.items(), xs.floats.items())
        }

    def _repeats(self, first: Floats, y: Value) -> bool:
        """False if the second run saw other data, as from an iterator. A warm start differs by less."""
        again = list(floats_of(y[0] if self.prefix else y).values())
        pairs = [(a, b) for a, b in zip(first.values(), again) if type(a) is type(b) is np.ndarray]
        same = all(a.tobytes() == b.tobytes() or agree(a, b, 0, 1e-4 * largest(a)) for a, b in pairs)
        return same or bool(self.draws and self.draws.may_seed_itself)  # any unseeded draw is as good as the first

    def solve(self) -> tuple[Value, Blocks]:
        """In the cheaper direction; or in the other, since some rules serve one only."""
        taped, other = None, self._by_columns
        try:
            if _tall.get(self.how) != self.xs.count:
                taped = self._tape()
                if 2 * self.xs.count >= taped[1].count:  # columns run the function again
                    return self._by_rows(*taped)
            other = lambda: self._by_rows(*taped or self._tape())  # noqa: E731
            y, blocks = self._by_columns()
            if not taped or self._repeats(taped[1].floats, y):
                return y, blocks
            return other()
        except SingularPointError:
            raise
        except DifferentiationError as error:
            refusal = error
        try:
            y, blocks = other()
        except DifferentiationError:
            raise refusal from None
        # What one direction refuses as singular, the other may return as NaN.
        if any(deferred_kind(block) or not np.isfinite(numbers_of(block)).all() for block in blocks.values()):
            raise refusal
        return y, blocks


def _require_possible(ys: Floats, xs: Floats) -> None:
    require_one_matrix(ys, xs)
    both = (*ys.values(), *xs.values())
    for x in both:
        if (kind := deferred_kind(x)) and has_unknown_size(x):
            raise kind.refusal(
                "jacobian", "a mask has made a length unknown.", "Mask with np.where, or use jvp or vjp."
            )
    rows, columns = (sum(math.prod(shape_of(x)) for x in floats.values()) for floats in (ys, xs))
    if rows * columns > _SURELY_FITS and not deferred_kind(*both):
        _require_memory(rows, columns, max(dtype_of(x).itemsize for x in both))


def _require_memory(rows: int, columns: int, itemsize: int) -> None:
    """A system that overcommits would grant the array, and end the process while it is being filled."""
    size = rows * columns * itemsize
    if hasattr(os, "sysconf") and size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise MemoryError(
            f"a Jacobian of {rows:,} by {columns:,} entries takes {size / 1e9:,.1f} GB, more than this machine has, at "
            f"{user_line()}.\nUse sparse=True, or jvp, vjp or hvp for its products with vectors."
        )


def _jacobian(how: Transformed, f: Function, args: list[Value]) -> Value:
    y, blocks = _Problem(how, f, args).solve()
    return arranged(how, y if how.has_aux else (y, None), args, lambda out, path: blocks[out, path])


def _is_set(sparse: object) -> bool:
    if shape_of(sparse):
        raise TypeError(f"sparse is True or False, at {user_line()}.\nThe pattern is found from the function itself.")
    return bool(sparse)


def jacobian(
    f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False, *, sparse: bool = False
) -> Callable[P, Any]:
    """The function that gives the Jacobian of `f`, of shape `y.shape + x.shape`, in the cheaper direction.

    For structs it has the result's structure, with the argument's structure at each of its floats. With `sparse`, each
    block is a `scipy.sparse.csr_array` of shape `(y.size, x.size)`, whose pattern is found from `f` itself.
    """
    return Transformed(sparse_jacobian if _is_set(sparse) else _jacobian, f, argnums, has_aux)


def hessian(
    f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False, *, sparse: bool = False
) -> Callable[P, Any]:
    """The function that gives the Hessian of `f`: the Jacobian of its gradient. `sparse` is as for `jacobian`."""
    if _is_set(sparse):
        return Transformed(sparse_hessian, f, argnums, has_aux)
    return jacobian(grad(f, argnums, has_aux), argnums, has_aux)
