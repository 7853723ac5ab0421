"""Quadratures of sampled values, differentiable in the samples and in their positions."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.integrate

from ... import as_array
from .._mirrors import Array, mirrored


def _samples_and_steps(y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Array]:
    """The samples and the steps between them, both along the last axis."""
    y = np.moveaxis(as_array(y), axis, -1)
    if not y.shape[-1]:
        raise ValueError("a quadrature needs at least one sample.")
    if x is None:
        steps = as_array(dx) * np.ones((), np.result_type(y.dtype, 1.0))
        steps = np.moveaxis(steps, axis, -1) if steps.ndim == y.ndim else steps
        return y, np.broadcast_to(steps, np.broadcast_shapes(steps.shape, (y.shape[-1] - 1,)))
    x = as_array(x)
    if np.ndim(x) not in (1, y.ndim) or x.shape[axis if x.ndim > 1 else 0] != y.shape[-1]:
        raise ValueError(f"x must be a vector or have the rank of y, with {y.shape[-1]} entries along the axis.")
    return y, np.diff(np.moveaxis(x, axis, -1) if x.ndim > 1 else x)


def _over(a: Array, b: Array) -> Array:
    """a / b, and like SciPy 0 where two positions coincide."""
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def _first_interval(y0: Array, y1: Array, y2: Array, h0: Array, h1: Array) -> Array:
    """The integral over the first of two steps, of the parabola through three samples."""
    middle = _over(h0 * h0 + 3 * h0 * h1, 6 * h1)
    return _over(2 * h0 * h0 + 3 * h0 * h1, 6 * (h0 + h1)) * y0 + middle * y1 - _over(h0**3, 6 * h1 * (h0 + h1)) * y2


def _trapezia(y: Array, h: Array) -> Array:
    return h * (y[..., 1:] + y[..., :-1]) / 2


@mirrored(scipy.integrate.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Any = 1.0, axis: int = -1) -> Array:
    return np.trapezoid(as_array(y), x if x is None else as_array(x), dx, axis)


@mirrored(scipy.integrate.cumulative_trapezoid)
def cumulative_trapezoid(y: Array, x: Array = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Array:
    if initial is not None and initial != 0:
        raise ValueError("initial must be None or 0.")
    totals = np.cumsum(_trapezia(*_samples_and_steps(y, x, dx, axis)), axis=-1)
    if initial is not None:
        totals = np.concatenate([np.zeros((*totals.shape[:-1], 1), totals.dtype), totals], axis=-1)
    return np.moveaxis(totals, -1, axis)


@mirrored(scipy.integrate.simpson)
def simpson(y: Array, x: Array = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    y, h = _samples_and_steps(y, x, dx, axis)
    count = y.shape[-1]
    if count < 3:
        return np.sum(_trapezia(y, h), axis=-1)
    end = count - 1 - (count - 1) % 2
    h0, h1 = h[..., 0:end:2], h[..., 1:end:2]
    ratio = _over(h0, h1)
    middle = y[..., 1:end:2] * (h0 + h1) * _over(h0 + h1, h0 * h1)
    panels = (h0 + h1) / 6 * (y[..., 0:end:2] * (2 - _over(1, ratio)) + middle + y[..., 2 : end + 1 : 2] * (2 - ratio))
    total = np.sum(panels, axis=-1)
    return total if count % 2 else total + _first_interval(y[..., -1], y[..., -2], y[..., -3], h[..., -1], h[..., -2])


@mirrored(scipy.integrate.cumulative_simpson)
def cumulative_simpson(y: Array, *, x: Array = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Array:
    y, h = _samples_and_steps(y, x, dx, axis)
    count = y.shape[-1]
    if count < 3:
        parts = _trapezia(y, h)
    elif x is not None and np.any(h <= 0):
        raise ValueError("x must be strictly increasing.")
    else:
        # Steps go in pairs that share a parabola; an odd one at the end uses the last three samples.
        step = np.arange(count - 1)
        way = np.where((step % 2 == 0) & (step < count - 2), 1, -1)
        start = step + (way < 0)
        parts = _first_interval(y[..., start], y[..., start + way], y[..., start + 2 * way], h, h[..., step + way])
    totals = np.cumsum(parts, axis=-1)
    if initial is not None:
        first = as_array(initial)
        first = np.moveaxis(first, axis, -1) if np.ndim(first) else first
        first = first + np.zeros((*totals.shape[:-1], 1), totals.dtype)
        totals = np.concatenate([first, totals + first], axis=-1)
    return np.moveaxis(totals, -1, axis)


@mirrored(scipy.integrate.romb)
def romb(y: Array, dx: Any = 1.0, axis: int = -1) -> Array:
    y = np.moveaxis(as_array(y), axis, -1)
    steps = y.shape[-1] - 1
    if steps < 1 or steps & (steps - 1):
        raise ValueError(f"Romberg's method needs one more sample than a power of 2, not {steps + 1}.")
    levels = steps.bit_length()
    row = [np.trapezoid(y[..., :: 2**k], dx=float(2**k)) for k in reversed(range(levels))]
    for k in range(1, levels):
        row = [fine + (fine - coarse) / (4**k - 1) for coarse, fine in zip(row, row[1:])]  # noqa: RUF007
    return row[0] * as_array(dx)
