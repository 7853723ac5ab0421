"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import polynomial as power_series

from ..core import (
    ArrayLike,
    NoTangent,
    Pullback,
    as_array,
    composite_rule,
    frule,
    not_implemented,
    primitive,
    rrule,
    strong_multiply,
)
from .aliases import Array, Function, Tangents
from .complex_parts import found_real, is_complex
from .exact_value import constant_call, untraced, with_value
from .products import conj, strong_matmul


@composite_rule(np.polyval, np.poly1d, ArrayLike)
@composite_rule(np.polyval, ArrayLike, ArrayLike)
def polyval(p: Array, x: Array) -> Array:
    y = np.zeros_like(x)
    x = x if np.ndim(x) else x * y.dtype.type(1)  # unlike a ufunc, polyval gives a Python number a dtype
    for coefficient in p:
        y = y * x + coefficient
    return y


def horner(c: Array, x: Array) -> Array:
    """The sum of `c[k] * x**k`. Here, as in `numpy.polynomial`, the lowest power comes first."""
    y = c[-1] + np.zeros_like(x)
    for k in range(len(c) - 2, -1, -1):
        y = c[k] + y * x
    return y


def _horner_on_grid(c: Array, x: Array) -> Array:
    return horner(np.reshape(c, c.shape + (1,) * np.ndim(x)), x)


def polyval2d(x: Array, y: Array, c: Array) -> Array:
    if np.shape(x) != np.shape(y):
        raise ValueError(f"polyval2d takes x and y of one shape, not {np.shape(x)} and {np.shape(y)}.")
    return horner(_horner_on_grid(c * 1.0, x), y)


def polygrid2d(x: Array, y: Array, c: Array) -> Array:
    return _horner_on_grid(_horner_on_grid(c * 1.0, x), y)


for _definition in (polyval2d, polygrid2d):  # in older NumPy these don't dispatch
    if isinstance(_function := getattr(power_series, _definition.__name__), type(np.polyval)):
        composite_rule(_function, ArrayLike, ArrayLike, ArrayLike)(_definition)


def _same_degree(a1: Array, a2: Array) -> list[Array]:
    both = np.atleast_1d(a1), np.atleast_1d(a2)
    length = max(map(len, both))
    return [p if len(p) == length else np.concatenate([np.zeros(length - len(p), p.dtype), p]) for p in both]


@composite_rule(np.polyadd, ArrayLike, ArrayLike)
def polyadd(a1: Array, a2: Array) -> Array:
    return np.add(*_same_degree(a1, a2))


@composite_rule(np.polysub, ArrayLike, ArrayLike)
def polysub(a1: Array, a2: Array) -> Array:
    return np.subtract(*_same_degree(a1, a2))


@primitive
def drop_leading(p: Array, count: int) -> Array:
    """`p` without `count` leading zeros. The least change to those alters the length, so it has no derivative."""
    return p[count:].copy()


_DROPPED = (
    "np.polymul and np.polydiv drop leading coefficients that happen to be 0, and their derivatives with them. "
    "Multiply with np.convolve, and take a remainder as np.polysub(u, np.convolve(quotient, v))."
)


@frule.register(drop_leading)
def drop_leading_frule(tangents: Tangents, f: Function, p: Array, count: int) -> tuple[Array, Array]:
    return f(p, count), not_implemented(_DROPPED)


@rrule.register(drop_leading)
def drop_leading_rrule(f: Function, p: Array, count: int) -> tuple[Array, Pullback]:
    return f(p, count), lambda dy: (NoTangent(), not_implemented(_DROPPED), NoTangent())


def _trimmed(p: Array) -> Array:
    p = np.atleast_1d(p)
    if not p.size:
        return np.zeros(1, p.dtype)
    count = len(p) - int(constant_call(lambda p: np.poly1d(p).order, p)) - 1
    return drop_leading(p, count) if count else p


@composite_rule(np.polymul, ArrayLike, ArrayLike)
def polymul(a1: Array, a2: Array) -> Array:
    return np.convolve(_trimmed(a1), _trimmed(a2))


@composite_rule(np.polydiv, ArrayLike, ArrayLike)
def polydiv(u: Array, v: Array) -> tuple[Array, Array]:
    quotient, remainder = constant_call(np.polydiv, u, v)
    u, v = np.atleast_1d(u), np.atleast_1d(v)
    if len(u) >= len(v):
        digits, window = [], u[: len(v) - 1]
        for k in range(len(v) - 1, len(u)):
            window = np.concatenate([window, u[k : k + 1]])
            digits.append(window[0] / v[0])
            window = window[1:] - digits[-1] * v[1:]
        quotient = with_value(np.stack(digits), quotient)
    else:
        window = u
    extra = len(remainder) - len(window)
    rest = drop_leading(window, -extra) if extra < 0 else np.concatenate([np.zeros(extra), window])
    return quotient, with_value(rest, remainder)


@composite_rule(np.polyder, ArrayLike, view=True)  # with m=0 it returns its argument
def polyder(p: Array, m: int = 1) -> Array:
    if m < 0:
        raise ValueError(f"np.polyder takes an order m of at least 0, not {m}. To integrate, use np.polyint.")
    for _ in range(int(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@composite_rule(np.polyint, ArrayLike, view=True)
def polyint(p: Array, m: int = 1, k: Any = None) -> Array:
    m, constants = int(m), np.atleast_1d(0.0 if k is None else as_array(k))
    if m < 0 or (len(constants) != 1 and len(constants) < m):
        raise ValueError(
            f"np.polyint takes an order m of at least 0, and 1 or m constants, not {m} and {len(constants)}."
        )
    for i in range(m):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[None, i % len(constants)]])
    return p


@composite_rule(np.vander, ArrayLike)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if np.ndim(x) != 1:
        raise ValueError(f"np.vander takes a vector, not an array of shape {np.shape(x)}.")
    count = len(x) if N is None else N
    ones = np.ones((min(count, 1), len(x)), np.promote_types(x.dtype, int))
    powers = np.cumprod(np.concatenate([ones, np.broadcast_to(x, (count - len(ones), len(x)))]), axis=0)
    return (powers if increasing else powers[::-1]).T


def _has_close_eigenvalues(a: Array) -> bool:
    values, vectors = np.linalg.eig(a)
    gaps = np.abs(values[:, None] - values)
    return bool(np.count_nonzero(gaps <= 1e-4 * np.abs(values)) > len(a) or np.linalg.cond(vectors) > 1e5)


def _characteristic(a: Array) -> Array:
    """Faddeev and LeVerrier's recursion. It is less accurate than eigenvalues, but smooth where they aren't."""
    coefficients, power = [1.0], a
    for k in range(1, len(a) + 1):
        coefficients.append(-np.trace(power) / k)
        power = a @ power + coefficients[-1] * a
    return as_array(coefficients)


@composite_rule(np.poly, ArrayLike)
def poly(seq_of_zeros: Array) -> Array:
    value, zeros = constant_call(np.poly, seq_of_zeros), np.atleast_1d(seq_of_zeros)
    if zeros.ndim == 2:
        if constant_call(_has_close_eigenvalues, zeros):
            return with_value(_characteristic(zeros), value)
        zeros = np.linalg.eigvals(zeros)
    p = np.ones(1)
    for factor in np.stack([np.ones(len(zeros)), -zeros], axis=1):
        p = np.convolve(p, factor)
    return with_value(found_real(p) if is_complex(seq_of_zeros) and not is_complex(value) else p, value)


@untraced
def multiple_roots(p: Array, roots: Array) -> Array:
    """Which roots are so sensitive that rounding could merge them with another: they have no derivative."""
    gaps = np.abs(roots[:, None] - roots)
    np.fill_diagonal(gaps, np.inf)
    # A residual p(r) of this size moves the root r by error / p'(r).
    error = np.abs(np.polyval(p, roots)) + np.finfo(roots.dtype).eps * np.polyval(np.abs(p), np.abs(roots))
    return gaps.min(axis=1, initial=np.inf) * np.abs(np.polyval(np.polyder(p), roots)) <= 64 * error


@np.errstate(all="ignore")
def _root_sensitivity(p: Array, roots: Array) -> tuple[Array, Array]:
    """From p(r) = 0 comes dr = -dp(r) / p'(r). These are -1 / p'(r) and the matrix that takes dp to dp(r)."""
    slopes = np.where(multiple_roots(p, roots), np.nan, np.polyval(np.polyder(p), roots))
    return -1 / slopes, np.vander(roots, len(p))


@frule.register(np.roots, ArrayLike)
def roots_frule(tangents: Tangents, f: Function, p: Array) -> tuple[Array, Array]:
    roots = f(p)
    scale, powers = _root_sensitivity(np.atleast_1d(p), roots)
    return roots, strong_multiply(scale, strong_matmul(powers, np.atleast_1d(tangents[1])))


@rrule.register(np.roots, ArrayLike)
def roots_rrule(f: Function, p: Array) -> tuple[Array, Pullback]:
    roots = f(p)

    def roots_pullback(dy: Array) -> Tangents:
        scale, powers = _root_sensitivity(np.atleast_1d(p), roots)
        return NoTangent(), np.reshape(strong_matmul(strong_multiply(dy, conj(scale)), conj(powers)), np.shape(p))

    return roots, roots_pullback


@composite_rule(np.polyfit, ArrayLike, ArrayLike)
def polyfit(
    x: Array, y: Array, deg: int, rcond: Array = None, full: bool = False, w: Array = None, cov: Any = False
) -> Any:
    values = constant_call(np.polyfit, x, y, deg, rcond, full, w, cov)
    x, count = x * 1.0, int(deg) + 1
    design, targets = np.vander(x, count), np.reshape(y, (len(x), -1))
    if w is not None:
        weights = as_array(w)[:, None]
        design, targets = design * weights, targets * weights
    # NumPy scales the columns, which decides the singular values and, if the rank falls short, the solution.
    scale = np.sqrt(np.sum(design * design, axis=0))
    design = design / scale
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    solution, residuals, _, singular_values = np.linalg.lstsq(design, targets, cutoff)
    p = solution / scale[:, None]
    if full:
        return (
            *map(with_value, (p, residuals), values[:2]),
            values[2],
            with_value(singular_values, values[3]),
            values[4],
        )
    if not cov:
        return with_value(p, values)
    covariance = (np.linalg.inv(design.T @ design) / np.outer(scale, scale))[:, :, None]
    if cov != "unscaled":
        covariance = covariance * residuals / (len(x) - count)
    return with_value(p, values[0]), with_value(covariance, values[1])
