"""The error function, the normal distribution function and their relatives."""

from __future__ import annotations

import math

import numpy as np

from ... import scalar_rule
from .. import _ufuncs as sp
from .._mirrors import Array, opaque

_TWO_BY_ROOT_PI, _ROOT_TWO, _ROOT_TWO_PI = 2 / math.sqrt(math.pi), math.sqrt(2), math.sqrt(2 * math.pi)


@opaque
def erfcx_derivative(x: Array, *, n: int) -> Array:
    """The n-th derivative, from y[k + 1] = 2 x y[k] + 2 k y[k - 1].

    Far to the right those terms cancel, so the recurrence is run backwards there, for the ratios y[k] / y[k - 1].
    """
    dtype = np.result_type(x, 1.0)
    x = np.asarray(x, np.result_type(dtype, float))
    with np.errstate(all="ignore"):
        value = sp.erfcx(x)
        lower, result = value, 2 * x * value - _TWO_BY_ROOT_PI
        for k in range(1, n):
            lower, result = result, 2 * x * result + 2 * k * lower
        result = np.asarray(result)
        if (far := (x.real > 4) | ((x.real >= 0) & (np.abs(x) > 8))).any():
            twice, ratio, product = 2 * x[far], 0.0, value[far]
            for k in range(30 + 2 * n, 0, -1):
                ratio = 2 * k / (ratio - twice)
                product = product * ratio if k <= n else product
            result[far] = product
    return result.astype(dtype, copy=False)[()]


@opaque
def inverse_mills(x: Array) -> Array:
    """The slope of log_ndtr: the normal density over its distribution function."""
    with np.errstate(divide="ignore"):
        return 2 / _ROOT_TWO_PI / sp.erfcx(-x / _ROOT_TWO)


def _inverse_mills_slope(y: Array, x: Array) -> Array:
    """-y (x + y), in which the sum cancels on the left."""
    left = y * (y * erfcx_derivative(-x / _ROOT_TWO, n=1)) / _TWO_BY_ROOT_PI
    return np.where(np.real(x) < 0, left, np.where(y == 0, 0, -y * (x + y)))


def _wofz_slope(z: Array) -> Array:
    return -1j * erfcx_derivative(-1j * z, n=1)


def _dawsn_slope(y: Array, x: Array) -> Array:
    """1 - 2 x y, which cancels for large real x."""
    return 1 - 2 * x * y if np.iscomplexobj(x) else np.imag(_wofz_slope(x)) / _TWO_BY_ROOT_PI


def _voigt(x: Array, sigma: Array, gamma: Array, n: int) -> Array:
    """The n-th derivative in x of the analytic function whose real part is the Voigt profile."""
    pole, turn = np.add(x, 1j * gamma), np.divide(-1j, sigma * _ROOT_TWO)
    smooth = turn**n * erfcx_derivative(turn * pole, n=n) / (sigma * _ROOT_TWO_PI)
    # At sigma = 0 it is Cauchy's profile, and the next term in sigma gives the curvature.
    cauchy = 1j / np.pi * (-1) ** n * math.factorial(n) / pole ** (n + 1)
    return np.where(sigma == 0, cauchy * (1 + (n + 1) * (n + 2) / 2 * (sigma / pole) ** 2), smooth)


scalar_rule(sp.erf, lambda y, x: _TWO_BY_ROOT_PI * np.exp(-x * x))
scalar_rule(sp.erfc, lambda y, x: -_TWO_BY_ROOT_PI * np.exp(-x * x))
scalar_rule(sp.erfi, lambda y, x: _TWO_BY_ROOT_PI * np.exp(x * x))
scalar_rule(sp.erfcx, lambda y, x: erfcx_derivative(x, n=1))
scalar_rule(erfcx_derivative, lambda y, x, n: erfcx_derivative(x, n=n + 1))
scalar_rule(sp.erfinv, lambda y, x: np.exp(y * y) / _TWO_BY_ROOT_PI)
scalar_rule(sp.erfcinv, lambda y, x: -np.exp(y * y) / _TWO_BY_ROOT_PI)
scalar_rule(sp.wofz, lambda y, z: _wofz_slope(z))
scalar_rule(sp.dawsn, _dawsn_slope)
scalar_rule(sp.ndtr, lambda y, x: np.exp(-x * x / 2) / _ROOT_TWO_PI)
scalar_rule(sp.log_ndtr, lambda y, x: inverse_mills(x))
scalar_rule(inverse_mills, _inverse_mills_slope)
scalar_rule(sp.ndtri, lambda y, p: _ROOT_TWO_PI * np.exp(y * y / 2))
scalar_rule(sp.ndtri_exp, lambda y, x: 1 / inverse_mills(y))
scalar_rule(
    sp.owens_t,
    lambda y, h, a: -np.exp(-h * h / 2) * sp.erf(a * h / _ROOT_TWO) / (2 * _ROOT_TWO_PI),
    lambda y, h, a: np.exp(-h * h * (1 + a * a) / 2) / (2 * np.pi * (1 + a * a)),
)
scalar_rule(
    sp.voigt_profile,
    lambda y, x, sigma, gamma: np.real(_voigt(x, sigma, gamma, 1)),
    lambda y, x, sigma, gamma: sigma * np.real(_voigt(x, sigma, gamma, 2)),  # the heat equation
    lambda y, x, sigma, gamma: -np.imag(_voigt(x, sigma, gamma, 1)),
)
