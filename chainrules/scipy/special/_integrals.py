"""Functions defined by integrals or differential equations: exponential, trigonometric, elliptic, Airy, Struve."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    frule,
    ignore_derivatives,
    rrule,
    scalar_rule,
    strong_multiply,
)
from .. import _ufuncs as sp
from .._mirrors import Array, Function
from ._expansions import expansion_derivative, no_formula
from ._recurrences import term_numbers


def _near_zero(m: Array, series: Function, closed: Array) -> Array:
    """A closed form that is 0 / 0 at m = 0, with a series in its place near there."""
    near = np.abs(m) < 0.25
    return np.where(near, series(np.where(near, m, 0)), closed)


def _ellipk_slope(k: Array, m: Array, complement: Array) -> Array:
    closed = (sp.ellipe(m) - strong_multiply(complement, k)) / (2 * m * complement)
    return _near_zero(m, lambda m: np.pi / 8 * sp.hyp2f1(1.5, 1.5, 2.0, m), closed)


def _ellipe_slope(e: Array, m: Array) -> Array:
    return _near_zero(m, lambda m: -np.pi / 8 * sp.hyp2f1(0.5, 1.5, 2.0, m), (e - sp.ellipk(m)) / (2 * m))


def _carlson_d(depth: int, x: Array, y: Array, z: Array) -> Array:
    """R_D, by the trapezoidal rule in log t for its integral (DLMF 19.16.5)."""
    logs = np.log(ignore_derivatives([x, y, z]))
    start = np.min(logs, axis=0) - 38
    step = (np.max(logs, axis=0) + 26 - start) / (8 * depth)
    t = np.exp(start + step * term_numbers(0, 8 * depth))
    return 1.5 * step * np.sum(t / (t + z) / np.sqrt((t + x) * (t + y) * (t + z)), axis=0)


def _incomplete_in_m(phi: Array, m: Array, first_kind: bool) -> Array:
    """By DLMF 19.25 within a quarter period. Each half period adds twice the complete integral."""
    turns = np.round(ignore_derivatives(phi) / np.pi)
    sine, cosine = np.sin(phi - np.pi * turns), np.cos(phi)
    delta = 1 - m * sine * sine
    if first_kind:
        part, whole = sp.elliprd(cosine * cosine, 1.0, delta), _ellipk_slope(sp.ellipk(m), m, 1 - m)
    else:
        part, whole = -sp.elliprd(cosine * cosine, delta, 1.0), _ellipe_slope(sp.ellipe(m), m)
    return sine**3 * part / 6 + strong_multiply(2 * turns, whole)


def _agm_slope(y: Array, a: Array, b: Array) -> Array:
    """1 / agm(a, b) = 2 K(m) / (pi b), with m = 1 - (a / b)**2."""
    p = (a / b) ** 2
    return np.where(b == 0, 0, 4 / np.pi * (y / b) ** 2 * a / b * _ellipk_slope(sp.ellipkm1(p), 1 - p, p))


elliprd_derivative = expansion_derivative(
    sp.elliprd, 3, lambda x, y, z: [((x > 0) & (y > 0) & (z > 0), _carlson_d)], verify=True
)

scalar_rule(sp.ellipk, lambda y, m: _ellipk_slope(y, m, 1 - m))
scalar_rule(sp.ellipkm1, lambda y, p: -_ellipk_slope(y, 1 - p, p))
scalar_rule(sp.ellipe, _ellipe_slope)
scalar_rule(
    sp.ellipkinc,
    lambda y, phi, m: 1 / np.sqrt(1 - m * np.sin(phi) ** 2),
    lambda y, phi, m: _incomplete_in_m(phi, m, first_kind=True),
)
scalar_rule(
    sp.ellipeinc,
    lambda y, phi, m: np.sqrt(1 - m * np.sin(phi) ** 2),
    lambda y, phi, m: _incomplete_in_m(phi, m, first_kind=False),
)
scalar_rule(
    sp.elliprf,
    lambda r, x, y, z: -sp.elliprd(y, z, x) / 6,
    lambda r, x, y, z: -sp.elliprd(z, x, y) / 6,
    lambda r, x, y, z: -sp.elliprd(x, y, z) / 6,
)
scalar_rule(
    sp.elliprd,
    lambda r, x, y, z: elliprd_derivative(x, y, z, orders=(1, 0, 0)),
    lambda r, x, y, z: elliprd_derivative(x, y, z, orders=(0, 1, 0)),
    lambda r, x, y, z: elliprd_derivative(x, y, z, orders=(0, 0, 1)),
)

scalar_rule(sp.agm, lambda y, a, b: _agm_slope(y, a, b), lambda y, a, b: _agm_slope(y, b, a))

scalar_rule(sp.exp1, lambda y, x: -np.exp(-x) / x)
scalar_rule(sp.expi, lambda y, x: np.exp(x) / x)
scalar_rule(sp.expn, None, lambda y, n, x: np.where(n < 1, -y * (1 + 1 / x), -sp.expn(np.maximum(n, 1) - 1, x)))
scalar_rule(sp.spence, lambda y, z: _near_zero(1 - z, lambda m: -sp.hyp2f1(1.0, 1.0, 2.0, m), np.log(z) / (1 - z)))


def _struve_rule(f: Function, sign: int) -> None:
    """DLMF 11.4.24 and 11.4.26."""

    def slope(y: Array, v: Array, x: Array) -> Array:
        return (f(v - 1, x) + sign * f(v + 1, x) + (x / 2) ** v * sp.rgamma(v + 1.5) / math.sqrt(math.pi)) / 2

    scalar_rule(f, no_formula(f"{f.__name__} in its order"), slope)


_struve_rule(sp.struve, -1)
_struve_rule(sp.modstruve, 1)


def _several_results(f: Function, slopes: Function) -> None:
    """Both directions for a ufunc of one argument and several results, from `slopes(results, x)`."""

    @frule.register(f, ArrayLike)
    def several_frule(tangents: Any, f: Function, x: Array) -> tuple[Any, Any]:
        y = f(x)
        with np.errstate(all="ignore"):
            return y, tuple(strong_multiply(tangents[1], slope) for slope in slopes(y, x * y[0].dtype.type(1)))

    @rrule.register(f, ArrayLike)
    def several_rrule(f: Function, x: Array) -> tuple[Any, Pullback]:
        y = f(x)

        def several_pullback(dy: Any) -> tuple[Any, ...]:
            with np.errstate(all="ignore"):
                pairs = zip(dy, slopes(y, x * y[0].dtype.type(1)))
                terms = [strong_multiply(t, np.conj(slope)) for t, slope in pairs if not isinstance(t, AbstractZero)]
            return NoTangent(), sum(terms)

        return y, several_pullback


_several_results(sp.airy, lambda y, x: (y[1], x * y[0], y[3], x * y[2]))
_several_results(sp.fresnel, lambda y, x: (np.sin(np.pi / 2 * x * x), np.cos(np.pi / 2 * x * x)))
_several_results(sp.sici, lambda y, x: (np.sinc(x / np.pi), np.cos(x) / x))
_several_results(sp.shichi, lambda y, x: (sp.hyp0f1(1.5, x * x / 4), np.cosh(x) / x))
