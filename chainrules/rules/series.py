"""Rules for sinc and i0, whose derivatives need series. One primitive for each gives the derivative of every order."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import numpy as np

from ..core import primitive, scalar_rule
from .aliases import Array
from .polynomials import horner


@functools.cache
def _sinc_series(n: int, radius: int) -> list[float]:
    """The n-th derivative of sin(t) / t is the sum of (-1)**((m + n) / 2) t**m / (m! (m + n + 1)), over even m + n."""
    powers = range(n % 2, 16 + 5 * radius, 2)
    return [(-1) ** ((m + n) // 2) * radius**m / (math.factorial(m) * (m + n + 1)) for m in powers]


@primitive
def sinc_derivative(x: Array, n: int) -> Array:
    """The n-th derivative of sinc."""
    radius = max(1, (n + 1) // 2)
    t = np.pi * x
    whole = np.rint(x.real)  # taken out before the product with pi, which would round it
    parity, rest = 1 - 2 * (whole % 2), np.pi * (x - whole)
    sine, cosine = parity * np.sin(rest), parity * np.cos(rest)
    # Differentiating t f = sin(t) k times gives t f_k + k f_(k-1) = sin_k(t). Within the radius this recurrence loses
    # its digits to cancellation, so the Taylor series takes over.
    is_near = np.abs(t) < radius
    divisor = np.where(is_near, radius, t)
    far = sine / divisor
    for k in range(1, n + 1):
        sine, cosine = cosine, -sine
        far = (sine - k * far) / divisor
    u = np.where(is_near, t, 0) / radius
    near = horner(_sinc_series(n, radius), u * u) * (u if n % 2 else 1)
    return np.pi**n * np.where(is_near, near, far)


scalar_rule(np.sinc, lambda y, x: sinc_derivative(x, 1))
scalar_rule(sinc_derivative, lambda y, x, n: sinc_derivative(x, n + 1), None)


@functools.cache
def _i0_series(n: int, radius: int) -> list[float]:
    """I0(x) is the sum of (x / 2)**(2 k) / k!**2. Every term of every derivative is positive, so nothing cancels."""
    terms = range((n + 1) // 2, n + radius + 20)
    return [math.perm(2 * k, n) * radius ** (2 * k - n) / (4**k * math.factorial(k) ** 2) for k in terms]


@functools.cache
def _i0_expansion(n: int) -> list[Fraction]:
    """For large x, the n-th derivative of I0 is exp(x) / sqrt(2 pi x) times the sum of c[j] / x**j."""
    if n == 0:
        return [Fraction(math.factorial(2 * j) ** 2, 32**j * math.factorial(j) ** 3) for j in range(26)]
    c = _i0_expansion(n - 1)
    return [c[0], *(c[j] - Fraction(2 * j - 1, 2) * c[j - 1] for j in range(1, len(c)))]


@primitive
def i0_derivative(x: Array, n: int) -> Array:
    """The n-th derivative of i0."""
    radius = 20 + 2 * n
    size = np.abs(x).astype(np.float64)
    u, large = np.minimum(size, radius) / radius, np.clip(size, radius, 1e3)  # exp has overflowed by 1e3
    near = horner(_i0_series(n, radius), u * u) * (u if n % 2 else 1)
    far = horner(list(map(float, _i0_expansion(n))), 1 / large) / np.sqrt(2 * np.pi * large) * np.exp(large)
    return (np.where(size < radius, near, far) * (np.sign(x) if n % 2 else 1)).astype(np.result_type(x))


scalar_rule(np.i0, lambda y, x: i0_derivative(x, 1))
scalar_rule(i0_derivative, lambda y, x, n: i0_derivative(x, n + 1), None)
