"""`x[index]` for an index of integers and slices. Its cotangent goes straight into a buffer, in O(1) for one entry."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.authoring.linear import LinearRule
from ...core.dispatch.lookup import find
from ...core.dispatch.registry import registry_in_force
from ...core.dispatch.rule import REVERSE
from ...core.values.aliases import Function
from ...core.values.arrays import Spec
from ...tracing.traced_array import TracedArray, View
from ...tracing.traced_scalar import TracedScalar
from ..reverse import ReverseTrace
from ..steps import receive_transposed

if TYPE_CHECKING:
    from ..backward import BackwardPass

ndarray, float64, new = np.ndarray, np.float64, object.__new__


def read(trace: ReverseTrace, f: Function, x: TracedArray, index: Any) -> Any:
    if trace.written:
        x.refresh()
    a, i = x.value, x.node
    if i is None or type(a) is not ndarray or not trace.quick or x.owner is not trace:
        return NotImplemented
    key = f, type(index)
    transpose = registry_in_force().cache.get(key)
    if transpose is None:
        match = find(REVERSE, f, (a, index), {})
        shipped = match and type(match.rule) is LinearRule and match.rule.pure
        transpose = registry_in_force().remember(key, match.rule.transpose if shipped else False)  # type: ignore[union-attr]
    if not transpose:
        return NotImplemented
    like = x.spec
    if like is None:
        like = x.spec = Spec(a.shape, a.dtype)
    y, n = a[index], trace.new_node()
    trace.tape.append((put_back, n, transpose, like, index, i))
    if type(y) is float64:
        result = new(TracedScalar)
        result.owner, result.value, result.node = trace, y, n
        return result
    if type(y) is not ndarray:
        return trace.wrap(y, n)
    view = TracedArray(trace, y, n)
    view.view_of = View(x, f, (index,), {}, True)
    return view


def put_back(back: BackwardPass, step: Any, dy: Any) -> None:
    _, _, transpose, like, index, node = step
    buffer = back.cotangents[node]
    if type(dy) is not float64 and type(dy) is not ndarray:
        receive_transposed(back, node, like, transpose(dy, like, index), dy)
    elif type(buffer) is ndarray:
        if node not in back.owned:
            buffer = back.cotangents[node] = buffer.copy("K")
            back.owned.add(node)
        buffer[index] += dy
    elif buffer is None:
        buffer = back.cotangents[node] = np.zeros(like.shape, like.dtype)
        back.owned.add(node)
        buffer[index] = dy
    else:
        receive_transposed(back, node, like, transpose(dy, like, index), dy)
