"""Recording elementwise calls. `BackwardPass` has the step for scalars, and `array_steps` those for arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.registry import registry_in_force
from ...core.spelling import Function
from ..reverse import ReverseTrace
from ..short_ways import NUMBERS, Elementwise, elementwise_plan
from ..traced import Traced, TracedScalar
from ..traced_array import TracedArray
from .array_steps import LARGE, large_step, small_step
from .values import all_pairs

ndarray, float64, new = np.ndarray, np.float64, object.__new__
_DOUBLE, _SINGLE = np.dtype(float), np.dtype(np.float32)
_OPERANDS = NUMBERS | {ndarray, np.float32, np.int64}
_WEAK = frozenset({float, int})


def unary(trace: ReverseTrace, f: Function, x: Traced) -> Any:
    plan = registry_in_force().cache.get(f) or elementwise_plan(f, 1)
    if not plan:
        return trace.call(f, (x,), {})
    a, i = x.held() if trace.written else (x.value, x.link)
    if i is None or x.owner is not trace or not trace.quick:
        return None
    kind = type(a)
    if kind not in _OPERANDS:
        return trace.on_operands(f, (x,))
    y = f(a)
    if kind is not ndarray:
        if type(y) is float64 or type(y) is float:
            result = new(TracedScalar)  # three times as quick as calling the class
            result.owner, result.value, result.link = trace, y, (n := trace.new_link())
            trace.tape.append((None, n, plan, y, i, a))
            return result
    elif type(y) is ndarray and (dtype := y.dtype) is a.dtype and (dtype is _DOUBLE or dtype is _SINGLE):
        reads_y, reads_a = plan.first_reads
        values = (y if reads_y else None, a if reads_a else None)
        n = trace.new_link()
        trace.tape.append((small_step if y.size < LARGE else large_step, n, plan, values, ((0, i, None),)))
        return TracedArray(trace, y, n)
    return trace.record_elementwise(plan.match, y, (a,), (i,))


def binary(trace: ReverseTrace, f: Function, left: Any, right: Any) -> Any:
    plan = registry_in_force().cache.get(f) or elementwise_plan(f, 2)
    if not plan:
        return trace.call(f, (left, right), {})
    kind = type(left)
    if kind is TracedScalar and left.owner is trace:
        a, i = left.value, left.link
    elif kind is TracedArray:
        a, i = left.held() if trace.written else (left.value, left.link)
        if left.owner is not trace:
            return None
    else:
        a, i = left, None
    kind = type(right)
    if kind is TracedScalar and right.owner is trace:
        b, j = right.value, right.link
    elif kind is TracedArray:
        b, j = right.held() if trace.written else (right.value, right.link)
        if right.owner is not trace:
            return None
    else:
        b, j = right, None
    if not trace.quick:
        return None
    if type(a) not in NUMBERS or type(b) not in NUMBERS:
        if type(a) in _OPERANDS and type(b) in _OPERANDS:
            return _on_arrays(trace, plan, f, a, b, i, j)
        return trace.on_operands(f, (left, right))
    y = f(a, b)
    if type(y) not in NUMBERS:  # Python's power of a negative number is complex
        return trace.record_elementwise(plan.match, y, (a, b), (i, j))
    if j is None and plan.first is None:  # as in x + 1: the result has its operand's derivative, and needs no step
        n = i
    elif i is None and plan.second is None:
        n = j
    else:
        n = trace.new_link()
        trace.tape.append((None, n, plan, y, i, a, j, b))
    result = new(TracedScalar)
    result.owner, result.value, result.link = trace, y, n
    return result


def _on_arrays(trace: ReverseTrace, plan: Elementwise, f: Function, a: Any, b: Any, i: Any, j: Any) -> Any:
    """The steps for arrays convert nothing, so what they read, and what has a derivative, has the result's dtype."""
    if j is None:
        if i is None or (type(b) is ndarray and b.dtype.kind not in "fiub"):
            return None
    elif i is None and type(a) is ndarray and a.dtype.kind not in "fiub":
        return None
    y = all_pairs(plan.rule.function, a, b) if type(a) is type(b) is ndarray and a.ndim == 3 else None
    if y is None:
        y = f(a, b)
    if type(y) is not ndarray or ((dtype := y.dtype) is not _DOUBLE and dtype is not _SINGLE):
        return trace.record_elementwise(plan.match, y, (a, b), (i, j))
    # A target is an operand's position, its link, and its shape if it was broadcast.
    if i is not None:
        if (_DOUBLE if type(a) is float else a.dtype) is not dtype:
            return trace.record_elementwise(plan.match, y, (a, b), (i, j))
        first = (0, i, () if type(a) is not ndarray else a.shape if type(b) is ndarray and a.shape != y.shape else None)
    if j is not None:
        if (_DOUBLE if type(b) is float else b.dtype) is not dtype:
            return trace.record_elementwise(plan.match, y, (a, b), (i, j))
        second = (
            1,
            j,
            () if type(b) is not ndarray else b.shape if type(a) is ndarray and b.shape != y.shape else None,
        )
    targets: Any
    if j is None:
        if plan.first is None and first[2] is None:
            return TracedArray(trace, y, i)
        targets, (reads_y, reads_a, reads_b) = (first,), plan.first_reads
        if reads_b and type(b) not in _WEAK:
            b = _kept(trace, b, dtype)
    elif i is None:
        if plan.second is None and second[2] is None:
            return TracedArray(trace, y, j)
        targets, (reads_y, reads_a, reads_b) = (second,), plan.second_reads
        if reads_a and type(a) not in _WEAK:
            a = _kept(trace, a, dtype)
    else:
        targets, (reads_y, reads_a, reads_b) = (first, second), plan.all_reads
    values = (y if reads_y else None, a if reads_a else None, b if reads_b else None)
    n = trace.new_link()
    trace.tape.append((small_step if y.size < LARGE else large_step, n, plan, values, targets))
    return TracedArray(trace, y, n)


def _kept(trace: ReverseTrace, constant: Any, dtype: np.dtype[Any]) -> Any:
    """A constant as formulas need it: safe from later writes, and as wide as the result."""
    if constant.dtype is not dtype:
        return constant.astype(dtype)
    return trace.guard.keep(constant) if type(constant) is ndarray else constant
