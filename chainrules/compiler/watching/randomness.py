"""Noticing that a run of a function drew random numbers, or read a clock or a file."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...core.errors import user_line

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence, random.Random)
_OUTSIDE = {"time", "posix", "nt", "io", "_io", "_socket"}
_HARMLESS = {"sleep", "fspath", "getpid", "get_terminal_size"}


def _state(generator: Any) -> Any:
    """The state of a generator, or of a module that has one of its own."""
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        return generator.state, getattr(generator.seed_seq, "n_children_spawned", 0)
    if isinstance(generator, np.random.SeedSequence):
        return generator.n_children_spawned
    if isinstance(generator, random.SystemRandom):
        return None
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)


class Chance:
    """The generators that a function can reach, as they were before it ran."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._before = [(generator, _state(generator)) for generator in (np.random, random, *generators)]
        self._outside: str | None = None

    def flaw(self) -> str | None:
        if any(not _equal(_state(generator), state) for generator, state in self._before):
            return "it draws random numbers. Draw them outside it, and pass them in"
        return self._outside

    def rewind(self) -> None:
        """Undo the draws of a run whose result is thrown away."""
        for generator, state in self._before:
            if _equal(_state(generator), state) or isinstance(generator, np.random.SeedSequence):
                continue
            if isinstance(generator, (np.random.Generator, np.random.BitGenerator)):
                getattr(generator, "bit_generator", generator).state = state[0]  # type: ignore[union-attr]
            else:
                (getattr(generator, "setstate", None) or generator.set_state)(state)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """See each call of a built-in function. It is slow, so it is only for code that could make such a call."""
        if sys.getprofile() is not None:
            self._outside = "a profiler is running, so that it can't be checked for random draws"
            yield
            return
        sys.setprofile(self._hear)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _hear(self, frame: Any, event: str, function: Any) -> None:
        if event == "c_call" and self._outside is None:
            name = function.__name__
            if (
                "rand" in name
                or name in ("seed", "now", "today", "utcnow", "input")
                or (function.__module__ in _OUTSIDE and name not in _HARMLESS)
            ):
                self._outside = f"it calls {name}, whose result can change, at {user_line()}. Pass that result in"


def _equal(a: Any, b: Any) -> bool:
    return a == b if type(a) is tuple and type(a[0]) is int else pickle.dumps(a) == pickle.dumps(b)
