"""Variances and standard deviations, with or without the NaNs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import (
    AbstractZero,
    ArrayLike,
    NoRuleError,
    NoTangent,
    Pullback,
    Thunk,
    as_array,
    frule,
    materialize,
    rrule,
    strong_multiply,
    unbroadcast,
)
from .aliases import Array, Axis, DType, Function, Tangents
from .products import conj
from .quick_reductions import quick_sum
from .reduced_axes import with_kept_axes
from .reductions import count_selected, divided, selected_mean

_ROOTS: tuple[Function, ...] = (np.std, np.nanstd)
_SKIPPING_NAN: tuple[Function, ...] = (np.nanvar, np.nanstd)


class _Dispersion:
    """One call of `var`, `std` or their NaN versions: its value `y`, and the factors of its derivative.

    That is dy = slope * Re sum(conj(deviation) * (da - dmean)). Only a `mean` that the caller gives has a dmean:
    one that is computed from `a` adds no term, because the deviations from it sum to zero.
    """

    def __init__(
        self,
        f: Function,
        a: Array,
        axis: Axis,
        dtype: DType,
        ddof: Array,
        keepdims: bool,
        where: Array,
        mean: Array,
        correction: Array,
    ) -> None:
        if correction is not None and ddof != 0:
            raise ValueError("ddof and correction are two names for one argument: give only one of them.")
        if dtype is not None and np.dtype(dtype).kind not in "fc":
            raise NoRuleError(f"np.{f.__name__} has no derivative in the dtype {np.dtype(dtype)}. Leave `dtype` out.")
        skip_nan = f in _SKIPPING_NAN
        self.root, self.axis, self.own_mean = f in _ROOTS, axis, mean is None
        self.where = np.logical_and(where, a == a) if skip_nan else where
        deviation = self.selected(a - (selected_mean(a, axis, dtype, True, self.where) if mean is None else mean))
        if skip_nan and np.result_type(a).kind in "fc" and deviation.dtype != np.result_type(a):
            deviation = deviation.astype(np.result_type(a))  # NumPy subtracts in place here
        squares = np.real(deviation * conj(deviation)) if deviation.dtype.kind == "c" else np.square(deviation)
        freedom = count_selected(deviation, axis, keepdims, self.where) - (correction or ddof)
        if type(freedom) is not int or freedom <= 0:
            freedom = np.where(freedom > 0, freedom, np.nan if skip_nan else 0)
        variance = divided(quick_sum(squares, axis, dtype, keepdims), freedom)
        self.y = np.sqrt(variance) if self.root else variance
        self.deviation, self.freedom = deviation, freedom

    def selected(self, x: Array) -> Array:
        return x if self.where is True else np.where(self.where, x, 0)

    @np.errstate(all="ignore")
    def factors(self) -> tuple[Array, Array]:
        """The slope and the deviations."""
        freedom = self.freedom
        if self.y.dtype.char in "eg":  # a Python number is too coarse for a long float, and overflows in a half
            freedom = freedom * np.promote_types(self.y.dtype, np.float64).type(1)
        if not self.root:
            return 2 / freedom, self.deviation
        deviation = self.deviation
        if self.own_mean:  # 1 / std magnifies the rounding error of the mean, so take that out of the deviations
            error = selected_mean(deviation, self.axis, None, True, self.where)
            negligible = type(error) is np.ndarray and (abs(error.ravel()) <= 1e-14 * self.y.ravel()).all()
            deviation = deviation if negligible else self.selected(deviation - error)
        y = self.y  # as for a norm, 0 is a kink, and an overflow gives NaN
        return np.where(y == 0, 0, 1 / (freedom * y + (y - y))), deviation


def dispersion_frule(
    tangents: Tangents,
    f: Function,
    a: Array,
    axis: Axis = None,
    dtype: DType = None,
    mean: Array = None,
    *,
    ddof: Array = 0,
    keepdims: bool = False,
    where: Array = True,
    correction: Array = None,
) -> tuple[Array, Array]:
    _, da, _, _, dmean = tangents
    call = _Dispersion(f, a, axis, dtype, ddof, keepdims, where, mean if mean is None else as_array(mean), correction)
    if not isinstance(dmean, AbstractZero):
        da = materialize(da, a) - as_array(materialize(dmean, mean))
    slope, deviation = call.factors()
    return call.y, strong_multiply(
        slope, quick_sum(np.real(strong_multiply(da, conj(deviation))), axis, None, keepdims)
    )


def dispersion_rrule(
    f: Function,
    a: Array,
    axis: Axis = None,
    dtype: DType = None,
    mean: Array = None,
    *,
    ddof: Array = 0,
    keepdims: bool = False,
    where: Array = True,
    correction: Array = None,
) -> tuple[Array, Pullback]:
    centre = mean if mean is None else as_array(mean)
    call = _Dispersion(f, a, axis, dtype, ddof, keepdims, where, centre, correction)

    def dispersion_pullback(dy: Array) -> Tangents:
        slope, deviation = call.factors()
        da = strong_multiply(with_kept_axes(strong_multiply(dy, slope), deviation.shape, axis), deviation)
        dmean = NoTangent() if mean is None else Thunk(lambda: _nested_like(mean, -unbroadcast(da, centre)))
        return NoTangent(), da, NoTangent(), NoTangent(), dmean

    return call.y, dispersion_pullback


def _nested_like(x: Array, dx: Array) -> Any:
    """The cotangent `dx` of `as_array(x)`, nested as `x` is."""
    return type(x)(map(_nested_like, x, dx)) if isinstance(x, (list, tuple)) else dx


_ALL: tuple[Function, ...] = (np.var, np.std, np.nanvar, np.nanstd)
for _f in _ALL:
    frule.register(_f, ArrayLike)(dispersion_frule)
    rrule.register(_f, ArrayLike)(dispersion_rrule)
