"""`x[index] = value` and `x += value` on traced arrays. Every write ends as one indexed write to a root."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS, traced_in
from ..core.errors import TracerError, user_line
from ..core.values.aliases import Array, Function, Value
from ..core.values.arrays import (
    ArrayStructBase,
    acts_differently,
    as_array,
    deferred_kind,
    dtype_of,
    example_of,
    is_array,
    shape_of,
)
from .reporting import no_rule
from .traced import Traced
from .traced_array import TracedArray
from .views import Memory, shared_by_rule


def lifted(buffer: Any, value: Array) -> Value:
    """`buffer`, which the caller owns, in a form into which `value` can be written."""
    if isinstance(value, Traced) and not (isinstance(buffer, Traced) and buffer.level >= value.level):
        trace = value.root.owner if isinstance(value, TracedArray) else value.owner
        return trace.wrap(buffer, None)
    return buffer


def assign(buffer: Any, index: Any, value: Array) -> Value:
    """Write into a buffer that the caller owns, and return what stands for it now."""
    buffer = lifted(buffer, value)
    for part in () if type(index) in ATOMS else traced_in((index,)):  # a plain array can't take a traced index
        buffer = lifted(buffer, part)
    buffer[index] = value
    return buffer


def write(target: TracedArray, index: Any, value: Array) -> None:
    if isinstance(value, TracedArray):
        view = value.view_of
        if view and view.parent is target and view.f is operator.getitem and view.args and view.args[0] is index:
            return  # the last step of `x[1:] += v`, whose view has already been written through
        value.refresh()
    else:
        value = _written_value(value)
    while (view := target.view_of) and view.f is operator.getitem and view.args and index is Ellipsis:
        target, index = view.parent, view.args[0]
    if target.view_of is not None:
        flat = _positions_to_write(target)[index]
        target = target.root
        if target.shape:
            index = np.unravel_index(flat, target.shape)
            if isinstance(flat, np.ndarray) and not flat.ndim:
                index += (...,)  # it selects a 0-d array, which takes values that a single entry refuses
        elif np.size(flat):
            index, value = ..., np.ravel(np.broadcast_to(value, np.broadcast_shapes(flat.shape, shape_of(value))))[-1]
        else:
            return
    _write_root(target, index, value)


def _written_value(value: Array) -> Any:
    if is_array(value) or isinstance(value, (list, tuple, range, ArrayStructBase)):
        return as_array(value)
    return np.asarray(value)


def _positions_to_write(target: TracedArray) -> Any:
    view: Any = target.view_of
    if not view.selects:
        raise shared_by_rule(target.views_while(lambda view: not view.selects)[-1].view_of)  # type: ignore[arg-type]
    positions = target.positions()
    if not positions.flags.writeable:
        raise ValueError("assignment destination is read-only")
    return positions


def _begin(root: TracedArray, value: Array) -> Memory:
    """Count the write. An array that receives a value of an inner differentiation becomes part of that one."""
    root.owner.require_live()
    root.owner.note_write()
    if isinstance(value, Traced) and value.owner.level > root.owner.level:
        value.owner.require_live()
        root.primal, root.owner, root.node = root.frozen(), value.owner, None
        root.owner.note_write()
        if root.memory:
            root.memory.owned = False
    memory = root.memory = root.memory or Memory()
    return memory


def _write_root(root: TracedArray, index: Any, value: Array) -> None:
    if not isinstance(example_of(root), np.ndarray):
        raise TracerError(
            f"a traced {type(example_of(root)).__name__} can't be written to, at {user_line()}.\nUse np.where."
        )
    if type(value) not in ATOMS and (kind := deferred_kind(value)):
        raise kind.refusal("a write into an array in memory", "it would compute the data.", "Use np.where or np.stack.")
    memory = _begin(root, value)
    trace, node = root.owner, None
    if isinstance(value, Traced) and value.owner is trace:
        value, node = value.held()
    memory.writes += 1
    if not memory.owned:
        root.primal, root.node, memory.owned = np.copy(root.primal, subok=True), trace.hold(root.node), True
    root.primal = assign(root.primal, index, value)
    root.node = trace.write(root, index, value, node)


def update(target: TracedArray, python: Function, other: Array) -> Value:
    """`target += other` and its kin."""
    if isinstance(other, np.ndarray) and acts_differently(type(other)):  # in place, NumPy gives it no turn
        raise no_rule(python, (target, other), {})
    result = python(target, other)
    if not isinstance(example_of(target), np.ndarray):  # other kinds of array have no memory to share
        if hasattr(example_of(target), "tocoo") and python in (operator.mul, operator.truediv) and not shape_of(other):
            raise TracerError(  # these are the only two that SciPy does in place
                f"a traced sparse array can't be scaled in place, at {user_line()}.\nWrite `A = s * A` for `A *= s`."
            )
        return result
    if shape_of(result) != target.shape:
        raise ValueError(f"the result of an in-place operation has shape {shape_of(result)}, not {target.shape}.")
    if not np.can_cast(dtype_of(result), target.dtype, "same_kind"):
        raise TypeError(f"can't cast the result of an in-place operation from {dtype_of(result)} to {target.dtype}.")
    if (
        target.view_of is None
        and isinstance(result, TracedArray)
        and _same_layout(example_of(target), example_of(result))
    ):
        memory = _begin(target, result)  # the result is fresh, so it can simply take the old buffer's place
        memory.writes += 1
        target.primal, target.node, memory.owned = result.primal, result.node, False
    else:
        write(target, ..., result)
    return target


def _same_layout(a: Any, b: Any) -> bool:
    return type(a) is type(b) and a.dtype == b.dtype and a.strides == b.strides
