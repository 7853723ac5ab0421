"""Distributions on the integers. Their methods are step functions of the count, so its derivative is zero."""

from __future__ import annotations

import numpy as np

from .. import _ufuncs as sp
from .._mirrors import Array
from ..special._incomplete import beta_kernel
from ._univariate import HALF_LINE, univariate


def _log_choose(n: Array, k: Array) -> Array:
    return -np.log1p(n) - sp.betaln(n - k + 1, k + 1)


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _is_count(n: Array) -> Array:
    return (n >= 0) & (n == np.floor(n))


def _log_ways(k: Array, n: Array) -> Array:
    """log(gamma(n + k) / (gamma(n) k!))"""
    return -np.log(n + k) - sp.betaln(n, k + 1)


poisson = univariate(
    "poisson",
    HALF_LINE,
    lambda mu: mu >= 0,
    logpmf=lambda k, mu: sp.xlogy(k, mu) - mu - sp.gammaln(k + 1),
    pmf=lambda k, mu: beta_kernel(mu, k, 0, -mu - sp.gammaln(k + 1)),
    cdf=sp.pdtr,
    sf=sp.pdtrc,
    mean=lambda mu: mu,
    var=lambda mu: mu,
)
bernoulli = univariate(
    "bernoulli",
    (0, 1),
    _is_probability,
    logpmf=lambda k, p: np.where(k == 0, np.log1p(-p), np.log(p)),
    pmf=lambda k, p: np.where(k == 0, 1 - p, p),
    cdf=lambda k, p: 1 - p + 0 * k,
    sf=lambda k, p: p + 0 * k,
    mean=lambda p: p,
    var=lambda p: p * (1 - p),
    entropy=lambda p: sp.entr(p) + sp.entr(1 - p),
)
binom = univariate(
    "binom",
    lambda n, p: (0, n),
    lambda n, p: _is_count(n) & _is_probability(p),
    logpmf=lambda k, n, p: _log_choose(n, k) + sp.xlogy(k, p) + sp.xlog1py(n - k, -p),
    pmf=lambda k, n, p: beta_kernel(p, k, n - k, _log_choose(n, k)),
    cdf=lambda k, n, p: sp.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: sp.betainc(k + 1, n - k, p),
    mean=lambda n, p: n * p,
    var=lambda n, p: n * p * (1 - p),
)
nbinom = univariate(
    "nbinom",
    HALF_LINE,
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpmf=lambda k, n, p: _log_ways(k, n) + n * np.log(p) + sp.xlog1py(k, -p),
    pmf=lambda k, n, p: beta_kernel(p, n, k, _log_ways(k, n)),
    cdf=lambda k, n, p: sp.betainc(n, k + 1, p),
    sf=lambda k, n, p: sp.betaincc(n, k + 1, p),
    mean=lambda n, p: n * (1 - p) / p,
    var=lambda n, p: n * (1 - p) / p**2,
)
geom = univariate(
    "geom",
    (1, np.inf),
    lambda p: (p > 0) & (p <= 1),
    logpmf=lambda k, p: sp.xlog1py(k - 1, -p) + np.log(p),
    pmf=lambda k, p: beta_kernel(p, 1, k - 1, 0),
    cdf=lambda k, p: sp.betainc(1.0, k, p),
    logsf=lambda k, p: k * np.log1p(-p),
    sf=lambda k, p: beta_kernel(p, 0, k, 0),
    mean=lambda p: 1 / p,
    var=lambda p: (1 - p) / p**2,
)
betabinom = univariate(
    "betabinom",
    lambda n, a, b: (0, n),
    lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    logpmf=lambda k, n, a, b: _log_choose(n, k) + sp.betaln(k + a, n - k + b) - sp.betaln(a, b),
    mean=lambda n, a, b: n * a / (a + b),
    var=lambda n, a, b: n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1)),
)
