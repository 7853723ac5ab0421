"""Functions from a flat list of arrays to another, closed under differentiation and mapping.

An engine wraps any `Operation` in the same way, and its derivative is again an `Operation`. So every order, in any
mix of modes, is right or raises; none can be silently zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Spec
from ..core.errors import DifferentiationError, name_of
from . import tickets
from .tickets import TICKET, Lease

if TYPE_CHECKING:
    from .call import Call

Arrays = Sequence[Any]
Indices = tuple[int, ...]
Parts = dict[int, Any]
"""Tangents or cotangents by position. Those that are missing are zero."""
Bind = Callable[["Operation", Arrays], Arrays]
"""Applies an operation to an engine's values."""


class Operation:
    call: Call
    """The call that it comes from, which knows how to compute and differentiate on this kind of array."""
    arity: int
    linear_from: int
    """It is jointly linear in the inputs from this one on."""
    kind = ""
    records = False
    """Whether its last result is a ticket."""
    ticketed = False
    """Whether a ticket follows the call's inputs."""
    pulls_to: Indices = ()
    """For a pullback: the inputs whose cotangents its results are."""

    def apply(self, xs: Arrays) -> list[Any]:
        """The results, computed in a way that can be traced."""
        raise NotImplementedError

    def evaluate(self, xs: Arrays, lease: Lease | None = None) -> list[Any]:
        """The results for concrete arrays, which it leaves unharmed. They are the caller's to keep."""
        return self.call.run(self.kind, self.apply, xs)

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        raise NotImplementedError

    def recording(self, wanted: Indices) -> Operation:
        """A form that also gives a ticket for the pullback to the `wanted` inputs, if there is such a form."""
        return self

    def derivative(self, reverse: bool, given: Indices, results: Indices, ticketed: bool) -> Operation:
        """The pullback from the `given` results to some inputs, or the pushforward from the `given` inputs."""
        return Derivative(self, reverse, given, results, ticketed)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        """A form that spares the work for results that aren't used, and which of the results it gives."""
        return self, tuple(range(len(used)))

    def __repr__(self) -> str:
        return self.kind + name_of(self.call.f)


class Recording(Operation):
    """A call that files its pullback, so that a gradient runs the body once."""

    kind, records = "recorded ", True

    def __init__(self, call: Call, wanted: Indices) -> None:
        self.call, self.wanted = call, wanted
        self.arity = self.linear_from = call.arity

    def apply(self, xs: Arrays) -> list[Any]:
        return [*self.call.apply(xs), tickets.blank()]

    def evaluate(self, xs: Arrays, lease: Lease | None = None) -> list[Any]:
        ys, pullback = self.call.record(xs, self.wanted)
        ys.append(tickets.blank() if pullback is None else tickets.file((self.wanted, pullback), lease, (*xs, *ys)))
        return ys

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return [*self.call.specs(inputs), TICKET]

    def recording(self, wanted: Indices) -> Operation:
        return Recording(self.call, tuple(sorted({*self.wanted, *wanted})))

    def derivative(self, reverse: bool, given: Indices, results: Indices, ticketed: bool) -> Operation:
        return Derivative(self.call, reverse, given, results, ticketed)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        return super().pruned(used) if used[-1] else self.call.pruned(used[:-1])


class Derivative(Operation):
    """Its inputs are those of `base`, perhaps a ticket, then the `given` tangents or cotangents."""

    def __init__(self, base: Operation, reverse: bool, given: Indices, results: Indices, ticketed: bool) -> None:
        self.base, self.call, self.reverse, self.given, self.results = base, base.call, reverse, given, results
        self.linear_from = base.arity + ticketed
        self.arity = self.linear_from + len(given)
        self.ticketed = ticketed or base.ticketed
        self.pulls_to = results if reverse else ()
        self.kind = ("pullback of " if reverse else "pushforward of ") + base.kind

    def apply(self, xs: Arrays) -> list[Any]:
        call, primals, parts = self.call, xs[: self.base.arity], dict(zip(self.given, xs[self.linear_from :]))
        if self.reverse:
            return call.reverse(self.base, primals, self.results)[1](parts, self.results)
        return call.forward(self.base, primals, parts, self.results)

    def evaluate(self, xs: Arrays, lease: Lease | None = None) -> list[Any]:
        call, results = self.call, self.results
        filed = self.reverse and self.ticketed and self.base is call and tickets.find(xs[call.arity])
        dxs = None
        if filed and (filed[0] == results or set(results) <= set(filed[0])):
            dxs = call.pull(filed[1], self.given, xs[self.linear_from :], results)
        if dxs is None:
            call.verify()
            dxs = call.run(self.kind, self.apply, xs)
        for k, i in enumerate(() if call.native else self.pulls_to):
            if dxs[k].dtype != xs[i].dtype:  # a Python float has forgotten its precision
                dxs[k] = dxs[k].astype(xs[i].dtype)
        return dxs

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        spaces = inputs if self.reverse else self.base.specs(inputs[: self.base.arity])
        return [spaces[i] for i in self.results]

    def derivative(self, reverse: bool, given: Indices, results: Indices, ticketed: bool) -> Operation:
        inputs, outputs = (results, given) if reverse else (given, results)
        if min(inputs) < self.linear_from:
            return Derivative(self, reverse, given, results, False)
        # A linear map is its own derivative, and its transpose is the other direction, which may have its own rule.
        sides = tuple(self.given[i - self.linear_from] for i in inputs), tuple(self.results[k] for k in outputs)
        given, results = sides[::-1] if reverse else sides
        return Derivative(self.base, self.reverse != reverse, given, results, self.linear_from > self.base.arity)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        if all(used):
            return super().pruned(used)
        kept = tuple(k for k, is_used in enumerate(used) if is_used)
        return self.derivative(False, tuple(range(self.linear_from, self.arity)), kept, False), kept


class Mapped(Operation):
    """`inner` for each of `size` rows of the `batched` inputs. Its results are stacked, or else `summed`."""

    def __init__(self, inner: Operation, size: int, batched: Sequence[bool], summed: Indices = ()) -> None:
        self.inner, self.size, self.batched, self.summed = inner, size, tuple(batched), summed
        self.call, self.arity, self.linear_from = inner.call, inner.arity, inner.linear_from
        self.pulls_to = inner.pulls_to
        self.kind, self.records, self.ticketed = "mapped " + inner.kind, inner.records, inner.ticketed

    def apply(self, xs: Arrays) -> list[Any]:
        ys = self.call.map(self.inner.apply, self.batched, xs)
        return [y.sum(0) if k in self.summed else y for k, y in enumerate(ys)]

    def evaluate(self, xs: Arrays, lease: Lease | None = None) -> list[Any]:
        if self.call.native:
            self.call.verify()
            return super().evaluate(xs)
        if not self.size:
            return [np.zeros(spec.shape, spec.dtype) for spec in self.specs(xs)]
        results: list[Any] = []
        for i in range(self.size):
            row = self.inner.evaluate([x[i, ...] if batched else x for x, batched in zip(xs, self.batched)], lease)
            if not i:
                results = [np.zeros(self._shape(k, y), y.dtype) for k, y in enumerate(row)]
            for k, (result, y) in enumerate(zip(results, row)):
                if self._shape(k, y) != result.shape or not np.can_cast(y.dtype, result.dtype, "same_kind"):
                    raise DifferentiationError(
                        f"{name_of(self.call.f)} can't be mapped: its results for two rows differ in shape or dtype.\n"
                        "Pad them to one shape, or call it in a loop."
                    )
                if k in self.summed:
                    result += y
                else:
                    result[i] = y
        return results

    def _shape(self, k: int, y: Any) -> tuple[int, ...]:
        return y.shape if k in self.summed else (self.size, *y.shape)

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        rows = [Spec(x.shape[batched:], x.dtype) for x, batched in zip(inputs, self.batched)]
        return [Spec(self._shape(k, y), y.dtype) for k, y in enumerate(self.inner.specs(rows))]

    def recording(self, wanted: Indices) -> Operation:
        return Mapped(self.inner.recording(wanted), self.size, self.batched, self.summed)

    def derivative(self, reverse: bool, given: Indices, results: Indices, ticketed: bool) -> Operation:
        def has_rows(is_input: bool, i: int) -> bool:
            return self.batched[i] if is_input else i not in self.summed

        inner = self.inner.derivative(reverse, given, results, ticketed)
        batched = [*(*self.batched, True)[: inner.linear_from], *(has_rows(not reverse, i) for i in given)]
        return Mapped(inner, self.size, batched, tuple(k for k, i in enumerate(results) if not has_rows(reverse, i)))

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        inner, kept = self.inner.pruned(used)
        return Mapped(inner, self.size, self.batched, tuple(n for n, k in enumerate(kept) if k in self.summed)), kept


def push_forward(bind: Bind, op: Operation, xs: Arrays, tangents: Parts, results: Indices) -> Parts:
    """The tangents of the `results` of `op`. If a ticket is at hand, it follows the inputs in `xs`."""
    if not tangents or not results:
        return {}
    derived = op.derivative(False, tuple(tangents), results, len(xs) > op.arity)
    return dict(zip(results, bind(derived, [*xs[: derived.linear_from], *tangents.values()])))


def pull_back(bind: Bind, op: Operation, xs: Arrays, cotangents: Parts, wanted: Indices) -> Parts:
    """The cotangents of the `wanted` inputs of `op`, in our convention for complex numbers."""
    if not cotangents or not wanted:
        return {}
    split = op.linear_from
    if wanted[0] < split <= wanted[-1]:
        groups = tuple(i for i in wanted if i < split), tuple(i for i in wanted if i >= split)
        return {i: dx for group in groups for i, dx in pull_back(bind, op, xs, cotangents, group).items()}
    derived = op.derivative(True, tuple(cotangents), wanted, len(xs) > op.arity)
    return dict(zip(wanted, bind(derived, [*xs[: derived.linear_from], *cotangents.values()])))


def evaluate_staged(op: Operation, xs: Arrays) -> list[Any]:
    """Evaluate for compiled code, which can hold no lease: a ticket serves once."""
    try:
        return op.evaluate(xs)
    finally:
        if op.ticketed:
            tickets.release(xs[op.call.arity])
