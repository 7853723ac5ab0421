"""`finite_difference_rule`: a stopgap for a function of which only the values are known."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import is_inexact
from .black_boxes import call_on_copies, coordinates, precision, tangent_from
from .config import RuleConfig
from .errors import DifferentiationError, name_of, user_line
from .linearised import Vector
from .overrides import ignore_derivatives
from .parameters import Arguments, Keywords
from .projection import materialize
from .registration import register
from .rule import Match, Rule
from .spelling import Function
from .tangent import part_at, tangent_from_parts
from .thunks import Thunk
from .trees import Path, leaves, map_leaves
from .vectors import as_vector
from .zeros import AbstractZero

_USABLE = 1e-3
"""Estimates that disagree by more than this fraction are refused."""


def _largest(x: Vector) -> float:
    return float(np.max(np.abs(ignore_derivatives(x)), initial=0))


class _Section:
    """A call as a map from real vectors to real vectors: from some of its floats, to those of its result."""

    def __init__(self, f: Function, inputs: Arguments, keywords: Keywords, y: Any, floats: dict[Path, Any]) -> None:
        self.f, self.inputs, self.keywords = f, inputs, keywords
        self.point, self.rebuild = as_vector(floats)
        self.value = as_vector(y)[0]
        self.eps = max(precision((y, floats)), float(np.finfo(float).eps))

    def __call__(self, point: Vector) -> Vector:
        floats = self.rebuild(point)
        moved = map_leaves(lambda path, leaf: floats.get(path, leaf), self.inputs)
        return as_vector(call_on_copies(self.f, moved, self.keywords))[0]

    def slope(self, direction: Vector) -> Vector:
        """The derivative along `direction`, from central differences at the step that suits the function."""
        along, point, value = ignore_derivatives((direction, self.point, self.value))
        reach = _largest(along / np.maximum(np.abs(point), 1)) or 1.0

        @functools.cache
        def sides(h: float) -> Any:
            return self(self.point + h * direction), self(self.point - h * direction)

        def estimate(h: float) -> Vector:  # Richardson's extrapolation cancels the h^2 term
            (far_up, far_down), (up, down) = sides(h), sides(h / 2)
            return (8 * (up - down) - (far_up - far_down)) / (6 * h)

        def bend(h: float) -> float:
            return _largest(sum(ignore_derivatives(sides(h))) - 2 * value)

        h, best = float(2.0 ** np.floor(np.log2(self.eps**0.2 / reach))), (_USABLE, 0.0)
        noise = 20 * self.eps * _largest(self.value)
        for _ in range(60):
            if _largest(h * along / np.maximum(np.abs(point), 1e-300)) < 1e3 * self.eps:
                break
            try:
                with np.errstate(all="ignore"):
                    slope = ignore_derivatives(estimate(h / 2))
                    error, size = _largest(ignore_derivatives(estimate(h)) - slope), _largest(slope)
                    resolved = bend(h / 4) <= 0.75 * bend(h / 2) + max(noise, _USABLE * size * h)
            except (ArithmeticError, ValueError):  # the step left the function's domain
                resolved = False
            if resolved and error <= self.eps**0.6 * size + noise / h:
                return estimate(h / 2)
            if resolved and error < best[0] * size:
                best = error / size, h / 2
            elif best[1]:  # noise has taken over
                break
            h /= 2
        if best[1] or not _largest(direction):
            return estimate(best[1] or h)
        raise DifferentiationError(
            f"finite differences of {name_of(self.f)} don't settle at any step, at {user_line()}.\nThe function is "
            "noisy, not finite or not smooth here. Tighten its tolerances, or give it an implicit_rule or a formula."
        )


def _floats(inputs: Arguments, wanted: Callable[[Path, Any], bool]) -> dict[Path, Any]:
    return {path: leaf for path, leaf in leaves(inputs) if is_inexact(leaf) and wanted(path, leaf)}


class DifferenceRule(Rule):
    """Forward mode differences along the tangent. Reverse mode differences along each entry that is wanted."""

    def reverse(self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        inputs = (*args, *kwargs.values())
        y, wants = call_on_copies(f, inputs, kwargs), getattr(config, "wants", is_inexact)

        @functools.cache
        def columns(i: int) -> Any:
            floats = _floats(inputs, lambda path, leaf: path[0] == i and wants(leaf))
            section = _Section(f, inputs, kwargs, y, floats)
            size = section.point.size
            slopes = [section.slope(np.eye(1, size, k)[0]) for k in range(size)]
            return np.stack(slopes) if size else np.zeros((0, section.value.size)), section.rebuild

        def pull(i: int, dy: Any) -> Any:
            transposed, rebuild = columns(i)
            return part_at(tangent_from_parts(inputs, rebuild(transposed @ coordinates(dy, y))), (i,))

        return y, lambda dy: [Thunk(functools.partial(pull, i, dy)) for i in range(len(inputs))]

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> Any:
        inputs = (*args, *kwargs.values())
        y = call_on_copies(f, inputs, kwargs)

        def tangent(path: Path) -> Any:
            return part_at(tangents[path[0]], path[1:])

        floats = _floats(inputs, lambda path, leaf: not isinstance(tangent(path), AbstractZero))
        direction = as_vector([materialize(tangent(path), leaf) for path, leaf in floats.items()])[0]
        return y, tangent_from(_Section(f, inputs, kwargs, y, floats).slope(direction), y)


def finite_difference_rule(f: Function, /, *types: Any) -> None:
    """Give the primitive `f` approximate derivatives, from its values alone. It may overwrite its arguments.

    Forward mode calls `f` about 6 times, and reverse mode as often for each entry of the arguments. A smooth function
    in double precision gets some 10 digits, and fewer with each order. Differences that don't settle are an error.

    >>> import math
    >>> gamma = primitive(lambda x: math.gamma(x))
    >>> finite_difference_rule(gamma)
    """
    register(DifferenceRule("finite_difference_rule"), f, types)
