"""Minima. Their derivative needs the objective's second derivative, which the engine supplies."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ... import as_array, grad
from .._mirrors import Array, Function, unsupported
from .._solvers import mirrored_solver, run_solver, with_arguments, with_fields
from ._constraints import Problem, bounds_of

# SciPy's other methods warn of bounds and constraints, and then ignore them.
_TAKE_CONSTRAINTS = ("cobyla", "cobyqa", "slsqp", "trust-constr")
_TAKE_BOUNDS = (*_TAKE_CONSTRAINTS, "nelder-mead", "powell", "l-bfgs-b", "tnc")

# Each robust loss, as a function of the squared residual.
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _failure(result: Any) -> Any:
    return None if result.success else result.message


@mirrored_solver(optimize.minimize)
def minimize(given: dict[str, Any]) -> Any:
    result = run_solver(optimize.minimize, given)
    args, jac, method = given.get("args", ()), given.get("jac"), given.get("method")
    fun = with_arguments(given["fun"], args)

    def objective(x: Array) -> Array:
        return np.sum(as_array(fun(x)[0] if jac is True else fun(x)))

    def gradient(x: Array) -> Array:
        if callable(jac):
            return np.ravel(as_array(with_arguments(jac, args)(x)))
        return np.ravel(as_array(fun(x)[1])) if jac is True else grad(objective)(x)

    def honoured(name: str, methods: tuple[str, ...]) -> Any:
        return given.get(name) if not isinstance(method, str) or method.lower() in methods else None

    constraints = honoured("constraints", _TAKE_CONSTRAINTS) or []
    constraints = list(constraints) if isinstance(constraints, (list, tuple)) else [constraints]
    problem = Problem(gradient, bounds_of(honoured("bounds", _TAKE_BOUNDS), result.x.size), constraints)
    x = problem.minimum("optimize.minimize", result.x, _failure(result))
    name = "grad" if "grad" in result else "jac"  # in trust-constr's result, jac is that of the constraints
    slope = {name: gradient(x)} if name in result else {}
    return with_fields(result, x=x, fun=objective(x), **slope)


@mirrored_solver(optimize.minimize_scalar)
def minimize_scalar(given: dict[str, Any]) -> Any:
    result = run_solver(optimize.minimize_scalar, given)
    fun, bounds = with_arguments(given["fun"], given.get("args", ())), given.get("bounds")
    gradient = grad(lambda x: np.sum(as_array(fun(x[0]))))
    problem = Problem(gradient, bounds_of(None if bounds is None else [bounds], 1), [])
    x = problem.minimum("optimize.minimize_scalar", np.ravel(result.x) * 1.0, _failure(result))[0]
    return with_fields(result, x=x, fun=fun(x))


@mirrored_solver(optimize.least_squares)
def least_squares(given: dict[str, Any]) -> Any:
    if callable(given.get("loss")):
        raise unsupported("optimize.least_squares with a function as its loss", "Name a loss, or use minimize.")
    result = run_solver(optimize.least_squares, given)
    fun, args, kwargs = given["fun"], given.get("args", ()), given.get("kwargs") or {}
    loss, scale, bounds = _LOSSES[given.get("loss", "linear")], given.get("f_scale", 1.0), given.get("bounds")

    def residual(x: Array) -> Array:
        return np.ravel(as_array(fun(x, *args, **kwargs)))

    def cost(x: Array) -> Array:
        return scale**2 / 2 * np.sum(loss((residual(x) / scale) ** 2))

    if bounds is not None and not isinstance(bounds, optimize.Bounds):
        bounds = optimize.Bounds(*map(as_array, bounds))
    problem = Problem(grad(cost), bounds_of(bounds, result.x.size), [])
    x = problem.minimum("optimize.least_squares", result.x, _failure(result))
    return with_fields(result, x=x, fun=residual(x), cost=cost(x), grad=problem.gradient(x))
