"""The backward steps of elementwise calls on real arrays: `dy * partial`, summed to the operand's shape.

On small arrays the time goes into Python. On large ones it goes into allocating and into passes over memory, so the
product is formed in a temporary that exists already, or not at all.
Whatever is unusual (a NaN, another dtype, a traced cotangent) is left to the rule's general way.

A step is `(function, node, plan, values, i, shape_a, j, shape_b)`:

    values            `(y, a, b)`, or `(y, a)`, with None for each that no partial reads
    i, j              the nodes of `a` and `b`; None for a constant
    shape_a, shape_b  the shape of an operand that was broadcast; None if it has the shape of `y`

A `formula` computes a partial from the `values`. It is None if the partial is always 1.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.authoring.strong_zero import has_nan
from ...core.unbroadcasting import sum_to
from ...core.values.arrays import Spec, dtype_of, shape_of
from ...tracing.traced_array import unrepeated
from ..elementwise_plan import Elementwise
from ..steps import pull_operand

if TYPE_CHECKING:
    from ..backward import BackwardPass

LARGE = 4096
ndarray = np.ndarray
_NUMBERS = frozenset({np.float64, np.float32, float, int})
# A partial that is one number in this range is neither 0 nor infinite, even in float32, so it needs no strong zeros.
_LEAST, _MOST = 1e-37, 1e38


def single_step(back: BackwardPass, step: Any, dy: Any) -> None:
    """`small_step` when only operand `k` has a derivative, and it was not broadcast."""
    _, _, plan, values, k, formula, node = step
    dx = _small(formula, values, None, dy)
    if dx is None:
        _general(back, plan, values, k, node, None, dy)
    else:
        have = back.cotangents[node]
        back.cotangents[node] = dx if have is None else have + dx


def small_step(back: BackwardPass, step: Any, dy: Any) -> None:
    """The step for fewer than `LARGE` entries. Its two halves are written out, as a loop or a call would cost more."""
    _, _, plan, values, i, shape_a, j, shape_b = step
    cotangents = back.cotangents
    if i is not None:
        dx = dy if plan.first is None and shape_a is None else _small(plan.first, values, shape_a, dy)
        if dx is None:
            _general(back, plan, values, 0, i, shape_a, dy)
        else:
            cotangents[i] = dx if cotangents[i] is None else cotangents[i] + dx
    if j is not None:
        dx = dy if plan.second is None and shape_b is None else _small(plan.second, values, shape_b, dy)
        if dx is None:
            _general(back, plan, values, 1, j, shape_b, dy)
        else:
            cotangents[j] = dx if cotangents[j] is None else cotangents[j] + dx


def _small(formula: Any, values: Any, shape: Any, dy: Any) -> Any:
    """`dy` times the partial, summed to `shape`; None in an unusual case."""
    if type(dy) is not ndarray:
        return None
    if formula is None:
        return dy if shape is None else sum_to(dy, shape)
    try:
        partial = formula(*values)
        if type(partial) is not ndarray:
            if type(partial) not in _NUMBERS or not _LEAST < abs(partial) < _MOST:
                return None
            return (dy if shape is None else sum_to(dy, shape)) * float(partial)
    except (ArithmeticError, AttributeError):  # Python's numbers, which the general way converts
        return None
    if shape is None:
        dx = dy * partial
    elif not shape and dy.ndim == 1 and partial.shape == dy.shape:
        dx = dy.dot(partial)
    else:
        dx = sum_to(dy * partial, shape)
    if dx.dtype is not dy.dtype:
        return None
    if dx.ndim == 1:  # `has_nan`, written out
        return dx if (square := dx.dot(dx)) == square else None
    return None if has_nan(dx) else dx


def _general(back: BackwardPass, plan: Elementwise, values: Any, k: int, node: int, shape: Any, dy: Any) -> None:
    like = Spec(shape_of(dy) if shape is None else shape, dtype_of(dy))
    back.receive(node, pull_operand(plan.rule, k, dy, values[0], values[1:], like))


def large_step(back: BackwardPass, step: Any, dy: Any) -> None:
    _, n, plan, values, i, shape_a, j, shape_b = step
    spare = n in back.owned and (i is None or j is None)  # nothing else needs dy, so it may be overwritten
    for k, formula, node, shape in ((0, plan.first, i, shape_a), (1, plan.second, j, shape_b)):
        if node is not None and not (
            type(dy) is ndarray and _add_product(back, formula, values, node, shape, dy, spare)
        ):
            _general(back, plan, values, k, node, shape, dy)


def _add_product(back: BackwardPass, formula: Any, values: Any, node: int, shape: Any, dy: Any, spare: bool) -> bool:
    """Add `dy` times the partial to the cotangent of `node`. In an unusual case, do nothing and return False."""
    try:
        partial = 1 if formula is None else formula(*values)
    except (ArithmeticError, AttributeError):
        return False
    if type(partial) is ndarray:
        if partial.dtype is not dy.dtype and not np.can_cast(partial.dtype, dy.dtype):
            return False
        on_tape = partial is values[0] or partial is values[1] or partial is values[-1]  # as the slope of exp is y
        dx = _times_array(dy, partial, shape, not on_tape and partial.base is None and partial.dtype is dy.dtype)
        if dx is None:
            return False
        if on_tape and dx is partial:
            back.add(node, dx, fresh=False)
            return True
    elif type(partial) not in _NUMBERS or not _LEAST < abs(partial) < _MOST:
        return False
    elif shape is not None:
        dx = sum_to(dy, shape)
        dx = dx if partial == 1 else dx * float(partial)
    elif partial == 1:
        back.add(node, dy, fresh=spare)
        return True
    elif partial == -1 and node in back.owned and type(back.cotangents[node]) is ndarray:
        back.cotangents[node] -= dy
        return True
    elif 0 in dy.strides:  # a sum's cotangent is a broadcast, and can stay one
        dx = np.broadcast_to(unrepeated(dy) * float(partial), dy.shape)
    else:
        dx = np.multiply(dy, float(partial), out=dy if spare else None)
    back.add(node, dx, fresh=dx.base is None)
    return True


def _times_array(dy: Any, partial: Any, shape: Any, temporary: bool) -> Any:
    """The product, summed to `shape`; None if it needs strong zeros. A `temporary` partial may be overwritten."""
    if partial.shape != dy.shape:
        dx = dy * partial
    elif not any(dy.strides) and 0 < abs(factor := dy.item(0)) < math.inf:  # the cotangent of a total is one number
        if factor != 1 or partial.dtype is not dy.dtype:
            partial = np.multiply(partial, dy.dtype.type(factor), partial if temporary else None)
        return partial if shape is None else sum_to(partial, shape)
    elif shape == () and dy.flags.c_contiguous and partial.flags.c_contiguous:
        dx, shape = np.vdot(dy, partial), None
    else:
        dx = np.multiply(dy, partial, out=partial if temporary else None)
    if shape is not None:
        dx = sum_to(dx, shape)
    return None if has_nan(dx) else dx
