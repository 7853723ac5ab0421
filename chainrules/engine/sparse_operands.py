"""Making the operators of a plain SciPy sparse array give way to a tracer on their right."""

from __future__ import annotations

from types import FrameType
from typing import Any

import numpy as np

from ..core.arrays import plain
from ..core.tracer import lost_derivative

_OPERATORS = frozenset({"__matmul__", "__mul__", "__truediv__", "dot"})


def _sparse_calls(frame: FrameType | None) -> list[str]:
    """The functions of SciPy's sparse arrays that lead to `frame`, the outermost last."""
    called = []
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("scipy.sparse._"):
        called.append(frame.f_code.co_name)
        frame = frame.f_back
    return called


def is_sparse_operator(check: FrameType) -> bool:
    """Whether this `isinstance` is that of `np.isscalar`, on behalf of a sparse array's `*` or `/`."""
    frame = check.f_back
    if frame is None or frame.f_code.co_name != "isscalar":
        return False
    return not {"__mul__", "__truediv__"}.isdisjoint(_sparse_calls(frame.f_back))


def instead_of_array(x: Any, frame: FrameType | None) -> Any:
    """What `x.__array__` gives the code in `frame`, or None if it should convert `x`.

    SciPy's sparse operators ignore NumPy's protocols. They convert their operand, and return NotImplemented only if
    that gives an object array of no dimensions.
    """
    called = _sparse_calls(frame)
    if called and called[-1] in _OPERATORS and "_mul_scalar" not in called:
        # COO's `dot` refuses that answer. Given any other, it discards it and goes on to `@`.
        return np.empty(1 if called == ["dot"] else (), object)
    if "_mul_scalar" in called:
        raise lost_derivative("SciPy's product of a plain sparse array with a number", "Use an operator: `A * s`.")
    if called and x.held()[1] is not None:
        raise lost_derivative(
            f"SciPy's sparse {called[-1].replace('__init__', 'constructor')}",
            "Use its mirror in chainrules.scipy.sparse. In place of a method, use an operator: `A * x`, `A @ x`.",
        )
    if type(plain(x)).__module__.startswith("scipy.sparse"):
        raise lost_derivative(
            "conversion of a sparse array", "Use the mirrors in chainrules.scipy.sparse.linalg, or call .toarray()."
        )
    return None
