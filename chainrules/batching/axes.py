"""Functions that work along axes: reductions, scans, sorting and Fourier transforms.

An axis that is counted from the end is the same axis in an example and in its batch.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.values.aliases import Array, Value
from ..core.values.arrays import example_of
from ..core.values.parameters import parameters_of
from .table import Batch, Call, aligned, batches, by_name, reshaped

Axis: TypeAlias = Any
"""An axis, a sequence of axes, or None, as NumPy takes them."""


def from_end(axis: Axis, ndim: int) -> Axis:
    """The axes, counted from the end. None stands for all of them."""
    if axis is None or np.ndim(axis):
        return tuple(i - ndim for i in normalize_axis_tuple(range(ndim) if axis is None else axis, ndim))
    return normalize_axis_index(axis, ndim) - ndim


def flat(x: Batch) -> Array:
    return reshaped(x.array, (len(x.array), math.prod(x.shape)))


def _options(call: Call, args: tuple[Value, ...], kwargs: dict[str, Value], name: str = "axis") -> dict[str, Value]:
    default = 0 if isinstance(getattr(call.f, "__self__", None), np.ufunc) else None
    return {name: parameters_of(call.f).defaults.get(name, default), **by_name(call.f, args, kwargs)}


def _by_rows(x: Batch) -> Array:
    """NumPy sums pairwise only along the innermost axis in memory. For narrow floats, that can't be the batch's."""
    plain = example_of(x.array)
    narrow = type(plain) is np.ndarray and plain.dtype.char in "efF" and plain.ndim > 1
    return np.copy(x.array, "C") if narrow and 0 < plain.strides[0] < max(plain.strides) else x.array


@batches(np.sum, np.mean, np.prod, np.max, np.min, np.ptp, np.std, np.var, np.all, np.any, np.count_nonzero, np.median)
@batches(np.nansum, np.nanmean, np.nanprod, np.nanmax, np.nanmin, np.nanstd, np.nanvar, np.nanmedian, "ufunc.reduce")
@batches(np.flip, np.fft.fftshift, np.fft.ifftshift, np.linalg.vector_norm, "softmax", "log_softmax", "safe_softmax")
def reduction(call: Call, x: Batch, *args: Value, **kwargs: Value) -> Array:
    name = "axes" if "axes" in parameters_of(call.f).positional else "axis"
    options = _options(call, args, kwargs, name)
    options[name] = from_end(options[name], x.ndim)
    options.pop("overwrite_input", None)
    options |= {key: aligned(options[key], x.ndim) for key in ("where", "mean") if key in options}
    return call.f(_by_rows(x), **options)


@batches(np.cumsum, np.cumprod, np.nancumsum, np.nancumprod, "ufunc.accumulate", np.sort, np.argsort)
@batches(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.partition, np.argpartition, np.repeat, np.delete)
@batches(np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft, np.fft.hfft, np.fft.ihfft)
def along_one_axis(call: Call, x: Batch, *args: Value, **kwargs: Value) -> Array:
    """With no axis, these work on the flattened array."""
    options = _options(call, args, kwargs)
    if options["axis"] is None:
        return call.stacked(call.f(flat(x), **{**options, "axis": -1}))
    return call.f(x.array, **{**options, "axis": from_end(options["axis"], x.ndim)})


@batches(np.quantile, np.percentile, np.nanquantile, np.nanpercentile)
def quantile(call: Call, x: Batch, q: Array, *args: Value, **kwargs: Value) -> Array:
    """The axes of `q` come first."""
    return np.moveaxis(reduction(call, x, q, *args, **kwargs), np.ndim(q), 0)


@batches(np.gradient)
def gradient(call: Call, x: Batch, *spacings: Array, axis: Axis = None, edge_order: int = 1) -> Value:
    return call.f(x.array, *spacings, axis=from_end(axis, x.ndim), edge_order=edge_order)


@batches(np.roll)
def roll(call: Call, x: Batch, shift: Value, axis: Axis = None) -> Array:
    if axis is None:
        return call.stacked(np.roll(flat(x), shift, -1))
    return np.roll(x.array, shift, tuple(from_end(i, x.ndim) for i in np.ravel(axis)))


@batches(np.linalg.norm)
def norm(call: Call, x: Batch, ord: Value = None, axis: Axis = None, keepdims: bool = False) -> Array:
    if axis is None and ord is None:
        return call.stacked(np.linalg.norm(flat(x), axis=-1))
    return np.linalg.norm(x.array, ord, from_end(axis, x.ndim), keepdims)


@batches(np.diagonal, np.trace, "writable_diagonal")
def diagonal(call: Call, a: Batch, *args: Value, **kwargs: Value) -> Array:
    options = by_name(call.f, args, kwargs)
    names = ("i", "j") if "i" in options else ("axis1", "axis2")
    return call.f(a.array, **options | {name: from_end(options.get(name, k), a.ndim) for k, name in enumerate(names)})


@batches(np.searchsorted, np.digitize, np.isin, np.interp)
def lookup(call: Call, *args: Value, **kwargs: Value) -> Array:
    """Each entry of one argument is looked up in the other, which must be the same for all examples."""
    k = int(call.f is np.searchsorted)
    if call.f is np.isin:  # entries that are unique in each example need not be in the batch
        return call.f(args[0].array, **by_name(call.f, args[1:], kwargs) | {"assume_unique": False})
    return call.f(*args[:k], args[k].array, *args[k + 1 :], **kwargs)
