"""`det`, to any order and for singular matrices too, and `slogdet`."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from ...core import (
    AbstractZero,
    ArrayLike,
    DifferentiationError,
    NoTangent,
    Pullback,
    Tangent,
    Thunk,
    ZeroTangent,
    frule,
    primitive,
    rrule,
    strong_multiply,
)
from ..aliases import Array, Function, Tangents
from ..products import adjoint, conj, transposed
from .solving import determinant_error, regular_inv, strong_inv

_MOST_MINORS = 10**8


def per_matrix(x: Array) -> Array:
    """A number for each matrix of a stack, shaped to broadcast against the stack."""
    return x[..., None, None] if np.ndim(x) else x


def _products_without(s: Array, count: int) -> Array:
    """For each choice of `count` distinct indices, the product of the other entries of `s`; 0 if an index repeats."""
    n = s.shape[-1]
    if n**count > _MOST_MINORS:
        raise DifferentiationError(
            f"derivative {count} of the determinant of a {n} by {n} matrix needs too much memory.\n"
            "If the matrix is not singular, use numpy.linalg.slogdet."
        )
    indices = np.indices((n,) * count, sparse=True)

    def sum_of_others(x: Array) -> Array:
        return x.sum(axis=-1)[(..., *(None,) * count)] - sum(x[..., i] for i in indices)

    wanted = sum_of_others((s == 0) * 1) == 0
    for i, j in itertools.combinations(indices, 2):
        wanted &= i != j
    return np.exp(np.where(wanted, sum_of_others(np.log(np.where(s == 0, 1.0, s))), -np.inf))


def _diagonal_cofactors(s: Array, directions: list[Array]) -> Array:
    """`cofactors` of diag(s). By Leibniz's formula, each direction replaces one row, in every order of the columns."""
    minors = _products_without(s, len(directions) + 1)
    rows = range(len(directions) + 1)
    total = np.zeros((*s.shape, s.shape[-1]), np.result_type(s, *directions))
    for columns in itertools.permutations(rows):
        sign = (-1) ** sum(i > j for i, j in itertools.combinations(columns, 2))
        factors: list[Any] = [minors, [..., *rows]]
        for row, direction in enumerate(directions, 1):
            factors += [direction, [..., row, columns[row]]]
        if columns[0] == 0:
            np.einsum("...ii->...i", total)[...] += sign * np.einsum(*factors, [..., 0])
        else:
            total += sign * np.einsum(*factors, [..., 0, columns[0]])
    return total


def _balancing(a: Array, axis: int) -> Array:
    """The sizes of the rows or columns of `a`, scaled so that their product is 1."""
    sizes = np.max(np.abs(a), axis=axis, keepdims=True, initial=0)
    logs = np.log(np.where(sizes > 0, sizes, 1))
    return np.exp(logs - np.mean(logs, axis=(-2, -1), keepdims=True))


@primitive
def cofactors(a: Array, *directions: Array) -> Array:
    """The matrix of the partial derivatives of det at `a`, differentiated again along each of the `directions`.

    That is det(a) inv(a).T where both are accurate: LAPACK may round differently in the two. Otherwise the SVD reduces
    the problem to a diagonal matrix.
    """
    dtype = np.result_type(a, *directions, 0.5)
    if not directions:
        with np.errstate(all="ignore"):
            det, inverse = per_matrix(np.linalg.det(a)), strong_inv(a)
            quick, accurate = det * transposed(inverse), determinant_error(a, inverse) < 1e-9
            if accurate.all() and (np.abs(det) >= np.finfo(dtype).tiny).all() and np.isfinite(quick).all():
                return quick
    finite = per_matrix(np.isfinite(a).all(axis=(-2, -1)))
    a, scale = np.where(finite, a, 0).astype(np.result_type(a, float)), 1.0
    if not directions:  # the SVD would lose small rows and columns
        rows = _balancing(a, -1)
        scale = rows * _balancing(a / rows, -2)
    u, s, vh = np.linalg.svd(a / scale)
    with np.errstate(invalid="ignore"):
        rotated = _diagonal_cofactors(s, [adjoint(u) @ e @ adjoint(vh) for e in directions])
        result = np.where(finite, per_matrix(np.linalg.det(u @ vh)) * (conj(u) @ rotated @ conj(vh)), np.nan)
    for e in directions:
        result = np.where(per_matrix(np.any(e, axis=(-2, -1))), result, 0)
    return (result / scale).astype(dtype, copy=False)


# The derivatives of det are symmetric in their directions, so both rules of `cofactors` call it with one more.
@frule.register(cofactors)
def cofactors_frule(tangents: Tangents, f: Function, a: Array, *directions: Array) -> tuple[Array, Array]:
    terms = [
        f(a, *(e for j, e in enumerate(directions, 1) if j != i), t)
        for i, t in enumerate(tangents[1:])
        if not isinstance(t, AbstractZero)
    ]
    return f(a, *directions), sum(terms, ZeroTangent())


@rrule.register(cofactors)
def cofactors_rrule(f: Function, a: Array, *directions: Array) -> tuple[Array, Pullback]:
    def cotangent(i: int, dy: Array) -> Array:
        return conj(f(a, *(e for j, e in enumerate(directions, 1) if j != i), conj(dy)))

    def cofactors_pullback(dy: Array) -> Tangents:
        return NoTangent(), *(Thunk(functools.partial(cotangent, i, dy)) for i in range(len(directions) + 1))

    return f(a, *directions), cofactors_pullback


@frule.register(np.linalg.det, ArrayLike)
def det_frule(tangents: Tangents, f: Function, a: Array) -> tuple[Array, Array]:
    return f(a), np.sum(strong_multiply(cofactors(a), tangents[1]), axis=(-2, -1))


@rrule.register(np.linalg.det, ArrayLike)
def det_rrule(f: Function, a: Array) -> tuple[Array, Pullback]:
    def det_pullback(dy: Array) -> Tangents:
        return NoTangent(), strong_multiply(per_matrix(dy), conj(cofactors(a)))

    return f(a), det_pullback


# d log det = trace(inv(a) da). Its real part moves logabsdet, and its imaginary part rotates the sign.
@frule.register(np.linalg.slogdet, ArrayLike)
def slogdet_frule(tangents: Tangents, f: Function, a: Array) -> tuple[Any, Any]:
    y = f(a)
    dlogdet = np.sum(strong_multiply(transposed(regular_inv(a)), tangents[1]), axis=(-2, -1))
    if a.dtype.kind != "c":
        return y, Tangent(type(y), sign=ZeroTangent(), logabsdet=dlogdet)
    return y, Tangent(type(y), sign=strong_multiply(1j * y.sign, dlogdet.imag), logabsdet=dlogdet.real)


@rrule.register(np.linalg.slogdet, ArrayLike)
def slogdet_rrule(f: Function, a: Array) -> tuple[Any, Pullback]:
    y = f(a)

    def slogdet_pullback(dy: Array) -> Tangents:
        dsign, dlogdet = dy
        if a.dtype.kind == "c" and not isinstance(dsign, AbstractZero):
            dlogdet = dlogdet + 1j * strong_multiply(conj(y.sign), dsign).imag
        if isinstance(dlogdet, AbstractZero):
            return NoTangent(), ZeroTangent()
        return NoTangent(), strong_multiply(per_matrix(dlogdet), adjoint(regular_inv(a)))

    return y, slogdet_pullback
