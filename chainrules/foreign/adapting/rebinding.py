"""Adapting a function that has no source (typed at a prompt, or made by `exec`): the same code, with other globals."""

from __future__ import annotations

import builtins
import dis
import functools
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import LeftNumPyError, user_line
from ...core.values.aliases import Function, Value
from ...core.values.arrays import is_array
from ...core.values.variables import assigned_variables
from . import context, hooks
from .unfollowed import follows

_ATTRIBUTE_ACCESS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
_BOOKKEEPING = ("EXTENDED_ARG", "MAKE_CELL", "LOAD_CLOSURE")


class _Usage(NamedTuple):
    """How a function uses its names, which decides whether a proxy may take their place."""

    exposed: frozenset[str]
    """The variables that are used for more than their attributes."""
    compared: frozenset[str]
    """The names on either side of an `is`, which no proxy would satisfy."""
    matched: frozenset[str]
    """The names of the classes in `case` patterns."""
    writes_globals: bool


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (x for x in dis.get_instructions(code) if x.opname not in _BOOKKEEPING)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _names(step: dis.Instruction) -> tuple[str, ...]:
    """The variables or attributes that an instruction names. From Python 3.13 on, there may be two."""
    if not any(kind in step.opname for kind in ("FAST", "DEREF", "GLOBAL", "ATTR")):
        return ()
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _operand_names(steps: list[dis.Instruction], at: int) -> tuple[str, ...]:
    """The last name in each operand of the binary operator `steps[at]`."""
    start, depth = at, 0
    while depth < 1 and start > 1:
        start -= 1
        depth += dis.stack_effect(steps[start].opcode, steps[start].arg)
    left = _names(steps[start])[:1] if depth > 1 else _names(steps[start - 1])[-1:]
    return *left, *_names(steps[at - 1])[-1:]


@functools.lru_cache(maxsize=1024)
def _usage(code: CodeType) -> _Usage:
    steps = list(_instructions(code))
    exposed: set[str] = set()
    compared: set[str] = set()
    matched: set[str] = set()
    for at in range(1, len(steps)):
        previous, operation = steps[at - 1], steps[at].opname
        if "ATTR" not in previous.opname:
            exposed.update(_names(previous)[: -1 if operation in _ATTRIBUTE_ACCESS else None])
        if operation == "IS_OP" and previous.opname != "LOAD_CONST":
            compared.update(_operand_names(steps, at))
        if operation == "MATCH_CLASS":  # the class is loaded, and then the names of the pattern's keywords
            matched.update(_names(steps[at - 2])[-1:])
    if "__class__" in code.co_freevars:  # super() reads the first argument
        exposed.update(code.co_varnames[:1])
    writes = any(step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for step in steps)
    return _Usage(frozenset(exposed), frozenset(compared), frozenset(matched), writes)


class _Proxy:
    """Stands for a module, a callable or an object, and adapts the attributes and calls that go through it."""

    __slots__ = ("_target", "_usage")

    def __init__(self, target: Any, usage: _Usage) -> None:
        object.__setattr__(self, "_target", target)
        object.__setattr__(self, "_usage", usage)

    def __getattribute__(self, name: str) -> Any:
        target = _unwrapped(self)
        if name == "dtype" and isinstance(target, type) and issubclass(target, (float, complex, np.generic)):
            return np.dtype(target)  # NumPy takes any object with this attribute for a dtype
        return _proxy_for(name, hooks.attribute(target, name), object.__getattribute__(self, "_usage"), True)

    def __setattr__(self, name: str, value: Value) -> None:
        setattr(_unwrapped(self), name, _unwrapped(value))

    def __call__(self, /, *args: Value, **kwargs: Value) -> Any:
        return context.callee(_unwrapped(self))(
            *map(_unwrapped, args), **{key: _unwrapped(x) for key, x in kwargs.items()}
        )

    def __getitem__(self, index: Any) -> Any:
        return hooks.operand(_unwrapped(self))[index]

    def __eq__(self, other: object) -> Any:
        return _unwrapped(self) == _unwrapped(other)

    def __hash__(self) -> int:
        return hash(_unwrapped(self))

    def __or__(self, other: Value) -> Any:
        return _unwrapped(self) | _unwrapped(other)

    def __ror__(self, other: Value) -> Any:
        return _unwrapped(other) | _unwrapped(self)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, _unwrapped(self))

    def __repr__(self) -> str:
        return repr(_unwrapped(self))


def _unwrapped(x: Value) -> Any:
    if type(x) is _Proxy:
        return object.__getattribute__(x, "_target")
    return tuple(map(_unwrapped, x)) if type(x) is tuple and _Proxy in map(type, x) else x


def _proxy_for(name: str, value: Value, usage: _Usage, exposed: bool) -> Any:
    """What the code is to see for `value`. An object is replaced only where no more than its attributes are used."""
    if name in usage.matched and isinstance(value, type) and issubclass(value, hooks.NUMERIC):
        raise LeftNumPyError(
            f"a traced value would not match `case {name}()` at {user_line()}, since the function's source can't be "
            "found.\nPut the code in a file, or use isinstance."
        )
    if name in usage.compared or name in usage.matched or type(value) is _Proxy or is_array(value):
        return value
    if isinstance(value, type):
        plain_class = type(value) is type and not issubclass(value, BaseException)
        replace = plain_class and (context.callee(value) is not value or not exposed)
    elif isinstance(value, (ModuleType, type(np.r_), type(np.c_))):
        replace = True
    elif not exposed:
        replace = follows(type(value).__module__)
    else:
        routine = isinstance(value, context.ROUTINES) or str(type(value).__module__).partition(".")[0] == "scipy"
        replace = routine and callable(value) and (value is issubclass or context.callee(value) is not value)
    return _Proxy(value, usage) if replace else value


class _Globals(dict[str, Any]):
    """The globals of a rebound function. Each read gives the module's current value, or a proxy for it."""

    def __init__(self, real: dict[str, Any], usage: _Usage) -> None:
        def load(*args: Value, **kwargs: Value) -> Any:
            return _Proxy(__import__(*args, **kwargs), usage)

        super().__init__({name: real[name] for name in ("__name__", "__package__", "__spec__") if name in real})
        self["__builtins__"] = {**vars(builtins), "__import__": load}
        self.real, self.usage = real, usage

    def __missing__(self, name: str) -> Any:
        value = self.real[name] if name in self.real else vars(builtins)[name]
        return _proxy_for(name, value, self.usage, name in self.usage.exposed)


def rebound(f: FunctionType) -> Function:
    """A copy of `f` that sees proxies for its globals, captured variables and arguments."""
    code, usage = f.__code__, _usage(f.__code__)
    if usage.writes_globals or isinstance(f.__globals__, _Globals):  # a copy would lose the writes, or is not needed
        return f

    def seen(name: str, value: Value) -> Any:
        exposed = name in usage.exposed
        return value if exposed and isinstance(value, type) else _proxy_for(name, value, usage, exposed)

    def cell_for(name: str, cell: CellType) -> CellType:
        if cell == CellType() or name == "__class__" or name in assigned_variables(code):
            return cell
        new = seen(name, cell.cell_contents)
        return cell if new is cell.cell_contents else CellType(new)

    closure = tuple(map(cell_for, code.co_freevars, f.__closure__ or ()))
    copy = context.with_code(f, code, _Globals(f.__globals__, usage), closure)
    names = code.co_varnames[: code.co_argcount]

    def call(*args: Value, **kwargs: Value) -> Value:
        return _unwrapped(copy(*map(seen, names, args), *args[len(names) :], **kwargs))

    return call
