"""`solve_ivp` and `odeint`: SciPy's solution, with the derivatives of the exact one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from ... import Tracer, as_array, ignore_derivatives
from .._mirrors import Array, Function, unsupported
from .._solvers import at_root, call_untraced, mirrored_solver, not_converged, run_solver, with_arguments, with_fields
from ._families import advance, as_complex, as_real, parametrise, perturbation
from ._flow import Schedule, flow
from ._jumps import require_no_jump_on_solution

_EARLY = 1e-9
"""An event is approached from this fraction of the time before it, as the equation may change at the event."""


class _PlainSolution:
    """SciPy's own solution. It is not a struct, so engines leave it alone."""

    def __init__(self, result: Any, given: dict[str, Any]) -> None:
        self.interpolant, self.start, self.end = result.sol, float(result.sol.ts[0]), float(result.sol.ts[-1])
        self.options = {name: x for name, x in given.items() if name in ("method", "rtol", "atol", "max_step")}
        self.direction = 1.0 if self.end >= self.start else -1.0

    def inside(self, t: float) -> float:
        """`t`, moved off the ends of the interval, at which the equation may jump."""
        return float(np.nextafter(t, (self.start + self.end) / 2)) if t in (self.start, self.end) else t

    def before(self, t: Any) -> Any:
        """Just before an event at `t`."""
        return t - _EARLY * (t - self.start)


@dataclass(eq=False)
class Solution:
    """What `dense_output=True` gives under differentiation: the solution at any times, traced or not."""

    family: Any
    theta: Array
    y0: Array
    plain: _PlainSolution
    is_complex: bool

    t_min = property(lambda self: self.plain.interpolant.t_min)
    t_max = property(lambda self: self.plain.interpolant.t_max)

    def __call__(self, t: Any) -> Array:
        t = as_array(t)
        times = np.ravel(ignore_derivatives(t))
        if np.ndim(t) > 1 or np.any((times < self.t_min) | (times > self.t_max)):
            raise ValueError(f"t must be a number or a vector, between {self.t_min} and {self.t_max}.")
        states = self.states(times)
        if isinstance(t, Tracer):
            states = np.stack([self.advanced(*row) for row in zip(times, states, perturbation(np.ravel(t)))])
        return self.as_given(states).T if np.ndim(t) else self.as_given(states)[0]

    def states(self, times: Array, known: Array | None = None) -> Array:
        """The real states at plain times, one in each row. `known` has SciPy's values for the first of them."""
        plain = self.plain
        if not times.size:
            return np.zeros((0, self.y0.size))
        values = as_real(plain.interpolant(times).T)
        if known is not None:
            values[: len(known)] = as_real(known)
        distinct, first, again = np.unique(plain.direction * times, return_index=True, return_inverse=True)
        schedule = Schedule(plain.start, plain.direction * distinct, plain.options)
        return flow(self.family, self.theta, self.y0, schedule, values[first])[again]

    def advanced(self, t: float, y: Array, dt: Any) -> Array:
        """The state `y` at `t`, a vanishing time `dt` later."""
        return advance(self.family.at(self.theta), self.plain.inside(t), y, dt)

    def as_given(self, states: Array) -> Array:
        """Real states, made complex again if the user's are."""
        return as_complex(states) if self.is_complex else states

    def event(self, condition: Function, t: float, y: Array) -> tuple[Any, Array]:
        """The time and state of the event at `t`, from the state `y` just before it."""
        early = self.plain.before(t)

        def residual(dt: Any) -> Any:
            return condition(early + dt, self.as_given(self.advanced(early, y, dt)))

        dt = at_root(residual, np.float64(t - early))
        return t + perturbation(dt), self.advanced(early, y, dt)


def _solve_plain(given: dict[str, Any], family: Any, theta: Array) -> tuple[Any, _PlainSolution]:
    result = run_solver(integrate.solve_ivp, given, dense_output=True)
    if not result.success:
        raise not_converged("integrate.solve_ivp", result.message)
    plain = _PlainSolution(result, given)
    if plain.start != plain.end:
        times = np.array(result.sol.ts)
        times[-1] = plain.before(times[-1]) if result.status == 1 else times[-1]
        require_no_jump_on_solution(family, theta, times, as_real(result.sol(times).T), kink=False)
    return result, plain


@mirrored_solver(integrate.solve_ivp)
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

    family, theta = parametrise(rate)
    result, plain = call_untraced(_solve_plain, given, family, theta)
    y0 = as_real(y0).astype(float)
    if isinstance(start, Tracer):  # step back from the traced start to the plain one
        delay = perturbation(start)
        y0 = advance(rate, plain.inside(plain.start) + delay, y0, -delay)
    solution = Solution(family, theta, y0, plain, is_complex)

    # One solve of the sensitivity equations serves the output times and the events.
    t, conditions = np.asarray(result.t, float), given.get("events")
    conditions = [] if conditions is None else [conditions] if callable(conditions) else list(conditions)
    event_times = result.t_events or []
    known = np.reshape(np.transpose(result.y), (t.size, y0.size // (1 + is_complex)))
    states = solution.states(np.concatenate([t, *map(plain.before, event_times)]), known)
    rows = iter(range(t.size, len(states)))
    events = [
        [solution.event(with_arguments(condition, args), time, states[next(rows)]) for time in times]
        for condition, times in zip(conditions, event_times)
    ]

    if given.get("t_eval") is None:  # only the first and last times can be traced
        if result.status == 1:
            end = next(time for some in events for time, _ in some if time == plain.end)
        traced_times = {0: start, t.size - 1: end}
    else:
        t_eval = as_array(given["t_eval"])
        traced_times = dict(zip(range(t.size), t_eval)) if isinstance(t_eval, Tracer) else {}
    from_before = result.status == 1 and given.get("t_eval") is None
    t, ys = _at_traced_times(solution, t, states[: t.size], traced_times, from_before)

    fields = {"t": t, "y": solution.as_given(ys).T, "sol": solution if given.get("dense_output") else None}
    if conditions:
        fields["t_events"] = [as_array([time for time, _ in some]) for some in events]
        fields["y_events"] = [as_array([solution.as_given(y) for _, y in some]) for some in events]
    return with_fields(result, **fields)


def _at_traced_times(solution: Solution, t: Array, ys: Array, times: dict[int, Any], from_before: bool) -> Any:
    """`t` and the states `ys`, with the derivatives that come from the traced `times[i]` for which `t[i]` stands.

    With `from_before` the equation is read just before each time, as it may change at a terminal event.
    """
    shifts = {i: perturbation(time) for i, time in times.items() if isinstance(time, Tracer)}
    if not shifts:
        return t, ys

    def shifted(t: float, y: Array, dt: Any) -> Array:
        if not from_before:
            return solution.advanced(t, y, dt)
        early = solution.plain.before(t)
        offset = as_real(solution.plain.interpolant(early)) - ignore_derivatives(y)
        return solution.advanced(early, y + offset, dt) - offset

    order = np.arange(t.size)
    order[list(shifts)] = t.size + np.arange(len(shifts))
    ys = np.concatenate([ys, np.stack([shifted(t[i], ys[i], dt) for i, dt in shifts.items()])])[order]
    return np.concatenate([t, np.stack([t[i] + dt for i, dt in shifts.items()])])[order], ys


@mirrored_solver(integrate.odeint)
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
