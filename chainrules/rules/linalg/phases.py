"""The phases of complex eigenvectors and singular vectors.

Any phase would do, and LAPACK picks the one that makes a certain entry of each vector real: its *anchor*. To match
NumPy's result, a tangent gains the change of phase that keeps the anchors real. `anchors` is a mask that marks them.
"""

from __future__ import annotations

import numpy as np

from ...core import DifferentiationError, ignore_derivatives, strong_multiply
from ..aliases import Array
from ..exact_value import untraced
from .spectra import as_row, precision


def row_mask(v: Array, row: int) -> Array:
    """Anchors that all lie in one row of `v`, counted from either end."""
    rows = np.arange(v.shape[-2])
    return ((rows == row) | (rows - len(rows) == row))[:, None]


def _anchor_reciprocals(v: Array, anchors: Array, least: float, otherwise: float) -> Array:
    """1 / the anchor of each column, or `otherwise` if it fixes no phase because it is nearly 0 or not real."""
    entries = np.sum(np.where(anchors, v, 0), axis=-2)
    plain = ignore_derivatives(entries)
    fixed = (np.abs(plain.real) > least) & (np.abs(plain.imag) < precision(v) ** 0.75)
    return np.where(fixed, 1 / np.where(fixed, entries.real, 1), otherwise)


def phase_tangent(v: Array, dv: Array, anchors: Array) -> Array:
    """The imaginary row t for which the tangent dv + v t keeps the anchors real.

    It can't refuse by what is used, as a pullback does, so it follows an anchor down to the size of rounding error.
    Below that the phase is arbitrary, and t is NaN. If an anchor is exactly 0, the matrix falls into blocks, and the
    nearest entry of the vector's block takes over.
    """
    rows = np.arange(v.shape[-2])[:, None]
    distance = np.where(v == 0, len(rows), np.abs(rows - np.sum(rows * anchors, axis=-2, keepdims=True)))
    anchors = distance == np.min(distance, axis=-2, keepdims=True, initial=len(rows))
    drift = np.sum(np.where(anchors, dv.imag, 0), axis=-2)
    return as_row(-1j * strong_multiply(drift, _anchor_reciprocals(v, anchors, precision(v) ** 0.75, np.nan)))


@untraced
def checked_anchors(anchors: Array, fixed: Array, dphases: Array, dv: Array) -> Array:
    """`anchors`, or an error if the result depends on a phase that is not `fixed`."""
    if np.any(~fixed & (np.abs(dphases) > precision(dv) ** 0.5 * np.linalg.norm(dv, axis=-2))):
        raise DifferentiationError(
            "the result depends on the phase of a complex eigenvector or singular vector, which is arbitrary here.\n"
            "Use the vector in a way that cancels its phase, such as abs(v) or outer(v, v.conj())."
        )
    return anchors.copy()


def phase_cotangent(v: Array, dv: Array, anchors: Array, dphases: Array) -> Array:
    """The cotangent `dv`, plus the adjoint of `phase_tangent` applied to the cotangent of the phases."""
    reciprocals = _anchor_reciprocals(v, anchors, precision(v) ** 0.5, 0)
    anchors = checked_anchors(anchors, reciprocals != 0, dphases, dv)
    return dv + np.where(anchors, as_row(-1j * strong_multiply(dphases, reciprocals)), 0)
