"""A cheap look at each call of a rule whose code could overwrite an argument or save state, but has not so far."""

from __future__ import annotations

import collections
import operator
import weakref
from collections.abc import Collection, Sequence
from itertools import starmap
from types import CellType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.dispatch.interception import ATOMS, traced_in
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import forget_choices
from ..core.dispatch.rule import Match, Rule
from ..core.values.aliases import Arguments, Function, Keywords, Value
from ..core.values.trees import Path, search
from ..tracing.constants import COPY_LIMIT, is_overwritten
from ..tracing.reach import Variable
from ..tracing.surroundings import can_change, sample
from .lost_writes import note_writes
from .saved_state import ENDS, SavedState, is_users
from .trials import entries_of

if TYPE_CHECKING:
    from .differentiation import Differentiation
    from .steps import Operand

watched_calls: weakref.WeakKeyDictionary[Rule, collections.Counter[str]] = weakref.WeakKeyDictionary()
"""How many `vetting` has watched in each direction, and under "watches" how often a lookout has started it afresh."""
_WATCHES = 4  # a state that is harmless may change now and then


class Lookout(NamedTuple):
    """What a pullback can read, and some branch of the rule's code may write to."""

    arguments: bool
    variables: Sequence[Variable] = ()
    holders: Sequence[Any] = ()
    """Arrays, containers and cells."""
    attributes: Collection[str] = ()
    """Of the objects among the arguments."""

    def look(self, inputs: Sequence[Value]) -> list[Value]:
        seen = [space.get(name) for space, name in self.variables] if self.variables else []
        for name in self.attributes:
            seen += (vars(x).get(name) for x in inputs if type(x).__dictoffset__)
        for x in self.holders:
            if type(x) is np.ndarray:
                seen.append(sample(x).tobytes())
            elif type(x) is CellType:
                seen.append(x != CellType() and x.cell_contents)
            else:
                seen += x.values() if type(x) is dict else x
        return seen

    def sees_change(self, before: list[Value], inputs: Sequence[Value]) -> bool:
        now = self.look(inputs)
        if len(now) != len(before) or all(map(operator.is_, now, before)):
            return len(now) != len(before)
        return not all(a is b or (type(a) is bytes and a == b) for a, b in zip(now, before))


def lookout_for(state: SavedState, arguments: bool) -> Lookout:
    """For later calls: the shared state that the readers name, and that the watched call has left alone."""
    if state.around is None:
        return Lookout(False)
    named, busy = state.named(), {key for key, _ in state.changed}
    names = named.names.union(*(code.co_freevars for code in named.codes))
    names = (names if "setattr" in state.before.names else names & state.stored) - {k for _, k in state.changed}
    shared = [x for key, x in state.read_by_name().items() if key in state.after and key not in state.given]
    variables = [(space, name) for space, name in named.variables() if name in names]
    given = set(map(id, state.holders))
    objects = [x for x in shared if is_users(x) and type(x).__dictoffset__]
    variables += [(vars(x), name) for x in objects if id(x) not in given for name in names]
    attributes = names if given.intersection(map(id, objects)) else ()
    cells = {id(cell) for f in state.before.functions() for cell in f.__closure__ or ()}
    captured = (pair for f in named.functions() for pair in zip(f.__code__.co_freevars, f.__closure__ or ()))
    holders: list[object] = [cell for name, cell in captured if name in names and id(cell) in cells]
    for x in (x for x in shared if state.may_write and id(x) not in busy):
        if (type(x) in (list, dict) and len(x) <= 2 * ENDS) or (type(x) is np.ndarray and can_change(x)):
            holders.append(x)
    return Lookout(arguments and state.may_write, variables, holders, attributes)


class _Posts(weakref.WeakKeyDictionary[Rule, Lookout]):
    """A primitive holds those of its rules, so that they are freed with it. They don't travel."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Posts, ()


def lookout_of(rule: Rule) -> Lookout | None:
    posts = getattr(rule.function, "_lookouts", None)
    return posts.get(rule) if posts else None


def post(rule: Rule, lookout: Lookout | None) -> None:
    if lookout_of(rule):
        del rule.function._lookouts[rule]  # type: ignore[attr-defined]
    is_spent = rule in watched_calls and watched_calls[rule]["watches"] >= _WATCHES
    if lookout and any(lookout) and not is_spent and isinstance(rule.function, Primitive):
        vars(rule.function).setdefault("_lookouts", _Posts())[rule] = lookout


def _watch_again(rule: Rule) -> None:
    post(rule, None)
    watched_calls[rule] = collections.Counter(watches=watched_calls[rule]["watches"] + 1)
    forget_choices(changed=False)


def looking_out(
    lookout: Lookout | None,
    has_outputs: bool,
    record: Function,
    trace: Differentiation,
    match: Match,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    """A plan's way to `record` a call. If it shows a new habit, the call is left to the general way."""
    given, before = values.copy(), lookout.look(()) if lookout and (lookout.variables or lookout.holders) else None
    y = record(trace, match, f, args, values, kwargs, wanted)
    if lookout:
        is_new = before is not None and lookout.sees_change(before, ())
        for lent, x in zip(values, given) if lookout.arguments else ():
            is_new = is_new or (lent is not x and type(x) is np.ndarray and is_overwritten(lent, x))
        if is_new:
            _watch_again(match.rule)
            return NotImplemented
    if has_outputs and y is not NotImplemented:
        note_writes(trace, match.rule, f, (*args, *kwargs.values()))
    return y


def unless_new_habit(run: Function, rule: Rule, inputs: Arguments, moving: Collection[Path]) -> Any:
    """`run()`; or None, with the inputs as they were, if the rule must be watched again."""
    if (lookout := lookout_of(rule)) is None or traced_in(inputs):
        return run()
    traced = {path[0] for path in moving}
    arrays = ((i, entries_of(x)) for i, given in enumerate(inputs) for x in search(given, ATOMS))
    kept = [(x, x.copy()) for i, x in arrays if x is not None and (i in traced or x.nbytes <= COPY_LIMIT)]
    before, result = lookout.look(inputs), run()
    if not (lookout.sees_change(before, inputs) or (lookout.arguments and any(starmap(is_overwritten, kept)))):
        return result
    for x, old in kept:
        if is_overwritten(x, old):
            x[...] = old
    _watch_again(rule)
    return None
