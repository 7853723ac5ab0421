"""Two kinks that settle their ties in different ways, as `x < 0` and `abs(x)` do. Their slopes need not add up.

A step's side is whose derivative it gives at a tie: 1 or -1 for that of one side, and 0 for their mean. Most programs
have steps of one side only, so a step is looked into only once there is one of another.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...core.dispatch.rule import REVERSE
from ...core.values.aliases import Arguments, Array, Function, Value
from ...core.values.arrays import numbers_of, shape_of
from ...tracing.traced import Traced
from .masks import anywhere

if TYPE_CHECKING:
    from .doubting import Doubting

_MOST_HELD = 2**21


class Kinks:
    """The steps of one trace. Each has a `test`, which tells from its operands whether it met a tie."""

    __slots__ = ("held", "slopes", "tied", "untested")

    def __init__(self) -> None:
        self.untested: dict[int, list[tuple[Function, list[Value]]]] = {0: []}
        self.held = 0
        """About how many entries those hold, that no tape does."""
        self.tied: set[int] = set()
        self.slopes: tuple[tuple[int, Array], ...] = ()
        """In forward mode, the latest sides with the tangents of the differences that they tested."""

    def meet(self, trace: Doubting, side: int, test: Function, args: Arguments, slope: Array | None) -> object:
        """The result of its test, if an earlier step of another side has met a tie too; else False."""
        others = [other for other, steps in self.untested.items() if other != side and (steps or other in self.tied)]
        if slope is not None:
            others += [side for other, earlier in self.slopes if other == side and _are_opposite(slope, earlier)]
            self.slopes = (*self.slopes[-1:], (side, slope))
        self.untested.setdefault(side, [])
        if not side:  # shared ties are common, so they are looked for only beside another tie
            others = [other for other in others if self._has_tied(trace, other)]
        if not others:
            self.keep(trace, side, test, args)
        if not others or not (tie := test(trace, *args)):
            return False
        both = any(self._has_tied(trace, other) for other in others)
        self.tied.add(side)
        return both and tie

    def keep(self, trace: Doubting, side: int, test: Function, args: Arguments) -> None:
        operands = [*args]
        for k, x in enumerate(args):
            if isinstance(x, Traced) and x.owner is trace:
                operands[k] = x.held()[0] if trace.written else x.primal
        self.untested[side].append((test, operands))
        if side or trace.direction != REVERSE:
            self.held += sum(64 + x.size if type(x) is np.ndarray else 64 for x in map(numbers_of, operands))
            if self.held > _MOST_HELD:
                self.held = 0
                self._has_tied(trace, side)

    def _has_tied(self, trace: Doubting, side: int) -> bool:
        steps, self.untested[side] = self.untested[side], []
        if side not in self.tied and any(test(trace, *operands) for test, operands in steps):
            self.tied.add(side)
        return side in self.tied


def _are_opposite(a: Array, b: Array) -> bool:
    return shape_of(a) == shape_of(b) and anywhere(np.all(a == -b) & np.any(a != 0))
