"""Eigenvalues, singular values and norms.

NumPy's functions carry the rules. Its LAPACK drivers may choose other signs for the vectors than SciPy's do, so where
they differ each vector is multiplied by a sign or phase to match SciPy's.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ... import ignore_derivatives
from .._arrays import conj
from .._mirrors import Array, mirrored, opaque_constant, unsupported
from ._matrices import adjoint, each_matrix, operands, square, symmetric_from
from ._solve_rule import LOWER, solve_triangle


def _phases(ours: Array, theirs: Array) -> Array:
    """For each column, the constant of modulus 1 that brings ours nearest to theirs."""
    overlap = np.sum(conj(ignore_derivatives(ours)) * theirs, axis=-2, keepdims=True)
    return np.where(overlap == 0, 1, np.sign(overlap))


@opaque_constant
def _scipys_eigenvectors(a: Array, b: Array, **options: Any) -> Array:
    return each_matrix(lambda *given: scipy.linalg.eigh(*given, **options)[1], *((a,) if b is None else (a, b)))


@opaque_constant
def _scipys_left_vectors(a: Array, driver: str) -> Array:
    return each_matrix(lambda a: scipy.linalg.svd(a, False, lapack_driver=driver)[0], a)


def _subset(w: Array, by_index: Any, by_value: Any) -> Any:
    """The index of the eigenvalues that a subset option picks."""
    if by_index is not None and by_value is not None:
        raise ValueError("give either subset_by_index or subset_by_value, not both.")
    if by_index is not None:
        low, high = map(int, by_index)
        if not 0 <= low <= high < w.shape[-1]:
            raise ValueError(f"subset_by_index must be a range within [0, {w.shape[-1] - 1}], not {by_index}.")
        return slice(low, high + 1)
    if by_value is None:
        return slice(None)
    if w.ndim > 1:
        raise unsupported("linalg.eigh with subset_by_value on a stack", "Call it for each matrix.")
    return (w > by_value[0]) & (w <= by_value[1])


@mirrored(scipy.linalg.eigh)
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    if type not in (1, 2, 3):
        raise ValueError(f"type must be 1, 2 or 3, not {type!r}.")
    if b is None:
        (a,) = operands(a, check_finite=check_finite)
        standard = square(a)
    else:
        a, b = operands(a, b, check_finite=check_finite)
        # With b = root root*, it becomes a standard problem.
        root, whole = np.linalg.cholesky(symmetric_from(square(b), lower)), symmetric_from(square(a), lower)
        if type == 1:
            standard = solve_triangle(root, adjoint(solve_triangle(root, whole, False, LOWER)), False, LOWER)
        else:
            standard = adjoint(root) @ whole @ root
    if eigvals_only:
        w = np.linalg.eigvalsh(standard, "L" if lower else "U")
        return w[..., _subset(w, subset_by_index, subset_by_value)]
    w, v = np.linalg.eigh(standard, "L" if lower else "U")
    chosen = _subset(w, subset_by_index, subset_by_value)
    w, v = w[..., chosen], v[..., chosen]
    if b is not None:
        v = root @ v if type == 3 else solve_triangle(root, v, True, LOWER)
    if driver == "evd" and b is None:
        return w, v
    subset = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    return w, v * _phases(v, _scipys_eigenvectors(a, b, lower=lower, type=type, driver=driver, **subset))


@mirrored(scipy.linalg.eigvalsh)
def eigvalsh(a: Array, b: Array = None, **options: Any) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


def _only_matrix(a: Array, b: Array, check_finite: bool) -> Array:
    if b is None:
        return square(*operands(a, check_finite=check_finite))
    raise unsupported("linalg.eig with a second matrix b", "Use eig(solve(b, a)), or eigh if both are Hermitian.")


def _as_complex(w: Array) -> Array:
    return w if w.dtype.kind == "c" else w.astype(np.result_type(w.dtype, np.complex64))


@mirrored(scipy.linalg.eig)
def eig(
    a: Array,
    b: Array = None,
    *,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a = _only_matrix(a, b, check_finite)
    if not right:
        return _as_complex(np.linalg.eigvals(a))
    w, v = np.linalg.eig(a)
    return _as_complex(w), v


@mirrored(scipy.linalg.eigvals)
def eigvals(a: Array, b: Array = None, *, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return _as_complex(np.linalg.eigvals(_only_matrix(a, b, check_finite)))


@mirrored(scipy.linalg.svd)
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f"lapack_driver must be 'gesdd' or 'gesvd', not {lapack_driver!r}.")
    (a,) = operands(a, check_finite=check_finite)
    if not compute_uv:
        return np.linalg.svdvals(a)
    u, s, vh = np.linalg.svd(a, full_matrices)
    if lapack_driver == "gesdd":
        return u, s, vh
    if u.shape[-1] != vh.shape[-2]:
        raise unsupported("linalg.svd with lapack_driver='gesvd' and full matrices", "Pass full_matrices=False.")
    phases = _phases(u, _scipys_left_vectors(a, lapack_driver))
    return u * phases, s, vh * adjoint(phases)


@mirrored(scipy.linalg.svdvals)
def svdvals(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.svdvals(*operands(a, check_finite=check_finite))


@mirrored(scipy.linalg.norm)
def norm(a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Array:
    (a,) = operands(a, check_finite=check_finite)
    if np.ndim(a) != 1 or ord not in (None, 2) or axis is not None or keepdims or not a.size:
        return np.linalg.norm(a, ord, axis, keepdims)
    # SciPy's length of a vector doesn't overflow. Scaling by a power of 2 is exact.
    _, exponent = np.frexp(np.max(np.abs(ignore_derivatives(a))))
    scale = np.ldexp(np.finfo(a.dtype).dtype.type(1), np.maximum(exponent - 1, np.finfo(a.dtype).minexp))
    return np.linalg.norm(a / scale) * scale
