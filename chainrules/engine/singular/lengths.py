"""The square of a length is smooth where the length is 0. There it is differentiated as a square, never as a length.

At first order the convention is right already, so only a differentiation inside another keeps track of lengths.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.authoring.linear import LinearRule
from ...core.authoring.overrides import ignore_derivatives
from ...core.dispatch.interception import dispatch, is_option
from ...core.dispatch.lookup import rule_name
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import forget_choices
from ...core.dispatch.rule import Rule
from ...core.errors import RuleError
from ...core.values.aliases import Arguments, Array, Function, Keywords, Value
from ...core.values.arrays import cast, deferred_kind, dtype_of, generic_vector
from ...core.values.trees import Path, leaves, map_leaves
from ...tracing.inputs import private_copy
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from .masks import anywhere, is_dense, is_dense_or_deferred


class Length(NamedTuple):
    """`primal` is `factor * sqrt(square)`, and is 0 somewhere, or is deferred."""

    primal: Array
    square: Array
    factor: Array
    operands: list[Value]
    """Held so that their ids stay their own."""


SQUARES: dict[Function, Function] = {}
_OF_SQUARES = (np.hypot, np.linalg.norm)
"""They are smooth in a length that is 0 while the others are not, as in `hypot(hypot(x, y), z)`."""
_ORDER_STATISTICS = (np.min, np.minimum, np.sort)
_POWERS, _FLOATS = (np.power, np.float_power), (float, np.float64, np.float32)
Known = dict[object, Length]
"""Lengths by the id of their value, and by the call that gave them."""


class _WeakKey(weakref.ref[Function]):
    """A key that stands for a local primitive without keeping it alive."""

    __hash__ = weakref.ref.__hash__

    def __eq__(self, other: object) -> bool:
        return other is self or other is self()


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
    SQUARES.pop(name := rule_name(f), None)
    SQUARES[_WeakKey(name, SQUARES.pop) if isinstance(name, Primitive) else name] = square
    forget_choices()


def _squared(x: Array) -> Array:
    return np.real(x * np.conj(x)) if dtype_of(x).kind == "c" else x * x


def _of_norm(x: Array, ord: Value = None, axis: Value = None, keepdims: bool = False) -> Array | None:
    return np.sum(_squared(x), axis=axis, keepdims=keepdims) if ord is None else None


def _of_hypot_reduce(x: Array, axis: Value = 0, *rest: Value, keepdims: bool = False, **others: Value) -> Array | None:
    return None if rest or others else np.sum(x * x, axis=axis, keepdims=keepdims)


def is_root(function: Function, args: Sequence[Value]) -> bool:
    """Whether the call may be a length. Of the powers, only one is."""
    return function in SQUARES and (function not in _POWERS or (type(args[1]) in _FLOATS and args[1] == 0.5))


SQUARES.update({np.sqrt: lambda x: x, np.linalg.norm: _of_norm})
SQUARES.update(dict.fromkeys(_POWERS, lambda x, half: x))
SQUARES.update({np.absolute: _squared, np.fabs: _squared, np.hypot: lambda a, b: a * a + b * b})
SQUARES.update({np.std: np.var, np.nanstd: np.nanvar, np.hypot.reduce: _of_hypot_reduce})


def follow_lengths(known: Known, rule: Rule, args: Arguments, kwargs: Keywords, y: Value) -> Value:
    """The result `y` of a call, or a better one if it squares a length."""
    function = rule.function
    # A user's rule for one of NumPy's functions decides its derivative alone.
    if not (isinstance(y, Traced) and is_dense_or_deferred(y) and (rule.shipped or isinstance(function, Primitive))):
        return y
    a, b = ([_length(known, x) for x in args[:2]] + [None])[:2]
    found = None
    if is_root(function, args):
        if (a or b) and function in _OF_SQUARES and (square := SQUARES[function](*args, **kwargs)) is not None:
            y = _as_root(y, square)
        found = _new_length(known, function, SQUARES[function], args, kwargs, y)
    elif rule.shipped and any(_length(known, x) for _, x in leaves(args)) and _selects(rule, args, kwargs):
        found = _new_length(known, function, functools.partial(_on_squares, known, function), args, kwargs, y)
    elif function is np.einsum and len(args) == 3 and (missing := _self_contraction(known, *args)) is not None:
        return y + cast(missing, y.dtype)
    elif kwargs:
        pass
    elif a and (function is np.square or (function in _POWERS and _is_even(args[1]))):
        return _where_zero(y, (a.square * a.factor * a.factor) ** (args[1] // 2 if args[1:] else 1))
    elif a and b and a.square is b.square and function is np.multiply:
        return _where_zero(y, a.square * a.factor * b.factor)
    elif a and b and a.square is b.square and function is np.matmul and not y.shape:
        return y + np.sum(_product_at_zeros(a, b), dtype=y.dtype)
    elif a and b and a.square is b.square and function is np.vecdot:
        return y + np.sum(_product_at_zeros(a, b), axis=-1, dtype=y.dtype)
    elif a and b and a.square is b.square and function in (np.add, np.subtract):
        found = Length(y.primal, a.square, function(a.factor, b.factor), [])
    elif a and function in (np.multiply, np.divide, np.negative, np.positive, np.conjugate):
        found = Length(y.primal, a.square, function(a.factor, *args[1:]), [])
    elif (one := a or b) and function in (np.add, np.subtract, np.maximum) and _is_constant(other := args[bool(a)]):
        if anywhere(nil := np.equal(other, 0)):  # as for a spring with no length at rest, or `clip(r, 0, 1)`
            factor = function(one.factor, 0) if a else function(0, one.factor)
            square = np.where(nil, one.square, np.square(y)) if np.ndim(nil) else one.square
            found = Length(y.primal, square, np.where(nil, factor, 1), [])
    elif b and function is np.multiply:
        found = Length(y.primal, b.square, args[0] * b.factor, [])
    if found:
        known[id(y.primal)] = found
    return y


def _product_at_zeros(a: Length, b: Length) -> Array:
    """What the convention leaves out of the product of two multiples of one length."""
    return np.where(ignore_derivatives(a.square) == 0, a.square * a.factor * b.factor, 0)


def _self_contraction(known: Known, subscripts: Value, left: Value, right: Value) -> Array | None:
    a, b = _length(known, left), _length(known, right)
    if not (a and b and a.square is b.square and isinstance(subscripts, str) and left.shape == right.shape):
        return None
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    one, other = inputs.split(",")
    if one != other or not (arrow or one.isalpha()):
        return None
    return np.einsum(f"{one}->{output}", np.broadcast_to(_product_at_zeros(a, b), left.shape))


def _length(known: Known, x: Value) -> Length | None:
    return known.get(id(x.primal)) if isinstance(x, Traced) else None


def _new_length(
    known: Known, function: Function, square_of: Function, args: Arguments, kwargs: Keywords, y: Traced
) -> Length | None:
    """The same call, made again, gets the same square. So `norm(w) * norm(w)` is known for one."""
    if not (isinstance(y.primal, Traced) and (deferred_kind(y) or anywhere(ignore_derivatives(y) == 0))):
        return None
    operands = [x.held()[0] if isinstance(x, Traced) else x for x in (*args, *kwargs.values())]
    unchanging = all(isinstance(x, Traced) or is_option(x) for x in (*args, *kwargs.values()))
    call = function, *kwargs, *(repr(x) if is_option(x) else id(x) for x in operands)
    if unchanging and call in known:
        return known[call]._replace(primal=y.primal)
    if (square := square_of(*args, **kwargs)) is None:
        return None
    known[call] = Length(y.primal, private_copy(square), 1, operands)
    return known[call]


def _selects(rule: Rule, args: Arguments, kwargs: Keywords) -> bool:
    """Whether the call only picks entries, so that on their squares it gives its own square."""
    function = rule.function
    if deferred_kind(args):  # its entries can't be looked at, nor can a sample of its size be made
        return function is np.where or function is operator.getitem
    if function in _ORDER_STATISTICS:
        operands = args[: 1 + (function is np.minimum)]
        return "initial" not in kwargs and not any(anywhere(np.less(ignore_derivatives(x), 0)) for x in operands)
    if type(rule) is not LinearRule:
        return function is np.where
    sample = map_leaves(lambda _, x: 1 + generic_vector(np.size(x)).reshape(np.shape(x)), args[0])
    once, squared = (dispatch(function, (x, *args[1:]), kwargs) for x in (sample, _squares({}, sample)))
    return not anywhere(np.abs(once * once - squared) > np.abs(squared) / 100)


def _squares(known: Known, x: Value) -> Value:
    def square(path: Path, x: Array) -> Array:
        found = _length(known, x)
        return x * x if found is None else np.zeros_like(ignore_derivatives(x)) + found.square * found.factor**2

    return map_leaves(square, x)


def _on_squares(known: Known, function: Function, /, *args: Value, **kwargs: Value) -> Array:
    picked = (1, 2) if function is np.where else (0, 1) if function is np.minimum else (0,)
    return dispatch(function, tuple(_squares(known, x) if k in picked else x for k, x in enumerate(args)), kwargs)


def _is_constant(x: Value) -> bool:
    return is_dense(x) and not isinstance(x, Traced)


def _is_even(exponent: Value) -> bool:
    plain = _is_constant(exponent) and dtype_of(exponent).kind != "c"
    return plain and bool(np.all((exponent > 0) & (exponent % 2 == 0)))


def _as_root(y: Array, square: Array) -> Array:
    """`y`, with the derivatives of `sqrt(square)` wherever that has any."""
    usable = (ignore_derivatives(square) > 0) & np.isfinite(ignore_derivatives(square))
    root = np.sqrt(np.where(usable, square, 1))
    chosen: Array = np.where(usable, cast(root - ignore_derivatives(root) + ignore_derivatives(y), y.dtype), y)
    return chosen if isinstance(y, TracedArray) else chosen[()]


def _where_zero(y: Array, smooth: Array) -> Array:
    zero = (ignore_derivatives(y) == 0) & (ignore_derivatives(smooth) == 0)
    chosen: Array = np.where(zero, cast(smooth, y.dtype), y)
    return chosen if isinstance(y, TracedArray) else chosen[()]
