import numpy as np

from chainrules.scipy.spatial import _metrics, distance
from tests.rules.case import Case

rng = np.random.default_rng(0)
A, B, W = rng.uniform(0.2, 2, (4, 3)), rng.uniform(0.2, 2, (2, 3)), np.array([0.5, 1.0, 2.0])
WEIGHTED = ["braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine", "euclidean", "sqeuclidean"]

CASES = [
    Case(_metrics.euclidean_root, W),
    *(Case(distance.cdist, A, B, name) for name in [*WEIGHTED, "jensenshannon", "seuclidean", "mahalanobis"]),
    *(Case(getattr(distance, name), A[0], B[0], W) for name in [*WEIGHTED, "seuclidean"]),
    Case(distance.cdist, A, B, W).through(lambda f, a, b, w: f(a, b, "cosine", w=w)),
    Case(distance.cdist, A, B, "minkowski", p=3, w=W),
    Case(distance.cdist, A, B, lambda u, v: np.sum(np.sin(u - v))),
    Case(distance.pdist, A).to_order(3),
    Case(distance.pdist, np.float32(A), metric="sqeuclidean"),
    Case(distance.pdist, A, "seuclidean"),
    Case(distance.pdist, np.array([[0.0, 1.0], [0.0, 2.5]]), "minkowski"),
    Case(distance.minkowski, A[0], B[0], 1.5, W),
    Case(distance.mahalanobis, A[0], B[0], A[:3]),
    Case(distance.jensenshannon, A[:2], B, 2.0, axis=1, keepdims=True),
    Case(distance.squareform, W),
    Case(distance.squareform, A[:3], checks=False),
]
