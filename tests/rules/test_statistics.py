"""Quantiles, correlations and histograms at ties, kinks and edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from tests.rules.cases.statistics import METHODS
from tests.rules.test_reductions import assert_jacobian

nan, inf = np.nan, np.inf


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.median, [2, 2, 5], [0.5, 0.5, 0]),
        (np.median, [1, 1, 3, 7], [0.25, 0.25, 0.5, 0]),
        (np.median, [-inf, 2, inf], [0, 1, 0]),
        (np.median, [1, nan, 3], [0, 1, 0]),
        (np.nanmedian, [1, nan, 3], [0.5, 0, 0.5]),
        (lambda x: np.quantile(x, [0, 1]), [1, 1, 3], [[0.5, 0.5, 0], [0, 0, 1]]),
        (lambda x: np.quantile(x, 0.5, method="averaged_inverted_cdf"), [4, 1], [0.5, 0.5]),
        (lambda x: np.quantile(x, 0.5, method="inverted_cdf", weights=[1, 0, 3]), [1, 2, 2], [0, 0, 1]),
    ],
)
def test_order_statistics_at_ties(f, x, expected):
    assert_jacobian(f, x, expected)


@pytest.mark.parametrize(
    ("method", "q", "expected"),
    [("linear", 0.0, 2), ("linear", 0.5, 2), ("linear", 1.0, 6), ("weibull", 0.1, 0), ("weibull", 0.6, 12)],
)
def test_slope_by_q_is_the_gentler_at_a_kink_and_one_sided_at_the_ends(method, q, expected):
    assert_jacobian(lambda q: np.quantile([4.0, 0.0, 1.0], q, method=method), q, expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_quantile_is_the_sum_of_its_entries_times_their_derivatives(method):
    """Quantiles commute with shifts and scalings, whatever the ties and gaps."""
    rng = np.random.default_rng(len(method))
    x = np.where(rng.random((5, 8)) < 0.3, nan, rng.integers(0, 5, (5, 8)))
    q = [0, 0.25, 0.5, rng.random(), 1]

    def f(x):
        return np.nanquantile(x, q, axis=1, method=method)

    assert_allclose(cr.jvp(f, (x,), (np.nan_to_num(x),))[1], f(x), atol=1e-13)
    assert_allclose(cr.jvp(f, (x,), (np.ones_like(x),))[1], 1)


def test_overwrite_input_leaves_the_argument_alone():
    x = np.array([3.0, 1.0, 2.0])
    assert_array_equal(cr.grad(lambda x: np.median(x, overwrite_input=True) + 2 * x[0])(x), [2, 0, 1])
    assert_array_equal(x, [3, 1, 2])


def test_a_perfect_correlation_keeps_its_curvature():
    """With v centred and across x, the correlation of x and x + t v is 1 - t**2 |v|**2 / (2 |x|**2) + ..."""
    x, v = np.array([-1.0, 0.0, 1.0]), np.array([1.0, -2.0, 1.0])
    assert_allclose(cr.hessian(lambda t: np.corrcoef(x, x + t * v)[0, 1])(0.0), -3)


def test_the_last_bin_holds_its_right_edge():
    def heights(w):
        return np.histogram([0.0, 1.0, 2.0, 2.5, -1.0], [0, 1, 2], weights=w)[0]

    assert_jacobian(heights, np.ones(5), [[1, 0, 0, 0, 0], [0, 1, 1, 0, 0]])


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.quantile(x, 1.5), ValueError),
        (lambda x: np.quantile(x, 0.5, weights=x), ValueError),
        (lambda x: np.cov(x, aweights=-x), ValueError),
        (lambda x: np.cov(x, fweights=[0.5, 1, 1]), TypeError),
        (lambda x: np.cov(x, ddof=0.5), ValueError),
        (lambda x: np.cov(x[None, None]), ValueError),
    ],
)
def test_what_numpy_refuses_is_refused(f, error):
    with pytest.raises(error):
        f(np.ones(3))
    with pytest.raises(error):
        cr.vjp(f, np.ones(3))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_a_histogram_of_complex_samples_is_refused():
    with pytest.raises(cr.NoRuleError, match="complex samples"):
        cr.grad(lambda z: np.abs(np.histogram(z, 2, density=True)[0][0]))(np.array([1 + 1j, 2, 4 - 1j]))
