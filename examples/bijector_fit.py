"""Fit a simplex, a covariance matrix and a correlation matrix with scipy.optimize, in unconstrained coordinates.

The data come from a mixture of three Gaussians. The first has a free covariance; the second is standardised, so it has
a correlation matrix; the third is spherical. The fit is the posterior's mode in those coordinates, under flat priors on
the weights, on the covariance and on the correlation's coordinates.

    python examples/bijector_fit.py [plot.png]
"""

import sys
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import chainrules as cr
from chainrules import bijectors as bj


class Model(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariance: np.ndarray
    correlation: np.ndarray

    def components(self):
        return zip(self.weights, self.means, (self.covariance, self.correlation, np.eye(3)))


TRUTH = Model(
    weights=np.array([0.5, 0.3, 0.2]),
    means=np.array([[-3.0, 0.0, 1.0], [3.0, 2.0, 0.0], [2.0, -3.0, -1.0]]),
    covariance=np.array([[2.0, 0.9, -0.5], [0.9, 1.5, 0.3], [-0.5, 0.3, 0.8]]),
    correlation=np.array([[1.0, -0.7, 0.4], [-0.7, 1.0, -0.2], [0.4, -0.2, 1.0]]),
)


def constrain(free):
    W = bj.lkj_invlink(free.correlation)
    return Model(
        bj.simplex_invlink(free.weights), free.means, bj.getpd(bj.replace_diag(np.exp, free.covariance)), W.T @ W
    )


def log_normal(data, mean, covariance):
    """Up to a constant."""
    centred = data - mean
    return -(np.sum(centred @ np.linalg.inv(covariance) * centred, axis=1) + np.linalg.slogdet(covariance)[1]) / 2


def log_posterior(free, data):
    model = constrain(free)
    terms = np.stack([np.log(weight) + log_normal(data, *normal) for weight, *normal in model.components()])
    log_jacobian = bj.pd_logpdf_with_trans(lambda X: 0.0, model.covariance, True) - bj.simplex_logabsdetjac(
        model.weights
    )
    return np.sum(np.logaddexp.reduce(terms)) + log_jacobian


def fit(data):
    rough_means = np.array([[-1.0, 0, 0], [1, 1, 0], [1, -1, 0]])
    start = Model(bj.simplex_link(np.full(3, 1 / 3)), rough_means, bj.pd_link(np.eye(3)), bj.lkj_link(np.eye(3)))
    vector, unflatten = cr.flatten(start)
    objective = cr.value_and_grad(lambda vector: -log_posterior(unflatten(vector), data) / len(data))
    result = minimize(objective, vector, jac=True, method="BFGS")
    assert result.success, result.message
    return constrain(unflatten(result.x))


def plot(data, found, path):
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(*data[:2000, :2].T, ".", color="0.75", markersize=3)
    angles = np.linspace(0, 2 * np.pi, 200)
    for model, label, style in ((found, "fitted", "C3-"), (TRUTH, "true", "k--")):
        for _, mean, covariance in model.components():
            ellipse = mean[:2, None] + 2 * np.linalg.cholesky(covariance[:2, :2]) @ [np.cos(angles), np.sin(angles)]
            (line,) = left.plot(*ellipse, style)
        line.set_label(label)
    left.set(title="Components, at two standard deviations", xlabel="$x_0$", ylabel="$x_1$", aspect="equal")
    left.legend()
    right.axline((0, 0), slope=1, color="0.75", zorder=0)
    entries = {"weights": slice(None), "covariance": np.tril_indices(3), "correlation": np.tril_indices(3, -1)}
    for (name, where), marker in zip(entries.items(), "os^"):
        right.plot(getattr(TRUTH, name)[where], getattr(found, name)[where], marker, fillstyle="none", label=name)
    right.set(title="Constrained parameters", xlabel="true", ylabel="fitted", aspect="equal")
    right.legend()
    figure.savefig(path, dpi=120)


def main(path="bijector_fit.png", count=20_000):
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(count, TRUTH.weights)
    samples = [
        rng.multivariate_normal(*normal, size, method="cholesky")
        for size, (_, *normal) in zip(sizes, TRUTH.components())
    ]
    data = rng.permutation(np.concatenate(samples))
    found = fit(data)
    # The largest standard errors, times sqrt(count): of a weight, a mean, a variance of 2, and a correlation.
    for name, error in zip(Model._fields, (0.5, 2.3, 4.0, 1.8)):
        worst = np.max(np.abs(getattr(found, name) - getattr(TRUTH, name)))
        print(f"{name}: off by at most {worst:.3f}")
        assert worst < 4 * error / np.sqrt(count)
    plot(data, found, path)


if __name__ == "__main__":
    main(*sys.argv[1:2])
