"""Operators, sums and attributes of traced sparse arrays."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse

from ... import ArrayLike, composite_rule, register_array
from .._mirrors import Array, Function, unsupported
from .._tracers import underlying
from ._pattern import SPARSE, Pattern, assemble, densified, entries, is_sparse, pattern_of, stored, tidy, tidy_like
from ._products import is_spmatrix, matmul
from ._structure import converted, map_values, np_matrix_error


def _combined(op: Function, a: Any, b: Any) -> Any:
    """`a + b` or `a - b`."""
    if is_sparse(a) and is_sparse(b):
        pattern = pattern_of(pattern_of(a).mask() + pattern_of(b).mask()).unique
        return assemble(op(entries(a, pattern), entries(b, pattern)), pattern)
    dense = b if is_sparse(a) else a
    if np.ndim(dense):
        if is_spmatrix(a) or is_spmatrix(b):
            raise np_matrix_error("sum with a dense array")
        return op(*(densified(x) if is_sparse(x) else x for x in (a, b)))
    if not isinstance(dense, (int, float, complex, np.generic)) or dense != 0:  # `sum` starts from a plain 0
        raise unsupported("sparse's sum with a number, which is dense", "Call .toarray() first.")
    return map_values(lambda values: op(values, 0) if dense is b else op(0, values), b if dense is a else a)


def _spread(x: Any, pattern: Pattern) -> Array:
    """The entries of `x`, broadcast to the pattern's shape, at its places."""
    if is_sparse(x) and x.shape == pattern.shape:
        return entries(x, pattern)
    x = densified(x) if is_sparse(x) else x  # only a row or a column is left to broadcast
    coords = pattern.coords[len(pattern.shape) - x.ndim :]
    return x[tuple(axis if size > 1 else np.zeros_like(axis) for axis, size in zip(coords, x.shape))]


def _elementwise(op: Function, a: Any, b: Any) -> Any:
    """The elementwise product or quotient, which has entries only where its sparse operands do."""
    if not np.ndim(b):
        return map_values(lambda values: op(values, b), a)
    shape = np.broadcast_shapes(a.shape, b.shape)
    mask = pattern_of(a).mask()
    if is_sparse(b):
        mask = mask.multiply(pattern_of(b).mask())
    else:
        mask = mask.tocoo() if shape == a.shape else mask.multiply(np.ones(b.shape, bool))
    pattern = pattern_of(mask).unique
    return assemble(op(_spread(a, pattern), _spread(b, pattern)), pattern)


def multiply(a: Any, b: Any) -> Any:
    """`a * b`."""
    if np.ndim(a) and np.ndim(b) and is_spmatrix(a if is_sparse(a) else b):
        return matmul(a, b)
    return _elementwise(operator.mul, *((a, b) if is_sparse(a) else (b, a)))


def divide(a: Any, b: Any) -> Any:
    if not np.ndim(b) and np.can_cast(a.dtype, float):  # SciPy divides by a number in double precision
        a = a.astype(float)
    return _elementwise(operator.truediv, a, b)


def dot(a: Any, b: Any) -> Any:
    return matmul(a, b) if np.ndim(a) and np.ndim(b) else multiply(a, b)


def _entry_power(a: Any, n: Any, dtype: Any = None) -> Any:
    if np.ndim(n) or not np.real(n) > 0:
        raise unsupported("sparse powers that don't keep zeros", "Use a positive number, or call .toarray() first.")
    tidy_like(lambda trial: trial.power(2), a)
    return map_values(lambda values: (values if dtype is None else values.astype(dtype)) ** n, a)


def power(a: Any, n: Any) -> Any:
    if not is_spmatrix(a):
        return _entry_power(a, n)
    if not isinstance(n, (int, np.integer)) or n < 1:
        raise unsupported("sparse matrix powers below 1", "Use a positive integer.")
    return functools.reduce(matmul, [a] * n)


for _types in ((SPARSE, SPARSE), (SPARSE, ArrayLike), (ArrayLike, SPARSE)):
    composite_rule(np.add, *_types)(lambda a, b: _combined(operator.add, a, b))
    composite_rule(np.subtract, *_types)(lambda a, b: _combined(operator.sub, a, b))
    composite_rule(np.multiply, *_types)(multiply)
    composite_rule(np.matmul, *_types)(matmul)
    composite_rule(np.dot, *_types)(dot)
composite_rule(np.divide, SPARSE, ArrayLike)(divide)
composite_rule(np.power, SPARSE, ArrayLike)(power)

_KEEP_ZEROS = (
    np.sqrt,
    np.sin,
    np.tan,
    np.sinh,
    np.tanh,
    np.arcsin,
    np.arctan,
    np.arcsinh,
    np.arctanh,
    np.expm1,
    np.log1p,
)


def _nonlinear(f: Function, a: Any) -> Any:
    tidy_like(abs, a)
    return map_values(f, a)


for _f in (*_KEEP_ZEROS, np.absolute):
    composite_rule(_f, SPARSE)(functools.partial(_nonlinear, _f))
for _linear in (np.negative, np.positive, np.conjugate, np.real, np.imag):
    composite_rule(_linear, SPARSE)(functools.partial(map_values, _linear))


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)


@composite_rule(np.sum, SPARSE)
def total(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    axes = _axes(a, axis)
    if len(axes) == a.ndim:
        tidy_like(lambda trial: trial.sum(), a)
        return np.sum(stored(a)[0], dtype=dtype)
    if is_spmatrix(a):
        raise np_matrix_error("sum along an axis")
    (axis,) = axes
    ones = np.ones(a.shape[axis], a.dtype)
    sums = a @ ones if axis else ones @ a
    return sums if dtype is None else sums.astype(dtype)


@composite_rule(np.mean, SPARSE)
def mean(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    tidy_like(lambda trial: trial.mean(), a)
    return total(a * 1, axis, dtype) / math.prod(a.shape[i] for i in _axes(a, axis))


@composite_rule(np.trace, SPARSE)
def trace(a: Any, offset: int = 0) -> Any:
    return np.sum(a.diagonal(offset))


def _data(a: Any) -> Array:
    values, pattern = stored(a)
    if not pattern.matches(underlying(a)):
        raise unsupported(
            "sparse's .data with repeated entries, or in this format",
            "Take it from a.tocsr(), after a.sum_duplicates().",
        )
    return np.broadcast_to(values, values.shape)  # read-only, as a write could not reach the sparse array


def _free_entries(a: Any) -> tuple[Array, Function]:
    values, pattern = stored(a)
    return values, functools.partial(assemble, pattern=pattern)


def _toarray(a: Any, order: str | None = None) -> Array:
    return densified(a) if order is None else np.copy(densified(a), order=order)  # type: ignore[call-overload]


def _todense(a: Any) -> Array:
    if is_spmatrix(a):
        raise np_matrix_error("todense()")
    return densified(a)


def _method(f: Function) -> Function:
    return lambda a: functools.partial(f, a)


def _asformat(a: Any, format: str | None, copy: bool = False) -> Any:
    return converted(a, lambda mask: mask.asformat(format))


def _structural(name: str, a: Any) -> Any:
    found = getattr(underlying(a), name)
    return tuple(map(_read_only, found)) if isinstance(found, tuple) else _read_only(found)


def _read_only(x: Any) -> Any:
    return np.broadcast_to(x, x.shape) if isinstance(x, np.ndarray) else x


_STRUCTURAL = (
    "format",
    "nnz",
    "count_nonzero",
    "indices",
    "indptr",
    "coords",
    "row",
    "col",
    "has_canonical_format",
    "has_sorted_indices",
)
_ATTRIBUTES: dict[str, Function] = {
    **{name: functools.partial(_structural, name) for name in _STRUCTURAL},
    **{str(f.__name__): _method(f) for f in _KEEP_ZEROS},
    "data": _data,
    "free_entries": _free_entries,
    "sort_indices": _method(lambda a: tidy(a, "sort_indices")),
    "sum_duplicates": _method(tidy),
    "sorted_indices": _method(lambda a: converted(a, lambda mask: mask.sorted_indices())),
    "toarray": _method(_toarray),
    "todense": _method(_todense),
    "asformat": _method(_asformat),
    "tocsr": _method(lambda a, copy=False: _asformat(a, "csr")),
    "tocsc": _method(lambda a, copy=False: _asformat(a, "csc")),
    "tocoo": _method(lambda a, copy=False: _asformat(a, "coo")),
    "multiply": _method(lambda a, other: _elementwise(operator.mul, a, other)),
    "power": _method(_entry_power),
}
for _format in ("csr", "csc", "coo", "dia", "bsr", "lil"):
    for _kind in ("array", "matrix"):
        register_array(getattr(sparse, f"{_format}_{_kind}"), like_ndarray=False, attributes=_ATTRIBUTES)
