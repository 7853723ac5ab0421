"""Which of its variables a function reads and which it rebinds, from its bytecode."""

from __future__ import annotations

import dis
import functools
from types import CodeType


@functools.lru_cache(maxsize=256)
def instructions_of(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG")


def used_variables(code: CodeType) -> set[object]:
    """Every variable that the code may read, among other things that its instructions name."""
    used: set[object] = set(code.co_cellvars)
    for instruction in instructions_of(code):
        used.update(instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval])
    return used


@functools.lru_cache(maxsize=1024)
def assigned_variables(code: CodeType) -> frozenset[str]:
    """The variables that a function rebinds with `nonlocal`. They must stay shared with the code around it."""
    own = {i.argval for i in instructions_of(code) if i.opname in ("STORE_DEREF", "DELETE_DEREF")}
    return frozenset(own).union(*(assigned_variables(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
