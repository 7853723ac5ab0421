"""The convolution under `signal` and `ndimage`. The adjoint of a full one is a valid one with an operand reversed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy  # which loads `signal` and `ndimage` on first use

from .. import AbstractZero, ArrayLike, NoTangent, Pullback, Thunk, frule, rrule, unbroadcast
from ._mirrors import Array, Function, opaque
from ._values import widened

Axes = tuple[int, ...]


@opaque
def convolution(a: Array, b: Array, mode: str, method: str, axes: Axes) -> Array:
    """`mode` is "full", or "valid" with `a` the larger. Only "fft" and "overlap-add" can leave axes to broadcast."""
    if method == "image" or method == "lines":
        return _by_ndimage(a if mode == "valid" else np.pad(a, [(n - 1, n - 1) for n in b.shape]), b, method)
    if method == "fft" or method == "overlap-add":
        return (scipy.signal.fftconvolve if method == "fft" else scipy.signal.oaconvolve)(a, b, mode, axes)
    return scipy.signal.convolve2d(a, b, mode) if method == "2d" else scipy.signal.convolve(a, b, mode, method)


@opaque
def strong_convolution(a: Array, b: Array, mode: str, method: str, axes: Axes) -> Array:
    """The same, but an entry of exactly 0 contributes 0, even where it meets infinity or NaN.

    Long sums, such as the cotangent of a kernel, are made in double precision.
    """
    terms = 1 if method in ("fft", "overlap-add") else min(a.size, b.size)
    if (wide := widened(b, terms)) is not b:
        return strong_convolution(widened(a, terms), wide, mode, method, axes).astype(np.result_type(a, b))
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    if finite_a.all() and finite_b.all():
        return convolution(a, b, mode, method, axes)
    pairs = (~finite_a, b != 0), (a != 0, ~finite_b)
    spoilt = sum(convolution(left * 1.0, right * 1.0, mode, method, axes) for left, right in pairs)
    finite_part = convolution(np.where(finite_a, a, 0), np.where(finite_b, b, 0), mode, method, axes)
    return np.where(spoilt > 0.5, np.nan, finite_part)


def reversed_conjugate(x: Array, axes: Axes | None = None) -> Array:
    return np.flip(np.conj(x) if np.iscomplexobj(x) else x, axes)


@frule.register(convolution, ArrayLike, ArrayLike)
@frule.register(strong_convolution, ArrayLike, ArrayLike)
def convolve_frule(
    tangents: Any, f: Function, a: Array, b: Array, mode: str, method: str, axes: Axes
) -> tuple[Array, Array]:
    pairs = [
        pair for pair in ((tangents[1], b), (a, tangents[2])) if not any(isinstance(x, AbstractZero) for x in pair)
    ]
    return f(a, b, mode, method, axes), sum(strong_convolution(*pair, mode, method, axes) for pair in pairs)


@rrule.register(convolution, ArrayLike, ArrayLike)
@rrule.register(strong_convolution, ArrayLike, ArrayLike)
def convolve_rrule(f: Function, a: Array, b: Array, mode: str, method: str, axes: Axes) -> tuple[Array, Pullback]:
    def convolve_pullback(dy: Array) -> tuple[Any, ...]:
        def in_a() -> Array:
            other = reversed_conjugate(b, axes)
            return strong_convolution(dy, other, "valid" if mode == "full" else "full", method, axes)

        def in_b() -> Array:
            other = reversed_conjugate(a, axes)
            return strong_convolution(*((dy, other) if mode == "full" else (other, dy)), "valid", method, axes)

        return NoTangent(), Thunk(lambda: unbroadcast(in_a(), a)), Thunk(lambda: unbroadcast(in_b(), b))

    return f(a, b, mode, method, axes), convolve_pullback


def _by_ndimage(a: Array, b: Array, method: str) -> Array:
    """The valid convolution. The method "lines" is quicker for a kernel that lies along one axis."""
    shape, dtype = tuple(np.subtract(a.shape, b.shape) + 1), np.result_type(a, b)
    if math.prod(shape) < b.size:  # as for the cotangent of a kernel
        windows, b, axes = np.lib.stride_tricks.sliding_window_view(a, b.shape), np.flip(b).copy(), [*range(b.ndim)]
        return np.array([np.einsum(windows[at], axes, b, axes, []) for at in np.ndindex(shape)], dtype).reshape(shape)
    # SciPy takes weights below 2e-16 for zeros, and a tangent may be that small.
    scale = 2.0 ** (math.frexp(np.max(np.abs(b)))[1] - 1)
    if method == "lines" and b.size == max(b.shape):
        y = scipy.ndimage.convolve1d(a, np.ravel(b) / scale, int(np.argmax(b.shape)), dtype)
    else:
        y = scipy.ndimage.convolve(a, b / scale, dtype)
    return y[tuple(slice((k - 1) // 2, (k - 1) // 2 + n) for k, n in zip(b.shape, shape))] * scale
