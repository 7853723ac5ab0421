"""Where rules are kept, and which one runs: scopes, then users' rules, then shipped rules."""

from __future__ import annotations

import abc
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from multipledispatch import Dispatcher
from multipledispatch.conflict import supercedes
from multipledispatch.utils import expand_tuples

from ..errors import RuleError, name_of, user_line
from ..hooks import Hook
from ..values.aliases import Function, Value
from ..values.spelling import PrimitiveBase
from .rule import FORWARD, REVERSE, Rule

Signature = tuple[type, ...]
Key = tuple[Function, str]
Table = dict[Signature, Rule]
CACHE_LIMIT = 20_000
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # else a child could inherit it from a thread that is gone
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


class _UsersTables(MutableMapping[Key, Table]):
    """A primitive holds its own tables, so that its rules, which may capture it, are freed with it."""

    def __init__(self) -> None:
        self._others: dict[Function, dict[str, Table]] = {}
        self._primitives: weakref.WeakKeyDictionary[Function, None] = weakref.WeakKeyDictionary()

    def _of(self, f: Function) -> dict[str, Table]:
        return getattr(f, "_tables", {}) if isinstance(f, PrimitiveBase) else self._others.get(f, {})

    def __getitem__(self, key: Key) -> Table:
        return self._of(key[0])[key[1]]

    def __setitem__(self, key: Key, table: Table) -> None:
        f, tables = key[0], {**self._of(key[0]), key[1]: table}
        if isinstance(f, PrimitiveBase):
            f._tables, self._primitives[f] = tables, None
        else:
            self._others[f] = tables

    def __delitem__(self, key: Key) -> None:
        del self._of(key[0])[key[1]]

    def __iter__(self) -> Iterator[Key]:
        with LOCK:
            return iter([(f, side) for f in (*self._others, *self._primitives) for side in self._of(f)])

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Layer:
    """Rules of one precedence. multipledispatch orders signatures in quadratic time, so each function has its own."""

    def __init__(self) -> None:
        self.rules: MutableMapping[Key, Table] = {}
        """For each function and direction."""

    def add(self, rule: Rule) -> None:
        """Add `rule`, in place of any that has the same signature and direction."""
        for signature in expand_tuples(rule.types):
            while signature[-1:] == (object,):
                signature = signature[:-1]
            for direction in (REVERSE, FORWARD):
                table = self.rules.setdefault((rule.function, direction), {})
                if direction in rule.directions:
                    table[signature] = rule
                elif signature in table and len(table[signature].directions) > 1:
                    del table[signature]  # the old rule gave both directions, so it is replaced in both

    def copy(self) -> Layer:
        layer = Layer()
        with LOCK:
            layer.rules = {key: dict(table) for key, table in self.rules.items()}
        return layer

    def _best(self, function: Function, direction: str, types: Signature) -> tuple[Signature, Rule] | None:
        """The most specific rule of one direction, with its signature. A tie is an error."""
        dispatcher = Dispatcher(name_of(function))
        for signature, rule in self.rules.get((function, direction), {}).items():
            if len(signature) <= len(types):
                padded = signature + (object,) * (len(types) - len(signature))
                dispatcher.funcs[padded] = padded, rule
        dispatcher.reorder(on_ambiguity=lambda *_: None)  # ties are found below, and only those that a call meets
        matches = list(dispatcher.dispatch_iter(*types))
        unbeaten = [a for a in matches if not any(b is not a and _narrower(b[0], a[0]) for b in matches)]
        for _, rival in unbeaten[1:]:
            if rival is not unbeaten[0][1]:
                raise RuleError(
                    f"two rules tie for {name_of(function)}({', '.join(t.__name__ for t in types)}), called at "
                    f"{user_line()}:\n  {unbeaten[0][1]!r}\n  {rival!r}\nRegister a rule for exactly these types."
                )
        return unbeaten[0] if unbeaten else None

    def choose(self, function: Function, direction: str, types: Signature) -> Rule | None:
        """The most specific rule of either direction; the wanted direction where neither is more specific."""
        if (function, direction) not in self.rules:
            return None
        wanted = self._best(function, direction, types)
        other = self._best(function, FORWARD if direction == REVERSE else REVERSE, types)
        best = other if wanted is None or (other and _narrower(other[0], wanted[0])) else wanted
        return best[1] if best else None


def _narrower(a: Signature, b: Signature) -> bool:
    return bool(supercedes(a, b)) and not supercedes(b, a)


class Registry:
    """The layers in force, highest first, with a cache of what has been looked up in them."""

    _all: weakref.WeakSet[Registry] = weakref.WeakSet()
    _abc_token = abc.get_cache_token()
    successor: Registry | None = None
    """Once its scope has ended: the one around it."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers
        self.cache: dict[Any, Any] = {}
        """Emptied whenever the choice of a rule may change. Engines keep what they derive from rules here too."""
        with LOCK:
            self._all.add(self)

    def remember(self, key: Any, value: Value) -> Any:
        if len(self.cache) > CACHE_LIMIT:  # keys hold functions and classes, which programs may make without end
            self.cache.clear()
        self.cache[key] = value
        return value

    def candidates(self, function: Function, direction: str, types: Signature) -> Iterator[Rule]:
        """The rule that each layer would run."""
        for layer in self.layers:
            with LOCK:
                rule = layer.choose(function, direction, types)
            if rule is not None:
                yield rule

    def rules(self, direction: str) -> list[Rule]:
        with LOCK:
            tables = [t for layer in self.layers for (_, d), t in layer.rules.items() if d == direction]
            return list(dict.fromkeys(rule for table in tables for rule in table.values()))


_users, _shipped = Layer(), Layer()
_users.rules = _UsersTables()
GLOBAL = Registry(_users, _shipped)
_current: ContextVar[Registry] = ContextVar("chainrules.registry", default=GLOBAL)
_revived: ContextVar[Registry | None] = ContextVar("chainrules.revived", default=None)
registry_in_force = _current.get
_version = [0]


def version() -> int:
    """A number that grows whenever the choice of a rule may have changed."""
    current_registry()
    return _version[0]


def forget_choices(changed: bool = True) -> None:
    """Empty every registry's cache."""
    with LOCK:
        _version[0] += changed or Registry._abc_token != abc.get_cache_token()
        Registry._abc_token = abc.get_cache_token()
        for registry in Registry._all if len(Registry._all) > 1 else (GLOBAL,):  # a weak set is slow to walk
            registry.cache.clear()


def drop_stale_choices() -> None:
    if Registry._abc_token != abc.get_cache_token():  # a class has been registered with an ABC
        forget_choices()


rule_set: Hook[ModuleType] = Hook("rule set")


def current_registry() -> Registry:
    """The registry of this thread or task, with the rule set loaded and its cache up to date.

    `registry_in_force` does neither.
    """
    rule_set.target  # noqa: B018
    drop_stale_choices()
    registry = _current.get()
    return registry if registry.successor is None else _unended()


def _unended() -> Registry:
    """A thread or task that was started inside a scope inherits it, and must drop it once it has ended."""
    while (registry := _current.get()).successor and registry is not _revived.get():
        _current.set(registry.successor)
    return registry


rule_watchers: list[Callable[[Rule], None]] = []
"""They hear of each new rule, for engines that cache what they have compiled."""


def add_rule(rule: Rule) -> None:
    """A shipped rule goes to the lowest layer, even if its module is first imported inside a scope."""
    with LOCK:
        (_shipped if rule.shipped else _unended().layers[0]).add(rule)
        forget_choices()
    for watch in rule_watchers:
        watch(rule)


@contextlib.contextmanager
def in_force(registry: Registry, held: bool = True) -> Iterator[None]:
    """Look rules up in `registry` inside the block; if it is `held`, even once its scope has ended."""
    before = _current.get(), _revived.get()
    try:
        _current.set(registry), _revived.set(registry if held else None)
        yield
    finally:
        _current.set(before[0]), _revived.set(before[1])


scope_hooks: dict[str, Hook[Callable[[], contextlib.AbstractContextManager[Any]]]] = {}
"""For each engine that caches what it has traced: a context to enter with each scope, if that engine is imported."""


@contextlib.contextmanager
def rule_scope() -> Iterator[None]:
    """Rules registered inside the block win over all others, in this thread or task only, and are gone after it."""
    outer = _unended()
    with in_force(scoped := Registry(Layer(), *outer.layers), False), contextlib.ExitStack() as stack:
        stack.callback(setattr, scoped, "successor", outer)
        for package in scope_hooks.keys() & sys.modules.keys():
            stack.enter_context(scope_hooks[package].target())
        yield
