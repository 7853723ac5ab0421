"""Tangents of structs."""

from __future__ import annotations

import operator
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .thunks import Thunk, unthunk
from .values.aliases import AnyTangent, Array, Value
from .values.arrays import Spec, example_of, is_array, is_inexact, shape_of, spec_of, tangent_dtype
from .values.structs import Fields, Struct, register_kind, struct_of
from .values.trees import Path, Visit, check_depth, fold
from .zeros import NO_TANGENT, ZERO, AbstractZero, NotImplementedTangent, Symbolic


class Tangent:
    """The tangent of a struct: `Tangent(Point, x=1.0)`, `Tangent(tuple, a, b)`, `Tangent(dict, {"k": a})`.

    It reads like its primal, by attribute, index, key or unpacking. A field that was left out is `ZeroTangent()`.
    Tangents add, negate and scale, and `primal + tangent` is a new primal. `primal_type` is the struct's class.
    """

    __slots__ = ("_fields", "primal_type")
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]
    _fields: dict[Any, Any]
    primal_type: type

    def __init__(self, primal_type: type, /, *items: Any, **named: Any) -> None:
        struct = struct_of(primal_type) if isinstance(primal_type, type) else None
        if struct is None:
            raise TypeError(
                f"Tangent takes the class of a struct first, and {primal_type!r} is not one.\n"
                "Make it a dataclass, or name its fields with chainrules.register_struct."
            )
        name, names = primal_type.__name__, struct.names
        if names is not None:
            if len(items) > len(names) or not named.keys().isdisjoint(names[: len(items)]):
                raise TypeError(f"Tangent({name}) got too many values; its fields are {', '.join(names)}.")
            fields: dict[Any, Any] = {**dict(zip(names, items)), **named}
            _require_known(primal_type, fields, names)
            fields = {key: fields[key] for key in names if key in fields}  # `flatten` goes by this order
        elif issubclass(primal_type, (list, tuple)):
            _require_known(primal_type, named, ())
            fields = dict(enumerate(items))
        else:
            fields = dict(*items, **named)
        self.primal_type, self._fields = primal_type, fields

    def _names(self) -> tuple[str, ...] | None:
        return struct_of(self.primal_type).names  # type: ignore[union-attr]

    def _keys(self) -> Any:
        return self._names() or self._fields

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__:
            raise AttributeError(name)
        if issubclass(self.primal_type, dict) and name in ("keys", "values", "items", "get"):
            return getattr(self._fields, name)
        names = self._names()
        open_ended = names is None and not issubclass(self.primal_type, (dict, list, tuple)) and name[0] != "_"
        if name in self._fields or name in (names or ()) or open_ended:
            return self._fields.get(name, ZERO)
        raise AttributeError(f"{self.primal_type.__name__} has no field {name!r}, so neither has its Tangent.")

    def __getitem__(self, key: Any) -> Any:
        if issubclass(self.primal_type, dict):
            return self._fields.get(key, ZERO)
        if isinstance(key, str):
            return self._fields[key] if key in self._fields else self.__getattr__(key)
        return self._fields[key] if type(key) is int and key in self._fields else tuple(self)[key]

    def __iter__(self) -> Iterator[Any]:
        if issubclass(self.primal_type, dict):
            return iter(self._fields)
        return (self._fields.get(key, ZERO) for key in self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tangent) or _common_type(self.primal_type, other.primal_type) is None:
            return False
        pairs = ((field(self, key), field(other, key)) for key in {**self._fields, **other._fields})
        return all(_equal(unthunk(a), unthunk(b)) for a, b in pairs)

    def __repr__(self) -> str:
        if issubclass(self.primal_type, dict):
            entries = _listed("{", [_labelled(f"{key!r}: ", t) for key, t in self._fields.items()], "}")
            return _listed("Tangent(", [self.primal_type.__name__, entries], ")")
        parts = [_labelled(f"{key}=" if isinstance(key, str) else "", t) for key, t in self._fields.items()]
        return _listed("Tangent(", [self.primal_type.__name__, *parts], ")")

    def __dir__(self) -> list[str]:
        fields = () if issubclass(self.primal_type, dict) else self._keys()
        return [*super().__dir__(), *(key for key in fields if isinstance(key, str))]

    def __reduce__(self) -> tuple[Any, ...]:
        return tangent_of, (self.primal_type, self._fields)

    def __add__(self, other: Value) -> Any:
        if isinstance(other, (Symbolic, Thunk)):
            return NotImplemented
        if type(other) is int and not other:  # the start of `sum`
            return self
        if not isinstance(other, Tangent):
            return _add_to_primal(other, self, ())
        cls = _common_type(self.primal_type, other.primal_type)
        if cls is None:
            raise TypeError(f"can't add tangents of a {self.primal_type.__name__} and a {other.primal_type.__name__}.")
        if issubclass(cls, (list, tuple)) and len(self) != len(other):
            raise ValueError(f"can't add tangents of sequences of lengths {len(self)} and {len(other)}.")
        keys = {**self._fields, **other._fields}
        return tangent_of(cls, {key: structural(field(self, key)) + structural(field(other, key)) for key in keys})

    __radd__ = __add__

    def __sub__(self, other: Value) -> Any:
        return self + -structural(other)

    def __rsub__(self, other: Value) -> Any:
        return other + -self

    def __neg__(self) -> Tangent:
        return map_fields(operator.neg, self)

    def __mul__(self, factor: Any) -> Any:
        return map_fields(lambda t: t * factor, self) if is_array(factor) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return map_fields(lambda t: t / divisor, self) if is_array(divisor) else NotImplemented

    def conj(self) -> Tangent:
        """The complex conjugate, field by field."""
        return map_fields(lambda t: t.conj() if isinstance(t, Tangent) else np.conj(t), self)


def _labelled(label: str, t: AnyTangent) -> str:
    return label + repr(t).replace("\n", "\n" + " " * len(label))


def _listed(opening: str, parts: list[str], closing: str) -> str:
    """The parts on one line if they fit. Otherwise each starts a line, so that the rows of a matrix stay aligned."""
    line = opening + ", ".join(parts) + closing
    if len(line) <= 100 and "\n" not in line:
        return line
    return "\n".join([opening, textwrap.indent(",\n".join(parts), "    "), closing])


def _require_known(cls: type, given: Fields, known: Any) -> None:
    for key in given:
        if key not in known:
            raise TypeError(f"{cls.__name__} has no field {key!r}; its fields are: {', '.join(map(str, known))}.")


def _common_type(a: type, b: type) -> type | None:
    return a if issubclass(a, b) else b if issubclass(b, a) else None


def _equal(a: Any, b: Any) -> bool:
    return bool(np.array_equal(a, b) if is_array(a) and is_array(b) else a == b)


def structural(t: AnyTangent) -> AnyTangent:
    """`t` with a plain container made a Tangent, so that + and * are arithmetic: a list would be joined or repeated."""
    if t is None:
        return NO_TANGENT
    struct = struct_of(type(t))
    return t if struct is None or type(t) is Tangent else tangent_of(type(t), dict(struct.fields(t)))


def tangent_of(cls: type, fields: dict[Any, Any]) -> Tangent:
    """A Tangent made without checking its fields."""
    t = object.__new__(Tangent)
    t.primal_type, t._fields = cls, fields
    return t


# A Tangent is a struct in its turn, for higher orders. Its own tangents are Tangents of the same primal type.
register_kind(
    Tangent, Struct(lambda t: t._fields, lambda t, changes: tangent_of(t.primal_type, {**t._fields, **changes}))
)


def primal_type(x: Value) -> type:
    return x.primal_type if type(x) is Tangent else type(x)


def field(t: Tangent, key: Any) -> AnyTangent:
    return t._fields.get(key, ZERO)


def map_fields(f: Callable[[Any], Any], t: Tangent) -> Tangent:
    return tangent_of(t.primal_type, {key: f(structural(value)) for key, value in t._fields.items()})


def fields_given(t: AnyTangent, x: Value, fields: Fields) -> Fields:
    """The parts of `t`, a forced and non-zero tangent of the struct `x`, under the keys of `x`'s `fields`."""
    cls = primal_type(x)
    name = cls.__name__
    if isinstance(x, (list, tuple)) and (is_array(t) and shape_of(t)):
        t = list(t)
    given = structural(t)
    if not isinstance(given, Tangent):
        raise TypeError(
            f"the tangent of a {name} must be a Tangent({name}, ...), not a {type(example_of(t)).__name__}."
        )
    if isinstance(x, (list, tuple)) and issubclass(given.primal_type, (list, tuple)) and given._names() is None:
        if len(given) != len(x):
            raise ValueError(f"the tangent of a {name} of length {len(x)} has length {len(given)}.")
        return dict(zip(fields, given))
    if _common_type(cls, given.primal_type) is None:
        raise TypeError(
            f"the tangent of a {name} must be a Tangent({name}, ...), not one of {given.primal_type.__name__}."
        )
    if type(x) is Tangent:
        return {key: part for key, part in given._fields.items() if key in fields}
    _require_known(cls, given._fields, fields)
    return given._fields


def _add_to_primal(x: Value, t: AnyTangent, path: Path) -> Any:
    """`x + t`, where `x` is a primal."""
    t = unthunk(t)
    if t is None or isinstance(t, AbstractZero):
        return x
    if isinstance(t, NotImplementedTangent):
        t.fail()
    struct = struct_of(type(x))
    if struct is None:
        if isinstance(t, Tangent):
            raise TypeError(f"can't add the tangent of a {t.primal_type.__name__} to a {type(x).__name__}.")
        return x + t
    check_depth(path)
    fields = struct.fields(x)
    given = fields_given(t, x, fields)
    return struct.replace(x, {key: _add_to_primal(fields[key], part, (*path, key)) for key, part in given.items()})


def canonicalize(t: AnyTangent) -> AnyTangent:
    """`t` with every field of its primal type present, in order; those that were left out are `ZeroTangent()`."""
    if not isinstance(t, Tangent):
        return t
    return tangent_of(t.primal_type, {key: canonicalize(field(t, key)) for key in t._keys()})


def zeros_for(x: Array) -> Array:
    """Dense zeros in the tangent space of one number or array (or its Spec)."""
    like: Any = x if type(x) is Spec else spec_of(x)
    dtype = like.dtype if like.dtype.kind in "fc" else tangent_dtype(x)
    if type(like) is not Spec and not isinstance(like, np.ndarray):
        return np.zeros_like(like, dtype) if hasattr(like, "__array_function__") else like.astype(dtype) * 0
    zeros = np.zeros(like.shape, dtype)
    return zeros if like.shape or isinstance(example_of(x), np.ndarray) else zeros[()]


def build_tangent(x: Value, leaf: Visit, *, containers: bool = False) -> AnyTangent:
    """A tangent of `x` with `leaf(path, value)` at each leaf. With `containers`, dicts, lists and tuples stay such."""

    def join(path: Path, x: Value, struct: Struct, fields: Fields, parts: Any) -> AnyTangent:
        if containers and isinstance(x, (dict, list, tuple)):
            return struct.replace(x, parts)
        return tangent_of(primal_type(x), parts) if parts or not callable(x) else NO_TANGENT

    return fold(x, leaf, join, lambda path, x, ancestors: NO_TANGENT)


def tangent_from_parts(x: Value, parts: Mapping[Path, AnyTangent], default: Any = ZERO) -> AnyTangent:
    """The tangent of `x` that has `parts` at their paths, `default` at other floats and `NoTangent()` elsewhere.

    A path is the tuple of fields that leads to a leaf, as `map_leaves` gives it.
    """
    return build_tangent(x, lambda path, leaf: parts.get(path, default if is_inexact(leaf) else NO_TANGENT))


def part_at(t: AnyTangent, path: Path) -> AnyTangent:
    """The part of the tangent `t` at `path`, a tuple of fields. Only the thunks on the way to it are forced."""
    t = unthunk(t)
    for key in path:
        if isinstance(t, Symbolic):
            break
        t = unthunk(t._fields.get(key, ZERO) if type(t) is Tangent else structural(t)[key])
    return t


def zero_tangent(x: Value) -> AnyTangent:
    """A tangent of `x` made of dense zeros, with `NoTangent()` for the parts that have no derivative."""

    def zeros(path: Path, leaf: Value) -> Any:
        return zeros_for(leaf) if is_inexact(leaf) or (not path and tangent_dtype(leaf) is not None) else NO_TANGENT

    return build_tangent(x, zeros)
