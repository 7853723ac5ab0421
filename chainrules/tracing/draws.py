"""The random numbers that a function draws: noticing them, and drawing the same again."""

from __future__ import annotations

import contextlib
import pickle
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .reach import GENERATORS, Reach

_ENTROPY = {"default_rng", "RandomState", "SeedSequence", "PCG64", "Philox", "MT19937", "SFC64", "Random"}
_ENTROPY |= {"SystemRandom", "urandom", "secrets", "uuid4", "torch"}
States = list[tuple[Any, Any]]
"""Generators, each with a state."""


class Draws:
    """The global generators and those that `roots` lead to, as they are now."""

    def __init__(self, roots: Iterable[object]) -> None:
        reach = Reach(roots)
        found = [np.random, random, *(x for x in reach.objects.values() if issubclass(type(x), GENERATORS))]
        self._states = [(generator, _state_of(generator)) for generator in found]
        self.may_seed_itself = not _ENTROPY.isdisjoint(reach.names) or any(s is None for _, s in self._states)
        """Whether the code may make a generator of its own, whose draws only a second run shows."""

    def moved(self) -> States:
        """The generators that have been drawn from since, with their earlier states."""
        return [(g, state) for g, state in self._states if not _is_same(_state_of(g), state)]

    def undo(self) -> bool:
        """Put the generators back. Returns whether any had moved."""
        _restore(moved := self.moved())
        return bool(moved)


@contextlib.contextmanager
def replaying(states: States) -> Iterator[None]:
    """Draw from these states inside the block, and go on from the present ones after it."""
    present = [(generator, _state_of(generator)) for generator, _ in states]
    try:
        _restore(states)
        yield
    finally:
        _restore(present)


def _state_of(generator: Any) -> Any:
    """None for a generator that has no state."""
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if isinstance(generator, np.random.SeedSequence):
        return generator.n_children_spawned
    if isinstance(generator, random.SystemRandom):
        return None
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)


def _is_same(a: Any, b: Any) -> bool:
    return pickle.dumps(a) == pickle.dumps(b) if type(a) is dict else a == b


def _restore(states: States) -> None:
    for generator, state in states:
        if isinstance(generator, np.random.BitGenerator):
            generator.state = state
        elif not isinstance(generator, np.random.SeedSequence):
            (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)
