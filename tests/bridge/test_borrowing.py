"""`from_torch` and `from_jax`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules.testing import test_frule, test_rrule
from tests.bridge.engines import among, engine_named
from tests.bridge.functions import V, X

lenders = pytest.mark.parametrize("lender", ["torch", "jax"])


def borrowed(lender, formula):
    xp = engine_named(lender).xp
    return getattr(cr, f"from_{lender}")(lambda *args, **kwargs: formula(xp, *args, **kwargs))


def waves(xp, x, scale):
    return xp.sum(xp.sin(x) * scale)


@lenders
def test_both_directions_to_second_order(lender):
    f = borrowed(
        lender, lambda xp, p, n, *, by: {"y": xp.sin(p["z"][0]) ** n * by, "top": xp.argmax(p["x"]), "x": p["x"]}
    )
    for check in (test_rrule, test_frule):
        check(f, {"z": [0.3 + 1j], "x": X[:1]}, 2, fkwargs={"by": 0.5})
        check(borrowed(lender, lambda xp, x: xp.sin(x)), 0.3, order=2)


@lenders
@among("torch", "jax.jit", "autograd", "pytensor")
def test_in_each_engine(lender, engine):
    f = borrowed(lender, waves)
    dx, dscale = engine.grad(f, X, 2.0)
    assert_allclose([*dx, dscale], [*(2 * np.cos(X)), np.sin(X).sum()])
    assert_allclose(engine.hessian(lambda x: f(x, V), X), np.diag(-V * np.sin(X)), atol=1e-15)


@lenders
def test_a_gradient_runs_the_function_once(lender):
    runs = []
    f = borrowed(lender, lambda xp, x: runs.append(1) or waves(xp, x, 2))
    assert_allclose(cr.grad(f)(X), 2 * np.cos(X))
    assert len(runs) == 1


@lenders
def test_under_vmap_and_compile(lender):
    f, rows = borrowed(lender, waves), np.stack([X, V])
    assert_allclose(cr.vmap(cr.grad(f), (0, None))(rows, 2.0), 2 * np.cos(rows))
    compiled = cr.compile(cr.grad(lambda x: f(x, 2.0)))
    assert_allclose([compiled(X), compiled(V), compiled(X)], 2 * np.cos([X, V, X]))


@lenders
def test_precision_is_kept_or_refused(lender):
    f = borrowed(lender, waves)
    assert f(X.astype(np.float32), 2.0).dtype == cr.grad(f)(X.astype(np.float32), 2.0).dtype == np.float32
    with pytest.raises(cr.DifferentiationError, match="returned float32"):
        borrowed(lender, lambda xp, x: xp.asarray(x, dtype=xp.float32))(X)


def test_float64_when_jax_is_set_to_32_bits():
    f = borrowed("jax", waves)
    with engine_named("jax").jax.enable_x64(False):
        assert_allclose(cr.hessian(f)(X, 2.0), np.diag(-2 * np.sin(X)), rtol=1e-14)


def test_a_module_with_its_parameters_as_arguments():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(3, 1).double()
    f = cr.from_torch(lambda parameters, x: torch.func.functional_call(model, parameters, (x,)))
    found = cr.grad(lambda p: f(p, X).sum())({"weight": V[None], "bias": np.zeros(1)})
    assert_allclose([*found["weight"][0], *found["bias"]], [*X, 1])
    assert_allclose(cr.grad(lambda x: cr.from_torch(model)(x).sum())(X), model.weight.detach()[0])
    assert model.weight.grad is None
    cr.from_torch(model)(torch.tensor(X)).backward()
    assert_allclose(model.weight.grad[0], X)


def test_a_function_that_torch_func_refuses_has_a_gradient_and_no_silent_zero():
    torch = pytest.importorskip("torch")

    class Classic(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, dy: torch.from_numpy(7 * dy.numpy()))

    f = cr.from_torch(Classic.apply)
    assert_allclose(cr.grad(lambda x: f(x).sum())(X), 7)
    with pytest.raises(RuntimeError, match="setup_context"):
        cr.jvp(f, (X,), (V,))


def test_it_pickles_if_the_function_does():
    f = pickle.loads(pickle.dumps(cr.from_torch(pytest.importorskip("torch").sin)))
    assert_allclose(cr.grad(f)(0.3), np.cos(0.3))


def test_what_is_no_function():
    pytest.importorskip("jax")
    with pytest.raises(TypeError, match="only a function"):
        cr.from_jax(X)
