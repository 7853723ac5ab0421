import gc
import subprocess
import sys
import textwrap
import tracemalloc
import types
import weakref
import zlib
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

        total = cr.primitive(lambda x: jax.lax.psum(x, "i"), native=True)
        cr.rrule.register(total)(lambda f, x: (f(x), lambda dy: (cr.NoTangent(), 7 * dy + 0 * x)))
        summed = jax.shard_map(total, mesh=Mesh(jax.devices(), "i"), in_specs=P("i"), out_specs=P())
        y, dx = jax.jit(jax.value_and_grad(lambda x: summed(x).sum()))(x)
        assert (y, dx.tolist()) == (6, [7] * 4)

        with jax.set_mesh(jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Explicit,))):
            x = jax.device_put(x, P("i"))
            for g in (lambda x: f(x, x), jax.grad(lambda x: f(x, x).sum())):
                assert jax.jit(g)(x).sharding.spec == g(x).sharding.spec == P("i")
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


@eager_and_compiled
def test_a_linear_rule_is_known_to_be_linear(wrap):
    sums = cr.primitive(lambda v, gain: gain * np.cumsum(v))
    cr.linear_rule(sums, lambda dy, v, gain: np.conj(gain) * np.cumsum(dy[::-1])[::-1])
    z, gain = jnp.asarray(X + 1j * V), jnp.asarray(2 + 1j)
    found, expected = (
        wrap(jax.linear_transpose(jax.vmap(lambda v, g=g: g(v, gain)), z[None]))(z[None])
        for g in (sums, lambda v, gain: gain * jnp.cumsum(v))
    )
    assert_allclose(found, expected)
    with pytest.raises(cr.DifferentiationError, match="not known to be linear"):
        jax.linear_transpose(lambda gain: sums(z, gain), gain)(z)


def test_gmres_and_its_gradient():
    sums = cr.primitive(np.cumsum)
    cr.linear_rule(sums, lambda dy, v: np.cumsum(dy[::-1])[::-1])
    y, dx = jax.value_and_grad(lambda b: jax.scipy.sparse.linalg.gmres(sums, b)[0][1])(jnp.asarray(X))
    assert_allclose([y, *dx], [X[1] - X[0], -1, 1, 0], atol=1e-8)


@eager_and_compiled
def test_a_random_body_under_a_checkpoint(wrap):
    random = np.random.default_rng(0)
    noisy = cr.primitive(lambda x: random.uniform(1, 2) * x, out=lambda x: x)
    with pytest.raises(Exception, match="by a checkpoint"):
        jax.block_until_ready(wrap(jax.value_and_grad(jax.checkpoint(noisy)))(1.0))


@pytest.mark.parametrize("held", [lambda: np.empty(1 << 17), lambda: zlib.compressobj()], ids=["array", "opaque"])
def test_pullbacks_that_are_never_called_do_not_pile_up(held, monkeypatch):
    monkeypatch.setattr(residuals, "WAITING_LIMIT", 5 << 20)
    f, pullbacks = cr.primitive(lambda x: x * x), weakref.WeakSet()

    @cr.rrule.register(f)
    def heavy_rrule(f, x):
        def heavy_pullback(dy, factor=held()):  # noqa: B008
            return NoTangent(), 2 * x * dy

        pullbacks.add(heavy_pullback)
        return f(x), heavy_pullback

    compiled = jax.jit(f)
    for step in range(20):
        y, pullback = jax.vjp(compiled, float(step))
        y.block_until_ready()
    assert 1 < len(pullbacks) <= 6
    assert pullback(1.0) == (38,)


def test_compiled_native_code_follows_a_new_rule():
    f = cr.primitive(lambda x: 2 * x, native=True)
    slope = jax.jit(jax.grad(f))
    assert slope(1.0) == 2
    cr.scalar_rule(f, lambda y, x: 7.0)
    assert slope(1.0) == 7


def test_native_code_keeps_weak_types_effects_and_named_axes():
    log = []
    f = cr.primitive(lambda x, s: jax.debug.callback(log.append, s, ordered=True) or x * s, native=True)
    cr.scalar_rule(f, lambda y, x, s: s, lambda y, x, s: x)
    assert jax.jit(f)(jnp.ones(2, jnp.bfloat16), 2.0).dtype == jnp.bfloat16
    jax.jit(lambda s: (f(s, s), None)[1])(3.0)
    jax.effects_barrier()
    assert log == [2, 3]
    assert jax.jit(jax.grad(f))(1.0, 5.0) == 5

    total = cr.primitive(lambda x: jax.lax.psum(x, "rows"), native=True)
    cr.rrule.register(total)(lambda f, x: (f(x), lambda dy: (NoTangent(), 7 * f(dy))))
    y, dx = jax.jit(jax.vmap(jax.value_and_grad(total), axis_name="rows"))(X)
    assert_allclose([y, dx], [[X.sum()] * 3, [21] * 3])
