"""A base class for the values that an engine traces NumPy code with."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ..core.authoring.constant import ConstantRule
from ..core.dispatch.interception import dispatch, dispatch_numpy, handler_for
from ..core.dispatch.lookup import has_rule, rule_for
from ..core.errors import LeftNumPyError, TracerError, user_line
from ..core.tangent import Tangent
from ..core.thunks import Thunk
from ..core.values.aliases import Arguments, Function, Keywords, Value
from ..core.values.arrays import (
    ArrayStructBase,
    TracerBase,
    acts_differently,
    cast,
    dtype_of,
    example_of,
    numbers_of,
    shape_of,
)
from ..core.values.spelling import BINARY, COMPARISONS, METHODS, UNARY
from ..core.zeros import Symbolic

next_level = itertools.count().__next__
_DEFERRED_TO = (Symbolic, Thunk, Tangent, ArrayStructBase)


def lost_derivative(use: str, fix: str) -> TracerError:
    return LeftNumPyError(f"{use} would lose the derivative of a traced value, at {user_line()}.\n{fix}")


class Tracer(TracerBase):
    """Stands for `value` in NumPy code, and hands every operator, method and NumPy call on it to `process`.

    A subclass sets `value` (which may be an outer tracer) and `level`, and defines `process`. Each differentiation
    takes a new level from `Tracer.new_level()`. Of the tracers in a call, the one of the highest level processes it;
    it must treat those of lower levels as constants.
    """

    __slots__ = ()
    __array_priority__ = 1000.0
    __pandas_priority__ = 5000
    __hash__ = None  # type: ignore[assignment]  # a cache keyed by value would return a result without its derivative
    level: int

    @staticmethod
    def new_level() -> int:
        """A level above all that have been given out."""
        return next_level()

    def process(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """Return the result of `f(*args, **kwargs)`. Tracers may lie inside structs, and among the keywords."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value, **kwargs: Value) -> Any:
        if any(isinstance(x, _DEFERRED_TO) for x in inputs):
            return NotImplemented
        return dispatch_numpy(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, f: Function, types: Any, args: Arguments, kwargs: Keywords) -> Any:
        if any(issubclass(cls, _DEFERRED_TO) for cls in types):
            return NotImplemented
        return dispatch_numpy(f, args, kwargs)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.primal)

    @property
    def dtype(self) -> Any:
        return dtype_of(example_of(self))

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: getattr(self.primal, "size", 1))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    real = property(np.real)
    imag = property(np.imag)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __getitem__(self, index: Any) -> Any:
        return dispatch(operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Value) -> None:
        raise TracerError(
            f"this engine can't write to a traced array, at {user_line()}.\nUse np.where to make a new one."
        )

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)  # type: ignore[call-overload]

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, (axes[0] if len(axes) == 1 and not np.isscalar(axes[0]) else axes) if axes else None)  # type: ignore[call-overload]

    def astype(
        self, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"can't cast from {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}.")
        result = dispatch(cast, (self, dtype), {} if copy else {"copy": False})
        return result if order == "K" else result.copy(order)

    def copy(self, order: Any = "C") -> Any:
        return np.copy(self, order) if isinstance(example_of(self), np.ndarray) else +self  # type: ignore[call-overload, operator]

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()  # type: ignore[call-overload]

    def compress(self, condition: Any, *args: Value, **kwargs: Value) -> Any:
        return np.compress(condition, self, *args, **kwargs)  # type: ignore[call-overload]

    def clip(self, min: Any = None, max: Any = None, *args: Value, **kwargs: Value) -> Any:
        return np.clip(self, min, max, *args, **kwargs)  # type: ignore[call-overload]

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        if type not in (None, np.ndarray) or (dtype is not None and dtype is not np.ndarray and dtype != self.dtype):
            raise lost_derivative("viewing the bytes as another type", "Use astype, np.real or np.imag.")
        return self[...]

    def item(self, *index: Any) -> Any:
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        return self[index] if len(index) > 1 else np.ravel(self)[index[0] if index else 0]  # type: ignore[call-overload]

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.shape else self[()]

    def __round__(self, ndigits: int | None = None) -> Any:
        return _whole(np.round, self) if ndigits is None else np.round(self, ndigits)  # type: ignore[call-overload]

    def __trunc__(self) -> Any:
        return _whole(np.trunc, self)

    def __floor__(self) -> Any:
        return _whole(np.floor, self)

    def __ceil__(self) -> Any:
        return _whole(np.ceil, self)

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise lost_derivative(
            "pickling", "Differentiate inside the other process, or use chainrules.ignore_derivatives."
        )

    # These results are piecewise constant, so they lose nothing.
    def __bool__(self) -> bool:
        return bool(self.primal)

    def __int__(self) -> int:
        return int(self.primal)

    def __float__(self) -> float:
        raise lost_derivative(
            "float(x), a function of `math`, or a write into a plain array",
            "Use NumPy's function, and make arrays to write to with np.zeros_like(x). For code that you can't change, "
            "wrap it in chainrules.adapt, or mark it with @chainrules.primitive and give it a rule.",
        )

    def __complex__(self) -> complex:
        return self.__float__()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise lost_derivative("conversion to a plain array", "Use chainrules.as_array or np.stack.")

    def __repr__(self) -> str:
        return f"Traced({numbers_of(self)!r})"

    def __str__(self) -> str:
        return str(self.primal)

    def __format__(self, spec: str) -> str:
        return format(self.primal, spec)


def _whole(rounding: Function, x: Value) -> Any:
    """An int, as Python gives, unless a rule lets the derivative through the rounding."""
    rounded = rounding(x)
    passes = isinstance(rounded, Tracer) and not isinstance(rule_for(rounding, x), ConstantRule)
    return rounded if passes else int(rounded)


def operate(python: Function, stem: str, left: Value, right: Value, reflected: bool) -> Any:
    """A binary operator with a tracer on one side. A class with arithmetic of its own gets its turn."""
    other = left if reflected else right
    if not isinstance(other, TracerBase):
        cls: Any = type(other)
        if isinstance(other, _DEFERRED_TO) or (stem in ("eq", "ne") and (other is None or isinstance(other, str))):
            return NotImplemented
        if not reflected and acts_differently(cls) and not has_rule(python, (left, right), {}):
            own = getattr(cls, f"__r{stem}__", None)
            if own is not getattr(np.ndarray, f"__r{stem}__", None) and not _converts(cls) and _gives_way(left, cls):
                return NotImplemented
    return dispatch(python, (left, right), {})


def _gives_way(left: Value, cls: Any) -> bool:
    """Whether the plain value would give `cls` its turn. NumPy rather converts what offers no more than `__array__`."""
    value = example_of(left)
    if not isinstance(value, (np.ndarray, np.generic)) or not hasattr(cls, "__array__"):
        return True
    if issubclass(cls, np.ndarray):
        return isinstance(value, np.ndarray) or cls.__array_ufunc__ is not np.ndarray.__array_ufunc__
    return hasattr(cls, "__array_ufunc__") or hasattr(cls, "__array_priority__")


def _converts(cls: type) -> bool:
    """Masked arrays, pandas objects and other engines would convert the tracer; our own error says more."""
    return (
        hasattr(cls, "__pandas_priority__") or issubclass(cls, (np.ma.MaskedArray, np.matrix)) or bool(handler_for(cls))
    )


def _binary(python: Function, stem: str, reflected: bool) -> Function:
    if reflected:
        return lambda self, other: operate(python, stem, other, self, True)
    return lambda self, other: operate(python, stem, self, other, False)


def _unary(python: Function) -> Function:
    return lambda self: dispatch(python, (self,), {})


def _method(function: Function) -> Function:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


for _stem, (_python, _) in {**BINARY, **COMPARISONS}.items():
    setattr(Tracer, f"__{_stem}__", _binary(_python, _stem, False))
    if _stem in BINARY:
        setattr(Tracer, f"__r{_stem}__", _binary(_python, _stem, True))
for _stem, (_python, _) in UNARY.items():
    setattr(Tracer, f"__{_stem}__", _unary(_python))
for _name, _function in METHODS.items():
    if _name not in vars(Tracer):
        setattr(Tracer, _name, _method(_function))
