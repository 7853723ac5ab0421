"""Recording elementwise calls. `BackwardPass` has the step for scalars, and `array_steps` those for arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.dispatch.registry import registry_in_force
from ...core.values.aliases import Function
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from ...tracing.traced_scalar import TracedScalar
from ..elementwise_plan import NUMBERS, Elementwise, elementwise_plan
from ..reverse import ReverseTrace
from ..steps import BOTH, ONE, UNARY
from .array_steps import LARGE, large_step, single_step, small_step
from .values import all_pairs

ndarray, float64, new = np.ndarray, np.float64, object.__new__
_DOUBLE, _SINGLE = np.dtype(float), np.dtype(np.float32)
_OPERANDS = NUMBERS | {ndarray, np.float32, np.int64}


def unary(trace: ReverseTrace, f: Function, x: Traced) -> Any:
    plan = registry_in_force().cache.get(f) or elementwise_plan(f, 1)
    if not plan:
        return trace.call(f, (x,), {})
    a, i = x.held() if trace.written else (x.value, x.node)
    if i is None or x.owner is not trace or not trace.quick:
        return NotImplemented
    kind = type(a)
    if kind not in _OPERANDS:
        return trace.on_operands(f, (x,))
    y = f(a)
    if kind is not ndarray:
        if type(y) is float64 or type(y) is float:
            result = new(TracedScalar)  # three times as quick as calling the class
            result.owner, result.value, result.node = trace, y, (n := trace.new_node())
            trace.tape.append((UNARY, n, plan, y, a, i))
            return result
    elif type(y) is ndarray and (dtype := y.dtype) is a.dtype and (dtype is _DOUBLE or dtype is _SINGLE):
        reads_y, reads_a = plan.first_reads
        values = (y if reads_y else None, a if reads_a else None)
        n = trace.new_node()
        if y.size < LARGE:
            trace.tape.append((single_step, n, plan, values, 0, plan.first, i))
        else:
            trace.tape.append((large_step, n, plan, values, i, None, None, None))
        return TracedArray(trace, y, n)
    return trace.record_elementwise(plan.match, y, (a,), (i,))


def binary(trace: ReverseTrace, f: Function, left: Any, right: Any) -> Any:
    plan = registry_in_force().cache.get(f) or elementwise_plan(f, 2)
    if not plan:
        return trace.call(f, (left, right), {})
    kind = type(left)
    if kind is TracedScalar and left.owner is trace:
        a, i = left.value, left.node
    elif kind is TracedArray:
        a, i = left.held() if trace.written else (left.value, left.node)
        if left.owner is not trace:
            return NotImplemented
    else:
        a, i = left, None
    kind = type(right)
    if kind is TracedScalar and right.owner is trace:
        b, j = right.value, right.node
    elif kind is TracedArray:
        b, j = right.held() if trace.written else (right.value, right.node)
        if right.owner is not trace:
            return NotImplemented
    else:
        b, j = right, None
    if not trace.quick:
        return NotImplemented
    if type(a) not in NUMBERS or type(b) not in NUMBERS:
        result = _on_arrays(trace, plan, f, a, b, i, j)
        return trace.on_operands(f, (left, right)) if result is None else result
    y = f(a, b)
    if type(y) not in NUMBERS:  # Python's power of a negative number is complex
        return trace.record_elementwise(plan.match, y, (a, b), (i, j))
    if i is not None and j is not None:
        n = trace.new_node()
        trace.tape.append((BOTH, n, plan, y, a, b, i, j))
    else:
        n, partial = (j, plan.second) if i is None else (i, plan.first)
        if partial is not None:  # else the result has its operand's derivative, as in x + 1
            node, n = n, trace.new_node()
            trace.tape.append((ONE, n, plan, y, a, b, node, partial))
    return TracedScalar(trace, y, n)


def _on_arrays(trace: ReverseTrace, plan: Elementwise, f: Function, a: Any, b: Any, i: Any, j: Any) -> Any:
    """Record `f(a, b)`, where one operand is an array. `i` and `j` are their nodes, or None for a constant.

    The steps for arrays convert nothing, so both operands must have the same real dtype, or be given it.
    """
    if i is None and j is None:
        return None
    shape_a: Any = None  # an operand's shape is noted only if it is broadcast
    shape_b: Any = None
    if type(a) is not ndarray:
        if type(b) is not ndarray:
            return None
        dtype, shape_a = b.dtype, ()
        fits = dtype is _DOUBLE and type(a) in NUMBERS
    elif type(b) is not ndarray:
        dtype, shape_b = a.dtype, ()
        fits = dtype is _DOUBLE and type(b) in NUMBERS
    else:
        dtype = a.dtype
        fits = dtype is b.dtype is _DOUBLE
    if not fits:
        dtype = getattr(b if i is None else a, "dtype", None)
        if (dtype is not _DOUBLE and dtype is not _SINGLE) or not (_suits(a, i, dtype) and _suits(b, j, dtype)):
            return None
    if shape_a is None and shape_b is None and a.shape != b.shape:
        y = all_pairs(plan.rule.function, a, b) if a.ndim == 3 else None
        y = f(a, b) if y is None else y
        shape_a, shape_b = None if a.shape == y.shape else a.shape, None if b.shape == y.shape else b.shape
    else:
        y = f(a, b)
    if type(y) is not ndarray or y.dtype is not dtype:
        return trace.record_elementwise(plan.match, y, (a, b), (i, j))
    if not fits:  # only now, since a ufunc may choose its algorithm by the dtypes that it is given
        a, b = _in_dtype(a, dtype), _in_dtype(b, dtype)

    if j is None:
        if plan.first is None and shape_a is None:  # as in x + 1: the result has its operand's derivative
            return TracedArray(trace, y, i)
        reads_y, reads_a, reads_b = plan.first_reads
        if reads_b and type(b) is ndarray:
            b = trace.guard.keep(b)
    elif i is None:
        if plan.second is None and shape_b is None:
            return TracedArray(trace, y, j)
        reads_y, reads_a, reads_b = plan.second_reads
        if reads_a and type(a) is ndarray:
            a = trace.guard.keep(a)
    else:
        reads_y, reads_a, reads_b = plan.all_reads
    values = (y if reads_y else None, a if reads_a else None, b if reads_b else None)
    n = trace.new_node()
    trace.tape.append((small_step if y.size < LARGE else large_step, n, plan, values, i, shape_a, j, shape_b))
    return TracedArray(trace, y, n)


def _suits(x: Any, node: Any, dtype: Any) -> bool:
    """Whether an operand has `dtype`, or is a small constant that can be given it without loss."""
    if type(x) is float or type(x) is int:
        return node is None or dtype is _DOUBLE
    if type(x) not in _OPERANDS:
        return False
    return x.dtype is dtype or (node is None and x.size < LARGE and np.can_cast(x.dtype, dtype))


def _in_dtype(x: Any, dtype: Any) -> Any:
    return x if type(x) is float or type(x) is int or x.dtype is dtype else x.astype(dtype)
