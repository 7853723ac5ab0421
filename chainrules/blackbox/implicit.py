"""`implicit_rule`: the derivative of a function that can't be traced, from the equation that it solves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.authoring.calling import frule, rrule
from ..core.authoring.overrides import ignore_derivatives
from ..core.authoring.scalar import adjoint, scale
from ..core.dispatch.config import HasForwardMode, HasReverseMode, RuleConfig, default_config
from ..core.dispatch.interception import pack_object_arrays
from ..core.dispatch.primitive import primitive
from ..core.dispatch.registration import register
from ..core.dispatch.rule import Match, Rule
from ..core.dispatch.terms import Terms, declare_terms
from ..core.errors import RuleError, name_of, user_line
from ..core.projection import is_zero, materialize
from ..core.tangent import Tangent, part_at, zero_tangent
from ..core.thunks import Thunk
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import dtype_of, example_of, generic_vector, is_array, is_inexact, shape_of
from ..core.values.parameters import Layout, parameters_of, read_parameters
from ..core.values.trees import map_leaves
from ..core.zeros import NO_TANGENT, ZERO
from ..engine.vectors import Vector, as_vector
from .linear_systems import Jacobian, dense, pull_through, push_through
from .roots import Standard, slopes_at_roots
from .vector_maps import call_on_copies, epsilon_of, tangent_to_vector, vector_to_tangent

declare_terms(__name__, Terms(shipped=True, listed=False))  # they run the user's residual


def _engine(config: RuleConfig | None, ability: type) -> Any:
    return config if isinstance(config, ability) else default_config()


def _pull_arguments(config: RuleConfig | None, f: Function, args: Arguments, dy: AnyTangent) -> list[AnyTangent]:
    """The cotangents of `args` in `f(*args)`. As fields of a partial, they are traced only if the engine wants them."""
    pullback = _engine(config, HasReverseMode).rrule_via_ad(functools.partial(f, *args))[1]
    found = pullback(dy)[0]
    return [part_at(found, ("args", i)) for i in range(len(args))]


def _push_arguments(config: RuleConfig | None, f: Function, args: Arguments, tangents: Arguments) -> AnyTangent:
    return _engine(config, HasForwardMode).frule_via_ad((NO_TANGENT, *tangents), f, *args)[1]


class _Equation:
    """The residual of one call, as a map between real vectors. It is not a struct, so engines don't look inside."""

    def __init__(self, rule: ImplicitRule, f: Function, y: Value, count: int, keywords: Keywords) -> None:
        self.rule, self.standard = rule, Standard(name_of(rule.function), epsilon_of(y), rule.tolerance)
        self.example = map_leaves(lambda path, leaf: example_of(leaf), y)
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

    @functools.cached_property
    def rebuild(self) -> Callable[[Vector], Value]:
        return as_vector(self.example)[1]

    def at(self, y: Value, inputs: Arguments) -> Value:
        """The residual as its author wrote it."""
        args, kwargs = self.layout.template.copy(), self.defaults.copy()
        for place, x in zip(self.layout.places, inputs):
            if isinstance(place, int):
                args[place] = x
            elif place is not None:  # an input that the residual has no place for only steers the solver
                kwargs[place] = x
        return pack_object_arrays(self.rule.residual(y, *args, **kwargs))

    def __call__(self, y: Vector, inputs: Arguments) -> Vector:
        r = as_vector(self.at(self.rebuild(y), inputs))[0]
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
            system = Jacobian(residual, y, pull, self.standard)
            system.require_simple_root(r)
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
    config: RuleConfig,
    tangents: Sequence[AnyTangent],
    f: Function,
    equation: _Equation,
    y: Vector,
    inputs: Arguments,
    b: Vector,
    transposed: bool,
) -> tuple[Vector, Vector]:
    _, _, dy, dinputs, change, _ = tangents
    x = f(equation, y, inputs, b, transposed)
    if not (is_zero(dy) and is_zero(dinputs)):  # J dx = db - dJ x
        args = (y, inputs, x, transposed)
        change = change - _push_arguments(config, equation.product, args, (dy, dinputs, ZERO, NO_TANGENT))
    return x, f(equation, y, inputs, dense(change, x), transposed)


@rrule.register(_solve, config=RuleConfig)
def _solve_rrule(
    config: RuleConfig, f: Function, equation: _Equation, y: Vector, inputs: Arguments, b: Vector, transposed: bool
) -> tuple[Vector, Function]:
    x = f(equation, y, inputs, b, transposed)

    def solve_pullback(dx: Vector) -> tuple[AnyTangent, ...]:
        db = f(equation, y, inputs, dx, not transposed)
        left, right = (x, db) if transposed else (db, x)
        # The cotangent of J is -outer(left, right). Pulling -right back through J.T @ left never forms it.
        both = Thunk(lambda: _pull_arguments(config, equation.product, (y, inputs, left, True), -right))
        return NO_TANGENT, NO_TANGENT, Thunk(lambda: both[0]), Thunk(lambda: both[1]), db

    return x, solve_pullback


class _Root:
    """Called with the inputs and `point`, it is the residual. Unlike a closure, it has no fields to trace."""

    def __init__(self, equation: _Equation, y: Value, inputs: Arguments) -> None:
        self.equation, self.y, self.inputs, self.point = equation, y, inputs, as_vector(y)[0]

    def __call__(self, inputs: Arguments, y: Vector) -> Vector:
        return self.equation(y, inputs)

    def solve(self, dr: AnyTangent) -> AnyTangent:
        """The tangent of `y` that changes the residual by `dr`."""
        return vector_to_tangent(_solve(self.equation, self.point, self.inputs, dense(dr, self.point), False), self.y)

    def solve_adjoint(self, dy: AnyTangent) -> Vector:
        return _solve(self.equation, self.point, self.inputs, tangent_to_vector(dy, self.y), True)


class _ScalarRoots:
    """Like `_Root`, where the Jacobian in `y` is diagonal."""

    def __init__(self, equation: _Equation, y: Array, inputs: Arguments) -> None:
        if not is_inexact(y):
            raise RuleError(f"{equation.rule} is elementwise, so its solver must return one float or array of floats.")
        self.equation, self.point, self.inputs = equation, y, inputs

    def __call__(self, inputs: Arguments, y: Array) -> Array:
        r = self.equation.at(y, inputs)
        if not is_array(r) or shape_of(r) != shape_of(y) or dtype_of(r).kind != dtype_of(y).kind:
            raise RuleError(
                f"{self.equation.rule} is elementwise, so its residual must be an array like the solution: "
                f"{dtype_of(y)} of shape {shape_of(y)}."
            )
        return r

    def _inverse_slopes(self) -> Array:
        residual, fixed = (functools.partial(self.__call__, x) for x in (self.inputs, ignore_derivatives(self.inputs)))
        return 1 / slopes_at_roots(residual, fixed, self.point, self.equation.standard)

    def solve(self, dr: AnyTangent) -> AnyTangent:
        return scale(materialize(dr, self.point), self._inverse_slopes())

    def solve_adjoint(self, dy: AnyTangent) -> Array:
        return scale(dy, adjoint(self._inverse_slopes()))


class ImplicitRule(Rule):
    """From r(y, x) = 0 follows dy = -(dr/dy)^-1 (dr/dx) dx. Tracing that formula gives the higher orders.

    `y` is traced along with `x`, though its derivative is not used: a residual may write into `np.zeros_like(y)`.
    """

    def __init__(self, residual: Function, tolerance: float, elementwise: bool) -> None:
        super().__init__("implicit_rule")
        self.residual, self.tolerance = residual, tolerance
        self.kind = _ScalarRoots if elementwise else _Root

    def _solved(self, f: Function, args: Arguments, kwargs: Keywords) -> tuple[Value, Arguments, _Equation]:
        inputs = (*args, *kwargs.values())
        y = call_on_copies(f, inputs, kwargs)
        return y, inputs, _Equation(self, f, y, len(args), kwargs)

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        y, inputs, equation = self._solved(f, args, kwargs)
        root = self.kind(equation, y, inputs)

        def implicit_pullback(dy: AnyTangent) -> list[AnyTangent]:
            dr = -root.solve_adjoint(dy)
            found = _engine(config, HasReverseMode).rrule_via_ad(functools.partial(root, inputs), root.point)[1](dr)[0]
            return [part_at(found, ("args", 0, i)) for i in range(len(inputs))]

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
        y, inputs, equation = self._solved(f, args, kwargs)
        root = self.kind(equation, y, inputs)
        changes = Tangent(tuple, *tangents), zero_tangent(root.point)
        return y, root.solve(-_push_arguments(config, root, (inputs, root.point), changes))


def implicit_rule(
    solver: Function, residual: Function, /, *types: Any, tolerance: float = 1e-5, elementwise: bool = False
) -> None:
    """Differentiate `y = solver(*args)` from `residual(y, *args) = 0`, in both directions and to any order.

    The solver is never traced, and may overwrite its arguments. A result that is no simple root is an error.

    Args:
        solver: a primitive. Its result is a number, an array or a struct of them.
        residual: code that can be differentiated, with one equation for each float of `y`. It may leave out
            arguments that only steer the solver, such as a first guess. Parameters are matched by name, else by
            position.
        *types: constraints on the leading arguments, as in `rrule.register`.
        tolerance: how far from the root `y` may be, as a fraction of its largest entry or of 1.
        elementwise: `y` is an array of independent roots, and each entry of the residual depends on its own alone.
            Time and memory are then linear, and each root is held to the tolerance.

    Examples:
        >>> cube_root = primitive(lambda a: float(a) ** (1 / 3))
        >>> implicit_rule(cube_root, lambda y, a: y**3 - a)
    """
    if not callable(residual):
        raise RuleError("implicit_rule takes the solver and its residual, a function of (y, *args).")
    if not tolerance > 0:
        raise RuleError(f"the tolerance of implicit_rule must be positive, not {tolerance!r}.")
    register(ImplicitRule(residual, tolerance, elementwise), solver, types)
