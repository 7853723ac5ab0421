"""Interpolation, convolution and polynomials at knots, zeros and infinities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from chainrules.rules.convolution import convolve_part
from tests.rules.test_reductions import assert_jacobian

nan, inf = np.nan, np.inf
KNOTS, HEIGHTS = np.array([0.0, 1.0, 2.0, 3.0]), np.array([0.0, 3.0, 5.0, 1.0])


def test_interp_takes_the_slope_nearest_to_zero_at_a_knot():
    assert_jacobian(lambda x: np.sum(np.interp(x, KNOTS, HEIGHTS)), [-inf, *KNOTS, inf], [0, 0, 2, 0, 0, 0])
    assert_jacobian(lambda x: np.sum(np.interp(x, KNOTS, HEIGHTS, 9.0, 9.0)), KNOTS, [3, 2, 0, -4])


def test_interp_at_its_own_knots_does_not_move_with_them():
    assert_jacobian(lambda x: np.interp(x, x, HEIGHTS), KNOTS, np.zeros((4, 4)))


def test_interp_across_a_jump():
    assert_jacobian(lambda fp: np.interp([0.5, 1.5], [0, 1, 1, 2], fp), HEIGHTS, [[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]])


def test_interp_refuses_unsorted_knots():
    with pytest.raises(cr.NoRuleError, match="increasing"):
        cr.grad(lambda x: np.interp(x, KNOTS[::-1], HEIGHTS))(0.5)


def test_grids_end_exactly_where_numpys_do():
    for f in (np.linspace, np.geomspace):
        assert_array_equal(cr.vjp(lambda a, b, f=f: f(a, b, 7), 0.1, 0.7)[0], f(0.1, 0.7, 7))


@pytest.mark.parametrize("seed", range(20))
def test_convolve_part_is_a_slice_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    a, v = (rng.normal(size=n) for n in rng.integers(1, 8, 2))
    whole = np.convolve(a, v)
    start = rng.integers(len(whole))
    size = rng.integers(len(whole) - start) + 1
    assert_allclose(convolve_part(a, v, start, size), whole[start : start + size], atol=1e-14)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_unused_entries_do_not_poison_a_convolution():
    assert_jacobian(lambda v: np.convolve([2.0, 3.0, nan, inf], v)[1], [1, 1], [3, 2])


def test_an_infinite_entry_stays_infinite_in_a_convolution():
    assert_jacobian(lambda v: np.convolve([2.0, inf], v)[2], [1, 1], [0, inf])


@pytest.mark.parametrize(
    ("p", "expected"),
    [([1.0, -2.0, 0.0], [[-2, -1, -0.5], [0, 0, 0.5]]), ([0.0, 1.0, -2.0], [[-4, -2, -1]])],
)
def test_roots_move_with_coefficients_that_are_zero(p, expected):
    assert_jacobian(np.roots, p, expected)


@pytest.mark.parametrize("multiple", [[0.3, 0.3], [1.0, 1.0, 1.0], [0.0, 0.0], [0.5j, 0.5j, -0.5j, -0.5j]])
def test_a_multiple_root_has_no_derivative(multiple):
    p = np.poly([*multiple, 2.0])

    def total(p):
        return np.sum(np.roots(p).real)

    assert np.isnan(cr.grad(total)(p)).any()
    assert np.isnan(cr.jvp(total, (p,), (np.ones(len(p)),))[1])
    largest = cr.grad(lambda p: np.max(np.roots(p).real))(p)
    np.testing.assert_allclose(largest, -np.vander([2.0], len(p))[0] / np.polyval(np.polyder(p), 2.0))


def test_dropped_coefficients_are_an_error_not_a_zero():
    with pytest.raises(cr.NoRuleError, match=r"np\.convolve"):
        cr.grad(lambda p: np.polyval(np.polymul(p, [1.0, 2.0]), 3.0))(np.array([0.0, 1.0]))
    with pytest.raises(cr.NoRuleError, match="remainder"):
        cr.grad(lambda u: np.sum(np.polydiv(u, [1.0, 0.0, 1.0])[1]))(np.array([2.0, 0.0, 2.0]))


def test_the_quotient_of_an_exact_division():
    gradient = cr.grad(lambda u: np.sum(np.polydiv(u, [2.0, 0.0, 1.0])[0]))
    assert_array_equal(gradient(np.array([2.0, 0.0, 1.0])), [0.5, 0, 0])


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.diff(x, -1), ValueError),
        (lambda x: np.diff(x[0]), ValueError),
        (lambda x: np.ediff1d(x, to_end=1j), TypeError),
        (lambda x: np.gradient(x, 1.0, 2.0), TypeError),
        (lambda x: np.correlate(x[0], x), ValueError),
        (lambda x: np.geomspace(0 * x[0], 1.0), ValueError),
        (lambda x: np.polyder(x, -1), ValueError),
        (lambda x: np.polyint(x, 3, [1.0, 2.0]), ValueError),
        (lambda x: np.vander(x[None]), ValueError),
        (lambda x: np.vander(x, -1), ValueError),
    ],
)
def test_what_numpy_refuses_is_refused(f, error):
    with pytest.raises(error):
        f(np.ones(3))
    with pytest.raises(error):
        cr.vjp(f, np.ones(3))


@pytest.mark.parametrize("mode", [cr.grad, lambda f: lambda t: cr.jvp(f, (t,), (1.0,))[1]], ids=["reverse", "forward"])
def test_a_result_that_only_happens_to_be_real(mode):
    for f in (
        lambda t: np.poly(np.stack([1 + 1j * t, 1 - 1j + 0 * t]))[1],
        lambda t: np.real_if_close(t + 1j * (t - 1)),
    ):
        with pytest.raises(cr.DifferentiationError, match="special case"):
            mode(lambda t, f=f: f(t).imag)(1.0)
    np.testing.assert_allclose(mode(lambda t: np.poly(np.stack([1 + 1j * t, 1 - 1j * t]))[2])(1.0), 2)
    assert mode(lambda t: np.real_if_close(t * t + 0j))(1.0) == 2
