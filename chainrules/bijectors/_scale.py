"""The log-Jacobians of `log` and of scaling, and the ends of a location-scale distribution's support."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import ArrayLike, NoTangent, Thunk, ZeroTangent, primitive, rrule, strong_multiply
from ._arrays import Array, Function, Ruled, as_real


def _log_logabsdetjac(x: Any) -> tuple[Array, Array]:
    x = as_real(x, (1, 2), "the x of log_logabsdetjac")
    return -np.log(x).sum(axis=0), x


@primitive
def log_logabsdetjac(x: Array) -> Array:
    """log|det J| of the elementwise log, `-sum(log(x))`: a scalar for a vector, or one for each column."""
    return _log_logabsdetjac(x)[0]


@rrule.register(log_logabsdetjac, ArrayLike)
def log_logabsdetjac_rrule(f: Function, x: Array) -> Ruled:
    y, x = _log_logabsdetjac(x)

    def log_logabsdetjac_pullback(d: Array) -> tuple[Any, ...]:
        return NoTangent(), strong_multiply(d, -1 / x)

    return y, log_logabsdetjac_pullback


def _scale_logabsdetjac(given: Any, x: Any, event_ndim: int) -> tuple[Array, Array, int]:
    """The value, `a` as an array, and how many entries of one event each entry of `a` scales."""
    if event_ndim not in (0, 1):
        raise ValueError(f"the event_ndim of scale_logabsdetjac must be 0 or 1, not {event_ndim!r}.")
    where = f"of scale_logabsdetjac with event_ndim={event_ndim}"
    a = as_real(given, (0, 1, 2) if event_ndim else (0,), f"the a {where}")
    x = as_real(x, (1, 2) if event_ndim else (0, 1, 2), f"the x {where}")
    if any(length != len(x) for length in a.shape):
        raise ValueError(f"the a {where} has shape {a.shape}, so it can't scale an x of shape {x.shape}.")
    count = len(x) if event_ndim and not a.ndim else 1
    value = np.linalg.slogdet(a)[1] if a.ndim == 2 else count * np.log(np.abs(a)).sum()
    dtype = np.result_type(a if a.ndim else given, x.dtype)  # that of a * x, in which a Python number is weak
    return (value + np.zeros(x.shape[int(event_ndim) :], dtype)).astype(dtype, copy=False), a, count


@primitive
def scale_logabsdetjac(a: Array, x: Array, event_ndim: int) -> Array:
    """log|det J| of multiplying `x` by `a`, for each event in `x`. The values in `x` are not read.

    With `event_ndim=0`, `a` is a scalar and each entry is an event. With `event_ndim=1`, `x` is one event `(n,)` or
    columns `(n, m)` of them, and `a` is a scalar, a vector `(n,)`, or a matrix `(n, n)` that acts as `a @ x`.
    """
    return _scale_logabsdetjac(a, x, event_ndim)[0]


@rrule.register(scale_logabsdetjac, ArrayLike, ArrayLike)
def scale_logabsdetjac_rrule(f: Function, a: Array, x: Array, event_ndim: int) -> Ruled:
    y, a, count = _scale_logabsdetjac(a, x, event_ndim)

    def scale_logabsdetjac_pullback(d: Array) -> tuple[Any, ...]:
        da = Thunk(lambda: strong_multiply(np.sum(d), np.linalg.inv(a).T if a.ndim == 2 else count / a))
        return NoTangent(), da, ZeroTangent(), NoTangent()

    return y, scale_logabsdetjac_pullback


def _end(name: str, loc: Any, scale: Any, bound: Any) -> Any:
    if not (isinstance(loc, float) and isinstance(scale, float) and isinstance(bound, float)):
        for role, x in (("loc", loc), ("scale", scale), ("bound", bound)):
            as_real(x, (0,), f"the {role} of {name}")
    if scale <= 0:
        raise ValueError(f"the scale of {name} must be positive, not {scale}.")
    if abs(bound) == np.inf:
        return np.result_type(loc, scale, bound).type(np.inf if bound > 0 else -np.inf)
    return loc + scale * (1.0 * bound)


@primitive
def locscale_minimum(loc: Any, scale: Any, bound: Any) -> Any:
    """The lower end of the support of `loc + scale * X`, where `bound` is that of `X`. An infinite one is constant."""
    return _end("locscale_minimum", loc, scale, bound)


@primitive
def locscale_maximum(loc: Any, scale: Any, bound: Any) -> Any:
    """The upper end of the support of `loc + scale * X`, where `bound` is that of `X`. An infinite one is constant."""
    return _end("locscale_maximum", loc, scale, bound)


@rrule.register(locscale_minimum)
@rrule.register(locscale_maximum)
def locscale_rrule(f: Function, loc: Any, scale: Any, bound: Any) -> Ruled:
    y = _end(f.__name__, loc, scale, bound)

    def locscale_pullback(d: Any) -> tuple[Any, ...]:
        if abs(bound) == np.inf:
            return NoTangent(), ZeroTangent(), ZeroTangent(), ZeroTangent()
        # A finite bound other than 0 makes no NaN, so the plain product serves, at a fraction of the cost.
        return NoTangent(), d, d * bound if abs(bound) > 0 else strong_multiply(d, bound), d * scale

    return y, locscale_pullback
