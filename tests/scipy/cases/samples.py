import numpy as np

from chainrules.scipy import integrate
from tests.rules.case import Case

rng = np.random.default_rng(0)
Y = rng.normal(size=(4, 5))
X = np.cumsum(np.cumsum(rng.uniform(0.5, 1, (4, 5)), axis=0), axis=1)

CASES = [
    Case(integrate.trapezoid, Y, X[0]),
    Case(integrate.trapezoid, Y, None, 0.3, 0),
    Case(integrate.cumulative_trapezoid, Y, X, axis=0, initial=0),
    Case(integrate.cumulative_trapezoid, np.float32(Y), dx=0.5),
    Case(integrate.simpson, Y, X[0]),
    Case(integrate.simpson, Y * 1j, X, axis=0).to_order(1),
    Case(integrate.simpson, Y[:2], X[:2, 0], axis=0),
    Case(integrate.simpson, Y[:, 0], 0.3).through(lambda f, y, dx: f(y, dx=dx)),
    Case(integrate.cumulative_simpson, Y, X, 0.4).through(lambda f, y, x, first: f(y, x=x, axis=0, initial=first)),
    Case(integrate.cumulative_simpson, Y, dx=0.3),
    Case(integrate.romb, Y, 0.3),
]
