"""A rule gets copies, so what its function writes to an argument doesn't reach the caller.

That is harmless if the caller goes on with the result. One that ignores the result counted on the write.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core.errors import RuleError, TracerError, name_of, user_line
from ..core.values.aliases import Function
from ..tracing.traced_array import TracedArray

if TYPE_CHECKING:
    from .differentiation import Differentiation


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
