"""A rule gets copies, so what its function writes to an argument, as in `e = kernel(x, forces)`, must be handed back.

The rule gives those entries no derivative. So a traced array gets their values, and it is an error if their derivative
is ever needed. A plain array gets NaN, as `outputs` explains, and it is an error if that reaches the result. NaN
doesn't show in a branch, so for that a plain run is compared, once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..core import NoTangent, ZeroTangent, frule, primitive, rrule
from ..core.authoring.strong_zero import has_nan
from ..core.dispatch.rule import rule_runner
from ..core.dispatch.terms import MACHINERY, declare_terms
from ..core.errors import RuleError, TracerError, name_of, user_line
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, NDArray, Pullback, Value
from ..core.values.arrays import example_of, is_inexact, numbers_of
from ..core.values.trees import Path, leaves, map_leaves
from ..tracing.constants import COPY_LIMIT, is_overwritten
from ..tracing.draws import Draws
from ..tracing.leaving import is_checking
from ..tracing.outputs import Output, beside, by_name, outputs_of, spoil, spoilings, unspoil, written_index
from ..tracing.reruns import agree, largest
from ..tracing.running import running_traces
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.writes import replace
from .singular.masks import anywhere, is_dense
from .singular.repeating import with_own_arrays

if TYPE_CHECKING:
    from .differentiation import Differentiation

declare_terms(__name__, MACHINERY)

Write = tuple[str, str]
"""The name of a function that has written to an argument, and the line of its call."""


_cleared: set[tuple[str, str]] = set()
"""The lines of such a call and of its differentiation, where a plain run has given the same result."""


class OverwrittenError(TracerError, RuleError):
    """A function has overwritten an argument, and its rule or its caller goes wrong for it."""


@primitive
def _left_by(name: str, line: str, values: Array, source: Value) -> Array:
    """`values`, which depend on `source` in a way that no rule has stated."""
    return np.copy(values)


@frule.register(_left_by)
def _left_by_frule(tangents: Arguments, f: Function, name: str, line: str, values: Array, source: Value) -> Value:
    return f(name, line, values, source), np.full(values.shape, np.nan, values.dtype)


@rrule.register(_left_by)
def _left_by_rrule(f: Function, name: str, line: str, values: Array, source: Value) -> tuple[Array, Pullback]:
    def refusing_pullback(dy: AnyTangent) -> Value:
        if anywhere(dy != 0):
            raise _used((name, line), "the result depends on what it left there")
        return NoTangent(), NoTangent(), NoTangent(), ZeroTangent(), ZeroTangent()

    return f(name, line, values, source), refusing_pullback


def hand_back(
    trace: Differentiation, f: Function, args: Arguments, kwargs: Keywords, lent: Arguments, y: Value
) -> None:
    """After `y = f(*args, **kwargs)`, which a rule has computed from the `lent` copies of the inputs."""
    given, copies, known = by_name(f, (*args, *kwargs.values()), kwargs), by_name(f, lent, kwargs), outputs_of(f)
    ours = (x for x in given.values() if isinstance(x, Traced) and x.owner is trace)
    source, is_hidden = next((x for x in ours if x.node is not None), None), bool(rule_runner.get())
    for path, x in given.items():
        old, left, output = example_of(x), copies.get(path, x), known.get(path, Output())
        if type(old) is not np.ndarray or not is_dense(old) or (source is not None and path not in known):
            continue
        is_plain_float = x is old and is_inexact(x)
        if output.may_be_meant and (is_hidden or is_plain_float):
            note_write((name_of(f), user_line()), is_sure=False)
        if not (output.is_scratch or (old.flags.c_contiguous and not is_plain_float)):  # else a plain call may copy it
            continue
        if (index := written_index(output, given, x, left)) is None:
            continue
        if isinstance(x, TracedArray):
            _write_back(trace, (name_of(f), user_line()), x, index, left, source, y)
        elif is_plain_float:
            spoil(old, index)
        elif old.flags.writeable and x is old and not is_hidden:
            old[index] = copies[path][index]


def _write_back(
    trace: Differentiation, write: Write, x: TracedArray, index: Value, left: Array, source: Value, y: Value
) -> None:
    """A result that is the argument itself has its derivative."""
    if not x.can_be_written():
        return note_write(write, is_sure=False)
    aliases: list[Value] = [
        z for _, z in leaves(y) if isinstance(z, TracedArray) and z.view_of and z.view_of.parent is x
    ]
    new = next((z for z in aliases if z.shape == x.shape and not is_overwritten(example_of(z), example_of(left))), None)
    debugging, trace.debugging = trace.debugging, False
    try:
        if new is not None:
            index, new = ..., new.frozen()
        else:
            new = left if source is None else _left_by(*write, left, source)
            note_write(write, is_sure=True)
        if index is Ellipsis and source is not None:
            replace(x, new)
        else:
            x[index] = new[index]
    finally:
        trace.debugging = debugging
    memory = x.root.memory
    assert memory is not None
    memory.handed_back += 1
    for z in aliases:
        z.view_of.writes = memory.writes


def note_write(write: Write, is_sure: bool) -> None:
    """Unless it `is_sure` to have been handed back whole, the running differentiations must look at their results."""
    for trace in running_traces():
        if trace.differentiates:
            trace.last_write = write
            trace.counts_on = trace.counts_on if is_sure else write


def require_known_tangent(trace: Differentiation, y: Value, tangents: Value) -> None:
    if trace.last_write and _holds_nan(tangents) and not _holds_nan(y):
        raise _used(trace.last_write, "the derivative is NaN")


def require_no_lost_write(
    trace: Differentiation, f: Function, xs: Sequence[Value], y: Value, traced_run: Function
) -> None:
    """After `y = f(*xs)`. The comparison of runs is made once for each place, beside the point, where no term is 0."""
    if trace.unused:
        raise lost_write(*next(iter(trace.unused.values()))[1:])
    if not trace.counts_on or trace.deferred:
        return
    if _holds_nan(y) and not _has_own_nan(f, xs):
        raise _used(trace.counts_on, "the result is NaN")
    if not is_checking() or (place := (trace.counts_on[1], user_line())) in _cleared:
        return
    _cleared.add(place)
    runs = _Reruns(f, map_leaves(lambda path, x: beside(example_of(x)), list(xs)))
    first, traced, second = runs.plain(), runs.floats(traced_run), runs.plain()
    steady = (at for at in first.keys() & traced.keys() & second.keys() if _is_close(second[at], first[at]))
    if not all(_is_close(traced[at], first[at]) for at in steady):
        _cleared.remove(place)
        raise _used(trace.counts_on, "a plain run gives another result")


def _has_own_nan(f: Function, xs: Sequence[Value]) -> bool:
    count = spoilings.get()
    y = _Reruns(f, map_leaves(lambda path, x: example_of(x), list(xs))).plain()
    return _holds_nan(y) and spoilings.get() == count


def _holds_nan(y: Value) -> bool:
    return any(has_nan(numbers_of(x)) for _, x in leaves(y) if is_inexact(x) and is_dense(x))


class _Reruns:
    """Each gives no floats if `f` can't be repeated. Its generators and small constants are put back."""

    def __init__(self, f: Function, xs: list[Value]) -> None:
        self.f, self.xs, self.draws = f, xs, Draws([f])
        reached = self.draws.reach.objects.values()
        self.has_iterator = any(hasattr(type(x), "__next__") for x in reached)
        self.kept = [(x, x.copy()) for x in reached if type(x) is np.ndarray and x.nbytes <= COPY_LIMIT]

    def plain(self) -> dict[Path, NDArray]:
        return self.floats(lambda xs: self.f(*xs))

    def floats(self, run: Function) -> dict[Path, NDArray]:
        try:
            for x, _ in self.kept:
                unspoil(x)
            y = None if self.has_iterator else run(with_own_arrays(self.xs))
            return {at: np.array(example_of(x)) for at, x in leaves(y) if is_inexact(x) and is_dense(x)}
        except Exception:  # outside its domain, or out of data
            return {}
        finally:
            self.draws.undo()
            for x, old in self.kept:
                if x.tobytes() != old.tobytes():
                    x[...] = old


def _is_close(a: NDArray, b: NDArray) -> bool:
    return agree(a, b, 0, np.finfo(b.dtype).eps ** 0.5 * largest(b))


def _used(write: Write, sign: str) -> TracerError:
    return OverwrittenError(
        f"{write[0]} overwrote its argument at {write[1]}, and {sign}. Its rule gives no derivative for that "
        "write.\nReturn the new array beside the result, and give it a derivative in the rule. If it is only scratch, "
        "let the function make or copy it."
    )


class _Unused(TracedArray):
    """It becomes an ordinary tracer when its derivative is first asked for."""

    __slots__ = ()

    @property
    def node(self) -> object:  # type: ignore[override]
        self.__class__ = TracedArray  # type: ignore[assignment]
        self.owner.unused.pop(id(self), None)  # type: ignore[attr-defined]
        return self.node


def require_use(trace: Differentiation, result: TracedArray, f: Function) -> None:
    """`result` is an argument that `f` has overwritten."""
    if type(result) is TracedArray:
        trace.unused = trace.unused or {}
        trace.unused[id(result)] = result, f, user_line()
        result.__class__ = _Unused


def lost_write(f: Function, line: str) -> TracerError:
    return OverwrittenError(
        f"{name_of(f)} overwrote its argument at {line}, and its result is not used. Its rule works on a copy, so the "
        "write is lost.\nReturn the new array, and assign it: `x = f(x)`, or `x[...] = f(x)`."
    )
