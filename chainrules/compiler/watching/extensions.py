"""Compiled functions whose state can't be watched, and whose random draws can't be seen."""

from __future__ import annotations

import ctypes
from types import FunctionType, MethodType, ModuleType

import numpy as np

from .bytecode import reads_of
from .libraries import hides_state, is_library


def may_hide_state(x: object) -> bool:
    """Whether `x` is such a function, or a shared library of them. Those of the known libraries are checked by name."""
    cls = type(x)
    if issubclass(cls, (ctypes.CDLL, ctypes._CFuncPtr)):  # type: ignore[attr-defined]
        return True
    if not callable(x) or cls in (FunctionType, MethodType, np.ufunc) or issubclass(cls, type):
        return False
    if str(cls.__module__).startswith("numba."):
        return _numba_draws(x)
    if not hides_state(cls) or cls.__module__ == "functools":
        return False
    owner = getattr(x, "__self__", None)
    home = (
        getattr(x, "__module__", None) or getattr(x, "__objclass__", cls if owner is None else type(owner)).__module__
    )
    return not is_library(home) or home == "_cffi_backend"


def _numba_draws(jitted: object) -> bool:
    """Numba fixes a function's variables when it compiles it, so only its generator, or foreign code, can vary."""
    pending, seen = [getattr(jitted, "py_func", None)], set()
    while pending:
        x = pending.pop()
        if str(type(x).__module__).startswith("numba."):
            x = getattr(x, "py_func", None)
        if id(x) in seen:
            continue
        seen.add(id(x))
        origin = x.__name__ if isinstance(x, ModuleType) else type(getattr(x, "__self__", None)).__module__
        if "random" in origin or may_hide_state(x):
            return True
        if type(x) is FunctionType and not is_library(x.__module__):
            reads = reads_of(x.__code__)
            names = {*reads.variables, *reads.attributes}
            if "objmode" in names:
                return True
            values = [*map(x.__globals__.get, names), *(cell.cell_contents for cell in x.__closure__ or ())]
            modules = [value for value in values if isinstance(value, ModuleType)]
            pending += values + [vars(module).get(name) for module in modules for name in names]
            pending += [np.random] if "random" in names else []
    return False
