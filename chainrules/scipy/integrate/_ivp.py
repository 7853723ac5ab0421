"""`solve_ivp` and `odeint`: SciPy's solution, with the derivatives of the exact one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from ... import Tracer, as_array, ignore_derivatives
from .._mirrors import Array, Function, unsupported
from .._solvers import at_root, not_converged, plainly, run, solver, with_arguments, with_fields
from ._families import advance, as_complex, as_real, displacement, lift
from ._flow import Course, flow
from ._jumps import require_no_moving_jump

_EARLY = 1e-9
"""An event is approached from this fraction of the time before it, as the equation may change at the event."""


class _Found:
    """SciPy's own solution. It is no struct, so engines leave it alone."""

    def __init__(self, result: Any, given: dict[str, Any]) -> None:
        self.interpolant, self.start, self.end = result.sol, float(result.sol.ts[0]), float(result.sol.ts[-1])
        self.options = {name: x for name, x in given.items() if name in ("method", "rtol", "atol", "max_step")}
        self.direction = 1.0 if self.end >= self.start else -1.0

    def inside(self, t: float) -> float:
        """`t`, moved off the ends of the interval, at which the equation may jump."""
        return float(np.nextafter(t, (self.start + self.end) / 2)) if t in (self.start, self.end) else t

    def before(self, t: Any) -> Any:
        return t - _EARLY * (t - self.start)


@dataclass(eq=False)
class Solution:
    """What `dense_output=True` gives under differentiation: the solution at any times, traced or not."""

    family: Any
    theta: Array
    y0: Array
    found: _Found
    is_complex: bool

    t_min = property(lambda self: self.found.interpolant.t_min)
    t_max = property(lambda self: self.found.interpolant.t_max)

    def __call__(self, t: Any) -> Array:
        t = as_array(t)
        times = np.ravel(ignore_derivatives(t))
        if np.ndim(t) > 1 or np.any((times < self.t_min) | (times > self.t_max)):
            raise ValueError(f"t must be a number or a vector, between {self.t_min} and {self.t_max}.")
        states = self.states(times)
        if isinstance(t, Tracer):
            states = np.stack([self.moved(*row) for row in zip(times, states, displacement(np.ravel(t)))])
        return self.shown(states).T if np.ndim(t) else self.shown(states)[0]

    def states(self, times: Array, known: Array | None = None) -> Array:
        """The real states at plain times, one in each row. `known` has SciPy's values for the first of them."""
        found = self.found
        if not times.size:
            return np.zeros((0, self.y0.size))
        values = as_real(found.interpolant(times).T)
        if known is not None:
            values[: len(known)] = as_real(known)
        distinct, first, again = np.unique(found.direction * times, return_index=True, return_inverse=True)
        course = Course(found.start, found.direction * distinct, found.options)
        return flow(self.family, self.theta, self.y0, course, values[first])[again]

    def moved(self, t: float, y: Array, dt: Any) -> Array:
        return advance(self.family.at(self.theta), self.found.inside(t), y, dt)

    def shown(self, states: Array) -> Array:
        return as_complex(states) if self.is_complex else states

    def event(self, condition: Function, t: float, y: Array) -> tuple[Any, Array]:
        """The time and state of the event at `t`, from the state `y` just before it."""
        early = self.found.before(t)

        def residual(dt: Any) -> Any:
            return condition(early + dt, self.shown(self.moved(early, y, dt)))

        dt = at_root(residual, np.float64(t - early))
        return t + displacement(dt), self.moved(early, y, dt)


def _solved(given: dict[str, Any], family: Any, theta: Array) -> tuple[Any, _Found]:
    result = run(integrate.solve_ivp, given, dense_output=True)
    if not result.success:
        raise not_converged("integrate.solve_ivp", result.message)
    found = _Found(result, given)
    if found.start != found.end:
        times = np.array([found.inside(t) for t in result.sol.ts])
        times[-1] = found.before(times[-1]) if result.status == 1 else times[-1]
        states = as_real(result.sol(times).T)
        floor = np.max(np.abs(states), axis=0) / abs(found.end - found.start)
        fix = "Solve up to the jump and again from it: t_span can be traced, and so can the time of a terminal event."
        require_no_moving_jump(family, theta, np.column_stack([times, states]), floor, "solve_ivp", fix)
    return result, found


@solver(integrate.solve_ivp)
def solve_ivp(given: dict[str, Any]) -> Any:
    args, vectorized = tuple(() if given.get("args") is None else given["args"]), given.get("vectorized")
    fun, y0, (start, end) = with_arguments(given["fun"], args), as_array(given["y0"]), given["t_span"]
    is_complex = np.result_type(y0).kind == "c"

    def rate(t: Any, state: Array) -> Array:
        y = as_complex(state) if is_complex else state
        value = as_array(fun(t, y[:, None] if vectorized else y))
        if np.shape(value) != y.shape:
            value = np.broadcast_to(np.ravel(value), y.shape)
        return as_real(value + 0j) if is_complex else value if value.dtype == float else value.astype(float)

    family, theta = lift(rate)
    result, found = plainly(_solved, given, family, theta)
    y0 = as_real(y0).astype(float)
    if isinstance(start, Tracer):
        y0 = advance(rate, found.inside(found.start), y0, -displacement(start))
    solution = Solution(family, theta, y0, found, is_complex)

    # One solve of the sensitivity equations serves the output times and the events.
    t, conditions = np.asarray(result.t, float), given.get("events")
    conditions = [] if conditions is None else [conditions] if callable(conditions) else list(conditions)
    event_times = result.t_events or []
    known = np.reshape(np.transpose(result.y), (t.size, y0.size // (1 + is_complex)))
    states = solution.states(np.concatenate([t, *map(found.before, event_times)]), known)
    rows = iter(range(t.size, len(states)))
    events = [
        [solution.event(with_arguments(condition, args), time, states[next(rows)]) for time in times]
        for condition, times in zip(conditions, event_times)
    ]

    moving: dict[int, Any] = {}
    if given.get("t_eval") is None:
        stops = [time for some in events for time, _ in some if time == found.end]
        moving = {0: start, t.size - 1: stops[0] if result.status == 1 else end}
    elif isinstance(t_eval := as_array(given["t_eval"]), Tracer):
        moving = dict(zip(range(t.size), t_eval))
    ys, shifts = states[: t.size], {i: displacement(x) for i, x in moving.items() if isinstance(x, Tracer)}
    if shifts:
        at, order = list(shifts), np.arange(t.size)
        order[at] = t.size + np.arange(len(at))
        last = found.before if result.status == 1 and given.get("t_eval") is None else lambda time: time
        moved = [_shifted(solution, t[i], ys[i], shifts[i], last) for i in at]
        ys = np.concatenate([ys, np.stack(moved)])[order]
        t = np.concatenate([t, np.stack([t[i] + shifts[i] for i in at])])[order]

    fields = {"t": t, "y": solution.shown(ys).T, "sol": solution if given.get("dense_output") else None}
    if conditions:
        fields["t_events"] = [as_array([time for time, _ in some]) for some in events]
        fields["y_events"] = [as_array([solution.shown(y) for _, y in some]) for some in events]
    return with_fields(result, **fields)


def _shifted(solution: Solution, t: float, y: Array, dt: Any, side: Function) -> Array:
    """`y` a vanishing time later, by the equation as it is at `side(t)`."""
    if side(t) == t:
        return solution.moved(t, y, dt)
    offset = as_real(solution.found.interpolant(side(t))) - ignore_derivatives(y)
    return solution.moved(side(t), y + offset, dt) - offset


@solver(integrate.odeint)
def odeint(given: dict[str, Any]) -> Array:
    for name in ("full_output", "tcrit"):
        if given.get(name) is not None and np.any(given[name]):
            raise unsupported(f"integrate.odeint with {name}", "Use solve_ivp.")
    func, t = with_arguments(given["func"], given.get("args", ())), as_array(given["t"])
    options = {name: 1.49012e-8 if given.get(name) is None else given[name] for name in ("rtol", "atol")}
    rate, y0 = func if given.get("tfirst") else lambda t, y: func(y, t), np.atleast_1d(as_array(given["y0"]))
    options.update(method="LSODA", max_step=given.get("hmax") or np.inf)
    # Unlike t_eval, the dense solution takes repeated times.
    return solve_ivp(rate, (t[0], ignore_derivatives(t[-1])), y0, t_eval=(), dense_output=True, **options).sol(t).T
