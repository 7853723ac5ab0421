"""The objects and the user's code that a function can get at, through closures, attributes and globals."""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Iterable, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.errors import _PACKAGE, _libraries
from ..core.values.arrays import is_array
from ..core.values.structs import contents_of, struct_of

GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence, random.Random)
_MOST_OBJECTS, _MOST_ITEMS = 5000, 200


class Reach:
    """What `roots` lead to. The search is bounded, and doesn't enter the globals of installed packages."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.objects: dict[int, Any] = {}
        self.codes: list[CodeType] = []
        self.names: set[str] = set()
        """Of all the globals and attributes that the code mentions."""
        self.array_names: set[object] = set()
        """Of those that hold an ndarray."""
        self._namespaces: dict[int, Mapping[str, object]] = {}
        pending = list(roots)
        while pending and len(self.objects) < _MOST_OBJECTS:
            x = pending.pop()
            if self._is_new(x):
                self.objects[id(x)] = x
                pending += self._parts(x)
            if not pending:
                named = ({k: space[k] for k in self.names.intersection(space)} for space in self._namespaces.values())
                pending = [x for fields in named for x in self._values(fields) if self._is_new(x)]

    def _is_new(self, x: object) -> bool:
        return (type(x) not in ATOMS or type(x) is type) and id(x) not in self.objects

    def _values(self, fields: Mapping[Any, object]) -> list[object]:
        items = list(itertools.islice(fields.items(), _MOST_ITEMS))
        self.array_names.update(key for key, x in items if type(x) is np.ndarray)
        return [x for _, x in items]

    def _parts(self, x: Any) -> Iterable[object]:
        if is_array(x) or isinstance(x, GENERATORS):
            return ()
        if isinstance(x, np.random.Generator):
            return x.bit_generator, x.bit_generator.seed_seq
        if isinstance(x, BuiltinMethodType):
            return (x.__self__,)
        if isinstance(x, ModuleType):
            if not is_library(vars(x).get("__file__")):
                self._namespaces[id(vars(x))] = vars(x)
            return ()
        if isinstance(x, type):
            methods = (m for base in x.__mro__[:-1] for name, m in vars(base).items() if name != "__init__")
            return () if str(x.__module__).startswith(("builtins", "numpy", "scipy", "chainrules")) else methods
        if type(x) is FunctionType and not is_library(x.__code__.co_filename):
            self.codes += (codes := _codes_in(x.__code__))
            self.names.update(*(code.co_names for code in codes))
            self._namespaces[id(x.__globals__)] = x.__globals__
        if type(x) in (list, tuple):
            return x[:_MOST_ITEMS]
        if isinstance(x, (property, staticmethod, classmethod)):
            return (x.fget if isinstance(x, property) else x.__func__,)
        struct = struct_of(type(x))
        return type(x), *self._values(struct.fields(x) if struct else contents_of(x))


def is_library(file: str | None) -> bool:
    return file is None or file.startswith((*_libraries(), _PACKAGE, "<frozen"))


@functools.lru_cache(maxsize=1024)
def _codes_in(code: CodeType) -> tuple[CodeType, ...]:
    return code, *(x for inner in code.co_consts if type(inner) is CodeType for x in _codes_in(inner))
