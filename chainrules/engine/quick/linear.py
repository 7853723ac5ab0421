"""Calls of linear functions, of one array or of a list of them. The tape keeps only their specs."""

from __future__ import annotations

from operator import getitem
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.values.aliases import Arguments, Function, Keywords
from ...core.values.arrays import Spec
from ...tracing.traced_array import TracedArray
from ...tracing.traced_scalar import TracedScalar
from ..elementwise_plan import NUMBERS
from ..reverse import ReverseTrace
from ..steps import SCALAR, receive_transposed
from .values import select

if TYPE_CHECKING:
    from ..backward import BackwardPass

ndarray, float64 = np.ndarray, np.float64


def on_array(
    trace: ReverseTrace, match: Any, f: Function, args: Arguments, values: list[Any], kwargs: Keywords, wanted: Any
) -> Any:
    for x in args[1:]:
        if type(x) is TracedArray or type(x) is TracedScalar:
            return NotImplemented
    y = (select if f is getitem else f)(*values, **kwargs)
    rest = tuple(values[1:])
    result = _record(trace, match, y, (wanted[0][3], *rest), kwargs, wanted)
    if type(result) is TracedArray and type(args[0]) is TracedArray:
        return trace.note_view(result, args[0], f, rest, kwargs)
    return result


def on_sequence(trace: ReverseTrace, match: Any, f: Function, args: Arguments, kwargs: Keywords) -> Any:
    """A function such as `np.concatenate`, which is linear in a list of arrays."""
    parts, likes, wanted = [], [], []
    for at, x in enumerate(args[0]):
        node = None
        if type(x) is TracedScalar or type(x) is TracedArray:
            if trace.written and type(x) is TracedArray:
                x.refresh()
            if x.owner is not trace:
                return NotImplemented
            x, node = x.value, x.node
        if type(x) in NUMBERS:
            like = SCALAR
        elif type(x) is ndarray and not x.dtype.hasobject:
            like = Spec(x.shape, x.dtype)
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


def _record(trace: ReverseTrace, match: Any, y: Any, args: Arguments, kwargs: Keywords, wanted: Any) -> Any:
    """`args` and `kwargs` are what the transpose takes after the cotangent."""
    if type(y) is not ndarray or y.dtype.kind != "f":
        return trace.record(match, y, lambda dy: [match.rule.transpose(dy, *args, **kwargs)], wanted, {})
    n = trace.new_node()
    trace.tape.append((pull_transpose, n, match, (args, kwargs), wanted))
    return TracedArray(trace, y, n)


def pull_transpose(back: BackwardPass, step: Any, dy: Any) -> None:
    _, _, match, (args, kwargs), wanted = step
    whole = match.rule.transpose(dy, *args, **kwargs)
    for _, path, node, like in wanted:
        dx = whole[path[0]] if path else whole
        if like is SCALAR and type(dx) is float64:
            back.add(node, dx)
        else:
            receive_transposed(back, node, like, dx, dy)
