"""The LU, Cholesky and QR factorisations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ... import ArrayLike, DifferentiationError, NoTangent, Pullback, frule, rrule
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


def _has_lost_pivot(lower: Array, upper: Array) -> bool:
    """Whether a pivot is only rounding error. An error E in L U gives the relative errors diag(inv(L) E inv(U))."""
    eps, pivots = np.finfo(upper.dtype).eps, np.abs(np.diagonal(upper))
    if not np.any(pivots <= eps**0.5 * np.einsum("ik,ki->i", np.abs(lower), np.abs(upper))):
        return False
    if not pivots.all():
        return True
    upper = upper / np.abs(upper).max(axis=0)  # so that squares stay in range
    with np.errstate(all="ignore"):
        factors = np.linalg.inv(lower), lower, upper, np.linalg.inv(upper)
        variance = np.diagonal(np.linalg.multi_dot([np.abs(x).astype(float) ** 2 for x in factors]))
    return bool(np.any(16 * eps * np.sqrt(variance) >= 1))


@opaque_constant
def regular_pivots(lower: Array, upper: Array) -> Array:
    """An array of True, or an error. The caller uses the result, so that `compile` keeps the check."""
    size = upper.shape[-1]
    if np.any(each_matrix(_has_lost_pivot, lower[..., :size, :size], upper)):
        raise DifferentiationError(
            "the LU factors have no derivative: a column of the matrix depends on the earlier ones.\n"
            "Drop that column, or use svdvals, pinv or det."
        )
    return np.ones(upper.shape, bool)


def _factors(packed: Array) -> tuple[Array, Array, Array]:
    """A square L, U in the shape of A, and the leading block of U whose pivots divide a column of L."""
    *stack, m, n = packed.shape
    lower, upper = np.tril(resized(packed, (*stack, m, m)), -1) + np.eye(m, dtype=packed.dtype), np.triu(packed)
    block = upper[..., : min(m - 1, n), : min(m - 1, n)]
    return lower, upper, np.where(regular_pivots(lower, block), block, 0)


def _over(x: Array, block: Array, use_adjoint: bool) -> Array:
    """x inv(block), or the same with its adjoint."""
    return adjoint(solve_triangle(block, adjoint(x), not use_adjoint, UPPER)) if block.size else x


@frule.register(packed_lu, ArrayLike)
def lu_frule(tangents: Any, f: Function, a: Array) -> tuple[Any, Any]:
    """With G = inv(L) P dA and K = tril(G inv(U), -1), dL = L K and dU = G - K U."""
    packed, pivots = f(a)
    lower, upper, block = _factors(packed)
    size = block.shape[-1]
    swapped = np.take_along_axis(tangents[1], row_order(pivots, a.shape[-2])[..., None], axis=-2)
    g = solve_triangle(lower, swapped, False, UNIT_LOWER)
    k = np.tril(_over(g[..., :size], block, False), -1)
    return (packed, pivots), (resized(lower @ k, a.shape) + np.triu(g - k @ upper[..., :size, :]), NoTangent())


@rrule.register(packed_lu, ArrayLike)
def lu_rrule(f: Function, a: Array) -> tuple[Any, Pullback]:
    packed, pivots = f(a)

    def lu_pullback(dy: Any) -> tuple[Any, ...]:
        lower, upper, block = _factors(packed)
        size, du = block.shape[-1], np.triu(dy[0])
        dk = np.tril(adjoint(lower) @ dy[0][..., :size] - du @ adjoint(upper[..., :size, :]), -1)
        swapped = solve_triangle(lower, du + resized(_over(dk, block, True), du.shape), True, UNIT_LOWER)
        order = np.argsort(row_order(pivots, packed.shape[-2]), axis=-1)
        return NoTangent(), np.take_along_axis(swapped, order[..., None], axis=-2)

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
