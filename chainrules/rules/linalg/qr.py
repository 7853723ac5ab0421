"""`qr`, in every mode and shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core import (
    AbstractZero,
    ArrayLike,
    NoRuleError,
    NoTangent,
    Pullback,
    composite_rule,
    frule,
    materialize,
    primitive,
    rrule,
)
from ..aliases import Array, Function, Tangents
from ..exact_value import constant_call, untraced, with_value
from ..products import adjoint, conj, strong_matmul, transposed
from .spectra import arbitrary_columns, as_row, diagonal_of, nan_in_columns, precision, weighty_columns
from .triangular import fold_onto, hermitian_from, solve_triangular


@primitive
def qr_factors(a: Array, mode: Any) -> Any:
    """`qr` in mode "reduced" or "complete"."""
    return np.linalg.qr(a, mode)


def _reflector_slope(q1: Array) -> Array:
    """The Z for which LAPACK's complete Q, a product of n reflections, leaves the columns of [-Z*; I] fixed.

    That settles how the last columns of Q mix with each other: Q2* dQ2 = B Z* - Z B*, where
    B = Q2* dQ1 - Z Q1* dQ1 / 2.
    """
    n = q1.shape[-1]
    return q1[..., n:, :] @ np.linalg.pinv(q1[..., :n, :] - np.eye(n, dtype=q1.dtype))


def _pivot_count(a: Array) -> int:
    """How many columns of A settle Q. The last column of a real square Q follows from the others."""
    m, n = a.shape[-2:]
    return min(n, m if a.dtype.kind == "c" else max(m - 1, 0))


@untraced
def dependent_columns(r: Array, n: int) -> tuple[Array, Array]:
    """Which of the first `n` columns of A depend on earlier ones up to rounding, and which of those are *lost*.

    Rounding picks the column of Q for such a column. It is lost if R is more than rounding error from that row down,
    because rounding then picked that part of R too.
    """
    pivots, sizes = diagonal_of(r)[..., :n], np.abs(r).sum(axis=-2)
    noise = 16 * precision(r) * sizes
    if np.any(np.abs(pivots) <= precision(r) ** 0.5 * sizes[..., :n]):
        # A combination of other columns has their rounding errors. Its weights are in the inverse of this triangle.
        with np.errstate(all="ignore"):
            usable = (np.abs(pivots) > noise[..., :n])[..., None]
            unit = np.where(usable, r[..., :n, :n] / pivots[..., None], np.eye(n, dtype=r.dtype))
            weights = np.abs(solve_triangular(unit, np.eye(n, dtype=r.dtype), False))
            noise[..., :n] = np.fmax(noise[..., :n], (as_row(noise[..., :n]) @ weights)[..., 0, :] / 8)
    dependent = np.abs(pivots) <= noise[..., :n]
    rows = np.any(np.abs(r) > as_row(noise), axis=-1)
    return dependent, dependent & np.logical_or.accumulate(rows[..., ::-1], axis=-1)[..., ::-1][..., :n]


def _leading_factors(q: Array, r: Array, n: int) -> tuple[Array, Array, Array]:
    """Q1 and R1 for the first `n` columns of A, and which columns of the whole Q rounding has picked."""
    dependent, lost = dependent_columns(r, n)
    others = np.repeat(np.any(dependent, axis=-1, keepdims=True), q.shape[-1] - n, axis=-1)
    r1 = np.where(as_row(lost) & np.eye(n, dtype=bool), 0, r[..., :n, :n])  # so that solving gives NaN
    return arbitrary_columns(q[..., :n], dependent), r1, np.concatenate([dependent, others], axis=-1)


def _can_mix(q2: Array) -> bool:
    return q2.shape[-1] > 1 or q2.dtype.kind == "c"


# Let A1 = Q1 R1 be the first n columns, and X = Q1* dA1 inv(R1). Then dR1 = U R1, where U is the upper triangular
# matrix with a real diagonal for which X - U is skew. The other columns have R2 = Q* A2.
@frule.register(qr_factors, ArrayLike)
def qr_frule(tangents: Tangents, f: Function, a: Array, mode: str) -> tuple[Any, Any]:
    y = q, r = f(a, mode)
    da, n = tangents[1], _pivot_count(a)
    q1, r1, picked = _leading_factors(q, r, n)
    scaled = adjoint(solve_triangular(adjoint(r1), adjoint(da[..., :n]), True))
    u = fold_onto(strong_matmul(adjoint(q1), scaled), False)
    dq, dr = scaled - strong_matmul(q1, u), strong_matmul(u, r1)
    if q.shape[-1] > n:
        q2 = q[..., n:]
        outward = strong_matmul(adjoint(q2), dq)
        dq2 = -strong_matmul(q1, adjoint(outward))
        if _can_mix(q2):
            z = _reflector_slope(q1)
            b = outward - strong_matmul(z, strong_matmul(adjoint(q1), dq)) / 2
            dq2 = dq2 + strong_matmul(strong_matmul(q2, b), adjoint(z)) - strong_matmul(q2 @ z, adjoint(b))
        dq = np.concatenate([dq, dq2], axis=-1)
        dr = np.concatenate([dr, np.zeros(r[..., n:, :n].shape, r.dtype)], axis=-2)
    if r.shape[-1] > n:
        dr2 = strong_matmul(adjoint(dq), a[..., n:]) + strong_matmul(adjoint(q), da[..., n:])
        dr = np.concatenate([dr, dr2], axis=-1)
    return y, (nan_in_columns(dq, picked), dr)


@rrule.register(qr_factors, ArrayLike)
def qr_rrule(f: Function, a: Array, mode: str) -> tuple[Any, Pullback]:
    y = q, r = f(a, mode)
    n = _pivot_count(a)

    def qr_pullback(dy: Array) -> Tangents:
        dq, dr = materialize(dy, y)
        q1, r1, picked = _leading_factors(q, r, n)
        if r.shape[-1] > n:
            dq = dq + strong_matmul(a[..., n:], adjoint(dr[..., n:]))
        dq = nan_in_columns(dq, weighty_columns(dq, picked))  # times its row of R, such a column does no harm
        dq1 = dq[..., :n]
        if q.shape[-1] > n and (r.shape[-1] > n or not isinstance(dy[0], AbstractZero)):
            q2, dq2 = q[..., n:], dq[..., n:]
            dq1 = dq1 - strong_matmul(q2, strong_matmul(adjoint(dq2), q1))
            if _can_mix(q2):
                z = _reflector_slope(q1)
                b = strong_matmul(adjoint(q2), strong_matmul(dq2, z)) - strong_matmul(adjoint(dq2), q2 @ z)
                dq1 = dq1 + strong_matmul(q2, b) - strong_matmul(q1, strong_matmul(adjoint(z), b)) / 2
        du = strong_matmul(dr[..., :n, :n], adjoint(r1)) - strong_matmul(adjoint(q1), dq1)
        scaled = dq1 + strong_matmul(q1, hermitian_from(du, False))
        da = adjoint(solve_triangular(r1, adjoint(scaled), False))
        return NoTangent(), np.concatenate([da, strong_matmul(q, dr[..., n:])], axis=-1) if r.shape[-1] > n else da

    return y, qr_pullback


@np.errstate(invalid="ignore")
def _reflections(a: Array) -> tuple[Array, Array]:
    """Mode "raw": Householder's steps, each with the reflection I - tau v v*, and with the choices that LAPACK made."""
    h, tau = constant_call(np.linalg.qr, a, "raw")
    n, betas = _pivot_count(a), diagonal_of(h).real
    dependent = dependent_columns(np.triu(transposed(h)), n)[0]
    rest, columns, taus = a, [], []
    for k in range(n):
        above, column = rest[..., :k, 0], nan_in_columns(rest[..., k:, :1], dependent[..., k : k + 1])[..., 0]
        head, tail, skipped = column[..., :1], column[..., 1:], tau[..., k : k + 1] == 0
        length = np.linalg.norm(column, axis=-1, keepdims=True)
        beta = np.where(skipped, head, np.sign(betas[..., k : k + 1]) * length)
        taus.append(np.where(skipped, 0, beta - head) / np.where(skipped, 1, beta))
        below = np.where(skipped, 0, tail) / np.where(skipped, 1, head - beta)
        columns.append(np.concatenate([above, beta, below], axis=-1)[..., None])
        v = np.concatenate([np.zeros(above.shape, a.dtype), np.ones(head.shape, a.dtype), below], axis=-1)
        rest = rest[..., 1:] - (conj(taus[-1]) * v)[..., None] * (conj(v)[..., None, :] @ rest[..., 1:])
    formulas = transposed(np.concatenate([*columns, rest], axis=-1)), np.concatenate([*taus, tau[..., n:]], axis=-1)
    return with_value(formulas[0], h), with_value(formulas[1], tau)


@composite_rule(np.linalg.qr, ArrayLike)
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise NoRuleError(f"no derivative for numpy.linalg.qr in mode {mode!r}.\nUse reduced, complete, r or raw.")
    if np.ndim(a) < 2:
        raise np.linalg.LinAlgError(f"qr takes matrices, not an array of shape {np.shape(a)}.")
    if mode == "raw":
        return _reflections(a)
    y = qr_factors(a, "complete" if mode == "complete" else "reduced")
    return y.R if mode == "r" else y
