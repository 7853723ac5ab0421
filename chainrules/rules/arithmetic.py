"""Rules for the arithmetic ufuncs: sums, products, powers, remainders, and the parts of a floating-point number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core import (
    ArrayLike,
    NoTangent,
    Quotient,
    composite_rule,
    frule,
    ignore_derivatives,
    linear_rule,
    rrule,
    scalar_rule,
    strong_multiply,
    unbroadcast,
)
from .aliases import Array, Function, Tangents
from .exact_value import is_traced
from .precision import is_far, is_long, is_moderate

_DOUBLES = (float, np.float64)


def _slope_in_divisor(y: Array, a: Array, b: Array) -> Array:
    """-y / b. A loop over numbers is spared the `Quotient` unless it is needed."""
    if type(y) in _DOUBLES and abs(slope := -y / b) > 1e-300:
        return slope
    return Quotient(-y, b)


scalar_rule(np.positive, lambda y, x: 1)
scalar_rule(np.negative, lambda y, x: -1)
scalar_rule(np.add, lambda y, a, b: 1, lambda y, a, b: 1)
scalar_rule(np.subtract, lambda y, a, b: 1, lambda y, a, b: -1)
scalar_rule(np.multiply, lambda y, a, b: b, lambda y, a, b: a)
scalar_rule(np.divide, lambda y, a, b: 1 / b, _slope_in_divisor)
scalar_rule(np.reciprocal, lambda y, x: Quotient(-y, x))
scalar_rule(np.square, lambda y, x: x + x)
scalar_rule(np.sqrt, lambda y, x: 0.5 / y)
scalar_rule(np.cbrt, lambda y, x: 1 / (3 * y * y))

# The general power costs tens of products, so the common constant exponents do without it.
_SLOPE_OF_POWER = {
    0: lambda a: 0,
    1: lambda a: 1,
    2: lambda a: a + a,
    3: lambda a: 3 * (a * a),
    4: lambda a: 4 * (a * a * a),
    -1: lambda a: Quotient(-1 / a, a),
    -2: lambda a: Quotient(-2 / (a * a), a),
    -0.5: lambda a: Quotient(-0.5 / np.sqrt(a), a),
    0.5: lambda a: 0.5 / np.sqrt(a),
    1.5: lambda a: 1.5 * np.sqrt(a),
}


def _slope_of_constant_power(a: Array, b: Array) -> Array:
    """b * a ** (b - 1). It underflows before a negative power does, and so does the slope of a root's slope."""
    if 0 < b < 1 and is_traced(a):
        return Quotient(b, a ** (1 - b))
    if b > 0 or is_moderate(a, 1 - float(b)):
        return b * a ** (b - 1)
    far = is_far(a)  # near 0 the slope is left to overflow, as a cotangent that meets it there may have underflowed
    return Quotient(b * a**b / np.where(far, 1, a), np.where(far, a, 1))


def _slope_in_base(a: Array, b: Array) -> Array:
    if type(b) is int and b == 2:
        return a + a
    if isinstance(b, (float, int, np.floating)) and math.isfinite(b):
        slope = _SLOPE_OF_POWER.get(b)  # type: ignore[arg-type]
        return slope(a) if slope else _slope_of_constant_power(a, np.longdouble(b) if is_long(a) else b)
    negative = np.real(ignore_derivatives(b)) < 0
    if isinstance(negative, (bool, np.bool_, np.ndarray)) and not np.count_nonzero(negative):
        return strong_multiply(b, a ** (b - 1))  # a ** 0 is constant, even at 0
    far = negative & is_far(a)
    return Quotient(strong_multiply(b, a ** np.where(far, b, b - 1)), np.where(far, a, 1))


def _slope_in_exponent(y: Array, a: Array) -> Array:
    if isinstance(a, (float, int)) and 0 < a < math.inf and a != 1:
        return y * (np.log(np.longdouble(a)) if is_long(y) else math.log(a))
    # 0 ** b is piecewise constant: where it is 0 the strong product gives 0, and elsewhere log(1) does.
    a = a + np.logical_and(a == 0, y != 0)
    return strong_multiply(y, np.log(a.astype(np.result_type(y), copy=False)))  # a negative base needs a complex log


def _in_double(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.float64), copy=False) if hasattr(x, "astype") else x


scalar_rule(np.power, lambda y, a, b: _slope_in_base(a, b), lambda y, a, b: _slope_in_exponent(y, a))
scalar_rule(
    np.float_power,
    lambda y, a, b: _slope_in_base(_in_double(a), _in_double(b)),
    lambda y, a, b: _slope_in_exponent(y, a),
)

# y = a - q * b for a whole q. Rounding a / b would miss it: 1 / 0.1 is 10, but fmod(1, 0.1) takes away 9 times 0.1.
scalar_rule(np.remainder, lambda y, a, b: 1, lambda y, a, b: -np.floor_divide(a, b))
scalar_rule(np.fmod, lambda y, a, b: 1, lambda y, a, b: np.rint((y - a) / b))


@composite_rule(np.divmod, ArrayLike, ArrayLike)
def divmod_(a: Array, b: Array) -> Any:
    return np.floor_divide(a, b), np.remainder(a, b)


scalar_rule(np.copysign, lambda y, a, b: np.sign(a) * np.sign(y), None)
scalar_rule(np.nextafter, lambda y, a, b: 1, None)
linear_rule(np.ldexp, lambda dy, x, exponent, *, dtype=None: unbroadcast(np.ldexp(dy, exponent), x))


@frule.register(np.frexp, ArrayLike)
def frexp_frule(tangents: Tangents, f: Function, x: Array) -> Any:
    _, dx = tangents
    mantissa, exponent = f(x)
    return (mantissa, exponent), (np.ldexp(dx, -exponent), NoTangent())


@rrule.register(np.frexp, ArrayLike)
def frexp_rrule(f: Function, x: Array) -> Any:
    mantissa, exponent = f(x)

    def frexp_pullback(dy: Array) -> Any:
        return NoTangent(), np.ldexp(dy[0], -exponent)

    return (mantissa, exponent), frexp_pullback


@composite_rule(np.modf, ArrayLike)
def modf(x: Array) -> Any:
    return np.fmod(np.where(np.isinf(x), np.copysign(0, x), x), 1.0), np.trunc(x)
