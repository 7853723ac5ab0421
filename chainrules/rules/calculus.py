"""Differences, numerical gradients and the trapezoidal rule."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import ArrayLike, as_array, composite_rule
from .aliases import Array, Axis
from .exact_value import constant_call, with_value
from .indexing import along
from .rearranging import on_axis


def _neighbours(a: Array, axis: int) -> tuple[Array, Array]:
    """All entries along `axis` but the last, and all but the first."""
    axis = normalize_axis_index(axis, getattr(a, "ndim", 0))
    return (a[along(axis, slice(-1))], a[along(axis, slice(1, None))]) if axis else (a[:-1], a[1:])


def _border(values: Array, shape: tuple[int, ...], axis: int) -> list[Array]:
    """The `prepend` or `append` of `np.diff`, as a list of no arrays or one."""
    if values is None:
        return []
    values = as_array(values)
    return [values if np.ndim(values) else np.broadcast_to(values, (*shape[:axis], 1, *shape[axis + 1 :]))]


@composite_rule(np.diff, ArrayLike, view=True)  # with n=0 it returns its argument
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 0:
        raise ValueError(f"np.diff takes an order n of at least 0, not {n}.")
    if n and (prepend is not None or append is not None):
        axis = normalize_axis_index(axis, np.ndim(a))
        a = np.concatenate([*_border(prepend, a.shape, axis), a, *_border(append, a.shape, axis)], axis=axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later - earlier
    return a


@composite_rule(np.ediff1d, ArrayLike)
def ediff1d(ary: Array, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = np.diff(np.ravel(ary))
    if to_begin is None and to_end is None:
        return steps
    parts = [np.ravel(as_array(part)) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=steps.dtype, casting="same_kind")


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """`np.gradient` along axis 0. An inner entry gets the slope of the parabola through it and its neighbours."""
    if np.ndim(spacing) == 0:
        inner = (f[2:] - f[:-2]) / (2 * spacing)
        first, last = (f[1:2] - f[:1]) / spacing, (f[-1:] - f[-2:-1]) / spacing
    else:
        widths = on_axis(np.diff(spacing * 1.0), 0, f.ndim)
        chords = np.diff(f, axis=0) / widths
        inner = (widths[1:] * chords[:-1] + widths[:-1] * chords[1:]) / (widths[:-1] + widths[1:])
        first, last = chords[:1], chords[-1:]
    if edge_order != 1:  # the slope of a parabola's chord is the mean of the slopes at the chord's ends
        first, last = 2 * first - inner[:1], 2 * last - inner[-1:]
    return np.concatenate([first, inner, last])


@composite_rule(np.gradient, ArrayLike)
def gradient(f: Array, *varargs: Any, axis: Axis = None, edge_order: int = 1) -> Any:
    spacings = [as_array(spacing) for spacing in varargs] or [1.0]
    values = constant_call(np.gradient, f, *spacings[: len(varargs)], axis=axis, edge_order=edge_order)
    axes = range(np.ndim(f)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    f = f if np.result_type(f).kind in "fc" else f * 1.0
    with np.errstate(all="ignore"):
        slopes = [
            np.swapaxes(_slopes(np.swapaxes(f, 0, i), spacing, edge_order), 0, i)
            for i, spacing in zip(axes, spacings * len(axes))
        ]
    return with_value(slopes[0], values) if len(axes) == 1 else tuple(map(with_value, slopes, values))


@composite_rule(np.trapezoid, ArrayLike)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    earlier, later = _neighbours(y, axis)
    if x is None:
        widths = as_array(dx)
    elif np.ndim(x := as_array(x)) == 1:
        widths = on_axis(np.diff(x), axis, y.ndim)
    else:
        widths = np.diff(x, axis=axis)
    return np.sum(widths * (later + earlier) / 2.0, axis=axis)
