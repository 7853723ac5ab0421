"""Calls that the compiler knows nothing about. A replay makes them again, and checks the shapes of what they return."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import NamedTuple

import numpy as np

from ...core.dispatch.interception import ATOMS
from ...core.values.aliases import Arguments, Array, Function, Keywords, NDArray, Value
from ...core.values.arrays import PYTHON_DTYPES
from ...core.values.structs import Fields, Struct, struct_of
from ...core.values.trees import Path, fold
from ...core.values.variables import assigned_variables
from ...core.zeros import Symbolic
from ...tracing.templates import Slot, insert
from ..errors import Mismatch
from ..graph import Node, same_bits
from .values import Recorded


def is_numeric(x: Value) -> bool:
    """Whether this is a plain number or array, of the sort that a node can stand for."""
    cls = type(x)
    return cls in PYTHON_DTYPES or ((cls is np.ndarray or issubclass(cls, np.generic)) and x.dtype.kind in "fciub")


class Template:
    """A copy of the arguments of a call, with a `Slot` for each array and each recorded number.

    The containers whose ids are in `shared` are not copied. If `joined`, an array that is there twice has one slot.
    """

    def __init__(
        self, args: Arguments, kwargs: Keywords, shared: frozenset[int] = frozenset(), joined: bool = False
    ) -> None:
        self.operands: list[Array] = []
        self.others: list[object] = []
        """The leaves that could be neither copied nor replaced."""
        self.functions: list[FunctionType] = []
        self._shared, self._slots = shared, dict[int, Slot]() if joined else None
        self.args = tuple([self._outline(x, ()) for x in args])
        self.kwargs = {name: self._outline(x, ()) for name, x in kwargs.items()}
        self._places = [(i, int(x)) for i, x in enumerate(self.args) if type(x) is Slot]
        self._flat = not joined and len(self._places) == len(self.operands)

    def _outline(self, x: Value, ancestors: tuple[int, ...]) -> Value:
        cls = type(x)
        if cls in ATOMS or id(x) in ancestors or id(x) in self._shared:
            return x
        if issubclass(cls, Recorded) or (cls is np.ndarray and is_numeric(x)):
            if self._slots is not None and self._slots.setdefault(id(x), Slot(len(self.operands))) < len(self.operands):
                return self._slots[id(x)]
            self.operands.append(x)
            return Slot(len(self.operands) - 1)
        struct = struct_of(cls)
        if struct is None:
            self.others.append(x)
            return x
        rebound = assigned_variables(x.__code__) if cls is FunctionType else ()
        inner = (*ancestors, id(x))
        fields = {key: self._outline(part, inner) for key, part in struct.fields(x).items() if key not in rebound}
        copy = struct.replace(x, fields) if fields or cls is not FunctionType else x
        if cls is FunctionType:
            self.functions.append(copy)
        return copy

    def filled(self, values: Sequence[Array]) -> tuple[Sequence[Value], Keywords]:
        """The arguments, with these values for the operands."""
        if self._flat:
            args = list(self.args)
            for place, number in self._places:
                args[place] = values[number]
            return args, self.kwargs
        return insert((self.args, self.kwargs), values)

    def call(self, f: Function, values: Sequence[Array]) -> Value:
        args, kwargs = self.filled(values)
        return f(*args, **kwargs)


def take_apart(y: Value) -> tuple[list[object], list[Value]]:
    """The form of a struct (its classes, keys and the code of its functions), and its leaves."""
    form: list[object] = []
    found: list[Value] = []

    def join(path: Path, x: Value, struct: Struct, fields: Fields, parts: Fields) -> None:
        form.append((x.__code__ if type(x) is FunctionType else type(x), *fields))

    fold(y, lambda path, leaf: found.append(leaf), join, lambda path, x, ancestors: None)
    return form, found


class Passing(NamedTuple):
    """How to pass an operand to code that may write to it. It is always in C order, as for every author's code."""

    always_copy: bool
    checked: bool
    """Whether a replay must fail if the call has written to it."""


def _passed(x: Array, passing: Passing) -> Array:
    return x.copy("C") if type(x) is np.ndarray and (passing.always_copy or not x.flags.c_contiguous) else x


class Call(NamedTuple):
    """A call to make again. `run` gives the number or array that `f` returns, or the list of a struct's leaves."""

    f: Function
    template: Template
    form: list[object]
    """Of the result, from `take_apart`."""
    expected: list[Value]
    """For each leaf of the result, a node that describes it; or the leaf itself, if it isn't numeric."""
    passing: tuple[Passing, ...]
    """If `f` is not trusted with shared memory, how it must get each operand. Its results are then copied too."""

    name: str

    def run(self, *values: Array) -> Value:
        given = tuple(map(_passed, values, self.passing)) if self.passing else values
        y = self.template.call(self.f, given)
        if self.passing and any(how.checked and not same_bits(a, b) for a, b, how in zip(given, values, self.passing)):
            raise Mismatch
        if not self.form:
            return self._checked(y, self.expected[0], given)
        form, found = take_apart(y)
        if form != self.form:
            raise Mismatch
        return [self._checked(leaf, like, given) for leaf, like in zip(found, self.expected)]

    def _checked(self, y: Value, like: Value, values: Sequence[Array]) -> Value:
        if type(like) is not Node:
            if type(y) is not type(like) or not (isinstance(y, Symbolic) or y == like):
                raise Mismatch
        elif not like.describes(y):
            raise Mismatch
        elif type(y) is np.ndarray and (
            self.passing or not (y.flags.owndata and y.flags.writeable) or id(y) in map(id, values)
        ):
            return y.copy("K")
        return y


def after_write(write: Function, target: NDArray, /, *args: Value, **kwargs: Value) -> Value:
    """What `target` would be after `write(target, ...)`."""
    target = target.copy("K")
    write(target, *args, **kwargs)
    return target
