"""Noticing that a function drew random numbers. It runs once for a batch, so all examples would share the draw."""

from __future__ import annotations

import functools
import itertools
import pickle
import random
import sysconfig
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.values.arrays import is_array
from ..core.values.structs import contents_of, struct_of
from .table import Batch

_GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence, random.Random)
_ENTROPY = {"default_rng", "RandomState", "SeedSequence", "PCG64", "Philox", "MT19937", "SFC64", "Random"}
_ENTROPY |= {"SystemRandom", "urandom", "secrets", "uuid4", "torch"}
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_MOST_OBJECTS, _MOST_ITEMS = 5000, 200


class Draws:
    """The global generators and those that `roots` lead to, as they are now."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.names: set[str] = set()
        found = [np.random, random, *(x for x in self._reachable(list(roots)) if isinstance(x, _GENERATORS))]
        self._states = [(generator, _state_of(generator)) for generator in found]

    @property
    def may_seed_itself(self) -> bool:
        """Whether the code may make a generator of its own, whose draws only a second run shows."""
        return not _ENTROPY.isdisjoint(self.names) or any(state is None for _, state in self._states)

    def undo(self) -> bool:
        """Put the generators back. Returns whether any had moved."""
        moved = [(g, state) for g, state in self._states if pickle.dumps(_state_of(g)) != pickle.dumps(state)]
        for generator, state in moved:
            if isinstance(generator, np.random.BitGenerator):
                generator.state = state
            elif not isinstance(generator, np.random.SeedSequence):
                (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)
        return bool(moved)

    def _reachable(self, pending: list[Any]) -> Iterator[object]:
        seen: dict[int, object] = {}
        namespaces: list[dict[str, object]] = []
        while pending and len(seen) < _MOST_OBJECTS:
            x = pending.pop()
            if (type(x) not in ATOMS or isinstance(x, type)) and id(x) not in seen and not is_array(x):
                seen[id(x)] = x
                yield x
                pending += self._parts(x, namespaces)
            if not pending:
                named = (space[name] for space in namespaces for name in self.names.intersection(space))
                pending = [x for x in named if id(x) not in seen]
                seen |= {id(x): x for x in pending if is_array(x) or (type(x) in ATOMS and not isinstance(x, type))}

    def _parts(self, x: Any, namespaces: list[dict[str, object]]) -> Iterable[object]:
        if isinstance(x, np.random.Generator):
            return x.bit_generator, x.bit_generator.seed_seq
        if isinstance(x, (*_GENERATORS, Batch)):
            return ()
        if isinstance(x, BuiltinMethodType):
            return (x.__self__,)
        if isinstance(x, ModuleType):
            namespaces += [] if _is_library(getattr(x, "__file__", None)) else [vars(x)]
            return ()
        if isinstance(x, type):
            methods = (m for base in x.__mro__[:-1] for name, m in vars(base).items() if name != "__init__")
            return () if x.__module__.startswith(("builtins", "numpy", "scipy", "chainrules")) else methods
        if type(x) is FunctionType and not _is_library(x.__code__.co_filename):
            self.names |= _names_in(x.__code__)
            namespaces += [] if any(space is x.__globals__ for space in namespaces) else [x.__globals__]
        struct = struct_of(type(x))
        return type(x), *itertools.islice((struct.fields(x) if struct else contents_of(x)).values(), _MOST_ITEMS)


def _is_library(file: str | None) -> bool:
    return file is None or file.startswith((*_LIBRARIES, __file__.rpartition("batching")[0]))


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if type(inner) is CodeType))


def _state_of(generator: Any) -> Any:
    """None for a generator that has no state."""
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if isinstance(generator, np.random.SeedSequence):
        return generator.n_children_spawned
    if isinstance(generator, random.SystemRandom):
        return None
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)
