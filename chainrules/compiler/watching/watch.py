"""Finding everything but its arguments that a function can read, by following the names in its code.

Bytecode doesn't say whose attribute `.rate` is, so each attribute name that any reachable code uses is watched on every
reachable object. Watching too much is safe: at worst it costs a new recording.
"""

from __future__ import annotations

import collections
import enum
import functools
import gc
import importlib
import os
import sys
import weakref
from collections.abc import Iterable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)

import numpy as np

from ...array_structs import ArrayStruct, implementations
from ...core.dispatch.interception import ATOMS
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import current_registry
from ...core.dispatch.rule import Rule
from ...core.projection import custom_projections
from ...core.values.aliases import Function, Value
from ...core.values.arrays import TracerBase
from ...core.values.structs import struct_of
from ...tracing.debugging import debug
from ...tracing.reach import GENERATORS
from ..errors import Unrecordable
from ..recording.values import Recorded
from .bytecode import formatted_attributes, reads_of
from .classes import extends_library, inherits, is_made_dataclass, slots_of
from .extensions import may_hide_state
from .findings import REFLECTION, Findings
from .libraries import hides_state, is_immutable, is_inert, is_library, is_pure
from .snapshot import ABSENT

MAX_OBJECTS = 50_000
_DYNAMIC_CODE = (globals, eval, exec, __import__, importlib.import_module)
_FLOATING_POINT_CHECKS = (debug, FloatingPointError, RuntimeWarning)
_CACHE = type(functools.cache(len))
_METHODS = (FunctionType, Primitive, staticmethod, classmethod)
_CONSTRUCTION = {"type", "__class__", "replace", "evolve"}  # these make an instance without naming its class
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__init_subclass__", "__set_name__"}


class Watch(Findings):
    """The state that can be reached from `roots`. `holds()` tells whether it is still as it was.

    The compiled function has one. So has each thing that an opaque call is given, with the former as its `outer`. With
    `everything`, all attributes are watched, as they must be for objects that are passed to unknown code. Tracers
    are refused, unless there is a list of `tracers` to add them to.
    """

    def __init__(
        self,
        roots: Iterable[object],
        outer: Watch | None = None,
        everything: bool = False,
        tracers: list[Value] | None = None,
    ) -> None:
        super().__init__(outer, everything)
        self._named: list[tuple[str | None, object]] = []
        """The variables and attributes that the code reads, with their values. A primitive's body has no name."""
        self._hidden: set[int] = set()
        self._tracers = tracers
        self._constructors: list[Value] = []
        """Those of classes that the code doesn't name. They are visited only if it uses one of `_CONSTRUCTION`."""
        self._assigned: set[str] = set()
        self._seen: dict[object, object] = {}
        self._namespaces: list[tuple[Value, dict[str, bool]]] = []
        """Each object that has attributes, and the names that have been followed on it."""
        self._pending = list(roots)
        self._rules = {} if outer else users_rules()
        if not outer:
            self._pending += self.snapshot.keep_items(custom_projections())
            self._pending += [
                rule for f, rules in self._rules.items() if not isinstance(f, Primitive) for rule in rules
            ]
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for namespace in self._namespaces:
                self._visit_names(*namespace)
            if not _CONSTRUCTION.isdisjoint(self.names):
                self._pending, self._constructors = self._pending + self._constructors, []
        named = [(name, id(x)) for name, x in self._named if id(x) in self._hidden]
        self.hidden_names = {name for name, _ in named if name}
        """The names of the compiled functions whose calls can't be seen, and which may keep state or draw numbers."""
        self.hides_unnamed = bool(self._hidden - {place for _, place in named})
        """Whether there is such a function that no name leads to directly, as in a list."""
        self.impure |= bool(self._hidden)
        self._seen, self._namespaces, self._rules, self._named = {}, [], {}, []

    def _follow(self, name: str | None, value: object) -> None:
        self._named.append((name, value))
        self._pending.append(value)

    def _first_time(self, key: object, owner: object) -> bool:
        if key in self._seen:
            return False
        self._seen[key] = owner  # which keeps its id from being used again
        if len(self._seen) > MAX_OBJECTS:
            raise Unrecordable(f"it can reach more than {MAX_OBJECTS:,} objects. Pass in the ones that it needs")
        return True

    def _visit(self, x: Value) -> None:
        cls = type(x)
        self.reached[id(x)] = x
        if may_hide_state(x):
            self._hidden.add(id(x))
        if cls is str and "{" in x:
            self.names.update(dict.fromkeys(formatted_attributes(x), True))
        elif cls is np.ufunc and all("O" in types for types in x.types):
            self._pending += filter(callable, gc.get_referents(x))  # the function that np.frompyfunc hides
        elif cls is slice:
            self._pending += [x.start, x.stop, x.step]
        if (cls in ATOMS and cls is not type) or not self._first_time(id(x), x) or is_inert(x):
            return
        if id(x) in map(id, _FLOATING_POINT_CHECKS):
            raise Unrecordable(f"it uses {x.__name__}, and a replay doesn't check its floating-point operations")
        if id(x) in map(id, _DYNAMIC_CODE):
            raise Unrecordable(f"it uses {x.__name__}, which hides the variables that it reads")
        if cls is FunctionType:
            self._visit_function(x)
        elif issubclass(cls, type):
            self._visit_class(x, constructed=True)
        elif is_immutable(x) and not issubclass(cls, enum.Enum):  # its methods may still read a file, as a Path's do
            self._visit_class(cls, constructed=False)
        elif issubclass(cls, ModuleType):
            if is_library(x.__name__):
                self._note_library_use(x.__name__, "")
            else:
                self._pending.append(vars(x).get("__getattr__"))
            self._namespaces.append((x, {}))
        elif issubclass(cls, (np.random.Generator, *GENERATORS)):
            self.generators.append(x)
            self.impure |= cls.__name__ == "SystemRandom"
        elif issubclass(cls, TracerBase):
            if issubclass(cls, Recorded) and not x.owner.live:
                self._pending.append(x.value)
            elif self._tracers is None:
                raise Unrecordable("it reads a traced value that isn't among its arguments")
            else:
                self._tracers.append(x)
        elif issubclass(cls, Primitive):
            self._follow(None, x.body)
            self._pending += self._rules.get(x.function, ())
        elif issubclass(cls, Rule):
            self._pending += [part for name, part in vars(x).items() if name not in ("function", "types", "parameters")]
        elif cls.__module__ == "chainrules.compiler.compiled":  # a compiled function's cache doesn't matter
            self._pending.append(x.__wrapped__)
        elif cls is MethodType:
            self._pending += [x.__func__, x.__self__]
        elif cls is functools.partial:
            self._pending += [x.func, x.args, x.keywords]
        elif issubclass(cls, weakref.ref):
            self._pending.append(x())
        elif cls is property:
            self._pending += [x.fget, x.fset]
        elif cls in (staticmethod, classmethod):
            self._pending.append(x.__func__)
        elif callable(x) and hides_state(cls):
            self._visit_compiled_callable(x)
        else:
            self._visit_instance(x, cls)

    def _visit_compiled_callable(self, x: Value) -> None:
        module, owner = getattr(x, "__module__", None), getattr(x, "__self__", None)
        self._note_library_use(module or type(owner).__module__, str(getattr(x, "__name__", type(x).__name__)))
        if not isinstance(owner, ModuleType):
            self._pending.append(owner)
        if type(x) is not BuiltinFunctionType and not is_library(module):
            self._pending.append(getattr(x, "__wrapped__", None))
            if type(x) is _CACHE:  # the arrays that it hands out may be changed in place
                for held in gc.get_referents(x):
                    results = held.values() if type(held) is dict and held is not vars(x) else [held]
                    self._pending += [y for y in results if type(y) in (np.ndarray, tuple, list)]
                self.snapshot.keep_cache(x)

    def _visit_function(self, f: FunctionType) -> None:
        module, keep = f.__globals__.get("__name__"), self.snapshot
        cells = dict(zip(f.__code__.co_freevars, f.__closure__ or ()))
        if is_library(module):  # a library's wrapper may hold the user's functions and data
            self._note_library_use(module, f.__name__)
            if module == "functools" and "__class__" in f.__code__.co_names:  # singledispatch
                self.names["__class__"] = True
            self._pending += [keep.keep_cell(cell) for name, cell in cells.items() if name != "__class__"]
            self._pending += [os.environ] if f is os.getenv else []
            return
        reads = reads_of(keep.keep_attribute(f, "__code__"))
        self._pending += [
            keep.keep_attribute(f, name) for name in ("__defaults__", "__kwdefaults__") if getattr(f, name)
        ]
        self._namespaces.append((f, {}))
        self._assigned |= reads.assigned
        self.compares_identity |= reads.compares_identity
        self.type_tests.update([f.__code__] if reads.tests_type else [])
        for name, matters in reads.attributes.items():
            self.names[name] = matters or self.names.get(name, False)
        for name, cell in cells.items():
            tally = not reads.cells.get(name, True) and self._is_tally(cell.cell_contents, cell)
            if not tally and self._first_time(id(cell), cell):
                self._follow(name, keep.keep_cell(cell))
        for name, matters in reads.variables.items():
            tally = not matters and self._is_tally(f.__globals__.get(name), f.__globals__)
            if not tally and self._first_time((id(f.__globals__), name), f.__globals__):
                value = keep.keep_entry(f.__globals__, name)
                if value is ABSENT:
                    self.names[name] = True
                    value = f.__builtins__.get(name)  # type: ignore[attr-defined]
                self._follow(name, value)
        package = (f.__globals__.get("__package__") or "").split(".")
        for name in reads.imports:  # which may be relative to any enclosing package
            relative = [".".join([*package[:depth], name]).strip(".") for depth in range(len(package) + 1)]
            for full in {name.partition(".")[0], *relative}:
                self._pending.append(keep.keep_entry(sys.modules, full))

    def _visit_class(self, cls: type, constructed: bool) -> None:
        if issubclass(cls, ArrayStruct) and self._first_time(ArrayStruct, None):
            self._pending += implementations()
        if not self._first_time((id(cls), constructed), cls):
            return
        self._visit_class(type(cls), constructed=False)
        below: list[type] = []
        for base in cls.__mro__:
            if is_library(base.__module__) and not is_made_dataclass(base):
                self._note_library_use(base.__module__, base.__name__)
                continue
            self._namespaces.append((base, {}))
            below.append(base)
            # Python calls the special methods without naming them, and a library's base class may call any method.
            for name, member in vars(base).items():
                if not name.startswith("__"):
                    self.names.update({name: True} if extends_library(cls) else {})
                elif isinstance(member, _METHODS):
                    found = self._constructors if name in _CONSTRUCTORS and not constructed else self._pending
                    found += [self.snapshot.keep_entry(vars(owner), name) for owner in below]  # each may override it

    def _visit_instance(self, x: Value, cls: type) -> None:
        keep = self.snapshot
        if issubclass(cls, np.ndarray):
            keep.keep_array(x)
            self._pending += x.ravel().tolist() if x.dtype.kind == "O" else []
        elif issubclass(cls, (dict, MappingProxyType)):
            self._pending += keep.keep_items(x.keys()) + keep.keep_items(x.values())
            if isinstance(x, collections.defaultdict):
                self._pending.append(keep.keep_attribute(x, "default_factory"))
        elif issubclass(cls, (list, set, collections.deque)):
            self._pending += keep.keep_items(x)
        elif issubclass(cls, (tuple, frozenset)):
            self._pending += x
        elif hides_state(cls):
            return keep.keep_pickle(x)
        if cls.__module__ != "builtins" and cls is not np.ndarray:
            self._visit_class(cls, constructed=False)
            self._namespaces.append((x, {}))
            if hasattr(x, "__dict__"):
                keep.keep_attribute(x, "__dict__")
            keep.keep_attribute(x, "__class__")

    def _visit_names(self, owner: Value, done: dict[str, bool]) -> None:
        """Follow the attributes that have been named since the last visit. `done` holds those from before."""
        cls, table, keep = type(owner), getattr(owner, "__dict__", {}), self.snapshot
        if issubclass(cls, ModuleType) and is_library(owner.__name__):
            for name in self.names.keys() - done.keys():
                done[name] = True
                self.impure |= not is_pure(owner.__name__, name)
                value = table.get(name)
                is_variable = name in table and not callable(value) and not isinstance(value, ModuleType)
                self._follow(name, keep.keep_entry(table, name) if is_variable else value)
            return
        instance = not issubclass(cls, (type, ModuleType, FunctionType))
        reflected = not REFLECTION.isdisjoint(self.names)
        slots = slots_of(cls) if instance else []
        if instance and extends_library(cls):  # code that we don't read may read any attribute
            names = dict.fromkeys((*table, *slots), True)
        elif reflected or (instance and struct_of(cls)):
            names = {**{name: True for name in (*table, *slots) if not name.startswith("__")}, **self.names}
        else:
            names = self.names
        if reflected and self._first_time((id(owner), dict.keys), owner):
            keep.keep_items(table.keys())
        for name, matters in names.items():
            # An absent attribute is watched too if the code sets it, or if setting it would hide an inherited one.
            counts = name in table or name in slots or name in self._assigned or inherits(owner, name)
            if counts and done.get(name) not in (True, matters):
                done[name] = matters
                if matters or not self._is_tally(table.get(name), owner):
                    value = keep.keep_attribute(owner, name) if name in slots else keep.keep_entry(table, name)
                    self._follow(name, value)


def users_rules() -> dict[Function, list[Rule]]:
    """The rules in force that didn't come with chainrules, by their function."""
    found: dict[Function, list[Rule]] = {}
    for layer in current_registry().layers[:-1]:
        for (function, _), table in list(layer.rules.items()):
            found.setdefault(function, []).extend(table.values())
    return found
