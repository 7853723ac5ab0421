"""Functions that give the same entries another shape, order of axes, layout or dtype."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import (
    ArrayLike,
    NoRuleError,
    as_array,
    composite_rule,
    linear_rule,
    non_differentiable,
    primitive,
    unbroadcast,
)
from .aliases import Array, Axis, DType, Function
from .overriding import under_tracers


def _in_shape_of(dy: Array, a: Array) -> Array:
    return dy.reshape(a.shape) if type(dy) is np.ndarray else np.reshape(dy, a.shape)  # the method is quicker


def transpose_transpose(dy: Array, a: Array, axes: Axis = None) -> Array:
    if axes is None:
        return dy.T if type(dy) is np.ndarray else np.transpose(dy)
    return np.transpose(dy, tuple(map(normalize_axis_tuple(axes, a.ndim).index, range(a.ndim))))


linear_rule(np.reshape, lambda dy, a, shape=None, *, newshape=None, copy=None: _in_shape_of(dy, a))
linear_rule(np.ravel, lambda dy, a: _in_shape_of(dy, a))
linear_rule(np.squeeze, lambda dy, a, axis=None: _in_shape_of(dy, a))
linear_rule(np.expand_dims, lambda dy, a, axis: _in_shape_of(dy, a))
linear_rule(np.transpose, transpose_transpose)
linear_rule(np.swapaxes, lambda dy, a, axis1, axis2: np.swapaxes(dy, axis1, axis2))
linear_rule(np.moveaxis, lambda dy, a, source, destination: np.moveaxis(dy, destination, source))
linear_rule(np.matrix_transpose, lambda dy, x: np.swapaxes(dy, -1, -2))
linear_rule(np.linalg.matrix_transpose, lambda dy, x: np.swapaxes(dy, -1, -2))
linear_rule(np.broadcast_to, lambda dy, array, shape, subok=False: unbroadcast(dy, array))
linear_rule(np.copy, lambda dy, a, order="K", subok=False: dy)


# The orders "A" and "K" depend on the layout of the value, which its tangent need not share. So a call that names an
# order is restated in C order, on the transpose that the value's layout implies.


@primitive
def reading_order(a: Array, order: str | None) -> tuple[int, ...]:
    """The axes of `a`, from the slowest to the fastest, when it is read in this order."""
    axes, order = tuple(range(np.ndim(a))), (order or "C").upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', not {order!r}.")
    if order == "F":
        return axes[::-1]
    if order == "C" or not isinstance(a, np.ndarray) or a.flags.c_contiguous:
        return axes
    if order == "A":
        return axes[::-1] if a.flags.f_contiguous else axes
    if any(stride == 0 and n > 1 for stride, n in zip(a.strides, a.shape)):
        raise NoRuleError("order='K' has no derivative for a broadcast array. Use order='C' or order='F'.")
    return tuple(sorted(axes, key=lambda axis: -abs(a.strides[axis])))


non_differentiable(reading_order)


@composite_rule(np.reshape, ArrayLike, object, (str, type(None)), view=True)
def reshape_in_order(a: Array, shape: Any, order: str | None, *, copy: bool | None = None) -> Array:
    options: Any = {} if copy is None else {"copy": copy}
    if order in ("K", "k"):
        raise ValueError("order 'K' is not permitted for reshaping")
    if order in ("F", "f") or (order != "C" and reading_order(a, order) != tuple(range(np.ndim(a)))):
        return np.transpose(np.reshape(np.transpose(a), shape[::-1] if np.ndim(shape) else shape, **options))
    return np.reshape(a, shape, **options)


@composite_rule(np.ravel, ArrayLike, (str, type(None)), view=True)
def ravel_in_order(a: Array, order: str | None) -> Array:
    return np.ravel(a if order == "C" else np.transpose(a, reading_order(a, order)))


def _dtype_classes(codes: str) -> tuple[type, ...]:
    return tuple({type(np.dtype(code)): None for code in codes})


linear_rule(np.astype, lambda dy, x, dtype, *, copy=True, device=None: dy, ArrayLike, _dtype_classes("efdgFDG"))
non_differentiable(np.astype, ArrayLike, _dtype_classes("?bhilqBHILQSU"))


@composite_rule(np.astype, ArrayLike, view=True)
def astype(x: Array, dtype: DType, *, copy: bool = True, device: Any = None) -> Array:
    """The class of the dtype picks one of the two rules above."""
    if device not in (None, "cpu"):
        raise ValueError(f'the only device is "cpu", not {device!r}.')
    if np.dtype(dtype).kind not in "fcbiuSU":
        raise NoRuleError(
            f"no derivative for a conversion to dtype {np.dtype(dtype)}.\n"
            "Use a float or complex dtype, or wrap the array in chainrules.ignore_derivatives."
        )
    return converted(x, dtype) if not copy else x.astype(np.dtype(dtype))


def converted(x: Array, dtype: DType) -> Array:
    """`np.asarray(x, dtype)` that keeps derivatives."""
    x = as_array(x)
    if not hasattr(x, "astype"):
        return np.asarray(x).astype(dtype)
    return x if x.dtype == dtype else x.astype(np.dtype(dtype))


def ordered_like(y: Array, a: Array) -> Array:
    """`y` in Fortran order if only that describes `a`, and otherwise in C order, as NumPy lays out a longer copy."""
    given, found = under_tracers(a), under_tracers(y)
    if not isinstance(given, np.ndarray) or not isinstance(found, np.ndarray):
        return y
    order = "F" if given.flags.fnc else "C"
    return y if found.flags[order] else np.copy(y, order)  # type: ignore[call-overload, index]


@composite_rule(np.rollaxis, ArrayLike, view=True)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    # In this empty array, the length of each axis is its number.
    return np.transpose(a, np.rollaxis(np.empty(range(np.ndim(a))), axis, start).shape)


def _at_least_rule(f: Function, new_axes: list[Any]) -> None:
    """`new_axes[k]` is the index that gives an array of k axes the ones that it lacks."""

    def lifted(x: Array) -> Array:
        if not hasattr(x, "shape"):
            return f(x)
        return x[new_axes[x.ndim]] if x.ndim < len(new_axes) else x

    @composite_rule(f, view=True)
    def at_least(*arys: Any) -> Any:
        results = tuple(lifted(as_array(x)) for x in arys)
        return results[0] if len(results) == 1 else results


_at_least_rule(np.atleast_1d, [None])
_at_least_rule(np.atleast_2d, [(None, None), None])
_at_least_rule(np.atleast_3d, [(None, None, None), (None, ..., None), (..., None)])


@composite_rule(np.broadcast_arrays, view=True)
def broadcast_arrays(*args: Any, **options: Any) -> Any:
    arrays = [as_array(x) for x in args]
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(x if shape and np.shape(x) == shape else np.broadcast_to(x, shape, **options) for x in arrays)


@composite_rule(np.meshgrid, view=True)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids: Any = [
        np.reshape(as_array(x), [-1 if i == axis else 1 for i in range(len(xi))]) for x, axis in zip(xi, axes)
    ]
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    container: Any = type(np.meshgrid(0, copy=copy, sparse=sparse))  # older NumPys give a list for one of these
    return container(grid.copy() if copy else grid for grid in grids)


@composite_rule(np.full_like, ArrayLike, ArrayLike)
def full_like(a: Array, fill_value: Array, *args: Any, **options: Any) -> Array:
    zeros = np.zeros_like(a, *args, **options)
    filling = converted(fill_value, zeros.dtype)
    if filling.ndim > zeros.ndim:
        filling = np.squeeze(filling, tuple(range(filling.ndim - zeros.ndim)))
    filling = np.broadcast_to(filling, zeros.shape)
    if zeros.dtype.kind not in "fc":
        return np.copy(filling, "C")
    # The zeros lend their layout, and whatever lets an engine write to them. Unlike a sum, this keeps the sign of -0.0.
    return filling - zeros if zeros.shape else np.copy(filling - zeros)
