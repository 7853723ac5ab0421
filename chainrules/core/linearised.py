"""Linear systems in the Jacobian of a residual, on plain values. It refuses those that no derivative should rest on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .config import default_config
from .errors import DifferentiationError, user_line
from .zeros import AbstractZero

Vector = Any
Map = Callable[[Vector], Vector]

DIRECT_LIMIT = 500
"""Up to this many unknowns the Jacobian is formed. Beyond it, GMRES is tried first."""
DENSE_LIMIT = 5000
_RESTART = 100


def pull_through(residual: Map, y: Vector) -> tuple[Vector, Map]:
    """The residual at `y`, and the product with its transposed Jacobian."""
    r, pullback = default_config().rrule_of_arguments(residual, y)
    return r, lambda u: dense(pullback(u)[0], y)


def push_through(residual: Map, y: Vector, v: Vector) -> Vector:
    """The product of the residual's Jacobian at `y` with `v`."""
    return dense(default_config().frule_of_arguments((v,), residual, y)[1], y)


def dense(t: Any, like: Vector) -> Vector:
    return np.zeros(like.shape) if isinstance(t, AbstractZero) else t


def generic_vector(size: int) -> Vector:
    """Entries between 1/2 and 3/2, in no pattern that a null space could share."""
    return 0.5 + np.modf(1e3 * np.sqrt(np.arange(size) + 0.3))[0]


class Linearised:
    """The Jacobian J of `residual` at its root `y`. `eps` is the precision in which the residual is computed."""

    def __init__(self, residual: Map, y: Vector, pull: Map, eps: float, name: str) -> None:
        self.residual, self.y, self.pull, self.eps, self.name = residual, y, pull, eps, name
        self.inverse: Any = None
        self.solve(generic_vector(y.size), True, 1e-4)  # an iteration could solve a singular system by luck

    def solve(self, b: Vector, transposed: bool, rtol: float = 0.0) -> Vector:
        """The x with `J x = b`, or with `J.T x = b`."""
        if self.inverse is None and b.size > DIRECT_LIMIT:
            product = self.pull if transposed else lambda v: push_through(self.residual, self.y, v)
            x = _gmres(product, b, max(rtol, self.eps**0.75), min(b.size, DENSE_LIMIT))
            if x is not None:
                return x
            if b.size > DENSE_LIMIT:
                raise self.failure(
                    f"GMRES can't solve with its Jacobian, which at {b.size} unknowns is too large to form",
                    "It is singular or ill-conditioned. Precondition the residual, or write a rule by hand.",
                )
        if self.inverse is None:
            self.inverse = self._inverted()
        return (self.inverse.T if transposed else self.inverse) @ b

    def _inverted(self) -> Any:
        size = self.y.size
        jacobian = np.array([self.pull(np.eye(1, size, i)[0]) for i in range(size)]).reshape(size, size)
        rows = np.abs(jacobian).sum(axis=1)
        if np.all(np.isfinite(rows) & (rows > 0)):
            scaled = jacobian / rows[:, None]
            try:
                inverse = np.linalg.inv(scaled)
            except np.linalg.LinAlgError:
                raise self._singular() from None
            # Skeel's condition number, which the units of the equations and of the unknowns hardly affect.
            if np.max(np.abs(scaled) @ np.abs(inverse).sum(axis=1), initial=0) * self.eps < 0.1:
                return inverse / rows
        raise self._singular()

    def require_simple_root(self, r: Vector, tolerance: float) -> None:
        """Judge `y`, whose residual is `r`, by a step of Newton's method."""
        step = self.solve(r, False, 1e-4)
        length, scale = np.max(np.abs(step), initial=0), np.max(np.abs(self.y), initial=1)
        if not length <= tolerance * scale:
            raise self._no_root(length)
        step = step if length else self._rounding(r)
        if not step.any():
            return
        # Towards a multiple root each step at least halves the Jacobian. Towards a simple one it hardly changes.
        direction, (then, pull) = step / np.max(np.abs(step)), pull_through(self.residual, self.y - step)
        if abs(pull(self.solve(direction, True, 1e-4)) @ direction / (direction @ direction) - 1) > 0.3:
            raise self._singular()
        # Where the residual jumps over zero, as a gradient does at a kink, the next step is no shorter.
        if length > 100 * self.eps**0.5 * scale and np.max(np.abs(self.solve(then, False, 1e-4))) > length / 2:
            raise self._no_root(length)

    def _no_root(self, distance: float) -> DifferentiationError:
        return self.failure(
            f"a step of Newton's method moves the solution by {distance:.1e}",
            "The solver did not converge, or it stopped at a jump, or the residual is not the equation that it solves.",
        )

    def _rounding(self, r: Vector) -> Vector:
        """The shortest step that the residual, which rounds to zero, can feel."""
        step = self.eps * self.y * generic_vector(self.y.size)
        for _ in range(30):
            if not step.any() or not np.array_equal(self.residual(self.y - step), r):
                return step
            step = 4 * step
        return 0 * step

    def _singular(self) -> DifferentiationError:
        return self.failure(
            "the Jacobian of its equations is singular, or not finite, at the solution",
            "The solution must be an isolated, simple root. Add equations that fix what is free, such as a scale.",
        )

    def failure(self, problem: str, fix: str) -> DifferentiationError:
        return DifferentiationError(f"no derivative for {self.name}, at {user_line()}: {problem}.\n{fix}")


def _gmres(product: Map, b: Vector, rtol: float, budget: int) -> Vector | None:
    """Restarted GMRES (Saad and Schultz, 1986). None if it stalls, or needs more than `budget` products."""
    x, r, goal = np.zeros(b.size), b, rtol * np.linalg.norm(b)
    for _ in range(budget // _RESTART + 1):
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
