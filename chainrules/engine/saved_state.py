"""What a rule's call leaves in objects that outlast it, and whether its pullback can get at that."""

from __future__ import annotations

import array
import builtins
import contextlib
import dis
import gc
import importlib.machinery
import sys
import weakref
from collections import deque
from collections.abc import Collection, Iterable
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.rule import REVERSE, Rule
from ..core.values.aliases import Arguments, Function, Value
from ..core.values.arrays import TracerBase, is_array, is_inexact
from ..core.values.caching import cached_by_class
from ..core.values.structs import state_of, struct_of
from ..core.values.trees import leaves, search
from ..tracing.constants import fingerprint
from ..tracing.draws import Generators
from ..tracing.instructions import habits_in
from ..tracing.reach import GENERATORS, Reach, is_read
from ..tracing.surroundings import Surroundings, can_change

_NUMBERS = {float, complex, np.float64, np.float32, np.complex128, np.complex64, np.int64}
"""Python's integers have no identity of their own, so they are known by where they lie."""
_OPEN = {"chainrules", "numpy", "pandas", *sys.stdlib_module_names}
"""The objects of these packages hide no numbers."""
_STATELESS = {"scipy", "numba", "torch", "jax", "jaxlib", *_OPEN}
"""Nor do the functions of these."""
_FUNCTIONS: Any = struct_of(FunctionType)
_BUILT_IN = {*dir(builtins), "NoneType", "NotImplementedType"}
_OUTSIDE = {"open", "read", "read_bytes", "read_text", "read_csv", "load", "loadtxt", "genfromtxt", "fromfile"}
_OUTSIDE |= {"subprocess", "Popen", "check_output", "system", "recv"}
"""Code that uses one of these names may read what another call left in a file or a process."""
ENDS = 100
"""Of a long container, this many items at each end are looked at."""
_HEAP_TYPE = 1 << 9
_MEMOISED = type(lru_cache(len))
_taken: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The arrays that a pullback has taken from shared state. One that a later pullback holds too is used again."""


class _Reach(Reach):
    """A `Reach` that also finds numbers, caches and the `given` objects, and doesn't go through the `skipped` ones.

    With `named`, it follows only those attributes of a user's objects.
    """

    def __init__(
        self, roots: Iterable[object], given: set[int], *skipped: object, named: Collection[str] | None = None
    ) -> None:
        self._given, self._skipped, self._named = given, set(map(id, skipped)), named
        super().__init__(roots, everything=True)
        self.objects |= {id(x.base): x.base for x in self.arrays() if x.base is not None}

    def _is_new(self, x: object) -> bool:
        if type(x) in _NUMBERS or id(x) in self._given:
            return id(x) not in self.objects
        return super()._is_new(x) and id(x) not in self._skipped and type(x) not in weakref.ProxyTypes

    def parts_of(self, x: Any) -> Iterable[object]:
        cls = type(x)
        if (cls in ATOMS and cls is not type) or issubclass(cls, (np.ndarray, TracerBase)):
            return ()
        if cls in (list, tuple, dict, deque):
            items = list(x.values() if cls is dict else x)  # in one step, as another thread may be changing it
            return items if len(items) <= 2 * ENDS else (*items[:ENDS], *items[-ENDS:])
        if cls is _MEMOISED:
            return gc.get_referents(x)
        if is_array(x):  # a sparse one's indices are sorted in place, which is no change
            return (state_of(x).get("data"),)
        parts = super().parts_of(x)
        if not is_users(x):
            return parts
        attributes = state_of(x)
        with contextlib.suppress(AttributeError, TypeError):  # with the cached properties
            attributes |= object.__getattribute__(x, "__dict__")
        if self._named is None or not all(is_read(base) or base in (object, SimpleNamespace) for base in cls.__mro__):
            return *parts, *attributes.values()
        return [part for name, part in attributes.items() if name in self._named]

    def arrays(self) -> list[Any]:
        return [x for x in self.objects.values() if issubclass(type(x), np.ndarray)]

    def options(self) -> dict[tuple[int, str], object]:
        """The integers, truth values and strings in variables, by the holder's id and the variable's name."""
        found = {(id(space), name): space.get(name) for space, name in self.variables()}
        for key, x in self.objects.items():
            if type(x) is FunctionType:
                cells = dict(zip(x.__code__.co_freevars, map(id, x.__closure__ or ())))
                found |= {(cells[name], name): part for name, part in _FUNCTIONS.fields(x).items() if name in cells}
            elif (type(x) is dict and len(x) <= 2 * ENDS) or is_users(x):
                fields = x.copy() if type(x) is dict else state_of(x)
                found |= {(key, name): part for name, part in fields.items()}
        return {place: x for place, x in found.items() if type(x) in (int, bool, str, np.bool_)}

    def generators(self) -> Generators:
        return Generators(x for x in self.objects.values() if issubclass(type(x), GENERATORS))

    def may_write(self) -> bool:
        return any(habits_in(code).may_write for code in self.codes) or any(map(_is_compiled, self.objects.values()))

    def functions(self) -> list[FunctionType]:
        return [x for x in self.objects.values() if type(x) is FunctionType]


class _NamedReach(_Reach):
    """It leaves out the methods that no code calls."""

    def variables(self) -> list[Any]:
        found = super().variables()
        return found if self.any_member else [(s, name) for s, name in found if name in self.names or name[:2] == "__"]


class SavedState:
    """Make one before a call of the rule, and `compare` it after.

    Attributes:
        generators: the random generators that the rule can get at, as they were before the call.
        before, after: what the rule can get at, on either side of the call. `changed` has the places that differ.
        saved: the numbers and arrays that the call has stored or written to, and that the pullback can get at.
        taken: the new arrays that it holds by itself instead, each with its fingerprint. One may be a lazy workspace.
        is_unsettled: whether it can get at an array that the calls so far have left alone, and the next may not.
        is_opaque: whether it can get at files, compiled code or a compiled object, whose state can't be seen.
        is_suspect: whether another call may change its answer, for either reason, or as the body remembers the point.
    """

    def __init__(self, rule: Rule, f: Function, inputs: Arguments) -> None:
        self._rule, self._f = rule, f
        given = [x for _, x in leaves(inputs) if type(x) in (np.ndarray, int, str, *_NUMBERS)]
        self.given, self._has_options = set(map(id, given)), not all(map(is_inexact, given))
        self.holders = [*filter(callable, inputs), *(x for x in search(inputs, ATOMS) if not is_array(x))]
        self.before = self._lasting()
        self._prints = {id(x): _print(x) for x in self.before.arrays() if can_change(x)}
        self.generators = self.before.generators()
        self._old_options = self.before.options()
        self.may_write = self.before.may_write()
        self.stored = set().union(*(habits_in(code).stored for code in self.before.codes))
        self.around = Surroundings(self.before, 0) if self.may_write or self.stored else None

    def _lasting(self) -> _Reach:
        formulas = [vars(self._rule).get(name) for name in ("implementation", "partials", "transpose")]
        return _Reach((self._f, *formulas, *self.holders), self.given, self._rule)

    def compare(self, pullback: object, point: Iterable[Value] = ()) -> None:
        """An frule reads state at once, but under vmap only after the last example. So all its code counts."""
        rule, before = self._rule, self.before.objects
        readers = [pullback, vars(rule).get("partials"), vars(rule).get("transpose")]
        self.changed = self.around.changed() if self.around else set()
        self._readers = readers if REVERSE in rule.directions else [vars(rule)["implementation"], *self.holders]
        reach, after = _Reach(self._readers, self.given, rule, self._f), self._lasting()
        read, self.after = reach.objects, after.objects
        shared = {key: x for key, x in read.items() if key in self.after}
        stored = {key: x for key, x in shared.items() if key not in before and _is_data(x)}
        holders = [x for x in shared.values() if not (_is_data(x) or isinstance(x, tuple))]  # one may be used again
        through = _Reach([*holders, *self._lasting_parts(read)], self.given, rule, self._f).objects if stored else {}
        self.saved: list[Value] = [x for key, x in stored.items() if key in through or _is_sealed(type(x))]
        old = shared.keys() & self._prints.keys()
        self.saved += [shared[key] for key in old if key in _taken or self._prints[key] != _print(shared[key])]
        taken = {key: x for key, x in stored.items() if type(x) is np.ndarray and key not in through and can_change(x)}
        self.taken = [(x, _print(x)) for key, x in taken.items() if key not in self.given]
        _taken.update((id(x), x) for x, _ in self.taken)
        self._saved_prints = list(map(_print, self.saved))
        hides = any(map(_is_compiled, read.values())) or any(_is_sealed(type(x)) for x in shared.values())
        self._options = self._options_read(after)
        hides = hides or not reach.complete or bool(reach.names & _OUTSIDE and self.named().names & _OUTSIDE)
        remembers = self._remembers(old - self.given, point)
        self.is_opaque = hides and REVERSE in rule.directions
        self.is_suspect = bool(self.saved or self._options) or remembers or self.is_opaque
        self.is_unsettled = not self.is_suspect and bool(self.taken or read.keys() & self._prints.keys())

    def _remembers(self, held: set[int], point: Iterable[Value]) -> bool:
        """Whether a `held` array is a copy of the point. A global that no code assigns is just the caller's own."""
        prints = [_print(x) for x in point if type(x) is np.ndarray] if held else []
        if not (copies := {key for key in held if self._prints[key] in prints}):
            return False
        code = (step for code in self.before.codes for step in dis.get_instructions(code))
        assigned = {step.argval for step in code if step.opname == "STORE_GLOBAL"}
        return bool(copies - {id(space.get(name)) for space, name in self.before.variables() if name not in assigned})

    def named(self) -> _Reach:
        return _NamedReach(self._readers, self.given, self._rule, self._f)

    def read_by_name(self) -> dict[int, Any]:
        """What the readers get at without the attributes that they never mention."""
        named = self.named()
        if not named.any_member:
            named = _Reach(self._readers, self.given, self._rule, self._f, named=named.names)
        return named.objects

    def reads_floats(self) -> bool:
        """Whether the readers name a saved value that may have a derivative."""
        floats = {id(x) for x in self.saved if not _is_exact(x)}
        return bool(floats and floats & self.read_by_name().keys())

    def _options_read(self, after: _Reach) -> dict[tuple[int, str], object]:
        """Those that the call has set, and that the pullback names. One that went up by 1 counts the calls."""
        old = self._old_options
        changed = {at: x for at, x in after.options().items() if x != old.get(at)}
        changed = {at: x for at, x in changed.items() if type(x) is not int or old.get(at) != x - 1}
        if not changed:
            return {}
        named = self.named()
        names = named.names.union(*(code.co_freevars + code.co_consts for code in named.codes))
        return {at: changed[at] for at in changed.keys() & named.options().keys() if at[1] in names}

    def _lasting_parts(self, read: dict[int, Any]) -> list[object]:
        """What `read` gets at through objects, variables and globals that were there before the call."""
        cells = {id(cell) for f in self.before.functions() for cell in f.__closure__ or ()}
        parts = [x for key, x in read.items() if key in self.before.objects and key not in self.given]
        for f in (x for x in read.values() if type(x) is FunctionType):
            variables = zip(f.__code__.co_freevars, f.__closure__ or ())
            parts += [_FUNCTIONS.fields(f).get(name) for name, cell in variables if id(cell) in cells]
            parts += map(f.__globals__.get, f.__code__.co_names)
        return parts

    def has_moved(self) -> bool:
        """After a call nearby: whether that has changed all the saved values that the pullback may read.

        One that is equal again, as a mask or a plan would be, leaves the pullback's answer alone and proves nothing.
        One that was left in place may be a constant that the first call made, if no option can have chosen it.
        """
        lasting = self._lasting()
        if self._options.items() & lasting.options().items():
            return False
        read, now = self.read_by_name(), lasting.objects
        new = {_print(x) for key, x in read.items() if key in now and key not in self.after and _is_data(x)}
        for x, old in zip(self.saved, self._saved_prints):
            is_exact = _is_exact(x)
            if old in new and (is_exact or id(x) not in now):
                return False
            if id(x) in now and id(x) in read and _print(x) == old:
                if is_exact and (self._has_options or id(x) in self._prints):
                    return False
                self.is_unsettled |= is_exact or id(x) in self._prints
        return True


def is_intact(taken: Iterable[tuple[Value, object]]) -> bool:
    return all(_print(x) == old for x, old in taken)


def can_write(*roots: object) -> bool:
    return _Reach(roots, set()).may_write()


def generators_of(*roots: object) -> Generators:
    return _Reach(roots, set()).generators()


def is_users(x: object) -> bool:
    cls = type(x)
    return cls is SimpleNamespace or (is_read(cls) and not issubclass(cls, (type, ModuleType)))


def _is_data(x: object) -> bool:
    cls = type(x)
    return (cls in ATOMS and cls is not type) or issubclass(cls, np.ndarray) or _is_sealed(cls)


def _is_exact(x: object) -> bool:
    return not (is_inexact(x) or _is_sealed(type(x)))


def _print(x: Any) -> Any:
    """What is equal for equal data. All the objects of a sealed class may be."""
    if issubclass(type(x), np.ndarray):
        return fingerprint(np.asarray(x))
    return type(x) if _is_sealed(type(x)) else repr(x)


@cached_by_class
def _is_sealed(cls: type) -> bool:
    """Whether instances keep numbers where Python can't see them, as a factorisation or a tensor does."""
    if issubclass(cls, (type, np.ndarray, np.generic)):
        return False
    compiled = (
        b for b in cls.__mro__ if type(vars(b).get("__new__")) is BuiltinFunctionType or not b.__flags__ & _HEAP_TYPE
    )
    packages = set(map(_package_of, compiled))
    is_function = any("__call__" in vars(base) and not is_read(base) for base in cls.__mro__)
    return issubclass(cls, (bytearray, array.array)) or (not is_function and not packages <= _OPEN)


def _package_of(cls: type) -> str:
    """A compiled class that doesn't name its module, as SciPy's `SuperLU` doesn't, claims to be built in."""
    is_nameless = cls.__module__ == "builtins" and cls.__name__[0].isupper() and cls.__name__ not in _BUILT_IN
    return "" if is_nameless else str(cls.__module__).partition(".")[0]


def _is_compiled(x: object) -> bool:
    cls = type(x)
    if cls.__name__ == "fortran" or any(base.__module__ == "_ctypes" for base in cls.__mro__):
        return True
    home = getattr(x, "__module__", None) if callable(x) else None
    module = x if issubclass(cls, ModuleType) else sys.modules.get(str(home or cls.__module__))
    fields = vars(module) if module is not None else {}
    is_extension = str(fields.get("__file__")).endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))
    return is_extension and fields["__name__"].partition(".")[0] not in _STATELESS
