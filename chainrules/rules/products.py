"""The matrix product, by formula, and the product in which zero beats infinity and NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..core import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    composite_rule,
    frule,
    primitive,
    rrule,
    strong_multiply,
    unbroadcast,
)
from .aliases import Array, Function, Tangents
from .overriding import overridable
from .precision import safe_terms, widened

_RUN = int(safe_terms(np.dtype(np.float32)))


def conj(x: Array) -> Array:
    """The conjugate, with no copy of real data."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


def transposed(a: Array) -> Array:
    """The transpose of each matrix in a stack."""
    return a.T if a.ndim == 2 else np.swapaxes(a, -1, -2)


def adjoint(a: Array) -> Array:
    """The conjugate transpose of each matrix in a stack."""
    return transposed(conj(a))


@np.errstate(all="ignore")
def contract_strongly(contract: Function, operands: Sequence[Array]) -> Array:
    """`contract(*operands)`, a sum of products of entries, without the terms that have a factor of exactly 0."""
    result = contract(*operands)
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    flat: Array = result.ravel("K")
    square = flat.dot(flat) if flat.dtype.kind == "f" else np.vdot(flat, flat)  # finds a NaN with no temporary
    if square == square:
        return result
    finite = [np.isfinite(x) for x in operands]
    terms = contract(*((x != 0) * 1.0 for x in operands))
    finite_terms = contract(*(((x != 0) & ok) * 1.0 for x, ok in zip(operands, finite)))
    finite_sum = contract(*(np.where(ok, x, False) for x, ok in zip(operands, finite)))
    mendable = terms == finite_terms
    dropped = strong_multiply(np.where(mendable, result, False), False)  # zeros, by which an engine learns of the mend
    mended = np.where(mendable, finite_sum + dropped, result)
    return mended[()] if isinstance(mended, np.ndarray) else mended


def _matmul_in_runs(a: Array, b: Array) -> Array:
    """BLAS adds single-precision terms one after another. Here it sums short runs, whose sums are added as doubles."""
    runs = (slice(start, start + _RUN) for start in range(0, a.shape[-1], _RUN))
    sums = (a[..., run] @ (b[run] if b.ndim == 1 else b[..., run, :]) for run in runs)
    return sum(widened(part, a.shape[-1]) for part in sums).astype(np.result_type(a, b))  # type: ignore[union-attr]


@primitive
@overridable
def strong_matmul(a: Array, b: Array) -> Array:
    """`a @ b`, where an entry of exactly 0 contributes 0, even if it meets infinity or NaN."""
    is_long_sum = a.shape[-1] > _RUN and np.result_type(a, b).char in "fF"
    return contract_strongly(_matmul_in_runs if is_long_sum else np.matmul, (a, b))


def _rows(a: Array) -> Array:
    """A stack of matrices as one tall matrix."""
    return a if a.ndim == 2 else np.reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))


def left_cotangent(dy: Array, a: Array, b: Array) -> Array:
    """dy b*, summed over the stack axes that `a` lacks."""
    if b.ndim == 1:
        return strong_multiply(dy if a.ndim == 1 else dy[..., None], conj(b))
    if b.ndim == 2:
        return strong_matmul(dy, conj(b).T)
    if a.ndim == 1:
        return unbroadcast(strong_matmul(conj(b), dy[..., None])[..., 0], a)
    return unbroadcast(strong_matmul(dy, adjoint(b)), a)


def right_cotangent(dy: Array, a: Array, b: Array) -> Array:
    """a* dy, summed over the stack axes that `b` lacks."""
    if a.ndim == 1:
        if b.ndim == 1:
            return strong_multiply(dy, conj(a))
        return strong_multiply(conj(a)[:, None], dy[..., None, :])
    if b.ndim == 1:
        return strong_matmul(dy if a.ndim == 2 else np.ravel(dy), _rows(conj(a)))
    if b.ndim == 2:
        return strong_matmul(_rows(conj(a)).T, _rows(dy))
    return unbroadcast(strong_matmul(adjoint(a), dy), b)


@frule.register(np.matmul, ArrayLike, ArrayLike)
@frule.register(strong_matmul, ArrayLike, ArrayLike)
def matmul_frule(tangents: Tangents, f: Function, a: Array, b: Array) -> tuple[Array, Array]:
    _, da, db = tangents
    y = f(a, b)
    if isinstance(da, AbstractZero):
        return y, strong_matmul(a, db)
    if isinstance(db, AbstractZero):
        return y, strong_matmul(da, b)
    return y, strong_matmul(da, b) + strong_matmul(a, db)


@rrule.register(np.matmul, ArrayLike, ArrayLike)
@rrule.register(strong_matmul, ArrayLike, ArrayLike)
def matmul_rrule(f: Function, a: Array, b: Array) -> tuple[Array, Pullback]:
    def matmul_pullback(dy: Array) -> Tangents:
        return NoTangent(), Thunk(lambda: left_cotangent(dy, a, b)), Thunk(lambda: right_cotangent(dy, a, b))

    return f(a, b), matmul_pullback


def as_operand(x: Array) -> Array:
    """`x` with a dtype of its own. NumPy's products, unlike its ufuncs, give Python numbers the default dtypes."""
    if isinstance(x, (int, float, complex)):
        return np.asarray(x)
    return x if x.shape else x * np.ones((), x.dtype)  # a traced Python number would stay weak


@composite_rule(np.dot, ArrayLike, ArrayLike)
def dot(a: Array, b: Array) -> Array:
    a, b = as_operand(a), as_operand(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))
