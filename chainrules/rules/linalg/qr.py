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
from ..products import adjoint, conj, strong_matmul, transposed
from .triangular import fold_onto, hermitian_from, solve_triangular


@primitive
def tall_qr(a: Array, mode: Any) -> Any:
    """`qr` of a matrix with no more columns than rows, in mode "reduced" or "complete"."""
    return np.linalg.qr(a, mode)


def _reflector_slope(q1: Array) -> Array:
    """The Z for which LAPACK's complete Q, a product of n reflections, leaves the columns of [-Z*; I] fixed.

    That settles how the last columns of Q turn among themselves: Q2* dQ2 = B Z* - Z B*, where
    B = Q2* dQ1 - Z Q1* dQ1 / 2.
    """
    n = q1.shape[-1]
    return q1[..., n:, :] @ np.linalg.pinv(q1[..., :n, :] - np.eye(n, dtype=q1.dtype))


# With X = Q* dA inv(R), dR inv(R) is the upper triangular U with a real diagonal for which X - U is skew.
@frule.register(tall_qr, ArrayLike)
def tall_qr_frule(tangents: Any, f: Function, a: Array, mode: str) -> tuple[Any, Any]:
    y = q, r = f(a, mode)
    n = a.shape[-1]
    q1, r1 = q[..., :n], r[..., :n, :]
    scaled = adjoint(solve_triangular(adjoint(r1), adjoint(tangents[1]), True))
    growth = fold_onto(strong_matmul(adjoint(q1), scaled), False)
    dq, dr = scaled - strong_matmul(q1, growth), strong_matmul(growth, r1)
    if q.shape[-1] > n:
        q2, z = q[..., n:], _reflector_slope(q1)
        outward = strong_matmul(adjoint(q2), dq)
        b = outward - strong_matmul(z, strong_matmul(adjoint(q1), dq)) / 2
        turn = strong_matmul(strong_matmul(q2, b), adjoint(z)) - strong_matmul(q2 @ z, adjoint(b))
        dq = np.concatenate([dq, turn - strong_matmul(q1, adjoint(outward))], axis=-1)
        dr = np.concatenate([dr, np.zeros(r[..., n:, :].shape, r.dtype)], axis=-2)
    return y, (dq, dr)


@rrule.register(tall_qr, ArrayLike)
def tall_qr_rrule(f: Function, a: Array, mode: str) -> tuple[Any, Pullback]:
    y = q, r = f(a, mode)
    n = a.shape[-1]

    def qr_pullback(dy: Any) -> tuple[Any, ...]:
        dq, dr = materialize(dy, y)
        q1, r1, dq1 = q[..., :n], r[..., :n, :], dq[..., :n]
        if q.shape[-1] > n and not isinstance(dy[0], AbstractZero):
            q2, dq2, z = q[..., n:], dq[..., n:], _reflector_slope(q1)
            b = strong_matmul(adjoint(q2), strong_matmul(dq2, z)) - strong_matmul(adjoint(dq2), q2 @ z)
            outward = b - strong_matmul(adjoint(dq2), q1)
            dq1 = dq1 + strong_matmul(q2, outward) - strong_matmul(q1, strong_matmul(adjoint(z), b)) / 2
        growth = strong_matmul(dr[..., :n, :], adjoint(r1)) - strong_matmul(adjoint(q1), dq1)
        scaled = dq1 + strong_matmul(q1, hermitian_from(growth, False))
        return NoTangent(), adjoint(solve_triangular(r1, adjoint(scaled), False))

    return y, qr_pullback


def _reflections(a: Array) -> tuple[Array, Array]:
    """Mode "raw": Householder's steps as LAPACK takes them, each with the reflection I - tau v v*."""
    m, n = a.shape[-2:]
    rest, columns, taus = a, [], []
    for k in range(min(m, n)):
        column = rest[..., 0]
        head, tail = column[..., k : k + 1], column[..., k + 1 :]
        idle = np.all(tail == 0, axis=-1, keepdims=True) & (head.imag == 0)
        length = np.linalg.norm(column[..., k:], axis=-1, keepdims=True)
        beta = np.where(idle, head, np.where(np.signbit(head.real), length, -length))
        tau = np.where(idle, 0, beta - head) / np.where(idle, 1, beta)
        below = np.where(idle, 0, tail) / np.where(idle, 1, head - beta)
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
        raise np.linalg.LinAlgError("Array must be at least two-dimensional")
    if mode == "raw":
        return _reflections(a)
    m, n = a.shape[-2:]
    if m >= n:
        y = tall_qr(a, "complete" if mode == "complete" else "reduced")
    else:
        y = tall_qr(a[..., :m], "reduced")
        y = y._replace(R=np.concatenate([y.R, adjoint(y.Q) @ a[..., m:]], axis=-1))
    return y.R if mode == "r" else y
