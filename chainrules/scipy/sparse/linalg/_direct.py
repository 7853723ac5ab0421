"""Direct solvers. All solves with one matrix, and with its adjoint, share one factorisation."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from .... import as_array, is_differentiating
from ..._arrays import conj
from ..._mirrors import Array, Function, mirrored, register_mirror, unsupported
from ..._tracers import tracers_in
from .._pattern import densified, is_sparse, pattern_of, stored, tidy_like
from .._structure import as_sparse, map_values
from ._operators import MatrixOperator
from ._solve_rule import require_system, singular, solve


class LU:
    """Solves with SuperLU, and keeps the factors for as long as it is given the same matrix."""

    def __init__(self, **options: Any) -> None:
        self.options = options
        self.known: tuple[Array, Any] | None = None

    @property
    def for_derivatives(self) -> LU:
        return self

    def __call__(self, a: Any, b: Array, adjoint: bool) -> Array:
        known = self.known
        if known is None or not np.array_equal(known[0], a.values):
            known = self.known = a.values.copy(), self._factorised(a)
        # SuperLU reads columns, so it is given a CSR matrix as its transpose. A^H x = b is A^T conj(x) = conj(b).
        trans, dtype = "T" if adjoint != (a.pattern.format == "csr") else "N", a.values.dtype
        flip: Function = conj if adjoint else np.asarray

        def solved(rhs: Array) -> Array:
            return flip(known[1].solve(flip(rhs.astype(dtype, copy=False)), trans))

        return solved(b.real) + 1j * solved(b.imag) if b.dtype.kind == "c" != dtype.kind else solved(b)

    def _factorised(self, a: Any) -> Any:
        matrix = a.pattern.copy_with(a.values.copy())
        matrix = (matrix.T if matrix.format == "csr" else matrix).tocsc()
        try:
            factors = linalg.splu(matrix, **self.options)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            raise singular() from None
        # Rounding hides most singularities from the pivots, so one solve estimates Skeel's condition number.
        matrix.data = np.abs(matrix.data)
        size, dtype = matrix.shape[0], matrix.dtype
        irregular = 1 + np.sin(np.arange(size) ** 2.0) / 2
        probe = ((matrix @ np.ones(size)) * irregular).astype(dtype)
        if not np.all((matrix @ np.abs(factors.solve(probe))) * np.finfo(dtype).eps < 0.1 * probe):
            raise singular()
        return factors


def _matrix(a: Any, dtype: Any = np.float32) -> MatrixOperator:
    values, pattern = stored(as_sparse(a))
    dtype = np.result_type(values.dtype, dtype, np.float32)
    return MatrixOperator(values if values.dtype == dtype else values.astype(dtype), pattern)


def _dense(b: Any) -> Array:
    if is_sparse(b) and b.ndim == 2 and b.shape[1] != 1:
        raise unsupported("sparse.linalg.spsolve with a sparse matrix on the right", "Call .toarray() on it.")
    return densified(b) if is_sparse(b) else as_array(b)


@mirrored(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    tidy_like(lambda trial: linalg.spsolve(trial, np.ones(2)), A)
    b = _dense(b)
    a = _matrix(A, np.result_type(b))
    require_system("spsolve", a.shape, b)
    return solve(a, np.ravel(b) if b.shape[1:] == (1,) else b, False, LU(permc_spec=permc_spec))


@mirrored(linalg.inv)
def inv(A: Any) -> Any:
    """The result stores every entry, since one that is 0 may have a derivative."""
    if not is_sparse(A):
        raise TypeError("scipy.sparse.linalg.inv needs a sparse array. Use np.linalg.inv for a dense one.")
    inverse = spsolve(A, np.eye(A.shape[0], dtype=A.dtype))
    return inverse if inverse.ndim == 1 else as_sparse(inverse, type(pattern_of(A).mask()))  # as SciPy, for 1 x 1


@mirrored(linalg.spsolve_triangular)
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    b, A = _dense(b), as_sparse(A)
    require_system("spsolve_triangular", A.shape, b)
    rows, columns = stored(A)[1].coords
    if np.any(rows < columns if lower else rows > columns):
        raise unsupported(
            "sparse.linalg.spsolve_triangular with entries in both triangles", "Take sparse.tril or sparse.triu of it."
        )
    if unit_diagonal:
        A = map_values(lambda values: values * (rows != columns), A) + sparse.eye_array(len(b), dtype=A.dtype)
    return solve(_matrix(A, b.dtype), b, False, LU(permc_spec="NATURAL", diag_pivot_thresh=0))


@dataclass(eq=False)
class Factorisation:
    """What `splu` returns under differentiation: it has `shape` and `solve`, which takes traced values."""

    matrix: MatrixOperator
    factors: LU

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        rhs = as_array(rhs)
        require_system("solve", self.shape, rhs)
        if trans not in ("N", "T", "H"):
            raise ValueError(f"trans must be 'N', 'T' or 'H', not {trans!r}.")
        if trans == "T":
            return conj(solve(self.matrix, conj(rhs), True, self.factors))
        return solve(self.matrix, rhs, trans == "H", self.factors)


def _factoriser(original: Function, definition: Function) -> Function:
    """The mirror of `splu` or `factorized`. A plain matrix gets our factors too, as `b` may be traced later."""

    @functools.wraps(original)
    def stand_in(A: Any, *args: Any, **kwargs: Any) -> Any:
        return (definition if is_differentiating() or tracers_in(A) else original)(A, *args, **kwargs)

    stand_in.__module__ = __name__.rpartition(".")[0]
    register_mirror(original, stand_in)
    return stand_in


def _splu(
    A: Any,
    permc_spec: Any = None,
    diag_pivot_thresh: Any = None,
    relax: Any = None,
    panel_size: Any = None,
    options: Any = None,
) -> Factorisation:
    tidy_like(linalg.splu, A)
    matrix = _matrix(A)
    tuning = {"diag_pivot_thresh": diag_pivot_thresh, "relax": relax, "panel_size": panel_size, "options": options}
    return Factorisation(MatrixOperator(matrix.values.copy(), matrix.pattern), LU(permc_spec=permc_spec, **tuning))


splu = _factoriser(linalg.splu, _splu)
factorized = _factoriser(linalg.factorized, lambda A: _splu(A).solve)
