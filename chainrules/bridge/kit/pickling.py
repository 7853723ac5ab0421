"""Pickling the rules that a call relies on. Another process that lacked one would silently go without it."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import GLOBAL, Layer, Registry, in_force
from ...core.dispatch.rule import Rule
from ...core.errors import RuleError, name_of

Description = tuple[list[Layer], set[tuple[str, str, str]]]
"""The layers of the rule scopes, whole; and for each global rule, its function's name, its direction and its module."""


def _users_rules() -> list[Rule]:
    return [rule for table in list(GLOBAL.layers[0].rules.values()) for rule in table.values()]


def describe(registry: Registry, f: Primitive[..., Any]) -> Description:
    """Users' rules for NumPy's functions count too, as the body may call those."""
    rules = [r for r in _users_rules() if r.function is f.function or not isinstance(r.function, Primitive)]
    scopes = list(registry.layers[: -len(GLOBAL.layers)])
    return scopes, {(name_of(r.function), r.directions[0], r.module) for r in rules}


def restore(scopes: list[Layer], expected: set[tuple[str, str, str]]) -> Registry:
    """The registry that was described. It imports the modules of the global rules, and raises if one is missing."""
    for name, direction, module in expected:
        if module not in sys.modules and not _is_registered(name, direction):
            with in_force(GLOBAL), contextlib.suppress(ImportError):
                importlib.import_module(module)
        if not _is_registered(name, direction):
            raise RuleError(
                f"{name} had an {direction} from the module {module} when it was pickled, and has none here.\n"
                "Register the rule when that module is imported, or before unpickling."
            )
    return Registry(*scopes, *GLOBAL.layers) if scopes else GLOBAL


def _is_registered(name: str, direction: str) -> bool:
    return any(direction in r.directions and name_of(r.function) == name for r in _users_rules())
