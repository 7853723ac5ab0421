"""Rules for `container[key]` and `getattr(struct, name)`, for engines that trace a whole struct as one value.

The built-in engine traces each leaf instead, and never needs them.
"""

from __future__ import annotations

import abc
import operator
from typing import Any

from ..core import (
    HasForwardMode,
    HasReverseMode,
    NoRuleError,
    NoTangent,
    Pullback,
    RuleConfig,
    Tangent,
    ZeroTangent,
    frule,
    frule_via_ad,
    rrule,
    rrule_via_ad,
)
from .aliases import Function

CONTAINERS = (dict, list, tuple)


def _require_plain_indexing(container: Any) -> None:
    cls = type(container)
    if not any(cls.__getitem__ is base.__getitem__ for base in CONTAINERS):
        raise NoRuleError(
            f"{cls.__name__} has its own __getitem__, which the rule for containers may not describe.\n"
            "Mark it with @chainrules.primitive."
        )


@frule.register(operator.getitem, CONTAINERS)
def getitem_frule(tangents: Any, f: Function, container: Any, key: Any) -> tuple[Any, Any]:
    _require_plain_indexing(container)
    return f(container, key), tangents[1][key]


@rrule.register(operator.getitem, CONTAINERS)
def getitem_rrule(f: Function, container: Any, key: Any) -> tuple[Any, Pullback]:
    _require_plain_indexing(container)
    y, cls, length = f(container, key), type(container), len(container)

    def getitem_pullback(dy: Any) -> Any:
        if issubclass(cls, dict):
            return NoTangent(), Tangent(cls, {key: dy} if key in container else {}), NoTangent()
        parts = [ZeroTangent()] * length
        parts[key] = dy
        return NoTangent(), Tangent(cls, *parts), NoTangent()

    return y, getitem_pullback


class Anything(abc.ABC):  # noqa: B024
    """Unlike `object`, in a shipped rule's types it also admits classes that have arithmetic of their own."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return True


def _is_field(x: Any, name: str) -> bool:
    """Whether the class declares this field. Other attributes, such as properties, may be computed from any field."""
    try:
        return len(Tangent(type(x))) > 0 and bool(Tangent(type(x), **{name: ZeroTangent()}))
    except TypeError:
        return False


@frule.register(getattr, Anything, str, config=HasForwardMode)
def getattr_frule(config: RuleConfig, tangents: Any, f: Any, x: Any, name: str, *default: Any) -> tuple[Any, Any]:
    if _is_field(x, name) and hasattr(x, name):
        return f(x, name), tangents[1][name]
    return frule_via_ad(config, (NoTangent(), *tangents[1:]), _read, x, name, *default)


@rrule.register(getattr, Anything, str, config=HasReverseMode)
def getattr_rrule(config: RuleConfig, f: Any, x: Any, name: str, *default: Any) -> tuple[Any, Pullback]:
    if not (_is_field(x, name) and hasattr(x, name)):
        return rrule_via_ad(config, _read, x, name, *default)
    cls = type(x)

    def getattr_pullback(dy: Any) -> Any:
        return NoTangent(), Tangent(cls, **{name: dy}), NoTangent(), *[ZeroTangent()] * len(default)

    return f(x, name), getattr_pullback


def _read(*args: Any) -> Any:
    """`getattr` without its rule, so that an engine traces the code behind the attribute."""
    return getattr(*args)
