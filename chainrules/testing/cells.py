"""One level of a comparison: the Jacobian cut into cells, with what the rule and the differences say of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..blackbox.differences import Slope, careful_slope, rough_slopes
from .probes import Entries, Probes, partition

if TYPE_CHECKING:
    from .comparison import Reference

_EPS = float(np.finfo(float).eps)


@dataclass
class Claim:
    """A linear map on coordinates that is said to be the Jacobian or, if `reverse`, its transpose."""

    source: str
    apply: Callable[[np.ndarray], np.ndarray]
    reverse: bool
    rtol: float
    atol: float = 0.0
    # The precision that the map is computed in.
    eps: float = _EPS
    # A share of the Jacobian's largest entry that any entry may be off by.
    slack: float = 0.0


class Mismatch(NamedTuple):
    """A wrong entry of the Jacobian: that of the output coordinate `row` by the input coordinate `column`."""

    column: int
    row: int
    got: float
    expected: float
    tolerance: float
    kinked: bool


class Sample:
    """The slopes of every output along some groups of inputs: rough at first, careful on request."""

    def __init__(self, reference: Reference, groups: Sequence[np.ndarray]) -> None:
        self._reference = reference
        self.columns = Probes(reference.inputs, groups, True, reference.rng)
        curves = [self._curve(k) for k in range(len(groups))]
        self.slope = rough_slopes(curves, reference.outputs.point, reference.eps, reference.cheap)
        self._cheap = np.full(len(groups), reference.cheap)
        self._careful = np.zeros(self.slope.value.shape, bool) | ~reference.defined

    def _curve(self, k: int, rows: np.ndarray | slice = slice(None)) -> Callable[[float], np.ndarray]:
        function, point, direction = self._reference.function, self._reference.inputs.point, self.columns[k]
        return lambda t: function(point + t * direction)[rows]

    def sharpen(self, k: int) -> None:
        """Replace cheap slopes with ordinary rough ones where those are better, which may spare the careful ones."""
        if not self._cheap[k]:
            return
        self._cheap[k] = False
        slope = rough_slopes([self._curve(k)], self._reference.outputs.point, self._reference.eps)
        better = ~self._careful[k] & (slope.error[0] < self.slope.error[k])
        for whole, part in zip(self.slope, slope):
            whole[k, better] = part[0, better]

    def refine(self, k: int, rows: np.ndarray) -> None:
        rows = rows[~self._careful[k, rows]]
        if not len(rows):
            return
        reference, entries = self._reference, self.columns.groups[k]
        inputs = reference.inputs
        scale, magnitude = inputs.scale[entries], inputs.magnitude[entries]
        largest = min(max(1.0, 1 / scale.max()), 1e300)
        smallest = 2 * inputs.eps[entries].max() * np.where(magnitude > 0, magnitude / scale, 1e-3).min()
        if len(entries) > 1:
            smallest = max(smallest, 1e-20)
        slope = careful_slope(
            self._curve(k, rows), reference.outputs.point[rows], reference.eps[rows], largest, max(smallest, 1e-320)
        )
        for whole, part in zip(self.slope, slope):
            whole[k, rows] = part
        self._careful[k, rows] = True

    def entry(self, k: int) -> float:
        """The weight of a one-entry probe."""
        return float(self.columns[k][self.columns.groups[k][0]])


class Cells:
    """What a claim and the differences say about each pair of an input group (axis 0) and an output group (axis 1).

    Attributes:
        got, expected, tolerance: for each cell, the claim's number, the differences', and how far apart they may be.
        sharp: for each cell, whether the differences are precise enough to decide it.
        resolved: for each input group, whether the differences say anything about it.
        top: the largest slope measured so far, here or in the cells that these were split from.
    """

    def __init__(self, reference: Reference, claim: Claim, sample: Sample, rows: np.ndarray, top: float) -> None:
        self._reference, self._claim, self._sample, self.top = reference, claim, sample, top
        columns, outputs = sample.columns, reference.outputs
        self.rows: Probes | Entries
        if claim.reverse:
            rows = rows[reference.defined[rows]] if reference.defined[rows].any() else rows
            noise = (sample.slope.error + claim.rtol * np.abs(sample.slope.value))[:, rows].max(axis=0)
            probes = self.rows = Probes(outputs, partition(rows, noise, max(reference.groups, 4)), False, reference.rng)
            gradients = np.array([claim.apply(probes[r]) for r in range(len(probes))])
            self.got = columns.dot(gradients).T
            self._terms = np.nan_to_num(columns.spread(gradients).T, posinf=0)
        else:
            self.rows = Entries(outputs.size)
            self.got = np.array([claim.apply(columns[k]) for k in range(len(columns))])
            self._terms = np.zeros(())
        self._defined = ~self.rows.any(~reference.defined[None])[0]
        self._judge()

    def refine(self) -> None:
        """Take careful differences wherever the rough ones disagree with the claim, or say too little."""
        if self._reference.cheap and not self._settled.all():
            for k in np.flatnonzero(~self._settled.all(axis=1)).tolist():
                self._sample.sharpen(k)
            self._judge()
        doubtful = ~self._settled
        for k in np.flatnonzero(doubtful.any(axis=1)).tolist():
            marked = np.flatnonzero(doubtful[k])
            rows = np.concatenate([self.rows.support(r) for r in marked.tolist()]) if self._claim.reverse else marked
            self._sample.refine(k, rows)
        if doubtful.any():
            self._judge()

    def _judge(self) -> None:
        reference, claim, rows, got = self._reference, self._claim, self.rows, self.got
        slope: Slope = self._sample.slope
        expected = self.expected = rows.dot(slope.value)
        error = rows.spread(slope.error)
        self._kinked = rows.any(slope.kinked)
        clear = self._clear = error < np.abs(expected) / 10
        size = np.where(clear, rows.spread(slope.value), 0)
        self.top = max(self.top, float(size.max()))
        # A rule's rounding is relative to the terms that cancel in it. Next to a nonzero entry, those are taken to be
        # as large as the others in both its row and its column; next to a zero, as large as anything in sight.
        neighbours = np.minimum(size.max(axis=0), size.max(axis=1, keepdims=True))
        rounding = 32 * claim.eps * max(self.top or 1.0, reference.height, reference.least_scale) * rows.norms
        allowance = (
            claim.rtol * np.maximum(np.abs(expected), np.maximum(size, self._terms))
            + claim.atol * np.outer(self._sample.columns.norms, rows.norms)
            + np.where(clear & (claim.slack == 0), min(1000 * claim.eps, 1e-2) * neighbours, rounding)
            + claim.slack * self.top
        )
        self.tolerance = error + allowance
        self.off = np.abs(got - expected)

        finite = np.isfinite(got)
        agrees = (self.off <= self.tolerance) | (rows.any(slope.stepped) & (got == 0))
        self._wrong = self._defined & ~np.where(finite, agrees, self._may_be_infinite(slope, error))

        precision = max(2 * claim.rtol, min(1e4 * float(reference.eps.max()), 1e-2))
        self.sharp = error <= precision * np.maximum(size, neighbours / 100) + claim.slack * self.top
        # A zero is known well enough if the slope is small for a step of 1, too, and the claim is only rounding.
        small = precision * np.outer(np.minimum(self._sample.columns.norms, 1), rows.norms)
        nil = (np.abs(got) <= 32 * claim.eps * self.top) & (error <= small / 10)
        self._settled = ~self._defined | (finite & agrees & (self.sharp | nil))

        zero = finite & ((error <= small) | ((got == 0) & (expected == 0) & (error < np.inf)))
        telling = self._defined & finite & (clear | self._kinked)
        self.resolved = telling.any(axis=1) | ((zero | ~self._defined).all(axis=1) & self._defined.any())

    def _may_be_infinite(self, slope: Slope, error: np.ndarray) -> np.ndarray:
        """Where an infinite or NaN answer is fair: at a singular entry, or in a sum that has one times 0 as a term."""
        if np.isfinite(self.got).all():
            return np.zeros((), bool)
        singular = self.rows.any(slope.singular) | np.isinf(error)
        if self._claim.reverse:
            return singular | (singular | ~self._defined).any(axis=1, keepdims=True) | self._singular_elsewhere()
        poisoned = singular.any(axis=0) | ~np.isfinite(self._reference.inputs.point).all()
        return singular | (poisoned & (self.expected == 0))

    def _singular_elsewhere(self) -> np.ndarray:
        """For each input group, whether any output at all, examined here or not, is singular in it."""
        sample, defined = self._sample, self._reference.defined
        for k in np.flatnonzero(~np.isfinite(self.got).all(axis=1)).tolist():
            sample.refine(k, np.flatnonzero(~(sample.slope.error[k] <= 1e-3 * np.abs(sample.slope.value[k]))))
        return (sample.slope.singular | np.isinf(sample.slope.error) | ~defined).any(axis=1, keepdims=True)

    def suspects(self) -> list[tuple[int, int]]:
        """The worst cell of each input group that has a wrong one, and in reverse mode the next few; worst first."""
        if not self._wrong.any():
            return []
        badness = np.where(self._wrong, np.nan_to_num(self.off / self.tolerance, nan=np.inf), 0)
        worst = np.argsort(-badness, axis=1, kind="stable")[:, : 3 if self._claim.reverse else 1]
        cells = [(k, int(r)) for k in range(len(worst)) for r in worst[k] if self._wrong[k, r]]
        return sorted(cells, key=lambda cell: -badness[cell])

    def swamped(self) -> np.ndarray:
        """The input groups in which one large or singular entry may hide the others."""
        if self._claim.reverse:  # its groups were formed by the size of the claim, so a large entry is apart already
            return np.flatnonzero(~self.resolved)
        finest = np.where(self._clear, self.tolerance, np.inf).min(axis=0)
        return np.flatnonzero(~self.resolved | (self._clear & (self.tolerance > 1e4 * finest)).any(axis=1))

    def mismatch(self, k: int, r: int) -> Mismatch | None:
        """The fault in a cell of one input and one output, if careful differences confirm it."""
        self._sample.refine(k, self.rows.support(r))
        self._judge()
        if not self._wrong[k, r]:
            return None
        column, row = int(self._sample.columns.groups[k][0]), int(self.rows.groups[r][0])
        weight = self._sample.entry(k) * (self.rows[r][row] if isinstance(self.rows, Probes) else 1) or 1.0
        got, expected, tolerance = (float(cell[k, r]) / weight for cell in (self.got, self.expected, self.tolerance))
        return Mismatch(column, row, got + 0.0, expected + 0.0, abs(tolerance), bool(self._kinked[k, r]))
