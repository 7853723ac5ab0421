"""`scipy.ndimage`, with mirrors of its linear filters and its geometric transforms."""

# ruff: noqa: F401
import scipy.ndimage

from .._mirrors import fall_through
from ._filters import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
    uniform_filter,
    uniform_filter1d,
)
from ._resampling import affine_transform, map_coordinates, shift, spline_filter, spline_filter1d, zoom

__getattr__, __dir__ = fall_through(__name__, scipy.ndimage)
