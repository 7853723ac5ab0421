"""`implicit_rule`: the derivative of a function that can't be traced, from the equation that it solves."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.calling import frule, rrule
from ..core.dispatch.config import HasForwardMode, HasReverseMode, RuleConfig, default_config
from ..core.dispatch.interception import pack_object_arrays
from ..core.dispatch.primitive import primitive
from ..core.dispatch.registration import register
from ..core.dispatch.rule import Match, Rule
from ..core.dispatch.terms import Terms, declare_terms
from ..core.errors import RuleError, name_of, user_line
from ..core.projection import is_zero
from ..core.tangent import Tangent, part_at
from ..core.thunks import Thunk
from ..core.values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..core.values.arrays import example_of, generic_vector
from ..core.values.parameters import Layout, parameters_of, read_parameters
from ..core.values.trees import map_leaves
from ..core.zeros import NO_TANGENT, ZERO
from ..engine.vectors import Vector, as_vector
from .linear_systems import Jacobian, dense, pull_through, push_through
from .vector_maps import call_on_copies, epsilon_of, tangent_to_vector, vector_to_tangent

declare_terms(__name__, Terms(shipped=True, listed=False))  # they run the user's residual


def _engine(config: RuleConfig | None, ability: type) -> Any:
    return config if isinstance(config, ability) else default_config()


def _pull_arguments(config: RuleConfig | None, f: Function, args: Arguments, dy: AnyTangent) -> Any:
    """The cotangents of `args` in `f(*args)`. As fields of a partial, they are traced only if the engine wants them."""
    pullback = _engine(config, HasReverseMode).rrule_via_ad(functools.partial(f, *args))[1]
    found = pullback(dy)[0]
    return [part_at(found, ("args", i)) for i in range(len(args))]


def _push_arguments(config: RuleConfig | None, f: Function, args: Arguments, tangents: Arguments) -> Any:
    return _engine(config, HasForwardMode).frule_via_ad((NO_TANGENT, *tangents), f, *args)[1]


class _Equation:
    """The residual of one call, as a map between real vectors. It is not a struct, so engines don't look inside."""

    def __init__(self, rule: ImplicitRule, f: Function, y: Value, count: int, keywords: Keywords) -> None:
        self.rule, self.eps = rule, epsilon_of(y)
        self.rebuild = as_vector(map_leaves(lambda path, leaf: example_of(leaf), y))[1]
        self.cached: tuple[bytes, Jacobian] | None = None
        solver, residual = parameters_of(f), read_parameters(rule.residual, skip=1)
        # What the call leaves out has the solver's default, since that is the value the solver used.
        own = {name: x for name, x in residual.defaults.items() if name not in solver.defaults}
        self.layout = Layout(solver, residual._replace(defaults=own), count, list(keywords))
        self.defaults = {name: solver.defaults[name] for name in residual.keyword_only if name in solver.defaults}
        if self.layout.missing:
            raise RuleError(
                f"the residual of {rule} has a parameter {self.layout.missing[0]!r}, which the call at {user_line()} "
                "gives no value.\nA residual takes the result first, then the solver's arguments."
            )

    def __call__(self, y: Vector, inputs: Arguments) -> Vector:
        args, kwargs = self.layout.template.copy(), self.defaults.copy()
        for place, x in zip(self.layout.places, inputs):
            if isinstance(place, int):
                args[place] = x
            elif place is not None:  # an input that the residual has no place for only steers the solver
                kwargs[place] = x
        r = as_vector(pack_object_arrays(self.rule.residual(self.rebuild(y), *args, **kwargs)))[0]
        if r.shape != y.shape:
            raise RuleError(
                f"the residual of {self.rule} gives {r.size} equations for {y.size} unknowns.\nIt must give one for "
                "each float of the result, and two for a complex one: for an entry that is always 0, that entry itself."
            )
        return r

    def jacobian(self, y: Vector, inputs: Arguments) -> Jacobian:
        """The Jacobian in `y`. The last one is reused if the root, the residual and one product are unchanged."""

        def residual(v: Vector) -> Vector:
            return self(v, inputs)

        r, pull = pull_through(residual, y)
        key, cached = np.concatenate([y, r, pull(generic_vector(y.size))]).tobytes(), self.cached
        if cached is None or cached[0] != key:
            system = Jacobian(residual, y, pull, self.eps, name_of(self.rule.function))
            system.require_simple_root(r, max(self.rule.tolerance, 10 * self.eps**0.5))
            cached = self.cached = key, system
        return cached[1]

    def product(self, y: Vector, inputs: Arguments, x: Vector, transposed: bool) -> Vector:
        """`J x` or `J.T x`, computed so that it can be traced."""

        def residual(v: Vector) -> Vector:
            return self(v, inputs)

        return pull_through(residual, y)[1](x) if transposed else push_through(residual, y, x)


@primitive
def _solve(equation: _Equation, y: Vector, inputs: Arguments, b: Vector, transposed: bool) -> Vector:
    """The x with `J x = b` or `J.T x = b`, where J is the Jacobian of the residual in `y`."""
    with np.errstate(all="ignore"):
        return equation.jacobian(y, inputs).solve(b, transposed)


@frule.register(_solve, config=RuleConfig)
def _solve_frule(
    config: Any,
    tangents: Sequence[AnyTangent],
    f: Function,
    equation: _Equation,
    y: Vector,
    inputs: Any,
    b: Vector,
    transposed: bool,
) -> Any:
    _, _, dy, dinputs, change, _ = tangents
    x = f(equation, y, inputs, b, transposed)
    if not (is_zero(dy) and is_zero(dinputs)):  # J dx = db - dJ x
        args = (y, inputs, x, transposed)
        change = change - _push_arguments(config, equation.product, args, (dy, dinputs, ZERO, NO_TANGENT))
    return x, f(equation, y, inputs, dense(change, x), transposed)


@rrule.register(_solve, config=RuleConfig)
def _solve_rrule(
    config: Any, f: Function, equation: _Equation, y: Vector, inputs: Any, b: Vector, transposed: bool
) -> Any:
    x = f(equation, y, inputs, b, transposed)

    def solve_pullback(dx: Vector) -> Any:
        db = f(equation, y, inputs, dx, not transposed)
        left, right = (x, db) if transposed else (db, x)
        # The cotangent of J is -outer(left, right). Pulling -right back through J.T @ left never forms it.
        both = Thunk(lambda: _pull_arguments(config, equation.product, (y, inputs, left, True), -right))
        return NO_TANGENT, NO_TANGENT, Thunk(lambda: both[0]), Thunk(lambda: both[1]), db

    return x, solve_pullback


class ImplicitRule(Rule):
    """From r(y, x) = 0 follows dy = -(dr/dy)^-1 (dr/dx) dx. Tracing that formula gives the higher orders."""

    def __init__(self, residual: Function, tolerance: float) -> None:
        super().__init__("implicit_rule")
        self.residual, self.tolerance = residual, tolerance

    def _solved(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        inputs = (*args, *kwargs.values())
        y = call_on_copies(f, inputs, kwargs)
        return y, as_vector(y)[0], inputs, _Equation(self, f, y, len(args), kwargs)

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        y, root, inputs, equation = self._solved(f, args, kwargs)

        def implicit_pullback(dy: AnyTangent) -> Any:
            adjoint = _solve(equation, root, inputs, tangent_to_vector(dy, y), True)
            found = _pull_arguments(config, _AtRoot(equation, root), (inputs,), -adjoint)[0]
            return [part_at(found, (i,)) for i in range(len(inputs))]

        return y, implicit_pullback

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> tuple[Value, AnyTangent]:
        y, root, inputs, equation = self._solved(f, args, kwargs)
        change = _push_arguments(config, _AtRoot(equation, root), (inputs,), (Tangent(tuple, *tangents),))
        return y, vector_to_tangent(_solve(equation, root, inputs, -dense(change, root), False), y)


class _AtRoot:
    """The residual as a function of the inputs alone. Unlike a closure, it has no fields to trace."""

    def __init__(self, equation: _Equation, y: Vector) -> None:
        self.equation, self.y = equation, y

    def __call__(self, inputs: Arguments) -> Vector:
        return self.equation(self.y, inputs)


def implicit_rule(solver: Function, residual: Function, /, *types: Any, tolerance: float = 1e-5) -> None:
    """Differentiate `y = solver(*args)` from `residual(y, *args) = 0`, in both directions and to any order.

    The solver is never traced, and may overwrite its arguments. A result that is no simple root is an error.

    Args:
        solver: a primitive. Its result is a number, an array or a struct of them.
        residual: code that can be differentiated, with one equation for each float of `y`. It may leave out
            arguments that only steer the solver, such as a first guess. Parameters are matched by name, else by
            position.
        *types: constraints on the leading arguments, as in `rrule.register`.
        tolerance: how far from the root `y` may be, as a fraction of its largest entry or of 1.

    Examples:
        >>> cube_root = primitive(lambda a: float(a) ** (1 / 3))
        >>> implicit_rule(cube_root, lambda y, a: y**3 - a)
    """
    if not callable(residual):
        raise RuleError("implicit_rule takes the solver and its residual, a function of (y, *args).")
    if not tolerance > 0:
        raise RuleError(f"the tolerance of implicit_rule must be positive, not {tolerance!r}.")
    register(ImplicitRule(residual, tolerance), solver, types)
