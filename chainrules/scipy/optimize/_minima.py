"""Minima. Their derivative needs the objective's second derivative, which the engine supplies."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ... import Tracer, as_array, grad, jvp, with_value
from .._mirrors import Array, Function, unsupported
from .._solvers import Withheld, mirrored_solver, run_solver, with_arguments, with_fields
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


def _fitting(name: str, residual: Function, size: int, given: dict[str, Any]) -> tuple[Function, Problem]:
    """The cost of a least-squares fit with the `given` loss and bounds, and the problem of minimising it."""
    if callable(given.get("loss")):
        raise unsupported(f"optimize.{name} with a function as its loss", "Name a loss, or use minimize.")
    loss, scale, bounds = _LOSSES[given.get("loss", "linear")], given.get("f_scale", 1.0), given.get("bounds")

    def cost(x: Array) -> Array:
        return scale**2 / 2 * np.sum(loss((residual(x) / scale) ** 2))

    if bounds is not None and not isinstance(bounds, optimize.Bounds):
        bounds = optimize.Bounds(*map(as_array, bounds))
    return cost, Problem(grad(cost), bounds_of(bounds, size), [])


@mirrored_solver(optimize.least_squares)
def least_squares(given: dict[str, Any]) -> Any:
    fun, args, kwargs = given["fun"], given.get("args", ()), given.get("kwargs") or {}

    def residual(x: Array) -> Array:
        return np.ravel(as_array(fun(x, *args, **kwargs)))

    cost, problem = _fitting("least_squares", residual, np.size(as_array(given["x0"])), given)
    result = run_solver(optimize.least_squares, given)
    x = problem.minimum("optimize.least_squares", result.x, _failure(result))
    return with_fields(result, x=x, fun=residual(x), cost=cost(x), grad=problem.gradient(x))


def _floats(x: Any) -> Array:
    x = as_array(x)
    return x.astype(float) if isinstance(x, Tracer) else np.asarray(x, float)


@mirrored_solver(optimize.curve_fit)
def curve_fit(given: dict[str, Any]) -> tuple[Any, ...]:
    fitted, covariance, info, *report = run_solver(optimize.curve_fit, given, full_output=True)
    f, x, y, sigma = given["f"], given["xdata"], _floats(given["ydata"]), given.get("sigma")
    x = _floats(x) if isinstance(x, (list, tuple, np.ndarray, Tracer)) else x
    sigma = np.ones(1) if sigma is None else np.atleast_1d(_floats(sigma))
    if given.get("nan_policy") == "omit":
        kept = ~(np.isnan(y) | np.any(np.isnan(x), axis=tuple(range(np.ndim(x) - 1))))
        x, y = x[..., kept], y[kept]
        sigma = sigma if sigma.size == 1 else sigma[kept] if sigma.ndim == 1 else sigma[np.ix_(kept, kept)]
    factor = np.linalg.cholesky(sigma) if sigma.ndim == 2 and sigma.size > 1 else None

    def residual(p: Array) -> Array:
        misses = np.ravel(as_array(f(x, *p)) - y)
        return misses / np.ravel(sigma) if factor is None else np.linalg.solve(factor, misses)

    p = _fitting("curve_fit", residual, fitted.size, given)[1].minimum("optimize.curve_fit", fitted)
    misses = residual(p)
    if given.get("loss", "linear") == "linear" and np.all(np.isfinite(covariance)):
        slopes = np.stack([jvp(residual, (p,), (unit,))[1] for unit in np.eye(p.size)])
        spread = 1 if given.get("absolute_sigma") else misses @ misses / (misses.size - p.size)
        covariance = with_value(spread * np.linalg.inv(slopes @ slopes.T), covariance)
    else:
        covariance = Withheld("the covariance of a robust or singular fit", covariance)
    return (p, covariance, with_fields(info, fvec=misses), *report) if given.get("full_output") else (p, covariance)
