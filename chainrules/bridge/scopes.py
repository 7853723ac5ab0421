"""Pickling the rules that a call relies on. Another process that lacked one would silently go without it."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import sys
from typing import Any

from ..core.errors import RuleError, name_of
from ..core.primitive import Primitive
from ..core.registry import Layer, Registry, current_registry, rule_scope

Description = tuple[list[Layer], set[tuple[str, str, str]]]
"""The scopes' rules themselves; and of users' rules the function, direction and module."""


def _users_rules(registry: Registry) -> list[Any]:
    return [rule for table in list(registry.layers[-2].rules.values()) for rule in table.values()]


def describe(registry: Registry, f: Primitive[..., Any]) -> Description:
    """Users' rules for NumPy's functions count too, as the body may call those."""
    rules = [r for r in _users_rules(registry) if r.function is f.function or not isinstance(r.function, Primitive)]
    return list(registry.layers[:-2]), {(name_of(r.function), r.directions[0], r.module) for r in rules}


def restore(description: Description) -> tuple[Registry, contextvars.Context]:
    """The registry that was described, and a context in which it is in force."""
    return contextvars.Context().run(_restore, *description)


def _restore(scopes: list[Layer], expected: set[tuple[str, str, str]]) -> tuple[Registry, contextvars.Context]:
    for name, direction, module in expected:
        if module not in sys.modules and not _is_registered(name, direction):
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
        if not _is_registered(name, direction):
            raise RuleError(
                f"{name} had an {direction} from the module {module} when it was pickled, and has none here.\n"
                "Register the rule when that module is imported, or before unpickling."
            )
    with contextlib.ExitStack() as stack:
        for scope in reversed(scopes):
            stack.enter_context(rule_scope())
            current_registry().layers[0].rules = scope.rules
        return current_registry(), contextvars.copy_context()


def _is_registered(name: str, direction: str) -> bool:
    return any(direction in r.directions and name_of(r.function) == name for r in _users_rules(current_registry()))
