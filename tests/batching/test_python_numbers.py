"""What `x.item()` gives acts as Python's number does, under `vmap` and `compile` as in a loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr

XS, YS = np.array([0.5, -1.0, 2.0, -0.3]), np.array([1.5, 0.7, -2.0, -0.1])
SINGLE = np.float32([0.1, 0.2])
PROGRAMS = {
    "sum": lambda a, b: (a > 0) + (b > 0),
    "sign": lambda a, b: (a > 0) - (a < 0),
    "product": lambda a, b: (a > 0) * (b > 0) + (a > 0) * (a < 3),
    "with True": lambda a, b: True + (a > 0),
    "negative": lambda a, b: -(a > 0) + +(b > 0) + (abs(a > 0) + abs(b > 0)),
    "inverse": lambda a, b: ~(a > 0),
    "bitwise": lambda a, b: ((a > 0) & (b > 0)) + ((a > 0) | (b > 0)) + ((a > 0) ^ True),
    "shift": lambda a, b: ((a > 0) << (b > 0)) * 100,
    "power": lambda a, b: (a > 0) ** (b > 0) * 100 * 3,
    "quotient": lambda a, b: ((a > 0) // True) * 100 * 3 + (b > 0) / 3,
    "computed": lambda a, b: (2 * a * b - 1 > 0) + (abs(-a) >= b),
    "compared": lambda a, b: ((a > 0) == (b > 0)) + ((a > 0) != False),  # noqa: E712
    "NumPy's function": lambda a, b: np.add(a > 0, b > 0),
    "NumPy's number": lambda a, b: (np.sin(a) > 0) + (b > 0),
    "narrow array": lambda a, b: SINGLE * a + ((a > 0) + (b > 0)) * SINGLE,
    "narrow choice": lambda a, b: np.where(a > 0, SINGLE, b),
}
MAPS = {
    "vmap": cr.vmap,
    "compile": lambda f: lambda xs, ys: np.array(list(map(cr.compile(f), xs, ys))),
    "compiled vmap": lambda f: cr.compile(cr.vmap(f)),
    "two maps": lambda f: lambda xs, ys: np.diagonal(cr.vmap(lambda x: cr.vmap(lambda y: f(x, y))(ys))(xs)).T,
}


@pytest.mark.filterwarnings("ignore:Bitwise inversion")
@pytest.mark.parametrize("over", MAPS.values(), ids=MAPS)
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_values_and_derivatives(program, over):
    def f(x, y):
        return program(x.item(), y.tolist())

    def loss(x, y):
        return np.sum(x * f(x, y))

    assert_allclose(over(f)(XS, YS), np.array(list(map(f, XS, YS))), 1e-6, strict=True)
    expected = list(map(cr.grad(loss), XS, YS))
    assert_allclose(over(cr.grad(loss))(XS, YS), expected, 1e-6)
    assert_allclose(cr.grad(lambda xs: np.sum(cr.vmap(loss)(xs, YS)))(XS), expected, 1e-6)


def test_the_function_runs_once():
    runs = []
    cr.vmap(lambda x, y: runs.append(None) or (x.item() > 0) + (y.item() > 0))(XS, YS)
    assert len(runs) == 1
