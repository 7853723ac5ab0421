"""Handing back to a batch what a primitive's body has written to its copies of the arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import example_of, is_inexact
from ..core.values.trees import Path, leaves, map_leaves
from ..tracing.outputs import filled_by, note_outputs, outputs_of, spoil
from ..tracing.traced_array import TracedArray
from .table import Batch

if TYPE_CHECKING:
    from .trace import BatchTrace


class Overwrites:
    """Those of one call, `f(*args, **kwargs)`, whose `inputs` are the same with `Batch`es for the trace's tracers."""

    def __init__(self, trace: BatchTrace, f: Function, args: Arguments, kwargs: Keywords) -> None:
        self.trace, self.f, self.args, self.kwargs = trace, f, args, kwargs
        self.inputs = trace.opened((*args, *kwargs.values()))
        self.arrays = {path: x for path, x in leaves(self.inputs) if type(_example(x)) is np.ndarray}
        self.left: dict[Path, dict[int, Array]] = {}
        """For each array that was written to: its copy, by example."""

    def note_example(self, i: int, copies: Arguments) -> None:
        for path, copy in leaves(copies):
            if (x := self.arrays.get(path)) is not None and _is_written(copy, _of_example(x, i)):
                left = self.left.setdefault(path, {})
                is_same = type(copy) is type(left.get(i - 1)) is np.ndarray and not _is_written(copy, left[i - 1])
                left[i] = left[i - 1] if is_same else copy

    def hand_back_examples(self) -> None:
        def stacked(path: Path, left: dict[int, Array]) -> Array:
            rows: list[Array] = [left.get(i, _of_example(self.arrays[path], i)) for i in range(self.trace.size)]
            return rows[0] if all(row is rows[0] for row in rows) else self.trace.batched(np.stack(rows), True)

        self._hand_back({path: stacked(path, left) for path, left in self.left.items()})

    def hand_back_batches(self, copies: Arguments) -> None:
        """After one call on copies of the whole batches."""
        found = {}
        for path, copy in leaves(copies):
            if (x := self.arrays.get(path)) is not None and _is_written(copy, x.array if type(x) is Batch else x):
                is_batch = type(x) is Batch or copy.shape != x.shape
                found[path] = self.trace.batched(copy.reshape(self.trace.size, *x.shape), True) if is_batch else copy
        self._hand_back(found)

    def hand_back_tracers(self, copies: Arguments) -> None:
        """After a call on copies of the tracers."""
        given = dict(leaves((*self.args, *self.kwargs.values())))
        self._hand_back({at: x for at, x in leaves(copies) if at in self.arrays and _is_written(x, given[at])})

    def _hand_back(self, found: dict[Path, Array]) -> None:
        given = dict(leaves((*self.args, *self.kwargs.values()))) if found else {}
        plain = [path for path in found if type(given[path]) is np.ndarray and is_inexact(given[path])]
        if plain and not outputs_of(self.f):
            note_outputs(self.f, map_leaves(lambda path, x: _example(x), self.inputs), self.kwargs, plain)
        for x, index in filled_by(self.f, self.args, self.kwargs) if outputs_of(self.f) else ():
            spoil(x, index)
        for path, new in found.items():
            if isinstance(x := given[path], TracedArray) and x.can_be_written():
                last = self.trace.opened(new) if x.level < self.trace.level else new  # as a loop leaves an outer array
                x[...] = _of_example(last, -1)


def _example(x: Value) -> Value:
    return x.example if type(x) is Batch else example_of(x)


def _of_example(x: Value, i: int) -> Array:
    return x.array[i, ...] if type(x) is Batch else x


def _is_written(copy: Array, old: Array) -> bool:
    if isinstance(copy, TracedArray):
        return copy is not old and copy.memory is not None and copy.memory.writes > 0
    if type(copy) is not np.ndarray or copy is old:
        return False
    old = example_of(old)
    return copy.tobytes() != (old if old.size == copy.size else np.broadcast_to(old, copy.shape)).tobytes()
