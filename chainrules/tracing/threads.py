"""A trace whose function hands tracers to other threads, which see neither its `rule_scope` nor that it is running."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..core.dispatch.registry import GLOBAL, Registry, in_force, registry_in_force, scope_hooks
from ..core.errors import calling_frames, is_internal
from ..core.hooks import Hook, providers
from ..core.values.aliases import Function, Value
from ..core.values.arrays import TracerBase
from .running import running_traces

if TYPE_CHECKING:
    from .trace import Trace

_ENTRIES = ("unary", "binary", "compare", "read", "call", "apply")


@contextlib.contextmanager
def sharing_scope(*traces: Trace) -> Iterator[None]:
    """Have the calls on these traces' values use the present scope's rules, whichever thread makes them.

    With no traces given, it is those that are running. A trace outside any scope pays nothing for this.
    """
    traces = tuple(trace for trace in traces or running_traces() if trace.differentiates)
    before = [{name: vars(trace)[name] for name in _ENTRIES if name in vars(trace)} for trace in traces]
    try:
        for trace in traces:
            vars(trace).update({name: _in_scope(trace, getattr(type(trace), name)) for name in _ENTRIES})
        yield
    finally:
        for trace, entries in zip(traces, before):
            for name in _ENTRIES:
                vars(trace).pop(name, None)
            vars(trace).update(entries)


def _in_scope(trace: Trace, method: Function) -> Function:
    scope = registry_in_force()

    def call(*args: Value) -> Value:
        if (own := registry_in_force()) is scope or trace in running_traces() or scope.layers[0] in own.layers:
            return method(trace, *args)
        with in_force(scope if own is GLOBAL else Registry(*own.layers[: -len(GLOBAL.layers)], *scope.layers)):
            return method(trace, *args)

    return call


providers["scopes in threads"] = f"{__name__}:sharing_scope"
scope_hooks[__name__] = Hook("scopes in threads")


def traces_on_the_stack() -> set[Trace]:
    """The traces of the tracers whose methods have led to the caller."""
    selves = (frame.f_locals.get("self") for frame in calling_frames() if is_internal(frame))
    return {x.owner for x in selves if isinstance(x, TracerBase) and hasattr(x, "owner")}  # type: ignore[union-attr]
