"""A rule gets copies, so what its function writes to an argument doesn't reach the caller.

That is harmless if the caller goes on with the result. One that ignores the result counted on the write. So may one
whose kernel fills an array beside its result, as in `energy = kernel(x, forces)`; only a plain run can tell.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..core.dispatch.rule import Rule
from ..core.errors import RuleError, TracerError, name_of, user_line
from ..core.values.aliases import Arguments, Function, NDArray, Value
from ..core.values.arrays import example_of, generic_vector, is_inexact
from ..core.values.trees import Path, leaves, map_leaves
from ..tracing.constants import COPY_LIMIT
from ..tracing.draws import Draws
from ..tracing.leaving import is_checking
from ..tracing.reruns import agree, largest
from ..tracing.traced_array import TracedArray
from .singular.masks import is_dense, shifted
from .singular.repeating import with_own_arrays

if TYPE_CHECKING:
    from .differentiation import Differentiation

outputs: weakref.WeakKeyDictionary[Rule, dict[Path, bool]] = weakref.WeakKeyDictionary()
"""The inputs in which a rule's function may hand something back; each with whether it only writes to that."""
_cleared: set[tuple[str, str]] = set()
"""The lines of such a call and of its differentiation, where the caller has proved not to need the write."""


class OverwrittenError(TracerError, RuleError):
    """A function has overwritten an argument, and its rule or its caller goes wrong for it."""


class _Unused(TracedArray):
    """It becomes an ordinary tracer when its derivative is first asked for."""

    __slots__ = ()

    @property
    def node(self) -> object:  # type: ignore[override]
        self.__class__ = TracedArray  # type: ignore[assignment]
        self.owner.unused.pop(id(self), None)  # type: ignore[attr-defined]
        return self.node


class _Stale(TracedArray):
    """An argument whose copy was overwritten. The run is in doubt once its derivative is asked for again."""

    __slots__ = ()

    @property
    def node(self) -> object:  # type: ignore[override]
        self.__class__ = TracedArray  # type: ignore[assignment]
        self.owner.counts_on = self.owner.last_write  # type: ignore[attr-defined]
        return self.node

    @node.setter
    def node(self, node: object) -> None:
        self.__class__ = TracedArray  # type: ignore[assignment]
        self.node = node


def note_writes(trace: Differentiation, rule: Rule, f: Function, inputs: Arguments) -> None:
    """After a call of a rule that has `outputs`."""
    trace.last_write, given = (f, user_line()), dict(leaves(inputs))
    for path, is_unread in outputs[rule].items():
        if type(x := given.get(path)) is TracedArray and x.view_of is None and x.owner is trace and not is_unread:
            x.__class__ = _Stale
        elif is_unread or (isinstance(x, TracedArray) and x.view_of is not None):
            trace.counts_on = trace.last_write


def require_no_lost_write(trace: Differentiation, f: Function, xs: Sequence[Value], traced_run: Function) -> None:
    """After `f(*xs)`. The runs that it may take are made once for each place, beside the point, where no term is 0."""
    if trace.unused:
        raise lost_write(*next(iter(trace.unused.values()))[1:])
    if not trace.counts_on or not is_checking() or trace.deferred:
        return
    if (place := (trace.counts_on[1], user_line())) in _cleared:
        return
    _cleared.add(place)
    near = map_leaves(lambda path, x: _beside(example_of(x)) if is_inexact(x) else x, list(xs))
    if _differ_when_traced(f, near, traced_run):
        _cleared.remove(place)
        raise OverwrittenError(
            f"{name_of(trace.counts_on[0])} overwrote its argument at {trace.counts_on[1]}, and a plain run gives "
            "another result. Its rule works on a copy, so the write is lost.\nReturn the new array beside the result, "
            "and give it a derivative in the rule. If it is only scratch, let the function make or copy it."
        )


def _beside(x: Value) -> Value:
    return shifted(x, (abs(x) + (x == 0)) * generic_vector(np.size(x)).reshape(np.shape(x)) / 128) if is_dense(x) else x


def _differ_when_traced(f: Function, xs: list[Value], traced_run: Function) -> bool:
    """False too for a function that can't be repeated. Its generators and small constants are put back."""
    draws = Draws([f])
    reached = draws.reach.objects.values()
    if any(hasattr(type(x), "__next__") for x in reached):
        return False
    kept = [(x, x.copy()) for x in reached if type(x) is np.ndarray and x.nbytes <= COPY_LIMIT]

    def floats(run: Function) -> dict[Path, NDArray]:
        try:
            y = run(with_own_arrays(xs))
            return {at: np.array(example_of(x)) for at, x in leaves(y) if is_inexact(x) and is_dense(x)}
        except Exception:  # outside its domain, or out of data
            return {}
        finally:
            draws.undo()
            for x, old in kept:
                if x.tobytes() != old.tobytes():
                    x[...] = old

    first, traced, second = map(floats, (lambda xs: f(*xs), traced_run, lambda xs: f(*xs)))
    steady = (at for at in first.keys() & traced.keys() & second.keys() if _is_close(second[at], first[at]))
    return not all(_is_close(traced[at], first[at]) for at in steady)


def _is_close(a: NDArray, b: NDArray) -> bool:
    return agree(a, b, 0, np.finfo(b.dtype).eps ** 0.5 * largest(b))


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
