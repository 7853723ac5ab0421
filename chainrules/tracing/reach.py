"""The objects and the code that a function can get at, through closures, attributes and globals."""

from __future__ import annotations

import functools
import random
import sys
import weakref
from collections.abc import Iterable, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import FORWARD, REVERSE
from ..core.errors import _PACKAGE, _libraries
from ..core.hooks import known_packages
from ..core.values.arrays import is_array
from ..core.values.caching import cached_by_class
from ..core.values.structs import contents_of, struct_of
from ..core.values.variables import instructions_of

GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence, random.Random)
# These can take other arrays than NumPy's, have mirrors or bridges here, or compute nothing.
_KNOWN = {"chainrules", "numpy", "scipy", "pandas", "xarray", "numba", "array_api_compat", "array_api_extra"}
_KNOWN |= {"matplotlib", "sympy", "tqdm", "attr", "pytest", "_pytest", "hypothesis", "IPython", *known_packages()}
_MOST_OBJECTS = 20_000
Variable = tuple[Mapping[str, object], str]
"""The namespace of a module or a class, and a name in it."""


class Reach:
    """What `roots` lead to, in any package but the `_KNOWN` and the standard library.

    Code doesn't say whose attribute a name is, so each name in any code is followed in every module and class. With
    `everything`, so are users' rules and all other members. Without `code`, only closures and attributes are.
    """

    def __init__(self, roots: Iterable[object], everything: bool = False, code: bool = True) -> None:
        self.objects: dict[int, Any] = {}
        self.codes: list[CodeType] = []
        self.names: set[str] = set()
        """Of all the globals and attributes that the code mentions."""
        self.array_names: set[object] = set()
        """Of those that hold an ndarray."""
        self.awaited: set[str] = set()
        """The modules that the user's code imports when it runs, and that are not there yet."""
        self._everything, self._code, self.any_member = everything, code, False
        self._modules, self._classes = dict[int, Mapping[str, object]](), dict[int, Mapping[str, object]]()
        pending = self.roots = list(roots)
        while (new := {id(x): x for x in pending if self._is_new(x)}) and len(self.objects) < _MOST_OBJECTS:
            self.objects |= new
            pending = [part for x in new.values() for part in self.parts_of(x)]
            for space, name in self.variables():
                pending += self._values({name: space.get(name)})
        self.complete = not new

    def variables(self) -> list[Variable]:
        """Those that the code may read. Python calls special methods unnamed, but no `__init__` of an instance."""
        found = [(space, name) for space in self._modules.values() for name in space.keys() & self.names]
        every = self._everything or self.any_member
        members = ((space, name) for space in self._classes.values() for name in space if name != "__init__")
        return found + [(space, name) for space, name in members if every or name in self.names or name[:2] == "__"]

    def _is_new(self, x: object) -> bool:
        return (type(x) not in ATOMS or type(x) is type) and id(x) not in self.objects

    def _meet(self, cls: type) -> None:
        if self._code and id(cls) not in self._classes:
            self._classes |= {id(base): vars(base) for base in cls.__mro__ if is_read(base)}

    def _values(self, fields: Mapping[Any, object]) -> Iterable[object]:
        self.array_names.update(key for key, x in fields.items() if type(x) is np.ndarray)
        return fields.values()

    def parts_of(self, x: Any) -> Iterable[object]:
        if type(x) in (list, tuple):
            return () if ATOMS.issuperset(map(type, x)) and type not in map(type, x) else x
        if type(x) in weakref.ProxyTypes and not _is_alive(x):
            return ()
        if is_array(x) or isinstance(x, GENERATORS):
            return ()
        if isinstance(x, np.random.Generator):
            return x.bit_generator, x.bit_generator.seed_seq
        if isinstance(x, BuiltinMethodType):
            self.names.add(x.__name__)
            return (x.__self__,)
        if isinstance(x, ModuleType):
            if _follows(vars(x)):
                self._modules[id(vars(x))] = vars(x)
            return ()
        if isinstance(x, type):
            self._meet(x)
            return [vars(base).get("__init__") for base in x.__mro__ if id(base) in self._classes]
        if isinstance(x, Primitive):
            layers = registry_in_force().layers[:-1] if self._everything else ()
            tables = (layer.rules.get((x.function, d), {}) for layer in layers for d in (REVERSE, FORWARD))
            return x.body, *(rule for table in tables for rule in table.values())
        if type(x) is FunctionType and self._code and _follows(x.__globals__):
            self.codes += (codes := codes_in(x.__code__))
            self.names.update(*(code.co_names for code in codes))
            self.any_member |= "getattr" in x.__code__.co_names and not is_installed(x.__code__.co_filename)
            self._modules[id(x.__globals__)] = x.__globals__
            if imports := imports_of(x):
                self.awaited.update(awaited_by(x))
                self._modules |= {id(m): m for name in imports if _follows(m := _namespace(name)) and m}
        if isinstance(x, (staticmethod, classmethod)):
            return (x.__func__,)
        if isinstance(x, (property, functools.cached_property)):
            return (x.fget, x.fset) if isinstance(x, property) else (x.func,)
        struct = struct_of(type(x))
        self._meet(type(x))
        if struct is None and callable(x) and (wrapped := getattr(x, "__dict__", {}).get("__wrapped__")):
            return (wrapped,)  # the rest of a Numba function is its compiler
        if struct is None and not (self._everything or isinstance(x, SimpleNamespace) or is_read(type(x))):
            return ()
        return self._values(struct.fields(x) if struct else contents_of(x))


def imports_of(f: FunctionType) -> list[str]:
    """The modules that a user's function imports when it runs. A name after `from ... import` may be one."""
    package, found = str(f.__globals__.get("__package__")).split("."), []
    for level, name in _imports_in(f.__code__):
        found.append(".".join(filter(None, [*package[: len(package) + 1 - level if level else 0], name])))
    return found


@functools.lru_cache(maxsize=1024)
def _imports_in(outer: CodeType) -> tuple[tuple[int, str], ...]:
    """Each with its count of leading dots."""
    found = []
    for code in () if is_installed(outer.co_filename) else codes_in(outer):
        steps = instructions_of(code)
        for level, names, step in zip(steps, steps[1:], steps[2:]):
            if step.opname == "IMPORT_NAME":
                below = (f"{step.argval}.{name}".lstrip(".") for name in names.argval or ())
                found += [(level.argval, name) for name in (step.argval.partition(".")[0], step.argval, *below)]
    return tuple(found)


def awaited_by(f: FunctionType) -> list[str]:
    """Those of its imports that would be read, if they were there."""
    missing = ((name, *name.rpartition(".")) for name in imports_of(f) if name not in sys.modules)
    return [name for name, above, _, last in missing if _follows({"__name__": name}) and last not in _namespace(above)]


def _namespace(module: str) -> Mapping[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _is_alive(proxy: Any) -> bool:
    try:
        return proxy.__class__ is not None
    except ReferenceError:
        return False


def _follows(module: Mapping[str, Any]) -> bool:
    package = str(module.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's module may be called `signal`
        return not is_installed(module.get("__file__") or "<frozen")
    return package not in _KNOWN


@cached_by_class
def is_read(cls: type) -> bool:
    module = sys.modules.get(str(cls.__module__))
    return module is None or _follows(vars(module))


def is_installed(file: str) -> bool:
    return file.startswith((*_libraries(), _PACKAGE, "<frozen"))


@functools.lru_cache(maxsize=1024)
def codes_in(code: CodeType) -> tuple[CodeType, ...]:
    return code, *(x for inner in code.co_consts if type(inner) is CodeType for x in codes_in(inner))
