"""The upper Cholesky factor `W` of a correlation matrix, and its unconstrained coordinates `Y`, above the diagonal."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import ArrayLike, NoTangent, primitive, rrule, strong_multiply
from ._arrays import Array, Function, Ruled, as_square, exp_minus_abs, row_like, tail_sums


def _above_diagonal(size: int) -> Array:
    index = np.arange(size)
    return index[:, None] < index


def _shifted_down(x: Array) -> Array:
    """`x` one row lower, under a row of ones."""
    return np.concatenate([row_like(x, 1), x[:-1]])


def _later_sums(x: Array) -> Array:
    """Row `i` is the sum of `x[i + 1:]`."""
    return np.concatenate([tail_sums(x[1:]), row_like(x, 0)])


def _invlink(Y: Any) -> tuple[Array, ...]:
    """`W`, followed by the intermediate results that the pullback needs."""
    Y = as_square(Y, "the Y of lkj_invlink")
    above = _above_diagonal(len(Y))
    Y = np.where(above, Y, 0)
    small, _ = exp_minus_abs(Y)
    tanh, sech = np.tanh(Y), 2 * small / (1 + small * small)
    length = _shifted_down(sech).cumprod(axis=0)  # of the part of the column from this row down
    return np.where(above.T, 0, length * np.where(above, tanh, 1)), above, length, tanh, sech


@primitive
@np.errstate(under="ignore")
def lkj_invlink(Y: Array) -> Array:
    """The upper triangular `W` with unit columns, so that `W.T @ W` is a correlation matrix, from `Y[i, j]`, `i < j`.

    `W[i, j] = tanh(Y[i, j]) * prod(sech(Y[:i, j]))`, and the diagonal takes the length that is left.
    """
    return _invlink(Y)[0]


@rrule.register(lkj_invlink, ArrayLike)
@np.errstate(under="ignore")
def lkj_invlink_rrule(f: Function, Y: Array) -> Ruled:
    W, above, length, tanh, sech = _invlink(Y)

    # The log of each entry below W[i, j] has slope -tanh in Y[i, j].
    @np.errstate(under="ignore")
    def lkj_invlink_pullback(D: Array) -> tuple[Any, ...]:
        below = _later_sums(strong_multiply(np.where(above.T, 0, D), W))
        return NoTangent(), np.where(above, strong_multiply(D, length * sech * sech) - strong_multiply(below, tanh), 0)

    return W, lkj_invlink_pullback


def _link(W: Any) -> tuple[Array, ...]:
    """`Y`, followed by the intermediate results that the pullback needs."""
    W = as_square(W, "the W of lkj_link")
    above = _above_diagonal(len(W))
    W = np.where(above, W, 0)
    left = np.where(above, 1 - (W * W).cumsum(axis=0), 1)  # the squared length below each entry
    length = np.sqrt(np.where(above, _shifted_down(left), 1))
    tanh = W / length
    return np.arctanh(tanh), above, W, length, left, tanh


@primitive
def lkj_link(W: Array) -> Array:
    """The inverse of `lkj_invlink`. It reads `W` above the diagonal only, and is 0 on and below it."""
    return _link(W)[0]


@rrule.register(lkj_link, ArrayLike)
def lkj_link_rrule(f: Function, W: Array) -> Ruled:
    Y, above, upper, length, left, tanh = _link(W)

    def lkj_link_pullback(D: Array) -> tuple[Any, ...]:
        scaled = strong_multiply(np.where(above, D, 0), 1 / left)
        below = _later_sums(strong_multiply(scaled, tanh))
        return NoTangent(), strong_multiply(scaled, length) + strong_multiply(below, upper)

    return Y, lkj_link_pullback
