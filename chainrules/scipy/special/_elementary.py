"""Functions made of exponentials and logarithms: links, losses, entropies and power transforms."""

from __future__ import annotations

import math

import numpy as np

from ... import as_array, non_differentiable, scalar_rule, strong_multiply
from .. import _ufuncs as sp
from .._mirrors import Array, mirror, mirrored, opaque

_DEGREE = math.pi / 180


@opaque
def exprel_derivative(x: Array, *, n: int) -> Array:
    """The integral of t**n exp(x t) over [0, 1]: by parts, and near 0, where that cancels, by its series."""
    dtype = np.result_type(x, 1.0)
    x = np.asarray(x, float)
    with np.errstate(all="ignore"):
        result, growth = sp.exprel(x), np.exp(x)
        for k in range(1, n + 1):
            result = (growth - k * result) / x
        result = np.where(growth == np.inf, np.inf, result)
        near = np.abs(x) < 1
        result[near] = np.polyval([1 / (math.factorial(k) * (k + n + 1)) for k in range(18, -1, -1)], x[near])
    return result.astype(dtype, copy=False)[()]


def _boxcox_in_lambda(log: Array, lmbda: Array) -> Array:
    """The transform is log exprel(lambda log); at log = -inf it is -1 / lambda."""
    return np.where(lmbda * log == -np.inf, 1 / lmbda**2, log * log * exprel_derivative(lmbda * log, n=1))


def _log_ratio(x: Array, y: Array) -> Array:
    """log(x / y), accurate near 1 and where the quotient would overflow."""
    return np.where(np.abs(x - y) < y / 2, np.log1p((x - y) / y), np.log(x) - np.log(y))


def _pseudo_huber_in_delta(delta: Array, r: Array) -> Array:
    length = np.hypot(delta, r)
    return np.where(length == 0, 0, (r * r / (length + delta)) ** 2 / length)


lambertw = mirror(sp.lambertw)

scalar_rule(sp.expit, lambda y, x: y * sp.expit(-x))
scalar_rule(sp.log_expit, lambda y, x: sp.expit(-x))
scalar_rule(sp.logit, lambda y, p: 1 / (p * (1 - p)))
scalar_rule(sp.expm1, lambda y, x: np.exp(x))
scalar_rule(sp.log1p, lambda y, x: 1 / (1 + x))
scalar_rule(sp.exp2, lambda y, x: y * math.log(2))
scalar_rule(sp.exp10, lambda y, x: y * math.log(10))
scalar_rule(sp.cbrt, lambda y, x: 1 / (3 * y * y))
scalar_rule(sp.cosm1, lambda y, x: -np.sin(x))
scalar_rule(sp.exprel, lambda y, x: exprel_derivative(x, n=1))
scalar_rule(exprel_derivative, lambda y, x, n: exprel_derivative(x, n=n + 1))
scalar_rule(sp.powm1, lambda y, x, p: strong_multiply(p, x ** (p - 1)), lambda y, x, p: sp.xlogy(x**p, x))
scalar_rule(sp.sindg, lambda y, x: _DEGREE * sp.cosdg(x))
scalar_rule(sp.cosdg, lambda y, x: -_DEGREE * sp.sindg(x))
scalar_rule(sp.tandg, lambda y, x: _DEGREE * (1 + y * y))
scalar_rule(sp.cotdg, lambda y, x: -_DEGREE * (1 + y * y))
scalar_rule(sp.radian, lambda y, d, m, s: _DEGREE, lambda y, d, m, s: _DEGREE / 60, lambda y, d, m, s: _DEGREE / 3600)
non_differentiable(sp.round)
scalar_rule(lambertw, lambda y, z, k, tol: 1 / (np.exp(y) + z), None, None)
scalar_rule(sp.wrightomega, lambda y, z: y / (1 + y))

# Adding a zero of the result's type takes the complex logarithm of a negative y, as SciPy does for a complex x.
scalar_rule(sp.xlogy, lambda z, x, y: np.log(y + z.dtype.type(0)), lambda z, x, y: strong_multiply(x, 1 / y))
scalar_rule(sp.xlog1py, lambda z, x, y: sp.log1p(y + z.dtype.type(0)), lambda z, x, y: strong_multiply(x, 1 / (1 + y)))
scalar_rule(sp.entr, lambda y, x: -1 - np.log(x))
scalar_rule(sp.rel_entr, lambda z, x, y: _log_ratio(x, y) + 1, lambda z, x, y: -strong_multiply(x, 1 / y))
scalar_rule(
    sp.kl_div,
    lambda z, x, y: _log_ratio(x, y),
    lambda z, x, y: np.where(y == 0, 1 - strong_multiply(x, 1 / y), (y - x) / y),
)
scalar_rule(
    sp.huber, lambda y, delta, r: np.maximum(np.abs(r) - delta, 0), lambda y, delta, r: np.clip(r, -delta, delta)
)
scalar_rule(
    sp.pseudo_huber,
    lambda y, delta, r: _pseudo_huber_in_delta(delta, r),
    lambda y, delta, r: strong_multiply(delta, r / np.hypot(delta, r)),
)

scalar_rule(sp.boxcox, lambda y, x, p: x ** (p - 1), lambda y, x, p: _boxcox_in_lambda(np.log(x), p))
scalar_rule(sp.boxcox1p, lambda y, x, p: (1 + x) ** (p - 1), lambda y, x, p: _boxcox_in_lambda(np.log1p(x), p))
scalar_rule(
    sp.inv_boxcox, lambda y, x, p: y ** (1 - p), lambda y, x, p: -_boxcox_in_lambda(np.log(y), p) * y ** (1 - p)
)
scalar_rule(
    sp.inv_boxcox1p,
    lambda y, x, p: (1 + y) ** (1 - p),
    lambda y, x, p: -_boxcox_in_lambda(np.log1p(y), p) * (1 + y) ** (1 - p),
)


@mirrored(sp.sinc)
def sinc(x: Array) -> Array:
    return np.sinc(as_array(x))


@mirrored(sp.softplus)
def softplus(x: Array) -> Array:
    return np.logaddexp(0, as_array(x))
