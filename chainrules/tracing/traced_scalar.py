"""Traced numbers, and how they pass for plain ones with NumPy and Python."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NoReturn

from ..core.dispatch.interception import dispatch
from ..core.values.aliases import Value
from ..core.values.arrays import dtype_of, example_of
from .callers import is_numpy_converting
from .traced import Traced
from .tracer import lost_derivative

if TYPE_CHECKING:
    from .trace import Trace


class UnsizedError(TypeError, AttributeError):
    """`len` of a number is a TypeError, and `hasattr` needs an AttributeError."""


def _no_length(x: Traced) -> NoReturn:
    raise UnsizedError("a traced scalar has no len()")


def _no_hash(x: Traced) -> NoReturn:
    """A plain number has a hash, so the error must be one of ours: `caught_errors` notices if code swallows it."""
    raise lost_derivative("unhashable type: a lookup by value", "Key by id(x), or drop the cache.")


class TracedScalar(Traced):
    """A traced real number. Like NumPy's scalars it can't be changed, so `+=` makes a new one."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        return self if type(index) is tuple and not index else dispatch(operator.getitem, (self, index), {})

    # Code tells a number from a sequence by `isinstance(x, Iterable)` or `hasattr(x, "__len__")`.
    __iter__: Any = None
    __len__: Any = property(_no_length)
    __hash__: Any = _no_hash

    @property
    def dtype(self) -> Any:
        dtype = dtype_of(example_of(self))
        return _PassingDtype(dtype) if self.owner.unpacked and is_numpy_converting() else dtype


class _PassingDtype:
    """NumPy ends `mean` and `var` of an object array in `total.dtype.type(total / n)`, which must keep the tracer."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    def type(self, x: Value) -> Any:
        return x if isinstance(x, Traced) else self.dtype.type(x)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dtype, name)


class TracedComplex(Traced):
    """A traced complex number."""

    __slots__ = ()
    __getitem__ = TracedScalar.__getitem__
    __iter__: Any = None
    __len__: Any = property(_no_length)
    __hash__: Any = _no_hash
    dtype = TracedScalar.dtype

    def __init__(self, trace: Trace, value: Value, node: Any) -> None:
        super().__init__(trace, value, node)
        trace.complex_scalars = True
