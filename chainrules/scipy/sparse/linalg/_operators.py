"""Linear operators as structs, so that a rule can reach the values that they are made of."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import linalg

from .... import DifferentiationError, as_array, composite_rule, vjp
from ..._arrays import conj
from ..._mirrors import Array, Function, mirror, mirror_class, mirrored
from .._pattern import Pattern, is_sparse, stored
from .._products import times_dense


class Operator:
    """Stands in for a LinearOperator. Calling it multiplies a vector by the operator, or by its adjoint."""

    __array_ufunc__ = None
    ndim = 2
    shape: tuple[int, int]
    dtype: Any

    def __call__(self, x: Array, adjoint: bool = False) -> Array:
        raise NotImplementedError

    def matvec(self, x: Array) -> Array:
        return self @ x

    dot = matmat = matvec

    def rmatvec(self, x: Array) -> Array:
        return self(as_array(x), True)

    def __matmul__(self, x: Array) -> Array:
        x = as_array(x)
        return self(x) if x.ndim == 1 else np.stack([self(column) for column in x.T], axis=1)


@dataclass(eq=False)
class MatrixOperator(Operator):
    """A sparse matrix, as values and their pattern, or a dense one if the pattern is None."""

    values: Array
    pattern: Pattern | None

    shape = property(lambda self: (self.pattern or self.values).shape)  # type: ignore[assignment]
    dtype = property(lambda self: self.values.dtype)

    def __call__(self, x: Array, adjoint: bool = False) -> Array:
        values = conj(self.values) if adjoint else self.values
        if self.pattern is None:
            return (values.T if adjoint else values) @ x
        return times_dense(values, self.pattern.T if adjoint else self.pattern, x)


@dataclass(eq=False)
class MatvecOperator(Operator):
    """An operator given by its `matvec` and `rmatvec`. A missing `rmatvec` is the pullback of `matvec`."""

    shape: tuple[int, int]
    dtype: Any
    forward: Function
    backward: Function | None

    def __call__(self, x: Array, adjoint: bool = False) -> Array:
        if adjoint and self.backward is None:
            return vjp(self, np.ones(self.shape[1], np.result_type(self.dtype, x.dtype, 1.0)))[1](x)[0]
        return np.ravel(as_array((self.backward if adjoint else self.forward)(x)))  # type: ignore[misc]


class ScipyOperator(Operator):
    """One of SciPy's own operators. It is not a struct, so it counts as a constant."""

    def __init__(self, operator: Any) -> None:
        self.operator, self.shape, self.dtype = operator, operator.shape, operator.dtype
        self._known: Array = None

    def require_unchanged(self) -> None:
        """The operator can't be copied, so the first call records one product and later calls compare with it."""
        probe = np.random.default_rng(0).normal(size=self.shape[1]).astype(np.result_type(self.dtype, np.float32))
        found = np.array(self(probe))
        if self._known is None:
            self._known = found
        elif np.linalg.norm(found - self._known) > 1e3 * np.finfo(probe.dtype).eps * np.linalg.norm(found):
            raise DifferentiationError(
                "a LinearOperator gives other products than when it was solved with: its matrix, or a variable that it "
                "reads, has changed since.\nBuild each operator from a .copy(), or pass the matrix itself."
            )

    def __call__(self, x: Array, adjoint: bool = False) -> Array:
        return self.operator.rmatvec(x) if adjoint else self.operator.matvec(x)


def as_operator(a: Any) -> Operator:
    if isinstance(a, Operator):
        return a
    if is_sparse(a):
        return MatrixOperator(*stored(a))
    return ScipyOperator(linalg.aslinearoperator(a)) if hasattr(a, "matvec") else MatrixOperator(as_array(a), None)


def as_scipy(a: Operator, dtype: Any) -> Any:
    """A plain operator, as SciPy takes it."""
    if isinstance(a, MatrixOperator):
        return a.pattern.view_with(a.values) if a.pattern else a.values
    return linalg.LinearOperator(a.shape, lambda x: a(np.ravel(x)), dtype=dtype)


def is_hermitian(a: Operator, dtype: Any) -> bool:
    """Whether <u, A v> = <A u, v> for two generic vectors."""
    u, v = np.random.default_rng(0).normal(size=(2, a.shape[0])).astype(dtype)
    u = u + 1j * v[::-1] if u.dtype.kind == "c" else u
    au, av = a(u), a(v)
    return abs(u.conj() @ av - au.conj() @ v) <= 1e3 * np.finfo(dtype).eps * np.linalg.norm(av)


@mirrored(linalg.aslinearoperator)
def aslinearoperator(A: Any) -> Operator:
    return as_operator(A)


@mirror
def _linear_operator(*args: Any, **kwargs: Any) -> Any:
    return linalg.LinearOperator(*args, **kwargs)


@composite_rule(_linear_operator)
def _from_functions(
    shape: Any, matvec: Function, rmatvec: Any = None, matmat: Any = None, dtype: Any = None, rmatmat: Any = None
) -> Operator:
    dtype = as_array(matvec(np.zeros(shape[1]))).dtype if dtype is None else np.dtype(dtype)
    return MatvecOperator(tuple(shape), dtype, matvec, rmatvec)


LinearOperator = mirror_class(linalg.LinearOperator, _linear_operator)
