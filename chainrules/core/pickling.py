"""Pickling a primitive that can't be imported by name. Its rules travel with it, or it would lose them silently."""

from __future__ import annotations

from typing import Any

from .primitive import Primitive
from .registry import add_rule, current_registry
from .rule import FORWARD, REVERSE, Rule


def reduce_primitive(f: Primitive[..., Any]) -> tuple[Any, ...]:
    registry = current_registry()
    rules = dict.fromkeys([*registry.rules(REVERSE), *registry.rules(FORWARD)])
    # Lower layers come first, so that the higher ones replace them.
    own = [rule for rule in reversed(rules) if rule.function is f.function and not rule.shipped]
    return object.__new__, (Primitive,), (vars(f), own), None, None, _restore


def _restore(f: Primitive[..., Any], state: tuple[dict[str, Any], list[Rule]]) -> None:
    vars(f).update(state[0])
    for rule in state[1]:
        add_rule(rule)
