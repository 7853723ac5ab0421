"""What a replay leaves to Python."""

from __future__ import annotations

import math
from collections import Counter

from ..core.errors import name_of
from . import backends
from .graph import CALL, END, LOOP, LOOPING, MAP, PART, PRODUCT, VIEW, Graph, Node


def python_calls(graph: Graph, results: list[Node]) -> dict[str, int]:
    """Each operation that is not in native code, with the number of times that a replay runs it."""
    counts: Counter[str] = Counter()
    lengths = []
    for node in backends.left_to_python(graph, results):
        if node.op is LOOP:
            lengths.append(node.option.length)
        elif node.op is END:
            lengths.pop()
        elif node.op not in LOOPING and node.op is not PART:
            operands = ", ".join(f"{x.dtype}{list(x.shape) or ''}" for x in node.operands)
            counts[f"{_name(node)}({operands})"] += math.prod(lengths)
    return dict(counts.most_common())


def _name(node: Node) -> str:
    if node.op is CALL:
        return node.f.__self__.name
    if node.op is MAP or node.op is VIEW:
        return name_of(node.option if node.op is MAP else node.option[0])
    return "numpy.matmul" if node.op is PRODUCT else node.option if type(node.option) is str else node.op
