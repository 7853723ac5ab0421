"""Reverse mode, the backward pass: one loop over the tape."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, Spec
from ..core.thunks import InplaceableThunk
from ..core.zeros import NotImplementedTangent, Symbolic
from .debugging import require_finite
from .reverse import ReverseTrace
from .steps import pull_operand
from .traced import Traced
from .traced_array import TracedArray
from .writes import lifted

ndarray, float64 = np.ndarray, np.float64
_SCALAR = Spec((), FLOAT64)
_WRITABLE = (ndarray, np.generic, float, complex, Traced)


class BackwardPass:
    """The cotangent of each link, while they are being summed. It is None for as long as it is zero."""

    buffers = (ndarray, TracedArray)

    def __init__(self, trace: ReverseTrace) -> None:
        self.trace = trace
        self.cotangents: list[Any] = [None] * trace.new_link()
        self.owned: set[int] = set()
        """Links whose cotangent is a buffer that nothing else holds, so that it can be added to in place."""
        self.plain = not trace.nested
        """Whether the pullbacks hold plain arrays only."""

    def add(self, link: int, dx: Any) -> None:
        have = self.cotangents[link]
        if have is None:
            self.cotangents[link] = dx
        elif type(have) is ndarray and type(dx) is ndarray and link in self.owned:
            have += dx
        else:
            self.cotangents[link] = have + dx
            self.owned.add(link)

    def receive(self, link: int, dx: Any) -> None:
        """Add a forced, projected cotangent, which may be symbolic."""
        if not isinstance(dx, Symbolic):
            self.add(link, dx)
        elif isinstance(dx, NotImplementedTangent):
            dx.fail()

    def add_in_place(self, link: int, dx: InplaceableThunk, like: Any, dy: Any) -> bool:
        """Let `dx`, which was made from `dy`, add itself. Returns False if these arrays can't be written to."""
        buffer = self.cotangents[link]
        if type(buffer) is not ndarray or link not in self.owned or type(dy) is not float64:
            if (
                type(like) is not Spec
                or not isinstance(dy, _WRITABLE)
                or not (buffer is None or isinstance(buffer, _WRITABLE))
            ):
                return False
            if buffer is None:
                buffer = np.zeros(like.shape, like.dtype)
            elif link not in self.owned or not isinstance(buffer, self.buffers):
                buffer = np.copy(buffer)
            self.owned.add(link)
            buffer = lifted(buffer, dy)
        self.cotangents[link] = dx.add_to(buffer)
        return True

    def run(self, seeds: Iterable[tuple[int, Any]], consume: bool) -> None:
        """Send the seeds down the tape. With `consume`, each step is freed once it is done."""
        self.trace.guard.verify()
        for link, dy in seeds:
            self.receive(link, dy)
        tape = self.trace.tape if consume else self.trace.tape.copy()
        with np.errstate(all="ignore"):  # infinite partials are expected: strong zeros cancel them
            self._walk(tape)

    def _walk(self, tape: list[Any]) -> None:
        cotangents, pop = self.cotangents, tape.pop
        while tape:
            step = pop()
            n = step[1]
            dy = cotangents[n]
            if dy is None:
                continue
            cotangents[n] = None
            if step[0] is not None:
                step[0](self, step, dy)
                continue
            # An elementwise function of real scalars. Loops are made of these, so the step is written out here.
            _, _, rule, y, operands, i, j = step
            first = True
            for link in (i, j):
                if link is not None and (partial := rule.partials[0 if first else 1]) is not None:
                    try:
                        dx = dy * partial(y, *operands) if type(dy) is float64 else None
                    except (ArithmeticError, AttributeError):  # Python numbers, which the general way converts
                        dx = None
                    if type(dx) is float64 and dx == dx:
                        have = cotangents[link]
                        cotangents[link] = dx if have is None else have + dx
                    else:
                        self.receive(link, pull_operand(rule, 0 if first else 1, dy, y, operands, _SCALAR))
                first = False


class DebuggingPass(BackwardPass):
    """Checks every cotangent as it is handed on."""

    call: str | None = None

    def add(self, link: int, dx: Any) -> None:
        if self.call is not None:
            require_finite(dx, self.call)
        super().add(link, dx)

    def add_in_place(self, link: int, dx: InplaceableThunk, like: Any, dy: Any) -> bool:
        return False

    def _walk(self, tape: list[Any]) -> None:
        while tape:
            self.call = self.trace.calls.get(tape[-1][1])
            super()._walk([tape.pop()])


def backward(trace: ReverseTrace, seeds: Iterable[tuple[int, Any]], consume: bool) -> BackwardPass:
    back = (DebuggingPass if trace.debugging else BackwardPass)(trace)
    back.run(seeds, consume)
    return back
