"""`composite_rule`: a function whose derivative is that of its definition in simpler functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..dispatch.expansion import CompositeRule
from ..dispatch.registration import register
from ..values.aliases import Function

Definition = TypeVar("Definition", bound=Callable[..., Any])


def composite_rule(f: Function, /, *types: Any, view: bool = False) -> Callable[[Definition], Definition]:
    """Decorate a definition of `f` in terms of functions that have rules. It gives both directions and every order.

    The definition takes `f`'s arguments. Set `view` if `f` returns a view of an argument, so that a write to the
    result reaches the argument; otherwise the result is independent, whatever the definition returns.

    Examples:
        >>> spread = primitive(lambda x: float(max(x) - min(x)))
        >>> @composite_rule(spread)
        ... def _(x):
        ...     return np.max(x) - np.min(x)
    """

    def decorate(definition: Definition) -> Definition:
        register(CompositeRule(definition, view), f, types)
        return definition

    return decorate
