"""What a rule's call leaves in objects that outlast it, and whether its pullback can get at that."""

from __future__ import annotations

import importlib.machinery
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.rule import REVERSE, Rule
from ..core.values.aliases import Arguments, Function, Value
from ..core.values.structs import struct_of
from ..core.values.trees import leaves, search
from ..tracing.constants import fingerprint
from ..tracing.reach import Reach

_FLOATS = {float, complex, np.float64, np.float32, np.complex128, np.complex64}
_STATELESS = {"numpy", "scipy", "pandas", "numba", "torch", "jax", "jaxlib", *sys.stdlib_module_names}
_FUNCTIONS: Any = struct_of(FunctionType)


class _Reach(Reach):
    """A `Reach` that also finds floats and the `given` objects, and doesn't go through the `skipped` ones."""

    def __init__(self, roots: Iterable[object], given: set[int], *skipped: object) -> None:
        self._given, self._skipped = given, set(map(id, skipped))
        super().__init__(roots, everything=True)
        self.objects |= {id(x.base): x.base for x in self.arrays() if x.base is not None}

    def _is_new(self, x: object) -> bool:
        if type(x) in _FLOATS or id(x) in self._given:
            return id(x) not in self.objects
        return super()._is_new(x) and id(x) not in self._skipped

    def _parts(self, x: Any) -> Iterable[object]:
        if type(x) in ATOMS and type(x) is not type:
            return ()
        return x if type(x) in (list, tuple) and len(x) < 100 else super()._parts(x)

    def arrays(self) -> list[Any]:
        return [x for x in self.objects.values() if type(x) is np.ndarray and x.flags.writeable]

    def functions(self) -> list[FunctionType]:
        return [x for x in self.objects.values() if type(x) is FunctionType]


class SavedState:
    """Make one before a call of the rule, and `compare` it after.

    Attributes:
        saved: the numbers and arrays that the call has stored or written to, and that the pullback can get at.
        holds_array: whether it can get at an array that was there before.
        is_opaque: whether it calls compiled code, which may keep state of its own, as a static workspace or a plan.
    """

    def __init__(self, rule: Rule, f: Function, inputs: Arguments) -> None:
        self._rule, self._f = rule, f
        self._given = {id(x) for _, x in leaves(inputs) if type(x) in (np.ndarray, int, str, *_FLOATS)}
        self._holders = [*filter(callable, inputs), *(x for x in search(inputs, ATOMS) if type(x) is not np.ndarray)]
        self._before = self._lasting()
        self._prints = {id(x): fingerprint(x) for x in self._before.arrays()}

    def _lasting(self) -> _Reach:
        formulas = [vars(self._rule).get(name) for name in ("implementation", "partials", "transpose")]
        return _Reach((self._f, *formulas, *self._holders), self._given, self._rule)

    def compare(self, pullback: Function | None) -> None:
        """An frule reads state at once, but under vmap only after the last example. So all its code counts."""
        rule, before = self._rule, self._before.objects
        readers = [pullback, vars(rule).get("partials"), vars(rule).get("transpose")]
        readers = readers if REVERSE in rule.directions else [vars(rule)["implementation"], *self._holders]
        read, after = _Reach(readers, self._given, rule, self._f), self._lasting()
        stored = [x for key, x in after.objects.items() if type(x) in ATOMS and key not in before]
        written = [x for x in after.arrays() if self._prints.get(id(x)) != fingerprint(x)]
        self.saved: list[Value] = [x for x in (*stored, *written) if id(x) in read.objects and type(x) is not type]
        if not self._given.isdisjoint(map(id, self.saved)):  # a pullback may also hold an argument by itself
            shared = _Reach(self._lasting_parts(read), self._given, rule, self._f).objects
            self.saved = [x for x in self.saved if id(x) in shared or id(x) not in self._given]
        self.holds_array = not read.objects.keys().isdisjoint(self._prints)
        self.is_opaque = REVERSE in rule.directions and any(map(_is_compiled, read.objects.values()))

    def _lasting_parts(self, read: _Reach) -> list[object]:
        """What `read` gets at through objects, variables and globals that were there before the call."""
        cells = {id(cell) for f in self._before.functions() for cell in f.__closure__ or ()}
        parts = [x for key, x in read.objects.items() if key in self._before.objects and key not in self._given]
        for f in read.functions():
            variables = zip(f.__code__.co_freevars, f.__closure__ or ())
            parts += [_FUNCTIONS.fields(f).get(name) for name, cell in variables if id(cell) in cells]
            parts += map(f.__globals__.get, f.__code__.co_names)
        return parts


def _is_compiled(x: object) -> bool:
    cls = type(x)
    if cls.__name__ == "fortran" or any(base.__module__ == "_ctypes" for base in cls.__mro__):
        return True
    home = getattr(x, "__module__", None) if callable(x) else None
    module = x if issubclass(cls, ModuleType) else sys.modules.get(str(home or cls.__module__))
    fields = vars(module) if module is not None else {}
    is_extension = str(fields.get("__file__")).endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))
    return is_extension and fields["__name__"].partition(".")[0] not in _STATELESS
