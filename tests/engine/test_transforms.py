"""The engine's public functions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from chainrules import NoTangent, Tangent
from chainrules.core.values.spelling import METHODS

X = np.array([0.5, -1.0, 2.0])


class Unit(NamedTuple):
    w: np.ndarray
    b: object
    n: int


@dataclass
class Model:
    w: np.ndarray
    b: float


def test_gradients_mirror_their_argument():
    g = cr.grad(lambda p: np.sum(p["u"].w[: p["u"].n]) * p["m"].b)(
        {"u": Unit(X, None, 2), "m": Model(X, 3.0), "s": "s"}
    )
    assert (type(g["u"]), g["u"].b, g["u"].n, g["s"], type(g["m"])) == (Unit, None, NoTangent(), NoTangent(), Tangent)
    assert_array_equal([g["u"].w, g["m"].w], [[3, 3, 0], [0, 0, 0]])
    assert g["m"].b == -0.5


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (2, float),
        (2.0, float),
        (np.float32(2), np.float32),
        (np.array([2]), float),
        (np.array(2, np.float16), np.float16),
    ],
)
def test_a_gradient_has_its_arguments_dtype_and_kind(x, dtype):
    g = cr.grad(lambda x: np.sum(x * x * np.float64(1)))(x)
    assert (g, g.dtype, isinstance(g, np.ndarray)) == (4, dtype, isinstance(x, np.ndarray))


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize(
    "f", [lambda a, b, c: np.sum(a + b), lambda a, b, c: np.sum((a + b) * c), lambda a, b, c: a @ c]
)
def test_gradients_are_writable_and_share_no_memory(f, size):
    args = [np.ones(size) for _ in range(3)]
    first, second = cr.grad(f, (0, 1))(*args)
    assert first.flags.writeable and second.flags.writeable
    assert not any(np.shares_memory(first, other) for other in (second, *args))


def test_a_pullback_can_be_called_again_whatever_the_caller_does():
    x, dy = X.copy(), np.ones(3)
    y, pullback = cr.vjp(lambda x: np.exp(x * x), x)
    x[:], y[:] = 7, 7
    pullback(dy)[0][:] = 7
    assert_allclose(pullback(dy)[0], 2 * X * np.exp(X * X))
    assert_array_equal(dy, 1)
    with pytest.raises(ValueError, match="shape"):
        pullback(np.ones(2))


def test_aux_and_argnums():
    def f(a, label, b, *, scale):
        return scale * a * b, {"label": label, "a": 2 * a}

    (value, aux), (db, da) = cr.value_and_grad(f, (-1, 0), has_aux=True)(2.0, "x", 3.0, scale=10)
    assert (value, aux, da, db) == (60, {"label": "x", "a": 4}, 30, 20)
    for argnums in (3, (0, 0)):
        with pytest.raises(TypeError, match="argnums"):
            cr.grad(f, argnums)(1.0, "x", 1.0)


@pytest.mark.parametrize("modes", [(a, b, c) for a in "fr" for b in "fr" for c in "fr"])
def test_any_mix_of_modes_nests(modes):
    def f(x):
        return np.sum(np.sin(x * X)[1:] * x)

    for mode in modes:
        f = cr.grad(f) if mode == "r" else (lambda g: lambda x: cr.jvp(g, (x,), (1.0,))[1])(f)
    c = X[1:]
    assert f(0.3) == pytest.approx(np.sum(-3 * c**2 * np.sin(0.3 * c) - 0.3 * c**3 * np.cos(0.3 * c)))


def test_nested_derivatives_keep_their_perturbations_apart():
    assert cr.grad(lambda x: x * cr.grad(lambda y: x + y)(x))(2.0) == 1
    assert cr.grad(lambda x: cr.grad(lambda y: x)(1.0) + cr.value_and_grad(lambda y: x * x)(1.0)[0])(2.0) == 4


@pytest.mark.parametrize("outputs", [1, 3, 20])
def test_jacobian_in_either_direction(outputs):
    A = np.arange(3.0 * outputs).reshape(outputs, 3)
    assert_allclose(cr.jacobian(lambda x: (A @ x**2)[:, None])(X), (2 * A * X)[:, None])
    assert_allclose(cr.jacobian(lambda x: 1j * (A @ x))(X), 1j * A)
    assert_allclose(cr.jacobian(lambda z: A @ np.abs(z) ** 2)(X * 1j), 2j * A * X)


def test_jacobian_and_hessian_of_structs():
    h = cr.hessian(lambda m: m.b * np.sum(m.w**2))(Model(X, 3.0))
    assert_allclose(h.w.w, 6 * np.eye(3))
    assert_allclose([h.w.b, h.b.w], [2 * X, 2 * X])
    assert h.b.b == 0
    assert cr.jacobian(lambda x: x[:0])(X).shape == (0, 3)
    product = cr.hvp(lambda m: m.b * np.sum(m.w**2), Model(X, 3.0), Tangent(Model, b=1.0))
    assert_allclose(product.w, 2 * X)


def test_flatten_round_trips_and_matches_gradients():
    x = {"m": Model(X.astype(np.float32), 2.0), "z": 1 + 2j, "n": 3}
    with pytest.warns(RuntimeWarning, match="leaves out x.n"):
        vector, unflatten = cr.flatten(x)
    back = unflatten(vector)
    assert (back["m"].w.dtype, back["z"], back["n"], vector.shape) == (np.float32, 1 + 2j, 3, (6,))

    def f(x):
        return np.sum(x["m"].w) * x["m"].b + abs(x["z"]) ** 2

    assert_allclose(cr.flatten(cr.grad(f)(x))[0], cr.grad(lambda v: f(unflatten(v)))(vector))
    with pytest.raises(ValueError, match=r"\(6,\)"):
        unflatten(np.ones(5))


def test_checkpoint_runs_again_with_the_variables_that_it_first_saw():
    runs = []

    def f(x, wrap):
        y = x
        for k in (1.0, 2.0):
            y = wrap(lambda y: runs.append(1) or np.sin(k * y * x))(y)  # noqa: B023
        return np.sum(y)

    assert_allclose(cr.grad(f)(X, cr.checkpoint), cr.grad(f)(X, lambda g: g))
    assert len(runs) == 6
    assert_allclose(cr.hessian(f)(X, cr.checkpoint), cr.hessian(f)(X, lambda g: g))


def test_checkpoint_refuses_a_function_that_changes():
    factors = iter([1, 2])
    with pytest.raises(cr.DifferentiationError, match="another result"):
        cr.grad(cr.checkpoint(lambda x: x * next(factors)))(1.0)


def test_is_differentiating_ends_with_the_function():
    def f(x):
        assert cr.is_differentiating()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cr.grad(f)(1.0)
    assert not cr.is_differentiating()


@pytest.mark.parametrize("size", [3, 5000])
def test_strong_zeros(size):
    x = np.resize([0.0, 4.0, -1.0], size)
    with np.errstate(invalid="ignore"):
        assert_array_equal(cr.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), x)))(x), np.resize([1, 0.25, 1], size))
        assert cr.grad(lambda k: np.sum(np.where(x > 0, k * np.log(x + 1e-300), 0)))(1.0) > 0
    assert cr.grad(lambda x: x**0.5)(0.0) == np.inf


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_large_arrays_agree_with_the_general_way(dtype):
    rng = np.random.default_rng(0)
    args = [rng.uniform(1, 2, shape).astype(dtype) for shape in [(80, 70), (70,), (80, 1), ()]]

    def f(a, row, column, s):
        b = 3.0 * (a - row) ** 2 - a / column
        gaps = a[:, None, :5] - a[None, :, 5:10]
        b = b - 0.5 * np.sum(np.sin(np.sum(gaps * gaps, axis=2))) / gaps.size
        return (
            np.sum(2 * np.sum(-np.exp(-b * s) + b + b, axis=1)) + np.sum(1.0 - a * a) + np.mean(np.abs(b) * (a > 1.5))
        )

    quick = cr.grad(f, range(4))(*args)
    with cr.debug():
        general = cr.grad(f, range(4))(*args)
    for got, want in zip(quick, general):
        assert got.dtype == dtype
        assert_allclose(got, want, rtol=0, atol=300 * np.finfo(dtype).eps * np.max(np.abs(want)))


def test_every_method_of_an_array_is_one_of_a_traced_array():
    def f(a):
        assert all(callable(getattr(a, name)) for name in METHODS)
        return a.trace()

    assert_array_equal(cr.grad(f)(np.ones((2, 2))), np.eye(2))
