"""The backward pass of a function that has met Dask arrays.

A call on arrays in memory gets a lazy cotangent if its result later meets lazy data. That cotangent is no larger than
the result, so the call's pullback runs as one Dask task, on NumPy arrays. So a model's parameters may pass through any
function with a rule, even one that Dask lacks, before they meet the data.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable

import dask
import numpy as np

from ..core.dispatch.rule import Match
from ..core.thunks import InplaceableThunk
from ..core.values.aliases import AnyTangent, Array, Value
from ..core.values.arrays import Spec, TracerBase, dtype_of, shape_of
from ..core.values.trees import Path
from ..engine import steps
from ..engine.backward import BackwardPass, DebuggingPass
from ..engine.linear_calls import transpose_step
from ..engine.singular.masks import looking
from ..engine.singular.probe import reporting
from ..engine.singular.repeating import with_own_arrays
from .alarms import listening
from .blocks import DerivativePlan, on_blocks
from .chunking import is_lazy
from .staying_lazy import StayingLazy

Step = tuple[Value, ...]
"""An entry of the tape: its pullback's function, its node, and what that function needs."""


class LazyPass(BackwardPass):
    on_lazy_values = False
    """Whether the present step's own arguments or result were lazy."""

    def add_in_place(self, node: int, dx: InplaceableThunk, like: Spec, dy: AnyTangent) -> bool:
        in_memory = not (is_lazy(dy) or is_lazy(self.cotangents[node]) or self.on_lazy_values)
        return in_memory and super().add_in_place(node, dx, like, dy)

    def run(self, seeds: Iterable[tuple[int, AnyTangent]], consume: bool) -> None:
        with listening(self.trace):
            super().run(seeds, consume)

    def _walk(self, tape: list[Step]) -> None:
        while tape:
            step = tape.pop()
            dy = self.cotangents[step[1]]
            self.on_lazy_values = dy is not None and step[1] in self.trace.deferred_nodes
            parts = dy if type(dy) is dict else {None: dy}
            if not self.on_lazy_values and not any(map(is_lazy, parts.values())):
                super()._walk([step])
                continue
            rule = step[2].rule if isinstance(step[2], Match) else None
            with StayingLazy(rule.function if rule else None, None, ours=rule is None or rule.traceable):
                if self.on_lazy_values or not self._defer(step, parts):
                    super()._walk([step])

    def _defer(self, step: Step, parts: dict[Path | None, AnyTangent]) -> bool:
        """Make the step a task, unless an outer differentiation has to follow it."""
        if self.trace.nested or any(isinstance(dy, TracerBase) for dy in parts.values()):
            return False
        if step[0] in (steps.call, steps.written, transpose_step):
            targets = {node: like for _, _, node, like in step[4]}
        elif step[0] is steps.write:
            _, _, target, _, source, shape, dtype, _ = step
            targets = {target: Spec(shape_of(parts[None]), dtype_of(parts[None])), source: Spec(shape, dtype)}
            targets.pop(None, None)
        else:
            return False
        if not all(type(like) is Spec for like in targets.values()):
            return False
        if looking.get():
            (found,) = dask.compute(parts)
            self.cotangents[step[1]] = found.get(None, found)
            return False
        results = [(False, like) for like in targets.values()]
        plan = DerivativePlan(
            "pullback",
            _Deferred(with_own_arrays(step), list(parts), targets),  # the tape holds large constants without copying
            0,
            [False] * len(parts),
            results,
        )
        self.cotangents[step[1]] = None
        self.done.append(step)
        for node, dx in zip(targets, on_blocks(plan, *parts.values())):
            self.add(node, dx)
        return True


class LazyDebuggingPass(LazyPass, DebuggingPass):
    """Checks those cotangents that are in memory."""


class _Deferred(BackwardPass):
    """One step, as a function from its cotangent's parts to the cotangents of its inputs."""

    plain = True

    def __init__(self, step: Step, paths: list[Path | None], targets: dict[int, Spec]) -> None:
        # An unpickled primitive registers its rules, so it must be met before the rule inside the step is.
        self.function = step[2].rule.function if isinstance(step[2], Match) else None
        self.step, self.paths, self.targets = step, paths, targets

    def __call__(self, *parts: Array) -> list[Array]:
        back = _Deferred(self.step, self.paths, self.targets)  # the task may run twice at once
        back.cotangents, back.owned = collections.defaultdict(lambda: None), set()  # type: ignore[assignment]
        dy = {path: part if np.ndim(part) else np.asarray(part)[()] for path, part in zip(self.paths, parts)}
        with np.errstate(all="ignore"):
            self.step[0](back, self.step, dy.get(None, dy))
        if back.mends and (report := reporting.get()):
            report()
        found = ((back.cotangents[node], like) for node, like in self.targets.items())
        return [np.zeros(like.shape, like.dtype) if dx is None else dx for dx, like in found]
