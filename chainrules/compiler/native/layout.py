"""Kernels as code without addresses, and a place in the workspace for each buffer that needs one.

Kernels that differ only in their addresses have equal code, and read those addresses from a table.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .statements import CODES, LARGE_BYTES, Access, Buffer, RowStatement, Statement, Step

LOAD, STORE, ACCUMULATE, CLEAR, ADDRESS = "load", "store", "accumulate", "clear", "address"
_LINE = 64


class Kernel:
    """One loop over `shape`. Its code is a list of operations, whose results are named by their places in it:

    (LOAD, code, strides, slot), (STORE, code, strides, slot, value), (ACCUMULATE, code, strides, slot, value,
    instruction), (CLEAR, code, bytes, slot), which runs before the loop,
    and (instruction, code to compute in, code of the result, *operands).

    A kernel that picks rows has an (ADDRESS, code, (), slot) for each of its three arrays, then (instruction, code).
    """

    __slots__ = ("accesses", "code", "shape", "statements")

    def __init__(self, statements: list[Statement]) -> None:
        self.shape, self.statements = statements[0].shape, statements
        self.accesses: list[Access] = []
        self.code: Any = ()
        written = set()
        for statement in statements:
            for source in statement.sources:
                if source not in written:
                    source[0].loaded = True
            written.add(statement.target)

    def encode(self) -> None:
        """To be called once it is known which buffers are read at all, and which lie outside the workspace."""
        code: list[Any] = []
        known: dict[Access, int] = {}
        final = {statement.target: statement for statement in self.statements}
        for statement in self.statements:
            operands, rows = [], type(statement) is RowStatement
            for source in () if rows else statement.sources:
                if source not in known:
                    known[source] = len(code)
                    code.append((LOAD, CODES[source[0].dtype], source[2], source[0].slot))
                    self.accesses.append(source)
                operands.append(known[source])
            target = statement.target
            buffer = target[0]
            result = CODES[buffer.dtype]
            if buffer.initial is not None and (buffer.loaded or buffer.exposed):
                code.append((CLEAR, result, buffer.nbytes, buffer.slot))
                self.accesses.append((buffer, 0, ()))
            buffer.initial = None
            if rows:
                self.accesses += [target, *statement.sources]
                code += [(ADDRESS, CODES[x.dtype], (), x.slot) for x, _, _ in self.accesses[-3:]]
                code.append((statement.instruction, result))
                continue
            if statement.reduces:
                code.append((ACCUMULATE, result, target[2], buffer.slot, operands[0], statement.instruction))
                self.accesses.append(target)
                continue
            known[target] = len(code)
            code.append((statement.instruction, statement.code, result, *operands))
            if (buffer.loaded or buffer.exposed) and final[target] is statement:
                code.append((STORE, result, target[2], buffer.slot, known[target]))
                self.accesses.append(target)
        self.code, self.statements = (self.shape, tuple(code)), []


class Layout:
    """The workspace: the flag of failed guards, the addresses of `outside` buffers, `constants`, then scratch space."""

    def __init__(self, parts: Iterable[list[Statement] | Step], mismatch: Buffer, results: list[Buffer]) -> None:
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
                        buffer.slot = len(self.outside)
        self.size = _aligned(8 * (len(self.outside) + 1))
        mismatch.loaded, mismatch.first = True, 0
        self._allocate(self._lifetimes(results), mismatch)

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

    def _allocate(self, touched: list[list[Buffer]], mismatch: Buffer) -> None:
        for buffer in self.constants:
            buffer.start = self._extend(_aligned(buffer.nbytes))
        for buffer in (mismatch, *self.constants):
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
