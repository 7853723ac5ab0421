"""What rewritten code calls in place of Python's own operations. Each does as Python would, with adapted methods."""

from __future__ import annotations

import functools
import operator
import sys
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ...core.arrays import Wrapper, plain
from ...core.caching import cached_by_class
from ...core.primitive import Primitive
from ...core.spelling import BINARY
from ...core.trees import map_leaves
from ..creation import writable
from ..traced_array import TracedArray
from . import calls

_OPERATORS = {stem: python for stem, (python, _) in BINARY.items()}
_UPDATES = {stem: getattr(operator, f"i{stem}") for stem in BINARY if stem != "divmod"}
_OF_MEMORY = frozenset({"flags", "setflags", "base", "view", "strides", "data", "ctypes", "tobytes", "tofile"})


def callee(f: Any) -> Any:
    return calls.callee(f)


@cached_by_class
def _members(cls: type) -> frozenset[str]:
    """The names of the properties and special methods of a class whose code `adapt` follows."""
    if issubclass(cls, Wrapper) or not calls.follows(cls.__module__) or type(cls.__getattribute__) is FunctionType:
        return frozenset()
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    return frozenset(
        name
        for name, x in members.items()
        if type(x) is property or (isinstance(x, (FunctionType, Primitive)) and name.startswith("__"))
    )


def attribute(x: Any, name: str) -> Any:
    if name in _members(type(x)) and type(member := getattr(type(x), name, None)) is property and member.fget:
        try:
            return calls.callee(member.fget)(x)
        except AttributeError:
            if not hasattr(type(x), "__getattr__"):
                raise
    if name in _OF_MEMORY and isinstance(x, TracedArray):
        if name == "view":
            return functools.partial(_view, x)
        if name in ("flags", "setflags", "base"):  # of a view, so that no flag of the caller's array is changed
            return getattr(plain(x)[...], name)
        if x.held()[1] is None:  # it is traced only so that it can be written to
            return getattr(np.asarray(x), name)
    return getattr(x, name)


def _view(x: TracedArray, *args: Any, **kwargs: Any) -> Any:
    reinterprets = (args or kwargs) and x.held()[1] is None
    return (np.asarray(x) if reinterprets else x).view(*args, **kwargs)


def special(x: Any, name: str) -> Any:
    """The adapted special method of `x`, bound to it."""
    member = getattr(type(x), name, None) if name in _members(type(x)) else None
    return calls.callee(MethodType(member, x)) if isinstance(member, (FunctionType, Primitive)) else None


class _Operand:
    def __init__(self, x: Any) -> None:
        self.x = x

    def __getitem__(self, index: Any) -> Any:
        method = special(self.x, "__getitem__")
        return self.x[index] if method is None else method(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        method = special(self.x, "__setitem__")
        operator.setitem(self.x, index, value) if method is None else method(index, value)

    def __neg__(self) -> Any:
        method = special(self.x, "__neg__")
        return -self.x if method is None else method()


def operand(x: Any) -> Any:
    """What to index or negate in place of `x`."""
    return _Operand(x) if _members(type(x)) else x


def binary(stem: str, left: Any, right: Any) -> Any:
    if type(left) in calls.OPERANDS and type(right) in calls.OPERANDS:
        return _OPERATORS[stem](left, right)
    if _members(type(left)) or _members(type(right)):
        turns = [(left, f"__{stem}__", right), (right, f"__r{stem}__", left)]
        if type(left) is type(right):
            turns.pop()
        elif isinstance(right, type(left)) and _differ(type(left), type(right), f"__r{stem}__"):
            turns.reverse()
        if any(name in _members(type(x)) for x, name, _ in turns) and not isinstance(left, (np.generic, list, tuple)):
            for x, name, other in turns:
                method = special(x, name) or (getattr(x, name) if hasattr(type(x), name) else None)
                if method is not None and (result := method(other)) is not NotImplemented:
                    return result
    elif type(left) is str and stem == "mod":  # formatting
        right = map_leaves(lambda path, leaf: plain(leaf), right)
    return _OPERATORS[stem](left, right)


def _differ(base: type, derived: type, name: str) -> bool:
    return getattr(base, name, None) is not getattr(derived, name, None)


def in_place(stem: str, left: Any, right: Any) -> Any:
    name = f"__i{stem}__"
    method = special(left, name)
    if method is None and hasattr(type(left), name):
        return _UPDATES[stem](left, right)
    result = NotImplemented if method is None else method(right)
    return binary(stem, left, right) if result is NotImplemented else result


def claim(x: Any) -> Any:
    """A local variable is about to be written to. If nothing else can see its plain array, a traced one replaces it."""
    if type(x) is np.ndarray and sys.getrefcount(x) <= _ALONE and x.flags.writeable:
        base = x.base
        if x.flags.owndata or (type(base) is np.ndarray and base.flags.owndata and sys.getrefcount(base) <= _BASE):
            return writable(calls.current_trace(), x)
    return x


def _counts(x: Any) -> tuple[int, int]:
    base = x.base
    return sys.getrefcount(x), sys.getrefcount(base)


def _calibrate() -> tuple[int, int]:
    """The counts that `claim` sees for an array that one variable holds. They differ between Python's releases."""
    local = np.empty(1)[:]
    return _counts(local)


_ALONE, _BASE = _calibrate()
