"""A derivative in a narrow or a wide float is as accurate as NumPy's value."""

import numpy as np
import pytest

import chainrules as cr

# Each is a function of two numbers and an array of ones with two columns. Its pullback sums over the rows.
SUMS = {
    "mean": lambda w, ones: np.mean(w[0] * ones),
    "mean where": lambda w, ones: np.mean(w[0] * ones, where=ones > 0),
    "max": lambda w, ones: np.max(w[1] * ones),
    "lookup": lambda w, ones: np.mean(w[np.arange(len(ones)) % 2]),
    "rows": lambda w, ones: np.mean(np.stack([w, w])[np.arange(len(ones)) % 2]),
    "large table": lambda w, ones: np.mean(np.pad(w, (0, 9 * len(ones)))[np.arange(len(ones)) % 2]),
    "take": lambda w, ones: np.mean(np.take(w, np.arange(len(ones)) % 2)),
    "tile": lambda w, ones: np.mean(np.tile(w, (len(ones), 1))),
    "repeat": lambda w, ones: np.mean(np.repeat(w[None], len(ones), 0)),
    "resize": lambda w, ones: np.mean(np.resize(w, ones.shape)),
    "cumsum": lambda w, ones: np.mean(np.cumsum(np.concatenate([w, 0 * ones[:, 0]]))),
    "cumprod": lambda w, ones: np.mean(np.cumprod(np.concatenate([w, ones[:, 0]]))),
    "matvec": lambda w, ones: np.mean(ones @ w),
    "matmul": lambda w, ones: np.mean(ones @ np.stack([w, w])),
    "einsum": lambda w, ones: np.mean(np.einsum("ij,j->i", ones, w)),
    "convolve": lambda w, ones: np.mean(np.convolve(ones[:, 0], w, "valid")),
    "sort": lambda w, ones: np.mean(np.sort(w[0] * ones[:, 0])),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize(("dtype", "rows", "rtol"), [(np.float16, 35_000, 5e-3), (np.float32, 200_000, 1e-4)])
def test_long_sums(name, dtype, rows, rtol):
    w, ones = np.array([0.25, 0.5]), np.ones((rows, 2))
    found = cr.grad(SUMS[name])(w.astype(dtype), ones.astype(dtype))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, cr.grad(SUMS[name])(w, ones), rtol=rtol)


@pytest.mark.parametrize("f", [np.var, np.std])
def test_a_count_that_a_half_cannot_hold(f):
    x = np.resize([-0.5, 0.5], 70_000)
    y, found = cr.value_and_grad(lambda x: 100 * f(x))(x.astype(np.float16))
    assert y == 100 * f(x.astype(np.float16))
    np.testing.assert_allclose(found, 100 * cr.grad(f)(x), rtol=5e-3)


def test_add_at_keeps_numpys_value():
    def f(x):
        total = np.zeros_like(x, shape=2)
        np.add.at(total, np.zeros(len(x), int), x)
        return total[0]

    x = np.ones(3000, np.float16)
    assert cr.value_and_grad(f)(x)[0] == f(x)


X = np.array([1, 2, 4], np.longdouble) / 7
TWO, TEN, PI = np.longdouble(2), np.longdouble(10), np.arccos(np.longdouble(-1))
LONG = {
    "var": (np.var, 2 * (X - X.mean()) / 3),
    "std": (np.std, (X - X.mean()) / (3 * X.std())),
    "mean": (np.mean, np.ones_like(X) / 3),
    "exp2": (np.exp2, np.log(TWO) * 2**X),
    "log2": (np.log2, 1 / (X * np.log(TWO))),
    "log10": (np.log10, 1 / (X * np.log(TEN))),
    "logaddexp2": (lambda x: np.logaddexp2(x, -90), 1 / (1 + 2 ** (-90 - X))),
    "logaddexp2, smaller": (lambda x: np.logaddexp2(x, 3), 1 / (1 + 2 ** (3 - X))),
    "deg2rad": (np.deg2rad, PI / 180),
    "rad2deg": (np.rad2deg, 180 / PI),
    "base": (lambda x: x**0.1, 0.1 * X**0.1 / X),
    "exponent": (lambda x: 10**x, np.log(TEN) * 10**X),
    "ifft": (lambda x: np.fft.ifft(x)[0].real, np.ones_like(X) / 3),
    "irfft": (lambda x: np.fft.irfft(x, 5)[0], np.array([1, 2, 2], np.longdouble) / 5),
    "norm": (lambda x: np.linalg.norm(x, 3), X**2 / np.linalg.norm(X, 3) ** 2),
}


@pytest.mark.parametrize("name", LONG)
def test_constants_have_the_digits_of_a_long_float(name):
    f, expected = LONG[name]
    found = cr.grad(lambda x: np.sum(f(x)))(X)
    assert found.dtype == X.dtype
    assert np.max(np.abs(found / expected - 1)) < 50 * np.finfo(X.dtype).eps


@pytest.mark.parametrize(("dtype", "rows"), [(np.float16, 5000), (np.float32, 100_000)])
@pytest.mark.parametrize("f", [np.max, np.nanmin, lambda x, axis: np.prod(x, axis) / len(x)])
def test_a_tangent_that_is_a_long_sum_though_the_value_is_none(f, dtype, rows):
    ones = np.ones((rows, 2), dtype)
    found = cr.jvp(lambda x: f(x, 0), (ones,), (0.7 * ones,))[1]
    assert found.dtype == dtype
    np.testing.assert_allclose(found, 0.7, rtol=4 * np.finfo(dtype).eps)


def test_put_repeats_one_value_many_times():
    def f(w):
        out = np.zeros_like(w, shape=100_000)
        np.put(out, np.arange(100_000), w)
        return np.sum(out)

    assert cr.grad(f)(np.ones(3)).tolist() == [33334, 33333, 33333]
