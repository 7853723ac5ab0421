"""Rules for the exponential, logarithmic, trigonometric and hyperbolic ufuncs."""

from __future__ import annotations

import numpy as np

from ..core import Quotient, scalar_rule, strong_multiply
from .aliases import Array
from .complex_parts import is_complex
from .precision import LN2, LN10, PI, at_least_single, constant
from .slopes import (
    arccosh_slope,
    arcsin_slope,
    arcsinh_slope,
    arctan_slope,
    arctanh_slope,
    direction_cosine,
    dividing_hypot,
    gap,
    logistic,
    sech_squared,
    tanh_slope,
)

scalar_rule(np.exp, lambda y, x: y)
scalar_rule(np.exp2, lambda y, x: constant(LN2, y) * y)
scalar_rule(np.expm1, lambda y, x: np.exp(at_least_single(x)))
scalar_rule(np.log, lambda y, x: 1 / x)
scalar_rule(np.log2, lambda y, x: constant(1 / LN2, y) / x)
scalar_rule(np.log10, lambda y, x: constant(1 / LN10, y) / x)
scalar_rule(np.log1p, lambda y, x: 1 / (1 + x))

# exp(a - y) would inherit the rounding error of y, which is large when a and b are.
scalar_rule(np.logaddexp, lambda y, a, b: logistic(gap(a, b)), lambda y, a, b: logistic(gap(b, a)))
scalar_rule(
    np.logaddexp2,
    lambda y, a, b: logistic(constant(LN2, y) * gap(a, b)),
    lambda y, a, b: logistic(constant(LN2, y) * gap(b, a)),
)

scalar_rule(np.sin, lambda y, x: np.cos(x))
scalar_rule(np.cos, lambda y, x: -np.sin(x))
scalar_rule(np.tan, lambda y, x: sech_squared(1j * x) if is_complex(y) else 1 + y * y)
scalar_rule(np.arcsin, lambda y, x: arcsin_slope(x))
scalar_rule(np.arccos, lambda y, x: -arcsin_slope(x))
scalar_rule(np.arctan, lambda y, x: arctan_slope(x))

scalar_rule(np.sinh, lambda y, x: np.cosh(x))
scalar_rule(np.cosh, lambda y, x: np.sinh(x))
scalar_rule(np.tanh, lambda y, x: tanh_slope(y, x))
scalar_rule(np.arcsinh, lambda y, x: arcsinh_slope(x))
scalar_rule(np.arccosh, lambda y, x: arccosh_slope(x))
scalar_rule(np.arctanh, lambda y, x: arctanh_slope(x))

scalar_rule(np.deg2rad, lambda y, x: constant(PI / 180, y))
scalar_rule(np.rad2deg, lambda y, x: constant(180 / PI, y))


def _over_squared_length(a: Array, b: Array) -> Array:
    """a / (a**2 + b**2), without the squares, which overflow and underflow."""
    length = dividing_hypot(a, b)
    return Quotient(strong_multiply(a, 1 / length), length)


scalar_rule(np.hypot, lambda y, a, b: direction_cosine(a, b), lambda y, a, b: direction_cosine(b, a))
scalar_rule(np.arctan2, lambda y, a, b: _over_squared_length(b, a), lambda y, a, b: _over_squared_length(-a, b))
