"""NumPy's functions that write to an argument."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from tests.rules.linear_maps import assert_is_numpys_linear_map, random_array


def after(write, a, *args):
    a = np.copy(a)
    write(a, *args)
    return a


@pytest.mark.parametrize("seed", range(20))
def test_random_writes(seed):
    rng = np.random.default_rng(seed)
    x = random_array(rng, least_ndim=1)
    places, mask = rng.integers(-x.size, x.size, rng.integers(7)), rng.random(x.shape) < 0.5
    rows, count = rng.integers(len(x), size=5), rng.integers(1, 4)
    along = rng.integers(x.shape[-1], size=x.shape)
    for write in (
        lambda a, x: np.put(a, places, 2 * x.ravel()[:count]),
        lambda a, x: np.put(a.T, 3 * places, x, mode=["wrap", "clip"][seed % 2]),
        lambda a, x: np.put_along_axis(a, along, 2 * x, -1),
        lambda a, x: np.putmask(a, mask, 2 * x.ravel()[:count]),
        lambda a, x: np.place(a, mask, x.ravel()[:count]),
        lambda a, x: np.copyto(a, 2 * x[0], where=mask),
        lambda a, x: np.copyto(a, np.flip(a)),
        lambda a, x: np.fill_diagonal(a.reshape(len(a), -1), x, wrap=seed % 2),
        lambda a, x: np.add.at(a, rows, x[rows[::-1]]),
        lambda a, x: np.subtract.at(a, (..., along), x),
        lambda a, x: np.multiply.at(a, rows, 2),
        lambda a, x: np.negative.at(a, rows),
    ):
        assert_is_numpys_linear_map(lambda x: after(write, x, x), x, rng)  # noqa: B023


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.fmin])
def test_at_with_no_indices_changes_nothing(ufunc):
    gradient = cr.grad(lambda x: np.sum(after(ufunc.at, x, np.zeros(0, int), x[0])))(np.ones(2))
    assert_array_equal(gradient, [1, 1])


@pytest.mark.parametrize("length", [4, 5000])
@pytest.mark.parametrize("ufunc", [np.add, np.subtract])
def test_a_sum_at_repeated_places_of_a_short_or_long_array(ufunc, length):
    def f(x):
        a = after(ufunc.at, x, [1, -1, 1, length - 1], x[:4])
        return a - after(ufunc.at, x, [0, 0], True) + after(ufunc.at, x, [0, 0], np.int8(1))

    assert_is_numpys_linear_map(f, np.arange(float(length)), np.random.default_rng(0))


def test_all_that_tie_for_a_maximum_share_equally():
    def f(a, b):
        return np.sum(after(np.maximum.at, a, [0, 0, 0, 1, 1], b))

    da, db = cr.grad(f, (0, 1))(np.array([3.0, 0.0, 9.0]), np.array([3.0, 1.0, 3.0, 2.0, 2.0]))
    assert_allclose(da, [1 / 3, 0, 1])
    assert_allclose(db, [1 / 3, 0, 1 / 3, 1 / 2, 1 / 2])


@pytest.mark.parametrize(("ufunc", "winner"), [(np.maximum, [1, 0]), (np.fmax, [0, 1])])
def test_a_nan_wins_or_loses_as_in_numpy(ufunc, winner):
    b = np.array([np.nan, 2.0])
    with np.errstate(invalid="ignore"):
        y, (_, db) = cr.value_and_grad(lambda a, b: after(ufunc.at, a, [0, 0], b)[0], (0, 1))(np.ones(1), b)
        assert_array_equal(y, after(ufunc.at, np.ones(1), [0, 0], b)[0])
    assert_array_equal(db, winner)


def test_a_product_with_a_zero_factor():
    gradient = cr.grad(lambda b: after(np.multiply.at, b[:1], [0, 0], b[1:])[0])(np.array([2.0, 0.0, 3.0]))
    assert_array_equal(gradient, [0, 6, 0])


@pytest.mark.parametrize(
    "write",
    [
        lambda a, x: np.put(a, [0], x),
        lambda a, x: np.put_along_axis(a, np.array([[0]]), x[0], 0),
        lambda a, x: np.putmask(a, a == 0, x),
        lambda a, x: np.place(a, a == 0, x),
        lambda a, x: np.copyto(a, x),
        lambda a, x: np.add.at(a, [0], x),
        lambda a, x: np.multiply.at(a, [0], x),
    ],
)
def test_a_write_into_a_plain_array_is_an_error_that_changes_nothing(write):
    a = np.zeros((2, 2))
    with pytest.raises(cr.TracerError, match="zeros_like"):
        cr.vjp(lambda x: write(a, x), np.ones(2))
    assert not a.any()


@pytest.mark.parametrize(
    "write",
    [
        lambda a: np.put(a, 4, 1.0),
        lambda a: np.put(a, -5, 1.0),
        lambda a: np.put_along_axis(a, np.array([0]), 1.0, 0),
        lambda a: np.place(a, a > 0, []),
        lambda a: np.putmask(a, [True], 1.0),
        lambda a: np.copyto(a, 1j),
        lambda a: np.fill_diagonal(a[0], 1.0),
        lambda a: np.add.at(a, [2], 1.0),
    ],
)
def test_what_numpy_refuses_is_refused(write):
    with pytest.raises((IndexError, TypeError, ValueError)) as refusal:
        write(np.ones((2, 2)))
    with pytest.raises(refusal.type):
        cr.vjp(lambda x: after(write, x), np.ones((2, 2)))
