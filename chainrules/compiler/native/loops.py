"""Lowering a loop. Its carries have fixed places, and its slices and stacks are reached through cursors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..errors import NoNativeCode
from ..graph import END, FINAL, LOOP, STACK, Node
from .statements import Boundary, Buffer, Region, Step, is_native

if TYPE_CHECKING:
    from .lowering import Lowering


class Loops:
    def __init__(self, program: Lowering) -> None:
        self.program = program
        self._rows_of: dict[Node, Region] = {}
        """For each stack, this step's row."""
        self._loops: list[tuple[Node, int, Region, tuple[int, ...]]] = []
        """For each open loop: its node, its place among the items, its slots, and the bytes that its cursors move."""

    @property
    def is_open(self) -> bool:
        return bool(self._loops)

    def lower(self, node: Node) -> None:
        if node.op is LOOP:
            self._begin_loop(node)
        elif node.op is STACK:
            self.program.copy(self.program.region(node.operands[0]), self._rows_of[node])
        elif node.op is END:
            self._end_loop(node)
        elif node.op is FINAL:
            self.program.regions[node] = self.program.regions[node.option]

    def _begin_loop(self, node: Node) -> None:
        loop, slots = node.option, Region(self.program.head.words, self.program.head.new_slot(), (), ())
        self.program.head.new_slot()
        if not all(map(is_native, (*loop.carries, *loop.slices, *loop.stacks))):
            raise NoNativeCode("a loop carries an array that native code can't hold")
        for carry in loop.carries:
            self.program.regions[carry] = self.program.dense(self.program.region(carry.operands[0]))
        for stack in loop.stacks:
            self.program.regions[stack] = Region.new(stack.dtype, stack.shape)
        arrays = [self.program.region(x) for x in (*(x.operands[0] for x in loop.slices), *loop.stacks)]
        for x, array in zip((*loop.slices, *loop.stacks), arrays):
            cursor = Buffer(array.buffer.dtype, array.buffer.count)
            cursor.slot, cursor.moves, cursor.exposed = self.program.head.new_slot(), True, True
            row = Region(cursor, array.offset, array.shape[1:], array.strides[1:])
            (self._rows_of if x.op is STACK else self.program.regions)[x] = row
        strides = [array.strides[0] * array.buffer.dtype.itemsize for array in arrays]
        first_rows = [stride * (loop.length - 1) * loop.reverse for stride in strides]
        starts = [Region(array.buffer, 0, (), ()) for array in arrays]
        self.program.items.append(enter := Boundary("enter", (loop.steps, *first_rows), 1, slots, *starts))
        enter.length = loop.steps
        self._loops.append((node, len(self.program.items), slots, tuple([-s if loop.reverse else s for s in strides])))

    def _end_loop(self, node: Node) -> None:
        """If Python has a part in each step, it runs the loop too."""
        (begin, start, slots, strides), carries = self._loops.pop(), node.option.carries
        targets = {self.program.regions[carry].buffer for carry in carries}
        moves = []
        for carry in carries:
            old, new = self.program.regions[carry], self.program.region(carry.option)
            if new.buffer is not old.buffer or not new.is_whole():
                moves.append((self.program.dense(new) if new.buffer in targets else new, old))
        for new, old in moves:
            self.program.copy(new, old)
        by_python = any(isinstance(item, Step) for item in self.program.items[start:])
        self.program.items.append(end := Boundary("advance" if by_python else "repeat", strides, 1, slots))
        end.length = 0
        if by_python:
            self.program.items.insert(start, Step(begin, {}))
            self.program.items.append(Step(node, {}))
