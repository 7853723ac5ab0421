"""Pickling a primitive that can't be imported by name. Its rules travel with it, or it would lose them silently."""

from __future__ import annotations

import contextlib
import copyreg
import inspect
import sys
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from ..values.aliases import Function
from .primitive import Primitive
from .registry import LOCK, Layer, add_rule, forget_choices, registry_in_force
from .rule import FORWARD, REVERSE, Rule

_destination: ContextVar[Sequence[Layer]] = ContextVar("chainrules.receiving", default=())


@contextlib.contextmanager
def receiving(layers: Sequence[Layer]) -> Iterator[None]:
    """Put the rules of unpickled primitives into these layers, which stand for the sender's, one for one."""
    token = _destination.set(layers)
    try:
        yield
    finally:
        _destination.reset(token)


def reduce_primitive(f: Primitive[..., Any]) -> tuple[Any, ...]:
    with LOCK:
        tables = [
            [layer.rules.get((f.function, direction), {}) for direction in (REVERSE, FORWARD)]
            for layer in registry_in_force().layers[:-1]
        ]
        own = [list(dict.fromkeys(rule for table in pair for rule in table.values())) for pair in tables]
    return object.__new__, (Primitive,), (vars(f), own), None, None, _restore


def _restore(f: Primitive[..., Any], state: tuple[dict[str, Any], list[list[Rule]]]) -> None:
    vars(f).update(state[0])
    layers = _destination.get()
    # Lower layers come first, so that the higher ones replace them if all go into one.
    for depth, rules in reversed(list(enumerate(state[1]))):
        for rule in rules:
            (layers[depth].add if depth < len(layers) else add_rule)(rule)
    forget_choices()


def under_its_name(f: object) -> Any:
    """What pickle finds when it looks `f` up."""
    found: object = sys.modules.get(getattr(f, "__module__", ""))
    for name in getattr(f, "__qualname__", "?").split("."):
        found = getattr(found, name, None)
    return found


def name_what_is_wrapped(wrapper: Function) -> None:
    """As a decorator, it has taken the name by which its function would be pickled. Give that one that leads to it."""
    f = inspect.unwrap(wrapper)
    layers = [under_its_name(f)]
    while layers[-1] is not f and hasattr(layers[-1], "__wrapped__"):
        layers.append(layers[-1].__wrapped__)
    if any(layer is wrapper for layer in layers):
        name = f.__qualname__
        for depth, layer in enumerate(layers):
            if getattr(layer, "__qualname__", None) == name:
                layer.__qualname__ = name + ".__wrapped__" * depth


def _reduce(f: Primitive[..., Any]) -> str | tuple[Any, ...]:
    return f.__qualname__ if under_its_name(f) is f else reduce_primitive(f)


copyreg.pickle(Primitive, _reduce)
