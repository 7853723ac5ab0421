"""Whether a solver's result is close enough to a simple root, and the slopes at many independent scalar roots."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.authoring.constant import non_differentiable
from ..core.authoring.overrides import ignore_derivatives
from ..core.dispatch.config import default_config
from ..core.dispatch.primitive import primitive
from ..core.dispatch.terms import Terms, declare_terms
from ..core.errors import DifferentiationError, user_line
from ..core.projection import materialize
from ..core.values.aliases import Array
from ..core.values.arrays import dtype_of, generic_vector, shape_of

declare_terms(__name__, Terms(shipped=True, listed=False))

Residual = Callable[[Array], Array]


class Standard(NamedTuple):
    """What the result of the solver `name` is held to. `eps` is the precision in which its residual is computed."""

    name: str
    eps: float
    asked: float

    @property
    def tolerance(self) -> float:
        return float(max(self.asked, 10 * self.eps**0.5))

    def is_far(self, length: Array, size: Array) -> Array:
        """Whether a Newton step is too long. A root may be 0, and then no step is small beside it."""
        return ~(length <= self.tolerance * np.maximum(size, 1))

    def is_multiple(self, change: Array) -> Array:
        """Towards a multiple root each step at least halves the Jacobian. Towards a simple one it hardly changes."""
        return change > 0.3

    def spoils(self, length: Array, size: Array, change: Array) -> Array:
        """A short step may be too long for a tiny root or a steep residual. The derivative is off by about `change`."""
        tiny = (length > self.tolerance * size) & (change > max(self.tolerance, 1e-3))
        return tiny | ((length > 100 * self.eps * size) & (change > max(100 * self.tolerance, 1e-3)))

    def may_be_jump(self, length: Array, size: Array) -> Array:
        """Where the residual jumps over zero, as a gradient does at a kink, the step after such a one is no shorter."""
        return length > 100 * self.eps**0.5 * np.maximum(size, 1)

    def no_root(self, distance: float, where: str = "") -> DifferentiationError:
        return self.error(
            f"the residual is too large to trust the derivative. A step of Newton's method moves the solution{where} "
            f"by {distance:.1e}",
            "The solver did not converge, or it stopped at a jump, or the residual is not the equation that it solves.",
        )

    def singular(self, where: str = "") -> DifferentiationError:
        return self.error(
            f"the Jacobian of its equations is singular, or not finite, at the solution{where}",
            "The solution must be an isolated, simple root. Add equations that fix what is free, such as a scale.",
        )

    def error(self, problem: str, fix: str) -> DifferentiationError:
        return DifferentiationError(f"no derivative for {self.name}, at {user_line()}: {problem}.\n{fix}")


def _pushed(residual: Residual, y: Array, v: Array) -> tuple[Array, Array]:
    r, dr = default_config().frule_of_arguments((v,), residual, y)
    return r, materialize(dr, r)


def _uneven(y: Array) -> Array:
    """Unequal powers of two, by which a slope scales with no rounding. Some are imaginary, if `y` is complex."""
    k = (generic_vector(math.prod(shape_of(y))) * 1000).astype(int) % 8
    factors = np.array([1, -2, 4, -8, -1, 2, -4, 8]) * (np.resize([1j, 1, 1], 8) if dtype_of(y).kind == "c" else 1)
    return factors.astype(dtype_of(y))[k].reshape(shape_of(y))[()]


@np.errstate(all="ignore")
def slopes_at_roots(residual: Residual, fixed: Residual, y: Array, standard: Standard) -> Array:
    """The derivative of each entry of the residual by its own entry of `y`. `fixed` is the residual of constants.

    All of it can be traced, so a batch is checked at once, and a compiled function at every call.
    """
    ones, uneven = np.ones(shape_of(y), dtype_of(y))[()], _uneven(y)
    traced = _pushed(residual, y, ones)
    y, r, slope = map(ignore_derivatives, (y, *traced))
    coupling = np.abs(_pushed(fixed, y, uneven)[1] / (uneven * slope) - 1)
    # Where the residual rounds to exactly zero, take a step that is long enough to change it.
    short = y * standard.eps**0.75
    step, probe = r / slope, np.where(fixed(y - short) != r, short, y * standard.eps**0.5)
    next_r, next_slope = _pushed(fixed, y - np.where(r == 0, probe, step), ones)
    measures = np.abs(y), np.abs(slope), np.abs(step), np.abs(next_r / slope), np.abs(next_slope / slope - 1), coupling
    return traced[1] * _require_roots(standard, *measures)


@primitive(batched=True)
@np.errstate(all="ignore")
def _require_roots(
    standard: Standard, size: Array, slope: Array, length: Array, next_length: Array, change: Array, coupling: Array
) -> Array:
    """Ones, or an error for the first entry that is no simple root. A result that is NaN gets a slope that is NaN."""
    solved = ~np.isnan(size)

    def first(wrong: Array) -> tuple[tuple[int, ...], str] | None:
        wrong = wrong & solved
        if not np.any(wrong):
            return None
        index = tuple(map(int, np.unravel_index(np.argmax(wrong), np.shape(wrong))))
        return index, f" (entry {list(index)}; {np.count_nonzero(wrong)} of {np.size(wrong)} fail)" if index else ""

    if found := first(~(np.isfinite(slope) & (slope > 0))):
        raise standard.singular(found[1])
    if first(coupling > standard.eps**0.5):
        raise standard.error(
            "an entry of its residual depends on other entries of the solution, or on a conjugate",
            "Leave out elementwise=True.",
        )
    if found := first(standard.is_far(length, size)):
        raise standard.no_root(np.asarray(length)[found[0]], found[1])
    if found := first(standard.is_multiple(change)):
        raise standard.singular(found[1])
    jump = standard.may_be_jump(length, size) & (next_length > length / 2)
    if found := first(standard.spoils(length, size, change) | jump):
        raise standard.no_root(np.asarray(length)[found[0]], found[1])
    return np.where(solved, np.ones_like(size), size)[()]


non_differentiable(_require_roots)
