"""`eigh`, `eig`, `eigvalsh` and `eigvals`.

With X = inv(V) dA V, the values move by diag(X), and the vectors by V (X[i, j] / (w[j] - w[i])), plus the multiple of
each vector that keeps it as LAPACK normalises it. `spectra` deals with repeated values, and `phases` with complex
vectors.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    ZeroTangent,
    composite_rule,
    frule,
    ignore_derivatives,
    materialize,
    primitive,
    rrule,
    strong_multiply,
)
from ..aliases import Array, Function, Tangents
from ..exact_value import untraced
from ..products import adjoint, conj, strong_matmul
from .phases import phase_cotangent, phase_tangent, row_mask
from .solving import strong_inv
from .spectra import (
    aligning_rotation,
    as_row,
    average_ties,
    diagonal_matrix,
    diagonal_of,
    differences,
    distinct_values,
    mixing_cotangent,
    mixing_tangent,
    overlaps,
    precision,
    unaligned_cotangent,
    with_shared_value,
)
from .triangular import fold_onto, hermitian_from


def _vectors_tangent(v: Array, dv: Array, anchors: Array) -> Array:
    return dv + strong_multiply(v, phase_tangent(v, dv, anchors)) if v.dtype.kind == "c" else dv


def _vectors_cotangent(v: Array, dv: Array, anchors: Array) -> Array:
    return phase_cotangent(v, dv, anchors, overlaps(v, dv).imag) if v.dtype.kind == "c" else dv


def _with_diagonal(x: Array, dw: Array) -> Array:
    return x if isinstance(dw, AbstractZero) else x + diagonal_matrix(dw)


@primitive
def aligned_eigh(a: Array, w: Array, v: Array, lower: bool) -> tuple[Array, Array]:
    """`(w, v)`, the `eigh` of `a`. Its forward rule aligns the vectors of tied values, as `spectra` explains."""
    return w.copy(), v.copy()


@frule.register(aligned_eigh)
def aligned_eigh_frule(tangents: Tangents, f: Function, a: Array, w: Array, v: Array, lower: bool) -> tuple[Any, Any]:
    da = hermitian_from(materialize(tangents[1], a), lower)
    v = v @ aligning_rotation(strong_matmul(adjoint(v), strong_matmul(da, v)), w)
    x = strong_matmul(adjoint(v), strong_matmul(da, v))
    return (w.copy(), v), (diagonal_of(x).real, strong_matmul(v, mixing_tangent(x, w, aligned=True)))


@rrule.register(aligned_eigh)
def aligned_eigh_rrule(f: Function, a: Array, w: Array, v: Array, lower: bool) -> tuple[Any, Pullback]:
    def aligned_eigh_pullback(dy: Array) -> Tangents:
        dw, dv = dy
        return NoTangent(), ZeroTangent(), unaligned_cotangent(dw, w, dv), dv

    return (w.copy(), v.copy()), aligned_eigh_pullback


# LAPACK's reduction to a real tridiagonal matrix leaves the first row of V real, or the last if it reads "U".
@frule.register(np.linalg.eigh, ArrayLike)
def eigh_frule(tangents: Tangents, f: Function, a: Array, UPLO: str = "L") -> tuple[Any, Any]:
    y = w, v = f(a, UPLO)
    lower = UPLO.upper() == "L"
    x = strong_matmul(adjoint(v), strong_matmul(hermitian_from(tangents[1], lower), v))
    dv = _vectors_tangent(v, strong_matmul(v, mixing_tangent(x, w)), row_mask(v, 0 if lower else -1))
    return y._replace(eigenvalues=distinct_values(w)), (average_ties(diagonal_of(x).real, w), dv)


@rrule.register(np.linalg.eigh, ArrayLike)
def eigh_rrule(f: Function, a: Array, UPLO: str = "L") -> tuple[Any, Pullback]:
    y, lower = f(a, UPLO), UPLO.upper() == "L"
    v = y.eigenvectors
    w, basis = aligned_eigh(a, y.eigenvalues, v, lower)

    def eigh_pullback(dy: Array) -> Tangents:
        dw, dv = dy
        if isinstance(dv, AbstractZero):  # V diag(dw) V*, in a form that forward mode can follow through ties
            shared = with_shared_value(dw, average_ties(dw, w))
            g = strong_matmul(strong_multiply(basis, as_row(shared)), adjoint(basis))
        else:
            dv = _vectors_cotangent(v, dv, row_mask(v, 0 if lower else -1))
            m = strong_matmul(adjoint(v), dv)
            mixing = mixing_cotangent((m - adjoint(m)) / 2, differences(w), w, dw, [dv])
            g = strong_matmul(strong_matmul(v, _with_diagonal(mixing, dw)), adjoint(v))
        return NoTangent(), fold_onto(g, lower)

    return y._replace(eigenvalues=w), eigh_pullback


@composite_rule(np.linalg.eigvalsh, ArrayLike)
def eigvalsh(a: Array, UPLO: Any = "L") -> Array:
    return np.linalg.eigh(a, UPLO)[0]


@untraced
def defective(a: Array, w: Array, inverse: Array) -> Array:
    """Which eigenvalues are so sensitive that rounding could merge them with another: they have no derivative."""
    condition = np.linalg.norm(inverse, axis=-1)
    gaps = np.where(np.eye(w.shape[-1], dtype=bool), np.inf, np.abs(differences(w))).min(axis=-1, initial=np.inf)
    reach = 16 * precision(w) * condition * np.linalg.norm(a, axis=(-2, -1))[..., None]
    return (condition > precision(w) ** -0.25) & (gaps <= reach)


def _left_vectors(a: Array, w: Array, v: Array) -> Array:
    """inv(V), with NaN in the rows of defective eigenvalues."""
    inverse = strong_inv(v)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(defective(a, w, inverse)[..., None], np.nan, inverse)


def _largest_real_entries(v: Array) -> Array:
    """The anchors of `eig`: LAPACK makes the largest entry of each vector real."""
    if v.dtype.kind != "c" or not v.size:
        return row_mask(v, 0)
    v = ignore_derivatives(v)
    best = np.argmax(np.where(np.abs(v.imag) < precision(v) ** 0.75, np.abs(v.real), 0), axis=-2)
    return np.arange(v.shape[-2])[:, None] == as_row(best)


def _keeping_lengths(v: Array, dv: Array) -> Array:
    """`dv` without the part that would change the lengths of the columns of `v`. This map is its own adjoint."""
    return dv - strong_multiply(v, as_row(overlaps(v, dv).real))


@frule.register(np.linalg.eig, ArrayLike)
def eig_frule(tangents: Tangents, f: Function, a: Array) -> tuple[Any, Any]:
    y = w, v = f(a)
    x = strong_matmul(_left_vectors(a, w, v), strong_matmul(tangents[1], v))
    dv = _vectors_tangent(v, _keeping_lengths(v, strong_matmul(v, mixing_tangent(x, w))), _largest_real_entries(v))
    return y._replace(eigenvalues=distinct_values(w)), (average_ties(diagonal_of(x), w), dv)


@rrule.register(np.linalg.eig, ArrayLike)
def eig_rrule(f: Function, a: Array) -> tuple[Any, Pullback]:
    y = w, v = f(a)

    def eig_pullback(dy: Array) -> Tangents:
        dw, dv = dy
        if isinstance(dv, AbstractZero):
            right = strong_multiply(average_ties(dw, w)[..., None], adjoint(v))
        else:
            dvectors = _vectors_cotangent(v, dv, _largest_real_entries(v))
            m = strong_matmul(adjoint(v), _keeping_lengths(v, dvectors))
            mixing = mixing_cotangent(m, conj(differences(w)), w, dw, [dvectors])
            right = strong_matmul(_with_diagonal(mixing, dw), adjoint(v))
        return NoTangent(), strong_matmul(adjoint(_left_vectors(a, w, v)), right)

    return y, eig_pullback


@untraced
def eigvals_order(a: Array, w: Array) -> Array:
    """The indices that put the eigenvalues `w` in the order of `eigvals`: for large matrices it isn't that of `eig`."""
    wanted, order = np.linalg.eigvals(a), np.empty(w.shape, np.intp)
    taken = np.zeros(w.shape, bool)
    for i in range(w.shape[-1]):
        nearest = np.argmin(np.where(taken, np.inf, np.abs(w - wanted[..., i, None])), axis=-1, keepdims=True)
        np.put_along_axis(taken, nearest, True, -1)
        order[..., i, None] = nearest
    return order


@composite_rule(np.linalg.eigvals, ArrayLike)
def eigvals(a: Array) -> Array:
    w = np.linalg.eig(a)[0]
    return np.take_along_axis(w, eigvals_order(a, w), -1)
