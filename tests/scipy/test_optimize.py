import math
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.optimize

import chainrules as cr
from chainrules import testing
from chainrules.scipy import optimize, sparse
from chainrules.scipy._solvers import at_root
from tests.scipy.closed_forms import agrees

P = np.array([2.0, 0.7])


def test_the_rule():
    def solved(a):
        return at_root(lambda x: x**3 - a, np.cbrt(cr.ignore_derivatives(a)))

    testing.test_grads(solved, P, order=2)
    for check in (testing.test_rrule, testing.test_frule):
        check(optimize.brentq, lambda x, a: x**3 - a, testing.constant(0.0), testing.constant(3.0), (2.0,), order=2)
        check(optimize.fixed_point, lambda x, a=0.4: np.cos(a * x), testing.constant(1.0), fkwargs={"xtol": 1e-14})


ROOTS = {
    "brentq": lambda p: optimize.brentq(lambda x: x**3 - p[0] * p[1], 0, 3),
    "args": lambda p: optimize.brenth(lambda x, a: x**3 - a, 0, p[0], args=p[0] * p[1]),
    "full_output": lambda p: optimize.ridder(lambda x: x**3 - p[0] * p[1], 0, 3, full_output=True)[1].root,
    "newton": lambda p: optimize.newton(lambda x: x**3 - np.prod(p), 1, fprime=lambda x: 3 * x**2),
    "newton on arrays": lambda p: optimize.newton(lambda x: x**3 - np.prod(p), np.ones(2), tol=1e-12)[1],
    "root_scalar": lambda p: optimize.root_scalar(lambda x: (x**3 - np.prod(p), 3 * x**2), x0=1.0, fprime=True).root,
    "root": lambda p: optimize.root(lambda x, p: [x[0] ** 3 - x[1] * p[1], x[1] - p[0]], [1, 1], (p,), tol=1e-15).x[0],
    "jac=True": lambda p: optimize.root(lambda x: (x**3 - np.prod(p), np.diag(3 * x**2)), [1.0], jac=True).x[0],
    "lm": lambda p: optimize.root(lambda x: x**3 - np.prod(p) + np.array([-0.1, 0.1]), [1], method="lm", tol=1e-14).x,
    "krylov": lambda p: optimize.root(lambda x: x**3 - np.prod(p), np.ones((2, 2)), method="krylov", tol=1e-11).x[0, 1],
    "fsolve": lambda p: optimize.fsolve(lambda x: np.array([x[0] ** 3 - p[0] * p[1]]), 1.0)[0],
    "fixed_point": lambda p: optimize.fixed_point(lambda x, a: np.sqrt(a / x), 1.0, args=(p[0] * p[1],)),
    "nested": lambda p: optimize.brentq(lambda x: x - optimize.brentq(lambda z: z * z * x - p[0] * p[1], 0, 9), 0.5, 3),
}


@pytest.mark.parametrize("name", ROOTS)
def test_roots(name):
    agrees(ROOTS[name], lambda p: np.cbrt(p[0] * p[1]), P)


def test_a_complex_root():
    agrees(lambda p: optimize.newton(lambda z: z * z + p[0] - 1j * p[1], 1j), lambda p: np.sqrt(1j * p[1] - p[0]), P)


def test_captured_structs_sparse_arrays_and_constants():
    @dataclass
    class Model:
        matrix: object
        scale: float

        def residual(self, x):
            return self.matrix @ x - math.sqrt(self.scale)

    agrees(lambda p: optimize.root(Model(sparse.diags_array(p), 4.0).residual, np.ones(2)).x, lambda p: 2 / p, P)


def test_a_loop_variable_is_read_at_the_time_of_the_call():
    def f(a):
        total = 0
        for k in (2, 3):
            total += optimize.brentq(lambda x: x**k - a, 0, 3)  # noqa: B023
        return total

    agrees(f, lambda a: a ** (1 / 2) + a ** (1 / 3), 2.0, order=1)


def bowl(x, p):
    return np.sum(np.exp(x) - p * x)


@pytest.mark.parametrize(
    "solve",
    [
        lambda p: optimize.minimize(bowl, np.zeros(2), args=(p,), jac=cr.grad(bowl), tol=1e-14),
        lambda p: optimize.minimize(cr.value_and_grad(lambda x: bowl(x, p)), p, jac=True, method="L-BFGS-B", tol=1e-15),
        lambda p: optimize.minimize(lambda x: bowl(x, p), [1, 1], method="Nelder-Mead", tol=1e-9),
    ],
)
def test_minimize(solve):
    agrees(lambda p: np.append((r := solve(p)).x, r.fun), lambda p: np.append(np.log(p), bowl(np.log(p), p)), P, 1e-6)


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "trust-constr"])
@pytest.mark.parametrize("form", ["pairs", "Bounds"])
def test_bounds(method, form):
    def solved(p):
        bounds = [(None, p[1] / 2), (-5, None)] if form == "pairs" else optimize.Bounds(-5, p[1] / 2)
        gradient = lambda x: np.exp(x) - p  # noqa: E731
        result = optimize.minimize(lambda x: bowl(x, p), np.zeros(2), (), method, gradient, bounds=bounds, tol=1e-12)
        return np.append(result.x, result.get("grad", result.jac))

    def exact(p):
        x = np.stack([p[1] / 2, np.log(p[1])])
        return np.append(x, np.exp(x) - p)

    agrees(solved, exact, P, 1e-3 if method == "trust-constr" else 1e-6, order=1 + (method == "SLSQP"))


@pytest.mark.parametrize(("gap", "size"), [(-1e-4, 1), (1e-4, 1), (-1e-4, 201)])
def test_a_bound_close_to_the_minimum_binds_only_if_it_cuts_it_off(gap, size):
    def solved(p):
        fun = cr.value_and_grad(lambda x: np.sum((x - p) ** 2))
        return optimize.minimize(fun, np.zeros(size), jac=True, bounds=optimize.Bounds(0, 1 + gap), tol=1e-14).x[0]

    assert cr.grad(solved)(1.0) == pytest.approx(float(gap > 0), abs=1e-9)


@pytest.mark.parametrize(
    "constraints",
    [
        lambda p: {"type": "eq", "fun": lambda x, r: x @ x - r**2, "args": (p[1],)},
        lambda p: [{"type": "ineq", "fun": lambda x: [p[1] ** 2 - x @ x, 10 - x[0]]}],
        lambda p: [
            optimize.NonlinearConstraint(lambda x: x @ x, 0.01, p[1] ** 2),
            optimize.LinearConstraint([1, 1], 0),
        ],
    ],
)
def test_constraints(constraints):
    def solved(p):
        fun = cr.value_and_grad(lambda x: np.sum((x - p) ** 2))
        return optimize.minimize(fun, [0.5, 0.5], jac=True, constraints=constraints(p), tol=1e-13).x

    agrees(solved, lambda p: p[1] * p / np.linalg.norm(p), P, 1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_projection_onto_the_simplex(seed):
    def solved(p):
        total = optimize.LinearConstraint(np.ones(5), 1, 1)
        return optimize.minimize(
            lambda x: np.sum((x - p) ** 2), np.full(5, 0.2), bounds=[(0, 1.5)], constraints=total
        ).x

    p = np.random.default_rng(seed).normal(size=5) / 2
    support = solved(p) > 1e-6
    expected = np.diag(support) - np.outer(support, support) / support.sum()
    np.testing.assert_allclose(cr.jacobian(solved)(p), expected, atol=1e-8)


def test_bounds_that_the_method_ignores_are_ignored():
    def solved(p):
        return optimize.minimize(lambda x: (x[0] - p) ** 2, [0.0], method="BFGS", bounds=[(0, 0.9999)]).x[0]

    with pytest.warns(RuntimeWarning, match="cannot handle bounds"):
        assert cr.grad(solved)(1.0) == pytest.approx(1)


def test_minimize_scalar():
    agrees(lambda p: optimize.minimize_scalar(bowl, args=(p,)).x, np.log, 2.0, 1e-6)
    agrees(lambda p: optimize.minimize_scalar(bowl, bounds=(0, p / 4), args=(p,)).x, lambda p: p / 4, 2.0, 1e-4)


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
def test_least_squares(loss):
    t, tight = np.linspace(0, 1, 4), {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "jac": "cs", "loss": loss}

    def fit(data):
        result = optimize.least_squares(lambda x: np.exp(x * t) - data, 0.5, bounds=(0, 9), f_scale=0.3, **tight)
        return np.append(result.x, result.cost)

    data, v, h = np.array([1.0, 1.9, 2.0, 2.6]), np.array([0.3, 1.0, -0.5, 0.2]), 1e-3
    value, found = cr.jvp(fit, (data,), (v,))
    np.testing.assert_allclose(value, fit(data), rtol=1e-12)
    np.testing.assert_allclose(found, (fit(data + h * v) - fit(data - h * v)) / (2 * h), rtol=1e-3)


def test_results_have_scipys_type_and_no_silent_constants():
    def solved(p):
        result = optimize.minimize(bowl, np.zeros(2), args=(p,))
        assert type(result) is scipy.optimize.OptimizeResult and result.success and result.nit > 0
        assert "hess_inv" in repr(result) and result.hess_inv.value.shape == (2, 2)
        return result

    assert cr.grad(lambda p: ((r := solved(p)).fun, r), has_aux=True)(P)[1].x == pytest.approx(np.log(P), abs=1e-4)
    for use in (np.trace, lambda h: h[0, 0], lambda h: h.sum(), lambda h: P @ h, lambda h: 2 * h):
        with pytest.raises(cr.TracerError, match="hess_inv"):
            cr.grad(lambda p: use(solved(p).hess_inv))(P)  # noqa: B023


class Hiding:
    def __init__(self, a):
        self.a = a

    def __call__(self, x):
        return x**2 - self.a


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: optimize.brentq(lambda x: x**9 - a, 0, 9, maxiter=2, disp=False), "did not converge"),
        (lambda a: optimize.brentq(lambda x: np.sign(x - a) + x / 9, 0, 9), "did not converge"),
        (lambda a: optimize.brentq(lambda x: x**3 + 2 - a, -1, 2, maxiter=999), "singular"),
        (lambda a: optimize.root(lambda x: x**2 + a, 1.0).x[0], "did not converge"),
        (lambda a: optimize.root(lambda x: x**2 + a, 1.0, method="lm").x[0], "converge|singular"),
        (lambda a: optimize.fsolve(lambda x: x**2 + a, 1.0)[0], "did not converge"),
        (lambda a: optimize.minimize(bowl, [5.0], (a,), options={"maxiter": 1}).x[0], "did not converge"),
        (lambda a: optimize.minimize(lambda x: (x[0] + x[1] - a) ** 2, [0.0, 0.0]).x[0], "singular"),
        (lambda a: optimize.minimize_scalar(lambda x: (x - a / 1000) ** 2 + abs(x) / 100).x, "at a jump"),
        (lambda a: scipy.optimize.brentq(lambda x: x * x - a, 0, 9), "chainrules.scipy.optimize.brentq"),
        (lambda a: scipy.optimize.root(lambda x: x * x - a, 1.0).x[0], "chainrules.scipy.optimize.root"),
        (lambda a: optimize.brentq(Hiding(a), 0, 9), "register_struct"),
        (lambda a: optimize.root(Hiding(a), a).x[0], "register_struct"),
        (lambda a: optimize.fixed_point(Hiding(a / 8), 0.0), "register_struct"),
    ],
)
def test_refusals(f, message):
    for differentiate in (cr.grad(f), lambda a: cr.jvp(f, (a,), (1.0,))):
        with pytest.raises(cr.DifferentiationError, match=message):
            differentiate(2.0)


def test_args_are_unpacked_as_each_solver_does():
    agrees(lambda p: optimize.newton(lambda x, a, b: x * x - a * b, 1.0, args=p), lambda p: np.sqrt(np.prod(p)), P)
    agrees(lambda p: optimize.brentq(lambda x, q: x - q[0] * q[1], 0, 99, args=list(p)), np.prod, P)


@pytest.mark.parametrize("seed", range(6))
def test_limits_that_repeat_each_other(seed):
    """A projection onto the simplex, with its bounds again as constraints, and looser copies of them."""

    def solved(p):
        again = [{"type": "ineq", "fun": lambda x: np.concatenate([x + 5e-4, 2 * x])}]
        constraints = [{"type": "eq", "fun": lambda x: x.sum() - 1}, *again]
        return optimize.minimize(
            lambda x: np.sum((x - p) ** 2), np.full(4, 0.25), bounds=[(0, 1)], constraints=constraints, tol=1e-12
        ).x

    p = np.random.default_rng(seed).normal(size=4)
    support = solved(p) > 1e-6
    expected = np.diag(support) - np.outer(support, support) / support.sum()
    np.testing.assert_allclose(cr.jacobian(solved)(p), expected, atol=1e-8)


def test_a_linear_program_at_a_vertex_where_too_many_limits_meet():
    def cost(prices):
        budget = optimize.LinearConstraint(np.ones(3), 1, 1)
        return optimize.minimize(lambda w: prices @ w, np.ones(3) / 3, bounds=[(0, 1)], constraints=budget).fun

    np.testing.assert_allclose(cr.grad(cost)(np.array([2.0, 1.0, 3.0])), [0, 1, 0], atol=1e-9)


X, Y = np.array([0.0, 1.0, 2.0, 3.5]), np.array([1.0, 2.1, 2.9, 5.0])


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("matrix", [False, True])
def test_curve_fit_and_its_covariance(absolute, matrix):
    def data(p):
        variances = np.diag(p[0] + X) + 0.1 * matrix
        return X * p[1], Y + p[0] * X**2, variances

    def solved(p):
        x, y, variances = data(p)
        sigma = variances if matrix else np.sqrt(np.diag(variances))
        return np.append(*optimize.curve_fit(lambda x, a, b: a + b * x, x, y, sigma=sigma, absolute_sigma=absolute))

    def exact(p):
        x, y, variances = data(p)
        design, weights = np.stack([x**0, x], axis=1), np.linalg.inv(variances)
        covariance = np.linalg.inv(design.T @ weights @ design)
        line = covariance @ design.T @ weights @ y
        misses = design @ line - y
        return np.append(line, covariance * (1 if absolute else misses @ weights @ misses / 2))

    agrees(solved, exact, P, 1e-5, order=1 + (matrix and not absolute))


def test_curve_fit_through_adapt_with_bounds_and_gaps():
    def solved(y):
        options = {"bounds": ([-9, -9], [9, 1]), "nan_policy": "omit"}
        return scipy.optimize.curve_fit(lambda x, a, b: a + b * x, list(X), y, **options)[0]

    found = cr.jacobian(cr.adapt(solved))(np.array([1.0, np.nan, 4, 7]))
    np.testing.assert_allclose(found, [[1 / 3, 0, 1 / 3, 1 / 3], [0, 0, 0, 0]], atol=1e-9)
