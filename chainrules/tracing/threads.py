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
from .reach import Reach
from .running import running_traces

if TYPE_CHECKING:
    from .trace import Trace

_ENTRIES = ("unary", "binary", "compare", "read", "call", "apply")
shared_scopes: dict[int, tuple[tuple[Trace, ...], Registry]] = {}
"""The scopes that traces are running in, oldest first."""


@contextlib.contextmanager
def sharing_scope(*traces: Trace) -> Iterator[None]:
    """Have the calls on these traces' values use the present scope's rules, whichever thread makes them.

    With no traces given, it is those that are running. A trace outside any scope pays nothing for this.
    """
    traces = tuple(trace for trace in traces or running_traces() if trace.differentiates)
    before = [{name: vars(trace)[name] for name in _ENTRIES if name in vars(trace)} for trace in traces]
    try:
        shared_scopes[id(before)] = traces, registry_in_force()
        for trace in traces:
            vars(trace).update({name: _in_scope(trace, getattr(trace, name)) for name in _ENTRIES})
        yield
    finally:
        shared_scopes.pop(id(before), None)
        for trace, entries in zip(traces, before):
            for name in _ENTRIES:
                vars(trace).pop(name, None)
            vars(trace).update(entries)


def _in_scope(trace: Trace, method: Function) -> Function:
    scope = registry_in_force()

    def call(*args: Value) -> Value:
        if registry_in_force() is scope or _is_at_home(trace, scope):
            return method(*args)
        with _joined(scope):
            return method(*args)

    return call


def _is_at_home(trace: Trace, scope: Registry) -> bool:
    return trace in running_traces() or scope.layers[0] in registry_in_force().layers


def _joined(scope: Registry) -> contextlib.AbstractContextManager[None]:
    own = registry_in_force()
    return in_force(scope if own is GLOBAL else Registry(*own.layers[: -len(GLOBAL.layers)], *scope.layers))


def scope_to_join(given: object) -> contextlib.AbstractContextManager[None] | None:
    """For a differentiation that a worker starts: the scope of the outer one, whose values are among those `given`."""
    scopes = reversed(list(shared_scopes.values()))
    away = [(trace, scope) for traces, scope in scopes for trace in traces if not _is_at_home(trace, scope)]
    if not away:
        return None
    values = [x for x in Reach((given,), code=False).objects.values() if isinstance(x, TracerBase)]
    for x in values:
        if isinstance(x.primal, TracerBase):
            values.append(x.primal)
    owners = {getattr(x, "owner", None) for x in values}
    return next((_joined(scope) for trace, scope in away if trace in owners), None)


providers["scopes in threads"] = f"{__name__}:sharing_scope"
scope_hooks[__name__] = Hook("scopes in threads")


def traces_on_the_stack() -> set[Trace]:
    """The traces of the tracers whose methods have led to the caller."""
    selves = (frame.f_locals.get("self") for frame in calling_frames() if is_internal(frame))
    return {x.owner for x in selves if isinstance(x, TracerBase) and hasattr(x, "owner")}  # type: ignore[union-attr]
