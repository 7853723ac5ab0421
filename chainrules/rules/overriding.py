"""Steps of formulas that another class of array may do in its own way."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .. import Tracer
from .aliases import Function

P = ParamSpec("P")
R = TypeVar("R")

_OVERRIDES: dict[Function, dict[type, Function]] = {}


def overridable(default: Callable[P, R]) -> Callable[P, R]:
    """Like `functools.singledispatch`, but any positional argument decides, and a tracer counts as its value."""
    overrides: dict[type, Function] = {}

    @functools.wraps(default)
    def step(*args: P.args, **kwargs: P.kwargs) -> R:
        for cls, own in overrides.items():
            if any(isinstance(under_tracers(x), cls) for x in args):
                return own(*args, **kwargs)  # type: ignore[no-any-return]
        return default(*args, **kwargs)

    _OVERRIDES[step] = overrides
    return step


def override(step: Function, cls: type) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate what replaces `step` for arrays of class `cls`. The step may be the body of a primitive."""

    def register(own: Callable[P, R]) -> Callable[P, R]:
        _OVERRIDES[getattr(step, "body", step)][cls] = own
        return own

    return register


def under_tracers(x: object) -> object:
    """A plain value of the class and layout that `x` stands for."""
    while isinstance(x, Tracer):
        x = x.value
    return x
