"""What the gradient through `solve_ivp` costs, beside central differences of SciPy's own solve.

    OMP_NUM_THREADS=1 python benchmarks/odes.py

Each time is the least CPU time of three turns. The exit status is 1 if a ratio passes its limit.
"""

import sys
import time

import numpy as np
import scipy.integrate

import chainrules as cr
from chainrules.scipy import integrate

TIGHT = {"rtol": 1e-8, "atol": 1e-11}


def kinetics(library, rates):
    """Robertson's three reactions, which are stiff."""

    def rate(t, y):
        slow, fast, back = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
        return [back - slow, slow - fast - back, fast]

    return library.solve_ivp(rate, (0, 400), [1.0, 0, 0], "BDF", **TIGHT).y[2, -1]


def pendulum(library, torques):
    """It is driven at one frequency for each parameter."""
    frequencies = np.linspace(0.2, 4, torques.size)

    def rate(t, y):
        return [y[1], torques @ np.sin(frequencies * t) - np.sin(y[0]) - y[1] / 5]

    return library.solve_ivp(rate, (0, 12), [1.0, 0.0], **TIGHT).y[0, -1]


def central_differences(f, x):
    return np.array([(f(x + d) - f(x - d)) / (2 * d.sum()) for d in np.diag(1e-3 * x)])


def measure(model, x):
    """The times of our gradient and of the differences, which must agree."""
    ways = cr.grad(lambda x: model(integrate, x)), lambda x: central_differences(lambda x: model(scipy.integrate, x), x)
    times = np.zeros((3, 2))
    for turn in times:
        results = []
        for i, way in enumerate(ways):
            start = time.process_time()
            results.append(way(x) * x)
            turn[i] = time.process_time() - start
        np.testing.assert_allclose(*results, atol=1e-2 * np.max(np.abs(results[1])))
    return times.min(axis=0)


def main():
    jobs = [
        (kinetics, np.array([0.04, 3e7, 1e4]), 1.0),
        (pendulum, np.linspace(0.01, 0.03, 40), 0.25),
        (pendulum, np.linspace(0.002, 0.006, 120), 0.25),
    ]
    missed = False
    for model, x, limit in jobs:
        ours, theirs = measure(model, x)
        missed |= ours > limit * theirs
        print(
            f"{model.__name__}, {x.size:3} parameters: {1e3 * ours:5.0f} ms, differences {1e3 * theirs:5.0f} ms, "
            f"ratio {ours / theirs:.2f} (limit {limit})"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
