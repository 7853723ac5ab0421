"""`vmap` and whole Jacobians: CPU time against the usual other way, and growth when the problem is ten times larger.

python benchmarks/batches.py [-k NAME]
"""

import argparse
import time
import tracemalloc
from functools import partial

import numpy as np
from scipy.optimize import approx_fprime

import chainrules as cr

rng = np.random.default_rng(0)


def curve_fit(n):
    """Two peaks on a decay: 8 parameters, n points."""
    t, p = np.linspace(1, 250, n), np.array([97, 0.009, 100, 65, 20, 70, 178, 16.5])

    def model(p):
        peaks = p[2] * np.exp(-(((t - p[3]) / p[4]) ** 2)) + p[5] * np.exp(-(((t - p[6]) / p[7]) ** 2))
        return p[0] * np.exp(-p[1] * t) + peaks

    return partial(cr.jacobian(model), p), partial(approx_fprime, p, model)


def hessian(n):
    """Logistic regression: 200 weights, n rows."""
    w, rows = rng.normal(size=200) / 20, rng.normal(size=(n, 200))

    def loss(w):
        return np.sum(np.log1p(np.exp(rows @ w))) + 0.5 * np.sum(w * w)

    return partial(cr.hessian(loss), w), lambda: [cr.hvp(loss, w, unit) for unit in np.eye(200)]


def square_jacobian(n):
    """A boundary value problem with n unknowns. The result alone grows a hundredfold."""

    def residual(u):
        return np.diff(u, 2, prepend=0, append=0) + np.exp(u) / n**2

    u = rng.random(n)
    return partial(cr.jacobian(residual), u), partial(approx_fprime, u, residual)


def example_gradients(n, wrap=lambda f: f):
    """A layer of 20 by 10 weights, n examples."""
    weights, rows = rng.normal(size=(20, 10)), rng.normal(size=(n, 20))
    gradient = cr.grad(lambda weights, row: np.sum(np.tanh(np.tanh(row @ weights) - 0.5) ** 2))
    return partial(wrap(cr.vmap(gradient, (None, 0))), weights, rows), lambda: [gradient(weights, row) for row in rows]


def small_systems(n):
    """The gradient through n linear systems of 4 unknowns."""
    stack, b = rng.normal(size=(n, 4, 4)) + 4 * np.eye(4), rng.normal(size=4)
    gradient = cr.grad(lambda a: np.sum(np.linalg.solve(a, b) ** 2))
    return partial(cr.vmap(gradient), stack), lambda: [gradient(a) for a in stack]


JOBS = {
    "curve_fit": (curve_fit, 250, "finite differences"),
    "hessian": (hessian, 1000, "a loop of hvp"),
    "square_jacobian": (square_jacobian, 1000, "finite differences"),
    "example_gradients": (example_gradients, 5000, "a loop of grad"),
    "compiled_gradients": (partial(example_gradients, wrap=cr.compile), 5000, "a loop of grad"),
    "small_systems": (small_systems, 5000, "a loop of grad"),
}


def milliseconds(run):
    """The best of the runs that fit in half a second."""
    times = []
    while sum(times) < 0.5:
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return 1e3 * min(times)


def peak_megabytes(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="NAME")
    wanted = parser.parse_args().k
    print(f"{'job':20}{'n':>6}{'ms':>9}{'other, ms':>11}{'ms at 10 n':>12}{'growth':>8}{'peak MB':>9}  the other way")
    for name, (build, n, against) in JOBS.items():
        if wanted in name:
            (ours, other), large = build(n), build(10 * n)[0]
            np.testing.assert_allclose(found := ours(), other(), atol=1e-4 * np.abs(found).max())
            small, theirs, big = map(milliseconds, (ours, other, large))
            row = f"{name:20}{n:6}{small:9.2f}{theirs:11.2f}{big:12.1f}{big / small:8.1f}{peak_megabytes(large):9.0f}"
            print(f"{row}  {against}", flush=True)


if __name__ == "__main__":
    main()
