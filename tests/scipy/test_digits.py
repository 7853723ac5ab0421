"""Tails, singular points and shape parameters, against mpmath and against values worked by hand."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special as sp

import chainrules as cr
from chainrules.scipy import special, stats


def nth(f, n):
    return f if n == 0 else cr.grad(nth(f, n - 1))


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True) if x < a else -mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def t_tail(df, t):
    return lower_beta(df / 2, 0.5, df / (df + mp.mpf(t) ** 2)) / 2


# Our function, mpmath's but for a constant, and points.
EXACT = {
    "log_ndtr": (
        sp.log_ndtr,
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        [-1e8, -40, -5.7, -3, 0, 20],
    ),
    "erfcx": (sp.erfcx, lambda x: mp.erfc(x) * mp.exp(x * x), [-5, 0, 3.9, 4.1, 50, 1e7]),
    "dawsn": (sp.dawsn, lambda x: mp.sqrt(mp.pi) / 2 * mp.erfi(x) * mp.exp(-x * x), [0.1, 5, 9, 1e4]),
    "erfc": (sp.erfc, mp.erfc, [20]),
    "expit": (sp.expit, lambda x: -1 / (1 + mp.exp(x)), [-40, 300]),
    "log_expit": (sp.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [-40, 300]),
    "exprel": (sp.exprel, lambda x: mp.expm1(x) / x, [-1e4, -1.01, 1e-12, 0.99, 300]),
    "gammaln": (sp.gammaln, lambda x: mp.re(mp.loggamma(x)), [-2.3, 1e-8, 1e12]),
    "rgamma": (sp.rgamma, mp.rgamma, [-3, 0, 1e-9, 30]),
    "betaln": (lambda a: sp.betaln(a, 0.5), lambda a: mp.log(mp.beta(a, 0.5)), [1e-3, 400, 600, 1e10]),
    "boxcox": (lambda p: sp.boxcox(3.0, p), lambda p: mp.expm1(p * mp.log(3)) / p, [1e-11, -20]),
    "ellipk": (sp.ellipk, mp.ellipk, [-1e3, 1e-9, 0.26, 1 - 1e-9]),
    "ellipe": (sp.ellipe, mp.ellipe, [-1e3, 1e-9, 0.26, 0.999]),
    "spence": (sp.spence, lambda z: mp.re(mp.polylog(2, 1 - z)), [1 + 1e-9]),
    "i1": (sp.i1, lambda x: mp.besseli(1, x), [1e-9, 30]),
    "i0e": (sp.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-301, 1e9]),
    "i1e": (sp.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [-301, 1e9]),
    "k0e": (sp.k0e, lambda x: mp.besselk(0, x) * mp.exp(x), [301]),
    "k1e": (sp.k1e, lambda x: mp.besselk(1, x) * mp.exp(x), [301]),
    "zeta": (special.zeta, mp.zeta, [-1.5, 0.5, 1.001, 30]),
    "gammainc at 30": (lambda a: sp.gammainc(a, 30.0), lambda a: lower_gamma(a, 30), [0.5, 3, 28.9, 200]),
    "gammainc at 0.01": (lambda a: sp.gammainc(a, 0.01), lambda a: lower_gamma(a, 0.01), [1e-3, 1, 50]),
    "gammainc at 5000": (lambda a: sp.gammainc(a, 5000.0), lambda a: lower_gamma(a, 5000), [5100]),
    "betainc in a": (lambda a: sp.betainc(a, 3.0, 0.3), lambda a: lower_beta(a, 3, 0.3), [1e-2, 1, 300]),
    "betainc in b": (lambda b: sp.betainc(2.5, b, 0.9), lambda b: -lower_beta(b, 2.5, 1 - mp.mpf(0.9)), [0.1, 2, 100]),
    "stdtr at -30": (lambda df: sp.stdtr(df, -30.0), lambda df: t_tail(df, 30), [0.5, 4, 300]),
    "stdtr at -0.001": (lambda df: sp.stdtr(df, -1e-3), lambda df: t_tail(df, 1e-3), [0.5, 4, 50]),
    "kv in its order": (lambda v: sp.kv(v, 0.05), lambda v: mp.besselk(v, 0.05), [0.3, 20.5]),
    "ive in its order": (lambda v: sp.ive(v, 200.0), lambda v: mp.besseli(v, 200) * mp.exp(-200), [30.5]),
    "hyp1f1 in a": (lambda a: sp.hyp1f1(a, 2.5, -40.0), lambda a: mp.hyp1f1(a, 2.5, -40), [0.7, 2.5]),
    "logsumexp": (lambda x: special.logsumexp([x, 0.0]), lambda x: mp.log1p(mp.exp(x)), [-50, 50]),
    "softmax": (lambda x: special.softmax([x, 0.0])[0], lambda x: 1 / (1 + mp.exp(-x)), [-50, 50]),
    "log_softmax": (lambda x: special.log_softmax([x, 0.0])[0], lambda x: -mp.log1p(mp.exp(-x)), [-50, 50]),
    "norm.logsf": (stats.norm.logsf, lambda x: mp.log(mp.ncdf(-x)), [1e3]),
    "gumbel_r.logsf": (stats.gumbel_r.logsf, lambda x: mp.log(-mp.expm1(-mp.exp(-x))), [-3.5, 4]),
    "truncnorm.logpdf": (
        lambda a: stats.truncnorm.logpdf(41.0, a, np.inf),
        lambda a: -mp.log(mp.ncdf(-a)),
        [40],
    ),
}


@pytest.mark.parametrize(("name", "x"), [(name, float(x)) for name, (_, _, points) in EXACT.items() for x in points])
def test_two_derivatives_keep_their_digits(name, x):
    ours, exact, _ = EXACT[name]
    with mp.workdps(60):
        first, second = (float(mp.diff(exact, x, n, h=mp.mpf(10) ** -20, addprec=0)) for n in (1, 2))
    assert nth(ours, 1)(x) == pytest.approx(first, rel=1e-10, abs=0)
    assert cr.jvp(ours, (x,), (1.0,))[1] == pytest.approx(first, rel=1e-10, abs=0)
    assert nth(ours, 2)(x) == pytest.approx(second, rel=1e-9, abs=0)


@pytest.mark.parametrize("z", [0.3 + 2j, -40.2 + 0.1j, -3.5 - 30j, 1e5 + 1j])
def test_complex_trigamma(z):
    slope = cr.jvp(sp.psi, (z,), (1.0,))[1]
    curvature = cr.jvp(lambda z: cr.jvp(sp.psi, (z,), (1.0,))[1], (z,), (1.0,))[1]
    assert [slope, curvature] == pytest.approx([complex(mp.psi(n, z)) for n in (1, 2)], rel=1e-11, abs=0)


def both_modes(f, x):
    x = np.array(x, float)
    forward = [cr.jvp(f, (x,), (direction,))[1] for direction in np.eye(len(x))]
    np.testing.assert_allclose(cr.grad(f)(x), forward, rtol=1e-14)
    return np.array(forward)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (special.logsumexp, [-np.inf, 0, 0], [0, 0.5, 0.5]),
        (special.logsumexp, [-np.inf, -np.inf], [0.5, 0.5]),
        (special.logsumexp, [np.inf, 0], [1, 0]),
        (special.logsumexp, [1e300, 1e300], [0.5, 0.5]),
        (lambda x: special.logsumexp(x, b=[0, 1]), [1e4, 0], [0, 1]),
        (lambda b: special.logsumexp([0, np.log(2)], b=b), [0, 1], [0.5, 1]),
        (lambda x: special.log_softmax(x)[1], [-np.inf, 0, 0], [0, 0.5, -0.5]),
        (lambda x: special.softmax(x)[1], [-np.inf, 0, 0], [0, 0.25, -0.25]),
        (lambda y: np.sum(sp.xlogy([0, 2], y)), [0, 4], [0, 0.5]),
        (lambda y: np.sum(sp.xlog1py([0, 2], y)), [-1, 3], [0, 0.5]),
        (lambda y: np.sum(sp.rel_entr([0, 2], y)), [0, 4], [0, -0.5]),
        (lambda y: np.sum(sp.kl_div([0, 2], y)), [0, 4], [1, 0.5]),
        (lambda a: np.sum(sp.gammainc(a, [0, np.inf])), [2, 2], [0, 0]),
        (lambda a: np.sum(sp.gammainc(a, 3.0)), [0], [-sp.exp1(3.0)]),
        (lambda x: np.sum(sp.fdtr(2, 3, x)), [0, np.inf], [1, 0]),
        (lambda x: np.sum(sp.gammainc([1, 2], x)), [0, np.inf], [1, 0]),
        (lambda a: np.sum(sp.betainc(a, 2, [0, 1])), [2, 2], [0, 0]),
        (lambda x: np.sum(sp.log_ndtr(x)), [50, np.inf], [0, 0]),
        (lambda x: sp.gammaln(x)[0], [1, 0], [-np.euler_gamma, 0]),
        (lambda p: np.sum(stats.binom.pmf([0, 1, 2], 3, p)), [0, 0, 0], [-3, 3, 0]),
        (lambda mu: np.sum(stats.poisson.pmf([0, 1], mu)), [0, 0], [-1, 1]),
        (lambda p: np.sum(stats.bernoulli.logpmf([0, 1], p)), [0, 1], [-1, 1]),
    ],
)
def test_singular_points(f, x, expected):
    np.testing.assert_allclose(both_modes(f, x), expected, rtol=1e-14)


def test_a_hessian_ignores_entries_at_minus_infinity():
    expected = [[0, 0, 0], [0, 0.25, -0.25], [0, -0.25, 0.25]]
    np.testing.assert_array_equal(cr.hessian(special.logsumexp)(np.array([-np.inf, 1, 1])), expected)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda v: sp.yv(v, 1.0), "no practical formula"),
        (lambda v: sp.jv(v, 80.0), "overflows or cancels"),
        (lambda v: sp.iv(v, -1.0 + 1j).real, "real arguments"),
        (lambda x: sp.ive(1, x * (1 + 1j)).real, "not analytic"),
    ],
)
def test_a_derivative_without_a_formula_is_refused(f, reason):
    with pytest.raises(cr.NoRuleError, match=reason):
        cr.grad(f)(1.5)


def test_many_entries_settle_at_different_depths():
    rng = np.random.default_rng(0)
    a, x = rng.uniform(0.1, 300, (2, 5000))
    slopes = cr.grad(lambda a: np.sum(sp.gammainc(a, x)))(a)
    np.testing.assert_allclose(slopes[::500], [cr.grad(sp.gammainc)(*p) for p in zip(a[::500], x[::500])], rtol=1e-12)


def test_the_slope_of_psi_on_a_long_array():
    x = np.geomspace(1e-100, 1e100, 1001)
    np.testing.assert_allclose(cr.jvp(sp.psi, (x,), (np.ones_like(x),))[1], sp.polygamma(1, x), rtol=2e-15)


def test_an_expansion_that_does_not_settle_is_refused(monkeypatch):
    monkeypatch.setattr("chainrules.scipy.special._expansions.LAST_DEPTH", 64)
    with pytest.raises(cr.NoRuleError, match="more than 64 terms"):
        cr.grad(sp.gammainc)(1e4, 1e4)
