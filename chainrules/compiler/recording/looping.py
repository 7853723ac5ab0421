"""Recording a loop: its step is recorded once, and the loop is then run by a backend, for the values that follow it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.values.aliases import Array
from ...core.values.arrays import PYTHON_DTYPES, example_of
from .. import backends
from ..errors import Mismatch, Unrecordable
from ..graph import CALL, CARRY, CONSTANT, END, FINAL, LOOP, LOOPING, SLICE, STACK, Graph, Loop, Node, needed_nodes
from ..replay import numpy_calls
from .mending import Mended
from .recorder import Recorder, the_recorder
from .values import Recorded

Arrays = list[Array]
Held = tuple[Array, Node]
_DRAFTS = 5
_WORTH_COMPILING = 5000  # operations; generated NumPy calls finish fewer before LLVM would


class Scan:
    """`step(carry, x, constants)` returns `(carry, y)`. All five are lists of arrays, and it reads no other tracers.

    It is not a struct, so that engines pass it on as it is.
    """

    def __init__(self, step: Callable[[Arrays, Arrays, Arrays], tuple[Arrays, Arrays]], how: Manner) -> None:
        self.step, self.how = step, how


class Manner(NamedTuple):
    length: int
    reverse: bool = False
    python: frozenset[int] = frozenset()
    """The places of the `xs` whose entries are given as Python's numbers, which NumPy promotes differently."""
    may_vary: bool = False
    """Whether the step reaches code that might give another result if it were run again."""


def _held(recorder: Recorder, x: Array) -> Held:
    recorder.require_ours(x)
    value, node = x.held() if isinstance(x, Recorded) else (x, None)
    return value, node or recorder.graph.constant(value)


def _in_class_of(carry: Node, x: Array) -> Array:
    """A derivative may come as a NumPy scalar at one step, and as an array with no axes at the next."""
    kind = type(example_of(x))
    if kind is carry.kind or kind in PYTHON_DTYPES:
        return x
    return x[...] if carry.kind is np.ndarray else x[()]


class _Draft:
    """The loop, with its step recorded on the values of step number `t`, whose carry is `example`."""

    def __init__(
        self, scan: Scan, first: list[Held], rows: list[Held], constants: Arrays, t: int, example: Arrays
    ) -> None:
        recorder, (length, reverse, python, _) = the_recorder(), scan.how
        graph, at = recorder.graph, ~t if reverse else t
        self.start = len(graph.nodes)
        carries = [Node(CARRY, None, (node,), None, value) for value, node in first]
        row = [value[at].item() if i in python else value[at] for i, (value, _) in enumerate(rows)]
        slices = [Node(SLICE, None, (node,), None, value) for value, (_, node) in zip(row, rows)]
        try:
            new, y = scan.step(
                list(map(recorder.wrap, example, carries)), list(map(recorder.wrap, row, slices)), constants
            )
            following, ys = ([_held(recorder, x) for x in group] for group in (map(_in_class_of, carries, new), y))
            for node, (value, handed_on) in zip(carries, following, strict=True):
                node.option = handed_on
                if not node.describes(value):
                    recorder.abandon("the class or dtype of a scan's carry keeps changing")
        except BaseException as error:
            graph.discard_since(self.start)
            if isinstance(error, Exception):  # if the function caught it, that would stand for all the steps
                recorder.failure = recorder.failure or error
            raise
        self.stacks = [Node(STACK, None, (node,), None, np.broadcast_to(y, (length, *node.shape))) for y, node in ys]
        self.finals = [Node(FINAL, None, (), node, value) for node, (value, _) in zip(carries, first)]
        before, body = _hoisted(graph.nodes[self.start :], {*carries, *slices})
        begin, self.end = (Node(op, None, (), Loop(length, reverse, length), None) for op in (LOOP, END))
        graph.nodes[self.start :] = [*before, begin, *carries, *slices, *body, *self.stacks, self.end, *self.finals]
        self.checks = graph.may_raise(body)
        given = [*first, *rows, *(x.held() for x in constants)]
        self.inputs = {node: value for value, node in given if node is not None and node.op is not CONSTANT}

    def run(self, steps: int) -> Arrays | None:
        """The carry after so many steps, and then the stacks. None if a guard fails."""
        recorder, part, results = the_recorder(), Graph(), [*self.finals, *self.stacks]
        self.end.option = self.end.option._replace(steps=steps)
        part.inputs = list(self.inputs)
        part.nodes = needed_nodes(recorder.graph.nodes, [*results, *self.checks], self.inputs)
        with recorder.suspended(always_replayed=True):
            run = (backends.build if _operations(part) > _WORTH_COMPILING else numpy_calls.build)(part, results)
            recorder.graph.programs.append(run)
            try:
                return run(*self.inputs.values())
            except Mismatch:
                return None
            except Exception as error:
                recorder.failure = error
                raise

    def first_failure(self, carry: Arrays, length: int) -> tuple[int, Arrays]:
        """The first step whose guards fail, and its carry."""
        good, bad = 0, length
        while bad - good > 1:
            steps = min(2 * good + 8, (good + bad) // 2)
            if (values := self.run(steps)) is None:
                bad = steps
            else:
                good, carry = steps, values[: len(carry)]
        return good, carry


def record_loop(scan: Scan, carry: Arrays, xs: Arrays, constants: Arrays) -> tuple[Arrays, Arrays]:
    """The last carry and the stacked results. The arrays are the recorder's own, or plain.

    A step that fails the guards may only need a strong zero, as a masked one does. Its recording then suits all steps.
    """
    recorder, length = the_recorder(), scan.how.length
    first, rows = ([_held(recorder, x) for x in group] for group in (carry, xs))
    constants = [x if isinstance(x, Recorded) else recorder.lift(x) for x in constants]
    start = example = [value for value, _ in first]
    t, tried, mended, guard = 0, list[int](), Mended(), recorder.last_guard
    while t not in tried and len(tried) < _DRAFTS:
        tried.append(t)
        mended.count = 0
        recorder.loop_steps.append(mended)
        try:
            draft = _Draft(scan, first, rows, constants, t, example)
        finally:
            recorder.loop_steps.pop()
        if recorder.failure:  # the engine has caught it, as when it probes a singular step
            raise recorder.failure
        if (values := draft.run(length)) is not None:
            wrapped = list(map(recorder.wrap, values, [*draft.finals, *draft.stacks]))
            return wrapped[: len(first)], wrapped[len(first) :]
        t, example = draft.first_failure(start, length)
        recorder.graph.discard_since(draft.start)
    where = "" if recorder.last_guard is guard else f", as at {recorder.last_guard}"
    recorder.failure = Unrecordable(
        f"the steps of a scan differ in their branches, shapes or plain numbers{where}. Use np.where for branches, and "
        "pass what each step needs in xs"
    )
    raise recorder.failure


def _hoisted(nodes: Sequence[Node], varying: set[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes that are the same at every step, and the others. A user's call is made at each step all the same."""
    before, body = [], []
    for node in nodes:
        pinned = node.op in LOOPING or (node.op is CALL and node.option)
        if pinned or not varying.isdisjoint(node.operands):
            varying.add(node)
            body.append(node)
        else:
            before.append(node)
    return before, body


def _operations(graph: Graph) -> int:
    lengths, count = [], 0
    for node in graph.nodes:
        if node.op is LOOP:
            lengths.append(node.option.steps)
        elif node.op is END:
            lengths.pop()
        count += math.prod(lengths)
    return count
