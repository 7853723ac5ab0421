"""Finding singularities at which Leibniz's rule fails, and QUADPACK would extrapolate to a finite wrong number."""

from __future__ import annotations

import contextlib
import itertools

import numpy as np

from ... import DifferentiationError, jvp
from .._mirrors import Function

_DISTANCES = (1e-6, 1e-9, 1e-12, 1e-100)  # as fractions of the interval


def _blows_up(f: Function, end: float, other: float, power: float) -> bool:
    """Whether |f| grows faster than distance**-power, at each step towards `end` from the side of `other`."""
    length = other - end if np.isfinite(other) else np.sign(other)
    sizes: list[float] = []
    for x in end + length * np.array(_DISTANCES):
        if abs(x - end) < 1e3 * np.spacing(abs(end)):  # rounding would swamp the distance
            break
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
            size = np.max(np.abs(f(float(x)))) * abs(x - end) ** power
            if size == 0 or (sizes and size <= sizes[-1]):
                return False
            if np.isfinite(size):
                sizes.append(size)
    return len(sizes) > 1


def _refusal(reason: str) -> DifferentiationError:
    return DifferentiationError(
        f"no derivative for scipy.integrate.quad: {reason}.\n"
        "Substitute a variable in which the singularity stays at a constant limit, such as x = b * u for u in [0, 1]."
    )


def require_integrable(derivative: Function, points: list[float]) -> None:
    """The derivative of an integrand must grow more slowly than 1 / distance at the limits and break points."""
    for piece in itertools.pairwise(points):
        for end, other in (piece, piece[::-1]):
            if np.isfinite(end) and _blows_up(derivative, end, other, 0.998):
                raise _refusal(f"the derivative of its integrand is not integrable at {end:.6g}")


def require_bounded(integrand: Function, limit: float, other: float, order: int) -> None:
    """The derivative of this `order` in a limit needs the integrand and its lower derivatives to be finite there."""
    if order and _blows_up(integrand, limit, other, 0.002):
        raise _refusal(f"its integrand, or a derivative of that, is infinite at the traced limit {limit:.6g}")
    if order > 1:
        require_bounded(lambda x: jvp(integrand, (x,), (1.0,))[1], limit, other, order - 1)
