"""Another engine's `vmap` and Jacobians run a body once where they can, and always give what a loop gives."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import NoTangent
from tests.bridge.engines import among

ROWS = np.random.default_rng(0).uniform(0.5, 1.5, (4, 5, 3))
mapping = among("torch.func", "jax", "jax.jit")


def transforms(engine):
    return getattr(engine, "jax", None) or engine.xp.func


def counted(body, **options):
    runs = []
    return cr.primitive(lambda *xs: (runs.append(1), body(*xs))[1], **options), runs


def product():
    """a * b, with the slopes 2b and 3a."""
    f, runs = counted(lambda a, b: a * b, out=lambda a, b: (np.broadcast_shapes(a.shape, b.shape), a.dtype))
    cr.scalar_rule(f, lambda y, a, b: 2 * b, lambda y, a, b: 3 * a)
    return f, runs


@mapping
def test_an_elementwise_primitive_is_called_once(engine):
    t, (f, runs) = transforms(engine), product()
    a, b = ROWS[:, :, 0], ROWS[0]

    def nested(g):
        return t.vmap(t.vmap(g), (0, None))

    assert_allclose(engine.value(nested(f), a, b), a[..., None] * b)
    assert len(runs) <= 3
    runs.clear()
    assert_allclose(engine.value(nested(t.grad(lambda a, b: f(a, b).sum(), 1)), a, b), 3 * a[..., None] + 0 * b)
    assert len(runs) <= 3
    runs.clear()
    da, db = engine.grad(lambda a, b: nested(f)(a, b).sum(), a, b)
    assert_allclose(da, 2 * b.sum(1) + 0 * a)
    assert_allclose(db, 3 * a.sum(0)[:, None] + 0 * b)
    assert len(runs) <= 3
    assert_allclose(engine.jvp(nested(f), [a, b], [a, b]), 5 * a[..., None] * b)
    curve = engine.hessian(lambda x: t.vmap(lambda x: f(x, x))(x).sum(), a[0])
    assert_allclose(curve, 5 * np.eye(5))


@mapping
def test_a_body_or_a_partial_that_takes_only_scalars(engine):
    t = transforms(engine)
    for body, partial in ((math.exp, np.exp), (np.exp, math.exp)):
        f = cr.primitive(lambda x, body=body: body(x))
        cr.scalar_rule(f, lambda y, x, partial=partial: partial(x))
        assert_allclose(engine.value(t.vmap(t.grad(f)), ROWS[0, 0]), np.exp(ROWS[0, 0]))


@mapping
def test_a_primitive_that_declares_batches(engine):
    t = transforms(engine)
    f, runs = counted(lambda x: np.sum(x**3, axis=-1), batched=True, out=lambda x: (x.shape[:-1], x.dtype))
    cr.rrule.register(f)(lambda f, x: (f(x), lambda dy: (NoTangent(), 7 * dy[..., None] * x)))
    assert_allclose(engine.value(t.vmap(t.grad(f)), ROWS[0]), 7 * ROWS[0])
    assert len(runs) <= 2
    assert_allclose(engine.value(t.vmap(t.jacrev(f)), ROWS[0]), 7 * ROWS[0])


@mapping
@pytest.mark.parametrize("direction", ["jacfwd", "jacrev"])
def test_a_jacobian_does_not_run_the_body_for_each_column(engine, direction):
    f, runs = counted(lambda x: np.cumsum(x) ** 2, out=lambda x: x)
    cr.frule.register(f)(lambda t, f, x: (f(x), 2 * np.cumsum(x) * np.cumsum(t[1])))
    x = ROWS[0].ravel()
    assert_allclose(engine.value(getattr(transforms(engine), direction)(f), x), 2 * np.cumsum(x)[:, None] * np.tri(15))
    assert len(runs) <= (2 if direction == "jacfwd" else 1)


@among("torch.func")
def test_columns_that_do_not_fit_go_in_several_batches(engine):
    f, runs = counted(lambda x: np.sin(np.outer(x, np.ones(1000))).mean(1))
    x = ROWS.ravel()[:40]
    assert_allclose(engine.value(engine.xp.func.jacfwd(f), x), np.diag(np.cos(x)))
    assert 2 < len(runs) < 10


@among("jax")
def test_rows_of_a_pullback_that_the_user_reorders(engine):
    jax, (f, _) = engine.jax, product()
    x = jax.numpy.asarray(ROWS[0, 0])
    pullbacks = jax.vmap(lambda x: jax.vjp(lambda x: f(x, x), x)[1])(x)
    assert_allclose(jax.tree.map(lambda leaf: leaf[0], pullbacks)(1.0), 5 * x[0])
    assert_allclose(jax.vmap(lambda pull: pull(1.0)[0])(jax.tree.map(lambda leaf: leaf[::-1], pullbacks)), 5 * x[::-1])


@mapping
def test_a_random_body_has_the_gradient_of_its_own_draws(engine):
    t, random = transforms(engine), np.random.default_rng(0)
    f = cr.primitive(lambda x: x * random.uniform(1, 2, np.shape(x)), out=lambda x: x)
    cr.scalar_rule(f, lambda y, x: y / x)
    x = ROWS[0, 0]
    assert_allclose(engine.value(t.vmap(t.grad(lambda x: engine.xp.log(f(x)))), x), 1 / x)


@mapping
@pytest.mark.parametrize("body", [np.multiply, lambda a, b: a * b * float(b[0])], ids=["at once", "row by row"])
def test_a_shared_argument_gets_an_accurate_sum(engine, body):
    t, f = transforms(engine), cr.primitive(lambda a, b: body(a, b), out=lambda a, b: (a.shape, a.dtype))
    cr.scalar_rule(f, lambda y, a, b: b, lambda y, a, b: a)
    rows, w = (engine.xp.asarray(np.full(shape, 1, "f2")) for shape in ((2200, 2), 2))
    found = t.grad(lambda w: t.vmap(f, (0, None))(rows, w).sum())(w)
    assert found.dtype == w.dtype and found.tolist() == [2200, 2200]
