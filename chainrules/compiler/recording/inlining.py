"""Recording the code of users' rules and of shipped elementwise primitives, so that it is fused with the rest.

If that code branches on a value or leaves NumPy, the attempt is discarded, and it becomes an opaque call.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from ...core.authoring.scalar import ScalarRule
from ...core.dispatch.interception import traced_in
from ...core.dispatch.lookup import find
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.rule import REVERSE
from ...core.projection import force
from ...core.values.aliases import Arguments, Function, Value
from ...core.values.trees import map_leaves
from ...tracing.deferring import with_thunks_through
from ...tracing.inputs import private_copy
from ..errors import FAILED
from .calls import record_call
from .values import Recorded

if TYPE_CHECKING:
    from .recorder import Recorder

_TYPE_TESTS = {"isinstance", "type", "hasattr", "getattr"}


def inline(recorder: Recorder, f: Primitive[..., Value], args: Arguments) -> Value:
    """Try to record the body of a shipped primitive, if it is elementwise and doesn't test its arguments' types."""
    match, code = find(REVERSE, f, args, {}), getattr(f.body, "__code__", None)
    if not (match and type(match.rule) is ScalarRule and code and _TYPE_TESTS.isdisjoint(code.co_names)):
        return FAILED
    return recorder.attempt(f.body, *map(private_copy, args))


def run_rule(recorder: Recorder, f: Function, /, *args: Value, **kwargs: Value) -> Value:
    """Run a user's rule, pullback or thunk. If it stays a call, the values that it has captured are operands too."""
    traced = traced_in((f, *args, *kwargs.values()))
    if not traced or not all(isinstance(x, Recorded) and x.owner is recorder for x in traced):
        return f(*args, **kwargs)  # an outer differentiation must see its formula
    nodes = [x.held()[1] for x in traced]
    y = recorder.attempt(f, *args, **kwargs)
    if y is not FAILED:
        return with_thunks_through(functools.partial(run_rule, recorder), y)
    if any(x.held()[1] is not node for x, node in zip(traced, nodes)):
        recorder.abandon("a rule that can't be recorded overwrites its argument")
    return record_call(recorder, _forced, (f, *args), kwargs, rule=True)


def _forced(f: Function, /, *args: Value, **kwargs: Value) -> Value:
    return map_leaves(lambda path, t: force(t), f(*args, **kwargs))
