"""Reverse mode's fast paths give what its general way gives: values to the last bit, and gradients to rounding."""

import operator

import numpy as np
import pytest

import chainrules as cr
from chainrules.engine import elementwise, passes
from chainrules.engine.reverse import ReverseTrace
from chainrules.tracing.trace import Trace
from tests.engine import random_programs

UNARY = [
    *(np.exp, np.sqrt, np.tanh, np.square, np.abs, np.sin, operator.neg, operator.pos),
    lambda x: x**2,
    lambda x: x[::-1] if np.ndim(x) else x,
    lambda x: x - np.max(x, -1, keepdims=True) if np.ndim(x) else x,
    lambda x: x * np.sum(x, -1, keepdims=True) if np.ndim(x) else x,
    lambda x: np.where(x > 1, x, 0),
    lambda x: np.stack([x, x]).mean(axis=0),
    lambda x: x.T.T if np.ndim(x) else x,
    np.sum,
]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, np.maximum, np.logaddexp, np.hypot]


def operand(rng, full, dtype, zeros):
    shape = tuple(n if rng.random() < 0.7 else 1 for n in full)[rng.choice([0, 0, 1, 2, 3]) :]
    x = rng.uniform(0.5, 1.5, shape) * (rng.random(shape) > zeros)
    x = np.array(x, dtype, order=rng.choice(["C", "C", "F"]))
    return x if shape else [x, x[()], x.item()][rng.integers(3)]


def random_function(rng):
    full = [(3, 2, 4), (200, 5, 6)][rng.integers(2)]
    dtype, zeros = rng.choice(["f8", "f8", "f4"]), rng.choice([0, 0.3])
    xs = [operand(rng, full, dtype, zeros) for _ in range(3)]
    constants = [operand(rng, full, kind, zeros) for kind in (dtype, "f4", "i8", "?")]
    plan = rng.integers(0, 1000, (6, 4))

    def f(xs):
        known = list(xs)
        for kind, which, i, j in plan:
            a, b = known[~(i % 3)], (known + constants)[j % (len(known) + len(constants))]
            with np.errstate(all="ignore"):
                op = BINARY[which % len(BINARY)]
                op = np.divide if op is operator.truediv else op  # Python's numbers refuse to divide by zero
                known.append(UNARY[which % len(UNARY)](a) if kind % 5 < 2 else op(a, b) if kind % 2 else op(b, a))
        return np.sum(known[-1]) + 2 * np.mean(known[-2])

    return f, xs, 1e-3 if dtype == "f4" else 1e-9


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(10))
def test_random_expressions(seed, monkeypatch):
    monkeypatch.setattr(passes, "settle_pull", lambda *args: None)  # both ways must give the same convention too
    rng = np.random.default_rng(seed)
    for _ in range(30):
        f, xs, tolerance = random_function(rng)
        value, gradients = cr.value_and_grad(f)(xs)
        np.testing.assert_array_equal(value, f(xs))
        with monkeypatch.context() as patch:
            for name in ("unary", "binary", "compare", "read", "call"):
                patch.setattr(ReverseTrace, name, getattr(Trace, name))
            expected = cr.grad(f)(xs)
        for got, want in zip(gradients, expected):
            assert (type(got), got.dtype, got.shape) == (type(want), want.dtype, want.shape)
            scale = np.abs(np.nan_to_num(want, posinf=0, neginf=0)).max() + 1 + abs(np.nan_to_num(value))
            np.testing.assert_allclose(got, want, atol=tolerance * scale)


def test_a_function_that_returns_none_runs_once():
    def f(x):
        assert np.copyto(x, x[::-1]) is None
        return x[0]

    value, gradient = cr.value_and_grad(f)(np.arange(3.0))
    assert (value, gradient.tolist()) == (2, [0, 0, 1])


def test_the_steps_for_large_arrays_follow_views_and_writes(monkeypatch):
    """They reuse buffers, and the random programs' own arrays are too small to reach them."""
    monkeypatch.setattr(elementwise, "LARGE", 2)
    for seed in range(30):
        random_programs.check(seed, order=2 if seed % 10 == 0 else 1)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("f", [np.sum, np.mean, np.max, np.min])
def test_short_rows_are_reduced_to_the_last_bit(f, dtype):
    rng = np.random.default_rng(0)
    for width in range(1, 18):
        x = (rng.normal(size=(600, 2, width)) * 10.0 ** rng.integers(-4, 4, width)).astype(dtype)
        x[0], x[1, 0, 0], x[2, 0, -1] = -0.0, np.nan, np.inf
        for keepdims in (False, True):
            got, want = cr.rrule(f, x, -1, keepdims=keepdims)[0], f(x, -1, keepdims=keepdims)
            np.testing.assert_array_equal(got, want, strict=True)
            assert np.array_equal(np.signbit(got[0]), np.signbit(want[0]))


@pytest.mark.parametrize("size", [3, 5000])
def test_a_gradient_that_equals_a_value_is_a_copy(size):
    x, weights = np.zeros(size), np.arange(size) + 1.0
    _, pullback = cr.vjp(lambda x: np.sum(np.exp(x)), x)
    pullback(1.0)[0][:] = 7
    np.testing.assert_array_equal(pullback(1.0)[0], 1)
    for data in (weights, np.tile(weights, 20)):
        assert not np.shares_memory(cr.grad(lambda x, data=data: np.sum(x * data))(0 * data), data)


@pytest.mark.parametrize("spread", [1, 20])
@pytest.mark.parametrize("size", [10, 2000])
def test_the_slope_of_tanh_keeps_its_digits(size, spread):
    x = np.random.default_rng(0).normal(0, spread, (size, 2)).T
    np.testing.assert_allclose(cr.grad(lambda x: np.sum(np.tanh(x)))(x), 1 / np.cosh(x) ** 2, rtol=3e-14)


def test_a_sum_with_a_constant_can_be_written_to():
    def f(x):
        y = x + 1.0
        y[0] = 5 * x[1]
        return np.sum(x * y)

    np.testing.assert_array_equal(cr.grad(f)(np.array([2.0, 3.0])), [15, 17])


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_numpy_does_not_reuse_an_operand_that_a_partial_reads(dtype):
    """From 256 KiB on, NumPy's operators write their result into an operand that nothing else holds."""

    def f(x):
        x[0] = 0  # from here on, each use of x gets a copy, which only the engine holds
        return np.real((x**2)[1] + (x * x)[1])

    x = np.full(40_000, 3, dtype)
    assert cr.grad(f)(x)[1] == cr.jvp(f, (x,), (np.ones_like(x),))[1] == 12


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_ufunc_gets_its_constant_operand_unconverted(dtype):
    special = pytest.importorskip("scipy.special")
    pytest.importorskip("chainrules.scipy")
    x = np.linspace(0.1, 0.9, 30, dtype=dtype)
    for f, constant in [(special.eval_laguerre, np.arange(-1, 29)), (special.xlogy, x > 0.5)]:
        y, _ = cr.vjp(lambda x, f=f, constant=constant: f(constant, x), x)
        np.testing.assert_array_equal(y, f(constant, x), strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("size", [3, 5000])
def test_strong_zeros_hold_for_a_factor_that_float32_cannot_hold(size):
    x = np.ones(size, np.float32)
    assert not cr.grad(lambda x: (x / 1e-40)[0])(x)[1:].any()
    assert not cr.grad(lambda x: np.sqrt(x * 1e-50)[0])(x).any()


def test_looking_for_a_nan_raises_no_underflow():
    tiny = np.full(2, 1e-200)
    with np.errstate(all="raise"):
        np.testing.assert_array_equal(cr.strong_multiply(tiny, 1.0), tiny)
        np.testing.assert_array_equal(cr.jvp(lambda x: np.eye(2) @ x, (np.ones(2),), (tiny,))[1], tiny)
