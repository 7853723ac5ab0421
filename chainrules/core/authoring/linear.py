"""`linear_rule`: both directions of a linear function, from its transpose."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..dispatch.config import RuleConfig
from ..dispatch.interception import dispatch
from ..dispatch.registration import register
from ..dispatch.rule import LeftOut, Match, Rule
from ..errors import RuleError
from ..projection import is_zero
from ..tangent import part_at, zeros_for
from ..thunks import unthunk
from ..values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..values.arrays import PYTHON_DTYPES, ArrayLike, ArrayStructBase, deferred_kind, is_array, is_inexact, spec_of
from ..values.parameters import Parameters, read_parameters
from ..values.trees import map_leaves
from ..zeros import NO_TANGENT, ZERO, AbstractZero, Symbolic


def specs_of(x: Value) -> Any:
    """The spec of an array, or of each in a list or tuple."""
    if isinstance(x, (list, tuple)):
        return [specs_of(part) for part in x]
    return spec_of(x) if is_array(x) else x


def _dense(dx: AnyTangent, x: Value) -> AnyTangent:
    """The tangent in a form that the function takes in `x`'s place."""
    if isinstance(x, (list, tuple)):
        parts = [_dense(unthunk(dx if isinstance(dx, Symbolic) else dx[i]), part) for i, part in enumerate(x)]
        return parts if isinstance(x, list) else tuple(parts)
    if isinstance(x, ArrayStructBase):
        return map_leaves(lambda path, leaf: _dense(part_at(dx, path), leaf) if is_inexact(leaf) else leaf, x)
    if isinstance(dx, AbstractZero):
        if is_inexact(x):
            return zeros_for(x)
        return np.zeros_like(x, bool) if deferred_kind(x) else np.zeros(np.shape(x), bool)  # bool widens no other part
    return np.asarray(dx)[()] if type(dx) in PYTHON_DTYPES else dx


class LinearRule(Rule):
    """The function is its own pushforward. Its pullback needs only the argument's shape, so no array is kept for it."""

    def __init__(self, transpose: Function) -> None:
        super().__init__(getattr(transpose, "__name__", "linear_rule").replace("<lambda>", "linear_rule"))
        self.transpose = transpose

    @functools.cached_property
    def parameters(self) -> Parameters:
        return read_parameters(self.transpose, skip=1)

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        rest, options = match.arrange((specs_of(args[0]), *args[1:]), kwargs)
        others = range(1, len(args) + len(kwargs))

        def linear_pullback(dy: AnyTangent) -> list[Any]:
            return [self.transpose(dy, *rest, **options), *(LeftOut(match, i) for i in others)]

        return dispatch(f, args, kwargs), linear_pullback  # a plain array can't take a traced index itself

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> tuple[Value, AnyTangent]:
        match.arrange(args, kwargs)  # a keyword that the transpose lacks may break linearity, as `initial` does
        for i, t in enumerate(tangents[1:], 1):
            if not is_zero(t):
                LeftOut(match, i).fail()
        y, dx = dispatch(f, args, kwargs), tangents[0]
        if isinstance(dx, Symbolic) or is_zero(dx):
            return y, dx if isinstance(dx, Symbolic) else ZERO
        dy = dispatch(f, (_dense(dx, args[0]), *args[1:]), kwargs)
        return y, NO_TANGENT if is_array(y) and not is_inexact(y) and not is_inexact(dy) else dy


def linear_rule(f: Function, transpose: Function, /, *types: Any) -> None:
    """Give both directions to a function that is linear in its first argument, from its transpose.

    `transpose(dy, x, *rest, **keywords)` returns the cotangent of `x`; for complex values it is the adjoint. It takes
    the function's own arguments after `dy`, but of `x` only `shape`, `ndim`, `size` and `dtype`. If `types` is
    `(list, tuple)`, the function is linear in a sequence of arrays, and `x` is a list of such specs.

    Examples:
        >>> reverse = primitive(lambda x: x[::-1].copy())
        >>> linear_rule(reverse, lambda dy, x: reverse(dy))
    """
    if not callable(transpose):
        raise RuleError("linear_rule takes the function and its transpose, a function of (dy, *args).")
    register(LinearRule(transpose), f, types or (ArrayLike,))
