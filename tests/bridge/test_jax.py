import gc
import subprocess
import sys
import textwrap
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import NoTangent
from chainrules.bridge.kit import residuals
from tests.bridge.functions import CURVE, SLOPE, V, X, counted, growth, loss

jax = pytest.importorskip("jax")
jnp = jax.numpy

native_growth = cr.primitive(lambda x: 2 * jnp.exp(jax.lax.stop_gradient(x)), native=True)
cr.rrule.register(native_growth)(lambda f, x: (y := f(x), lambda dy: (NoTangent(), dy * y.conj())))
both_kinds = pytest.mark.parametrize("f", [growth, native_growth], ids=["numpy", "native"])
eager_and_compiled = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def x64():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@both_kinds
@pytest.mark.parametrize("order", ["ff", "rf", "rr", "rfr"])
def test_every_mix_of_modes(f, order):
    def derivative(x):
        return f(x).sum()

    for mode in order:
        derivative = (jax.jacfwd if mode == "f" else jax.jacrev)(derivative)
    expected = np.zeros((2,) * len(order))
    np.fill_diagonal(expected, SLOPE[:2])
    assert_allclose(jax.jit(derivative)(X[:2]), expected)


@both_kinds
@eager_and_compiled
def test_vmap(f, wrap):
    rows = jnp.stack([X, V])
    expected = 2 * np.exp(rows)
    assert_allclose(wrap(jax.vmap(f, 1, 1))(rows.T), expected.T)
    assert_allclose(wrap(jax.vmap(jax.grad(lambda x: f(x).sum())))(rows), expected)
    assert_allclose(wrap(jax.grad(lambda rows: jax.vmap(jax.vmap(f))(rows[None]).sum()))(rows), expected)
    assert wrap(jax.vmap(f))(rows[:0]).shape == (0, 3)


@both_kinds
def test_control_flow_and_checkpoint(f):
    def scanned(x):
        step = jax.checkpoint(lambda total, _: (total + jax.lax.cond(x[0] > 0, f, jnp.sin, x).sum(), None))
        return jax.lax.scan(step, 0.0, length=2)[0]

    assert_allclose(jax.grad(scanned)(X), 2 * SLOPE)
    assert_allclose(jax.hessian(scanned)(X), 2 * CURVE)


def test_linearize_and_transpose():
    y, push = jax.linearize(growth, jnp.asarray(X))
    assert_allclose(jax.linear_transpose(push, y)(V)[0], SLOPE * V)
    pull = jax.vjp(growth, jnp.asarray(X))[1]
    assert_allclose(jax.linear_transpose(pull, y)((V,))[0], SLOPE * V)
    with pytest.raises(cr.DifferentiationError, match="not known to be linear"):
        jax.linear_transpose(growth, y)(V)


def test_pytrees():
    f = cr.primitive(lambda p: {"total": np.sum(p["w"][0] * p["w"][1]), "count": p["n"] + 1})
    dp = jax.jit(jax.grad(lambda p: f(p)["total"], allow_int=True))({"w": (X, V), "n": 1})
    assert_allclose(dp["w"], [V, X])


def test_without_x64():
    jax.config.update("jax_enable_x64", False)
    f = cr.primitive(lambda x: (growth(x) @ V, np.argmax(x)))
    for wrap in (lambda f: f, jax.jit):
        (y, place), dx = wrap(jax.value_and_grad(f, has_aux=True))(jnp.asarray(X))
        assert (y.dtype, place.dtype, dx.dtype) == (np.float32, np.int32, np.float32)
        assert_allclose(dx, SLOPE * V, rtol=1e-6)


def test_an_eager_gradient_infers_no_shape():
    runs = []
    f = cr.primitive(lambda x: runs.append(1) or np.sum(x[x > 0] ** 2))
    assert_allclose(jax.grad(f)(jnp.asarray(X)), 2 * X * (X > 0))
    jax.grad(lambda rows: jax.vmap(f)(rows).sum())(jnp.stack([X, V]))
    assert len(runs) == 3


def live_pullbacks():
    return sum(record().pullback is not None for record in list(residuals._alive.values()))


def test_the_body_runs_once_for_each_step_and_nothing_is_left_behind():
    solver, log = counted()

    def scanned(x, gain):
        return jax.lax.scan(lambda x, _: (solver(x, gain) / 9, None), x, length=4)[0].sum()

    x = jnp.asarray(X)
    gc.collect()
    before = live_pullbacks()
    jax.jit(lambda x, gain: jax.grad(scanned, (0, 1))(x, gain)[0])(x, 2.0).block_until_ready()
    assert log == ["body"] * 4 + ["x"] * 4
    log.clear()
    for wrap in (lambda f: f, jax.jit):
        assert_allclose(wrap(jax.jacrev(solver))(x, 2.0), CURVE)
    assert log.count("body") == 2
    for transform in (
        jax.jacfwd,
        jax.hessian,
        lambda f: lambda x: jax.vjp(f, x)[0],
        lambda f: jax.grad(jax.checkpoint(f)),
    ):
        jax.jit(transform(loss))(x).block_until_ready()
    gc.collect()
    assert live_pullbacks() == before


def test_pullbacks_that_wait_too_long_are_made_again(monkeypatch):
    monkeypatch.setattr(residuals, "WAITING_LIMIT", 1)
    solver, log = counted()
    dx = jax.jit(jax.grad(lambda x: jax.lax.map(lambda row: solver(row, 2.0), x).sum()))(jnp.stack([X] * 3))
    assert_allclose(dx, [SLOPE] * 3)
    assert log.count("body") == 5


def test_constants_keep_their_precision_and_are_not_kept():
    jax.config.update("jax_enable_x64", False)
    f = cr.primitive(lambda x, data: x * np.sum(np.diff(data["times"], axis=0)))
    times = (2e9 + np.arange(100_000.0)).reshape(2, -1).T
    gradient = jax.grad(lambda x: f(x, {"times": times}))
    assert gradient(1.0) == jax.jit(gradient)(1.0) == 99_998
    tracemalloc.start()
    gradient(1.0)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < times.nbytes / 2


def test_a_pullback_outlives_the_buffers_of_its_step():
    square = cr.primitive(np.square)
    cr.rrule.register(square)(lambda f, x: (f(x), lambda dy: (NoTangent(), 2 * x * dy)))

    def scanned(f, x):
        return jax.lax.scan(lambda x, _: (f(jnp.sin(x)) + 1, None), x, length=4)[0].sum()

    x = jnp.linspace(0, 1, 40_000)
    assert_allclose(*(jax.jit(jax.grad(lambda x, f=f: scanned(f, x)))(x) for f in (square, jnp.square)))


def test_compiled_code_reads_the_present_state_and_never_mixes_two():
    state = types.SimpleNamespace(gain=2.0)
    compiled = jax.jit(cr.primitive(lambda x: state.gain * x))
    y, pullback = jax.vjp(compiled, 1.0)
    state.gain = 3.0
    assert (y, *pullback(1.0)) == (2, 2)
    with pytest.raises(Exception, match="another result"):
        pullback(1.0)[0].block_until_ready()
    assert jax.value_and_grad(compiled)(1.0) == (3, 3)


@pytest.mark.parametrize("native", [False, True])
def test_a_compiled_function_follows_rule_scopes(native):
    f = cr.primitive(lambda x: 2 * x, native=native)
    slope = jax.jit(jax.grad(f))
    for k in (7.0, 5.0):
        with cr.rule_scope():
            cr.scalar_rule(f, lambda y, x, k=k: k)
            assert slope(1.0) == k
        assert slope(1.0) == 2


def test_two_devices():
    """The number of devices is fixed when JAX starts, so this needs a process of its own."""
    code = """
        import jax, numpy as np, chainrules as cr
        from jax.sharding import Mesh, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 2)
        x, second = np.arange(4.0), jax.devices()[1]
        assert cr.primitive(np.exp)(jax.device_put(x, second)).devices() == {second}
        for native in (False, True):
            f = cr.primitive(lambda w, x: w * x, native=native)
            cr.scalar_rule(f, lambda y, w, x: x, lambda y, w, x: w)
            split = jax.shard_map(f, mesh=Mesh(jax.devices(), "i"), in_specs=(P(), P("i")), out_specs=P("i"))
            dw, dx = jax.jit(jax.grad(lambda w, x: split(w, x).sum(), (0, 1)))(3.0, x)
            assert (dw, dx.tolist()) == (6, [3] * 4)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True, cwd=Path(cr.__file__).parents[1])


def test_native_code_has_no_callback():
    compiled = jax.jit(jax.hessian(lambda x: native_growth(x).sum()))
    assert "callback" not in compiled.lower(X).as_text()
    assert jax.grad(lambda x: native_growth(x).sum())(jnp.ones(2, jnp.bfloat16)).dtype == jnp.bfloat16


def test_dtypes_that_numpy_lacks():
    for x in (jnp.ones(3, jnp.bfloat16), jnp.ones(3, jnp.float8_e5m2), jax.random.key(0)):
        with pytest.raises(cr.DifferentiationError, match="which NumPy lacks"):
            growth(x)
