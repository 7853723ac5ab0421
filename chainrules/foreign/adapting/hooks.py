"""What rewritten code calls in place of Python's own operations. Each does as Python would, with adapted methods."""

from __future__ import annotations

import functools
import operator
import sys
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ...core.dispatch.primitive import Primitive
from ...core.values.aliases import Value
from ...core.values.arrays import TracerBase, example_of
from ...core.values.caching import cached_by_class
from ...core.values.spelling import BINARY
from ...tracing.leaving import is_labelled
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from ...tracing.traced_scalar import TracedScalar
from ..creation import holds_tracer, is_constant_array, undifferentiated, writable
from . import context
from .unfollowed import follows

_OPERATORS = {stem: python for stem, (python, _) in BINARY.items()}
_UPDATES = {stem: getattr(operator, f"i{stem}") for stem in BINARY if stem != "divmod"}
_COMMON_OPERANDS = frozenset({float, int, np.float64, np.ndarray, TracedScalar, TracedArray})
NUMERIC = (float, complex, np.ndarray, np.generic)
"""The classes that a tracer may stand for."""
_MEMORY_ATTRIBUTES = frozenset({"view", "strides", "data", "ctypes", "tobytes", "tofile"})


callee = context.callee


@cached_by_class
def _hooked_members(cls: type) -> frozenset[str]:
    """The names of the properties and special methods of a class whose code `adapt` follows."""
    if issubclass(cls, TracerBase) or not follows(cls.__module__) or type(cls.__getattribute__) is FunctionType:
        return frozenset()
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    return frozenset(
        name
        for name, x in members.items()
        if type(x) in (property, functools.cached_property)
        or (isinstance(x, (FunctionType, Primitive)) and name.startswith("__"))
    )


def attribute(x: Any, name: str) -> Any:
    """`x.name`."""
    if isinstance(x, Traced):
        return _tracer_attribute(x, name)
    member = getattr(type(x), name, None) if name in _hooked_members(type(x)) else None
    if type(member) is property and member.fget:
        try:
            return context.callee(member.fget)(x)
        except AttributeError:
            if not hasattr(type(x), "__getattr__"):
                raise
    elif type(member) is functools.cached_property and name not in vars(x) and holds_tracer(vars(x)):
        x.__dict__[name] = context.callee(member.func)(x)
    return getattr(x, name)


def _tracer_attribute(x: Traced, name: str) -> Any:
    """Code that asks what kind of value it has must get the plain value's answers."""
    value = example_of(x)
    if name == "__class__" or (type(value) in (float, complex) and not hasattr(value, name)):
        return getattr(value, name)
    if name in _MEMORY_ATTRIBUTES and isinstance(x, TracedArray):
        if name == "view":
            return functools.partial(_view, x)
        if is_constant_array(x):
            return getattr(np.asarray(x), name)
    return getattr(x, name)


def _view(x: TracedArray, *args: Value, **kwargs: Value) -> Any:
    reinterprets = (args or kwargs) and is_constant_array(x)
    return (np.asarray(x) if reinterprets else x).view(*args, **kwargs)


def special(x: Value, name: str) -> Any:
    """The adapted special method of `x`, bound to it; None if it has none that `adapt` follows."""
    member = getattr(type(x), name, None) if name in _hooked_members(type(x)) else None
    return context.callee(MethodType(member, x)) if isinstance(member, (FunctionType, Primitive)) else None


class _Operand:
    def __init__(self, x: Value) -> None:
        self.x = x

    def __getitem__(self, index: Any) -> Any:
        method = special(self.x, "__getitem__")
        return self.x[index] if method is None else method(index)

    def __setitem__(self, index: Any, value: Value) -> None:
        method = special(self.x, "__setitem__")
        operator.setitem(self.x, index, value) if method is None else method(index, value)

    def __neg__(self) -> Any:
        method = special(self.x, "__neg__")
        return -self.x if method is None else method()


def operand(x: Value) -> Any:
    """What to index or negate in place of `x`."""
    return _Operand(x) if _hooked_members(type(x)) else x


def binary(stem: str, left: Value, right: Value) -> Value:
    """`left + right`, if `stem` is "add". The two sides' methods are tried in Python's order."""
    if type(left) in _COMMON_OPERANDS and type(right) in _COMMON_OPERANDS:
        return _OPERATORS[stem](left, right)
    if _hooked_members(type(left)) or _hooked_members(type(right)):
        turns = [(left, f"__{stem}__", right), (right, f"__r{stem}__", left)]
        if type(left) is type(right):
            turns.pop()
        elif isinstance(right, type(left)) and _differ(type(left), type(right), f"__r{stem}__"):
            turns.reverse()
        if any(name in _hooked_members(type(x)) for x, name, _ in turns) and not isinstance(
            left, (np.generic, list, tuple)
        ):
            for x, name, other in turns:
                method = special(x, name) or (getattr(x, name) if hasattr(type(x), name) else None)
                if method is not None and (result := method(other)) is not NotImplemented:
                    return result
    elif stem == "matmul" and isinstance(right, Traced) and is_labelled(left):  # pandas would make an object array
        return right.__rmatmul__(left)  # type: ignore[attr-defined]
    elif type(left) is str and stem == "mod":  # formatting
        right = undifferentiated(right)
    return _OPERATORS[stem](left, right)


def _differ(base: type, derived: type, name: str) -> bool:
    return getattr(base, name, None) is not getattr(derived, name, None)


def in_place(stem: str, left: Value, right: Value) -> Any:
    """What `left += right` assigns to `left`, if `stem` is "add"."""
    name = f"__i{stem}__"
    method = special(left, name)
    if method is None and hasattr(type(left), name):
        return _UPDATES[stem](left, right)
    result = NotImplemented if method is None else method(right)
    return binary(stem, left, right) if result is NotImplemented else result


@cached_by_class
def _pattern_for(cls: type) -> type:
    meta = type("Pattern", (type,), {"__instancecheck__": lambda _, x: isinstance(example_of(x), cls)})
    return meta(cls.__name__, (float,) if issubclass(cls, float) else (), {})  # `case float(v)` binds the subject


def pattern(cls: Any) -> Any:
    """What to match against in `case cls():`, so that a tracer matches as its value does."""
    return _pattern_for(cls) if isinstance(cls, type) and issubclass(cls, NUMERIC) else cls


def own(x: Value) -> Value:
    """From Python 3.14 on, a parameter may borrow the caller's reference. Assigning this to it makes it count."""
    return x


def claim(box: list[Value]) -> Any:
    """A local variable is about to be written to. If nothing else can see its plain array, a traced one replaces it.

    The value comes in a list, whose reference counts however Python loaded the variable.
    """
    if type(box[0]) is not np.ndarray:
        return box[0]
    count, base_count = _counts(box)
    x = box[0]
    sole = x.flags.owndata or (type(x.base) is np.ndarray and x.base.flags.owndata and base_count <= _SOLE_BASE_COUNT)
    return writable(context.current_trace(), x) if sole and count <= _SOLE_COUNT and x.flags.writeable else x


def _counts(box: list[Value]) -> tuple[int, int]:
    return sys.getrefcount(box[0]), sys.getrefcount(box[0].base)


def _calibrate() -> tuple[int, int]:
    """The reference counts that `claim` sees for an array that one variable holds."""
    local = np.empty(1)[:]
    return _counts([local])


_SOLE_COUNT, _SOLE_BASE_COUNT = _calibrate()
