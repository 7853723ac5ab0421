"""Gathering statements of one shape into kernels, so that what passes between them stays in registers."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from ...core.values.aliases import Shape
from .statements import CODES, Access, Boundary, Buffer, Procedure, Region, Statement, Step

_SHORTEST, _LONGEST = 24, 96  # statements in a kernel that is cut from a longer run
_WORTH_SINKING = 256  # entries
_CONTEXT = 8  # statements that are hashed to choose a cut


class Group:
    """Statements that can run in one loop. `reads` and `writes` hold each buffer's access, None if several."""

    __slots__ = ("place", "reads", "shape", "statements", "writes")

    def __init__(self, shape: Shape, place: int) -> None:
        self.shape, self.place = shape, place
        self.statements: list[Statement] = []
        self.reads: dict[Buffer, Access | None] = {}
        self.writes: dict[Buffer, Access | None] = {}

    def admits(self, statement: Statement) -> bool:
        """Whether it may join: it depends on no later group, and on this one only through the current entry."""
        target = statement.target
        buffer = target[0]
        if buffer.written_in > self.place or buffer.read_in > self.place:
            return False
        for source in statement.sources:
            if source[0].written_in > self.place or self.writes.get(source[0], source) != source:
                return False
        return self.writes.get(buffer, target) == target and self.reads.get(buffer, target) == target

    def may_sink(self) -> bool:
        """Whether it could run after all the later groups. That is worth asking only for a long loop."""
        if math.prod(self.shape) < _WORTH_SINKING or any(buffer.read_in > self.place for buffer in self.writes):
            return False
        return all(buffer.written_in <= self.place for buffer in (*self.reads, *self.writes))

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)
        buffer = statement.target[0]
        buffer.written_in = place = self.place
        for source in statement.sources:
            if source[0].read_in < place:
                source[0].read_in = place
        if self.shape:  # with no loop, statements simply run in order
            self.writes[buffer] = None if statement.reduces else statement.target
            for source in statement.sources:
                self.reads[source[0]] = source if self.reads.get(source[0], source) == source else None


def fuse(items: Iterable[Statement | Step]) -> Iterator[list[Statement] | Step]:
    """The steps, and the statements of each kernel. A statement joins the latest group of its shape, if it can."""
    order: list[Group | Step] = []
    latest: dict[Shape, Group] = {}
    for item in items:
        if isinstance(item, Step):
            for buffer in item.reads:
                buffer.read_in = len(order)
            for buffer in item.writes:
                buffer.written_in = len(order)
            order.append(item)
            continue
        if isinstance(item, Procedure):
            if type(item) is Boundary:
                latest.clear()
            order.append(alone := Group((), len(order)))
            alone.add(item)
            continue
        group = latest.get(item.shape)
        if group is not None and not group.admits(item) and group.place + 1 < len(order) and group.may_sink():
            statements, group.statements = group.statements, []
            group = latest[item.shape] = Group(item.shape, len(order))
            order.append(group)
            for statement in statements:
                group.add(statement)
        if group is None or not group.admits(item):
            group = latest[item.shape] = Group(item.shape, len(order))
            order.append(group)
        group.add(item)
    for entry in order:
        if isinstance(entry, Step):
            yield entry
            continue
        for piece in _split(entry.statements) if entry.statements else ():
            for statement in piece:
                initial = statement.target[0].initial
                if (
                    initial is not None and initial.data is not None and any(initial.data.tobytes())
                ):  # the kernel itself clears a buffer to zero
                    yield [_filling(statement.target[0])]
            yield piece


def _filling(buffer: Buffer) -> Statement:
    number, buffer.initial = buffer.initial, None
    assert number is not None
    return Statement(
        "copy", CODES[buffer.dtype], Region(buffer, 0, (buffer.count,), (1,)), [Region(number, 0, (), ())], False
    )


def _split(statements: list[Statement]) -> Iterator[list[Statement]]:
    """Cut a long run where the instructions before the cut have the least hash.

    The cuts then fall at the same place in each iteration of an unrolled loop, so the pieces share machine code.
    """
    start = 0
    if len(statements) > _LONGEST:
        codes = np.array([zlib.crc32(statement.instruction.encode()) for statement in statements])
        hashes = np.convolve(codes, 7 ** np.arange(_CONTEXT))[: len(codes)] % 65521
        while len(statements) - start > _LONGEST:
            stop = start + _LONGEST - int(hashes[start + _SHORTEST : start + _LONGEST][::-1].argmin())
            yield statements[start:stop]
            start = stop
    yield statements[start:]
