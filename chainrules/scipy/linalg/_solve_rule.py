"""One rule for all linear systems A x = b, applied to general, triangular, banded and Toeplitz matrices.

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
    rrule,
    strong_multiply,
    unbroadcast,
)
from .._arrays import conj
from .._mirrors import Array, Function, opaque, opaque_constant
from ._matrices import adjoint, each_matrix, triangle


def _solve_primitive(solver: Function, times: Function, gather: Function) -> Any:
    """A primitive `solve(a, b, use_adjoint, setup)`, with its rules, that gives inv(A) b or inv(A*) b.

    `a` is A in some storage format, `b` is a matrix, and `setup` holds that format's constants. The format supplies:

    - `solver(a, b, use_adjoint, setup)`: the solution, on plain values;
    - `times(a, x, use_adjoint, setup)`: A x or A* x;
    - `gather(u, v, setup)`: the entries of u v* that the format stores.
    """
    solve = opaque(solver)

    @frule.register(solve, ArrayLike, ArrayLike)
    def solve_frule(
        tangents: Any, f: Function, a: Array, b: Array, use_adjoint: bool, setup: Any
    ) -> tuple[Array, Array]:
        _, da, db, _, _ = tangents
        x = f(a, b, use_adjoint, setup)
        return x, f(
            a, db if isinstance(da, AbstractZero) else db - times(da, x, use_adjoint, setup), use_adjoint, setup
        )

    @rrule.register(solve, ArrayLike, ArrayLike)
    def solve_rrule(f: Function, a: Array, b: Array, use_adjoint: bool, setup: Any) -> tuple[Array, Pullback]:
        x = f(a, b, use_adjoint, setup)

        def solve_pullback(dy: Array) -> tuple[Any, ...]:
            g = f(a, dy, not use_adjoint, setup)

            def matrix_cotangent() -> Array:
                used = np.where(np.any(g != 0, axis=-2, keepdims=True), x, 0)  # an unused column may hold NaN
                return unbroadcast(gather(*((used, -g) if use_adjoint else (-g, used)), setup), a)

            return NoTangent(), Thunk(matrix_cotangent), Thunk(lambda: unbroadcast(g, b)), NoTangent(), NoTangent()

        return x, solve_pullback

    return solve


def _product(a: Array, x: Array, use_adjoint: bool, setup: Any = None) -> Array:
    return (adjoint(a) if use_adjoint else a) @ x


@opaque_constant
def factorise(a: Array, positive: bool) -> tuple[Array, Any]:
    """(Cholesky factor, None) if the matrix is positive definite, and otherwise (LU, pivots)."""
    if positive:
        return scipy.linalg.cholesky(a, check_finite=False), None
    factors, pivots, info = scipy.linalg.get_lapack_funcs("getrf", (a,))(a)
    if info:
        raise np.linalg.LinAlgError("the matrix is singular.")
    return factors, pivots


def _solve_factored(a: Array, b: Array, use_adjoint: bool, setup: tuple[Array, Any]) -> Array:
    factors, pivots = setup
    if pivots is None:
        return scipy.linalg.cho_solve((factors, False), b, check_finite=False)
    return scipy.linalg.lu_solve((factors, pivots), b, 2 * use_adjoint, check_finite=False)


solve_factored = _solve_primitive(_solve_factored, _product, lambda u, v, setup: u @ adjoint(v))


# The `setup` of `solve_triangle` is (lower, unit diagonal).
LOWER, UPPER, UNIT_LOWER = (True, False), (False, False), (True, True)


def _solve_triangle(a: Array, b: Array, use_adjoint: bool, setup: tuple[bool, bool]) -> Array:
    return each_matrix(
        lambda a, b: scipy.linalg.solve_triangular(a, b, 2 * use_adjoint, *setup, check_finite=False), a, b
    )


solve_triangle = _solve_primitive(
    _solve_triangle,
    lambda a, x, use_adjoint, setup: _product(triangle(a, *setup), x, use_adjoint),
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


def _solve_bands(ab: Array, b: Array, use_adjoint: bool, setup: tuple[int, int]) -> Array:
    """`setup` is the numbers of bands below and above the diagonal."""
    if use_adjoint:
        ab, setup = adjoint_bands(ab, *setup), setup[::-1]
    return each_matrix(lambda ab, b: scipy.linalg.solve_banded(setup, ab, b, check_finite=False), ab, b)


def _bands_times(ab: Array, x: Array, use_adjoint: bool, setup: tuple[int, int]) -> Array:
    lower, upper = setup
    if use_adjoint:
        ab, upper = adjoint_bands(ab, lower, upper), lower
    return sum(shifted(strong_multiply(ab[..., r, :, None], x), r - upper) for r in range(ab.shape[-2]))


def _gather_bands(u: Array, v: Array, setup: tuple[int, int]) -> Array:
    lower, upper = setup
    bands = [np.sum(strong_multiply(shifted(u, upper - r), conj(v)), axis=-1) for r in range(lower + upper + 1)]
    return np.stack(bands, axis=-2)


solve_bands = _solve_primitive(_solve_bands, _bands_times, _gather_bands)


def _solve_diagonals(a: Array, b: Array, use_adjoint: bool, setup: None) -> Array:
    """A is the Toeplitz matrix with a[n - 1 + i - j] at (i, j)."""
    a, middle = conj(a[::-1]) if use_adjoint else a, len(a) // 2
    return scipy.linalg.solve_toeplitz((a[middle:], a[middle::-1]), b, check_finite=False)


solve_diagonals = _solve_primitive(
    _solve_diagonals,
    lambda a, x, use_adjoint, setup: np.stack(
        [np.convolve(conj(a[::-1]) if use_adjoint else a, c, "valid") for c in x.T], 1
    ),
    lambda u, v, setup: sum(np.convolve(left, conj(right[::-1])) for left, right in zip(u.T, v.T)),
)
