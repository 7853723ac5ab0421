import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import NoTangent
from tests.bridge.functions import CURVE, SLOPE, V, X, counted, growth, loss

pytensor = pytest.importorskip("pytensor")
pt = pytest.importorskip("pytensor.tensor")
pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


def quickly(inputs, outputs):
    return pytensor.function(inputs, outputs, mode="FAST_COMPILE")


@pytest.mark.parametrize("mode", [None, "JAX"])
def test_back_ends(mode):
    if mode:
        pytest.importorskip("jax")
    solver, log = counted()
    x, gain = pt.vector("x"), pt.scalar("gain")
    cost = solver(x, gain).sum()
    value, slope = pytensor.function([x, gain], [cost, pytensor.grad(cost, x)], mode=mode)(X, 2.0)
    assert_allclose([value, *slope], [SLOPE.sum(), *SLOPE])
    assert log == ["body", "x"]


def test_work_in_place_spares_what_a_pullback_reads():
    exp = cr.primitive(np.exp)
    cr.rrule.register(exp)(lambda f, x: (y := f(x), lambda dy: (NoTangent(), dy * y)))
    x, at = pt.vector("x"), np.linspace(0, 1, 40_000)
    mode = pytensor.compile.Mode("py", "fast_run").excluding("fusion")
    compiled = pytensor.function([x], pytensor.grad(pt.sin(exp(x)).sum(), x), mode=mode)
    for _ in range(3):
        assert_allclose(compiled(at), np.cos(np.exp(at)) * np.exp(at))


def test_hessian_and_pickling():
    x = pt.vector("x")
    compiled = quickly([x], pytensor.gradient.hessian(loss(x), x))
    assert_allclose(pickle.loads(pickle.dumps(compiled))(X), CURVE)


def test_the_ops_own_pushforward():
    x, v = pt.vector("x"), pt.vector("v")
    assert_allclose(
        quickly([x, v], pytensor.gradient.pushforward(growth(x), x, v, use_op_pushforward=True))(X, V), SLOPE * V
    )


def test_vectorised_graphs_and_scan():
    x, rows = pt.vector("x"), pt.matrix("rows")
    mapped = pytensor.graph.vectorize_graph(growth(x), {x: rows})
    scanned = pytensor.scan(growth, [rows], return_updates=False)
    found = quickly([rows], [pytensor.grad(y.sum(), rows) for y in (mapped, scanned)])(np.stack([X, X]))
    assert_allclose(found, [[SLOPE] * 2] * 2)


def test_unknown_lengths():
    data = np.arange(35.0).reshape(7, 5)
    f = cr.primitive(lambda w, data, offset: (data @ w + offset).sum(keepdims=True))
    w, offset = pt.vector("w"), pt.vector("offset")
    y = f(w, data, offset)
    assert y.type.shape == (1,)
    assert_allclose(quickly([w, offset], pytensor.grad(y[0], w))(np.ones(5), np.ones(7)), data.sum(0))


def test_a_length_that_is_one_only_for_short_inputs():
    x = pt.vector("x")
    assert_allclose(quickly([x], cr.primitive(np.diff)(x, 2))(np.arange(5.0) ** 2), [2, 2, 2])


def test_constants_and_shared_variables():
    x, gain = pt.vector("x"), pytensor.shared(1.0)
    compiled = quickly([x], pytensor.grad((growth(x, gain) + growth(pt.constant(X)) * x).sum(), x))
    gain.set_value(2.0)
    assert_allclose(compiled(X), 2 * SLOPE)


def test_complex_numbers_have_values_and_no_derivative():
    x = pt.vector("x")
    y = cr.primitive(np.fft.fft)(x)
    assert_allclose(quickly([x], y)(X), np.fft.fft(X))
    with pytest.raises(cr.DifferentiationError, match="complex"):
        pytensor.grad(cr.primitive(np.abs)(y).sum(), x)


def test_a_variable_that_is_no_dense_tensor():
    sparse = pytest.importorskip("pytensor.sparse")
    with pytest.raises(cr.DifferentiationError, match="dense tensor"):
        growth(sparse.csr_matrix("x"))


@cr.primitive
def unruled(x):
    return np.sum(x**2)


def sevenfold_rrule(f, x):
    return f(x), lambda dy: (NoTangent(), 7 * dy * x)


def test_a_pickle_carries_the_rules_of_a_scope():
    x = pt.vector("x")
    with cr.rule_scope():
        cr.rrule.register(unruled)(sevenfold_rrule)
        cost = unruled(x)
    x, cost = pickle.loads(pickle.dumps((x, cost)))
    assert_allclose(quickly([x], pytensor.grad(cost, x))(X), 7 * X)
    assert cr.rrule.which(unruled, X) is None


def test_a_pickle_keeps_the_variables_that_a_body_saw_at_the_call():
    cloudpickle = pytest.importorskip("cloudpickle")
    x = y = pt.vector("x")
    for k in (2.0, 3.0):
        y = cr.primitive(lambda x: k * x, out=lambda x: x)(y)  # noqa: B023
    x, y = pickle.loads(cloudpickle.dumps((x, y)))
    assert_allclose(quickly([x], y)(X), 6 * X)


def test_a_pickle_refuses_a_process_that_lacks_its_rule(monkeypatch):
    pickled = pickle.dumps(loss(pt.vector("x")))
    monkeypatch.setattr(cr.core.dispatch.registry.GLOBAL.layers[0], "rules", {})
    with pytest.raises(cr.RuleError, match="has none here"):
        pickle.loads(pickled)


def test_debug_mode():
    x = pt.vector("x")
    assert_allclose(pytensor.function([x], pytensor.grad(loss(x), x), mode="DebugMode")(X), SLOPE)
