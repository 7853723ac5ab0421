"""Recording any call: run it, and add a node for the operation if it is recognised, or else an opaque call."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from ...core.dispatch.interception import traced_in
from ...core.dispatch.primitive import Primitive
from ...core.errors import name_of
from ...core.values.aliases import Arguments, Array, Function, Keywords, Value
from ...core.values.parameters import parameters_of
from ...core.values.trees import Path, leaves, map_leaves
from ...tracing.constants import COPY_LIMIT
from ...tracing.inputs import private_copy
from ...tracing.naming import NEW_ARRAYS, SHAPE_QUERIES, shipped_name
from ...tracing.traced_array import TracedArray
from ...tracing.twins import can_tell
from ...tracing.views import View
from ..graph import CALL, PART, Node, same_bits
from ..signature import identities
from ..watching.libraries import is_immutable
from .definitions import expanded
from .opaque import Call, Passing, Template, is_numeric, take_apart
from .operations import recognise
from .values import Recorded, node_of

if TYPE_CHECKING:
    from .recorder import Recorder


def record_call(recorder: Recorder, f: Function, args: Arguments, kwargs: Keywords, rule: bool = False) -> Value:
    """Run a call and record it. With `rule`, `f` is a part of a user's rule, and may overwrite its traced arrays."""
    joined = recorder.watch.compares_identity and (rule or isinstance(f, Primitive)) and can_tell(f, args)
    template, graph = Template(args, kwargs, recorder.tallies, joined), recorder.graph
    operands, template.operands = template.operands, []
    ours = [x for x in operands if isinstance(x, Recorded) and x.owner is recorder]
    for x in ours:
        if isinstance(x, TracedArray):
            x.refresh()
    recorder.require_ours([*template.others, *operands])
    values = [x.primal if isinstance(x, Recorded) else x for x in operands]
    body = f.body if isinstance(f, Primitive) else f
    if (shipped_name(f) or f) in SHAPE_QUERIES:
        return template.call(body, values)
    if f in NEW_ARRAYS and len(ours) == 1 and ours[0] is args[0]:
        return _as_constant(recorder, template.call(f, values))

    users_code = rule or (isinstance(f, Primitive) and not shipped_name(f))
    may_write = users_code or _may_overwrite(f, args, kwargs)
    given = [x.copy("C") if type(x) is np.ndarray else x for x in values] if may_write else values
    count = len(graph.nodes)
    _watch_surroundings(recorder, body, template, users_code)
    filled = template.filled(given)
    contents = identities(filled, True, recorder.tallies) if users_code or template.functions else None
    with recorder.suspended(always_replayed=users_code):
        y = recorder.compute(functools.partial(body, *filled[0], **filled[1]))

    def refuse(what: str) -> NoReturn:
        recorder.abandon(f"{'a rule' if rule else name_of(f)} {what}")

    if contents is not None and identities(filled, True, recorder.tallies) != contents:
        refuse("changes a list, dict or object that it is given")
    for x, before, after in zip(operands, values, given) if may_write else ():
        if not (rule and isinstance(x, TracedArray)) and not same_bits(before, after):
            refuse("overwrites its argument")
    if len(graph.nodes) != count or traced_in((y,)):
        refuse("uses values that it isn't given as arguments")

    if not users_code and all(x.node is None for x in ours):
        result = _as_constant(recorder, y)
    elif (node := recognise(graph, f, args, kwargs, y)) is not None:
        result = recorder.wrap(y, node)
    elif not users_code and (nodes := expanded(recorder, f, args, kwargs, y)):
        parts = iter(nodes)
        result = map_leaves(lambda path, leaf: recorder.wrap(leaf, next(parts)), y)
    else:
        passing = tuple(_passing(x, copy, rule) for x, copy in zip(operands, given)) if may_write else ()
        nodes = [node_of(graph, x if getattr(x, "owner", 0) is recorder else v) for x, v in zip(operands, values)]
        name = name_of(args[0] if rule else f)
        result = _opaque(
            recorder, Call(body, template, *_expected_result(recorder, f, y, rule), passing, name), tuple(nodes), y
        )
    if not may_write:
        _note_views(recorder, result, f, args, kwargs, operands)
    elif not users_code and isinstance(y, np.ndarray) and any(y is x for x in given):
        refuse("may overwrite its argument")
    return result


def _watch_surroundings(recorder: Recorder, f: Function, template: Template, users_code: bool) -> None:
    """What a call can read, besides its operands, must be the same in a replay as it is now."""
    # Objects that shipped rules pass to shipped primitives may fill their caches, but never change otherwise.
    for x in template.others:
        if not is_immutable(x) and (users_code or not _is_shipped(type(x))):
            recorder.require_constant(x, id(x), everything=True)
    if users_code:
        recorder.require_constant(f, id(f))
    for function in template.functions:  # their closures are copied, which leaves their globals
        recorder.require_constant(function, id(function.__code__))


def _passing(operand: Array, given: Array, rule: bool) -> Passing:
    """Large constants are neither copied nor checked: that could cost more than the call."""
    copied = type(given) is np.ndarray and (isinstance(operand, TracedArray) or given.nbytes <= COPY_LIMIT)
    return Passing(always_copy=copied, checked=copied and not rule)


def _is_shipped(cls: type) -> bool:
    return str(cls.__module__).startswith("chainrules.")


def _may_overwrite(f: Function, args: Arguments, kwargs: Keywords) -> bool:
    """np.median and np.nan_to_num, for example, can be told to work in their argument's memory."""
    given = {**dict(zip(parameters_of(f).positional, args)), **kwargs}
    return bool(given.get("overwrite_input") or (f is np.nan_to_num and not given.get("copy", True)))


def _as_constant(recorder: Recorder, y: Value) -> Value:
    """A constant result stays traced, so that it can be indexed by a traced index, or written to."""
    if is_numeric(y):
        return recorder.wrap(y, None)
    return map_leaves(lambda path, x: recorder.wrap(x, None) if type(x) is np.ndarray and is_numeric(x) else x, y)


def _expected_result(recorder: Recorder, f: Function, y: Value, rule: bool) -> tuple[list[object], list[Value]]:
    """The `form` and `expected` of a `Call`."""
    form, found = take_apart(y)
    for leaf in found:
        # A pullback may hold functions and modules. A NumPy call that returns None has a side effect.
        fixed = (is_immutable(leaf) and (form or isinstance(f, Primitive))) or (rule and hasattr(leaf, "__name__"))
        if not is_numeric(leaf) and not fixed:
            what = "a rule that can't be recorded returns or captures" if rule else f"{name_of(f)} returns"
            recorder.abandon(f"{what} a {type(leaf).__name__}, which is not a number or an array")
    return form, [Node(PART, None, (), None, leaf) if is_numeric(leaf) else leaf for leaf in found]


def _opaque(recorder: Recorder, call: Call, operands: tuple[Node, ...], y: Value) -> Value:
    add = recorder.graph.add
    own = private_copy if call.passing else lambda x: x  # the user's code may reuse the array that it returned
    if is_numeric(y):
        return recorder.wrap(own(y), add(CALL, call.run, operands, bool(call.passing), y))
    whole, places = add(CALL, call.run, operands, bool(call.passing), []), iter(range(len(call.expected)))

    def part(path: Path, leaf: Value) -> Value:
        pick = operator.itemgetter(next(places))
        return recorder.wrap(own(leaf), add(PART, pick, (whole,), None, leaf)) if is_numeric(leaf) else leaf

    return map_leaves(part, y)


def _note_views(
    recorder: Recorder, result: Value, f: Function, args: Arguments, kwargs: Keywords, operands: list[Array]
) -> None:
    """A result that shares memory with an operand must see later writes. If it can't, a write ends the recording."""
    for _, view in leaves(result):
        for x in operands if isinstance(view, TracedArray) else ():
            y, memory = view.primal, x.primal if isinstance(x, Recorded) else x
            if y is memory or (y.base is not None and type(memory) is np.ndarray and np.may_share_memory(y, memory)):
                if not isinstance(x, TracedArray):
                    recorder.forbid_writes(view)
                elif view is result and x is args[0] and len(operands) == 1 and not isinstance(f, Primitive):
                    view.view_of = View(x, f, args[1:], kwargs, view.dtype == x.dtype)
                else:
                    view.view_of = View(x, f, None, {}, False)
