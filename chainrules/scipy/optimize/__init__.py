"""`scipy.optimize`. Solutions are differentiated by the implicit function theorem, never through the iterations."""

# ruff: noqa: F401
import scipy.optimize

from .._mirrors import fall_through
from ._minima import curve_fit, least_squares, minimize, minimize_scalar
from ._roots import bisect, brenth, brentq, fixed_point, fsolve, newton, ridder, root, root_scalar, toms748

__getattr__, __dir__ = fall_through(__name__, scipy.optimize)
