"""Reparameterised draws: a random draw as a function of its parameters and of noise that doesn't depend on them.

The noise comes from the user's generator, in NumPy's own order, so the numbers are those of the plain call.
"""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numpy as np

from ...core.errors import NoRuleError, user_line
from ...core.values.aliases import Array, Function
from ...core.values.arrays import as_array, cast, example_of
from ...core.values.trees import map_leaves
from ...tracing.traced import python_number
from ..creation import undifferentiated
from .unfollowed import only_constants, unfollowed

Generator = np.random.Generator | np.random.RandomState

_REARRANGING = ("choice", "permutation", "permuted", "shuffle")
_TIED = 1e-8
"""Eigenvalues of a covariance count as equal, or as 0, within this share of the larger."""


def is_draw(f: Any) -> bool:
    """Whether `f` is one of NumPy's own methods of a generator. `np.random.normal` and its kin are such methods."""
    return (
        isinstance(getattr(f, "__self__", None), Generator) and type(getattr(f, "__func__", None)) is not FunctionType
    )


def _noise(draw: Function, size: Any, *parameters: Any) -> list[Array]:
    """Draws with the default parameters, and then the given parameters as arrays."""
    arrays = [cast(as_array(x), float) for x in parameters]
    shape = np.broadcast_shapes(*map(np.shape, arrays)) if size is None else size
    return [draw(size=shape), *(np.broadcast_to(x, shape) for x in arrays)]


def _located(draw: Function, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
    noise, loc, scale = _noise(draw, size, loc, scale)
    return loc + scale * noise


def _scaled(draw: Function, scale: Any = 1.0, size: Any = None) -> Array:
    noise, scale = _noise(draw, size, scale)
    return scale * noise


def _uniform(draw: Function, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
    noise, low, high = _noise(draw, size, low, high)
    return low + (high - low) * noise


def _lognormal(draw: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
    return np.exp(_located(draw.__self__.normal, mean, sigma, size))


def _spectral_root(cov: Array, method: str, legacy: bool) -> tuple[Array, Array]:
    """The eigenvalues, and NumPy's choice of A for A A' = cov."""
    if method == "eigh":
        values, vectors = np.linalg.eigh(cov)
    else:
        left, values, right = np.linalg.svd(cov)
        vectors = right.T if legacy else left
    return values, vectors * np.sqrt(np.abs(values))


def _root(cov: Array, method: str, legacy: bool) -> Array:
    if method == "cholesky":
        return np.linalg.cholesky(cov)
    values, fixed = _spectral_root(undifferentiated(cov), method, legacy)
    values = np.sort(values)
    if values[0] <= len(values) * np.finfo(float).eps * values[-1]:
        raise NoRuleError(
            f"multivariate_normal has no derivative in a `cov` that is singular, at {user_line()}.\n"
            "Multiply standard normal draws by a factor of the covariance instead."
        )
    if np.all(np.diff(values) > _TIED * values[1:]):
        return _spectral_root(cov, method, legacy)[1]
    # Repeated eigenvalues leave NumPy's choice with no derivative. This root equals it here, and is smooth.
    symmetric = np.tril(cov) + np.tril(cov, -1).T if method == "eigh" else (cov + cov.T) / 2
    inverse = np.linalg.inv(fixed)
    return fixed @ np.linalg.cholesky(inverse @ symmetric @ inverse.T)


def _multivariate_normal(
    draw: Any, mean: Any, cov: Any, size: Any = None, check_valid: str = "warn", tol: float = 1e-8, method: str = "svd"
) -> Array:
    mean, cov, rng = cast(as_array(mean), float), cast(as_array(cov), float), draw.__self__
    legacy = isinstance(rng, np.random.RandomState)
    if only_constants(cov):
        options = {} if legacy else {"method": method}
        return mean + draw(np.zeros(len(mean)), undifferentiated(cov), size, "ignore", **options)
    root = _root(cov, method, legacy)
    return mean + rng.standard_normal((*np.broadcast_shapes(() if size is None else size), len(mean))) @ root.T


_FORMULAS: dict[str, Function] = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _located),
    **dict.fromkeys(("exponential", "rayleigh"), _scaled),
    "uniform": _uniform,
    "lognormal": _lognormal,
    "multivariate_normal": _multivariate_normal,
}


def reparameterised(draw: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a generator."""
    name = draw.__name__
    if name in _REARRANGING or only_constants(args, kwargs):
        return unfollowed(draw)(*args, **kwargs)
    if name not in _FORMULAS:
        raise NoRuleError(
            f"the random draw {name} has no derivative in its parameters, at {user_line()}.\nThese have one: "
            f"{', '.join(_FORMULAS)}. Or apply the `ppf` of a distribution of chainrules.scipy.stats to uniform draws."
        )
    kind = np.random.RandomState if isinstance(draw.__self__, np.random.RandomState) else np.random.Generator
    plain_args, plain_kwargs = map_leaves(lambda path, x: example_of(x), (args, kwargs))
    usual = getattr(kind(np.random.PCG64(0)), name)(*plain_args, **plain_kwargs)  # for NumPy's errors, and its type
    y = _FORMULAS[name](draw, *args, **kwargs)
    return python_number(y) if type(usual) is float else y
