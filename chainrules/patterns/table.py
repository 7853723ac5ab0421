"""The pattern rule of each shipped function that is not elementwise, and not defined by others.

A function that is missing here loses nothing but tightness. chainrules' own primitives go by their names, since they
lie in packages that this one may not import.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.values.aliases import Array, Function, Shape
from ..core.values.arrays import is_inexact, shape_of
from ..core.values.trees import Path, leaves
from ..tracing.naming import table_name
from . import products, sparse_arrays
from .call import Call, CannotTell, Moving, PatternRule, numbers, vertices
from .graph import INDEX, Vertices

Axis = int | Sequence[int] | None
_LONG_LANE = 100
"""Up to this length, one pattern for every order of a sorted lane is cheaper than a new one for each."""

# Moving entries about


def _nested_vertices(x: Any) -> Any:
    return [_nested_vertices(part) for part in x] if isinstance(x, (list, tuple)) else vertices(x)


def selection(call: Call, x: Any, /, *args: Any, dtype: Any = None, casting: Any = None, **options: Any) -> Vertices:
    """Each entry of the result is 0 or an entry of `x`, so the function can move the vertices itself."""
    options.pop("copy", None)  # the vertices may lie otherwise in memory than the values
    return call.f(_nested_vertices(x), *map(numbers, args), **{name: numbers(x) for name, x in options.items()})


def same_entries(call: Call, x: Moving, *args: Any, **options: Any) -> Vertices:
    return call.graph.union([vertices(x)], call.shape)


def where(call: Call, condition: Moving | Array, x: Moving | Array, y: Moving | Array) -> Vertices:
    vertices(condition)  # it passes no derivative on
    if call.steady and type(condition) is np.ndarray:
        return np.where(condition, vertices(x), vertices(y))
    return call.graph.union([vertices(branch) for branch in (x, y) if isinstance(branch, Moving)] or [0], call.shape)


def scatter(call: Call, values: Moving, shape: Shape, index: Any, like: Any = None) -> Vertices:
    places = np.arange(math.prod(shape), dtype=INDEX).reshape(shape)[numbers(index)]
    return call.graph.scatter(vertices(values), places, call.shape)


def bincount(call: Call, x: Array, weights: Moving, minlength: int = 0) -> Vertices:
    return call.graph.scatter(vertices(weights), np.asarray(numbers(x)), call.shape)


def segment_sums(call: Call, steps: Moving, lengths: Array) -> Vertices:
    places = np.arange(math.prod(call.shape)).reshape(call.shape).repeat(numbers(lengths), axis=0)
    return call.graph.scatter(vertices(steps), places, call.shape)


def group_mean(call: Call, x: Moving, groups: Array) -> Vertices:
    groups = numbers(groups)
    return call.graph.scatter(vertices(x), groups, (groups.max(initial=0) + 1,))[groups]


# Mixing the entries along axes


def _lanes(call: Call, x: Moving, axis: Axis) -> Vertices:
    axis = numbers(axis)
    lanes = call.graph.reduce(vertices(x), None if axis is None or not x.shape else np.atleast_1d(axis).tolist())
    call.graph.note_mixing(call.f, math.prod(x.shape) // max(np.size(lanes), 1))
    return lanes


def reduction(call: Call, x: Moving, axis: Axis = None, *args: Any, **options: Any) -> Vertices:
    return np.reshape(_lanes(call, x, axis), call.shape)


def norm(call: Call, x: Moving, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Vertices:
    return reduction(call, x, axis)


def trace(call: Call, x: Moving, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Vertices:
    axes = (-2, -1) if call.f is np.linalg.trace else (axis1, axis2)
    return call.graph.reduce(np.diagonal(vertices(x), *numbers((offset, *axes))), [-1])[..., 0]


def cumulative(call: Call, x: Moving, axis: int | None = None, dtype: Any = None) -> Vertices:
    flat = axis is None or not x.shape
    return call.graph.accumulate(np.ravel(vertices(x)) if flat else vertices(x), 0 if flat else numbers(axis))


def _recurrence(call: Call, m: Moving | Array, b: Moving | Array) -> Vertices:
    return call.graph.accumulate(call.graph.union([vertices(m), vertices(b)], call.shape), 0)


def along(call: Call, x: Moving, axis: Axis = -1) -> Vertices:
    """Each entry depends on all of its lane. The result's lanes may have another length."""
    return np.broadcast_to(np.ravel(_lanes(call, x, None)) if axis is None else _lanes(call, x, axis), call.shape)


def _fourier(call: Call, x: Moving, n: Any = None, axis: int = -1, norm: Any = None) -> Vertices:
    return along(call, x, axis)


def _sort(call: Call, x: Moving, axis: int | None = -1, *args: Any, **options: Any) -> Vertices:
    if (math.prod(x.shape) if axis is None else x.shape[axis]) > _LONG_LANE:
        raise CannotTell
    return along(call, x, axis)


def _window_means(call: Call, x: Moving, size: int, axis: int) -> Vertices:
    return call.graph.reduce(sliding_window_view(vertices(x), size, axis), [-1])[..., 0]


# Stacks of matrices


def solve(call: Call, a: Moving | Array, b: Moving | Array, *options: Any) -> Vertices:
    """Each column of the solution depends on its matrix, and on its column of `b`."""
    matrices, vector = call.graph.reduce(vertices(a), [-2, -1]), len(b.shape) == 1
    columns = call.graph.reduce(vertices(b), [-1 if vector else -2])
    return call.graph.union([matrices[..., 0] if vector else matrices, columns], call.shape)


def each_matrix(call: Call, a: Moving | Array, *args: Any, **options: Any) -> dict[Path, Vertices]:
    """The results, and any further arrays, begin with the axes of the stack `a`."""
    stack, parts = a.shape[:-2], []
    for x in (a, *args):
        if isinstance(x, Moving):
            if x.shape[: len(stack)] != stack or (x is not a and len(x.shape) <= len(stack)):
                raise CannotTell
            parts.append(np.reshape(call.graph.reduce(vertices(x), range(len(stack), len(x.shape))), stack))
    matrices = np.asarray(call.graph.union(parts, stack))
    shapes = {path: shape_of(y) for path, y in leaves(call.y) if is_inexact(y)}
    return {path: np.broadcast_to(matrices.T, shape[::-1]).T for path, shape in shapes.items()}


_FAMILIES: list[tuple[PatternRule, Sequence[Function | str]]] = [
    (selection, (operator.getitem, np.take, np.take_along_axis, np.delete, np.repeat, np.tile, np.resize)),
    (selection, (np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, sliding_window_view)),
    (selection, (np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose, np.linalg.matrix_transpose)),
    (selection, (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)),
    (selection, (np.flip, np.fliplr, np.flipud, np.roll, np.rot90, np.fft.fftshift, np.fft.ifftshift)),
    (selection, (np.diag, np.diagflat, np.diagonal, np.linalg.diagonal, np.tril, np.triu, "writable_diagonal")),
    (same_entries, (np.copy, np.astype, np.real, np.imag, np.conjugate, np.ldexp, "phase", "half_triangle")),
    (where, (np.where,)),
    (scatter, ("scatter",)),
    (bincount, (np.bincount,)),
    (segment_sums, ("segment_sums",)),
    (group_mean, ("group_mean",)),
    (reduction, (np.sum, np.mean, np.prod, np.max, np.min, np.nanmax, np.nanmin, np.var, np.std, np.nanvar, np.nanstd)),
    (norm, (np.linalg.norm,)),
    (trace, (np.trace, np.linalg.trace)),
    (cumulative, (np.cumsum, np.cumprod, "strong_cumprod")),
    (_recurrence, ("recurrence",)),
    (_sort, (np.sort,)),
    (_fourier, (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)),
    (lambda call, x, name, s, axes, *options: along(call, x, axes), ("_fourier",)),
    (lambda call, x, name, type, s, axes, *options: along(call, x, axes), ("_cosine",)),
    (lambda call, x, axis, *options: along(call, x, axis), ("detrended",)),
    (_window_means, ("_window_means",)),
    (solve, (np.linalg.solve, "strong_solve", "solve_triangular")),
    (each_matrix, (np.linalg.inv, np.linalg.det, np.linalg.slogdet, np.linalg.cholesky, np.linalg.svdvals)),
    (each_matrix, (np.linalg.eig, np.linalg.eigh, "strong_inv", "regular_inv", "pseudoinverse")),
    (each_matrix, ("qr_factors", "svd_factors", "_exponential", "_logarithm", "square_root")),
    (each_matrix, ("cofactors", "aligned_eigh", "aligned_factors")),
    (products.matmul, (np.matmul, "strong_matmul")),
    (products.contract, ("contract", "strong_contract")),
    (products.convolve, (np.convolve,)),
    (products.convolve_part, ("convolve_part",)),
    (products.convolution, ("convolution", "strong_convolution")),
    (sparse_arrays.assemble, ("assemble",)),
    (sparse_arrays.entries, ("entries",)),
    (sparse_arrays.densified, ("densified",)),
    (sparse_arrays.product, ("product",)),
]
TABLE: dict[Function | str, PatternRule] = {f: rule for rule, family in _FAMILIES for f in family}

SHAPED_BY_NUMBERS = frozenset(
    {np.nonzero, np.flatnonzero, np.argwhere, np.trim_zeros, np.compress, np.extract, np.roots, np.unique}
    | {np.unique_values, np.unique_counts, np.unique_inverse, np.unique_all}
    | {np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d}
)
"""The functions whose results have other shapes at other points."""


def pattern_rule(function: Function) -> PatternRule | None:
    """The pattern rule of a function whose derivative is that of its shipped rule."""
    return TABLE.get(table_name(function))
