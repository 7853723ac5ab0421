"""Whether the result of a call shares memory with its arguments, and cutting it loose where NumPy's would not."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.values.aliases import Arguments, Value
from ..core.values.arrays import example_of
from ..core.values.trees import map_leaves
from .traced_array import TracedArray
from .views import is_broadcast


def memory_of(x: Value) -> Any:
    """The object whose memory `x` views."""
    x = example_of(x)
    while (base := getattr(x, "base", None)) is not None:
        x = base
    return x


def overlap(y: Value, x: Value) -> bool:
    if type(y) is not np.ndarray or type(x) is not np.ndarray:
        y, x = example_of(y), example_of(x)
    if not isinstance(y, np.ndarray) or not isinstance(x, np.ndarray):
        return False
    return y is x or (y.base is not None and (y.base is x or np.may_share_memory(y, x)))


def independent(y: Value, args: Arguments) -> Value:
    """The result of a definition, cut loose from the arguments, as NumPy's own result would be."""
    if isinstance(y, TracedArray):
        return y.copy() if is_broadcast(example_of(y)) else y.frozen()
    if isinstance(y, (tuple, list)):
        return map_leaves(lambda path, leaf: independent(leaf, args), y)
    return y.copy() if isinstance(y, np.ndarray) and any(overlap(y, x) for x in args) else y
