"""The random numbers that a function draws: noticing them, and drawing the same again."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .callers import is_profiled, watching_calls
from .reach import GENERATORS, Reach

R = TypeVar("R")
# Code that uses one of these names may make a generator of its own, or draw from one that has no state to read.
_ENTROPY = {"default_rng", "RandomState", "SeedSequence", "PCG64", "Philox", "MT19937", "SFC64", "Random"}
_ENTROPY |= {"SystemRandom", "urandom", "secrets", "uuid4", "torch"}
Generator: TypeAlias = Any
"""One of NumPy's or Python's generators, the module `random` or `np.random`, or PyTorch's generator."""
States = list[tuple[Generator, Any]]
"""Generators, each with a state."""


class Generators:
    """The global generators and some others, each as it was when it was included."""

    def __init__(self, others: Iterable[Generator]) -> None:
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        self._states: States = []
        self.include([np.random, random, *others, *([torch] if torch else [])])

    def include(self, generators: Iterable[Generator]) -> None:
        self._states += [(part, _state_of(part)) for generator in generators for part in _parts_of(generator)]

    def moved(self) -> States:
        """Those that have been drawn from since, with their earlier states."""
        return [(g, state) for g, state in self._states if not _is_same(_state_of(g), state)]

    def undo(self) -> bool:
        """Put the generators back. Returns whether there was a draw."""
        _restore(moved := self.moved())
        return bool(moved)


class Draws(Generators):
    """The generators that `roots` lead to, and the draws that show in none of them."""

    def __init__(self, roots: Iterable[object]) -> None:
        reach = self.reach = Reach(roots, everything=True)
        super().__init__(x for x in reach.objects.values() if issubclass(type(x), GENERATORS))
        stateless = any(state is None for _, state in self._states)
        self.may_seed_itself = stateless or not reach.complete or not _ENTROPY.isdisjoint(reach.names)
        """Whether the code may draw from a generator that is not among these."""
        self.unseen = False
        """Whether `watching` has found that there may have been a draw which no generator's state shows."""

    def watching(self, run: Callable[[], R]) -> R:
        """Look at each call of a built-in function. That is slow, so it is only for code that may reach for entropy."""
        if self.may_seed_itself and not is_profiled():
            return watching_calls(self._note_call, run)
        self.unseen |= self.may_seed_itself
        return run()

    def _note_call(self, frame: object, event: str, function: Any) -> None:
        if event == "c_call":
            self.unseen |= "rand" in function.__name__ or function.__name__ in ("seed", "normal", "bernoulli")

    def undo(self) -> bool:
        return super().undo() or self.unseen


@contextlib.contextmanager
def replaying(states: States) -> Iterator[None]:
    """Draw from these states inside the block, and go on from the present ones after it."""
    present = [(generator, _state_of(generator)) for generator, _ in states]
    try:
        _restore(states)
        yield
    finally:
        _restore(present)


def _parts_of(generator: Generator) -> list[Generator]:
    """Spawning from one of NumPy's generators changes only its sequence of seeds."""
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    seeds = generator.seed_seq if isinstance(generator, np.random.BitGenerator) else None
    return [generator, seeds] if isinstance(seeds, np.random.SeedSequence) else [generator]


def _state_of(generator: Generator) -> Any:
    """None for a generator that has no state."""
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if isinstance(generator, np.random.SeedSequence):
        return generator.n_children_spawned
    if isinstance(generator, random.SystemRandom):
        return None
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_is_same(a[key], b[key]) for key in a)
    return np.asarray(a).tobytes() == np.asarray(b).tobytes() if hasattr(a, "shape") else a == b


def _restore(states: States) -> None:
    """A generator that is listed twice ends in its first state."""
    for generator, state in reversed(states):
        if isinstance(generator, np.random.BitGenerator):
            generator.state = state
        elif not isinstance(generator, np.random.SeedSequence):
            (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)
