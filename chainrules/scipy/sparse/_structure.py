"""Functions that only move entries: construction, conversion, indexing and stacking."""

from __future__ import annotations

import inspect
import operator
from typing import Any

import numpy as np
from scipy import sparse

from ... import Tracer, as_array, composite_rule, map_leaves
from .._mirrors import Array, Function, mirror, mirror_class, mirrored, unsupported
from ._pattern import FORMATS, SPARSE, Pattern, assemble, entries, is_sparse, pattern_of, stored, tidy_like


def rearranged(move: Function, operands: Any) -> Any:
    """`move(operands)`, for a function of SciPy's that only moves the entries of the arrays in `operands`.

    It is run with the numbers 1, 2, 3... in place of the entries, which shows where each one goes. SciPy drops the
    zeros of a dense operand: a constant's zeros are left as 0 so that it does, but every traced entry is kept.
    """
    pieces: list[Array] = []
    count = 0

    def numbered(path: Any, x: Any) -> Any:
        nonlocal count
        if x is None:
            return None
        values, pattern = stored(x) if is_sparse(x) else (as_array(x), None)
        pieces.append(np.ravel(values))
        numbers = np.arange(count + 1.0, count + 1 + np.size(values)).reshape(np.shape(values))
        count += numbers.size
        if pattern:
            return pattern.copy_with(numbers)
        return (numbers if isinstance(values, Tracer) else numbers * (values != 0))[()]

    moved = move(map_leaves(numbered, operands))
    values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    if isinstance(moved, np.matrix):
        raise np_matrix_error("indexing by arrays")
    if not sparse.issparse(moved):
        return np.concatenate([np.zeros(1, values.dtype), values])[np.asarray(moved).astype(np.intp)[()]]
    moved = moved.copy() if moved.format in FORMATS else moved.tocsr()
    moved.eliminate_zeros()
    return assemble(values[moved.data.astype(np.intp) - 1], pattern_of(moved))


def as_sparse(x: Any, cls: type = sparse.csc_array) -> Any:
    """`x` itself if it is sparse, and otherwise as a `cls`."""
    return x if is_sparse(x) else rearranged(cls, as_array(x))


def np_matrix_error(call: str) -> Exception:
    return unsupported(
        f"sparse.spmatrix's {call}, which gives an np.matrix",
        "Convert it to a sparse array first, such as a csr_array.",
    )


def converted(a: Any, convert: Function) -> Any:
    """`convert(a)`, for a function that changes only the class or the order in which the entries are stored."""
    mask = convert(pattern_of(a).mask())
    if mask.format not in FORMATS:
        raise unsupported(f"sparse's {mask.format} format", "Use csr, csc or coo.")
    pattern = pattern_of(mask).unique
    return assemble(entries(a, pattern), pattern)


def map_values(f: Function, a: Any) -> Any:
    """Apply a function that keeps zeros to the stored values."""
    values, pattern = stored(a)
    return assemble(f(values), pattern)


def _cast(a: Any, dtype: Any) -> Any:
    return a if dtype is None or a.dtype == dtype else map_values(lambda values: values.astype(dtype), a)


def _summed(values: Array, coords: tuple[Array, ...], pattern: Pattern) -> Array:
    """For each place of a compressed pattern, the sum of the `values` whose `coords` name it."""
    if values.dtype.kind == "c":
        return _summed(values.real, coords, pattern) + 1j * _summed(values.imag, coords, pattern)
    if not pattern.count:
        return values
    positions = np.asarray(pattern.view_with(np.arange(pattern.count))[coords]).ravel()
    return np.bincount(positions, values, pattern.count).astype(values.dtype, copy=False)


def class_mirror(cls: type) -> Any:
    """The mirror of a sparse class, which takes traced values in each of its forms."""

    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, *, maxprint: Any = None) -> Any:
        if is_sparse(arg1):
            return _cast(converted(arg1, lambda mask: cls(mask, shape)), dtype)
        if not isinstance(arg1, tuple):
            return _cast(rearranged(lambda numbers: cls(numbers, shape), as_array(arg1)), dtype)
        values, *places = as_array(arg1[0]), *arg1[1:]
        if cls.__name__.startswith("dia"):
            return _cast(rearranged(lambda numbers: cls((numbers, *places), shape), values), dtype)
        pattern = pattern_of(cls((np.ones(values.shape, bool), *places), shape))
        if len(places) == 1 and pattern.format != "coo":  # compressing coordinates sorts them and adds up repeats
            values = _summed(values, tuple(map(np.asarray, *places)), pattern)
        return _cast(assemble(values[: pattern.count], pattern), dtype)

    def build(*args: Any, **kwargs: Any) -> Any:
        return cls(*args, **kwargs)

    build.__name__ = build.__qualname__ = cls.__name__
    traceable = mirror(build)
    composite_rule(traceable)(construct)
    return mirror_class(cls, traceable)


def rearranging_mirror(original: Function) -> Any:
    """The mirror of a function that arranges the entries of its first argument."""
    signature = inspect.signature(original)

    @mirrored(original)
    def definition(*args: Any, **kwargs: Any) -> Any:
        (_, operands), *rest = signature.bind(*args, **kwargs).arguments.items()
        options = dict(rest)
        dtype = options.pop("dtype", None)
        if isinstance(operands, np.ndarray) and operands.dtype.hasobject:
            operands = operands.tolist()
        return _cast(rearranged(lambda numbers: original(numbers, **options), operands), dtype)

    return definition


@mirrored(sparse.kron)
def kron(A: Any, B: Any, format: str | None = None) -> Any:
    A, B = as_sparse(A, sparse.coo_matrix), as_sparse(B, sparse.coo_matrix)
    left, right = (pattern_of(x).unique.mask() for x in (A, B))
    # Each product needs the entry of A that its block stands for, and the entry of B at its place in the block.
    pattern = pattern_of(sparse.kron(left, right, format if format in FORMATS else "coo"))
    from_a = rearranged(lambda numbers: sparse.kron(numbers, right, "coo"), A)
    from_b = rearranged(lambda numbers: sparse.kron(left, numbers, "coo"), B)
    return assemble(entries(from_a, pattern) * entries(from_b, pattern), pattern)


@mirrored(sparse.kronsum)
def kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    A, B = as_sparse(A, sparse.coo_matrix), as_sparse(B, sparse.coo_matrix)
    if any(x.ndim != 2 or x.shape[0] != x.shape[1] for x in (A, B)):
        raise ValueError(f"kronsum takes square matrices, not the shapes {A.shape} and {B.shape}.")
    like = sparse.kronsum(pattern_of(A).mask(), pattern_of(B).mask(), format if format in FORMATS else "csr")
    dtype = np.result_type(A.dtype, B.dtype)
    left, right = (sparse.eye_array(x.shape[0], dtype=dtype, format="coo") for x in (B, A))
    return converted(kron(left, A, "csr") + kron(B, right, "csr"), type(like))


@composite_rule(operator.getitem, SPARSE)
def getitem(a: Any, index: Any) -> Any:
    return rearranged(lambda numbers: numbers[index], a)


@composite_rule(np.transpose, SPARSE)
def transpose(a: Any, axes: Any = None) -> Any:
    values, pattern = stored(a)
    if axes is None and a.ndim == 2:
        return assemble(values, pattern.T)
    return rearranged(lambda numbers: numbers.transpose(axes), a)


@composite_rule(np.reshape, SPARSE)
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    return rearranged(lambda numbers: numbers.reshape(shape, order=order), a)


@composite_rule(np.diagonal, SPARSE)
def diagonal(a: Any, offset: int = 0) -> Any:
    return rearranged(lambda numbers: numbers.diagonal(offset), a)


@composite_rule(np.astype, SPARSE)
def astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    tidy_like(lambda trial: trial.astype(float if x.dtype == dtype else complex), x)
    return _cast(x, dtype)
