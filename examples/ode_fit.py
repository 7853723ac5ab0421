"""Fit the rates and the initial state of the Lotka-Volterra equations to noisy counts.

Run it as `python examples/ode_fit.py [plot.png]`.
"""

import sys

import numpy as np
from scipy.optimize import least_squares

import chainrules as cr
from chainrules.scipy.integrate import solve_ivp


def populations(model, times, rtol=1e-5):
    birth, predation, death, growth = model["rates"]

    def rate(t, y):
        prey, predators = y
        return [prey * (birth - predation * predators), predators * (growth * prey - death)]

    return solve_ivp(rate, (0, times[-1]), model["start"], t_eval=times, rtol=rtol).y


def main(duration=10.0, noise=0.02, rtol=1e-5, plot="ode_fit.png"):
    from matplotlib.figure import Figure

    truth = {"rates": np.array([1.0, 0.5, 1.2, 0.4]), "start": np.array([5.0, 1.5])}
    times = np.linspace(0, duration, 25)
    counts = populations(truth, times) * (1 + noise * np.random.default_rng(0).normal(size=(2, times.size)))
    guess, unflatten = cr.flatten({"rates": np.array([1.2, 0.6, 1.0, 0.3]), "start": counts[:, 0]})

    def residuals(vector):
        return np.ravel(populations(unflatten(vector), times, rtol) / counts - 1)

    fit = least_squares(residuals, guess, jac=cr.jacobian(residuals), xtol=1e-2)
    found = unflatten(fit.x)
    print(f"{fit.njev} Jacobians: rates {found['rates'].round(3)}, start {found['start'].round(3)}")
    np.testing.assert_allclose(fit.x, cr.flatten(truth)[0], rtol=0.05)

    figure, fine = Figure(figsize=(7, 3.5), layout="constrained"), np.linspace(0, duration, 300)
    axes = figure.subplots()
    for name, seen, fitted in zip(("prey", "predators"), counts, populations(found, fine)):
        (line,) = axes.plot(fine, fitted, label=name)
        axes.plot(times, seen, ".", color=line.get_color())
    axes.set(xlabel="time", ylabel="population")
    axes.legend()
    figure.savefig(plot)


if __name__ == "__main__":
    main(plot=sys.argv[1] if sys.argv[1:] else "ode_fit.png")
