"""Calls of chainrules.scipy on about n numbers."""

import math

import numpy as np

from chainrules.scipy import fft, integrate, linalg, signal, special, stats
from chainrules.scipy.spatial import distance


def matrix(n, rng):
    side = math.isqrt(n)
    return rng.normal(size=(side, side)) / math.sqrt(side) / 3 + np.eye(side)


def system(f):
    return lambda n, rng: (f, (matrix(n, rng), rng.normal(size=math.isqrt(n))))


def on_vector(f):
    return lambda n, rng: (f, (rng.uniform(0.5, 5, n),))


def on_matrix(f):
    return lambda n, rng: (f, (matrix(n, rng),))


CASES = {
    **{
        name: on_vector(getattr(special, name))
        for name in ("gammaln", "psi", "erfcx", "log_ndtr", "logsumexp", "softmax")
    },
    "gammainc in x": on_vector(lambda x: special.gammainc(2.5, x)),
    "gammainc in a": on_vector(lambda a: special.gammainc(a, 2.5)),
    "norm.logpdf": on_vector(lambda x: stats.norm.logpdf(x, 0.5, 2.0)),
    "solve": system(linalg.solve),
    "solve_triangular": system(linalg.solve_triangular),
    "solve_banded": lambda n, rng: (
        lambda ab, b: linalg.solve_banded((1, 1), ab, b),
        (rng.uniform(size=(3, n)) + np.array([[0], [3], [0]]), rng.normal(size=n)),
    ),
    **{name: on_matrix(getattr(linalg, name)) for name in ("expm", "sqrtm", "logm")},
    "lu": on_matrix(lambda a: linalg.lu_factor(a)[0]),
    "lyapunov": on_matrix(lambda a: linalg.solve_continuous_lyapunov(a, a)),
    "dct": on_vector(fft.dct),
    "convolve": lambda n, rng: (signal.convolve, (rng.normal(size=n), rng.normal(size=9))),
    "convolve2d": lambda n, rng: (signal.convolve2d, (matrix(n, rng), rng.normal(size=(3, 3)))),
    "lfilter": lambda n, rng: (signal.lfilter, (rng.normal(size=3), np.array([1, 0.5, 0.2]), rng.normal(size=n))),
    "simpson": on_vector(integrate.simpson),
    "cdist": lambda n, rng: (distance.cdist, tuple(rng.normal(size=(2, math.isqrt(n), 3)))),
}
