"""Making a pass again: beside its point, or once its deferred result has met a singular step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.values.aliases import Array, Function, Value
from ...core.values.trees import Path, leaves, map_leaves
from ...tracing.boundary import Leaf
from ...tracing.draws import Draws
from ...tracing.surroundings import AsCalled
from .doubting import Doubting
from .masks import Looking, looking

if TYPE_CHECKING:
    from ..passes import Tape

Seeds = list[tuple[int, Array]]


def by_path(inputs: list[list[Leaf]]) -> dict[Path, Leaf]:
    return {(i, *leaf.path): leaf for i, found in enumerate(inputs) for leaf in found}


def with_own_arrays(x: Value) -> Value:
    """`x`, safe from later writes to its arrays."""
    return map_leaves(lambda _, leaf: leaf.copy("K") if type(leaf) is np.ndarray else leaf, x)


class Pull(NamedTuple):
    """A reverse pass without its arguments. It holds no tape, and it pickles if its function does."""

    taped: type[Tape]
    f: Function
    traced: set[Path]
    writable: bool
    seeds: list[tuple[Path, Array]]

    @classmethod
    def of(cls, tape: Tape, seeds: Seeds) -> Pull:
        paths = {leaf.node: leaf.path for leaf in tape.outputs}
        placed = [(paths[node], with_own_arrays(dy)) for node, dy in seeds]
        return cls(type(tape), tape.f, set(by_path(tape.inputs)), tape.writable, placed)

    def taped_at(self, xs: Sequence[Value]) -> tuple[Tape, Seeds]:
        traced = {id(leaf) for path, leaf in leaves(list(xs)) if path in self.traced}
        tape = self.taped(self.f, xs, [lambda leaf: id(leaf) in traced] * len(xs), True, self.writable)
        nodes = {leaf.path: leaf.node for leaf in tape.outputs}
        return tape, [(nodes[path], dy) for path, dy in self.seeds if path in nodes]

    def at(self, xs: Sequence[Value]) -> None:
        tape, seeds = self.taped_at(xs)
        tape.pull(seeds)


def settle_later(trace: Doubting, again: Callable[..., object], *args: Sequence[Value]) -> None:
    """If a singular step is met when a deferred derivative is computed, `again(*args)` takes it once more."""
    call = AsCalled((again, *with_own_arrays(list(map(list, args)))))
    trace.alarm.arm(functools.partial(_look, call))


def _look(call: AsCalled, products: bool) -> None:
    again, *args = call.get()[0]
    draws, token = Draws([again]), looking.set(Looking.AT_PRODUCTS if products else Looking.AT_TIES)
    try:
        with np.errstate(all="ignore"):
            again(*args)
    finally:
        looking.reset(token)
        draws.undo()
