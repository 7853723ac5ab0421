"""Differences, integrals, convolution, interpolation and polynomials."""

import numpy as np
from numpy.polynomial import polynomial as power_series

from chainrules.rules import convolution, polynomials
from chainrules.testing import constant
from tests.rules.case import Case
from tests.rules.cases.reductions import M, T, V, Z, second_order_once, signed

KNOTS = np.array([-1.0, -0.3, 0.1, 0.8, 1.5])
X = np.array([[-1.4, -0.6, 0.5], [1.1, 1.9, 0.0]])

CASES = [
    Case(np.diff, V),
    Case(np.diff, V, 0),
    Case(np.diff, Z, 2, 0, 0.5, Z[:1].real),
    Case(np.diff, M.astype(np.float32), append=1.0),
    Case(np.ediff1d, M),
    Case(np.ediff1d, V.astype(np.float32), [1.0, 2.0], 0.5),
    Case(np.gradient, M),
    Case(np.gradient, M, 0.5, edge_order=2),
    Case(np.gradient, M, 0.5, KNOTS[:4], edge_order=2),
    Case(np.gradient, V, np.arange(5.0)),
    Case(np.gradient, Z, [0.0, 0.4, 1.0], axis=-1),
    Case(np.gradient, T.astype(np.float32), axis=(2, 0)),
    Case(np.trapezoid, M, None, 0.5),
    Case(np.trapezoid, T, KNOTS[:3], axis=1),
    Case(np.trapezoid, Z, Z.real, axis=0),
    Case(np.convolve, 1.5, V),
    Case(np.convolve, V.astype(np.float32), [0.5, 1.0]),
    Case(convolution.convolve_part, V, Z[0], 1, 3),
    Case(np.interp, X, KNOTS, V),
    Case(np.interp, X, KNOTS, V + 1j * V[::-1], 0.3, -0.2),
    Case(np.interp, X, KNOTS[::-1], V, None, None, -1.73),
    Case(np.interp, 0.3, [0.0, 1.0], [2.0, 5.0]),
    Case(np.interp, X.astype(np.float32), [0.2], [2.0], 1.0),
    Case(np.linspace, 0.5, 2.0, 4),
    Case(np.linspace, V[:2], Z[:, :1], 3, False, True, axis=-1),
    Case(np.linspace, np.float32(0.5), 2.0, 1, retstep=True).through(
        lambda f, *args, **options: f(*args, **options)[0]
    ),
    Case(np.logspace, 0.5, 1.0, 3),
    Case(np.logspace, 0.5, V[:2], 3, False, [2.0, 3.0], axis=1),
    Case(np.geomspace, -0.5, [-2.0, -3.0], 4, axis=-1),
    Case(np.geomspace, Z[0], 2.0, 3, False),
    Case(np.polyval, V, Z),
    Case(np.polyval, V.astype(np.float32), 0.0).to_order(3),
    Case(np.polyval, constant(np.poly1d([1.0, 2.0, 3.0])), V),
    Case(np.polyval, M, V[:4]),
    Case(np.polyadd, V, Z[0]),
    Case(np.polysub, 1.5, V),
    Case(np.polymul, V, Z[0]),
    Case(np.polymul, V).through(lambda f, p: f([0, 2], p)),
    Case(np.polydiv, V, Z[0]),
    Case(np.polydiv, V[:2], V),
    Case(np.polydiv, V, 2.0),
    Case(polynomials.drop_leading, np.array([0, 2]), 1).to_order(0),
    Case(np.polyder, V, 2),
    Case(np.polyder, V, 0),
    Case(np.polyint, V.astype(np.float32)),
    Case(np.polyint, V, 2, [0.5, 1.0]),
    Case(np.polyint, Z[0], 2, 0.5),
    Case(np.vander, np.array([0.0, 0.5, -2.0])),
    Case(np.vander, Z[0], 2, True),
    Case(np.poly, V),
    Case(np.poly, Z[0]),
    Case(np.poly, M[:, :3]),
    Case(np.poly, np.eye(3)),
    Case(np.poly, np.array([[2.0, 1.0], [0.0, 2.0]])),
    Case(polynomials.multiple_roots, np.array([1.0, -2.0, 1.0]), np.ones(2)).to_order(0),
    Case(np.roots, Z[0]),
    Case(np.roots, np.array([1.0, -1.0, -4.0, 3.0])),
    Case(np.roots, np.array([1.0, 0.5, 2.0])),
    Case(np.polyfit, KNOTS, V, 2),
    Case(np.polyfit, KNOTS, signed(5, 2), 1, None, False, np.abs(V), True),
    Case(np.polyfit, KNOTS, V, 2, cov="unscaled"),
    Case(np.polyfit, KNOTS, V, 2, full=True),
]

for f in (np.convolve, np.correlate):
    for mode in ("full", "same", "valid"):
        CASES += [Case(f, V, Z[:, 0], mode), Case(f, Z[:, 0], V, mode), Case(f, V[:4], V[1:], mode)]
for f in (power_series.polyval2d, power_series.polygrid2d):
    if isinstance(f, type(np.polyval)):
        CASES.append(Case(f, V[:2], V[3:], M))

second_order_once(CASES, always=(np.roots, np.poly))
