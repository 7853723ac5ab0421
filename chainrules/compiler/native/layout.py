"""Encoding each kernel as a list of operations, and giving each buffer that needs memory a place in the workspace.

Kernels that differ only in their addresses have equal code, and read those addresses from a table.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from ...core.values.aliases import Shape
from .statements import CODES, LARGE_BYTES, Access, Boundary, Buffer, Head, Procedure, Statement, Step

LOAD, STORE, ACCUMULATE, CLEAR, ADDRESS = "load", "store", "accumulate", "clear", "address"
_LINE = 64  # bytes in a cache line


class Compute(NamedTuple):
    """An instruction in a kernel. Values are named by the positions of the operations that give them."""

    name: str
    code: str
    """The dtype to compute in."""
    result: str
    operands: tuple[int, ...]
    """For a procedure, its options."""


class Memory(NamedTuple):
    """An operation of a kernel that touches a buffer. Each takes the next address from the kernel's table.

    CLEAR zeroes the buffer before the loop. ADDRESS only names it, for a procedure.
    """

    name: str
    code: str
    strides: Shape
    outside: bool
    """Whether the buffer lies outside the workspace. The table then gives its slot before the offset."""
    value: int = -1
    """What to STORE or ACCUMULATE."""
    combine: str = ""
    """The instruction to ACCUMULATE with."""
    nbytes: int = 0
    """How much to CLEAR."""


Code = tuple[Shape, tuple[Compute | Memory, ...]]


class Kernel:
    """One loop. `code` is its shape and its operations, and `accesses` has an entry for each `Memory` among those."""

    __slots__ = ("accesses", "boundary", "code", "runs", "shape", "statements")

    def __init__(self, statements: list[Statement]) -> None:
        self.shape, self.statements = statements[0].shape, statements
        self.accesses: list[Access] = []
        self.code: Code = (), ()
        self.boundary = statements[0] if type(statements[0]) is Boundary else None
        self.runs = 1
        """How many times a call runs it."""
        written = set()
        for statement in statements:
            for source in statement.sources:
                if source not in written:
                    source[0].loaded = True
            written.add(statement.target)
            statement.target[0].loaded |= isinstance(statement, Procedure)

    def encode(self) -> None:
        """To be called once it is known which buffers are read at all, and which lie outside the workspace."""
        ops: list[Compute | Memory] = []
        known: dict[Access, int] = {}
        final = {statement.target: statement for statement in self.statements}

        def touch(name: str, access: Access, *details: Any) -> None:
            buffer, _, strides = access
            ops.append(Memory(name, CODES[buffer.dtype], strides, buffer.slot is not None, *details))
            self.accesses.append(access)

        for statement in self.statements:
            operands = []
            for source in () if isinstance(statement, Procedure) else statement.sources:
                if source not in known:
                    known[source] = len(ops)
                    touch(LOAD, source)
                operands.append(known[source])
            target = statement.target
            buffer = target[0]
            needed = buffer.loaded or buffer.exposed
            if buffer.initial is not None and needed:
                touch(CLEAR, (buffer, 0, ()), -1, "", buffer.nbytes)
            buffer.initial = None
            if isinstance(statement, Procedure):
                for access in (target, *statement.sources):
                    touch(ADDRESS, access)
                ops.append(Compute(statement.instruction, statement.code, statement.code, statement.options))
            elif statement.reduces:
                touch(ACCUMULATE, target, operands[0], statement.instruction)
            else:
                known[target] = len(ops)
                ops.append(Compute(statement.instruction, statement.code, CODES[buffer.dtype], tuple(operands)))
                if needed and final[target] is statement:
                    touch(STORE, target, known[target])
        self.code, self.statements = (self.shape, tuple(ops)), []


class Layout:
    """The workspace: the `head`, which holds flags, counters and addresses, then `constants`, then scratch space."""

    def __init__(self, parts: Iterable[list[Statement] | Step], head: Head, results: list[Buffer]) -> None:
        """Those of the `results` that have a slot already are allocated by each call."""
        self.schedule = [part if isinstance(part, Step) else Kernel(part) for part in parts]
        self.outside = [buffer for buffer in results if buffer.slot is not None]
        self.constants: list[Buffer] = []
        for kernel in self.schedule:
            for statement in kernel.statements if isinstance(kernel, Kernel) else ():
                for buffer, _, _ in statement.sources:
                    foreign = buffer.data is not None or buffer.source is not None
                    if foreign and buffer.slot is None and buffer.nbytes > LARGE_BYTES:
                        self.outside.append(buffer)
                        buffer.slot = head.new_slot()
        self.slots = head.new_slot()
        self.size = _aligned(8 * self.slots)
        fixed = [head.flags, head.words]
        for buffer in fixed:
            buffer.loaded, buffer.first = True, 0
        self._allocate(self._through_loops(self._lifetimes(results)), fixed)

    def _through_loops(self, touched: list[list[Buffer]]) -> list[list[Buffer]]:
        """What a loop finds at its start must last until its end, for the next step."""
        first = {buffer: place for place in reversed(range(len(touched))) for buffer in touched[place]}
        starts, runs = [], [1]
        for place, part in enumerate(self.schedule):
            if isinstance(part, Kernel):
                part.runs = runs[-1]
                if part.boundary and part.boundary.length:
                    starts.append(place)
                    runs.append(runs[-1] * part.boundary.length)
                elif part.boundary:
                    start, _ = starts.pop(), runs.pop()
                    older = {
                        buffer: None for buffers in touched[start:place] for buffer in buffers if first[buffer] <= start
                    }
                    touched[place] += older
                    for buffer in older:
                        buffer.last = max(buffer.last, place)
        return touched

    def _lifetimes(self, results: list[Buffer]) -> list[list[Buffer]]:
        """For each kernel or step, the buffers that it touches."""
        touched = []
        for place, part in enumerate(self.schedule):
            if isinstance(part, Kernel):
                part.encode()
                buffers = [access[0] for access in part.accesses]
            else:
                buffers = part.reads + [buffer for buffer in part.writes if buffer.loaded or part.out is not None]
            for buffer in buffers:
                buffer.last = place
                if buffer.data is not None and buffer.first < 0 and buffer.slot is None:
                    buffer.first = place
                    self.constants.append(buffer)
            touched.append(buffers)
        for buffer in results:
            buffer.last = len(self.schedule)
        return touched

    def _allocate(self, touched: list[list[Buffer]], fixed: list[Buffer]) -> None:
        for buffer in self.constants:
            buffer.start = self._extend(_aligned(buffer.nbytes))
        for buffer in (*fixed, *self.constants):
            buffer.last = len(touched)
        free: dict[int, list[int]] = {}
        for place, buffers in enumerate(touched):
            for buffer in buffers:
                if buffer.first < 0 and buffer.slot is None:
                    size = _aligned(buffer.nbytes)
                    buffer.first, buffer.start = place, free[size].pop() if free.get(size) else self._extend(size)
            for buffer in buffers:
                if buffer.last == place and buffer.slot is None:
                    buffer.last = -1
                    free.setdefault(_aligned(buffer.nbytes), []).append(buffer.start)

    def _extend(self, size: int) -> int:
        start = self.size if size < _LINE else -(-self.size // _LINE) * _LINE
        self.size = start + size
        return start


def _aligned(size: int) -> int:
    return -(-size // 8) * 8 if size < _LINE else -(-size // _LINE) * _LINE
