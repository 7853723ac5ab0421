"""What stays in native code on small arrays, with NumPy's accuracy and its errors."""

import functools

import numpy as np
import pytest
from numpy import linalg

import chainrules as cr
from tests.compiler.agreement import assert_agree, check, replayed

pytest.importorskip("llvmlite")
RNG = np.random.default_rng(0)
SPECIAL = np.array([0.0, -0.0, 0.3, -0.3, 0.9, 1.0, -7.0, 1e300, np.inf, -np.inf, np.nan])

FUNCTIONS = {
    "norm": lambda a, v: linalg.norm(v) + linalg.norm(a, axis=0) + linalg.norm(v, 1) + linalg.norm(a, "fro"),
    "products": lambda a, v: np.cross(a, v) + np.outer(v, v) + np.trace(a) + linalg.trace(a, offset=1),
    "einsum": lambda a, v: np.einsum("ij,j,i", a, v, v) + np.einsum("ii", a) + np.einsum("...j,k->k...", a, v),
    "running": lambda a, v: np.cumsum(a, 1) + np.cumsum(a)[-1] + np.prod(a, 0) + np.prod(a) + np.diff(v)[0],
    "stacking": lambda a, v: np.vstack([a, v])[1:, ::2] + np.hstack([v, 1.0])[:2] + np.column_stack([v, v]),
    "solve": lambda a, v: linalg.solve(a, v) + linalg.solve(a, a.T) + linalg.inv(a),
    "determinants": lambda a, v: linalg.det(a) + linalg.slogdet(a)[1] * linalg.slogdet(a)[0],
    "cholesky": lambda a, v: linalg.cholesky(a @ a.T + np.eye(3)),
    "angles": lambda a, v: np.arctan2(a, v) + np.sinh(v) + np.arcsin(np.tanh(v)) + np.deg2rad(v % 0.3),
    "logarithms": lambda a, v: np.logaddexp(a, v) + np.log1p(v * v) + np.expm1(v) + np.abs(a) ** v,
    "statistics": lambda a, v: np.std(a, 0) + np.var(a, ddof=1) + np.clip(a, -0.5, v[0] ** 2) + v[np.argmax(v)],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_stays_in_native_code(name):
    def f(a, v):
        return np.sum(np.sin(FUNCTIONS[name](a, v)))

    def both_modes(a, v):
        return cr.value_and_grad(f, (0, 1))(a, v), cr.jvp(f, (a, v), (a * a, v))

    calls = [(RNG.normal(size=(3, 3)), RNG.normal(size=3)) for _ in range(3)]
    for g in (f, both_modes):
        assert check(g, *calls, ulps=1e5).python_calls(*calls[0]) == {}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 2, 2), (5, 5), (11, 11), (20, 20)])
def test_linear_algebra_of_each_size(shape, dtype):
    def f(a):
        square = a @ np.swapaxes(a, -1, -2) + np.eye(shape[-1], dtype=dtype)
        return (
            linalg.solve(a, a[..., :2] ** 2),
            linalg.inv(a),
            linalg.det(a),
            linalg.slogdet(a),
            linalg.cholesky(square),
        )

    check(f, *[(RNG.normal(size=shape).astype(dtype),) for _ in range(3)], ulps=5000)


@pytest.mark.parametrize("n", [1, 3, 40])
def test_solving_with_a_cholesky_factor(n):
    def f(a, b):
        factor = linalg.cholesky(a @ a.T + np.eye(n))
        return np.sum(linalg.solve(factor.T, linalg.solve(factor, b)) ** 2) + np.sum(linalg.solve(factor, b[:, 0]))

    calls = [(RNG.normal(size=(n, n)), RNG.normal(size=(n, 9))) for _ in range(2)]
    assert not any(
        "solve" in call for call in check(cr.value_and_grad(f, (0, 1)), *calls, ulps=1e5).python_calls(*calls[0])
    )


@pytest.mark.parametrize("f", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a[0])[:0]])
@pytest.mark.parametrize("a", [np.zeros((2, 2)), np.array([[1.0, 2.0], [2.0, 4.0]])])
def test_a_singular_matrix_raises_numpys_error(f, a):
    compiled = check(f, (np.eye(2),))
    with pytest.raises(linalg.LinAlgError):
        compiled(a)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "a", [[[1, 2], [2, 4]], [[1, 1], [1, 1 + 1e-15]], [[1, np.nan], [0, 1]], [[np.inf, 0], [0, 1]]]
)
def test_unusual_matrices_are_left_to_numpy(a):
    def values(a):
        return linalg.slogdet(a), linalg.det(a)

    def slopes(a):
        return cr.grad(linalg.det)(a), cr.grad(lambda a: linalg.slogdet(a)[1])(a)

    a = np.array(a, float)
    assert_agree(replayed(check(values, (np.eye(2),)), a), values(a))
    assert_agree(check(slopes, (np.eye(2),))(a), slopes(a))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", [np.remainder, np.fmod, np.floor_divide, np.heaviside, np.logaddexp2, np.float_power])
def test_special_values(f):
    a, b = np.meshgrid(SPECIAL, SPECIAL)
    compiled = check(f, (a, b))
    assert compiled.python_calls(a, b) == {}
    np.testing.assert_allclose(compiled(a, b), f(a, b), 1e-15)
    zeros = f(a, b) == 0
    assert (np.signbit(compiled(a, b)) == np.signbit(f(a, b)))[zeros].all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_softmax_and_its_kin(name):
    special = pytest.importorskip("chainrules.scipy.special")
    f, x = (
        functools.partial(getattr(special, name), axis=0),
        np.stack(np.meshgrid(SPECIAL, [*SPECIAL, -40.0])).reshape(2, -1),
    )
    compiled = check(f, (np.sin(np.arange(x.size)).reshape(x.shape),))
    assert compiled.python_calls(x) == {}
    np.testing.assert_allclose(replayed(compiled, x), f(x), 1e-14, 1e-15 * (name == "log_softmax"))


def test_a_traced_index_is_checked_on_its_own_axis():
    compiled = check(
        lambda a, i: a[1:, i[0], i[1]], *[(np.arange(24.0).reshape(2, 3, 4), np.array(i)) for i in ([0, 1], [-1, 3])]
    )
    assert compiled.python_calls(np.ones((2, 3, 4)), np.array([0, 0])) == {}
    with pytest.raises(IndexError):
        compiled(np.ones((2, 3, 4)), np.array([0, 4]))


def test_integers_and_places():
    def f(n, x):
        return n % 3, n // 3, np.argmax(x), np.argmin(x[:9]), np.cumsum(x > 0), np.count_nonzero(x > 0, 0)

    assert (
        check(f, (np.arange(-5, 6), SPECIAL), (np.arange(11), SPECIAL[::-1].copy())).python_calls(np.arange(3), SPECIAL)
        == {}
    )


def test_python_calls_counts_the_steps_of_loops():
    compiled = cr.compile(lambda v: cr.scan(lambda c, _: (np.sort(np.sin(c)), None), v, length=50)[0])
    assert compiled.python_calls(np.ones(3)) == {"numpy.sort(float64[3])": 50}
    with pytest.raises(cr.DifferentiationError, match="draws random numbers"):
        cr.compile(lambda x: x + RNG.normal()).python_calls(1.0)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 12])
def test_searchsorted_with_ties_and_nan(side, length):
    def f(table, at):
        return np.searchsorted(table, at, side), np.searchsorted(table, at[2], side=side)

    calls = [(np.sort(RNG.choice(SPECIAL, length)), RNG.permutation(SPECIAL)) for _ in range(20)]
    assert check(f, *calls).python_calls(*calls[0]) == {}


def test_searchsorted_compares_a_python_float_in_double_precision():
    check(lambda at: np.searchsorted(np.float32([0.1, 0.2]), at, "right"), (0.15,), (0.1,), (0.2,))


@pytest.mark.parametrize(
    "index",
    [
        lambda i, j: (slice(None), i),
        lambda i, j: (i, slice(1, None), j),
        lambda i, j: (slice(None, None, -1), i[0], j),
        lambda i, j: (1, slice(None), i),
        lambda i, j: (i[:, None], j),
        lambda i, j: (np.array([2, 0]), j, i[1]),
        lambda i, j: (i[0], j[0], i[1]),
    ],
)
def test_indexing_by_several_traced_arrays(index):
    def f(x, i, j):
        y = x * x
        y[index(j, i)] = 1.0
        return np.sum(np.sin(x[index(i, j)] + 1)) + np.sum(y), x[index(i, j)]

    calls = [(RNG.normal(size=(3, 4, 5)), *RNG.integers(-3, 3, (2, 2))) for _ in range(6)]
    assert check(f, *calls).python_calls(*calls[0]) == {}
    check(cr.grad(f, has_aux=True), *calls)
    with pytest.raises(IndexError):
        check(f, calls[0])(calls[0][0], np.array([5, 5]), np.array([0, 0]))


@pytest.mark.parametrize("name", ["CubicSpline", "make_interp_spline"])
def test_one_recording_of_a_spline_serves_every_interval(name):
    knots, values = np.arange(12.0), RNG.normal(size=12)
    build = getattr(pytest.importorskip("chainrules.scipy").interpolate, name)
    spline, times = build(knots, values), [(t,) for t in np.linspace(-0.5, 11.5, 14)]
    assert check(cr.value_and_grad(spline), *times, ulps=5000).python_calls(0.5) == {}
    check(cr.grad(lambda y, t: build(knots, y)(t), (0, 1)), *[(values, *t) for t in times], ulps=5000)
