"""Checker cases for the elementwise rules."""

import operator

import numpy as np

from chainrules import ignore_derivatives, strong_multiply
from chainrules.rules import branches, complex_parts, series, slopes
from chainrules.testing import constant
from tests.rules.case import Case

X = np.array([[0.31, -0.72, 0.56], [-0.18, 0.83, -0.44]])
ROW = np.array([0.64, -0.27, -0.91])
COLUMN = np.array([[0.47], [-0.62]])
P = np.array([[1.37, 2.61, 1.84], [2.23, 1.19, 2.92]])
Z = np.array([0.4 + 0.7j, -1.3 + 0.2j, -0.6 - 1.5j])
W = np.array([[1.1 - 0.3j], [-0.2 + 0.8j]])
MASK = np.array([[True, False, True], [False, False, True]])
GAPS = np.array([[0.5, np.nan, np.inf], [np.inf, -1.5, 2.0]])
X32 = X.astype(np.float32)

HOLOMORPHIC = """positive negative reciprocal square exp exp2 expm1 log1p sin cos tan arcsin arccos arctan sinh cosh
tanh arcsinh arctanh sinc"""
RIGHT_OF_ONE = "sqrt log log2 log10 arccosh"
PARTS = "conjugate real imag absolute sign angle"
OF_REALS = "cbrt fabs deg2rad rad2deg degrees radians i0 modf frexp"
FIELD = "add subtract multiply divide maximum minimum fmax fmin"
OF_TWO_REALS = "hypot arctan2 logaddexp logaddexp2 copysign nextafter remainder fmod divmod"


def named(names, module=np):
    return [getattr(module, name) for name in names.split()]


CASES = [
    *(Case(f, x) for f in named(f"{HOLOMORPHIC} {PARTS}") for x in (X, Z)),
    *(Case(f, x) for f in named(RIGHT_OF_ONE) for x in (P, Z)),
    *(Case(f, 3 * X) for f in named(OF_REALS)),
    *(Case(f, x) for f in named("tanh sinc i0 absolute sign angle modf") for x in (0.37, X32, X[:0])),
    *(Case(f, X, ROW) for f in named(f"{FIELD} {OF_TWO_REALS}")),
    *(Case(f, Z, W) for f in named(FIELD)),
    *(Case(f, 0.7, X32) for f in named("divide maximum hypot logaddexp remainder")),
    Case(np.multiply, X, Z),
    Case(np.divide, [1.0, 2.0, 3.0], COLUMN),
    Case(np.multiply, X, X, dtype=np.complex128),
    *(Case(f, X, dtype=np.complex128) for f in (np.conjugate, np.sign)),
    Case(np.ldexp, X32, constant(2), dtype=np.float64),
    Case(np.angle, Z, deg=True),
    Case(np.i0, np.array([-30.0, 21.9, 22.1])),
    Case(np.ldexp, ROW, constant(np.array([[2], [-3]]))),
    Case(np.heaviside, constant(np.array([-1.0, 0.0, 2.0])), COLUMN),
    # Powers
    *(Case(f, a, b) for f in (np.power, np.float_power) for a, b in ((P, ROW), (Z, W), (2.0, X), (X, W))),
    *(Case(operator.pow, X, constant(n)) for n in (0, 1, 2, 3, 4, 5, -1, -2, 2.0)),
    *(Case(operator.pow, P, constant(n)) for n in (0.5, 1.5, -0.5, -0.3)),
    Case(np.power, X, constant(np.array([0, 1, 3], np.uint8))),
    Case(np.float_power, X32, constant(3)),
    # Branches
    Case(np.where, MASK, X, ROW),
    Case(np.where, MASK, 0.5, X32),
    Case(np.where, MASK[0], COLUMN, Z),
    Case(np.where, True, 0.5, 1.5),
    Case(np.where, X, [1.0, 2.0, 3.0], COLUMN),
    Case(np.where, X),
    Case(np.clip, X, -0.5, 0.6),
    Case(np.clip, X, ROW, COLUMN),
    Case(np.clip, constant(0.5), X32, X32 + 0.3),
    Case(np.clip, X32, None, 0.4),
    Case(np.clip, X, [0.0, 0.1, 0.2], None),
    Case(branches.CLIP_UFUNC, X, -0.5, COLUMN),
    Case(np.select, [MASK, X > 0], [X, ROW], 0.25),
    Case(np.select, [MASK], [X32]),
    Case(np.select, [MASK[0], True], [2.0, W]),
    Case(np.piecewise, X, [X < 0, X > 0.5], [np.sin, 2.0, np.square]),
    Case(np.piecewise, X, [X < 0.4, X > -0.3], [np.cumsum, lambda part: part / np.sum(part**2)]),
    Case(np.piecewise, ROW, ROW < 0, [lambda part, k, power: k * part**power], 3.0, power=2),
    Case(np.piecewise, X, [MASK[:, 0]], [np.exp, 1.0]),
    Case(np.piecewise, 0.5, [False, True], [np.sin, np.cos]),
    Case(np.nan_to_num, X),
    Case(np.nan_to_num, Z),
    Case(np.nan_to_num, 0.5),
    Case(np.nan_to_num, X).through(lambda f, x: f(x * GAPS, nan=x[0, 0], posinf=x[1, 1], neginf=-3.0)),
    Case(np.nan_to_num, X, copy=False).in_place(),
    Case(np.real_if_close, Z),
    Case(np.real_if_close, X),
    Case(np.real_if_close, ROW + 0.01j, tol=0.9),
    Case(np.unwrap, 7 * X),
    Case(np.unwrap, 7 * X, 4.0, 0),
    Case(np.unwrap, 7 * X32, period=4),
    *(Case(f, x) for f in named("sqrt log log2 log10 arcsin arccos arctanh", np.emath) for x in (3 * X, P / 3)),
    Case(np.emath.logn, 3 * ROW, X),
    Case(np.emath.power, X, ROW),
    Case(np.emath.power, P, constant(-2)),
    # The primitives that the rules above are made of
    *(
        Case(f, x)
        for f in named("sech_squared arcsin_slope arcsinh_slope lorentzian arctanh_slope", slopes)
        for x in (X, Z)
    ),
    Case(slopes.arccosh_slope, P),
    Case(slopes.logistic, X),
    Case(slopes.gap, X, ROW),
    Case(slopes.direction_cosine, X, ROW),
    Case(complex_parts.phase, Z),
    Case(series.sinc_derivative, X, constant(2)),
    Case(series.i0_derivative, X, constant(2)),
    Case(strong_multiply, X, ROW),
    Case(strong_multiply, Z, W),
    Case(ignore_derivatives, X).through(lambda f, x: f(x) + 0).to_order(0),
]

if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
    CASES += [Case(np.clip, X, min=-0.5), Case(np.clip, X, max=ROW), Case(np.clip, X)]
