"""Roots and fixed points."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ... import as_array, grad, jacobian
from .._mirrors import Array, Function
from .._solvers import at_root, call_untraced, mirrored_solver, not_converged, run_solver, with_arguments, with_fields

CLOSE = 1e-7
"""A solver that gave up this close to the solution was only stopped by rounding."""


def require_close(name: str, reason: Any, residual: Function, x: Array) -> None:
    """Accept the answer of a solver that reported failure only if a step of Newton's method would hardly move it."""
    if np.size(x) <= 1000 and x.dtype.kind == "f":
        r, slope = np.ravel(residual(x)), np.reshape(jacobian(residual)(x), (x.size, x.size))
        try:
            if np.max(np.abs(np.linalg.solve(slope, r))) <= CLOSE * np.max(np.abs(x)):
                return
        except np.linalg.LinAlgError:
            pass
    raise not_converged(name, reason)


def _first(f: Function) -> Function:
    return lambda x: f(x)[0]


def _of_one_variable(original: Function, name: str = "f") -> Any:
    @mirrored_solver(original)
    def definition(given: dict[str, Any]) -> Any:
        found = run_solver(original, given, full_output=True)
        report = found[1]
        if not np.all(getattr(report, "converged", report)):  # Newton's method on an array reports an array
            raise not_converged(f"optimize.{original.__name__}", getattr(report, "flag", "not in every entry."))
        args = given.get("args", ())
        x = at_root(with_arguments(given[name], tuple(args) if original is optimize.newton else args), found[0] * 1.0)
        if not given.get("full_output"):
            return x
        return (x, with_fields(report, root=x)) if len(found) == 2 else found._replace(root=x)

    return definition


brentq, brenth = _of_one_variable(optimize.brentq), _of_one_variable(optimize.brenth)
bisect, ridder = _of_one_variable(optimize.bisect), _of_one_variable(optimize.ridder)
toms748, newton = _of_one_variable(optimize.toms748), _of_one_variable(optimize.newton, "func")


@mirrored_solver(optimize.root_scalar)
def root_scalar(given: dict[str, Any]) -> Any:
    result = run_solver(optimize.root_scalar, given)
    if not result.converged:
        raise not_converged("optimize.root_scalar", result.flag)
    f = with_arguments(given["f"], given.get("args", ()))
    returns_slopes = any(given.get(name) and not callable(given[name]) for name in ("fprime", "fprime2"))
    return with_fields(result, root=at_root(_first(f) if returns_slopes else f, result.root * 1.0))


@mirrored_solver(optimize.root)
def root(given: dict[str, Any]) -> Any:
    result = run_solver(optimize.root, given)
    fun = with_arguments(given["fun"], given.get("args", ()))
    if given.get("jac") and not callable(given["jac"]):
        fun = _first(fun)

    def residual(x: Array) -> Array:
        return as_array(fun(x))

    # With more equations than unknowns, the method "lm" fits them.
    equations = grad(lambda x: np.sum(residual(x) ** 2)) if np.size(result.fun) > result.x.size else residual
    if not result.success:
        call_untraced(require_close, "optimize.root", result.message, equations, result.x)
    x = at_root(equations, result.x)
    return with_fields(result, x=x, fun=np.reshape(residual(x), np.shape(result.fun)))


@mirrored_solver(optimize.fsolve)
def fsolve(given: dict[str, Any]) -> Any:
    x, info, flag, message = run_solver(optimize.fsolve, given, full_output=True)
    fun = with_arguments(given["func"], given.get("args", ()))

    def residual(x: Array) -> Array:
        return np.ravel(as_array(fun(x)))

    if flag != 1:
        call_untraced(require_close, "optimize.fsolve", message, residual, x)
    x = at_root(residual, x)
    return (x, with_fields(info, fvec=residual(x)), flag, message) if given.get("full_output") else x


@mirrored_solver(optimize.fixed_point)
def fixed_point(given: dict[str, Any]) -> Array:
    step = with_arguments(given["func"], tuple(given.get("args", ())))
    return at_root(lambda x: as_array(step(x)) - x, as_array(run_solver(optimize.fixed_point, given)) * 1.0)
