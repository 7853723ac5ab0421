"""Matrix products in which factors or the result are sparse."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from ... import AbstractZero, NoTangent, Pullback, Thunk, frule, primitive, rrule, strong_multiply
from .._arrays import conj
from .._mirrors import Array, Function, unsupported
from .._tracers import underlying
from ._pattern import Pattern, assemble, densified, entries, is_sparse, pattern_of, stored

Form = Pattern | None
"""How an operand is given: as the values of this pattern, or as a dense matrix."""

_BLOCK = 1 << 16


def _sampled(a: Array, b: Array, pattern: Pattern) -> Array:
    """The entries of the dense product `a @ b` at the places of `pattern`, a block at a time to bound the memory."""
    rows, columns = pattern.coords
    if a.ndim == 1:
        return strong_multiply(a[rows], b[columns])
    b = np.ascontiguousarray(b.T)
    values, step = np.empty(pattern.count, np.result_type(a, b)), _BLOCK // max(a.shape[1], 1) + 1
    for start in range(0, pattern.count, step):
        at = slice(start, start + step)
        values[at] = strong_multiply(a[rows[at]], b[columns[at]]).sum(axis=1)
    return values


def _without_zeros(a: Any) -> Any:
    a = sparse.csr_array(a, copy=True)
    a.eliminate_zeros()
    return a


@primitive
def product(a: Array, b: Array, left: Form, right: Form, result: Form, strong: bool) -> Array:
    """`a @ b`, where `left`, `right` and `result` are the forms of `a`, `b` and the product.

    If `strong`, an entry of exactly 0 contributes 0 even through NaN, and sums are made in double precision. A
    sparse `a` can take a vector `b`, and two dense vectors with a sparse result give their outer product.
    """
    if result and not left and not right:
        return _sampled(a, b, result)
    if strong and (dtype := np.result_type(a, b)).char in "fF":  # SciPy rounds after each term
        wide = np.promote_types(dtype, float)
        return product(a.astype(wide), b.astype(wide), left, right, result, strong).astype(dtype)
    a, b = left.view_with(a) if left else a, right.view_with(b) if right else b
    y = a @ b
    if strong and np.isnan(y.data if result else y).any():
        mended = _without_zeros(a) @ _without_zeros(b[:, None] if b.ndim == 1 else b)
        y = mended if result else mended.toarray().reshape(y.shape)
    return entries(y, result) if result else y


@frule.register(product)
def product_frule(
    tangents: Any, f: Function, a: Array, b: Array, left: Form, right: Form, result: Form, strong: bool
) -> Any:
    _, da, db, *_ = tangents
    from_a = da if isinstance(da, AbstractZero) else f(da, b, left, right, result, True)
    from_b = db if isinstance(db, AbstractZero) else f(a, db, left, right, result, True)
    return f(a, b, left, right, result, strong), from_a + from_b


@rrule.register(product)
def product_rrule(
    f: Function, a: Array, b: Array, left: Form, right: Form, result: Form, strong: bool
) -> tuple[Array, Pullback]:
    def product_pullback(dy: Array) -> Any:
        da = Thunk(lambda: f(dy, conj(b if right else b.T), result, right and right.T, left, True))
        db = Thunk(lambda: f(conj(a if left else a.T), dy, left and left.T, result, right, True))
        return NoTangent(), da, db

    return f(a, b, left, right, result, strong), product_pullback


def times_dense(values: Array, pattern: Pattern, x: Array) -> Array:
    """The sparse matrix with these values, times a dense vector or matrix."""
    return product(values, x, pattern, None, None, False)


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`, where one of them at least is sparse."""
    if not getattr(a, "ndim", 0) or not getattr(b, "ndim", 0):
        raise ValueError("matmul takes no scalars: use * to scale a sparse array.")
    if max(a.ndim, b.ndim) > 2:
        raise unsupported("sparse products with a stack of matrices", "Reshape the stack to one matrix.")
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} don't match.")
    if any(is_sparse(x) and x.ndim == 1 for x in (a, b)):
        if is_sparse(a) and is_sparse(b) and a.ndim != b.ndim:
            raise unsupported("sparse products of a matrix with a sparse vector", "Call .toarray() on the vector.")
        a, b = (densified(x) if is_sparse(x) and x.ndim == 1 else x for x in (a, b))
        return a @ b
    if not is_sparse(b):
        return times_dense(*stored(a), b)
    if not is_sparse(a):
        values, pattern = stored(b)
        return times_dense(values, pattern.T, a.T).T
    (a, left), (b, right) = stored(a), stored(b)
    result = pattern_of(left.mask() @ right.mask())
    return assemble(product(a, b, left, right, result, False), result)


def is_spmatrix(x: Any) -> bool:
    """Whether `x` has SciPy's older interface, in which `*` is the matrix product."""
    return isinstance(underlying(x), sparse.spmatrix)
