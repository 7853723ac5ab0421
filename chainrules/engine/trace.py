"""One run of a function on tracers: a differentiation, or a recording for `compile`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import dtype_of, plain
from ..core.compute_guard import allow_computing, forbid_computing
from ..core.errors import DifferentiationError, TracerError, user_line
from ..core.lazy import chunked_like, is_lazy
from ..core.parameters import Arguments, Keywords
from ..core.registry import current_registry
from ..core.spelling import Function
from ..core.tracer import Tracer
from .attributes import array_class
from .constants import Guard
from .debugging import is_debugging
from .running import running, running_traces
from .sharing import overlap
from .traced import Traced
from .traced_array import TracedArray, View
from .traced_scalar import TracedComplex, TracedScalar

TRACER_CLASSES: dict[type, type[Traced]] = {
    **dict.fromkeys((np.ndarray, TracedArray), TracedArray),
    **dict.fromkeys((float, np.float64, np.float32, TracedScalar), TracedScalar),
    **dict.fromkeys((complex, np.complex128, np.complex64, TracedComplex), TracedComplex),
}


def for_recording(tangent: Any) -> Any:
    """A seed in the form that `compile` needs while it records: a plain array can't take a recorded index."""
    for trace in running_traces():
        if not trace.direction and trace.live:
            return trace.lift(tangent)
    return tangent


def note_subclass(cls: type[Traced]) -> None:
    """Let values of this subclass of a traced class take the same short ways into a differentiation."""
    TRACER_CLASSES[cls] = next(base for base in (TracedArray, TracedScalar, TracedComplex) if issubclass(cls, base))


class Trace:
    """Subclasses define `apply` and `write`. They may also offer short ways through the commonest calls."""

    direction: str
    """`REVERSE` or `FORWARD`; empty if it only records."""
    guard: Guard | None = None
    lazy = False
    """Whether it has met a Dask array. From then on, nothing is computed unasked."""
    refusal: Exception | None = None
    """An error that other code may have swallowed, and that must still end the differentiation."""
    errors: list[DifferentiationError] | None = None
    """Our errors that were made while it ran. `caught_errors` keeps the list."""

    def __init__(self) -> None:
        current_registry()  # drops cached choices that an ABC has outdated; the short ways don't check
        self.level = Tracer.new_level()
        self.live = True
        self.written = False
        """Whether any of its arrays has been written to. Until then, no view can be stale."""
        self.unpacked: Any = None
        """The `Unpacked` record, once any of its values has left NumPy's protocols."""
        self.complex_scalars = False
        self.nested = False
        """Whether a rule has been given the values of an outer differentiation."""
        self.debugging = is_debugging()
        self.quick = not self.debugging
        """Whether the short ways are open: it is live, and not debugging."""

    def run(self, f: Callable[[], Any]) -> Any:
        """Call `f`, which uses this trace's values. They can't be used after it."""
        token = running.set((*running_traces(), self))
        try:
            if self.lazy:
                forbid_computing(self)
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
            self.live = self.quick = False
            running.reset(token)
            if self.lazy:
                allow_computing(self)

    def meet_lazy(self) -> None:
        self.lazy = True
        if self in running_traces():
            forbid_computing(self)

    def require_live(self) -> None:
        if not self.live:
            raise TracerError(
                f"a traced value escaped from the function that was being differentiated, and was used at "
                f"{user_line()}.\nReturn it (with has_aux=True, say), or store chainrules.ignore_derivatives(x)."
            )

    def wrap(self, value: Any, link: Any) -> Any:
        """`value` as a tracer. A constant scalar needs none."""
        cls = TRACER_CLASSES.get(type(value))
        if cls is None:
            if not isinstance(plain(value), (np.generic, float, complex)):
                return array_class(value)(self, chunked_like(value, value) if is_lazy(value) else value, link)
            cls = TracedComplex if dtype_of(value).kind == "c" else TracedScalar
        return value if link is None and cls is not TracedArray else cls(self, value, link)

    def apply(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        """Handle one call, in which this is the innermost trace."""
        raise NotImplementedError

    def write(self, root: TracedArray, index: Any, value: Any, link: Any) -> Any:
        """`value`, which had `link`, has just been written to `root[index]`. Return the root's new link."""
        raise NotImplementedError

    def lift(self, x: Any) -> Any:
        """`x` as a traced constant, for a trace that records and doesn't differentiate."""
        raise NotImplementedError

    def distrust(self, reason: str) -> None:
        """This run holds for its own values only. That matters to a trace that records."""

    def hold(self, link: Any) -> Any:
        """`link`, in a form that later writes don't change."""
        return link

    # The short ways. Each returns NotImplemented to send the call through `apply`: None is the result of np.copyto.

    def unary(self, f: Function, x: Traced) -> Any:
        return NotImplemented

    def binary(self, f: Function, left: Any, right: Any) -> Any:
        return NotImplemented

    def compare(self, f: Function, left: Any, right: Any) -> Any:
        return NotImplemented

    def read(self, f: Function, x: TracedArray, index: Any) -> Any:
        return NotImplemented

    def call(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        return NotImplemented

    def note_view(self, y: TracedArray, x: TracedArray, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        """If the result `y` of a linear function is a view of its argument `x`, keep the two in step."""
        if y.value is x.value:
            return x
        if overlap(y.value, x.value):
            y.view_of = View(x, f, args, kwargs, y.dtype == x.dtype)
        elif self.written:
            y.link = self.hold(y.link)  # a tangent may be a view where the value is not
        return y
