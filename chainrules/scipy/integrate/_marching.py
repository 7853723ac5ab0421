"""Solving a sensitivity equation with SciPy's steppers, so that each entry is accurate at its own scale.

That scale is only known afterwards. So a solve starts from a guess, and is repeated if an entry stayed far below it.
"""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import integrate

from .._mirrors import Array, Function
from .._solvers import irregular, not_converged
from ._replaying import quietly

_EXPLICIT = {"RK23": integrate.RK45, "RK45": integrate.RK45, "DOP853": integrate.DOP853}
_LSODA_IS_REENTRANT = np.lib.NumpyVersion(scipy.__version__) >= "1.17.0"
_FEWEST_STEPS = 32  # an input that is idle leaves no mark on the solution's own steps
_SLACK = 1e-4  # an entry may be this far below its guess without a second solve
_MANY = 60  # states. Beyond, Jacobians are sparse, and a field's far tails are not followed down to their own scale


class Control(NamedTuple):
    """What the solution tells about how to solve for its derivatives."""

    method: str
    rtol: float
    atol: Array
    max_step: float
    scale: Array
    """The size of each state."""
    depth: Array
    """The least error, relative to `scale`, that the caller asked of each state at an output."""
    nodes: list[float]
    """The times that the solution needed, sorted. No step passes over many of them."""
    breaks: list[tuple[float, float]]
    """The times just before and just after each jump."""


@dataclass
class System:
    """x' = rate(t, x) from `x0`. `kicks[t]` is added to x at t.

    The first `given` entries of x are the solution itself. The others are linear, and come in groups of `group` entries
    that feed each other. `pattern()` is where the Jacobian is not 0. It only steers an implicit method's iterations.
    """

    rate: Function
    pattern: Function
    x0: Array
    guess: Array
    given: int
    group: int
    kicks: dict[float, Array] = field(default_factory=dict)


class Run:
    """One solve from `start`. It gives `outputs` at the `times`, the `peak` of each entry, and if `dense` a `path`."""

    def __init__(self, system: System, control: Control, start: float, times: Array, atol: Array, dense: bool) -> None:
        self.system, self.control, self.atol, self.dense = system, control, atol, dense
        self.sign, self.span = np.sign(times[-1] - start), abs(times[-1] - start)
        self.t, self.x, self.h = start, system.x0.copy(), 0.0
        self.peak, self.outputs = np.abs(self.x), np.zeros((len(times), self.x.size))
        self.samples: list[tuple[float, Array]] = []
        self._early, self._steps = [(start, self.x)], 0
        self._times, self._done, self._start = times, 0, start
        self._ts, self._pieces = [start], []  # type: ignore[var-annotated]
        # LSODA's steps are far cheaper, but it may miss that a problem is stiff. So it only gets a first try.
        small = control.method not in _EXPLICIT and self.x.size <= _MANY and not system.kicks
        self._compiled_steps = 10 * len(control.nodes) + 1000 if small and _LSODA_IS_REENTRANT else 0
        self._steps_left = 1000 * (len(control.nodes) + len(system.kicks)) + 300_000

        stops = [sorted(pair, reverse=bool(self.sign < 0)) for pair in control.breaks]
        stops += [[t, t] for t in (*system.kicks, times[-1])]
        pending = dict(system.kicks)
        for arrive, leave in sorted(stops, key=lambda pair: self.sign * pair[0]):
            if self._ahead(leave) < 0 or self.sign * (arrive - times[-1]) > 0:
                continue
            self._go_to(arrive)
            self.t = leave
            self._note(lambda ts: self.x[:, None])
            for t in [t for t in pending if self._ahead(t) <= 0]:
                self.x = self.x + pending.pop(t)
            self.peak = np.maximum(self.peak, np.abs(self.x))

    @property
    def path(self) -> Function:
        return integrate.OdeSolution(self._ts, self._pieces) if self._pieces else lambda t: self.system.x0

    def _ahead(self, t: float) -> float:
        return self.sign * (t - self.t)

    def _note(self, between: Function) -> None:
        """Fill in the outputs up to the present time."""
        first = self._done
        while self._done < len(self._times) and self._ahead(self._times[self._done]) <= 0:
            self._done += 1
        if self._done > first:
            self.outputs[first : self._done] = between(self._times[first : self._done]).T

    def _stepper(self, end: float) -> Any:
        control, size = self.control, self.x.size
        options = {
            "rtol": control.rtol,
            "atol": self.atol,
            "max_step": min(control.max_step, self.span / _FEWEST_STEPS),
        }
        options["max_step"] = max(options["max_step"], 1e3 * np.spacing(abs(end)))
        method = _EXPLICIT.get(control.method, integrate.Radau)
        if self._compiled_steps > 0:
            method = integrate.LSODA
        elif control.method in ("BDF", "LSODA") and not self.system.kicks:  # BDF is slow to start afresh
            method = integrate.BDF
        elif self.h:
            options["first_step"] = min(self.h, abs(end - self.t))
        if control.method not in _EXPLICIT and size > _MANY:
            options["jac_sparsity"] = self.system.pattern()
        return method(self.system.rate, self.t, self.x, end, **options)

    def _go_to(self, end: float) -> None:
        bound, hopped = end, False
        while self._ahead(end) > 100 * np.spacing(abs(self.t)):
            if not np.all(np.isfinite(self.system.rate(self.t, self.x))):  # SciPy would shrink its step for ever
                raise _failure(f"is not finite at t = {self.t}.")
            stepper, before = self._stepper(bound), self.t
            bound = self._follow(stepper) or end
            failed = stepper.status == "failed" and not isinstance(stepper, integrate.LSODA)
            if failed:
                self._hop(hopped and self.t == before, end)
            hopped = failed
        self.t = end if self._ahead(end) > 0 else self.t

    def _follow(self, stepper: Any) -> float | None:
        """Step until it ends or fails. If a step passes over too many of the solution's nodes, return a nearer end."""
        nodes, most = self.control.nodes, 4 if self.control.method in _EXPLICIT else 10
        while stepper.status == "running":
            stepper.step()
            self._steps_left -= 1
            if isinstance(stepper, integrate.LSODA):
                sound = stepper.status != "failed" and stepper.t != self.t and np.isfinite(stepper.y).all()
                self._compiled_steps = (self._compiled_steps - 1) * sound
                if not self._compiled_steps:
                    break
            if stepper.status == "failed":
                break
            if self._steps_left < 0 or not np.isfinite(stepper.y).all():
                raise _failure(f"is not finite, or needs too many steps, near t = {self.t}.")
            here, there = bisect.bisect(nodes, self.t), bisect.bisect(nodes, stepper.t)
            if abs(there - here) > most + 1:
                nearer = nodes[here + most - 1 if self.sign > 0 else here - most]
                if self._ahead(nearer) > 1e3 * np.spacing(abs(nearer)):
                    return nearer
            self.h = max(self.h, stepper.step_size) if stepper.status == "finished" else 2 * stepper.step_size
            self.t, self.x = stepper.t, stepper.y.copy()
            np.maximum(self.peak, np.abs(self.x), out=self.peak)
            self._note(lambda ts: stepper.dense_output()(ts))
            if self.dense:
                self._ts.append(self.t)
                self._pieces.append(stepper.dense_output())
            self._steps += 1
            if self._steps >> len(self._early):
                self._early.append((self.t, self.x))
            if abs(self.t - self._start) > (len(self.samples) + 0.4) * self.span / 8:
                self.samples.append((self.t, self.x))
        return None

    def _hop(self, again: bool, end: float) -> None:
        """No step is small enough for an entry that jumps from 0. Pass over the place, unless the rate blows up."""

        def size(distance: float) -> Array:
            ts = np.clip([self.t - distance, self.t + distance], min(self._start, end), max(self._start, end))
            return sum(np.abs(self.system.rate(t, self.x)) for t in ts)

        gap = 1e3 * np.spacing(abs(self.t)) + 1e-18 * self.span
        self._steps_left -= 300
        if again or self._steps_left < 0 or not np.all(size(gap) <= 10 * size(1e6 * gap)):
            raise _failure(f"is not finite near t = {self.t}.")
        self.x = self.x + self.sign * gap * self.system.rate(self.t, self.x)
        self.t, self.h = self.t + self.sign * gap, 0.0

    def left(self, groups: tuple[int, ...]) -> Array:
        """What remains of each group at the end, as a fraction. One that is forced counts as whole: it is no more
        accurate than what forces it.
        """
        given, rate = self.system.given, self.system.rate
        forced = [rate(t, np.pad(x[:given], (0, x.size - given))) != 0 for t, x in (*self._early, *self.samples)]
        left = np.abs(self.x) / np.where(self.peak, self.peak, 1) + np.any(forced, axis=0)
        left = np.max(left[given:].reshape(groups), axis=1, keepdims=True)
        return np.where(left < 1e-7, 1e-20, left)  # so little may be all error

    def noise(self) -> Array:
        """How far rounding in the rate can move each entry, by its second differences (Moré and Wild, 2011)."""
        rate, step = self.system.rate, 1e-11 * irregular(self.x.size)
        rough = [
            np.abs(rate(t * (1 + 1e-11), x * (1 + step)) - 2 * rate(t, x) + rate(t * (1 - 1e-11), x * (1 - step)))
            for t, x in self.samples
        ]
        return self.span * np.nan_to_num(np.quantile(rough or [0 * step], 0.7, axis=0))


def _failure(reason: str) -> Exception:
    return not_converged("integrate.solve_ivp", f"its sensitivity equation {reason}")


def solved(system: System, control: Control, start: float, times: Array, dense: bool = False) -> Run:
    """A run whose absolute tolerances were small beside what each entry turned out to be."""
    given, n = system.given, control.scale.size
    guess = system.guess[given:].reshape(-1, system.group)
    depth = np.resize(control.depth, guess.shape) if given else np.min(control.depth)
    atol = guess * np.maximum(_SLACK * depth, 1e-15)
    with quietly():
        for _ in range(12):
            whole = np.concatenate([control.atol[:given], np.ravel(np.maximum(atol, 1e-300))])
            run = Run(system, control, start, times, whole, dense)
            peak = run.peak[given:].reshape(guess.shape)
            left = run.left(guess.shape)
            floor = 1e-4 * guess * np.max(peak / guess, axis=1, keepdims=True) if n > _MANY else 0
            wanted = np.maximum(peak, floor) * np.minimum(depth, control.rtol * left)
            if np.any(tiny := (peak > 0) & (peak < 1e-9 * guess) & (atol > wanted)):
                noise = run.noise()[given:].reshape(guess.shape)
                noise = np.max(np.where(tiny & (noise > 1e-8 * peak), noise / guess, 0), axis=1, keepdims=True)
                wanted = np.where(tiny, np.maximum(wanted, noise * guess), wanted)
            loose = (peak > 0) & (atol > np.maximum(wanted, 1e-300))
            if not loose.any():
                return run
            atol = np.where(loose, wanted / 100, atol)
    raise _failure("gives another result at each tolerance.")
