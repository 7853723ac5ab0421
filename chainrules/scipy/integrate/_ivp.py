"""`solve_ivp` and `odeint`: SciPy's solution, with the derivatives of the exact one."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from ... import Tracer, as_array, ignore_derivatives, with_value
from .._mirrors import Array, Function, unsupported
from .._solvers import (
    at_root,
    call_untraced,
    mirrored_solver,
    not_converged,
    perturbation,
    run_solver,
    with_arguments,
    with_fields,
)
from .._tracers import tracer_depth
from ._families import advance, as_complex, as_real, parametrise, retreat
from ._flow import flow
from ._path import Path
from ._replaying import remembered


@dataclass(eq=False)
class Solution:
    """What `dense_output=True` gives under differentiation: the solution at any times, traced or not."""

    recall: Callable[[], Any]
    """Gives the family as it was during the solve."""
    theta: Array
    y0: Array
    path: Path
    is_complex: bool

    t_min = property(lambda self: self.path.result.sol.t_min)
    t_max = property(lambda self: self.path.result.sol.t_max)

    def __call__(self, t: Any) -> Array:
        t = as_array(t)
        times = np.ravel(ignore_derivatives(t))
        if np.ndim(t) > 1 or np.any((times < self.t_min) | (times > self.t_max)):
            raise ValueError(f"t must be a number or a vector, between {self.t_min} and {self.t_max}.")
        family = self.recall()
        states = self.states(family, times)
        if isinstance(t, Tracer):
            delays = perturbation(np.ravel(t))
            states = np.stack([self.advanced(family, *row) for row in zip(times, states, delays)])
        ys = with_value(self.as_given(states), self.path.result.sol(times).T) if times.size else self.as_given(states)
        return ys.T if np.ndim(t) else ys[0]

    def states(self, family: Any, times: Array) -> Array:
        """The real states at plain times, one in each row. The solve starts afresh after each switch that moves."""
        path, y, start = self.path, self.y0, self.path.start
        if not times.size:
            return np.zeros((0, y.size))
        within = [path.start if t == path.start else path.inside(t) for t in times]
        distinct, again = np.unique(path.sign * np.array(within), return_inverse=True)
        pending, rows = path.sign * distinct, []
        for crossing in (*path.moving, None):
            end = crossing.before if crossing else pending[-1]
            count = np.sum(path.sign * (pending - end) <= 0)
            wanted = pending if count == pending.size else np.append(pending[:count], end)
            wanted = wanted[:-1] if wanted.size > 1 and wanted[-1] == wanted[-2] else wanted
            schedule = path.schedule(start, wanted, isinstance(y, Tracer))
            found = flow(family, self.theta, y, schedule, path.survey.state(wanted).T)
            rows.append(found[:count])
            if crossing is None or count == pending.size:
                break
            f, dt = family.at(self.theta), path.survey.delay(crossing, family, self.theta, found[-1])
            y = with_value(advance(f, crossing.before, found[-1], dt), path.survey.state(crossing.after))
            y, start, pending = retreat(f, crossing.after, y, dt), crossing.after, pending[count:]
        return np.concatenate(rows)[again]

    def advanced(self, family: Any, t: float, y: Array, dt: Any) -> Array:
        """The state `y` at `t`, a vanishing time `dt` later."""
        t = self.path.inside(t)
        return advance(family.at(self.theta), t, with_value(y, self.path.survey.state(t)), dt)

    def as_given(self, states: Array) -> Array:
        """Real states, made complex again if the user's are."""
        return as_complex(states) if self.is_complex else states

    def event(self, family: Any, condition: Function, t: float, y: Array) -> tuple[Any, Array]:
        """The delay and the state of the event at `t`, where the state is `y`."""

        def residual(dt: Any) -> Any:
            return condition(self.path.inside(t) + dt, self.as_given(self.advanced(family, t, y, dt)))

        miss = call_untraced(residual, 0.0)
        dt = at_root(lambda dt: residual(dt) - miss, np.float64(0))
        return dt, self.advanced(family, t, y, dt)


def _solution(given: dict[str, Any], args: tuple[Any, ...]) -> tuple[Solution, Any]:
    fun, y0, start = with_arguments(given["fun"], args), as_array(given["y0"]), given["t_span"][0]
    is_complex, vectorized = np.result_type(y0).kind == "c", given.get("vectorized")

    def rate(t: Any, state: Array) -> Array:
        y = as_complex(state) if is_complex else state
        value = as_array(fun(t, y[:, None] if vectorized else y))
        if np.shape(value) != y.shape:
            value = np.broadcast_to(np.ravel(value), y.shape)
        return as_real(value + 0j) if is_complex else value if value.dtype == float else value.astype(float)

    family, theta = parametrise(rate)
    y0 = as_real(y0).astype(float)
    order = tracer_depth(np.concatenate([theta, np.ravel(y0), np.ravel(as_array(start))]))
    path = call_untraced(Path, given, family, theta, order)
    theta = theta + path.survey.shift
    if isinstance(start, Tracer):  # step back from the traced start to the plain one
        moved = retreat(
            family.at(theta), path.first, with_value(y0, path.survey.state(path.first)), perturbation(start)
        )
        y0 = with_value(moved, path.interpolated(path.start))
    return Solution(remembered(family, theta, path.points), theta, y0, path, is_complex), family


@mirrored_solver(integrate.solve_ivp)
def solve_ivp(given: dict[str, Any]) -> Any:
    args = tuple(() if given.get("args") is None else given["args"])
    solution, family = _solution(given, args)
    result, fine, (start, end) = solution.path.result, solution.path.fine, given["t_span"]

    # One solve of the sensitivity equations serves the output times and the events.
    t, conditions, t_eval = np.asarray(result.t, float), given.get("events"), given.get("t_eval")
    conditions = [] if conditions is None else [conditions] if callable(conditions) else list(conditions)
    times = t if t_eval is not None else np.append(t[:-1], solution.path.end)
    states = solution.states(family, np.concatenate([times, *(fine.t_events or ())]))
    rows = iter(range(t.size, len(states)))
    events = [
        [solution.event(family, with_arguments(condition, args), time, states[next(rows)]) for time in some]
        for condition, some in zip(conditions, fine.t_events or ())
    ]

    if t_eval is not None:
        moving = dict(zip(range(t.size), as_array(t_eval))) if isinstance(as_array(t_eval), Tracer) else {}
    else:  # only the first and last times can be traced
        if result.status == 1:
            ends = (dt for some, ts in zip(events, fine.t_events) for (dt, _), at in zip(some, ts) if at == times[-1])
            end = next(ends)
        moving = {0: start, t.size - 1: end}
    states = states[: t.size]
    delays = {i: perturbation(time) for i, time in moving.items() if isinstance(time, Tracer)}
    if delays:
        order = np.arange(t.size)
        order[list(delays)] = t.size + np.arange(len(delays))
        later = [solution.advanced(family, times[i], states[i], dt) for i, dt in delays.items()]
        states = np.concatenate([states, np.stack(later)])[order]
        t = np.concatenate([t, np.stack([t[i] + dt for i, dt in delays.items()])])[order]

    known = np.reshape(np.transpose(result.y), (t.size, solution.y0.size // (1 + solution.is_complex)))
    fields = {
        "t": t,
        "y": with_value(solution.as_given(states), known).T,
        "sol": solution if given.get("dense_output") else None,
    }
    if conditions:
        fields["t_events"] = [ts + as_array([dt for dt, _ in some]) for some, ts in zip(events, result.t_events)]
        fields["y_events"] = [
            with_value(solution.as_given(as_array([y for _, y in some])), ys) if some else ys
            for some, ys in zip(events, result.y_events)
        ]
    return with_fields(result, **fields)


def _plain_odeint(given: dict[str, Any]) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", integrate.ODEintWarning)
        ys, report = run_solver(integrate.odeint, given, full_output=True)
    if report["message"] != "Integration successful." and np.ptp(given["t"]):
        raise not_converged("integrate.odeint", report["message"])
    return ys


@mirrored_solver(integrate.odeint)
def odeint(given: dict[str, Any]) -> Array:
    for name in ("full_output", "tcrit"):
        if given.get(name) is not None and np.any(given[name]):
            raise unsupported(f"integrate.odeint with {name}", "Use solve_ivp.")
    ys = call_untraced(_plain_odeint, given)
    func, t = with_arguments(given["func"], given.get("args", ())), as_array(given["t"])
    options = {name: 1.49012e-8 if given.get(name) is None else given[name] for name in ("rtol", "atol")}
    rate, y0 = func if given.get("tfirst") else lambda t, y: func(y, t), np.atleast_1d(as_array(given["y0"]))
    options.update(fun=rate, t_span=(t[0], ignore_derivatives(t[-1])), y0=y0, method="LSODA")
    solution, _ = _solution({"fun": rate, **options, "max_step": given.get("hmax") or np.inf}, ())
    return with_value(solution(t).T, ys)
