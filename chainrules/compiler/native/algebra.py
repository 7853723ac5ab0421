"""Lowering the linear algebra of small matrices. As in NumPy, it is done in float64.

A matrix that is singular or nearly so is left to NumPy, whose errors and special cases then hold.
"""

from __future__ import annotations

import math

import numpy as np

from ...core.values.aliases import Function, Shape, Value
from ..graph import ALGEBRA, VIEW, Node
from .emitting import BOOL, DOUBLE, Emitter
from .statements import Procedure, Region

_LARGEST, _WIDEST = 16, 64  # beyond so many rows or right-hand sides, LAPACK wins
_MOST_SUBSTITUTED = 1 << 22  # multiplications
_TRIANGLES = {"solve_lower": True, "solve_upper": False}


def _is_lower(solve: Node) -> bool | None:
    """Which triangle its matrix has, if it is known to have only one. NumPy's users solve with Cholesky factors."""
    a, lower = solve.operands[0], True
    while a.op is VIEW and _transposes(*a.option):
        a, lower = a.operands[0], not lower
    return _TRIANGLES.get(solve.option, lower if a.op is ALGEBRA and a.option == "cholesky" else None)


def _transposes(f: Function, arguments: Value) -> bool:
    return f in (np.transpose, np.matrix_transpose) and arguments in (((), ()), ((None,), ()))


class Algebra:
    def __init__(self, program: Emitter) -> None:
        self.program = program

    def lower(self, node: Node, a: Region, b: Region | None = None) -> Region | None:
        name, n = node.option, a.shape[-1]
        lower = _is_lower(node)
        if b is not None and lower is not None and len(a.shape) == 2 and len(b.shape) < 3:
            if n * math.prod(b.shape) > _MOST_SUBSTITUTED:
                return None
            y = self._substitute(a, b, lower)
        elif n > _LARGEST or (b is not None and len(b.shape) > 1 and b.shape[-1] > _WIDEST):
            return None
        elif b is not None:
            if name in _TRIANGLES:
                read = self.program.constant(np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T)
                a = self.program.elementwise("where", "d", DOUBLE, a.shape, [read, a, self.program.number(0, DOUBLE)])
            y = self._solve(a, b, node.shape)
        elif name == "cholesky":
            y = self.program.copy(a, Region.new(DOUBLE, a.shape))
            self._run("cholesky", y, n)
        elif name in ("sign", "logabsdet", "det"):
            y = self._determinant(name, self._eliminate(a, None, a.shape[:-2]))
        else:
            y = self._inverse(name, a)
        return y if node.dtype == DOUBLE and y.is_whole() else self.program.copy(y, Region.new(node.dtype, node.shape))

    def _run(self, name: str, work: Region, n: int) -> None:
        self.program.may_give_up = True
        self.program.items.append(
            Procedure(name, (math.prod(work.shape[:-2]), n, work.shape[-1]), work.buffer.count * n, work)
        )

    def _eliminate(self, a: Region, b: Region | None, stack: Shape) -> Region:
        """The matrices [u x], where a x = b, and the diagonal of u multiplies to det(a)."""
        n = a.shape[-1]
        work = Region.new(DOUBLE, (*stack, n, n + (b.shape[-1] if b else 0)))
        self.program.copy(a, work.indexed((..., (n,))))
        if b:
            self.program.copy(b, work.indexed((..., (n, None))))
        self._run("eliminate", work, n)
        return work

    def _substitute(self, a: Region, b: Region, lower: bool) -> Region:
        program, n = self.program, a.shape[0]
        a, x = (
            a if a.buffer.dtype == DOUBLE else program.copy(a, Region.new(DOUBLE, a.shape)),
            program.copy(b, Region.new(DOUBLE, b.shape)),
        )
        width = x.buffer.count // n
        program.may_give_up = True
        program.items.append(Procedure("substitute", (n, width, lower, *a.strides), n * x.buffer.count, x, a))
        return x

    def _solve(self, a: Region, b: Region, shape: Shape) -> Region:
        if len(b.shape) == 1:
            return self._eliminate(a, b.indexed((..., None)), shape[:-1]).indexed((..., -1))
        return self._eliminate(a, b, shape[:-2]).indexed((..., (a.shape[-1], None)))

    def _inverse(self, name: str, a: Region) -> Region:
        n, program = a.shape[-1], self.program
        work = self._eliminate(a, program.constant(np.eye(n)), a.shape[:-2])
        inverse = work.indexed((..., (n, None)))
        if name not in ("cofactors", "regular_inv"):
            return inverse
        *stack, down, across = inverse.strides
        transposed = Region(inverse.buffer, inverse.offset, inverse.shape, (*stack, across, down))
        if name == "regular_inv":  # these products measure the error that rounding leaves
            self._require_within(program.in_double("multiply", a, transposed), 1e12)
            return inverse
        det = self._determinant("det", work)
        self._require_within(program.in_double("reciprocal", det), 1e30)
        self._require_within(det, 1e30)
        return program.in_double("multiply", det.indexed((..., None, None)), transposed)

    def _require_within(self, x: Region, limit: float) -> None:
        program = self.program
        program.leave_to_numpy(program.in_double("greater", program.in_double("absolute", x), limit, dtype=BOOL))

    def _determinant(self, name: str, work: Region) -> Region:
        """NumPy too takes `det` from the sum of logarithms, which can't overflow on the way."""
        program, (*stack, down, across) = self.program, work.strides
        pivots = Region(work.buffer, 0, work.shape[:-1], (*stack, down + across))
        axis, shape = (len(stack),), work.shape[:-2]
        if name == "sign":
            return program.accumulate("multiply", DOUBLE, program.in_double("sign", pivots), axis, shape)
        logs = program.in_double("log", program.in_double("absolute", pivots))
        size = program.accumulate("add", DOUBLE, logs, axis, shape)
        if name == "logabsdet":
            return size
        return program.in_double("multiply", self._determinant("sign", work), program.in_double("exp", size))
