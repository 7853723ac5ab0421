"""How a package reaches one above it, which it may not import. `chainrules/__init__.py` connects them."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

providers: dict[str, str] = {}
"""For each hook's name, what serves it: `module`, or `module:name`."""
_on_sight: dict[str, str] = {}
in_torch_compile: Callable[..., object]
"""What a call of a primitive does while torch.compile translates it. That can't follow a `Hook`."""


class Hook(Generic[T]):
    """`hook.target` is imported at its first use."""

    target: T

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, attribute: str) -> T:
        if attribute != "target":
            raise AttributeError(attribute)
        self.target = pkgutil.resolve_name(providers[self.name])
        return self.target


def load_on_sight(package: str, module: str) -> None:
    """Import `module`, which registers the classes of another `package`, when one of them first appears."""
    _on_sight[package + "."] = module


def known_packages() -> set[str]:
    """The packages whose values have a module of ours: the other engines, and other kinds of array."""
    return {package.partition(".")[0] for package in _on_sight}


def sight(cls: type) -> None:
    for base in cls.__mro__:
        for package, module in _on_sight.items():
            if f"{base.__module__}.".startswith(package):
                importlib.import_module(module)
