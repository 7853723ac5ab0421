"""What a pattern rule is given: a `Call`, and the call's arguments, with a `Moving` for each that has a derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..core.values.aliases import Array, Function, NDArray, Value
from ..core.values.arrays import TracerBase, shape_of
from ..core.values.trees import Path, map_leaves
from ..tracing.traced import Traced
from .graph import INDEX, Graph, Vertices

MAX_EDGES = 1 << 26
"""A rule that would add more than this gives a coarser pattern."""

PatternRule: TypeAlias = Callable[..., Any]
"""`rule(call, *args, **kwargs)` gives the node of the result, or a dict of nodes by their paths in it."""


class CannotTell(Exception):
    """A rule has no answer for this call, so each result is taken to depend on every operand."""


class Moving:
    """An operand that depends on the inputs. A rule must not read its numbers: at another point they differ."""

    __slots__ = ("node", "read", "shape")

    def __init__(self, node: Any, value: Array) -> None:
        self.node, self.shape, self.read = node, shape_of(value), False


def vertices(x: Moving | Array) -> Vertices:
    if not isinstance(x, Moving):
        return np.broadcast_to(INDEX(0), np.shape(x))
    x.read = True
    return x.node


def _bare(x: Value) -> Value:
    """An array that is traced only so that it can be written to, as the constant that it is so far."""
    while isinstance(x, Traced) and (held := x.held())[1] is None:
        x = held[0]
    return x


def _is_recorded(x: Value) -> bool:
    return isinstance(x, Traced) and x.owner.records and not isinstance(x.primal, TracerBase)


def numbers(x: Value, masks: bool = True) -> Value:
    """An index or an option, with plain numbers in it. Under `compile`, the recording then holds for those alone.

    Any other traced index may select anything. But a mask decides a shape too, so it is read, if `masks` is set.
    """

    def plain(path: Path, leaf: Value) -> Value:
        leaf = _bare(leaf)
        if _is_recorded(leaf) or (masks and isinstance(leaf, Traced) and leaf.dtype.kind == "b"):
            return np.array(leaf)[()]
        if isinstance(leaf, (TracerBase, Moving)):
            raise CannotTell
        return leaf

    return x if type(x) in (int, slice, np.ndarray) else map_leaves(plain, x)


def some_nonzero(factor: NDArray) -> NDArray | None:
    """Which entries of a constant factor are not 0. None if any may not be.

    One that is 0 throughout is taken for a coefficient that has yet to be switched on, such as sin(t * x) at t = 0.
    """
    mask = np.not_equal(factor, 0)
    return mask if 0 < np.count_nonzero(mask) < mask.size else None


class Call:
    """`y = f(...)`. `steady` says that masks and zeros among the constants are worth relying on, as they will recur."""

    __slots__ = ("f", "graph", "shape", "steady", "y")

    def __init__(self, graph: Graph, f: Function, y: Value, steady: bool) -> None:
        self.graph, self.f, self.y, self.shape, self.steady = graph, f, y, shape_of(y), steady

    def nonzero(self, factor: Moving | Array) -> NDArray | None:
        """`some_nonzero`, for any operand."""
        factor = _bare(factor)
        if _is_recorded(factor) and self.steady and factor.shape:
            factor = numbers(factor != 0)
        return None if isinstance(factor, (TracerBase, Moving)) else some_nonzero(factor)
