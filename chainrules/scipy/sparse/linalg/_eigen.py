"""A few eigenpairs of a Hermitian pencil, A v = w M v.

SciPy's pair is improved by steps v -= pinv(A - w M) (A v - w M v), with the plain pseudo-inverse. They change no value,
and each makes one more order of derivatives right. The eigenvalue is always an order ahead of its vector.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from .... import DifferentiationError, ignore_derivatives, linear_rule, primitive, with_value
from ..._arrays import conj
from ..._mirrors import Array, Function, mirrored, unsupported
from ..._solvers import call_untraced, irregular, perturbation
from ..._tracers import tracer_depth
from ._operators import Operator, as_operator, as_scipy, is_hermitian

_SIGNATURE = inspect.signature(linalg.eigsh)


class Pair:
    """A plain eigenvalue `w` and its vector `v`. Another eigenvalue that is within `blur` of `w` repeats it."""

    def __init__(self, a: Any, m: Any, w: float, v: Array) -> None:
        self.a, self.m, self.w, self.v = a, m, w, v
        self.dual = m @ v / np.vdot(v, m @ v)
        probe = irregular(v.size) - 1.5
        size = np.linalg.norm(a @ probe) / np.linalg.norm(m @ probe) + abs(w)
        self.blur = 1e3 * np.finfo(v.dtype).eps * size + 10 * np.linalg.norm(a @ v - w * (m @ v)) / np.linalg.norm(
            m @ v
        )

    @functools.cached_property
    def _particular(self) -> Function:
        """Solves (A - w M) x = b for some x, given a b that is orthogonal to v."""
        if isinstance(self.a, linalg.LinearOperator) or isinstance(self.m, linalg.LinearOperator):
            return self._iterated
        # Without the row and column of v's largest entry, the matrix is regular (Nelson, 1976).
        rest = np.arange(self.v.size) != np.argmax(np.abs(self.v))
        shifted = sparse.csc_array(self.a) - self.w * sparse.csc_array(self.m)
        try:
            factors = linalg.splu(shifted[rest][:, rest].astype(self.v.dtype))
        except RuntimeError:
            return lambda b: b * np.nan
        return lambda b: np.insert(factors.solve(b[rest].astype(self.v.dtype)), np.argmin(rest), 0)

    def _iterated(self, b: Array) -> Array:
        def product(x: Array) -> Array:
            return self.a @ x - self.w * (self.m @ x)

        size, eps = np.max(np.abs(b)), np.finfo(self.v.dtype).eps
        shifted = linalg.LinearOperator(self.a.shape, product, dtype=self.v.dtype)
        iterate = linalg.minres if self.v.dtype.kind == "f" else linalg.lgmres
        x = iterate(shifted, b / size, rtol=eps**0.85)[0] * size
        return x if np.max(np.abs(product(x) - b)) <= eps**0.35 * size else x * np.nan

    def _solved(self, b: Array) -> Array:
        x = self._particular(b - self.dual * np.vdot(self.v, b))
        return x - self.v * np.vdot(self.dual, x)

    @functools.cached_property
    def is_simple(self) -> bool:
        """Two steps of inverse iteration find the distance to the next eigenvalue."""
        x = self._solved(irregular(self.v.size) - 1.5)
        return bool(np.linalg.norm(x) > self.blur * np.linalg.norm(self._solved(self.m @ x)))

    def solve(self, b: Array, adjoint: bool) -> Array:
        """Forward mode can't know if the vector is used, so where it has no derivative that is NaN, not an error."""
        if not b.any():
            return np.zeros_like(b)
        x = self._solved(b) if self.is_simple else b * np.nan
        if adjoint and np.isnan(x).any():
            raise DifferentiationError(
                f"no derivative for an eigenvector of eigsh: its eigenvalue {self.w:.6g} is repeated, or too close to "
                "another for the tolerance.\nUse only first derivatives of the eigenvalues, or break the symmetry."
            )
        return x


@primitive
def pseudo_solve(b: Array, pair: Pair, adjoint: bool = False) -> Array:
    """`pinv(A - w M) @ b`. It is its own adjoint."""
    return pair.solve(b, adjoint)


linear_rule(pseudo_solve, lambda dx, b, pair, adjoint=False: pseudo_solve(dx, pair, True))


def _own(x: Any) -> Any:
    return x if isinstance(x, linalg.LinearOperator) else x.copy()


def _pairs(a: Operator, m: Operator | None, options: dict[str, Any]) -> tuple[list[Pair], Array, Array]:
    """SciPy's eigenpairs, and a matrix that averages over each set of repeated eigenvalues."""
    dtype = np.result_type(a.dtype, (m or a).dtype, 1.0)
    if not all(is_hermitian(x, dtype) for x in (a, m) if x):
        raise DifferentiationError("no derivative for eigsh of a matrix that is not Hermitian.\nPass (A + A.T) / 2.")
    if options.get("v0") is None and options.get("rng") is None:  # so that a second run finds the same signs
        options["v0"] = (irregular(a.shape[0]) - 1.5).astype(dtype)
    for name in ("Minv", "OPinv"):
        if isinstance(options.get(name), Operator):
            options[name] = as_scipy(options[name], dtype)
    left, right = (x and _own(as_scipy(x, dtype)) for x in (a, m))
    ws, vs = linalg.eigsh(left, M=right, **{**options, "return_eigenvectors": True})
    if not options.get("return_eigenvectors", True):  # SciPy then gives them in another order
        order, ws = np.argsort(ws), linalg.eigsh(left, M=right, **options)
        vs = vs[:, order[np.argsort(np.argsort(ws))]]
    right = sparse.eye_array(a.shape[0], dtype=dtype) if right is None else right
    pairs = [Pair(left, right, w, v.copy()) for w, v in zip(ws, vs.T)]
    tied = np.abs(ws[:, None] - ws) <= np.array([min(pair.blur, 1e-8 * np.max(np.abs(ws))) for pair in pairs])
    return pairs, ws, (tied / np.sum(tied, axis=1, keepdims=True)).astype(ws.dtype)


def _moving(pair: Pair, a: Function, m: Function, vector: bool) -> tuple[Any, Array]:
    """The eigenvalue and, if it is wanted, the eigenvector, with their derivatives."""
    v, left = pair.v, conj(pair.v)
    av, mv = a(v), m(v)
    order = tracer_depth(av + mv)
    for step in range(order):
        w = (left @ av) / (left @ mv)
        if vector or step < order - 1:
            v = v - pseudo_solve(perturbation(av - w * mv), pair)
            av, mv = a(v) if step < order - 1 else None, m(v)
    if not order:
        return pair.w, v
    length = np.sqrt(np.real(conj(v) @ mv))
    return np.real(w), v * (ignore_derivatives(length) / length)


@mirrored(linalg.eigsh)
def eigsh(*args: Any, **kwargs: Any) -> Any:
    options = dict(_SIGNATURE.bind(*args, **kwargs).arguments)
    a, m, vectors = as_operator(options.pop("A")), options.pop("M", None), options.get("return_eigenvectors", True)
    m = None if m is None else as_operator(m)
    if options.get("mode", "normal") == "buckling":
        raise unsupported("sparse.linalg.eigsh with mode='buckling'", "Swap A and M, and invert the eigenvalues.")
    pairs, known, sharing = call_untraced(_pairs, a, m, options)
    ws, vs = zip(*(_moving(pair, a, m or (lambda x: x), vectors) for pair in pairs))
    ws = with_value(sharing @ np.stack(ws), known)
    return (ws, np.stack(vs, axis=1)) if vectors else ws
