"""What an engine offers to the rules that it calls."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

from ..errors import RuleError
from ..hooks import Hook
from ..values.aliases import AnyTangent, Function, Pullback, Value


class RuleConfig:
    """What an engine offers to rules. Its subclasses say which kinds of differentiation a rule may ask it for."""

    def wants(self, x: Value) -> bool:
        """False if `x` is one of the rule's arguments, or a part of one, and the engine won't read its derivative.

        A rule that calls back into the engine can then keep `x` out of that call, and give it a zero.
        """
        return True


class HasReverseMode(RuleConfig, abc.ABC):
    """An engine that can differentiate any function in reverse mode."""

    @abc.abstractmethod
    def rrule_via_ad(self, f: Function, /, *args: Value, **kwargs: Value) -> tuple[Any, Pullback]:
        """Like `rrule`, for any `f`: the pullback returns a tangent for `f`'s fields, then one for each argument."""


class HasForwardMode(RuleConfig, abc.ABC):
    """An engine that can differentiate any function in forward mode."""

    @abc.abstractmethod
    def frule_via_ad(
        self, tangents: Sequence[AnyTangent], f: Function, /, *args: Value, **kwargs: Value
    ) -> tuple[Any, Any]:
        """Like `frule`, for any `f`: `tangents` has one for `f`'s fields, then one for each argument."""


built_in_engine: Hook[Any] = Hook("engine")


def default_config() -> Any:
    return built_in_engine.target


def offering(config: RuleConfig | None, ability: type) -> Any:
    """`config`, which must have the ability; the built-in engine's if none is given."""
    if config is None:
        return default_config()
    if not isinstance(config, ability):
        raise RuleError(
            f"a rule needs an engine that is {ability.__name__}, and {type(config).__name__} is not.\n"
            "Call it with no config, and the built-in engine will serve."
        )
    return config


def rrule_via_ad(config: RuleConfig | None, f: Function, /, *args: Value, **kwargs: Value) -> tuple[Any, Pullback]:
    """Have the engine differentiate `f` in reverse mode. Returns what `rrule` would, for any function."""
    return offering(config, HasReverseMode).rrule_via_ad(f, *args, **kwargs)


def frule_via_ad(
    config: RuleConfig | None, tangents: Sequence[AnyTangent], f: Function, /, *args: Value, **kwargs: Value
) -> tuple[Any, Any]:
    """Have the engine differentiate `f` in forward mode. Returns what `frule` would, for any function."""
    return offering(config, HasForwardMode).frule_via_ad(tangents, f, *args, **kwargs)
