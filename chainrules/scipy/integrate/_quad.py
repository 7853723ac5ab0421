"""Quadrature, by Leibniz's rule: the derivative of the integrand is integrated, with an error control of its own."""

from __future__ import annotations

import bisect
import functools
import itertools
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
    with_value,
)
from .._mirrors import Array, Function, unsupported
from .._solvers import Withheld, call_untraced, mirrored_solver, not_converged, perturbation, run_solver, with_arguments
from .._tracers import tracer_depth, tracers_in
from ._crossings import Survey
from ._families import advance, as_complex, as_real, parametrise
from ._replaying import Replayed, quietly, remembered
from ._singularities import require_bounded, require_integrable

_TOLERANCE = 1.49e-8


class Interval:
    """The limits and options of a call of `quad`, the `nodes` at which it read the integrand, and where to cut it.

    The `cuts` are those of the value's own subdivision. At `points` the integrand may jump, kink or be singular.
    """

    def __init__(
        self, a: float, b: float, nodes: Any, options: dict[str, Any], cuts: Any = (), points: Any = ()
    ) -> None:
        self.samples = [(x,) for x in np.unique(nodes)[:: len(nodes) // 16 + 1].tolist()]
        self.inside, self.sign = nodes[len(nodes) // 2], 1 if a <= b else -1
        self.tolerance = float(np.clip(options.get("epsrel") or 1e-11, 1e-12, _TOLERANCE))
        self.options: dict[str, Any] = {
            name: options[name] for name in ("weight", "wvar", "maxp1", "limlst") if name in options
        }
        self.options.update(limit=4 * options.get("limit", 50), full_output=1)
        low, high = sorted((float(a), float(b)))
        weight = self.options.get("weight")
        if weight and (weight not in ("sin", "cos") or np.isinf(high - low)):  # it refers to the limits
            cuts = points = ()
        self.points = _apart([low, high], points)
        self.pieces = list(itertools.pairwise(_apart(self.points, cuts)))

    def integrate(self, f: Function) -> float:
        """The tolerance is relative to the integral of |f|: a tangent can have any scale, and may cancel."""
        if not self.options.get("weight"):
            require_integrable(f, self.points)
        if self.options.get("weight") and np.isinf(self.points[-1] - self.points[0]):  # |f| need not be integrable
            scale = max(abs(f(self.inside + x)) for x in np.sign(self.inside) * np.geomspace(1e-2, 1e2, 9))
        else:
            rough = {"epsabs": 0, "epsrel": 0.1, "full_output": 1, "limit": self.options["limit"]}
            scale = sum(abs(integrate.quad(lambda x: abs(f(x)), *piece, **rough)[0]) for piece in self.pieces)
        epsabs = max(self.tolerance * scale / max(len(self.pieces), 1), np.finfo(float).tiny)
        parts = [
            integrate.quad(f, *piece, epsabs=epsabs, epsrel=self.tolerance, **self.options) for piece in self.pieces
        ]
        value, failed = sum(part[0] for part in parts), [part for part in parts if len(part) > 3]
        if not np.isfinite(value + scale) or (sum(part[1] for part in failed) > 1e-6 * abs(value) and scale > 1e-14):
            reason = failed[0][3] if failed else "It is not finite."
            raise not_converged("integrate.quad", f"in the integral of the derivative. {reason}")
        return self.sign * value


def _apart(edges: list[float], more: Any) -> list[float]:
    """The sorted `edges`, and those of `more` that lie between them and don't all but repeat one."""
    edges = list(edges)
    for x in more:
        i = bisect.bisect(edges, x)
        if 0 < i < len(edges) and min(x - edges[i - 1], edges[i] - x) > 1e-13 * abs(x):
            edges.insert(i, float(x))
    return edges if edges[0] < edges[-1] else edges[:1]


def _subdivision(info: dict[str, Any], a: float, b: float) -> Array:
    """Where QUADPACK cut the interval. It maps an infinite one to (0, 1]."""
    cuts = np.asarray(info.get("alist", ()))[: info.get("last", 0)]
    if np.isfinite(a) and np.isfinite(b):
        return cuts
    distances = 1 / cuts[cuts > 0] - 1
    return next((x for x in (a, b) if np.isfinite(x)), 0) + np.concatenate([distances, -distances])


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
    replayed = Replayed(lambda theta, x: family.at(theta)(x))
    f = functools.cache(lambda x: replayed(theta, float(x)))
    with quietly():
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
    recall = remembered(family, theta, interval.samples)

    def integral_pullback(dy: Array) -> Any:
        dtheta = f(Derivatives(recall(), theta.size, False), np.concatenate([theta, dy]), interval)
        return NoTangent(), NoTangent(), dtheta, NoTangent(), NoTangent()

    return f(family, theta, interval, known), integral_pullback


def _integrate_plain(given: dict[str, Any], family: Any, theta: Array, order: int) -> Any:
    """SciPy's answer, once it is known to be one that can be differentiated."""
    nodes: list[float] = []

    def noting(x: float, *args: Any) -> Any:
        nodes.append(x)
        return given["func"](x, *args)

    value, error, *rest = run_solver(integrate.quad, given, func=noting, full_output=1)
    a, b, cuts = float(given["a"]), float(given["b"]), []
    for info, *failure in rest[0].values() if given.get("complex_func") and "real" in rest[0] else [rest]:
        if failure and not ("roundoff" in str(failure[0]).lower() and abs(error) <= _TOLERANCE * abs(value)):
            raise not_converged("integrate.quad", failure[0])
        cuts.extend(_subdivision(info, a, b))
    if not (nodes and theta.size):
        return value, error, rest, Interval(a, b, nodes or [a], {}), None
    ends = [np.nextafter(x, other) for x, other in ((a, b), (b, a)) if np.isfinite(x)]
    survey = Survey("quad", family, theta, lambda x: np.zeros((0, *np.shape(x))), np.unique(nodes + ends), order)
    points = [crossing.at for crossing in (*survey.moving, *survey.breaks)]
    points += [] if given.get("points") is None else np.ravel(given["points"]).tolist()
    return value, error, rest, Interval(a, b, nodes, given, cuts, points), survey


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
    value, error, rest, interval, survey = call_untraced(_integrate_plain, given, family, theta, tracer_depth(theta))
    total = as_real(np.reshape(value + 0j if is_complex else value, 1))
    theta = theta + survey.shift if survey else theta
    f, nothing = family.at(theta), np.zeros(total.size)
    if theta.size:
        total = integral(family, theta, interval, total)
    for crossing in survey.moving if survey else ():
        if given.get("weight"):
            raise unsupported(
                "integrate.quad with a weight, and a switch that moves", "Put the weight in the integrand."
            )
        dx = survey.delay(crossing, family, theta, np.zeros(0))
        jump = advance(f, crossing.before, nothing, dx) - advance(f, crossing.after, nothing, dx)
        total = total + interval.sign * jump
    for limit, other, sign in zip(limits, limits[::-1], (-1, 1)):
        if isinstance(limit, Tracer) and np.isfinite(limit):
            ends = [float(x) for x in ignore_derivatives((limit, other))]
            call_untraced(require_bounded, f, *ends, tracer_depth(limit))
            inside = float(np.nextafter(ends[0], ends[1]))  # the integrand may jump at a limit
            inside = survey.first if survey and inside == survey.nodes[0] else inside
            total = total + sign * advance(f, inside, nothing, perturbation(limit))
    details = [Withheld("the full output of quad", rest[0]), *rest[1:]] if given.get("full_output") else []
    return (as_complex(total) if is_complex else total)[0], Withheld("the error estimate of quad", error), *details


@mirrored_solver(integrate.dblquad)
def dblquad(given: dict[str, Any]) -> tuple[Any, Withheld]:
    func, args, edges = given["func"], tuple(given.get("args", ())), (given["gfun"], given["hfun"])
    options = {name: given[name] for name in ("epsabs", "epsrel") if name in given}

    def section(x: Any) -> Any:
        limits = (edge(x) if callable(edge) else edge for edge in edges)
        return quad(lambda y: func(y, x, *args), *limits, **options)[0]

    value, error = run_solver(integrate.dblquad, given)
    total = quad(section, given["a"], given["b"], **options)[0]
    return with_value(total, value), Withheld("the error estimate of dblquad", error)
