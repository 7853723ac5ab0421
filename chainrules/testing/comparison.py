"""Compare a claimed derivative with finite differences, and narrow any disagreement down to one entry.

The Jacobian is cut into cells by groups of inputs and groups of outputs. Rough differences can accept a cell. Only
careful ones can reject it, and only once it has been split down to one input and one output.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .cells import Cells, Claim, Mismatch, Sample
from .probes import Probes, partition
from .space import Space, largest, weights

FEW_GROUPS = 2
_SPLIT = 4
_ROUNDINGS = 6
_MOST_SPLITS = 80
_MOST_SPLITS_FOR_PRECISION = 12


@dataclass
class Verdict:
    """The first entry found wrong, if any. `resolved` marks the inputs whose differences could have shown one."""

    resolved: np.ndarray
    mismatch: Mismatch | None = None
    splits: int = field(default=0, repr=False)


class Reference:
    """Finite differences of `function`, which maps the coordinates of `inputs` to those of `outputs`.

    Each leaf is first cut into about `groups` groups. `cheap` is passed to `rough_slopes`, and `least_scale` is the
    least size that the rounding of a claim is taken to be relative to.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        inputs: Space,
        outputs: Space,
        groups: int,
        rng: np.random.Generator,
        cheap: bool,
        least_scale: float,
    ) -> None:
        self.function, self.inputs, self.outputs, self.rng = function, inputs, outputs, rng
        self.groups, self.cheap, self.least_scale = groups, cheap, least_scale
        self.eps = np.maximum(outputs.eps, inputs.eps.max())
        self.defined = np.isfinite(outputs.point)
        self.height = largest(outputs.point)
        self._first: Sample | None = None
        self.flat = True
        """Whether no slope so far has stood out from its error."""

    def check(self, claim: Claim) -> Verdict:
        """Compare `claim` with the differences, which later claims share."""
        sizes = self._column_sizes(claim) if self._first is None or claim.reverse else self.inputs.scale
        if self._first is None:
            leaves = [np.arange(leaf.span.start, leaf.span.stop) for leaf in self.inputs.leaves if leaf.size]
            self._first = Sample(self, [g for leaf in leaves for g in partition(leaf, sizes[leaf], self.groups)])
        verdict = Verdict(np.zeros(self.inputs.size, bool))
        self._examine(claim, self._first, np.arange(self.outputs.size), sizes, verdict, top=0.0)
        return verdict

    @property
    def kinked(self) -> np.ndarray:
        """The outputs in which a check has found a corner."""
        assert self._first is not None
        return np.any(self._first.slope.kinked, axis=0)

    def _column_sizes(self, claim: Claim) -> np.ndarray:
        """How much each input matters, going by the claim itself where that is cheap."""
        inputs = self.inputs
        if all(leaf.size <= self.groups for leaf in inputs.leaves):
            return inputs.scale
        if not claim.reverse:
            # One pushforward an entry: worth it only where many entries meet in few outputs, and can hide each other.
            if self.groups == FEW_GROUPS or not 16 * self.outputs.size <= inputs.size <= 1024:
                return inputs.scale
            entries = Probes(inputs, list(np.arange(inputs.size)[:, None]), True, self.rng)
            return np.array([np.abs(claim.apply(entries[k])).max() for k in range(inputs.size)])
        everything = Probes(self.outputs, [np.arange(self.outputs.size)], False, self.rng)[0]
        return np.abs(claim.apply(everything * self.defined)) * self.inputs.scale

    def _examine(
        self, claim: Claim, sample: Sample, rows: np.ndarray, sizes: np.ndarray, verdict: Verdict, top: float
    ) -> None:
        """Judge the cells of `sample` in these `rows`, and split the suspect ones in turn, into `verdict`."""
        cells = Cells(self, claim, sample, rows, top)
        columns = sample.columns.groups

        def split(k: int, rows: np.ndarray) -> None:
            verdict.splits += 1
            finer = Sample(self, partition(columns[k], sizes[columns[k]], _SPLIT))
            self._examine(claim, finer, rows, sizes, verdict, cells.top)

        def pursue(k: int, r: int) -> None:
            if len(columns[k]) == 1 and len(cells.rows.groups[r]) == 1:
                found = cells.mismatch(k, r)
                verdict.mismatch = found if found and not self._is_ill_conditioned(found, claim) else None
            elif verdict.splits < _MOST_SPLITS:
                split(k, cells.rows.groups[r] if claim.reverse else rows)

        # A plain fault is followed at once, as careful differences of every group on the way would add only time.
        plain = [cell for cell in cells.suspects()[:1] if cells.sharp[cell]]
        for cell in plain:
            pursue(*cell)
        if verdict.mismatch:
            return
        cells.refine()
        self.flat &= cells.top == 0
        for k in np.flatnonzero(cells.resolved).tolist():
            verdict.resolved[columns[k]] = True
        for cell in cells.suspects():
            if cell not in plain and not verdict.mismatch:
                pursue(*cell)
        for k in cells.swamped():
            if len(columns[k]) > 1 and verdict.splits < _MOST_SPLITS_FOR_PRECISION and not verdict.mismatch:
                split(k, rows)

    def _is_ill_conditioned(self, found: Mismatch, claim: Claim) -> bool:
        """Whether rounding the point moves the true derivative as far as the rule is off: no rule could do better."""
        if found.kinked or not np.isfinite(found.got):
            return False
        point = np.nan_to_num(self.inputs.point, posinf=0, neginf=0)
        for _ in range(_ROUNDINGS):
            shift = 4 * claim.eps * weights(self.rng, self.inputs.size) * point
            value, error = self._slope_near(self.inputs.project(shift), found)
            if abs(found.got - found.expected) <= 4 * (abs(value - found.expected) - error - found.tolerance):
                return True
        return False

    def _slope_near(self, shift: np.ndarray, found: Mismatch) -> tuple[float, float]:
        nearby = copy.copy(self)
        nearby.inputs, nearby.outputs = copy.copy(self.inputs), copy.copy(self.outputs)
        nearby.inputs.point = self.inputs.point + shift
        nearby.outputs.point = self.function(nearby.inputs.point)
        sample = Sample(nearby, [np.array([found.column])])
        sample.refine(0, np.array([found.row]))
        weight = sample.entry(0) or 1.0
        return sample.slope.value[0, found.row] / weight, sample.slope.error[0, found.row] / abs(weight)
