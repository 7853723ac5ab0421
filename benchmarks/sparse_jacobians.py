"""Sparse Jacobians with no pattern given, beside SciPy's finite differences given the pattern and its colouring.

    OMP_NUM_THREADS=1 python benchmarks/sparse_jacobians.py [-k NAME] [--size N] [--picture]

Each problem is also run at ten times the size. Linear growth is a ratio of 10. `--picture` redraws docs/sparsity.png.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from scaling import peak_megabytes
from scipy.optimize._numdiff import approx_derivative, group_columns

import chainrules as cr
from chainrules.patterns.colouring import colour


def bratu(n):
    side = math.isqrt(n)

    def residual(u):
        grid = np.pad(u.reshape(side, side), 1)
        around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        return np.ravel(around - 4 * grid[1:-1, 1:-1]) + np.exp(u) / side**2

    return residual, side * side


def triangles(n):
    side = math.isqrt(n)
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return np.concatenate([corners + np.array([0, 1, side]), corners + np.array([1, side, side + 1])]), side * side


def finite_elements(n):
    cells, size = triangles(n)
    stiffness = np.random.default_rng(0).normal(size=(len(cells), 3, 3))

    def residual(u):
        forces = np.einsum("eij,ej->ei", stiffness, u[cells]) * np.exp(np.mean(u[cells], axis=1, keepdims=True))
        return np.bincount(cells.ravel(), forces.ravel(), size)

    return residual, size


def upwind(n):
    return lambda u: -u * np.where(u > 0.5, u - np.roll(u, 1), np.roll(u, -1) - u), n


def area_hessian(n):
    cells, size = triangles(n)
    return lambda u: np.sum(np.sqrt(1 + np.sum(np.diff(u[cells], axis=1) ** 2, axis=1))), size


def arrow(n):
    return lambda u: np.concatenate([[np.sum(u**2)], u[0] * u[1:]]), n


PROBLEMS = [bratu, finite_elements, upwind, area_hessian, arrow]


def milliseconds(run, repeats=5):
    best, begun = math.inf, time.process_time()
    for _ in range(repeats):
        start, count = time.process_time(), 0
        while (spent := time.process_time() - start) < 0.04:
            run()
            count += 1
        best = min(best, spent / count)
        if time.process_time() - begun > 2:
            break
    return 1e3 * best


def measure(problem, n):
    """The times of a first call, a later one and a compiled one, and the first call's peak memory."""
    f, size = problem(n)
    u = np.random.default_rng(0).random(size)
    transform = cr.hessian if problem is area_hessian else cr.jacobian
    jacobian, compiled = transform(f, sparse=True), cr.compile(transform(f, sparse=True))
    found = jacobian(u)
    assert abs(compiled(u) - found).max() <= 1e-12 * abs(found).max()
    runs = [lambda: transform(f, sparse=True)(u), lambda: jacobian(u), lambda: compiled(u)]
    return np.array([*map(milliseconds, runs), peak_megabytes(runs[0])]), f, u, found


def by_differences(f, u, found):
    pattern = found.copy()
    pattern.data[:] = 1
    sparsity = pattern, group_columns(pattern)
    assert abs(approx_derivative(f, u, "2-point", sparsity=sparsity) - found).max() <= 1e-4 * abs(found).max()
    return milliseconds(lambda: approx_derivative(f, u, "2-point", sparsity=sparsity))


def draw(path):
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    residual, size = bratu(25)[0], 26
    pattern = cr.sparsity(lambda u: np.append(residual(u[:-1]) + u[-1], np.sum(u**2)))(np.zeros(size))
    colouring = colour(pattern)
    (rows, columns), forward = pattern.nonzero(), colouring.columns.max() + 1
    apart = colouring.rows[rows] >= 0
    shades = np.where(
        apart[:, None], [0.15, 0.15, 0.15], np.delete(colormaps["tab10"].colors, 7, 0)[colouring.columns[columns]]
    )
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    panels = figure.subplots(1, 3, width_ratios=[size, size, forward], sharey=True)
    views = [
        ("the pattern that is found", "column", size, rows, columns, 0.4),
        (f"{forward} colours of columns, and 1 row apart", "column", size, rows, columns, shades),
        (f"{forward} passes", "colour", forward, rows[~apart], colouring.columns[columns[~apart]], shades[~apart]),
    ]
    for axes, (title, label, width, ys, xs, fill) in zip(panels, views):
        image = np.full((pattern.shape[0], width, 3), 0.96)
        image[ys, xs] = fill
        axes.pcolormesh(np.arange(width), np.arange(len(image)), image, edgecolors="white", linewidth=0.5)
        axes.set(aspect="equal", xlabel=label, frame_on=False)
        axes.set_title(title, fontsize=11)
    panels[0].set(ylabel="row", ylim=(pattern.shape[0] - 0.5, -0.5))
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", metavar="NAME")
    parser.add_argument("--size", type=int, default=10_000, metavar="N")
    parser.add_argument("--picture", action="store_true")
    options = parser.parse_args()
    if options.picture:
        return draw(Path(__file__).parents[1] / "docs/sparsity.png")
    titles = "first, ms", "later, ms", "compiled, ms", "peak MB"
    print(f"{'problem':17}{'differences, ms':>16}" + "".join(f"{title:>14}{'growth':>7}" for title in titles))
    for problem in (p for p in PROBLEMS if options.k in p.__name__):
        (small, f, u, found), (large, *_) = measure(problem, options.size), measure(problem, 10 * options.size)
        # A full row leaves SciPy a colour for each column.
        theirs = (
            math.nan if problem is arrow else by_differences(cr.grad(f) if problem is area_hessian else f, u, found)
        )
        figures = "".join(f"{a:14.2f}{b / a:7.1f}" for a, b in zip(small, large))
        print(f"{problem.__name__:17}{theirs:16.2f}{figures}", flush=True)


if __name__ == "__main__":
    main()
