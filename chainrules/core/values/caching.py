"""Remembering facts about classes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

Fact = TypeVar("Fact", covariant=True)


class ClassCache(Protocol[Fact]):
    def __call__(self, cls: type, /) -> Fact: ...

    def cache_clear(self) -> None: ...


def cached_by_class(f: Callable[[type], Fact]) -> ClassCache[Fact]:
    """`lru_cache`, typed to accept any class. It is bounded, because a program may make classes without end."""
    cached: Any = functools.lru_cache(maxsize=4096)(f)
    return cached
