"""The names that a function's code can read, from its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
import re
import sys
from types import CodeType
from typing import NamedTuple

from ...core.values.variables import instructions_of
from ...tracing.instructions import ARRAY_MARKS, PANDAS_TESTS, habits_in

_VARIABLES = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELLS = {"LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"}

# A "tally" is a variable that is only counted up or appended to, such as a count of calls. It can't affect the result.
# To find those, each instruction is written as a letter: n loads a name, s stores one, c is a constant, + is +=,
# d duplicates, w swaps, g gets an item, p puts one, and a is `.append`.
_LETTERS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"), "n"),
    **dict.fromkeys(("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"), "s"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "c"),
    **dict.fromkeys(("COPY", "DUP_TOP", "DUP_TOP_TWO"), "d"),
    **dict.fromkeys(("SWAP", "ROT_TWO", "ROT_THREE"), "w"),
    **{"INPLACE_ADD": "+", "+=": "+", "BINARY_SUBSCR": "g", "[]": "g", "STORE_SUBSCR": "p"},
}
_TALLY = re.compile(r"nc\+w?s|ncd+gc\+w+p|na")  # n += 1, n[0] += 1, n.append
_NOT_NUMBERS = {"dict", "list", "tuple", "set", "str", "bytes", "bool", "slice"}
_LONGEST_TEST = 200  # instructions
_FIELD = re.compile(r"\{[^{}]*\}")


class Reads(NamedTuple):
    """Each table maps a name to whether its value can affect the result. It can't if the name is only a tally."""

    variables: dict[str, bool]
    cells: dict[str, bool]
    attributes: dict[str, bool]
    imports: frozenset[str]
    assigned: frozenset[str]
    """The attributes that it sets, which need not exist yet."""
    compares_identity: bool = False
    """Whether it may ask if two of its values are one object."""
    tests_type: bool = False
    """Whether it may tell a tracer from a number or an array by its `type`."""
    tests_truth: bool = False
    """Whether it asks if a value that it may have computed `is True` or `is False`."""
    catches: bool = False


def _letter(instruction: dis.Instruction) -> str:
    name = instruction.opname
    if name in ("LOAD_ATTR", "LOAD_METHOD") and instruction.argval == "append":
        return "a"
    return _LETTERS.get(instruction.argrepr if name == "BINARY_OP" else name, ".")


def _tallies(instructions: list[dis.Instruction]) -> set[int]:
    """The places of the names in statements that keep a count or a log."""
    places = set()
    for match in _TALLY.finditer("".join(map(_letter, instructions))):
        first, last = match.start(), match.end() - 1
        if match[0][-1] != "s" or instructions[first].argval == instructions[last].argval:
            places |= {first, last} if match[0][-1] == "s" else {first}
    return places


def formatted_attributes(text: str) -> list[str]:
    """The attributes that `text` would read as a format string, as "{0.rate}" does."""
    return [name for field in _FIELD.findall(text) for name in re.findall(r"\.([^\W\d]\w*)", field)]


def _tests_type(rest: list[dis.Instruction]) -> bool:
    """Whether the class that these instructions get from `type(x)` is used for more than to make or to name one."""
    depths = list(itertools.accumulate(dis.stack_effect(i.opcode, i.arg, jump=False) for i in rest))
    calls = [k for k, i in enumerate(rest) if i.opname.startswith("CALL") and depths[k] <= depths[0]]
    if not calls or rest[1].opname == "LOAD_ATTR":
        return not calls
    at = calls[0]
    operand = [i.argval for i in rest[1:at] if i.opname not in ("PRECALL", "PUSH_NULL")]
    count = rest[at].arg or 0
    if count == 3 or operand in (["self"], ["cls"]) or len(rest) < at + 2:
        return False
    if rest[at + 1].opname == "RETURN_VALUE" or len(rest) < at + 3:
        return rest[at + 1].opname == "RETURN_VALUE"
    first, second = rest[at + 1 : at + 3]
    if first.opname in _ATTRIBUTES:
        return not (first.argval == "__name__" and second.opname.startswith(("FORMAT", "CONVERT")))
    if first.opname == "LOAD_GLOBAL" and first.argval in _NOT_NUMBERS and second.opname in ("IS_OP", "COMPARE_OP"):
        return False
    for k in range(at + 1, len(rest)):
        if depths[k] <= depths[at] and (depths[k] < depths[k - 1] or "CALL" in rest[k].opname):  # it takes the class
            name, above = rest[k].opname, depths[k - 1] - depths[at]
            called = name == "CALL_FUNCTION_EX" or ("CALL" in name and above >= (rest[k].arg or 0))
            return not (called or name.startswith(("FORMAT", "CONVERT")))
    return True


def _compares_identity(before: dis.Instruction, instruction: dis.Instruction) -> bool:
    if instruction.opname == "IS_OP":
        return before.opname != "LOAD_CONST"
    return instruction.opname in _VARIABLES | _ATTRIBUTES and instruction.argval in ("id", "is_", "is_not")


def _tests_truth(operand: dis.Instruction, before: dis.Instruction, instruction: dis.Instruction) -> bool:
    """A global or an attribute is a setting."""
    is_setting = operand.opname in ("LOAD_GLOBAL", "LOAD_ATTR")
    return instruction.opname == "IS_OP" and type(before.argval) is bool and not is_setting


@functools.lru_cache(maxsize=2048)
def reads_of(code: CodeType) -> Reads:
    """What the code reads, with the functions and classes that are defined inside it."""
    instructions = list(instructions_of(code))
    tallies, found = _tallies(instructions), Reads({}, {}, {}, frozenset(), frozenset())
    imports = {i.argval for i in instructions if i.opname == "IMPORT_NAME"}
    assigned = {i.argval for i in instructions if i.opname == "STORE_ATTR"}
    for place, instruction in enumerate(instructions):
        for kinds, table in zip((_VARIABLES, _CELLS, _ATTRIBUTES), found[:3]):
            if instruction.opname in kinds:
                table[instruction.argval] = table.get(instruction.argval, False) or place not in tallies
        if instruction.opname == "MATCH_CLASS":  # its patterns read attributes that no instruction names
            found.variables["getattr"] = True
    compares = any(map(_compares_identity, instructions, instructions[1:]))
    truth = any(map(_tests_truth, instructions, instructions[1:], instructions[2:]))
    handles = "suppress" in code.co_names or any(i.opname == "POP_EXCEPT" for i in instructions)
    catches = handles and habits_in(code).catches
    uses = [k for k, i in enumerate(instructions) if i.opname == "LOAD_GLOBAL" and i.argval == "type"]
    tests = any(_tests_type(instructions[k : k + _LONGEST_TEST]) for k in uses)
    tests |= not ARRAY_MARKS.isdisjoint(x for x in code.co_consts if type(x) is str) and "hasattr" in code.co_names
    tests |= "pandas" in sys.modules and not PANDAS_TESTS.isdisjoint(code.co_names + code.co_freevars)
    for inner in code.co_consts:
        if isinstance(inner, str):
            found.attributes.update(dict.fromkeys(formatted_attributes(inner), True))
        if isinstance(inner, CodeType):
            below = reads_of(inner)
            compares, tests = compares or below.compares_identity, tests or below.tests_type
            truth, catches = truth or below.tests_truth, catches or below.catches
            imports |= below.imports
            assigned |= below.assigned
            for table, more in zip(found[:3], below[:3]):
                table.update({name: matters or table.get(name, False) for name, matters in more.items()})
    return Reads(*found[:3], frozenset(imports), frozenset(assigned), compares, tests, truth, catches)
