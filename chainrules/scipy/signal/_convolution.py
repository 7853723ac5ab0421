"""Convolution and correlation, in each of their modes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.array_utils import normalize_axis_tuple

from ... import as_array, constant_call
from .._arrays import bordered
from .._convolving import Axes, convolution, reversed_conjugate
from .._mirrors import Array, Function, mirrored


def _mirrored(original: Function, *factors: int) -> Function:
    """If an operand at one of these positions is empty, the result is a constant, of whatever shape SciPy gives it."""

    def decorate(definition: Function) -> Any:
        @functools.wraps(definition)
        def unless_empty(in1: Any, in2: Any, *args: Any, **kwargs: Any) -> Array:
            pair = as_array(in1), as_array(in2)
            if any(0 in np.shape(pair[i]) for i in factors):
                return constant_call(original, *pair, *args, **kwargs)
            return definition(*pair, *args, **kwargs)

        return mirrored(original)(unless_empty)

    return decorate


def _operands(in1: Any, in2: Any, mode: str) -> tuple[Array, Array]:
    a, b = as_array(in1), as_array(in2)
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    if np.ndim(a) != np.ndim(b):
        raise ValueError(
            f"the operands must have the same number of axes; their shapes are {np.shape(a)}, {np.shape(b)}."
        )
    return a, b


def _larger_first(a: Array, b: Array, axes: Axes) -> tuple[Array, Array]:
    for first, second in ((a, b), (b, a)):
        if all(first.shape[axis] >= second.shape[axis] for axis in axes):
            return first, second
    raise ValueError(f"in 'valid' mode one operand must be as large as the other on every axis: {a.shape}, {b.shape}.")


def _convolve(a: Array, b: Array, mode: str, method: str, axes: Any = None) -> Array:
    if not np.ndim(a):
        return a * b
    axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
    if method in ("fft", "overlap-add"):  # as in SciPy, an axis of length 1 broadcasts
        axes = tuple(axis for axis in axes if a.shape[axis] != 1 and b.shape[axis] != 1)
    if not axes:
        y = a * b
    elif mode == "valid":
        y = convolution(*_larger_first(a, b, axes), "valid", method, axes)
    else:
        y = convolution(a, b, "full", method, axes)
    if mode != "same":
        return y
    return y[tuple(slice((have - n) // 2, (have - n) // 2 + n) for have, n in zip(y.shape, a.shape))]


@_mirrored(scipy.signal.convolve, 0, 1)
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    a, b = _operands(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method must be 'auto', 'direct' or 'fft', not {method!r}.")
    if mode == "valid" and np.ndim(a):
        a, b = _larger_first(a, b, tuple(range(a.ndim)))
    return _convolve(a, b, mode, method)


@_mirrored(scipy.signal.correlate, 0, 1)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, reversed_conjugate(as_array(in2)), mode, method)


@_mirrored(scipy.signal.fftconvolve, 0, 1)
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    return _convolve(*_operands(in1, in2, mode), mode, "fft", axes)


@_mirrored(scipy.signal.oaconvolve, 0, 1)
def oaconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    return _convolve(*_operands(in1, in2, mode), mode, "overlap-add", axes)


_PADDING: dict[str, Any] = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def _planar(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, correlating: bool) -> Array:
    a, b = _operands(in1, in2, mode)
    if np.ndim(a) != 2:
        raise ValueError(f"the operands must be matrices, not arrays of shape {np.shape(a)} and {np.shape(b)}.")
    if boundary not in ("fill", "pad", *_PADDING):
        raise ValueError(f"boundary must be 'fill', 'wrap' or 'symm', not {boundary!r}.")
    b = reversed_conjugate(b) if correlating else b
    if mode != "valid":
        # With a kernel of even length, the two functions centre the result on opposite sides.
        margins = [
            (n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2)[:: -1 if correlating else 1] for n in b.shape
        ]
        if boundary in _PADDING:
            a = np.pad(a, margins, _PADDING[boundary])
        else:
            fill = np.reshape(as_array(fillvalue), ())
            dtype = np.result_type(a.dtype, b.dtype)
            a = bordered(a.astype(dtype, copy=False), margins, fill.astype(dtype))
    y = _convolve(a, b, "valid", "2d")
    swapped = any(kernel > image for image, kernel in zip(a.shape, b.shape))
    return np.conj(y) if correlating and swapped else y  # SciPy conjugates the smaller operand, whichever it is


@_mirrored(scipy.signal.convolve2d, 1)
def convolve2d(in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    return _planar(in1, in2, mode, boundary, fillvalue, correlating=False)


@_mirrored(scipy.signal.correlate2d, 1)
def correlate2d(in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    return _planar(in1, in2, mode, boundary, fillvalue, correlating=True)
