"""The solution of y' = f(t, y, theta) at given times, and its sensitivity equations.

A small system solves its tangent equation beside the original for all inputs at once, and both modes multiply by the
result. A large one solves it for one tangent in forward mode. In reverse mode it solves the adjoint equation backwards
along the interpolated solution, which is stable even where solving for y backwards is not. The derivative of the
adjoint is the adjoint of the tangent equation, so the two primitives give every order.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ... import (
    DifferentiationError,
    NoTangent,
    Pullback,
    Thunk,
    ZeroTangent,
    frule,
    ignore_derivatives,
    jacobian,
    jvp,
    materialize,
    primitive,
    rrule,
    strong_multiply,
    vjp,
)
from .._mirrors import Array, Function
from .._solvers import irregular
from ._marching import Control, Run, System, solved
from ._replaying import Replayed, remembered


class Schedule:
    """The start time and the distinct output times, in the order of integration.

    `points` are some (t, y) on the solution. Schedules for one function share the dict of its `replays`.
    """

    def __init__(
        self, start: float, times: Array, control: Control, points: list[Any], traced_y0: bool, replays: dict[Any, Any]
    ) -> None:
        self.start, self.times, self.control = start, times, control
        self.points, self.traced_y0, self._replays = points, traced_y0, replays

    def replayed(self, family: Any, f: Function) -> Function:
        """`f(family, ...)`, for a solver to call. One recording serves families that are built alike."""
        layers = _layers(family)
        key = f, id(layers[-1]), *(layer.count for layer in layers[:-1])
        if key not in self._replays:
            self._replays[key] = Replayed(functools.partial(f, family), patience=1)  # a solve takes hundreds of calls
        return self._replays[key]


@dataclass(eq=False)
class WithTangents:
    """The family of an equation and `count` tangent equations, with parameters [theta, *dthetas], state [y, *dys]."""

    family: Any
    count: int

    def parts(self, x: Array) -> tuple[Array, Array]:
        """Of parameters or of a state: the original's, and a row for each tangent."""
        size = x.size // (1 + self.count)
        return x[:size], x[size:].reshape(self.count, size)

    def at(self, vector: Array) -> Function:
        theta, dthetas = self.parts(vector)

        def rate(t: float, state: Array) -> Array:
            def f(theta: Array, y: Array) -> Array:
                return self.family.at(theta)(t, y)

            y, dys = self.parts(state)
            return _or_just_after(lambda y: slopes(f, y, dys), y, lambda: f(theta, y))

        def slopes(f: Function, y: Array, dys: Array) -> Array:
            if self.count <= y.size:
                pushed = [jvp(f, (theta, y), tangents) for tangents in zip(dthetas, dys)]
                return np.concatenate([pushed[0][0], *(tangent for _, tangent in pushed)])
            value, pullback = vjp(f, theta, y)
            rows = np.stack([np.concatenate(pullback(unit)) for unit in np.eye(y.size)])
            tangents = np.sum(strong_multiply(np.concatenate([dthetas, dys], axis=1)[:, None], rows), axis=2)
            return np.concatenate([value, np.ravel(tangents)])

        return rate


def _or_just_after(derivative: Function, y: Array, rate: Function) -> Array:
    """A special case of the right side, such as `if y == 0`, doesn't count if the solution leaves it at once."""
    try:
        return derivative(y)
    except DifferentiationError:
        return derivative(y + 1e-12 * _sizes(ignore_derivatives(y)) * np.sign(ignore_derivatives(rate())))


def _layers(family: Any) -> list[Any]:
    return [family, *_layers(family.family)] if isinstance(family, WithTangents) else [family]


def _rate(family: Any, theta: Array, t: float, y: Array) -> Array:
    return family.at(theta)(t, y)


def _pulled(family: Any, theta: Array, t: float, y: Array, cotangent: Array) -> Array:
    def pulled(y: Array) -> Array:
        return np.concatenate(vjp(lambda y, theta: family.at(theta)(t, y), y, theta)[1](cotangent))

    return _or_just_after(pulled, y, lambda: family.at(theta)(t, y))


def _patterns(family: Any, theta: Array, schedule: Schedule) -> list[Any]:
    """Where the Jacobians in the state and in `theta` are not 0, near the solution."""
    if isinstance(family, WithTangents):  # each tangent is fed by itself and by the original
        blocks = np.eye(1 + family.count)
        blocks[:, 0] = 1
        return [sparse.kron(blocks, x, "csc") for x in _patterns(family.family, family.parts(theta)[0], schedule)]
    t, y = schedule.points[len(schedule.points) // 2]
    near = y + 1e-6 * schedule.control.scale * irregular(y.size), theta + 1e-9 * (theta == 0)
    in_y, in_theta = jacobian(lambda y, theta: family.at(theta)(t, y), (0, 1))(*near)
    return [sparse.csc_array(in_y != 0) + sparse.eye_array(y.size), sparse.csc_array(in_theta != 0)]


def _adjoint_pattern(family: Any, theta: Array, schedule: Schedule) -> Any:
    pattern = sparse.hstack(_patterns(family, theta, schedule), "csr").T
    pattern.resize(pattern.shape[0], pattern.shape[0])
    return pattern


def _sizes(theta: Array) -> Array:
    return np.where(np.isfinite(theta) & (theta != 0), np.abs(theta), 1)


def _guess(family: Any, theta: Array, y0: Array, scale: Array) -> Array:
    """The size of each state, if a relative change of an input changes the solution by as much."""
    if not isinstance(family, WithTangents):
        return scale
    (theta, dthetas), (y0, dy0s) = family.parts(theta), family.parts(y0)
    inner = _guess(family.family, theta, y0, scale)
    units = np.max(np.abs(np.concatenate([dthetas / _sizes(theta), dy0s / inner], axis=1)), axis=1)
    return np.concatenate([inner, np.ravel(np.outer(np.where(units > 0, units, 1), inner))])


def _solve(family: Any, theta: Array, y0: Array, schedule: Schedule, dense: bool = False) -> Run:
    control, n = schedule.control, schedule.control.scale.size
    rate, pattern = schedule.replayed(family, _rate), functools.cache(lambda: _patterns(family, theta, schedule)[0])
    guess = _guess(family, theta, y0, control.scale)
    system = System(lambda t, y: rate(theta, float(t), y.copy()), pattern, y0, guess, given=n, group=n)
    return solved(system, control, schedule.start, schedule.times, dense)


@primitive
def flow(family: Any, theta: Array, y0: Array, schedule: Schedule, known: Array | None = None) -> Array:
    """The states at the schedule's times, one in each row. If SciPy has found them already, they are `known`."""
    if known is not None:
        return known.copy()
    if not np.all(np.isfinite(y0)) or np.any(np.isnan(theta)):
        return np.full((schedule.times.size, y0.size), np.nan)
    return y0[None].copy() if schedule.times[-1] == schedule.start else _solve(family, theta, y0, schedule).outputs


def _tangents(family: Any, theta: Array, y0: Array, schedule: Schedule, dthetas: Array, dy0s: Array) -> Array:
    """The tangents of `flow` for each row of `dthetas` and `dy0s`, indexed by time, row and state."""
    thetas, y0s = (np.concatenate([x, np.ravel(dxs)]) for x, dxs in ((theta, dthetas), (y0, dy0s)))
    states = flow(WithTangents(family, len(dthetas)), thetas, y0s, schedule)
    return states[:, y0.size :].reshape(len(states), len(dthetas), y0.size)


def _whole_jacobian(family: Any, theta: Array, y0: Array, schedule: Schedule) -> Array | None:
    """`_tangents` for each input in turn. None if that would cost much more than one solve of the adjoint."""
    count = theta.size + schedule.traced_y0 * y0.size
    if isinstance(family, WithTangents) or not 0 < count <= 100 or min(count, y0.size) > 8:
        return None
    units = np.eye(count, theta.size + y0.size)
    return _tangents(family, theta, y0, schedule, units[:, : theta.size], units[:, theta.size :])


def _flow_tangent(family: Any, theta: Array, y0: Array, schedule: Schedule, dtheta: Any, dy0: Any) -> Array:
    dthetas, dy0s = materialize(dtheta, theta)[None], materialize(dy0, y0)[None]
    if theta.size > 1 and not isinstance(family, WithTangents):
        # A tangent may act for a moment only. A second, of all parameters, makes the solver stop wherever any acts.
        dthetas = np.concatenate([dthetas, irregular(theta.size)[None]])
        dy0s = np.concatenate([dy0s, np.zeros((1, y0.size))])
    return _tangents(family, theta, y0, schedule, dthetas, dy0s)[:, 0]


@frule.register(flow)
def flow_frule(
    tangents: Any, f: Function, family: Any, theta: Array, y0: Array, schedule: Schedule, known: Any = None
) -> Any:
    ys, whole = f(family, theta, y0, schedule, known), _whole_jacobian(family, theta, y0, schedule)
    if whole is None:
        return ys, _flow_tangent(family, theta, y0, schedule, *tangents[2:4])
    change = np.concatenate([materialize(tangents[2], theta), materialize(tangents[3], y0)])
    return ys, change[: whole.shape[1]] @ whole


@rrule.register(flow)
def flow_rrule(
    f: Function, family: Any, theta: Array, y0: Array, schedule: Schedule, known: Any = None
) -> tuple[Array, Pullback]:
    whole = _whole_jacobian(family, theta, y0, schedule)
    recall = _remembered(family, theta, schedule) if whole is None else lambda: family

    def flow_pullback(dys: Array) -> Any:
        if whole is None:
            dtheta, dy0 = adjoint(recall(), theta, y0, schedule, dys)
        else:
            change = np.einsum("tki,ti->k", whole, dys)
            dtheta, dy0 = change[: theta.size], change[theta.size :] if schedule.traced_y0 else ZeroTangent()
        return NoTangent(), NoTangent(), dtheta, dy0, NoTangent(), NoTangent()

    return f(family, theta, y0, schedule, known), flow_pullback


def _remembered(family: Any, theta: Array, schedule: Schedule) -> Function:
    if not isinstance(family, WithTangents):
        return remembered(family, theta, schedule.points)
    recall = _remembered(family.family, family.parts(theta)[0], schedule)
    return lambda: WithTangents(recall(), family.count)


@primitive
def adjoint(family: Any, theta: Array, y0: Array, schedule: Schedule, dys: Array) -> tuple[Array, Array]:
    """The gradient of `sum(dys * flow(...))` in `theta` and in `y0`."""
    n, control = y0.size, schedule.control
    scale = _guess(family, theta, y0, control.scale)
    unit = np.max(np.abs(dys) * scale)
    if schedule.times[-1] == schedule.start or unit == 0:
        return np.zeros(theta.size), dys.sum(axis=0)
    if not np.isfinite(unit):
        return np.full(theta.size, np.nan), np.full(n, np.nan)
    path = functools.lru_cache(4)(_solve(family, theta, y0, schedule, dense=True).path)
    pulled = schedule.replayed(family, _pulled)
    kicks = {t: np.pad(dy / unit, (0, theta.size)) for t, dy in zip(schedule.times, dys) if dy.any()}
    last = next(reversed(kicks))
    if last == schedule.start:
        return np.zeros(theta.size), dys[0].copy()
    at_start = kicks.pop(schedule.start, 0)
    system = System(
        lambda t, state: -pulled(theta, float(t), path(t), state[:n].copy()),
        functools.cache(lambda: _adjoint_pattern(family, theta, schedule)),
        x0=np.zeros(n + theta.size),
        guess=1 / np.concatenate([scale, _sizes(theta)]),
        given=0,
        group=n + theta.size,
        kicks=kicks,
    )
    state = unit * (solved(system, control, last, np.array([schedule.start])).outputs[0] + at_start)
    return state[n:], state[:n]


def _adjoint_tangent(
    family: Any, theta: Array, y0: Array, schedule: Schedule, dys: Array, tangents: Any, ddys: Array
) -> Any:
    """The change of `adjoint` along `tangents` of theta and y0, and `ddys` of `dys`."""
    thetas, y0s = (np.concatenate([x, materialize(dx, x)]) for x, dx in zip((theta, y0), tangents))
    both = adjoint(WithTangents(family, 1), thetas, y0s, schedule, np.concatenate([ddys, dys], axis=1))
    return both[0][: theta.size], both[1][: y0.size]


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
