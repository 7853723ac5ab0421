"""One rule for all linear systems A x = b, and the kinds of storage for A that it serves.

dx = inv(A) (db - dA x). The pullback solves g = inv(A*) dy, and gives g for b and -g x* for A. Both solve with the
same primitive, so a factorisation that it is given is reused at every order.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ... import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    frule,
    non_differentiable,
    rrule,
    strong_multiply,
    unbroadcast,
)
from .._mirrors import Array, Function, opaque
from ._matrices import adjoint, conj, each_matrix, triangle


def _system(solver: Function, times: Function, gather: Function) -> Any:
    """A primitive `solve(a, b, flipped, setup)` for inv(A) b, or if `flipped` inv(A*) b. `b` is a matrix.

    `a` stores A, and `setup` holds constants. `times(a, x, flipped, setup)` is the product with A or A*, and
    `gather(u, v, setup)` is the part of u v* that `a` stores.
    """
    solve = opaque(solver)

    @frule.register(solve, ArrayLike, ArrayLike)
    def solve_frule(tangents: Any, f: Function, a: Array, b: Array, flipped: bool, setup: Any) -> tuple[Array, Array]:
        _, da, db, _, _ = tangents
        x = f(a, b, flipped, setup)
        return x, f(a, db if isinstance(da, AbstractZero) else db - times(da, x, flipped, setup), flipped, setup)

    @rrule.register(solve, ArrayLike, ArrayLike)
    def solve_rrule(f: Function, a: Array, b: Array, flipped: bool, setup: Any) -> tuple[Array, Pullback]:
        x = f(a, b, flipped, setup)

        def solve_pullback(dy: Array) -> tuple[Any, ...]:
            g = f(a, dy, not flipped, setup)

            def matrix_cotangent() -> Array:
                used = np.where(np.any(g != 0, axis=-2, keepdims=True), x, 0)  # an unused column may hold NaN
                return unbroadcast(gather(*((used, -g) if flipped else (-g, used)), setup), a)

            return NoTangent(), Thunk(matrix_cotangent), Thunk(lambda: unbroadcast(g, b)), NoTangent(), NoTangent()

        return x, solve_pullback

    return solve


def _product(a: Array, x: Array, flipped: bool, setup: Any = None) -> Array:
    return (adjoint(a) if flipped else a) @ x


@opaque
def factorise(a: Array, positive: bool) -> tuple[Array, Any]:
    """The factors of one matrix: Cholesky's and None, or LU and the pivots."""
    if positive:
        return scipy.linalg.cholesky(a, check_finite=False), None
    factors, pivots, info = scipy.linalg.get_lapack_funcs("getrf", (a,))(a)
    if info:
        raise np.linalg.LinAlgError("the matrix is singular.")
    return factors, pivots


non_differentiable(factorise)


def _solve_factored(a: Array, b: Array, flipped: bool, setup: tuple[Array, Any]) -> Array:
    factors, pivots = setup
    if pivots is None:
        return scipy.linalg.cho_solve((factors, False), b, check_finite=False)
    return scipy.linalg.lu_solve((factors, pivots), b, 2 * flipped, check_finite=False)


solve_factored = _system(_solve_factored, _product, lambda u, v, setup: u @ adjoint(v))


def _solve_triangle(a: Array, b: Array, flipped: bool, setup: tuple[bool, bool]) -> Array:
    """`setup` is (lower, unit diagonal)."""
    return each_matrix(lambda a, b: scipy.linalg.solve_triangular(a, b, 2 * flipped, *setup, check_finite=False), a, b)


solve_triangle = _system(
    _solve_triangle,
    lambda a, x, flipped, setup: _product(triangle(a, *setup), x, flipped),
    lambda u, v, setup: triangle(u @ adjoint(v), *setup),
)


def shifted(x: Array, by: int) -> Array:
    """y[..., i, :] = x[..., i - by, :], and 0 where there is no such row."""
    rows = x.shape[-2]
    if not by:
        return x
    zeros = np.zeros((*x.shape[:-2], min(abs(by), rows), x.shape[-1]), x.dtype)
    return np.concatenate([zeros, x[..., :-by, :]] if by > 0 else [x[..., -by:, :], zeros], axis=-2)


def adjoint_bands(ab: Array, lower: int, upper: int) -> Array:
    """The bands of A*, from those of A, where ab[upper + i - j, j] = A[i, j]."""
    bands = [shifted(ab[..., lower + upper - r, :, None], lower - r)[..., 0] for r in range(lower + upper + 1)]
    return conj(np.stack(bands, axis=-2))


def _solve_bands(ab: Array, b: Array, flipped: bool, setup: tuple[int, int]) -> Array:
    """`setup` is the numbers of bands below and above the diagonal."""
    if flipped:
        ab, setup = adjoint_bands(ab, *setup), setup[::-1]
    return each_matrix(lambda ab, b: scipy.linalg.solve_banded(setup, ab, b, check_finite=False), ab, b)


def _bands_times(ab: Array, x: Array, flipped: bool, setup: tuple[int, int]) -> Array:
    lower, upper = setup
    if flipped:
        ab, upper = adjoint_bands(ab, lower, upper), lower
    return sum(shifted(strong_multiply(ab[..., r, :, None], x), r - upper) for r in range(ab.shape[-2]))


def _gather_bands(u: Array, v: Array, setup: tuple[int, int]) -> Array:
    lower, upper = setup
    bands = [np.sum(strong_multiply(shifted(u, upper - r), conj(v)), axis=-1) for r in range(lower + upper + 1)]
    return np.stack(bands, axis=-2)


solve_bands = _system(_solve_bands, _bands_times, _gather_bands)


def _solve_diagonals(a: Array, b: Array, flipped: bool, setup: None) -> Array:
    """A is the Toeplitz matrix with a[n - 1 + i - j] at (i, j)."""
    a, middle = conj(a[::-1]) if flipped else a, len(a) // 2
    return scipy.linalg.solve_toeplitz((a[middle:], a[middle::-1]), b, check_finite=False)


solve_diagonals = _system(
    _solve_diagonals,
    lambda a, x, flipped, setup: np.stack([np.convolve(conj(a[::-1]) if flipped else a, c, "valid") for c in x.T], 1),
    lambda u, v, setup: sum(np.convolve(left, conj(right[::-1])) for left, right in zip(u.T, v.T)),
)
