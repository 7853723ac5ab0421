"""Repeated eigenvalues and singular values.

To first order, a change of the matrix mixes vector i into vector j by x[i, j] / (w[j] - w[i]), where x is that change
in the basis of the vectors, and w holds the values. Where the gap w[j] - w[i] is 0, a pullback meets three cases:

- The result doesn't use those vectors, or uses only their span and no value. Then the limit is 0.
- The result is a function of the matrix, V f(w) V*. The limit holds f', which the cotangents don't reveal. It raises.
- The result depends on one of the vectors alone. Then there is no derivative, and it raises.

A pushforward can't know what will be used, and gives NaN for the vectors concerned.

Two tests for equality serve here. Values are *tied* if they agree to rounding error in their own size: they then share
their derivatives equally. They are *repeated* if they agree to rounding error in the largest value: their vectors are
then arbitrary. So 1e-20 and 3e-20 beside 1 are repeated, but not tied.

The gradient of a symmetric function of the values, V diag(dw) V*, uses the vectors but doesn't depend on their choice.
To differentiate it again at a tie, forward mode *aligns* them: it picks the vectors that the tangent doesn't mix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import AbstractZero, DifferentiationError, ignore_derivatives, primitive, scalar_rule, strong_multiply
from ..aliases import Array
from ..exact_value import is_traced, untraced, with_value
from ..products import conj, strong_matmul


def precision(x: Array) -> Any:
    """The machine epsilon of an array's dtype."""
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


def nan_in_columns(x: Array, marked: Array) -> Array:
    """`x` with NaN in the `marked` columns, but for its strong zeros."""
    return strong_multiply(x, as_row(np.where(marked, np.nan, 1).astype(precision(x).dtype)))


def arbitrary_columns(v: Array, marked: Array) -> Array:
    """`v`, whose `marked` columns were picked by rounding. A formula may use them, but then has no derivative."""
    return with_value(nan_in_columns(v, marked), ignore_derivatives(v)) if is_traced(v) else v


@untraced
def weighty_columns(dv: Array, marked: Array) -> Array:
    """Which of the `marked` columns of a cotangent are more than rounding error beside the largest of all."""
    if not marked.any():
        return marked.copy()
    sizes = np.abs(dv).max(axis=-2)
    return marked & (sizes > precision(dv) ** 0.75 * sizes.max(axis=-1, keepdims=True))


@untraced
def tie_weights(w: Array) -> Array:
    """The symmetric matrix that averages over each set of tied values."""
    tied = np.abs(differences(w)) <= precision(w) ** 0.75 * np.minimum(as_row(np.abs(w)), np.abs(w)[..., None])
    counts = np.maximum(tied.sum(axis=-1), 1)
    weights = tied / np.maximum(as_row(counts), counts[..., None])
    return (weights + diagonal_matrix(1 - weights.sum(axis=-1))).astype(precision(w).dtype)


def average_ties(dw: Array, w: Array) -> Array:
    return strong_matmul(tie_weights(w), dw[..., None])[..., 0]


def with_shared_value(dw: Array, shared: Array) -> Array:
    """The cotangent `shared`, with the derivatives of `dw`: as tied values move apart, so do their cotangents."""
    return with_value(dw, ignore_derivatives(shared))


@untraced
def aligning_rotation(x: Array, w: Array) -> Array:
    """The unitary matrix that rotates the vectors of tied values so that their block of a Hermitian `x` is diagonal."""
    rotation = diagonal_matrix(np.ones(w.shape, x.dtype))
    tied = tie_weights(w) != 0
    for index in map(tuple, np.argwhere(tied.sum(axis=(-2, -1)) > w.shape[-1])):
        for run in np.split(np.arange(w.shape[-1]), np.flatnonzero(~np.diagonal(tied[index], 1)) + 1):
            block = np.ix_(run, run)
            if len(run) > 1 and np.isfinite(x[index][block]).all():
                rotation[index][block] = np.linalg.eigh(x[index][block])[1]
    return rotation


@untraced
def require_no_ties(w: Array) -> Array:
    """An array of True, or an error. Callers use the result, so that `compile` keeps the check."""
    if np.count_nonzero(tie_weights(w)) > w.size:
        raise DifferentiationError(
            "at a repeated eigenvalue or singular value, second derivatives need forward mode over reverse mode.\n"
            "Use chainrules.hvp, chainrules.hessian, or jvp of the gradient."
        )
    return np.ones(w.shape, bool)


@primitive
def distinct_values(w: Array) -> Array:
    """The values `w`, as a forward rule returns them: an outer differentiation refuses them at a tie.

    A shared tangent hides how tied values split, and second derivatives depend on that.
    """
    return w.copy()


scalar_rule(distinct_values, lambda y, w: require_no_ties(w))


def unaligned_cotangent(dw: Array, w: Array, dv: Array) -> Array:
    """`dw`, unless aligned vectors are used at a tie: a pullback has no tangent to align them to."""
    if isinstance(dw, AbstractZero) or isinstance(dv, AbstractZero):
        return dw
    return np.where(require_no_ties(w), dw, np.nan)


@untraced
def gap_mask(gaps: Array, w: Array) -> Array:
    """Which gaps between the values `w` to divide by: 0 on the diagonal, NaN for repeated values, and 1 elsewhere."""
    mask = np.where(np.abs(gaps) <= precision(w) ** 0.75 * _largest(w), np.nan, 1)
    return np.where(np.eye(w.shape[-1], dtype=bool), 0, mask).astype(precision(w).dtype)


@untraced
def cotangent_gap_mask(gaps: Array, w: Array, dmixing: Array, dw: Array | None, *dvectors: Array) -> Array:
    """`gap_mask`, with each NaN settled by the cotangents, or an error. `dw` is None if the values are unused."""
    mask = gap_mask(gaps, w)
    repeated = np.isnan(mask)
    if not repeated.any():
        return mask
    eps = precision(w)
    lengths = sum(np.linalg.norm(dv, axis=-2) for dv in dvectors)
    scale = as_row(lengths) + lengths[..., None]  # type: ignore[index]
    if dw is None:  # only the span is used if mixing the two vectors changes nothing
        harmless = np.abs(dmixing) <= eps**0.5 * scale
        mask[repeated & (scale > 0)] = 0
    else:
        # dmixing has a rounding error of eps * scale. A small gap may still be divided by, if the values are distinct,
        # are more than rounding error, and have cotangents that dwarf that error over the gap.
        resolved = eps**0.75 * scale < np.abs(gaps) * _largest(dw)
        resolved &= (tie_weights(w) == 0) & (np.abs(as_row(w)) > eps**0.75 * _largest(w))
        mask[repeated & resolved] = 1
        harmless = resolved | ((scale == 0) & (np.abs(differences(dw)) <= eps**0.5 * _largest(dw)))
    if np.any(repeated & ~harmless):
        raise DifferentiationError(
            "the result depends on the vectors of a repeated eigenvalue or singular value, which have no derivative.\n"
            "Use only the values, only the span of those vectors, or only other vectors. For a function of a matrix, "
            "use solve, matrix_power or chainrules.scipy.linalg (expm, logm, sqrtm), or separate the values."
        )
    return mask


def over_gaps(x: Array, mask: Array, gaps: Array) -> Array:
    """x / gaps where `mask` is 1, and elsewhere x * mask, with strong zeros."""
    return strong_multiply(x, mask / np.where(mask == 1, gaps, 1))


def mixing_tangent(x: Array, w: Array, *, aligned: bool = False) -> Array:
    """x[i, j] / (w[j] - w[i]). Unless `aligned`, the columns of a repeated value that `x` splits are NaN."""
    gaps = differences(w)
    mask = gap_mask(gaps, w)
    if aligned:
        mask = np.where(tie_weights(w) != 0, 0, mask)
    nan_if_repeated = 0 * mask
    splits = strong_multiply(x, nan_if_repeated) + strong_multiply(differences(diagonal_of(x)), nan_if_repeated)
    return over_gaps(x, mask, gaps) + np.sum(splits, axis=-2, keepdims=True)


def mixing_cotangent(dmixing: Array, gaps: Array, w: Array, dw: Array, dvectors: Sequence[Array]) -> Array:
    """dmixing / gaps, with the limit where a gap is 0, or an error if that can't be known."""
    mask = cotangent_gap_mask(gaps, w, dmixing, None if isinstance(dw, AbstractZero) else dw, *dvectors)
    return over_gaps(dmixing, mask, gaps)
