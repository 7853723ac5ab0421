"""The filter of Savitzky and Golay: a convolution, and near each end the polynomial that fits the last window."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal
from numpy.polynomial import legendre

from ... import constant_call, with_value
from .._mirrors import Array, mirrored
from .._values import in_double
from ..ndimage import convolve1d


@mirrored(scipy.signal.savgol_filter)
def savgol_filter(
    x: Array,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Array:
    value = constant_call(scipy.signal.savgol_filter, x, window_length, polyorder, deriv, delta, axis, mode, cval)
    x, half = np.moveaxis(in_double(x), axis, -1), window_length // 2
    weights = scipy.signal.savgol_coeffs(window_length, polyorder, deriv)
    y = convolve1d(x, weights, mode="nearest" if mode == "interp" else mode, cval=cval)
    if mode == "interp" and half:
        places = np.linspace(-1, 1, window_length)
        fit = np.linalg.pinv(legendre.legvander(places, polyorder)).T
        slopes = legendre.legval(places, legendre.legder(np.eye(polyorder + 1), deriv, 2 / (window_length - 1)))
        first, last = x[..., :window_length] @ fit @ slopes[:, :half], x[..., -window_length:] @ fit @ slopes[:, -half:]
        y = np.concatenate([first, y[..., half:-half], last], axis=-1)
    return with_value(np.moveaxis(y / delta**deriv, -1, axis), value)
