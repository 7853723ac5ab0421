"""Distances at 0, where they have a kink and their squares have none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules.scipy.spatial import distance

P, VI = np.array([0.25, 0.75]), np.array([[2.0, 1.0], [1.0, 3.0]])


@pytest.mark.parametrize(
    ("f", "hessian"),
    [
        (lambda w: distance.mahalanobis(w, P, VI), 2 * VI),
        (lambda w: distance.cdist(w[None], P[None], "mahalanobis", VI=VI)[0, 0], 2 * VI),
        (lambda w: distance.minkowski(w, P, 2, P), np.diag(2 * P)),
        (lambda w: distance.jensenshannon(w, P), (np.diag(1 / P) - 1) / 4),
    ],
)
def test_a_squared_distance_is_exact_at_zero(f, hessian):
    assert_allclose(cr.grad(f)(P.copy()), 0)
    assert_allclose(cr.hessian(lambda w: f(w) ** 2)(P.copy()), hessian)
