"""Recursive filters. The adjoint of a filter is the same filter, conjugated and run backwards in time."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from ... import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    as_array,
    frule,
    ignore_derivatives,
    linear_rule,
    rrule,
)
from .._arrays import resized
from .._convolving import reversed_conjugate, strong_convolution
from .._mirrors import Array, Function, mirrored, opaque


@opaque
def filtered(b: Array, a: Array, x: Array) -> Array:
    """The y in a * y = b * x, where * is convolution along the last axis, from rest."""
    if len(a) == 1:  # SciPy would loop over the other axes in Python
        return _delayed_sum(b / a[0], x)
    return scipy.signal.lfilter(b, a, x)


def _delayed_sum(taps: Array, x: Array) -> Array:
    """taps * x, cut to the length of x."""
    if not x.size:
        return taps[0] * x
    if x.ndim == 1:
        return strong_convolution(x, taps, "full", "direct", (0,))[: len(x)]
    size = x.shape[-1]
    rows = _to_length(x, size + len(taps) - 1)  # the zeros keep the rows apart
    return np.reshape(_delayed_sum(taps, np.ravel(rows)), rows.shape)[..., :size]


def _lagged_products(g: Array, x: Array, count: int) -> Array:
    """The sums of g[n] conj(x[n - lag]), for each lag below `count`."""
    if not x.size:
        return np.zeros(count, g.dtype)
    g, x = (np.ravel(_to_length(v, v.shape[-1] + count - 1)) for v in (g, x))
    return strong_convolution(g, reversed_conjugate(x[: len(x) - count + 1]), "valid", "direct", (0,))


@frule.register(filtered, ArrayLike, ArrayLike, ArrayLike)
def lfilter_frule(tangents: Any, f: Function, b: Array, a: Array, x: Array) -> tuple[Array, Array]:
    """a * dy = db * x + b * dx - da * y"""
    _, db, da, dx = tangents
    y = f(b, a, x)
    pairs = [pair for pair in ((db, x), (b, dx), (-da, y)) if not any(isinstance(v, AbstractZero) for v in pair)]
    return y, f(np.ones(1, a.dtype), a, sum(_delayed_sum(*pair) for pair in pairs))


@rrule.register(filtered, ArrayLike, ArrayLike, ArrayLike)
def lfilter_rrule(f: Function, b: Array, a: Array, x: Array) -> tuple[Array, Pullback]:
    y = f(b, a, x)

    def lfilter_pullback(dy: Array) -> tuple[Any, ...]:
        backwards = f(np.ones(1, a.dtype), np.conj(a), dy[..., ::-1])
        g = backwards[..., ::-1]
        db, da = Thunk(lambda: _lagged_products(g, x, len(b))), Thunk(lambda: -_lagged_products(g, y, len(a)))
        return NoTangent(), db, da, Thunk(lambda: _delayed_sum(np.conj(b), backwards)[..., ::-1])

    return y, lfilter_pullback


def _in_one_type(*given: Any) -> list[Array]:
    arrays = [np.atleast_1d(as_array(x)) for x in given]
    dtype = np.result_type(*(x.dtype for x in arrays))
    return [x.astype(dtype if dtype.kind in "fc" else float, copy=False) for x in arrays]


def _require_filter(b: Array, a: Array) -> None:
    if b.ndim != 1 or a.ndim != 1 or not a.size or not b.size or a[0] == 0:
        raise ValueError("a filter's b and a must be vectors that are not empty, and a[0] must not be 0.")


def _normalised(b: Array, a: Array) -> tuple[Array, Array]:
    """The coefficients, padded to one length and divided by a[0]."""
    _require_filter(b, a)
    size = max(len(a), len(b))
    return _to_length(b, size) / a[0], _to_length(a, size) / a[0]


def _to_length(x: Array, size: int) -> Array:
    return resized(x, (*x.shape[:-1], size))


@mirrored(scipy.signal.lfilter)
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    b, a, x, *state = _in_one_type(b, a, x, *(() if zi is None else (zi,)))
    _require_filter(b, a)
    x = np.moveaxis(x, axis, -1)
    y = filtered(b, a, x)
    if zi is None:
        return np.moveaxis(y, -1, axis)
    (b, a), size = _normalised(b, a), x.shape[-1]
    order = len(a) - 1
    if state[0].ndim != x.ndim or state[0].shape[axis] != order:
        raise ValueError(
            f"zi must have the rank of x and {order} entries along the axis; its shape is {state[0].shape}."
        )
    start = np.broadcast_to(np.moveaxis(state[0], axis, -1), (*x.shape[:-1], order))
    y = y + filtered(np.ones(1, a.dtype), a, _to_length(start, size))
    # The state is what the inputs and outputs so far add to the next `order` outputs.
    kept = min(size, order)
    end = _to_length(start[..., size:], order)
    if order:
        recent_x, recent_y = (_to_length(v[..., size - kept :], kept + order) for v in (x, y))
        end = end + (_delayed_sum(b, recent_x) - _delayed_sum(a, recent_y))[..., kept:]
    return np.moveaxis(y, -1, axis), np.moveaxis(end, -1, axis)


@mirrored(scipy.signal.sosfilt)
def sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    sos, x, *state = _in_one_type(sos, x, *(() if zi is None else (zi,)))
    sos = np.atleast_2d(sos)
    if sos.shape[1:] != (6,) or np.any(ignore_derivatives(sos)[:, 3] != 1) or (state and len(state[0]) != len(sos)):
        raise ValueError("sos must have 6 columns, with ones in sos[:, 3], and zi one entry for each of its rows.")
    ends = []
    for i, section in enumerate(sos):
        b, a = section[:3], np.concatenate([np.ones(1, sos.dtype), section[4:]])
        if zi is None:
            x = lfilter(b, a, x, axis)
        else:
            x, end = lfilter(b, a, x, axis, state[0][i])
            ends.append(end)
    return x if zi is None else (x, np.stack(ends))


@mirrored(scipy.signal.lfilter_zi)
def lfilter_zi(b: Array, a: Array) -> Array:
    b, a = _normalised(*_in_one_type(b, a))
    return np.cumsum((b - np.sum(b) / np.sum(a) * a)[:0:-1])[::-1]


@mirrored(scipy.signal.filtfilt)
def filtfilt(b: Array, a: Array, x: Array, axis: int = -1, padtype: Any = "odd", padlen: int | None = None) -> Array:
    b, a = _in_one_type(b, a)
    x = np.moveaxis(as_array(x), axis, -1)
    edge = 0 if padtype is None else 3 * max(len(a), len(b)) if padlen is None else padlen
    if padtype not in ("odd", "even", "constant", None) or x.shape[-1] <= edge:
        raise ValueError(f"padtype must be 'odd', 'even', 'constant' or None, and x longer than padlen, {edge}.")
    size = x.shape[-1]
    margins = [(0, 0)] * (x.ndim - 1) + [(edge, edge)]
    held, mirror = np.pad(x, margins, "edge"), np.pad(x, margins, "reflect")
    x = 2 * held - mirror if padtype == "odd" else mirror if padtype == "even" else held
    steady = lfilter_zi(b, a)
    for _ in range(2):
        x = lfilter(b, a, x, -1, steady * x[..., :1])[0][..., ::-1]
    return np.moveaxis(x[..., edge : edge + size], -1, axis)


@opaque
def detrended(x: Array, axis: int, type: str, bp: Any) -> Array:
    return scipy.signal.detrend(x, axis, type, bp)


linear_rule(detrended, lambda dy, x, axis, type, bp: detrended(dy, axis, type, bp))  # an orthogonal projection


@mirrored(scipy.signal.detrend)
def detrend(data: Array, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False) -> Array:
    return detrended(as_array(data), axis, type, bp)


@mirrored(scipy.signal.hilbert)
def hilbert(x: Array, N: int | None = None, axis: int = -1) -> Array:
    x = as_array(x)
    if np.iscomplexobj(x):
        raise ValueError("the analytic signal needs a real x.")
    spectrum = np.fft.fft(np.moveaxis(x, axis, -1), N)
    twice = 2 * np.arange(spectrum.shape[-1])
    gain = np.where(twice == 0, 1, 1 + np.sign(len(twice) - twice)).astype(spectrum.dtype)
    return np.moveaxis(np.fft.ifft(spectrum * gain), -1, axis)
