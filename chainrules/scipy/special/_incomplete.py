"""The incomplete gamma and beta functions, the distribution functions made of them, and their inverses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import ArrayLike, Tracer, composite_rule, scalar_rule, strong_multiply
from .. import _ufuncs as sp
from .._mirrors import Array, Function, opaque
from .._values import known_false, replaced
from ._expansions import Regions, expansion_derivative
from ._recurrences import fraction_tails, nested_sums, term_numbers


@opaque
def beta_kernel(x: Array, j: Array, k: Array, rest: Array) -> Array:
    """x**j (1 - x)**k exp(rest). Its rule is right at x = 0 and 1, where that of exp(log(...)) is not."""
    with np.errstate(all="ignore"):
        return np.exp(sp.xlogy(j, x) + sp.xlog1py(k, -x) + rest)


def _kernel_slope(y: Array, x: Array, j: Array, k: Array, rest: Array) -> Array:
    slope = strong_multiply(j, beta_kernel(x, j - 1, k, rest))
    if not isinstance(k, Tracer) and known_false(k != 0):  # the other term would be 0 * NaN for x > 1
        return slope
    return slope - strong_multiply(k, beta_kernel(x, j, k - 1, rest))


scalar_rule(
    beta_kernel,
    _kernel_slope,
    lambda y, x, j, k, rest: strong_multiply(y, np.log(x)),
    lambda y, x, j, k, rest: strong_multiply(y, np.log1p(-x)),
    lambda y, x, j, k, rest: y,
)


def power_product(x: Array, powers: Array, rest: Array, axis: Any) -> Array:
    """exp(rest) prod(x**powers). An x of 0 stays out of the logarithm, in which its slope would be lost."""
    zero = x == 0
    y = np.exp(np.sum(sp.xlogy(powers, replaced(x, zero, 1)), axis) + rest)
    return y if known_false(zero) else y * np.prod(np.where(zero, x**powers, 1), axis)


def gamma_density(a: Array, x: Array) -> Array:
    """1 / gamma(a) is spelt a / gamma(a + 1), which is smooth at 0."""
    return np.where(x == np.inf, 0, strong_multiply(a, beta_kernel(x, a - 1, 0, -x - sp.gammaln(a + 1))))


def beta_density(a: Array, b: Array, x: Array) -> Array:
    """As in `_beta_factor`, 1 / B(a, b) has a form that is smooth where a or b is 0."""
    return strong_multiply(a / (a + b) * (b / (a + b + 1)), beta_kernel(x, a - 1, b - 1, -sp.betaln(a + 1, b + 1)))


def t_log_density(df: Array, t: Array) -> Array:
    finite = -sp.betaln(df / 2, 0.5) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(t * t / df)
    return np.where(df == np.inf, -t * t / 2 - math.log(2 * math.pi) / 2, finite)


def _lower_gamma(depth: int, a: Array, x: Array) -> Array:
    """P(a, x), by its series (DLMF 8.7.1)."""
    return np.exp(a * np.log(x) - x - sp.gammaln(a + 1)) * nested_sums(1.0, x / (a + term_numbers(1, depth)))[0]


def _upper_gamma(depth: int, a: Array, x: Array) -> Array:
    """P(a, x) - 1, by Legendre's continued fraction."""
    gap, k = x - a, term_numbers(1, depth)
    fraction = fraction_tails(k * (a - k) / ((gap + (2 * k - 1)) * (gap + (2 * k + 1))))[0]
    return -a * np.exp(a * np.log(x) - x - sp.gammaln(a + 1)) / ((gap + 1) * fraction)


def _beta_fraction(depth: int, a: Array, b: Array, x: Array) -> Array:
    """I_x(a, b) a B(a, b) / (x**a (1 - x)**b), by the continued fraction of DLMF 8.17.22."""
    k = term_numbers(2, depth)
    m = k // 2
    numerators = np.where(k % 2 == 0, m * (b - m), -(a + m) * (a + b + m)) * x / ((a + (k - 1)) * (a + k))
    return 1 / (1 - (a + b) * x / (a + 1) / fraction_tails(numerators)[0])  # in the first term, a factor a cancels


def _beta_factor(a: Array, b: Array, x: Array) -> Array:
    """x**a (1 - x)**b / (a b B(a, b)), in a form that is smooth where a or b is 0."""
    return np.exp(a * np.log(x) + b * np.log1p(-x) - sp.betaln(a + 1, b + 1)) / (a + b) / (a + b + 1)


def _lower_beta(depth: int, a: Array, b: Array, x: Array) -> Array:
    return b * _beta_factor(a, b, x) * _beta_fraction(depth, a, b, x)


def _upper_beta(depth: int, a: Array, b: Array, x: Array) -> Array:
    return -a * _beta_factor(a, b, x) * _beta_fraction(depth, b, a, 1 - x)


def _central_t(depth: int, df: Array, t: Array) -> Array:
    return t * np.exp(t_log_density(df, t)) * _beta_fraction(depth, 0.5, df / 2, t * t / (df + t * t))


def _outer_t(depth: int, df: Array, t: Array) -> Array:
    return -t / df * np.exp(t_log_density(df, t)) * _beta_fraction(depth, df / 2, 0.5, df / (df + t * t))


def _gamma_regions(a: Array, x: Array) -> Regions:
    return [((x == 0) | np.isinf(x) | np.isinf(a), None), (x < a + 1, _lower_gamma), (x >= a + 1, _upper_gamma)]


def _beta_regions(a: Array, b: Array, x: Array) -> Regions:
    low = x < (a + 1) / (a + b + 2)
    return [((x == 0) | (x == 1) | np.isinf(a + b), None), (low, _lower_beta), (~low, _upper_beta)]


def _t_regions(df: Array, t: Array) -> Regions:
    central = t * t * (df + 2) < 3 * df
    return [(np.isinf(t * t) | np.isinf(df), None), (central, _central_t), (~central, _outer_t)]


gammainc_derivative = expansion_derivative(sp.gammainc, 2, _gamma_regions, density=gamma_density)
betainc_derivative = expansion_derivative(sp.betainc, 3, _beta_regions, density=beta_density)
stdtr_derivative = expansion_derivative(sp.stdtr, 2, _t_regions)


def _scaled(slope: Function, factor: int) -> Function:
    return lambda y, *args: factor * slope(*args)


def distribution_rules(cdf: Function, inverse: Function, *slopes: Function, sign: int = 1) -> None:
    """Register rules for `cdf`, whose partials are `sign` times `slopes`, and for its inverse in the last argument."""
    density = slopes[-1]

    def implicit(slope: Function) -> Function:
        return lambda y, *args: -strong_multiply(slope(*args[:-1], y), 1 / density(*args[:-1], y))

    scalar_rule(cdf, *(_scaled(slope, sign) for slope in slopes))
    scalar_rule(inverse, *map(implicit, slopes[:-1]), lambda y, *args: sign / density(*args[:-1], y))


_GAMMA = (lambda a, x: gammainc_derivative(a, x, orders=(1, 0)), gamma_density)
_BETA = (
    lambda a, b, x: betainc_derivative(a, b, x, orders=(1, 0, 0)),
    lambda a, b, x: betainc_derivative(a, b, x, orders=(0, 1, 0)),
    beta_density,
)
distribution_rules(sp.gammainc, sp.gammaincinv, *_GAMMA)
distribution_rules(sp.gammaincc, sp.gammainccinv, *_GAMMA, sign=-1)
distribution_rules(sp.betainc, sp.betaincinv, *_BETA)
distribution_rules(sp.betaincc, sp.betainccinv, *_BETA, sign=-1)
distribution_rules(
    sp.stdtr,
    sp.stdtrit,
    lambda df, t: stdtr_derivative(df, t, orders=(1, 0)),
    lambda df, t: np.exp(t_log_density(df, t)),
)


def _f_share(a: Array, b: Array) -> Array:
    """a / (a + b), also for an infinite a."""
    infinite = a == np.inf
    return np.where(infinite, 1, a) / np.where(infinite, 1, a + b)


def _not_negative(x: Array) -> Array:
    """SciPy gives NaN below 0, whatever the signs of the other arguments."""
    return replaced(x, x < 0, np.nan)


def _f_product(dfn: Array, dfd: Array, x: Array) -> Array:
    return replaced(dfn * _not_negative(x), (dfn <= 0) | (dfd <= 0), np.nan)


def _f_quantile(dfn: Array, dfd: Array, p: Array) -> Array:
    return dfd * sp.betaincinv(dfn / 2, dfd / 2, p) / (dfn * sp.betainccinv(dfd / 2, dfn / 2, p))


_DEFINITIONS: dict[np.ufunc, Function] = {
    sp.chdtr: lambda v, x: sp.gammainc(v / 2, x / 2),
    sp.chdtrc: lambda v, x: sp.gammaincc(v / 2, x / 2),
    sp.chdtri: lambda v, p: 2 * sp.gammainccinv(v / 2, p),
    sp.gdtr: lambda a, b, x: sp.gammainc(b, a * _not_negative(x)),
    sp.gdtrc: lambda a, b, x: sp.gammaincc(b, a * _not_negative(x)),
    sp.fdtr: lambda dfn, dfd, x: sp.betainc(dfn / 2, dfd / 2, _f_share(_f_product(dfn, dfd, x), dfd)),
    sp.fdtrc: lambda dfn, dfd, x: sp.betainc(dfd / 2, dfn / 2, 1 / (1 + _f_product(dfn, dfd, x) / dfd)),
    sp.fdtri: _f_quantile,
}
for _ufunc, _definition in _DEFINITIONS.items():
    composite_rule(_ufunc, *[ArrayLike] * _ufunc.nin)(_definition)


def _binomial_slope(k: Array, n: Array, p: Array) -> Array:
    return np.where(np.floor(k) == n, 0, beta_density(np.floor(k) + 1, n - np.floor(k), p))


scalar_rule(sp.pdtr, None, lambda y, k, m: -gamma_density(np.floor(k) + 1, m))
scalar_rule(sp.pdtrc, None, lambda y, k, m: gamma_density(np.floor(k) + 1, m))
scalar_rule(sp.bdtr, None, None, lambda y, k, n, p: -_binomial_slope(k, np.trunc(n), p))
scalar_rule(sp.bdtrc, None, None, lambda y, k, n, p: np.where(k < 0, 0, _binomial_slope(k, np.trunc(n), p)))
scalar_rule(sp.nbdtr, None, None, lambda y, k, n, p: beta_density(np.trunc(n), np.trunc(k) + 1, p))
scalar_rule(sp.nbdtrc, None, None, lambda y, k, n, p: -beta_density(np.trunc(n), np.trunc(k) + 1, p))
