"""`np.pad`. Axis by axis, a mode makes the two margins, and they are joined to the array."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import ArrayLike, as_array, composite_rule, strong_multiply
from .aliases import Array
from .indexing import along, scatter
from .rearranging import on_axis
from .shapes import converted, ordered_like

# A margin is a function of (x, axis, side, widths, setting), where side 0 is before and side 1 is after.
# Its result broadcasts to the margin's shape.
Margin = Callable[[Any, int, int, Any, Any], Any]


def _edge(x: Array, axis: int, side: int, length: int = 1) -> Array:
    """The first (side 0) or the last (side 1) `length` entries along an axis."""
    return x[along(axis, slice(max(x.shape[axis] - length, 0), None) if side else slice(length))]


def _factor(vector: Array, x: Array, axis: int) -> Array:
    """A vector in the precision of `x`, shaped to multiply it along one axis."""
    return on_axis(vector.astype(np.finfo(x.dtype).dtype), axis, x.ndim)


def constant_margin(x: Array, axis: int, side: int, widths: Any, value: Array) -> Array:
    return converted(value, x.dtype)


def ramp_margin(x: Array, axis: int, side: int, widths: Any, end: Any) -> Array:
    steps = np.arange(widths[side])[:: -1 if side else 1]
    return converted(_factor(steps, x, axis) * ((_edge(x, axis, side) - end) / widths[side]) + end, x.dtype)


def statistic_margin(statistic: Any, x: Array, axis: int, side: int, widths: Any, length: Any) -> Array:
    if length is not None and length < 0:
        raise ValueError("stat_length can't be negative.")
    return statistic(x if length is None else _edge(x, axis, side, round(length)), axis=axis, keepdims=True)


def copied_margin(mode: Any, x: Array, axis: int, side: int, widths: Any, reflect_type: str | None) -> Array:
    """NumPy pads the positions along the axis, which shows where each entry of the margin comes from."""

    def padded(vector: Array, **options: Any) -> Array:
        return _edge(np.pad(vector, widths, mode, **options), 0, side, widths[side])

    places = np.arange(x.shape[axis])
    copies = np.take(x, padded(places), axis)
    if reflect_type != "odd" or len(places) == 1:
        return copies

    # Each odd reflection is 2 * edge - entry, so the result is a signed inner entry plus multiples of the two edges.
    def term(part: Any, entries: Array) -> Array:
        return strong_multiply(_factor(padded(part.astype(int), reflect_type="odd"), x, axis), entries)

    first, last = places == 0, places == places[-1]
    return term(first, _edge(x, axis, 0)) + term(last, _edge(x, axis, 1)) + term(~(first | last), copies)


# For each mode: its margin, and the name and default of its keyword.
MODES: dict[str, tuple[Margin, str | None, Any]] = {
    "constant": (constant_margin, "constant_values", 0),
    "empty": (constant_margin, None, 0),
    "edge": (lambda x, axis, side, widths, setting: _edge(x, axis, side), None, None),
    "linear_ramp": (ramp_margin, "end_values", 0),
    "maximum": (functools.partial(statistic_margin, np.max), "stat_length", None),
    "minimum": (functools.partial(statistic_margin, np.min), "stat_length", None),
    "mean": (functools.partial(statistic_margin, np.mean), "stat_length", None),
    "median": (functools.partial(statistic_margin, np.median), "stat_length", None),
    "reflect": (functools.partial(copied_margin, "reflect"), "reflect_type", "even"),
    "symmetric": (functools.partial(copied_margin, "symmetric"), "reflect_type", "even"),
    "wrap": (functools.partial(copied_margin, "wrap"), None, None),
}


def _pairs(setting: Any, ndim: int) -> Any:
    """A (before, after) pair for each axis, from one value, one pair, or a pair for each."""
    if setting is None or isinstance(setting, str) or not np.ndim(setting := as_array(setting)):
        return [(setting, setting)] * ndim
    return np.broadcast_to(setting, (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if type(pad_width) is int and pad_width >= 0:  # the common call, without the cost of broadcasting
        return [[pad_width, pad_width]] * ndim
    if isinstance(pad_width, dict):
        table = np.zeros((ndim, 2), int)
        for axis, width in pad_width.items():
            np.copyto(table[axis], width)
    else:
        table = np.broadcast_to(pad_width, (ndim, 2))
    if table.dtype.kind != "i":
        raise TypeError(f"pad_width must hold integers, not {table.dtype}.")
    widths = table.tolist()
    if any(min(pair) < 0 for pair in widths):
        raise ValueError("pad_width can't be negative.")
    return widths


def _padded_with_zeros(x: Array, widths: list[list[int]]) -> Array:
    lengths = getattr(x, "shape", ())
    shape = tuple(before + n + after for n, (before, after) in zip(lengths, widths))
    return scatter(x, shape, tuple(slice(before, before + n) for n, (before, _) in zip(lengths, widths)))


def _padded_by_function(x: Array, widths: list[list[int]], function: Any, kwargs: Any) -> Array:
    """The caller's function writes the margins of each vector."""
    padded = _padded_with_zeros(x, widths)
    for axis, pair in enumerate(widths):
        vectors = np.moveaxis(padded, axis, -1)
        for index in np.ndindex(vectors.shape[:-1]):
            function(vectors[(*index, ...)], tuple(pair), axis, kwargs)
    return padded


@composite_rule(np.pad, ArrayLike)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    padded = _padded(array, pad_width, mode, kwargs)
    return ordered_like(padded, array) if np.ndim(padded) else np.copy(padded)


def _padded(array: Array, pad_width: Any, mode: Any, kwargs: dict[str, Any]) -> Array:
    widths = _widths(pad_width, getattr(array, "ndim", 0))
    if callable(mode):
        return _padded_by_function(array, widths, mode, kwargs)
    if mode not in MODES:
        raise ValueError(f"np.pad has no mode {mode!r}. Use a function, or one of {', '.join(MODES)}.")
    margin, keyword, default = MODES[mode]
    if kwargs.keys() - {keyword}:
        raise ValueError(f"np.pad in mode {mode!r} doesn't take {', '.join(sorted(kwargs.keys() - {keyword}))}.")
    setting = kwargs.get(keyword, default)  # type: ignore[arg-type]
    if margin is constant_margin and type(setting) is int and setting == 0:
        return _padded_with_zeros(array, widths)
    if margin is not constant_margin and 0 in np.shape(array):
        if any(not n and any(pair) for n, pair in zip(array.shape, widths)):
            raise ValueError(f"np.pad in mode {mode!r} can't extend an empty axis.")
        return _padded_with_zeros(array, widths)

    for axis, (pair, settings) in enumerate(zip(widths, _pairs(setting, len(widths)))):
        parts = [array]
        for side, width in enumerate(pair):
            if width:
                shape = (*array.shape[:axis], width, *array.shape[axis + 1 :])
                parts.insert(2 * side, np.broadcast_to(margin(array, axis, side, pair, settings[side]), shape))
        array = np.concatenate(parts, axis) if any(pair) else array
    return array
