"""Lowering tanh together with its slope, so that one exponential serves both."""

from __future__ import annotations

from ..graph import Node
from .emitting import Emitter
from .statements import Region


class Hyperbolic:
    """With e = expm1(2 |x|) and q = 1 / (e + 2), tanh |x| = e / (e + 2) and sech(x)**2 = 4 q (1 - q)."""

    def __init__(self, program: Emitter, sloped: set[Node]) -> None:
        self.program, self.sloped = program, sloped
        self._grown: dict[Node, Region] = {}

    def lower(self, name: str, node: Node, x: Region) -> Region:
        do, operand = self.program.in_double, node.operands[0]
        if operand not in self._grown:
            self._grown[operand] = do("expm1", do("multiply", do("absolute", x), 2.0))
        e = self._grown[operand]
        if name == "tanh":
            e = do("minimum", e, 1e300)
            return do("copysign", do("divide", e, do("add", e, 2.0)), x, dtype=node.dtype)
        q = do("reciprocal", do("add", e, 2.0))
        return do("multiply", do("multiply", q, 4.0), do("subtract", 1.0, q), dtype=node.dtype)
