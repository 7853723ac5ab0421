"""Arithmetic operators on real scalars and on small float64 arrays, which Python loops are made of.

On these, deciding how to record a call costs more than the call. So in the commonest cases the operator itself records
its step. It passes the others on to `elementwise.binary`, which could serve them all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.dispatch.registry import registry_in_force
from ...core.values.aliases import Function
from ...core.values.arrays import FLOAT64
from ...core.values.spelling import BINARY
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from ...tracing.traced_scalar import TracedScalar
from ..elementwise_plan import NUMBERS
from ..steps import BOTH, ONE, SUM
from .array_steps import LARGE, single_step, small_step

Operator = Callable[[Any, Any], Any]
ndarray = np.ndarray
new = object.__new__  # three times as quick as calling the class


def install(quick: type) -> None:
    """Give these operators to the tracers. They take the fast path in traces of the class `quick`."""
    for cls, make in ((TracedScalar, _of_scalars), (TracedArray, _of_arrays)):
        for stem in ("add", "sub", "mul", "truediv", "pow"):
            for name, reflected in ((f"__{stem}__", False), (f"__r{stem}__", True)):
                setattr(cls, name, make(BINARY[stem][0], reflected, getattr(Traced, name), quick))


def _of_scalars(f: Function, reflected: bool, general: Operator, quick: Any) -> Operator:
    def operate(self: Any, other: Any) -> Any:
        trace: Any = self.owner
        a = self.value
        plan = registry_in_force().cache.get(f)  # the general way makes it, the first time
        if not plan or type(trace) is not quick or type(a) not in NUMBERS or not trace.quick:
            return general(self, other)
        kind: Any = type(other)
        if kind is TracedScalar and not reflected:
            b = other.value
            if other.owner is not trace or type(b) not in NUMBERS or type(y := f(a, b)) is complex:  # as (-1.0) ** 0.5
                return general(self, other)
            n = trace.new_node()
            if plan.first is None and plan.second is None:
                trace.tape.append((SUM, n, self.node, other.node))
            else:
                trace.tape.append((BOTH, n, plan, y, a, b, self.node, other.node))
        else:
            if reflected:
                a, b, partial = other, a, plan.second
            else:
                b, partial = other, plan.first
            if kind not in NUMBERS or type(y := f(a, b)) is complex:
                return general(self, other)
            if partial is None:  # as in x + 1: the result has its operand's derivative, and needs no step
                n = self.node
            else:
                n = trace.new_node()
                trace.tape.append((ONE, n, plan, y, a, b, self.node, partial))
        result = new(TracedScalar)
        result.owner, result.value, result.node = trace, y, n
        return result

    return operate


def _of_arrays(f: Function, reflected: bool, general: Operator, quick: Any) -> Operator:
    def operate(self: Any, other: Any) -> Any:
        trace: Any = self.owner
        a, i = self.value, self.node
        plan = registry_in_force().cache.get(f)
        if not plan or type(trace) is not quick or type(a) is not ndarray or not trace.quick or trace.written:
            return general(self, other)
        if i is None or a.dtype is not FLOAT64 or not 1 < a.size < LARGE:
            return general(self, other)
        kind: Any = type(other)
        if kind in NUMBERS:
            if reflected:
                a, b, partial, reads = other, a, plan.second, plan.second_reads
            else:
                b, partial, reads = other, plan.first, plan.first_reads
            y = f(a, b)
            if partial is None:
                return TracedArray(trace, y, i)
            values = (y if reads[0] else None, a if reads[1] else None, b if reads[2] else None)
            n = trace.new_node()
            trace.tape.append((single_step, n, plan, values, 1 if reflected else 0, partial, i))
            return TracedArray(trace, y, n)
        if kind is not TracedArray or other.owner is not trace or reflected:
            return general(self, other)
        b, j = other.value, other.node
        if j is None or type(b) is not ndarray or b.dtype is not FLOAT64 or a.shape != b.shape:
            return general(self, other)
        y, n = f(a, b), trace.new_node()
        if plan.first is None and plan.second is None:
            trace.tape.append((SUM, n, i, j))
        else:
            reads = plan.all_reads
            values = (y if reads[0] else None, a if reads[1] else None, b if reads[2] else None)
            trace.tape.append((small_step, n, plan, values, i, None, j, None))
        return TracedArray(trace, y, n)

    return operate
