"""Continuous distributions on the half line or an interval."""

from __future__ import annotations

import math

import numpy as np

from ... import strong_multiply
from .. import _ufuncs as sp
from .._mirrors import Array
from ..special._incomplete import beta_density, beta_kernel, gamma_density
from ._real_line import LOG_ROOT_TWO_PI, LOG_TWO, log1p_over
from ._univariate import HALF_LINE, UNIT_INTERVAL, univariate

_ROOT_TWO = math.sqrt(2)


def _open_at_zero(z: Array, log_density: Array) -> Array:
    return np.where(z == 0, -np.inf, log_density)


def _gamma_log_density(z: Array, a: Array) -> Array:
    return sp.xlogy(a - 1, z) - z - sp.gammaln(a)


def _gamma_entropy(a: Array) -> Array:
    return a + sp.gammaln(a) + (1 - a) * sp.psi(a)


def _f_log_rest(z: Array, n: Array, d: Array) -> Array:
    """The logarithm of the F density, without its power of z."""
    return n / 2 * np.log(n / d) - (n + d) / 2 * np.log1p(n * z / d) - sp.betaln(n / 2, d / 2)


def _fisk_log_tail(z: Array, c: Array) -> Array:
    return np.where(z < 1, -np.log1p(z**c), sp.log_expit(-c * np.log(z)))


uniform = univariate(
    "uniform",
    UNIT_INTERVAL,
    logpdf=lambda z: np.where(np.isnan(z), np.nan, 0.0),
    cdf=lambda z: z,
    sf=lambda z: 1 - z,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
    mean=lambda: 0.5,
    var=lambda: 1 / 12,
    entropy=lambda: 0.0,
)
beta = univariate(
    "beta",
    UNIT_INTERVAL,
    logpdf=lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
    pdf=lambda z, a, b: beta_density(a, b, z),
    cdf=lambda z, a, b: sp.betainc(a, b, z),
    sf=lambda z, a, b: sp.betaincc(a, b, z),
    ppf=lambda q, a, b: sp.betaincinv(a, b, q),
    isf=lambda q, a, b: sp.betainccinv(a, b, q),
    mean=lambda a, b: a / (a + b),
    var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    entropy=lambda a, b: sp.betaln(a, b) - (a - 1) * sp.psi(a) - (b - 1) * sp.psi(b) + (a + b - 2) * sp.psi(a + b),
)
expon = univariate(
    "expon",
    HALF_LINE,
    logpdf=lambda z: -z,
    logsf=lambda z: -z,
    ppf=lambda q: -np.log1p(-q),
    isf=lambda q: -np.log(q),
    mean=lambda: 1.0,
    var=lambda: 1.0,
    entropy=lambda: 1.0,
)
gamma = univariate(
    "gamma",
    HALF_LINE,
    logpdf=_gamma_log_density,
    pdf=lambda z, a: gamma_density(a, z),
    cdf=lambda z, a: sp.gammainc(a, z),
    sf=lambda z, a: sp.gammaincc(a, z),
    ppf=lambda q, a: sp.gammaincinv(a, q),
    isf=lambda q, a: sp.gammainccinv(a, q),
    mean=lambda a: a,
    var=lambda a: a,
    entropy=_gamma_entropy,
)
chi2 = univariate(
    "chi2",
    HALF_LINE,
    logpdf=lambda z, df: _gamma_log_density(z / 2, df / 2) - LOG_TWO,
    pdf=lambda z, df: gamma_density(df / 2, z / 2) / 2,
    cdf=lambda z, df: sp.chdtr(df, z),
    sf=lambda z, df: sp.chdtrc(df, z),
    ppf=lambda q, df: 2 * sp.gammaincinv(df / 2, q),
    isf=lambda q, df: sp.chdtri(df, q),
    mean=lambda df: df,
    var=lambda df: 2 * df,
    entropy=lambda df: _gamma_entropy(df / 2) + LOG_TWO,
)
chi = univariate(
    "chi",
    HALF_LINE,
    logpdf=lambda z, df: sp.xlogy(df - 1, z) - z * z / 2 - (df / 2 - 1) * LOG_TWO - sp.gammaln(df / 2),
    pdf=lambda z, df: beta_kernel(z, df - 1, 0, -z * z / 2 - (df / 2 - 1) * LOG_TWO - sp.gammaln(df / 2)),
    cdf=lambda z, df: sp.chdtr(df, z * z),
    sf=lambda z, df: sp.chdtrc(df, z * z),
    ppf=lambda q, df: np.sqrt(2 * sp.gammaincinv(df / 2, q)),
    isf=lambda q, df: np.sqrt(sp.chdtri(df, q)),
)
invgamma = univariate(
    "invgamma",
    HALF_LINE,
    logpdf=lambda z, a: _open_at_zero(z, -(a + 1) * np.log(z) - 1 / z - sp.gammaln(a)),
    cdf=lambda z, a: sp.gammaincc(a, 1 / z),
    sf=lambda z, a: sp.gammainc(a, 1 / z),
    ppf=lambda q, a: 1 / sp.gammainccinv(a, q),
    isf=lambda q, a: 1 / sp.gammaincinv(a, q),
    mean=lambda a: np.where(a > 1, 1 / (a - 1), np.inf),
    var=lambda a: np.where(a > 2, 1 / ((a - 1) ** 2 * (a - 2)), np.inf),
    entropy=lambda a: a + sp.gammaln(a) - (1 + a) * sp.psi(a),
)
f = univariate(
    "f",
    HALF_LINE,
    logpdf=lambda z, n, d: sp.xlogy(n / 2 - 1, z) + _f_log_rest(z, n, d),
    pdf=lambda z, n, d: beta_kernel(z, n / 2 - 1, 0, _f_log_rest(z, n, d)),
    cdf=lambda z, n, d: sp.fdtr(n, d, z),
    sf=lambda z, n, d: sp.fdtrc(n, d, z),
    ppf=lambda q, n, d: sp.fdtri(n, d, q),
    isf=lambda q, n, d: d * sp.betainccinv(n / 2, d / 2, q) / (n * sp.betaincinv(d / 2, n / 2, q)),
    mean=lambda n, d: np.where(d > 2, d / (d - 2), np.inf),
)
lognorm = univariate(
    "lognorm",
    HALF_LINE,
    logpdf=lambda z, s: _open_at_zero(z, -((np.log(z) / s) ** 2) / 2 - np.log(s * z) - LOG_ROOT_TWO_PI),
    cdf=lambda z, s: sp.ndtr(np.log(z) / s),
    sf=lambda z, s: sp.ndtr(-np.log(z) / s),
    logcdf=lambda z, s: sp.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: sp.log_ndtr(-np.log(z) / s),
    ppf=lambda q, s: np.exp(s * sp.ndtri(q)),
    isf=lambda q, s: np.exp(-s * sp.ndtri(q)),
    mean=lambda s: np.exp(s * s / 2),
    var=lambda s: np.exp(s * s) * np.expm1(s * s),
    entropy=lambda s: np.log(s) + LOG_ROOT_TWO_PI + 0.5,
)
weibull_min = univariate(
    "weibull_min",
    HALF_LINE,
    logpdf=lambda z, c: np.log(c) + sp.xlogy(c - 1, z) - z**c,
    pdf=lambda z, c: c * beta_kernel(z, c - 1, 0, -(z**c)),
    logsf=lambda z, c: -(z**c),
    ppf=lambda q, c: (-np.log1p(-q)) ** (1 / c),
    isf=lambda q, c: (-np.log(q)) ** (1 / c),
    mean=lambda c: sp.gamma(1 + 1 / c),
    var=lambda c: sp.gamma(1 + 2 / c) - sp.gamma(1 + 1 / c) ** 2,
    entropy=lambda c: np.euler_gamma * (1 - 1 / c) - np.log(c) + 1,
)
rayleigh = univariate(
    "rayleigh",
    HALF_LINE,
    logpdf=lambda z: np.log(z) - z * z / 2,
    pdf=lambda z: z * np.exp(-z * z / 2),
    logsf=lambda z: -z * z / 2,
    ppf=lambda q: np.sqrt(-2 * np.log1p(-q)),
    isf=lambda q: np.sqrt(-2 * np.log(q)),
    mean=lambda: math.sqrt(math.pi / 2),
    var=lambda: 2 - math.pi / 2,
)
pareto = univariate(
    "pareto",
    (1.0, np.inf),
    logpdf=lambda z, b: np.log(b) - (b + 1) * np.log(z),
    logsf=lambda z, b: -b * np.log(z),
    ppf=lambda q, b: np.exp(-np.log1p(-q) / b),
    isf=lambda q, b: q ** (-1 / b),
    mean=lambda b: np.where(b > 1, b / (b - 1), np.inf),
    var=lambda b: np.where(b > 2, b / ((b - 1) ** 2 * (b - 2)), np.inf),
    entropy=lambda b: 1 + 1 / b - np.log(b),
)
lomax = univariate(
    "lomax",
    HALF_LINE,
    logpdf=lambda z, c: np.log(c) - (c + 1) * np.log1p(z),
    logsf=lambda z, c: -c * np.log1p(z),
    ppf=lambda q, c: np.expm1(-np.log1p(-q) / c),
    isf=lambda q, c: np.expm1(-np.log(q) / c),
)
genpareto = univariate(
    "genpareto",
    lambda c: (0.0, np.where(c < 0, -1 / c, np.inf)),
    np.isfinite,
    logpdf=lambda z, c: -strong_multiply(1 + c, log1p_over(c, z)),
    logsf=lambda z, c: -log1p_over(c, z),
    ppf=lambda q, c: -sp.boxcox1p(-q, -c),
    isf=lambda q, c: -sp.boxcox(q, -c),
)
fisk = univariate(
    "fisk",
    HALF_LINE,
    logpdf=lambda z, c: np.log(c) + sp.xlogy(c - 1, z) + 2 * _fisk_log_tail(z, c),
    pdf=lambda z, c: c * beta_kernel(z, c - 1, 0, 2 * _fisk_log_tail(z, c)),
    logcdf=lambda z, c: sp.log_expit(c * np.log(z)),
    logsf=_fisk_log_tail,
    ppf=lambda q, c: (q / (1 - q)) ** (1 / c),
    isf=lambda q, c: ((1 - q) / q) ** (1 / c),
)
halfnorm = univariate(
    "halfnorm",
    HALF_LINE,
    logpdf=lambda z: LOG_TWO - LOG_ROOT_TWO_PI - z * z / 2,
    cdf=lambda z: sp.erf(z / _ROOT_TWO),
    logsf=lambda z: np.where(z < 1, np.log1p(-sp.erf(z / _ROOT_TWO)), LOG_TWO + sp.log_ndtr(-z)),
    ppf=lambda q: _ROOT_TWO * sp.erfinv(q),
    isf=lambda q: _ROOT_TWO * sp.erfcinv(q),
    mean=lambda: math.sqrt(2 / math.pi),
    var=lambda: 1 - 2 / math.pi,
    entropy=lambda: LOG_ROOT_TWO_PI - LOG_TWO + 0.5,
)
halfcauchy = univariate(
    "halfcauchy",
    HALF_LINE,
    logpdf=lambda z: math.log(2 / math.pi) - 2 * np.log(np.hypot(1, z)),
    cdf=lambda z: np.arctan(z) * 2 / np.pi,
    sf=lambda z: np.arctan2(1, z) * 2 / np.pi,
    ppf=lambda q: np.tan(np.pi / 2 * q),
    isf=lambda q: 1 / np.tan(np.pi / 2 * q),
)
invgauss = univariate(
    "invgauss",
    HALF_LINE,
    logpdf=lambda z, mu: _open_at_zero(z, -LOG_ROOT_TWO_PI - 1.5 * np.log(z) - (z / mu - 1) ** 2 / (2 * z)),
    mean=lambda mu: mu,
    var=lambda mu: mu**3,
)
loguniform = univariate(
    "loguniform",
    lambda a, b: (a, b),
    lambda a, b: (a > 0) & (a < b),
    logpdf=lambda z, a, b: -np.log(z * np.log(b / a)),
    cdf=lambda z, a, b: np.log(z / a) / np.log(b / a),
    sf=lambda z, a, b: np.log(b / z) / np.log(b / a),
    ppf=lambda q, a, b: a * (b / a) ** q,
    isf=lambda q, a, b: b * (a / b) ** q,
)
