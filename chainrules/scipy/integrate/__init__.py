"""`scipy.integrate`, with mirrors of its differentiable functions."""

# ruff: noqa: F401
import scipy.integrate

from .._mirrors import fall_through
from ._bvp import solve_bvp
from ._ivp import odeint, solve_ivp
from ._quad import dblquad, quad
from ._samples import cumulative_simpson, cumulative_trapezoid, romb, simpson, trapezoid

__getattr__, __dir__ = fall_through(__name__, scipy.integrate)
