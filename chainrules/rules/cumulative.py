"""`cumsum`, `cumprod` and `prod`. The derivatives of products are exact where factors are 0, to any order."""

from __future__ import annotations

import numpy as np

from ..core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    ZeroTangent,
    composite_rule,
    frule,
    linear_rule,
    materialize,
    primitive,
    rrule,
    strong_multiply,
)
from .aliases import Array, Axis, DType, Function, Tangents
from .indexing import along
from .precision import widened
from .products import conj
from .recurrence import delayed, recurrence, recurrence_transpose
from .reduced_axes import as_rows, broadcast_like, from_rows, given, reduced_size, truncates, with_kept_axes


def cumsum_transpose(dy: Array, a: Array, axis: Axis = None, dtype: DType = None) -> Array:
    if truncates(a, dtype):
        return ZeroTangent()
    axis = 0 if axis is None else axis % dy.ndim
    backwards = along(axis, slice(None, None, -1))
    da = np.cumsum(widened(dy, dy.shape[axis])[backwards], axis=axis)[backwards]
    return da if da.shape == a.shape else np.reshape(da, a.shape)


linear_rule(np.cumsum, cumsum_transpose)


def _steps_first(x: Array, axis: Axis) -> Array:
    """`x` with the axis along which the product runs in front. `_steps_back` undoes it."""
    return np.ravel(x) if axis is None or np.ndim(x) == 0 else np.swapaxes(x, 0, axis)


def _steps_back(x: Array, axis: Axis, shape: tuple[int, ...]) -> Array:
    return np.reshape(x, shape) if axis is None or not shape else np.swapaxes(x, 0, axis)


def _may_divide(a: Array, y: Array, dy: Array) -> bool:
    """Whether the quick formulas, which divide the products `y` by their factors `a`, lose nothing.

    No product may be zero, subnormal or infinite. And neither `a` nor the tangent `dy` may be traced, because the
    derivatives of those formulas cancel badly.
    """
    if type(a) is not np.ndarray or not isinstance(dy, (np.ndarray, np.generic)) or y.dtype.kind not in "fc":
        return False
    size, limits = np.abs(y), np.finfo(y.dtype)
    return bool(a.size and limits.tiny <= size.min() and size.max() <= limits.max)


@primitive
def strong_cumprod(a: Array, axis: int) -> Array:
    """`np.cumprod`, but 0 from the first zero on, even if the product has overflowed before it."""
    with np.errstate(all="ignore"):
        y = np.cumprod(a, axis=axis)
    return np.where(np.cumsum(a == 0, axis=axis) > 0, 0, y)


@frule.register(np.cumprod, ArrayLike)
@frule.register(strong_cumprod, ArrayLike)
def cumprod_frule(
    tangents: Tangents, f: Function, a: Array, axis: Axis = None, dtype: DType = None
) -> tuple[Array, Array]:
    y = f(a, axis) if dtype is None else f(a, axis, dtype)
    if truncates(a, dtype):
        return y, ZeroTangent()
    # y[k] = a[k] y[k-1], so dy[k] = a[k] dy[k-1] + da[k] y[k-1].
    source = strong_multiply(_steps_first(materialize(tangents[1], a), axis), delayed(_steps_first(y, axis), 1))
    return y, _steps_back(recurrence(_steps_first(a, axis), source), axis, y.shape)


@rrule.register(np.cumprod, ArrayLike)
@rrule.register(strong_cumprod, ArrayLike)
def cumprod_rrule(f: Function, a: Array, axis: Axis = None, dtype: DType = None) -> tuple[Array, Pullback]:
    y = f(a, axis) if dtype is None else f(a, axis, dtype)

    def cumprod_pullback(dy: Array) -> Tangents:
        if truncates(a, dtype):
            return NoTangent(), ZeroTangent()
        if _may_divide(a, y, dy):
            try:
                with np.errstate(all="raise"):
                    return NoTangent(), cumsum_transpose(dy * conj(y), a, axis) / conj(a)
            except FloatingPointError:
                pass
        later = recurrence_transpose(_steps_first(a, axis), _steps_first(dy, axis))
        da = strong_multiply(later, conj(delayed(_steps_first(y, axis), 1)))
        return NoTangent(), _steps_back(da, axis, np.shape(a))

    return y, cumprod_pullback


def _product_of_others(a: Array, axis: Axis) -> Array:
    """For each entry, the product of the rest of its slice: of those before it, times those after it."""
    steps = np.swapaxes(as_rows(a, axis), 0, -1)
    before = strong_cumprod(delayed(steps, 1), 0)
    after = strong_cumprod(delayed(steps[::-1], 1), 0)[::-1]
    return from_rows(np.swapaxes(strong_multiply(before, after), 0, -1), np.shape(a), axis)


def _factors(a: Array, y: Array, where: Array) -> Array:
    """The numbers that were multiplied to give `y`. Integers count as floats, whose products don't wrap around."""
    factors = a if where is True else np.where(where, a, 1)
    dtype = np.result_type(factors, y, 1.0)
    return factors if getattr(factors, "dtype", None) == dtype and np.ndim(a) else np.multiply(factors, dtype.type(1))


@np.errstate(all="ignore")
def _prod_partial(a: Array, y: Array, t: Array, axis: Axis, initial: Array, where: Array) -> Array:
    """The derivative of `y` by each entry of `a`. The tangent `t` that it will multiply only picks the formula."""
    if _may_divide(a, y, t) and where is True:
        return with_kept_axes(y, a.shape, axis) / a
    others = _product_of_others(_factors(a, y, where), axis)
    if initial is not None:
        others = strong_multiply(others, initial)
    return others if where is True else np.where(where, others, 0)


@frule.register(np.prod, ArrayLike)
def prod_frule(
    tangents: Tangents,
    f: Function,
    a: Array,
    axis: Axis = None,
    dtype: DType = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> tuple[Array, Array]:
    da, dinitial = tangents[1], tangents[5]
    y = np.prod(a, axis=axis, dtype=dtype, keepdims=keepdims, **given(initial, where))
    dy: Array = ZeroTangent()
    if truncates(a, dtype):
        return y, dy
    if not isinstance(da, AbstractZero):
        terms = strong_multiply(da, _prod_partial(a, y, da, axis, initial, where))
        dy = np.sum(widened(terms, reduced_size(np.shape(a), axis)), axis=axis, keepdims=keepdims)
    if not isinstance(dinitial, AbstractZero):
        dy = dy + strong_multiply(dinitial, np.prod(_factors(a, y, where), axis=axis, keepdims=keepdims))
    return y, dy


@rrule.register(np.prod, ArrayLike)
def prod_rrule(
    f: Function,
    a: Array,
    axis: Axis = None,
    dtype: DType = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> tuple[Array, Pullback]:
    y = np.prod(a, axis=axis, dtype=dtype, keepdims=keepdims, **given(initial, where))

    def cotangent(dy: Array) -> Array:
        partial = _prod_partial(a, y, dy, axis, initial, where)
        return strong_multiply(with_kept_axes(dy, np.shape(a), axis), conj(partial))

    def initial_cotangent(dy: Array) -> Array:
        return np.sum(strong_multiply(dy, conj(np.prod(_factors(a, y, where), axis=axis, keepdims=keepdims))))

    def prod_pullback(dy: Array) -> Tangents:
        if truncates(a, dtype):
            return NoTangent(), *[ZeroTangent()] * 5
        dinitial = NoTangent() if initial is None else Thunk(lambda: initial_cotangent(dy))
        return NoTangent(), Thunk(lambda: cotangent(dy)), NoTangent(), NoTangent(), NoTangent(), dinitial

    return y, prod_pullback


def _define_cumulative(f: Function, running: Function, identity: int) -> None:
    @composite_rule(f, ArrayLike)
    def cumulative(x: Array, axis: Axis = None, dtype: DType = None, include_initial: bool = False) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ValueError(f"np.{f.__name__} needs an `axis` for an array of more than one dimension.")
        y = running(x, axis=axis, dtype=dtype)
        if not include_initial:
            return y
        edge = np.any(y[along(axis or 0, slice(1))] != 0, axis=axis or 0, keepdims=True)  # one step, even of an empty y
        return np.concatenate([broadcast_like(np.array(identity, y.dtype), edge), y], axis=axis or 0)


if hasattr(np, "cumulative_sum"):  # NumPy 2.1
    _define_cumulative(np.cumulative_sum, np.cumsum, 0)
    _define_cumulative(np.cumulative_prod, np.cumprod, 1)
