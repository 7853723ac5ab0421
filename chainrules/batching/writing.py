"""Writes to a batch. `tracing.writes` keeps views in step, provided that the place is the same for all examples."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.dispatch.expansion import CompositeRule
from ..core.dispatch.interception import ATOMS, dispatch, traced_in
from ..core.dispatch.rule import Match
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import as_array, example_of, is_inexact, shape_of
from ..core.values.trees import map_leaves, search
from ..tracing import writes
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.views import is_basic
from .indexing import selection
from .looping import loop
from .table import Batch, Operand, padded, reshaped, spread

if TYPE_CHECKING:
    from .trace import BatchTrace

_WRITERS = {np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal, np.copyto}


def write_batch(buffer: Array, index: Value, value: Operand) -> Array:
    """`example[index] = value` for each example in `buffer`, which the caller owns. Returns what stands for it now."""
    size, *shape = buffer.shape
    if type(index) is int and type(value) is Batch and value.ndim == len(shape) - 1:  # the commonest write
        return writes.assign(buffer, (slice(None), index), value.array)
    at = selection(index, len(shape), size)
    if type(value) is not Batch and (at.found == at.wanted or not shape_of(value)):
        return writes.assign(buffer, at.parts, value)
    if is_basic(index):
        rank = example_of(buffer)[at.parts].ndim - 1
    else:
        example = map_leaves(lambda path, x: x.example if type(x) is Batch else example_of(x), index)
        rank = np.ndim(np.broadcast_to(False, shape)[example])
    values = value.array if type(value) is Batch else value[None]
    if values.ndim > rank + 1:  # NumPy drops leading axes of length one
        values = reshaped(values, (len(values), *values.shape[values.ndim - rank :]))
    return writes.assign(buffer, at.parts, at.arranged(padded(values, rank)))


def _has_moving_place(target: TracedArray) -> bool:
    """Whether it is a view such as `x[i]`, where `i` is traced."""
    view = target.view_of
    return view is not None and (
        bool(view.args and not view.selects and traced_in(view.args)) or _has_moving_place(view.parent)
    )


def store(trace: BatchTrace, target: TracedArray, index: Value, value: Value) -> None:
    """`target[index] = value`. Where the place differs between examples, the whole array gets a new value."""
    if target.dtype.kind in "biu" and traced_in((value,)) and is_inexact(as_array(value)):
        value = ignore_derivatives(value)  # or the integers would become part of an inner differentiation
    if not is_basic(index) and traced_in((index,)):
        view = getattr(value, "view_of", None)
        if view and view.parent is target and view.f is operator.getitem and view.args and view.args[0] is index:
            return  # the last step of `x[i] += v`, whose view has been written through
        index, value = ..., _updated(target, index, as_array(value))
    while _has_moving_place(target):
        view = target.view_of
        assert view is not None and view.args is not None
        parent, new = view.parent, _updated(target, index, as_array(value))
        places = dispatch(view.f, (np.arange(parent.size).reshape(parent.shape), *view.args), view.kwargs)
        target, index, value = parent, ..., np.reshape(_updated(np.ravel(parent), places, new), parent.shape)
    writes.write(target, index, value)


def update(trace: BatchTrace, target: TracedArray, python: Function, other: Value) -> TracedArray:
    """`target += other` and its kin."""
    if python is operator.add and _added_in_place(trace, target, trace.opened(other)):
        return target
    if not _has_moving_place(target):
        return writes.update(target, python, other)
    store(trace, target, ..., writes.update(target.frozen(), python, other))
    return target


def _added_in_place(trace: BatchTrace, target: TracedArray, other: Operand) -> bool:
    """`buffer[1:] += dy`, which a backward pass is full of, with no temporary. Returns whether it was that case."""
    view, memory = target.view_of, target.root.memory
    if not (trace.live and memory and target.refresh() and target.owner is trace and type(other) is Batch):
        return False
    if view and not (view.f is operator.getitem and view.parent is view.root and view.args and is_basic(view.args[0])):
        return False
    plain = type(target.node) is type(target.primal) is type(other.array) is np.ndarray
    if not plain or (other.shape, other.array.dtype) != (target.shape, target.dtype):
        return False
    if not np.may_share_memory(target.node, target.root.node):
        return False
    target.primal += other.example
    target.node += other.array
    memory.writes += 1
    if view:
        view.writes = memory.writes
    return True


def _updated(x: Array, index: Value, value: Array) -> Array:
    """A copy of `x` with `value` at `index`."""
    tracers = [t for t in traced_in((x, index, value)) if isinstance(t, Traced)]
    trace: Any = max(tracers, key=lambda t: t.level).owner
    if not hasattr(trace, "opened"):
        return writes.assign(np.copy(x), index, value)
    old, at, new = trace.opened((x, index, value))
    if not any(type(part) is Batch for part in search((old, at, new), ATOMS)):
        return writes.assign(np.copy(old), at, new)
    mask = at[0] if type(at) is tuple and len(at) == 1 else at
    is_mask = type(mask) is Batch and mask.example.dtype == bool and mask.shape == x.shape[: mask.ndim]
    if is_mask and len(shape_of(value)) <= x.ndim - mask.ndim:  # the same for each place, however many there are
        chosen = np.reshape(index[0] if mask is not at else index, mask.shape + (1,) * (x.ndim - mask.ndim))
        return np.where(chosen, np.copy(value).astype(x.dtype), x)
    example = _after(operator.setitem, *map_leaves(lambda path, t: example_of(t), (x, index, value)))
    batch = trace.attempt(lambda: write_batch(np.copy(spread(old, trace.size), "C"), at, new))
    return (
        loop(trace, _after, (operator.setitem, old, at, new), {}, _run)
        if batch is NotImplemented
        else trace.wrap(example, batch)
    )


def _run(f: Function, args: Arguments, kwargs: Keywords) -> Value:
    return f(*args, **kwargs)


def _after(write: Function, target: Array, /, *args: Value, **kwargs: Value) -> Array:
    """A copy of `target`, after `write` has changed it."""
    target = np.copy(target)
    for part in traced_in((args, kwargs)):
        target = writes.lifted(target, part)
    write(target, *args, **kwargs)
    return target


def is_writer(f: Function, args: Arguments, kwargs: Keywords) -> bool:
    if f is np.nan_to_num:
        return not (args[1] if len(args) > 1 else kwargs.get("copy", True)) and isinstance(args[0], TracedArray)
    return f in _WRITERS or (isinstance(getattr(f, "__self__", None), np.ufunc) and f.__name__ == "at")


def write_by(trace: BatchTrace, match: Match | None, f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """A function that writes to its first argument: by its definition, or else on a copy of each example."""
    target, new = args[0], NotImplemented
    if match and isinstance(rule := match.rule, CompositeRule) and np.result_type(target).kind in "fc":
        new = trace.attempt(lambda: _after(lambda *given: rule.expand(match, f, given, kwargs), *args))
    if new is NotImplemented:
        new = loop(trace, _after, (f, *trace.opened(args)), trace.opened(kwargs), _run)
    target[...] = new
    return target if f is np.nan_to_num else None
