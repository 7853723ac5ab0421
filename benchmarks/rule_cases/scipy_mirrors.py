"""Calls of chainrules.scipy on about n numbers."""

import math

import numpy as np

from chainrules.scipy import fft, integrate, interpolate, linalg, ndimage, signal, special, stats
from chainrules.scipy.spatial import distance
from chainrules.scipy.spatial.transform import Rotation


def matrix(n, rng):
    side = math.isqrt(n)
    return rng.normal(size=(side, side)) / math.sqrt(side) / 3 + np.eye(side)


def system(f):
    return lambda n, rng: (f, (matrix(n, rng), rng.normal(size=math.isqrt(n))))


def on_vector(f):
    return lambda n, rng: (f, (rng.uniform(0.5, 5, n),))


def on_matrix(f):
    return lambda n, rng: (f, (matrix(n, rng),))


def through_data(make):
    """In the knots, the values and as many query points."""
    return lambda n, rng: (
        lambda x, y, at: make(x, y)(at),
        (np.arange(n) + rng.uniform(0, 0.5, n), rng.normal(size=n), np.sort(rng.uniform(1, n - 1, n))),
    )


def on_grid(method):
    def case(n, rng):
        x = np.arange(float(math.isqrt(n)))
        return (
            lambda values, at: interpolate.RegularGridInterpolator((x, x), values, method)(at),
            (matrix(n, rng), rng.uniform(0, x[-1], (n, 2))),
        )

    return case


def scattered(count, **options):
    return lambda n, rng: (
        lambda y, d, at: interpolate.RBFInterpolator(y, d, **options)(at),
        tuple(rng.normal(size=(3, count(n), 2))),
    )


def on_image(f, *args):
    return lambda n, rng: (f, (matrix(n, rng), *args))


def on_vectors(f):
    return lambda n, rng: (f, tuple(rng.normal(size=(2, n // 3, 3))))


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
    "savgol_filter": on_vector(lambda x: signal.savgol_filter(x, 11, 3)),
    **{
        f"interpolate.{name}": through_data(getattr(interpolate, name))
        for name in ("CubicSpline", "PchipInterpolator", "make_interp_spline", "interp1d")
    },
    "interpolate, periodic": through_data(
        lambda x, y: interpolate.CubicSpline(x, y * (x > 1) * (x < x[-1]), 0, "periodic")
    ),
    **{f"interpolate, {method} grid": on_grid(method) for method in ("linear", "cubic")},
    "interpolate.RBFInterpolator": scattered(math.isqrt),
    "interpolate, neighbors": scattered(lambda n: n // 100, neighbors=10),
    "ndimage.gaussian_filter": on_image(ndimage.gaussian_filter, 2.0),
    "ndimage.uniform_filter": on_vector(lambda x: ndimage.uniform_filter(x, len(x) // 10)),
    "ndimage.convolve": on_image(ndimage.convolve, np.ones((5, 5))),
    "ndimage.shift": on_image(ndimage.shift, np.array([0.3, -1.6])),
    "ndimage.affine_transform": on_image(ndimage.affine_transform, np.array([[0.9, 0.1], [-0.1, 0.9]])),
    "ndimage.map_coordinates": lambda n, rng: (
        lambda image, at: ndimage.map_coordinates(image, at, order=1),
        (matrix(n, rng), rng.uniform(0, math.isqrt(n), (2, n))),
    ),
    "Rotation.apply": on_vectors(lambda v, x: Rotation.from_rotvec(v).apply(x)),
    "Rotation product": on_vectors(lambda u, v: (Rotation.from_euler("xyz", u) * Rotation.from_mrp(v)).as_rotvec()),
}
