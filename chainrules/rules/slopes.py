"""Derivatives of elementary functions, as primitives with derivatives of their own.

Differentiating a formula step by step loses digits that the formula itself keeps: the slope of (1 - x) * (1 + x) comes
out as (1 - x) - (1 + x), and that of 1 / cosh(x)**2 passes through numbers that underflow. Each rule here is a product
of terms that are accurate, so every order is.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core import Quotient, primitive, scalar_rule, strong_multiply
from .aliases import Array
from .complex_parts import is_complex
from .precision import at_least_single, is_far, is_moderate


def _right_half(z: Array) -> Array:
    """Whichever of z and -z has a real part of positive sign. It tells the two sides of a branch cut apart."""
    return np.where(np.signbit(z.real), -z, z)


@primitive
def sech_squared(x: Array) -> Array:
    """The slope of tanh. 1 - tanh(x)**2 is all rounding error once tanh saturates."""
    if is_complex(x):  # the reciprocal of a complex overflow is NaN, not 0
        decay = np.exp(-_right_half(x))
        return np.square(2 * decay / (1 + decay * decay))
    growth = np.exp(2 * at_least_single(x))  # several times quicker than cosh
    return 4 / (1 / growth + growth + 2)


def tanh_slope(y: Array, x: Array) -> Array:
    """`sech_squared(x)`, given y = tanh(x), and sooner for plain real values."""
    if type(y) is not np.float64 and (type(y) is not np.ndarray or y.dtype.char not in "df"):
        return sech_squared(x)
    if y.size < 256:
        sech = np.reciprocal(np.cosh(x))
        return sech * sech
    slope: Any = y * y
    np.subtract(1.0, slope, out=slope)
    (saturated,) = (slope < 1 / 32).ravel().nonzero()  # elsewhere 1 - y**2 loses at most five bits
    if saturated.size * 4 > slope.size:
        return sech_squared(x)
    slope.put(saturated, sech_squared(x.take(saturated)))
    return slope


@primitive
def logistic(x: Array) -> Array:
    return 1 / (1 + np.exp(-at_least_single(x)))


@primitive
def gap(a: Array, b: Array) -> Array:
    """a - b, but 0 between equal infinities."""
    if (type(a) in (float, int) and math.isfinite(a)) or (type(b) in (float, int) and math.isfinite(b)):
        return a - b
    return np.where(a == b, 0, a - b)


# x - (-1) and -(x - 1) keep the sign of a zero imaginary part, which x + 1 and 1 - x lose.
@primitive
def arcsin_slope(x: Array) -> Array:
    """1 / sqrt(1 - x**2)"""
    if is_complex(x):
        return 1 / (np.sqrt(-(x - 1)) * np.sqrt(x - (-1)))
    return 1 / np.sqrt((1 - x) * (1 + x))


@primitive
def arccosh_slope(x: Array) -> Array:
    """1 / sqrt(x**2 - 1)"""
    return 1 / (np.sqrt(x - 1) * np.sqrt(x - (-1)))


@primitive
def arcsinh_slope(x: Array) -> Array:
    """1 / sqrt(1 + x**2)"""
    return arcsin_slope(1j * _right_half(x)) if is_complex(x) else 1 / np.hypot(1, x)


@primitive
def arctanh_slope(x: Array) -> Array:
    """1 / (1 - x**2)"""
    return 1 / (1 - x) / (1 + x)


@primitive
def lorentzian(x: Array) -> Array:
    """1 / (1 + x**2)"""
    return arctanh_slope(1j * x) if is_complex(x) else 1 / (1 + x * x)


def arctan_slope(x: Array) -> Array:
    """`lorentzian(x)`. Where that or its next two derivatives may underflow, it is `lorentzian(1 / x) / x / x`."""
    if is_moderate(x, 4):
        return lorentzian(x)
    far = is_far(x)
    divisor = np.where(far, x, 1)
    inverse = 1 / divisor
    return Quotient(lorentzian(np.where(far, inverse, x)) * inverse, divisor)


@primitive
def direction_cosine(a: Array, b: Array) -> Array:
    """a / hypot(a, b), and 0 at the origin."""
    return np.where(np.isinf(a) | (a == 0), np.sign(a), a / np.hypot(a, b))


def dividing_hypot(a: Array, b: Array) -> Array:
    """hypot(a, b), but infinite at the origin, so that every derivative that it divides is 0 there."""
    length = np.hypot(a, b)
    return np.where(length == 0, np.inf, length)


scalar_rule(sech_squared, lambda y, x: -2 * y * np.tanh(x))
scalar_rule(logistic, lambda y, x: sech_squared(x / 2) / 4)
scalar_rule(gap, lambda y, a, b: 1, lambda y, a, b: -1)
scalar_rule(arcsin_slope, lambda y, x: x * y * y * y)
scalar_rule(arccosh_slope, lambda y, x: Quotient(-strong_multiply(x, y) * y, 1 / y))
scalar_rule(arcsinh_slope, lambda y, x: Quotient(-strong_multiply(x, y) * y, 1 / y))
scalar_rule(arctanh_slope, lambda y, x: 2 * x * y * y)
scalar_rule(lorentzian, lambda y, x: -2 * strong_multiply(x, y) * y)
scalar_rule(
    direction_cosine,
    lambda y, a, b: Quotient(direction_cosine(b, a) ** 2, dividing_hypot(a, b)),
    lambda y, a, b: Quotient(-y * direction_cosine(b, a), dividing_hypot(a, b)),
)
