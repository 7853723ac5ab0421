"""Tests on traced values that hold at this point only, as `x == 0` does. The branch taken may not be the function's.

A tie in `x > 0` is no such test: each branch holds on one side, so its derivative is right or one-sided. That fails if
the tied value is a length or can't move for another reason, or if another step settles its tie in another way, as
`x < 0` and `abs(x)` do.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.authoring.constant import ConstantRule
from ...core.authoring.overrides import ignore_derivatives
from ...core.dispatch.rule import REVERSE, Rule
from ...core.values.aliases import Arguments, Array, Function, Value
from ...core.values.arrays import deferred_kind, dtype_of, shape_of
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from .doubting import Doubting
from .kinks import Kinks
from .masks import anywhere, is_visible, looking

TINY = 1e-4
"""A comparison of 0 with a constant below this is meant as a test for 0."""


class Tie(NamedTuple):
    """The entries in which `a` equals `b`. A test that can't name them returns True."""

    entries: Array
    a: Value
    b: Value
    kinks: bool = False


def _constant(x: Value) -> Array:
    return ignore_derivatives(x) if isinstance(x, Traced) else x


def _moves(trace: Doubting, x: Value) -> bool:
    return isinstance(x, Traced) and x.owner is trace and x.node is not None


def _is_tie(trace: Doubting, a: Array, b: Array, tied: Array) -> Tie | bool:
    """An entry is always equal to its own row's maximum, and a point is always at a distance of 0 from itself."""
    sizes = sorted(math.prod(shape_of(x)) for x in (a, b))
    if _moves(trace, a) and _moves(trace, b) and sizes[0] < sizes[1]:
        return anywhere(np.count_nonzero(tied) > sizes[0] * trace.stay_tied(a, b, tied)) and Tie(tied, a, b)
    shape = shape_of(tied)
    if len(shape) > 1 and shape[-1] == shape[-2] > 1 and sizes[0] == 1 and trace.is_length(a):
        tied = tied & (~np.eye(shape[-1], dtype=bool) | (trace.direction != REVERSE and _has_slope(trace, a)))
    return anywhere(tied) and Tie(tied, a, b)


def _has_slope(trace: Doubting, x: Array) -> Array:
    return _moves(trace, x) and trace.moving(x)


def _equality(trace: Doubting, a: Array, b: Array, *options: Value) -> Tie | bool:
    if a is b:
        return _nan_test(trace, a)
    return is_visible(b) and _is_tie(trace, a, b, _constant(a) == _constant(b))


def _nan_test(trace: Doubting, x: Array, *options: Value) -> bool:
    if _moves(trace, x):
        trace.note_nan_test(x)
    return False


def _infinity_test(trace: Doubting, x: Array, *options: Value) -> bool:
    if _moves(trace, x):
        trace.note_infinity_test(x)
    return False


def _order(tie_goes_up: bool, trace: Doubting, a: Array, b: Array) -> Tie | bool:
    if not _moves(trace, a):
        a, b, tie_goes_up = b, a, not tie_goes_up
    if not (_moves(trace, a) and is_visible(b)):
        return False
    if isinstance(b, (float, np.floating)) and 0 < abs(float(b)) <= TINY:
        return _equality(trace, a, 0.0) and trace.note_threshold(abs(float(b)))
    moving = trace.moving(a)
    if moving is not True and (tie := _is_tie(trace, a, b, (_constant(a) == _constant(b)) & np.logical_not(moving))):
        return tie
    sign, slope = trace.orientation(a, b if _moves(trace, b) else None)
    return _kink(sign if tie_goes_up else -sign, _equality, trace, a, b, slope=slope)


def _kink(side: int, test: Function, trace: Doubting, *args: Value, slope: Array | None = None) -> Tie | bool:
    trace.kinks = trace.kinks or Kinks()
    tie = trace.kinks.meet(trace, side, test, args, slope)
    return tie._replace(kinks=True) if isinstance(tie, Tie) else bool(tie)


def _step(trace: Doubting, x: Array, at_zero: Array = 1) -> Tie | bool:
    return _order(isinstance(at_zero, (int, float)) and at_zero == 1, trace, x, 0.0)


def _is_whole(trace: Doubting, x: Array, *options: Value) -> Tie | bool:
    return _equality(trace, x, np.rint(_constant(x)))


def _has_zero_operand(trace: Doubting, *operands: Value) -> Tie | bool:
    ties = (_has_zero(trace, x) for x in operands[:2] if _moves(trace, x) and is_visible(x))
    return next(filter(None, ties), False)


def _is_member(trace: Doubting, x: Array, values: Value, *options: Value) -> Tie | bool:
    members = np.isin(_constant(x), ignore_derivatives(values))
    return anywhere(members) and (not _moves(trace, x) or Tie(members, x, 0.0))


def _is_real(trace: Doubting, x: Array) -> Tie | bool:
    return x.dtype.kind == "c" and _equality(trace, x, np.real(_constant(x)))


def _extreme_is_tied(extreme: Function, trace: Doubting, x: Array, axis: Value = None, *options: Value) -> bool:
    x = _constant(x)
    return anywhere(np.count_nonzero(x == extreme(x, axis, keepdims=True), axis) > 1)


_largest_is_tied, _least_is_tied = (functools.partial(_extreme_is_tied, extreme) for extreme in (np.max, np.min))


def _closeness(test: Function, trace: Doubting, a: Array, b: Array, rtol: Value = 1e-5, *rest: Value) -> bool:
    return test(trace, a, b) and trace.note_threshold(float(np.max(rtol)))


def _has_zero(trace: Doubting, x: Array, *options: Value) -> Tie | bool:
    return _equality(trace, x, 0.0)


def _is_all_zero(trace: Doubting, x: Array, axis: Value = None, *options: Value) -> bool:
    return anywhere(np.all(_constant(x) == 0, axis=axis))


def _sign_of_second(trace: Doubting, a: Array, b: Array) -> Tie | bool:
    return _moves(trace, b) and _has_zero(trace, b)


def _condition(trace: Doubting, condition: Array, *branches: Value) -> Tie | bool:
    return _moves(trace, condition) and _has_zero(trace, condition)


def _conversion(trace: Doubting, x: Array, dtype: Value, *options: Value) -> Tie | bool:
    kind = np.dtype(dtype).kind
    return _kink(1, _is_whole, trace, x) if kind in "iu" else kind == "b" and _has_zero(trace, x)


def _divides(trace: Doubting, a: Array, b: Array) -> bool:
    return is_visible(b) and anywhere(_constant(a) % _constant(b) == 0)


def _search(trace: Doubting, table: Array, x: Value, side: str = "left", *options: Value) -> Tie | bool:
    return is_visible(x) and _kink(1 if side == "right" else -1, _is_member, trace, x, table)


def _angle_at_origin(trace: Doubting, y: Array, x: Array) -> bool:
    return is_visible(x) and anywhere((_constant(y) == 0) & (_constant(x) == 0))


def _sorts_ties(trace: Doubting, x: Array, *options: Value) -> Tie | bool:
    """Shared ties are right at first order. Their shares are not constant, which a higher order must know."""
    return (trace.is_outer and _has_repeats(trace, x, *options)) or _kink(0, _has_repeats, trace, x, *options)


def _partition_has_repeats(trace: Doubting, x: Array, kth: Value, *options: Value) -> bool:
    return _has_repeats(trace, x, *options)


def _has_repeats(trace: Doubting, x: Array, axis: int | None = -1, *options: Value) -> bool:
    if not shape_of(x):
        return False
    ordered = np.moveaxis(np.sort(_constant(x), axis), axis or 0, 0)
    return anywhere(ordered[1:] == ordered[:-1])


def _whole_equality(trace: Doubting, a: Array, b: Array, *options: Value) -> bool:
    comparable = is_visible(b) and (shape_of(a) == shape_of(b) or not shape_of(b))
    return comparable and a is not b and anywhere(np.all(_constant(a) == _constant(b)))


_SHARING: dict[Function, Function] = {
    **dict.fromkeys((np.absolute, np.fabs), _has_zero),
    **dict.fromkeys((np.maximum, np.minimum, np.fmax, np.fmin), _equality),
    **dict.fromkeys((np.max, np.nanmax), _largest_is_tied),
    **dict.fromkeys((np.min, np.nanmin), _least_is_tied),
    np.partition: _partition_has_repeats,
}
TESTS: dict[Function, Callable[..., Tie | bool]] = {
    **dict.fromkeys((np.equal, np.not_equal), _equality),
    **dict.fromkeys((np.array_equal, np.array_equiv), _whole_equality),
    np.isclose: functools.partial(_closeness, _equality),
    np.allclose: functools.partial(_closeness, _whole_equality),
    **{function: functools.partial(_kink, 0, test) for function, test in _SHARING.items()},
    **dict.fromkeys((np.argmax, np.nanargmax), functools.partial(_kink, 1, _largest_is_tied)),
    **dict.fromkeys((np.argmin, np.nanargmin), functools.partial(_kink, -1, _least_is_tied)),
    np.argsort: functools.partial(_kink, -1, _has_repeats),
    **dict.fromkeys((np.floor, np.trunc), functools.partial(_kink, 1, _is_whole)),
    np.ceil: functools.partial(_kink, -1, _is_whole),
    **dict.fromkeys((np.signbit, np.heaviside), _step),
    **dict.fromkeys((np.less, np.greater_equal), functools.partial(_order, True)),
    **dict.fromkeys((np.greater, np.less_equal), functools.partial(_order, False)),
    **dict.fromkeys((np.sign, np.logical_not, np.all, np.nonzero, np.flatnonzero, np.argwhere, np.angle), _has_zero),
    **dict.fromkeys((np.logical_and, np.logical_or, np.logical_xor), _has_zero_operand),
    **dict.fromkeys((np.isreal, np.iscomplex), _is_real),
    np.isin: _is_member,
    **dict.fromkeys((np.any, np.count_nonzero), _is_all_zero),
    np.isnan: _nan_test,
    **dict.fromkeys((np.isinf, np.isposinf, np.isneginf), _infinity_test),
    np.isfinite: lambda *args: _nan_test(*args) or _infinity_test(*args),
    np.copysign: _sign_of_second,
    np.where: _condition,
    np.astype: _conversion,
    np.searchsorted: _search,
    np.floor_divide: functools.partial(_kink, 1, _divides),
    np.arctan2: _angle_at_origin,
    np.sort: _sorts_ties,
    np.argpartition: functools.partial(_kink, -1, _partition_has_repeats),
}
"""For each function: whether a call of it on these arguments meets such a test."""
_ONE_SIDED = {np.less, np.less_equal, np.greater, np.greater_equal, np.signbit, np.argmax, np.argmin, np.searchsorted}
_ONE_SIDED |= {np.floor, np.ceil, np.trunc, np.floor_divide}


def look_for_tie(trace: Doubting, function: Function, args: Arguments) -> None:
    kinks, x = trace.kinks, args[0]
    if type(x) is TracedArray and type(x.primal) is np.ndarray and x.node is not None and function in _SHARING:
        kinks = trace.kinks = kinks or Kinks()
        if len(kinks.untested) == 1 and x.owner is trace and not trace.deferred:  # as in most programs
            return kinks.keep(trace, 0, _SHARING[function], args)
    if trace.doubt or not (_moves(trace, args[0]) or (len(args) > 1 and _moves(trace, args[1]))):
        return
    if trace.deferred and not looking.get() and deferred_kind(args[:2]):
        return
    if is_visible(args[0]) and (tie := TESTS[function](trace, *args)):
        if tie is True:
            trace.note_doubt()
        else:
            trace.note_tie(tie.entries, [x for x in (tie.a, tie.b) if _moves(trace, x)], tie.kinks)


def watched_for_ties(trace: Doubting, rule: Rule, args: Arguments) -> Arguments:
    """The arguments of a test, in a form in which deferred ones report a tie when they are computed."""
    moving, function = [x for x in args[:2] if _moves(trace, x)], rule.function
    if not (moving and rule.shipped and (kind := deferred_kind(args[:2]))) or looking.get():
        return args
    if function is np.copysign and _moves(trace, args[1]):
        return args[0], *kind.watched(np.sign, ignore_derivatives(args[1:]), False, None)
    if function is np.arctan2:
        (value, node), k = moving[0].held(), int(moving[0] is not args[0])
        (value,) = kind.watched(np.sign, (value,), False, None)
        return *args[:k], trace.wrap(value, node), *args[k + 1 :]
    if function in _SHARING:
        return kind.watched(function, args, False, 0)
    if type(rule) is not ConstantRule and not (function is np.sign and dtype_of(args[0]).kind == "f"):
        return args
    side: object = None
    if function in _ONE_SIDED and trace.direction != REVERSE:  # a deferred tangent can't tell `x > 0` from `-x > 0`
        side = object()
    elif function in _ONE_SIDED and not trace.is_length(moving[0]):
        sign, _ = trace.orientation(moving[0], moving[1] if moving[1:] else None)
        side = function.__name__, moving[0] is args[0], sign
    return kind.watched(function, ignore_derivatives(args), len(moving) > 1, side)
