"""Piecewise linear interpolation, and evenly spaced grids."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import ArrayLike, NoRuleError, as_array, composite_rule, ignore_derivatives
from .aliases import Array, DType
from .exact_value import constant_call, is_traced, with_value
from .rearranging import on_axis
from .shapes import converted


def slope_at_kink(left: Array, right: Array) -> Array:
    """Of all slopes from `left` to `right`, the one nearest to 0: the subgradient of least norm."""
    if left.dtype.kind == "c":
        return slope_at_kink(left.real, right.real) + 1j * slope_at_kink(left.imag, right.imag)
    a, b = ignore_derivatives((left, right))  # flat data is no singular point of what is chosen
    return np.where(np.sign(a) * np.sign(b) < 0, 0, np.where(np.abs(a) < np.abs(b), left, right))


def _require_increasing(xp: Array) -> bool:
    if np.any(xp[1:] < xp[:-1]):
        raise NoRuleError("np.interp has no derivative unless xp is increasing. Sort xp, and fp with it.")
    return True


def _at(table: Array, index: Array) -> Array:
    """`table[index]` for two vectors. A plain table can't be indexed by what `vmap` or `compile` traces."""
    return table[index] if type(index) is np.ndarray else np.take_along_axis(table, index, 0)


def _locate(x: Array, xp: Array) -> tuple[Array, Array]:
    """For each `x`, the last knot at or before it (else the first knot), and the index of its slope.

    The table of slopes lists the `len(xp) + 1` segments, the two outer ones included, and then the knots.
    """
    constant_call(_require_increasing, xp)
    segment = np.searchsorted(xp, x, side="right")
    knot = np.maximum(segment - 1, 0)
    return knot, np.where(x == _at(xp, knot), len(xp) + 1 + knot, segment)


def _within_one_period(x: Array, xp: Array, fp: Array, period: Any) -> tuple[Array, Array, Array]:
    """The same problem within one period, with one more knot at each end."""
    x, xp = x % period, xp % period
    order = np.argsort(xp)
    around = np.concatenate([order[-1:], order, order[:1]])
    laps = np.concatenate([[-1.0], np.zeros(len(order)), [1.0]])
    return x, xp[around] + laps * period, fp[around]


@composite_rule(np.interp, ArrayLike, ArrayLike, ArrayLike)
def interp(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None) -> Array:
    value = constant_call(np.interp, x, xp, fp, left, right, period)
    x, xp, fp = (converted(a, np.result_type(a, np.float64)) for a in (x, xp, fp))
    x = np.ravel(x)
    if period is not None:
        x, xp, fp = _within_one_period(x, xp, fp, abs(period))
        left = right = None
    knot, place = _locate(*ignore_derivatives((x, xp)))
    with np.errstate(all="ignore"):
        inner, flat = np.diff(fp) / np.diff(xp), np.zeros(1)
        # Where `left` or `right` makes a jump, the end knot has a slope on its inner side only.
        before = np.concatenate([flat if left is None or not inner.size else inner[:1], inner])
        after = np.concatenate([inner, flat if right is None or not inner.size else inner[-1:]])
        slopes = np.concatenate([flat, inner, flat, slope_at_kink(before, after)])  # of the segments, then at the knots
        offset = x - _at(xp, knot)
        y = _at(fp, knot) + _at(slopes, place) * offset
        np.abs(offset)  # a kink at each knot that the engine can see, since the table of slopes hides its own
    if left is not None:
        y = np.where(x < xp[0], left, y)
    if right is not None:
        y = np.where(x > xp[-1], right, y)
    return with_value(y, value)


def _blend(start: Array, stop: Array, num: int, endpoint: bool, axis: int) -> Array:
    """`num` evenly spaced weighted means of `start` and `stop`."""
    t = on_axis(np.arange(num) / max(num - 1 if endpoint else num, 1), 0, 1 + max(np.ndim(start), np.ndim(stop)))
    y = (1 - t) * start + t * stop
    return np.moveaxis(y, 0, axis) if axis else y


@composite_rule(np.linspace, ArrayLike, ArrayLike)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
    device: Any = None,
) -> Any:
    value, step = constant_call(np.linspace, start, stop, num, endpoint, True, dtype, axis, device=device)
    with np.errstate(all="ignore"):
        y = with_value(_blend(start, stop, num, endpoint, axis), value)
    if not retstep:
        return y
    steps = num - 1 if endpoint else num
    return y, with_value((stop - start) / steps, step) if steps > 0 else step


@composite_rule(np.logspace, ArrayLike, ArrayLike)
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    base = as_array(base)
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(start, stop, base)
        base = np.expand_dims(base, axis)
    y = np.power(base, np.linspace(start, stop, num, endpoint, axis=axis))
    return y if dtype is None else y.astype(dtype)


def _log_ratio(x: Array) -> Array:
    """log(x / x0), where x0 is the value of `x`. It is 0, and has the derivatives of log(x) with no branch cut."""
    return np.log(x / ignore_derivatives(x)) if is_traced(x) else np.zeros(np.shape(x))


@composite_rule(np.geomspace, ArrayLike, ArrayLike)
def geomspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, dtype: DType = None, axis: int = 0
) -> Array:
    value = constant_call(np.geomspace, start, stop, num, endpoint, dtype, axis)
    return with_value(value * np.exp(_blend(_log_ratio(start), _log_ratio(stop), num, endpoint, axis)), value)
