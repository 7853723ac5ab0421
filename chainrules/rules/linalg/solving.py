"""Square systems: `solve`, `inv`, and the functions defined by them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from ...core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    composite_rule,
    frule,
    primitive,
    rrule,
    unbroadcast,
)
from ..aliases import Array, Function, Tangents
from ..products import adjoint, left_cotangent, strong_matmul, transposed

_DOUBLE_EPS = np.finfo(float).eps
BLOCK = 32
"""NumPy has no triangular solver, so it gets blocks of this size, and the rest is matrix products."""


def identity_like(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=a.dtype)


def keep_zero_columns(x: Array, b: Array) -> Array:
    """The solution `x`, with 0 wherever the right-hand side `b` has a column of zeros, even for a NaN matrix."""
    return x if np.isfinite(x).all() else np.where(np.any(b, axis=-min(b.ndim, 2), keepdims=True), x, 0)


def _solve(a: Array, b: Array) -> Array:
    """NumPy users solve with a Cholesky factor by `solve`. Substitution by blocks spares its derivative another LU."""
    n = a.shape[-1]
    plain = type(a) is type(b) is np.ndarray and a.ndim == 2 and b.ndim <= 2
    if plain and n >= 4 * BLOCK and a.dtype.char in "dD":  # NumPy solves narrower ones in double too
        for lower, upright in ((True, a), (False, a.T)):
            if upright[0, -1] == 0 and not np.any((upright != 0) > np.tri(n, dtype=bool)):
                x = np.zeros(b.shape, np.result_type(a, b, 0.5))
                for start in range(0, n, BLOCK)[:: 1 if lower else -1]:
                    rows, known = slice(start, start + BLOCK), slice(start) if lower else slice(start + BLOCK, n)
                    with np.errstate(invalid="ignore", over="ignore"):
                        x[rows] = np.linalg.solve(a[rows, rows], b[rows] - a[rows, known] @ x[known])
                return x
    return np.linalg.solve(a, b)


@primitive
def strong_solve(a: Array, b: Array) -> Array:
    """`solve` for tangents: a column of zeros gives zeros, and otherwise a singular matrix gives NaN."""
    try:
        x = _solve(a, b)
    except np.linalg.LinAlgError:
        with np.errstate(invalid="ignore"):
            singular = np.asarray(np.linalg.slogdet(a)[0] == 0)
        x = np.linalg.solve(np.where(singular[..., None, None], identity_like(a), a), b)
        x[np.broadcast_to(singular, x.shape[: -min(b.ndim, 2)])] = np.nan
    return keep_zero_columns(x, b)


@primitive
def strong_inv(a: Array) -> Array:
    """`inv`, but NaN for each singular matrix of a stack, in place of an error."""
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return strong_solve(a, identity_like(a))


def determinant_error(a: Array, inverse: Array) -> Array:
    """The relative error that rounding leaves in det(a). Scaling rows or columns doesn't change it.

    A relative change of a[i, j] changes det by a[i, j] inverse[j, i] times as much. NumPy always works in float64.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        terms = np.abs(a * transposed(inverse))
        return np.sqrt(a.shape[-1] * np.einsum("...ij,...ij", terms, terms)) * _DOUBLE_EPS


@primitive
def regular_inv(a: Array) -> Array:
    """`strong_inv`, but NaN also for a matrix that is singular up to rounding."""
    inverse = strong_inv(a)
    inverse[determinant_error(a, inverse) > 0.1] = np.nan
    return inverse


def residual_tangent(da: Array, db: Array, x: Array) -> Array:
    """db - da x: the change in the right-hand side that moves the solution of a x = b as these tangents do."""
    if isinstance(da, AbstractZero):
        return db
    return -strong_matmul(da, x) if isinstance(db, AbstractZero) else db - strong_matmul(da, x)


@frule.register(np.linalg.solve, ArrayLike, ArrayLike)
@frule.register(strong_solve, ArrayLike, ArrayLike)
def solve_frule(tangents: Tangents, f: Function, a: Array, b: Array) -> tuple[Array, Array]:
    _, da, db = tangents
    x = f(a, b)
    if b.ndim == 1:
        return x, strong_solve(a, residual_tangent(da, db[:, None], x[..., None]))[..., 0]
    return x, strong_solve(a, residual_tangent(da, db, x))


@rrule.register(np.linalg.solve, ArrayLike, ArrayLike)
@rrule.register(strong_solve, ArrayLike, ArrayLike)
def solve_rrule(f: Function, a: Array, b: Array) -> tuple[Array, Pullback]:
    x = f(a, b)

    def solve_pullback(dx: Array) -> Tangents:
        if b.ndim == 1 and a.ndim > 2:  # NumPy would read a stack of vectors as one matrix
            z, columns = strong_solve(adjoint(a), dx[..., None]), x[..., None]
            db = z[..., 0]
        else:
            z, columns = strong_solve(adjoint(a), dx), x
            db = z
        return NoTangent(), Thunk(lambda: left_cotangent(-z, a, columns)), Thunk(lambda: unbroadcast(db, b))

    return x, solve_pullback


@frule.register(np.linalg.inv, ArrayLike)
@frule.register(strong_inv, ArrayLike)
@frule.register(regular_inv, ArrayLike)
def inv_frule(tangents: Tangents, f: Function, a: Array) -> tuple[Array, Array]:
    y = f(a)
    return y, -strong_matmul(y, strong_matmul(tangents[1], y))


@rrule.register(np.linalg.inv, ArrayLike)
@rrule.register(strong_inv, ArrayLike)
@rrule.register(regular_inv, ArrayLike)
def inv_rrule(f: Function, a: Array) -> tuple[Array, Pullback]:
    y = f(a)

    def inv_pullback(dy: Array) -> Tangents:
        yh = adjoint(y)
        return NoTangent(), -strong_matmul(yh, strong_matmul(dy, yh))

    return y, inv_pullback


@composite_rule(np.linalg.matrix_power, ArrayLike, view=True)  # the first power is `a` itself
def matrix_power(a: Array, n: int) -> Array:
    if np.ndim(a) < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power takes square matrices, not an array of shape {np.shape(a)}.")
    n = operator.index(n)
    if n == 0:
        return np.zeros_like(a) + identity_like(a)
    if n < 0:
        a, n = np.linalg.inv(a), -n
    power = a
    for bit in f"{n:b}"[1:]:
        power = power @ power @ a if bit == "1" else power @ power
    return power


@composite_rule(np.linalg.tensorinv, ArrayLike)
def tensorinv(a: Array, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError(f"np.linalg.tensorinv takes a positive `ind`, not {ind}.")
    inverse = np.linalg.inv(np.reshape(a, (math.prod(a.shape[ind:]), -1)))
    return np.reshape(inverse, a.shape[ind:] + a.shape[:ind])


@composite_rule(np.linalg.tensorsolve, ArrayLike, ArrayLike)
def tensorsolve(a: Array, b: Array, axes: Sequence[int] | None = None) -> Array:
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[np.ndim(b) - a.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise np.linalg.LinAlgError("tensorsolve needs prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])")
    return np.reshape(np.linalg.solve(np.reshape(a, (size, size)), np.ravel(b)), shape)
