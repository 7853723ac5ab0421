"""Calls that are not elementwise, when their rule is shipped and takes the arguments just as they are spelt."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.arrays import Spec
from ...core.composite import CompositeRule
from ...core.constant import ConstantRule
from ...core.interception import ATOMS
from ...core.linear import LinearRule
from ...core.lookup import find
from ...core.parameters import Arguments, Keywords, by_position, parameters_of
from ...core.registry import registry_in_force
from ...core.rule import REVERSE, LeftOut, Match
from ...core.rule_results import project_input
from ...core.spelling import Function, numpy_name
from ...core.thunks import Thunk, unthunk
from ...core.written import WrittenRule
from ..reverse import ReverseTrace
from ..sharing import independent
from ..short_ways import NUMBERS
from ..steps import SCALAR, receive_transposed
from ..traced import TracedScalar
from ..traced_array import TracedArray
from .values import select

if TYPE_CHECKING:
    from ..backward import BackwardPass

ndarray, float64 = np.ndarray, np.float64
_PLAIN = ATOMS | {ndarray}
_TRACED = (TracedArray, TracedScalar)


def _match(f: Function, values: Arguments, kwargs: Keywords) -> Any:
    """The match for calls with arguments of these types, if there is a short way for them; else False."""
    if not _PLAIN.union((tuple, list)).issuperset(map(type, (*values, *kwargs.values()))):
        return False
    found = find(REVERSE, f, *by_position(f, values, kwargs))
    parameters = parameters_of(numpy_name(f))
    if not found or not found.rule.shipped or "out" in (*parameters.positional[: len(values)], *kwargs):
        return False
    rule = found.rule
    formula = type(rule) is WrittenRule and rule.directions == (REVERSE,) and rule.style == "function"
    if not (formula and not rule.ability) and type(rule) not in (LinearRule, CompositeRule, ConstantRule):  # type: ignore[attr-defined]
        return False
    match = Match(rule, parameters, len(values), tuple(kwargs))
    return match if type(rule) is ConstantRule or match.layout.as_spelt else False


def call(trace: ReverseTrace, f: Function, args: Arguments, kwargs: Keywords) -> Any:
    if not trace.quick:
        return None
    values, wanted, constants, sequence = list(args), [], [], False
    for k, x in enumerate(args):
        kind = type(x)
        if kind is TracedArray or kind is TracedScalar:
            if trace.written and kind is TracedArray:
                x.refresh()
            if x.owner is not trace:
                return None
            value = values[k] = x.value
            if x.link is not None:
                like = SCALAR if type(value) is float or type(value) is float64 else Spec(value.shape, value.dtype)
                wanted.append((k, (), x.link, like))
        elif kind is ndarray:
            if x.dtype.hasobject:
                return None
            constants.append(k)
        elif kind in ATOMS or (kind is tuple and ATOMS.issuperset(map(type, x))):
            pass
        elif k == 0 and (kind is list or kind is tuple):
            sequence = True
        elif kind is tuple and _PLAIN.issuperset(map(type, x)) and f is operator.getitem:
            constants.append(k)
        else:
            return None
    if not kwargs:
        key: Any = (f, None, *map(type, values))
    elif all(map(_is_option, kwargs.values())):
        key = (f, None, *map(type, values), *kwargs, *map(type, kwargs.values()))
    else:
        return None
    match = registry_in_force().cache.get(key)
    if match is None:
        match = registry_in_force().remember(key, _match(f, tuple(values), kwargs))
    if not match:
        return None

    rule = match.rule
    kind = type(rule)
    if sequence:
        return _on_sequence(trace, match, f, args, kwargs) if kind is LinearRule and not (wanted or constants) else None
    if kind is CompositeRule:
        y = rule.definition(*args, **kwargs)
        return y if rule.view else independent(y, args)
    if kind is ConstantRule:
        y = f(*values, **kwargs)
        return y if _is_option(y) else trace.constant_result(f, y, values)
    if not wanted or (kind is LinearRule and any(type(x) in _TRACED for x in args[1:])):
        return None
    for k in constants:
        values[k] = _kept(trace, values[k])
    if kind is LinearRule:
        y = (select if f is operator.getitem else f)(*values, **kwargs)
        result = _record_transpose(trace, match, y, [wanted[0][3], *values[1:]], kwargs, wanted)
        if type(result) is TracedArray and type(args[0]) is TracedArray:
            return trace.note_view(result, args[0], f, tuple(values[1:]), kwargs)
        return result
    if trace.written:
        values = [x.held()[0] if type(x) is TracedArray else value for x, value in zip(args, values)]
    y, pullback = rule.implementation(f, *values, **kwargs)
    if type(y) is not float64 and (type(y) is not ndarray or y.dtype.kind != "f"):
        return trace.record(match, y, rule.for_callers(match, pullback), wanted, {})
    n = trace.new_link()
    trace.tape.append((pull_formula, n, match, pullback, wanted))
    return TracedScalar(trace, y, n) if type(y) is float64 else TracedArray(trace, y, n)


def _is_option(x: Any) -> bool:
    return type(x) in ATOMS or (type(x) is tuple and ATOMS.issuperset(map(type, x)))


def _kept(trace: ReverseTrace, x: Any) -> Any:
    if type(x) is tuple:
        return tuple([_kept(trace, part) for part in x])
    return trace.guard.keep(x) if type(x) is ndarray else x


def pull_formula(back: BackwardPass, step: Any, dy: Any) -> None:
    """A shipped pullback, whose result needs no checking beyond its shapes and dtypes."""
    _, _, match, pullback, wanted = step
    entries = pullback(dy)
    for k, _, link, like in wanted:
        dx = entries[k + 1] if k + 1 < len(entries) else LeftOut(match, k)
        if type(dx) is not ndarray:
            dx = dx._force() if type(dx) is Thunk else unthunk(dx)
        if (type(dx) is ndarray or type(dx) is float64) and dx.shape == like.shape and dx.dtype is like.dtype:
            back.add(link, dx)
        else:
            back.receive(link, project_input(match, k, like, dx))


def _record_transpose(
    trace: ReverseTrace, match: Any, y: Any, args: list[Any], kwargs: Keywords, wanted: list[Any]
) -> Any:
    """`args` begins with the outline of the first argument, which is all that a transpose needs of it."""
    transpose = functools.partial(_transposed, match.rule.transpose, args, kwargs)
    if type(y) is not ndarray or y.dtype.kind != "f":
        return trace.record(match, y, transpose, wanted, {})
    n = trace.new_link()
    trace.tape.append((pull_transpose, n, match, (args, kwargs), wanted))
    return TracedArray(trace, y, n)


def _transposed(transpose: Function, args: list[Any], kwargs: Keywords, dy: Any) -> list[Any]:
    return [transpose(dy, *args, **kwargs)]


def _on_sequence(trace: ReverseTrace, match: Any, f: Function, args: Arguments, kwargs: Keywords) -> Any:
    """A function such as `np.concatenate`, which is linear in a list of arrays."""
    parts, likes, wanted = [], [], []
    for at, x in enumerate(args[0]):
        link = None
        if type(x) is TracedScalar or type(x) is TracedArray:
            if trace.written and type(x) is TracedArray:
                x.refresh()
            if x.owner is not trace:
                return None
            x, link = x.value, x.link
        if type(x) in NUMBERS:
            like = SCALAR
        elif type(x) is ndarray and not x.dtype.hasobject:
            like = Spec(x.shape, x.dtype)
        else:
            return None
        parts.append(x)
        likes.append(like)
        if link is not None:
            wanted.append((0, (at,), link, like))
    if not wanted:
        return None
    if f is np.stack and len(args) == 1 and not kwargs and likes.count(SCALAR) == len(likes):
        y = np.array(parts)  # ten times as quick
    else:
        y = f(parts, *args[1:], **kwargs)
    return _record_transpose(trace, match, y, [likes, *args[1:]], kwargs, wanted)


def pull_transpose(back: BackwardPass, step: Any, dy: Any) -> None:
    _, _, match, (args, kwargs), wanted = step
    whole = match.rule.transpose(dy, *args, **kwargs)
    for _, path, link, like in wanted:
        dx = whole[path[0]] if path else whole
        if like is SCALAR and type(dx) is float64:
            back.add(link, dx)
        else:
            receive_transposed(back, link, like, dx, dy)
