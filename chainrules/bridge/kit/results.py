"""The result of a body that ran in NumPy, as the flat list of arrays that an engine is to get."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from ...core.authoring.scalar import ScalarRule
from ...core.authoring.written import WrittenRule
from ...core.dispatch.interception import handler_for, pack_object_arrays
from ...core.dispatch.lookup import find
from ...core.dispatch.primitive import hidden_tracer_error
from ...core.dispatch.rule import REVERSE
from ...core.errors import DifferentiationError, name_of, user_line
from ...core.values.aliases import Arguments, Array, DType, Function, Keywords, Value
from ...core.values.arrays import Spec, acts_differently, cast, dtype_of, example_of, is_array, is_inexact, shape_of
from ...tracing.hidden_floats import require_known
from ...tracing.templates import Slot, extract
from . import shapes
from .call import Call
from .operations import Arrays

WHOLE = Slot(0)
"""The template of a result that is a single array."""


def flatten(call: Call, y: Value, xs: Arrays, args: Arguments, kwargs: Keywords) -> list[Array]:
    """The arrays of `y`, the result for the inputs `xs`, in the dtypes that the engine is to get."""
    f = call.f
    if type(y) is ndarray is type(xs[0]) and y.dtype is xs[0].dtype and f.out is None:
        if call.result is not WHOLE:
            call.note_result(WHOLE, [()])
        return [y]
    ys = split(call, y)
    if f.out is not None:
        declared = split(call, shapes.declared_result(f, args, kwargs))
        shapes.require_fit(f, [Spec(shape_of(y), dtype_of(y)) for y in ys], declared)
        return [y if dtype_of(y) == like.dtype else cast(y, like.dtype) for y, like in zip(ys, declared)]
    for k, y in enumerate(ys):
        dtype = dtype_of(y)
        if dtype is not getattr(xs[0], "dtype", None) or dtype.kind not in "fc":
            ys[k] = _retyped(call, y, dtype, xs, args, kwargs)
    return ys


def _retyped(call: Call, y: Value, dtype: DType, xs: Arrays, args: Arguments, kwargs: Keywords) -> Array:
    """An array of a result with no declared dtype: no wider than the inputs, and a float if it has a rule."""
    floats = [np.finfo(dtype_of(x)).dtype for x in xs if is_inexact(x)]
    if floats and dtype.kind in "iu" and call.result is WHOLE:
        match = find(REVERSE, call.f, args, kwargs)
        if match and isinstance(match.rule, (WrittenRule, ScalarRule)):  # a quantiser: its rule must not be lost
            return cast(y, max(floats))
    if floats and call.bridge.narrows and dtype.kind in "fc" and np.finfo(dtype).dtype > max(floats):
        return cast(y, np.result_type(max(floats), 1j if dtype.kind == "c" else 1.0))
    return y


def split(call: Call, y: Value) -> list[Array]:
    """The arrays of `y` as they are. The call keeps the rest of it."""
    if (type(y) is ndarray and y.dtype.kind in "fciub") or isinstance(y, (float, np.number)):
        call.note_result(WHOLE, [()])
        return [y]
    ys: list[Array] = []
    template, paths = extract(pack_object_arrays(y), lambda leaf: _is_for_engine(call.f, leaf), ys)
    call.note_result(WHOLE if paths == [()] else template, paths)
    return ys


def _is_for_engine(f: Function, leaf: Value) -> bool:
    cls: Any = type(example_of(leaf))
    if handler_for(cls):
        raise hidden_tracer_error(f)
    if not is_array(leaf):
        require_known(leaf, f"a part of the result of {name_of(f)}", ())
        return False
    if acts_differently(cls) or dtype_of(leaf).kind not in "fciub":
        raise DifferentiationError(
            f"{name_of(f)} returned a {cls.__name__} of dtype {dtype_of(leaf)}, which another engine can't "
            f"hold, at {user_line()}.\nReturn plain arrays of numbers."
        )
    return True
