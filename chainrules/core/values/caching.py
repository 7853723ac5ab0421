"""Remembering facts about classes."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

Fact = TypeVar("Fact", covariant=True)
holding_classes: list[Callable[[], object]] = []
"""What empties each cache that keeps classes alive."""
_local_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_sweeps, _MADE_AT_RUN_TIME = itertools.cycle([False] * 7 + [True]), 1 << 9


class ClassCache(Protocol[Fact]):
    def __call__(self, cls: type, /) -> Fact: ...

    def cache_clear(self) -> None: ...


def cached_by_class(f: Callable[[type], Fact]) -> ClassCache[Fact]:
    """`lru_cache`, for a function of a class. A program may make classes without end, and each may hold data."""

    @functools.wraps(f)
    def first_time(cls: type) -> Fact:
        _count(cls)
        return f(cls)

    cached: Any = functools.lru_cache(maxsize=4096)(first_time)
    holding_classes.append(cached.cache_clear)
    return cached


def _count(cls: type) -> None:
    """Empty the caches once in a few new local classes. Each counts once, so a program that keeps its own settles."""
    module = getattr(sys.modules.get(str(cls.__module__)), "__dict__", {})
    is_global = not cls.__flags__ & _MADE_AT_RUN_TIME or module.get(cls.__qualname__) is cls
    if not is_global and id(cls) not in _local_classes:
        _local_classes[id(cls)] = cls
        if next(_sweeps):
            for clear in holding_classes:
                clear()
