"""`np.array` and `np.asarray` of traced values."""

import ctypes
import itertools
import warnings
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from tests.engine.agreement import assert_differentiates

X = np.array([0.3, -0.7, 1.2])
W = np.array([[1.0, 2.0], [-0.5, 3.0]])


def rotation(t):
    c, s = np.cos(t), np.sin(t)
    return np.array([[c, -s], [s, c]])


def accumulate(x):
    total = np.zeros(3)
    total += np.asarray(x) ** 2
    return total


ON_OBJECT_ARRAYS = {
    "rotation": lambda x: rotation(x[0]),
    "plain product": lambda x: W @ rotation(x[0]) @ W.T,
    "traced product": lambda x: rotation(x[0]) @ x[1:] + x[1:] @ rotation(x[2]),
    "dot method": lambda x: W.dot(x[1:] ** 2),
    "ufuncs": lambda x: np.exp(np.sin(np.asarray(x))) + np.arctan2(np.asarray(x), np.asarray(x) ** 2),
    "constants among the entries": lambda x: np.array([[x[0], 1.0], [0, x[1] * x[2]]]) @ W,
    "mean": lambda x: np.mean(np.asarray(x) ** 2) + np.mean([x[0], x[1] ** 3]),
    "spread": lambda x: np.asarray(x).var(ddof=1) + np.std(np.array([x[0], x[1], 2.0])),
    "average": lambda x: np.average(np.asarray(x) ** 2, weights=[1, 2, 3]) + np.nanmean(np.asarray(x)),
    "indexing": lambda x: np.asarray(x)[np.asarray(x) > 0] * np.asarray(x[0])[()],
    "norm": lambda x: np.linalg.norm(np.array([x[0], x[1], 2.0])),
    "order": lambda x: np.sort(np.asarray(x)) * np.max(np.asarray(x)),
    "rows": lambda x: np.array([x, x**2, X]).T.cumsum(axis=1),
    "full": lambda x: np.full((2, 2), x[0] ** 2),
    "vectorize": lambda x: np.vectorize(lambda a, b: a * b if a > 0 else b)(x, x[::-1]),
    "r_": lambda x: np.r_[x**2, 1.0, x[0]],
    "c_": lambda x: np.c_[x**2, X],
    "constant objects": lambda x: np.sign(np.asarray(x)) * x**2 + np.ones_like(np.asarray(x)) / x,
    "complex": lambda x: np.abs(np.array([x[0] + 1j * x[1], x[2] ** 2])),
}
REFUSED_BY_NUMPY = {
    "det": lambda x: np.linalg.det(np.array([[x[0], 1.0], [x[1], x[2] ** 2]])),
    "solve": lambda x: np.linalg.solve(rotation(x[0]), W[0]),
    "sine of a constant entry": lambda x: np.sin(np.array([x[0], 1.0])),
    "angle": lambda x: np.angle([x[0] + 2j, 1j * x[1] + x[2]]),
    "isnan": lambda x: np.where(np.isnan(np.asarray(x)), 0, x**2),
    "in place": accumulate,
    "gradient": lambda x: np.gradient(np.asarray(x) ** 2),
    "percentile": lambda x: np.percentile(np.asarray(x), 30),
}


@pytest.mark.parametrize("name", ON_OBJECT_ARRAYS)
def test_numpy_works_through_the_entries(name):
    with cr.unchecked_object_arrays():
        assert_differentiates(ON_OBJECT_ARRAYS[name], X, second=False)
    assert_differentiates(ON_OBJECT_ARRAYS[name], X)


@pytest.mark.parametrize("name", REFUSED_BY_NUMPY)
def test_what_numpy_refuses_is_repeated_with_whole_arrays(name):
    assert_differentiates(REFUSED_BY_NUMPY[name], X)


@pytest.mark.parametrize("x", [0.5, np.float32(0.5), np.array(0.5)])
def test_a_scalar_indexes_as_numpy_scalars_do(x):
    def f(x):
        y = np.asarray(x) * 2
        return np.sum(y[y > 0]) + y[()] + y[None][0] + y[...]

    assert cr.grad(f)(x) == cr.jvp(f, (x,), (1.0,))[1] == 8


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.nan_to_num([x, np.nan]),
        lambda x: np.linalg.norm(np.array([x * 1j, 2.0])),
        lambda x: np.nan_to_num(np.array([x, np.inf])) * x,
    ],
)
def test_a_wrong_value_is_an_error(f):
    with pytest.raises(cr.TracerError, match=r"(?s)test_object_arrays.py.*another result.*adapt"):
        cr.vjp(f, 0.3)
    assert_array_equal(cr.vjp(cr.adapt(f), 0.3)[0], f(0.3))


def overwrite_after_asarray(x):
    alias = np.asarray(x)
    x[0] = 0.0
    return alias[0] + alias[1]


def fill_after_asarray(x):
    buffer = np.zeros_like(x)
    alias = np.asarray(buffer)
    buffer[0] = x[0]
    return alias.sum()


@pytest.mark.parametrize(
    ("f", "want"),
    [
        (lambda x: np.sum(np.array([1j * x[0], x[1]]).imag), [1, 0]),
        (lambda x: np.sum((np.asarray(x) * 1j).imag), [1, 1]),
        (lambda x: np.max(np.asarray(x)), [0.5, 0.5]),
        (lambda x: np.sum(np.maximum(np.array([x[0], x[1]]), 0.0)), [0.5, 0.5]),
        (lambda x: np.linalg.norm(np.asarray(x)), [0, 0]),
        (overwrite_after_asarray, [0, 1]),
        (fill_after_asarray, [1, 0]),
    ],
)
def test_a_right_value_does_not_hide_a_wrong_derivative(f, want):
    assert_array_equal(cr.grad(f)(np.zeros(2)), want)
    assert cr.jvp(f, (np.zeros(2),), (np.array([1.0, 10.0]),))[1] == want[0] + 10 * want[1]


@pytest.mark.parametrize(
    ("function", "f"),
    [
        (np.sum, lambda x: np.sum(np.asarray(x))),
        (np.sum, lambda x: np.array([x[0], x[1], x[2]]).sum()),
        (np.square, lambda x: np.square(np.asarray(x)).sum()),
        (np.linalg.norm, lambda x: np.linalg.norm([x[0], x[1], x[2]])),
    ],
)
def test_a_users_rule_is_used_or_is_an_error(function, f):
    with cr.rule_scope():
        cr.rrule.register(function, cr.ArrayLike)(
            lambda g, x: (g(x), lambda dy: (cr.NoTangent(), dy * np.full(3, 7.0)))
        )
        assert_array_equal(cr.grad(f)(X), [7, 7, 7])
        with cr.unchecked_object_arrays(), pytest.raises(cr.TracerError, match="bypass the rule"):
            cr.grad(f)(X)


def test_a_users_rule_is_not_bypassed_where_adapt_cannot_follow():
    with cr.rule_scope():
        cr.rrule.register(np.sum)(lambda g, x: (g(x), lambda dy: (cr.NoTangent(), dy * np.full(3, 7.0))))
        with pytest.raises(cr.TracerError, match="bypass the rule"):
            cr.grad(lambda x: np.sum(x.__array__()))(X)


def test_constant_objects_keep_the_derivative_or_are_refused():
    objects = np.array([Fraction(1, 2), 2, 3])
    assert_array_equal(cr.grad(lambda x: np.sum(x * objects) + np.sum(np.concatenate([x, objects])))(X), [1.5, 3, 4])
    with pytest.raises(cr.TracerError, match="array of objects"):
        cr.grad(lambda x: np.concatenate([x, np.array([None])])[0])(X)


def test_side_effects_are_an_error_until_one_opts_out():
    counter = itertools.count(1)

    def f(x):
        return np.array([x, x]).sum() * next(counter)

    with pytest.raises(cr.TracerError, match="unchecked_object_arrays"):
        cr.grad(f)(1.0)
    assert cr.grad(cr.unchecked_object_arrays()(f))(1.0) == 2 * 3
    assert next(counter) == 4


def test_a_failed_run_that_used_up_its_data_is_not_repeated():
    data = iter([1.0, 2.0])

    def f(x):
        return np.linalg.det(np.array([[x * sum(data), 0.0], [0.0, x]]))

    with pytest.raises(cr.TracerError, match="adapt"):
        cr.grad(f)(1.0)


def test_a_second_run_that_fails_is_explained():
    data = [2.0]
    with pytest.raises(cr.TracerError, match=r"(?s)run again.*IndexError.*unchecked_object_arrays"):
        cr.grad(lambda x: np.array([x, x]).sum() * data.pop())(1.0)


def test_a_write_after_the_copy_is_gone_needs_no_second_run():
    runs = []

    def f(x):
        runs.append(x)
        buffer, plain = np.zeros_like(x), np.ones(3)
        plain[:] = buffer
        buffer[0] = x[0]
        return np.sum(buffer + plain)

    assert_array_equal(cr.grad(f)(X), [1, 0, 0])
    assert len(runs) == 1


def test_the_second_run_gets_copies():
    def f(params):
        params["x"] *= 2
        return np.asarray(params["x"]).sum() * params["more"].pop()

    params = {"x": X.copy(), "more": [3.0]}
    assert_allclose(cr.grad(f)(params)["x"], [6, 6, 6])
    assert_array_equal(params["x"], X)
    assert params["more"] == [3.0]


def test_the_functions_own_error_is_left_as_it_is():
    with pytest.raises(ValueError, match="broadcast"):
        cr.grad(lambda x: np.sum(np.asarray(x) + np.ones(2)))(X)


def test_a_write_through_asarray_reaches_the_array():
    def f(x):
        np.asarray(x)[0] = x[1] ** 2
        return x

    assert_differentiates(f, X)


def test_catching_the_error_of_float_does_not_drop_a_term():
    def f(x):
        try:
            return x + float(x)
        except TypeError:
            return x

    with pytest.raises(cr.TracerError, match="another result"):
        cr.grad(f)(1.0)


def test_an_inner_object_array_may_hold_outer_values():
    assert cr.grad(lambda a: cr.grad(lambda b: np.prod(np.array([a, b, b, a])))(3.0))(2.0) == 24


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_no_alarm(dtype):
    for t in np.linspace(0.1, 3, 12, dtype=dtype):
        slope = cr.grad(lambda t: np.sum(rotation(t) @ rotation(t).T - np.eye(2)))(t)
        assert slope.dtype == dtype and abs(slope) < 1e-6


def test_a_large_array_warns():
    with pytest.warns(RuntimeWarning, match="1001 entries.*adapt"):
        cr.grad(lambda x: np.asarray(x).sum())(np.ones(1001))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        cr.grad(lambda x: np.asarray(x).sum())(np.ones(1000))
        cr.grad(cr.adapt(lambda x: np.asarray(x).sum()))(np.ones(5000))


@pytest.mark.parametrize(
    ("call", "mirror"),
    [
        (lambda sp, x: sp.linalg.expm(x), "linalg.expm"),
        (lambda sp, x: sp.linalg.solve(x, W), "linalg.solve"),
        (lambda sp, x: sp.stats.norm.logpdf(x), "stats.norm"),
        (lambda sp, x: sp.stats.gamma(2.0).pdf(x), "stats.gamma"),
        (lambda sp, x: sp.special.logsumexp(x), "special.logsumexp"),
        (lambda sp, x: sp.fft.dct(x), "fft.dct"),
        (lambda sp, x: sp.ndimage.gaussian_filter(x, 1), "ndimage.gaussian_filter"),
        (lambda sp, x: sp.ndimage.convolve(x, W), "ndimage.convolve"),
        (lambda sp, x: sp.ndimage.shift(x, 0.5), "ndimage.shift"),
        (lambda sp, x: sp.interpolate.CubicSpline([0, 1], x)(0.5), "interpolate.CubicSpline"),
        (lambda sp, x: sp.interpolate.PchipInterpolator([0, 1], W)(x), "interpolate.PchipInterpolator"),
    ],
)
def test_the_error_of_scipys_own_function_names_its_mirror(call, mirror):
    scipy = pytest.importorskip("scipy")
    with pytest.raises(cr.TracerError, match=f"test_object_arrays.py.*\nCall its mirror, chainrules.scipy.{mirror},"):
        cr.vjp(lambda x: call(scipy, x), W)


@pytest.mark.parametrize("wrap", [lambda f: f, cr.adapt, cr.primitive])
def test_a_routine_of_ctypes_asks_for_a_rule(wrap):
    routine = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: x * x)
    with pytest.raises(cr.TracerError, match=r"(?s)refused a traced value.*test_object_arrays.py.*give that a rule"):
        cr.grad(wrap(lambda x: routine(x)))(1.0)
    with pytest.raises(ctypes.ArgumentError):  # the caller's own mistake
        cr.grad(wrap(lambda x: x * routine("one")))(1.0)
