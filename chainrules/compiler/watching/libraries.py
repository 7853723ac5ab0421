"""Which types and packages are assumed not to change, and which library functions are assumed to be pure."""

from __future__ import annotations

import collections
import ctypes
import decimal
import enum
import fractions
import functools
import io
import logging
import operator
import os
import pathlib
import re
import sys
import sysconfig
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.dispatch.interception import ATOMS
from ...core.hooks import known_packages
from ...core.values.caching import cached_by_class
from ...core.zeros import Symbolic

_IMMUTABLE = (
    *(np.number, np.bool_, np.str_, np.dtype, np.finfo, np.iinfo, enum.Enum, Symbolic, type(NotImplemented)),
    *(decimal.Decimal, fractions.Fraction, re.Pattern, pathlib.PurePath, types.CodeType, types.GenericAlias),
)
# These may change, but their state is no input to a computation unless code asks for it.
_INERT = (
    *(logging.Logger, type(threading.Lock()), type(threading.RLock()), threading.Barrier, threading.Event),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, np.errstate),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType, ctypes.CDLL),
    type(vars(collections.namedtuple("Any", "field"))["field"]),
)
QUESTIONS: dict[type, tuple[set[str], Callable[[Any], object]]] = {
    threading.Event: ({"is_set"}, threading.Event.is_set),
    threading.Barrier: ({"broken", "n_waiting"}, operator.attrgetter("broken", "n_waiting")),
    type(threading.Lock()): ({"locked"}, operator.methodcaller("locked")),
    logging.Logger: (
        {"isEnabledFor", "getEffectiveLevel", "level", "disabled"},
        lambda log: (log.level, log.getEffectiveLevel(), log.disabled, log.manager.disable),
    ),
}
"""For an inert class: the names by which code asks for an instance's state, and what gives that state."""
_LIBRARIES = {"numpy", "scipy", "numba", "pandas", *known_packages()}
_LIBRARIES |= {"matplotlib", "sympy", "mpmath", "attr", "pytest", "_pytest", "hypothesis", *sys.stdlib_module_names}

# Packages whose functions read no clock, file or source of entropy, apart from those with the names below.
_PURE = {"numpy", "scipy", "chainrules", "builtins", "math", "cmath", "operator", "_operator", "functools"}
_PURE |= {"enum", "re", "fractions", "decimal"}
_PURE |= {"itertools", "collections", "dataclasses", "typing", "abc", "copy", "numbers", "contextlib", "types"}
_IMPURE_NAMES = re.compile(r"random|^open$|^input$|^load|^genfromtxt$|^fromfile$|^memmap$|^io$|^stats$|^datetime64$")


def is_immutable(x: object) -> bool:
    cls = type(x)
    return cls in ATOMS or cls is object or issubclass(cls, _IMMUTABLE)


def decimal_settings() -> object:
    """They decide what arithmetic on Decimals gives."""
    context = decimal.getcontext()
    return context.prec, context.rounding, context.Emin, context.Emax, dict(context.traps)


def is_inert(x: object) -> bool:
    return issubclass(type(x), _INERT) or (issubclass(type(x), io.TextIOBase) and x in (sys.stdout, sys.stderr))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(folder + os.sep for folder in folders)


def is_library(module: object) -> bool:
    """Whether the module of this name is one whose own variables are taken not to change."""
    package = module.partition(".")[0] if isinstance(module, str) else ""
    if package == "chainrules" or package in sys.builtin_module_names:
        return True
    if package not in _LIBRARIES:
        return False
    file = getattr(sys.modules.get(package), "__file__", None)  # a user's module may be called `model` or `signal`
    return package not in sys.stdlib_module_names or file is None or file.startswith(_library_folders())


def is_pure(module: object, name: object) -> bool:
    """Whether this function or module of a library is sure to read no clock, file or source of entropy."""
    parts = [*str(module).split("."), str(name)]
    return parts[0] in _PURE and not any(map(_IMPURE_NAMES.search, parts))


@cached_by_class
def hides_state(cls: type) -> bool:
    """Whether instances hold more than their attributes, as those of most classes written in C do."""
    plain = (object, types.SimpleNamespace, list, tuple, dict, set, frozenset, float, int, str, complex)
    return any(
        base not in plain
        and base.__module__ != "collections"
        and (isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) or base.__module__ == "builtins")
        for base in cls.__mro__
    )
