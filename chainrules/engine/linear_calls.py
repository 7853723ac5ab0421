"""Recording linear functions, of one array or of a list of them, and indexing. The tape keeps only their specs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.authoring.linear import LinearRule
from ..core.dispatch.interception import ATOMS, dispatch
from ..core.dispatch.lookup import find
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import REVERSE, Match
from ..core.projection import project
from ..core.thunks import InplaceableThunk, unthunk
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import FLOAT64, Spec
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.traced_scalar import TracedScalar
from ..tracing.views import View
from .elementwise_plan import NUMBERS
from .steps import SCALAR, Operand, Step, cotangent_spec

if TYPE_CHECKING:
    from .backward import BackwardPass
    from .reverse import ReverseTrace

ndarray, float64, new = np.ndarray, np.float64, object.__new__


def record_linear(
    trace: ReverseTrace,
    match: Match,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    if len(wanted) != 1 or wanted[0][0]:
        return NotImplemented
    rest = trace.kept(args[1:], values[1:])
    y = dispatch(f, (values[0], *rest), kwargs) if trace.nested else f(values[0], *rest, **kwargs)
    result = _record(trace, match, y, (wanted[0][3], *rest), kwargs, wanted)
    if type(result) is TracedArray and type(args[0]) is TracedArray:
        return trace.note_view(result, args[0], f, (*rest,), kwargs)
    return result


def record_sequence(
    trace: ReverseTrace,
    match: Match,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    """A function such as `np.concatenate`, which is linear in a list of arrays."""
    if not ATOMS.issuperset(map(type, args[1:])):
        return NotImplemented
    parts, likes = [], []
    for at, x in enumerate(args[0]):
        node = None
        if type(x) is TracedScalar or type(x) is TracedArray:
            if trace.written and type(x) is TracedArray:
                x.refresh()
            if x.owner is not trace:
                return NotImplemented
            x, node = x.primal, x.node
        if type(x) in NUMBERS:
            like = SCALAR
        elif type(x) is ndarray and not x.dtype.hasobject:
            like = cotangent_spec(x)
        else:
            return NotImplemented
        parts.append(x)
        likes.append(like)
        if node is not None:
            wanted.append((0, (at,), node, like))
    if not wanted:
        return NotImplemented
    if f is np.stack and len(args) == 1 and not kwargs and likes.count(SCALAR) == len(likes):
        y = np.array(parts)  # ten times as quick
    else:
        y = f(parts, *args[1:], **kwargs)
    return _record(trace, match, y, (likes, *args[1:]), kwargs, wanted)


def _record(
    trace: ReverseTrace, match: Any, y: Value, args: Arguments, kwargs: Keywords, wanted: list[Operand]
) -> Value:
    """`args` and `kwargs` are what the transpose takes after the cotangent."""
    if type(y) is not ndarray and isinstance(y, Traced) and y.dtype.kind == "f":
        trace.tape.append((transpose_step, (n := trace.new_node()), match, (args, kwargs), wanted))
        return trace.wrap(y, n)
    if type(y) is not ndarray or y.dtype.kind != "f":
        return trace.record(match, y, lambda dy: [match.rule.transpose(dy, *args, **kwargs)], wanted, {})
    n = trace.new_node()
    trace.tape.append((transpose_step, n, match, (args, kwargs), wanted))
    return TracedArray(trace, y, n)


def transpose_step(back: BackwardPass, step: Step, dy: Array) -> None:
    _, _, match, (args, kwargs), wanted = step
    whole = match.rule.transpose(dy, *args, **kwargs)
    for _, path, node, like in wanted:
        dx = whole[path[0]] if path else whole
        if like is SCALAR and type(dx) is float64:
            back.add(node, dx)
        else:
            _receive(back, node, like, dx, dy)


def _receive(back: BackwardPass, node: int, like: Spec, dx: AnyTangent, dy: Array) -> None:
    """Hand on `dx`, which a transpose has made from `dy`."""
    if type(dx) is ndarray and dx.shape == like.shape and dx.dtype is like.dtype:
        back.add(node, dx)
    elif not (type(dx) is InplaceableThunk and back.add_in_place(node, dx, like, dy)):
        back.receive(node, project(like, unthunk(dx)))


def read(trace: ReverseTrace, f: Function, x: TracedArray, index: Any) -> Array:
    """`x[index]`, for integers and slices. Its cotangent goes straight into a buffer, in O(1) for one entry."""
    if trace.written:
        x.refresh()
    a, i = x.primal, x.node
    if i is None or type(a) is not ndarray or not trace.fast or x.owner is not trace:
        return trace.call(f, (x, index), {})
    key = f, type(index)
    transpose = registry_in_force().cache.get(key)
    if transpose is None:
        rule = getattr(find(REVERSE, f, (a, index), {}), "rule", None)
        transpose = registry_in_force().remember(key, type(rule) is LinearRule and rule.pure and rule.transpose)
    if not transpose:
        return NotImplemented
    like = x.spec
    if like is None:
        like = x.spec = Spec(a.shape, FLOAT64) if a.dtype is FLOAT64 else cotangent_spec(a)
    y, n = a[index], trace.new_node()
    trace.tape.append((read_step, n, transpose, like, index, i))
    if type(y) is float64:
        result = new(TracedScalar)
        result.owner, result.primal, result.node = trace, y, n
        return result
    if type(y) is not ndarray:
        return trace.wrap(y, n)
    view = TracedArray(trace, y, n)
    view.view_of = View(x, f, (index,), {}, True)
    return view


def read_step(back: BackwardPass, step: Step, dy: Array) -> None:
    _, _, transpose, like, index, node = step
    buffer, plain = back.cotangents[node], type(dy) is float64 or type(dy) is ndarray
    if plain and type(buffer) is ndarray:
        if node not in back.owned:
            buffer = back.cotangents[node] = buffer.copy("K")
            back.owned.add(node)
        buffer[index] += dy
    elif plain and buffer is None:
        buffer = back.cotangents[node] = np.zeros(like.shape, like.dtype)
        back.owned.add(node)
        buffer[index] = dy
    else:
        _receive(back, node, like, transpose(dy, like, index), dy)
