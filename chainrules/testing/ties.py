"""At a tie, each entry's share may be anything between its two slopes. But the shares must have the right sum.

Equal entries that move together stay tied, so along that direction the function has one derivative.
"""

from __future__ import annotations

import numpy as np

from ..blackbox.differences import careful_slope
from .cells import Claim
from .comparison import Reference
from .reporting import CheckError
from .space import largest, weights

_SPLITS = 8


class Ties:
    """The slopes of the outputs that have a corner, as the inputs of equal size move together."""

    def __init__(self, reference: Reference, rows: np.ndarray, direction: np.ndarray) -> None:
        self.reference, self.direction = reference, direction
        point, centre, eps = reference.inputs.point, reference.outputs.point[rows], reference.eps[rows]
        slope = careful_slope(
            lambda t: reference.function(point + t * direction)[rows], centre, eps, 1.0, 2 * reference.inputs.eps.max()
        )
        smooth = ~slope.kinked & ~slope.singular & np.isfinite(slope.error)
        self.rows, self.value, self.error = rows[smooth], slope.value[smooth], slope.error[smooth]

    def check(self, claim: Claim) -> None:
        if self._disagreement(claim, np.arange(len(self.rows))) is None:
            return
        for k in np.flatnonzero(self._interact()):
            if (found := self._disagreement(claim, np.array([k]))) is not None:
                inputs, moved = self.reference.inputs, np.flatnonzero(self.direction)
                unit = np.abs(self.direction).max()
                names = ", ".join(map(inputs.label, moved[:4])) + (", ..." if len(moved) > 4 else "")
                raise CheckError(
                    f"{claim.source} is wrong at a tie. When the equal entries ({names}) move together, it gives "
                    f"{self.reference.outputs.label(self.rows[k])} a slope of {found / unit:.6g}, not "
                    f"{self.value[k] / unit:.6g}.\nLikely cause: the shares of the tied entries don't add up to 1. "
                    "Divide by their number, or give all to one of them."
                )

    def _disagreement(self, claim: Claim, which: np.ndarray) -> float | None:
        """The claim's slope, if it is wrong. Several outputs are judged by a random sum."""
        if not len(which):
            return None
        seed, rows = np.zeros(self.reference.outputs.size), self.rows[which]
        seed[rows] = weights(self.reference.rng, len(rows)) if len(rows) > 1 else 1
        if claim.reverse:
            terms = (claim.apply(seed) * self.direction)[self.direction != 0]
        else:
            terms = (claim.apply(self.direction) * seed)[rows]
        size = max(np.linalg.norm(terms), np.linalg.norm(self.value[which]))
        allowed = np.linalg.norm(self.error[which]) + 10 * claim.rtol * size + claim.atol * np.abs(self.direction).sum()
        allowed += 32 * claim.eps * self.reference.height
        return float(terms.sum()) if abs(terms.sum() - seed[rows] @ self.value[which]) > allowed else None

    def _interact(self) -> np.ndarray:
        """The outputs in which the entries compete. Corners that lie apart may cancel, and each has a free slope."""
        reference, found = self.reference, np.zeros(len(self.rows), bool)
        step = reference.inputs.eps.max() ** 0.4 * self.direction

        def rise(move: np.ndarray) -> np.ndarray:
            return (reference.function(reference.inputs.point + move) - reference.outputs.point)[self.rows]

        whole = rise(step)
        for _ in range(_SPLITS):
            part = step * (reference.rng.random(step.size) < 0.5)
            rises = np.array([rise(part), rise(step - part), -whole])
            found |= np.abs(rises.sum(axis=0)) > 0.05 * np.abs(rises).max(axis=0)
        return found


def find_ties(reference: Reference) -> Ties | None:
    """The ties at the point, once `reference` has been through a check and so knows the corners."""
    rows, point = np.flatnonzero(reference.kinked), reference.inputs.point
    if not len(rows):
        return None
    sizes, group, counts = np.unique(np.abs(point), return_inverse=True, return_counts=True)
    tied = (counts > 1) & np.isfinite(sizes)
    if not tied.any():
        return None
    speeds = np.abs(weights(reference.rng, len(sizes))) * np.where(sizes, sizes, min(largest(point), 1) or 1)
    direction = np.where(tied, speeds, 0)[group] * np.where(point < 0, -1, 1)
    return Ties(reference, rows, reference.inputs.project(direction))
