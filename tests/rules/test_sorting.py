"""Ties in sorting and sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr

TIED = np.array([2.0, 1.0, 2.0, 5.0])
HALVES = [0.5, 0, 0.5, 0]


def jacobians(f, x):
    """By reverse mode, and by forward mode."""
    y, pullback = cr.vjp(f, x)
    yield np.array([pullback(row.reshape(np.shape(y)))[0].ravel() for row in np.eye(np.size(y))])
    yield np.array([np.ravel(cr.jvp(f, (x,), (column.reshape(x.shape),))[1]) for column in np.eye(x.size)]).T


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (np.sort, [[0, 1, 0, 0], HALVES, HALVES, [0, 0, 0, 1]]),
        (lambda x: np.partition(x, 2)[2], [HALVES]),
        (np.unique, [[0, 1, 0, 0], HALVES, [0, 0, 0, 1]]),
        (lambda x: np.unique(x[:, None] * [1, 2], axis=0)[1], [HALVES, [1, 0, 1, 0]]),
        (lambda x: np.union1d(x[:2], x[2:])[1], [HALVES]),
        (lambda x: np.intersect1d(x[:2], x[2:]), [HALVES]),
        (lambda x: np.setdiff1d(x, [1.0, 5.0]), [HALVES]),
    ],
)
def test_ties_share_equally(f, expected):
    for jacobian in jacobians(f, TIED):
        assert_array_equal(jacobian, expected)


def test_equal_entries_of_different_rows_do_not_tie():
    for jacobian in jacobians(np.sort, np.array([[1.0, 2.0], [2.0, 3.0]])):
        assert_array_equal(jacobian, np.eye(4))


def test_infinities_tie_and_nans_keep_their_own_derivatives():
    x = np.array([np.inf, np.nan, 0.0, np.inf])
    for jacobian in jacobians(np.sort, x):
        assert_array_equal(jacobian, [[0, 0, 1, 0], [0.5, 0, 0, 0.5], [0.5, 0, 0, 0.5], [0, 1, 0, 0]])


def test_the_hessian_at_a_tie_is_that_of_the_mean():
    assert_allclose(cr.hessian(lambda x: np.sort(x)[1] ** 2)(TIED), 2 * np.outer(HALVES, HALVES))


@pytest.mark.parametrize("seed", range(10))
def test_each_entry_keeps_its_tangent(seed):
    """With tangents that are a function of the values, the result's tangents are the same function of its values."""
    rng = np.random.default_rng(seed)
    x = rng.integers(50, size=(3, 2, 100)).astype([np.float32, np.float64][seed % 2])
    axis = [None, 0, 1, -1][seed % 4]
    for f in (
        lambda x: np.sort(x, axis),
        lambda x: np.partition(x, 1, axis),
        lambda x: np.unique(x, axis=axis),
        lambda x: np.setxor1d(x[0, 0], x[1, 1]),
    ):
        y, dy = cr.jvp(f, (x,), (x * x,))
        assert_array_equal(y, f(x), strict=True)
        assert_array_equal(dy, y * y, strict=True)


@pytest.mark.parametrize("f", [np.sort, np.unique, np.sort_complex, np.unique_values])
def test_empty_arrays(f):
    assert cr.grad(lambda x: np.sum(np.abs(f(x))))(np.zeros((0, 2))).shape == (0, 2)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.5.0", reason="NumPy has no such keyword")
@pytest.mark.filterwarnings("ignore:.*llvmlite")
def test_a_descending_sort_shares_ties_and_puts_nan_last():
    x, weights = np.array([1.0, np.nan, 3.0, 1.0]), np.array([1.0, 2.0, 4.0, 8.0])

    def in_place(x):
        x = x.copy()
        x.sort(descending=True)
        return x

    for f in (lambda x: np.sort(x, descending=True), in_place, lambda x: np.partition(x, [0, 1, 2], descending=True)):
        assert cr.vjp(f, x)[1](weights)[0].tolist() == [3, 8, 1, 3]
        assert cr.jvp(f, (x,), (weights,))[1].tolist() == [4, 4.5, 4.5, 2]
        assert cr.vmap(f)(np.stack([weights, -weights])).tolist() == [[8, 4, 2, 1], [-1, -2, -4, -8]]
        gradient = cr.grad(lambda x, f=f: f(x) @ weights)
        assert cr.vmap(gradient)(np.stack([weights, -weights])).tolist() == [[8, 4, 2, 1], [1, 2, 4, 8]]
        assert cr.compile(gradient)(weights).tolist() == [8, 4, 2, 1]
