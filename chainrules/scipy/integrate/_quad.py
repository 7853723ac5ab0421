"""Quadrature, by Leibniz's rule: the derivative of the integrand is integrated, with an error control of its own."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from ... import (
    AbstractZero,
    NoTangent,
    Pullback,
    Tracer,
    as_array,
    frule,
    ignore_derivatives,
    jvp,
    primitive,
    rrule,
    vjp,
)
from .._mirrors import Array, Function, unsupported
from .._solvers import Withheld, call_untraced, mirrored_solver, not_converged, run_solver, with_arguments
from .._tracers import tracer_depth, tracers_in
from ._families import advance, as_complex, as_real, change_detector, parametrise, perturbation
from ._jumps import require_no_moving_jump
from ._singularities import require_bounded, require_integrable

_TOLERANCE = 1.49e-8


class Interval:
    """The limits and options of a call of `quad`, and the `nodes` at which it evaluated the integrand."""

    def __init__(self, a: float, b: float, nodes: list[float], options: dict[str, Any]) -> None:
        self.a, self.b, self.inside, self.path = a, b, nodes[len(nodes) // 2], np.unique(nodes)[:, None]
        self.tolerance = float(np.clip(options.get("epsrel") or 1e-11, 1e-12, _TOLERANCE))
        kept = ("points", "weight", "wvar", "maxp1", "limlst")
        self.options = {name: options[name] for name in kept if name in options}
        self.options.update(limit=4 * options.get("limit", 50), full_output=1)

    def integrate(self, f: Function) -> float:
        """The tolerance is relative to the integral of |f|: a tangent can have any scale, and may cancel."""
        weighted, points = self.options.get("weight"), self.options.get("points")
        if not weighted:
            require_integrable(f, float(self.a), float(self.b), points)
        if weighted and np.isinf(self.b - self.a):  # |f| need not be integrable
            scale = max(abs(f(self.inside + x)) for x in np.sign(self.inside) * np.geomspace(1e-2, 1e2, 9))
        else:
            points = None if weighted else points
            rough = {"epsabs": 0, "epsrel": 0.1, "full_output": 1, "points": points, "limit": self.options["limit"]}
            scale = abs(integrate.quad(lambda x: abs(f(x)), self.a, self.b, **rough)[0])
        epsabs = max(self.tolerance * scale, np.finfo(float).tiny)
        value, error, _, *failure = integrate.quad(
            f, self.a, self.b, epsabs=epsabs, epsrel=self.tolerance, **self.options
        )
        if not np.isfinite(value + scale) or (failure and error > 1e-6 * abs(value) and scale > 1e-14):
            raise not_converged(
                "integrate.quad", f"in the integral of the derivative. {(*failure, 'It is not finite.')[0]}"
            )
        return value


@dataclass(eq=False)
class Derivatives:
    """The family of an integrand's pushforwards or pullbacks. Its parameters are `size` of theta, then a tangent."""

    family: Any
    size: int
    forward: bool

    def at(self, vector: Array) -> Function:
        theta, tangent = vector[: self.size], vector[self.size :]

        def derivative(x: float, state: Any = None) -> Array:
            def f(theta: Array) -> Array:
                return self.family.at(theta)(x)

            return jvp(f, (theta,), (tangent,))[1] if self.forward else vjp(f, theta)[1](tangent)[0]

        return derivative


@primitive
def integral(family: Any, theta: Array, interval: Interval, known: Array | None = None) -> Array:
    """The integral of the vector `family.at(theta)(x)`, unless it is `known`. Its entries share their evaluations."""
    if known is not None:
        return known.copy()
    if isinstance(family, Derivatives) and isinstance(family.family, Derivatives):
        require_no_moving_jump(family.family, theta[: family.size], interval.path, 0.0, "quad", kink=True)
    f = functools.cache(family.at(theta))
    return np.array([interval.integrate(lambda x, i=i: f(x)[i]) for i in range(f(interval.inside).size)])


@frule.register(integral)
def integral_frule(tangents: Any, f: Function, family: Any, theta: Array, interval: Interval, known: Any = None) -> Any:
    y, dtheta = f(family, theta, interval, known), tangents[2]
    if isinstance(dtheta, AbstractZero):
        return y, dtheta
    return y, f(Derivatives(family, theta.size, True), np.concatenate([theta, dtheta]), interval)


@rrule.register(integral)
def integral_rrule(
    f: Function, family: Any, theta: Array, interval: Interval, known: Any = None
) -> tuple[Array, Pullback]:
    require_unchanged = change_detector(family, theta, interval.inside)

    def integral_pullback(dy: Array) -> Any:
        require_unchanged()
        dtheta = f(Derivatives(family, theta.size, False), np.concatenate([theta, dy]), interval)
        return NoTangent(), NoTangent(), dtheta, NoTangent(), NoTangent()

    return f(family, theta, interval, known), integral_pullback


def _integrate_plain(given: dict[str, Any], family: Any, theta: Array) -> Any:
    """SciPy's answer, once it is known to be one that can be differentiated."""
    nodes: list[float] = []

    def noting(x: float, *args: Any) -> Any:
        nodes.append(x)
        return given["func"](x, *args)

    value, error, *rest = run_solver(integrate.quad, given, func=noting, full_output=1)
    for _, *failure in rest[0].values() if given.get("complex_func") and "real" in rest[0] else [rest]:
        if failure and not ("roundoff" in str(failure[0]).lower() and abs(error) <= _TOLERANCE * abs(value)):
            raise not_converged("integrate.quad", failure[0])
    interval = Interval(given["a"], given["b"], nodes, given) if nodes else None
    if interval and theta.size:
        require_no_moving_jump(family, theta, interval.path, 0.0, "quad", kink=False)
    return value, error, rest, interval


@mirrored_solver(integrate.quad)
def quad(given: dict[str, Any]) -> tuple[Any, ...]:
    limits, is_complex = (given["a"], given["b"]), bool(given.get("complex_func"))
    if given.get("weight") and tracers_in((limits, given.get("wvar"))):
        raise unsupported("integrate.quad with a weight, and traced limits or wvar", "Put the weight in the integrand.")
    if is_complex and limits[0] > limits[1]:  # SciPy's value then lacks its minus sign
        raise unsupported("integrate.quad with complex_func and a > b", "Swap the limits, and negate the result.")
    func = with_arguments(given["func"], given.get("args", ()))

    def integrand(x: Any, state: Any = None) -> Array:
        value = np.reshape(as_array(func(x)), 1)
        return as_real(value + 0j) if is_complex else value * 1.0

    family, theta = parametrise(integrand)
    value, error, rest, interval = call_untraced(_integrate_plain, given, family, theta)
    total = as_real(np.reshape(value + 0j if is_complex else value, 1))
    if theta.size and (interval or tracers_in(limits)):
        a, b = ignore_derivatives(limits)
        total = integral(family, theta, interval or Interval(a, b, [a], {}), total)
    for limit, other, sign in zip(limits, limits[::-1], (-1, 1)):
        if isinstance(limit, Tracer) and np.isfinite(limit):
            ends = [float(x) for x in ignore_derivatives((limit, other))]
            call_untraced(require_bounded, integrand, *ends, tracer_depth(limit))
            inside = np.nextafter(ends[0], ends[1])  # the integrand may jump at a limit
            total = total + sign * advance(integrand, inside, np.zeros(total.size), perturbation(limit))
    details = [Withheld("the full output of quad", rest[0]), *rest[1:]] if given.get("full_output") else []
    return (as_complex(total) if is_complex else total)[0], Withheld("the error estimate of quad", error), *details
