"""Bessel functions: cylindrical, modified, scaled and spherical."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ... import as_array, ignore_derivatives, not_implemented, scalar_rule, strong_multiply
from .. import _ufuncs as sp
from .._mirrors import Array, Function, mirror, opaque
from ._expansions import Regions, expansion_derivative, no_formula
from ._recurrences import hypergeometric_series


def _ascending(sign: int, decay: int) -> Function:
    """The power series of I (sign 1) or J (sign -1), times exp(-decay x)."""

    def series(depth: int, v: Array, x: Array) -> Array:
        leading = np.exp(v * np.log(x / 2) - sp.gammaln(v + 1) - decay * x) * sp.gammasgn(v + 1)
        return leading * hypergeometric_series(depth, (), (v + 1,), sign * x * x / 4)

    return series


def _macdonald(decay: int) -> Function:
    """exp(-decay x) times the scaled K: the integral of exp(-x (cosh t - 1)) cosh(v t), by the trapezoidal rule."""

    def quadrature(depth: int, v: Array, x: Array) -> Array:
        order, point = np.abs(ignore_derivatives(v)), ignore_derivatives(x)
        end = np.arccosh(1 + 45 / point)
        for _ in range(8):  # towards the t past which the integrand is negligible
            end = np.arccosh(1 + (45 + order * end) / point)
        step = end / depth
        t = np.arange(depth)[:, None] * step
        exponent = -x * (2 * np.sinh(t / 2) ** 2 + decay)
        terms = np.exp(exponent + v * t) + np.exp(exponent - v * t)
        return step * (np.sum(terms, axis=0) - terms[0] / 2) / 2

    return quadrature


def _in_order(f: Function, expansion: Function) -> Function:
    """The partial of `f` in its order v."""

    def regions(v: Array, x: Array) -> Regions:
        return [((x == 0) & (f(v, x) == 0), None), ((x > 0) & (x < np.inf), expansion)]

    derivative = expansion_derivative(f, 2, regions, verify=True)
    return lambda y, v, z: derivative(v, z, orders=(1, 0))


_no_order = no_formula("this Bessel function in its order")


def _real_only(slope: Function) -> Function:
    reason = "a scaled Bessel function is not analytic, so its argument must be real. Scale the unscaled one yourself."
    return lambda y, v, z: not_implemented(reason) if np.iscomplexobj(z) else slope(y, v, z)


def _neighbours(f: Function, v: Array, z: Array, sign: int) -> Array:
    v = np.real(v) if np.iscomplexobj(v) else v  # real operands of a Hankel function reach its partial as complex ones
    return (f(v - 1, z) + sign * f(v + 1, z)) / 2


def _difference(f: Function) -> Function:
    """The partial in z of J, Y and the Hankel functions: (f[v - 1] - f[v + 1]) / 2."""
    return lambda y, v, z: _neighbours(f, v, z, -1)


@opaque
def over_argument(x: Array, *, modified: bool) -> Array:
    """I1(x) / x or J1(x) / x, also at 0. A slope by this is far quicker than one by I2 or J2."""
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(x) < 1e-10, 0.5, (sp.i1(x) if modified else sp.j1(x)) / x)[()]


def _scaled_slope(x: Array, order: int, sign: int, closed: Array) -> Array:
    """The slope of the scaled I (sign -1) or K (sign 1). Far out its closed form cancels: DLMF 10.40.1 and 10.40.2."""
    terms = np.cumprod([1] + [sign * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 7)])
    slopes = -terms * (np.arange(7) + 0.5) * (np.sqrt(np.pi / 2) if sign == 1 else 1 / np.sqrt(2 * np.pi))
    far = np.abs(x) > 300
    inverse = 1 / np.where(far, np.abs(x), 300)
    series = functools.reduce(lambda total, slope: total * inverse + slope, slopes[::-1].tolist())
    return np.where(far, np.sign(x) ** (order + 1) * series * inverse * np.sqrt(inverse), closed)


scalar_rule(sp.i0, lambda y, x: sp.i1(x))
scalar_rule(sp.i1, lambda y, x: sp.i0(x) - over_argument(x, modified=True))
scalar_rule(sp.j0, lambda y, x: -sp.j1(x))
scalar_rule(sp.j1, lambda y, x: sp.j0(x) - over_argument(x, modified=False))
scalar_rule(
    over_argument, lambda y, x, modified: (sp.i1(x) - sp.iv(3, x)) / 4 if modified else -(sp.j1(x) + sp.jv(3, x)) / 4
)
scalar_rule(sp.i0e, lambda y, x: _scaled_slope(x, 0, -1, sp.i1e(x) - np.sign(x) * y))
scalar_rule(sp.i1e, lambda y, x: _scaled_slope(x, 1, -1, (sp.i0e(x) + sp.ive(2, x)) / 2 - np.sign(x) * y))
scalar_rule(sp.y0, lambda y, x: -sp.y1(x))
scalar_rule(sp.y1, lambda y, x: sp.y0(x) - y / x)
scalar_rule(sp.k0, lambda y, x: -sp.k1(x))
scalar_rule(sp.k1, lambda y, x: -sp.k0(x) - y / x)
scalar_rule(sp.k0e, lambda y, x: _scaled_slope(x, 0, 1, y - sp.k1e(x)))
scalar_rule(sp.k1e, lambda y, x: _scaled_slope(x, 1, 1, y - sp.k0e(x) - y / x))

scalar_rule(sp.jv, _in_order(sp.jv, _ascending(-1, 0)), _difference(sp.jv))
scalar_rule(sp.iv, _in_order(sp.iv, _ascending(1, 0)), lambda y, v, z: _neighbours(sp.iv, v, z, 1))
scalar_rule(sp.kv, _in_order(sp.kv, _macdonald(1)), lambda y, v, z: -_neighbours(sp.kv, v, z, 1))
scalar_rule(sp.kve, _in_order(sp.kve, _macdonald(0)), lambda y, v, z: y - _neighbours(sp.kve, v, z, 1))
scalar_rule(
    sp.ive,
    _in_order(sp.ive, _ascending(1, 1)),
    _real_only(lambda y, v, z: _neighbours(sp.ive, v, z, 1) - np.sign(z) * y),
)
for _f in (sp.yv, sp.hankel1, sp.hankel2):
    scalar_rule(_f, _no_order, _difference(_f))
for _f in (sp.jve, sp.yve):
    scalar_rule(_f, _no_order, _real_only(_difference(_f)))
scalar_rule(sp.hankel1e, _no_order, lambda y, v, z: _difference(sp.hankel1e)(y, v, z) - 1j * y)
scalar_rule(sp.hankel2e, _no_order, lambda y, v, z: _difference(sp.hankel2e)(y, v, z) + 1j * y)
scalar_rule(sp.yn, None, lambda y, n, x: _difference(sp.yv)(y, np.trunc(n), x))
scalar_rule(sp.kn, None, lambda y, n, x: -(sp.kv(np.trunc(n) - 1, x) + sp.kv(np.trunc(n) + 1, x)) / 2)


def _derivative_mirror(original: Function) -> Any:
    f = mirror(original)
    scalar_rule(f, _no_order, lambda y, v, z, n: f(np.real(v), z, n + 1), None)
    return f


jvp, yvp, ivp, kvp, h1vp, h2vp = map(_derivative_mirror, (sp.jvp, sp.yvp, sp.ivp, sp.kvp, sp.h1vp, sp.h2vp))


def _spherical_mirror(original: Function, below: int, above: int) -> Any:
    """(2 n + 1) f'[n] = below n f[n - 1] + above (n + 1) f[n + 1] (DLMF 10.51.2 and 10.51.5)."""

    def slope(y: Array, n: Array, z: Array, derivative: bool) -> Array:
        n = as_array(n)
        lower = strong_multiply(below * n, f(np.maximum(n - 1, 0), z, derivative))
        return (lower + above * (n + 1) * f(n + 1, z, derivative)) / (2 * n + 1)

    f = mirror(original)
    scalar_rule(f, None, slope, None)
    return f


spherical_jn = _spherical_mirror(sp.spherical_jn, 1, -1)
spherical_yn = _spherical_mirror(sp.spherical_yn, 1, -1)
spherical_in = _spherical_mirror(sp.spherical_in, 1, 1)
spherical_kn = _spherical_mirror(sp.spherical_kn, -1, -1)
