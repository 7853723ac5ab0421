"""Every bijector in the four outside engines, against the built-in one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import bijectors as bj
from tests.bijectors.cases import CASES, M, as_loss, s


def by_torch(call, xs, weights):
    torch = pytest.importorskip("torch")
    xs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in xs]
    loss = (torch.tensor(weights) * call(*xs)).sum()
    return [dx.numpy() for dx in torch.autograd.grad(loss, xs)]


def by_jax(call, xs, weights):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        return jax.jit(jax.grad(lambda xs: (weights * call(*xs)).sum()))(xs)


def by_autograd(call, xs, weights):
    autograd, anp = pytest.importorskip("autograd"), pytest.importorskip("autograd.numpy")
    return autograd.grad(lambda xs: anp.sum(weights * call(*xs)))(xs)


def by_pytensor(call, xs, weights):
    pytensor, pt = pytest.importorskip("pytensor"), pytest.importorskip("pytensor.tensor")
    symbols = [pt.tensor(dtype="float64", shape=np.shape(x)) for x in xs]
    gradients = pytensor.grad((weights * call(*symbols)).sum(), symbols)
    return pytensor.function(symbols, gradients, mode=pytensor.compile.Mode("py", None))(*xs)


ENGINES = [by_torch, by_jax, by_autograd, by_pytensor]


def check(engine, call, xs, weights):
    for found, expected in zip(engine(call, xs, weights), cr.vjp(call, *xs)[1](weights), strict=True):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("name", [name for name in CASES if name != "map_concat-ragged"])
@pytest.mark.parametrize("engine", ENGINES)
def test_gradients(engine, name):
    check(engine, *as_loss(name))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_closure_over_the_engines_own_value(engine):
    check(engine, lambda w: bj.map_columns(lambda c: np.sin(w * c), M), [s], M.T)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_custom_type_whose_fields_are_the_engines_own(engine):
    from examples.structured_matrices import Diagonal

    check(engine, lambda d: np.linalg.solve(Diagonal(d), M) + np.trace(Diagonal(d)) + M @ Diagonal(d), [s], M.T)
