"""`scipy.signal`, with mirrors of its differentiable functions."""

# ruff: noqa: F401
import scipy.signal

from .._mirrors import fall_through
from ._convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve, oaconvolve
from ._filters import detrend, filtfilt, hilbert, lfilter, lfilter_zi, sosfilt
from ._smoothing import savgol_filter

__getattr__, __dir__ = fall_through(__name__, scipy.signal)
