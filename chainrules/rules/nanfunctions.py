"""Sums, products and means that skip NaN. A skipped entry has no derivative.

The extremes, variances and quantiles that skip NaN stand beside those that don't.
"""

from __future__ import annotations

import numpy as np

from ..core import ArrayLike, composite_rule
from .aliases import Array, Axis, DType, Function
from .reduced_axes import given
from .reductions import selected_mean


def _define_total(f: Function, total: Function, identity: int) -> None:
    @composite_rule(f, ArrayLike)
    def total_without_nan(
        a: Array,
        axis: Axis = None,
        dtype: DType = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        return total(np.where(a == a, a, identity), axis=axis, dtype=dtype, keepdims=keepdims, **given(initial, where))


def _define_running(f: Function, running: Function, identity: int) -> None:
    @composite_rule(f, ArrayLike)
    def running_without_nan(a: Array, axis: Axis = None, dtype: DType = None) -> Array:
        return running(np.where(a == a, a, identity), axis=axis, dtype=dtype)


_define_total(np.nansum, np.sum, 0)
_define_total(np.nanprod, np.prod, 1)
_define_running(np.nancumsum, np.cumsum, 0)
_define_running(np.nancumprod, np.cumprod, 1)


@composite_rule(np.nanmean, ArrayLike)
def nanmean(a: Array, axis: Axis = None, dtype: DType = None, keepdims: bool = False, where: Array = True) -> Array:
    return selected_mean(a, axis, dtype, keepdims, np.logical_and(where, a == a))
