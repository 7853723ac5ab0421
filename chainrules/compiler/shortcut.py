"""The checks before a replay, written out for one signature. Building its key would cost more than a small replay."""

from __future__ import annotations

import numpy as np

from ..core.values.aliases import Arguments, Function, Value
from .errors import FAILED
from .replay.source import Source, define
from .signature import is_input
from .watching.snapshot import Snapshot

_EXACT = (int, bool, str, type(None))
_MOST_TESTS = 500


def shortcut(args: Arguments, snapshot: Snapshot, run: Function) -> Function | None:
    """A function of arguments like `args` that gives the result of `run`, or FAILED if anything may differ.

    None unless `args` are distinct arrays, numbers and strings, in tuples, lists and dicts.
    """
    source = Source(["args"])
    tests: list[str] = []
    inputs: list[str] = []
    mutable: dict[int, str] = {}

    def describe(x: Value, value: str) -> bool:
        cls, name, refer = type(x), source.variable(("test", len(tests))), source.refer
        tests.append(f"type({name} := {value}) is {refer(cls)}")
        if cls in (np.ndarray, list, dict) and mutable.setdefault(id(x), name) is not name:
            return False
        if cls is np.ndarray:
            tests.append(f"{name}.dtype is {refer(x.dtype)}")
            tests.append(f"{name}.shape == {refer(x.shape)} and {name}.strides == {refer(x.strides)}")
        if is_input(x):
            inputs.append(name)
        elif cls in _EXACT:
            tests.append(f"{name} == {refer(x)}")
        elif cls is tuple or cls is list:
            tests.append(f"len({name}) == {len(x)}")
            return all(describe(part, f"{name}[{i}]") for i, part in enumerate(x))
        elif cls is dict and all(type(key) is str for key in x):
            tests.append(f"[*{name}] == {refer(list(x))}")
            return all(describe(part, f"{name}[{refer(key)}]") for key, part in x.items())
        return is_input(x) or cls in _EXACT

    if not describe(args, source.variable("args")):
        return None
    if len(mutable) > 1:
        tests.append(f"len({{{', '.join(f'id({name})' for name in mutable.values())}}}) == {len(mutable)}")
    tests += snapshot.tests(source.refer)
    if len(tests) > _MOST_TESTS:
        return None
    source.lines.append(f"return {source.call(run, *inputs)} if {' and '.join(tests)} else {source.refer(FAILED)}")
    return define(source.code(), source.namespace, quiet=False)
