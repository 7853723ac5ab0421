"""A graph as generated NumPy calls, for when there is no native code. Temporaries are freed or reused at once."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...core.values.aliases import Function, Value
from ..graph import CONSTANT, END, FINAL, GUARD, LOOP, LOOPING, MAP, SLICE, STACK, UPDATE, Graph, Loop, Node, nodes_in
from .lifetimes import Lifetimes
from .source import Source, define, require

_LARGE = 4096  # smaller arrays cost too little to allocate for reuse to pay


def build(graph: Graph, result: Value) -> Function:
    """A function of the graph's inputs that returns `result`, with a value for each node in it."""
    source, lifetimes = Source(graph.inputs), Lifetimes(graph, nodes_in(result))

    def name(node: Node) -> str:
        return source.refer(node.option) if node.op is CONSTANT else source.variable(node)

    steps: list[str] = []  # the variable of each open loop
    for i, node in enumerate(graph.nodes):
        operands = [name(operand) for operand in node.operands]
        if node.op is LOOP:
            steps.append(name(node))
            _begin_loop(source, node.option, steps[-1], name)
        elif node.op is END:
            _end_loop(source, node, operands, lifetimes)
            steps.pop()
        elif node.op is SLICE:
            python = "" if issubclass(node.kind, (np.ndarray, np.generic)) else ".item()"
            source.lines.append(f"{name(node)} = {operands[0]}[{steps[-1]}]{python}")
        elif node.op is STACK:
            source.lines.append(f"{name(node)}[{steps[-1]}] = {operands[0]}")
        elif node.op is FINAL:
            source.lines.append(f"{name(node)} = {name(node.option)}")
        if node.op in LOOPING:
            continue
        dead = [
            x for x in dict.fromkeys(node.operands) if lifetimes.last[x] == i and x.op is not CONSTANT and is_large(x)
        ]
        spare = [x for x in dead if _can_be_out(x, node) and lifetimes.owns_memory(x) and x not in lifetimes.viewed]
        if spare:
            value = source.call(node.option, *operands, f"out={name(spare[0])}")
        else:
            value = expression(source, node, operands, lifetimes, node in lifetimes.in_place)
        source.lines += [f"{name(node)} = {value}", *(f"del {name(x)}" for x in dead)]

    returned = source.build(result, lambda node: source.result(node, name(node), lifetimes.owns_memory(node)))
    source.lines.append(f"return {returned}")
    return define(source.code(), source.namespace, quiet=True)


def _begin_loop(source: Source, loop: Loop, step: str, name: Callable[[Node], str]) -> None:
    for carry in loop.carries:
        first = name(carry.operands[0])
        source.lines.append(f"{name(carry)} = {source.copy(first) if carry.kind is np.ndarray else first}")
    for stack in loop.stacks:
        source.lines.append(f"{name(stack)} = {source.call(np.empty, *map(source.refer, (stack.shape, stack.dtype)))}")
    source.begin_loop(step, range(loop.length)[:: -1 if loop.reverse else 1][: loop.steps])


def _end_loop(source: Source, end: Node, operands: list[str], lifetimes: Lifetimes) -> None:
    """Each carry gets memory of its own, which the next step may overwrite."""
    carries, values = end.option.carries, []
    for node, value, _ in zip(end.operands, operands, carries):
        own = lifetimes.owns_memory(node) and end.operands.count(node) == 1
        values.append(value if own or node.kind is not np.ndarray else source.copy(value))
    source.lines.append(f"[{', '.join(map(source.variable, carries))}] = {', '.join(values)}," if carries else "pass")
    source.end_loop()


def expression(source: Source, node: Node, operands: list[str], lifetimes: Lifetimes, in_place: bool) -> str:
    """The Python expression that computes a node."""
    if node.op is GUARD:
        return source.call(require, *operands, source.refer(node.option))
    if node.op is UPDATE and not in_place:
        return source.call(node.f, source.copy(operands[0]), *operands[1:])
    value = source.call(node.f, *operands)
    return source.copy(value) if node in lifetimes.copied and node.kind is np.ndarray else value


def is_large(node: Node) -> bool:
    return math.prod(node.shape) >= _LARGE


def _can_be_out(operand: Node, node: Node) -> bool:
    ufunc = node.op is MAP and isinstance(node.option, np.ufunc)
    return ufunc and operand.shape == node.shape and operand.dtype == node.dtype
