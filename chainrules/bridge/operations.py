"""Functions from a flat list of arrays to another, closed under differentiation and mapping.

An engine wraps any `Operation` in the same way, and its derivative is again an `Operation`. So every order, in any
mix of modes, is right or raises; none can be silently zero. There are four kinds:

    Call          inputs                        -> results
    Recording     inputs                        -> results, ticket
    Derivative    inputs, [ticket], tangents    -> tangents of results (or, in reverse, cotangents of inputs)
    Mapped        any of these, for each row
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import DifferentiationError, name_of
from ..core.values.arrays import Spec
from . import reruns, tickets
from .tickets import TICKET, Record

if TYPE_CHECKING:
    from .call import Call

Arrays = Sequence[Any]
Indices = tuple[int, ...]
Parts = dict[int, Any]
"""Tangents or cotangents by position. Those that are missing are zero."""
Flat = Callable[[Arrays], list[Any]]
FlatPullback = Callable[[Parts, Indices], list[Any]]
"""From the cotangents of some results to those of the wanted inputs, all dense."""
Bind = Callable[["Operation", Arrays], Arrays]
"""Applies an operation to an engine's values, so that the engine can differentiate it."""


class Operation:
    call: Call
    """The call that it comes from, which knows how to compute and differentiate on this kind of array."""
    arity: int
    linear_from: int
    """It is jointly linear in the inputs from this one on."""
    kind = ""
    """What goes before the function's name to describe it, such as "pullback of "."""
    gives_ticket = False
    """Whether its last result is a ticket."""
    takes_ticket = False
    """Whether a ticket follows the call's inputs."""
    pulls_to: Indices = ()
    """For a pullback: the inputs whose cotangents its results are."""

    @property
    def is_derivative(self) -> bool:
        return self.linear_from < self.arity

    def apply(self, xs: Arrays) -> list[Any]:
        """The results, computed in a way that can be traced."""
        raise NotImplementedError

    def evaluate(self, xs: Arrays) -> list[Any]:
        """The results for concrete arrays, which it leaves unharmed. They are the caller's to keep."""
        return self.call.run(self.kind, self.apply, xs)

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """The shapes and dtypes of the results."""
        raise NotImplementedError

    def note_specs(self, xs: Arrays, ys: Arrays) -> None:
        """Remember that these inputs gave these results, so that `specs` need not run the body."""

    def recording(self, wanted: Indices) -> Operation:
        """A form that also gives a ticket for the pullback to the `wanted` inputs, if there is such a form."""
        return self

    def derivative(self, reverse: bool, given: Indices, results: Indices, with_ticket: bool) -> Operation:
        """The pushforward from the `given` inputs to the `results`; in `reverse`, from `given` outputs to inputs."""
        return Derivative(self, reverse, given, results, with_ticket)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        """A form that spares the work for results that aren't used, and which of the results it gives."""
        return self, tuple(range(len(used)))

    def __repr__(self) -> str:
        return self.kind + name_of(self.call.f)


class Recording(Operation):
    """A call that keeps its pullback under a ticket, so that a gradient runs the body once."""

    kind, gives_ticket = "recorded ", True

    def __init__(self, call: Call, wanted: Indices) -> None:
        self.call, self.wanted = call, wanted
        self.arity = self.linear_from = call.arity

    def apply(self, xs: Arrays) -> list[Any]:
        return [*self.call.apply(xs), tickets.blank()]

    def evaluate(self, xs: Arrays) -> list[Any]:
        ys, pullback = self.call.record(xs, self.wanted)
        excerpts = () if self.call.native else list(map(reruns.excerpt, ys))
        return [*ys, tickets.issue(Record(self.wanted, pullback, excerpts))]

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return [*self.call.specs(inputs), TICKET]

    def note_specs(self, xs: Arrays, ys: Arrays) -> None:
        self.call.note_specs(xs, ys[:-1])

    def recording(self, wanted: Indices) -> Operation:
        return Recording(self.call, tuple(sorted({*self.wanted, *wanted})))

    def derivative(self, reverse: bool, given: Indices, results: Indices, with_ticket: bool) -> Operation:
        return Derivative(self.call, reverse, given, results, with_ticket)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        return super().pruned(used) if used[-1] else self.call.pruned(used[:-1])


class Derivative(Operation):
    """Its inputs are those of `base`, perhaps a ticket, then the `given` tangents or cotangents."""

    def __init__(self, base: Operation, reverse: bool, given: Indices, results: Indices, with_ticket: bool) -> None:
        self.base, self.call, self.reverse, self.given, self.results = base, base.call, reverse, given, results
        self.linear_from = base.arity + with_ticket
        self.arity = self.linear_from + len(given)
        self.takes_ticket = with_ticket or base.takes_ticket
        self.pulls_to = results if reverse else ()
        self.kind = ("pullback of " if reverse else "pushforward of ") + base.kind

    def _record(self, xs: Arrays) -> Record | None:
        """What the forward pass left, if this is a first derivative and the record still exists."""
        return tickets.find(xs[self.call.arity]) if self.takes_ticket and self.base is self.call else None

    def apply(self, xs: Arrays) -> list[Any]:
        call, primals, parts = self.call, xs[: self.base.arity], dict(zip(self.given, xs[self.linear_from :]))
        if self.reverse:
            ys, pullback = call.reverse(self.base, primals, self.results)
            found = pullback(parts, self.results)
        else:
            ys, found = call.forward(self.base, primals, parts, self.results)
        if not call.native and (record := self._record(xs)):
            used = self.given if self.reverse else self.results
            if not reruns.agree([record.excerpts[k] for k in used], [ys[k] for k in used]):
                raise reruns.changed_result(call.f, "for a derivative")
        return found

    def evaluate(self, xs: Arrays) -> list[Any]:
        call, results, dxs = self.call, self.results, None
        record = self._record(xs) if self.reverse else None
        if record and (pullback := record.pullback) and (results == record.wanted or {*results} <= {*record.wanted}):
            dxs = call.pull(pullback, self.given, xs[self.linear_from :], results)
        if dxs is None:
            call.verify()
            dxs = call.run(self.kind, self.apply, xs)
        for k, i in enumerate(() if call.native else self.pulls_to):
            if dxs[k].dtype != xs[i].dtype:  # the rule was given a Python float, which has no precision of its own
                dxs[k] = dxs[k].astype(xs[i].dtype)
        return dxs

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        spaces = inputs if self.reverse else self.base.specs(inputs[: self.base.arity])
        return [spaces[i] for i in self.results]

    def derivative(self, reverse: bool, given: Indices, results: Indices, with_ticket: bool) -> Operation:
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
        self.kind, self.pulls_to = "mapped " + inner.kind, inner.pulls_to
        self.gives_ticket, self.takes_ticket = inner.gives_ticket, inner.takes_ticket

    def apply(self, xs: Arrays) -> list[Any]:
        ys = self.call.map(self.inner.apply, self.batched, xs)
        return [y.sum(0) if k in self.summed else y for k, y in enumerate(ys)]

    def evaluate(self, xs: Arrays) -> list[Any]:
        if self.call.native:
            self.call.verify()
            return super().evaluate(xs)
        if not self.size:
            return [np.zeros(spec.shape, spec.dtype) for spec in self.specs(xs)]
        results: list[Any] = []
        row_tickets = []
        for i in range(self.size):
            row = self.inner.evaluate([x[i, ...] if batched else x for x, batched in zip(xs, self.batched)])
            if self.gives_ticket:
                row_tickets.append(row.pop())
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
        return [*results, tickets.stack(row_tickets)] if self.gives_ticket else results

    def _shape(self, k: int, y: Any) -> tuple[int, ...]:
        return y.shape if k in self.summed else (self.size, *y.shape)

    def _row_specs(self, xs: Arrays) -> list[Spec]:
        return [Spec(x.shape[batched:], x.dtype) for x, batched in zip(xs, self.batched)]

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return [Spec(self._shape(k, y), y.dtype) for k, y in enumerate(self.inner.specs(self._row_specs(inputs)))]

    def note_specs(self, xs: Arrays, ys: Arrays) -> None:
        self.inner.note_specs(self._row_specs(xs), [Spec(y.shape[1:], y.dtype) for y in ys])

    def recording(self, wanted: Indices) -> Operation:
        return Mapped(self.inner.recording(wanted), self.size, self.batched, self.summed)

    def derivative(self, reverse: bool, given: Indices, results: Indices, with_ticket: bool) -> Operation:
        def has_rows(is_input: bool, i: int) -> bool:
            return self.batched[i] if is_input else i not in self.summed

        inner = self.inner.derivative(reverse, given, results, with_ticket)
        primals = (*self.batched, True)[: inner.linear_from]  # a ticket has a row for each row
        batched = [*primals, *(has_rows(not reverse, i) for i in given)]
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
    """Like `push_forward`: the cotangents of the `wanted` inputs, in our convention for complex numbers."""
    if not cotangents or not wanted:
        return {}
    split = op.linear_from
    if wanted[0] < split <= wanted[-1]:  # the linear inputs need only a transpose, and the others a higher order
        groups = tuple(i for i in wanted if i < split), tuple(i for i in wanted if i >= split)
        return {i: dx for group in groups for i, dx in pull_back(bind, op, xs, cotangents, group).items()}
    derived = op.derivative(True, tuple(cotangents), wanted, len(xs) > op.arity)
    return dict(zip(wanted, bind(derived, [*xs[: derived.linear_from], *cotangents.values()])))


def evaluate_compiled(op: Operation, xs: Arrays) -> list[Any]:
    """`op.evaluate`, for a callback from compiled code. There a recorded pullback serves once."""
    call: Any = op.call  # a HostCall, since native code needs no callback
    if call.trial is not None:
        call.verify_trial()
    try:
        ys = op.evaluate(xs)
    finally:
        if op.takes_ticket:
            tickets.release(xs[call.arity])
    if op.gives_ticket:
        ys[-1] = tickets.hold(ys[-1], (*xs, *ys))
    return ys
