"""Registering a rule, after making sure that the calls it describes will reach it."""

from __future__ import annotations

import operator
import types as builtin_types
import typing
import weakref
from typing import Any, TypeVar

import numpy as np

from ..errors import RuleError, TracerError, calling_frames, name_of, user_line
from ..values.aliases import Function
from ..values.arrays import ArrayLike, ArrayStructBase, is_array_class
from ..values.parameters import parameters_of
from ..values.spelling import METHODS, NUMPY_CALLABLES, OPERATORS, PROPERTIES, is_dispatched, numpy_name
from ..values.structs import struct_of
from .primitive import Primitive
from .registry import add_rule, current_registry
from .rule import FORWARD, REVERSE, Rule, Types

AnyRule = TypeVar("AnyRule", bound=Rule)
_ruled_structs: weakref.WeakKeyDictionary[Rule, tuple[type, ...]] = weakref.WeakKeyDictionary()
"""For a rule of a NumPy function, the structs among its types that reach it only by a primitive operator or method."""


def is_call_method(f: Any) -> bool:
    return isinstance(f, Primitive) and f.method_name == "__call__"


def constraint_of(given: Any) -> type | tuple[type, ...]:
    """One of a rule's types, as a class or a flat tuple of classes."""
    if typing.get_origin(given) in (typing.Union, builtin_types.UnionType):
        given = typing.get_args(given)
    if isinstance(given, tuple) and given:
        return tuple(named_classes(tuple(map(constraint_of, given))))
    if given is Any:
        return object
    if typing.get_origin(given) is not None or not isinstance(given, type):
        raise RuleError(f"a rule's types must be classes, or tuples or unions of classes; {given!r} is not one.")
    return given


def _classes(constraint: type | tuple[type, ...]) -> tuple[type, ...]:
    return constraint if isinstance(constraint, tuple) else (constraint,)


def named_classes(types: Types) -> list[type]:
    return [cls for constraint in types for cls in _classes(constraint)]


def target_of(f: Any, types: Any, shipped: bool = False) -> tuple[Function, Types]:
    """The function and types under which a rule for `f` is kept. Raises if engines would not see the calls."""
    constraints = tuple(map(constraint_of, types))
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
            fix = "Register the method of the class, not of an instance. For a classmethod, register its __func__."
        elif is_call_method(getattr(type(f), "__call__", None)) or is_call_method(getattr(f, "__call__", None)):  # noqa: B004
            fix = "For a callable object, register its class's __call__."
        else:
            fix = "Mark it with @chainrules.primitive, or register and call g = chainrules.primitive(f)."
        raise RuleError(f"calls to {name_of(f)} can't be intercepted, so a rule for it would be ignored.\n{fix}")
    # One argument that is sure to intercept the call does so for all the others.
    intercepted = any(all(_intercepts(f, i, cls) for cls in _classes(constraint)) for i, constraint in enumerate(types))
    placed = [(position, cls) for position, constraint in enumerate(types) for cls in _classes(constraint)]
    for position, cls in placed:
        _require_no_override(f, position, cls)
    for position, cls in placed:
        if not intercepted and _is_own_struct(cls) and not _intercepts(f, position, cls):
            raise _not_intercepted(f, position, cls)


def _is_own_struct(cls: type) -> bool:
    """Whether it is a user's class whose fields may be traced. NumPy doesn't look into those for tracers."""
    return struct_of(cls) is not None and cls.__module__ not in ("builtins", "functools", "collections")


def _spellings(f: Function, position: int, cls: type) -> list[str]:
    """The operators and methods of `cls` that stand for `f` with an instance at this position."""
    stems = [stem for stem, (_, numpy) in OPERATORS.items() if numpy is f]
    names = [f"__r{stem}__" if position else f"__{stem}__" for stem in stems if position < 2]
    if position == 0 and struct_of(cls) is not None:
        names += [name for name, function in METHODS.items() if function is f]
    return names


def _intercepts(f: Function, position: int, cls: type) -> bool:
    """Whether an instance at this position hands the call to an engine when its fields are traced."""
    return issubclass(cls, ArrayStructBase) or any(
        isinstance(getattr(cls, name, None), Primitive) for name in _spellings(f, position, cls)
    )


def _not_intercepted(f: Function, position: int, cls: type) -> RuleError:
    names = _spellings(f, position, cls)
    other = f", or define {cls.__name__}.{names[0]} and mark it with @chainrules.primitive" if names else ""
    return RuleError(
        f"{name_of(f)} doesn't reach an engine when only the fields of a {cls.__name__} are traced, so a rule for it "
        f"would be ignored.\nDerive {cls.__name__} from chainrules.ArrayStruct{other}."
    )


def _require_no_override(f: Function, position: int, cls: type) -> None:
    """Raise if `cls` has an operator or method that would run in place of `f`, and is not a primitive."""
    if f is operator.getitem and position == 0 and cls in (dict, list, tuple):
        raise RuleError(
            f"indexing a {cls.__name__} can't be intercepted, so a rule for it would be ignored.\n"
            "Index it inside a function marked with @chainrules.primitive, and register the rule for that."
        )
    if cls is ArrayLike or (is_array_class(cls) and not issubclass(cls, np.ndarray)):
        return
    for name in _spellings(f, position, cls):
        owner = _owner(cls, name)
        if owner is not None and isinstance(vars(owner)[name], builtin_types.FunctionType):
            raise RuleError(
                f"{owner.__name__}.{name} runs in place of {name_of(f)}, so a rule for {cls.__name__} would be "
                f"ignored.\nMark {owner.__name__}.{name} with @chainrules.primitive."
            )
    if issubclass(cls, ArrayStructBase) and f is not operator.getitem:
        protocol = "__array_ufunc__" if isinstance(getattr(f, "__self__", f), np.ufunc) else "__array_function__"
        for name in (protocol, *(name for name, function in PROPERTIES.items() if function is f)):
            if owner := _owner(cls, name):
                raise RuleError(
                    f"{owner.__name__}.{name} runs in place of {name_of(f)}, so a rule for {cls.__name__} would be "
                    f"ignored.\nRemove it, and use @{owner.__name__}.implements({name_of(f)}, ...)."
                )


def _owner(cls: type, name: str) -> type | None:
    """The class that defines this attribute, unless that is an ABC's stub or ArrayStruct's own routing."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), None)
    exempt = owner is None or owner.__module__ in ("numbers", "collections.abc") or ArrayStructBase in owner.__bases__
    return None if exempt else owner


def require_no_bypass() -> None:
    """Called when a tracer is converted to an array: a struct's `__array__` must not do so behind its rules' back.

    A primitive `__matmul__` serves `A @ x`, but `np.matmul(A, x)` converts `A`. Registration can't rule that out, as a
    subclass may add the method.
    """
    for frame in calling_frames() if _ruled_structs else ():
        code = frame.f_code
        cls = (
            type(frame.f_locals.get(code.co_varnames[0])) if code.co_name == "__array__" and code.co_argcount else None
        )
        if cls is not None and not issubclass(cls, ArrayStructBase):
            rules = current_registry().rules(REVERSE) + current_registry().rules(FORWARD)
            for rule in filter(_ruled_structs.__contains__, rules):
                if issubclass(cls, _ruled_structs[rule]):
                    raise TracerError(
                        f"{cls.__name__}.__array__ was called while its fields are traced, at {user_line()}, which "
                        f"would bypass {rule}.\nUse the operator, or derive {cls.__name__} from chainrules.ArrayStruct."
                    )


def _require_same_order(rule: Rule, f: Function) -> None:
    """Parameters are matched by name, so names in another order may be meant by position."""
    theirs = parameters_of(f).positional
    ours = [name for name in rule.parameters.positional if name in theirs]
    if getattr(f, "reflected", None) is None and ours != sorted(ours, key=theirs.index):
        raise RuleError(
            f"{rule} has the parameters ({', '.join(rule.parameters.positional)}), and its function has "
            f"({', '.join(theirs)}).\nGive the rule the same names in the same order."
        )


def register(rule: AnyRule, f: Any, types: Any) -> AnyRule:
    """Put `rule` in force for the calls of `f` whose leading arguments have these types."""
    rule.function, rule.types = target_of(f, types, rule.shipped)
    if not rule.shipped:
        _require_same_order(rule, f)
    add_rule(rule)
    if not rule.shipped and is_dispatched(rule.function) and rule.name != "opt_out":
        structs = tuple(
            cls for cls in named_classes(rule.types) if _is_own_struct(cls) and not issubclass(cls, ArrayStructBase)
        )
        if structs:
            _ruled_structs[rule] = structs
    return rule
