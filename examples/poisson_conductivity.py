"""Recover a conductivity field from the temperatures that it gives, through a sparse Poisson solve.

Run it as `python examples/poisson_conductivity.py [plot.png]`.
"""

import sys

import numpy as np
from scipy.optimize import minimize

import chainrules as cr
from chainrules.scipy import sparse
from chainrules.scipy.sparse.linalg import spsolve


def temperatures(conductivity, sources):
    """Solve -div(k grad u) = f on the unit square, with u = 0 on its edge, by finite volumes."""
    n = len(conductivity)
    k, cells = conductivity.ravel(), np.arange(n * n).reshape(n, n)
    one = np.concatenate([cells[:-1].ravel(), cells[:, :-1].ravel()])
    other = np.concatenate([cells[1:].ravel(), cells[:, 1:].ravel()])
    edge = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    face = 2 / (1 / k[one] + 1 / k[other])
    values = np.concatenate([face, face, -face, -face, 2 * k[edge]])
    rows, columns = np.concatenate([one, other, one, other, edge]), np.concatenate([one, other, other, one, edge])
    return spsolve(sparse.csc_array((values, (rows, columns)), shape=(n * n, n * n)), sources / n**2)


def main(n=32, plot="poisson_conductivity.png"):
    from matplotlib.figure import Figure

    x, y = np.meshgrid(*2 * [(np.arange(n) + 0.5) / n])
    truth = np.exp(-((x - 0.35) ** 2 + (y - 0.6) ** 2) / 0.04) - 0.7 * np.exp(-((x - 0.7) ** 2 + (y - 0.3) ** 2) / 0.03)
    sources = np.stack([np.ones(n * n), 4 * x.ravel() - 2, 4 * y.ravel() - 2], axis=1)
    measured = temperatures(np.exp(truth), sources)

    def misfit(log_k):
        field = log_k.reshape(n, n)
        roughness = np.sum(np.diff(field, axis=0) ** 2) + np.sum(np.diff(field, axis=1) ** 2)
        return 1e6 * np.mean((temperatures(np.exp(field), sources) - measured) ** 2) + 1e-4 * roughness

    fit = minimize(cr.value_and_grad(misfit), np.zeros(n * n), jac=True, method="L-BFGS-B", options={"maxiter": 4 * n})
    found = fit.x.reshape(n, n)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    print(f"{n * n} unknowns, {fit.nit} iterations: relative error of the log-conductivity {error:.3f}")
    assert error < 0.1

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    for axes, field, title in zip(figure.subplots(1, 2), (truth, found), ("true", "recovered")):
        image = axes.imshow(field, vmin=truth.min(), vmax=truth.max(), origin="lower", extent=(0, 1, 0, 1))
        axes.set_title(title)
    figure.colorbar(image, label="log conductivity")
    figure.savefig(plot)


if __name__ == "__main__":
    main(32, *sys.argv[1:2])
