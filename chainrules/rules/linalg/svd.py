"""`svd` and `svdvals`.

With X = U* dA V, the values move by Re diag(X). The Hermitian part of X, divided by the differences of the values,
rotates U and V together. Its skew part, divided by their sums, rotates them in opposite directions. The formulas are
for a tall matrix, and serve a wide one through its adjoint. LAPACK keeps the first row of the smaller factor real.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core import (
    AbstractZero,
    ArrayLike,
    DifferentiationError,
    NoTangent,
    Pullback,
    ZeroTangent,
    composite_rule,
    frule,
    materialize,
    primitive,
    rrule,
    strong_multiply,
)
from ..aliases import Array, Function, Tangents
from ..exact_value import untraced
from ..products import adjoint, strong_matmul
from .phases import phase_cotangent, phase_tangent, row_mask
from .qr import qr_factors, qr_frule
from .spectra import (
    aligning_rotation,
    arbitrary_columns,
    as_row,
    average_ties,
    diagonal_matrix,
    diagonal_of,
    differences,
    distinct_values,
    gap_mask,
    mixing_cotangent,
    mixing_tangent,
    nan_in_columns,
    over_gaps,
    overlaps,
    precision,
    unaligned_cotangent,
    weighty_columns,
    with_shared_value,
)


def _at_kinks(ds: Array, s: Array) -> Array:
    """Tied values share equally, and a value of 0 has slope 0."""
    return np.where(s == 0, 0, average_ties(ds, s))


def values_tangent(a: Array, da: Array) -> Array:
    u, s, vh = svd_factors(a, False)
    return _at_kinks(overlaps(u, strong_matmul(da, adjoint(vh))).real, s)


def values_cotangent(factors: Any, ds: Array) -> Array:
    u, s, vh = factors
    return strong_matmul(strong_multiply(u, as_row(with_shared_value(ds, _at_kinks(ds, s)))), vh)


@frule.register(np.linalg.svdvals, ArrayLike)
def svdvals_frule(tangents: Tangents, f: Function, x: Array) -> tuple[Array, Array]:
    return distinct_values(f(x)), values_tangent(x, tangents[1])


@rrule.register(np.linalg.svdvals, ArrayLike)
def svdvals_rrule(f: Function, x: Array) -> tuple[Array, Pullback]:
    factors = aligned_factors(x, *svd_factors(x, False))

    def svdvals_pullback(ds: Array) -> Tangents:
        return NoTangent(), values_cotangent(factors, ds)

    return factors[1], svdvals_pullback


@primitive
def svd_factors(a: Array, full_matrices: bool) -> Any:
    """`svd` with its vectors, for a general matrix."""
    return np.linalg.svd(a, full_matrices)


def _sums(s: Array) -> Array:
    return as_row(s) + s[..., None]


def _reciprocals(s: Array) -> Array:
    return as_row(np.where(s == 0, np.nan, 1 / np.where(s == 0, 1, s)))


def _is_real_basis(u: Array, n: int) -> bool:
    """Whether `n` orthonormal columns like those of `u` are real and fill the space. If so, they can only mix."""
    return u.dtype.kind != "c" and u.shape[-2] == n


def _arbitrary_vectors(u: Array, s: Array) -> Array:
    """Marks the columns of U that rounding picked, because their singular value is only rounding error."""
    return (s <= 8 * precision(s) * s[..., :1]) & (not _is_real_basis(u, s.shape[-1]))


def _tall_tangent(u: Array, s: Array, v: Array, da: Array, aligned: bool) -> tuple[Array, Array, Array]:
    n = s.shape[-1]
    # Aligned vectors serve only in products with a cotangent of the values, where the arbitrary part cancels.
    arbitrary = s == 0 if aligned else _arbitrary_vectors(u, s)
    u, rest = u[..., :n], u[..., n:]  # the rest are the extra columns of a full svd
    u = u if aligned else arbitrary_columns(u, arbitrary)
    da_v, reciprocals = strong_matmul(da, v), nan_in_columns(_reciprocals(s), arbitrary)
    x = strong_matmul(adjoint(u), da_v)
    together = mixing_tangent((x + adjoint(x)) / 2, s, aligned=aligned)
    opposite = over_gaps((x - adjoint(x)) / 2, gap_mask(_sums(s), s), _sums(s))
    du, dv = strong_matmul(u, together + opposite), strong_matmul(v, together - opposite)
    if v.dtype.kind == "c":
        x = x - diagonal_matrix(1j * diagonal_of(x).imag)  # this part changes the phase of u relative to v
        phase = phase_tangent(v, dv, row_mask(v, 0))
        du, dv = du + strong_multiply(u, phase), dv + strong_multiply(v, phase)
    null = s == 0
    if _is_real_basis(u, n):
        null = null & (np.sum(null, axis=-1, keepdims=True) > 1)
    else:
        du = du + strong_multiply(da_v - strong_matmul(u, x), reciprocals)
    if rest.shape[-1]:
        drest = -strong_matmul(u, strong_multiply(adjoint(reciprocals), strong_matmul(adjoint(da_v), rest)))
        if not _is_real_basis(u, n + 1):  # these columns also mix, in a way that depends on LAPACK's path
            drest = strong_multiply(drest, np.nan)
        du = np.concatenate([du, drest], axis=-1)
    ds = diagonal_of(x).real if aligned else average_ties(diagonal_of(x).real, s)
    # A value of 0 would cancel the NaN of its vector in a product such as u * s, so it carries one too.
    return du, strong_multiply(ds, np.where(null, np.nan, 1).astype(s.dtype)), dv


def _factors_tangent(u: Array, s: Array, vh: Array, da: Array, *, aligned: bool) -> tuple[Array, Array, Array]:
    if da.shape[-2] >= da.shape[-1]:
        du, ds, dv = _tall_tangent(u, s, adjoint(vh), da, aligned)
    else:
        dv, ds, du = _tall_tangent(adjoint(vh), s, u, adjoint(da), aligned)
    return du, ds, adjoint(dv)


@primitive
def aligned_factors(a: Array, u: Array, s: Array, vh: Array) -> tuple[Array, Array, Array]:
    """`(u, s, vh)`, the thin SVD of `a`. Its forward rule aligns the vectors of tied values, as `spectra` explains."""
    return u.copy(), s.copy(), vh.copy()


@frule.register(aligned_factors)
def aligned_factors_frule(tangents: Tangents, f: Function, a: Array, u: Array, s: Array, vh: Array) -> tuple[Any, Any]:
    da = materialize(tangents[1], a)
    x = strong_matmul(adjoint(u), strong_matmul(da, adjoint(vh)))
    rotation = aligning_rotation(x + adjoint(x), s)
    u, vh = u @ rotation, adjoint(rotation) @ vh
    return (u, s.copy(), vh), _factors_tangent(u, s, vh, da, aligned=True)


@rrule.register(aligned_factors)
def aligned_factors_rrule(f: Function, a: Array, u: Array, s: Array, vh: Array) -> tuple[Any, Pullback]:
    def aligned_factors_pullback(dy: Array) -> Tangents:
        du, ds, dvh = dy
        return NoTangent(), ZeroTangent(), du, unaligned_cotangent(ds, s, du), dvh

    return (u.copy(), s.copy(), vh.copy()), aligned_factors_pullback


@untraced
def checked_vectors(s: Array, ds: Array, u: Array, du: Array) -> Array:
    """`_arbitrary_vectors`, or an error if the result depends on those, or on the extra columns of a full svd.

    In a product with its value, a vector has a cotangent as small as that value. It can be divided out, unless it is 0.
    """
    n, arbitrary = s.shape[-1], _arbitrary_vectors(u, s)
    used = (ds != 0) | du[..., :n].any(axis=-2)
    if np.any(weighty_columns(du[..., :n], arbitrary) | (arbitrary & used & (s == 0))):
        raise DifferentiationError(
            "the result depends on a singular value of 0 with its vectors, or on the longer vector, which is "
            "arbitrary.\nDrop that value and its vectors, or use numpy.linalg.svdvals or pinv."
        )
    drest = du[..., n:]
    if drest.any():
        m = adjoint(u[..., n:]) @ drest
        limit = precision(s) ** 0.5 * np.linalg.norm(drest, axis=(-2, -1), keepdims=True)
        if np.any(np.abs(m - adjoint(m)) > limit):
            raise DifferentiationError(
                "the result depends on the extra columns of a full svd, of which only the span has a derivative.\n"
                "Pass full_matrices=False, or use numpy.linalg.qr with mode='complete'."
            )
    return arbitrary


def _tall_cotangent(u: Array, s: Array, v: Array, du: Array, ds: Array, dv: Array) -> Array:
    n = s.shape[-1]
    arbitrary = checked_vectors(s, materialize(ds, s), u, du)
    rest, du, drest = u[..., n:], du[..., :n], du[..., n:]
    u, v = arbitrary_columns(u[..., :n], arbitrary), arbitrary_columns(v, arbitrary)
    if v.dtype.kind == "c":
        dv = phase_cotangent(v, dv, row_mask(v, 0), (overlaps(u, du) + overlaps(v, dv)).imag)
    mu, mv = strong_matmul(adjoint(u), du), strong_matmul(adjoint(v), dv)
    ku, kv = (mu - adjoint(mu)) / 2, (mv - adjoint(mv)) / 2
    x = mixing_cotangent(ku + kv, differences(s), s, ds, [du, dv]) + mixing_cotangent(
        ku - kv, _sums(s), s, ds, [du, dv]
    )
    da_v = strong_matmul(u, x if isinstance(ds, AbstractZero) else x + diagonal_matrix(ds))
    if not _is_real_basis(u, n):
        outward = du - strong_matmul(u, mu - diagonal_matrix(diagonal_of(ku)))
        if rest.shape[-1]:
            outward = outward - strong_matmul(rest, nan_in_columns(strong_matmul(adjoint(drest), u), arbitrary))
        da_v = da_v + strong_multiply(outward, _reciprocals(s))
    return strong_matmul(da_v, adjoint(v))


def _with_extra_columns(du: Array, u: Array, a: Array, da: Array) -> Array:
    """`du`, with the tangent of the extra columns if they are those of `qr`, as LAPACK's are for a tall enough A."""
    m, n = a.shape[-2:]
    if _is_real_basis(u, n + 1) or not n or m < (17 * n // 9 if u.dtype.kind == "c" else 11 * n // 6):
        return du
    (q, _), (dq, _) = qr_frule((NoTangent(), da), qr_factors, a, "complete")
    same = np.max(np.abs(q - u)[..., n:], axis=(-2, -1), keepdims=True) < precision(u) ** 0.5
    return np.where(same & (np.arange(m) >= n), dq, du)


@frule.register(svd_factors, ArrayLike)
def factors_frule(tangents: Tangents, f: Function, a: Array, full_matrices: bool) -> tuple[Any, Any]:
    y = u, s, vh = f(a, full_matrices)
    da = tangents[1]
    du, ds, dvh = _factors_tangent(u, s, vh, da, aligned=False)
    if u.shape[-1] > s.shape[-1]:
        du = _with_extra_columns(du, u, a, da)
    elif vh.shape[-2] > s.shape[-1]:
        dvh = adjoint(_with_extra_columns(adjoint(dvh), adjoint(vh), adjoint(a), adjoint(da)))
    return y._replace(S=distinct_values(s)), (du, ds, dvh)


@rrule.register(svd_factors, ArrayLike)
def factors_rrule(f: Function, a: Array, full_matrices: bool) -> tuple[Any, Pullback]:
    y = u, s, vh = f(a, full_matrices)
    is_tall, n = a.shape[-2] >= a.shape[-1], s.shape[-1]
    left, s, right = aligned_factors(a, u[..., :n], s, vh[..., :n, :])

    def svd_pullback(dy: Array) -> Tangents:
        du, ds, dvh = dy
        if isinstance(du, AbstractZero) and isinstance(dvh, AbstractZero):
            return NoTangent(), values_cotangent((left, s, right), ds)
        du, dv = materialize(du, u), adjoint(materialize(dvh, vh))
        if is_tall:
            return NoTangent(), _tall_cotangent(u, s, adjoint(vh), du, ds, dv)
        return NoTangent(), adjoint(_tall_cotangent(adjoint(vh), s, u, dv, ds, du))

    return y._replace(S=s), svd_pullback


def _hermitian_svd(a: Array) -> Any:
    """From the eigenvalues, in falling order of magnitude, with their signs da_v into the right vectors."""
    w, v = np.linalg.eigh(a)
    order = np.argsort(np.abs(w), axis=-1)[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, as_row(order), -1)
    negative = np.signbit(w)
    result_type = type(np.linalg.svd(np.ones((1, 1))))  # NumPy doesn't export it
    return result_type(u, np.where(negative, -w, w), adjoint(np.where(as_row(negative), -u, u)))


@composite_rule(np.linalg.svd, ArrayLike)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if not hermitian:
        return svd_factors(a, full_matrices) if compute_uv else np.linalg.svdvals(a)
    return _hermitian_svd(a) if compute_uv else np.sort(np.abs(np.linalg.eigvalsh(a)))[..., ::-1]
