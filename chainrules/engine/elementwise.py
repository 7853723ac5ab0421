"""Recording elementwise calls of one or two operands, which loops are made of. `elementwise_steps` has their steps."""

from __future__ import annotations

from operator import mul
from typing import TYPE_CHECKING

import numpy as np

from ..core.dispatch.registry import registry_in_force
from ..core.values.aliases import Array, DType, Function, Shape
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.traced_scalar import TracedScalar
from .elementwise_plan import NUMBERS, Elementwise, elementwise_plan
from .elementwise_steps import LARGE, both_step, large_step, one_step, small_step, sum_step, traced_step, unary_step
from .singular.lengths import is_root
from .singular.ties import look_for_tie

if TYPE_CHECKING:
    from .reverse import ReverseTrace

ndarray, float64, new = np.ndarray, np.float64, object.__new__
_DOUBLE, _SINGLE = np.dtype(float), np.dtype(np.float32)
_OPERANDS = NUMBERS | {ndarray, np.float32, np.int64}


def unary(trace: ReverseTrace, f: Function, x: Traced) -> Array:
    plan = registry_in_force().cache.get(f) or elementwise_plan(f, 1)
    if not plan:
        return trace.call(f, (x,), {})
    a, i = x.held() if trace.written else (x.primal, x.node)
    if i is None or x.owner is not trace or not trace.fast:
        return NotImplemented
    if plan.kinked:
        look_for_tie(trace, plan.rule.function, (x,))
    kind = type(a)
    if kind not in _OPERANDS:
        result = _on_tracers(trace, plan, f, [a], (i, None))
        return trace.on_operands(f, (x,)) if result is None else result
    y = f(a)
    if kind is not ndarray:
        if type(y) is float64 or type(y) is float:
            result = new(TracedScalar)  # three times as quick as calling the class
            result.owner, result.primal, result.node = trace, y, (n := trace.new_node())
            trace.tape.append((unary_step, n, plan, y, a, i))
            return result
    elif type(y) is ndarray and (dtype := y.dtype) is a.dtype and (dtype is _DOUBLE or dtype is _SINGLE):
        reads_y, reads_a = plan.first_reads
        values, n = (y if reads_y else None, a if reads_a else None), trace.new_node()
        trace.tape.append((small_step if y.size < LARGE else large_step, n, plan, values, i, None, None, None))
        return TracedArray(trace, y, n)
    return trace.record_elementwise(plan.match, y, (a,), (i,))


def binary(trace: ReverseTrace, f: Function, left: Array, right: Array) -> Array:
    plan = registry_in_force().cache.get(f) or elementwise_plan(f, 2)
    if not plan or not trace.fast:
        return trace.call(f, (left, right), {})
    if plan.kinked:
        look_for_tie(trace, plan.rule.function, (left, right))
    if type(left) in trace.current and left.owner is trace:
        a, i = left.primal, left.node
    else:
        a, i = (left, None) if type(left) is not TracedArray else _held(trace, left)
    if type(right) in trace.current and right.owner is trace:
        b, j = right.primal, right.node
    else:
        b, j = (right, None) if type(right) is not TracedArray else _held(trace, right)
    if type(a) not in NUMBERS or type(b) not in NUMBERS:
        result = _on_arrays(trace, plan, f, a, b, i, j)
        if result is None:
            result = _on_tracers(trace, plan, f, [a, b], (i, j))
        return trace.on_operands(f, (left, right)) if result is None else result

    y = f(a, b)
    if type(y) is complex:  # Python's power of a negative number
        return trace.record_elementwise(plan.match, y, (a, b), (i, j))
    if i is None or j is None:
        n, partial = (j, plan.second) if i is None else (i, plan.first)
        if partial is not None:  # else the result has its operand's derivative, as in x + 1
            trace.tape.append((one_step, (node := trace.new_node()), plan, y, a, b, n, partial))
            n = node
    elif plan.adds:
        trace.tape.append((sum_step, (n := trace.new_node()), i, j))
    else:
        trace.tape.append((both_step, (n := trace.new_node()), plan, y, a, b, i, j))
    result = new(TracedScalar)
    result.owner, result.primal, result.node = trace, y, n
    return result


def _held(trace: ReverseTrace, x: TracedArray) -> tuple[Array, int | None]:
    held = x.held()  # catching up with a write may hand a view to another trace
    return held if x.owner is trace else (x, None)


def _on_arrays(
    trace: ReverseTrace, plan: Elementwise, f: Function, a: Array, b: Array, i: int | None, j: int | None
) -> Array | None:
    """Record `f(a, b)`, where one operand is an array. `i` and `j` are their nodes, or None for a constant.

    The steps for arrays convert nothing, so both operands must have the same real dtype, or be given it.
    """
    # An operand's shape is noted only if it is broadcast.
    if type(b) is not ndarray:
        if type(a) is not ndarray:
            return None
        dtype, shape_a, shape_b = a.dtype, None, ()
        fits = dtype is _DOUBLE and type(b) in NUMBERS
    elif type(a) is not ndarray:
        dtype, shape_a, shape_b = b.dtype, (), None
        fits = dtype is _DOUBLE and type(a) in NUMBERS
    else:
        dtype, shape_a, shape_b = a.dtype, None, None
        fits = dtype is _DOUBLE and b.dtype is dtype
    if i is None and j is None:
        return None
    if not fits:
        dtype = getattr(b if i is None else a, "dtype", None)
        if (dtype is not _DOUBLE and dtype is not _SINGLE) or not (_suits(a, i, dtype) and _suits(b, j, dtype)):
            return None
    y = f(a, b)
    if type(y) is not ndarray or y.dtype is not dtype:
        return trace.record_elementwise(plan.match, y, (a, b), (i, j))
    if shape_a is shape_b and a.shape != b.shape:
        shape_a, shape_b = None if a.shape == y.shape else a.shape, None if b.shape == y.shape else b.shape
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
    elif plan.adds and shape_a is shape_b is None and y.size < LARGE:
        trace.tape.append((sum_step, (n := trace.new_node()), i, j))
        return TracedArray(trace, y, n)
    else:
        reads_y, reads_a, reads_b = plan.all_reads
    values = (y if reads_y else None, a if reads_a else None, b if reads_b else None)
    n = trace.new_node()
    trace.tape.append((small_step if y.size < LARGE else large_step, n, plan, values, i, shape_a, j, shape_b))
    return TracedArray(trace, y, n)


def _on_tracers(
    trace: ReverseTrace, plan: Elementwise, f: Function, operands: list[Array], nodes: tuple[int | None, int | None]
) -> Array | None:
    """Record a call on values that an outer trace follows too, if all stand for float64."""
    i, j = nodes
    if (i is None and j is None) or (trace.lengths is not None and is_root(plan.rule.function, operands)):
        return None
    for x, node in zip(operands, nodes):
        example = x
        while type(example) not in _OPERANDS:
            if not isinstance(example, Traced) or (node is None and example.level >= trace.level):
                return None
            example = example.primal
        if getattr(example, "dtype", _DOUBLE if example is x else None) is not _DOUBLE:
            return None
    y = f(*operands)
    if not isinstance(y, Traced) or not (registry_in_force().cache.get(mul) or elementwise_plan(mul, 2)):
        return trace.record_elementwise(plan.match, y, operands, nodes[: len(operands)])
    reads = plan.first_reads if j is None else plan.second_reads if i is None else plan.all_reads
    shapes: list[Shape | None] = [None, None]
    values, shape = [y if reads[0] else None], y.shape
    for k, x in enumerate(operands):
        if nodes[k] is not None and (own := getattr(x, "shape", ())) != shape:
            shapes[k] = own
        values.append(None if not reads[k + 1] else x if nodes[k] is not None else trace.keep_constant(x))
    n = trace.new_node()
    trace.tape.append((traced_step, n, plan, values, i, shapes[0], j, shapes[1]))
    return trace.wrap(y, n)


def _suits(x: Array, node: int | None, dtype: DType) -> bool:
    """Whether an operand has `dtype`, or is a small constant that can be given it without loss."""
    if type(x) is float or type(x) is int:
        return node is None or dtype is _DOUBLE
    if type(x) not in _OPERANDS:
        return False
    return x.dtype is dtype or (node is None and x.size < LARGE and np.can_cast(x.dtype, dtype))


def _in_dtype(x: Array, dtype: DType) -> Array:
    return x if type(x) is float or type(x) is int or x.dtype is dtype else x.astype(dtype)
