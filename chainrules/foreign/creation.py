"""NumPy's functions that make arrays, in a form that takes traced values and gives arrays that can receive them.

Each takes the trace first. NumPy dispatches none of them, so `adapt` and the Array API namespace stand in with these.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS, traced_in
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import ArrayStructBase, TracerBase, as_array, dtype_of, example_of, is_array
from ..core.values.trees import map_leaves
from ..tracing.trace import Trace
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray

Maker = Function


def writable(trace: Trace | None, x: Value) -> Value:
    """`x`, which nothing else refers to, as a constant traced array: the values of `trace` can be written into it."""
    floats = type(x) is np.ndarray and x.dtype.kind in "fc"
    return trace.wrap(x, None) if floats and trace is not None and trace.live else x  # type: ignore[redundant-expr]


def is_constant_array(x: Value) -> bool:
    """Whether `x` is traced only so that it can be written to, and has no derivative so far."""
    return isinstance(x, TracedArray) and x.held()[1] is None


def holds_tracer(*values: Any) -> bool:
    """Whether there is a tracer, or an object array of them, anywhere in the values."""
    return any(isinstance(x, (TracerBase, np.ndarray)) for x in traced_in(values))


def undifferentiated(x: Value) -> Value:
    """`x` with values for its tracers. Those of `compile` stay, so that it sees what depends on them."""
    while isinstance(x, Traced) and x.owner.differentiates:
        x = x.held()[0]
    if type(x) in ATOMS or is_array(x):
        return x
    return map_leaves(lambda path, leaf: undifferentiated(leaf) if isinstance(leaf, Traced) else leaf, x)


def _is_traced_data(x: Value) -> bool:
    """Whether `np.array(x)` would hold traced numbers, as opposed to objects with tracers among their fields."""
    if isinstance(x, (list, tuple)):
        return holds_tracer(x) and any(map(_is_traced_data, x))
    return (is_array(x) or isinstance(x, ArrayStructBase)) and holds_tracer(x)


def _convert(x: Value, dtype: Any, copy: bool | None, order: Any, ndmin: int) -> Any:
    """`np.array` of something that holds tracers."""
    y = as_array(x)
    if not isinstance(example_of(y), np.ndarray):
        y = y if isinstance(y, TracedArray) else np.reshape(y[None], ())
    if dtype is not None and np.dtype(dtype) not in (dtype_of(y), object):
        y = y.astype(dtype)
    value = example_of(y)
    if order in ("C", "F") and isinstance(value, np.ndarray) and not value.flags[order]:
        y = y.copy(order)
    if copy is False and y is not x:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if copy and y is x:
        y = y.copy("K")
    return y[(None,) * (ndmin - y.ndim)] if y.ndim < ndmin else y


def array(
    trace: Trace | None, object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", **options: Any
) -> Value:
    if isinstance(copy, enum.Enum):  # NumPy's older spelling: never, always, if needed
        copy = (False, True, None)[copy.value]
    list_of_objects = dtype is not None and np.dtype(dtype).kind == "O" and not is_array(object)
    if _is_traced_data(object) and not list_of_objects:
        return _convert(object, dtype, copy, order, options.get("ndmin", 0))
    y = np.array(object, dtype, copy=copy, order=order, **options)
    return writable(trace, y) if copy or isinstance(object, (list, tuple)) else y


def asarray(trace: Trace | None, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **_: Any) -> Value:
    return array(trace, a, dtype, copy=copy, order=order)


def _asanyarray(trace: Trace | None, a: Any, dtype: Any = None, order: Any = None, **options: Any) -> Any:
    return array(trace, a, dtype, copy=options.get("copy"), order=order, subok=True)


def _contiguous(order: str) -> Maker:
    return lambda trace, a, dtype=None, **_: array(trace, a, dtype, copy=None, order=order, ndmin=1)


def _asarray_chkfinite(trace: Trace | None, a: Any, dtype: Any = None, order: Any = None) -> Any:
    y = asarray(trace, a, dtype, order)
    if y.dtype.kind in "fc" and not np.all(np.isfinite(y)):
        raise ValueError("array must not contain infs or NaNs")
    return y


def _require(trace: Trace | None, a: Any, dtype: Any = None, requirements: Any = None, **options: Any) -> Any:
    if not holds_tracer(a):
        return np.require(a, dtype, requirements, **options)
    flags = {flag[0].upper() for flag in requirements or ()}
    return _convert(a, dtype, "O" in flags or None, "F" if "F" in flags else "C" if "C" in flags else "K", 0)


def _full(trace: Trace | None, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **options: Any) -> Any:
    if not holds_tracer(fill_value):
        return writable(trace, np.full(shape, fill_value, dtype, order, **options))
    filling = _convert(fill_value, dtype, None, "K", 0)
    return np.broadcast_to(filling, shape).copy(order)


def _full_like(trace: Trace | None, a: Any, fill_value: Any, *args: Value, **options: Any) -> Any:
    """NumPy dispatches on `a` alone, which may be plain when the filling is not."""
    if holds_tracer(fill_value) and not holds_tracer(a):
        blank = np.empty_like(a, *args, **options)
        return _full(trace, blank.shape, fill_value, blank.dtype)
    return writable(trace, np.full_like(as_array(a), fill_value, *args, **options))


def _arange(trace: Trace | None, *args: Value, **options: Any) -> Any:
    if not holds_tracer(args):
        return np.arange(*args, **options)
    bounds: list[Any] = [np.asarray(x)[()] if isinstance(x, Traced) else x for x in undifferentiated(args)]
    y = np.arange(*bounds, **options)
    start, _, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    exact = start + step * np.arange(len(y), dtype=y.dtype)
    return asarray(trace, exact + (y - undifferentiated(exact)), y.dtype)  # the correction is rounding error


def _fromiter(trace: Trace | None, iter: Any, dtype: Any, count: int = -1, **options: Any) -> Any:
    entries = [entry for _, entry in zip(range(count), iter)] if count >= 0 else list(iter)
    if holds_tracer(entries) and len(entries) >= count:
        return _convert(entries, np.dtype(dtype).base, None, "K", 0)
    return writable(trace, np.fromiter(entries, dtype, count, **options))


def _fresh(f: Maker) -> Maker:
    return lambda trace, /, *args, **kwargs: writable(trace, f(*args, **kwargs))


def _fresh_like(f: Maker) -> Maker:
    def make(trace: Trace | None, /, *args: Value, **kwargs: Value) -> Any:
        return writable(trace, f(*[as_array(x) if _is_traced_data(x) else x for x in args], **kwargs))

    return make


MAKERS: dict[str, Maker] = {
    **{name: _fresh(getattr(np, name)) for name in ("zeros", "ones", "empty", "eye", "identity")},
    **{name: _fresh_like(getattr(np, name)) for name in ("zeros_like", "ones_like", "empty_like", "copy")},
    "array": array,
    "asarray": asarray,
    "asanyarray": _asanyarray,
    "ascontiguousarray": _contiguous("C"),
    "asfortranarray": _contiguous("F"),
    "asarray_chkfinite": _asarray_chkfinite,
    "require": _require,
    "full": _full,
    "full_like": _full_like,
    "arange": _arange,
    "fromiter": _fromiter,
}


def make_like(trace: Trace, f: Function, args: Arguments, kwargs: Keywords) -> Array:
    known = f is getattr(np, f.__name__, None) and f.__name__ in MAKERS
    return MAKERS[f.__name__](trace, *args, **kwargs) if known else NotImplemented
