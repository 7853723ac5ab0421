"""A call's signature, the key of the cache: everything about its arguments but the numbers in arrays and floats."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from types import FunctionType

import numpy as np

from ..core.dispatch.interception import handler_for
from ..core.tangent import Tangent
from ..core.values.aliases import Array, Value
from ..core.values.arrays import TracerBase, is_array
from ..core.values.structs import Struct, state_of, struct_of
from ..core.values.trees import MAX_DEPTH
from .watching.libraries import is_immutable

ndarray = np.ndarray
_FLOATS = frozenset({float, complex, np.float16, np.float32, np.float64, np.complex64, np.complex128})
Key = tuple[object, ...]
Seen = tuple[int, object]
"""A place, and the object itself, which keeps its id from being used again."""


class NotPlain(Exception):
    """The arguments hold values of an engine or of another array library, so the function runs uncompiled."""


class ByIdentity:
    """In a key, an object that we don't take apart. A recording watches its state."""

    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return type(other) is ByIdentity and other.target is self.target


def describe(
    xs: Iterable[Value], key: list[object], inputs: list[Array], seen: dict[int, Seen], depth: int = 0
) -> None:
    """Append the arrays and floats in each of `xs` to `inputs`, and all else about them to `key`.

    An array or a mutable struct that has been `seen` before is described by its place among those.
    """
    for x in xs:
        cls = type(x)
        if cls in _FLOATS:
            key.append(cls)
            inputs.append(x)
        elif id(x) in seen:
            key += Seen, seen[id(x)][0]
        elif cls is ndarray:
            key += x.dtype, x.shape, x.strides
            inputs.append(x)
            seen[id(x)] = len(seen), x
        elif depth > MAX_DEPTH:
            raise NotPlain
        elif cls is tuple:
            key += cls, len(x)
            describe(x, key, inputs, seen, depth + 1)
        elif (struct := parts_of(cls)) is None:
            key += cls, _static(x)
        else:
            fields = struct.fields(x)
            key += cls, tuple(fields)
            if cls is dict:
                key.append(tuple(map(type, x)))
            elif cls is not list:
                others = {"": x.primal_type} if cls is Tangent else state_of(x)
                key.append(tuple([(k, type(v), _static(v)) for k, v in others.items() if k not in fields]))
            describe(fields.values(), key, inputs, seen, depth + 1)
            seen[id(x)] = len(seen), x


def parts_of(cls: type) -> Struct | None:
    """How to take an argument or a result apart. What a function captures is watched, not passed."""
    return None if cls is FunctionType else struct_of(cls)


def _static(x: Value) -> object:
    """What stands in the key for a value that is not an input."""
    cls = type(x)
    if cls in _FLOATS or cls is slice:
        return repr(x)  # which tells -0.0 from 0.0, and makes NaN equal to itself
    if is_immutable(x) and cls is not type:
        return x
    if issubclass(cls, TracerBase) or handler_for(cls) or (is_array(x) and not issubclass(cls, (ndarray, float, int))):
        raise NotPlain
    return ByIdentity(x)


def roots_in(key: Value) -> list[object]:
    """The objects and classes in a key. The key doesn't describe their state, so it must be watched."""
    if type(key) is tuple:
        return [root for part in key for root in roots_in(part)]
    return [key.target if type(key) is ByIdentity else key]


def is_input(x: Value) -> bool:
    return type(x) is ndarray or type(x) in _FLOATS


def rebuilt(
    visit: Callable[[Value], Value], x: Value, copies: dict[int, tuple[Value, Value]], kept: Collection[int] = ()
) -> Value:
    """`x` with `visit(leaf)` for each leaf, in the order of `describe`. Unlike `map_leaves`, it copies every struct.

    `copies` holds each array and mutable struct with its replacement, so that one object stays one object.
    The structs whose ids are `kept` are visited, but stay as they are.
    """
    cls = type(x)
    if id(x) in copies:
        return copies[id(x)][1]
    struct = parts_of(cls)
    if struct is None:
        new = visit(x)
    else:
        parts = {key: rebuilt(visit, part, copies, kept) for key, part in struct.fields(x).items()}
        new = x if id(x) in kept else struct.replace(x, parts)
    if cls is ndarray or (struct and cls is not tuple):
        copies[id(x)] = x, new
    return new


def sameness(objects: list[object], outside: Collection[int]) -> list[int]:
    """What `is` can tell of each object: that it is one of those `outside`, by id, or the same as an earlier one."""
    first: dict[int, int] = {}
    return [-id(x) if id(x) in outside else first.setdefault(id(x), i) for i, x in enumerate(objects)]


def identities(x: Value, closures: bool = False, ignored: frozenset[int] = frozenset()) -> list[object]:
    """The keys and objects in a struct, to tell later whether it was changed. It skips the parts with `ignored` ids."""
    struct = None if id(x) in ignored or (type(x) is FunctionType and not closures) else struct_of(type(x))
    if struct is None:
        return [ByIdentity(x)]
    fields, ignored = struct.fields(x), ignored | {id(x)}
    others = [(name, ByIdentity(value)) for name, value in state_of(x).items() if name not in fields]
    return [*fields, *others, *(found for part in fields.values() for found in identities(part, closures, ignored))]
