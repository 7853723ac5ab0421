"""The Karush-Kuhn-Tucker conditions: the equations that hold at a minimum under bounds and constraints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from ... import DifferentiationError, as_array, jacobian, register_struct, vjp
from .._mirrors import Array, Function
from .._solvers import at_root, call_untraced, not_converged, with_arguments
from ._roots import CLOSE

register_struct(optimize.Bounds, ["lb", "ub"])
register_struct(optimize.LinearConstraint, ["A", "lb", "ub"])
register_struct(optimize.NonlinearConstraint, ["fun", "lb", "ub", "jac", "hess"])

_NEAR = 1e-3  # a limit within this relative distance may be one that binds
_PARALLEL = 1e-7  # a unit normal this close to the span of others repeats them
_MANY_UNKNOWNS = 200  # beyond this, a dense Hessian is avoided


def bounds_of(bounds: Any, size: int) -> tuple[Array, Array]:
    """The lower and upper bounds, from `Bounds` or from a pair for each unknown."""
    if bounds is None:
        sides: Any = -np.inf, np.inf
    elif isinstance(bounds, optimize.Bounds):
        sides = bounds.lb, bounds.ub
    else:
        sides = tuple(
            [none if pair[i] is None else pair[i] for pair in bounds] for i, none in enumerate((-np.inf, np.inf))
        )
    return np.broadcast_to(np.ravel(as_array(sides[0])), size), np.broadcast_to(np.ravel(as_array(sides[1])), size)


def _parts(constraint: Any) -> tuple[Function, Any, Any]:
    """The function of a constraint, and the limits between which it must lie."""
    if isinstance(constraint, dict):
        upper = 0.0 if constraint["type"].lower() == "eq" else np.inf
        return with_arguments(constraint["fun"], tuple(constraint.get("args", ()))), 0.0, upper
    if isinstance(constraint, optimize.LinearConstraint):
        return lambda x: constraint.A @ x, constraint.lb, constraint.ub
    return constraint.fun, constraint.lb, constraint.ub


@dataclass
class Problem:
    """A minimisation. Bounds and constraints are treated alike, as limits on *constrained values*."""

    gradient: Function
    bounds: tuple[Array, Array]
    constraints: list[Any]

    def constrained(self, x: Array) -> tuple[Array, Array, Array]:
        """The constrained values (x, then each constraint's function), and their lower and upper limits."""
        found: list[Any] = [(x, *self.bounds)]
        for f, *limits in map(_parts, self.constraints):
            value = np.ravel(as_array(f(x)))
            found.append((value, *(np.broadcast_to(as_array(limit), value.shape) for limit in limits)))
        values, lower, upper = (np.concatenate(column) for column in zip(*found))
        return values, lower, upper

    def stationarity(self, x: Array, multipliers: Array) -> Array:
        """The gradient of the Lagrangian, with one multiplier for each constrained value."""
        if not self.constraints:
            return self.gradient(x) - multipliers
        return self.gradient(x) - vjp(lambda x: self.constrained(x)[0], x)[1](multipliers)[0]

    def minimum(self, name: str, x: Array, failure: Any = None) -> Array:
        """The solver's answer `x`, with its derivative. `failure` is its message if it reported no success."""
        sides, multipliers = call_untraced(_active_set, self, name, x, failure)
        size = x.size
        pinned, active = sides[:size] != 0, size + np.flatnonzero(sides[size:])

        def conditions(unknowns: tuple[Array, Array]) -> Any:
            x, some = unknowns
            if not sides.any():
                return self.gradient(x)
            values, lower, upper = self.constrained(x)
            gaps = values - np.where(sides < 0, lower, np.where(sides > 0, upper, 0))
            every = np.zeros_like(some, shape=sides.shape)
            every[active] = some
            return np.where(pinned, gaps[:size], self.stationarity(x, every)), gaps[active]

        return at_root(conditions, (x, multipliers[active]))[0]


def _independent(sides: Array, units: Array, fixed: Array, g: Array) -> Array:
    """`sides` without the limits that repeat others. Equations stay first, then limits that hold the gradient `g`."""
    at = np.flatnonzero(sides)
    if not at.size or np.linalg.matrix_rank(units[at], _PARALLEL) == at.size:
        return sides
    pushes = np.concatenate([-sides[at, None] * units[at], (sides * fixed)[at, None] * units[at]])
    weights = optimize.nnls(pushes.T, g)[0][: at.size]
    kept, basis = np.zeros_like(sides), np.zeros((0, units.shape[1]))
    for i in at[np.lexsort((-weights, ~fixed[at]))]:
        rest = units[i] - (basis @ units[i]) @ basis
        if (length := np.linalg.norm(rest)) > _PARALLEL:
            kept[i], basis = sides[i], np.vstack([basis, rest / length])
    return kept


def _active_set(problem: Problem, name: str, x: Array, failure: Any) -> tuple[Array, Array]:
    """For each constrained value: -1 if its lower limit binds, 1 if its upper one does, else 0. And the multipliers."""
    (values, lower, upper), size = problem.constrained(x), x.size
    scale, free = np.max(np.abs(x), initial=1), np.isinf(lower) & np.isinf(upper)
    nearer, distance = np.where(values - lower <= upper - values, -1, 1), np.minimum(values - lower, upper - values)
    if failure is None and free.all():
        return 0 * nearer, np.zeros(values.size)
    g = problem.gradient(x)
    clear_cut = not problem.constraints and not np.any((distance > 0) & (distance < _NEAR))
    if failure is None and size > _MANY_UNKNOWNS and clear_cut:
        return nearer * ((distance <= 0) & ((nearer * g <= 0) | (lower == upper))), np.zeros(size)
    if failure is not None and size > 5 * _MANY_UNKNOWNS:
        raise not_converged(name, failure)

    # A solver may stop just short of a limit that binds, or close to one that doesn't. To tell which, minimise the
    # quadratic model at x by the active-set method, starting with all limits that are near.
    normals = jacobian(lambda x: problem.constrained(x)[0])(x)
    lengths = np.maximum(np.linalg.norm(normals, axis=1), np.finfo(float).tiny)
    sides = nearer * ((distance <= _NEAR * scale * lengths) | (lower == upper))
    units, fixed = normals / lengths[:, None], lower == upper
    sides = _independent(sides, units, fixed, g)
    multipliers = np.zeros(values.size)
    multipliers[sides != 0] = np.linalg.lstsq(normals[sides != 0].T, g)[0]
    hessian = jacobian(problem.stationarity)(x, multipliers)
    hopeless = np.zeros(values.size, bool)
    for _ in range(2 * values.size + 2):
        at = np.flatnonzero(sides)
        system = np.block([[hessian, -normals[at].T], [normals[at], np.zeros((at.size, at.size))]])
        wanted = np.concatenate([-g, np.where(sides < 0, lower, upper)[at] - values[at]])
        try:
            solution = np.linalg.solve(system, wanted)
        except np.linalg.LinAlgError:
            if failure is not None:
                break
            solution = np.linalg.lstsq(system, wanted)[0]  # if it stays singular, the derivative's own solve says so
        step, multipliers[:] = solution[:size], 0
        multipliers[at] = solution[size:]
        pulling = sides * multipliers * lengths * ~fixed
        moved = values + normals @ step
        beyond = np.where(sides == 0, np.maximum(lower - moved, moved - upper) / lengths, 0)
        beyond[fixed | hopeless] = 0  # an equation that is not bound follows from the others
        if pulling.max() > 1e-13 * np.max(np.abs(g)):  # a multiplier has the wrong sign: release that limit
            sides[pulling.argmax()] = 0
        elif beyond.max() > 1e-12 * scale:  # the step crosses a limit: bind it
            i = beyond.argmax()
            side = -1 if moved[i] < lower[i] else 1
            shares = np.linalg.lstsq(units[at].T, units[i])[0]
            if np.linalg.norm(shares @ units[at] - units[i]) < _PARALLEL:
                # It repeats others, and replaces the first whose multiplier it uses up (Goldfarb and Idnani, 1983).
                shares = side * sides[at] * shares * ~fixed[at]
                if not np.any(shares > _PARALLEL):
                    hopeless[i] = True
                    continue
                sides[
                    at[np.argmin(np.where(shares > _PARALLEL, -pulling[at] / np.maximum(shares, _PARALLEL), np.inf))]
                ] = 0
            sides[i] = side
        elif failure is None or np.max(np.abs(step)) <= CLOSE * np.max(np.abs(x)):
            return sides, multipliers
        else:
            break
    if failure is not None:
        raise not_converged(name, failure)
    raise DifferentiationError(
        f"no derivative for scipy.{name}: it is unclear which constraints bind at its result.\nTighten its tolerance."
    )
