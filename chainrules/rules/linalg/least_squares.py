"""`pinv` and `lstsq`.

At constant rank, P = pinv(A) moves by dP = -P dA P + P P* dA* (I - A P) + (I - P A) dA* P* P (Golub and Pereyra, 1973).
That holds if the singular values that are dropped are 0. Where `rcond` may drop larger ones, they are removed first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    composite_rule,
    frule,
    ignore_derivatives,
    materialize,
    primitive,
    rrule,
    strong_multiply,
)
from ..aliases import Array, Function, Tangents
from ..products import adjoint, strong_matmul
from .solving import residual_tangent
from .spectra import as_row, overlaps
from .svd import aligned_factors, svd_factors, values_cotangent, values_tangent
from .triangular import hermitian_from

_UNSET: Any = object()


def _rounding_level(a: Array) -> Any:
    return max(a.shape[-2:]) * np.finfo(np.result_type(a.dtype, 0.5)).eps


def _truncated(a: Array, kept: Array) -> Array:
    """`a` with only the singular values that `kept` marks."""
    vh = np.where(kept[..., None], aligned_factors(a, *svd_factors(a, False))[2], 0)
    return a @ adjoint(vh) @ vh


@primitive
def pseudoinverse(a: Array, rcond: Array, hermitian: bool) -> Array:
    """`pinv`, with the derivative that it has at constant rank."""
    return np.linalg.pinv(a, rcond, hermitian)


def _subspace_terms(a: Array, p: Array, e: Array) -> Array:
    """P P* e (I - A P) + (I - P A) e P* P for a tall A, without forming a product as large as A P."""
    ph = adjoint(p)
    left = strong_matmul(p @ ph, e)
    right = strong_matmul(strong_matmul(e, ph), p)
    return left - strong_matmul(strong_matmul(left, a), p) + right - strong_matmul(p @ a, right)


def _pinv_tangent(a: Array, p: Array, da: Array) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_pinv_tangent(adjoint(a), adjoint(p), adjoint(da)))
    return _subspace_terms(a, p, adjoint(da)) - strong_matmul(strong_matmul(p, da), p)


def _pinv_cotangent(a: Array, p: Array, dp: Array) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_pinv_cotangent(adjoint(a), adjoint(p), adjoint(dp)))
    ph = adjoint(p)
    return adjoint(_subspace_terms(a, p, dp)) - strong_matmul(ph, strong_matmul(dp, ph))


@frule.register(pseudoinverse, ArrayLike)
def pinv_frule(tangents: Tangents, f: Function, a: Array, rcond: Array, hermitian: bool) -> tuple[Array, Array]:
    p = f(a, rcond, hermitian)
    return p, _pinv_tangent(a, p, materialize(tangents[1], a))


@rrule.register(pseudoinverse, ArrayLike)
def pinv_rrule(f: Function, a: Array, rcond: Array, hermitian: bool) -> tuple[Array, Pullback]:
    p = f(a, rcond, hermitian)

    def pinv_pullback(dp: Array) -> Tangents:
        return NoTangent(), _pinv_cotangent(a, p, dp), NoTangent()

    return p, pinv_pullback


@composite_rule(np.linalg.pinv, ArrayLike)
def pinv(a: Array, rcond: Array = None, hermitian: bool = False, *, rtol: Array = _UNSET) -> Array:
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _rounding_level(a) if rtol is None else rtol
    elif rtol is not _UNSET:
        raise ValueError("np.linalg.pinv takes `rcond` or `rtol`, not both.")
    rcond = ignore_derivatives(rcond)
    if hermitian:
        a = hermitian_from(a, True)
    if np.any(np.greater(rcond, max(_rounding_level(a), 1e-15))):
        s = np.linalg.svdvals(ignore_derivatives(a))
        kept = s > np.expand_dims(rcond, -1) * s[..., :1]
        if not np.all(kept):
            a = _truncated(a, kept)
    return pseudoinverse(a, rcond, hermitian)


@primitive
def least_squares(a: Array, b: Array, rcond: Array) -> Any:
    """`lstsq` for a matrix `b`, with the derivative that it has at constant rank."""
    return np.linalg.lstsq(a, b, rcond)


def _pinv_at_rank(a: Array, s: Array, rank: Any) -> Array:
    """The pseudoinverse with the rank that `lstsq` found. Its cutoff lies between the values kept and dropped."""
    s, kept = ignore_derivatives(s), np.arange(s.shape[0]) < rank
    largest = np.maximum(np.max(s, initial=0), np.finfo(s.dtype).tiny)
    last, first = np.min(np.where(kept, s, largest), initial=largest), np.max(np.where(kept, 0, s), initial=0)
    return pseudoinverse(a, (last / largest + first / largest) / 2, False)


# With x = P b and the residual r = b - A x, dx = P (db - dA x) + P P* dA* r + (I - P A) dA* P* x.
@frule.register(least_squares, ArrayLike, ArrayLike)
def lstsq_frule(tangents: Tangents, f: Function, a: Array, b: Array, rcond: Array) -> tuple[Any, Any]:
    _, da, db, _ = tangents
    y = x, squares, rank, s = f(a, b, rcond)
    p, residual = _pinv_at_rank(a, s, rank), b - a @ x
    change = residual_tangent(da, db, x)
    dx, ds = strong_matmul(p, change), da
    if not isinstance(da, AbstractZero):
        range_term = strong_matmul(adjoint(p), strong_matmul(adjoint(da), residual))
        null_term = strong_matmul(adjoint(da), adjoint(p) @ x)
        dx = dx + null_term + strong_matmul(p, range_term - strong_matmul(a, null_term))
        ds = values_tangent(a, da)
    return y, (dx, 2 * overlaps(residual, change).real[: len(squares)], NoTangent(), ds)


@rrule.register(least_squares, ArrayLike, ArrayLike)
def lstsq_rrule(f: Function, a: Array, b: Array, rcond: Array) -> tuple[Any, Pullback]:
    y = x, squares, rank, s = f(a, b, rcond)

    def lstsq_pullback(dy: Array) -> Tangents:
        dx, dsquares, _, ds = dy
        dx, p, residual = materialize(dx, x), _pinv_at_rank(a, s, rank), b - a @ x
        db = dx_in_range = strong_matmul(adjoint(p), dx)
        if len(squares) and not isinstance(dsquares, AbstractZero):
            db = db + strong_multiply(residual, as_row(2 * dsquares))

        def matrix_cotangent() -> Array:
            dx_in_null_space = dx - strong_matmul(p, strong_matmul(a, dx))
            da = strong_matmul(residual, adjoint(strong_matmul(p, dx_in_range))) - strong_matmul(db, adjoint(x))
            da = da + strong_matmul(adjoint(p) @ x, adjoint(dx_in_null_space))
            return da if isinstance(ds, AbstractZero) else da + values_cotangent(svd_factors(a, False), ds)

        return NoTangent(), Thunk(matrix_cotangent), db, NoTangent()

    return y, lstsq_pullback


@composite_rule(np.linalg.lstsq, ArrayLike, ArrayLike)
def lstsq(a: Array, b: Array, rcond: Array = None) -> tuple[Any, ...]:
    rcond = ignore_derivatives(rcond)
    columns = b[:, None] if np.ndim(b) == 1 else b
    x, squares, rank, s = least_squares(a, columns, rcond)
    if rcond is not None and rcond > _rounding_level(a) and rank < len(s):
        x = least_squares(_truncated(a, np.arange(len(s)) < rank), columns, rcond)[0]
    return x[:, 0] if np.ndim(b) == 1 else x, squares, rank, s
