"""The random numbers that a function draws: noticing them, and drawing the same again."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .callers import watching_builtins
from .reach import GENERATORS, Reach

# Code that uses one of these names may make a generator of its own, or draw from one that has no state to read.
_ENTROPY = {"default_rng", "RandomState", "SeedSequence", "PCG64", "Philox", "MT19937", "SFC64", "Random"}
_ENTROPY |= {"SystemRandom", "urandom", "secrets", "uuid4", "torch"}
States = list[tuple[Any, Any]]
"""Generators, each with a state."""


class Draws:
    """The global generators and those that `roots` lead to, as they are now."""

    def __init__(self, roots: Iterable[object]) -> None:
        reach = Reach(roots, everything=True)
        found = [np.random, random, *(x for x in reach.objects.values() if issubclass(type(x), GENERATORS))]
        self._states = [(generator, _state_of(generator)) for generator in found]
        stateless = any(state is None for _, state in self._states)
        self.may_seed_itself = stateless or not reach.complete or not _ENTROPY.isdisjoint(reach.names)
        """Whether the code may draw from a generator that is not among these."""
        self.unseen = False
        """Whether `watching` has found that there may have been a draw which no generator's state shows."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Look at each call of a built-in function. That is slow, so it is only for code that may reach for entropy."""
        with contextlib.ExitStack() as stack:
            self.unseen |= self.may_seed_itself and not stack.enter_context(watching_builtins(self._note_call))
            yield

    def _note_call(self, name: str) -> None:
        self.unseen |= "rand" in name or name in ("seed", "normal", "bernoulli")

    def moved(self) -> States:
        """The generators that have been drawn from since, with their earlier states."""
        return [(g, state) for g, state in self._states if not _is_same(_state_of(g), state)]

    def undo(self) -> bool:
        """Put the generators back. Returns whether there was a draw."""
        _restore(moved := self.moved())
        return bool(moved) or self.unseen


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
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_is_same(a[key], b[key]) for key in a)
    return a.tobytes() == b.tobytes() if isinstance(a, np.ndarray) else a == b


def _restore(states: States) -> None:
    for generator, state in states:
        if isinstance(generator, np.random.BitGenerator):
            generator.state = state
        elif not isinstance(generator, np.random.SeedSequence):
            (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)
