"""The objects and the user's code that a function can get at, through closures, attributes and globals."""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Iterable, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import FORWARD, REVERSE
from ..core.errors import _PACKAGE, _libraries
from ..core.values.arrays import is_array
from ..core.values.structs import contents_of, struct_of

GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence, random.Random)
_KNOWN = {"chainrules", "numpy", "scipy", "pandas", "dask", "torch", "jax", "numba", *sys.stdlib_module_names}
_MOST_OBJECTS = 20_000


class Reach:
    """What `roots` lead to. With `everything`, that includes users' rules, and installed packages other than `_KNOWN`.

    Code doesn't say whose attribute a name is, so each name in any code is followed in every module.
    """

    def __init__(self, roots: Iterable[object], everything: bool = False) -> None:
        self.objects: dict[int, Any] = {}
        self.codes: list[CodeType] = []
        self.names: set[str] = set()
        """Of all the globals and attributes that the code mentions."""
        self.array_names: set[object] = set()
        """Of those that hold an ndarray."""
        self._everything, self._namespaces = everything, dict[int, Mapping[str, object]]()
        pending = list(roots)
        while (new := {id(x): x for x in pending if self._is_new(x)}) and len(self.objects) < _MOST_OBJECTS:
            self.objects |= new
            pending = [part for x in new.values() for part in self._parts(x)]
            for space in self._namespaces.values():
                pending += self._values({name: space[name] for name in self.names if name in space})
        self.complete = not new

    def _is_new(self, x: object) -> bool:
        return (type(x) not in ATOMS or type(x) is type) and id(x) not in self.objects

    def _follows(self, module: Mapping[str, Any]) -> bool:
        known = str(module.get("__name__")).partition(".")[0] in _KNOWN
        return not (known if self._everything else is_library(module.get("__file__") or ("<frozen" if known else "")))

    def _follows_class(self, cls: type) -> bool:
        module = sys.modules.get(str(cls.__module__))
        return module is None or self._follows(vars(module))

    def _values(self, fields: Mapping[Any, object]) -> Iterable[object]:
        self.array_names.update(key for key, x in fields.items() if type(x) is np.ndarray)
        return fields.values()

    def _parts(self, x: Any) -> Iterable[object]:
        if type(x) in (list, tuple):
            return () if ATOMS.issuperset(map(type, x)) and type not in map(type, x) else x
        if is_array(x) or isinstance(x, GENERATORS):
            return ()
        if isinstance(x, np.random.Generator):
            return x.bit_generator, x.bit_generator.seed_seq
        if isinstance(x, BuiltinMethodType):
            self.names.add(x.__name__)
            return (x.__self__,)
        if isinstance(x, ModuleType):
            if self._follows(vars(x)):
                self._namespaces[id(vars(x))] = vars(x)
            return ()
        if isinstance(x, type):
            bases = (base for base in x.__mro__ if self._follows_class(base))
            return [member for base in bases for name, member in vars(base).items() if name != "__init__"]
        if isinstance(x, Primitive):
            layers = registry_in_force().layers[:-1] if self._everything else ()
            tables = (layer.rules.get((x.function, d), {}) for layer in layers for d in (REVERSE, FORWARD))
            return x.body, *(rule for table in tables for rule in table.values())
        if type(x) is FunctionType and self._follows(x.__globals__):
            self.codes += (codes := _codes_in(x.__code__))
            self.names.update(*(code.co_names for code in codes))
            self._namespaces[id(x.__globals__)] = x.__globals__
        if isinstance(x, (property, staticmethod, classmethod)):
            return (x.fget if isinstance(x, property) else x.__func__,)
        struct = struct_of(type(x))
        if struct is None and callable(x) and (wrapped := getattr(x, "__dict__", {}).get("__wrapped__")):
            return type(x), wrapped  # the rest of a Numba function is its compiler
        if struct is None and not (self._everything or isinstance(x, SimpleNamespace) or self._follows_class(type(x))):
            return ()
        return type(x), *self._values(struct.fields(x) if struct else contents_of(x))


def is_library(file: str) -> bool:
    return file.startswith((*_libraries(), _PACKAGE, "<frozen"))


@functools.lru_cache(maxsize=1024)
def _codes_in(code: CodeType) -> tuple[CodeType, ...]:
    return code, *(x for inner in code.co_consts if type(inner) is CodeType for x in _codes_in(inner))
