"""Reductions, statistics, calculus and polynomials."""

import functools

import numpy as np


def near_one(rng, *shape):
    """Numbers whose products neither overflow nor vanish."""
    return np.exp(rng.normal(0, 0.01, shape))


def on_vector(f, *args, **kwargs):
    return lambda n, rng: (functools.partial(f, **kwargs) if kwargs else f, (near_one(rng, n), *args))


def with_a_zero(f):
    return lambda n, rng: (f, (near_one(rng, n) * (np.arange(n) != n // 2),))


def on_rows(f):
    return lambda n, rng: (f, (near_one(rng, n // 10, 10), 1))


REDUCTIONS = (np.sum, np.mean, np.max, np.prod, np.var, np.std, np.median, np.cumsum, np.cumprod)
OTHERS = (np.ptp, np.average, np.nansum, np.nanmean, np.nanstd, np.nanmax, np.nanmedian, np.diff, np.gradient)
UFUNCS = (np.add, np.multiply, np.maximum, np.logaddexp, np.hypot, np.subtract)

CASES = {
    **{f.__name__: on_vector(f) for f in (*REDUCTIONS, *OTHERS, np.trapezoid, np.polyder, np.polyint)},
    **{f"{f.__name__} of rows": on_rows(f) for f in REDUCTIONS},
    **{f"{f.__name__} with a zero": with_a_zero(f) for f in (np.prod, np.cumprod)},
    **{f"{u.__name__}.reduce": on_vector(u.reduce) for u in UFUNCS},
    **{f"{u.__name__}.accumulate": on_vector(u.accumulate) for u in UFUNCS},
    **{
        f"{u.__name__}.reduceat": lambda n, rng, u=u: (u.reduceat, (near_one(rng, n), np.arange(0, n, 7)))
        for u in UFUNCS
    },
    "multiply.outer": lambda n, rng: (np.multiply.outer, (near_one(rng, int(n**0.5)), near_one(rng, int(n**0.5)))),
    "quantile": on_vector(np.quantile, np.linspace(0.1, 0.9, 9)),
    "cov": lambda n, rng: (np.cov, (near_one(rng, 10, n // 10),)),
    "corrcoef": lambda n, rng: (np.corrcoef, (near_one(rng, 10, n // 10),)),
    "bincount": lambda n, rng: (np.bincount, (rng.integers(0, 100, n), near_one(rng, n))),
    "histogram": lambda n, rng: (np.histogram, (near_one(rng, n), 20, None, True, near_one(rng, n))),
    "convolve": lambda n, rng: (np.convolve, (near_one(rng, n), near_one(rng, 15))),
    "correlate at few lags": lambda n, rng: (np.correlate, (near_one(rng, n), near_one(rng, n - 15))),
    "interp": lambda n, rng: (np.interp, (rng.random(n), np.linspace(0, 1, n // 10), near_one(rng, n // 10))),
    "linspace": lambda n, rng: (np.linspace, (0.5, 2.0, n)),
    "geomspace": lambda n, rng: (np.geomspace, (0.5, 2.0, n)),
    "polyval": lambda n, rng: (np.polyval, (near_one(rng, 6), near_one(rng, n))),
    "vander": on_vector(np.vander, 5),
    "polyfit": lambda n, rng: (np.polyfit, (rng.random(n), rng.random(n), 3)),
    "roots": lambda n, rng: (np.roots, (near_one(rng, int(n**0.4)),)),
}
