"""Tests on traced values that hold at this point only, as `x == 0` does. The branch taken may not be the function's.

A tie in `x > 0` is no such test: each branch holds on one side, so its derivative is right or one-sided. That fails if
the tied value is a length or can't move for another reason, if `x < 0` is asked too, or if a branch uses `abs(x)`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.values.aliases import Arguments, Array, Function, Value
from ...core.values.arrays import shape_of
from ...tracing.traced import Traced
from .masks import anywhere, is_dense

if TYPE_CHECKING:
    from ..differentiation import Differentiation

_TINY = 1e-4
"""A comparison of 0 with a constant below this is meant as a test for 0."""


def _constant(x: Value) -> Array:
    return ignore_derivatives(x) if isinstance(x, Traced) else x


def _moves(trace: Differentiation, x: Value) -> bool:
    return isinstance(x, Traced) and x.owner is trace and x.node is not None


def _is_tie(trace: Differentiation, a: Array, b: Array, tied: Array) -> bool:
    """An entry is always equal to its own row's maximum, and a point is always at a distance of 0 from itself."""
    sizes = sorted(math.prod(shape_of(x)) for x in (a, b))
    if _moves(trace, a) and _moves(trace, b) and sizes[0] < sizes[1]:
        return anywhere(np.count_nonzero(tied) > sizes[0])
    shape = shape_of(tied)
    if len(shape) > 1 and shape[-1] == shape[-2] > 1 and sizes[0] == 1 and trace.is_length(a):
        tied = tied & ~np.eye(shape[-1], dtype=bool)
    return anywhere(tied)


def _equality(trace: Differentiation, a: Array, b: Array, *options: Value) -> bool:
    if a is b:
        return _nan_test(trace, a)
    return is_dense(b) and _is_tie(trace, a, b, _constant(a) == _constant(b))


def _nan_test(trace: Differentiation, x: Array, *options: Value) -> bool:
    if _moves(trace, x):
        trace.note_nan_test(x)
    return False


def _order(tie_goes_up: bool, trace: Differentiation, a: Array, b: Array) -> bool:
    if not _moves(trace, a):
        a, b, tie_goes_up = b, a, not tie_goes_up
    if not (_moves(trace, a) and is_dense(b)):
        return False
    if isinstance(b, (float, np.floating)) and 0 < abs(float(b)) <= _TINY:
        return _equality(trace, a, 0.0) and trace.note_threshold(abs(float(b)))
    before, trace.compared = trace.compared, (a.value, b.value if _moves(trace, b) else b, tie_goes_up)
    if before and before[2] is not tie_goes_up and _equality(trace, a, b) and _equality(trace, *before[:2]):
        return True
    if (kinked := trace.kinked) is not None and _equality(trace, a, b) and _has_zero(trace, kinked):
        return True
    moving = trace.moving(a)
    return moving is not True and _is_tie(trace, a, b, (_constant(a) == _constant(b)) & np.logical_not(moving))


def _kink_beside_order(trace: Differentiation, x: Array) -> bool:
    """`abs` takes the mean of its two slopes, which is right only while every other step does so too."""
    trace.kinked = x.value
    return bool(trace.compared) and _has_zero(trace, x)


def _closeness(test: Function, trace: Differentiation, a: Array, b: Array, rtol: Value = 1e-5, *rest: Value) -> bool:
    return test(trace, a, b) and trace.note_threshold(float(np.max(rtol)))


def _has_zero(trace: Differentiation, x: Array, *options: Value) -> bool:
    return _equality(trace, x, 0.0)


def _is_all_zero(trace: Differentiation, x: Array, axis: Value = None, *options: Value) -> bool:
    return anywhere(np.all(_constant(x) == 0, axis=axis))


def _sign_of_second(trace: Differentiation, a: Array, b: Array) -> bool:
    return _moves(trace, b) and _has_zero(trace, b)


def _condition(trace: Differentiation, condition: Array, *branches: Value) -> bool:
    return _moves(trace, condition) and _has_zero(trace, condition)


def _as_truth(trace: Differentiation, x: Array, dtype: Value, *options: Value) -> bool:
    return np.dtype(dtype).kind == "b" and _has_zero(trace, x)


def _angle_at_origin(trace: Differentiation, y: Array, x: Array) -> bool:
    return is_dense(x) and anywhere((_constant(y) == 0) & (_constant(x) == 0))


def _sorts_ties(trace: Differentiation, x: Array, axis: int | None = -1, *options: Value) -> bool:
    """Shared ties are right at first order. Their shares are not constant, which a higher order must know."""
    if not (shape_of(x) and trace.is_outer):
        return False
    ordered = np.moveaxis(np.sort(_constant(x), axis), axis or 0, 0)
    return anywhere(ordered[1:] == ordered[:-1])


def _whole_equality(trace: Differentiation, a: Array, b: Array, *options: Value) -> bool:
    comparable = is_dense(b) and (shape_of(a) == shape_of(b) or not shape_of(b))
    return comparable and a is not b and anywhere(np.all(_constant(a) == _constant(b)))


TESTS: dict[Function, Callable[..., bool]] = {
    **dict.fromkeys((np.equal, np.not_equal), _equality),
    np.array_equal: _whole_equality,
    np.isclose: functools.partial(_closeness, _equality),
    np.allclose: functools.partial(_closeness, _whole_equality),
    **dict.fromkeys((np.absolute, np.fabs), _kink_beside_order),
    **dict.fromkeys((np.less, np.greater_equal), functools.partial(_order, True)),
    **dict.fromkeys((np.greater, np.less_equal), functools.partial(_order, False)),
    **dict.fromkeys((np.sign, np.logical_not, np.all, np.nonzero, np.flatnonzero, np.angle), _has_zero),
    **dict.fromkeys((np.any, np.count_nonzero), _is_all_zero),
    **dict.fromkeys((np.isnan, np.isfinite), _nan_test),
    np.copysign: _sign_of_second,
    np.where: _condition,
    np.astype: _as_truth,
    np.arctan2: _angle_at_origin,
    np.sort: _sorts_ties,
}
"""For each function: whether a call of it on these arguments meets such a test."""


def look_for_tie(trace: Differentiation, function: Function, args: Arguments) -> None:
    moves = any(_moves(trace, x) for x in args[:2])
    if trace.doubt is None and moves and is_dense(args[0]) and TESTS[function](trace, *args):
        trace.note_doubt()
