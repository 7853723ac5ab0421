"""Adapting a function that has no source (typed at a prompt, or made by `exec`): the same code, with other globals."""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import is_array
from ..inputs import assigned_variables
from . import calls, hooks

_ATTRIBUTE_ACCESS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
_BOOKKEEPING = ("EXTENDED_ARG", "MAKE_CELL", "LOAD_CLOSURE")


class _Usage(NamedTuple):
    exposed: frozenset[str]
    """The variables that are used for more than their attributes."""
    compared: frozenset[str]
    """The names on the right of an `is`, which no stand-in would satisfy."""
    writes_globals: bool


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (x for x in dis.get_instructions(code) if x.opname not in _BOOKKEEPING)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


@functools.lru_cache(maxsize=1024)
def _usage(code: CodeType) -> _Usage:
    steps, compared = list(_instructions(code)), set()
    exposed: set[str] = set()
    for step, following in itertools.pairwise(steps):
        if any(kind in step.opname for kind in ("FAST", "DEREF", "GLOBAL")):
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            exposed.update(names[:-1] if following.opname in _ATTRIBUTE_ACCESS else names)
        if following.opname == "IS_OP" and isinstance(step.argval, str):
            compared.add(step.argval)
    if "__class__" in code.co_freevars:  # super() reads the first argument
        exposed.update(code.co_varnames[:1])
    writes = any(step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for step in steps)
    return _Usage(frozenset(exposed), frozenset(compared), writes)


class _Through:
    """Stands for a module, a callable or an object, and adapts what is reached through it."""

    __slots__ = ("_target", "_usage")

    def __init__(self, target: Any, usage: _Usage) -> None:
        object.__setattr__(self, "_target", target)
        object.__setattr__(self, "_usage", usage)

    def __getattribute__(self, name: str) -> Any:
        target = _bare(self)
        if name == "dtype" and isinstance(target, type) and issubclass(target, (float, complex, np.generic)):
            return np.dtype(target)  # NumPy takes any object with this attribute for a dtype
        return _rebound(name, hooks.attribute(target, name), object.__getattribute__(self, "_usage"), True)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_bare(self), name, _bare(value))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return calls.callee(_bare(self))(*map(_bare, args), **{key: _bare(x) for key, x in kwargs.items()})

    def __getitem__(self, index: Any) -> Any:
        return hooks.operand(_bare(self))[index]

    def __eq__(self, other: object) -> Any:
        return _bare(self) == _bare(other)

    def __hash__(self) -> int:
        return hash(_bare(self))

    def __or__(self, other: Any) -> Any:
        return _bare(self) | _bare(other)

    def __ror__(self, other: Any) -> Any:
        return _bare(other) | _bare(self)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, _bare(self))

    def __repr__(self) -> str:
        return repr(_bare(self))


def _bare(x: Any) -> Any:
    if type(x) is _Through:
        return object.__getattribute__(x, "_target")
    return tuple(map(_bare, x)) if type(x) is tuple and _Through in map(type, x) else x


def _rebound(name: str, value: Any, usage: _Usage, exposed: bool) -> Any:
    """What the code is to see for `value`. An object is replaced only where no more than its attributes are used."""
    if name in usage.compared or type(value) is _Through or is_array(value):
        return value
    if isinstance(value, type):
        plain_class = type(value) is type and not issubclass(value, BaseException)
        replace = plain_class and (calls.callee(value) is not value or not exposed)
    elif isinstance(value, (ModuleType, type(np.r_), type(np.c_))):
        replace = True
    elif not exposed:
        replace = calls.follows(type(value).__module__)
    else:
        routine = isinstance(value, calls.ROUTINES) or type(value).__module__.startswith("scipy")
        replace = routine and callable(value) and calls.callee(value) is not value
    return _Through(value, usage) if replace else value


class _Globals(dict[str, Any]):
    """Reads the module's variables as they are at the time."""

    def __init__(self, real: dict[str, Any], usage: _Usage) -> None:
        def load(*args: Any, **kwargs: Any) -> Any:
            return _Through(__import__(*args, **kwargs), usage)

        super().__init__({name: real[name] for name in ("__name__", "__package__", "__spec__") if name in real})
        self["__builtins__"] = {**vars(builtins), "__import__": load}
        self.real, self.usage = real, usage

    def __missing__(self, name: str) -> Any:
        value = self.real[name] if name in self.real else vars(builtins)[name]
        return _rebound(name, value, self.usage, name in self.usage.exposed)


def rebound(f: FunctionType) -> Callable[..., Any]:
    code, usage = f.__code__, _usage(f.__code__)
    if usage.writes_globals or isinstance(f.__globals__, _Globals):
        return f

    def seen(name: str, value: Any) -> Any:
        exposed = name in usage.exposed
        return value if exposed and isinstance(value, type) else _rebound(name, value, usage, exposed)

    def cell_for(name: str, cell: CellType) -> CellType:
        if cell == CellType() or name == "__class__" or name in assigned_variables(code):
            return cell
        new = seen(name, cell.cell_contents)
        return cell if new is cell.cell_contents else CellType(new)

    closure = tuple(map(cell_for, code.co_freevars, f.__closure__ or ()))
    copy = calls.with_code(f, code, _Globals(f.__globals__, usage), closure)
    names = code.co_varnames[: code.co_argcount]

    def call(*args: Any, **kwargs: Any) -> Any:
        return _bare(copy(*map(seen, names, args), *args[len(names) :], **kwargs))

    return call
