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
from .recorder import Recorder, the_recorder
from .values import Recorded

Arrays = list[Array]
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


def _held(recorder: Recorder, x: Array) -> tuple[Array, Node]:
    recorder.require_ours(x)
    value, node = x.held() if isinstance(x, Recorded) else (x, None)
    return value, node or recorder.graph.constant(value)


def _in_class_of(carry: Node, x: Array) -> Array:
    """A derivative may come as a NumPy scalar at one step, and as an array with no axes at the next."""
    kind = type(example_of(x))
    if kind is carry.kind or kind in PYTHON_DTYPES:
        return x
    return x[...] if carry.kind is np.ndarray else x[()]


def record_loop(scan: Scan, carry: Arrays, xs: Arrays, constants: Arrays) -> tuple[Arrays, Arrays]:
    """The last carry and the stacked results. The arrays are the recorder's own, or plain."""
    recorder, (length, reverse, python, _) = the_recorder(), scan.how
    graph = recorder.graph
    first, rows = ([_held(recorder, x) for x in group] for group in (carry, xs))
    constants = [x if isinstance(x, Recorded) else recorder.lift(x) for x in constants]
    given = [*first, *rows, *(x.held() for x in constants)]
    carries = [Node(CARRY, None, (node,), None, value) for value, node in first]
    row = [value[-reverse].item() if i in python else value[-reverse] for i, (value, _) in enumerate(rows)]
    slices = [Node(SLICE, None, (node,), None, value) for value, (_, node) in zip(row, rows)]
    start, guard = len(graph.nodes), recorder.last_guard
    try:
        step_carry = [recorder.wrap(value, node) for (value, _), node in zip(first, carries)]
        new, y = scan.step(step_carry, list(map(recorder.wrap, row, slices)), constants)
        following, ys = ([_held(recorder, x) for x in group] for group in (map(_in_class_of, carries, new), y))
    except BaseException as error:
        graph.discard_since(start)
        if isinstance(error, Exception):  # if the function caught it, that would stand for all the steps
            recorder.failure = recorder.failure or error
        raise
    for node, (value, handed_on) in zip(carries, following, strict=True):
        node.option = handed_on
        if not node.describes(value):
            graph.discard_since(start)
            recorder.abandon("the class or dtype of a scan's carry keeps changing")

    stacks = [Node(STACK, None, (node,), None, np.broadcast_to(y, (length, *node.shape))) for y, node in ys]
    finals = [Node(FINAL, None, (), node, value) for node, (value, _) in zip(carries, first)]
    before, body = _hoisted(graph.nodes[start:], {*carries, *slices})
    begin, end = (Node(op, None, (), Loop(length, reverse), None) for op in (LOOP, END))
    graph.nodes[start:] = [*before, begin, *carries, *slices, *body, *stacks, end, *finals]
    inputs = {node: value for value, node in given if node is not None and node.op is not CONSTANT}
    try:
        values = _run(recorder, inputs, [*finals, *stacks], graph.may_raise(body))
    except Mismatch:
        where = "" if recorder.last_guard is guard else f", as at {recorder.last_guard}"
        recorder.failure = Unrecordable(
            f"the steps of a scan differ in their branches, shapes or plain numbers{where}. Use np.where for "
            "branches, and pass what each step needs in xs"
        )
        raise recorder.failure from None
    wrapped = list(map(recorder.wrap, values, [*finals, *stacks]))
    return wrapped[: len(finals)], wrapped[len(finals) :]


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


def _run(recorder: Recorder, inputs: dict[Node, Array], results: list[Node], checks: list[Node]) -> Arrays:
    part = Graph()
    part.inputs, part.nodes = list(inputs), needed_nodes(recorder.graph.nodes, [*results, *checks], inputs)
    with recorder.suspended(always_replayed=True):
        run = (backends.build if _operations(part) > _WORTH_COMPILING else numpy_calls.build)(part, results)
        recorder.graph.programs.append(run)
        try:
            return run(*inputs.values())
        except Exception as error:
            recorder.failure = error
            raise


def _operations(graph: Graph) -> int:
    lengths, count = [], 0
    for node in graph.nodes:
        if node.op is LOOP:
            lengths.append(node.option.length)
        elif node.op is END:
            lengths.pop()
        count += math.prod(lengths)
    return count
