"""What the mirrors of scipy.linalg share: checks of their arguments, triangles, and loops over stacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import as_array
from .._arrays import conj
from .._mirrors import Array, Function, opaque_constant


@opaque_constant
def require_finite(x: Array) -> bool:
    np.asarray_chkfinite(x)
    return True


def operands(*given: Any, check_finite: bool = False) -> list[Array]:
    """The arguments as arrays of one floating-point type."""
    arrays = [as_array(x) for x in given]
    dtype = np.result_type(*(getattr(x, "dtype", type(x)) for x in arrays), np.float32)
    if check_finite:
        for x in arrays:
            require_finite(x)
    return [x if getattr(x, "dtype", object) == dtype else x * np.ones((), dtype) for x in arrays]


def square(a: Array) -> Array:
    if np.ndim(a) < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, or a stack of them, not an array of shape {np.shape(a)}.")
    return a


def transposed(a: Array) -> Array:
    return np.swapaxes(a, -1, -2)


def adjoint(a: Array) -> Array:
    return transposed(conj(a))


def identity(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=a.dtype)


def triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    return np.tril(a, -strict) if lower else np.triu(a, int(strict))


def symmetric_from(a: Array, lower: bool, hermitian: bool = True) -> Array:
    """The whole matrix that LAPACK sees when it reads one triangle."""
    rows, columns = np.indices(a.shape[-2:], sparse=True)
    whole = np.where(rows >= columns if lower else rows <= columns, a, adjoint(a) if hermitian else transposed(a))
    return np.where(rows == columns, np.real(a), whole) if hermitian and a.dtype.kind == "c" else whole


def each_matrix(f: Function, *arrays: Array, ranks: Sequence[int] = ()) -> Any:
    """Broadcast stacks of matrices, and apply `f` to each set. `ranks` gives the axes of a member, if not 2."""
    cores = [x.shape[x.ndim - rank :] for x, rank in zip(arrays, ranks or [2] * len(arrays))]
    stack = np.broadcast_shapes(*(x.shape[: x.ndim - len(core)] for x, core in zip(arrays, cores)))
    if not stack:
        return f(*arrays)
    if 0 in stack:
        raise ValueError(f"expected at least one matrix in the stack, whose shape is {stack}.")
    whole = [np.broadcast_to(x, stack + core) for x, core in zip(arrays, cores)]
    results = [f(*(x[index] for x in whole)) for index in np.ndindex(stack)]

    def stacked(parts: Sequence[Array]) -> Array:
        return None if parts[0] is None else np.reshape(np.stack(parts), stack + np.shape(parts[0]))

    return tuple(map(stacked, zip(*results))) if isinstance(results[0], tuple) else stacked(results)
