"""Finding the rule for a call."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..values.aliases import Arguments, Function, Keywords, Value
from ..values.arrays import ArrayLike, TracerBase, acts_differently, example_of
from ..values.parameters import by_position, parameters_of
from ..values.spelling import PrimitiveBase, numpy_name
from .expansion import ListsToArrays
from .registry import Registry, current_registry, registry_in_force
from .rule import REVERSE, Match, Rule

_UNKNOWN = object()


class OptOut(Rule):
    """Stands where a rule would, to say that the body is to be differentiated."""


def rule_name(f: Function) -> Function:
    """The name under which the rules for `f` are kept."""
    return f.function if isinstance(f, PrimitiveBase) else numpy_name(f)


def find(direction: str, f: Function, args: Arguments, kwargs: Keywords) -> Match | None:
    """The rule for a call whose keywords `by_position` has moved. Tracers count as the values that they stand for."""
    registry = current_registry()
    types = [type(example_of(x)) if isinstance(x, TracerBase) else type(x) for x in args]
    key = (direction, f, *types, *kwargs)
    match = registry.cache.get(key, _UNKNOWN)
    if match is _UNKNOWN:
        match = registry.remember(key, _resolve(registry, direction, f, tuple(types), tuple(kwargs)))
    if kwargs and match and _is_for_plain_arrays(match.rule, f):
        return None if any(acts_differently(type(example_of(x))) for x in kwargs.values()) else match
    return match


def has_rule(f: Function, args: Arguments, kwargs: Keywords) -> bool:
    return find(REVERSE, f, *by_position(f, args, kwargs)) is not None


def has_any_rule(f: Function) -> bool:
    return any((rule_name(f), REVERSE) in layer.rules for layer in registry_in_force().layers)


def rule_for(f: Function, *args: Value) -> Rule | None:
    match = find(REVERSE, f, args, {})
    return None if match is None else match.rule


def _resolve(registry: Registry, direction: str, f: Function, types: Any, keywords: Any) -> Match | None:
    rule = next(registry.candidates(rule_name(f), direction, types), None)
    if rule is None or isinstance(rule, OptOut) or not _describes(rule, f, types):
        return None
    lists = [i for i, cls in enumerate(types) if issubclass(cls, (list, tuple, range)) and rule.takes_array(i)]
    spelt = f if isinstance(f, PrimitiveBase) else rule_name(f)
    return Match(ListsToArrays(rule, lists) if lists else rule, parameters_of(spelt), len(types), keywords)


def _is_for_plain_arrays(rule: Rule, f: Function) -> bool:
    return rule.for_ndarrays and rule.differentiable and not isinstance(f, PrimitiveBase)


def _describes(rule: Rule, f: Function, types: tuple[type, ...]) -> bool:
    """A formula for NumPy's own arrays holds for a class that differs only if it names it."""
    if not rule.for_ndarrays:
        return True
    named = [i for i, cls in enumerate(rule.types) if cls not in (object, ArrayLike, np.ndarray)]
    if isinstance(f, PrimitiveBase) and f.function is not f:  # a class's own operator or method
        return False
    suspects = range(len(types)) if _is_for_plain_arrays(rule, f) else filter(rule.takes_array, range(len(types)))
    return not any(i not in named and acts_differently(types[i]) for i in suspects)
