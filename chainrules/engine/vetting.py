"""Two habits of an author's function that can spoil a rule: it overwrites an argument, or it saves state.

A rule's first calls are watched for both, which runs none of the author's code. Only if one shows is the rule tried
beside the point. A rule that is cleared costs nothing from then on.
"""

from __future__ import annotations

import collections
import contextlib
import importlib.machinery
import sys
import weakref
from collections.abc import Collection, Iterable
from types import ModuleType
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
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import deferred_kind
from ..core.values.trees import Path, leaves, map_leaves, search
from ..tracing.constants import COPY_LIMIT, fingerprint
from ..tracing.inputs import Inputs
from ..tracing.reach import Reach
from ..tracing.reruns import same_floats
from .rule_checks import Line, dense_floats, generic, in_isolation

_WATCHED_CALLS = 2  # if the pullback shares an array: the first may write just what a plain call has left there
_FLOATS = {float, complex, np.float64, np.float32, np.complex128, np.complex64}
_STATELESS = {"numpy", "scipy", "pandas", "numba", "torch", "jax", "jaxlib", *sys.stdlib_module_names}
_calls: weakref.WeakKeyDictionary[Rule, collections.Counter[str]] = weakref.WeakKeyDictionary()
_read_late: weakref.WeakSet[Rule] = weakref.WeakSet()
"""The rules whose pullbacks may read what a later call has replaced."""


def is_watched(rule: Rule, direction: str) -> bool:
    if rule.pure or rule.shipped or type(rule) not in (WrittenRule, ScalarRule, LinearRule):
        return False
    return not getattr(rule, "ability", None) and (_calls[rule][direction] if rule in _calls else 0) < _WATCHED_CALLS


def needs_vetting(rule: Rule, nested: bool) -> bool:
    """Whether a call in reverse mode must go through `vetted_reverse`."""
    return not rule.pure and (rule in _read_late or (not nested and is_watched(rule, REVERSE)))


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
            return x.copy() if type(x) is np.ndarray and (x.nbytes <= COPY_LIMIT or path in self.moving) else x

        return map_leaves(visit, inputs)

    def again(self) -> tuple[Value, Function]:
        inputs, count = self.copied(self.kept), len(self.kept) - len(self.keywords)
        kwargs = dict(zip(self.keywords, inputs[count:]))
        return self.match.rule.reverse(self.match, None, self.f, inputs[:count], kwargs)

    def line(self, f: Function, moving: Collection[Path]) -> Line:
        return Line(self.match, f, self.kept, self.keywords, moving)

    def undo_writes(self) -> bool:
        """If the rule has overwritten an argument, put it back, and raise if the write spoils the rule."""
        if type(self.match.rule) is not WrittenRule:
            return False
        now: Any = dict(leaves(self.given))
        pairs = ((now.get(path), old) for path, old in leaves(self.kept) if type(old) is np.ndarray)
        written = [(x, old) for x, old in pairs if _is_overwritten(x, old)]
        for x, old in written:
            x[...] = old
        if written:
            in_isolation(_require_old_values_unread, self)
        return bool(written)


def _is_overwritten(x: Value, old: Array) -> bool:
    return x is not old and type(x) is np.ndarray and x.shape == old.shape and x.tobytes() != old.tobytes()


def _own(x: Value) -> Value:
    return map_leaves(lambda path, leaf: leaf.copy() if type(leaf) is np.ndarray else leaf, x)


def _count(rule: Rule, direction: str, calls: int) -> None:
    _calls.setdefault(rule, collections.Counter())[direction] += calls
    if direction == REVERSE and not is_watched(rule, REVERSE):
        forget_choices(changed=False)  # its plans need no longer ask


def _is_plain(args: Arguments, kwargs: Keywords) -> bool:
    inputs = (*args, *kwargs.values())
    return not (rule_runner.get() or traced_in(inputs) or deferred_kind(search(inputs, ATOMS)))


def vetted_forward(
    match: Match,
    config: RuleConfig | None,
    tangents: Arguments,
    f: Function,
    args: Arguments,
    kwargs: Keywords,
    moving: Collection[Path],
) -> tuple[Value, AnyTangent]:
    """`Rule.forward`. It reads saved state at once, so only an overwritten argument can spoil it."""
    if not (is_watched(match.rule, FORWARD) and _is_plain(args, kwargs)):
        return match.rule.forward(match, config, tangents, f, args, kwargs)
    call, spare = _Call(match, f, args, kwargs, moving), tuple(map(copy_tangent, tangents))
    result = match.rule.forward(match, config, tangents, f, args, kwargs)
    if call.undo_writes():
        result = match.rule.forward(match, config, spare, f, args, kwargs)
    _count(match.rule, FORWARD, _WATCHED_CALLS)
    return result


def vetted_reverse(
    match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords, moving: Collection[Path]
) -> tuple[Value, Function]:
    """`Rule.reverse`, with a pullback that no later call can spoil."""
    rule = match.rule
    if not needs_vetting(rule, False) or not _is_plain(args, kwargs):
        return rule.reverse(match, config, f, args, kwargs)
    call = _Call(match, f, args, kwargs, moving)
    if rule not in _read_late:
        lent = {id(x) for x in search(call.given, ATOMS)}
        roots = (f, vars(rule), args, kwargs)
        before = _State(roots, rule)
        y, pullback = rule.reverse(match, config, f, args, kwargs)
        read = _State((pullback, getattr(rule, "partials", None), getattr(rule, "transpose", None)), rule, skipped=f)
        shared = read.objects.keys() - lent
        saved = [x for x in _State(roots, rule).changed_since(before) if id(x) in shared]
        overwrote, shares = call.undo_writes(), bool(saved) or read.has_compiled_state()
        if shares and (any(np.asarray(x).dtype.kind in "biu" for x in saved) or in_isolation(_is_spoilt, call)):
            _read_late.add(rule)  # integers, such as indices, can't be nudged to find out
        if not (shares or overwrote):
            holds_array = not shared.isdisjoint(before.prints)
            _count(rule, REVERSE, 1 if holds_array else _WATCHED_CALLS)
            return y, GuardedPullback(call, y, pullback) if is_watched(rule, REVERSE) else pullback
        _count(rule, REVERSE, _WATCHED_CALLS)
    y, pullback = rule.reverse(match, config, f, args, kwargs)
    return y, GuardedPullback(call, y, pullback) if rule in _read_late else pullback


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
        left, right = ((line(at + h)[0] - value) / h for h in (-step, step))
    except Exception:  # the edge of its domain, say
        return
    if abs(slope - (left + right) / 2) > 10 * abs(left - right) + 1e-3 * abs(slope) + 10 * line.eps * abs(value) / step:
        raise RuleError(
            f"{call.match.rule} reads an argument after it has been overwritten, and gives a wrong derivative, at "
            f"{user_line()}.\nPass a copy to the function that overwrites it: f(x.copy())."
        )


class _State(Reach):
    """The floats and arrays that code can get at, but not through `rule` or the function `skipped`."""

    def __init__(self, roots: Iterable[object], rule: Rule, skipped: object = None) -> None:
        self._skipped = {id(rule), id(skipped)}
        super().__init__(roots, everything=True)
        arrays = (x for x in self.objects.values() if type(x) is np.ndarray and x.flags.writeable)
        self.prints = {id(x): fingerprint(x) for x in arrays}
        self.objects |= {id(x.base): x.base for x in self.objects.values() if type(x) is np.ndarray}

    def _is_new(self, x: object) -> bool:
        is_state = type(x) in _FLOATS or (super()._is_new(x) and id(x) not in self._skipped)
        return is_state and id(x) not in self.objects

    def _parts(self, x: Any) -> Iterable[object]:
        return x if type(x) in (list, tuple) and len(x) < 100 else super()._parts(x)

    def changed_since(self, old: _State) -> list[Array]:
        new = (x for key, x in self.objects.items() if type(x) in _FLOATS and key not in old.objects)
        written = [self.objects[key] for key, found in self.prints.items() if old.prints.get(key) != found]
        return [*new, *written]

    def has_compiled_state(self) -> bool:
        """Whether it reaches compiled code that may keep state of its own, as a static workspace or a plan."""
        return not self.complete or any(map(_is_compiled, self.objects.values()))


def _is_compiled(x: object) -> bool:
    cls = type(x)
    if cls.__name__ == "fortran" or any(base.__module__ == "_ctypes" for base in cls.__mro__):
        return True
    home = getattr(x, "__module__", None) if callable(x) else None
    module = x if issubclass(cls, ModuleType) else sys.modules.get(str(home or cls.__module__))
    fields = vars(module) if module is not None else {}
    is_extension = str(fields.get("__file__")).endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))
    return is_extension and fields["__name__"].partition(".")[0] not in _STATELESS


def _answer(call: _Call, y: Value, pullback: Function) -> Value:
    """Copies of the wanted entries that `pullback` gives for one fixed cotangent, or None if it fails."""
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        entries = pullback(tangent_from_parts(y, {path: generic(x) for path, x in dense_floats(y).items()}))
        wanted = [force(structural(unthunk(entries[i]))) for i in sorted({path[0] for path in call.moving})]
        return [np.array(x) for x in dense_floats(wanted).values()]
    return None


def _is_same(answer: Value, later: Value) -> bool:
    return answer is not None and later is not None and same_floats(answer, later, normwise=True)


def _is_spoilt(call: _Call) -> bool:
    """Whether a pullback gives another answer after a call in which every float is a little different."""
    y, pullback = call.again()
    answer = _answer(call, y, pullback)
    try:
        call.line(call.f, dense_floats(call.kept)).run(np.float64(-(2**-6)))
    except Exception:  # nothing has been learnt
        return True
    return not _is_same(answer, _answer(call, y, pullback))


class GuardedPullback:
    """If the pullback no longer answers as it did at its call, the rule is run again."""

    def __init__(self, call: _Call, y: Value, pullback: Function) -> None:
        self.call, self.y, self.pullback = call, _own(y), pullback
        self.answer = self._ask() if call.match.rule in _read_late else None

    def _ask(self) -> Value:
        return in_isolation(_answer, self.call, self.y, self.pullback)

    def __call__(self, dy: AnyTangent) -> Value:
        rule = self.call.match.rule
        if rule not in _read_late or _is_same(self.answer, self._ask()):
            return self.pullback(dy)
        y, pullback = in_isolation(self.call.again)
        if not same_floats(y, self.y, normwise=True):
            raise RuleError(
                f"the pullback of {rule} reads state that a later call has replaced, and the function doesn't repeat "
                f"its result, at {user_line()}.\nCopy that state in the rule, and let the pullback use the copy."
            )
        return pullback(dy)
