"""Two habits of an author's function that can spoil a rule: it overwrites an argument, or it saves state.

A rule's first calls are watched for both, which runs none of the author's code. Only if one shows is the rule tried
beside the point, by `trials`. If its code could still do either on another branch, a `Lookout` has it watched again
once that happens. Any other rule that is cleared costs nothing from then on.
"""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Collection
from typing import Any

from ..core.accumulation import copy_tangent
from ..core.authoring.linear import LinearRule
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.written import WrittenRule
from ..core.dispatch.config import RuleConfig
from ..core.dispatch.interception import ATOMS, traced_in
from ..core.dispatch.registry import forget_choices
from ..core.dispatch.rule import FORWARD, REVERSE, Match, Rule, rule_runner
from ..core.errors import RuleError, user_line
from ..core.values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..core.values.arrays import deferred_kind, example_of
from ..core.values.trees import Path, map_leaves, search
from ..tracing.draws import Draws
from ..tracing.inputs import Inputs
from ..tracing.reruns import largest
from .lookouts import Lookout, lookout_for, lookout_of, post, unless_new_habit, watched_calls
from .lost_writes import OverwrittenError
from .rule_checks import Line, dense_floats, in_isolation
from .saved_state import SavedState, can_write, generators_of, is_intact
from .trials import (
    Call,
    answer_of,
    can_be_spoilt,
    is_rerun,
    is_same,
    own_copies,
    reads_writes,
    require_same_defaults,
)

_WATCHED_CALLS = 2  # if the pullback shares an array: the first may write just what a plain call has left there
_read_late: weakref.WeakSet[Rule] = weakref.WeakSet()
"""The rules whose pullbacks may read what a later call has replaced."""
_confirmed: weakref.WeakKeyDictionary[Rule, set[tuple[str, ...]]] = weakref.WeakKeyDictionary()
"""The sets of parameters for which the rule's defaults have given the function's value."""


def is_watched(rule: Rule, direction: str) -> bool:
    if rule.pure or rule.shipped or type(rule) not in (WrittenRule, ScalarRule, LinearRule):
        return False
    return (watched_calls[rule][direction] if rule in watched_calls else 0) < _WATCHED_CALLS


def needs_vetting(match: Match) -> bool:
    """Whether a call in reverse mode must go through `vetted_reverse`."""
    return not (rule := match.rule).pure and (_is_suspect(rule, REVERSE) or bool(_guessed(match)))


def _is_suspect(rule: Rule, direction: str) -> bool:
    return rule in _read_late or rule in reads_writes or is_watched(rule, direction)


def _guessed(match: Match) -> tuple[str, ...]:
    """The parameters that have the rule's defaults because the function hides its own, until those are confirmed."""
    rule, shown = match.rule, match.layout.function
    if not (shown.more_positional or shown.more_keywords) or type(rule) is not WrittenRule or rule.shipped:
        return ()
    hidden = (*rule.parameters.positional[len(shown.positional) :], *rule.parameters.keyword_only)
    known = (*match.layout.names, *shown.defaults)
    names = tuple(name for name in hidden if name in rule.parameters.defaults and name not in known)
    return () if not match.layout.follow or names in _confirmed.get(rule, ()) else names


def _confirm_defaults(match: Match, f: Function, args: Arguments, kwargs: Keywords, moving: Collection[Path]) -> None:
    if (names := _guessed(match)) and not deferred_kind(search(inputs := (*args, *kwargs.values()), ATOMS)):
        in_isolation(require_same_defaults, Line(match, f, inputs, kwargs, moving), names)
        _confirmed.setdefault(match.rule, set()).add(names)
        forget_choices(changed=False)  # such calls may have plans now


def paths_of(inputs: Inputs) -> list[Path]:
    """Where the floats that have a derivative lie among the inputs."""
    return [(source.input, *source.path) for source in inputs.sources]


def _count(rule: Rule, direction: str, calls: int) -> None:
    watched_calls.setdefault(rule, collections.Counter())[direction] += calls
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
    if rule in reads_writes and is_mapped:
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
        _, pullback = in_isolation(vetted_reverse, match, None, f, *own_copies((args, kwargs)), moving)
        if getattr(pullback, "taken", None) and is_watched(match.rule, REVERSE):
            in_isolation(vetted_reverse, match, None, f, *own_copies((args, kwargs)), moving)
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
    _confirm_defaults(match, f, args, kwargs, moving)
    if not _is_suspect(rule, FORWARD):
        if not lookout_of(rule):
            return run()
        spare = tuple(map(copy_tangent, tangents))
        result = unless_new_habit(run, rule, (*args, *kwargs.values()), moving)
        return result or vetted_forward(match, config, spare, f, args, kwargs, moving)
    if not _is_plain((*args, *kwargs.values())):
        return _on_tracers(run, FORWARD, match, f, args, kwargs, moving)
    if type(rule) is not WrittenRule or not is_watched(rule, FORWARD):
        return run()
    call, spare = Call(match, f, args, kwargs, moving), tuple(map(copy_tangent, tangents))
    result = run()
    if call.undo_writes(result[0]):
        result = match.rule.forward(match, config, spare, f, args, kwargs)
    elif is_watched(rule, REVERSE) and can_write(rule, f, call.given):
        post(rule, None if rule in _read_late else Lookout(True))
    _count(match.rule, FORWARD, _WATCHED_CALLS)
    return result


def vetted_reverse(
    match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords, moving: Collection[Path]
) -> tuple[Value, Function]:
    """`Rule.reverse`, with a pullback that no later call can spoil."""
    rule, run = match.rule, functools.partial(match.rule.reverse, match, config, f, args, kwargs)
    _confirm_defaults(match, f, args, kwargs, moving)
    if not _is_suspect(rule, REVERSE):
        result = unless_new_habit(run, rule, (*args, *kwargs.values()), moving) if lookout_of(rule) else run()
        return result or vetted_reverse(match, config, f, args, kwargs, moving)
    call = Call(match, f, args, kwargs, moving)
    if not _is_plain(call.given):
        y, pullback = _on_tracers(run, REVERSE, match, f, args, kwargs, moving)
        return y, GuardedPullback(call, y, pullback) if rule in _read_late else pullback
    if rule in _read_late or not is_watched(rule, REVERSE):
        y, pullback = run()
        return y, GuardedPullback(call, y, pullback) if rule in _read_late else pullback
    state = SavedState(rule, f, call.given)
    y, pullback = run()
    state.compare(pullback, call.point())
    first = own_copies(y) if state.is_suspect else None  # it may lie in a buffer that each run writes to
    overwrote, taken = call.undo_writes(y), state.taken
    if state.is_suspect or overwrote:
        y, pullback, taken = *_after_trial(call, state, run, y, first, pullback), []
    post(rule, None if rule in _read_late else lookout_for(state, type(rule) is WrittenRule and not overwrote))
    _count(rule, REVERSE, 1 if state.is_unsettled and not overwrote else _WATCHED_CALLS)
    is_guarded = taken or rule in _read_late or is_watched(rule, REVERSE)
    return y, GuardedPullback(call, y, pullback, taken) if is_guarded else pullback


def _after_trial(
    call: Call, state: SavedState, run: Function, y: Value, first: Value, pullback: Function
) -> tuple[Value, Function]:
    """Try a suspect rule beside the point, then `run()` it afresh. The trial must not have moved the function on."""
    rule = call.match.rule
    is_spoilt = state.is_suspect and (
        REVERSE not in rule.directions or in_isolation(can_be_spoilt, call, state, y, pullback)
    )
    call.restore()
    state.generators.undo()
    y, pullback = run()
    scale = max(map(largest, dense_floats(first).values()), default=0.0)  # a solver may also return its residual
    if state.saved and not (
        state.is_opaque or is_rerun(y, first, scale) or Draws((call.f, call.given)).may_seed_itself
    ):
        raise _shared_state(rule, "and the function's result moves on with each call")
    if is_spoilt:
        _read_late.add(rule)
    return y, pullback


class GuardedPullback:
    """If the pullback no longer answers as it did at its call, the rule is run again."""

    def __init__(self, call: Call, y: Value, pullback: Function, taken: Collection[Any] = ()) -> None:
        self.call, self.y, self.pullback, self.taken = call, own_copies(y), pullback, taken
        self.answer = self._ask() if call.match.rule in _read_late and _is_plain(call.kept) else None

    def _ask(self) -> Value:
        return in_isolation(answer_of, self.call, self.y, self.pullback)

    def __call__(self, dy: AnyTangent) -> Value:
        rule, taken, self.taken = self.call.match.rule, self.taken, ()  # the pullback may write to them itself
        if not is_intact(taken):
            _read_late.add(rule)
            forget_choices(changed=False)  # its calls may have plans already
        if rule not in _read_late or (self.answer and is_same(self.answer, self._ask())):
            return self.pullback(dy)
        y, pullback = self.call.again()
        if not is_rerun(y, self.y):
            raise _shared_state(rule, "and a later call has replaced it. The function doesn't repeat its result")
        return pullback(dy)


def _shared_state(rule: Rule, problem: str) -> RuleError:
    return RuleError(
        f"{rule} reads state that its function's calls share, {problem}, at {user_line()}.\n"
        "Write an rrule that copies that state before it returns, and let its pullback use only the copy."
    )
