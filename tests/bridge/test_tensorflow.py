import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import NoTangent
from tests.bridge.engines import among, engine_named
from tests.bridge.functions import CURVE, SLOPE, V, X, counted, growth

tf = pytest.importorskip("tensorflow")
both_modes = among("tensorflow", "tf.function")


def total(x, gain=2.0):
    return tf.reduce_sum(growth(x, gain))


@both_modes
def test_a_tensor_that_is_not_watched_forces_no_thunk(engine):
    solver, log = counted()
    assert_allclose(engine.grad(lambda x: tf.reduce_sum(solver(x, tf.constant(2.0, x.dtype))), X)[0], SLOPE)
    assert log == ["body", "x"]


@both_modes
def test_with_no_tape_no_rule_runs(engine):
    f = cr.primitive(lambda x: 2 * x)
    cr.rrule.register(f)(lambda f, x: pytest.fail("the rule ran"))
    assert_allclose(engine.value(f, X), 2 * X)


@both_modes
def test_third_order_and_forward_over_reverse(engine):
    def slope(f):
        return lambda x: engine.gradients(lambda x: tf.reduce_sum(f(x)), x)[0]

    assert_allclose(engine.value(slope(slope(slope(growth))), X), SLOPE)
    assert_allclose(engine.jvp(slope(growth), [X], [V]), SLOPE * V)


def test_a_compiled_function_inside_a_tape_or_an_accumulator():
    eager, compiled = (
        engine_named("tensorflow"),
        tf.function(total, input_signature=[tf.TensorSpec([None], tf.float64)]),
    )
    assert_allclose(eager.grad(compiled, X)[0], SLOPE)
    assert_allclose(eager.grad(compiled, X[:2])[0], SLOPE[:2])
    assert_allclose(eager.jvp(compiled, [X], [V]), SLOPE @ V)
    assert_allclose(eager.hessian(compiled, X), CURVE)


def test_jacobian_gather_and_loops():
    x = tf.Variable(X)
    with tf.GradientTape(persistent=True) as tape:
        y = growth(x)
        picked = tf.gather(y, [0, 0, 2])
    assert_allclose(tape.jacobian(y, x), CURVE)
    assert_allclose(tape.gradient(picked, x), SLOPE * [2, 0, 1])

    def looped(x):
        return tf.while_loop(lambda i, s: i < 2, lambda i, s: (i + 1, s + total(x)), (0, 0 * x[0]))[1]

    assert_allclose(engine_named("tf.function").grad(looped, X)[0], 2 * SLOPE)


def test_a_variable_of_keras():
    weights = pytest.importorskip("keras").Variable(X, dtype="float64")
    with tf.GradientTape() as tape:
        y = total(weights)
    assert_allclose(tape.gradient(y, weights), SLOPE)


@both_modes
def test_a_variable_that_the_body_reads_is_an_error(engine):
    holder = type("Layer", (), {"weight": tf.Variable(2.0)})
    with pytest.raises(Exception, match="hidden in a global"):
        engine.value(cr.primitive(lambda x: np.asarray(holder.weight) * x, out=lambda x: x), X)


def test_a_watched_tensor_in_the_closure_is_an_error():
    with pytest.raises(cr.TracerError, match="hidden in a global"):
        engine_named("tensorflow").grad(lambda x: cr.primitive(lambda v: np.dot(x, v))(x), X)


def test_xla_takes_only_native_code():
    f = cr.primitive(lambda x: x * x, native=True)
    cr.rrule.register(f)(lambda f, x: (f(x), lambda dy: (NoTangent(), 7 * dy * x)))
    gradients = engine_named("tensorflow").gradients
    assert_allclose(tf.function(lambda x: gradients(f, x)[0], jit_compile=True)(tf.constant(X)), 7 * X)
    with pytest.raises(tf.errors.InvalidArgumentError, match="which_XLA_cannot_compile"):
        tf.function(total, jit_compile=True)(tf.constant(X))


def test_tensors_that_are_refused():
    with pytest.raises(cr.DifferentiationError, match="which NumPy lacks"):
        growth(tf.ones(2, tf.bfloat16))
    with pytest.raises(Exception, match="unknown rank"):
        tf.function(total).get_concrete_function(tf.TensorSpec(None))
    with pytest.raises(cr.DifferentiationError, match="dense"):
        growth(tf.sparse.from_dense(X))


@both_modes
def test_forward_over_reverse_for_a_native_frule(engine):
    f = cr.primitive(lambda x: x * x, native=True)
    cr.frule.register(f)(lambda t, f, x: (f(x), t[1] * x**3))
    assert_allclose(engine.jvp(lambda x: engine.gradients(f, x)[0], [X], [V]), 3 * X**2 * V)


@pytest.mark.parametrize("native", [False, True])
def test_vectorized_map(native):
    f, engine, rows = cr.primitive(lambda x: x * x, native=native), engine_named("tensorflow"), np.stack([X, V])
    cr.scalar_rule(f, lambda y, x: 7 * x)
    assert_allclose(engine.value(lambda r: tf.vectorized_map(lambda x: engine.gradients(f, x)[0], r), rows), 7 * rows)
    with pytest.raises(LookupError, match="drops the rule"):
        engine.grad(lambda rows: tf.vectorized_map(f, rows), rows)


@among("tensorflow")
def test_a_random_body_in_a_graph_that_was_built_before_its_checkpoint(engine):
    random = np.random.default_rng(0)
    noisy = cr.primitive(lambda x: random.uniform(1, 2) * x.sum(), out=((), float))
    graph = tf.function(lambda x: noisy(x))
    engine.grad(graph, X)
    with pytest.raises(Exception, match="by a checkpoint"):
        engine.grad(tf.recompute_grad(graph), X)
