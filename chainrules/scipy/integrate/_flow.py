"""The solution of y' = f(t, y, theta) at given times, and its sensitivity equations.

Forward mode solves the tangent equation beside the original. Reverse mode solves the adjoint equation backwards along
the interpolated solution, which is stable even where solving for y backwards is not. The derivative of the adjoint is
the adjoint of the tangent equation, so the two primitives give every order.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, sparse

from ... import NoTangent, Pullback, Thunk, frule, ignore_derivatives, jvp, materialize, primitive, rrule, vjp
from .._mirrors import Array, Function
from .._solvers import not_converged
from ._families import change_detector
from ._jumps import require_no_jump_on_solution

_EXPLICIT = ("RK23", "RK45", "DOP853")


class Schedule:
    """The start time, the distinct output times in the order of integration, and the options of `solve_ivp`."""

    def __init__(self, start: float, times: Array, options: dict[str, Any]) -> None:
        self.start, self.times, self.options = start, times, options

    def solve(self, rate: Function, y0: Array, **output: Any) -> Any:
        options = {name: np.resize(x, y0.size) if np.ndim(x) else x for name, x in self.options.items()}
        return _solved(rate, (self.start, self.times[-1]), y0, **options, **output)


def _solved(rate: Function, span: Any, y0: Array, **options: Any) -> Any:
    def finite_rate(t: float, y: Array) -> Array:
        value = rate(t, y)
        if t == span[0] and not np.all(np.isfinite(value)):  # SciPy would shrink its step for ever
            raise not_converged("integrate.solve_ivp", f"its sensitivity equation is not finite at t = {t}.")
        return value

    result = integrate.solve_ivp(finite_rate, span, y0, **options)
    if not result.success or not np.all(np.isfinite(result.y)):
        raise not_converged("integrate.solve_ivp", f"in its sensitivity equation. {result.message}")
    return result


@dataclass(eq=False)
class WithTangents:
    """The family of an equation and its tangent equation. Its parameters are [theta, dtheta], its state [y, dy]."""

    family: Any

    def at(self, vector: Array) -> Function:
        theta, dtheta = _halves(vector)

        def rate(t: float, state: Array) -> Array:
            y, dy = _halves(state)
            return np.concatenate(jvp(lambda theta, y: self.family.at(theta)(t, y), (theta, y), (dtheta, dy)))

        return rate


def _halves(x: Array) -> tuple[Array, Array]:
    return x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]


def _with_tangents(family: Any, theta: Array, y0: Array, dtheta: Any, dy0: Any) -> tuple[Any, Array, Array, Any]:
    """The arguments for `WithTangents`, and the unit by which the tangents are scaled to suit the user's atol."""
    dtheta, dy0 = materialize(dtheta, theta), materialize(dy0, y0)
    point, tangent = ignore_derivatives((np.concatenate([theta, y0]), np.concatenate([dtheta, dy0])))
    unit = np.max(np.abs(tangent) / np.maximum(np.abs(point), 1))
    unit = unit + (unit == 0)
    return WithTangents(family), np.concatenate([theta, dtheta / unit]), np.concatenate([y0, dy0 / unit]), unit


@primitive
def flow(family: Any, theta: Array, y0: Array, schedule: Schedule, known: Array | None = None) -> Array:
    """The states at the schedule's times, one in each row. If SciPy has found them already, they are `known`."""
    if known is not None:
        return known.copy()
    if schedule.times[-1] == schedule.start:
        return y0[None].copy()
    higher_order = isinstance(family, WithTangents) and isinstance(family.family, WithTangents)
    result = schedule.solve(family.at(theta), y0, t_eval=schedule.times, dense_output=higher_order)
    if higher_order:
        states = _halves(result.sol(result.sol.ts).T)[0]
        require_no_jump_on_solution(family.family, _halves(theta)[0], result.sol.ts, states, kink=True)
    return result.y.T


def _flow_tangent(family: Any, theta: Array, y0: Array, schedule: Schedule, dtheta: Any, dy0: Any) -> Array:
    family, theta, y0, unit = _with_tangents(family, theta, y0, dtheta, dy0)
    return unit * _halves(flow(family, theta, y0, schedule))[1]


@frule.register(flow)
def flow_frule(
    tangents: Any, f: Function, family: Any, theta: Array, y0: Array, schedule: Schedule, known: Any = None
) -> Any:
    return f(family, theta, y0, schedule, known), _flow_tangent(family, theta, y0, schedule, *tangents[2:4])


@rrule.register(flow)
def flow_rrule(
    f: Function, family: Any, theta: Array, y0: Array, schedule: Schedule, known: Any = None
) -> tuple[Array, Pullback]:
    # The sample is taken at an arbitrary inner time, as the function may be singular at a round one.
    require_unchanged = change_detector(
        family, theta, schedule.start + 0.382 * (schedule.times[-1] - schedule.start), y0
    )

    def flow_pullback(dys: Array) -> Any:
        require_unchanged()
        return NoTangent(), NoTangent(), *adjoint(family, theta, y0, schedule, dys), NoTangent(), NoTangent()

    return f(family, theta, y0, schedule, known), flow_pullback


@primitive
def adjoint(family: Any, theta: Array, y0: Array, schedule: Schedule, dys: Array) -> tuple[Array, Array]:
    """The gradient of `sum(dys * flow(...))` in `theta` and in `y0`."""
    n, unit = y0.size, np.max(np.abs(dys))
    if schedule.times[-1] == schedule.start or unit == 0:
        return np.zeros(theta.size), dys.sum(axis=0)
    if not np.isfinite(unit):
        return np.full(theta.size, np.nan), np.full(n, np.nan)
    solution = schedule.solve(family.at(theta), y0, dense_output=True).sol
    if isinstance(family, WithTangents):
        require_no_jump_on_solution(family, theta, solution.ts, solution(solution.ts).T, kink=True)
    last: list[Any] = [None, None]

    def pullback_at(t: float) -> Function:
        """The pullback of the right-hand side. An implicit method asks for the same `t` many times in a row."""
        if t != last[0]:
            last[:] = t, vjp(lambda y, theta: family.at(theta)(t, y), solution(t), theta)[1]
        return last[1]

    def rate(t: float, state: Array) -> Array:
        return -np.concatenate(pullback_at(t)(state[:n]))

    def jacobian(t: float, state: Array) -> Any:
        columns = sparse.csc_array(np.stack([rate(t, np.eye(1, n, i)[0]) for i in range(n)], axis=1))
        columns.resize(state.size, state.size)
        return columns

    method, rtol = schedule.options.get("method", "RK45"), np.min(schedule.options.get("rtol", 1e-3))
    explicit = getattr(method, "__name__", method) in _EXPLICIT
    options = {"method": method} if explicit else {"method": "Radau", "jac": jacobian}
    options.update(rtol=rtol, atol=1e-3 * rtol, max_step=schedule.options.get("max_step", np.inf))
    # Stopping where the solution's own steps did keeps this solve from stepping over something that only y felt.
    stops = np.unique(np.concatenate([solution.ts[:: 1 if explicit else 8], schedule.times]))
    stops = stops[::-1] if schedule.times[-1] > schedule.start else stops
    impulses, state = dict(zip(schedule.times, dys / unit)), np.zeros(n + theta.size)
    for here, there in zip(stops, [*stops[1:], None]):
        state[:n] += impulses.get(here, 0)
        if there is not None and abs(there - here) > 100 * np.spacing(abs(here)) and state[:n].any():
            state = _solved(rate, (here, there), state, first_step=abs(there - here), **options).y[:, -1].copy()
    return unit * state[n:], unit * state[:n]


def _adjoint_tangent(
    family: Any, theta: Array, y0: Array, schedule: Schedule, dys: Array, tangents: Any, ddys: Array
) -> Any:
    """The change of `adjoint` along `tangents` of theta and y0, and `ddys` of `dys`."""
    family, theta, y0, unit = _with_tangents(family, theta, y0, *tangents)
    both = adjoint(family, theta, y0, schedule, np.concatenate([ddys, unit * dys], axis=1))
    return tuple(_halves(part)[0] for part in both)


@frule.register(adjoint)
def adjoint_frule(
    tangents: Any, f: Function, family: Any, theta: Array, y0: Array, schedule: Schedule, dys: Array
) -> Any:
    change = _adjoint_tangent(family, theta, y0, schedule, dys, tangents[2:4], materialize(tangents[5], dys))
    return f(family, theta, y0, schedule, dys), change


@rrule.register(adjoint)
def adjoint_rrule(
    f: Function, family: Any, theta: Array, y0: Array, schedule: Schedule, dys: Array
) -> tuple[Any, Pullback]:
    def adjoint_pullback(cotangents: Any) -> Any:  # a Hessian is its own transpose
        both = Thunk(lambda: _adjoint_tangent(family, theta, y0, schedule, dys, cotangents, np.zeros(dys.shape)))
        ddys = Thunk(lambda: _flow_tangent(family, theta, y0, schedule, *cotangents))
        return NoTangent(), NoTangent(), Thunk(lambda: both[0]), Thunk(lambda: both[1]), NoTangent(), ddys

    return f(family, theta, y0, schedule, dys), adjoint_pullback
