"""When each value of a graph is last needed, and which writes can therefore be made in place."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..graph import CONSTANT, SLICE, UPDATE, VIEW, Graph, Node


class Lifetimes:
    def __init__(self, graph: Graph, results: Iterable[Node]) -> None:
        nodes, self._inputs = graph.nodes, set(graph.inputs)
        self.last: dict[Node, int] = {operand: i for i, node in enumerate(nodes) for operand in node.operands}
        """The position of the last node that reads each value directly. Results are read after all of them."""
        self.last.update(dict.fromkeys(results, len(nodes)))
        self.copied: set[Node] = set()
        """Views that are copied, as they are needed after a write to the array that they show."""
        self.in_place: set[Node] = set()
        """Updates that may overwrite their first operand."""
        self.viewed: set[Node] = set()
        """Values whose memory a view shares."""

        first_update = {node.operands[0]: i for i, node in reversed(list(enumerate(nodes))) if node.op is UPDATE}
        roots: dict[Node, Node] = {}  # for each view, the array whose memory it shares
        until = dict(self.last)  # like `last`, but counting reads through views
        for i, node in enumerate(nodes):
            if node.op is VIEW:
                root = roots.get(node.operands[0], node.operands[0])
                if self.last[node] >= first_update.get(root, len(nodes) + 1) > i:
                    self.copied.add(node)
                else:
                    roots[node] = root
                    until[root] = max(until[root], self.last[node])
                    if node.kind is np.ndarray:
                        self.viewed.add(root)
        for i, node in enumerate(nodes):
            if node.op is UPDATE:
                old, *others = node.operands
                if until[old] == i and old not in others and self.owns_memory(old):
                    self.in_place.add(node)

    def owns_memory(self, node: Node) -> bool:
        borrowed = node.op is CONSTANT or node.op is SLICE or node in self._inputs
        return not borrowed and (node.op is not VIEW or node in self.copied)
