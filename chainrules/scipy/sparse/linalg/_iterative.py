"""Krylov solvers. A derivative is a further solve by the same method; the iterations are never traced."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy.sparse import linalg

from .... import DifferentiationError, as_array, ignore_derivatives, vjp
from ..._mirrors import Array, Function, mirrored
from ._operators import MatrixOperator, MatvecOperator, Operator, ScipyOperator, as_operator
from ._solve_rule import require_system, solve

_LOOSEST = 1e-5


class Krylov:
    """One of SciPy's iterations, with the caller's options."""

    def __init__(self, iterate: Function, options: dict[str, Any]) -> None:
        self.iterate, self.options = iterate, options
        self.accuracy = options.get("rtol", _LOOSEST)  # relative to b, once a solve has shown what atol allows

    @property
    def for_derivatives(self) -> Krylov:
        """The method for tangents. They can have any scale, so it has no `atol`, and no use for the caller's `x0`."""
        options = {**self.options, "x0": None, "callback": None, "atol": 0.0, "rtol": min(self.accuracy, _LOOSEST)}
        if options.get("maxiter") is not None:  # a limit that a good first guess met may be too low without one
            options["maxiter"] = max(10 * options["maxiter"], 1000)
        return Krylov(self.iterate, options)

    def __call__(self, a: Any, b: Array, adjoint: bool) -> Array:
        dtype, size = np.result_type(a.dtype, b.dtype, 1.0), np.linalg.norm(b)
        options = dict(self.options)
        if isinstance(a, ScipyOperator):
            a.require_unchanged()
        if size:
            self.accuracy = max(options.get("rtol", _LOOSEST), options.get("atol", 0.0) / size)
        if options.get("M") is not None:
            options["M"] = self._preconditioner(as_operator(options["M"]), adjoint, dtype)
        # SciPy's tests for breakdown are absolute, so a tiny tangent is scaled. A power of 2 changes no digit.
        scalable = size and options.get("atol") == 0 and options["x0"] is None and options.get("callback") is None
        unit = float(2.0 ** np.round(np.log2(size))) if scalable else 1.0
        x, info = self.iterate(self._plain(a, adjoint, dtype), b / unit, **options)
        if info or not np.all(np.isfinite(x)):
            raise DifferentiationError(
                f"no derivative for {self.iterate.__name__}: {'its adjoint solve' if adjoint else 'it'} did not "
                f"converge (info={info}).\nRaise maxiter, give a preconditioner M, or check that A is not singular."
            )
        return x * unit

    def _plain(self, a: Operator, adjoint: bool, dtype: Any) -> Any:
        """The operator or its adjoint, as SciPy takes it."""
        if isinstance(a, MatrixOperator):
            matrix = a.pattern.view_with(a.values) if a.pattern else a.values
            return matrix.conj().T if adjoint else matrix
        adjoint = adjoint and not _is_hermitian(a, dtype)
        if adjoint and isinstance(a, MatvecOperator) and a.backward is None:
            pullback = vjp(a, np.ones(a.shape[1], dtype))[1]
            return linalg.LinearOperator(a.shape, lambda x: pullback(np.ravel(x))[0], dtype=dtype)
        if adjoint and isinstance(a, ScipyOperator) and not _has_adjoint(a):
            raise DifferentiationError(
                f"the gradient of {self.iterate.__name__} needs the adjoint of its LinearOperator.\nGive it an rmatvec."
            )
        return linalg.LinearOperator(a.shape, lambda x: a(np.ravel(x), adjoint), dtype=dtype)

    def _preconditioner(self, m: Operator, adjoint: bool, dtype: Any) -> Any:
        """Any preconditioner gives the same solution, so one whose adjoint is unknown is left out."""
        if adjoint and not _has_adjoint(m) and not _is_hermitian(m, dtype):
            return None
        return self._plain(m, adjoint, dtype)


def _is_hermitian(a: Operator, dtype: Any) -> bool:
    """Whether <u, A v> = <A u, v> for two generic vectors. `cg` assumes it, but may converge without it."""
    u, v = np.random.default_rng(0).normal(size=(2, a.shape[0])).astype(dtype)
    u = u + 1j * v[::-1] if u.dtype.kind == "c" else u
    au, av = a(u), a(v)
    return abs(u.conj() @ av - au.conj() @ v) <= 1e3 * np.finfo(dtype).eps * np.linalg.norm(av)


def _has_adjoint(a: Operator) -> bool:
    if isinstance(a, MatvecOperator):
        return a.backward is not None
    try:
        a(np.zeros(a.shape[0], a.dtype), True)
    except NotImplementedError:
        return False
    return True


def _krylov(original: Function) -> Any:
    signature = inspect.signature(original)

    @mirrored(original)
    def definition(*args: Any, **kwargs: Any) -> tuple[Array, int]:
        options = {"x0": None, **signature.bind(*args, **kwargs).arguments}
        a, b = as_operator(options.pop("A")), as_array(options.pop("b"))
        b = np.ravel(b) if np.shape(b)[1:] == (1,) else b
        require_system(original.__name__, a.shape, b)
        return solve(a, b, False, Krylov(original, ignore_derivatives(options))), 0

    return definition


cg = _krylov(linalg.cg)
gmres = _krylov(linalg.gmres)
bicgstab = _krylov(linalg.bicgstab)
