"""Python source for a replay. It holds only generated names, never the user's text: objects go in its namespace."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable
from types import CodeType

import numpy as np

from ...core.values.aliases import Array, Function, Value
from ...core.values.structs import Fields, Struct
from ...core.values.trees import Path, fold
from ..errors import Mismatch
from ..graph import Node, same_bits


def require(value: Array, expected: Array) -> None:
    if value is not expected and not same_bits(value, expected):
        raise Mismatch


class Source:
    def __init__(self, inputs: Iterable[object]) -> None:
        self.namespace: dict[str, Value] = {}
        self.lines: list[str] = []
        self._names: dict[object, str] = {}
        self._loops: list[int] = []
        self._returned: set[Node] = set()
        self._parameters = [self.variable(node) for node in inputs]

    def variable(self, owner: object) -> str:
        return self._names.setdefault(owner, f"v{len(self._names)}")

    def refer(self, x: object) -> str:
        """A name for an object."""
        name = self._names.setdefault(id(x), f"k{len(self._names)}")
        self.namespace[name] = x
        return name

    def call(self, f: Function, *operands: str) -> str:
        return f"{self.refer(f)}({', '.join(operands)})"

    def begin_loop(self, variable: str, steps: range) -> None:
        self.lines.append(f"for {variable} in {self.refer(steps)}:")
        self._loops.append(len(self.lines))

    def end_loop(self) -> None:
        start = self._loops.pop()
        self.lines[start:] = [f"    {line}" for line in self.lines[start:]]

    def copy(self, array: str) -> str:
        return self.call(np.array, array)

    def result(self, node: Node, value: str, owns_memory: bool) -> str:
        """An array that the caller can keep: in C order, and sharing memory with no argument or other result."""
        if node.kind is not np.ndarray:
            return value
        fresh = owns_memory and node not in self._returned
        self._returned.add(node)
        if fresh and len(node.shape) < 2:
            return value
        return self.call(np.asarray if fresh else np.array, value, "None", f"order={self.refer('C')}")

    def build(self, result: Value, leaf: Callable[[Node], str]) -> str:
        """An expression for a new struct like `result`, with `leaf(node)` for each node in it."""

        def join(path: Path, x: Value, struct: Struct, _: Fields, parts: Fields) -> str:
            if type(x) is tuple or type(x) is list:
                return ("({})" if type(x) is tuple else "[{}]").format("".join(f"{part}, " for part in parts.values()))
            fields = "{" + ", ".join(f"{self.refer(key)}: {part}" for key, part in parts.items()) + "}"
            return fields if type(x) is dict else self.call(struct.replace, self.refer(x), fields)

        return fold(
            result,
            lambda path, x: leaf(x) if type(x) is Node else self.refer(x),
            join,
            lambda path, x, _: self.refer(x),
        )

    def code(self) -> CodeType:
        text = "\n    ".join([f"def replay({', '.join(self._parameters)}):", *self.lines])
        return builtins.compile(text, "<chainrules.compile>", "exec")


def define(code: CodeType, namespace: dict[str, Value], quiet: bool) -> Function:
    """The function that a `Source` defines. `quiet` turns off NumPy's warnings, since infinite partials are normal."""
    exec(code, namespace)
    replay = namespace.pop("replay")
    return np.errstate(all="ignore")(replay) if quiet else replay
