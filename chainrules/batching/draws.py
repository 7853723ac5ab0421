"""Noticing that a function drew random numbers. It runs once for a batch, so all examples would share the draw."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import FORWARD, REVERSE
from ..core.values.arrays import is_array
from ..core.values.structs import contents_of, struct_of

_GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence, random.Random)
# Code that uses one of these names may make a generator of its own, or draw from one that has no state to read.
_ENTROPY = {"default_rng", "RandomState", "SeedSequence", "PCG64", "Philox", "MT19937", "SFC64", "Random"}
_ENTROPY |= {"SystemRandom", "urandom", "secrets", "uuid4", "torch"}
_KNOWN = {"chainrules", "numpy", "scipy", "pandas", "dask", "torch", "jax", *sys.stdlib_module_names}
"""The packages whose code is not followed."""
_INSTALLED = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
_MOST_OBJECTS = 20_000


class Draws:
    """The global generators and those that `roots` lead to, as they are now."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._names: set[str] = set()
        self._namespaces: dict[int, dict[str, object]] = {}
        self._unseen = False
        """Whether there may have been a draw that no generator's state shows."""
        self._package: str | None = None
        """That of the first function that is not of a known package. Other installed packages are not followed."""
        self.from_iterator = False
        """Whether a function calls `next`, and names an iterator from outside itself. Its items can't be put back."""
        found = [np.random, random, *(x for x in self._reachable(list(roots)) if isinstance(x, _GENERATORS))]
        self._states = [(generator, _state_of(generator)) for generator in found]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Look at each call of a built-in function. That is slow, so it is only for code that may reach for entropy."""
        needed = not _ENTROPY.isdisjoint(self._names) or any(state is None for _, state in self._states)
        if not needed or sys.getprofile() is not None:
            self._unseen |= needed
            yield
            return
        sys.setprofile(self._note_call)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _note_call(self, frame: object, event: str, function: Any) -> None:
        if event == "c_call" and ("rand" in function.__name__ or function.__name__ in ("seed", "normal", "bernoulli")):
            self._unseen = True

    def undo(self) -> bool:
        """Put the generators back. Returns whether there was a draw."""
        moved = [(generator, state) for generator, state in self._states if not _same(_state_of(generator), state)]
        for generator, state in moved:
            if isinstance(generator, np.random.BitGenerator):
                generator.state = state
            elif not isinstance(generator, np.random.SeedSequence):
                (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)
        return bool(moved) or self._unseen

    def _reachable(self, pending: list[Any]) -> Iterator[object]:
        """Code doesn't say whose attribute a name is, so each name in any code is followed in every module."""
        seen: dict[int, object] = {}
        while pending := [x for x in pending if _may_lead_on(x) and id(x) not in seen]:
            seen |= {id(x): x for x in pending}
            if len(seen) > _MOST_OBJECTS:
                self._names |= _ENTROPY
                return
            yield from pending
            pending = [part for x in pending for part in self._parts(x)]
            pending += [space[name] for space in self._namespaces.values() for name in self._names if name in space]

    def _parts(self, x: Any) -> Iterable[object]:
        if isinstance(x, np.random.Generator):
            return x.bit_generator, x.bit_generator.seed_seq
        if isinstance(x, _GENERATORS):
            return ()
        if isinstance(x, BuiltinMethodType):
            self._names.add(x.__name__)
            return (x.__self__,)
        if isinstance(x, ModuleType):
            if self._follows(vars(x)):
                self._namespaces[id(vars(x))] = vars(x)
            return ()
        if isinstance(x, type):
            bases = (base for base in x.__mro__ if not _is_known(base.__module__))
            return [member for base in bases for name, member in vars(base).items() if name != "__init__"]
        if isinstance(x, Primitive):
            tables = (layer.rules.get((x.function, d), {}) for layer in _users_layers() for d in (REVERSE, FORWARD))
            return x.body, *(rule for table in tables for rule in table.values())
        struct = struct_of(type(x))
        parts = (struct.fields(x) if struct else contents_of(x)).values()
        if type(x) is FunctionType and self._follows(x.__globals__):
            self._names |= (names := _names_in(x.__code__))
            self._namespaces[id(x.__globals__)] = x.__globals__
            if "next" in names:
                self.from_iterator |= any(
                    isinstance(part, Iterator) for part in (*parts, *map(x.__globals__.get, names))
                )
        return type(x), *parts

    def _follows(self, namespace: dict[str, Any]) -> bool:
        package = str(namespace.get("__name__")).partition(".")[0]
        if package in _KNOWN:
            return False
        self._package = self._package or package
        return package == self._package or not str(namespace.get("__file__")).startswith(_INSTALLED)


def _users_layers() -> Any:
    return registry_in_force().layers[:-1]


def _may_lead_on(x: object) -> bool:
    return isinstance(x, type) or (type(x) not in ATOMS and not is_array(x))


def _is_known(module: object) -> bool:
    return str(module).partition(".")[0] in _KNOWN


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


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    return a.tobytes() == b.tobytes() if isinstance(a, np.ndarray) else a == b
