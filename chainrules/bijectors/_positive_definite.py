"""Positive-definite matrices, by their Cholesky factor with the log of its diagonal."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .. import (
    ArrayLike,
    HasReverseMode,
    NoTangent,
    RuleConfig,
    ignore_derivatives,
    primitive,
    rrule,
    rrule_via_ad,
    strong_multiply,
    unthunk,
)
from ._arrays import Array, Function, Ruled, as_real, as_square


def _with_diagonal(X: Array, diagonal: Array) -> Array:
    if type(X) is not np.ndarray or not isinstance(diagonal, (np.ndarray, np.generic)):
        return np.where(np.eye(len(X), dtype=bool), diagonal, X)
    Y = X.astype(np.result_type(X, diagonal))
    np.fill_diagonal(Y, diagonal)
    return Y


def _new_diagonal(diagonal: Any, X: Array) -> Array:
    if type(diagonal) in (int, float):  # a Python number has no precision of its own
        return X.dtype.type(diagonal)
    diagonal = as_real(diagonal, (0, 1), "the result of the f of replace_diag")
    if diagonal.shape not in ((), (len(X),)):
        raise ValueError(f"the f of replace_diag must be elementwise, but made {len(diagonal)} entries of {len(X)}.")
    return diagonal


@primitive
def replace_diag(f: Function, X: Array) -> Array:
    """A copy of the square `X` with the elementwise `f` applied to its diagonal. `f` is called once, on a vector."""
    X = as_square(X, "the X of replace_diag")
    return _with_diagonal(X, _new_diagonal(f(X.diagonal().copy()), X))


@rrule.register(replace_diag, object, ArrayLike, config=HasReverseMode)
def replace_diag_rrule(config: RuleConfig, _: Function, f: Function, X: Array) -> Ruled:
    X = as_square(X, "the X of replace_diag")
    old = X.diagonal().copy()
    if f is np.log or f is np.exp:  # the usual choices, which need no inner differentiation
        new = f(old)

        def f_pullback(d: Array) -> tuple[Any, ...]:
            return NoTangent(), strong_multiply(d, 1 / old if f is np.log else new)

    else:
        new, f_pullback = rrule_via_ad(config, f, old)  # type: ignore[assignment]
    new = _new_diagonal(new, X)

    def replace_diag_pullback(D: Array) -> tuple[Any, ...]:
        df, dold = f_pullback(D.diagonal() if new.ndim else np.trace(D))
        return NoTangent(), df, _with_diagonal(D, unthunk(dold))

    return _with_diagonal(X, new), replace_diag_pullback


@primitive
def lower(A: Array) -> Array:
    """The lower triangle of the matrix `A`, with its diagonal."""
    return np.tril(as_real(A, (2,), "the A of lower"))


@rrule.register(lower, ArrayLike)
def lower_rrule(f: Function, A: Array) -> Ruled:
    A = as_real(A, (2,), "the A of lower")
    kept = np.tri(len(A), A.shape[1], dtype=np.bool_)

    def lower_pullback(D: Array) -> tuple[Any, ...]:
        return NoTangent(), np.where(kept, D, 0)

    return np.where(kept, A, 0), lower_pullback


@primitive
def getpd(X: Array) -> Array:
    """`L @ L.T`, where `L` is the lower triangle of the square `X`."""
    L = np.tril(as_square(X, "the X of getpd"))
    return L @ L.T


@rrule.register(getpd, ArrayLike)
def getpd_rrule(f: Function, X: Array) -> Ruled:
    X = as_square(X, "the X of getpd")
    kept = np.tri(len(X), dtype=np.bool_)
    L = np.where(kept, X, 0)
    Y, product_pullback = rrule(np.matmul, L, L.T)

    def getpd_pullback(D: Array) -> tuple[Any, ...]:
        # (D + D.T) @ L, by the product's own rule, which keeps zeros strong. Its other thunk is never forced.
        return NoTangent(), np.where(kept, unthunk(product_pullback(D + D.T)[1]), 0)

    return Y, getpd_pullback


def _symmetric(X: Array) -> Array:
    S = X + X.T
    S *= 0.5
    return S


def _factor(cholesky: Function, X: Array, name: str, *, jitter: bool) -> Any:
    """`cholesky` of the symmetric part of `X`. With `jitter`, a failure is retried with a slightly larger diagonal."""
    X = _symmetric(X)
    try:
        return cholesky(X)
    except np.linalg.LinAlgError:
        if not jitter:
            raise np.linalg.LinAlgError(f"the X of {name} is not positive definite.") from None
    shift = np.finfo(X.dtype).eps * np.maximum(1, np.linalg.norm(ignore_derivatives(X)))
    return _factor(cholesky, X + shift * np.eye(len(X), dtype=X.dtype), name, jitter=False)


_cholesky_rrule = functools.partial(rrule, np.linalg.cholesky)


@primitive
def pd_link(X: Array) -> Array:
    """The lower Cholesky factor of the symmetric part of `X`, with the log of its diagonal.

    The inverse is `getpd(replace_diag(np.exp, Y))`. Raises `LinAlgError` if `X` is not positive definite.
    """
    L = _factor(np.linalg.cholesky, as_square(X, "the X of pd_link"), "pd_link", jitter=False)
    return _with_diagonal(L, np.log(L.diagonal()))


# The rule for `cholesky` is the blocked form of inv(L).T @ P @ inv(L), where P is tril(L.T @ G), its diagonal halved.
@rrule.register(pd_link, ArrayLike)
def pd_link_rrule(f: Function, X: Array) -> Ruled:
    L, cholesky_pullback = _factor(_cholesky_rrule, as_square(X, "the X of pd_link"), "pd_link", jitter=False)

    def pd_link_pullback(D: Array) -> tuple[Any, ...]:
        G = _with_diagonal(D, D.diagonal() / L.diagonal())  # the rule for `cholesky` ignores the upper triangle
        return NoTangent(), _symmetric(unthunk(cholesky_pullback(G)[1]))

    return _with_diagonal(L, np.log(L.diagonal())), pd_link_pullback


def _needs_jacobian(density: Any, transform: bool) -> bool:
    as_real(density, (0,), "the result of the logp of pd_logpdf_with_trans")
    return bool(transform and np.isfinite(density))


def _powers(L: Array) -> Array:
    """The Jacobian of the inverse link is `2**n * prod(diag(L) ** powers)`."""
    return np.arange(len(L) + 1, 1, -1, dtype=L.dtype)


def _log_jacobian(L: Array) -> Any:
    return len(L) * math.log(2) + _powers(L) @ np.log(L.diagonal())


@primitive
def pd_logpdf_with_trans(logp: Function, X: Array, transform: bool) -> Any:
    """`logp(X)`; if `transform` is true and that is finite, plus log|det J| of the inverse of `pd_link`.

    If `X` has no Cholesky factor, that of `X + eps * max(1, norm(X)) * I` serves; failing that, it is a `LinAlgError`.
    """
    X = as_square(X, "the X of pd_logpdf_with_trans")
    density = logp(X.copy())
    if not _needs_jacobian(density, transform):
        return density
    return density + _log_jacobian(_factor(np.linalg.cholesky, X, "pd_logpdf_with_trans", jitter=True))


@rrule.register(pd_logpdf_with_trans, object, ArrayLike, config=HasReverseMode)
def pd_logpdf_with_trans_rrule(config: RuleConfig, f: Function, logp: Function, X: Array, transform: bool) -> Ruled:
    X = as_square(X, "the X of pd_logpdf_with_trans")
    density, logp_pullback = rrule_via_ad(config, logp, X)
    if not _needs_jacobian(density, transform):
        return density, lambda d: (NoTangent(), *logp_pullback(d), NoTangent())
    L, cholesky_pullback = _factor(_cholesky_rrule, X, "pd_logpdf_with_trans", jitter=True)

    def pd_logpdf_with_trans_pullback(d: Any) -> tuple[Any, ...]:
        dlogp, dX = logp_pullback(d)
        dL = np.diag(d * _powers(L) / L.diagonal())
        return NoTangent(), dlogp, _symmetric(unthunk(cholesky_pullback(dL)[1])) + dX, NoTangent()

    return density + _log_jacobian(L), pd_logpdf_with_trans_pullback
