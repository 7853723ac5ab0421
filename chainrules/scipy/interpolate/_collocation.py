"""The B-spline basis, and the banded equations for the coefficients of a spline through data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._mirrors import Array
from .._stencils import Stencil
from .._tracers import indexable
from .._values import in_double, is_zero, replaced
from ..linalg import solve_banded
from ._queries import interval_of

Conditions = Sequence[tuple[int, Array]]
"""Pairs of the order of a derivative and its value."""


def basis(t: Array, k: int, at: Array, nu: int = 0) -> Stencil:
    """The `nu`-th derivatives of the k + 1 B-splines that are not 0 at each point, by de Boor's recurrence."""
    first = interval_of(t[k : len(t) - k], at)
    knots = indexable(t, first)[first + np.arange(1, 2 * k + 1)[:, None]]
    zero = np.zeros((1, len(at)))
    weights = zero + (nu <= k)
    for degree in range(1, k + 1):
        low, high = knots[k - degree : k], knots[k : k + degree]
        scaled = weights / replaced(high - low, is_zero(high - low), np.inf)
        falling, rising = (high - at, at - low) if degree <= k - nu else (-degree, degree)
        weights = np.concatenate([scaled * falling, zero]) + np.concatenate([zero, scaled * rising])
    return Stencil(first + np.arange(k + 1)[:, None], weights)


def _solve(equations: Stencil, sides: Array, reach: int) -> Array:
    """Equation i is column i of the stencil, and reads no unknown further than `reach` from i."""
    count = len(sides)
    band = reach + np.arange(count) - equations.indices
    inside = (band >= 0) & (band <= 2 * reach)  # any other weight is a zero
    places = np.ravel(np.where(inside, band * count + equations.indices, 0))
    bands = np.bincount(places, np.ravel(replaced(equations.weights, ~inside, 0)), (2 * reach + 1) * count)
    columns = np.reshape(sides, (count, math.prod(sides.shape[1:])))
    solution = solve_banded((reach, reach), np.reshape(bands, (-1, count)), columns, check_finite=False)
    return np.reshape(solution, sides.shape)


def end_conditions(given: Any) -> Conditions:
    if isinstance(given, str):
        return {"clamped": [(1, 0.0)], "natural": [(2, 0.0)], "not-a-knot": []}[given]
    return [(int(order), in_double(value)) for order, value in (() if given is None else given)]


def fitted(x: Array, y: Array, t: Array, k: int, left: Conditions, right: Conditions) -> Array:
    """The coefficients of the spline that has the values y at x, and meets the conditions at its two ends."""

    def rows(conditions: Conditions, end: Array) -> list[tuple[Stencil, Array]]:
        shape = (1, *y.shape[1:])
        sides = (np.reshape(v, shape) if np.ndim(v) else np.broadcast_to(v, shape) for _, v in conditions)
        return [(basis(t, k, end, order), side) for (order, _), side in zip(conditions, sides)]

    stencils, sides = zip(*rows(left, x[:1]), (basis(t, k, x), y), *rows(right, x[-1:]))
    indices, weights, _ = zip(*stencils)
    return _solve(Stencil(np.hstack(indices), np.hstack(weights)), np.concatenate(sides), k)


def fitted_periodic(x: Array, y: Array, t: Array, k: int) -> Array:
    """The coefficients repeat, so the equations form a ring. Taken alternately from its two ends, they are banded."""
    count = len(x) - 1
    ring = np.arange(count)
    place = np.minimum(2 * ring, 2 * (count - ring) - 1)
    unknown = place[(np.arange(len(t) - k - 1) - k // 2) % count]
    order = np.argsort(place)
    indices, weights, _ = basis(t, k, x[order])
    return _solve(Stencil(np.take(unknown, indices), weights), y[order], 2 * k)[unknown]


def default_knots(x: Array, k: int, periodic: bool, conditions: bool) -> Array:
    """SciPy's choice. For an even degree and no conditions at the ends, the knots lie between the points."""
    middles = (x[:-1] + x[1:]) / 2
    if periodic:
        one = x[:-1] if k % 2 else np.concatenate([x[:1], middles[:-1]])
        laps, place = np.divmod(np.arange(-k, len(x) + k), len(one))
        return one[place] + laps * (x[-1] - x[0])
    skipped = 1 if conditions else (k + 1) // 2
    inner = (x if conditions or k % 2 else middles)[skipped:-skipped]
    return np.concatenate([x[:1]] * (k + 1) + [inner] + [x[-1:]] * (k + 1))
