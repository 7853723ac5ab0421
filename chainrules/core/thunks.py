"""Tangents that are computed only if someone needs them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .values.aliases import AnyTangent, Function, Keywords, Value
from .zeros import AbstractZero, Symbolic


def _forced(op: Any, reflected: bool = False) -> Function:
    def method(self: Thunk, *others: Any) -> Any:
        # A zero knows the result of a sum or a product, so the thunk stays unforced.
        lazy = others and isinstance(others[0], Symbolic)
        if lazy and op in (operator.add, operator.mul, operator.matmul):
            return op(others[0], self)
        if lazy and op is operator.sub and not reflected and isinstance(others[0], AbstractZero):
            return self
        return op(*others, unthunk(self)) if reflected else op(unthunk(self), *others)

    return method


def _unthunk_nested(value: Value) -> Any:
    return type(value)(map(_unthunk_nested, value)) if type(value) in (list, tuple) else unthunk(value)


class Thunk:
    """A tangent that `fn()` computes, at most once, when arithmetic, NumPy or `unthunk` first needs it."""

    __slots__ = ("_fn", "_value")

    def __init__(self, fn: Callable[[], Any]) -> None:
        if not callable(fn):
            raise TypeError(
                f"Thunk takes a function of no arguments, not {type(fn).__name__}: write Thunk(lambda: ...)."
            )
        self._fn: Callable[[], Any] | None = fn

    def _force(self) -> AnyTangent:
        fn = self._fn
        if fn is not None:
            self._value = unthunk(fn())
            self._fn = None
        return self._value

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'<not yet computed>' if self._fn else repr(self._value)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return unthunk, (self._force(),)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._force(), name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._force())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._force(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value, **kwargs: Value) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), inputs, kwargs)

    def __array_function__(self, f: Function, types: Any, args: Any, kwargs: Keywords) -> Any:
        return f(*_unthunk_nested(args), **{name: _unthunk_nested(value) for name, value in kwargs.items()})

    __add__, __radd__ = _forced(operator.add), _forced(operator.add, True)
    __sub__, __rsub__ = _forced(operator.sub), _forced(operator.sub, True)
    __mul__, __rmul__ = _forced(operator.mul), _forced(operator.mul, True)
    __matmul__, __rmatmul__ = _forced(operator.matmul), _forced(operator.matmul, True)
    __truediv__, __rtruediv__ = _forced(operator.truediv), _forced(operator.truediv, True)
    __rpow__ = _forced(operator.pow, True)
    __pow__, __neg__, __pos__, __abs__ = map(_forced, (operator.pow, operator.neg, operator.pos, operator.abs))
    __lt__, __le__, __gt__, __ge__ = map(_forced, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _forced(operator.eq), _forced(operator.ne)
    __getitem__, __len__, __bool__ = _forced(operator.getitem), _forced(len), _forced(bool)
    __float__, __complex__ = _forced(float), _forced(complex)


class InplaceableThunk(Thunk):
    """A thunk that can also add itself into a buffer: `add_to(buffer)` does so, and returns the buffer."""

    __slots__ = ("add_to", "thunk")

    def __init__(self, add_to: Callable[[Any], Any], thunk: Thunk) -> None:
        self.add_to = add_to
        self.thunk = thunk
        self._fn = thunk._force if isinstance(thunk, Thunk) else thunk


class Quotient(Thunk):
    """The partial derivative `numerator / denominator`, which may be too small for the floats.

    A tangent is divided first and multiplied after, so a large tangent keeps its product.
    """

    __slots__ = ("denominator", "numerator")
    _fn = None
    __array_ufunc__ = None  # type: ignore[assignment]  # so that an array leaves the product to it

    def __init__(self, numerator: Value, denominator: Value) -> None:
        self.numerator, self.denominator = numerator, denominator

    def _force(self) -> AnyTangent:
        return self.numerator / self.denominator

    def __repr__(self) -> str:
        return f"Quotient({self.numerator!r}, {self.denominator!r})"

    def __rmul__(self, t: AnyTangent) -> AnyTangent:  # type: ignore[override]
        return t / self.denominator * self.numerator


def unthunk(t: AnyTangent) -> AnyTangent:
    """The value of a thunk; any other tangent as it is."""
    return t._force() if isinstance(t, Thunk) else t
