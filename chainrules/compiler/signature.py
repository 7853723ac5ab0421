"""A call's signature, the key of the cache: everything about its arguments but the numbers in arrays and floats."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from ..core.dispatch.interception import handler_for
from ..core.tangent import Tangent
from ..core.values.arrays import TracerBase, is_array
from ..core.values.structs import state_of, struct_of
from ..core.values.trees import MAX_DEPTH
from .watching.libraries import is_immutable

ndarray = np.ndarray
_FLOATS = frozenset({float, complex, np.float16, np.float32, np.float64, np.complex64, np.complex128})


class NotPlain(Exception):
    """The arguments hold values of an engine or of another array library, so the function runs uncompiled."""


class ByIdentity:
    """In a key, an object that we don't take apart. A recording watches its state."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return type(other) is ByIdentity and other.target is self.target


def describe(xs: Any, key: list[Any], inputs: list[Any], depth: int = 0) -> None:
    """Append the arrays and floats in each of `xs` to `inputs`, and all else about them to `key`."""
    for x in xs:
        cls = type(x)
        if cls is ndarray:
            key += x.dtype, x.shape, x.strides
            inputs.append(x)
        elif cls in _FLOATS:
            key.append(cls)
            inputs.append(x)
        elif depth > MAX_DEPTH:
            raise NotPlain
        elif cls is tuple or cls is list:
            key += cls, len(x)
            describe(x, key, inputs, depth + 1)
        elif cls is dict:
            key += cls, tuple(x), tuple(map(type, x))
            describe(x.values(), key, inputs, depth + 1)
        elif cls is FunctionType or (struct := struct_of(cls)) is None:
            key += cls, _static(x)
        else:
            fields = struct.fields(x)
            others = {"": x.primal_type} if cls is Tangent else state_of(x)
            key += cls, tuple(fields), tuple([(k, type(v), _static(v)) for k, v in others.items() if k not in fields])
            describe(fields.values(), key, inputs, depth + 1)


def _static(x: Any) -> Any:
    """What stands in the key for a value that is not an input."""
    cls = type(x)
    if cls in _FLOATS or cls is slice:
        return repr(x)  # which tells -0.0 from 0.0, and makes NaN equal to itself
    if is_immutable(x) and cls is not type:
        return x
    if issubclass(cls, TracerBase) or handler_for(cls) or (is_array(x) and not issubclass(cls, (ndarray, float, int))):
        raise NotPlain
    return ByIdentity(x)


def roots_in(key: Any) -> list[Any]:
    """The objects and classes in a key. The key doesn't describe their state, so it must be watched."""
    if type(key) is tuple:
        return [root for part in key for root in roots_in(part)]
    return [key.target if type(key) is ByIdentity else key]


def is_input(x: Any) -> bool:
    return type(x) is ndarray or type(x) in _FLOATS


def rebuilt(visit: Callable[[Any], Any], x: Any) -> Any:
    """`x` with `visit(leaf)` for each leaf, in the order of `describe`. Unlike `map_leaves`, it copies every struct."""
    struct = None if type(x) is FunctionType else struct_of(type(x))
    if struct is None:
        return visit(x)
    return struct.replace(x, {key: rebuilt(visit, part) for key, part in struct.fields(x).items()})


def identities(x: Any, closures: bool = False, ignored: frozenset[int] = frozenset()) -> list[Any]:
    """The keys and objects in a struct, to tell later whether it was changed. It skips the parts with `ignored` ids."""
    struct = None if id(x) in ignored or (type(x) is FunctionType and not closures) else struct_of(type(x))
    if struct is None:
        return [ByIdentity(x)]
    fields, ignored = struct.fields(x), ignored | {id(x)}
    others = [(name, ByIdentity(value)) for name, value in state_of(x).items() if name not in fields]
    return [*fields, *others, *(found for part in fields.values() for found in identities(part, closures, ignored))]
