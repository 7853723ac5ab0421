"""What the transforms return pickles, and a function may hold anything that it doesn't use."""

import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr

X = np.array([1.0, 2.0, 3.0])


@cr.grad
def slope(x):
    return np.sum(x**3)


@cr.vmap
@cr.grad
@cr.checkpoint
def slopes(x):
    return x**3


@cr.compile
@cr.jacobian
@cr.primitive
def compiled(x):
    return np.sum(x**3)


@pytest.mark.parametrize("f", [slope, slopes, compiled, cr.compile(slope)])
def test_a_decorated_function_pickles(f):
    for _ in range(2):
        assert_allclose(pickle.loads(pickle.dumps(f))(X), 3 * X**2)
    with pytest.raises(cr.DifferentiationError, match="and slope returned"):
        slope(X + 1j)


def test_unflatten_pickles():
    sparse = pytest.importorskip("chainrules.scipy.sparse")
    vector, unflatten = cr.flatten({"w": X, "z": 1j, "name": "net", "A": sparse.csr_array(np.eye(2))})
    found = pickle.loads(pickle.dumps(unflatten))(2 * vector)
    assert (found["w"].tolist(), found["z"], found["name"], found["A"].trace()) == ([2, 4, 6], 2j, "net", 4)


DEAD = None


@pytest.mark.parametrize("wrap", [lambda f: f, cr.checkpoint, cr.adapt])
def test_a_dead_weak_proxy(wrap, monkeypatch):
    held = weakref.proxy(set())
    monkeypatch.setitem(globals(), "DEAD", held)
    f = wrap(lambda x: 2 * x if x.size else (DEAD, held))
    assert_allclose(cr.grad(lambda x: np.sum(f(x)))(X), 2)


W = np.zeros(3)


class Model:
    w = None

    def loss(self, a):
        return np.sum(a) * (2 if a is self.w else 1)


def test_an_argument_of_zeros_that_is_also_a_global_or_an_attribute():
    model = Model()
    model.w = W
    for f in (lambda a: np.sum(a) * (2 if a is W else 1), model.loss):
        with pytest.raises(cr.TracerError, match="under another name"):
            cr.grad(f)(W)
        assert_allclose(cr.grad(f)(W.copy()), 1)


def test_adapt_is_not_advised_where_it_is_in_use():
    pytest.importorskip("scipy", "1.17", reason="an older one raises its own TypeError")
    interpolate = pytest.importorskip("scipy.interpolate")
    with pytest.raises(cr.TracerError, match=r"adapt is in use, but .* @chainrules.primitive"):
        cr.grad(cr.adapt(lambda y: interpolate.Akima1DInterpolator(X, y)(1.5)))(X**2)
