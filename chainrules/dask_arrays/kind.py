"""Dask's arrays as a kind of array: all that the lower packages ask of them."""

from __future__ import annotations

import copyreg
import functools
from typing import NoReturn

import dask
import dask.array as da
import numpy as np

from ..core.dispatch.registry import in_force
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, NDArray, Value
from ..core.values.arrays import example_of, register_array_kind
from ..core.values.kinds import Attributes, DeferredKind
from ..engine.checkpointing import WithPresentRules
from ..tracing.tracer import lost_derivative
from . import alarms, contraction, formulas, pooling, scattering  # noqa: F401
from .chunking import chunked_like, is_lazy, rechunk
from .delivery import Delivery
from .guarded import NotLazyError, guarded, require_graphs
from .lazy_pass import LazyDebuggingPass, LazyPass
from .staying_lazy import StayingLazy


def _of_value(name: str, x: Array) -> Value:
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
    mended, watched = staticmethod(alarms.mended), staticmethod(alarms.watched)
    pooled, spread = staticmethod(pooling.pooled), staticmethod(pooling.spread)

    def read(self, x: Array) -> NDArray:
        return dask.compute(x)[0]  # type: ignore[no-any-return]

    def unread(self, f: Function, args: Arguments) -> Arguments:
        if f is np.size or f is np.isrealobj or f is np.common_type:  # Dask would compute for these
            return tuple(np.broadcast_to(np.zeros((), x.dtype), x.shape) if is_lazy(x) else x for x in args)
        return guarded(args)  # type: ignore[no-any-return]

    def conform(self, dx: AnyTangent, x: Array) -> Array:
        require_graphs()
        return guarded(chunked_like(dx, x))

    def own_copy(self, x: Array) -> Array:
        """It copies no data."""
        return guarded(self.conform(x, x).copy())

    def backward_pass(self, debugging: bool) -> type:
        return LazyDebuggingPass if debugging else LazyPass


def _reduce_with_rules(bound: WithPresentRules) -> tuple[type, tuple[bytes]]:
    with in_force(bound.rules):
        return Delivery(bound.function).__reduce__()


register_array_kind(da.Array, DaskKind(True, _ATTRIBUTES))
copyreg.pickle(WithPresentRules, _reduce_with_rules)  # a checkpoint's pullback may become a task
