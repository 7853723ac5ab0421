import numpy as np

from chainrules.scipy import interpolate
from chainrules.testing import constant
from tests.rules.case import Case
from tests.scipy.case import on_a_line

rng = np.random.default_rng(0)
X, Y, AT = np.array([0.0, 0.7, 1.5, 2.1, 3.0]), rng.normal(size=5), np.array([-0.3, 0.9, 2.6])
TABLE, POINTS, CENTRES = rng.normal(size=(5, 4)), np.array([[0.3, 1.7], [2.4, 0.2]]), rng.normal(size=(5, 2))
KNOTS = np.arange(-2.0, 6) + rng.uniform(0, 0.3, 8)


def queried(make, at, *args, **kwargs):
    return make(*args, **kwargs)(at)


def calculus(make, at, *args, **kwargs):
    spline = make(*args, **kwargs)
    return spline(at), spline.derivative()(at), spline.antiderivative()(at[1:]), spline.integrate(at[0], at[2])


def periodic(make, at, x, y, **kwargs):
    return calculus(make, 2.7 * at, x, np.append(y, y[0]), bc_type="periodic", **kwargs)


def on_plain_data(use, make, at, *args):
    """The object is SciPy's own, and only the query is traced."""
    return Case(make, at).through(lambda make, at: use(make, at, *args))


CALLS = [
    Case(interpolate.CubicSpline, AT, X, Y).through(calculus),
    Case(interpolate.CubicSpline, AT, X, TABLE.T[:2], 1, ("natural", (1, Y[:2]))).through(queried),
    Case(interpolate.CubicSpline, AT, X[:3], Y[:3] * (1 + 1j)).through(queried),
    Case(interpolate.CubicSpline, AT, X, Y[:4]).through(periodic),
    Case(interpolate.PchipInterpolator, AT, X, np.array([0.1, 0.3, 1.5, 1.2, 0.4])).through(queried),
    Case(interpolate.CubicHermiteSpline, AT, X, Y, TABLE[:, 0]).through(queried),
    Case(interpolate.PPoly, AT, TABLE[:3], X[::-1].copy()).through(calculus),
    Case(interpolate.BSpline, AT, KNOTS, Y, 2).through(calculus),
    Case(interpolate.make_interp_spline, AT, X, Y).through(queried),
    Case(interpolate.make_interp_spline, AT, X, Y[:4], k=2).through(periodic),
    Case(interpolate.make_interp_spline, AT, X, Y, bc_type="clamped").through(calculus),
    Case(interpolate.interp1d, AT, X[::-1].copy(), Y, fill_value="extrapolate").through(queried),
    Case(interpolate.interp1d, AT, X, TABLE, "quadratic", 0, True, False, (0.3, 0.4)).through(queried),
    Case(interpolate.interp1d, AT, X, Y, "next", fill_value="extrapolate").through(queried),
    Case(interpolate.RegularGridInterpolator, POINTS, (X, X[3::-1].copy()), TABLE).through(queried),
    Case(interpolate.RegularGridInterpolator, POINTS, (X, X[:4]), TABLE, "cubic_legacy").through(queried),
    Case(interpolate.interpn, (X, X[:4]), TABLE, POINTS),
    Case(interpolate.RBFInterpolator, POINTS, CENTRES, Y).through(queried),
    Case(interpolate.RBFInterpolator, POINTS, CENTRES, constant(TABLE), 4, 0.1, "gaussian", 0.8).through(queried),
    *(on_plain_data(calculus, f, AT, X, Y) for f in (interpolate.CubicSpline, interpolate.PchipInterpolator)),
    on_plain_data(calculus, interpolate.CubicHermiteSpline, AT, X, Y, Y),
    on_plain_data(calculus, interpolate.PPoly, AT, TABLE, X),
    on_plain_data(calculus, interpolate.make_interp_spline, AT, X, Y),
    on_plain_data(queried, interpolate.interp1d, AT[1:], X, Y, "cubic"),
    on_plain_data(queried, interpolate.RegularGridInterpolator, POINTS, (X, X[:4]), TABLE, "cubic"),
    on_plain_data(queried, interpolate.RBFInterpolator, POINTS, CENTRES, Y),
]
CASES = [on_a_line(case) for case in CALLS]
