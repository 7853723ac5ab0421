"""Derivatives up to the third keep their digits: in tails, beside removable singularities, and on branch cuts."""

import itertools

import numpy as np
import pytest

import chainrules as cr

mpmath = pytest.importorskip("mpmath")
mp = mpmath.mp

TINY = (0.0, 1e-30, -1e-9)
OF_ONE = {
    np.tanh: (mp.tanh, (*TINY, 0.7, 19.0, -25.0, 300.0)),
    np.expm1: (mp.expm1, (*TINY, -45.0, -600.0, 600.0)),
    np.log1p: (mp.log1p, (*TINY, -1 + 1e-12, 1e90)),
    np.log: (mp.log, (1e-90, 1e90)),
    np.log10: (mp.log10, (1e-90, 1e90)),
    np.sqrt: (mp.sqrt, (1e-100, 1e100)),
    np.cbrt: (mp.cbrt, (1e-100, 1e100)),
    np.reciprocal: (lambda x: 1 / x, (1e-70, -1e70)),
    np.tan: (mp.tan, (*TINY, np.pi / 2)),
    np.arcsin: (mp.asin, (*TINY, 1 - 1e-13, -1 + 1e-15)),
    np.arccos: (mp.acos, (*TINY, 1 - 1e-13)),
    np.arctan: (mp.atan, (*TINY, 1e9, -1e90)),
    np.arcsinh: (mp.asinh, (*TINY, 1e9, -1e90)),
    np.arccosh: (mp.acosh, (1 + 1e-14, 1e9, 1e90)),
    np.arctanh: (mp.atanh, (*TINY, 1 - 1e-13, -1 + 1e-15)),
    np.sinc: (mp.sincpi, (*TINY, 1e-3, 0.31, 0.32, 0.63, 0.64, -1.0, 7.3, 1e9, 1e12 + 0.25)),
    np.i0: (
        lambda x: mp.hyp0f1(1, x * x / 4, force_series=True),
        (*TINY, 1.0, -8.0, 21.9, 22.1, 23.9, -24.1, 25.9, 26.1, 700.0),
    ),
}
OF_TWO = {
    np.logaddexp: (
        lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
        ((0.0, -50.0), (300.0, 0.0), (1e15, 1e15 + 1), (1e-9, 0.0)),
    ),
    np.logaddexp2: (lambda a, b: mp.log(2**a + 2**b, 2), ((0.0, -70.0), (-1e15, -1e15 - 1))),
    np.hypot: (mp.hypot, ((1.0, 1e-12), (3e100, -4e100), (-3e-100, 4e-100))),
    np.arctan2: (mp.atan2, ((1.0, 1e-12), (-1e-12, -1.0), (3e90, -4e90), (-3e-90, 4e-90))),
    np.power: (mp.power, ((1e-30, 2.5), (1e30, -1.5), (1 + 1e-12, 3.0))),
    np.divide: (lambda a, b: a / b, ((1e-60, 1e-60), (1e60, -1e60))),
}


def reference(f, point, orders):
    with mp.workdps(400):
        return complex(mp.diff(f, [mp.mpmathify(x) for x in point], orders, h=mp.mpf(10) ** -130))


def reverse(f, i):
    return cr.grad(f, i)


def forward(f, i):
    return lambda *xs: cr.jvp(f, xs, tuple(float(j == i) for j in range(len(xs))))[1]


def derivative(f, arguments, modes):
    for i, mode in zip(arguments, itertools.cycle(modes)):
        f = mode(f, i)
    return f


@pytest.mark.parametrize(
    ("f", "exact", "point"),
    [
        pytest.param(f, exact, point, id=f"{f.__name__}{point}")
        for f, (exact, points) in {**OF_ONE, **OF_TWO}.items()
        for point in (tuple(np.atleast_1d(x).tolist()) for x in points)
    ],
)
def test_three_orders(f, exact, point):
    for order in (1, 2, 3):
        for arguments in itertools.combinations_with_replacement(range(len(point)), order):
            expected = reference(exact, point, [arguments.count(i) for i in range(len(point))]).real
            # Where the derivative is 0, the reference shows the error of its own step.
            expected = 0.0 if abs(expected) < 1e-200 and not any(point) else expected
            for modes in ([reverse], [forward], [reverse, forward]):
                found = derivative(f, arguments, modes)(*point)
                assert found == pytest.approx(expected, rel=1e-13, abs=0), (arguments, modes)


@pytest.mark.parametrize(
    ("f", "point", "expected"),
    [
        (np.arcsinh, (-1e300,), (1e-300,)),
        (np.arccosh, (1e300,), (1e-300,)),
        (np.hypot, (3e300, 4e300), (0.6, 0.8)),
        (np.hypot, (3 * 5e-324, 4 * 5e-324), (0.6, 0.8)),
        (np.arctan2, (3e200, 4e200), (0.16e-200, -0.12e-200)),
        (np.arctan2, (3e-200, 4e-200), (0.16e200, -0.12e200)),
        (np.divide, (1e-200, 1e-200), (1e200, -1e200)),
        (np.angle, (3e-200 + 4e-200j,), (-0.16e200 + 0.12e200j,)),
        (np.abs, (3e300 + 4e300j,), (0.6 + 0.8j,)),
    ],
)
def test_slopes_whose_squares_would_overflow(f, point, expected):
    assert cr.grad(f, tuple(range(len(point))))(*point) == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize(("f", "radius"), [(np.sinc, 1.7), (np.i0, 30.0)])
def test_series_hold_to_high_order(f, radius):
    x = np.linspace(-radius, radius, 8)
    slope = f
    for _ in range(7):
        slope = cr.grad(lambda x, slope=slope: np.sum(slope(x)))
    with mp.workdps(30):
        expected = [float(mp.diff(OF_ONE[f][0], point, 7)) for point in x]
    np.testing.assert_allclose(slope(x), expected, rtol=1e-12)


@pytest.mark.parametrize("side", [1.0, -1.0])
@pytest.mark.parametrize(
    ("f", "exact", "on_cut"),
    [
        *((f, exact, x) for f, exact in ((np.arcsin, mp.asin), (np.arccos, mp.acos)) for x in (2.0, -2.0)),
        *((np.arcsinh, mp.asinh, x) for x in (2j, -2j)),
        *((np.arccosh, mp.acosh, x) for x in (0.5, -2.0)),
        (np.arctan, mp.atan, 2j),
        (np.arctanh, mp.atanh, -2.0),
        (np.sqrt, mp.sqrt, -2.0),
        (np.log, mp.log, -2.0),
        (lambda z: z**0.5, mp.sqrt, -2.0),
        (lambda z: z**1.3, lambda z: z**1.3, -2.0),
    ],
)
def test_a_signed_zero_picks_the_side_of_a_cut(f, exact, on_cut, side):
    def beside(distance):
        return complex(on_cut.real or side * distance, on_cut.imag or side * distance)

    for order in (1, 2):
        found = derivative(f, [0] * order, [forward])(np.complex128(beside(0.0)))
        assert found == pytest.approx(reference(exact, [beside(1e-40)], [order]), rel=1e-13)


@pytest.mark.parametrize(
    ("f", "exact", "z"),
    [
        (np.tanh, mp.tanh, -30 + 1j),
        (np.tanh, mp.tanh, 800 + 1j),
        (np.tan, mp.tan, 1 + 30j),
        (np.arctan, mp.atan, 1e-12 + 1j),
        (np.arcsin, mp.asin, 1e200 + 1e200j),
        (np.sinc, mp.sincpi, 1e-9 + 1e-9j),
    ],
)
def test_complex_tails(f, exact, z):
    assert forward(f, 0)(z) == pytest.approx(reference(exact, [z], [1]), rel=1e-13, abs=0)


@pytest.mark.parametrize(("f", "x"), [(np.tanh, 12.0), (np.sinc, 1e-4), (np.arcsinh, 1e25), (np.i0, 30.0)])
def test_single_precision_tails(f, x):
    x = np.float32(x)
    found = cr.grad(f)(x)
    assert found.dtype == np.float32
    assert found == pytest.approx(reference(OF_ONE[f][0], [float(x)], [1]).real, rel=1e-6, abs=0)


def test_a_python_float_keeps_its_digits_as_the_tangent_of_a_bound():
    x = np.array([0.0, 1.0, 2.0])
    for tangent in (cr.jvp(np.maximum, (x, 1.0), (0 * x, 0.1))[1], cr.frule((None, 0 * x, 0.1), np.maximum, x, 1.0)[1]):
        np.testing.assert_array_equal(tangent, [0.1, 0.05, 0])
