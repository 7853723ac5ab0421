"""`scipy.stats`, with mirrors of the common distributions."""

# ruff: noqa: F401
import scipy.stats

from .._mirrors import fall_through
from ._descriptive import entropy, gmean, kurtosis, skew, zscore
from ._discrete import bernoulli, betabinom, binom, geom, nbinom, poisson
from ._multivariate import dirichlet, multinomial, multivariate_normal, multivariate_t
from ._positive import (
    beta,
    chi,
    chi2,
    expon,
    f,
    fisk,
    gamma,
    genpareto,
    halfcauchy,
    halfnorm,
    invgamma,
    invgauss,
    lognorm,
    loguniform,
    lomax,
    pareto,
    rayleigh,
    uniform,
    weibull_min,
)
from ._real_line import (
    cauchy,
    genextreme,
    gumbel_l,
    gumbel_r,
    laplace,
    logistic,
    norm,
    skewnorm,
    t,
    truncnorm,
    vonmises,
)

__getattr__, __dir__ = fall_through(__name__, scipy.stats)
