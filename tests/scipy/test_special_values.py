"""Edges of supports, series that end, zeros, constant samples and empty inputs, against values worked by hand."""

import numpy as np
import pytest
import scipy.spatial
import scipy.stats

import chainrules as cr
from chainrules.scipy import signal, special, stats
from chainrules.scipy.spatial import distance
from tests.scipy.case import since

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TAPS = np.array([0.5, -0.3, 0.2])

SLOPES = {
    "multinomial": (lambda p: stats.multinomial.pmf([1, 1, 1], 3, np.stack([0.7 - p, p, 0.3 + 0 * p])), 0.0, 1.26),
    "dirichlet": (lambda x: stats.dirichlet.pdf([x, 1 - x], [2, 3]), 0.0, 12),
    "geom": (lambda p: stats.geom.cdf(1, p), 1.0, 1),
    "fisk_log_density": (lambda x: stats.fisk.logpdf(x, 1), 0.0, -2),
    "fisk_density": (lambda x: stats.fisk.pdf(x, 2), 0.0, 2),
    "fisk_quantile": (lambda q: stats.fisk.ppf(q, 1), 0.0, 1),
    "f_density": (lambda x: stats.f.pdf(x, 4, 2), 0.0, 8),
    "f_quantile": (lambda q: stats.f.isf(q, 2, 3), 1.0, -1),
    "genextreme": (lambda x: stats.genextreme.logpdf(x, 1), 1.0, 1),
    "halfcauchy": (stats.halfcauchy.isf, 1.0, -np.pi / 2),
    "truncnorm": (lambda q: stats.truncnorm.ppf(q, 0, np.inf), 0.0, np.sqrt(np.pi / 2)),
    "gmean_of_one": (lambda x: stats.gmean([x]), 0.0, 1),
    "gmean": (lambda x: stats.gmean([x, 2]), 0.0, np.inf),
    "linear_series": (lambda z: special.hyp1f1(-1, -1, z), 2.5, 1),
    "quadratic_series": (cr.grad(lambda z: special.hyp1f1(-2, -3, z)), 2.5, 1 / 3),
    "tricomi": (lambda z: special.hyperu(-1.5, -1, z) / z**2, 0.5, -0.5 * special.hyperu(1.5, 4, 0.5)),
    "zero_of_beta": (lambda a: special.beta(a, 0.5), -1.5, -4 * np.pi / 3),
    "zero_of_beta_in_b": (lambda b: special.beta(-0.5, b), 0.5, -2 * np.pi),
    **dict(since((1, 17), ("betainc_at_a_shape_of_0", (lambda a: special.betainc(a, 1, 0.5), 0.0, np.log(0.5))))),
    "gammaincc_mixed_at_a_shape_of_0": (lambda a: cr.grad(special.gammaincc, 1)(a, 1.0), 0.0, -np.exp(-1)),
    **dict(since((1, 17), ("betainc_mixed_at_0", (lambda a: cr.grad(special.betainc, 2)(a, 3.0, 0.5), 0.0, 0.5)))),
    "betainc_mixed_on_the_edge": (lambda x: cr.grad(special.betainc)(2.0, 1.0, x), 1.0, 1),
    "agm": (lambda a: special.agm(a, 0), 2.0, 0),
    "chebyu": (lambda x: special.eval_chebyu(-1, x), 0.5, 0),
}


@pytest.mark.parametrize("f, x, slope", SLOPES.values(), ids=SLOPES)
def test_slope(f, x, slope):
    np.testing.assert_allclose([cr.grad(f)(x), cr.jvp(f, (x,), (1.0,))[1]], slope, rtol=1e-9)


def test_the_slope_of_a_polynomial_has_no_derivative_in_the_degree():
    with pytest.raises(cr.NoRuleError, match="degree"):
        cr.grad(lambda n: cr.grad(lambda x: special.eval_laguerre(n, x))(0.5))(2.0)


@pytest.mark.parametrize("f", [special.fdtr, special.fdtrc, special.gdtr])
def test_a_distribution_function_is_nan_where_scipys_is(f):
    a, b, x = np.array([[0.0, -1, 2], [1, 2, -3], [1, -1, -1]])
    np.testing.assert_allclose(cr.vjp(f, a, b, x)[0], f(a, b, x))


@pytest.mark.parametrize("name", ["zscore", "skew", "kurtosis"])
def test_a_constant_sample_is_nan_and_spoils_no_other(name):
    f, samples = getattr(stats, name), np.array([[0.1, 0.1], [0.1, 0.4], [0.1, 0.2]])
    np.testing.assert_allclose(cr.vjp(f, samples)[0], getattr(scipy.stats, name)(samples))
    found = cr.grad(lambda x: np.sum(f(x)[..., 1] ** 3))(samples)
    np.testing.assert_allclose(found[:, 1], cr.grad(lambda x: np.sum(f(x) ** 3))(samples[:, 1]), atol=1e-12)


@pytest.mark.parametrize(
    "f, shape",
    [
        (lambda x: signal.lfilter(TAPS * (1 + np.sum(x)), [1, 0.5], x), (0,)),
        (lambda x: signal.lfilter(TAPS, [1, 0.5], x, 0), (2, 0)),
        (lambda x: signal.filtfilt(TAPS, [1, 0.5], x, padlen=0), (0, 3)),
        (lambda x: signal.fftconvolve(x, x), (0, 3)),
        (lambda x: signal.correlate(x, TAPS, "same"), (0,)),
        (lambda x: signal.convolve2d(np.ones((2, 2)), x), (2, 0)),
        (lambda x: stats.gmean(x + 1, weights=x), (0,)),
        (lambda x: distance.pdist(x, "chebyshev"), (2, 0)),
        (lambda x: distance.cosine(x, x), (0,)),
    ],
)
def test_empty_input(f, shape):
    x = np.zeros(shape)
    y, pullback = cr.vjp(f, x)
    np.testing.assert_array_equal(y, f(x), strict=True)
    assert pullback(np.ones_like(y))[0].shape == shape


def test_the_square_of_a_distance_of_zero_has_its_curvature():
    for f in (lambda x: distance.cdist(x[None], TAPS[None])[0, 0], lambda x: distance.euclidean(x, TAPS)):
        np.testing.assert_allclose(cr.hessian(lambda x, f=f: f(x) ** 2)(TAPS), 2 * np.eye(3))


def test_jensenshannon_normalises_before_it_broadcasts():
    p, q = np.array([[0.1, 0.2, 0.7]]), TAPS**2
    np.testing.assert_allclose(cr.vjp(distance.jensenshannon, p, q)[0], scipy.spatial.distance.jensenshannon(p, q))
