"""Hypergeometric functions, and the classical orthogonal polynomials."""

from __future__ import annotations

import numpy as np

from ... import scalar_rule, strong_multiply
from .. import _ufuncs as sp
from .._mirrors import Array, Function, opaque, opaque_constant
from .._tracers import tracer_depth
from .._values import known_false, replaced
from ._expansions import Regions, expansion_derivative, no_formula
from ._recurrences import hypergeometric_series


# For negative x, the transformations of Kummer and Pfaff give series whose terms don't alternate.
def _confluent_regions(a: Array, b: Array, x: Array) -> Regions:
    return [
        (x >= 0, lambda depth, a, b, x: hypergeometric_series(depth, (a,), (b,), x)),
        (x < 0, lambda depth, a, b, x: np.exp(x) * hypergeometric_series(depth, (b - a,), (b,), -x)),
    ]


def _gauss_regions(a: Array, b: Array, c: Array, x: Array) -> Regions:
    return [
        (x < 0, lambda depth, a, b, c, x: (1 - x) ** -a * hypergeometric_series(depth, (a, c - b), (c,), x / (x - 1))),
        (x < 1, lambda depth, a, b, c, x: hypergeometric_series(depth, (a, b), (c,), x)),
    ]


def _limit_regions(b: Array, x: Array) -> Regions:
    return [(np.isfinite(x), lambda depth, b, x: hypergeometric_series(depth, (), (b,), x))]


hyp0f1_derivative = expansion_derivative(sp.hyp0f1, 2, _limit_regions, verify=True)
hyp1f1_derivative = expansion_derivative(sp.hyp1f1, 3, _confluent_regions, verify=True)
hyp2f1_derivative = expansion_derivative(sp.hyp2f1, 4, _gauss_regions, verify=True)


def _confluent_slope(y: Array, a: Array, b: Array, x: Array) -> Array:
    """A series may end before it meets a pole in b. SciPy allows that, unless it ends at its first term."""
    linear = (a == -1) & (b < 0) & (b == np.round(b))
    return strong_multiply(a / b, replaced(sp.hyp1f1(a + 1, b + 1, x), linear, 1))


def _tricomi_slope(y: Array, a: Array, b: Array, x: Array) -> Array:
    """SciPy's U fails at some whole b below 1, where Kummer's transformation (DLMF 13.2.40) serves."""
    u = sp.hyperu(a + 1, b + 1, x)
    return strong_multiply(
        -a, u if known_false(u != u) else np.where(u != u, x**-b * sp.hyperu(a - b + 1, 1 - b, x), u)
    )


scalar_rule(
    sp.hyp0f1,
    lambda y, b, x: hyp0f1_derivative(b, x, orders=(1, 0)),
    lambda y, b, x: sp.hyp0f1(b + 1, x) / b,
)
scalar_rule(
    sp.hyp1f1,
    lambda y, a, b, x: hyp1f1_derivative(a, b, x, orders=(1, 0, 0)),
    lambda y, a, b, x: hyp1f1_derivative(a, b, x, orders=(0, 1, 0)),
    _confluent_slope,
)
scalar_rule(
    sp.hyp2f1,
    lambda y, a, b, c, x: hyp2f1_derivative(a, b, c, x, orders=(1, 0, 0, 0)),
    lambda y, a, b, c, x: hyp2f1_derivative(a, b, c, x, orders=(0, 1, 0, 0)),
    lambda y, a, b, c, x: hyp2f1_derivative(a, b, c, x, orders=(0, 0, 1, 0)),
    lambda y, a, b, c, x: strong_multiply(a * b / c, sp.hyp2f1(a + 1, b + 1, c + 1, x)),
)
scalar_rule(sp.hyperu, *[no_formula("hyperu in a parameter")] * 2, _tricomi_slope)


@opaque_constant
def _below(n: Array, x: Array) -> Array:
    """The next lower degree, as an integer if possible: for those SciPy uses a stable recurrence."""
    n = np.asarray(n)
    lower = np.where(n == 0, 0, n - 1)
    return lower.astype(np.long) if np.all(n == np.round(n)) and not np.iscomplexobj(x) else lower


@opaque
def _in_no_degree(slope: Array, n: Array) -> Array:
    """`slope`, which depends on the degree in a way that its formula hides."""
    return slope * 1


scalar_rule(_in_no_degree, lambda y, slope, n: 1, no_formula("a polynomial in its degree"))


def _polynomial_rule(f: np.ufunc, slope: Function, reflection: tuple[int, int] | None = None) -> None:
    """`slope(n, lower, *rest)` is the derivative in x, by a polynomial of the next lower degree.

    A `reflection` (sign, shift) continues it to negative degrees: f[n] = sign f[-n - shift].
    """

    def in_x(y: Array, n: Array, *rest: Array) -> Array:
        factor: Array = 1
        if reflection is not None:
            sign, shift = reflection
            factor, n = np.where(2 * n < -shift, sign, 1), np.maximum(n, -n - shift)
        found = np.where(n == 0, 0, factor * slope(n, _below(n, rest[-1]), *rest))
        return _in_no_degree(found, n) if tracer_depth(n) else found

    scalar_rule(f, *[no_formula(f"{f.__name__} in its degree or a parameter")] * (f.nin - 1), in_x)


_polynomial_rule(sp.eval_legendre, lambda n, m, x: (n + 1) / 2 * sp.eval_jacobi(m, 1.0, 1.0, x), (1, 1))
_polynomial_rule(sp.eval_chebyt, lambda n, m, x: n * sp.eval_chebyu(m, x))
_polynomial_rule(sp.eval_chebyu, lambda n, m, x: np.where(n == -1, 0, 2 * sp.eval_gegenbauer(m, 2.0, x)), (-1, 2))
_polynomial_rule(sp.eval_gegenbauer, lambda n, m, a, x: 2 * a * sp.eval_gegenbauer(m, a + 1, x))
_polynomial_rule(sp.eval_jacobi, lambda n, m, a, b, x: (n + a + b + 1) / 2 * sp.eval_jacobi(m, a + 1, b + 1, x))
_polynomial_rule(sp.eval_laguerre, lambda n, m, x: -sp.eval_genlaguerre(m, 1.0, x))
_polynomial_rule(sp.eval_genlaguerre, lambda n, m, a, x: -sp.eval_genlaguerre(m, a + 1, x))
_polynomial_rule(sp.eval_hermite, lambda n, m, x: 2 * n * sp.eval_hermite(m, x))
_polynomial_rule(sp.eval_hermitenorm, lambda n, m, x: n * sp.eval_hermitenorm(m, x))
