"""Forward mode whose tangents are batches, with fast paths that work on the batch's own array.

On small arrays the time goes into Python, and the general way passes each product through a second trace.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..batching.table import padded
from ..batching.trace import BatchTrace
from ..batching.values import BatchedArray, BatchedScalar
from ..core.authoring.linear import LinearRule
from ..core.authoring.strong_zero import has_nan
from ..core.dispatch.lookup import find
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.rule import FORWARD
from ..core.values.aliases import Arguments, Array, Function, NDArray, Value
from ..core.values.arrays import FLOAT64
from ..tracing.traced_array import TracedArray
from ..tracing.traced_scalar import TracedScalar
from ..tracing.views import View
from .differentiation import Differentiation
from .elementwise_plan import NUMBERS, Elementwise, elementwise_plan
from .forward import ForwardTrace
from .singular.ties import look_for_tie

ndarray, float64 = np.ndarray, np.float64


class BatchedForward(ForwardTrace):
    """Its fast paths serve float64, until either trace has seen a write."""

    def __init__(self, batch: BatchTrace) -> None:
        super().__init__()
        self.batch = batch

    def _is_plain(self, node: Array) -> bool:
        ours = (type(node) is BatchedArray or type(node) is BatchedScalar) and node.owner is self.batch
        return ours and type(node.node) is ndarray and self.fast and not (self.written or self.batch.written)

    unary, binary = Differentiation.unary, Differentiation.binary  # straight to `on_operands`

    def on_operands(self, f: Function, args: Arguments) -> Value:
        plan: Any = type(f) is not Primitive and self.lengths is None and elementwise_plan(f, len(args))
        values: list[Array] = []
        tangents = []
        for x in args if plan else ():
            if (type(x) is TracedArray or type(x) is TracedScalar) and x.owner is self and self._is_plain(x.node):
                tangents.append((len(values), x.node.node))
                x = x.primal
            if type(x) not in NUMBERS and (type(x) is not ndarray or x.dtype is not FLOAT64):
                return super().on_operands(f, args)
            values.append(x)
        if not tangents or len(plan.rule.partials) != len(args):
            return super().on_operands(f, args)
        if plan.kinked:
            look_for_tie(self, plan.rule.function, args)
        y = f(*values)
        dy, footprint = None, self.batch.footprint
        if type(y) is float64 or (type(y) is ndarray and y.dtype is FLOAT64):
            if footprint is not None:
                footprint.expect(y.nbytes)
            dy = _pushed(plan, y, values, tangents)
        if dy is None:
            with np.errstate(all="ignore"):  # the function has given its warnings
                return super().on_operands(f, args)
        if type(y) is float64:
            return TracedScalar(self, y, BatchedScalar(self.batch, dy[0], dy))
        fresh = footprint is None and dy.flags.c_contiguous
        return TracedArray(self, y, BatchedArray(self.batch, dy[0], dy) if fresh and y.ndim else self.batch.batched(dy))

    def read(self, f: Function, x: TracedArray, index: Value) -> Value:
        if x.owner is not self or type(x.primal) is not ndarray or not self._is_plain(x.node):
            return NotImplemented
        match = find(FORWARD, f, (x.primal, index), {})
        if not match or type(match.rule) is not LinearRule or not match.rule.pure:
            return NotImplemented
        value = x.primal[index]
        if type(index) is int and type(value) is float64:  # one parameter
            return TracedScalar(self, value, BatchedScalar(self.batch, x.node.primal[index], x.node.node[:, index]))
        y = self.wrap(value, self.batch.read(f, x.node, index))
        if type(y) is TracedArray:
            y.view_of = View(x, f, (index,), {}, True)
        return y


@np.errstate(all="ignore")
def _pushed(
    plan: Elementwise, y: Array, values: list[Array], tangents: Sequence[tuple[int, NDArray]]
) -> NDArray | None:
    """The batch of tangents of `y`; None if it needs a strong zero or a conversion."""
    dy, doubtful = None, False
    try:
        for k, batch in tangents:
            term, partial = batch if batch.ndim > y.ndim else padded(batch, y.ndim), plan.second if k else plan.first
            if partial is not None:
                slope = partial(y, *values)
                term = term * slope
                doubtful = doubtful or type(slope) not in NUMBERS or not 0 < abs(slope) < math.inf
            dy = term if dy is None else dy + term
    except (ArithmeticError, AttributeError):  # Python's numbers, which the general way converts
        return None
    if dy is None or dy.dtype is not FLOAT64 or (doubtful and has_nan(dy)):
        return None
    if dy.shape[1:] != y.shape:  # as in `data - x[0]`
        dy, repeated = np.empty((len(dy), *y.shape)), dy
        dy[...] = repeated
    return dy
