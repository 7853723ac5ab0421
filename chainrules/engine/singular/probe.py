"""Taking a doubted derivative again a little to each side, and refusing it if those agree on another value.

Where the sides disagree, or grow without bound, or the function jumps, there is no derivative: the convention stands.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, NoReturn

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.errors import DifferentiationError
from ...core.values.aliases import Array
from ...core.values.arrays import dtype_of, generic_vector, shape_of
from .ladder import Parts, Point, both_sides, flat, is_smooth, largest, shaped, unflat
from .masks import Looking, anywhere, is_dense, looking

probing: ContextVar[bool] = ContextVar("chainrules.probing", default=False)
reporting: ContextVar[Callable[[], None] | None] = ContextVar("chainrules.reporting", default=None)
"""Set for passes that are one block of a deferred derivative. They call it on a doubt; only the whole is judged."""

_MOST_AXES = 3
_SLOW = 1e-3
"""A function that varies this much more slowly than its argument may have hidden its error in the rounding."""


class SingularPointError(DifferentiationError):
    """The derivative that was found differs from its limit nearby."""


@dataclasses.dataclass
class Doubt:
    step: Callable[[], str]
    """Tells where the singular step was met."""
    products: bool = False
    """Whether it was a strong zero. The function may then vary on any scale, as `1 / (1 + 1e-9 / x)` does."""
    threshold: float = 0.0
    """The special case may hold for this far."""
    patched: bool = False
    """Whether an infinite slope or a 0 / 0 was dropped. A tie alone may belong to a statistic that is only logged."""
    kinks: bool = False
    """Whether it was two kinks that met. They mostly make a true one."""
    magnifies: bool = False
    """Whether it has a root of so high a degree that the least float's is not negligible."""


class _Line:
    """What the two sides of a point say of these `entries` of the derivative."""

    def __init__(self, point: Point, doubt: Doubt, direction: Parts, entries: Array) -> None:
        self.sides = both_sides(point, direction)
        limits = []
        for side in self.sides:
            if doubt.products and side.is_wall(*self.sides):
                continue
            if (limit := side.limit(entries, doubt.threshold, doubt.products)) is not None:
                limits.append(limit)
                entries = entries & (limit.error != 0)
                if not anywhere(entries):
                    break
        self.count = len(limits)
        """How many sides lie in the function's domain."""
        if limits:
            one: Array = limits[0].error
            other: Array = limits[-1].error
            one, other = np.where(np.isnan(one), other, one), np.where(np.isnan(other), one, other)
            self.limit, error = one, np.minimum(abs(one), abs(other))
            self.errors = np.where(entries & (abs(one - other) < error) & (error <= point.ceiling), error, 0)
            """For each entry, the error on which the sides agree within a factor of 2; else 0."""
            self.wrong = np.any((self.errors > 0) & np.logical_not(limits[0].jumps | limits[-1].jumps))
            self.unanimous = largest(one - other) <= largest(one) / 4

    def confirmed_by(self, other: _Line) -> Array:
        """Forget the errors for which another line has found another limit. Returns where some remain."""
        self.errors = np.where(abs(other.limit - self.limit) > abs(self.limit) / 2, 0, self.errors)
        return self.errors > 0

    def refutes(self, condition: Array, smoothly: bool) -> bool:
        wrong = self.wrong & condition
        return anywhere(wrong) and (not smoothly or self.count == 1 or anywhere(wrong & is_smooth(*self.sides)))


class Verdict(NamedTuple):
    """Why a derivative is refused."""

    message: str
    cause: Exception | None
    entries: Array | None = None
    """Those that are wrong, if they are known."""

    def refuse(self) -> NoReturn:
        raise SingularPointError(self.message) from self.cause


def judge(doubt: Doubt, point: Point, moved: Parts, tangents: Parts | None, higher_order: bool) -> Verdict | None:
    """None if the point's derivative by the arguments `moved`, or along their `tangents`, may stand."""
    if report := reporting.get():
        report()
        return None
    token, looked = probing.set(True), looking.set(Looking.NOT)
    try:
        with np.errstate(all="ignore"):
            if doubt.magnifies and point.underflows():
                problem = "a number may have underflowed to 0 before a root that would have made it large again"
                fix = "Work with logarithms, or divide by the largest term."
                return Verdict(f"{doubt.step()}: {problem}.\n{fix}", None)
            wrong = _wrong_entries(doubt, point, ignore_derivatives(moved), ignore_derivatives(tangents), higher_order)
            likely = not higher_order and (doubt.products or doubt.patched or point.failure is not None)
            repeats = not (wrong is not None or (likely and point.strange)) or point.repeats()
    finally:
        probing.reset(token)
        looking.reset(looked)
    if not repeats:
        message = (
            "Checking the derivative takes more runs of the function, but it gave another result, or failed, when it "
            "was run again.\nTake batches, make generators and keep caches outside the function, or start elsewhere."
        )
        return Verdict(f"{doubt.step()}: that step is singular here. {message}", point.failure)
    if wrong is None:
        return None
    message = (
        "A zero met an infinite slope, a kink or tie was differentiated twice, or a special case was taken.\n"
        "Write a formula that is smooth here (sum(x * x), logaddexp, sinc, a series), or start from another point. "
        "A mask that is meant to stay fixed is written ignore_derivatives(w) != 0."
    )
    problem = "that step is singular here, and the derivative differs from its limit nearby"
    return Verdict(f"{doubt.step()}: {problem}. {message}", point.failure, wrong)


def _wrong_entries(
    doubt: Doubt, point: Point, moved: Parts, tangents: Parts | None, higher_order: bool
) -> Array | None:
    """A line in no special direction finds the suspects. It may meet a kink too, so each is tried on its own line."""
    if doubt.products or higher_order:  # such formulas can come out as exactly 0 once x * x vanishes beside 1
        products, threshold = doubt.products and not higher_order, max(doubt.threshold, point.eps)
        doubt = dataclasses.replace(doubt, products=products, threshold=threshold)
    zero = (x * x == 0 if doubt.products else x == 0 for x in moved.values())  # an underflow may have made the product
    scales = {path: np.where(is_zero, point.unit, abs(x)) for (path, x), is_zero in zip(moved.items(), zero)}
    generic = {path: scales[path] * _generic(x, n) for n, (path, x) in enumerate(moved.items())}
    finite = np.isfinite(point.found)
    line = _Line(point, doubt, generic, finite)
    if not line.count:  # at both ends of a domain, such as the probabilities 0 and 1
        inwards = {path: np.where(np.real(moved[path]) < 0.5, d, -d) for path, d in generic.items()}
        line = _Line(point, doubt, inwards, finite)
    if not line.count:  # in a corner of the domain. A derivative that was lost is mostly 0
        lines = _own_lines(generic, scales, tangents, np.where(finite, 1 + (point.found == 0), 0))
        owns = (_Line(point, doubt, direction, entries) for direction, entries in lines)
        refuted = next((own.errors > 0 for own in owns if own.count and own.refutes(True, smoothly=False)), None)
        return finite if refuted is None and point.failure is not None else refuted
    if not anywhere(suspects := line.errors > 0):
        excess = next((side.excess for side in line.sides if side.excess != 1), 1)
        if excess > _SLOW or point.unit != 1 or not any(anywhere(x == 0) for x in moved.values() if is_dense(x)):
            return None
        stretched = point.in_units_of(1 / excess, np.fmax(*(side.largest_errors() for side in line.sides)))
        return _wrong_entries(doubt, stretched, moved, tangents, higher_order)
    if higher_order and sum(math.prod(shape_of(x)) for x in moved.values()) > 1:  # both sides of abs(x * y) agree
        across = {path: scales[path] * _across(x, n) for n, (path, x) in enumerate(moved.items())}
        other = _Line(point, doubt, across, suspects)
        if other.count == 2 and not anywhere(suspects := line.confirmed_by(other)):
            return None
    if higher_order and line.refutes(line.unanimous, smoothly=True):
        return suspects
    for direction, entries in _own_lines(generic, scales, tangents, line.errors):
        own = _Line(point, doubt, direction, entries)
        if not own.count:
            wrong = anywhere(line.wrong) if line.count == 1 else line.refutes(line.unanimous, smoothly=True)
            return suspects if wrong else None
        if own.refutes(True, smoothly=higher_order or doubt.kinks):
            return suspects
    return None


def _generic(x: Array, n: int) -> Array:
    direction = shaped(lambda count: generic_vector(count) + 0.5 + math.sqrt(n) % 0.3, x)
    return direction * (1 + 0.7j) if dtype_of(x).kind == "c" else direction


def _across(x: Array, n: int) -> Array:
    """A direction whose entries are in the reverse order of size from `_generic`'s, and alternate in sign."""
    return shaped(lambda count: (-1.0) ** (n + np.arange(count)), x) * 2 / _generic(x, n)


def _own_lines(generic: Parts, scales: Parts, tangents: Parts | None, errors: Array) -> Iterator[tuple[Parts, Array]]:
    """The tangent; or a gradient's entries that look worst, one at a time, each with the direction that moves it."""
    if tangents is not None:
        yield _scaled(tangents, scales), errors > 0
        return
    errors = errors * (1 + generic_vector(np.size(errors)) / 100)
    for _ in range(_MOST_AXES):
        if not anywhere(worst := (errors == np.max(errors)) & (errors > 0)):
            return
        yield {path: generic[path] * chosen for path, chosen in unflat(worst, generic).items()}, worst
        errors = np.where(worst, 0, errors)


def _scaled(tangents: Parts, scales: Parts) -> Parts:
    size = largest(flat({path: abs(t) / scales[path] for path, t in tangents.items()}, tangents))
    return {path: t / np.where(size == 0, 1, size) for path, t in tangents.items()}
