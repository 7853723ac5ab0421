"""One run of a function on tracers: a differentiation, or a recording for `compile`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dispatch.registry import GLOBAL, current_registry, registry_in_force
from ..core.errors import DifferentiationError, TracerError, user_line
from ..core.values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..core.values.arrays import deferred_kind, dtype_of, example_of
from ..core.values.kinds import DeferredKind, kind_of
from . import writes
from .attributes import array_class
from .constants import Guard
from .debugging import is_debugging
from .running import running, running_traces
from .sharing import overlap
from .threads import sharing_scope
from .traced import Traced
from .traced_array import TracedArray
from .traced_scalar import TracedComplex, TracedScalar
from .tracer import next_level
from .views import View

TRACER_CLASSES: dict[type, type[Traced]] = {
    **dict.fromkeys((np.ndarray, TracedArray), TracedArray),
    **dict.fromkeys((float, np.float64, np.float32, TracedScalar), TracedScalar),
    **dict.fromkeys((complex, np.complex128, np.complex64, TracedComplex), TracedComplex),
}


_ARRAYS_AND_SCALARS, _SCALARS = frozenset({TracedArray, TracedScalar}), frozenset({TracedScalar})


def for_recording(tangent: AnyTangent) -> Any:
    """A seed in the form that `compile` needs while it records: a plain array can't take a recorded index."""
    for trace in running_traces():
        if trace.records and trace.live:
            return trace.lift(tangent)
    return tangent


def note_subclass(cls: type[Traced]) -> None:
    """Let values of this subclass of a traced class take the same fast paths into a differentiation."""
    TRACER_CLASSES[cls] = next(base for base in (TracedArray, TracedScalar, TracedComplex) if issubclass(cls, base))


class Trace:
    """Subclasses define `apply` and `write`. They may also offer fast paths through the commonest calls."""

    differentiates = False
    """Whether its values carry derivatives."""
    records = False
    """Whether it records calls for `compile` to replay."""
    batches = False
    """Whether each of its values stands for many examples, of which `primal` is only one."""
    had_inner = False
    """Whether a differentiation has run inside this one."""
    guard: Guard | None = None
    deferred: DeferredKind | None = None
    """The kind of the deferred arrays that it has met, if any."""
    refusal: Exception | None = None
    """An error that other code may have swallowed, and that must still end the differentiation."""
    errors: list[DifferentiationError] | None = None
    """Our errors that were made while it ran. `caught_errors` keeps the list."""

    def __init__(self) -> None:
        current_registry()  # drops cached choices that an ABC has outdated; the fast paths don't check
        self.level = next_level()
        self.live = True
        self.written = False
        """Whether any of its arrays has been written to. Until then, no view can be stale."""
        self.current = _ARRAYS_AND_SCALARS
        """The classes of its tracers whose `primal` and `node` can be taken as they are."""
        self.unpacked: Any = None
        """The `Unpacked` record, once any of its values has left NumPy's protocols."""
        self.complex_scalars = False
        self.nested = False
        """Whether a rule has been given the values of an outer differentiation."""
        self.debugging = is_debugging()
        self.fast = not self.debugging
        """Whether the fast paths are open: it is live, and not debugging."""

    def run(self, f: Callable[[], Any]) -> Any:
        """Call `f`, which uses this trace's values. They can't be used after it."""
        outer, token = running_traces(), None
        try:
            token = running.set((*outer, self))  # inside the `try`, so that an interrupt can't leave it set
            if registry_in_force() is GLOBAL:
                y = f()
            else:
                with sharing_scope(self):
                    y = f()
            if self.refusal is not None:
                raise self.refusal
            return y
        except ValueError as error:
            # NumPy hides our error when a traced value is written into a plain array.
            if isinstance(error.__cause__, DifferentiationError):
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise
        finally:
            self.live = self.fast = False
            running.reset(token) if token else running.set(outer)

    def note_write(self) -> None:
        self.written, self.current = True, _SCALARS

    def meet(self, *values: object) -> DeferredKind | None:
        """The kind of the deferred arrays among the values, which it notes."""
        kind = deferred_kind(*values)
        self.deferred = self.deferred or kind
        return kind

    def require_live(self) -> None:
        if not self.live:
            raise TracerError(
                f"a traced value escaped from the function that was being differentiated, and was used at "
                f"{user_line()}.\nReturn it (with has_aux=True, say), or store chainrules.ignore_derivatives(x)."
            )

    def release_constant(self) -> None:
        """A value with no node is about to be converted to a plain one."""

    def wrap(self, value: Value, node: Any) -> Value:
        """`value` as a tracer. A constant scalar needs none."""
        cls = TRACER_CLASSES.get(type(value))
        if cls is None:
            if not isinstance(example_of(value), (np.generic, float, complex)):
                kind = kind_of(type(example_of(value)))
                return array_class(value)(self, kind.conform(value, value) if kind else value, node)
            cls = TracedComplex if dtype_of(value).kind == "c" else TracedScalar
        return value if node is None and cls is not TracedArray else cls(self, value, node)

    def apply(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """Handle one call, in which this is the innermost trace."""
        raise NotImplementedError

    def write(self, root: TracedArray, index: Any, value: Value, node: Any) -> Any:
        """`value`, which had `node`, has just been written to `root[index]`. Return the root's new node."""
        raise NotImplementedError

    store, update = staticmethod(writes.write), staticmethod(writes.update)

    def lift(self, x: Value) -> Value:
        """`x` as a traced constant, for a trace that records and doesn't differentiate."""
        raise NotImplementedError

    def converted(self, x: Traced, value: Value) -> Value:
        """`x` as a `value` of another class, with the same number."""
        return self.wrap(value, x.node)

    def note_zero(self, x: Traced) -> None:
        """The function is about to branch on `x` being 0."""

    def note_truncation(self, x: Traced) -> None:
        """The function is about to take `int(x)`."""

    def distrust(self, reason: str) -> None:
        """This run holds for its own values only. That matters to a trace that records."""

    def hold(self, node: Any) -> Any:
        """`node`, in a form that later writes don't change."""
        return node

    # The fast paths. Each returns NotImplemented to send the call through `apply`: None is the result of np.copyto.

    def unary(self, f: Function, x: Traced) -> Value:
        return NotImplemented

    def binary(self, f: Function, left: Value, right: Value) -> Value:
        return NotImplemented

    def compare(self, f: Function, left: Value, right: Value) -> Value:
        return NotImplemented

    def read(self, f: Function, x: TracedArray, index: Any) -> Value:
        return NotImplemented

    def call(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        return NotImplemented

    def note_view(self, y: TracedArray, x: TracedArray, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """If the result `y` of a linear function is a view of its argument `x`, keep the two in step."""
        if y.primal is x.primal:
            return x
        if overlap(y.primal, x.primal):
            y.view_of = View(x, f, args, kwargs, y.dtype == x.dtype)
        elif self.written:
            y.node = self.hold(y.node)  # a tangent may be a view where the value is not
        return y
