"""Finding everything but its arguments that a function can read, by following the names in its code."""

from __future__ import annotations

import collections
import decimal
import enum
import functools
import gc
import importlib
import itertools
import os
import sys
import weakref
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType

import numpy as np

from ...array_structs import ArrayStruct, implementations
from ...core.dispatch.interception import ATOMS
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import current_registry
from ...core.dispatch.rule import Rule
from ...core.projection import custom_projections
from ...core.values.aliases import Function, Value
from ...core.values.arrays import TracerBase
from ...tracing.debugging import debug
from ...tracing.reach import GENERATORS, awaited_by
from ..errors import Unrecordable
from ..recording.values import Recorded
from .attributes import Attributes, extends_library
from .bytecode import formatted_attributes, reads_of
from .extensions import may_hide_state
from .libraries import QUESTIONS, decimal_settings, hides_state, is_immutable, is_inert, is_library
from .snapshot import ABSENT
from .watch import Watch

MAX_OBJECTS = 50_000
_DYNAMIC_CODE = (globals, eval, exec, __import__, importlib.import_module)
_FLOATING_POINT_CHECKS = (debug, FloatingPointError, RuntimeWarning)
_CACHE = type(functools.cache(len))
_METHODS = (FunctionType, Primitive, staticmethod, classmethod)
_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    **dict.fromkeys((staticmethod, classmethod), ("__func__",)),
}
_CONSTRUCTION = {"type", "__class__", "replace", "evolve"}  # these make an instance without naming its class
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__init_subclass__", "__set_name__"}


def walk(
    roots: Iterable[object], outer: Watch | None = None, everything: bool = False, tracers: list[Value] | None = None
) -> Watch:
    """A watch on the state that can be reached from `roots`; with no `outer` one, also from the user's rules.

    With `everything`, all attributes are watched, as they must be for objects that are passed to unknown code. Tracers
    are refused, unless there is a list of `tracers` to add them to.
    """
    watch, roots, rules = Watch(outer, everything), list(roots), {} if outer else users_rules()
    if not outer:
        roots += watch.snapshot.keep_items(custom_projections())
        roots += [rule for f, own in rules.items() if not isinstance(f, Primitive) for rule in own]
    _Walk(watch, rules, tracers).run(roots)
    return watch


class _Walk:
    """Each `_visit` method notes the state of one object in the watch, and adds what that holds to `_pending`."""

    def __init__(self, watch: Watch, rules: dict[Function, list[Rule]], tracers: list[Value] | None) -> None:
        self.watch, self._rules, self._tracers = watch, rules, tracers
        self._attributes = Attributes(watch)
        self._pending: list[Value] = []
        self._seen: dict[object, object] = {}
        self._named: list[tuple[str | None, object]] = []
        """The variables and attributes that the code reads, with their values. A primitive's body has no name."""
        self._inert: list[object] = []
        self._uses_decimals = False
        self._constructors: list[Value] = []
        """Those of classes that the code doesn't name. They are visited only if it uses one of `_CONSTRUCTION`."""

    def run(self, roots: list[object]) -> None:
        watch, self._pending = self.watch, roots
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for name, value in self._attributes.newly_named():
                self._follow(name, value)
            if not _CONSTRUCTION.isdisjoint(watch.names):
                self._pending, self._constructors = self._pending + self._constructors, []
        hidden = {place for place, x in watch.reached.items() if may_hide_state(x)}
        watch.hidden_names = {name for name, x in self._named if name and id(x) in hidden}
        watch.hides_unnamed = bool(hidden - {id(x) for _, x in self._named})
        watch.impure |= bool(hidden)
        for x, (cls, (names, state)) in itertools.product(self._inert, QUESTIONS.items()):
            if isinstance(x, cls) and not names.isdisjoint(watch.names):
                watch.snapshot.keep_answer(functools.partial(state, x))
        if self._uses_decimals:
            watch.snapshot.keep_answer(decimal_settings)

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
        self.watch.reached[id(x)] = x
        if cls is str and "{" in x:
            self.watch.names.update(dict.fromkeys(formatted_attributes(x), True))
        elif cls is np.ufunc and all("O" in types for types in x.types):
            self._pending += filter(callable, gc.get_referents(x))  # the function that np.frompyfunc hides
        elif cls is slice:
            self._pending += [x.start, x.stop, x.step]
        if (cls in ATOMS and cls is not type) or not self._first_time(id(x), x):
            return
        if is_inert(x):
            return self._inert.append(x)
        self._uses_decimals |= cls is decimal.Decimal or x is decimal.Decimal or x is decimal.getcontext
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
                self.watch.note_library_use(x.__name__, "")
            else:
                self._pending.append(vars(x).get("__getattr__"))
            self._attributes.add(x)
        elif issubclass(cls, (np.random.Generator, *GENERATORS)):
            self.watch.generators.append(x)
            self.watch.impure |= cls.__name__ == "SystemRandom"
        elif issubclass(cls, TracerBase):
            if issubclass(cls, Recorded) and not x.owner.live:
                self._pending.append(x.primal)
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
        elif cls in _WRAPPERS:
            self._pending += [getattr(x, name) for name in _WRAPPERS[cls]]
        elif issubclass(cls, weakref.ref):
            self._pending.append(x())
        elif callable(x) and hides_state(cls):
            self._visit_compiled_callable(x)
        else:
            self._visit_instance(x, cls)

    def _visit_compiled_callable(self, x: Value) -> None:
        module, owner = getattr(x, "__module__", None), getattr(x, "__self__", None)
        self.watch.note_library_use(module or type(owner).__module__, str(getattr(x, "__name__", type(x).__name__)))
        if not isinstance(owner, ModuleType):
            self._pending.append(owner)
        if type(x) is not BuiltinFunctionType and not is_library(module):
            self._pending.append(getattr(x, "__wrapped__", None))
            if type(x) is _CACHE:  # the arrays that it hands out may be changed in place
                for held in gc.get_referents(x):
                    results = held.values() if type(held) is dict and held is not vars(x) else [held]
                    self._pending += [y for y in results if type(y) in (np.ndarray, tuple, list)]
                self.watch.snapshot.keep_cache(x)

    def _visit_function(self, f: FunctionType) -> None:
        module, keep = f.__globals__.get("__name__"), self.watch.snapshot
        cells = dict(zip(f.__code__.co_freevars, f.__closure__ or ()))
        if is_library(module):  # a library's wrapper may hold the user's functions and data
            self.watch.note_library_use(module, f.__name__)
            if module == "functools" and "__class__" in f.__code__.co_names:  # singledispatch
                self.watch.names["__class__"] = True
            self._pending += [keep.keep_cell(cell) for name, cell in cells.items() if name != "__class__"]
            self._pending += [os.environ] if f is os.getenv else []
            return
        reads = reads_of(keep.keep_attribute(f, "__code__"))
        self._pending += [
            keep.keep_attribute(f, name) for name in ("__defaults__", "__kwdefaults__") if getattr(f, name)
        ]
        self._attributes.add(f)
        self._attributes.assigned |= reads.assigned
        self.watch.compares_identity |= reads.compares_identity
        self.watch.tests_truth |= reads.tests_truth
        self.watch.catches |= reads.catches
        self.watch.type_tests.update([f.__code__] if reads.tests_type else [])
        for name, matters in reads.attributes.items():
            self.watch.names[name] = matters or self.watch.names.get(name, False)
        for name, cell in cells.items():
            tally = not reads.cells.get(name, True) and self.watch.is_tally(cell.cell_contents, cell)
            if not tally and self._first_time(id(cell), cell):
                self._follow(name, keep.keep_cell(cell))
        for name, matters in reads.variables.items():
            tally = not matters and self.watch.is_tally(f.__globals__.get(name), f.__globals__)
            if not tally and self._first_time((id(f.__globals__), name), f.__globals__):
                value = keep.keep_entry(f.__globals__, name)
                if value is ABSENT:
                    self.watch.names[name] = True
                    value = f.__builtins__.get(name)  # type: ignore[attr-defined]
                self._follow(name, value)
        package = (f.__globals__.get("__package__") or "").split(".")
        for name in reads.imports:  # which may be relative to any enclosing package
            relative = [".".join([*package[:depth], name]).strip(".") for depth in range(len(package) + 1)]
            for full in {name.partition(".")[0], *relative}:
                self._pending.append(keep.keep_entry(sys.modules, full))
        self.watch.awaited.update(awaited_by(f) if reads.imports else ())

    def _visit_class(self, cls: type, constructed: bool) -> None:
        if issubclass(cls, ArrayStruct) and self._first_time(ArrayStruct, None):
            self._pending += implementations()
        if not self._first_time((id(cls), constructed), cls):
            return
        self._visit_class(type(cls), constructed=False)
        below: list[type] = []
        for base in cls.__mro__:
            if is_library(base.__module__) and not _is_made_dataclass(base):
                self.watch.note_library_use(base.__module__, base.__name__)
                continue
            self._attributes.add(base)
            below.append(base)
            # Python calls the special methods without naming them, and a library's base class may call any method.
            for name, member in vars(base).items():
                if not name.startswith("__"):
                    self.watch.names.update({name: True} if extends_library(cls) else {})
                elif isinstance(member, _METHODS):
                    found = self._constructors if name in _CONSTRUCTORS and not constructed else self._pending
                    found += [
                        self.watch.snapshot.keep_entry(vars(owner), name) for owner in below
                    ]  # each may override it

    def _visit_instance(self, x: Value, cls: type) -> None:
        keep = self.watch.snapshot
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
            self._attributes.add(x)
            if hasattr(x, "__dict__"):
                keep.keep_attribute(x, "__dict__")
            keep.keep_attribute(x, "__class__")


def _is_made_dataclass(cls: type) -> bool:
    """Before Python 3.12, `make_dataclass` gives the user's class the module `types`."""
    return cls.__module__ == "types" and "__dataclass_fields__" in vars(cls)


def users_rules() -> dict[Function, list[Rule]]:
    """The rules in force that didn't come with chainrules, by their function."""
    found: dict[Function, list[Rule]] = {}
    for layer in current_registry().layers[:-1]:
        for (function, _), table in list(layer.rules.items()):
            found.setdefault(function, []).extend(table.values())
    return found
