"""Reverse mode, the backward pass: one loop over the tape."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.thunks import InplaceableThunk
from ..core.values.arrays import Spec, deferred_kind
from ..core.zeros import NotImplementedTangent, Symbolic
from ..tracing.debugging import require_finite
from ..tracing.inputs import private_copy
from ..tracing.trace import for_recording
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.writes import lifted
from .reverse import ReverseTrace
from .steps import BOTH, ONE, SUM, scalar_elementwise

ndarray, float64 = np.ndarray, np.float64
_WRITABLE = (ndarray, np.generic, float, complex, Traced)


class BackwardPass:
    """The cotangent of each node, while they are being summed. It is None for as long as it is zero."""

    buffers = (ndarray, TracedArray)

    def __init__(self, trace: ReverseTrace) -> None:
        self.trace = trace
        self.cotangents: list[Any] = [None] * trace.new_node()
        self.owned: set[int] = set()
        """Nodes whose cotangent is a buffer that nothing else holds, so that it can be added to in place."""
        self.plain = not trace.nested
        """Whether the pullbacks hold plain arrays only."""

    def add(self, node: int, dx: Any, fresh: bool = False) -> None:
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

    def take(self, node: int) -> Any:
        """The cotangent, in memory that nothing else holds."""
        # The two references are the list's and the call's. Any view, closure or second node would add one.
        alone = hasattr(sys, "getrefcount") and sys.getrefcount(self.cotangents[node]) == 2
        dx = self.cotangents[node]
        if node in self.owned or (alone and type(dx) is ndarray and dx.base is None and dx.flags.writeable):
            return dx
        return private_copy(dx)

    def receive(self, node: int, dx: Any) -> None:
        """Add a forced, projected cotangent, which may be symbolic."""
        if not isinstance(dx, Symbolic):
            self.add(node, dx)
        elif isinstance(dx, NotImplementedTangent):
            dx.fail()

    def add_in_place(self, node: int, dx: InplaceableThunk, like: Any, dy: Any) -> bool:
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

    def run(self, seeds: Iterable[tuple[int, Any]], consume: bool) -> None:
        """Send the seeds down the tape. With `consume`, each step is freed once it is done."""
        self.trace.guard.verify()
        for node, dy in seeds:
            dy = float64(dy) if type(dy) is float else dy  # the scalar steps' fast path is for NumPy's scalars
            self.receive(node, for_recording(dy))
        tape = self.trace.tape if consume else self.trace.tape.copy()
        self._walk_quietly(tape)

    @np.errstate(all="ignore")  # infinite partials are expected: strong zeros cancel them
    def _walk_quietly(self, tape: list[Any]) -> None:
        self._walk(tape)

    def _walk(self, tape: list[Any]) -> None:
        cotangents, pop = self.cotangents, tape.pop
        for _ in range(len(tape)):  # Python 3.11 doesn't specialise the code of a `while` until its eighth call
            step = pop()
            n = step[1]
            dy = cotangents[n]
            if dy is None:
                continue
            cotangents[n] = None
            kind = step[0]
            if type(kind) is not str:
                kind(self, step, dy)
                continue
            if kind is SUM:
                _, _, i, j = step
                cotangents[i] = dy if cotangents[i] is None else cotangents[i] + dy
                cotangents[j] = dy if cotangents[j] is None else cotangents[j] + dy
                continue
            try:
                if kind is ONE:
                    _, _, _, y, a, b, i, partial = step
                    da = dy * partial(y, a, b)
                    usual = type(da) is float64 and da == da
                elif kind is BOTH:
                    _, _, plan, y, a, b, i, j = step
                    first, second = plan.first, plan.second
                    da = dy if first is None else dy * first(y, a, b)
                    db = dy if second is None else dy * second(y, a, b)
                    if usual := type(da) is type(db) is float64 and da == da and db == db:
                        have = cotangents[j]
                        cotangents[j] = db if have is None else have + db
                else:
                    _, _, plan, y, a, i = step
                    partial = plan.first
                    da = dy if partial is None else dy * partial(y, a)
                    usual = type(da) is float64 and da == da
            except (ArithmeticError, AttributeError, TypeError):  # Python's numbers, which the careful way converts
                usual = False
            if usual:
                have = cotangents[i]
                cotangents[i] = da if have is None else have + da
            else:
                scalar_elementwise(self, step, dy)


class DebuggingPass(BackwardPass):
    """Checks every cotangent as it is handed on."""

    call: str | None = None

    def add(self, node: int, dx: Any, fresh: bool = False) -> None:
        super().add(node, dx, fresh)
        if self.call is not None:
            require_finite(self.cotangents[node], self.call)  # the sum, as finite terms can overflow

    def add_in_place(self, node: int, dx: InplaceableThunk, like: Any, dy: Any) -> bool:
        return False

    def _walk(self, tape: list[Any]) -> None:
        while tape:
            self.call = self.trace.calls.get(tape[-1][1])
            super()._walk([tape.pop()])


def backward(trace: ReverseTrace, seeds: list[tuple[int, Any]], consume: bool) -> BackwardPass:
    deferred = trace.deferred or deferred_kind(seeds)
    cls = deferred.backward_pass(bool(trace.calls)) if deferred else DebuggingPass if trace.calls else BackwardPass
    back = cls(trace)
    back.run(seeds, consume)
    return back
