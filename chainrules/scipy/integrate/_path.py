"""SciPy's plain solution of a differential equation, and what its derivatives need to know of it."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import numpy as np
from scipy import integrate

from .._mirrors import Array
from .._solvers import not_converged, run_solver
from ._crossings import Survey
from ._families import as_real
from ._flow import Schedule
from ._marching import Control
from ._replaying import remembered

_LOOSEST = 1e-6
"""A derivative can be far more sensitive than its solution, so it is taken along one of at least this `rtol`."""

_LOOSEST_AT_SWITCHES = 1e-9
"""With a switch in the state, any error in the time of crossing is spent under the wrong formula."""

_EARLY = 1e-9
"""A terminal event is approached from this fraction of the time before it, as the equation may change there."""


class _TooSlowError(Exception):
    pass


def _refined(result: Any, given: dict[str, Any], rtol: float, atol: Array) -> Any:
    """The same solve at tighter tolerances. If that meets other events, or chatters on a switch, `result` must do."""
    calls = itertools.count()

    def limited(*args: Any) -> Any:
        if next(calls) > 30 * result.nfev + 10_000:
            raise _TooSlowError
        return given["fun"](*args)

    with contextlib.suppress(_TooSlowError):
        fine = run_solver(integrate.solve_ivp, given, fun=limited, dense_output=True, t_eval=None, rtol=rtol, atol=atol)
        if not fine.success:
            raise not_converged(
                "integrate.solve_ivp", f"at rtol={rtol:.0e}, which its derivative needs. {fine.message}"
            )
        if [*map(len, fine.t_events or ())] == [*map(len, result.t_events or ())]:
            return fine
    return result


class Path:
    """`result` is what the caller asked of SciPy, and `fine` the solve along which derivatives are taken.

    It is not a struct, so engines leave it alone.
    """

    def __init__(self, given: dict[str, Any], family: Any, theta: Array, order: int) -> None:
        result = self.result = self.fine = run_solver(integrate.solve_ivp, given, dense_output=True)
        if not result.success:
            raise not_converged("integrate.solve_ivp", result.message)
        asked = max(np.min(given.get("rtol", 1e-3)), 1e-13)
        peak = np.max(np.abs(result.sol(result.sol.ts)), axis=1)
        asked_atol = np.broadcast_to(given.get("atol", 1e-6), peak.shape)
        for loosest in _LOOSEST, _LOOSEST_AT_SWITCHES:
            rtol = float(min(asked, loosest))
            atol = np.minimum(asked_atol * rtol / asked, loosest * (peak.max() or np.inf))
            if rtol < asked or np.any(atol < asked_atol / 10):
                self.fine = _refined(self.fine, given, rtol, atol)
            self._explore(family, theta, order)
            if rtol <= _LOOSEST_AT_SWITCHES or not any(crossing.reads_state for crossing in self.moving):
                break

        states = np.abs(self.interpolated(self.fine.sol.ts))
        atol = np.resize(np.maximum(atol, 1e-300), len(states))
        scale = np.maximum(np.max(states, axis=1), atol / rtol)
        scale = np.where(scale > 1e-250, scale, 1.0)
        method = given.get("method", "RK45")
        self.control = Control(
            method=getattr(method, "__name__", method),
            rtol=rtol,
            atol=atol,
            max_step=given.get("max_step", np.inf),
            scale=scale,
            depth=np.minimum((atol + rtol * states[:, -1]) / scale, rtol),
            nodes=np.union1d(self.fine.sol.ts, result.sol.ts).tolist(),
            breaks=[(crossing.before, crossing.after) for crossing in self.survey.breaks],
        )
        self._replays: dict[Any, Any] = {}

    def _explore(self, family: Any, theta: Array, order: int) -> None:
        """Find the switches. The equation may be read from `first` to `last`, and is sampled at the `points`."""
        ts, terminal = self.fine.sol.ts, self.result.status == 1
        self.start, self.end = float(ts[0]), float(ts[-1])
        self.sign = 1 if self.end >= self.start else -1
        last = self.end - _EARLY * (self.end - self.start) if terminal else self.end
        first, last = np.nextafter([self.start, last], (self.start + self.end) / 2)  # a jump at an end does no harm
        nodes = np.unique(np.clip(np.append(ts, np.linspace(first, last, 33)), min(first, last), max(first, last)))
        # Irregular times, as a function may be singular at a round one.
        chosen = np.append(nodes[1:-1], first + (last - first) * np.arange(0.0382, 1, 0.0618))
        self.points = [(float(t), self.interpolated(t)) for t in np.sort(chosen)[:: len(chosen) // 32 + 1]]
        remembered(family, theta, self.points)()  # it must give the same values twice
        self.survey = Survey("solve_ivp", family, theta, self.interpolated, nodes[:: self.sign], order)
        self.moving, self.first, self.last = self.survey.moving, self.survey.first, float(last)
        if terminal and self.moving and abs(self.moving[-1].at - last) < 1e-6 * abs(last - first):
            self.last = self.moving.pop().before  # the switch is the event itself

    def interpolated(self, t: Any) -> Array:
        return as_real(self.fine.sol(t).T).T

    def inside(self, t: float) -> float:
        """The time at which to read the equation for `t`: off the ends and off any switch, where it may jump."""
        t = sorted((self.first, float(t), self.last))[1]
        return next((c.before for c in self.moving if (t - c.before) * (c.after - t) >= 0), t)

    def schedule(self, start: float, times: Array, traced_y0: bool) -> Schedule:
        return Schedule(start, times, self.control, self.points, traced_y0, self._replays)
