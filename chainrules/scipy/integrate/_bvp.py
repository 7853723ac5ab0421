"""`solve_bvp`: SciPy's solution, with the derivatives of the collocation equations on a mesh that suits them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, sparse

from ... import Tracer, as_array, ignore_derivatives, jacobian, jvp, with_value
from .._mirrors import Array, Function, unsupported
from .._solvers import call_untraced, irregular, mirrored_solver, not_converged, perturbation, run_solver, with_fields
from .._tracers import tracer_depth
from ..sparse._pattern import stored
from ..sparse.linalg._direct import LU
from ..sparse.linalg._operators import MatrixOperator
from ..sparse.linalg._solve_rule import solve
from ._crossings import Survey
from ._families import parametrise
from ._jumps import refusal

_MOST_NODES = 50_000


@dataclass(eq=False)
class Problem:
    """y' = fun(x, y, p) + S y / (x - a) between the `ends`, with bc(ya, yb, p) = 0.

    Its unknowns on a mesh are one vector: the `n` states at each node, then p. A mesh is given as fractions of the way.
    """

    fun: Function
    bc: Function
    ends: Array
    singular: Array | None
    n: int

    def places(self, mesh: Array) -> Array:
        return self.ends[0] + (self.ends[1] - self.ends[0]) * mesh

    def parts(self, mesh: Array, z: Array) -> tuple[Array, Array]:
        return z[: mesh.size * self.n].reshape(-1, self.n).T, z[mesh.size * self.n :]

    def slopes(self, mesh: Array, y: Array, p: Array) -> Array:
        x = self.places(mesh)
        f = as_array(self.fun(x, y, p))
        if self.singular is None:
            return f
        first = np.linalg.pinv(np.eye(self.n) - self.singular) @ f[:, :1]  # the limit at a, where S y = 0
        return np.where(mesh > 0, f + self.singular @ y / np.where(mesh > 0, x - self.ends[0], 1), first)

    def collocation(self, mesh: Array, z: Array) -> Array:
        """SciPy's equations: on each interval, the cubic through both ends also has the right slope in the middle."""
        (y, p), h = self.parts(mesh, z), np.diff(mesh) * (self.ends[1] - self.ends[0])
        f = self.slopes(mesh, y, p)
        middle = self.slopes((mesh[1:] + mesh[:-1]) / 2, (y[:, 1:] + y[:, :-1]) / 2 - h / 8 * np.diff(f), p)
        return np.ravel((np.diff(y) - h / 6 * (f[:, :-1] + 4 * middle + f[:, 1:])).T)

    def boundary(self, outer: Array) -> Array:
        return np.ravel(as_array(self.bc(outer[: self.n], outer[self.n : 2 * self.n], outer[2 * self.n :])))

    def outer(self, mesh: Array, z: Array) -> Array:
        """The indices of ya, yb and p."""
        return np.r_[: self.n, (mesh.size - 1) * self.n : z.size]

    def residual(self, mesh: Array, z: Array) -> Array:
        return np.concatenate([self.collocation(mesh, z), self.boundary(z[self.outer(mesh, z)])])

    def jacobian(self, mesh: Array, z: Array) -> MatrixOperator:
        """An interval reads one even node and one odd one, so one tangent moves a state at every second node."""
        n, rows = self.n, np.arange((mesh.size - 1) * self.n)
        groups = [(rows // n + (rows // n + odd) % 2) * n + i for odd in (0, 1) for i in range(n)]
        groups += [np.full(rows.size, j) for j in range(mesh.size * n, z.size)]
        tangents = (np.isin(np.arange(z.size), columns) * 1.0 for columns in groups)
        values = [jvp(lambda z: self.collocation(mesh, z), (z,), (dz,))[1] for dz in tangents]
        inner = sparse.coo_array(
            (np.ravel(values), (np.tile(rows, len(groups)), np.ravel(groups))), (rows.size, z.size)
        )
        outer = self.outer(mesh, z)
        edge = sparse.csr_array(jacobian(self.boundary)(z[outer])) @ sparse.eye_array(z.size, format="csr")[outer]
        return MatrixOperator(*stored(sparse.vstack([inner, edge], "csc")))


def _cubic(nodes: Array, y: Array, slopes: Array, x: Array, nu: int = 0) -> Array:
    """The derivative of order `nu` of the piecewise cubic with these values and slopes."""
    i = np.clip(np.searchsorted(*ignore_derivatives((nodes, x)), "right") - 1, 0, nodes.size - 2)
    h, u = nodes[i + 1] - nodes[i], x - nodes[i]
    mean, left, right = (y[:, i + 1] - y[:, i]) / h, slopes[:, i], slopes[:, i + 1]
    terms = [y[:, i], left, (3 * mean - 2 * left - right) / h, (left + right - 2 * mean) / h**2]
    for _ in range(nu):
        terms = [k * term for k, term in enumerate(terms)][1:] or [0 * left]
    return sum(term * u**k if k else term for k, term in enumerate(terms))


@dataclass(eq=False)
class Spline:
    """The `sol` of a result under differentiation. Its values are those of SciPy's own, `plain`."""

    plain: Any
    nodes: Array
    y: Array
    slopes: Array

    def __call__(self, x: Any, nu: int = 0) -> Array:
        x = as_array(x)
        return with_value(_cubic(self.nodes, self.y, self.slopes, x, nu), self.plain(ignore_derivatives(x), nu))


@dataclass(eq=False)
class _Pointwise:
    """The family of the equation at one place, with p among the parameters."""

    family: Any
    size: int

    def at(self, vector: Array) -> Function:
        fun, p = self.family.at(vector[: self.size]).fun, vector[self.size :]
        return lambda x, y: np.ravel(as_array(fun(np.reshape(x, 1), y[:, None], p)))


def _traced_with(theta: Array, z: Array) -> Array:
    """The constant `z`, traced as `theta` is, since an equation may write its parameters into `np.zeros_like(y)`."""
    return z + np.sum(theta[:0])


class _Refined:
    """The solution `z` on a `mesh`, each of whose intervals is 1 / `stride` of one of SciPy's.

    The mesh is halved until that no longer changes the solution's tangents, each state's at its own scale.
    """

    def __init__(self, family: Any, theta: Array, result: Any, p: Array, tolerance: float) -> None:
        problem, coarse = family.at(theta), None
        self.mesh, self.stride = (result.x - result.x[0]) / (result.x[-1] - result.x[0]), 1
        directions = (
            np.eye(theta.size) if theta.size <= 20 else (irregular(theta.size) * np.where(theta, theta, 1))[None]
        )
        while self.mesh.size <= _MOST_NODES + 2 * result.x.size:
            if np.max(np.diff(self.mesh)) < 1 / 50:  # an input that is idle leaves no mark on SciPy's mesh
                self.z = np.append(result.sol(problem.places(self.mesh)).T, p)
                for _ in range(2):
                    self.matrix, self.factors = problem.jacobian(self.mesh, self.z), LU()
                    self.z = self.z - self.factors(self.matrix, problem.residual(self.mesh, self.z), False)
                fine = np.stack([self._tangent(family, theta, direction) for direction in directions])
                if coarse is not None and self._agree(coarse, fine[:, :, ::2], problem, theta, directions, tolerance):
                    return
                coarse = fine
            self.mesh = np.insert(self.mesh, range(1, self.mesh.size), (self.mesh[1:] + self.mesh[:-1]) / 2)
            self.stride *= 2
        raise not_converged("integrate.solve_bvp", f"its derivative still changes on a mesh of {_MOST_NODES:,} nodes.")

    def _tangent(self, family: Any, theta: Array, direction: Array) -> Array:
        change = jvp(lambda t: family.at(t).residual(self.mesh, _traced_with(t, self.z)), (theta,), (direction,))[1]
        return family.at(theta).parts(self.mesh, self.factors(self.matrix, -change, False))[0]

    def _agree(self, coarse: Array, fine: Array, problem: Problem, theta: Array, directions: Array, tol: float) -> bool:
        errors, sizes = (np.max(np.abs(x), axis=2) for x in (fine - coarse, fine))
        states = np.max(np.abs(problem.parts(self.mesh, self.z)[0]), axis=1)
        relative = np.max(np.abs(directions) / np.where(theta, np.abs(theta), np.inf), axis=1)
        rounding = 1e-11 * np.outer(relative, states) + 1e-13 * np.max(sizes, axis=1, keepdims=True)
        return bool(np.all(errors <= tol * sizes + rounding))


def _solve_plain(given: dict[str, Any], family: Any, theta: Array, order: int, moving_ends: bool) -> Any:
    result = run_solver(integrate.solve_bvp, given)
    if not result.success:
        raise not_converged("integrate.solve_bvp", result.message)
    if not theta.size:
        return result, None
    p = np.zeros(0) if result.p is None else result.p
    nodes = np.union1d(result.x, np.linspace(result.x[0], result.x[-1], 33))
    survey = Survey("solve_bvp", _Pointwise(family, theta.size), np.append(theta, p), result.sol, nodes, order)
    for crossing in survey.moving + survey.breaks * moving_ends:
        raise refusal("solve_bvp", crossing.at, "changes formula")
    return result, _Refined(family, theta, result, p, float(np.clip(given.get("tol", 1e-3), 1e-9, 1e-4)))


def _without_p(f: Function) -> Function:
    return lambda first, second, p: f(first, second)


@mirrored_solver(integrate.solve_bvp)
def solve_bvp(given: dict[str, Any]) -> Any:
    fun, bc, x, guess = given["fun"], given["bc"], as_array(given["x"]), as_array(given["y"])
    if np.iscomplexobj(guess):
        raise unsupported("integrate.solve_bvp with a complex y", "Solve for its real and imaginary parts.")
    if given.get("p") is None:
        fun, bc = _without_p(fun), _without_p(bc)
    singular = None if given.get("S") is None else as_array(given["S"])
    problem = Problem(fun, bc, 1.0 * x[np.array([0, -1])], singular, len(guess))
    family, theta = parametrise(problem)
    order = tracer_depth(theta)
    result, fine = call_untraced(_solve_plain, given, family, theta, order, isinstance(x, Tracer))
    if fine is None:
        return result

    z = _traced_with(theta, fine.z)
    for _ in range(order):  # each step of Newton's method changes no value, and gains an order
        z = z - solve(fine.matrix, perturbation(problem.residual(fine.mesh, z)), False, fine.factors)
    (y, p), nodes = problem.parts(fine.mesh, z), problem.places(fine.mesh)
    slopes = problem.slopes(fine.mesh, y, p)
    moving = {"x": nodes, "y": y, "yp": slopes}
    fields = {name: with_value(value[..., :: fine.stride], result[name]) for name, value in moving.items()}
    p = None if result.p is None else with_value(p, result.p)
    return with_fields(result, sol=Spline(result.sol, nodes, y, slopes), p=p, **fields)
