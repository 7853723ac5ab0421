"""What eigenvalue and singular value decompositions share: repeated values, and the phases of complex vectors.

Vectors i and j turn into each other at a rate that has the gap between their values as its denominator. At a repeated
value that is 0 / 0. The limit is 0 if the result doesn't use those vectors, or uses only their span and no value.
For a function of the matrix, V f(w) V*, the limit holds f', which no cotangent reveals: the sum of a function of the
values and a function of the span gives the same cotangents, and has another gradient. So a pullback raises there. A
pushforward can't know what will be used, and gives NaN for the vectors concerned.

Where a rule uses vectors only for its own ends, it may choose them to suit the tangent: see `aligning_rotation`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import (
    AbstractZero,
    DifferentiationError,
    ignore_derivatives,
    non_differentiable,
    primitive,
    strong_multiply,
)
from ..aliases import Array
from ..exact_value import with_value
from ..products import conj, strong_matmul


def precision(x: Array) -> Any:
    return np.finfo(x.dtype).eps


def diagonal_of(x: Array) -> Array:
    return np.diagonal(x, axis1=-2, axis2=-1)


def diagonal_matrix(x: Array) -> Array:
    return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None, :], 0)


def as_row(x: Array) -> Array:
    """A number for each column, shaped to broadcast against a stack of matrices."""
    return x[..., None, :]


def differences(w: Array) -> Array:
    """w[j] - w[i], at row i and column j."""
    return as_row(w) - w[..., None]


def overlaps(v: Array, dv: Array) -> Array:
    """The inner product of each column of `v` with the same column of `dv`."""
    return np.sum(strong_multiply(conj(v), dv), axis=-2)


def _largest(x: Array) -> Array:
    return np.abs(x).max(axis=-1, initial=0)[..., None, None]


@primitive
def tie_weights(w: Array) -> Array:
    """The symmetric matrix that averages over each set of values that are equal to within rounding."""
    tied = np.abs(differences(w)) <= precision(w) ** 0.75 * np.minimum(as_row(np.abs(w)), np.abs(w)[..., None])
    counts = np.maximum(tied.sum(axis=-1), 1)
    weights = tied / np.maximum(as_row(counts), counts[..., None])
    return (weights + diagonal_matrix(1 - weights.sum(axis=-1))).astype(precision(w).dtype)


def share_ties(dw: Array, w: Array) -> Array:
    return strong_matmul(tie_weights(w), dw[..., None])[..., 0]


def share_value(dw: Array, shared: Array) -> Array:
    """`shared`, with the derivatives of `dw`: as tied values split, so do their cotangents."""
    return with_value(ignore_derivatives(shared), dw)


@primitive
def aligning_rotation(x: Array, w: Array) -> Array:
    """The unitary matrix that mixes the vectors of tied values so that their block of the Hermitian `x` is diagonal.

    Along the tangent `x`, the vectors so chosen split without turning into each other. That gives the exact derivative
    of anything that doesn't depend on the choice, such as the gradient of a symmetric function of the values.
    """
    rotation = diagonal_matrix(np.ones(w.shape, x.dtype))
    tied = tie_weights(w) != 0
    for index in map(tuple, np.argwhere(tied.sum(axis=(-2, -1)) > w.shape[-1])):
        for run in np.split(np.arange(w.shape[-1]), np.flatnonzero(~np.diagonal(tied[index], 1)) + 1):
            block = np.ix_(run, run)
            if len(run) > 1 and np.isfinite(x[index][block]).all():
                rotation[index][block] = np.linalg.eigh(x[index][block])[1]
    return rotation


@primitive
def untied(w: Array) -> Array:
    """All True, once it is clear that no values are tied."""
    if np.count_nonzero(tie_weights(w)) > w.size:
        raise DifferentiationError(
            "reverse mode can't differentiate this gradient at a repeated eigenvalue or singular value.\n"
            "Use chainrules.hvp, or jvp of the gradient."
        )
    return np.ones(w.shape, bool)


def unaligned_cotangent(dw: Array, w: Array, dv: Array) -> Array:
    """`dw`, for vectors that were to be aligned. A pullback has no tangent to align them to, so it refuses ties."""
    return dw if isinstance(dw, AbstractZero) or isinstance(dv, AbstractZero) else np.where(untied(w), dw, np.nan)


@primitive
def forward_numerators(gaps: Array, w: Array) -> Array:
    """What to divide by the gaps between the values `w`: 0 on the diagonal, NaN for a repeated value, and else 1."""
    numerators = np.where(np.abs(gaps) <= precision(w) ** 0.75 * _largest(w), np.nan, 1)
    return np.where(np.eye(w.shape[-1], dtype=bool), 0, numerators).astype(precision(w).dtype)


@primitive
def reverse_numerators(gaps: Array, w: Array, turn: Array, dw: Array | None, *dvectors: Array) -> Array:
    """As `forward_numerators`, knowing the cotangents: of the turns, the values (None if unused) and the vectors."""
    numerators = forward_numerators(gaps, w)
    repeated = np.isnan(numerators)
    if not repeated.any():
        return numerators
    eps = precision(w)
    lengths = sum(np.linalg.norm(dv, axis=-2) for dv in dvectors)
    use = as_row(lengths) + lengths[..., None]  # type: ignore[index]
    if dw is None:
        harmless = np.abs(turn) <= eps**0.5 * use
        numerators[repeated & (use > 0)] = 0
    else:
        # The turn has a rounding error of eps * use. Divide by a small gap if the gradient dwarfs that quotient.
        # That takes values which are themselves distinct, and more than rounding error.
        resolved = eps**0.75 * use < np.abs(gaps) * _largest(dw)
        resolved &= (tie_weights(w) == 0) & (np.abs(as_row(w)) > eps**0.75 * _largest(w))
        numerators[repeated & resolved] = 1
        harmless = resolved | ((use == 0) & (np.abs(differences(dw)) <= eps**0.5 * _largest(dw)))
    if np.any(repeated & ~harmless):
        raise DifferentiationError(
            "the result depends on the vectors of a repeated eigenvalue or singular value, which have no derivative.\n"
            "Use only the values, only the span of those vectors, or only other vectors. For a function of a matrix, "
            "use solve, matrix_power or chainrules.scipy.linalg (expm, logm, sqrtm), or separate the values."
        )
    return numerators


def over_gaps(turn: Array, numerators: Array, gaps: Array) -> Array:
    return strong_multiply(turn, numerators / np.where(numerators == 1, gaps, 1))


def turn_tangent(x: Array, w: Array, *, aligned: bool = False) -> Array:
    """x[i, j] / (w[j] - w[i]), with columns of NaN for a repeated value that `x` splits, unless they are `aligned`."""
    gaps = differences(w)
    numerators = forward_numerators(gaps, w)
    if aligned:
        numerators = np.where(tie_weights(w) != 0, 0, numerators)
    nan_if_repeated = 0 * numerators
    splits = strong_multiply(x, nan_if_repeated) + strong_multiply(differences(diagonal_of(x)), nan_if_repeated)
    return over_gaps(x, numerators, gaps) + np.sum(splits, axis=-2, keepdims=True)


def turn_cotangent(turn: Array, gaps: Array, w: Array, dw: Array, dvectors: Sequence[Array]) -> Array:
    """turn / gaps, with the limit where a gap is 0, or an error if that can't be known."""
    numerators = reverse_numerators(gaps, w, turn, None if isinstance(dw, AbstractZero) else dw, *dvectors)
    return over_gaps(turn, numerators, gaps)


def _anchor_reciprocals(v: Array, anchors: Array) -> Array:
    """1 / the entry of each column that LAPACK keeps real, which `anchors` marks. 0 if that entry fixes no phase."""
    entries = np.sum(np.where(anchors, v, 0), axis=-2)
    fixed = (np.abs(entries.real) > precision(v) ** 0.5) & (np.abs(entries.imag) < precision(v) ** 0.75)
    return np.where(fixed, 1 / np.where(fixed, entries.real, 1), 0)


def phase_tangent(v: Array, dv: Array, anchors: Array) -> Array:
    """The imaginary row t for which dv + v t keeps the anchors real."""
    drift = np.sum(np.where(anchors, dv.imag, 0), axis=-2)
    return as_row(-1j * strong_multiply(drift, _anchor_reciprocals(v, anchors)))


@primitive
def usable_anchors(anchors: Array, fixed: Array, twist: Array, dv: Array) -> Array:
    """`anchors`, once it is clear that the result doesn't depend on a phase that nothing fixes."""
    if np.any(~fixed & (np.abs(twist) > precision(dv) ** 0.5 * np.linalg.norm(dv, axis=-2))):
        raise DifferentiationError(
            "the result depends on the phase of a complex eigenvector or singular vector, which is arbitrary here.\n"
            "Use the vector in a way that cancels its phase, such as abs(v) or outer(v, v.conj())."
        )
    return anchors.copy()


def phase_cotangent(v: Array, dv: Array, anchors: Array, twist: Array) -> Array:
    """The cotangent `dv`, plus the adjoint of `phase_tangent` applied to `twist`, the cotangent of the phases."""
    reciprocals = _anchor_reciprocals(v, anchors)
    anchors = usable_anchors(anchors, reciprocals != 0, twist, dv)
    return dv + np.where(anchors, as_row(-1j * strong_multiply(twist, reciprocals)), 0)


def row_mask(v: Array, row: int) -> Array:
    """Marks one row of `v`, counted from either end."""
    rows = np.arange(v.shape[-2])
    return ((rows == row) | (rows - len(rows) == row))[:, None]


for _function in (tie_weights, aligning_rotation, untied, forward_numerators, reverse_numerators, usable_anchors):
    non_differentiable(_function)
