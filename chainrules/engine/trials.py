"""Running a suspect rule again, at its point and beside it, to find whether a write or shared state spoils it."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..core.authoring.written import WrittenRule
from ..core.dispatch.registry import forget_choices
from ..core.dispatch.rule import Match, Rule
from ..core.errors import RuleError, user_line
from ..core.projection import force
from ..core.tangent import structural, tangent_from_parts
from ..core.thunks import unthunk
from ..core.values.aliases import Arguments, Array, Function, Keywords, NDArray, Value
from ..core.values.arrays import TracerBase
from ..core.values.trees import Path, leaves, map_leaves
from ..tracing.constants import COPY_LIMIT, is_overwritten
from ..tracing.reruns import agree, largest, same_floats
from .lost_writes import OverwrittenError, lost_write, outputs
from .rule_checks import Line, dense_floats, generic, generic_step, in_isolation
from .saved_state import SavedState
from .singular.masks import shifted

reads_writes: weakref.WeakSet[Rule] = weakref.WeakSet()
"""The rules for batches that read what the body has written to an argument. Under vmap it writes to a copy."""
_RERUN = 1e-4
"""How far a rerun may differ, relative to its largest entry. A solver may start warm."""


class Call:
    """One call of a rule, with copies of its inputs from before it ran. `moving` has the paths of the traced floats."""

    def __init__(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, moving: Collection[Path]) -> None:
        self.match, self.f, self.moving, self.keywords = match, f, moving, kwargs
        self.given = (*args, *kwargs.values())
        self.kept = self.copied(self.given)

    def copied(self, inputs: Arguments) -> Any:
        """A large constant is guarded by the tape, and stays as it is."""

        def visit(path: Path, x: Value) -> Value:
            data = entries_of(x)
            return x.copy() if data is not None and (data.nbytes <= COPY_LIMIT or path in self.moving) else x

        return map_leaves(visit, inputs)

    def point(self) -> list[Value]:
        return [x for path, x in leaves(self.kept) if path in self.moving]

    def again(self, inputs: Arguments | None = None) -> tuple[Value, Function]:
        own, count = self.copied(inputs or self.kept), len(self.kept) - len(self.keywords)
        return self.match.rule.reverse(self.match, None, self.f, own[:count], dict(zip(self.keywords, own[count:])))

    def line(self, f: Function, moving: Collection[Path]) -> Line:
        return Line(self.match, f, self.kept, self.keywords, moving)

    def restore(self) -> list[Path]:
        """Put back the arguments that have been overwritten, and return their paths."""
        now: Any = dict(leaves(self.given))
        arrays = ((path, old) for path, old in leaves(self.kept) if entries_of(old) is not None)
        written = {path: old for path, old in arrays if _is_overwritten(now.get(path), old)}
        for path, old in written.items():
            x = now[path]
            if type(x) is np.ndarray:
                x[...] = old
            else:
                vars(x).update(vars(old.copy()))
        return list(written)

    def undo_writes(self, y: Value) -> bool:
        """`restore`, and raise if the write spoils the rule."""
        written = self.restore() if type(self.match.rule) is WrittenRule else []
        if written and (y is None or isinstance(y, (int, np.integer, np.bool_))):  # at most a status
            raise lost_write(self.f, user_line())
        if written:
            in_isolation(_require_old_values_unread, self)
            in_isolation(_note_outputs, self, y, written)
        return bool(written)


def entries_of(x: Value) -> NDArray | None:
    """A plain array, or the stored entries of a sparse one."""
    data = vars(x).get("data") if hasattr(type(x), "tocoo") and not isinstance(x, TracerBase) else x
    return data if type(data) is np.ndarray else None


def _is_overwritten(x: Value, old: Array) -> bool:
    if x is old or type(x) is not type(old) or x.shape != old.shape:
        return False
    return is_overwritten(x, old) if type(x) is np.ndarray else bool((x != old).nnz)


def own_copies(x: Value) -> Value:
    return map_leaves(lambda path, leaf: leaf if entries_of(leaf) is None else leaf.copy(), x)


def _require_old_values_unread(call: Call) -> None:
    """Raise if the rule is wrong because of the write. One that is right may read a factorisation that replaced `A`."""
    runs: list[None] = []

    def on_copies(*args: Value, **kwargs: Value) -> Value:
        runs.append(None)
        return call.f(*own_copies(args), **own_copies(kwargs))

    line, at = call.line(call.f, call.moving), np.float64(2**-10)
    step = line.eps**0.4 / 8
    try:
        (value, slope), (_, unharmed) = line(at), call.line(on_copies, call.moving)(at)
        if runs and np.isclose(slope, unharmed, line.eps**0.5, 0, True):
            return
        if getattr(call.f, "batched", False):
            reads_writes.add(call.match.rule)
        left, right = ((line(at + h)[0] - value) / h for h in (-step, step))
    except Exception:  # the edge of its domain, say
        return
    if abs(slope - (left + right) / 2) > 10 * abs(left - right) + 1e-3 * abs(slope) + 10 * line.eps * abs(value) / step:
        raise OverwrittenError(
            f"{call.match.rule} reads an argument after it has been overwritten, and gives a wrong derivative, at "
            f"{user_line()}.\nPass a copy to the function that overwrites it: f(x.copy())."
        )


def _note_outputs(call: Call, y: Value, written: list[Path]) -> None:
    """The caller may count on a write to an array that the result doesn't depend on, or that it can't stand for."""
    written = [path for path in written if path in dense_floats(call.kept)]
    found = dict.fromkeys(() if any(map(np.ndim, dense_floats(y).values())) else written, False)
    found |= {path: True for path in written if _is_unread(call, path)}
    if found:
        outputs.setdefault(call.match.rule, {}).update(found)
        forget_choices(changed=False)  # its calls may have plans already


def _is_unread(call: Call, path: Path) -> bool:
    for inputs in (*_nearby(call), call.kept):  # at the point itself, a factor of 0 may hide it
        line = Line(call.match, call.f, inputs, call.keywords, [path])
        with contextlib.suppress(Exception):
            return same_floats(own_copies(line.plain(0.0)), line.plain(2.0**-6))
    return False


def require_same_defaults(line: Line, names: Collection[str]) -> None:
    """The function doesn't show its defaults for these parameters, so the rule has used its own."""
    for t in (0.0, -(2.0**-6)):  # at 0, any factor gives the same
        try:
            y, plain = own_copies(line.run(t)[0]), own_copies(line.plain(t))
            differs = dense_floats(y).keys() == dense_floats(plain).keys() and not is_rerun(y, plain)
            differs = differs and is_rerun(line.plain(t), plain)
        except Exception:  # if it fails at the point itself, so will the real call
            continue
        if differs:
            raise RuleError(
                f"{line.match.rule} gives another value than its function, at {user_line()}. The function shows no "
                f"signature, so the rule has used its own default for {', '.join(map(repr, names))}.\n"
                "Give the rule the function's defaults, or pass that argument."
            )


def answer_of(call: Call, y: Value, pullback: Function) -> Value:
    """Copies of the wanted entries that `pullback` gives for one fixed cotangent, or None if it fails."""
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        entries = pullback(tangent_from_parts(y, {path: generic(x) for path, x in dense_floats(y).items()}))
        wanted = [force(structural(unthunk(entries[i]))) for i in sorted({path[0] for path in call.moving})]
        return [np.array(x) for x in dense_floats(wanted).values()]
    return None


def is_same(answer: Value, later: Value) -> bool:
    return answer is not None and later is not None and same_floats(answer, later, normwise=True)


def can_be_spoilt(call: Call, state: SavedState, y: Value, pullback: Function) -> bool:
    """Whether the call's pullback may give another answer after other calls."""
    answer = answer_of(call, y, pullback)
    for inputs in _nearby(call):
        try:
            call.again(inputs)
        except Exception:
            continue
        return not (is_same(answer, answer_of(call, y, pullback)) and state.has_moved())
    return True


def _nearby(call: Call) -> Iterator[Arguments]:
    """The inputs, with the floats a little different. A body may insist on symmetry, or on a constant's sum."""
    floats = dense_floats(call.kept)
    for paths, is_uniform in itertools.product((floats, call.moving), (False, True)):
        near = {
            path: shifted(x, (x if is_uniform else generic_step(x)) / -64)
            for path, x in floats.items()
            if path in paths and (np.any(x) or not is_uniform)
        }
        if near:
            yield map_leaves(near.get, call.kept)


def is_rerun(y: Value, first: Value, scale: float = 0.0) -> bool:
    new, old = dense_floats(y), dense_floats(first)
    return same_floats(y, first, normwise=True) or (
        new.keys() == old.keys()
        and all(agree(new[path], x, 0, _RERUN * (scale or largest(x))) for path, x in old.items())
    )
