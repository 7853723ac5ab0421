"""Registering a rule, after making sure that the calls it describes will reach it."""

from __future__ import annotations

import operator
import types as builtin_types
import typing
from typing import Any, TypeVar

import numpy as np

from .arrays import ArrayLike, is_array_class
from .errors import RuleError, name_of
from .primitive import Primitive
from .registry import add_rule
from .rule import Rule, Types
from .spelling import METHODS, NUMPY_CALLABLES, OPERATORS, Function, is_dispatched, numpy_name
from .structs import struct_of

AnyRule = TypeVar("AnyRule", bound=Rule)


def is_call_method(f: Any) -> bool:
    return isinstance(f, Primitive) and f.method_name == "__call__"


def _constraint(given: Any) -> type | tuple[type, ...]:
    if typing.get_origin(given) in (typing.Union, builtin_types.UnionType):
        given = typing.get_args(given)
    if isinstance(given, tuple) and given:
        parts = map(_constraint, given)
        return tuple(cls for part in parts for cls in (part if isinstance(part, tuple) else (part,)))
    if given is Any:
        return object
    if typing.get_origin(given) is not None or not isinstance(given, type):
        raise RuleError(f"a rule's types must be classes, or tuples or unions of classes; {given!r} is not one.")
    return given


def target_of(f: Any, types: Any, shipped: bool = False) -> tuple[Function, Types]:
    """The function and types under which a rule for `f` is kept. Raises if engines would not see the calls."""
    constraints = tuple(map(_constraint, types))
    if isinstance(f, Primitive):
        if f.function is f:
            return f, (object, *constraints) if is_call_method(f) else constraints
        # An operator's rules are kept with those of its NumPy name, so the class must be among the types.
        first, *rest = constraints or (object,)
        own = (f.owner if first is object else first, *rest)
        return f.function, (rest[0] if rest else object, own[0]) if f.reflected else own  # type: ignore[return-value]
    function = numpy_name(f) if isinstance(f, (*NUMPY_CALLABLES, builtin_types.FunctionType)) else f
    if not shipped:  # the shipped rules for containers serve engines that trace those
        _require_interception(function, constraints)
    return function, constraints


def _require_interception(f: Function, types: Types) -> None:
    if not is_dispatched(f):
        if isinstance(getattr(f, "__func__", None), Primitive):
            fix = "Register the method of the class, not of an instance."
        elif is_call_method(getattr(type(f), "__call__", None)) or is_call_method(getattr(f, "__call__", None)):  # noqa: B004
            fix = "For a callable object, register its class's __call__."
        else:
            fix = "Mark it with @chainrules.primitive, or register and call g = chainrules.primitive(f)."
        raise RuleError(f"calls to {name_of(f)} can't be intercepted, so a rule for it would be ignored.\n{fix}")
    for position, constraint in enumerate(types):
        for cls in constraint if isinstance(constraint, tuple) else (constraint,):
            _require_routing(f, position, cls)


def _require_routing(f: Function, position: int, cls: type) -> None:
    """A class's own operator runs in place of the NumPy function, unless it is a primitive."""
    if f is operator.getitem and position == 0 and cls in (dict, list, tuple):
        raise RuleError(
            f"indexing a {cls.__name__} can't be intercepted, so a rule for it would be ignored.\n"
            "Index it inside a function marked with @chainrules.primitive, and register the rule for that."
        )
    if cls is ArrayLike or (is_array_class(cls) and not issubclass(cls, np.ndarray)):
        return
    stems = [stem for stem, (_, numpy) in OPERATORS.items() if numpy is f]
    names = [f"__r{stem}__" if position else f"__{stem}__" for stem in stems if position < 2]
    if position == 0 and struct_of(cls) is not None:
        names += [name for name, function in METHODS.items() if function is f]
    for name in names:
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        if owner is not None and isinstance(vars(owner)[name], builtin_types.FunctionType) and not _is_abstract(owner):
            raise RuleError(
                f"{owner.__name__}.{name} runs in place of {name_of(f)}, so a rule for {cls.__name__} would be "
                f"ignored.\nMark {owner.__name__}.{name} with @chainrules.primitive."
            )


def _is_abstract(cls: type) -> bool:
    return cls.__module__ in ("numbers", "collections.abc")


def register(rule: AnyRule, f: Any, types: Any) -> AnyRule:
    rule.function, rule.types = target_of(f, types, rule.shipped)
    add_rule(rule)
    return rule
