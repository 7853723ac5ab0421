"""Convolution and correlation of vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    ZeroTangent,
    composite_rule,
    frule,
    primitive,
    rrule,
)
from .aliases import Array, Function, Tangents
from .precision import widened
from .products import conj, contract_strongly


@primitive
def convolve_part(a: Array, v: Array, start: int, size: int) -> Array:
    """`np.convolve(a, v)[start : start + size]` with strong zeros, at the cost of those entries only."""

    def contract(long: Array, short: Array) -> Array:
        first, stop = start - len(short) + 1, start + size
        if first >= 0 and stop <= len(long):
            return np.convolve(long[first:stop], short, "valid")
        padded = np.zeros(stop - first, long.dtype)
        padded[max(-first, 0) : len(long) - first] = long[max(first, 0) : stop]
        return np.convolve(padded, short, "valid")

    long, short = (a, v) if len(a) >= len(v) else (v, a)
    y = contract_strongly(contract, (widened(long, len(short)), widened(short, len(short))))
    return y.astype(np.result_type(a, v), copy=False)


def _vector(x: Array) -> Array:
    return x if np.ndim(x) else np.reshape(x, (1,))


def _tangent(da: Array, dv: Array, a: Array, v: Array, start: int, size: int) -> Array:
    """The product rule, for the `size` entries of the full convolution from `start` on."""
    dy: Array = ZeroTangent()
    for t, other in ((da, v), (dv, a)):
        if not isinstance(t, AbstractZero):
            dy = dy + convolve_part(_vector(t), _vector(other), start, size)
    return dy


def _cotangent(dy: Array, x: Array, other: Array, start: int) -> Thunk:
    """The cotangent of the operand `x`: dx[i] = sum_k dy[k] conj(other[k + start - i])."""

    def correlation() -> Array:
        dx = convolve_part(dy, conj(_vector(other))[::-1], np.size(other) - 1 - start, np.size(x))
        return dx if np.ndim(x) else dx[0]

    return Thunk(correlation)


@frule.register(convolve_part)
def convolve_part_frule(
    tangents: Tangents, f: Function, a: Array, v: Array, start: int, size: int
) -> tuple[Array, Array]:
    return f(a, v, start, size), _tangent(tangents[1], tangents[2], a, v, start, size)


@rrule.register(convolve_part)
def convolve_part_rrule(f: Function, a: Array, v: Array, start: int, size: int) -> tuple[Array, Pullback]:
    def convolve_part_pullback(dy: Array) -> Tangents:
        return NoTangent(), _cotangent(dy, a, v, start), _cotangent(dy, v, a, start)

    return f(a, v, start, size), convolve_part_pullback


def _start(a: Array, v: Array, y: Array) -> int:
    """Where `y` starts in the full convolution. Every mode gives the middle of that."""
    return (np.size(a) + np.size(v) - 1 - y.size) // 2


@frule.register(np.convolve, ArrayLike, ArrayLike)
def convolve_frule(tangents: Tangents, f: Function, a: Array, v: Array, mode: Any = "full") -> tuple[Array, Array]:
    y = f(a, v, mode)
    return y, _tangent(tangents[1], tangents[2], a, v, _start(a, v, y), y.size)


@rrule.register(np.convolve, ArrayLike, ArrayLike)
def convolve_rrule(f: Function, a: Array, v: Array, mode: Any = "full") -> tuple[Array, Pullback]:
    y = f(a, v, mode)
    start = _start(a, v, y)

    def convolve_pullback(dy: Array) -> Tangents:
        return NoTangent(), _cotangent(dy, a, v, start), _cotangent(dy, v, a, start)

    return y, convolve_pullback


@composite_rule(np.correlate, ArrayLike, ArrayLike)
def correlate(a: Array, v: Array, mode: Any = "valid") -> Array:
    if np.ndim(a) != 1 or np.ndim(v) != 1:
        raise ValueError(f"np.correlate takes two vectors, not arrays of shapes {np.shape(a)} and {np.shape(v)}.")
    if len(a) >= len(v):
        return np.convolve(a, conj(v)[::-1], mode)
    return np.convolve(a[::-1], conj(v), mode)[::-1]  # NumPy swaps the operands, which shifts "same" by one entry
