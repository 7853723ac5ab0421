"""What counts as a struct, how its fields are read, and how a copy with other fields is made."""

from __future__ import annotations

import array
import dataclasses
import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from types import CellType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from ..errors import DifferentiationError, user_line
from .aliases import Function, Value
from .caching import cached_by_class

Fields = Mapping[Any, Any]


class Struct(NamedTuple):
    """How to take apart and rebuild the instances of one class."""

    fields: Callable[[Any], Fields]
    replace: Callable[[Any, Fields], Any]
    """`replace(x, changes)` is a copy of `x` with those fields changed. It runs none of the class's own code."""
    names: tuple[str, ...] | None = None
    """The fields, where the class fixes them."""


_UNSET = object()


def _stored(x: Value, name: str) -> Any:
    """An attribute, without asking `__getattr__`, which may answer or raise anything."""
    try:
        return type(x).__getattribute__(x, name)  # type: ignore[call-arg]
    except AttributeError:
        return _UNSET


def state_of(x: Value) -> dict[str, Any]:
    """All instance attributes, from `__dict__` and slots, apart from those that a cached property derives."""
    cls = type(x)
    own = _stored(x, "__dict__")
    state = dict(own) if isinstance(own, Mapping) else {}
    for base in cls.__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if isinstance(slot, MemberDescriptorType) and (value := _stored(x, name)) is not _UNSET:
                    state[name] = value
    return {k: v for k, v in state.items() if not isinstance(getattr(cls, k, None), functools.cached_property)}


def contents_of(x: Value) -> dict[str, Any]:
    """What an object that is not a struct holds: its attributes, and its items if it is a built-in collection."""
    if isinstance(x, (deque, set, frozenset, array.array, MappingProxyType)):
        return {**state_of(x), "[]": list(x.values() if isinstance(x, Mapping) else x)}
    return state_of(x)


def _with_state(new: Any, old: Any, changes: Fields | None = None) -> Any:
    """`new`, after giving it the attributes of `old` with these changes."""
    if _stored(old, "__dict__") is old:  # a dict whose keys are also its attributes
        object.__setattr__(new, "__dict__", new)
    else:
        for name, value in {**state_of(old), **(changes or {})}.items():
            object.__setattr__(new, name, value)
    return new


def _blank(cls: type) -> Any:
    """An instance with no attributes, made without running the class's own code."""
    try:
        return object.__new__(cls)
    except TypeError:
        if issubclass(cls, SimpleNamespace):
            return SimpleNamespace.__new__(cls)
    raise DifferentiationError(
        f"a {cls.__name__} can't be copied with other fields, because it derives from a compiled class that has "
        f"contents of its own, at {user_line()}.\nPass its fields in a dict, or in a dataclass with no such base."
    )


def _with_attributes(names: Iterable[str]) -> Struct:
    fixed = tuple(names)

    def fields(x: Value) -> Fields:
        return {name: getattr(x, name) for name in fixed if hasattr(x, name)}

    def replace(x: Value, changes: Fields) -> Any:
        return _with_state(_blank(type(x)), x, changes)

    return Struct(fields, replace, fixed)


def _items(x: Value) -> Fields:
    return dict(enumerate(x))


def _replace_items(x: Value, changes: Fields) -> Any:
    cls: Any = type(x)
    keys = getattr(cls, "_fields", None) or range(len(x))
    items = [changes.get(key, item) for key, item in zip(keys, x)]
    if cls is list or cls is tuple:
        return cls(items)
    if isinstance(x, tuple):
        try:
            return _with_state(tuple.__new__(cls, items), x)
        except TypeError:  # a compiled subclass, such as time.struct_time
            return tuple(items)
    new = list.__new__(cls)
    list.extend(new, items)
    return _with_state(new, x)


def _replace_values(x: Value, changes: Fields) -> Any:
    if type(x) is dict:
        return {**x, **changes}
    base: Any = OrderedDict if isinstance(x, OrderedDict) else dict
    new = base.__new__(type(x))
    for key, value in x.items():
        base.__setitem__(new, key, changes.get(key, value))
    if isinstance(x, defaultdict):
        new.default_factory = x.default_factory
    return _with_state(new, x)


def _defaults(f: FunctionType) -> dict[str, Any]:
    values, code = f.__defaults__ or (), f.__code__
    return dict(zip(code.co_varnames[code.co_argcount - len(values) : code.co_argcount], values))


def _captured(f: FunctionType) -> Fields:
    """The variables that a function closes over, and its defaults: `lambda x, a=a: ...` captures too."""
    local = "<" in f.__qualname__  # the defaults of a module's functions are options, not captured values
    captured = {**_defaults(f), **(f.__kwdefaults__ or {})} if local else {}
    for name, cell in zip(f.__code__.co_freevars, f.__closure__ or ()):
        try:
            if cell.cell_contents is not f:
                captured[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return captured


def _replace_captured(f: FunctionType, changes: Fields) -> FunctionType:
    """Unchanged variables keep their cells, so `nonlocal` still reaches them. Recursion reaches the copy."""
    cells, own = [], CellType()
    for name, cell in zip(f.__code__.co_freevars, f.__closure__ or ()):
        recursive = cell != CellType() and cell.cell_contents is f
        cells.append(own if recursive else CellType(changes[name]) if name in changes else cell)
    defaults = tuple(changes.get(name, value) for name, value in _defaults(f).items())
    new = own.cell_contents = FunctionType(f.__code__, f.__globals__, f.__name__, defaults or None, tuple(cells))
    new.__kwdefaults__ = {name: changes.get(name, value) for name, value in (f.__kwdefaults__ or {}).items()}
    new.__qualname__, new.__module__, new.__doc__ = f.__qualname__, f.__module__, f.__doc__
    new.__dict__.update(f.__dict__)
    return new


def _built_from(names: tuple[str, ...], build: Function) -> Struct:
    def fields(x: Value) -> Fields:
        return {name: getattr(x, name) for name in names}

    return Struct(fields, lambda x, changes: build(x, *{**fields(x), **changes}.values()), names)


def _partial(old: Any, func: Any, args: Any, keywords: Any) -> Any:
    new = functools.partial.__new__(type(old), func, *args, **keywords)
    new.__dict__.update(old.__dict__)
    return new


_registered: dict[type, Struct] = {
    list: Struct(_items, _replace_items),
    tuple: Struct(_items, _replace_items),
    dict: Struct(lambda x: x, _replace_values),
    FunctionType: Struct(_captured, _replace_captured),
    MethodType: _built_from(("__func__", "__self__"), lambda old, func, instance: MethodType(func, instance)),
    functools.partial: _built_from(("func", "args", "keywords"), _partial),
}


def _declared(cls: type) -> Struct | None:
    """The struct of a dataclass, attrs class or NamedTuple. A class that only inherits from one gives None."""
    own = vars(cls)
    if "__dataclass_fields__" in own:
        return _with_attributes(field.name for field in dataclasses.fields(cls))
    if "__attrs_attrs__" in own:
        return _with_attributes(attribute.name for attribute in own["__attrs_attrs__"])
    if issubclass(cls, tuple) and "_fields" in own:
        return Struct(lambda x: dict(zip(own["_fields"], x)), _replace_items, own["_fields"])
    return None


@cached_by_class
def struct_of(cls: type) -> Struct | None:
    """How to handle instances of `cls`, or None if they are not structs."""
    for base in cls.__mro__:
        if struct := _registered.get(base) or _declared(base):
            return struct
    return None


def register_kind(cls: type, struct: Struct) -> None:
    """`register_struct`, for a class whose fields need not be attributes."""
    _registered[cls] = struct
    struct_of.cache_clear()


def is_registered(cls: type) -> bool:
    """Whether an author chose the fields of exactly this class, so that its other attributes are meant as constants."""
    return cls in _registered


def register_struct(cls: type, fields: Iterable[str]) -> None:
    """Let derivatives reach the attributes `fields` of `cls` and its subclasses. Other attributes are constants.

    Dataclasses, NamedTuples, attrs classes and the built-in containers need no registering.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_struct takes a class, not an instance of {type(cls).__name__}.")
    names = (fields,) if isinstance(fields, str) else tuple(fields)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"register_struct takes the names of attributes, as strings; got {names!r}.")
    for name in names:
        if isinstance(attribute := getattr(cls, name, None), property) and attribute.fset is None:
            raise TypeError(f"{cls.__name__}.{name} is a read-only property. Name the attribute that it reads instead.")
    replace = _with_attributes(names).replace
    register_kind(cls, Struct(lambda x: {name: getattr(x, name) for name in names}, replace, names))


def is_container(x: Value) -> bool:
    """Dicts, lists and tuples, whose gradients keep their type."""
    return isinstance(x, (dict, list, tuple))
