"""`checkpoint` inside `vmap`. An outer differentiation gets a checkpoint of the mapped function, to keep no tape of."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core.dispatch.interception import ATOMS, traced_in
from ..core.values.aliases import Array, Value
from ..core.values.trees import search
from ..tracing.templates import extract, insert
from .table import Batch

if TYPE_CHECKING:
    from .trace import BatchTrace


class _Examples:
    """Those of the batches that go in, and of those that come out. It is not a struct, so `checkpoint` leaves it be."""

    def __init__(self, given: list[Batch]) -> None:
        self.given, self.found = [x.example for x in given], list[Array]()


def _batches_of(trace: BatchTrace, x: Value) -> tuple[Value, list[Batch]]:
    batches: list[Batch] = []
    return extract(trace.opened(x, held=True), lambda leaf: type(leaf) is Batch, batches)[0], batches


def checkpointed(trace: BatchTrace, f: Any, call: Value) -> Value:
    """`f(call)`, for the primitive that takes `(function, args, kwargs, twins)`, and returns the result first."""
    template, given = _batches_of(trace, call)
    arrays, examples = tuple(x.array for x in given), _Examples(given)

    def mapped(*arrays: Array) -> tuple[Value, list[Array]]:
        inner = type(trace)(trace.size)
        tracers = insert(template, list(map(inner.wrap, examples.given, arrays)))
        y, found = inner.run(lambda: _batches_of(inner, f.body(tracers)))
        examples.found = [x.example for x in found]
        return y, [x.array for x in found]

    def through_outer_checkpoint() -> Value:
        y, found = f((mapped, arrays, {}, ()))[0]
        return insert(trace.constant(y), list(map(trace.wrap, examples.found, found)))

    outer = traced_in(search((template, arrays), ATOMS))
    y = trace.attempt(through_outer_checkpoint) if outer else NotImplemented
    return f.body(call) if y is NotImplemented else y
