"""Sending a function to another thread or process together with the rules that are in force here."""

from __future__ import annotations

import functools
import importlib
import io
import pickle
import sys

from ..core.dispatch import registry
from ..core.dispatch.pickling import receiving, reduce_primitive
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import Layer, Registry, current_registry
from ..core.dispatch.rule import Rule
from ..core.errors import RuleError, name_of
from ..core.values.aliases import Function, Value

_RULE_PACKAGES = ("chainrules.scipy", "chainrules.bijectors")
Key = tuple[Value, ...]
"""Of a table of rules. It starts with their function."""
Table = dict[Value, Rule]


def _label(f: Function) -> str:
    """A name for `f` that is the same in every process."""
    home = "" if hasattr(f, "nin") else getattr(f, "__module__", "")
    return f"{home}:{getattr(f, '__qualname__', '')}:{name_of(f)}"


def _dumps(x: Value) -> bytes:
    """Like a function, a primitive of a script or notebook travels by value: a worker has another `__main__`."""
    cloudpickle = importlib.import_module("cloudpickle")  # Dask requires it

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc, name-defined]
        def reducer_override(self, x: Value) -> Value:
            if isinstance(x, Primitive) and x.__module__ == "__main__":
                return reduce_primitive(x)
            return super().reducer_override(x)

    file = io.BytesIO()
    Pickler(file).dump(x)
    return file.getvalue()


class Delivery:
    """`function`, bound to the users' rules as they are now, those of scopes included. It pickles."""

    def __init__(self, function: Function) -> None:
        self.function = function
        *own, shipped = current_registry().layers
        self.registry = Registry(*(layer.copy() for layer in own), shipped)

    def __call__(self, *args: Value) -> Value:
        with registry.in_force(self.registry):
            return self.function(*args)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return _Parcel, (self._contents,)

    @functools.cached_property
    def _contents(self) -> bytes:
        layers = self.registry.layers[:-1]
        rules: dict[str, list[tuple[int, Key, Table]]] = {}
        for depth, layer in enumerate(layers):
            for key, table in layer.rules.items():
                rules.setdefault(_label(key[0]), []).append((depth, key, table))
        # Each function's rules are packed apart, so that one that can't travel matters only if it is needed.
        packed: dict[str, bytes | str] = {}
        with registry.in_force(self.registry):
            for label, tables in rules.items():
                try:
                    packed[label] = _dumps(tables)
                except Exception as error:
                    packed[label] = f"{type(error).__name__}: {error}"
            packages = [name for name in sys.modules if name.startswith(_RULE_PACKAGES)]
            return pickle.dumps((packages, len(layers), packed, _dumps(self.function)))


class _Parcel:
    """A Delivery that has been pickled. It is opened at its first call, so a scheduler passes it on unread."""

    def __init__(self, contents: bytes) -> None:
        self.contents = contents

    def __call__(self, *args: Value) -> Value:
        function, rules = _open(self.contents)
        with registry.in_force(rules):
            return function(*args)


@functools.lru_cache(maxsize=16)
def _open(contents: bytes) -> tuple[Function, Registry]:
    packages, depth, packed, function = pickle.loads(contents)
    layers = [Layer() for _ in range(depth)]
    unpacker = _Unpacker(packed, layers)
    for layer in layers:
        layer.rules = _OnDemand(unpacker)
    for name in packages:
        importlib.import_module(name)
    return unpacker.load(function), Registry(*layers, *registry.GLOBAL.layers)


class _Unpacker:
    def __init__(self, packed: dict[str, bytes | str], layers: list[Layer]) -> None:
        self.packed, self.layers = packed, layers

    def load(self, data: bytes) -> Value:
        """Modules that are imported on the way register their rules for the whole process, as they would otherwise."""
        with registry.LOCK, registry.in_force(registry.GLOBAL), receiving(self.layers):
            return pickle.loads(data)

    def unpack_rules_of(self, f: Function) -> None:
        label = _label(f)
        with registry.LOCK:
            data = self.packed.get(label)
            if data is None:
                return
            if isinstance(data, str):
                raise _undelivered(f, data)
            del self.packed[label]  # loading may look the function up again
            try:
                tables: list[tuple[int, Key, Table]] = self.load(data)
            except Exception as error:
                self.packed[label] = f"{type(error).__name__}: {error}"
                raise _undelivered(f, str(self.packed[label])) from error
            for depth, key, table in tables:
                self.layers[depth].rules.setdefault(key, {}).update(table)


class _OnDemand(dict[Key, Table]):
    """A layer's tables. A function's rules are unpickled when they are first looked for."""

    def __init__(self, unpacker: _Unpacker) -> None:
        self.unpacker = unpacker

    def __contains__(self, key: Value) -> bool:
        if not super().__contains__(key):
            self.unpacker.unpack_rules_of(key[0])
        return super().__contains__(key)


def _undelivered(f: Function, why: str) -> RuleError:
    return RuleError(
        f"a rule for {name_of(f)} could not be sent to this worker process ({why}).\n"
        "Keep what can't be pickled out of its closure, and put its module where the workers can import it."
    )
