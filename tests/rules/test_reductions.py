"""Reductions and running totals at ties, zeros, NaNs and extreme scales, where differences can't judge."""

import functools
import itertools
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from chainrules.rules import ufunc_methods
from chainrules.rules.recurrence import recurrence

nan, inf = np.nan, np.inf


def assert_jacobian(f, x, expected, rtol=1e-13):
    """Both directions give `expected`, whose last axes are those of `x`."""
    x, expected = np.asarray(x, float), np.asarray(expected, float)
    y, pullback = cr.vjp(f, x)
    rows = [pullback(unit.reshape(np.shape(y))[()])[0].ravel() for unit in np.eye(np.size(y))]
    columns = [np.ravel(cr.jvp(f, (x,), (unit.reshape(x.shape),))[1]) for unit in np.eye(x.size)]
    for found in (np.array(rows), np.array(columns).T):
        assert_allclose(found, expected.reshape(found.shape), rtol=rtol, atol=0)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.max, [4, 1, 4], [0.5, 0, 0.5]),
        (np.min, [-inf, -inf], [0.5, 0.5]),
        (np.max, [1, nan, 3], [0, 1, 0]),
        (lambda x: np.max(x, axis=1), [[nan, 1], [2, 2]], [[1, 0, 0, 0], [0, 0, 0.5, 0.5]]),
        (lambda x: np.max(x[1:], initial=x[0]), [4, 4, 1, 4], [1 / 3, 1 / 3, 0, 1 / 3]),
        (lambda x: np.max(x, initial=0.0, where=[True, False]), [2, 2], [1, 0]),
        (np.nanmax, [nan, 3, 3], [0, 0.5, 0.5]),
        (np.fmin.reduce, [2, nan, 5], [1, 0, 0]),
        (np.ptp, [2, 2], [0, 0]),
        (np.maximum.accumulate, [2, 1, 2, 3], [[1, 0, 0, 0], [1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0, 0, 1]]),
        (np.minimum.accumulate, [2, nan, 1], [[1, 0, 0], [0, 1, 0], [0, 1, 0]]),
        (np.fmax.accumulate, [nan, 1, nan], [[0, 0, 0], [0, 1, 0], [0, 1, 0]]),
        (lambda x: np.maximum.reduceat(x, [0, 2]), [1, 1, 0], [[0.5, 0.5, 0], [0, 0, 1]]),
        (np.std, [2, 2], [0, 0]),
        (np.nanstd, [2, nan, 2], [0, 0, 0]),
        (np.hypot.reduce, [0, 0, 0], [0, 0, 0]),
    ],
)
def test_ties_share_equally_and_kinks_are_flat(f, x, expected):
    assert_jacobian(f, x, expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.prod, [1e-200, 1e-200, 3], [3e-200, 3e-200, 0]),
        (np.prod, [1e200, 1e200], [1e200, 1e200]),
        (np.prod, [1e-200, 1e-100, 1e200, 1e200], [1e300, 1e200, 1e-100, 1e-100]),
        (np.prod, [2, 0, 1e200, 1e200], [0, inf, 0, 0]),
        (np.prod, [inf, 2], [2, inf]),
        (np.cumprod, [1e-200, 1e-200, 1e200], [[1, 0, 0], [1e-200, 1e-200, 0], [1, 1, 0]]),
        (lambda x: np.cumprod(x)[1], [2, 3, nan, inf], [3, 2, 0, 0]),
        (np.logaddexp.reduce, [1000, 1000, -inf], [0.5, 0.5, 0]),
        (np.logaddexp.reduce, [0, -700], [1, np.exp(-700)]),
        (lambda x: np.logaddexp.accumulate(x)[1], [-1000, -1000, 1000], [0.5, 0.5, 0]),
        (np.hypot.reduce, [3e200, 4e200], [0.6, 0.8]),
        (np.hypot.accumulate, [-3e-200, 4e-200, 1], [[1, 0, 0], [-0.6, 0.8, 0], [-3e-200, 4e-200, 1]]),
    ],
)
def test_extreme_scales(f, x, expected):
    assert_jacobian(f, x, expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f", [np.prod, np.var, np.std, np.max, np.median, np.nanmean, np.nanstd, np.nanmax, np.nanmedian, np.hypot.reduce]
)
def test_an_unused_slice_of_nans_gets_zero(f):
    x = np.array([[1.0, 2.0, 4.0], [nan, nan, nan]])
    expected = np.zeros((2, 3, 2, 3))
    expected[0, :, 0, :] = cr.hessian(f)(x[0])
    assert_jacobian(lambda x: f(x, axis=1)[0], x, [cr.grad(f)(x[0]), [0, 0, 0]])
    assert_allclose(cr.hessian(lambda x: f(x, axis=1)[0])(x), expected, atol=1e-15)


@pytest.mark.parametrize("x", [[0.0, 0.0, 0.0, 5.0], [2.0, 0.0, 3.0, 0.0], [2.0, -1.0, 3.0, 0.5]])
@pytest.mark.parametrize("f", [np.prod, lambda x: np.cumprod(x)[-1]])
def test_third_derivative_of_a_product_is_the_remaining_factor(f, x):
    expected = np.zeros((4, 4, 4))
    for i, j, k, rest in itertools.permutations(range(4)):
        expected[i, j, k] = x[rest]
    assert_allclose(cr.jacobian(cr.hessian(f))(np.array(x)), expected, atol=1e-14)


@pytest.mark.parametrize("f", [np.hypot.reduce, lambda x: np.hypot.accumulate(x)[-1]])
def test_a_norm_is_smooth_where_some_entries_vanish(f):
    assert_allclose(cr.hessian(f)(np.array([0.0, 0.0, 0.0, 2.0])), np.diag([0.5, 0.5, 0.5, 0]), atol=1e-15)


@pytest.mark.parametrize("seed", range(12))
def test_recurrence_equals_its_loop(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(0, 70), *rng.integers(1, 4, seed % 3))
    m, b = rng.normal(size=shape) * (rng.random(shape) < 0.8), rng.normal(size=shape)
    expected = b.copy()
    for k in range(1, len(b)):
        expected[k] += m[k] * expected[k - 1]
    assert_allclose(recurrence(m, b), expected, rtol=1e-10)


def test_recurrence_survives_a_product_of_factors_that_overflows():
    m, b = np.ones(20), np.zeros(20)
    m[2:4], b[0] = 1e200, 1e-300
    assert_allclose(recurrence(m, b)[-1], 1e100)


FOLDS = [lambda u, x: u.reduce(x), lambda u, x: u.reduceat(x, [0])[0], lambda u, x: u.reduce(x[1:], initial=x[0])]


@pytest.mark.parametrize("ufunc", [np.power, np.arctan2])
@pytest.mark.parametrize("fold", FOLDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_fold_is_right_if_numpys_is_and_else_refused(ufunc, fold, dtype):
    x = np.linspace(1.3, 0.7, 20, dtype=dtype)
    f, by_steps = functools.partial(fold, ufunc), functools.partial(functools.reduce, ufunc)
    if np.isclose(f(x), by_steps(x)):
        value, gradient = cr.value_and_grad(f)(x)
        assert value == f(x)
        assert_allclose(gradient, cr.grad(by_steps)(x), rtol=200 * np.finfo(dtype).eps)
    else:
        with pytest.raises(cr.DifferentiationError, match="NumPy's own"):
            cr.grad(f)(x)


@pytest.mark.parametrize("fold", FOLDS[:2])
@pytest.mark.parametrize("transform", [cr.grad, cr.hessian, lambda f: cr.compile(cr.grad(f))])
def test_a_loop_of_numpys_that_skips_entries_is_refused(monkeypatch, fold, transform):
    evaluate = ufunc_methods.constant_call
    monkeypatch.setattr(
        ufunc_methods, "constant_call", lambda f, x, *args, **options: evaluate(f, x[::2], *args, **options)
    )
    derivative = transform(functools.partial(fold, np.power))
    assert np.isfinite(derivative(np.array([2.0, 1.0, 3.0]))).all()  # skipping a power of 1 does no harm
    with pytest.raises(cr.DifferentiationError, match=r"NumPy's own np\.power\.reduce"):
        derivative(np.array([2.0, 1.5, 3.0]))


@pytest.mark.parametrize("seed", range(12))
def test_reduceat_is_a_reduction_of_each_slice(seed):
    rng = np.random.default_rng(seed)
    ufunc = (np.add, np.multiply, np.maximum, np.logaddexp, np.subtract, np.fmod)[seed % 6]
    x, starts = rng.normal(size=(9, 2)), rng.integers(0, 9, 4)
    slices = [slice(i, max(j, i + 1)) for i, j in zip(starts, [*starts[1:], 9])]
    expected = cr.jacobian(lambda x: np.stack([ufunc.accumulate(x[part])[-1] for part in slices]))(x)
    assert_allclose(cr.jacobian(lambda x: ufunc.reduceat(x, starts))(x), expected, atol=1e-13)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f", [np.sum, np.mean, np.prod, np.var, np.cumsum, np.cumprod, np.median, np.nansum, np.logaddexp.accumulate]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_empty_arrays(f, axis):
    x = np.zeros((2, 0))
    y, pullback = cr.vjp(lambda x: f(x, axis=axis), x)
    assert_array_equal(y, f(x, axis=axis))
    assert pullback(np.ones_like(y))[0].shape == x.shape
    assert cr.jvp(lambda x: f(x, axis=axis), (x,), (x,))[1].shape == y.shape


@pytest.mark.parametrize("f", [np.sum, np.mean, np.prod, np.cumsum, np.cumprod, np.maximum.reduce])
def test_an_integer_dtype_makes_the_result_piecewise_constant(f):
    assert_jacobian(lambda x: np.sum(f(x, dtype=int) * 1.0) + x[0], [1.5, 2.5], [1, 0])


@pytest.mark.parametrize("f", [np.sum, np.mean, np.cumsum])
def test_a_linear_pullback_does_not_keep_its_argument(f):
    references = []

    def of_a_temporary(x):
        temporary = x + 1
        references.append(weakref.ref(cr.ignore_derivatives(temporary)))
        return f(temporary)

    y, pullback = cr.vjp(of_a_temporary, np.ones(3))
    assert references[0]() is None
    assert pullback(y)[0].shape == (3,)


def test_std_is_flat_at_a_constant_whose_mean_is_rounded():
    assert np.std([0.1] * 3) > 0
    assert_allclose(cr.grad(np.std)(np.full(3, 0.1)), 0, atol=1e-15)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.var(x, ddof=1, correction=1), ValueError),
        (lambda x: np.average(x, weights=np.zeros((2, 2))), ZeroDivisionError),
        (lambda x: np.average(x, weights=[1.0, 2.0]), TypeError),
        (lambda x: np.average(x, 0, weights=[1.0, 2.0, 3.0]), ValueError),
        (lambda x: np.subtract.reduce(x, axis=None), ValueError),
        (lambda x: np.add.reduceat(x, [2]), IndexError),
        (lambda x: np.max(x, where=x > 0), ValueError),
        (lambda x: np.sum(x, axis=2), np.exceptions.AxisError),
    ],
)
def test_what_numpy_refuses_is_refused(f, error):
    with pytest.raises(error):
        f(np.ones((2, 2)))
    with pytest.raises(error):
        cr.vjp(f, np.ones((2, 2)))


@pytest.mark.parametrize("f", [np.sum, np.mean, np.prod, np.max, np.var, np.std, np.nanmean, np.cumsum, np.average])
@pytest.mark.parametrize("axis", [None, 1])
def test_lazy_arrays_stay_lazy(f, axis):
    dask_array = pytest.importorskip("dask.array")
    x = np.random.default_rng(0).uniform(0.5, 1.5, (4, 6))

    def derivatives(x):
        return cr.grad(lambda x: np.sum(f(x, axis=axis) ** 2))(x), cr.jvp(lambda x: f(x, axis=axis), (x,), (x,))[1]

    with pytest.importorskip("dask").config.set(scheduler=lambda *args, **options: pytest.fail("it was computed")):
        lazy = derivatives(dask_array.from_array(x, chunks=(2, 3)))
    for found, expected in zip(lazy, derivatives(x)):
        assert_allclose(found.compute(scheduler="synchronous"), expected)
