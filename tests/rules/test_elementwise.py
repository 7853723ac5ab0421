"""Hand-worked derivatives of elementwise functions at kinks, ties, zeros, infinities and NaN."""

import numpy as np
import pytest
from numpy import inf, nan

import chainrules as cr

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def reverse(f, i=0):
    return cr.grad(lambda *xs: np.sum(f(*xs)), i)


def forward(f, i=0):
    return lambda *xs: cr.jvp(f, xs, tuple(np.full(np.shape(x), float(j == i)) for j, x in enumerate(xs)))[1]


both_modes = pytest.mark.parametrize("mode", [reverse, forward])


@both_modes
@pytest.mark.parametrize(
    ("f", "point", "slopes"),
    [
        (np.abs, [0.0], [0]),
        (np.fabs, [-0.0], [0]),
        (np.hypot, [0.0, 0.0], [0, 0]),
        (np.hypot, [-inf, 1.0], [-1, 0]),
        (np.arctan2, [0.0, 0.0], [0, 0]),
        (np.arctan2, [1.0, inf], [0, 0]),
        (np.maximum, [2.0, 2.0], [0.5, 0.5]),
        (np.minimum, [-inf, -inf], [0.5, 0.5]),
        (np.fmax, [2.0, 2.0], [0.5, 0.5]),
        (np.maximum, [nan, 2.0], [1, 0]),
        (np.minimum, [2.0, nan], [0, 1]),
        (np.maximum, [nan, nan], [1, 0]),
        (np.fmax, [nan, 2.0], [0, 1]),
        (np.fmin, [2.0, nan], [1, 0]),
        (np.clip, [1.0, 1.0, 2.0], [0.5, 0.5, 0]),
        (np.clip, [0.0, 2.0, 1.0], [0, 0, 1]),
        (np.logaddexp, [-inf, 1.0], [0, 1]),
        (np.logaddexp, [inf, 1.0], [1, 0]),
        (np.logaddexp, [-inf, -inf], [0.5, 0.5]),
        (np.logaddexp2, [1e300, 1e300], [0.5, 0.5]),
        (np.power, [0.0, 0.0], [0, 0]),
        (np.power, [0.0, 1.0], [1, 0]),
        (np.power, [0.0, 2.0], [0, 0]),
        (np.power, [0.0, 0.5], [inf, 0]),
        (np.power, [inf, -1.0], [0, 0]),
        (np.float_power, [0.0, 0.0], [0, 0]),
        (np.remainder, [1.0, 0.1], [1, -9]),
        (np.remainder, [-1.0, 0.3], [1, 4]),
        (np.fmod, [1.0, 0.1], [1, -9]),
        (np.fmod, [-1.0, 0.3], [1, 3]),
        (np.fmod, [1.0, inf], [1, 0]),
        (np.copysign, [2.0, -0.0], [-1, 0]),
        (np.copysign, [0.0, -1.0], [0, 0]),
        (np.heaviside, [0.0, 0.3], [0, 1]),
        (np.nan_to_num, [nan], [0]),
        (np.nan_to_num, [-inf], [0]),
        (np.tanh, [inf], [0]),
        (np.tanh, [-800.0], [0]),
        (np.i0, [-inf], [-inf]),
        (np.sqrt, [0.0], [inf]),
        (np.arccos, [1.0], [-inf]),
        (lambda x: np.ldexp(x, 1030), [1e-300], [inf]),
        (lambda x: np.modf(x)[0], [-2.5], [1]),
        (lambda x: np.frexp(x)[0], [12.0], [1 / 16]),
    ],
)
def test_special_points(mode, f, point, slopes):
    assert [mode(f, i)(*point) for i in range(len(point))] == slopes


@pytest.mark.parametrize("outer", [reverse, forward])
@both_modes
class TestSecondOrder:
    def test_an_unused_branch_poisons_nothing(self, outer, mode):
        x = np.array([-1.0, 0.0, 4.0])
        for f in (
            lambda x: np.where(x > 0, np.sqrt(x), x**2),
            lambda x: np.select([x > 0], [np.sqrt(x)], x**2),
            lambda x: np.piecewise(x, [x > 0], [np.sqrt, np.square]),
            lambda x: np.nan_to_num(x / np.sqrt(x)) + x**2 * (x <= 0),
        ):
            assert mode(f)(x).tolist() == [-2, 0, 0.25]
            assert outer(mode(f))(x).tolist() == [2, 2, -1 / 32]

    @pytest.mark.parametrize("f", [np.tanh, np.arctan, np.arcsinh, lambda x: np.logaddexp(x, 0.0)])
    def test_flat_at_infinity(self, outer, mode, f):
        assert outer(mode(f))(np.array([-inf, inf])).tolist() == [0, 0]

    @pytest.mark.parametrize("f", [np.hypot, np.arctan2])
    def test_flat_at_the_origin(self, outer, mode, f):
        assert [outer(mode(f, i), j)(0.0, 0.0) for i in (0, 1) for j in (0, 1)] == [0] * 4

    def test_a_zero_exponent_keeps_its_mixed_derivative(self, outer, mode):
        assert outer(mode(np.power, 0), 1)(4.0, 0.0) == outer(mode(np.power, 1), 0)(4.0, 0.0) == 0.25


@both_modes
@pytest.mark.parametrize("kind", [int, float, np.uint8, np.array])
def test_every_derivative_of_a_monomial_at_zero(mode, kind):
    for n, factorial in enumerate([1, 1, 2, 6, 24, 120]):

        def f(x, n=n):
            return x ** kind(n)

        for order in range(1, 7):
            f = mode(f)
            assert f(0.0) == (factorial if order == n else 0)


@both_modes
def test_a_narrow_constant_costs_no_digits(mode):
    narrow = np.array([3.0], np.float32)
    x = np.array([2.0])
    assert mode(lambda x: x / narrow)(x) == pytest.approx(1 / 3, rel=1e-15)
    assert mode(lambda x: narrow**x)(x) == pytest.approx(9 * np.log(3), rel=1e-15)


def test_the_phase_and_magnitude_of_zero_are_flat():
    for f in (np.abs, np.angle, lambda z: np.sign(z).real):
        assert cr.grad(f)(0j) == 0
        assert cr.jvp(f, (0j,), (1 + 1j,))[1] == 0


@both_modes
@pytest.mark.parametrize(
    "clip",
    [
        lambda x, low: np.clip(x, low, 2.0),
        lambda x, low: np.clip(a=x, a_max=2.0, a_min=low),
        lambda x, low: x.clip(low, 2.0),
        lambda x, low: x.clip(min=low).clip(max=2.0),
        lambda x, low: np.clip(x, [low] * 3, 2),
    ],
)
def test_spellings_of_clip(mode, clip):
    x = np.array([-1.0, 1.0, 3.0])
    assert mode(clip)(x, 0.0).tolist() == [0, 1, 0]
    assert np.sum(mode(lambda low: clip(x, low))(0.0)) == 1


@both_modes
def test_traced_replacements_and_periods(mode):
    gaps = np.array([nan, 1.0, inf, nan])
    assert np.sum(mode(lambda c: np.nan_to_num(gaps * c, nan=c, posinf=10 * c))(2.0)) == 13
    assert np.sum(mode(lambda c: np.unwrap(np.array([0.0, 0.9, 0.1, 0.2]) + 0 * c, period=c))(1.0)) == -1


def test_nan_to_num_in_place():
    def f(x):
        y = np.log(x)
        assert np.nan_to_num(y, copy=False) is y
        return np.sum(y)

    assert cr.grad(f)(np.array([-1.0, 2.0])).tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.select([x > 0], [x, x]), ValueError),
        (lambda x: np.select([x], [x]), TypeError),
        (lambda x: np.piecewise(x, [x > 0], [1.0, 2.0, 3.0]), ValueError),
        (lambda x: np.where(x > 0, x), cr.NoRuleError),
        (lambda x: np.where(x > 0, x, np.ma.array([1.0, 2.0])), cr.NoRuleError),
        (lambda x: np.clip(x, 0, 1, where=[True, False]), cr.NoRuleError),
        (lambda x: np.full_like(x, x[:, None] * x), ValueError),
    ],
)
def test_bad_calls_are_refused(f, error):
    with pytest.raises(error):
        cr.vjp(f, np.array([1.0, -2.0]))
