"""Taking a nested value apart into the leaves that the checker varies, and putting it together again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ..core.projection import custom_projection, project
from ..core.tangent import part_at, tangent_from_parts
from ..core.values.aliases import AnyTangent, Value
from ..core.values.arrays import is_array, is_inexact
from ..core.values.structs import struct_of
from ..core.values.trees import Path, check_depth
from .space import Leaf, Space, is_sparse

Builder = Callable[[Sequence[Value]], Value]


class Constant:
    """What `constant` returns."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"constant({self.value!r})"


def constant(x: Value) -> Value:
    """Mark an argument, or a part of one, that the checker is not to perturb. Its derivative is not checked."""
    return Constant(x)


def varies(x: Value) -> bool:
    """Whether the checker can perturb this leaf."""
    return is_inexact(x) or (is_sparse(x) and x.dtype.kind in "fc" and custom_projection(type(x)) is not None)  # type: ignore[arg-type]


class Tree:
    """A nested value. Each copy that it makes has containers and arrays of its own, so the original is never at risk.

    Its floating-point leaves vary, apart from those under `constant` or at the `frozen` paths. `name` names a path in
    reports, and `result` says that the value is what a function returned.
    """

    def __init__(
        self, value: Value, name: Callable[[Path], str], frozen: Collection[Path] = (), result: bool = False
    ) -> None:
        self.name, self._frozen, self._result = name, frozen, result
        self.paths: list[Path] = []
        self.marked: list[Path] = []
        self._found: list[Value] = []
        self._constrained = False
        self.assemble = self._plan(value, (), False, set()) or (lambda parts: value)
        """A copy of the value, from one part for each leaf that varies."""
        leaves = [Leaf(name(path), _copy(x)) for path, x in zip(self.paths, self._found)]
        self.space = Space(leaves, self._project if self._constrained else None)
        self.value = self.at(self.space.point)

    def _plan(self, x: Value, path: Path, fixed: bool, ancestors: set[int]) -> Builder | None:
        """How to copy `x`, or None if it can be shared."""
        if isinstance(x, Constant):
            self.marked.append(path)
            return self._plan(x.value, path, True, ancestors) or (lambda parts: x.value)
        fixed = fixed or path in self._frozen
        cls: Any = type(x)
        if not fixed and not is_sparse(x) and custom_projection(cls) is not None:
            self._constrained = True
        struct = struct_of(cls)
        if struct is None:
            if fixed or not varies(x):
                return (lambda parts: _copy(x)) if _is_writable(x) else None
            position = len(self.paths)
            self.paths.append(path)
            self._found.append(x)
            return lambda parts: parts[position]
        if id(x) in ancestors:
            return None
        check_depth(path)
        inner = ancestors | {id(x)}
        plans = [(key, self._plan(part, (*path, key), fixed, inner)) for key, part in struct.fields(x).items()]
        changes = [(key, plan) for key, plan in plans if plan is not None]
        if not changes and isinstance(x, (tuple, FunctionType)):
            return None
        return lambda parts: struct.replace(x, {key: plan(parts) for key, plan in changes})

    def at(self, vector: np.ndarray) -> Value:
        return self.assemble(self.space.values(vector))

    def parts_of_value(self, other: Value) -> list[Value]:
        """The leaves of another value with the same structure."""
        return [value_at(other, path) for path in self.paths]

    def tangent(self, parts: Sequence[AnyTangent]) -> AnyTangent:
        return tangent_from_parts(self.value, dict(zip(self.paths, parts)))

    def parts_of_tangent(self, tangent: AnyTangent) -> list[AnyTangent]:
        """The leaves of a projected tangent. Thunks are forced only on the way to them."""
        return [part_at(tangent, path) for path in self.paths]

    def _project(self, vector: np.ndarray) -> np.ndarray:
        # Dense zeros, as a projection may move a part into another field.
        parts = self.space.dense_tangents(vector)
        return self.space.read(self.parts_of_tangent(project(self.value, self.tangent(parts), stated=not self._result)))


def copy_of(x: Value) -> Value:
    """`x` with containers and arrays of its own."""
    return Tree(Constant(x), str).value


def copy_of_leaf(x: Value) -> Value:
    return _copy(x) if _is_writable(x) else x


def value_at(x: Value, path: Path) -> Value:
    for key in path:
        x = struct_of(type(x)).fields(x)[key]  # type: ignore[arg-type, union-attr]
    return x


def _is_writable(x: Value) -> bool:
    return isinstance(x, np.ndarray) or is_sparse(x)


def _copy(x: Value) -> Value:
    if isinstance(x, np.ndarray):
        return x.copy("K")
    return x.copy() if is_sparse(x) or (is_array(x) and hasattr(x, "copy")) else x
