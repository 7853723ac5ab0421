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
from ..aliases import Array, Function
from ..exact_value import untraced
from ..products import adjoint, conj, strong_matmul, transposed
from .spectra import precision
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


@untraced
def lost_pivots(r: Array) -> Array:
    """Marks each diagonal entry of R that is only rounding error, while the rest of its row is more.

    Its column of A depends on the earlier ones. Rounding then picks a column of Q, and with it that row of R.
    """
    noise = np.abs(r) <= 16 * precision(r) * np.abs(r).sum(axis=-2, keepdims=True)
    return noise & np.eye(r.shape[-2], r.shape[-1], dtype=bool) & ~noise.all(axis=-1, keepdims=True)


def _leading_block(r: Array, n: int) -> Array:
    """The first `n` rows and columns of R. Lost pivots are 0 in it, so that they give NaN and not arbitrary numbers."""
    return np.where(lost_pivots(r), 0, r)[..., :n, :n]


# Let A1 = Q1 R1 be the first n = min(shape) columns, and X = Q1* dA1 inv(R1). Then dR1 = U R1, where U is the upper
# triangular matrix with a real diagonal for which X - U is skew. The other columns of a wide matrix have R2 = Q* A2.
@frule.register(qr_factors, ArrayLike)
def qr_frule(tangents: Any, f: Function, a: Array, mode: str) -> tuple[Any, Any]:
    y = q, r = f(a, mode)
    da, n = tangents[1], min(a.shape[-2:])
    q1, r1 = q[..., :n], _leading_block(r, n)
    scaled = adjoint(solve_triangular(adjoint(r1), adjoint(da[..., :n]), True))
    u = fold_onto(strong_matmul(adjoint(q1), scaled), False)
    dq, dr = scaled - strong_matmul(q1, u), strong_matmul(u, r1)
    if r.shape[-1] > n:
        dr2 = strong_matmul(adjoint(dq), a[..., n:]) + strong_matmul(adjoint(q), da[..., n:])
        dr = np.concatenate([dr, dr2], axis=-1)
    if q.shape[-1] > n:
        q2, z = q[..., n:], _reflector_slope(q1)
        outward = strong_matmul(adjoint(q2), dq)
        b = outward - strong_matmul(z, strong_matmul(adjoint(q1), dq)) / 2
        mixing = strong_matmul(strong_matmul(q2, b), adjoint(z)) - strong_matmul(q2 @ z, adjoint(b))
        dq = np.concatenate([dq, mixing - strong_matmul(q1, adjoint(outward))], axis=-1)
        dr = np.concatenate([dr, np.zeros(r[..., n:, :].shape, r.dtype)], axis=-2)
    return y, (dq, dr)


@rrule.register(qr_factors, ArrayLike)
def qr_rrule(f: Function, a: Array, mode: str) -> tuple[Any, Pullback]:
    y = q, r = f(a, mode)
    n = min(a.shape[-2:])

    def qr_pullback(dy: Any) -> tuple[Any, ...]:
        dq, dr = materialize(dy, y)
        q1, r1, dq1 = q[..., :n], _leading_block(r, n), dq[..., :n]
        if r.shape[-1] > n:
            dq1 = dq1 + strong_matmul(a[..., n:], adjoint(dr[..., n:]))
        if q.shape[-1] > n and not isinstance(dy[0], AbstractZero):
            q2, dq2, z = q[..., n:], dq[..., n:], _reflector_slope(q1)
            b = strong_matmul(adjoint(q2), strong_matmul(dq2, z)) - strong_matmul(adjoint(dq2), q2 @ z)
            outward = b - strong_matmul(adjoint(dq2), q1)
            dq1 = dq1 + strong_matmul(q2, outward) - strong_matmul(q1, strong_matmul(adjoint(z), b)) / 2
        du = strong_matmul(dr[..., :n, :n], adjoint(r1)) - strong_matmul(adjoint(q1), dq1)
        scaled = dq1 + strong_matmul(q1, hermitian_from(du, False))
        da = adjoint(solve_triangular(r1, adjoint(scaled), False))
        return NoTangent(), np.concatenate([da, strong_matmul(q, dr[..., n:])], axis=-1) if r.shape[-1] > n else da

    return y, qr_pullback


def _reflections(a: Array) -> tuple[Array, Array]:
    """Mode "raw": Householder's steps as LAPACK takes them, each with the reflection I - tau v v*."""
    m, n = a.shape[-2:]
    rest, columns, taus = a, [], []
    for k in range(min(m, n)):
        column = rest[..., 0]
        head, tail = column[..., k : k + 1], column[..., k + 1 :]
        skipped = np.all(tail == 0, axis=-1, keepdims=True) & (head.imag == 0)
        length = np.linalg.norm(column[..., k:], axis=-1, keepdims=True)
        beta = np.where(skipped, head, np.where(np.signbit(head.real), length, -length))
        tau = np.where(skipped, 0, beta - head) / np.where(skipped, 1, beta)
        below = np.where(skipped, 0, tail) / np.where(skipped, 1, head - beta)
        columns.append(np.concatenate([column[..., :k], beta, below], axis=-1)[..., None])
        taus.append(tau)
        v = np.concatenate([np.zeros((*a.shape[:-2], k), a.dtype), np.ones(head.shape, a.dtype), below], axis=-1)
        rest = rest[..., 1:] - (conj(tau) * v)[..., None] * (conj(v)[..., None, :] @ rest[..., 1:])
    tau = np.concatenate(taus, axis=-1) if taus else np.zeros((*a.shape[:-2], 0), a.dtype)
    return transposed(np.concatenate([*columns, rest], axis=-1)), tau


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
