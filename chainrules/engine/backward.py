"""Reverse mode, the backward pass: one loop over the tape."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import length_hint
from typing import Any

import numpy as np

from ..core.projection import project
from ..core.thunks import InplaceableThunk
from ..core.values.aliases import AnyTangent, Array
from ..core.values.arrays import Spec, cast
from ..core.zeros import NotImplementedTangent, Symbolic
from ..tracing.debugging import require_finite
from ..tracing.inputs import private_copy
from ..tracing.running import running_traces
from ..tracing.trace import for_recording
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.writes import lifted
from .reverse import ReverseTrace
from .steps import HALF, SCALAR, Step, cotangent_spec

ndarray, float64 = np.ndarray, np.float64
_WRITABLE = (ndarray, np.generic, float, complex, Traced)

Mend = tuple[Step, int | None, AnyTangent, Array]
"""A product that needed a strong zero: its step, and the operand, cotangent and partial if it is elementwise."""


class BackwardPass:
    """The cotangent of each node, while they are being summed. It is None for as long as it is zero."""

    buffers = (ndarray, TracedArray)
    mends: Sequence[Mend] = ()

    def __init__(self, trace: ReverseTrace) -> None:
        self.trace = trace
        self.cotangents: list[AnyTangent] = [None] * trace.new_node()
        self.owned: set[int] = set()
        """Nodes whose cotangent is a buffer that nothing else holds, so that it can be added to in place."""
        self.done: list[Step] = []
        self.plain = not trace.nested
        """Whether the pullbacks hold plain arrays only."""

    def add(self, node: int, dx: AnyTangent, fresh: bool = False) -> None:
        """Add a dense cotangent. If it is `fresh`, nothing else holds it."""
        have = self.cotangents[node]
        if have is None:
            self.cotangents[node] = dx
            if fresh:
                self.owned.add(node)
        elif type(have) is not ndarray or type(dx) is not ndarray:
            self.cotangents[node] = have + dx
            self.owned.add(node)
        elif node in self.owned:
            have += dx
        else:
            self.cotangents[node] = np.add(have, dx, out=dx if fresh else None)
            self.owned.add(node)

    def note_mend(self, step: Step, k: int | None, dy: AnyTangent, partial: Array) -> None:
        mends = self.mends = self.mends or []
        mends.append((step, k, dict(dy) if type(dy) is dict else private_copy(dy), partial))  # type: ignore[attr-defined]

    def take(self, node: int, x: Array) -> Array:
        """The cotangent of `x`, in memory that nothing else holds."""
        dx = self.cotangents[node]
        if getattr(x, "dtype", SCALAR.dtype) == HALF:
            with np.errstate(over="ignore"):
                return cast(dx, HALF)
        return dx if node in self.owned else dx.copy("K") if type(dx) is ndarray else private_copy(dx)

    def receive(self, node: int, dx: AnyTangent) -> None:
        """Add a forced, projected cotangent, which may be symbolic."""
        if not isinstance(dx, Symbolic):
            self.add(node, dx)
        elif isinstance(dx, NotImplementedTangent):
            dx.fail()

    def add_in_place(self, node: int, dx: InplaceableThunk, like: Any, dy: AnyTangent) -> bool:
        """Let `dx`, which was made from `dy`, add itself. Returns False if these arrays can't be written to."""
        buffer = self.cotangents[node]
        if type(buffer) is not ndarray or node not in self.owned or type(dy) is not float64:
            if (
                type(like) is not Spec
                or not isinstance(dy, _WRITABLE)
                or not (buffer is None or isinstance(buffer, _WRITABLE))
            ):
                return False
            if buffer is None:
                buffer = np.zeros(like.shape, like.dtype)
            elif node not in self.owned or not isinstance(buffer, self.buffers):
                buffer = np.copy(buffer)
            self.owned.add(node)
            buffer = lifted(buffer, dy)
        self.cotangents[node] = dx.add_to(buffer)
        return True

    @np.errstate(all="ignore")  # infinite partials are expected: strong zeros cancel them
    def run(self, seeds: Iterable[tuple[int, AnyTangent]], consume: bool) -> None:
        """Send the seeds down the tape. With `consume`, each step is freed once it is done."""
        self.trace.guard.verify()
        for node, dy in seeds:
            if type(dy) is float64 and self.cotangents[node] is None and not running_traces():
                self.cotangents[node] = dy  # a gradient's
                continue
            if type(dy) is not float64 and getattr(dy, "dtype", None) is HALF:
                dy = project(cotangent_spec(dy), dy)
            self.receive(node, for_recording(float64(dy) if type(dy) is float else dy))
        self._walk(self.trace.tape if consume else self.trace.tape.copy())

    def _walk(self, tape: list[Step]) -> None:
        cotangents, steps = self.cotangents, reversed(tape)
        for step in steps:
            dy = cotangents[node := step[1]]
            if dy is not None:
                cotangents[node] = None
                if lighter := step[0](self, step, dy):
                    tape[length_hint(steps)] = lighter
        self.done += reversed(tape)
        tape.clear()


class DebuggingPass(BackwardPass):
    """Checks every cotangent as it is handed on."""

    call: str | None = None

    def add(self, node: int, dx: AnyTangent, fresh: bool = False) -> None:
        super().add(node, dx, fresh)
        if self.call is not None:
            require_finite(self.cotangents[node], self.call)  # the sum, as finite terms can overflow

    def add_in_place(self, node: int, dx: InplaceableThunk, like: Any, dy: AnyTangent) -> bool:
        return False

    def _walk(self, tape: list[Step]) -> None:
        while tape:
            self.call = self.trace.calls.get(tape[-1][1])
            super()._walk([tape.pop()])


def backward(trace: ReverseTrace, seeds: list[tuple[int, AnyTangent]], consume: bool) -> BackwardPass:
    if len(seeds) != 1 or type(seeds[0][1]) is not float64:
        trace.meet(seeds)
    deferred = trace.deferred
    cls = deferred.backward_pass(bool(trace.calls)) if deferred else DebuggingPass if trace.calls else BackwardPass
    back = cls(trace)
    back.run(seeds, consume)
    return back
