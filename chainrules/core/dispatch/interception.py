"""Handing a call to the engine whose values are among its arguments."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import DifferentiationError, TracerError, name_of, user_line
from ..hooks import sight
from ..values.aliases import Arguments, Function, Keywords, Value
from ..values.arrays import TracerBase, as_array, holds_objects, is_array
from ..values.caching import cached_by_class
from ..values.parameters import parameters_of
from ..values.structs import contents_of, struct_of
from ..values.trees import map_leaves, search

Handler = Callable[[Function, Arguments, Keywords], Any]

ATOMS = frozenset(
    {float, int, bool, complex, str, bytes, type, type(None), type(...), range, slice, np.ufunc}
    | {np.float64, np.float32, np.complex128, np.complex64, np.int64, np.bool_}
)
"""Types that can't hold a traced value."""

_handlers: dict[type, Handler] = {}


def register_tracer(cls: type, handler: Handler) -> None:
    """Have every `@primitive` call `handler(f, args, kwargs)` when its arguments hold an instance of `cls`.

    Instances are found inside structs too. The handler returns the result of the call. An engine that wraps NumPy
    values in a class of its own can subclass `Tracer` instead, which needs no registering.
    """
    if not isinstance(cls, type) or not callable(handler):
        raise TypeError("register_tracer takes a class and a function of (f, args, kwargs).")
    _handlers[cls] = handler
    handler_for.cache_clear()


@cached_by_class
def handler_for(cls: type) -> Handler | None:
    sight(cls)
    return next((handler for known, handler in _handlers.items() if issubclass(cls, known)), None)


def traced_in(values: Any) -> list[Any]:
    """The tracers, other engines' values, and object arrays of tracers that the `values` are or hold."""
    found = []
    for value in values:
        cls = type(value)
        if cls in ATOMS or (cls is np.ndarray and not value.dtype.hasobject):
            continue
        if isinstance(value, TracerBase) or (handler_for(cls) and struct_of(cls) is None):
            found.append(value)
            continue
        for leaf in search(value, ATOMS):
            if issubclass(type(leaf), TracerBase) or handler_for(type(leaf)) or _is_unpacked(leaf):
                found.append(leaf)
    return found


def hides_tracer(x: Value) -> bool:
    """Whether `x` is, or holds, an object that is not a struct and that has a tracer among its contents."""
    opaque = (leaf for leaf in search(x, ATOMS) if not is_array(leaf) and not isinstance(leaf, (type, ModuleType)))
    return any(isinstance(part, TracerBase) for leaf in opaque for part in search(contents_of(leaf), ATOMS))


def _is_unpacked(x: Value) -> bool:
    return holds_objects(x) and any(isinstance(entry, TracerBase) for entry in x.flat)


def pack_object_arrays(x: Value) -> Value:
    """`x` with each object array of tracers made one traced array again."""
    return map_leaves(lambda path, leaf: as_array(leaf) if _is_unpacked(leaf) else leaf, x)


def hand_over(found: list[Any], f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """Let the innermost tracer among `found` process the call; with no tracer, the engine that owns the values."""
    innermost: Any = None
    handlers: dict[Any, Any] = {}
    for value in found:
        if isinstance(value, TracerBase):
            if innermost is None or value.level > innermost.level:  # type: ignore[attr-defined]
                innermost = value
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            args, kwargs = pack_object_arrays((args, kwargs))
            return hand_over(traced_in((*args, *kwargs.values())), f, args, kwargs)
        else:
            handlers[handler_for(type(value))] = value
    if not handlers:
        return innermost.process(f, args, kwargs)
    if innermost is None and len(handlers) == 1:
        return next(iter(handlers))(f, args, kwargs)
    kinds = [type(value) for value in (*handlers.values(), innermost) if value is not None]
    raise DifferentiationError(
        f"{name_of(f)} was given values of two engines, {' and '.join(f'{k.__module__}.{k.__name__}' for k in kinds)}, "
        f"at {user_line()}.\nNeither can see the other's derivatives: convert one side to NumPy arrays."
    )


def dispatch(f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """Run a call that may have tracers among its arguments."""
    found = traced_in((*args, *kwargs.values()) if kwargs else args)
    return hand_over(found, f, args, kwargs) if found else f(*args, **kwargs)


def dispatch_numpy(f: Function, args: Arguments, kwargs: Keywords, run: Handler = dispatch) -> Value:
    """Run a call that NumPy handed to a tracer. No rule sees `out=`: it is the plain call, then a write."""
    names = parameters_of(f).positional
    if "out" in names[: len(args)]:
        at = names.index("out")
        args, kwargs = args[:at], {**dict(zip(names[at:], args[at:])), **kwargs}
    if "out" not in kwargs:
        found = traced_in((*args, *kwargs.values()) if kwargs else args)
        if not found:  # calling again would come back here
            raise TracerError(
                f"{name_of(f)} was given traced values in a container that chainrules can't look into, at "
                f"{user_line()}.\nPut them in a list."
            )
        return hand_over(found, f, args, kwargs)
    kwargs = dict(kwargs)
    out = kwargs.pop("out")
    where = kwargs.pop("where", True) if isinstance(f, np.ufunc) or getattr(f, "__name__", "") == "outer" else True
    result = run(f, args, kwargs)
    if not isinstance(result, tuple):
        return _store(f, result, out[0] if isinstance(out, tuple) else out, where, kwargs.get("casting"))
    return result if out is None else tuple(_store(f, y, o, where, kwargs.get("casting")) for y, o in zip(result, out))


def _store(f: Function, result: Value, out: Any, where: Any, casting: Any) -> Any:
    if out is None:
        return result
    if not np.shape(out) == np.shape(result) and not (
        isinstance(f, np.ufunc) and np.broadcast_shapes(np.shape(out), np.shape(result)) == np.shape(out)
    ):
        raise ValueError(f"{name_of(f)} gives shape {np.shape(result)}, which doesn't fit `out`, {np.shape(out)}.")
    have = np.result_type(getattr(result, "dtype", result))
    if isinstance(f, np.ufunc) and not np.can_cast(have, out.dtype, casting or "same_kind"):
        raise TypeError(f"can't cast the result of {name_of(f)} from {have} to {out.dtype}, at {user_line()}.")
    out[...] = result if where is True else np.where(where, result, out)
    return out


def is_option(x: object) -> bool:
    """Whether `x` is like an axis or a shape: it holds no tracer, and can't be changed later."""
    return type(x) in ATOMS or (type(x) is tuple and ATOMS.issuperset(map(type, x)))
