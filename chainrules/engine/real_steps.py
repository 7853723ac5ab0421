"""The backward steps that the short ways record, for plain real values.

An elementwise step is `dy * partial`, summed to shape. On large arrays the time goes into allocating and into passes
over memory, so the product is formed in a temporary that exists already, or not at all.
Whatever is unusual (a NaN, another dtype) is left to the rule's general way.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Spec, dtype_of
from ..core.projection import sum_to
from ..core.rule import LeftOut
from ..core.rule_results import project_input
from ..core.strong_zero import has_nan
from ..core.thunks import unthunk
from .steps import linear, pull_operand
from .traced_array import unrepeated

if TYPE_CHECKING:
    from .backward import BackwardPass

ndarray = np.ndarray
_NUMBERS = frozenset({np.float64, np.float32, float, int})
_LARGE = 4096


def real_entry(back: BackwardPass, step: Any, dy: Any) -> None:
    """One entry was read. Once its array's cotangent is a buffer of our own, the entry's goes straight back there."""
    buffer = back.cotangents[step[5]]
    if type(dy) is np.float64 and type(buffer) is ndarray and step[5] in back.owned:
        buffer[step[4]] += dy
    else:
        linear(back, step, dy)


def real_formula(back: BackwardPass, step: Any, dy: Any) -> None:
    """A shipped pullback, whose result needs no checking beyond its shapes and dtypes."""
    _, _, match, pullback, wanted = step
    entries, places = pullback(dy), match.layout.places
    for index, _, link, like in wanted:
        place = places[index]
        dx = unthunk(entries[place + 1]) if type(place) is int and place + 1 < len(entries) else LeftOut(match, index)
        if type(dx) is ndarray and dx.shape == like.shape and dx.dtype is like.dtype:
            back.add(link, dx)
        else:
            back.receive(link, project_input(match, index, like, dx))


def real_elementwise(back: BackwardPass, step: Any, dy: Any) -> None:
    _, n, rule, y, operands, i, j, shape_a, shape_b = step
    spare = n in back.owned
    if i is not None:
        _operand(back, rule, 0, i, dy, y, operands, shape_a, spare and j is None)
    if j is not None:
        _operand(back, rule, 1, j, dy, y, operands, shape_b, spare and i is None)


def _operand(
    back: BackwardPass, rule: Any, k: int, link: int, dy: Any, y: Any, operands: Any, shape: Any, spare: bool
) -> None:
    """Hand operand `k` its cotangent. If `dy` is `spare`, nothing else needs it."""
    formula = rule.partials[k]
    if formula is None:
        return
    try:
        partial = formula(y, *operands) if type(dy) is ndarray else None
    except (ArithmeticError, AttributeError):  # Python's numbers, which the general way converts
        partial = None
    dx = None
    if type(partial) in _NUMBERS:
        if partial and partial - partial == 0:
            if partial == 1 and dy.shape == shape:
                return back.add(link, dy, spare)
            if partial == -1 and dy.shape == shape and link in back.owned and type(back.cotangents[link]) is ndarray:
                back.cotangents[link] -= dy
                return None
            dx = _times_number(dy, partial, shape, spare)
    elif type(partial) is ndarray and (partial.dtype is dy.dtype or partial.dtype.kind == "b"):
        if dy.size < _LARGE:
            dx = dy * partial
        else:
            temporary = partial.base is None and partial is not y and all(partial is not x for x in operands)
            temporary = temporary and partial.dtype is dy.dtype
            if partial.shape == dy.shape and not any(dy.strides) and 0 < abs(factor := dy.flat[0]) < np.inf:
                # The cotangent of a total is one number, and this one needs no strong zero.
                if factor != 1 or not temporary:
                    partial = np.multiply(partial, factor, out=partial if temporary else None)
                dx = sum_to(partial, shape)
                return back.add(link, dx, dx.base is None)
            dx = _times_array(dy, partial, shape, temporary)
        if dx.shape != shape:
            dx = sum_to(dx, shape)
        if has_nan(dx):
            dx = None
    if dx is not None and dx.dtype is dy.dtype:
        back.add(link, dx, dx.base is None)
    else:
        back.receive(link, pull_operand(rule, k, dy, y, operands, Spec(shape, dtype_of(dy))))


def _times_number(dy: Any, factor: Any, shape: Any, spare: bool) -> Any:
    if dy.shape != shape:
        total = sum_to(dy, shape)
        return total if factor == 1 else total * factor
    if dy.size < _LARGE:
        return dy * factor
    if 0 in dy.strides:  # a sum's cotangent is a broadcast, and can stay one
        return np.broadcast_to(unrepeated(dy) * factor, shape)
    return np.multiply(dy, factor, out=dy if spare else None)


def _times_array(dy: Any, partial: Any, shape: Any, temporary: bool) -> Any:
    if partial.shape != dy.shape:
        return dy * partial
    if not shape and dy.flags.c_contiguous and partial.flags.c_contiguous:
        return np.vdot(dy, partial)
    return np.multiply(dy, partial, out=partial if temporary else None)
