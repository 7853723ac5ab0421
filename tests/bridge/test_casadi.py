import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.bridge.engines import engine_named
from tests.bridge.functions import CURVE, SLOPE, X, counted, growth

casadi = pytest.importorskip("casadi")
engine = engine_named("casadi")


@pytest.mark.parametrize("weight", [0, 1], ids=["forward", "reverse"])
def test_the_jacobian_of_matrices(weight):
    a, b, at = casadi.MX.sym("a", 2, 3), casadi.MX.sym("b", casadi.Sparsity.lower(3)), np.arange(6.0).reshape(2, 3)
    ours, own = cr.primitive(lambda a, b: np.sin(a @ b))(a, b), casadi.sin(a @ b)
    f = casadi.Function("f", [a, b], [ours, own], {"ad_weight": weight})
    lower = casadi.DM(casadi.Sparsity.lower(3), np.arange(1.0, 7.0))
    assert_allclose(*f(at, lower))
    blocks = f.jacobian()(at, lower, 0, 0)
    for found, expected in zip(blocks[:2], blocks[2:]):
        assert_allclose(found.full(), expected.full(), atol=1e-14)


def test_a_parameter_forces_no_thunk():
    solver, log = counted()
    x, gain = casadi.MX.sym("x", 3), casadi.MX.sym("gain")
    slope = casadi.Function("slope", [x, gain], [casadi.gradient(casadi.sum1(solver(x, gain)), x)])
    assert_allclose(slope(X, 2).full().ravel(), SLOPE)
    assert log == ["body", "x"]
    log.clear()
    assert_allclose(engine.jvp(lambda x: solver(x, casadi.MX(2)), [X], [X]), SLOPE * X)
    assert "gain" not in log


def test_ipopt_with_a_constraint_after_the_callbacks_are_out_of_sight():
    x = casadi.MX.sym("x", 3)
    problem = {"x": x, "f": casadi.sum1(growth(x)), "g": cr.primitive(lambda x: np.sum(x))(x)}
    solver = casadi.nlpsol("solver", "ipopt", problem, {"ipopt.print_level": 0, "ipopt.sb": "yes", "print_time": False})
    gc.collect()
    solution = solver(x0=X, lbg=3, ubg=3)["x"]
    assert_allclose(solution.full().ravel(), 1, rtol=1e-6)
    assert_allclose(growth(solution).full().ravel(), 2 * np.e, rtol=1e-6)
    assert_allclose(engine.hessian(lambda x: casadi.sum1(growth(x)), X), CURVE)


def test_an_elementwise_function_has_a_diagonal_jacobian():
    f, x = cr.primitive(lambda x, gain: gain * np.sin(x)), casadi.MX.sym("x", 500)
    cr.scalar_rule(f, lambda y, x, gain: gain * np.cos(x), lambda y, x, gain: np.sin(x))
    y, at = f(x, x[0]), np.linspace(1, 2, 500)
    jacobian, hessian = casadi.jacobian(y, x), casadi.hessian(casadi.sum1(y), x)[0]
    assert (jacobian.nnz(), hessian.nnz()) == (999, 1498)
    own = x[0] * casadi.sin(x)
    expected = casadi.jacobian(own, x), casadi.hessian(casadi.sum1(own), x)[0]
    found = casadi.Function("f", [x], [jacobian, hessian, *expected])(at)
    for a, b in zip(found[:2], found[2:]):
        assert_allclose(a.full(), b.full(), atol=1e-12)


def test_what_casadi_cannot_hold():
    x = casadi.MX.sym("x", 3)
    with pytest.raises(cr.DifferentiationError, match="Build the expression with MX"):
        growth(casadi.SX.sym("x", 3))
    with pytest.raises(cr.DifferentiationError, match="complex"):
        cr.primitive(np.fft.fft)(x)
    with pytest.raises(cr.DifferentiationError, match="over two dimensions"):
        cr.primitive(np.atleast_3d)(x)
    f = cr.primitive(lambda x: 2 * x)
    cr.rrule.register(f, casadi.MX)(lambda f, x: None)
    with pytest.raises(cr.RuleError, match="no rule can run"):
        f(x)
