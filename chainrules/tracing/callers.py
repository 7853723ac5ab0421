"""Where a tracer's answer depends on who is asking. Only the call stack tells.

The main case is `A @ x`, `A * x` and `A / x` for a plain SciPy sparse array `A` and a traced `x`.
Python asks `A` first, and SciPy's sparse operators ignore `__array_ufunc__` and `__array_priority__`. They return
NotImplemented, which gives the tracer its turn, only if both of these hold:

- `np.isscalar(x)` is false. But other code needs a traced number to be a `numbers.Real`, which makes it true.
- `np.asanyarray(x)` is an object array of no dimensions. But other code needs an array of the shape of `x`.

So a tracer must answer SciPy's operators differently from other callers, and only the call stack tells them apart. The
alternative is to monkeypatch SciPy's classes. If a release of SciPy stops matching these checks, it goes on to convert
the tracer to floats, which is an error and not a wrong number.
"""

from __future__ import annotations

import abc
import sys
from types import FrameType
from typing import Any

import numpy as np

from ..core.errors import calling_frames
from ..core.values.aliases import Value
from ..core.values.arrays import example_of
from .tracer import lost_derivative

_ABC_CHECK = abc.ABCMeta.__instancecheck__.__code__
_OPERATORS = frozenset({"__matmul__", "__mul__", "__truediv__", "dot"})


def _sparse_frames(frame: FrameType | None) -> list[FrameType]:
    """The unbroken run of calls in `scipy.sparse` that ends at `frame`. The last is the one that the user made."""
    frames = []
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("scipy.sparse._"):
        frames.append(frame)
        frame = frame.f_back
    return frames


def is_sparse_operator() -> bool:
    """Whether `x.__class__` is being read by `np.isscalar`, called by a sparse `*` or `/`."""
    check = sys._getframe(2)
    if check.f_code is not _ABC_CHECK:
        return False
    caller = check.f_back
    if caller is None or caller.f_code.co_name != "isscalar":
        return False
    return any(frame.f_code.co_name in ("__mul__", "__truediv__") for frame in _sparse_frames(caller.f_back))


def instead_of_array(x: Value) -> Any:
    """What `x.__array__` must give to its caller, or None if it should convert `x` as usual."""
    if frames := _sparse_frames(sys._getframe(2)):
        name = frames[-1].f_code.co_name
        if name in _OPERATORS and any(value is x for value in frames[-1].f_locals.values()):
            # COO's own `dot` raises for an array of no dimensions. It discards any other, and goes on to `A @ x`.
            return np.empty(1 if name == "dot" and len(frames) == 1 else (), object)
        if x.held()[1] is not None:
            raise lost_derivative(
                f"SciPy's sparse {name.replace('__init__', 'constructor')}",
                "Use an operator in place of a method (`A * x`, `A @ x`), or a mirror from chainrules.scipy.sparse.",
            )
    if type(example_of(x)).__module__.startswith("scipy.sparse"):
        raise lost_derivative(
            "conversion of a sparse array", "Use the mirrors in chainrules.scipy.sparse.linalg, or call .toarray()."
        )
    return None


def is_numpy_converting() -> bool:
    """Whether `x.dtype` is being read by NumPy's own Python code, which may go on to call `dtype.type`."""
    caller = sys._getframe(2)
    return "type" in caller.f_code.co_names and caller.f_globals.get("__name__", "").startswith("numpy.")


def is_dask_naming() -> bool:
    """Whether the caller runs because Dask is making up a name for a part of a graph."""
    return any(frame.f_globals.get("__name__") == "dask.tokenize" for frame in calling_frames())
