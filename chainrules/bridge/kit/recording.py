"""The form of a call that leaves residuals."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from ...core.values.aliases import Array
from ...core.values.arrays import Spec
from . import residuals
from .operations import Arrays, Derivative, Indices, Operation
from .residuals import KEY, Residuals

if TYPE_CHECKING:
    from .call import Call


class Recording(Operation):
    """A call that keeps its pullback, so that a gradient runs the body once."""

    kind, gives_residuals = "recorded ", True
    repeats = False
    """Whether the engine also runs it with no use for the residuals, as a checkpoint does in its forward pass."""

    def __init__(self, call: Call, wanted: Indices) -> None:
        self.call, self.wanted = call, wanted
        self.arity = self.linear_from = call.arity

    @property
    def identity(self) -> Hashable:
        return self.call, self.kind, self.wanted

    def apply(self, xs: Arrays) -> list[Array]:
        return [*self.call.apply(xs), residuals.blank()]

    def evaluate(self, xs: Arrays) -> list[Array]:
        return self.leave(self.call, xs)

    def leave(self, op: Operation, xs: Arrays) -> list[Array]:
        """`evaluate`, where `op` is the call or a map of it."""
        call = self.call
        ys, pullback = call.record(op, xs, self.wanted)
        digests = call.witness(op, xs, ys, bool(self.wanted) and (self.repeats or call.is_checkpointed()))
        return [*ys, call.leave(Residuals(self.wanted, pullback, digests))]

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return [*self.call.specs(inputs), KEY]

    def note_specs(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> None:
        self.call.note_specs(inputs, results[:-1])

    def recording(self, wanted: Indices) -> Operation:
        return Recording(self.call, tuple(sorted({*self.wanted, *wanted})))

    def derivative(self, reverse: bool, given: Indices, results: Indices, with_key: bool) -> Operation:
        self.call.note_staging()
        return Derivative(self.call, reverse, given, results, with_key)

    def is_linear(self, wanted: Indices, inputs: Sequence[Spec]) -> bool:
        return self.call.is_linear(wanted, inputs)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        return super().pruned(used) if used[-1] else (_Unrecorded(self), tuple(range(len(used) - 1)))


class _Unrecorded(Recording):
    """A recording whose residuals nobody reads."""

    kind, gives_residuals = "", False

    def __init__(self, original: Recording) -> None:
        super().__init__(original.call, ())
        self.original = original

    def apply(self, xs: Arrays) -> list[Array]:
        return self.call.apply(xs)

    def leave(self, op: Operation, xs: Arrays) -> list[Array]:
        self.original.repeats = True
        return super().leave(op, xs)[:-1]

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return self.call.specs(inputs)

    def note_specs(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> None:
        self.call.note_specs(inputs, results)

    pruned = Operation.pruned
