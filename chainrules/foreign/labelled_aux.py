"""An auxiliary result keeps its pandas and xarray objects, with plain numbers in them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.values.aliases import Value
from ..core.values.arrays import holds_objects
from ..core.values.trees import Path, map_leaves
from ..tracing.callers import tracers_inside
from ..tracing.inputs import private_copy
from ..tracing.leaving import has_labels
from ..tracing.trace import Trace
from ..tracing.traced import Traced


def labelled_constants(aux: Value, traces: Sequence[Trace]) -> Value:
    def is_ours(x: Value) -> bool:
        return isinstance(x, Traced) and x.owner.differentiates and x.owner in traces

    def value(x: Value) -> Value:
        return private_copy(x.held()[0]) if is_ours(x) else x

    def visit(path: Path, x: Value) -> Value:
        if not has_labels(x) or not any(map(is_ours, tracers_inside(x))):
            return x
        if hasattr(x, "data_vars"):  # a Dataset
            return x.copy(data={name: entries(part.data) for name, part in x.data_vars.items()})
        if hasattr(type(x), "dims"):
            return x.copy(data=entries(x.data))
        x = x.copy()
        for axis, labels in enumerate(getattr(x, "axes", ())):
            x = x.set_axis(column(labels), axis=axis)
        if getattr(x, "ndim", 1) == 1:
            return column(x)
        for i in range(x.shape[1]):
            x.isetitem(i, column(x.iloc[:, i]))
        return x

    def column(x: Value) -> Value:
        return x.map(value) if getattr(x, "dtype", None) == np.dtype(object) and any(map(is_ours, x)) else x

    def entries(x: Value) -> Value:
        is_unpacked = holds_objects(x) and any(map(is_ours, x.flat))
        return np.array([*map(value, x.flat)]).reshape(x.shape) if is_unpacked else value(x)

    return map_leaves(visit, aux)
