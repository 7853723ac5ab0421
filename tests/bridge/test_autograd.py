import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.bridge.functions import SLOPE, V, X, growth

autograd = pytest.importorskip("autograd")


@pytest.mark.parametrize("order", ["ff", "fr", "rf", "rfr"])
def test_every_mix_of_modes(order):
    f = cr.primitive(lambda x: (growth([x])[0], x > 0, x**2))

    def derivative(x):
        return f(x)[0]

    for mode in order:
        derivative = (autograd.deriv if mode == "f" else autograd.grad)(derivative)
    assert_allclose(derivative(0.3), SLOPE[0])


def test_containers():
    f = cr.primitive(lambda p: {"y": [p["pair"][0] @ p["pair"][1] * p["scale"][0]], "type": type(p["scale"]).__name__})

    def total(p):
        result = f(p)
        assert result["type"] == "list"
        return result["y"][0]

    p = {"pair": (X, V), "scale": [2.0]}
    dp = autograd.grad(total)(p)
    assert_allclose(dp["pair"], [2 * V, 2 * X])
    assert_allclose(dp["scale"], [X @ V])
    assert_allclose(autograd.make_jvp(total)(p)(p)[1], 6 * X @ V)


def test_a_result_with_no_floats():
    place = cr.primitive(np.argmax)
    assert_allclose(autograd.grad(lambda x: x[place(x)])(X), [0, 0, 1])
    assert_allclose(autograd.make_jvp(lambda x: x[place(x)])(X)(V)[1], V[2])


def test_a_python_float_stays_weak():
    scale = cr.primitive(np.multiply)
    assert autograd.make_vjp(lambda x: scale(x, 2.0))(X.astype(np.float32))[1].dtype == np.float32


def test_an_argument_that_is_written_to_before_the_backward_pass():
    small, large = np.ones(3), np.ones(40_000)
    pullbacks = [autograd.make_vjp(cr.primitive(np.square))(x)[0] for x in (small, large)]
    small[1] = large[1] = 2
    assert_allclose(pullbacks[0](np.ones(3)), 2)
    assert_allclose(pullbacks[1](np.ones(40_000)), 2)
