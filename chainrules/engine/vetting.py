"""Two habits of an author's function that can spoil a rule: it overwrites an argument, or it saves state.

A rule's first calls are watched for both, which runs none of the author's code. Only if one shows is the rule tried
beside the point. A rule that is cleared costs nothing from then on.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..core.accumulation import copy_tangent
from ..core.authoring.linear import LinearRule
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.written import WrittenRule
from ..core.dispatch.config import RuleConfig
from ..core.dispatch.interception import ATOMS, traced_in
from ..core.dispatch.registry import forget_choices
from ..core.dispatch.rule import FORWARD, REVERSE, Match, Rule, rule_runner
from ..core.errors import RuleError, user_line
from ..core.projection import force
from ..core.tangent import structural, tangent_from_parts
from ..core.thunks import unthunk
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, NDArray, Value
from ..core.values.arrays import TracerBase, deferred_kind, example_of
from ..core.values.trees import Path, leaves, map_leaves, search
from ..tracing.constants import COPY_LIMIT
from ..tracing.draws import Draws
from ..tracing.inputs import Inputs
from ..tracing.reruns import agree, largest, same_floats
from .lost_writes import OverwrittenError, lost_write
from .rule_checks import Line, dense_floats, generic, generic_step, in_isolation
from .saved_state import SavedState, generators_of, is_intact
from .singular.masks import shifted

_WATCHED_CALLS = 2  # if the pullback shares an array: the first may write just what a plain call has left there
_calls: weakref.WeakKeyDictionary[Rule, collections.Counter[str]] = weakref.WeakKeyDictionary()
_read_late: weakref.WeakSet[Rule] = weakref.WeakSet()
"""The rules whose pullbacks may read what a later call has replaced."""
_read_writes: weakref.WeakSet[Rule] = weakref.WeakSet()
"""The rules for batches that read what the body has written to an argument. Under vmap it writes to a copy."""
_RERUN = 1e-4
"""How far a rerun may differ, relative to its largest entry. A solver may start warm."""


def is_watched(rule: Rule, direction: str) -> bool:
    if rule.pure or rule.shipped or type(rule) not in (WrittenRule, ScalarRule, LinearRule):
        return False
    return (_calls[rule][direction] if rule in _calls else 0) < _WATCHED_CALLS


def needs_vetting(rule: Rule) -> bool:
    """Whether a call in reverse mode must go through `vetted_reverse`."""
    return not rule.pure and (rule in _read_late or rule in _read_writes or is_watched(rule, REVERSE))


def paths_of(inputs: Inputs) -> list[Path]:
    """Where the floats that have a derivative lie among the inputs."""
    return [(source.input, *source.path) for source in inputs.sources]


class _Call:
    """One call of a rule, with copies of its inputs from before it ran. `moving` has the paths of the traced floats."""

    def __init__(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, moving: Collection[Path]) -> None:
        self.match, self.f, self.moving, self.keywords = match, f, moving, kwargs
        self.given = (*args, *kwargs.values())
        self.kept = self.copied(self.given)

    def copied(self, inputs: Arguments) -> Any:
        """A large constant is guarded by the tape, and stays as it is."""

        def visit(path: Path, x: Value) -> Value:
            data = _entries(x)
            return x.copy() if data is not None and (data.nbytes <= COPY_LIMIT or path in self.moving) else x

        return map_leaves(visit, inputs)

    def point(self) -> list[Value]:
        return [x for path, x in leaves(self.kept) if path in self.moving]

    def again(self, inputs: Arguments | None = None) -> tuple[Value, Function]:
        own, count = self.copied(inputs or self.kept), len(self.kept) - len(self.keywords)
        return self.match.rule.reverse(self.match, None, self.f, own[:count], dict(zip(self.keywords, own[count:])))

    def line(self, f: Function, moving: Collection[Path]) -> Line:
        return Line(self.match, f, self.kept, self.keywords, moving)

    def restore(self) -> bool:
        """Put back the arguments that have been overwritten. Returns whether there were any."""
        now: Any = dict(leaves(self.given))
        pairs = ((now.get(path), old) for path, old in leaves(self.kept) if _entries(old) is not None)
        written = [(x, old) for x, old in pairs if _is_overwritten(x, old)]
        for x, old in written:
            if type(x) is np.ndarray:
                x[...] = old
            else:
                vars(x).update(vars(old.copy()))
        return bool(written)

    def undo_writes(self, y: Value) -> bool:
        """`restore`, and raise if the write spoils the rule."""
        written = type(self.match.rule) is WrittenRule and self.restore()
        if written and (y is None or isinstance(y, (int, np.integer, np.bool_))):  # at most a status
            raise lost_write(self.f, user_line())
        if written:
            in_isolation(_require_old_values_unread, self)
        return written


def _entries(x: Value) -> NDArray | None:
    """A plain array, or the stored entries of a sparse one."""
    data = vars(x).get("data") if hasattr(type(x), "tocoo") and not isinstance(x, TracerBase) else x
    return data if type(data) is np.ndarray else None


def _is_overwritten(x: Value, old: Array) -> bool:
    if x is old or type(x) is not type(old) or x.shape != old.shape:
        return False
    return x.tobytes() != old.tobytes() if type(x) is np.ndarray else bool((x != old).nnz)


def _own(x: Value) -> Value:
    return map_leaves(lambda path, leaf: leaf if _entries(leaf) is None else leaf.copy(), x)


def _count(rule: Rule, direction: str, calls: int) -> None:
    _calls.setdefault(rule, collections.Counter())[direction] += calls
    if direction == REVERSE and not is_watched(rule, REVERSE):
        forget_choices(changed=False)  # its calls may have plans now


def _is_plain(inputs: Arguments) -> bool:
    return not (traced_in(inputs) or deferred_kind(search(inputs, ATOMS)))


def _on_tracers(
    run: Function,
    direction: str,
    match: Match,
    f: Function,
    args: Arguments,
    kwargs: Keywords,
    moving: Collection[Path],
) -> Any:
    """`run()` applies the rule to tracers, which hide what it does. Under vmap a scalar rule's body runs once."""
    rule, inputs, result = match.rule, (*args, *kwargs.values()), None
    is_mapped = any(x.owner.batches for x in traced_in(inputs))
    if is_watched(rule, direction) and not deferred_kind(search(inputs, ATOMS)):
        if is_mapped and type(rule) is ScalarRule:
            state, result = SavedState(rule, f, inputs), run()
            state.compare(None)
            if state.is_suspect:
                _rehearse(match, f, args, kwargs, moving)
            _count(rule, direction, 1 if state.is_unsettled else _WATCHED_CALLS)
        else:
            _rehearse(match, f, args, kwargs, moving)
    if rule in _read_writes and is_mapped:
        raise RuleError(
            f"{rule} reads what its function wrote to an argument, which vmap can't follow for batched=True, at "
            f"{user_line()}.\nReturn those values from the function."
        )
    if rule in _read_late and rule_runner.get() and not (direction == FORWARD and REVERSE not in rule.directions):
        raise _shared_state(rule, "which vmap and compile can't follow")
    return result or run()


def _rehearse(match: Match, f: Function, args: Arguments, kwargs: Keywords, moving: Collection[Path]) -> None:
    """Watch the rule on one example of plain values."""
    args, kwargs = map_leaves(lambda path, x: example_of(x), (args, kwargs))
    generators = generators_of(match.rule, f, args, kwargs)
    try:
        _, pullback = in_isolation(vetted_reverse, match, None, f, *_own((args, kwargs)), moving)
        if getattr(pullback, "taken", None) and is_watched(match.rule, REVERSE):
            in_isolation(vetted_reverse, match, None, f, *_own((args, kwargs)), moving)
    except OverwrittenError:
        raise
    except Exception:  # it may have only a forward direction. If it fails at the point itself, so will the real call
        pass
    generators.undo()
    for direction in (REVERSE, FORWARD):
        _count(match.rule, direction, _WATCHED_CALLS)


def vetted_forward(
    match: Match,
    config: RuleConfig | None,
    tangents: Arguments,
    f: Function,
    args: Arguments,
    kwargs: Keywords,
    moving: Collection[Path],
) -> tuple[Value, AnyTangent]:
    """`Rule.forward`. On plain values it reads saved state at once, so only an overwritten argument can spoil it."""
    rule, run = match.rule, functools.partial(match.rule.forward, match, config, tangents, f, args, kwargs)
    if not (is_watched(rule, FORWARD) or rule in _read_late or rule in _read_writes):
        return run()
    if not _is_plain((*args, *kwargs.values())):
        return _on_tracers(run, FORWARD, match, f, args, kwargs, moving)
    if type(rule) is not WrittenRule or not is_watched(rule, FORWARD):
        return run()
    call, spare = _Call(match, f, args, kwargs, moving), tuple(map(copy_tangent, tangents))
    result = run()
    if call.undo_writes(result[0]):
        result = match.rule.forward(match, config, spare, f, args, kwargs)
    _count(match.rule, FORWARD, _WATCHED_CALLS)
    return result


def vetted_reverse(
    match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords, moving: Collection[Path]
) -> tuple[Value, Function]:
    """`Rule.reverse`, with a pullback that no later call can spoil."""
    rule, run = match.rule, functools.partial(match.rule.reverse, match, config, f, args, kwargs)
    if not needs_vetting(rule):
        return run()
    call = _Call(match, f, args, kwargs, moving)
    if not _is_plain(call.given):
        y, pullback = _on_tracers(run, REVERSE, match, f, args, kwargs, moving)
        return y, GuardedPullback(call, y, pullback) if rule in _read_late else pullback
    if rule in _read_late or not is_watched(rule, REVERSE):
        y, pullback = run()
        return y, GuardedPullback(call, y, pullback) if rule in _read_late else pullback
    state = SavedState(rule, f, call.given)
    y, pullback = run()
    state.compare(pullback, call.point())
    first = _own(y) if state.is_suspect else None  # it may lie in a buffer that each run writes to
    overwrote, taken = call.undo_writes(y), state.taken
    if state.is_suspect or overwrote:
        y, pullback, taken = *_after_trial(call, state, run, y, first, pullback), []
    _count(rule, REVERSE, 1 if state.is_unsettled and not overwrote else _WATCHED_CALLS)
    is_guarded = taken or rule in _read_late or is_watched(rule, REVERSE)
    return y, GuardedPullback(call, y, pullback, taken) if is_guarded else pullback


def _after_trial(
    call: _Call, state: SavedState, run: Function, y: Value, first: Value, pullback: Function
) -> tuple[Value, Function]:
    """Try a suspect rule beside the point, then `run()` it afresh. The trial must not have moved the function on."""
    rule = call.match.rule
    is_spoilt = state.is_suspect and (
        REVERSE not in rule.directions or in_isolation(_is_spoilt, call, state, y, pullback)
    )
    call.restore()
    state.generators.undo()
    y, pullback = run()
    scale = max(map(largest, dense_floats(first).values()), default=0.0)  # a solver may also return its residual
    if state.saved and not (
        state.is_opaque or _is_rerun(y, first, scale) or Draws((call.f, call.given)).may_seed_itself
    ):
        raise _shared_state(rule, "and the function's result moves on with each call")
    if is_spoilt:
        _read_late.add(rule)
    return y, pullback


def _require_old_values_unread(call: _Call) -> None:
    """Raise if the rule is wrong because of the write. One that is right may read a factorisation that replaced `A`."""
    runs: list[None] = []

    def on_copies(*args: Value, **kwargs: Value) -> Value:
        runs.append(None)
        return call.f(*_own(args), **_own(kwargs))

    line, at = call.line(call.f, call.moving), np.float64(2**-10)
    step = line.eps**0.4 / 8
    try:
        (value, slope), (_, unharmed) = line(at), call.line(on_copies, call.moving)(at)
        if runs and np.isclose(slope, unharmed, line.eps**0.5, 0, True):
            return
        if getattr(call.f, "batched", False):
            _read_writes.add(call.match.rule)
        left, right = ((line(at + h)[0] - value) / h for h in (-step, step))
    except Exception:  # the edge of its domain, say
        return
    if abs(slope - (left + right) / 2) > 10 * abs(left - right) + 1e-3 * abs(slope) + 10 * line.eps * abs(value) / step:
        raise OverwrittenError(
            f"{call.match.rule} reads an argument after it has been overwritten, and gives a wrong derivative, at "
            f"{user_line()}.\nPass a copy to the function that overwrites it: f(x.copy())."
        )


def _answer(call: _Call, y: Value, pullback: Function) -> Value:
    """Copies of the wanted entries that `pullback` gives for one fixed cotangent, or None if it fails."""
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        entries = pullback(tangent_from_parts(y, {path: generic(x) for path, x in dense_floats(y).items()}))
        wanted = [force(structural(unthunk(entries[i]))) for i in sorted({path[0] for path in call.moving})]
        return [np.array(x) for x in dense_floats(wanted).values()]
    return None


def _is_same(answer: Value, later: Value) -> bool:
    return answer is not None and later is not None and same_floats(answer, later, normwise=True)


def _is_spoilt(call: _Call, state: SavedState, y: Value, pullback: Function) -> bool:
    """Whether the call's pullback may give another answer after other calls."""
    answer = _answer(call, y, pullback)
    for inputs in _nearby(call):
        try:
            call.again(inputs)
        except Exception:
            continue
        return not (_is_same(answer, _answer(call, y, pullback)) and state.has_moved())
    return True


def _nearby(call: _Call) -> Iterator[Arguments]:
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


class GuardedPullback:
    """If the pullback no longer answers as it did at its call, the rule is run again."""

    def __init__(self, call: _Call, y: Value, pullback: Function, taken: Collection[Any] = ()) -> None:
        self.call, self.y, self.pullback, self.taken = call, _own(y), pullback, taken
        self.answer = self._ask() if call.match.rule in _read_late and _is_plain(call.kept) else None

    def _ask(self) -> Value:
        return in_isolation(_answer, self.call, self.y, self.pullback)

    def __call__(self, dy: AnyTangent) -> Value:
        rule, taken, self.taken = self.call.match.rule, self.taken, ()  # the pullback may write to them itself
        if not is_intact(taken):
            _read_late.add(rule)
            forget_choices(changed=False)  # its calls may have plans already
        if rule not in _read_late or (self.answer and _is_same(self.answer, self._ask())):
            return self.pullback(dy)
        y, pullback = self.call.again()
        if not _is_rerun(y, self.y):
            raise _shared_state(rule, "and a later call has replaced it. The function doesn't repeat its result")
        return pullback(dy)


def _is_rerun(y: Value, first: Value, scale: float = 0.0) -> bool:
    new, old = dense_floats(y), dense_floats(first)
    return same_floats(y, first, normwise=True) or (
        new.keys() == old.keys()
        and all(agree(new[path], x, 0, _RERUN * (scale or largest(x))) for path, x in old.items())
    )


def _shared_state(rule: Rule, problem: str) -> RuleError:
    return RuleError(
        f"{rule} reads state that its function's calls share, {problem}, at {user_line()}.\n"
        "Write an rrule that copies that state before it returns, and let its pullback use only the copy."
    )
