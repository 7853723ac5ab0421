"""The simplex, by stick-breaking. `r[k] = 1 - sum(x[:k])` is the stick left, `z[k] = x[k] / r[k]` the share taken."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .. import ArrayLike, NoTangent, primitive, rrule, strong_multiply
from ._arrays import Array, Function, Ruled, as_real, exp_minus_abs, row_like, tail_sums


def _points(x: Any, what: str) -> Array:
    x = as_real(x, (1, 2), what)
    if len(x) < 2:
        raise ValueError(f"{what} needs at least 2 rows, one for each corner of the simplex, but has shape {x.shape}.")
    return x


def _offsets(x: Array) -> Array:
    """`log(K - 1 - k)`, which sends the centre of the simplex to 0."""
    offsets = np.log(np.arange(len(x) - 1.0, 0, -1)).astype(x.dtype, copy=False)
    return offsets if x.ndim == 1 else offsets[:, None]


class _Floored:
    """The argument of a log, kept at or above `eps`. A floored entry has no derivative."""

    def __init__(self, x: Array) -> None:
        eps = np.finfo(x.dtype).eps
        self.floored = x < eps
        self.value = np.where(self.floored, eps, x)

    def slope_of_log(self) -> Array:
        return ~self.floored / self.value


def _link(x: Any, proj: bool) -> tuple[Array, _Floored, _Floored]:
    x = _points(x, "the x of simplex_link")
    left = 1 - x.cumsum(axis=0)
    piece, rest = _Floored(x[:-1]), _Floored(left[:-1])
    y = np.log(piece.value / rest.value) + _offsets(x)
    return np.concatenate([y, row_like(y, 0) if proj else left[-1:]]), piece, rest


@primitive
def simplex_link(x: Array, proj: bool = True) -> Array:
    """Unconstrained coordinates of a point `(K,)` of the simplex, or of each column of `(K, m)`.

    `y[k] = logit(z[k]) + log(K - 1 - k)`. The last entry is 0 if `proj`, else `1 - sum(x)`. Each `x[k]` and `r[k]` is
    floored at the dtype's epsilon, so the result is finite on the boundary.
    """
    return _link(x, proj)[0]


@rrule.register(simplex_link, ArrayLike)
def simplex_link_rrule(f: Function, x: Array, proj: bool = True) -> Ruled:
    y, piece, rest = _link(x, proj)

    def simplex_link_pullback(d: Array) -> tuple[Any, ...]:
        dx = strong_multiply(d[:-1], piece.slope_of_log()) + tail_sums(strong_multiply(d[:-1], rest.slope_of_log()))
        dx = np.concatenate([dx, row_like(dx, 0)])
        return NoTangent(), dx if proj else dx - d[-1], NoTangent()

    return y, simplex_link_pullback


class _Breaks(NamedTuple):
    x: Array
    pieces: Array
    """`x` with the whole of the last stick as its last entry."""
    taken: Array
    left: Array
    """`1 - taken`, without cancellation."""
    clipped: Array


def _invlink(y: Any, proj: bool) -> _Breaks:
    y = _points(y, "the y of simplex_invlink")
    small, positive = exp_minus_abs(y[:-1] - _offsets(y))
    larger = 1 / (1 + small)
    smaller = small * larger
    taken, left = np.where(positive, larger, smaller), np.where(positive, smaller, larger)
    sticks = left.cumprod(axis=0)
    pieces = np.concatenate([taken[:1], sticks[:-1] * taken[1:], sticks[-1:]])
    if proj:
        return _Breaks(pieces, pieces, taken, left, False)
    last = pieces[-1:] - y[-1:]
    clipped = (last < 0) | (last > 1)
    last = np.where(clipped, last > 1, last)
    return _Breaks(np.concatenate([pieces[:-1], last]), pieces, taken, left, clipped)


@primitive
@np.errstate(under="ignore")
def simplex_invlink(y: Array, proj: bool = True) -> Array:
    """The inverse of `simplex_link`: a point of the simplex from `(K,)`, or one from each column of `(K, m)`.

    The last entry is the stick left if `proj`, and `y[-1]` is not read; else it is `clip(stick - y[-1], 0, 1)`.
    """
    return _invlink(y, proj).x


@rrule.register(simplex_invlink, ArrayLike)
@np.errstate(under="ignore")
def simplex_invlink_rrule(f: Function, y: Array, proj: bool = True) -> Ruled:
    x, pieces, taken, left, clipped = _invlink(y, proj)

    # log x[j] has slope 1 - z[k] in y[k] if j = k, and -z[k] if j > k.
    @np.errstate(under="ignore")
    def simplex_invlink_pullback(d: Array) -> tuple[Any, ...]:
        if not proj:
            d = np.concatenate([d[:-1], np.where(clipped, 0, d[-1:])])
        dlog = strong_multiply(d, pieces)
        dy = strong_multiply(dlog[:-1], left) - strong_multiply(tail_sums(dlog[1:]), taken)
        return NoTangent(), np.concatenate([dy, row_like(dy, 0) if proj else -d[-1:]]), NoTangent()

    return x, simplex_invlink_pullback


def _logabsdetjac(x: Any) -> tuple[Array, _Floored]:
    head = _points(x, "the x of simplex_logabsdetjac")[:-1]
    pieces = _Floored(np.concatenate([head, 1 - head.sum(axis=0, keepdims=True)]))
    return -np.log(pieces.value).sum(axis=0), pieces


@primitive
def simplex_logabsdetjac(x: Array) -> Array:
    """log|det J| of `simplex_link`: `-sum(log(x[:-1])) - log(1 - sum(x[:-1]))`, a scalar or one for each column."""
    return _logabsdetjac(x)[0]


@rrule.register(simplex_logabsdetjac, ArrayLike)
def simplex_logabsdetjac_rrule(f: Function, x: Array) -> Ruled:
    y, pieces = _logabsdetjac(x)

    def simplex_logabsdetjac_pullback(d: Array) -> tuple[Any, ...]:
        slopes = pieces.slope_of_log()
        dx = strong_multiply(d, slopes[-1] - slopes[:-1])
        return NoTangent(), np.concatenate([dx, row_like(dx, 0)])

    return y, simplex_logabsdetjac_pullback
