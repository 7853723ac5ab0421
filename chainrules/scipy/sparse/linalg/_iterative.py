"""Krylov solvers. A derivative is a further solve by the same method; the iterations are never traced."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy.sparse import linalg

from .... import DifferentiationError, as_array, ignore_derivatives, vjp
from ..._mirrors import Array, Function, mirrored
from ._operators import MatrixOperator, MatvecOperator, Operator, ScipyOperator, as_operator, as_scipy, is_hermitian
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
        dtype, options = np.result_type(a.dtype, b.dtype, 1.0), dict(self.options)
        if isinstance(a, ScipyOperator):
            a.require_unchanged()
        # SciPy's norms underflow, and its tests for breakdown are absolute. A power of 2 scales b and changes no digit.
        largest = np.max(np.abs(b), initial=0)
        unit = float(2.0 ** np.floor(np.log2(largest))) if 0 < largest < np.inf else 1.0
        if largest:
            size = float(np.linalg.norm(b / unit)) * unit
            self.accuracy = max(options.get("rtol", _LOOSEST), options.get("atol", 0.0) / size)
        if options.get("atol") or options["x0"] is not None or options.get("callback"):
            unit = 1.0
        choices, fix = [None], "Raise maxiter, give a preconditioner M, or check that A is not singular."
        if options.get("M") is not None:
            m = as_operator(options["M"])
            if adjoint and not _has_adjoint(m) and not is_hermitian(m, dtype):
                # Any preconditioner gives the same solution, and that of A may suit its adjoint too.
                choices = [None, as_scipy(m, dtype)]
                fix = "Give M an rmatvec. For factors from spilu or splu, it is lambda x: factors.solve(x, 'H')."
            else:
                choices, fix = [self._plain(m, adjoint, dtype)], "Raise maxiter, or check that A is not singular."
        plain = self._plain(a, adjoint, dtype)
        for options["M"] in choices:
            x, info = self.iterate(plain, b / unit, **options)
            if not info and np.all(np.isfinite(x)):
                return x * unit
        raise DifferentiationError(
            f"no derivative for {self.iterate.__name__}: {'its adjoint solve' if adjoint else 'it'} did not converge "
            f"(info={info}).\n{fix}"
        )

    def _plain(self, a: Operator, adjoint: bool, dtype: Any) -> Any:
        """The operator or its adjoint, as SciPy takes it."""
        if adjoint and isinstance(a, MatrixOperator):
            return as_scipy(a, dtype).conj().T
        if not adjoint or is_hermitian(a, dtype):  # `cg` assumes that it is, but may converge otherwise
            return as_scipy(a, dtype)
        if isinstance(a, MatvecOperator) and a.backward is None:
            pullback = vjp(a, np.ones(a.shape[1], dtype))[1]
            return linalg.LinearOperator(a.shape, lambda x: pullback(np.ravel(x))[0], dtype=dtype)
        if not _has_adjoint(a):
            raise DifferentiationError(
                f"the gradient of {self.iterate.__name__} needs the adjoint of its LinearOperator.\nGive it an rmatvec."
            )
        return linalg.LinearOperator(a.shape, lambda x: a(np.ravel(x), True), dtype=dtype)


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
