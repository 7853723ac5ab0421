"""Finite differences that choose their own steps and measure their own error.

The checker and `finite_difference_rule` both use them. They take the slope at `t = 0` of a curve `t -> vector`, where
`t = 1` is a step as large as the point itself. Slopes are taken on a ladder of steps, each rung `RATIO` times smaller
than the last, and improved by Richardson extrapolation. An entry's error is how much neighbouring rungs disagree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Curve = Callable[[float], np.ndarray]

# Not a whole number: with doubling steps, rounding errors double too and pass for a slope.
RATIO = 2.13
# How much larger than the observed disagreement an error is taken to be.
SAFETY = 8.0
# The leading powers of the step in the error of a central slope, of the gap between the two sides, and of one side.
_CENTRAL, _GAP, _ONE_SIDED = (2, 4), (1, 3), (1, 2)
_FLOATS_AT_ONCE = 1 << 19
_FAR_RUNGS = 5


class Slope(NamedTuple):
    """The derivative of each entry lies within `value +- error`. An infinite error means that nothing is known."""

    value: np.ndarray
    error: np.ndarray
    # The curve jumps, or leaves its domain, on at least one side: an infinite or NaN derivative is fair.
    singular: np.ndarray
    # The curve is a staircase too fine to tell from rounding: exactly 0 is as fair as `value`.
    stepped: np.ndarray
    # The curve has a corner, and `value +- error` spans its two one-sided derivatives.
    kinked: np.ndarray


def rough_slopes(curves: Sequence[Curve], centre: np.ndarray, eps: np.ndarray, cheap: bool = False) -> Slope:
    """A row of slopes for each curve, from a few fixed steps: enough for a smooth function of ordinary scale.

    Eight points a curve give about 11 digits in double precision. If `cheap`, four give about 9.
    """
    precision = float(eps.max())
    largest, rungs = (3 * precision ** (1 / 3), 2) if cheap else (0.8 * precision ** (1 / 6), 4)
    steps = largest / RATIO ** np.arange(rungs)
    slope = Slope(*(np.zeros((len(curves), centre.size), kind) for kind in (float, float, bool, bool, bool)))
    batch = max(1, _FLOATS_AT_ONCE // (4 * centre.size))
    for start in range(0, len(curves), batch):
        part = slice(start, start + batch)
        ahead, behind = (np.array([[curve(side * h) for curve in curves[part]] for h in steps]) for side in (1, -1))
        right, left = (ahead - centre) / steps[:, None, None], (centre - behind) / steps[:, None, None]
        coarse, fine = _extrapolate((right + left) / 2, _CENTRAL[: rungs - 2])
        gap = np.abs(_extrapolate((right - left) / 2, _GAP[: rungs - 1])).max(axis=0)
        error = SAFETY * (np.abs(fine - coarse) + gap + eps * (np.abs(centre) + np.abs(fine)) / steps[-2])
        known = np.isfinite(error)
        slope.value[part], slope.error[part] = np.where(known, coarse, 0), np.where(known, error, np.inf)
    return slope


def careful_slope(curve: Curve, centre: np.ndarray, eps: np.ndarray, largest: float, smallest: float) -> Slope:
    """The slope from the best steps between `largest` and `smallest`, chosen for each entry apart."""
    steps = _ladder(2 * largest, smallest)
    # Far from the point a function may be slow, or never converge, so go there only for what near steps can't give.
    near = _sample(curve, steps[_FAR_RUNGS:])
    slope = _read_in_parts(steps[_FAR_RUNGS:], *near, centre, eps)
    if (slope.error < 1e-4 * np.abs(slope.value)).all():
        return slope
    ahead, behind = map(np.concatenate, zip(_sample(curve, steps[:_FAR_RUNGS]), near))
    slope = _read_in_parts(steps, ahead, behind, centre, eps)
    _try_larger_steps(curve, centre, eps, largest, slope)
    return slope


def _read_in_parts(
    steps: np.ndarray, ahead: np.ndarray, behind: np.ndarray, centre: np.ndarray, eps: np.ndarray
) -> Slope:
    width = max(1, _FLOATS_AT_ONCE // len(steps))
    parts = [slice(start, start + width) for start in range(0, centre.size, width)]
    pieces = [_read_ladder(steps, ahead[:, p], behind[:, p], centre[p], eps[p]) for p in parts]
    return Slope(*map(np.concatenate, zip(*pieces)))


def _ladder(largest: float, smallest: float) -> np.ndarray:
    rungs = math.ceil((math.log(largest) - math.log(smallest)) / math.log(RATIO))
    return np.exp(math.log(largest) - math.log(RATIO) * np.arange(max(rungs, 8 + _FAR_RUNGS)))


def _sample(curve: Curve, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.array([curve(h) for h in steps]), np.array([curve(-h) for h in steps])


def _extrapolate(slopes: np.ndarray, powers: Sequence[int]) -> np.ndarray:
    """Cancel the terms in `step**power` between neighbouring rungs. Each power costs one rung."""
    for power in powers:
        slopes = slopes[1:] + (slopes[1:] - slopes[:-1]) / (RATIO**power - 1)
    return slopes


def _read_ladder(
    steps: np.ndarray, ahead: np.ndarray, behind: np.ndarray, centre: np.ndarray, eps: np.ndarray
) -> Slope:
    """Prefer the central slope. Turn to the one-sided ones at a corner, a jump or the edge of the domain."""
    h = steps[:, None]
    rise, fall = ahead - centre, centre - behind
    hidden, stepped = _hidden_rounding(steps, rise, fall, centre, eps)
    noise = np.maximum(eps * np.abs(centre), hidden)
    value, error = _best((rise + fall) / (2 * h), _CENTRAL, h, noise, gap=(rise - fall) / (2 * h))
    right, right_error = _best(rise / h, _ONE_SIDED, h, 4 * noise)
    left, left_error = _best(fall / h, _ONE_SIDED, h, 4 * noise)

    worse, better = np.maximum(left_error, right_error), np.minimum(left_error, right_error)
    kinked = np.abs(right - left) > 4 * (left_error + right_error)
    kinked &= (error > np.abs(right - left) / 8) | (error > worse)
    side = np.where(left_error < right_error, left, right)
    one_sided = (better < error / 100) & (better < worse / 100) & (np.abs(side - value) <= error + better)
    value = np.select([kinked, one_sided], [(left + right) / 2, side], value)
    error = np.select([kinked, one_sided], [np.abs(right - left) / 2 + worse, better], error)

    # An infinite derivative or a jump leaves an error far above the rounding, and as large as the slope.
    reach = _reach(rise, fall)
    floor = np.maximum(1e6 * noise, 1e-4 * reach) / steps[0]
    singular = np.isinf(worse) | (worse > np.maximum(floor, np.maximum(np.abs(left), np.abs(right)) / 2))
    # There a slope may creep to its limit, as that of `x**1.1` at 0 does, and the rungs understate the distance.
    creeping = singular & (error > np.abs(value) / 100)
    unknown = creeping & (error > floor) & (reach > 1000 * eps)  # a curve that is all rounding looks singular too
    error = np.select([unknown, creeping], [np.inf, error + np.abs(value)], error)
    return Slope(value, error, singular, stepped, kinked)


def _reach(rise: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """How far each entry moves over the whole ladder."""
    moves = np.abs(np.concatenate([rise, fall]))
    return np.where(np.isfinite(moves), moves, 0).max(axis=0)


def _hidden_rounding(
    steps: np.ndarray, rise: np.ndarray, fall: np.ndarray, centre: np.ndarray, eps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rounding that the result's size doesn't show, as in `(x + 1e8) - 1e8`, and where it may be a true staircase.

    Such a curve is flat for small steps. Its first move is noise if it comes very soon, or is very small.
    """
    columns = np.arange(centre.size)
    ends = [len(steps) - 1 - np.argmax(side[::-1] != 0, axis=0) for side in (rise, fall)]
    moves = np.maximum(np.abs(rise[ends[0], columns]), np.abs(fall[ends[1], columns]))
    width = np.maximum(steps[ends[0]], steps[ends[1]]) / steps[0]
    flat = (rise[-1] == 0) & (fall[-1] == 0) & rise.any(axis=0) & fall.any(axis=0) & np.isfinite(moves)
    noisy = flat & ((width < 2e-4) | (moves < 16 * eps * _reach(rise, fall)))
    return np.where(noisy, moves / 2, 0), noisy & (width > 5e-7) & (moves > 16 * eps * np.abs(centre))


def _best(
    slopes: np.ndarray, powers: Sequence[int], h: np.ndarray, noise: np.ndarray, gap: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The most precise extrapolated slope of each column, and its error."""
    table = _extrapolate(slopes, powers)
    value = table[:-2]
    spread = np.maximum(np.abs(value - table[1:-1]), np.abs(value - table[2:]) / RATIO)
    if gap is not None:
        spread = np.maximum(spread, np.abs(_extrapolate(gap, _GAP)[:-2]))
    h = h[len(powers) : -2]
    # Noise doesn't shrink with the step, so what shows at a smaller step counts at every larger one. Then a few rungs
    # that agree by chance can't pass for convergence.
    shown = np.fmax.accumulate(np.where(np.isfinite(spread), spread * h, np.nan)[::-1], axis=0)[::-1]
    # The point itself is rounded, by about the smallest step.
    error = (SAFETY * shown + 2 * noise + np.abs(value) * h[-1] / 8) / h
    error = np.where(np.isfinite(spread) & np.isfinite(error), error, np.inf)
    # Steps that stride over a bump or an oscillation find a slope near 0, with a small error. A clear slope at a
    # smaller step overrules them.
    clear = error < np.abs(value) / 10
    overruled = ~clear & np.logical_or.accumulate(clear[::-1], axis=0)[::-1]
    # Of two precise answers trust the larger step: at tiny ones, some terms of a sum round to a constant.
    score = np.where(overruled, np.inf, error * (h[0] / h) ** 0.25)
    rung, columns = np.argmin(score, axis=0), np.arange(value.shape[1])
    value, error = value[rung, columns], error[rung, columns]
    return np.where(np.isfinite(error), value, 0), error


def _try_larger_steps(curve: Curve, centre: np.ndarray, eps: np.ndarray, largest: float, slope: Slope) -> None:
    """Improve, in place, the slopes that the rounding of a large value swamps, with steps larger than the point."""
    noise = eps * np.abs(centre)
    swamped = slope.error * largest < 300 * noise
    for _ in range(6):
        swamped &= slope.error > 1e-8 * np.abs(slope.value)
        if not swamped.any():
            return
        largest *= 300
        # What the largest step moves by no more than rounding, the smaller ones won't resolve.
        if all((np.abs(curve(h) - centre) <= SAFETY * noise)[swamped].all() for h in (largest, -largest)):
            continue
        steps = _ladder(largest, largest / 1e4)
        ahead, behind = (side[:, swamped] - centre[swamped] for side in _sample(curve, steps))
        h = steps[:, None]
        value, error = _best((ahead - behind) / (2 * h), _CENTRAL, h, noise[swamped], gap=(ahead + behind) / (2 * h))
        error = error + 4 * eps[swamped] * np.abs(value)
        old_value, old_error = slope.value[swamped], slope.error[swamped]
        gain = (error < old_error) & (error < np.abs(value) / 100) & (np.abs(value - old_value) <= old_error)
        slope.value[swamped], slope.error[swamped] = np.where(gain, value, old_value), np.where(gain, error, old_error)
        swamped[swamped] = error * largest < 300 * noise[swamped]
