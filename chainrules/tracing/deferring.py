"""A trace that runs users' rules in a way of its own must run their thunks in that way too, when they are forced."""

from __future__ import annotations

import functools

from ..core.thunks import InplaceableThunk, Thunk
from ..core.values.aliases import Function, Value
from ..core.values.trees import Path, map_leaves


def with_thunks_through(run: Function, y: Value) -> Value:
    """`y`, in which each thunk that has yet to call its `fn` calls `run(fn)` instead."""

    def deferred(path: Path, t: Value) -> Value:
        while isinstance(t, InplaceableThunk) and isinstance(t.thunk, Thunk):
            t = t.thunk
        return Thunk(functools.partial(run, t._fn)) if isinstance(t, Thunk) and t._fn is not None else t

    return map_leaves(deferred, y)
