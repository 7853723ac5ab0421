"""Distributions: values at and beyond the ends of the support, bad parameters, and freezing."""

import numpy as np
import pytest
import scipy.stats

import chainrules as cr
from chainrules.scipy import stats
from tests.scipy.cases.stats import INSIDE, QUANTILES, SUMMARIES, differentiable_methods, is_discrete

POINTS = np.array([-np.inf, -9.5, -1, 0, 0.4, 0.5, 1, 2.5, 5, 6, 7, 12.25, np.inf, np.nan])
LEVELS = np.array([-0.1, 0, 1e-9, 0.5, 0.9, 1, 1.1, np.nan])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", INSIDE)
def test_traced_values_are_scipys_everywhere(name):
    shapes, _ = INSIDE[name]
    # The second row has a bad parameter.
    rows = np.array([[1.0], [-1.0]])
    parameters = (*shapes[:-1], shapes[-1] * rows, 0.0) if is_discrete(name) else (*shapes, 0.0, rows)
    for method in set(differentiable_methods(name)) - {"interval"}:
        first = () if method in SUMMARIES else (LEVELS,) if method in QUANTILES else (POINTS,)
        expected = getattr(getattr(scipy.stats, name), method)(*first, *parameters)
        if method.endswith(("pdf", "pmf")):  # SciPy's formulas give NaN at some infinite points
            expected[0, np.isinf(POINTS)] = -np.inf if method.startswith("log") else 0
        if method == "logcdf":  # and above a discrete support it overlooks bad parameters
            expected[1] = np.nan
        f, at = getattr(getattr(stats, name), method), len(shapes) - is_discrete(name)
        args = (*first, *parameters)
        at += len(first)
        value, _ = cr.vjp(lambda x, f=f, args=args, at=at: f(*args[:at], x, *args[at + 1 :]), args[at])
        np.testing.assert_allclose(
            value, expected, rtol=1e-7 if method in QUANTILES else 1e-11, atol=1e-15, err_msg=method
        )


@pytest.mark.parametrize("method", ["pdf", "cdf", "sf", "logcdf", "logpdf"])
def test_points_outside_the_support_add_nothing_to_a_gradient(method):
    def total(parameters, x):
        y = getattr(stats.beta, method)(x, *parameters)
        return np.sum(np.where(np.isfinite(y), y, 0))

    parameters = np.array([2.0, 3.0, 0.1, 1.5])
    expected = cr.grad(total)(parameters, np.array([0.7]))
    np.testing.assert_allclose(
        cr.grad(total)(parameters, np.array([-np.inf, -1, 0.7, 2, np.inf])), expected, rtol=1e-13
    )


def test_a_bad_parameter_gives_a_nan_gradient():
    assert np.isnan(cr.grad(lambda scale: stats.norm.cdf(1.0, 0.0, scale))(-1.0))


def test_a_frozen_distribution_with_plain_values_is_scipys():
    ours, theirs = stats.gamma(2.5, scale=3), scipy.stats.gamma(2.5, scale=3)
    assert (ours.logpdf(1.0), ours.moment(3), ours.rvs(random_state=1)) == (
        theirs.logpdf(1.0),
        theirs.moment(3),
        theirs.rvs(random_state=1),
    )
    with pytest.raises(TypeError):
        stats.gamma()


def test_a_frozen_distribution_takes_traced_points_and_parameters():
    frozen = stats.norm(1.0, scale=2.0)
    assert cr.grad(frozen.logpdf)(3.0) == cr.grad(lambda x: frozen.logpdf(x=x))(3.0) == -0.5
    gradient = cr.grad(lambda d: d.logpdf(5.0))(frozen)
    assert (gradient.args[0], gradient.kwds["scale"]) == (1.0, 1.5)
    assert (frozen + gradient).mean() == 2.0


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda x: stats.norm(x).rvs(), cr.NoRuleError, "traced parameters"),
        (lambda x: stats.vonmises.cdf(x, 1.0), cr.NoRuleError, "vonmises.cdf"),
        (lambda x: stats.norm.pdf(x, sigma=2), TypeError, "sigma"),
        (lambda x: stats.gamma.pdf(x), TypeError, "'a'"),
        (lambda x: stats.norm.pdf(x * 1j), TypeError, "real"),
        (lambda x: stats.multivariate_normal.logpdf([x, x], None, np.ones((2, 2)), True), cr.NoRuleError, "singular"),
        (lambda x: stats.dirichlet.logpdf([x, x], [1, 1]), ValueError, "simplex"),
    ],
)
def test_refusals(f, error, words):
    with pytest.raises(error, match=words):
        cr.grad(f)(0.3)


def test_a_method_with_no_mirror_is_not_sent_to_one():
    assert cr.grad(lambda a: stats.norm.fit(a * np.arange(3))[1])(3.0) == pytest.approx((2 / 3) ** 0.5)
    with pytest.raises(cr.DifferentiationError) as caught:
        cr.grad(lambda a: stats.gamma.moment(2, a))(3.0)
    assert "Call its mirror" not in str(caught.value)


def test_the_entropy_of_t_reaches_that_of_the_normal():
    for df in (1e12, np.inf):
        found = cr.value_and_grad(lambda scale, df=df: stats.t.entropy(df, scale=scale))(2.0)
        assert found == pytest.approx((stats.norm.entropy(scale=2.0), 0.5), rel=1e-10)


def test_a_traced_parameter_of_a_frozen_distribution_is_not_reported_as_missing():
    with pytest.raises(cr.NoRuleError, match="mean with traced parameters"):
        cr.vjp(lambda mean: stats.multivariate_normal(mean).mean, np.ones(2))
