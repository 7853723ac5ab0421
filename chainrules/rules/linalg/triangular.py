"""Triangular matrices: reading one triangle, substitution, and `cholesky`."""

from __future__ import annotations

import numpy as np

from ...core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    composite_rule,
    frule,
    linear_rule,
    primitive,
    rrule,
    unbroadcast,
)
from ..aliases import Array, Function, Tangents
from ..products import adjoint, left_cotangent, strong_matmul
from .solving import BLOCK, identity_like, keep_zero_columns, residual_tangent, strong_solve


def triangle(a: Array, lower: bool) -> Array:
    return np.tril(a) if lower else np.triu(a)


def hermitian_from(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that LAPACK sees when it reads one triangle of `a`, and the real part of its diagonal."""
    half = half_triangle(a, lower)
    return half + adjoint(half)


def fold_onto(g: Array, lower: bool) -> Array:
    """The adjoint of `hermitian_from`: it folds the cotangent `g` onto the triangle that was read."""
    return half_triangle(g + adjoint(g), lower)


@primitive
def half_triangle(a: Array, lower: bool) -> Array:
    """One triangle of a square `a`, with half of its diagonal."""
    half = np.asarray(triangle(a, lower), np.result_type(a, 0.5))
    np.einsum("...ii->...i", half)[...] *= 0.5
    return half


linear_rule(half_triangle, lambda dy, a, lower: half_triangle(dy, lower))


@primitive
def solve_triangular(t: Array, b: Array, lower: bool) -> Array:
    """`strong_solve` with one triangle of `t`, for a matrix `b`. Block substitution leaves the work to `matmul`."""
    n = t.shape[-1]
    if n <= BLOCK:  # LAPACK would swap the rows of a lower triangle, and hide a 0 on its diagonal: so turn it over
        turn = slice(None, None, -1 if lower else 1)
        return np.ascontiguousarray(strong_solve(np.triu(t[..., turn, turn]), b[..., turn, :])[..., turn, :])
    x = np.empty(np.broadcast_shapes(t.shape[:-2], b.shape[:-2]) + b.shape[-2:], np.result_type(t, b, 0.5))
    with np.errstate(invalid="ignore"):
        for start in range(0, n, BLOCK)[:: 1 if lower else -1]:
            rows = slice(start, start + BLOCK)
            known = slice(start) if lower else slice(start + BLOCK, n)
            block = t[..., rows, rows]
            rest = b[..., rows, :] - t[..., rows, known] @ x[..., known, :]
            np.matmul(solve_triangular(block, identity_like(block), lower), rest, out=x[..., rows, :])
    return keep_zero_columns(x, b)


@frule.register(solve_triangular, ArrayLike, ArrayLike)
def solve_triangular_frule(tangents: Tangents, f: Function, t: Array, b: Array, lower: bool) -> tuple[Array, Array]:
    _, dt, db, _ = tangents
    x = f(t, b, lower)
    return x, f(t, residual_tangent(dt if isinstance(dt, AbstractZero) else triangle(dt, lower), db, x), lower)


@rrule.register(solve_triangular, ArrayLike, ArrayLike)
def solve_triangular_rrule(f: Function, t: Array, b: Array, lower: bool) -> tuple[Array, Pullback]:
    x = f(t, b, lower)

    def solve_triangular_pullback(dx: Array) -> Tangents:
        z = f(adjoint(t), dx, not lower)
        return NoTangent(), Thunk(lambda: triangle(left_cotangent(-z, t, x), lower)), Thunk(lambda: unbroadcast(z, b))

    return x, solve_triangular_pullback


def _solve_both_sides(t: Array, x: Array, lower: bool) -> Array:
    """inv(t) x* inv(t)*."""
    return solve_triangular(t, adjoint(solve_triangular(t, x, lower)), lower)


# With A = L L*, dL = L half_triangle(inv(L) dA inv(L)*).
@frule.register(np.linalg.cholesky, ArrayLike)
def cholesky_frule(tangents: Tangents, f: Function, a: Array, *, upper: bool = False) -> tuple[Array, Array]:
    y = f(a, upper=upper)
    factor = adjoint(y) if upper else y
    whitened = _solve_both_sides(factor, hermitian_from(tangents[1], not upper), True)
    change = strong_matmul(factor, half_triangle(whitened, True))
    return y, adjoint(change) if upper else change


@primitive
def cholesky_adjoint(factor: Array, change: Array) -> Array:
    """The cotangent of A's lower triangle, from its lower `factor` and the cotangent of that.

    It undoes the steps of the blocked factorisation, in a sixth of the arithmetic of the formula below. That formula
    gives its own derivatives, and the strong zeros if a number is not finite.
    """
    n = factor.shape[-1]
    g = np.array(change, np.result_type(factor, change))
    half = half_triangle(np.ones((min(n, BLOCK),) * 2, factor.real.dtype), True)
    with np.errstate(invalid="ignore"):
        for j in range(0, n, BLOCK)[::-1]:
            k = min(j + BLOCK, n)
            mask, before = half[: k - j, : k - j], factor[..., j:k, :j]
            block = np.where(mask, factor[..., j:k, j:k], 0)
            inverse, own = np.linalg.inv(block), g[..., j:k, j:k]
            if k < n:
                below = g[..., k:, j:k] = g[..., k:, j:k] @ inverse
                g[..., k:, :j] -= below @ before
                g[..., j:k, :k] -= adjoint(below) @ factor[..., k:, :k]
                g[..., j:k, k:] = 0
            both = adjoint(inverse) @ (mask * (adjoint(block) @ own)) @ inverse
            both = both + adjoint(both)
            np.multiply(both, mask, out=own)
            g[..., j:k, :j] -= both @ before
    return g if np.isfinite(g).all() else cholesky_adjoint_formula(factor, change)


@composite_rule(cholesky_adjoint)
def cholesky_adjoint_formula(factor: Array, change: Array) -> Array:
    factor_h = adjoint(np.tril(factor))
    return fold_onto(_solve_both_sides(factor_h, half_triangle(strong_matmul(factor_h, change), True), False), True)


@rrule.register(np.linalg.cholesky, ArrayLike)
def cholesky_rrule(f: Function, a: Array, *, upper: bool = False) -> tuple[Array, Pullback]:
    y = f(a, upper=upper)

    def cholesky_pullback(dy: Array) -> Tangents:
        return NoTangent(), adjoint(cholesky_adjoint(adjoint(y), adjoint(dy))) if upper else cholesky_adjoint(y, dy)

    return y, cholesky_pullback
