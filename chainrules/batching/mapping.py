"""`vmap`."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from ..core.dispatch.interception import pack_object_arrays
from ..core.dispatch.pickling import name_what_is_wrapped
from ..core.errors import DifferentiationError, LeftNumPyError, name_of, user_line
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import (
    PYTHON_DTYPES,
    acts_differently,
    as_array,
    dtype_of,
    example_of,
    is_array,
    shape_of,
)
from ..core.values.structs import register_struct, struct_of
from ..core.values.trees import Path, check_depth, show_path
from ..tracing.boundary import habits_of, without_thunks
from ..tracing.callers import tracers_inside
from ..tracing.habits import catching_watched, has_gained
from ..tracing.inputs import private_copy
from ..tracing.leaving import caught_in
from ..tracing.reporting import with_short_traceback
from ..tracing.sharing import memory_of
from ..tracing.traced import Traced
from ..tracing.views import is_broadcast
from .draws import SharedDraws
from .looping import loop
from .table import Batch, first_of
from .trace import BatchTrace

Axes = Any
"""An integer, None, or a struct of such that is shaped as the top of the value that it describes."""
Given = tuple[Arguments, Keywords]
WARN_ABOVE = 1000
"""A loop over more examples than this gives a warning."""


class AxesError(ValueError):
    """The axes that `vmap` was given don't fit the arguments or the result."""


def _with_axes(visit: Callable[[Path, Value, int | None], Value], x: Value, axes: Axes, path: Path) -> Value:
    """`x` with `visit(path, leaf, axis)` for each leaf. What a function captures is not mapped."""
    if axes is not None and not isinstance(axes, bool) and hasattr(axes, "__index__"):
        axes = operator.index(axes)
    elif axes is not None and struct_of(type(axes)) is None:
        raise TypeError(f"an axis of vmap is an integer or None, not {axes!r} for {_place(path)}, at {user_line()}.")
    struct = (
        None
        if type(x) is FunctionType or (path[:1] == ("args",) and type(axes) is int and _is_list_of_numbers(x))
        else struct_of(type(x))
    )
    if axes is None or type(axes) is int:
        if struct is None:
            return visit(path, x, axes)
        fields = struct.fields(x)
        by_field: Mapping[Any, Axes] = dict.fromkeys(fields, axes)
    else:
        fields, by_field = struct.fields(x) if struct else {}, struct_of(type(axes)).fields(axes)  # type: ignore[union-attr]
        if path == ("args",) and fields.keys() != by_field.keys():
            raise AxesError(
                f"vmap was given in_axes={axes!r}, and {len(fields)} positional arguments, at {user_line()}.\n"
                "Give a tuple with one axis for each, or one axis for them all. It doesn't cover keyword arguments."
            )
        if struct is None or fields.keys() != by_field.keys():
            found = f"has the parts {list(fields)}" if struct else f"is a {type(example_of(x)).__name__}"
            raise AxesError(
                f"vmap was given the axes {axes!r} for {_place(path)}, which {found}, at {user_line()}.\n"
                "Give one axis for each part, or one for them all."
            )
    check_depth(path)
    new = {key: _with_axes(visit, part, by_field[key], (*path, key)) for key, part in fields.items()}
    changes = {key: part for key, part in new.items() if part is not fields[key]}
    return struct.replace(x, changes) if changes else x


def _is_list_of_numbers(x: Value) -> bool:
    """As a struct it would have no axis to map, so it stands for an array."""
    return type(x) is list and bool(x) and all(_is_number(part) or _is_list_of_numbers(part) for part in x)


def _is_number(x: Value) -> bool:
    return type(x) in PYTHON_DTYPES or isinstance(x, (np.number, np.bool_))


def _place(path: Path) -> str:
    if path[0] == "result":
        return f"the result{show_path(path[1:])}"
    return f"argument {path[1]!r}{show_path(path[2:])}" if path[1:] else "the list of arguments"


def _how_to_map(path: Path, x: Array) -> str:
    """The fix for an axis that `x` lacks."""
    if type(path[1]) is str:
        return "Keyword arguments are mapped over axis 0. Bind one that all examples share with functools.partial."
    return f"Give {'one of its own axes, or ' * bool(shape_of(x))}in_axes=None for what all examples share."


def _require_axis(axis: int, shape: tuple[int, ...], count: int, path: Path, fix: str) -> None:
    if not -count <= axis < count:
        raise AxesError(
            f"axis {axis} of vmap is out of range for {_place(path)}, of shape {shape}, at {user_line()}.\n{fix}"
        )


class _Entrance:
    """Finds the batches among the arguments, and then puts tracers in their places."""

    def __init__(self) -> None:
        self.lengths: dict[int, Path] = {}
        self.batches: dict[tuple[int, int], Batch] = {}
        self.memory: list[object] = []

    def find(self, path: Path, x: Value, axis: int | None) -> Value:
        if axis is None or x is None or isinstance(x, (str, bytes)) or (callable(x) and not is_array(x)):
            return x
        key, x = (id(x), axis), as_array(x) if isinstance(x, (list, range)) else x
        if not is_array(x) or acts_differently(type(example_of(x))) or dtype_of(x).kind not in "biufc":
            what = type(example_of(x)).__name__ + (f" of {dtype_of(x)}" if is_array(x) else "")
            raise TypeError(
                f"vmap can't map over {_place(path)}, a {what}, at {user_line()}.\n"
                "Convert it to a NumPy array of numbers, or give it in_axes=None."
            )
        _require_axis(axis, shape_of(x), len(shape_of(x)), path, _how_to_map(path, x))
        self.lengths.setdefault(x.shape[axis], path)
        self.memory.append(memory_of(x))
        batch = np.asarray(x) if isinstance(x, np.ndarray) else private_copy(x)
        batch = np.moveaxis(batch, axis, 0) if axis else batch
        return self.batches.setdefault(key, Batch(batch, first_of(batch)))

    def size(self) -> int:
        if len(self.lengths) == 1:
            return next(iter(self.lengths))
        if not self.lengths:
            raise AxesError(f"vmap has no array to map over, at {user_line()}.\nGive one argument an axis in in_axes.")
        found = " and ".join(f"{_place(path)} has {length}" for length, path in self.lengths.items())
        raise AxesError(
            f"the batches of vmap differ in length: {found} examples, at {user_line()}.\n"
            "Map the axes that have one length, and give in_axes=None for what all examples share."
        )

    def traced(self, trace: BatchTrace, given: Given) -> Given:
        """One array that is passed twice gets one tracer."""
        tracers: dict[int, Value] = {}

        def enter(path: Path, x: Value, axis: None) -> Value:
            if id(x) not in tracers:
                tracers[id(x)] = (
                    trace.batched(x.array) if type(x) is Batch
                    else trace.constant(x if type(x) is np.ndarray else private_copy(x))
                )  # fmt: skip
            return tracers[id(x)]

        return _with_axes(lambda path, x, axis: enter(path, x, None) if _is_data(x) else x, given, None, ())


def _is_data(x: Value) -> bool:
    return type(x) is Batch or type(example_of(x)) is np.ndarray


def _call(f: Function, given: Given) -> Value:
    return f(*given[0], **given[1])


def _call_on_one(f: Function, given: Arguments, _: Keywords) -> Value:
    """As in a batch, no write to an argument reaches the caller, or the next example."""

    def shielded(path: Path, x: Value, axis: int | None) -> Value:
        return private_copy(x) if _is_data(x) else x

    return pack_object_arrays(_call(f, _with_axes(shielded, given, None, ())))


def _leave(trace: BatchTrace, taken: list[object], path: Path, result: Value, axis: int | None) -> Value:
    """The results of all examples, in memory that is not `taken`."""
    y = trace.opened(result, held=True)
    if isinstance(y, Traced):
        y.owner.require_live()
    if type(y) is not Batch and not is_array(y):
        if any(getattr(x, "owner", None) is trace for x in tracers_inside(result)):
            raise DifferentiationError(
                f"{_place(path)} is a {type(y).__name__} that holds batched values, at {user_line()}.\n"
                "Return them as arrays, in a tuple, a dict or a dataclass."
            )
        return y
    if axis is None:
        if type(y) is Batch:
            raise AxesError(
                f"out_axes is None for {_place(path)}, which depends on the example, at {user_line()}.\n"
                "Give it an axis, or compute it outside vmap."
            )
        return y
    example = y.example if type(y) is Batch else example_of(y)
    if acts_differently(type(example)):
        raise TypeError(
            f"vmap can't stack {_place(path)}, a {type(example).__name__}, at {user_line()}.\nReturn a NumPy array."
        )
    _require_axis(
        axis, shape_of(y), len(shape_of(y)) + 1, path, "out_axes is the place of the batch axis in the result."
    )
    batch = y.array if type(y) is Batch else np.broadcast_to(y, (trace.size, *shape_of(y)))
    return _own(np.moveaxis(batch, 0, axis) if axis else batch, taken)


def _own(batch: Array, taken: list[object]) -> Array:
    plain, memory = example_of(batch), memory_of(batch)
    if is_broadcast(plain) or (isinstance(plain, np.ndarray) and not plain.flags.writeable):
        return batch.copy()
    if isinstance(batch, Traced) or any(memory is other for other in taken):
        return private_copy(batch)
    taken.append(memory)
    return batch


class Mapped:
    """What `vmap` returns. It keeps the function's signature, binds as a method, and pickles if the function does."""

    def __init__(self, f: Function, in_axes: Axes, out_axes: Axes) -> None:
        self.__wrapped__, self.in_axes, self.out_axes = f, in_axes, out_axes
        self.__name__ = self.__qualname__ = f"vmap({name_of(f)})"

    @with_short_traceback
    def __call__(self, /, *args: Value, **kwargs: Value) -> Value:
        entrance = _Entrance()
        args, kwargs = pack_object_arrays((args, kwargs))
        given = (
            _with_axes(entrance.find, args, self.in_axes, ("args",)),
            _with_axes(entrance.find, kwargs, 0, ("args",)),
        )
        size, f = entrance.size(), self.__wrapped__
        y, problem = self._in_one_run(entrance, given, SharedDraws((f, args, kwargs)))
        if problem is None:
            return y
        trace = BatchTrace(size)
        y = self._run(trace, entrance, lambda: loop(trace, f, given, {}, _call_on_one))
        if size > WARN_ABOVE:
            warnings.warn(f"vmap looped over {size} examples, which is slow: {problem}", RuntimeWarning, stacklevel=3)
        return y

    def _in_one_run(self, entrance: _Entrance, given: Given, draws: SharedDraws) -> tuple[Value, str | None]:
        """The result, or why only a loop can give it."""
        if draws.from_iterator:
            return (
                None,
                f"it may take items from an iterator or a quasi-random sequence, at {user_line()}.\nMap over them.",
            )
        f = self.__wrapped__
        habits, caught = habits_of(f, (f, given)), list[BaseException]()
        if habits.tests_type:
            return None, f"it tests `type(x)`, at {user_line()}.\nUse isinstance."
        trace = BatchTrace(entrance.size())
        run = functools.partial(self._run, trace, entrance, lambda: _call(f, entrance.traced(trace, given)))
        try:
            y = draws.watching(lambda: catching_watched(habits, caught, run))
        except (AxesError, MemoryError):
            raise
        except Exception as error:  # if the fault is the function's own, the loop raises it again
            if trace.refusal is not None and not isinstance(trace.refusal, LeftNumPyError):
                raise trace.refusal from None
            draws.undo()
            return None, str(trace.refusal or f"on a batch, the function raised {error!r}.")
        if has_gained(habits, f, (f, given)):
            draws.undo()
            return self._in_one_run(entrance, given, SharedDraws((f, given)))
        if caught := caught + caught_in(trace):
            draws.undo()
            return None, f"on a batch, the function caught {caught[0]!r}."
        return y, f"it draws random numbers, at {user_line()}.\nDraw them outside it." if draws.undo() else None

    def _run(self, trace: BatchTrace, entrance: _Entrance, call: Callable[[], Value]) -> Value:
        leave = functools.partial(_leave, trace, entrance.memory)
        return trace.run(lambda: _with_axes(leave, without_thunks(call()), self.out_axes, ("result",)))

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return (
            self if instance is None else Mapped(self.__wrapped__.__get__(instance, owner), self.in_axes, self.out_axes)
        )

    def __getstate__(self) -> dict[str, Value]:
        name_what_is_wrapped(self)
        return vars(self)

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"


register_struct(Mapped, ["__wrapped__"])  # rules must see what the function captures


def vmap(f: Function, in_axes: Axes = 0, out_axes: Axes = 0) -> Function:
    """The function that maps `f` over an axis of its arguments. `f` runs once, and sees one example.

    Args:
        f: plain NumPy code. Its arguments and results may be numbers, arrays, or structs of them.
        in_axes: the axis to map, or None for an argument that all examples share. A tuple gives one for each
            positional argument, and a struct in it one for each field. Keyword arguments are mapped over axis 0.
        out_axes: where the batch axis goes in the result, in the same form.

    Examples:
        >>> import numpy as np
        >>> vmap(np.dot, in_axes=(0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
        array([21., 43.])
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function, not a {type(f).__name__}.")
    return Mapped(f, in_axes, out_axes)
