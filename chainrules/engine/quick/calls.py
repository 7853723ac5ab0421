"""Calls that are not elementwise, when their rule is shipped and takes the arguments just as they are spelt."""

from __future__ import annotations

from operator import getitem
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.authoring.constant import ConstantRule
from ...core.authoring.linear import LinearRule
from ...core.authoring.written import WrittenRule
from ...core.dispatch.expansion import CompositeRule
from ...core.dispatch.interception import ATOMS
from ...core.dispatch.lookup import find
from ...core.dispatch.registry import registry_in_force
from ...core.dispatch.rule import REVERSE, LeftOut, Match
from ...core.dispatch.rule_results import project_input
from ...core.thunks import Thunk, unthunk
from ...core.values.aliases import Arguments, Function, Keywords
from ...core.values.arrays import Spec
from ...core.values.parameters import by_position, parameters_of
from ...core.values.spelling import numpy_name
from ...tracing.sharing import independent
from ...tracing.traced_array import TracedArray
from ...tracing.traced_scalar import TracedScalar
from ..reverse import ReverseTrace
from ..steps import SCALAR
from .linear import on_array, on_sequence

if TYPE_CHECKING:
    from ..backward import BackwardPass

ndarray, float64 = np.ndarray, np.float64


def call(trace: ReverseTrace, f: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Sort the arguments into traced values, options, constant arrays and a leading list; then apply the rule."""
    if not trace.quick or (kwargs and not all(map(_is_option, kwargs.values()))):
        return NotImplemented
    values, wanted, constants, sequence = list(args), [], [], False
    for k, x in enumerate(args):
        kind = type(x)
        if kind is TracedArray or kind is TracedScalar:
            if trace.written and kind is TracedArray:
                x.refresh()
            if x.owner is not trace:
                return NotImplemented
            value = values[k] = x.value
            if x.node is not None:
                like = SCALAR if type(value) is float64 or type(value) is float else Spec(value.shape, value.dtype)
                wanted.append((k, (), x.node, like))
        elif kind in ATOMS or _is_option(x):
            pass
        elif _is_numeric(x) or (f is getitem and kind is tuple and all(_is_option(i) or _is_numeric(i) for i in x)):
            constants.append(k)
        elif k == 0 and (kind is list or kind is tuple):
            sequence = True
        else:
            return NotImplemented
    key: Any = (f, None, *map(type, values))  # None sets it apart from the keys of `indexing.read`
    if kwargs:
        key += (*kwargs, *map(type, kwargs.values()))
    match = registry_in_force().cache.get(key)
    if match is None:
        match = registry_in_force().remember(key, _match(f, tuple(values), kwargs))
    if not match:
        return NotImplemented

    rule = match.rule
    kind = type(rule)
    if sequence:
        alone = kind is LinearRule and not (wanted or constants)
        return on_sequence(trace, match, f, args, kwargs) if alone else NotImplemented
    if kind is CompositeRule:
        y = rule.definition(*args, **kwargs)
        return y if rule.view else independent(y, args)
    if kind is ConstantRule:
        y = f(*values, **kwargs)
        discrete = type(y) is ndarray and y.dtype.kind in "biu" and y.base is None
        return y if discrete or _is_option(y) else trace.constant_result(f, y, values)
    if not wanted:
        return NotImplemented
    for k in constants:
        values[k] = _kept(trace, values[k])
    if kind is LinearRule:
        return on_array(trace, match, f, args, values, kwargs, wanted)
    if trace.written:
        values = [x.held()[0] if type(x) is TracedArray else value for x, value in zip(args, values)]
    y, pullback = rule.implementation(f, *values, **kwargs)
    if type(y) is not float64 and (type(y) is not ndarray or y.dtype.kind != "f"):
        return trace.record(match, y, rule.for_callers(match, pullback), wanted, {})
    n = trace.new_node()
    trace.tape.append((pull_formula, n, match, pullback, wanted))
    return TracedScalar(trace, y, n) if type(y) is float64 else TracedArray(trace, y, n)


def compare(trace: ReverseTrace, f: Function, left: Any, right: Any) -> Any:
    result = call(trace, f, (left, right), {})
    return ReverseTrace.compare(trace, f, left, right) if result is NotImplemented else result


def _match(f: Function, values: Arguments, kwargs: Keywords) -> Any:
    """The match for calls with arguments of these types, if there is a fast path for them; else False."""
    if not all(type(x) in ATOMS or type(x) in (ndarray, tuple, list) for x in values):  # an outer tracer, say
        return False
    found = find(REVERSE, f, *by_position(f, values, kwargs))
    parameters = parameters_of(numpy_name(f))
    if not found or not found.rule.pure or "out" in (*parameters.positional[: len(values)], *kwargs):
        return False
    rule = found.rule
    match = Match(rule, parameters, len(values), tuple(kwargs))
    if type(rule) is WrittenRule:
        known = rule.directions == (REVERSE,) and rule.style == "function" and not rule.ability
    else:
        known = type(rule) in (LinearRule, CompositeRule)
    return match if type(rule) is ConstantRule or (known and match.layout.as_spelt) else False


def _is_numeric(x: Any) -> bool:
    return type(x) is ndarray and not x.dtype.hasobject


def _is_option(x: Any) -> bool:
    """Whether `x` is like an axis or a shape: it holds no tracer, and can't be changed later."""
    return type(x) in ATOMS or (type(x) is tuple and ATOMS.issuperset(map(type, x)))


def _kept(trace: ReverseTrace, x: Any) -> Any:
    if type(x) is tuple:
        return tuple([_kept(trace, part) for part in x])
    return trace.guard.keep(x) if type(x) is ndarray else x


def pull_formula(back: BackwardPass, step: Any, dy: Any) -> None:
    """A shipped pullback, whose result needs no checking beyond its shapes and dtypes."""
    _, _, match, pullback, wanted = step
    entries = pullback(dy)
    for k, _, node, like in wanted:
        dx = entries[k + 1] if k + 1 < len(entries) else LeftOut(match, k)
        if type(dx) is not ndarray:
            dx = dx._force() if type(dx) is Thunk else unthunk(dx)
        if (type(dx) is ndarray or type(dx) is float64) and dx.shape == like.shape and dx.dtype is like.dtype:
            back.add(node, dx)
        else:
            back.receive(node, project_input(match, k, like, dx))
