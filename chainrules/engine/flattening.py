"""`flatten`: a struct as one real vector, for optimisers."""

from __future__ import annotations

import ast
import functools
import re
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.thunks import Thunk
from ..core.values.aliases import Function, Value
from ..core.values.arrays import (
    acts_differently,
    as_array,
    attributes_of,
    cast,
    dtype_of,
    example_of,
    is_array,
    is_inexact,
)
from ..core.values.structs import struct_of
from ..core.values.trees import Path, map_leaves, show_path
from ..core.zeros import ZeroTangent
from ..tracing.boundary import differentiable
from .vectors import Vector, as_vector


def flatten(x: Value) -> tuple[Any, Callable[[Any], Any]]:
    """`(vector, unflatten)`: the floats of `x` in one float64 vector, and the function that turns a vector back.

    A complex array gives its real parts, then its imaginary parts. A sparse array gives its stored entries.
    A Python int counts as a float in a field that is declared `float`, and stays in one that is declared `int`.
    Elsewhere it could be either, so it stays, with a warning.
    A gradient flattens in its argument's order. Both functions can be differentiated.

    Examples:
        >>> vector, unflatten = flatten({"w": np.ones(2), "name": "net"})
        >>> unflatten(3 * vector)
        {'w': array([3., 3.]), 'name': 'net'}
    """
    entries: dict[Path, Any] = {}
    rebuilders: dict[Path, Callable[[Any], Any]] = {}

    def take_out(path: Path, leaf: Value) -> Any:
        _require_flattenable(leaf, path)
        if is_array(leaf) and dtype_of(leaf).kind in "iu" and _is_parameter(x, path):
            leaf = float(leaf) if type(leaf) is int else cast(leaf, float)
        if not is_inexact(leaf):
            return leaf
        free_entries = attributes_of(leaf).get("free_entries")
        entries[path], rebuilders[path] = free_entries(leaf) if free_entries else (leaf, as_array)
        return ...

    x = differentiable(x, "the argument of flatten")
    template = map_leaves(take_out, x)  # later changes to x don't reach it
    vector, to_entries = as_vector(entries)
    return vector, functools.partial(_unflatten, template, rebuilders, to_entries)


def _unflatten(template: Value, rebuilders: dict[Path, Function], to_entries: Function, vector: Vector) -> Value:
    vector = as_array(vector)
    if dtype_of(vector).kind == "c":
        raise TypeError(f"unflatten takes a real vector, not one of {dtype_of(vector)}, at {user_line()}.")
    new = to_entries(vector)
    return map_leaves(lambda path, leaf: rebuilders[path](new[path]) if path in new else leaf, template)


def _is_parameter(x: Value, path: Path) -> bool:
    """Whether the integer at this path was meant as a float: `500` for `500.0`."""
    declared: set[str] = set()
    for depth, key in enumerate(path):
        if isinstance(x, (FunctionType, functools.partial)):  # what it captures was not written down as a start
            return False
        struct: Any = struct_of(type(x))
        annotations = [getattr(base, "__annotations__", {}) for base in type(x).__mro__] if struct.names else []
        if (annotation := next((found[key] for found in annotations if key in found), None)) is not None:
            declared = _classes_at(_parsed(annotation), path[depth + 1 :])
        x = struct.fields(x)[key]
    floats, integers = (any(re.search(kind, name) for name in declared) for kind in (r"\bfloat", r"\bu?int"))
    if floats != integers:
        return floats
    warnings.warn(
        f"flatten leaves out x{show_path(path)}, since it is an integer, at {user_line()}. If it is a start value, "
        "write it as a float. If not, keep it outside the struct, or in a field of a dataclass that is declared `int`.",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


def _parsed(annotation: object) -> ast.expr:
    """It may be a string that names what can't be evaluated, so every annotation is read as text."""
    text = annotation.__name__ if type(annotation) is type else str(getattr(annotation, "__forward_arg__", annotation))
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError:
        return ast.Name(text)


def _classes_at(annotation: ast.expr, path: Path) -> set[str]:
    """The classes that it allows at this path inside: in `dict[int, float]`, only `float`."""
    match annotation:
        case ast.Constant(value=str(text)):
            return _classes_at(_parsed(text), path)
        case ast.BinOp(left, _, right):
            return _classes_at(left, path) | _classes_at(right, path)
        case ast.Subscript(generic, given):
            name = ast.unparse(generic).rpartition(".")[2].lower()
            parts = [part for part in getattr(given, "elts", [given]) if ast.unparse(part) != "..."] or [given]
            if name in ("union", "optional", "annotated", "final"):
                return set().union(*(_classes_at(part, path) for part in parts[: None if name == "union" else 1]))
            by_position: dict[object, ast.expr] = dict(enumerate(parts)) if name == "tuple" else {}
            return _classes_at(by_position.get(path[0] if path else None, parts[-1]), path[1:])
    return {ast.unparse(annotation)}


def _require_flattenable(leaf: Value, path: Path) -> None:
    value = example_of(leaf)
    if isinstance(value, (ZeroTangent, Thunk)):
        fix = "Its size is unknown. Flatten chainrules.zero_tangent(x) + dx, which has an array for each float of x."
    elif isinstance(value, np.ndarray) and is_inexact(value) and acts_differently(type(value)):
        fix = "unflatten would give back a plain array. Convert it first (np.asarray, .filled())."
    else:
        return
    raise DifferentiationError(
        f"the argument of flatten{show_path(path)} is a {type(value).__name__}, at {user_line()}.\n{fix}"
    )
