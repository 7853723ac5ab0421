"""`scipy.interpolate`, with mirrors of its splines and tables."""

# ruff: noqa: F401
import scipy.interpolate

from .._mirrors import fall_through
from ._b_splines import BSpline, make_interp_spline
from ._cubics import CubicHermiteSpline, CubicSpline, PchipInterpolator
from ._grid import RegularGridInterpolator, interpn
from ._line import interp1d
from ._piecewise import PPoly
from ._radial import RBFInterpolator

__getattr__, __dir__ = fall_through(__name__, scipy.interpolate)
