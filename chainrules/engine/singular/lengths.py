"""The square of a length is smooth where the length is 0. There it is differentiated as a square, never as a length.

At first order the convention is right already, so only a differentiation inside another keeps track of lengths.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.dispatch.lookup import rule_name
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import forget_choices
from ...core.dispatch.rule import Rule
from ...core.errors import RuleError
from ...core.values.aliases import Arguments, Array, Function, Keywords, Value
from ...core.values.arrays import cast, dtype_of
from ...tracing.inputs import private_copy
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from .masks import anywhere, is_dense


class Length(NamedTuple):
    """`value` is `factor * sqrt(square)`, and is 0 somewhere."""

    value: Array
    square: Array
    factor: Array


SQUARES: dict[Function, Function] = {}
_SELECTIONS = {operator.getitem, np.reshape, np.ravel, np.transpose, np.squeeze, np.expand_dims, np.copy, np.take}


def length_rule(f: Function, square: Function, /) -> None:
    """Declare that `f` is a length: it has a kink at 0, but its square is smooth. That makes `f(x)**2` exact there.

    `square` takes `f`'s arguments, and gives the square by code that can be differentiated; or None, for a call that is
    no length. `f` needs a rule of its own too.

    Examples:
        >>> radius = primitive(lambda x, y: np.hypot(x, y))
        >>> length_rule(radius, lambda x, y: x * x + y * y)
    """
    if not callable(f) or not callable(square):
        raise RuleError("length_rule takes a function, and another with the same arguments that gives its square.")
    SQUARES[rule_name(f)] = square
    forget_choices()


def _squared(x: Array) -> Array:
    return np.real(x * np.conj(x)) if dtype_of(x).kind == "c" else x * x


def _of_norm(x: Array, ord: Value = None, axis: Value = None, keepdims: bool = False) -> Array | None:
    return np.sum(_squared(x), axis=axis, keepdims=keepdims) if ord is None else None


def is_root(function: Function, args: Sequence[Value]) -> bool:
    """Whether the call may be a length. Of the powers, only one is."""
    return function in SQUARES and (function is not np.power or (type(args[1]) is float and args[1] == 0.5))


SQUARES.update({np.sqrt: lambda x: x, np.power: lambda x, half: x, np.linalg.norm: _of_norm})
SQUARES.update({np.absolute: _squared, np.fabs: _squared, np.hypot: lambda a, b: a * a + b * b})
SQUARES.update({np.std: np.var, np.nanstd: np.nanvar})


def follow_lengths(known: dict[int, Length], rule: Rule, args: Arguments, kwargs: Keywords, y: Value) -> Value:
    """The result `y` of a call, or a better one if it squares a length. `known` holds lengths by their value's id."""
    function = rule.function
    # A user's rule for one of NumPy's functions decides its derivative alone.
    if not (isinstance(y, Traced) and is_dense(y) and (rule.shipped or isinstance(function, Primitive))):
        return y
    a, b = ([known.get(id(x.value)) if isinstance(x, Traced) else None for x in args[:2]] + [None])[:2]
    found = None
    if is_root(function, args):
        outer = isinstance(y.value, Traced)
        if (
            outer
            and anywhere(ignore_derivatives(y) == 0)
            and (square := SQUARES[function](*args, **kwargs)) is not None
        ):
            found = Length(y.value, private_copy(square), 1)
    elif a and function in _SELECTIONS:
        square, factor = (function(np.broadcast_to(x, args[0].shape), *args[1:], **kwargs) for x in a[1:])
        found = Length(y.value, square, factor)
    elif kwargs:
        pass
    elif a and (function is np.square or (function in (np.power, np.float_power) and _is_even(args[1]))):
        return _where_zero(y, (a.square * a.factor * a.factor) ** (args[1] // 2 if args[1:] else 1))
    elif a and b and a.square is b.square and function is np.multiply:
        return _where_zero(y, a.square * a.factor * b.factor)
    elif a and function in (np.multiply, np.divide, np.negative):
        found = Length(y.value, a.square, function(a.factor, *args[1:]))
    elif b and function is np.multiply:
        found = Length(y.value, b.square, args[0] * b.factor)
    if found:
        known[id(y.value)] = found
    return y


def _is_even(exponent: Value) -> bool:
    return isinstance(exponent, (int, float, np.integer, np.floating)) and bool(exponent > 0 and exponent % 2 == 0)


def _where_zero(y: Array, smooth: Array) -> Array:
    zero = (ignore_derivatives(y) == 0) & (ignore_derivatives(smooth) == 0)
    chosen: Array = np.where(zero, cast(smooth, y.dtype), y)
    return chosen if isinstance(y, TracedArray) else chosen[()]
