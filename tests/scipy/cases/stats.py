import numpy as np

import chainrules as cr
from chainrules.scipy import stats
from chainrules.testing import constant
from tests.rules.case import Case
from tests.scipy.case import lean

# For each distribution, its shape parameters and two points well inside its standard support.
INSIDE = {
    **dict.fromkeys(["norm", "cauchy", "laplace", "logistic", "gumbel_r", "gumbel_l"], ((), (-1.2, 0.7))),
    **dict.fromkeys(["expon", "rayleigh", "halfnorm", "halfcauchy"], ((), (0.3, 2.1))),
    **dict.fromkeys(
        ["gamma", "chi2", "chi", "invgamma", "weibull_min", "lomax", "fisk", "invgauss"],
        ((2.6,), (0.4, 3.9)),
    ),
    **dict.fromkeys(["t", "skewnorm", "vonmises"], ((2.6,), (-2.2, 0.7))),
    **dict.fromkeys(["genextreme", "genpareto"], ((0.2,), (0.1, 1.7))),
    **dict.fromkeys(["truncnorm", "loguniform"], ((0.4, 2.5), (0.6, 2.1))),
    "lognorm": ((0.8,), (0.4, 3.9)),
    "uniform": ((), (0.2, 0.7)),
    "pareto": ((2.6,), (1.2, 3.0)),
    "beta": ((1.7, 2.6), (0.2, 0.7)),
    "f": ((3.5, 5.2), (0.4, 2.5)),
    "poisson": ((2.6,), (0, 4)),
    "bernoulli": ((0.3,), (0, 1)),
    "binom": ((6, 0.3), (0, 4)),
    "nbinom": ((2.6, 0.3), (0, 4)),
    "geom": ((0.3,), (1, 4)),
    "betabinom": ((6, 1.7, 2.6), (0, 4)),
}
SUMMARIES, QUANTILES = ("mean", "var", "std", "median", "entropy"), ("ppf", "isf", "interval")
# Their shapes pass through expansions, which are slow, so only the closed forms vary them in the case for all methods.
EXPANDED = ("gamma", "chi2", "chi", "invgamma", "t", "beta", "f")
CLOSED = ("pdf", "logpdf", "mean", "var", "std", "entropy")


def is_discrete(name):
    return hasattr(getattr(stats, name), "pmf")


def differentiable_methods(name):
    """The methods that have a formula. The others are mirrors that refuse tracers."""
    (shapes, points), distribution, found = INSIDE[name], getattr(stats, name), []
    for method in sorted(distribution._methods):
        first = () if method in SUMMARIES else (0.3,) if method in QUANTILES else points[:1]
        try:
            cr.vjp(getattr(distribution, method), *first, *shapes, 0.0)
        except cr.NoRuleError:
            continue
        found.append(method)
    return found


def all_methods(name):
    """One case for all the methods of a distribution. The steps of a discrete one have no slope to check."""
    (shapes, points), distribution, discrete = INSIDE[name], getattr(stats, name), is_discrete(name)
    others = () if name == "norm" else ("median", "interval", "std", *(QUANTILES if discrete else ()))
    methods = [m for m in differentiable_methods(name) if m not in others]

    def evaluate(f, x, q, *parameters):
        given = {**dict.fromkeys(SUMMARIES, ()), **dict.fromkeys(QUANTILES, (q,))}
        held = (*shapes, *parameters[len(shapes) :]) if name in EXPANDED else parameters
        return [getattr(f, m)(*given.get(m, (x,)), *(parameters if m in CLOSED else held)) for m in methods]

    rest = (1,) if discrete else (0.3, 1.4)
    x = np.array(points) + 1 if discrete else 0.3 + 1.4 * np.array(points)
    return lean(Case(distribution, x, constant(0.3) if discrete else 0.3, *shapes, *rest).through(evaluate))


def frozen(method):
    return lambda distribution, x, *args, **kwds: getattr(distribution(*args, **kwds), method)(x)


rng = np.random.default_rng(0)
X, MEAN, ALPHA = rng.normal(size=(2, 3)), rng.normal(size=3), np.array([1.5, 0.7, 3.0])
COV = rng.uniform(-0.5, 0.5, (3, 3)) + np.diag([2.0, 1.5, 3.0])

CASES = [
    *map(all_methods, INSIDE),
    Case(stats.norm.logpdf, X, constant(MEAN), constant(1.3)).to_order(3),
    Case(stats.norm.cdf, np.float32(X), np.float32(0.2), scale=2),
    Case(stats.norm.logpdf, [0.2, 0.5], [0.1, 0.3], 1.5),
    Case(stats.t.logpdf, X, df=3, scale=2.0),
    lean(Case(stats.gamma.logcdf, 1.2, 2.6)),
    lean(Case(stats.t.isf, 0.1, 2.6)),
    lean(Case(stats.beta.sf, 0.7, 1.7, 2.6)),
    Case(stats.genextreme.logpdf, X, 0.0),
    Case(stats.genpareto.ppf, 0.4, 0.0),
    Case(stats.vonmises.logpdf, X, 0.4),
    Case(stats.truncnorm.logpdf, 0.2, -1.0, constant(np.inf)),
    lean(Case(stats.gamma.logsf, np.array([-1.0, 2.0]), 1.5)),
    Case(stats.norm, X, MEAN, 1.3).through(frozen("logpdf")),
    Case(stats.multivariate_normal, X, MEAN, COV).through(frozen("logpdf")),
    Case(stats.multivariate_normal.logpdf, X[0], MEAN, COV, allow_singular=True),
    Case(stats.multivariate_normal.pdf, X, MEAN, ALPHA),
    Case(stats.multivariate_normal.logpdf, X, MEAN, 1.5),
    Case(stats.multivariate_normal.logpdf, X[0], 0.3, 1.5),
    Case(stats.multivariate_normal.logpdf, X[None], cov=COV),
    Case(stats.multivariate_normal.entropy, None, COV),
    lean(Case(stats.multivariate_t.logpdf, X, MEAN, COV, 3.5)),
    Case(stats.multivariate_t.pdf, X[0], MEAN, df=2),
    Case(stats.dirichlet.logpdf, np.array([0.2, 0.3]), ALPHA),
    Case(stats.dirichlet.pdf, constant(np.array([[0.2, 0.1], [0.3, 0.5], [0.5, 0.4]])), ALPHA),
    Case(stats.zscore, X, 1, ddof=1),
    lean(Case(stats.skew, X, None, False)),
    lean(Case(stats.kurtosis, X, axis=None, fisher=False, bias=False)),
    lean(Case(stats.gmean, np.exp(X), 1, weights=ALPHA)),
    lean(Case(stats.entropy, ALPHA)),
    lean(Case(stats.entropy, np.exp(X), ALPHA, 2.0, axis=1)),
    Case(stats.dirichlet.entropy, ALPHA),
    *(
        Case(f, np.array([[1, 0, 3], [2, 1, 1]]), 4, ALPHA).through(lambda f, x, n, p: f(x, n, p / np.sum(p)))
        for f in (stats.multinomial.logpmf, stats.multinomial.pmf)
    ),
]
