"""Continuous distributions whose support has both signs."""

from __future__ import annotations

import math

import numpy as np

from ... import strong_multiply
from .. import _ufuncs as sp
from .._mirrors import Array
from ..special._gamma import psi_step
from ..special._incomplete import t_log_density
from ._univariate import LINE, univariate

LOG_ROOT_TWO_PI, LOG_TWO, LOG_PI = math.log(2 * math.pi) / 2, math.log(2), math.log(math.pi)

norm = univariate(
    "norm",
    LINE,
    symmetric=True,
    logpdf=lambda z: -0.5 * np.square(z) - LOG_ROOT_TWO_PI,
    cdf=sp.ndtr,
    logcdf=sp.log_ndtr,
    ppf=sp.ndtri,
    mean=lambda: 0.0,
    var=lambda: 1.0,
    entropy=lambda: LOG_ROOT_TWO_PI + 0.5,
)
t = univariate(
    "t",
    LINE,
    symmetric=True,
    logpdf=lambda z, df: t_log_density(df, z),
    cdf=lambda z, df: sp.stdtr(df, z),
    ppf=lambda q, df: sp.stdtrit(df, q),
    mean=lambda df: np.where(df > 1, 0.0, np.inf),
    var=lambda df: np.where(df > 2, 1 + 2 / (df - 2), np.where(df > 1, np.inf, np.nan)),
    entropy=lambda df: np.where(df == np.inf, 0.5, (df + 1) / 2 * psi_step(df / 2, 0.5)) - t_log_density(df, 0.0),
)


def _cauchy_quantile(q: Array) -> Array:
    tail = np.where(q < 0.5, -1 / np.tan(np.pi * q), 1 / np.tan(np.pi * (1 - q)))
    return np.where(np.abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), tail)


cauchy = univariate(
    "cauchy",
    LINE,
    symmetric=True,
    logpdf=lambda z: -LOG_PI - 2 * np.log(np.hypot(1, z)),
    cdf=lambda z: np.arctan2(1, -z) / np.pi,
    ppf=_cauchy_quantile,
    entropy=lambda: math.log(4 * math.pi),
)
laplace = univariate(
    "laplace",
    LINE,
    symmetric=True,
    logpdf=lambda z: -np.abs(z) - LOG_TWO,
    logcdf=lambda z: np.where(z > 0, np.log1p(-np.exp(-z) / 2), z - LOG_TWO),
    ppf=lambda q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
    mean=lambda: 0.0,
    var=lambda: 2.0,
    entropy=lambda: 1 + LOG_TWO,
)
logistic = univariate(
    "logistic",
    LINE,
    symmetric=True,
    logpdf=lambda z: sp.log_expit(z) + sp.log_expit(-z),
    cdf=sp.expit,
    logcdf=sp.log_expit,
    ppf=sp.logit,
    mean=lambda: 0.0,
    var=lambda: math.pi**2 / 3,
    entropy=lambda: 2.0,
)
gumbel_r = univariate(
    "gumbel_r",
    LINE,
    logpdf=lambda z: -z - np.exp(-z),
    logcdf=lambda z: -np.exp(-z),
    ppf=lambda q: -np.log(-np.log(q)),
    isf=lambda q: -np.log(-np.log1p(-q)),
    mean=lambda: np.euler_gamma,
    var=lambda: math.pi**2 / 6,
    entropy=lambda: np.euler_gamma + 1,
)
gumbel_l = univariate(
    "gumbel_l",
    LINE,
    logpdf=lambda z: z - np.exp(z),
    logsf=lambda z: -np.exp(z),
    ppf=lambda q: np.log(-np.log1p(-q)),
    isf=lambda q: np.log(-np.log(q)),
    mean=lambda: -np.euler_gamma,
    var=lambda: math.pi**2 / 6,
    entropy=lambda: np.euler_gamma + 1,
)


def log1p_over(c: Array, z: Array) -> Array:
    """log1p(c z) / c, by its series near c z = 0, where its derivatives in c would cancel."""
    u = c * z
    series = z * np.polyval([(-1) ** k / (k + 1) for k in range(12, -1, -1)], np.where(np.abs(u) < 0.03, u, 0))
    return np.where(np.abs(u) < 0.03, series, np.log1p(u) / c)


def _extreme_log_cdf(z: Array, c: Array) -> Array:
    """-(1 - c z)**(1 / c). Only the power has the right slope at the edge of the support."""
    return -np.where(c * z > 0.5, (1 - c * z) ** (1 / c), np.exp(-log1p_over(-c, z)))


genextreme = univariate(
    "genextreme",
    lambda c: (np.where(c < 0, 1 / c, -np.inf), np.where(c > 0, 1 / c, np.inf)),
    np.isfinite,
    logpdf=lambda z, c: np.where(
        (c != 1) & (c * z == 1), -np.inf, strong_multiply(c - 1, log1p_over(-c, z)) + _extreme_log_cdf(z, c)
    ),
    logcdf=_extreme_log_cdf,
    ppf=lambda q, c: -sp.boxcox(-np.log(q), c),
    isf=lambda q, c: -sp.boxcox(-np.log1p(-q), c),
)
skewnorm = univariate(
    "skewnorm",
    LINE,
    np.isfinite,
    logpdf=lambda z, a: LOG_TWO - LOG_ROOT_TWO_PI - z * z / 2 + sp.log_ndtr(a * z),
    mean=lambda a: math.sqrt(2 / math.pi) * a / np.hypot(1, a),
    var=lambda a: 1 - 2 / math.pi * a * a / (1 + a * a),
)
vonmises = univariate(
    "vonmises",
    LINE,
    lambda kappa: kappa >= 0,
    # i0e has a kink at 0, where i0 has none.
    logpdf=lambda z, kappa: np.where(
        kappa < 1,
        kappa * np.cos(z) - np.log(2 * np.pi * sp.i0(kappa)),
        kappa * sp.cosm1(z) - np.log(2 * np.pi * sp.i0e(kappa)),
    ),
)


def _log_mass(a: Array, b: Array) -> Array:
    """The logarithm of the normal probability of [a, b], worked out in the left tail, where it is accurate."""
    flip = a > 0
    low, high = np.where(flip, -b, a), np.where(flip, -a, b)
    upper = sp.log_ndtr(high)
    left = upper + np.log(-np.expm1(sp.log_ndtr(low) - upper))
    return np.where(high <= 0, left, np.log1p(-sp.ndtr(low) - sp.ndtr(-high)))


def _truncated_quantile(below: Array, above: Array, a: Array, b: Array) -> Array:
    """From the probabilities on each side: ndtr(z) = above ndtr(a) + below ndtr(b)."""

    def from_left(below: Array, above: Array, a: Array, b: Array) -> Array:
        upper = sp.log_ndtr(b)
        return upper + np.log(below + above * np.exp(sp.log_ndtr(a) - upper))

    left, right = from_left(below, above, a, b), from_left(above, below, -b, -a)
    return np.where(left < right, sp.ndtri_exp(left), -sp.ndtri_exp(right))


truncnorm = univariate(
    "truncnorm",
    lambda a, b: (a, b),
    lambda a, b: a < b,
    logpdf=lambda z, a, b: -z * z / 2 - LOG_ROOT_TWO_PI - _log_mass(a, b),
    cdf=lambda z, a, b: np.exp(_log_mass(a, z) - _log_mass(a, b)),
    sf=lambda z, a, b: np.exp(_log_mass(z, b) - _log_mass(a, b)),
    logcdf=lambda z, a, b: sp.log_expit(_log_mass(a, z) - _log_mass(z, b)),
    logsf=lambda z, a, b: sp.log_expit(_log_mass(z, b) - _log_mass(a, z)),
    ppf=lambda q, a, b: _truncated_quantile(q, 1 - q, a, b),
    isf=lambda q, a, b: _truncated_quantile(1 - q, q, a, b),
)
