"""Running a function under a trace: the two operations from which all the engine's public functions are made."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.dispatch.rule import rule_runner
from ..core.projection import project
from ..core.tangent import part_at, tangent_from_parts
from ..core.thunks import unthunk
from ..core.values.aliases import AnyTangent, Array, Function, Value
from ..core.values.arrays import cast, is_inexact, tangent_dtype
from ..core.values.trees import Path, leaves
from ..core.zeros import Symbolic
from ..tracing.boundary import Leaf, enter, ordinary, projected_parts, quick_leaf, run_function
from ..tracing.inputs import private_copy
from ..tracing.leaving import foreign
from ..tracing.running import running_traces
from ..tracing.trace import for_recording
from ..tracing.traced_array import TracedArray
from .backward import backward
from .differentiation import Differentiation
from .forward import ForwardTrace, as_node
from .lost_writes import require_no_lost_write
from .reverse import ReverseTrace
from .singular.gauge import gauging
from .singular.hindsight import review
from .singular.masks import anywhere, is_visible
from .singular.overflow import spoil_infinite_roots
from .singular.probe import Verdict, probing
from .singular.repeating import Pull, settle_later, with_own_arrays
from .singular.settling import (
    backward_checked_later,
    doubt_ties,
    guard_against_nan,
    refuse_if_handed_over,
    refuse_what_remains,
    settle_pull,
    settle_push,
)

Wanted = Callable[[Any], bool]


def run_traced(
    trace: Differentiation, f: Function, xs: Sequence[Value], traced: Sequence[Any]
) -> tuple[Any, list[Leaf], Any]:
    """The result and its leaves; or, if object arrays got in the way, the function to start again with."""
    for outer in running_traces():
        if outer.differentiates:
            trace.lengths, outer.had_inner = {}, True
    if gauge := gauging.get():
        gauge.attach(trace)
    try:
        y, outputs = run_function(trace, f, xs, traced)
    except Exception as error:
        return None, [], foreign.target.after_error(trace, f, xs, error)
    trace.kinks = None  # so that the tape can free their operands
    if trace.unused or trace.counts_on:
        require_no_lost_write(trace, f, xs, lambda near: Tape(f, near, once=True).y)
    return y, outputs, (trace.errors or trace.unpacked) and foreign.target.after_result(trace, f, xs, y)


def _has_overflowed(trace: Differentiation, outputs: list[Leaf], recording: object) -> bool:
    """Whether a value is infinite, and a root may be the reason. `compile` guards the answer."""
    if recording and (probing.get() or not trace.takes_roots()):
        return False
    for _, _, y in outputs:
        if math.isinf(y) if type(y) is np.float64 else is_visible(y) and _is_infinite(y):
            if trace.takes_roots():
                refuse_if_handed_over(lambda: "under a root")
                return not trace.deferred
            break
    return False


def _is_infinite(y: Array) -> bool:
    return bool(np.count_nonzero(np.isinf(y))) if type(y) is np.ndarray else anywhere(np.isinf(ignore_derivatives(y)))


def _node(trace: ReverseTrace, wants: Any, writable: bool, path: Path, leaf: Value) -> Any:
    """A leaf's place on the tape; None to trace it as a constant; False to leave it plain."""
    if wants is None or wants(leaf):
        return trace.new_node()
    return None if writable else False


class Tape:
    """`f(*xs)` in reverse mode: its value `y`, and a tape to pull cotangents back through.

    A tape that is used `once`, at once, frees its values as it goes, and need not copy large arguments. With
    `writable`, the arrays that are not `wanted` are traced as constants, so that writes don't reach them. A tape
    that is part of another's derivative leaves its singular points to that one, whose `verdicts` it is given.
    """

    spoilt = False

    def __init__(
        self,
        f: Function,
        xs: Sequence[Value],
        wanted: Sequence[Wanted] | None = None,
        once: bool = False,
        writable: bool = False,
        verdicts: list[Verdict] | None = None,
    ) -> None:
        trace = self.trace = ReverseTrace()
        self.f, self.xs, self.once, self.writable = f, xs, once, writable
        self.verdicts, trace.reused = verdicts, not once
        trace.guard.is_wary = not once
        keep = trace.guard.keep if once else private_copy

        traced, self.inputs = [], []
        for i, x in enumerate(xs):
            if wanted is None and type(x) is np.ndarray and x.dtype.kind == "f":  # the commonest argument
                node = trace.new_node()
                x, found = TracedArray(trace, keep(x), node), [quick_leaf(((), node, x))]
            else:
                x, found = enter(trace, x, functools.partial(_node, trace, wanted and wanted[i], writable), keep)
            traced.append(x)
            self.inputs.append(found)
        self.y, self.outputs, again = run_traced(trace, f, xs, traced)
        if trace.ties and not (again or probing.get()):
            doubt_ties(trace, self.inputs)
        if again:
            Tape.__init__(self, again, xs, wanted, once, writable, verdicts)
        elif trace.doubt or trace.deferred:  # a special case may return a constant where the function has a slope
            self.xs = xs if once else with_own_arrays(list(xs))
            known = {leaf.path for leaf in self.outputs}
            constants = ((path, y) for path, y in leaves(self.y) if path not in known and tangent_dtype(y))
            self.outputs += [Leaf(path, trace.new_node(), y) for path, y in constants]
        trace.guard.release()

    def pull(self, seeds: list[tuple[int, Any]]) -> list[dict[Path, Any]]:
        """For each argument, its non-zero cotangents. They share no memory."""
        trace, recording = self.trace, rule_runner.get()
        if not self.spoilt and _has_overflowed(trace, self.outputs, recording):
            self.spoilt = True
            spoil_infinite_roots(trace.tape)
        back = backward_checked_later(trace, seeds, self.once) if recording else backward(trace, seeds, self.once)
        pulled = []
        for found in self.inputs:
            parts = {}
            for path, node, x in found:
                if back.cotangents[node] is not None:
                    parts[path] = back.take(node, x)
            pulled.append(parts)
        if recording:
            guard_against_nan(pulled)
        if trace.verdicts and self.verdicts is not None:
            self.verdicts += trace.verdicts
        elif trace.verdicts:
            refuse_what_remains(trace.verdicts, pulled)
        if (trace.doubt or back.mends) and not probing.get():
            settle_pull(self, back, seeds, pulled)
        if trace.alarm:
            settle_later(trace, Pull.of(self, seeds).at, self.xs)
        return pulled

    def seeds(self, dy: AnyTangent) -> list[tuple[int, Any]]:
        dy = project(self.y, unthunk(dy))
        return [(leaf.node, part_at(dy, leaf.path)) for leaf in self.outputs]

    def parts(self, seeds: list[tuple[int, Any]]) -> dict[Path, Any]:
        """The non-zero cotangents, by their path in the list of arguments."""
        found = map(projected_parts, self.xs, self.pull(seeds))
        return {(i, *path): t for i, parts in enumerate(found) for path, t in parts.items()}

    def tangents(self, dy: AnyTangent) -> list[Any]:
        """A cotangent for each argument as rules take them, with symbolic zeros and Tangents."""
        return list(map(tangent_from_parts, self.xs, self.pull(self.seeds(dy))))

    def gradients(self, seeds: list[tuple[int, Any]]) -> tuple[Any, ...]:
        """A cotangent for each argument as users take them."""
        return tuple(map(ordinary, self.xs, self.pull(seeds)))


def push(
    f: Function, xs: Sequence[Value], dxs: Sequence[AnyTangent], new_trace: Callable[[], ForwardTrace] = ForwardTrace
) -> tuple[Any, dict[Path, Any]]:
    """`f(*xs)` in forward mode: its value, and the non-zero parts of its tangent."""
    trace = new_trace()
    floats, traced, moved = [], [], []
    for x, dx in zip(xs, dxs):
        dx = project(x, unthunk(dx), stated=True)
        if not isinstance(dx, Symbolic) and tangent_dtype(x) is not None and not is_inexact(x):
            x = cast(x, float)  # integers that move

        def node_for(path: Path, leaf: Value, dx: Any = dx) -> Any:
            node = for_recording(as_node(part_at(dx, path)))
            return node if isinstance(node, np.ndarray) else private_copy(node)

        floats.append(x)
        x, found = enter(trace, x, node_for, lambda array: array)
        traced.append(x)
        moved.append(found)
    y, outputs, again = run_traced(trace, f, xs, traced)
    if again:
        return push(again, xs, dxs, new_trace)
    parts = {leaf.path: private_copy(leaf.node) for leaf in outputs}
    if recording := rule_runner.get():
        guard_against_nan((y, parts))
    if (trace.unsure and not recording and not trace.deferred) or _has_overflowed(trace, outputs, recording):
        mended = review(Tape, f, floats, moved, outputs)
        parts |= {path: private_copy(dy) for path, dy in mended.items()}
    if trace.doubt and not probing.get():
        settle_push(trace, f, xs, moved, lambda near: push(f, near, dxs, new_trace), y, parts)
    if trace.alarm:
        settle_later(trace, functools.partial(push, f, new_trace=new_trace), xs, dxs)
    return y, parts
