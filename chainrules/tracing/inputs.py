"""Taking one trace's values out of the inputs of a call, so that a rule can run on them."""

from __future__ import annotations

from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.values.aliases import NDArray, Value
from ..core.values.arrays import as_numbers, deferred_kind
from ..core.values.kinds import kind_of
from ..core.values.structs import struct_of
from ..core.values.trees import Path, check_depth
from ..core.values.variables import assigned_variables
from .constants import COPY_LIMIT, Guard
from .traced import Traced
from .traced_array import TracedArray, snapshot

if TYPE_CHECKING:
    from .trace import Trace


class Source(NamedTuple):
    """A value among the inputs of a call that has a derivative."""

    input: int
    path: Path
    node: Any
    primal: Any


class Inputs:
    """The inputs of one call, with the tracers of `trace` replaced by their values.

    `hold` says whether the rule may keep the values; if so, later writes must not reach them, and `guard`, if given,
    protects the constants too. `private` gives a user's rule C-contiguous arrays of its own, which it may overwrite.
    """

    __slots__ = ("ancestors", "guard", "hold", "private", "shared", "sources", "trace", "values")

    def __init__(self, trace: Trace, hold: bool, private: bool, guard: Guard | None) -> None:
        self.trace, self.hold, self.private, self.guard = trace, hold, private, guard
        self.values: list[Value] = []
        self.sources: list[Source] = []
        self.shared: list[tuple[TracedArray, Any]] = []
        """Each traced array, with the value that the rule sees for it."""
        self.ancestors: set[int] = set()

    def add(self, x: Value) -> None:
        self.values.append(x if type(x) in ATOMS else self._open(x, (), False))

    def _open(self, x: Value, path: Path, captured: bool) -> Value:
        cls = type(x)
        if issubclass(cls, Traced):
            return self._traced(x, path)
        if issubclass(cls, np.ndarray):
            return self._constant(x, captured)
        struct = struct_of(cls)
        if struct is None and (kind := deferred_kind(x)):
            self.trace.meet(x)
            return kind.own_copy(x)
        if self.guard is not None and (struct is None or isinstance(x, dict)) and hasattr(cls, "tocoo"):
            return self.guard.sparse(x, captured)
        if struct is None or id(x) in self.ancestors or (cls is tuple and ATOMS.issuperset(map(type, x))):
            return x
        check_depth(path)
        self.ancestors.add(id(x))
        fields, changes = struct.fields(x), {}
        captured = captured or cls is FunctionType
        for key, old in fields.items():
            if type(old) not in ATOMS and (new := self._open(old, (*path, key), captured)) is not old:
                changes[key] = new
        self.ancestors.remove(id(x))
        if self.guard is not None and fields:
            # A pullback may read the struct after it has changed, or call the function after a loop has moved on.
            if cls is FunctionType:
                changes = {**{k: v for k, v in fields.items() if k not in assigned_variables(x.__code__)}, **changes}
            elif not captured:
                return struct.replace(x, changes)
        return struct.replace(x, changes) if changes else x

    def _traced(self, x: Traced, path: Path) -> Value:
        if not isinstance(x, TracedArray):
            if x.owner is not self.trace:
                return x
            if x.node is not None:
                self.sources.append(Source(len(self.values), path, x.node, x.primal))
            return x.primal
        owned = x.refresh()
        if x.owner is not self.trace:
            return x.frozen() if self.guard is not None or self.private else x
        value, node = x.primal, x.node
        if self.private:
            value, node = (a.copy() if isinstance(a, np.ndarray) else private_copy(a) for a in (value, node))
        elif self.hold and owned:
            value, node = snapshot(value), self.trace.hold(node)
        self.shared.append((x, value))
        if node is not None:
            self.sources.append(Source(len(self.values), path, node, value))
        return value

    def _constant(self, x: NDArray, captured: bool) -> Value:
        if self.private and not captured and (x.nbytes <= COPY_LIMIT or not x.flags.c_contiguous):
            return x.copy()
        if x.dtype.hasobject and not self.private and not captured:
            x = as_numbers(x)
        if self.guard is None:
            return x
        return self.guard.watch(x) if captured else self.guard.keep(x)


def private_copy(x: Value) -> Value:
    """An array that shares no memory and no writes with `x`; anything else as it is."""
    if isinstance(x, np.ndarray):
        return x.copy("K")
    if isinstance(x, TracedArray):
        return x.frozen()
    if type(x) in ATOMS:
        return x
    kind = kind_of(type(x))
    return kind.own_copy(x) if kind else x
