"""`implicit_rule`: the derivative of a function that can't be traced, from the equation that it solves."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy as np

from .arrays import Wrapper, dtype_of, is_array, is_inexact, plain
from .calling import frule, rrule
from .config import HasForwardMode, HasReverseMode, RuleConfig, default_config
from .errors import RuleError, name_of
from .interception import pack_object_arrays
from .linearised import Linearised, Vector, dense, generic_vector, pull_through, push_through
from .parameters import Arguments, Keywords, parameters_of, read_parameters
from .primitive import primitive
from .projection import is_zero, materialize
from .registration import register
from .rule import Match, Rule
from .spelling import Function
from .tangent import Tangent, part_at, tangent_from_parts
from .thunks import Thunk
from .trees import leaves, map_leaves
from .vectors import as_vector
from .zeros import NO_TANGENT, ZERO


def call_on_copies(f: Function, inputs: Arguments, keywords: Any) -> Any:
    """`f` of its arguments, then its keywords' values. A black box may overwrite them, or reuse its result."""

    def copied(x: Any) -> Any:
        return map_leaves(
            lambda path, leaf: leaf if isinstance(leaf, Wrapper) or not is_array(leaf) else copy.deepcopy(leaf), x
        )

    inputs = tuple(x if callable(x) else copied(x) for x in inputs)
    count = len(inputs) - len(keywords)
    return copied(f(*inputs[:count], **dict(zip(keywords, inputs[count:]))))


def precision(x: Any) -> float:
    return max((float(np.finfo(dtype_of(leaf)).eps) for _, leaf in leaves(x) if is_inexact(leaf)), default=0.0)


def coordinates(t: Any, x: Any) -> Vector:
    """The tangent `t` of `x`, laid out as `as_vector(x)` is."""
    parts = [materialize(part_at(t, path), leaf) for path, leaf in leaves(x) if is_inexact(leaf)]
    return as_vector(parts)[0]


def tangent_from(vector: Vector, x: Any) -> Any:
    """The inverse of `coordinates`."""
    return tangent_from_parts(x, {path: leaf for path, leaf in leaves(as_vector(x)[1](vector)) if is_inexact(leaf)})


def _engine(config: RuleConfig | None, ability: type) -> Any:
    return config if isinstance(config, ability) else default_config()


def _pull_arguments(config: RuleConfig | None, f: Function, args: Arguments, dy: Any) -> Any:
    """The cotangents of `args` in `f(*args)`. Bound to `f`, only those that the engine wants are traced."""
    pullback = _engine(config, HasReverseMode).rrule_via_ad(functools.partial(f, *args))[1]
    found = pullback(dy)[0]
    return [part_at(found, ("args", i)) for i in range(len(args))]


def _push_arguments(config: RuleConfig | None, f: Function, args: Arguments, tangents: Arguments) -> Any:
    return _engine(config, HasForwardMode).frule_via_ad((NO_TANGENT, *tangents), f, *args)[1]


class _Equation:
    """The residual of one call, as a map between real vectors. It is no struct, so engines leave it alone."""

    def __init__(self, rule: ImplicitRule, f: Function, y: Any, keywords: Any) -> None:
        self.rule, self.solver, self.keywords = rule, parameters_of(f), tuple(keywords)
        self.rebuild = as_vector(map_leaves(lambda path, leaf: plain(leaf), y))[1]
        self.eps = max(precision(y), float(np.finfo(float).eps))
        self.known: tuple[bytes, Linearised] | None = None

    def __call__(self, y: Vector, inputs: Arguments) -> Vector:
        # The residual gets the arguments that it has a place for. The others only steer the solver.
        wanted, count = self.rule.wanted, len(inputs) - len(self.keywords)
        args, named = list(inputs[:count]), dict(zip(self.keywords, inputs[count:]))
        for name in self.solver.positional[count : len(wanted.positional)]:
            args.append(named.pop(name) if name in named else self.solver.defaults[name])
        args = args if wanted.more_positional else args[: len(wanted.positional)]
        taken = (*wanted.positional[len(args) :], *wanted.keyword_only)
        named = {name: x for name, x in named.items() if wanted.more_keywords or name in taken}
        r = as_vector(pack_object_arrays(self.rule.residual(self.rebuild(y), *args, **named)))[0]
        if r.shape != y.shape:
            raise RuleError(
                f"the residual of {self.rule} gives {r.size} equations for {y.size} unknowns.\nIt must give one for "
                "each float of the result, and two for a complex one: for an entry that is always 0, that entry itself."
            )
        return r

    def linearised(self, y: Vector, inputs: Arguments) -> Linearised:
        """The Jacobian. It is reused for as long as one product shows that it is the same."""

        def residual(v: Vector) -> Vector:
            return self(v, inputs)

        r, pull = pull_through(residual, y)
        key, known = np.concatenate([y, r, pull(generic_vector(y.size))]).tobytes(), self.known
        if known is None or known[0] != key:
            system = Linearised(residual, y, pull, self.eps, name_of(self.rule.function))
            system.require_simple_root(r, max(self.rule.tolerance, 10 * self.eps**0.5))
            known = self.known = key, system
        return known[1]

    def product(self, y: Vector, inputs: Arguments, x: Vector, transposed: bool) -> Vector:
        def residual(v: Vector) -> Vector:
            return self(v, inputs)

        return pull_through(residual, y)[1](x) if transposed else push_through(residual, y, x)


@primitive
def _solve(equation: _Equation, y: Vector, inputs: Arguments, b: Vector, transposed: bool) -> Vector:
    """The x with `J x = b` or `J.T x = b`, where J is the Jacobian of the residual in `y`."""
    with np.errstate(all="ignore"):
        return equation.linearised(y, inputs).solve(b, transposed)


@frule.register(_solve, config=RuleConfig)
def _solve_frule(
    config: Any, tangents: Any, f: Function, equation: _Equation, y: Vector, inputs: Any, b: Vector, transposed: bool
) -> Any:
    x = f(equation, y, inputs, b, transposed)
    change = tangents[4]
    if not all(map(is_zero, tangents[2:4])):
        args = (y, inputs, x, transposed)
        change = change - _push_arguments(config, equation.product, args, (*tangents[2:4], ZERO, NO_TANGENT))
    return x, f(equation, y, inputs, dense(change, x), transposed)


@rrule.register(_solve, config=RuleConfig)
def _solve_rrule(
    config: Any, f: Function, equation: _Equation, y: Vector, inputs: Any, b: Vector, transposed: bool
) -> Any:
    x = f(equation, y, inputs, b, transposed)

    def solve_pullback(dx: Vector) -> Any:
        db = f(equation, y, inputs, dx, not transposed)
        left, right = (x, db) if transposed else (db, x)
        both = Thunk(lambda: _pull_arguments(config, equation.product, (y, inputs, left, True), -right))
        return NO_TANGENT, NO_TANGENT, Thunk(lambda: both[0]), Thunk(lambda: both[1]), db

    return x, solve_pullback


class ImplicitRule(Rule):
    """From r(y, x) = 0 follows dy = -(dr/dy)^-1 (dr/dx) dx. Tracing that formula gives the higher orders."""

    def __init__(self, residual: Function, tolerance: float) -> None:
        super().__init__("implicit_rule")
        self.residual, self.tolerance = residual, tolerance
        self.wanted = read_parameters(residual, skip=1)

    def _solved(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        inputs = (*args, *kwargs.values())
        y = call_on_copies(f, inputs, kwargs)
        return y, as_vector(y)[0], inputs, _Equation(self, f, y, kwargs)

    def reverse(self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        y, root, inputs, equation = self._solved(f, args, kwargs)

        def implicit_pullback(dy: Any) -> Any:
            adjoint = _solve(equation, root, inputs, coordinates(dy, y), True)
            found = _pull_arguments(config, _Fixed(equation, root), (inputs,), -adjoint)[0]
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
    ) -> Any:
        y, root, inputs, equation = self._solved(f, args, kwargs)
        change = _push_arguments(config, _Fixed(equation, root), (inputs,), (Tangent(tuple, *tangents),))
        return y, tangent_from(_solve(equation, root, inputs, -dense(change, root), False), y)


class _Fixed:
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
        residual: code that can be differentiated, with one equation for each float of `y`. It may leave off trailing
            arguments that only steer the solver, such as a first guess.
        *types: constraints on the leading arguments, as in `rrule.register`.
        tolerance: how far from the root `y` may be, as a fraction of its largest entry or of 1.

    >>> cube_root = primitive(lambda a: float(a) ** (1 / 3))
    >>> implicit_rule(cube_root, lambda y, a: y**3 - a)
    """
    if not callable(residual):
        raise RuleError("implicit_rule takes the solver and its residual, a function of (y, *args).")
    if not tolerance > 0:
        raise RuleError(f"the tolerance of implicit_rule must be positive, not {tolerance!r}.")
    register(ImplicitRule(residual, tolerance), solver, types)
