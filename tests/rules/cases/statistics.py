"""Quantiles, covariances and histograms."""

import numpy as np

from chainrules.rules import moments
from chainrules.testing import constant
from tests.rules.case import Case
from tests.rules.cases.reductions import GAPS, M, T, V, Z, second_order_once, signed

METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull linear
median_unbiased normal_unbiased lower higher midpoint nearest""".split()  # noqa: SIM905
Q = np.array([0.04, 0.43, 0.71])
SAMPLES = np.array([-0.93, 0.41, 0.12, 0.87, -0.35, 0.66, -0.18])
WEIGHTS = np.abs(signed(7))
EDGES = np.array([-0.8, -0.1, 0.5, 1.0])
POINTS = np.stack([SAMPLES, SAMPLES[::-1] ** 3], axis=1)

CASES = [
    Case(np.quantile, V, Q),
    *(Case(np.quantile, V, Q, method=method) for method in METHODS),
    Case(np.quantile, T, 0.3, (0, 2), keepdims=True),
    Case(np.quantile, M.astype(np.float32), 0.3, 1),
    Case(np.quantile, M, constant(np.array([[0.0, 0.5], [1.0, 0.25]])), 0),
    Case(np.quantile, M, constant(Q), 1, method="inverted_cdf", weights=[1.0, 0.0, 2.5, 3.0]),
    Case(np.percentile, M, [30.0, 80.0], 1),
    Case(np.percentile, V, 30),
    Case(np.nanquantile, GAPS, Q, 0),
    Case(np.nanquantile, GAPS, 0.6, 1, method="inverted_cdf", weights=np.abs(M)),
    Case(np.nanpercentile, GAPS, 41.0, method="weibull", keepdims=True),
    Case(np.median, V),
    Case(np.median, 1.5),
    Case(np.median, T, (1, 2), keepdims=True),
    Case(np.median, M.astype(np.float32), -1),
    Case(np.median, Z, 0),
    Case(np.nanmedian, GAPS, 0),
    Case(np.cov, V),
    Case(np.cov, M),
    Case(np.cov, Z, Z[0].real, bias=True),
    Case(np.cov, M[:, :2], M[:, 2], False, ddof=2),
    Case(np.cov, V[None, :3], rowvar=False, ddof=0),
    Case(np.cov, M, None, True, False, None, [1, 2, 1, 3], np.abs(M[0])),
    Case(np.cov, Z, fweights=[1, 2, 4]),
    Case(np.cov, M.astype(np.float32), aweights=[0.5, 1.0, 2.0, 1.0], dtype=np.float32),
    Case(np.corrcoef, M),
    Case(np.corrcoef, V, V**2, False),
    Case(np.corrcoef, Z),
    Case(moments.clip_rounding, Z / 2),
    Case(np.bincount, np.array([0, 3, 3, 1, 0]), V),
    Case(np.bincount, np.array([0, 2, 2])).to_order(0),
    Case(np.bincount, [1, 1, 0], V[:3], 4),
    Case(np.histogram, SAMPLES, 3),
    Case(np.histogram, SAMPLES, "sturges", density=True),
    Case(np.histogram, SAMPLES, EDGES, None, True, WEIGHTS),
    Case(np.histogram, SAMPLES, 3, (-0.5, 1.1), True, WEIGHTS),
    Case(np.histogram, Z.real, 2, None, False, Z),
    Case(np.histogram_bin_edges, SAMPLES, 3),
    Case(np.histogram_bin_edges, SAMPLES, [-1.0, 0.0, 2.0]),
    Case(np.histogram2d, *POINTS.T, 2, None, True, WEIGHTS),
    Case(np.histogram2d, *POINTS.T, EDGES, None, None, WEIGHTS),
    Case(np.histogramdd, POINTS, [EDGES, 2], [None, (-1.0, 0.9)], True, WEIGHTS),
    Case(np.histogramdd, SAMPLES, 3, None, None, WEIGHTS),
]

second_order_once(CASES)
