"""A call for each example in turn. An outer differentiation sees each, and applies the function's own rule."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..core.dispatch.interception import ATOMS, dispatch, traced_in
from ..core.dispatch.primitive import Primitive, hidden_tracer_error
from ..core.errors import LeftNumPyError, TracerError, name_of, user_line
from ..core.tangent import zeros_for
from ..core.thunks import Thunk, unthunk
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import (
    PYTHON_DTYPES,
    TracerBase,
    acts_differently,
    dtype_of,
    example_of,
    is_array,
    is_inexact,
    shape_of,
)
from ..core.values.structs import Fields, Struct, contents_of, is_container, state_of, struct_of
from ..core.values.trees import Path, leaves, map_leaves
from ..core.zeros import AbstractZero, Symbolic
from ..tracing.constants import COPY_LIMIT
from ..tracing.deferring import with_thunks_through
from ..tracing.inputs import private_copy
from ..tracing.reach import Reach
from ..tracing.twins import Twins, rejoined
from .table import Batch, first_of

if TYPE_CHECKING:
    from .trace import BatchTrace


def example_at(i: int | None, x: Value) -> Value:
    """`x` with a copy of example `i` of each batch, which a body may overwrite. With None, the one on show."""
    if type(x) is Batch:
        if i is None or type(x.array) is list:
            return private_copy(x.example if i is None else x.array[i])
        return private_copy(x.array[i, ...] if isinstance(x.example, np.ndarray) else x.array[i])
    if type(x) in ATOMS or type(x) is np.ndarray:
        return x
    if type(x) is tuple:
        return tuple([example_at(i, part) for part in x])
    return map_leaves(lambda path, leaf: example_at(i, leaf) if type(leaf) is Batch else leaf, x)


def lent(x: Value) -> Value:
    """An argument as an author's body or rule gets it: C-contiguous, and a copy unless it is large."""
    if type(x) is np.ndarray:
        return x if x.nbytes > COPY_LIMIT and x.flags.c_contiguous else x.copy()
    if type(x) in ATOMS or callable(x):  # what a function captures may be its workspace
        return x
    return map_leaves(lambda path, leaf: lent(leaf) if type(leaf) is np.ndarray else leaf, x)


def call_author(f: Function, args: Arguments, kwargs: Keywords, twins: Twins = ()) -> Value:
    return dispatch(f, *rejoined((tuple(map(lent, args)), {name: lent(x) for name, x in kwargs.items()}), twins))


def loop(trace: BatchTrace, f: Function, args: Arguments, kwargs: Keywords, run: Function = dispatch) -> Value:
    """`run(f, args, kwargs)` for each example, as one result. The arguments hold `Batch`es."""
    results = []
    trace.authors_loops += run is not dispatch
    for i in range(trace.size) or [None]:
        y = run(f, example_at(i, args), example_at(i, kwargs) if kwargs else kwargs)
        results.append(y if type(y) in ATOMS else map_leaves(_kept, y))
    return _Stacking(trace, f, run).of(results)


def _kept(path: object, leaf: Value) -> Value:
    """The next call may use the same buffer."""
    return private_copy(leaf) if isinstance(leaf, np.ndarray) else leaf


def _besides_fields(x: Value, struct: Struct, fields: Fields) -> list[tuple[Path, Value]]:
    """What a copy of `x` with other fields keeps of it: a function's code, and attributes that are not fields."""
    state = state_of(x) if struct.names or callable(x) or is_container(x) else {}
    return leaves(
        [type(x) is FunctionType and x.__code__, {name: part for name, part in state.items() if name not in fields}]
    )


def _equal(a: list[tuple[Path, Value]], b: list[tuple[Path, Value]]) -> bool:
    return len(a) == len(b) and all(p == q and (x is y or np.array_equal(x, y)) for (p, x), (q, y) in zip(a, b))


class _Stacking:
    """Makes one value of the results of `f` for each example."""

    def __init__(self, trace: BatchTrace, f: Function, run: Function) -> None:
        self.trace, self.f, self.run = trace, f, run

    def of(self, results: Sequence[Value]) -> Value:
        first = results[0]
        if any(isinstance(y, Thunk) for y in results):
            return Thunk(lambda: self.of(list(map(unthunk, results))))
        if array := next(([y] for y in results if is_array(y)), None):
            return self._arrays([zeros_for(array[0]) if isinstance(y, AbstractZero) else y for y in results])
        if all(y is first for y in results) or all(isinstance(y, Symbolic) and type(y) is type(first) for y in results):
            return first
        if callable(first) and getattr(self.run, "func", None) is _call_first:  # a pullback
            return functools.partial(_call_each, self.trace, _Each(results))
        struct = struct_of(type(first))
        if struct is not None and all(type(y) is type(first) for y in results):
            fields = list(map(struct.fields, results))
            rest = [_besides_fields(y, struct, own) for y, own in zip(results, fields)]
            if not all(_equal(x, rest[0]) for x in rest):
                what = f"a {type(first).__name__} that differs between examples in more than its fields"
                raise self._refusal(what, "Return the arrays in a tuple or a dict.")
            if all(own.keys() == fields[0].keys() for own in fields):
                return struct.replace(first, {key: self.of([own[key] for own in fields]) for key in fields[0]})
        elif isinstance(first, (str, bytes, np.dtype, slice, range)) and all(y == first for y in results):
            return first
        raise self._unstackable(type(first).__name__)

    def _arrays(self, results: list[Array]) -> Array:
        first, size = results[0], self.trace.size
        if any(isinstance(y, TracerBase) and y.level >= self.trace.level for y in results):  # type: ignore[attr-defined]
            raise hidden_tracer_error(self.f)
        if type(first) in PYTHON_DTYPES and all(type(y) is type(first) and y == first for y in results):
            self.trace.distrust("a Python number is the same for all examples")
            return first
        for y in results:
            if not is_array(y) or shape_of(y) != shape_of(first):
                other = f"the shape {shape_of(y)}" if is_array(y) else f"a {type(y).__name__}"
                raise self._refusal(
                    f"the shape {shape_of(first)} for one example, and {other} for another",
                    "Keep the shape fixed: write np.where(mask, x, 0) for x[mask].",
                )
        example = example_of(first)
        if acts_differently(type(example)) and not isinstance(example, np.ndarray):
            return self.trace.wrap(example, results[:size])
        if acts_differently(type(example)) or any(dtype_of(y).kind not in "biufc" for y in results):
            raise self._unstackable(f"{type(example).__name__} of {dtype_of(first)}")
        if self.run in (dispatch, call_author) and len({dtype_of(y).kind == "c" for y in results}) > 1:
            raise self._refusal("real numbers for one example, and complex ones for another", "Pass it complex ones.")
        batch = np.stack(results) if traced_in(results) or shape_of(first) else np.array(results)
        example = np.asarray(example, batch.dtype) if isinstance(example, np.ndarray) else first_of(batch)
        return self.trace.wrap(example, batch if size else batch[:0])

    def _unstackable(self, what: str) -> TracerError:
        return self._refusal(f"a {what} for each example", "Only arrays of numbers can be stacked.")

    def _refusal(self, what: str, fix: str) -> TracerError:
        name = "indexing" if self.f is operator.getitem else name_of(self.f)
        return self.trace.refuse(LeftNumPyError(f"under vmap, {name} gives {what}, at {user_line()}.\n{fix}"))


class _Each:
    """One function for each example, such as the pullbacks of a rule that was looped over. It is not a struct."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self.functions = list(functions)

    def as_one(self, trace: BatchTrace) -> Function:
        """The function that captures the values of all examples. A place that they share holds only the last one's."""
        first, last = (Reach([self.functions[k]]).objects for k in (0, -1))
        for x in map(first.get, first.keys() & last.keys()):
            if not is_array(x) and not isinstance(x, (tuple, ModuleType)):
                struct = struct_of(type(x))
                if any(map(is_inexact, (struct.fields(x) if struct else contents_of(x)).values())):
                    raise LeftNumPyError("the pullbacks share an object that holds numbers.")
        return _Stacking(trace, self.functions[0], dispatch).of(self.functions)


def _call_each(trace: BatchTrace, each: _Each, /, *args: Value, **kwargs: Value) -> Value:
    """A loop can't take apart the tracers of an inner trace, as when forward mode transposes a pullback."""
    trace.require_live()
    if any(getattr(x, "level", -1) > trace.level for x in traced_in(args)):
        return _call_once(trace, lambda: each.as_one(trace)(*args, **kwargs))
    opened = (Batch(each.functions, each.functions[0]), *trace.opened(args))
    return loop(trace, each.functions[0], opened, trace.opened(kwargs), functools.partial(_call_first, trace))


def _call_once(trace: BatchTrace, work: Function) -> Value:
    """If it loops over an author's code, it may go on to read what that saved for the last example."""
    loops = trace.authors_loops
    y = trace.attempt(work)
    if y is NotImplemented or trace.authors_loops != loops:
        advice = "Declare its primitive batched=True, or register an frule too."
        raise trace.refuse(
            LeftNumPyError(f"forward mode needs one pullback for the batch, at {user_line()}.\n{advice}")
        )
    return with_thunks_through(functools.partial(_call_once, trace), y)


def _call_first(trace: BatchTrace, f: Function, args: Arguments, kwargs: Keywords) -> Value:
    return _run_outside(trace, *map(lent, args), **kwargs)


def _run_outside(trace: BatchTrace, f: Function, /, *args: Value, **kwargs: Value) -> Value:
    return trace.outer_runner(f, *args, **kwargs) if trace.outer_runner else f(*args, **kwargs)


def run_rule(trace: BatchTrace, f: Function, /, *args: Value, **kwargs: Value) -> Value:
    """Run a user's rule, pullback or thunk on the batch. If it leaves NumPy or branches, run it on each example."""
    levels = [getattr(x, "level", -1) for x in traced_in((f, *args, *kwargs.values()))]
    if max(levels, default=-1) != trace.level or not trace.live:
        return _run_outside(trace, f, *args, **kwargs)
    primitive = _ruled_on_batch(trace, args, kwargs)
    if primitive is not None:  # its pullback may keep these, and be looped over
        args, kwargs = map_leaves(_c_ordered, (args, kwargs))
    before, options = trace.opened((f, *args), held=True), trace.opened(kwargs, held=True)
    # What a looped body saves for its rule belongs to the last example, so the rule is looped with it.
    at_once = primitive is None or primitive.batched or trace.holds_copies
    y = trace.attempt(lambda: f(*args, **kwargs)) if at_once else NotImplemented
    if y is NotImplemented:
        return loop(trace, f, before, options, functools.partial(_call_first, trace))
    return with_thunks_through(functools.partial(run_rule, trace), y)


def _ruled_on_batch(trace: BatchTrace, args: Arguments, kwargs: Keywords) -> Primitive[..., Value] | None:
    """The primitive, if these are the arguments of its rule, `([tangents,] f, *args)`, and the point is a batch."""
    for k, x in enumerate(args[:2]):
        primitive = x if isinstance(x, Primitive) or not callable(x) else type(x).__call__
        if isinstance(primitive, Primitive):
            point = traced_in((*args[k:], *kwargs.values()))
            return primitive if any(getattr(x, "level", -1) == trace.level for x in point) else None
    return None


def _c_ordered(path: object, x: Value) -> Value:
    return np.copy(x, "C") if is_array(x) and traced_in((x,)) and np.ndim(example_of(x)) > 1 else x
