"""What a trace asks of `foreign` when its values leave NumPy's protocols, or its function fails."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.errors import DifferentiationError, is_internal, observers
from ..core.hooks import Hook
from ..core.values.aliases import Arguments, Array, Function, Keywords, NDArray, Value
from ..core.values.trees import search
from .running import running_traces
from .threads import traces_on_the_stack

if TYPE_CHECKING:
    from .boundary import Leaf
    from .habits import Habits
    from .trace import Trace
    from .traced import Traced


class Foreign(Protocol):
    def unpack(self, x: Traced, dtype: Any, copy: bool | None) -> NDArray:
        """`np.array(x)`."""

    def make_like(self, trace: Trace, f: Function, args: Arguments, kwargs: Keywords) -> Array:
        """`np.zeros(n, like=x)` and its kin; NotImplemented for another `f`."""

    def namespace_of(self, trace: Trace, api_version: str | None) -> ModuleType:
        """`x.__array_namespace__()`."""

    def note_refusal(self, trace: Trace) -> None:
        """A conversion is about to be refused, and compiled code may swallow the error."""

    def note_pandas(self, x: Value) -> None:
        """pandas is looking at this tracer, and may go on to hold it as an object, and not as a number."""

    def call_without_labels(self, trace: Trace, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """A call that has no rule, on the numbers of its pandas objects; NotImplemented if it has none."""

    def labelled_constants(self, aux: Value, traces: Sequence[Trace]) -> Value:
        """`aux`, with values in place of these traces' tracers inside its pandas and xarray objects."""

    def adapt(self, f: Function) -> Function:
        """`chainrules.adapt`."""

    def run_watched(
        self, trace: Trace, f: Function, xs: Sequence[Value], traced: Sequence[Value], habits: Habits
    ) -> tuple[Value, list[Leaf]]:
        """`run_function`, for code with these habits."""

    def check_aliases(self, trace: Trace, f: Function, xs: Sequence[Value], traced: Sequence[Value], y: Value) -> None:
        """Check `y`, if `f` wrote to an argument that it also reaches under another name."""

    def after_result(self, trace: Trace, f: Function, xs: Sequence[Value], y: Value) -> Function | None:
        """Check `y = f(*xs)`. Returns the function to trace in place of `f`, if there is one."""

    def after_error(self, trace: Trace, f: Function, xs: Sequence[Value], error: Exception) -> Function:
        """`f(*xs)` raised `error`. Returns the function to trace in its place, or raises the error to give."""


foreign: Hook[Foreign] = Hook("foreign code")

checking: ContextVar[bool] = ContextVar("chainrules.check_foreign_code", default=True)
"""False inside `unchecked_object_arrays`."""
is_checking = checking.get
_UNLABELLED = ATOMS | {np.ndarray}


def is_labelled(x: Value) -> bool:
    """Whether `x` is one array with labels: a Series, DataFrame or Index of pandas, or a DataArray of xarray."""
    return hasattr(type(x), "to_numpy") and has_labels(x)


def has_labels(x: Value) -> bool:
    return any(str(base.__module__).partition(".")[0] in ("pandas", "xarray") for base in type(x).__mro__)


def with_labelled_constants(aux: Value, depth: int) -> Value:
    """An auxiliary result needs no derivative, so it can keep its labels. `depth` traces lie outside its own."""
    if "pandas" in sys.modules and any(map(has_labels, search(aux, _UNLABELLED))):
        return foreign.target.labelled_constants(aux, running_traces()[depth:])
    return aux


def without_labels(x: Value) -> Value:
    if not is_labelled(x):
        return x
    return x.data if hasattr(type(x), "dims") else x.to_numpy()


def caught_in(trace: Trace) -> list[DifferentiationError]:
    """Take those of its `errors` that other code than ours has caught. A traceback begins at the frame that did."""
    errors, trace.errors = trace.errors or [], None
    return [error for error in errors if error.__traceback__ and not is_internal(error.__traceback__.tb_frame)]


def _note(error: DifferentiationError) -> None:
    if is_checking():
        traces = running_traces() or tuple(traces_on_the_stack())  # the second is for a worker thread
        for trace in traces:
            if (getattr(trace, "differentiates", False) or (trace is traces[-1] and trace.batches)) and trace.live:
                trace.errors = trace.errors or []
                trace.errors.append(error)


observers.append(_note)
