"""The gamma function and its relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import as_array, non_differentiable, scalar_rule, strong_multiply
from .. import _ufuncs as sp
from .._mirrors import Array, mirror, mirrored, opaque, unsupported
from .._tracers import underlying
from .._values import known_false
from ._expansions import expansion_derivative
from ._recurrences import nested_sums, term_numbers

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _euler_maclaurin(depth: int, s: Array, q: Array) -> Array:
    """The Hurwitz zeta function: `depth` terms of its sum, and an expansion of the rest (DLMF 25.11.7)."""
    end, k = q + depth, term_numbers(1, len(_BERNOULLI))
    ratios = (s + (2 * k - 1)) / end * (s + 2 * k) / end / ((2 * k + 1) * (2 * k + 2))
    rest = end / (s - 1) + 0.5 + s / (2 * end) * nested_sums(np.reshape(_BERNOULLI, k.shape), ratios)[0]
    return np.sum((q + term_numbers(0, depth)) ** -s, axis=0) + rest * end**-s


def _complex_polygamma(n: int, z: Array) -> Array:
    """SciPy has none. The left half-plane is reflected: psi(z) = psi(1 - z) - pi cot(pi z)."""
    left = z.real < 0
    right = (-1) ** (n + 1) * math.factorial(n) * _euler_maclaurin(16 + n, n + 1, np.where(left, 1 - z, z))
    # With c = cot(pi z), the n-th derivative of c is (1 + c**2) p(c), for a polynomial p.
    cosecant_squared, p = np.polynomial.Polynomial([1, 0, 1]), np.polynomial.Polynomial([-np.pi])
    for _ in range(n - 1):
        p = -np.pi * (cosecant_squared * p).deriv()
    turn = np.exp(2j * np.pi * np.where(z.imag < 0, -1, 1) * (z - np.round(z.real)))
    cotangent = p(1 / np.tan(np.pi * (z - np.round(z.real)))) * -4 * turn / (1 - turn) ** 2
    return np.where(left, (-1) ** n * right - np.pi * cotangent, right)


def _trigamma(x: Array) -> Array:
    """For positive x, by eight steps of the recurrence and then DLMF 5.15.8. It is many times quicker than zeta."""
    total = 0.0
    with np.errstate(over="ignore", divide="ignore"):
        for k in range(8):
            total = total + 1 / np.square(x + k)
    inverse = 1 / (x + 8)
    square = inverse * inverse
    return total + inverse + square * (0.5 + inverse * np.polyval(_BERNOULLI[::-1], square))


@opaque
def psi_derivative(x: Array, *, n: int) -> Array:
    """polygamma(n, x), for complex x too."""
    if n == 0:
        return sp.psi(x)
    if np.iscomplexobj(x):
        with np.errstate(all="ignore"):
            return _complex_polygamma(n, np.ravel(x).astype(complex)).reshape(np.shape(x)).astype(np.result_type(x))[()]
    if n == 1 and type(x) is np.ndarray and x.size > 256 and x.dtype == float and x.min() > 0:
        return _trigamma(x)
    return (-1.0) ** (n + 1) * math.factorial(n) * sp.zeta(np.result_type(x, 1.0).type(n + 1), x)


@opaque
def psi_step(a: Array, b: Array, *, n: int = 0) -> Array:
    """polygamma(n, a + b) - polygamma(n, a), without cancellation when b is much smaller than a."""
    dtype = np.result_type(a, b, 1.0)
    a, b = np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float))
    with np.errstate(invalid="ignore"):
        step = np.asarray(psi_derivative(a + b, n=n) - psi_derivative(a, n=n))
    if (near := np.abs(b) < 1e-3 * a).any():
        step[near] = sum(psi_derivative(a[near], n=n + k) * b[near] ** k / math.factorial(k) for k in range(1, 7))
    if (poles := (np.maximum(a, a + b) <= 0) & (b == np.round(b))).any():  # the poles of the two terms cancel
        step[poles] = (-1) ** n * psi_step(1 - a[poles], -b[poles], n=n)
    return step.astype(dtype, copy=False)[()]


def _rgamma_slope(x: Array) -> Array:
    """By reflection on the left, where 1 / gamma has zeros and psi has poles."""
    reflected = sp.gamma(1 - x) * (np.cos(np.pi * x) - np.sin(np.pi * x) * sp.psi(1 - x) / np.pi)
    return np.where(np.real(x) < 0.25, reflected, -sp.rgamma(x) * sp.psi(x))


def _near_pole(x: Array) -> Array:
    return (x < 0.5) & (np.abs(x - np.round(x)) < 0.01)


def _ratio_slope(y: Array, z: Array, m: Array, factor: Array) -> Array:
    """The slope in z of y = factor gamma(z + m) / gamma(z). Near a zero of y, y psi(z) would be 0 times infinity."""
    vanishing = y * sp.psi(z + m) + factor * sp.gamma(z + m) * _rgamma_slope(z)
    return np.where(_near_pole(z) & ~_near_pole(z + m) & np.isfinite(vanishing), vanishing, y * psi_step(z, m))


def _beta_slope(y: Array, a: Array, b: Array) -> Array:
    """The slope in a. Beta has a zero where gamma(a + b) alone has a pole."""
    slope, near = -y * psi_step(a, b), _near_pole(a + b) & ~_near_pole(a)
    if known_false(near):
        return slope
    vanishing = y * sp.psi(a) + sp.gamma(a) * sp.gamma(b) * _rgamma_slope(a + b)
    return np.where(near & np.isfinite(vanishing), vanishing, slope)


def _binom_in_k(y: Array, n: Array, k: Array) -> Array:
    slopes = _rgamma_slope(k + 1) * sp.rgamma(n - k + 1) - sp.rgamma(k + 1) * _rgamma_slope(n - k + 1)
    vanishing = sp.gamma(n + 1) * slopes
    near = (_near_pole(k + 1) | _near_pole(n - k + 1)) & np.isfinite(vanishing)
    return np.where(near, vanishing, y * (sp.psi(n - k + 1) - sp.psi(k + 1)))


polygamma = mirror(sp.polygamma)

scalar_rule(sp.gamma, lambda y, x: y * sp.psi(x))
scalar_rule(sp.gammaln, lambda y, x: sp.psi(x))
scalar_rule(sp.loggamma, lambda y, x: sp.psi(x))
scalar_rule(sp.rgamma, lambda y, x: _rgamma_slope(x))
non_differentiable(sp.gammasgn)
scalar_rule(sp.psi, lambda y, x: psi_derivative(x, n=1))
scalar_rule(psi_derivative, lambda y, x, n: psi_derivative(x, n=n + 1))
scalar_rule(polygamma, None, lambda y, n, x: polygamma(np.add(n, 1), x))
scalar_rule(psi_step, lambda y, a, b, n=0: psi_step(a, b, n=n + 1), lambda y, a, b, n=0: psi_derivative(a + b, n=n + 1))
scalar_rule(sp.beta, _beta_slope, lambda y, a, b: _beta_slope(y, b, a))
scalar_rule(sp.betaln, lambda y, a, b: -psi_step(a, b), lambda y, a, b: -psi_step(b, a))
scalar_rule(sp.poch, lambda y, z, m: _ratio_slope(y, z, m, 1), lambda y, z, m: strong_multiply(y, sp.psi(z + m)))
scalar_rule(sp.binom, lambda y, n, k: _ratio_slope(y, n - k + 1, k, sp.rgamma(k + 1)), _binom_in_k)


@mirrored(sp.multigammaln)
def multigammaln(a: Array, d: int) -> Array:
    a = as_array(a)
    if not np.isscalar(d) or np.floor(d) != d:  # type: ignore[call-overload]
        raise ValueError(f"multigammaln needs a whole number for the dimension d, not {d!r}.")
    if np.any(a <= (d - 1) / 2):
        raise ValueError(f"multigammaln needs a > (d - 1) / 2 = {(d - 1) / 2}.")
    return sum((sp.gammaln(a - j / 2) for j in range(int(d))), d * (d - 1) / 4 * np.log(np.pi))


@mirrored(sp.factorial)
def factorial(n: Array) -> Array:
    keeps_array = isinstance(underlying(n), np.ndarray) and isinstance(sp.factorial(np.zeros(())), np.ndarray)
    n = as_array(n) * np.float64(1)
    y = np.where(n < 0, 0, sp.gamma(n + 1))
    return y if keeps_array else y[()]


@mirrored(sp.comb)
def comb(N: Array, k: Array) -> Array:
    N, k = as_array(N), as_array(k)
    return np.where((k <= N) & (k >= 0), sp.binom(N, k), 0)[()]


@opaque
def hurwitz(s: Array, q: Array) -> Array:
    """The Hurwitz zeta function, and at q = 1 Riemann's, which SciPy continues to s < 1."""
    y = sp.zeta(s, q)
    return np.where(q == 1, sp.zeta(s), y).astype(y.dtype)[()] if np.any(np.isnan(y)) else y


hurwitz_derivative = expansion_derivative(hurwitz, 2, lambda s, q: [(q > 0, _euler_maclaurin)], verify=True)
scalar_rule(hurwitz, lambda y, s, q: hurwitz_derivative(s, q, orders=(1, 0)), lambda y, s, q: -s * hurwitz(s + 1, q))
scalar_rule(sp.zetac, lambda y, s: hurwitz_derivative(s, 1.0, orders=(1, 0)))


@mirrored(sp.zeta)
def zeta(x: Array, q: Any = None, out: Any = None) -> Array:
    if out is not None:
        raise unsupported("special.zeta with `out`", "Use the result that it returns.")
    if q is None:
        return hurwitz(as_array(x), 1.0)
    x = as_array(x)
    return np.where(x < 1, np.nan, hurwitz(x, as_array(q)))[()]
