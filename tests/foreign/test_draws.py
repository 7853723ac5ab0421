"""Random draws under `adapt`: NumPy's own numbers, with the derivative at fixed noise."""

import numpy as np
import pytest

import chainrules as cr

P = np.array([0.5, 2.0])
COV = np.array([[2.0, 0.3, 0.1], [0.3, 1.0, -0.2], [0.1, -0.2, 0.5]])
GENERATORS = [np.random.default_rng, np.random.RandomState]

DRAWS = {
    **{name: lambda rng, p, name=name: getattr(rng, name)(p[0], p[1], 3) for name in ("laplace", "logistic", "gumbel")},
    "normal": lambda rng, p: rng.normal(p[:, None], scale=[1, p[0], 3]),
    "one_number": lambda rng, p: rng.normal(loc=p[0]) * p[1],
    "lognormal": lambda rng, p: rng.lognormal(sigma=p, size=(3, 2)),
    "uniform": lambda rng, p: rng.uniform(-p[0], p),
    "exponential": lambda rng, p: rng.exponential(p[1], 2),
    "rayleigh": lambda rng, p: rng.rayleigh(p),
    "mean_alone": lambda rng, p: rng.multivariate_normal(p, np.ones((2, 2)), 3),
    "covariance": lambda rng, p: rng.multivariate_normal(np.zeros(3), COV * p[0] + np.diag([p[1], 0, 0]), (2, 1)),
    "repeated_eigenvalues": lambda rng, p: rng.multivariate_normal(p, p[1] ** 2 * np.eye(2)),
}


@pytest.mark.parametrize("make", GENERATORS)
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_draw_is_numpys_and_leaves_the_generator_as_numpy_does(draw, make):
    def f(p):
        rng = make(1)
        return draw(rng, p) + rng.random()

    np.testing.assert_allclose(cr.vjp(cr.adapt(f), P)[0], f(P), rtol=1e-13, strict=True)
    cr.testing.test_grads(cr.adapt(f), P, order=2 if make is np.random.default_rng else 1)


@pytest.mark.parametrize("method", ["svd", "eigh", "cholesky"])
def test_each_factor_of_a_covariance(method):
    def f(cov):
        return np.random.default_rng(1).multivariate_normal(np.zeros(3), cov + cov.T, 2, method=method)

    cr.testing.test_grads(cr.adapt(f), COV)


def test_draws_with_repeated_eigenvalues_follow_the_covariance():
    def covariance(rho):
        noise = np.random.default_rng(0).multivariate_normal([0, 0], np.eye(2), 4)
        draws = np.random.default_rng(0).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 4)
        root = np.linalg.pinv(noise) @ draws
        return root.T @ root

    np.testing.assert_allclose(cr.jacobian(cr.adapt(covariance))(0.0), [[0, 1], [1, 0]], atol=1e-12)


@pytest.mark.parametrize(
    "draw, error, words",
    [
        (lambda rng, p: rng.normal(0, -p), ValueError, "scale < 0"),
        (lambda rng, p: rng.normal(p, size=3), ValueError, "shape"),
        (lambda rng, p: rng.gamma(p), cr.NoRuleError, "gamma"),
        (lambda rng, p: rng.multivariate_normal(p, np.outer(p, p)), cr.NoRuleError, "singular"),
    ],
)
def test_a_refused_draw_leaves_the_generator_alone(draw, error, words):
    rng = np.random.default_rng(0)
    with pytest.raises(error, match=words):
        cr.vjp(cr.adapt(lambda p: draw(rng, p)), P)
    assert rng.random() == np.random.default_rng(0).random()
