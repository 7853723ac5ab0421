"""Splines, tables and rotations: their options against SciPy's, and how the mirrors of classes behave."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.interpolate
from scipy.spatial import transform

import chainrules as cr
from chainrules.scipy import integrate, interpolate
from chainrules.scipy.spatial.transform import Rotation
from tests.scipy.case import since

X, Y, AT = np.array([0.0, 0.7, 1.5, 2.1, 3.0, 4.0]), np.array([0.3, -1, 0.4, 2, 1.1, 0.3]), np.array([0.3, 1.9, 3.6])
V = np.array([0.1, 0.4, 0.7])
ENDS = ["not-a-knot", "natural", "periodic", ("clamped", "not-a-knot"), ("not-a-knot", (2, np.array([0.5, -1.0])))]
KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", "cubic", 5]
KERNELS = ["linear", "cubic", "quintic", "multiquadric", "inverse_multiquadric", "inverse_quadratic"]


def assert_scipys_value(use, *args):
    """The formulas for traced data give what SciPy does. The checker then vouches for their derivatives."""
    found, expected = cr.vjp(lambda *args: use(interpolate, *args), *args)[0], use(scipy.interpolate, *args)
    for pair in zip(found, expected):
        np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-11, strict=True)


def data(count, seed=0):
    rng = np.random.default_rng([count, seed])
    x, y = np.cumsum(rng.uniform(0.5, 1.5, count)), rng.normal(size=(2, count))
    y[:, -1] = y[:, 0]
    return x, y, np.stack([rng.uniform(-count, 2 * count, count), x])


def calculus(spline, at):
    slope, area = spline.derivative(), spline.antiderivative(2)
    return spline(at), spline(at[0], 1), slope.c, area.c, area(at, 0, True), spline.integrate(at[0, 1], at[0, 0])


@pytest.mark.parametrize("count", [2, 3, 4, 7])
def test_cubics(count):
    for ends in ENDS:
        assert_scipys_value(lambda m, x, y, at, ends=ends: calculus(m.CubicSpline(x, y, 1, ends), at), *data(count))
    for extrapolate in (True, False, "periodic"):
        assert_scipys_value(
            lambda m, x, y, at, e=extrapolate: calculus(
                m.PchipInterpolator(x, np.floor(y), 1, e), at[:, :-1].repeat(2, 1)
            ),
            *data(count),
        )


@pytest.mark.parametrize("ends", [None, "periodic"])
@pytest.mark.parametrize("k", range(1, 6))
def test_b_splines(k, ends):
    for count in (k + 1, 9):
        assert_scipys_value(
            lambda m, x, y, at: calculus(m.make_interp_spline(x, y, k, None, ends, 1), at), *data(count)
        )


@pytest.mark.parametrize("kind", KINDS)
def test_interp1d(kind):
    x, y, at = data(7)
    at = np.append(at, [x[0] / 2 + x[1] / 2])
    for fill in ("extrapolate", (1.0, [2.0, 3.0])):
        assert_scipys_value(
            lambda m, x, y, fill=fill: [m.interp1d(x[::-1], y, kind, bounds_error=False, fill_value=fill)(at)], x, y
        )


@pytest.mark.parametrize("method", ["linear", "nearest", "slinear", "cubic", "quintic"])
def test_grids(method):
    rng = np.random.default_rng(0)
    for fill in (None, 2.0):
        assert_scipys_value(
            lambda m, x, v, at, fill=fill: [
                m.RegularGridInterpolator((x, -X), v, method, False, fill)((at, -AT[:, None]))
            ],
            data(7)[0],
            rng.normal(size=(7, 6, 2)),
            np.array([0.1, 2.2, 5.3, np.nan]),
        )


@pytest.mark.parametrize("kernel", KERNELS)
def test_radial_kernels(kernel):
    rng = np.random.default_rng(0)
    for neighbors in (None, 8):
        assert_scipys_value(
            lambda m, y, d, at, k=neighbors: [m.RBFInterpolator(y, d, k, 0.1, kernel, 1.2)(at)],
            *rng.normal(size=(3, 10, 2)),
        )


def test_on_a_knot_the_slopes_of_a_linear_table_count_equally():
    for table in (
        interpolate.interp1d([0, 1, 2], [0, 1, 4]),
        interpolate.RegularGridInterpolator([[0, 1, 2]], [0, 1, 4]),
    ):
        np.testing.assert_array_equal(cr.grad(lambda at, f=table: np.sum(f(at)))(np.arange(3.0)), [1, 2, 3])


@pytest.mark.parametrize("fill", ["extrapolate", 0.0])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_linear_table_with_repeated_knots_reads_the_entries_that_scipy_does(dtype, fill):
    x, at = np.array([0, 1, 1, 2, 3, 3], dtype), np.array([0, 0.5, 1, 2, 3], dtype)
    assert_scipys_value(lambda m, y: [m.interp1d(x, y, fill_value=fill)(at)], np.arange(6, dtype=dtype))
    jacobian = cr.jacobian(lambda y: interpolate.interp1d(x, y, fill_value=fill)(at))(Y.astype(dtype))
    np.testing.assert_array_equal(
        jacobian @ np.arange(6), scipy.interpolate.interp1d(x, np.arange(6, dtype=dtype), fill_value=fill)(at)
    )


def test_a_gap_in_a_linear_table_spares_its_neighbours():
    assert_scipys_value(lambda m, y: [m.interp1d(X, y)(X)], np.where(X == 1.5, np.nan, Y))


def test_a_small_integral_far_along_keeps_its_digits():
    x = np.arange(60.0)
    found = cr.vjp(lambda y: interpolate.PchipInterpolator(x, y).integrate(50.5, 53), np.exp(-x))[0]
    np.testing.assert_allclose(
        found, scipy.interpolate.PchipInterpolator(x, np.exp(-x)).integrate(50.5, 53), rtol=1e-13
    )


def test_an_object_of_plain_data_is_scipys():
    spline = pickle.loads(pickle.dumps(interpolate.CubicSpline(X, Y)))
    assert isinstance(spline, scipy.interpolate.CubicSpline)
    np.testing.assert_array_equal(spline.roots(), scipy.interpolate.CubicSpline(X, Y).roots())
    assert list(inspect.signature(interpolate.CubicSpline).parameters) == ["x", "y", "axis", "bc_type", "extrapolate"]
    assert all(isinstance(r, transform.Rotation) for r in Rotation.identity(2).inv())


def test_adapt_takes_scipys_own_objects():
    spline, turn = scipy.interpolate.Akima1DInterpolator(X, Y), transform.Rotation.from_rotvec(V)
    assert np.isclose(
        cr.grad(cr.adapt(lambda t: spline(t) + spline.integrate(0, t)))(1.9), spline(1.9, 1) + spline(1.9)
    )
    cr.testing.test_grads(cr.adapt(lambda v: (transform.Rotation.from_rotvec(v) * turn).apply(turn.apply(v))), V)
    for product in since((1, 17), lambda v: (turn * transform.Rotation.from_rotvec(v)).as_quat()):
        cr.testing.test_grads(cr.adapt(product), V)


def test_under_adapt_a_traced_object_is_of_scipys_class_and_a_constant_one_has_all_its_methods():
    def f(y):
        assert isinstance(scipy.interpolate.CubicSpline(X, y), scipy.interpolate.PPoly)
        return y[0] * scipy.interpolate.CubicSpline(np.array(X), np.array(Y)).roots()[1]

    assert cr.grad(cr.adapt(f))(Y)[0] == scipy.interpolate.CubicSpline(X, Y).roots()[1]


def test_a_traced_object_names_a_method_that_has_no_rule():
    def f(y):
        spline = interpolate.CubicSpline(X, y)
        assert isinstance(spline, interpolate.PPoly) and not isinstance(spline, interpolate.BSpline)
        assert len(cr.ignore_derivatives(spline).roots()) > 0
        return spline.roots()[0]

    with pytest.raises(cr.NoRuleError, match=r"CubicSpline\.roots"):
        cr.grad(f)(Y)


@pytest.mark.parametrize(
    "f, error, words",
    [
        (lambda y: interpolate.CubicSpline(X[::-1], y), ValueError, "increasing"),
        (lambda y: interpolate.interp1d(X, y)(5.0), ValueError, "bounds"),
        (lambda y: interpolate.RegularGridInterpolator([X], y)([5.0]), ValueError, "bounds"),
        (lambda y: interpolate.RegularGridInterpolator([X], y, "pchip"), cr.NoRuleError, "pchip"),
        (lambda y: Rotation.from_quat(0 * y[:4]), ValueError, "zero norm"),
        (lambda y: Rotation.align_vectors(y.reshape(2, 3), np.eye(2, 3), [np.inf, 1]), cr.NoRuleError, "weights"),
    ],
)
def test_bad_input_is_named(f, error, words):
    with pytest.raises(error, match=words):
        cr.vjp(f, Y)


def test_a_table_keeps_the_data_that_it_was_made_from():
    def f(y):
        x, y = X.copy(), y.copy()
        tables = interpolate.interp1d(x, y, assume_sorted=True), interpolate.CubicSpline(x, y)
        x += 0.1
        y[:] = 0
        return tables[0](AT) + tables[1](AT)

    np.testing.assert_allclose(cr.vjp(f, Y)[0], f(Y))


def test_a_traced_spline_goes_through_a_solver():
    by_quadrature = cr.grad(lambda y: integrate.quad(interpolate.CubicSpline(X, y), 0, 0.7)[0])(Y)
    np.testing.assert_allclose(by_quadrature, cr.grad(lambda y: interpolate.CubicSpline(X, y).integrate(0, 0.7))(Y))


def test_a_compiled_table_follows_its_query_into_other_cells():
    slope = cr.grad(lambda y, at: np.sum(interpolate.CubicSpline(X, y)(at) * interpolate.interp1d(X, y)(at)), 1)
    compiled = cr.compile(slope)
    for at in (AT, 4 - AT):
        np.testing.assert_allclose(compiled(Y, at), slope(Y, at))


def test_a_batch_of_rotations_is_a_rotation_for_each():
    vectors = np.stack([V, -2 * V])
    found = cr.vmap(lambda v: (Rotation.identity() * Rotation.from_rotvec(v)).apply(AT))(vectors)
    np.testing.assert_allclose(found, Rotation.from_rotvec(vectors).apply(AT))


def test_a_rule_for_a_method_is_refused_since_a_traced_object_would_bypass_it():
    with pytest.raises(cr.RuleError), cr.rule_scope():
        cr.non_differentiable(Rotation.apply)


@pytest.mark.parametrize("seq", ["xyz", "zyx", "YXZ", "XYZ", "zxz", "zyz", "XYX"])
def test_euler_angles_come_back(seq):
    np.testing.assert_allclose(
        cr.jacobian(lambda v: Rotation.from_euler(seq, v).as_euler(seq))(V), np.eye(3), atol=1e-13
    )


def test_euler_angles_in_gimbal_lock_have_no_derivative():
    with pytest.warns(UserWarning, match="Gimbal"):
        slope = cr.grad(lambda v: Rotation.from_rotvec(v).as_euler("zxz")[0])(np.zeros(3))
    assert np.isnan(slope).any()


@pytest.mark.parametrize("kind", ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "cubic", 5])
@pytest.mark.parametrize("fill", [np.nan, "extrapolate"])
def test_the_kind_of_scipys_own_interp1d_is_found(kind, fill):
    x = np.linspace(0, 3, 7)
    table, at = scipy.interpolate.interp1d(x, np.sin([x, 2 * x]), kind, fill_value=fill), np.array([0.3, 1.1, 2.9])
    slope = cr.jvp(cr.adapt(lambda at: table(at)), (at,), (np.ones(3),))[1]
    np.testing.assert_allclose(slope, (table(at + 1e-6) - table(at - 1e-6)) / 2e-6, atol=1e-8)
    middles = x[1:] - 0.25
    np.testing.assert_allclose(cr.vjp(cr.adapt(lambda at: table(at)), middles)[0], table(middles), atol=1e-14)


@pytest.mark.parametrize("name", ["CubicSpline", "make_interp_spline"])
def test_a_complex_point_counts_as_its_real_part_as_in_scipy(name):
    spline = getattr(interpolate, name)(np.arange(5.0), np.arange(5.0) ** 3)
    np.testing.assert_allclose(cr.value_and_grad(spline)(2 + 1j), (8, 12))
