"""Distributions of vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.stats

from ... import ignore_derivatives
from .. import _ufuncs as sp
from .._mirrors import Array, Function, unsupported
from ..linalg import solve_triangular
from ..special._incomplete import power_product
from ._distribution import Distribution, mirror_frozen
from ._univariate import as_float64

_LOG_TWO_PI = math.log(2 * math.pi)
_SINGULAR = 1e6 * np.finfo(float).eps  # SciPy's threshold, relative to the largest eigenvalue


def _location_and_root(mean: Any, cov: Any, allow_singular: bool = False) -> tuple[Array, Array]:
    """The mean as a vector, and the Cholesky factor of the covariance, which may be given as a number or a diagonal."""
    cov = as_float64(cov.covariance if isinstance(cov, scipy.stats.Covariance) else 1 if cov is None else cov)
    mean = np.zeros(len(cov) if cov.ndim else 1) if mean is None else as_float64(mean)
    if mean.size == 1 and cov.size == 1:
        mean, cov = np.reshape(mean, 1), np.reshape(cov, (1, 1))
    size = mean.size
    if mean.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
        raise ValueError(f"a mean of shape {mean.shape} and a covariance of shape {cov.shape} don't fit together.")
    cov = cov if cov.ndim == 2 else cov * np.eye(size)
    if allow_singular:
        spectrum = np.linalg.eigvalsh(ignore_derivatives(cov))
        if spectrum[0] <= _SINGULAR * spectrum[-1]:
            raise unsupported("stats.multivariate_normal with a singular covariance", "Work in the subspace it spans.")
    return mean, np.linalg.cholesky(cov)


def _half_log_determinant(root: Array) -> Array:
    return np.sum(np.log(np.diagonal(root)))


def _squared_distance(x: Any, mean: Array, root: Array) -> Array:
    """Of Mahalanobis. The last axis of x holds the components; in one dimension a vector holds several points."""
    x, size = as_float64(x), len(mean)
    offset = (x[:, None] if x.ndim == 1 and size == 1 else x) - mean
    white = solve_triangular(root, np.reshape(offset, (-1, size)).T, lower=True, check_finite=False)
    return np.squeeze(np.reshape(np.sum(np.square(white), axis=0), offset.shape[:-1]))


def _normal_logpdf(x: Array, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    mean, root = _location_and_root(mean, cov, allow_singular)
    return -(_squared_distance(x, mean, root) + len(mean) * _LOG_TWO_PI) / 2 - _half_log_determinant(root)


def _normal_entropy(mean: Any = None, cov: Any = 1) -> Array:
    mean, root = _location_and_root(mean, cov)
    return len(mean) * (_LOG_TWO_PI + 1) / 2 + _half_log_determinant(root)


def _t_logpdf(x: Array, loc: Any = None, shape: Any = 1, df: Any = 1) -> Array:
    df = as_float64(1 if df is None else df)
    if not df > 0:
        raise ValueError("df must be greater than zero.")
    if df == np.inf:
        return _normal_logpdf(x, loc, shape)
    loc, root = _location_and_root(loc, shape)
    half = len(loc) / 2
    constant = sp.gammaln(half) - sp.betaln(df / 2, half) - half * np.log(df * np.pi) - _half_log_determinant(root)
    return constant - (df / 2 + half) * np.log1p(_squared_distance(x, loc, root) / df)


def _log_beta(alpha: Array) -> Array:
    return np.sum(sp.gammaln(alpha)) - sp.gammaln(np.sum(alpha))


def _concentrations(alpha: Any) -> Array:
    alpha = as_float64(alpha)
    if alpha.ndim != 1 or np.any(alpha <= 0):
        raise ValueError("the Dirichlet distribution's alpha must be a vector of positive numbers.")
    return alpha


def _dirichlet_powers(x: Array, alpha: Array) -> tuple[Array, Array, Array]:
    x, alpha = as_float64(x), _concentrations(alpha)
    if not x.ndim or x.ndim > 2 or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"x must have {len(alpha)} components or one fewer, along its first axis; it is {x.shape}.")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    p, exponents = ignore_derivatives((x, alpha - 1 if x.ndim == 1 else alpha[:, None] - 1))
    if np.any((p < 0) | (p > 1) | ((p == 0) & (exponents < 0)) | (abs(np.sum(p, axis=0) - 1) > 1e-9)):
        raise ValueError("x must lie in the simplex, and not on a face where the density is infinite.")
    return np.squeeze(x.T, 0) if x.shape[1:] == (1,) else x.T, alpha - 1, -_log_beta(alpha)


def _dirichlet_entropy(alpha: Array) -> Array:
    alpha = _concentrations(alpha)
    total = np.sum(alpha)
    return _log_beta(alpha) + (total - len(alpha)) * sp.psi(total) - np.sum((alpha - 1) * sp.psi(alpha))


def _multinomial_powers(x: Array, n: Array, p: Array) -> tuple[Array, Array, Array]:
    """As in SciPy, the last probability is what the others leave."""
    x, n, p = ignore_derivatives(as_float64(x)), ignore_derivatives(as_float64(n)), as_float64(p)
    if not x.ndim or x.shape[-1] != p.shape[-1]:
        raise ValueError(f"x and p must have the same last axis; their shapes are {x.shape} and {p.shape}.")
    rest = 1 - np.sum(p[..., :-1], axis=-1, keepdims=True)
    gap = ignore_derivatives(p[..., -1:] - rest)
    rounding = np.where(np.abs(gap) < 1e-15, gap, 0)
    p = np.concatenate([p[..., :-1], rest + rounding], axis=-1)
    with np.errstate(all="ignore"):
        ways = sp.gammaln(n + 1) - np.sum(sp.gammaln(x + 1), axis=-1)
    possible = np.all((x >= 0) & (x == np.floor(x)), axis=-1) & (np.sum(x, axis=-1) == n)
    invalid = np.any((p < 0) | (p > 1), axis=-1) | (n < 0)
    p = p * np.where(invalid, np.nan, 1)[..., None]
    return p, np.where(possible[..., None], x, 0), np.where(invalid, np.nan, np.where(possible, ways, -np.inf))


def _multivariate(name: str, density: str, logarithm: Function, **others: Function) -> Any:
    methods = {f"log{density}": logarithm, density: lambda *args, **kwds: np.exp(logarithm(*args, **kwds))}
    return Distribution(name, getattr(scipy.stats, name), {**methods, **others})


def _on_simplex(name: str, density: str, powers: Function, **others: Function) -> Any:
    """A density exp(rest) prod(shares**exponents), along the last axis. `powers` gives (shares, exponents, rest)."""

    def logarithm(*args: Any, **kwds: Any) -> Array:
        shares, exponents, rest = powers(*args, **kwds)
        return np.sum(sp.xlogy(exponents, shares), axis=-1) + rest

    def product(*args: Any, **kwds: Any) -> Array:
        shares, exponents, rest = powers(*args, **kwds)
        return power_product(shares, exponents, rest, -1)

    return _multivariate(name, density, logarithm, **{density: product}, **others)


multivariate_normal = _multivariate("multivariate_normal", "pdf", _normal_logpdf, entropy=_normal_entropy)
multivariate_t = _multivariate("multivariate_t", "pdf", _t_logpdf)
dirichlet = _on_simplex("dirichlet", "pdf", _dirichlet_powers, entropy=_dirichlet_entropy)
multinomial = _on_simplex("multinomial", "pmf", _multinomial_powers)

mirror_frozen(
    scipy.stats.multivariate_normal(),
    lambda frozen: (scipy.stats.multivariate_normal, (frozen.mean, frozen.cov, frozen.allow_singular), {}),
)
mirror_frozen(scipy.stats.dirichlet([1, 1]), lambda frozen: (scipy.stats.dirichlet, (frozen.alpha,), {}))
