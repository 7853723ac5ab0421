"""The tracers that a function is recorded on. Whatever takes the actual number out of one adds a guard on it."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ...core.dispatch.interception import dispatch, traced_in
from ...core.errors import is_internal
from ...core.values.aliases import Array, Function, NDArray, Value
from ...tracing import writes
from ...tracing.trace import note_subclass
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from ...tracing.traced_scalar import TracedComplex, TracedScalar
from ..graph import MAP, Graph, Node
from ..watching.bytecode import reads_of

if TYPE_CHECKING:
    from .recorder import Recorder

_BITWISE = ("and", "or", "xor", "lshift", "rshift")


class Recorded(Traced):
    """`node` is the node that computes `primal`, or None if `primal` is the same in every call.

    One that outlives its recording, because the function stored it somewhere, goes on acting as its plain value.
    """

    __slots__ = ()
    owner: Recorder

    def concrete(self) -> Array:
        """The plain value. A guard limits the recording to calls that compute the same one."""
        return self.owner.concretise(self)

    def _rounded(self, rounding: np.ufunc) -> Array:
        """Guarding the whole number, not the float, lets nearby values share a recording."""
        return (rounding(self) if self.dtype.kind == "f" and self.owner.live else self).concrete()  # type: ignore[union-attr]

    def __bool__(self) -> bool:
        truth: Array = self if self.dtype.kind == "b" or not self.owner.live else self != 0
        return bool(truth.concrete())

    def __int__(self) -> int:
        return int(self._rounded(np.trunc))

    __trunc__ = __int__

    def __floor__(self) -> int:
        return math.floor(self._rounded(np.floor))

    def __ceil__(self) -> int:
        return math.ceil(self._rounded(np.ceil))

    def __round__(self, ndigits: int | None = None) -> Value:
        return round(self._rounded(np.rint)) if ndigits is None else round(self.concrete(), ndigits)

    def __index__(self) -> int:
        operator.index(self.primal)  # NumPy tries this on every index, so a failure must come before the guard
        return operator.index(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __complex__(self) -> complex:
        return complex(self.concrete())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        whole = dtype is not None and np.dtype(dtype).kind in "biu" and self.dtype.kind == "f" and self.owner.live
        source: Array = np.copy(self).astype(dtype) if whole else self  # so that nearby values share a recording
        array = np.array(source.concrete(), dtype)
        if not copy and not whole and self.owner.live and isinstance(self, RecordedArray):
            if self.owner.watch.compares_identity and reads_of(sys._getframe(1).f_code).compares_identity:
                self.owner.abandon("it may ask whether np.asarray has given it the same array")
            self.owner.forbid_writes(self, array)
        return array

    def __repr__(self) -> str:
        return repr(self.concrete())

    def __str__(self) -> str:
        return str(self.concrete())

    def __format__(self, spec: str) -> str:
        return format(self.concrete(), spec)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Value:  # type: ignore[misc]
        return self.concrete().__reduce_ex__(protocol)

    def tolist(self) -> Value:
        return [part.tolist() for part in self] if self.shape else self.item()

    def item(self, *index: Array) -> Value:
        if type(self.primal) is np.float64 and not index and self.node and self.owner.live:  # it stays in native code
            y = self.primal.item()
            return self.owner.wrap(y, self.owner.graph.add(MAP, float, (self.node,), np.positive, y, float))
        return self.owner.as_truth(self.process(_item, (self, *index), {}))

    def __getattr__(self, name: str) -> Value:
        if not name.startswith("_") and name not in Traced.__slots__ and hasattr(self.primal, name):
            if not self.owner.live:
                return getattr(self.primal, name)
            self.owner.abandon(f"it reads .{name} of a value that depends on the arguments")
        raise AttributeError(f"a recorded value has no attribute {name!r}.")

    def read_memory(self, name: str) -> Value:
        return self.__getattr__(name)

    def __invert__(self) -> Value:
        return dispatch(operator.invert, (self,), {})


def node_of(graph: Graph, x: Array) -> Node:
    """The node of a tracer, or a constant node for a plain value."""
    if isinstance(x, Recorded):
        return x.node or graph.constant(x.primal)
    return graph.constant(x)


def _item(x: Array, *index: Array) -> Value:
    return np.asarray(x).item(*index)


class RecordedArray(Recorded, TracedArray):
    __slots__ = ()

    def frozen(self) -> RecordedArray:
        copy = super().frozen()
        return self.owner.wrap(copy.primal, copy.node)

    def conjugate(self, *out: Value) -> Value:
        """NumPy's method returns an array of integers or booleans itself. Only a recording traces those."""
        return self if self.dtype.kind in "biu" and not out else super().conjugate(*out)

    conj = conjugate

    def __setitem__(self, index: Array, value: Value) -> None:
        if not self.owner.live:
            self.primal[index] = value
            return
        self.owner.require_ours(value)
        if traced_in((index,)):
            self.process(operator.setitem, (self, index, value), {})
        else:
            super().__setitem__(index, value)


class _Number(Recorded):
    __slots__ = ("dtype", "shape")

    __class__ = vars(object)["__class__"]  # the differentiating scalars compute theirs, which slows `isinstance`

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.concrete())

    def copy(self, order: str = "C") -> Value:
        return self


class RecordedScalar(_Number, TracedScalar):
    __slots__ = ()


class RecordedComplex(_Number, TracedComplex):
    __slots__ = ()


class RecordedInteger(RecordedScalar):
    __slots__ = ()


numbers.Complex.register(RecordedComplex)
numbers.Real.register(RecordedScalar)
numbers.Integral.register(RecordedInteger)


def _asked_by_user() -> bool:
    caller = sys._getframe(2)
    package = str(caller.f_globals.get("__name__")).partition(".")[0]
    return not is_internal(caller) and package not in ("abc", "numpy", "json")  # whose error must name the tracer


def _disguised_class(self: Recorded) -> type:
    return type(self.primal) if _asked_by_user() else type(self)


def _disguised_attribute(self: Recorded, name: str) -> Value:
    value = object.__getattribute__(self, "primal")
    if name == "__class__":
        if str(sys._getframe(1).f_globals.get("__name__")).startswith("pandas.") and self.owner.live:
            self.owner.abandon("pandas takes a traced number for an object, and may skip its column")
        return type(value) if _asked_by_user() else type(self)
    if not hasattr(value, name) and _asked_by_user():
        raise AttributeError(name)
    return object.__getattribute__(self, name)


def _disguised(cls: type[Recorded], is_number: bool) -> type[Recorded]:
    disguise = {"__getattribute__": _disguised_attribute} if is_number else {"__class__": property(_disguised_class)}
    return type(cls.__name__, (cls,), {"__slots__": (), "__module__": __name__, **disguise})


CLASSES: dict[type | str, type[Recorded]] = {
    np.ndarray: RecordedArray,
    **dict.fromkeys(("c", complex), RecordedComplex),
    **dict.fromkeys(("f", "b", float, bool), RecordedScalar),
    **dict.fromkeys(("i", "u", int), RecordedInteger),
}
"""By the class of a value, or the kind of a NumPy scalar's dtype."""
DISGUISED_CLASSES = {key: _disguised(cls, key is not np.ndarray) for key, cls in CLASSES.items()}
"""To `isinstance` and `hasattr` in users' code, these look like the values that they stand for. They are slower."""


def _add_operator(stem: str) -> None:
    python = getattr(operator, f"__{stem}__")
    setattr(Recorded, f"__{stem}__", lambda self, other: dispatch(python, (self, other), {}))
    setattr(Recorded, f"__r{stem}__", lambda self, other: dispatch(python, (other, self), {}))


def _in_place(stem: str) -> Function:
    def update(self: RecordedArray, other: Array) -> Value:
        if not self.owner.live:
            return getattr(operator, f"__i{stem}__")(self.primal, other)
        self.owner.require_ours(other)
        return writes.update(self, getattr(operator, f"__{stem}__"), other)

    return update


for _cls in (*CLASSES.values(), *DISGUISED_CLASSES.values()):
    note_subclass(_cls)
for _stem in _BITWISE:
    _add_operator(_stem)
for _stem in (*_BITWISE, "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(RecordedArray, f"__i{_stem}__", _in_place(_stem))
