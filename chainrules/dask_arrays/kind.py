"""Dask's arrays as a kind of array: all that the lower packages ask of them."""

from __future__ import annotations

import copyreg
import functools
from typing import Any, NoReturn

import dask.array as da

from ..core.dispatch.registry import in_force
from ..core.values.aliases import Array
from ..core.values.arrays import example_of, register_array_kind
from ..core.values.kinds import Attributes, DeferredKind
from ..engine.checkpointing import WithPresentRules
from ..tracing.tracer import lost_derivative
from .chunking import chunked_like, rechunk, without_unread_data
from .compute_guard import NotLazyError
from .delivery import Delivery
from .lazy_pass import LazyDebuggingPass, LazyPass
from .staying_lazy import StayingLazy


def _of_value(name: str, x: Array) -> Any:
    return getattr(example_of(x), name)


def _refuse(name: str, fix: str, x: Array) -> NoReturn:
    raise lost_derivative(f"Dask's .{name}", fix)


_ATTRIBUTES: Attributes = {
    **{name: functools.partial(_of_value, name) for name in ("chunks", "chunksize", "numblocks", "npartitions")},
    **{
        name: functools.partial(_refuse, name, "Call it on the gradient, or on constant data.")
        for name in ("compute", "persist")
    },
    "map_blocks": functools.partial(_refuse, "map_blocks", "Use chainrules.blockwise."),
    "rechunk": lambda x: functools.partial(rechunk, x),
}


class DaskKind(DeferredKind):
    guard = StayingLazy  # type: ignore[assignment]
    refusal = NotLazyError  # type: ignore[assignment]
    unread = staticmethod(without_unread_data)
    conform = staticmethod(chunked_like)

    def own_copy(self, x: Array) -> Array:
        """It copies no data."""
        return chunked_like(x, x).copy()

    def backward_pass(self, debugging: bool) -> type:
        return LazyDebuggingPass if debugging else LazyPass


def _reduce_with_rules(bound: WithPresentRules) -> tuple[Any, ...]:
    with in_force(bound.rules):
        return Delivery(bound.function).__reduce__()


register_array_kind(da.Array, DaskKind(True, _ATTRIBUTES))
copyreg.pickle(WithPresentRules, _reduce_with_rules)  # a checkpoint's pullback may become a task
