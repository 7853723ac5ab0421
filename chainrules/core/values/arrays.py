"""Which values are numbers and arrays, and what their shape and dtype are."""

from __future__ import annotations

import abc
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .aliases import Array, DType, NDArray, Shape, Value
from .caching import cached_by_class
from .kinds import KINDS, ArrayKind, Attributes, DeferredKind, kind_of

FLOAT64 = np.dtype(float)
PYTHON_DTYPES: dict[type, DType] = {cls: np.dtype(cls) for cls in (float, int, complex, bool)}
_NUMBERS = (np.ndarray, np.number, np.bool_, float, int, complex)


class _SameAsValue:
    def __get__(self, tracer: TracerBase, cls: type) -> Array:
        return tracer.value


class TracerBase:
    """The part of a tracer that the lower modules need."""

    __slots__ = ()
    value: Array
    """Something of the class, shape and dtype that it stands for. It may be a tracer too."""
    primal: Array = _SameAsValue()
    """The same, for the package's own code. The built-in tracers keep it under this name, and guard the other."""

    def numbers(self) -> Array:
        """All the numbers that it stands for. A trace whose `value` is only an example overrides this."""
        return self.primal


class ArrayStructBase:
    """The part of an ArrayStruct that the lower modules need: it hands the NumPy calls on it to their rules itself."""

    __slots__ = ()


def example_of(x: Value) -> Value:
    """A plain value of the class, shape and dtype that `x` stands for. No result may depend on its entries."""
    while issubclass(type(x), TracerBase):  # isinstance would raise for a dead weak proxy
        x = x.primal
    return x


def numbers_of(x: Value) -> Value:
    """The numbers under all tracers, for a check that must see each of them."""
    while isinstance(x, TracerBase):
        x = x.numbers()
    return x


@cached_by_class
def is_array_class(cls: type) -> bool:
    """Whether instances are numbers or arrays: leaves with a shape and a dtype, which engines trace whole."""
    return issubclass(cls, (*_NUMBERS, TracerBase)) or kind_of(cls) is not None


_OPERATORS = ("add", "sub", "mul", "matmul", "truediv", "pow")
_BEHAVIOUR = {f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")}
_BEHAVIOUR |= {"__array__", "__array_ufunc__", "__array_function__", "__array_wrap__", "__array_priority__"}


@cached_by_class
def acts_differently(cls: type) -> bool:
    """Whether the class has arithmetic of its own, so that a formula written for ndarrays may not describe it."""
    if kind := kind_of(cls):
        return not kind.like_ndarray
    if issubclass(cls, (np.generic, np.dtype)) or cls is np.memmap:
        return False
    own = {
        name for base in cls.__mro__ if base.__module__ != "builtins" and base is not np.ndarray for name in vars(base)
    }
    if issubclass(cls, np.ndarray):
        harmless = {"__new__", "__init__", "__array_finalize__", "__doc__", "__repr__", "__str__", "__reduce__"}
        return bool(own.intersection(vars(np.ndarray)) - harmless - {"__module__", "__setstate__"})
    return bool(own & _BEHAVIOUR)


class ArrayLike(abc.ABC):  # noqa: B024
    """In a rule's types: a number or an array. A list or tuple in this place is made an array before the rule runs."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        if issubclass(other, (*_NUMBERS, list, tuple, range)) or getattr(kind_of(other), "like_ndarray", False):
            return True
        return NotImplemented


def register_array(cls: type, *, like_ndarray: bool, attributes: Mapping[str, Callable[[Any], Any]] = {}) -> None:
    """Have engines trace instances of `cls` whole. They need a `shape` and a NumPy `dtype`.

    With `like_ndarray`, NumPy's functions and operators mean for them what they mean for ndarrays, so the shipped
    rules apply. Otherwise only rules that name the class do. `attributes` gives its tracers further attributes and
    methods: for each name, a function of the tracer that returns the attribute. If the class stores only some
    entries, give `"free_entries"` for `flatten`: a dense array of those, and a function that rebuilds it from such.
    """
    register_array_kind(cls, ArrayKind(like_ndarray, attributes))


def register_array_kind(cls: type, kind: ArrayKind) -> None:
    KINDS[cls] = kind
    for fact in (kind_of, is_array_class, acts_differently):
        fact.cache_clear()
    if kind.like_ndarray:
        ArrayLike.register(cls)


def attributes_of(x: Array) -> Attributes:
    """The attributes that its kind gives the tracers of `x`, each as a function of the tracer."""
    kind = kind_of(type(example_of(x)))
    return kind.attributes if kind else {}


def deferred_kind(*values: object) -> DeferredKind | None:
    """The kind of the first deferred array among the values, or in the lists and tuples among them."""
    for x in values:
        cls = type(example_of(x))
        if cls is not np.ndarray:
            kind = deferred_kind(*x) if cls is list or cls is tuple else kind_of(cls)  # type: ignore[misc]
            if kind is not None and isinstance(kind, DeferredKind):
                return kind
    return None


def has_unknown_size(x: Array) -> bool:
    return any(n != n for n in shape_of(x))


def same_lengths(a: Shape, b: Shape) -> bool:
    """`a == b`, where two unknown lengths count as equal."""
    return len(a) == len(b) and all(m == n or (m != m and n != n) for m, n in zip(a, b))


def is_array(x: Value) -> bool:
    return is_array_class(type(x))


def shape_of(x: Value) -> tuple[int, ...]:
    return getattr(x, "shape", ())


def dtype_of(x: Value) -> DType:
    dtype = getattr(x, "dtype", None)
    if dtype is not None:
        return dtype
    return PYTHON_DTYPES.get(type(x)) or np.asarray(x).dtype


def is_inexact(x: Value) -> bool:
    """Whether `x` is a real or complex floating-point number or array: a leaf that has a derivative."""
    cls = type(x)
    if cls is np.ndarray:
        return x.dtype.kind in "fc"
    return cls is np.float64 or cls is float or (is_array(x) and dtype_of(x).kind in "fc")


def tangent_dtype(x: Value) -> DType | None:
    """The dtype of the tangents of a leaf, or None if it has none. Integers count as float64."""
    if not is_array(x):
        return None
    dtype = dtype_of(x)
    return dtype if dtype.kind in "fc" else FLOAT64 if dtype.kind in "iu" else None


def cast(x: Value, dtype: Any, **options: Any) -> Value:
    """`np.astype`, for Python numbers too."""
    return x.astype(dtype, **options) if hasattr(x, "astype") else np.asarray(x).astype(dtype, **options)[()]


class Spec:
    """The shape and dtype of an array, without its numbers. `np.shape`, `np.ndim` and `np.result_type` accept it."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError("the transpose of a linear function may read its argument's shape and dtype, not its values.")


def spec_of(x: Value) -> Any:
    """What must be kept of an array to shape its tangent: a Spec, or `x` itself if its class says more."""
    cls = type(x)
    if cls is np.ndarray or cls is np.float64:
        return Spec(x.shape, x.dtype)
    value = example_of(x)
    if type(value) is np.ndarray or isinstance(value, (np.generic, float, int, complex)):
        return Spec(shape_of(value), dtype_of(value))
    return value


def holds_objects(x: Value) -> bool:
    return issubclass(type(x), np.ndarray) and x.dtype.kind == "O"


def as_numbers(x: Value) -> Value:
    """An object array of plain numbers as float64 or complex128; anything else as it is.

    NumPy makes such arrays unasked, from integers beyond 64 bits, and its arithmetic on them gives object arrays.
    """
    if not holds_objects(x) or not all(
        isinstance(v, numbers.Complex) and not isinstance(v, TracerBase) for v in x.flat
    ):
        return x
    return x.astype(float if all(isinstance(v, numbers.Real) for v in x.flat) else complex)


def as_array(x: Value) -> Value:
    """`np.asarray` that keeps derivatives: nested lists and object arrays of traced values become one traced array.

    Tracers, numbers and arrays are returned as they are.
    """
    if holds_objects(x):
        return np.reshape(as_array(x.ravel().tolist()), x.shape) if x.ndim else as_array(x[()])
    if is_array(x):
        return x
    if isinstance(x, ArrayStructBase):
        return x.to_dense()  # type: ignore[attr-defined]
    if isinstance(x, (list, tuple)) and not PYTHON_DTYPES.keys() >= set(map(type, x)):
        parts = [as_array(np.asarray(part) if isinstance(part, np.ndarray) else part) for part in x]
        return np.stack(parts) if any(isinstance(part, TracerBase) for part in parts) else np.asarray(parts)
    return np.asarray(x)


def generic_vector(size: int) -> NDArray:
    """A repeatable stand-in for a random vector, with entries between 1/2 and 3/2."""
    return 0.5 + np.modf(1e3 * np.sqrt(np.arange(size) + 0.3))[0]
