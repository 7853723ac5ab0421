"""A recording: a program without branches, in which no value ever changes. Repeated work is recorded once."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import user_line
from ..core.values.aliases import Array, NDArray, Value
from ..core.values.arrays import PYTHON_DTYPES
from ..core.values.trees import leaves
from ..tracing.views import unrepeated
from .errors import TooLongError

MAX_OPERATIONS = 100_000
_SMALL_BYTES, _HUGE_BYTES = 1 << 10, 1 << 20

# The kinds of node. Calling `node.f(*operands)` always computes one. The native backend needs to know more, which it
# finds in `node.option`:
INPUT = "input"
CONSTANT = "constant"  # the value
MAP = "map"  # the elementwise function, under its NumPy name
VIEW = "view"  # (function, its other arguments). Only a view may share memory with its operand
REDUCE = "reduce"  # (ufunc, axes, keepdims)
JOIN = "join"  # (axis, True for np.stack or False for np.concatenate)
PRODUCT = "product"  # a matrix product: whether zeros are strong
UPDATE = "update"  # `old[index] = value`, which `f` does in place: the basic index. Or, if a third operand holds row
# numbers: (the shape that they select, the length of a row, whether it is `+=`)
GATHER = "gather"  # the rows of the first operand that the second numbers: the length of a row
RUNNING = "running"  # a cumulative sum or product: (ufunc, axis)
ALGEBRA = "algebra"  # a solve, an inverse, a determinant or a factor of square matrices: its name
CALL = "call"  # anything else, run by Python: whether it is a user's code
PART = "part"  # one array among the several results of a call
GUARD = "guard"  # fails the replay unless its operand is as it was: that value
# The nodes between a LOOP and its END are computed once for each step. These kinds have no `f`:
LOOP = "loop"  # the `Loop`
CARRY = "carry"  # its operand at the first step. After that: the node that gave its next value
SLICE = "slice"  # this step's row of its operand
STACK = "stack"  # its operand's values at all steps, to be used after the loop
END = "end"  # the `Loop`
FINAL = "final"  # it follows the END: the carry whose last value it is
LOOPING = frozenset({LOOP, CARRY, SLICE, STACK, END, FINAL})

SECH_SQUARED = "sech_squared"
"""The name of the slope of tanh. That primitive stays one MAP, so that native code can share work between the two."""
_MAY_RAISE = ("solve", "inv", "cholesky")


class Node:
    """One value: how it is computed, and the class (`kind`), shape and dtype that it has in common with `like`."""

    __slots__ = ("dtype", "f", "kind", "op", "operands", "option", "shape")

    def __init__(self, op: str, f: Any, operands: tuple[Node, ...], option: Any, like: Array) -> None:
        self.op, self.f, self.operands, self.option = op, f, operands, option
        self.kind = kind = type(like)
        self.dtype: Any
        self.shape: tuple[int, ...]
        if kind in PYTHON_DTYPES or kind is list or like is None:
            self.shape, self.dtype = (), PYTHON_DTYPES.get(kind)
        else:
            self.shape, self.dtype = like.shape, like.dtype

    def describes(self, value: Array) -> bool:
        if type(value) is not self.kind:
            return False
        return self.kind is not np.ndarray or (value.shape == self.shape and value.dtype == self.dtype)


class Loop(NamedTuple):
    """`needed_nodes` fills in the nodes, and makes all that the loop reads or hands on the operands of its END."""

    length: int
    reverse: bool
    """Whether it goes from the last row to the first."""
    steps: int
    """Fewer than `length` only while a recording looks for the step at which a guard fails."""
    carries: tuple[Node, ...] = ()
    slices: tuple[Node, ...] = ()
    stacks: tuple[Node, ...] = ()


def needed_nodes(nodes: Iterable[Node], roots: Iterable[Node], given: Collection[Node] = ()) -> list[Node]:
    """Those of the `nodes` that compute the `roots` from what is `given`, in their loops."""
    needed: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in needed and node not in given:
            needed.add(node)
            pending += node.operands
            if node.op is CARRY or node.op is FINAL:
                pending.append(node.option)
    kept: list[Node] = []
    starts = []
    for node in nodes:
        if node in needed:
            kept.append(node)
        elif node.op is LOOP:
            starts.append(len(kept))
        elif node.op is END and (start := starts.pop()) < len(kept):
            kept[start:] = _closed(node.option, kept[start:])
    return kept


def _closed(loop: Loop, body: list[Node]) -> list[Node]:
    own, depth = [], 0
    for node in body:
        depth += (node.op is LOOP) - (node.op is END)
        own += [] if depth else [node]
    carries, slices, stacks = (tuple([node for node in own if node.op is op]) for op in (CARRY, SLICE, STACK))
    loop, inside = Loop(*loop[:3], carries, slices, stacks), set(body)
    handed_on = [carry.option for carry in carries]
    outer = dict.fromkeys(x for x in (*handed_on, *(x for node in body for x in node.operands)) if x not in inside)
    return [Node(LOOP, None, (), loop, None), *body, Node(END, None, (*handed_on, *outer), loop, None)]


def nodes_in(result: Value) -> list[Node]:
    return [leaf for _, leaf in leaves(result) if type(leaf) is Node]


def same_bits(a: Array, b: Array) -> bool:
    """Whether two numbers or arrays are equal, where NaN equals NaN and 0.0 differs from -0.0."""
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes <= _SMALL_BYTES or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())


def compact(x: Array) -> Array:
    """The smallest part of an array that broadcasts to all of it, as far as a quick look can tell."""
    if type(x) is not np.ndarray or x.size <= 1:
        return x
    x = unrepeated(x)
    first = x[(slice(1),) * x.ndim]
    return first if x.flat[0] == x.flat[-1] and same_bits(x, np.broadcast_to(first, x.shape)) else x


class Graph:
    """`nodes` are in the order in which they ran. Inputs and constants are not among them."""

    def __init__(self) -> None:
        self.inputs: list[Node] = []
        self.nodes: list[Node] = []
        self.overflow: TooLongError | None = None
        self.advice = "Write the loop with chainrules.scan, compile its body alone, or work on whole arrays."
        """What to do about an overflow."""
        self.programs: list[object] = []
        """Those that ran its loops while it was recorded. While they live, its own can share their machine code."""
        self._known: dict[object, Node] = {}
        self._discarded: set[Node] = set()
        self._originals: list[tuple[Node, Array]] = []

    def input(self, like: Array) -> Node:
        self.inputs.append(Node(INPUT, None, (), None, like))
        return self.inputs[-1]

    def add(self, op: str, f: Any, operands: tuple[Node, ...], option: Any, like: Array, key: object = None) -> Node:
        """A node for `f(*operands)`. With a `key` that identifies `f`, an equal earlier node is reused."""
        if key is not None:
            key = op, key, operands
            if (node := self._known.get(key)) is not None:
                self._discarded.discard(node)
                return node
        node = Node(op, f, operands, option, like)
        if key is not None:
            self._known[key] = node
        self.nodes.append(node)
        if len(self.nodes) > MAX_OPERATIONS:
            self.overflow = self.overflow or TooLongError(
                f"compile records at most {MAX_OPERATIONS:,} operations, and passed that at {user_line()}. Python "
                f"loops are unrolled.\n{self.advice}"
            )
            raise self.overflow
        return node

    def constant(self, value: Array) -> Node:
        """A node for the present contents of a number or an array."""
        kind = type(value)
        key: object
        if kind is not np.ndarray:  # `==` is wrong for NaN and for the sign of a zero, in either part
            key = kind, value if value and value == value and not value.imag else repr(value)
        elif value.nbytes <= _SMALL_BYTES:
            key = value.shape, value.dtype, value.tobytes()
        else:
            key = value.shape, value.dtype, value.strides, value.ctypes.data
        node = self._known.get(key)
        large = kind is np.ndarray and value.nbytes > _SMALL_BYTES
        if node is None or (large and not same_bits(node.option, value)):
            node = self._known[key] = Node(CONSTANT, None, (), _private_constant(value), value)
            if large:
                self._originals.append((node, value))
        return node

    def share_constants(self, watched: Iterable[NDArray]) -> None:
        """Use the user's own arrays as constants, not copies, where those are checked before each replay anyway."""
        ours = {id(array) for array in watched}
        for node, original in self._originals:
            whole = id(original) in ours or (id(original.base) in ours and original.size == original.base.size)
            if whole and same_bits(node.option, original):
                node.option = original.view()
        self._originals.clear()

    def discard_since(self, count: int) -> None:
        """Let `prune` drop all but the first `count` nodes, even calls: they come from code that failed to inline."""
        self._discarded.update(self.nodes[count:])

    def may_raise(self, nodes: Iterable[Node]) -> list[Node]:
        """The guards and calls, which must be run even if nothing needs their results."""
        raising = (x for x in nodes if x.op is CALL or x.op is GUARD or (x.op is ALGEBRA and x.option in _MAY_RAISE))
        return [node for node in raising if node not in self._discarded]

    def prune(self, results: Iterable[Node]) -> None:
        self.nodes = needed_nodes(self.nodes, [*results, *self.may_raise(self.nodes)])
        self._known.clear()


def _private_constant(value: Array) -> Array:
    """A copy that stores a repeated number only once."""
    if type(value) is not np.ndarray:
        return value
    part = compact(value) if 0 in value.strides or value.nbytes > _HUGE_BYTES else value
    return value.copy("K") if part.shape == value.shape else np.broadcast_to(part.copy(), value.shape)
