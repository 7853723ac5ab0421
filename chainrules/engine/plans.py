"""Reverse mode decides once how to record the calls of a function on arguments of given types, and caches that plan.

A plan serves numbers, ndarrays and options, whoever wrote the rule. For anything else, such as a struct, `call` returns
NotImplemented, and `Differentiation.apply` takes the arguments apart. Both ways give the same results and errors.
"""

from __future__ import annotations

import functools
from operator import getitem
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.authoring.constant import ConstantRule
from ..core.authoring.linear import LinearRule
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.written import WrittenRule
from ..core.dispatch.expansion import CompositeRule
from ..core.dispatch.interception import ATOMS, is_option
from ..core.dispatch.lookup import find
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import REVERSE, Match, rule_runner
from ..core.values.aliases import Arguments, Function, Keywords, NDArray, Value
from ..core.values.arrays import FLOAT64, Spec, example_of
from ..core.values.parameters import by_position, parameters_of
from ..core.values.spelling import numpy_name
from ..tracing.reporting import explain_rule_failure
from ..tracing.sharing import independent
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.traced_scalar import TracedScalar
from ..tracing.twins import can_tell
from . import elementwise_steps, steps
from .elementwise_plan import NUMBERS
from .linear_calls import record_linear, record_sequence
from .lookouts import looking_out, lookout_of
from .lost_writes import outputs
from .rule_checks import repeatable, require_traceable
from .singular.lengths import SQUARES, is_root
from .singular.ties import TESTS, look_for_tie
from .steps import HALF, SCALAR, Operand
from .vetting import needs_vetting

if TYPE_CHECKING:
    from .reverse import ReverseTrace

ndarray, float64 = np.ndarray, np.float64
_PLAIN = ATOMS | {ndarray, tuple, list}


def call(trace: ReverseTrace, f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """Sort the arguments into traced values, options, constant arrays and a leading list; then follow their plan."""
    if not trace.fast or (kwargs and not all(map(is_option, kwargs.values()))):
        return NotImplemented
    if len(args) == 1 and type(x := args[0]) is TracedArray and x.owner is trace and not (kwargs or trace.written):
        value = x.primal  # the commonest call needs no sorting
        if (
            type(value) is ndarray
            and (dtype := value.dtype) is not HALF
            and x.node is not None
            and (plan := registry_in_force().cache.get((f, None, ndarray)))
        ):
            return plan[0](trace, plan[1], f, args, [value], kwargs, [(0, (), x.node, Spec(value.shape, dtype))])
    values = [*args]
    key: list[object] = [f, None]  # the second entry is the class of a leading list
    wanted: list[Operand] = []
    for k, x in enumerate(args):
        kind = type(x)
        if (kind is TracedArray or kind is TracedScalar) and x.owner is trace:
            if trace.written and kind is TracedArray:
                x.refresh()
                if x.owner is not trace:
                    return NotImplemented
            value = values[k] = x.primal
            kind = type(value)
            if kind is not ndarray and kind not in NUMBERS:
                kind, trace.nested = type(example_of(value)), trace.nested or isinstance(value, Traced)
            if x.node is not None:
                wanted.append((k, (), x.node, SCALAR if kind in NUMBERS else Spec(value.shape, value.dtype)))
                if kind not in NUMBERS and value.dtype is HALF:
                    return NotImplemented
        elif kind in ATOMS or _is_constant(x) or (f is getitem and kind is tuple and all(map(_is_constant, x))):
            pass
        elif k == 0 and (kind is list or kind is tuple):
            key[1] = kind
        elif isinstance(x, Traced) and x.level < trace.level:
            kind, trace.nested = type(example_of(x)), True
        else:
            return NotImplemented
        key.append(kind)
    if kwargs:
        key += (*kwargs, *map(type, kwargs.values()))
    registry = registry_in_force()
    plan = registry.cache.get(tuple(key))
    if plan is None:
        plan = registry.remember(tuple(key), _plan(f, (*values,), kwargs, key[1] is not None))
    return plan[0](trace, plan[1], f, args, values, kwargs, wanted) if plan else NotImplemented


def _plan(f: Function, values: Arguments, kwargs: Keywords, sequence: bool) -> tuple[Function, Match] | bool:
    """The function that records such calls, and their match; or False."""
    found = _PLAIN.issuperset(type(example_of(x)) for x in values) and find(REVERSE, f, *by_position(f, values, kwargs))
    parameters = parameters_of(f if isinstance(f, Primitive) else numpy_name(f))
    if not found or "out" in (*parameters.positional[: len(values)], *kwargs):
        return False
    rule = found.rule
    match = Match(rule, parameters, len(values), tuple(kwargs))
    record: Function | None = None
    if type(rule) is ConstantRule and rule.pure and not sequence:
        record = _record_nothing
    elif not match.layout.as_spelt or needs_vetting(match) or (len(values) > 1 and not rule.pure and can_tell(f)):
        pass
    elif sequence:
        record = record_sequence if type(rule) is LinearRule and rule.pure else None
    elif type(rule) is CompositeRule:
        record = _expand
    elif type(rule) is LinearRule:
        record = record_linear if rule.pure else _record_copied
    elif type(rule) is ScalarRule and match.layout.unchanged:
        record = _record_elementwise if rule.pure else _record_scalar_rule
    elif type(rule) is WrittenRule and rule.directions == (REVERSE,) and rule.style == "function" and not rule.ability:
        record = _record_written
    if record and (lookout_of(rule) or rule in outputs):
        record = functools.partial(looking_out, lookout_of(rule), rule in outputs, record)
    if record and (rule.function in TESTS or rule.function in SQUARES):
        record = functools.partial(_mind_singular_points, record)
    return record is not None and (record, match)


def _is_constant(x: Value) -> bool:
    return not x.dtype.hasobject if type(x) is ndarray else is_option(x)


# Each function below takes the call both as it was made (`args`) and without this trace's tracers (`values`).


def _mind_singular_points(
    record: Function, trace: ReverseTrace, match: Match, f: Function, args: Arguments, *rest: Value
) -> Value:
    if match.rule.function in TESTS:
        look_for_tie(trace, match.rule.function, by_position(f, args, rest[1])[0] if rest[1] else args)
    if trace.lengths is not None and is_root(match.rule.function, args):
        return NotImplemented
    return record(trace, match, f, args, *rest)


def _record_nothing(
    trace: ReverseTrace,
    match: Match,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    y = f(*values, **kwargs)
    discrete = type(y) is ndarray and y.dtype.kind in "biu" and y.base is None
    return y if discrete or is_option(y) else trace.constant_result(f, y, values)


def _expand(
    trace: ReverseTrace,
    match: Any,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    y = match.rule.definition(*args, **kwargs)
    return y if match.rule.view else independent(y, args)


def _record_elementwise(
    trace: ReverseTrace,
    match: Match,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    return trace.on_operands(f, args)


def _record_written(
    trace: ReverseTrace,
    match: Any,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    if not wanted:
        return NotImplemented
    rule = match.rule
    if rule.pure:
        if trace.written or len(wanted) < len(args):
            values = trace.kept(args, values)
        y, pullback = rule.implementation(f, *values, **kwargs)
    elif trace.nested or rule_runner.get():  # the rule is traced in its turn, which may fail
        return _record_copied(trace, match, f, args, values, kwargs, wanted)
    else:
        if len(args) == 1 and type(values[0]) is ndarray:  # in place, for `looking_out`
            values[0] = values[0].copy()
        else:
            values[:] = trace.lent(args, values)
        try:
            result = rule.implementation(f, *values, **kwargs)
        except Exception as error:
            explain_rule_failure(match, error)
            raise
        usual = type(result) is tuple and len(result) == 2 and callable(result[1]) and type(result[0]) is ndarray
        y, pullback = result if usual and not result[0].dtype.hasobject else rule.checked(match, result, True)
        if trace.reused:
            pullback = repeatable(match, pullback)
    if type(y) is float64:
        traced: Traced = TracedScalar(trace, y, n := trace.new_node())
    elif type(y) is ndarray and y.dtype.char in "dfg" and (rule.pure or _is_apart(y, values)):
        traced = TracedArray(trace, y if rule.pure else y.copy("K"), n := trace.new_node())
    else:
        traced = trace.record(match, y, rule.for_callers(match, pullback), wanted, {})
        return traced if rule.pure else trace.isolate(traced, f, zip(args, values))
    trace.tape.append((steps.written, n, match, pullback, wanted))
    return traced


def _record_scalar_rule(
    trace: ReverseTrace,
    match: Any,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    """An author's `scalar_rule`. Its body and its partials each get arrays of their own."""
    rule = match.rule
    if None in rule.partials:
        wanted = [operand for operand in wanted if match.rule.partials[operand[0]]]
    if not wanted or trace.nested:
        return NotImplemented
    lent = [values[0].copy()] if len(args) == 1 and type(values[0]) is ndarray else trace.lent(args, values)
    y = f.body(*lent) if type(f) is Primitive else f(*lent)
    if type(y) is float64:
        traced: Traced = TracedScalar(trace, y, n := trace.new_node())
    elif type(y) is ndarray and (y.dtype is FLOAT64 or y.dtype.kind == "f") and _is_apart(y, lent):
        traced = TracedArray(trace, y.copy("K"), n := trace.new_node())
    else:
        nodes = {k: node for k, _, node, _ in wanted}
        y, operands = rule.as_floats(y, lent), trace.lent(args, values)
        traced = trace.record_elementwise(match, y, operands, [*map(nodes.get, range(len(args)))])
        return trace.isolate(traced, f, zip(args, lent))
    reads, dtype, x = rule.all_reads, y.dtype, values[0]
    kept = [y.copy() if reads[0] else None]
    if len(args) == 1 and type(x) is ndarray and x.dtype is dtype is FLOAT64 and x.size < elementwise_steps.LARGE:
        kept.append(x.copy() if reads[1] else None)
        trace.tape.append((elementwise_steps.authors_step, n, match, kept, wanted))
        return traced
    for x in values:
        if not reads[k := len(kept)]:
            kept.append(None)
        elif type(x) is ndarray and x.dtype is dtype and x is not args[k - 1]:
            kept.append(x.copy())
        else:
            kept.append(rule.safe(k, trace.lent(args[k - 1 : k], [x])[0], dtype))
    trace.tape.append((elementwise_steps.general_step, n, match, kept, wanted))
    return traced


def _record_copied(
    trace: ReverseTrace,
    match: Match,
    f: Function,
    args: Arguments,
    values: list[Value],
    kwargs: Keywords,
    wanted: list[Operand],
) -> Value:
    if not wanted:
        return NotImplemented
    values = trace.lent(args, values)
    if trace.lengths is not None:
        require_traceable(match, f, (*values,), kwargs, [(k,) for k, *_ in wanted])
    try:
        y, pullback = match.rule.reverse(match, None, f, (*values,), kwargs)
    except Exception as error:
        explain_rule_failure(match, error)
        raise
    return trace.isolate(trace.record(match, y, pullback, wanted, {}), f, zip(args, values))


def _is_apart(y: NDArray, values: list[Value]) -> bool:
    """Whether `y` is certain to share no memory with the values."""
    for x in values:
        if x is y:
            return False
    return y.base is None
