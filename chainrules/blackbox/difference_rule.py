"""`finite_difference_rule`: a stopgap for a function of which only the values are known."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dispatch.config import RuleConfig
from ..core.dispatch.primitive import primitive
from ..core.dispatch.registration import register
from ..core.dispatch.rule import Match, Rule
from ..core.dispatch.terms import Terms, declare_terms
from ..core.errors import DifferentiationError, name_of, user_line
from ..core.projection import materialize
from ..core.tangent import part_at, tangent_from_parts
from ..core.thunks import Thunk
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import is_inexact
from ..core.values.trees import Path, leaves, map_leaves
from ..core.zeros import AbstractZero
from ..engine.vectors import Vector, as_vector
from .differences import Curve, careful_slope, rough_slopes
from .vector_maps import call_on_copies, epsilon_of, tangent_to_vector, vector_to_tangent

_USABLE = 1e-3
"""A derivative whose relative error is larger is refused."""


class _Call:
    """A function, its keywords' names, and the paths of the inputs to vary. Engines don't look inside it."""

    def __init__(self, f: Function, keywords: Keywords, floats: dict[Path, Array]) -> None:
        self.f, self.keywords, self.paths = f, tuple(keywords), frozenset(floats)


@primitive
def _derivative(call: _Call, inputs: Arguments, direction: Vector) -> Vector:
    """The derivative of the call along `direction`. Higher orders are finite differences of this function in turn."""
    floats = _floats(inputs, lambda path, leaf: path in call.paths)
    point, unflatten = as_vector(floats)
    y = call_on_copies(call.f, inputs, call.keywords)
    centre, moving = as_vector(y)[0], direction != 0
    if not moving.any() or not centre.size:
        return np.zeros(centre.size)
    # A result that is itself a finite difference has lost a quarter of its digits.
    eps = epsilon_of((y, floats)) ** (0.75 if call.f is _derivative else 1)
    # Scale the direction so that t = 1 moves no entry by more than its own size, or than 1.
    gain = np.max(np.abs(direction[moving]) / np.maximum(np.abs(point[moving]), 1))
    step = direction / gain

    def curve(t: float) -> Vector:
        moved = unflatten(point + t * step)
        try:
            given = map_leaves(lambda path, leaf: moved.get(path, leaf), inputs)
            return as_vector(call_on_copies(call.f, given, call.keywords))[0].reshape(centre.size)
        except Exception:  # the step left the function's domain, or changed the shape of its result
            return np.full(centre.size, np.nan)

    with np.errstate(all="ignore"):
        nearest_zero = np.min(np.abs(point / step), where=moving & (point != 0), initial=1)
        slope = _slope(curve, centre, eps, smallest=2 * eps * max(nearest_zero, 1e-290))
    if slope is None:
        raise DifferentiationError(
            f"finite differences of {name_of(call.f)} don't settle at any step, at {user_line()}.\nThe function is "
            "noisy, not finite or not smooth here. Tighten its tolerances, or give it an implicit_rule or a formula."
        )
    return gain * slope


def _slope(curve: Curve, centre: Vector, eps: float, smallest: float) -> Vector | None:
    """The slope of each entry of `curve` at 0, or None if that of any entry can't be measured."""
    epsilons = np.full(centre.size, eps)
    rough = rough_slopes([curve], centre, epsilons)
    value, error = rough.value[0], rough.error[0]
    steepest = np.max(np.abs(value), where=error < np.abs(value) / 10, initial=0)
    # An error that is only rounding will do, unless the value is so large that its rounding may swamp the slope.
    rounding = 100 * eps ** (5 / 6) * np.minimum(np.abs(centre), np.where(value == 0, np.inf, 100))
    unsure = ~(error <= rounding + eps**0.5 * np.abs(value) + eps ** (2 / 3) * steepest)
    if not unsure.any():
        return value
    careful = careful_slope(lambda t: curve(t)[unsure], centre[unsure], epsilons[unsure], 1.0, smallest)
    # A slope of 0 has no size to measure its error by. The change over a small step stands in for it.
    change = np.nan_to_num(np.abs(curve(1e-3) - centre)[unsure], posinf=0)
    size = np.maximum(np.abs(careful.value), change)
    allowed = _USABLE * size + eps**0.5 * np.maximum(steepest, np.minimum(np.abs(centre[unsure]), 1))
    value[unsure] = careful.value
    return value if np.all(careful.error <= allowed) else None


def _floats(inputs: Arguments, wanted: Callable[[Path, Array], bool]) -> dict[Path, Array]:
    return {path: leaf for path, leaf in leaves(inputs) if is_inexact(leaf) and wanted(path, leaf)}


class DifferenceRule(Rule):
    """Forward mode differences along the tangent. Reverse mode differences along each entry that is wanted."""

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        inputs = (*args, *kwargs.values())
        y, wants = call_on_copies(f, inputs, kwargs), getattr(config, "wants", is_inexact)

        @functools.cache
        def columns(i: int) -> Array:
            floats = _floats(inputs, lambda path, leaf: path[0] == i and wants(leaf))
            call, (point, unflatten) = _Call(f, kwargs, floats), as_vector(floats)
            slopes = [_derivative(call, inputs, np.eye(1, point.size, k)[0]) for k in range(point.size)]
            return np.stack(slopes) if slopes else np.zeros((0, as_vector(y)[0].size)), unflatten

        def pull(i: int, dy: AnyTangent) -> AnyTangent:
            transposed, unflatten = columns(i)
            return part_at(tangent_from_parts(inputs, unflatten(transposed @ tangent_to_vector(dy, y))), (i,))

        return y, lambda dy: [Thunk(functools.partial(pull, i, dy)) for i in range(len(inputs))]

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> tuple[Value, AnyTangent]:
        inputs = (*args, *kwargs.values())
        y = call_on_copies(f, inputs, kwargs)

        def tangent(path: Path) -> AnyTangent:
            return part_at(tangents[path[0]], path[1:])

        floats = _floats(inputs, lambda path, leaf: not isinstance(tangent(path), AbstractZero))
        direction = as_vector([materialize(tangent(path), leaf) for path, leaf in floats.items()])[0]
        return y, vector_to_tangent(_derivative(_Call(f, kwargs, floats), inputs, direction), y)


declare_terms(__name__, Terms(shipped=True, listed=False))  # it runs the user's function
register(DifferenceRule("finite_difference_rule"), _derivative, ())


def finite_difference_rule(f: Function, /, *types: Any) -> None:
    """Give the primitive `f` approximate derivatives, from its values alone. It may overwrite its arguments.

    Forward mode calls `f` about 10 times, or 100 at a hard point, and reverse mode as often for each entry of the
    arguments. A smooth function in double precision gets some 10 digits, and fewer with each order. An entry that
    doesn't settle to 3 digits is an error.

    Examples:
        >>> import math
        >>> gamma = primitive(lambda x: math.gamma(x))
        >>> finite_difference_rule(gamma)
    """
    register(DifferenceRule("finite_difference_rule"), f, types)
