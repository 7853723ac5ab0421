"""Solving linear systems. An `overwrite_` option is a permission, which is not used on a traced array."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ... import ignore_derivatives
from .._arrays import conj
from .._mirrors import Array, Function, mirrored
from ._factors import row_order
from ._matrices import each_matrix, operands, square, symmetric_from, triangle
from ._solve_rule import (
    UNIT_LOWER,
    UPPER,
    adjoint_bands,
    factorise,
    solve_bands,
    solve_diagonals,
    solve_factored,
    solve_triangle,
)

_POSITIVE = ("pos", "positive definite")


def _as_assumed(a: Array, structure: str | None, lower: bool) -> Array:
    """The matrix that SciPy sees in `a`, given its option `assume_a`."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in (*_POSITIVE, "her", "hermitian", "sym", "symmetric"):
        return symmetric_from(a, lower, hermitian=structure not in ("sym", "symmetric"))
    if structure in ("lower triangular", "upper triangular"):
        return triangle(a, structure == "lower triangular")
    if structure in ("diagonal", "tridiagonal"):
        width = int(structure == "tridiagonal")
        return np.tril(np.triu(a, -width), width)
    raise ValueError(f"{structure!r} is not a recognized matrix structure.")


def _by_columns(solver: Function, size: int, b: Array) -> Array:
    """`solver(b)`, where a vector counts as one column."""
    if not np.ndim(b) or b.shape[-min(b.ndim, 2)] != size:
        raise ValueError(f"a system of {size} equations can't have a right-hand side of shape {np.shape(b)}.")
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


def _with_transpose(trans: Any, solver: Function) -> Function:
    """Turn `solver(b, use_adjoint)` into a function of b that solves with A, A.T or A*, as `trans` says."""
    if trans in (1, "T"):
        return lambda b: conj(solver(conj(b), True))
    if trans in (0, "N", 2, "C"):
        return lambda b: solver(b, trans in (2, "C"))
    raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")


@mirrored(scipy.linalg.solve)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = operands(a, b, check_finite=check_finite)
    a, b = _as_assumed(square(np.atleast_2d(a)), assume_a, lower), np.atleast_1d(b)
    if transposed:
        a = np.swapaxes(a, -1, -2)
    if a.ndim > 2 or b.ndim > 2 or not a.size:  # NumPy loops over a stack in compiled code
        return _by_columns(lambda b: np.linalg.solve(a, b), a.shape[-1], b)
    return _by_columns(lambda b: solve_factored(a, b, False, factorise(a, assume_a in _POSITIVE)), len(a), b)


@mirrored(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = operands(a, b, check_finite=check_finite)
    part = bool(lower), bool(unit_diagonal)
    solver = _with_transpose(trans, lambda b, use_adjoint: solve_triangle(a, b, use_adjoint, part))
    return _by_columns(solver, square(a).shape[-1], b)


@mirrored(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Array, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    c, flags = c_and_lower
    c, b = operands(c, b, check_finite=check_finite)
    lower = bool(np.all(flags))  # cho_factor gives a flag for each matrix of a stack
    if lower != np.any(flags):
        raise ValueError("the factors of a stack must be all lower or all upper.")

    def solver(b: Array) -> Array:
        return solve_triangle(c, solve_triangle(c, b, not lower, (lower, False)), lower, (lower, False))

    return _by_columns(solver, square(c).shape[-1], b)


def _rows(b: Array, order: Array) -> Array:
    """The rows of each matrix of `b`, in the given order."""
    if order.ndim == 1:
        return b[..., order, :]
    shape = np.broadcast_shapes(b.shape, (*order.shape, 1))
    return np.take_along_axis(np.broadcast_to(b, shape), np.broadcast_to(order[..., None], shape), axis=-2)


@mirrored(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Array, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    factors, pivots = lu_and_piv
    factors, b = operands(factors, b, check_finite=check_finite)
    order = row_order(pivots, square(factors).shape[-1])

    def solver(b: Array, use_adjoint: bool) -> Array:
        if use_adjoint:
            x = solve_triangle(factors, solve_triangle(factors, b, True, UPPER), True, UNIT_LOWER)
            return _rows(x, np.argsort(order, axis=-1))
        x = solve_triangle(factors, _rows(b, order), False, UNIT_LOWER)
        return solve_triangle(factors, x, False, UPPER)

    return _by_columns(_with_transpose(trans, solver), factors.shape[-1], b)


@mirrored(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any, ab: Array, b: Array, overwrite_ab: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    ab, b = operands(ab, b, check_finite=check_finite)
    return _by_columns(lambda b: solve_bands(ab, b, False, tuple(l_and_u)), ab.shape[-1], b)


@mirrored(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    ab, b = operands(ab, b, check_finite=check_finite)
    if not b.size:
        return b.copy()
    # As in SciPy, a matrix that is not positive definite is an error.
    each_matrix(lambda ab: scipy.linalg.cholesky_banded(ab, lower=lower, check_finite=False), ignore_derivatives(ab))
    width = ab.shape[-2] - 1
    other = adjoint_bands(ab, *((width, 0) if lower else (0, width)))
    above, below = (other, ab) if lower else (ab, other)
    whole = np.concatenate([above[..., :-1, :], np.real(below[..., :1, :]), below[..., 1:, :]], axis=-2)
    return _by_columns(lambda b: solve_bands(whole, b, False, (width, width)), ab.shape[-1], b)


@mirrored(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Array, check_finite: bool = True) -> Array:
    given = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    *sides, b, _ = operands(*given, b, 1.0, check_finite=check_finite)  # SciPy works in double precision
    column, row = np.broadcast_arrays(*sides) if len(sides) == 2 else (sides[0], conj(sides[0]))
    diagonals = np.concatenate([row[..., :0:-1], column], axis=-1)

    def solver(b: Array) -> Array:
        return each_matrix(lambda a, b: solve_diagonals(a, b, False, None), diagonals, b, ranks=(1, 2))

    return _by_columns(solver, column.shape[-1], b)


@mirrored(scipy.linalg.inv)
def inv(
    a: Array, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Array:
    (a,) = operands(a, check_finite=check_finite)
    return np.linalg.inv(_as_assumed(square(a), assume_a, lower))


@mirrored(scipy.linalg.det)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    a, _ = operands(a, 1.0, check_finite=check_finite)  # SciPy's result is in double precision
    return np.linalg.det(square(a))


@mirrored(scipy.linalg.lstsq)
def lstsq(
    a: Array,
    b: Array,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Any, ...]:
    if lapack_driver not in (None, "gelsd", "gelss", "gelsy"):
        raise ValueError(f"lapack_driver must be 'gelsd', 'gelss' or 'gelsy', not {lapack_driver!r}.")
    a, b = operands(a, b, check_finite=check_finite)

    def fit(a: Array, b: Array) -> tuple[Any, ...]:
        x, residues, rank, s = np.linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
        rank = rank * np.int64(1)
        if lapack_driver == "gelsy":
            return x, np.empty(0, x.dtype), rank, None
        if not residues.size:
            return x, np.empty(0, x.dtype), rank, s
        return x, residues[0] if b.ndim == 1 else residues, rank, s

    return each_matrix(fit, a, b, ranks=(2, min(b.ndim, 2)))


def _pseudoinverse(a: Array, atol: Any, rtol: Any, return_rank: bool) -> Any:
    cutoff = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    if cutoff < 0 or (atol or 0) < 0:
        raise ValueError("atol and rtol must not be negative.")
    if not atol and not return_rank:
        return np.linalg.pinv(a, cutoff)
    s = np.linalg.svdvals(ignore_derivatives(a))
    cutoff = cutoff + (atol or 0) / np.maximum(s[..., 0], np.finfo(s.dtype).tiny)
    y = np.linalg.pinv(a, cutoff)
    return (y, np.sum(s > (cutoff * s[..., 0])[..., None], axis=-1)) if return_rank else y


@mirrored(scipy.linalg.pinv)
def pinv(a: Array, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    return _pseudoinverse(a, atol, rtol, return_rank)


@mirrored(scipy.linalg.pinvh)
def pinvh(
    a: Array,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    return _pseudoinverse(symmetric_from(square(a), lower), atol, rtol, return_rank)
