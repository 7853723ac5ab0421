import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.bridge.engines import engine_named
from tests.bridge.functions import SLOPE, V, X, counted, growth, loss

mx = pytest.importorskip("mlx.core")
engine = engine_named("mlx")
ROWS = np.stack([X, V])


def slope(f):
    return mx.grad(lambda x: f(x).sum())


def test_third_order_and_mixed_modes():
    assert_allclose(engine.value(slope(slope(slope(growth))), X), SLOPE)
    assert_allclose(engine.jvp(slope(growth), [X], [V]), SLOPE * V)
    assert_allclose(engine.grad(lambda x: mx.jvp(loss, [x], engine.inputs([V]))[1][0], X)[0], SLOPE * V)


def test_the_inputs_of_an_outer_transformation_after_an_inner_one():
    def total(f, x):
        w = mx.sin(x)
        inner = mx.grad(lambda t: (t * t * w).sum())(x) + mx.jvp(lambda t: t * w, [x], [x])[1][0]
        return (f(2 * w, w[0]) + f(inner, w[1]) + mx.vmap(f, (0, None))(mx.stack([x, x]), w[2])).sum()

    found, expected = (engine.grad(lambda x, f=f: total(f, x), X)[0] for f in (growth, lambda x, k: k * mx.exp(x)))
    assert_allclose(found, expected, rtol=1e-5)


def test_vmap():
    expected = 2 * np.exp(ROWS)
    assert_allclose(engine.value(mx.vmap(growth, 1, 1), ROWS.T), expected.T)
    assert_allclose(engine.value(mx.vmap(mx.vmap(growth)), ROWS[None]), expected[None])
    assert_allclose(engine.value(mx.vmap(slope(growth)), ROWS), expected)
    drows, dgain = engine.grad(lambda rows, gain: mx.vmap(growth, (0, None))(rows, gain).sum(), ROWS, 2.0)
    assert_allclose(drows, expected)
    assert_allclose(dgain, expected.sum() / 2)
    assert_allclose(engine.jvp(mx.vmap(growth), [ROWS], [ROWS]), expected * ROWS)
    assert_allclose(engine.value(mx.vmap(lambda v: mx.jvp(growth, engine.inputs([X]), [v])[1][0]), ROWS), SLOPE * ROWS)


def test_a_constant_array_forces_no_thunk():
    solver, log = counted()
    assert_allclose(engine.grad(lambda x: solver(x, mx.array(2.0)).sum(), X)[0], SLOPE)
    assert log == ["body", "x"]


def test_compile_takes_only_native_code():
    f = cr.primitive(lambda x: x * x, native=True)
    cr.scalar_rule(f, lambda y, x: 7 * x)
    x = mx.array([1.0, 2.0])
    assert mx.compile(slope(f))(x).tolist() == [7, 14]
    assert mx.vmap(slope(f))(x).tolist() == [7, 14]
    for refused in (growth, loss, mx.grad(loss)):
        with pytest.raises((ValueError, RuntimeError), match="compile"):
            mx.eval(mx.compile(refused)(x))


def test_arrays_that_are_refused():
    with pytest.raises(cr.DifferentiationError, match="which NumPy lacks"):
        growth(mx.ones(2, mx.bfloat16))
    with pytest.raises(cr.TracerError, match="hidden in a global"):
        engine.grad(lambda x: cr.primitive(lambda v: np.dot(x, v))(x), X)


def test_a_constant_that_the_body_captures_under_a_checkpoint():
    gain = mx.array(2.0)
    amplify = cr.primitive(lambda x: x * np.asarray(gain))
    assert mx.grad(mx.checkpoint(amplify))(mx.array(1.0)).item() == 2
