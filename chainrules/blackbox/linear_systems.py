"""The linear algebra of `implicit_rule`: solving with a residual's Jacobian, and checking that a root is simple."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from ..core.dispatch.config import default_config
from ..core.values.aliases import AnyTangent, NDArray, Value
from ..core.values.arrays import generic_vector
from ..core.zeros import AbstractZero
from ..engine.sparse_jacobians import jacobian_if_sparse
from ..engine.vectors import Vector
from .roots import Standard

Map = Callable[[Vector], Vector]
Solver = Callable[[Vector, bool], Vector]

DIRECT_LIMIT = 500
"""Up to this many unknowns the Jacobian is formed. Beyond it, GMRES is tried first."""
DENSE_LIMIT = 5000
SPARSE_LIMIT = 50_000
"""Up to this many, sparse factors are affordable even for a mesh in 3-D, so GMRES gets only one cycle before them."""
_SPARSE_ROW = 100
_RESTART = 100


def pull_through(residual: Map, y: Vector) -> tuple[Vector, Map]:
    """The residual at `y`, and the product with its transposed Jacobian."""
    r, pullback = default_config().rrule_of_arguments(residual, y)
    return r, lambda u: dense(pullback(u)[0], y)


def push_through(residual: Map, y: Vector, v: Vector) -> Vector:
    """The product of the residual's Jacobian at `y` with `v`."""
    return dense(default_config().frule_of_arguments((v,), residual, y)[1], y)


def dense(t: AnyTangent, like: Vector) -> Vector:
    return np.zeros(like.shape) if isinstance(t, AbstractZero) else t


def _largest(v: Vector) -> float:
    return float(np.max(np.abs(v), initial=0))


class Jacobian:
    """The Jacobian J of `residual` at its root `y`."""

    def __init__(self, residual: Map, y: Vector, pull: Map, standard: Standard) -> None:
        self.residual, self.y, self.pull, self.standard, self.eps = residual, y, pull, standard, standard.eps
        self.direct: Solver | None = None
        # Fail now if J is singular: GMRES could solve the later systems all the same, if they lie in its range.
        self.solve(generic_vector(y.size), transposed=True, rtol=1e-4)

    def solve(self, b: Vector, transposed: bool, rtol: float = 0.0) -> Vector:
        """The x with `J x = b`, or with `J.T x = b`. GMRES may stop at a relative residual of `rtol`."""
        if self.direct is None and b.size > DIRECT_LIMIT:
            product = self.pull if transposed else lambda v: push_through(self.residual, self.y, v)
            unit = _largest(b) or 1.0  # GMRES squares the entries, which must not underflow
            whole = min(b.size, DENSE_LIMIT) // _RESTART + 1
            for cycles in (1, whole) if b.size <= SPARSE_LIMIT else (whole,):
                x = _gmres(product, b / unit, max(rtol, self.eps**0.75), cycles)
                if x is not None:
                    return x * unit
                if self._sparse is not None:
                    self.direct = self._factorised(self._sparse)
                    break
        if self.direct is None and b.size > DENSE_LIMIT:
            raise self.standard.error(
                f"GMRES can't solve with its Jacobian, which at {b.size} unknowns is too large to form",
                "It is singular or ill-conditioned. If it is sparse, install SciPy and write the residual in NumPy. "
                "If not, precondition the residual, or write a rule by hand.",
            )
        if self.direct is None:
            inverse = self._inverted()
            self.direct = lambda b, transposed: (inverse.T if transposed else inverse) @ b
        return self.direct(b, transposed)

    @functools.cached_property
    def _sparse(self) -> Value | None:
        return jacobian_if_sparse(self.residual, self.y, _SPARSE_ROW) if find_spec("scipy") else None

    def _factorised(self, jacobian: Value) -> Solver:
        from scipy.sparse.linalg import splu

        rows = abs(jacobian).sum(axis=1)
        if not np.all(np.isfinite(rows) & (rows > 0)):
            raise self.standard.singular()
        scaled = (jacobian * (1 / rows[:, None])).tocsc()
        try:
            solve = splu(scaled).solve
        except RuntimeError:
            raise self.standard.singular() from None
        # Skeel's condition number, from below: these signs nearly maximise the solution.
        worst = solve(np.sign(solve(generic_vector(rows.size), "T")))
        if not _largest(abs(scaled) @ np.abs(worst)) * self.eps < 0.1:
            raise self.standard.singular()
        return lambda b, transposed: solve(b, "T") / rows if transposed else solve(b / rows)

    def _inverted(self) -> NDArray:
        size = self.y.size
        jacobian = np.array([self.pull(np.eye(1, size, i)[0]) for i in range(size)]).reshape(size, size)
        rows = np.abs(jacobian).sum(axis=1)
        if np.all(np.isfinite(rows) & (rows > 0)):
            scaled = jacobian / rows[:, None]
            try:
                inverse = np.linalg.inv(scaled)
            except np.linalg.LinAlgError:
                raise self.standard.singular() from None
            # Skeel's condition number, which the units of the equations and of the unknowns hardly affect.
            if np.max(np.abs(scaled) @ np.abs(inverse).sum(axis=1), initial=0) * self.eps < 0.1:
                return inverse / rows
        raise self.standard.singular()

    def require_simple_root(self, r: Vector) -> None:
        """Raise unless a step of Newton's method shows `y`, whose residual is `r`, to be near a simple root."""
        solve, standard = functools.partial(self.solve, rtol=1e-4), self.standard
        step = solve(r, transposed=False)
        length, size = _largest(step), _largest(self.y)
        if standard.is_far(length, size):
            raise standard.no_root(length)
        step = step if length else self._smallest_step(r)
        if not step.any():
            return
        direction = step / _largest(step)
        next_r, next_pull = pull_through(self.residual, self.y - step)
        change = abs(next_pull(solve(direction, transposed=True)) @ direction / (direction @ direction) - 1)
        if standard.is_multiple(change):
            raise standard.singular()
        if standard.spoils(length, size, change):
            raise standard.no_root(length)
        if standard.may_be_jump(length, size) and _largest(solve(next_r, transposed=False)) > length / 2:
            raise standard.no_root(length)

    def _smallest_step(self, r: Vector) -> Vector:
        """The shortest step that changes the residual, for a root at which it rounds to exactly zero."""
        step = self.eps * self.y * generic_vector(self.y.size)
        for _ in range(30):
            if not step.any() or not np.array_equal(self.residual(self.y - step), r):
                return step
            step = 4 * step
        return 0 * step


def _gmres(product: Map, b: Vector, rtol: float, cycles: int) -> Vector | None:
    """Restarted GMRES (Saad and Schultz, 1986). None if it stalls, or needs more cycles than these."""
    x, r, goal = np.zeros(b.size), b, rtol * np.linalg.norm(b)
    for _ in range(cycles):
        size = np.linalg.norm(r)
        if size <= goal:
            return x
        if not np.isfinite(size):
            return None
        basis, hessenberg = np.zeros((_RESTART + 1, b.size)), np.zeros((_RESTART + 1, _RESTART))
        basis[0], null = r / size, [1.0]
        for k in range(1, _RESTART + 1):
            w = product(basis[k - 1])
            for _ in range(2):  # a second pass restores the orthogonality that rounding lost
                overlaps = basis[:k] @ w
                w = w - overlaps @ basis[:k]
                hessenberg[:k, k - 1] += overlaps
            length = hessenberg[k, k - 1] = np.linalg.norm(w)
            if not np.isfinite(length):
                return None
            if length == 0:
                break
            # The least residual so far is `size` over the norm of the Hessenberg matrix's left null vector.
            null.append(-float(null @ hessenberg[:k, k - 1]) / length)
            basis[k] = w / length
            if size <= goal * np.linalg.norm(null):
                break
        x = x + np.linalg.lstsq(hessenberg[: k + 1, :k], size * np.eye(1, k + 1)[0])[0] @ basis[:k]
        r = b - product(x)
        if np.linalg.norm(r) > max(0.9 * size, goal):
            return None
    return x if np.linalg.norm(r) <= goal else None
