"""One call of each variant of each bijector, at a point inside its domain."""

import numpy as np

from chainrules import bijectors as bj

rng = np.random.default_rng(0)
M, N = rng.normal(size=(2, 3, 3))
PD = M @ M.T + np.eye(3)
POINTS = rng.dirichlet(np.full(4, 4.0), 2).T
s = np.array([0.5, -1.5, 2.0])


def scaled_sine(w):
    return lambda x, t=1.0: np.sin(w * t * x)


def quadratic(W):
    return lambda X: -np.sum((W @ X) ** 2) / 50


CASES = {
    "map_concat": (bj.map_concat, scaled_sine(0.7), s, M[0]),
    "map_concat-ragged": (bj.map_concat, scaled_sine(0.7), [s[:2], 0.3, M[0]], range(1, 4)),
    "map_concat-rows": (bj.map_concat, np.cumsum, M),
    "map_columns": (bj.map_columns, scaled_sine(s), M[:, :2]),
    "map_columns-paired": (bj.map_columns, scaled_sine(0.7), M, s),
    "map_columns-scalars": (bj.map_columns, np.linalg.norm, M),
    "sum_columns": (bj.sum_columns, lambda c, t: t * (c @ c), M, s),
    "sum_columns-vectors": (bj.sum_columns, scaled_sine(0.7), M, s),
    "log": (bj.log_logabsdetjac, POINTS[:, 0]),
    "log-batch": (bj.log_logabsdetjac, POINTS),
    "scale-entries": (bj.scale_logabsdetjac, -1.5, POINTS, 0),
    "scale-scalar": (bj.scale_logabsdetjac, -1.5, POINTS, 1),
    "scale-vector": (bj.scale_logabsdetjac, s, M[:, :2], 1),
    "scale-matrix": (bj.scale_logabsdetjac, M, s, 1),
    "replace_diag-log": (bj.replace_diag, np.log, PD),
    "replace_diag-exp": (bj.replace_diag, np.exp, M),
    "replace_diag-closure": (bj.replace_diag, scaled_sine(0.7), M),
    "replace_diag-constant": (bj.replace_diag, lambda diagonal: 1.0, M),
    "lower": (bj.lower, M[:2]),
    "getpd": (bj.getpd, M),
    "pd_link": (bj.pd_link, PD),
    "pd_logpdf": (bj.pd_logpdf_with_trans, quadratic(N), PD, True),
    "pd_logpdf-plain": (bj.pd_logpdf_with_trans, quadratic(N), PD, False),
    "simplex_link": (bj.simplex_link, POINTS[:, 0]),
    "simplex_link-unprojected": (bj.simplex_link, POINTS, False),
    "simplex_invlink": (bj.simplex_invlink, M[:, :2]),
    "simplex_invlink-centre": (bj.simplex_invlink, np.zeros(3)),
    "simplex_invlink-unprojected": (bj.simplex_invlink, np.array([[0.3, -1, 0.2], [0.05, 0.9, -2]]), False),
    "simplex_logabsdetjac": (bj.simplex_logabsdetjac, POINTS[:, 0]),
    "simplex_logabsdetjac-batch": (bj.simplex_logabsdetjac, POINTS),
    "locscale_minimum": (bj.locscale_minimum, 1.0, 2.0, -3.0),
    "locscale_maximum": (bj.locscale_maximum, 1.0, 2.0, 3.0),
    "lkj_invlink": (bj.lkj_invlink, rng.normal(size=(4, 4))),
    "lkj_invlink-zero": (bj.lkj_invlink, np.zeros((3, 3))),
    "lkj_link": (bj.lkj_link, bj.lkj_invlink(rng.normal(size=(4, 4)) / 2)),
    "lkj_link-identity": (bj.lkj_link, np.eye(3)),
}


def as_loss(name):
    """The case as a call on its float arguments alone, those arguments, and weights for its result."""
    f, *args = CASES[name]
    moving = [i for i, x in enumerate(args) if isinstance(x, (float, np.ndarray))]

    def call(*xs):
        given = dict(zip(moving, xs))
        return f(*(given.get(i, x) for i, x in enumerate(args)))

    weights = np.random.default_rng(1).uniform(0.5, 1.5, np.shape(f(*args)))
    return call, [args[i] for i in moving], weights
