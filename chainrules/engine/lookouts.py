"""A cheap look at each call of a rule whose code could overwrite an argument or save state, but has not so far."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Collection, Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from ..core.dispatch.primitive import Primitive
from ..core.dispatch.rule import Rule
from ..core.values.aliases import NDArray, Value
from ..tracing.constants import fingerprint
from ..tracing.reach import Variable
from ..tracing.surroundings import sample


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
    if lookout and any(lookout) and isinstance(rule.function, Primitive):
        vars(rule.function).setdefault("_lookouts", _Posts())[rule] = lookout


def is_overwritten(x: NDArray, old: NDArray) -> bool:
    if x.size < 4096 or x.strides != old.strides:
        return x.tobytes() != old.tobytes()
    return fingerprint(x) != fingerprint(old)
