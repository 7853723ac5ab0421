"""The LU, Cholesky and QR factorisations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ... import ArrayLike, NoTangent, Pullback, frule, rrule
from .._arrays import resized
from .._mirrors import Array, Function, mirrored, opaque, opaque_constant, unsupported
from ._matrices import adjoint, each_matrix, operands, square, triangle
from ._solve_rule import UNIT_LOWER, UPPER, solve_triangle


@opaque_constant
def row_order(pivots: Array, rows: int) -> Array:
    """The order of the rows after LAPACK's swaps."""

    def swap(pivots: Array) -> Array:
        order = list(range(rows))
        for i, j in enumerate(pivots.tolist()):
            order[i], order[j] = order[j], order[i]
        return np.array(order, np.intp)

    return each_matrix(swap, np.asarray(pivots), ranks=(1,))


@opaque
def packed_lu(a: Array) -> tuple[Array, Array]:
    """L and U in one matrix, and the pivots."""
    return each_matrix(lambda a: scipy.linalg.lu_factor(a, check_finite=False), a)


def _squared_factors(packed: Array) -> tuple[Array, Array]:
    """L and U, each made square with the missing part of an identity."""
    *stack, m, n = packed.shape
    lower, upper = np.tril(resized(packed, (*stack, m, m)), -1), np.triu(resized(packed, (*stack, n, n)))
    if n > m:
        upper = upper + np.diag(np.arange(n) >= m)
    return lower + np.eye(m, dtype=packed.dtype), upper


def _solve_both_sides(lower: Array, x: Array, upper: Array, use_adjoint: bool) -> Array:
    """inv(L) x inv(U), or the same with the adjoints."""
    x = solve_triangle(lower, x, use_adjoint, UNIT_LOWER)
    return adjoint(solve_triangle(upper, adjoint(x), not use_adjoint, UPPER))


@frule.register(packed_lu, ArrayLike)
def lu_frule(tangents: Any, f: Function, a: Array) -> tuple[Any, Any]:
    """With F = inv(L) P dA inv(U), dL = L tril(F, -1) and dU = triu(F) U."""
    packed, pivots = f(a)
    lower, upper = _squared_factors(packed)
    swapped = np.take_along_axis(tangents[1], row_order(pivots, a.shape[-2])[..., None], axis=-2)
    inner = _solve_both_sides(lower, swapped, upper, False)
    return (packed, pivots), (lower @ np.tril(inner, -1) + np.triu(inner) @ upper, NoTangent())


@rrule.register(packed_lu, ArrayLike)
def lu_rrule(f: Function, a: Array) -> tuple[Any, Pullback]:
    packed, pivots = f(a)

    def lu_pullback(dy: Any) -> tuple[Any, ...]:
        lower, upper = _squared_factors(packed)
        inner = np.tril(adjoint(lower) @ np.tril(dy[0], -1), -1) + np.triu(np.triu(dy[0]) @ adjoint(upper))
        order = np.argsort(row_order(pivots, packed.shape[-2]), axis=-1)
        return NoTangent(), np.take_along_axis(_solve_both_sides(lower, inner, upper, True), order[..., None], axis=-2)

    return (packed, pivots), lu_pullback


@mirrored(scipy.linalg.lu_factor)
def lu_factor(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    return packed_lu(*operands(a, check_finite=check_finite))


@mirrored(scipy.linalg.lu)
def lu(
    a: Array, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Array, ...]:
    (a,) = operands(a, check_finite=check_finite)
    packed, pivots = packed_lu(a)
    m, size = a.shape[-2], min(a.shape[-2:])
    lower, upper = np.tril(packed[..., :size], -1) + np.eye(m, size, dtype=a.dtype), np.triu(packed[..., :size, :])
    order = np.argsort(row_order(pivots, m), axis=-1)
    if permute_l:
        return np.take_along_axis(lower, order[..., None], axis=-2), upper
    if p_indices:
        return order.astype(np.int32), lower, upper
    return (order[..., None] == np.arange(m)).astype(np.finfo(a.dtype).dtype), lower, upper


@mirrored(scipy.linalg.cholesky)
def cholesky(a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    (a,) = operands(a, check_finite=check_finite)
    return np.linalg.cholesky(square(np.atleast_2d(a)), upper=not lower)


# LAPACK leaves the other triangle as it was, and newer SciPys clear it.
_CHO_FACTOR_KEEPS_OTHER_TRIANGLE = bool(scipy.linalg.cho_factor(np.ones((2, 2)) + np.eye(2))[0][1, 0])


@mirrored(scipy.linalg.cho_factor)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Any]:
    a = np.atleast_2d(*operands(a))
    factor = cholesky(a, lower, check_finite=check_finite)
    if _CHO_FACTOR_KEEPS_OTHER_TRIANGLE:
        factor = factor + triangle(a, not lower, strict=True)
    return factor, lower if a.ndim == 2 else np.full(a.shape[:-2], lower)


@opaque_constant
def _column_order(a: Array) -> Array:
    return each_matrix(lambda a: scipy.linalg.qr(a, mode="r", pivoting=True, check_finite=False)[1], a)


@mirrored(scipy.linalg.qr)
def qr(
    a: Array,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    if mode == "raw":
        raise unsupported("linalg.qr with mode='raw'", "Use mode='economic'.")
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError(f"mode must be 'full', 'r', 'economic' or 'raw', not {mode!r}.")
    (a,) = operands(a, check_finite=check_finite)
    order: tuple[Array, ...] = (_column_order(a),) if pivoting else ()
    if pivoting:
        a = np.take_along_axis(a, order[0][..., None, :], axis=-1)
    if mode != "r":
        return *np.linalg.qr(a, "reduced" if mode == "economic" else "complete"), *order
    return resized(np.linalg.qr(a, "r"), a.shape), *order
