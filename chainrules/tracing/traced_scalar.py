"""Traced numbers, and how they pass for plain ones with NumPy and Python."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..core.dispatch.interception import dispatch
from ..core.values.aliases import Value
from ..core.values.arrays import dtype_of, example_of
from .callers import is_duck_typing, is_numpy_converting
from .traced import Traced
from .tracer import lost_derivative

if TYPE_CHECKING:
    from .trace import Trace


_PYTHON = (float, complex)


class UnsizedError(TypeError, AttributeError):
    """`len` of a number is a TypeError, and `hasattr` needs an AttributeError."""


def _no_length(x: Traced) -> NoReturn:
    raise UnsizedError("a traced scalar has no len()")


def _no_hash(x: Traced) -> NoReturn:
    """A plain number has a hash, so the error must be one of ours: `caught_errors` notices if code swallows it."""
    raise lost_derivative("unhashable type: a lookup by value", "Key by id(x), or drop the cache.")


def _no_attribute(value: Value, name: str) -> AttributeError:
    return AttributeError(f"{type(value).__name__!r} object has no attribute {name!r}")


def _only_of_numpy(name: str) -> property:
    """An attribute that NumPy's numbers have and Python's lack. Code that asks finds what a plain run finds."""
    member: Any = {"shape": (), "ndim": 0}.get(name, getattr(Traced, name))
    computed = hasattr(member, "__get__")

    def get(x: Traced) -> Any:
        if type(x.primal) is not np.float64 and type(value := example_of(x)) in _PYTHON and is_duck_typing():
            raise _no_attribute(value, name)
        return member.__get__(x) if computed else member

    return property(get)


class TracedScalar(Traced):
    """A traced real number. Like NumPy's scalars it can't be changed, so `+=` makes a new one."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        return self if type(index) is tuple and not index else dispatch(operator.getitem, (self, index), {})

    def __int__(self) -> int:
        self.owner.note_truncation(self)
        return int(self.primal)

    # Code tells a number from a sequence by `isinstance(x, Iterable)` or `hasattr(x, "__len__")`.
    __iter__: Any = None
    __contains__: Any = None
    __len__: Any = property(_no_length)
    __hash__: Any = _no_hash

    @property
    def dtype(self) -> Any:
        value = example_of(self)
        if type(value) in _PYTHON and is_duck_typing():
            raise _no_attribute(value, "dtype")
        return _PassingDtype(dtype_of(value)) if self.owner.unpacked and is_numpy_converting() else dtype_of(value)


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
    __contains__: Any = None
    __len__: Any = property(_no_length)
    __hash__: Any = _no_hash
    dtype = TracedScalar.dtype

    def __init__(self, trace: Trace, value: Value, node: Any) -> None:
        super().__init__(trace, value, node)
        trace.complex_scalars = True


for _name in set(dir(np.float64)).intersection(dir(Traced)).difference(dir(float), ["dtype"]):
    if not _name.startswith("_"):
        for _cls in (TracedScalar, TracedComplex):
            setattr(_cls, _name, _only_of_numpy(_name))
