"""Products, contractions, and linear algebra that takes stacks of matrices."""

from __future__ import annotations

import math
import string

import numpy as np

from ..core.values.aliases import Array, Value
from ..core.values.arrays import acts_differently, example_of
from .table import Batch, Call, Operand, aligned, batches, reshaped


@batches(np.matmul, "strong_matmul")
def matmul(call: Call, a: Operand, b: Operand) -> Array:
    """Where one factor is the same for all examples, the batch makes one large product with it."""
    if type(b) is not Batch and b.ndim <= 2:
        return call.stacked(call.f(reshaped(a.array, (math.prod(a.array.shape[:-1]), a.shape[-1])), b))
    if type(a) is not Batch and a.ndim <= 2 and b.ndim == 1:
        if acts_differently(type(example_of(a))):  # a sparse array, which is quick on the left only
            return call.f(a, b.array.T).T
        return call.f(b.array, a.T)
    return _on_matrices(call, _as_matrix(a, -2), _as_matrix(b, -1))


def _as_matrix(x: Operand, axis: int) -> Operand:
    """A vector as a row (`axis` -2) or a column (-1)."""
    if x.ndim > 1:
        return x
    return (
        Batch(np.expand_dims(x.array, axis), np.expand_dims(x.example, axis))
        if type(x) is Batch
        else np.expand_dims(x, axis)
    )


def _on_matrices(call: Call, a: Operand, b: Operand, *options: Value) -> Array:
    rank = max(a.ndim, b.ndim)
    return call.stacked(call.f(aligned(a, rank), aligned(b, rank), *options))


@batches(np.linalg.solve, "strong_solve", "solve_triangular", "_solve_triangle")
def solve(call: Call, a: Operand, b: Operand, *options: Value) -> Array:
    """One matrix for all examples is factorised once."""
    if type(a) is not Batch and a.ndim == 2 and b.ndim <= 2:
        columns = np.moveaxis(b.array, 0, 1)
        solved = call.f(a, reshaped(columns, (len(columns), math.prod(columns.shape[1:]))), *options)
        return np.moveaxis(reshaped(solved, columns.shape), 1, 0)
    return _on_matrices(call, a, _as_matrix(b, -1), *options)


@batches(np.vecdot)
def vecdot(call: Call, a: Operand, b: Operand) -> Array:
    rank = max(a.ndim, b.ndim)
    return call.f(aligned(a, rank), aligned(b, rank))


@batches("contract", "strong_contract")
def contract(call: Call, subscripts: str, *operands: Operand) -> Array:
    """What `np.einsum` is defined by. Its subscripts name every axis."""
    label = next(letter for letter in string.ascii_letters if letter not in subscripts)
    inputs, output = subscripts.split("->")
    terms = [label * (type(x) is Batch) + term for x, term in zip(operands, inputs.split(","))]
    return call.f(f"{','.join(terms)}->{label}{output}", *(x.array if type(x) is Batch else x for x in operands))


@batches(*(getattr(np.linalg, name) for name in ("inv", "det", "slogdet", "cholesky", "qr", "svd", "svdvals", "pinv")))
@batches(*(getattr(np.linalg, name) for name in ("eigh", "eigvalsh", "matrix_power", "matrix_norm")))
@batches(
    np.matrix_transpose, np.linalg.matrix_transpose, np.linalg.trace, np.linalg.diagonal, "strong_inv", "pseudoinverse"
)
def on_stack(call: Call, a: Batch, *args: Value, **kwargs: Value) -> Value:
    return call.f(a.array, *args, **kwargs)


@batches(np.linalg.eig, np.linalg.eigvals)
def eig(call: Call, a: Batch) -> Value:
    """A real matrix has a real result if its eigenvalues are real. In a stack, the others would make it complex."""
    y = call.f(a.array)
    w = y[0] if isinstance(y, tuple) else y
    promoted = w.dtype.kind != a.example.dtype.kind == "f" and not np.all(
        np.any(np.imag(w) != 0, axis=tuple(range(1, w.ndim)))
    )
    return None if promoted else y
