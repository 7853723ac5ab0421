"""Tangents that hold no number: the two zeros, and the derivative that nobody wrote."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from .errors import DifferentiationError, MissingDerivativeError, name_of, user_line
from .values.aliases import AnyTangent, Function, Keywords, Value
from .values.parameters import parameters_of

_OPERATORS = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.matmul: "matmul", np.divide: "truediv"}

# Functions whose result is zero when any argument is, and those for which that holds of the first.
_PRODUCTS = {np.dot, np.vdot, np.inner, np.outer, np.kron, np.tensordot, np.einsum, np.cross, np.convolve, np.vecdot}
_LINEAR = {
    *(np.negative, np.positive, np.conjugate, np.real, np.imag, np.copy, np.sum, np.mean, np.cumsum, np.trace),
    *(np.reshape, np.ravel, np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims),
    *(np.broadcast_to, np.flip, np.roll, np.take, np.tile, np.repeat, np.diag, np.diagonal, np.tril, np.triu),
}


def _stored(result: Value, out: Any) -> Any:
    """The result of a NumPy call, after writing it to the call's `out` if there is one."""
    if out is None:
        return result
    buffer = out[0] if isinstance(out, tuple) else out
    buffer[...] = 0 if isinstance(result, AbstractZero) else result
    return buffer


class Symbolic:
    """A tangent with no numbers and no shape. Linear operations pass it on unchanged, and all others raise."""

    __slots__ = ()

    def _same(self, *args: Value, out: Any = None, **kwargs: Value) -> Any:
        return self if out is None else _stored(self, out)

    __neg__ = __pos__ = __truediv__ = __getitem__ = _same
    conj = conjugate = sum = mean = reshape = ravel = flatten = transpose = swapaxes = squeeze = astype = copy = _same
    T = mT = real = imag = property(_same)

    def _refuse(self, use: str) -> NoReturn:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        self._refuse("iteration")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._refuse("conversion to an array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value, **kwargs: Value) -> Any:
        if method != "__call__" or ufunc not in _OPERATORS or kwargs.keys() - {"out"}:
            return self.__array_function__(
                ufunc if method == "__call__" else getattr(ufunc, method), (), inputs, kwargs
            )
        left, right = inputs
        name = _OPERATORS[ufunc]
        if left is not self and ufunc is np.divide:
            self._refuse("division")
        result = getattr(self, f"__{name}__")(right) if left is self else getattr(self, f"__r{name}__")(left)
        return _stored(result, kwargs.get("out"))

    def __array_function__(self, f: Function, types: Any, args: Any, kwargs: Keywords) -> Any:
        if f in _PRODUCTS or (f in _LINEAR and args[0] is self) or (f is np.linalg.solve and args[1] is self):
            given = {**dict(zip(parameters_of(f).positional, args)), **kwargs}
            if given.get("initial", 0) == 0:
                return _stored(self, given.get("out"))
        if f is np.where and isinstance(self, AbstractZero):
            return np.where(*(0 if isinstance(arg, AbstractZero) else arg for arg in args))
        self._refuse(name_of(f))


class AbstractZero(Symbolic):
    """A zero of any shape: it vanishes in sums and absorbs products, even those with NaN."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __add__(self, other: Value) -> Any:
        return self if isinstance(other, ZeroTangent) else other

    def __sub__(self, other: Value) -> Any:
        return self + -other

    def __mul__(self, other: Value) -> Any:
        return other if isinstance(other, ZeroTangent) else self

    __radd__ = __rsub__ = __add__
    __rmul__ = __matmul__ = __rmatmul__ = dot = __mul__

    def _refuse(self, use: str) -> NoReturn:
        raise DifferentiationError(
            f"{self!r} has no shape, so it can't be used in {use}, at {user_line()}.\n"
            "Test for it with isinstance(t, chainrules.AbstractZero), or use chainrules.materialize(t, x)."
        )


class ZeroTangent(AbstractZero):
    """The derivative is zero."""

    __slots__ = ()


class NoTangent(AbstractZero):
    """There is no derivative: the value is an index, a string, a flag."""

    __slots__ = ()


class NotImplementedTangent(Symbolic):
    """A derivative that exists but was not written. It raises only when its value is needed."""

    __slots__ = ("reason",)

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return f"not_implemented({self.reason!r})"

    def __mul__(self, other: Value) -> Any:
        return ZeroTangent() if isinstance(other, AbstractZero) else self

    __add__ = __radd__ = __sub__ = __rsub__ = Symbolic._same
    __rmul__ = __matmul__ = __rmatmul__ = __mul__

    def _refuse(self, use: str = "") -> NoReturn:
        raise MissingDerivativeError(
            f"a derivative that is not implemented is needed at {user_line()}: {self.reason}\n"
            "Register a rule that gives it, or wrap that argument in chainrules.ignore_derivatives."
        )

    __float__ = __complex__ = __bool__ = fail = _refuse


def not_implemented(reason: str) -> AnyTangent:
    """Stand in for a derivative that a rule doesn't give. Whoever needs its value gets an error with `reason`."""
    return NotImplementedTangent(reason)


ZERO = ZeroTangent()
NO_TANGENT = NoTangent()
