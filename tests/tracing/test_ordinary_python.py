"""Python around the arithmetic takes the path of a plain run, or is refused."""

import functools
import numbers
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules.tracing.constants import fingerprint

X = np.array([1.0, 2.0, 3.0])
HERE = r"test_ordinary_python.py:\d+"
CLASSES = (np.ndarray, float, complex, np.floating, np.float32, np.generic, numbers.Real, numbers.Number, int, list)
RUNS = {
    "reverse": cr.vjp,
    "forward": lambda f, x: cr.jvp(f, (x,), (x,)),
    "nested": lambda f, x: cr.jvp(lambda x: cr.vjp(f, x)[0], (x,), (x,)),
    "checkpoint": lambda f, x: cr.vjp(cr.checkpoint(f), x),
    "compile": lambda f, x: cr.compile(lambda x: cr.vjp(f, x)[0])(x),
}


@functools.singledispatch
def kind(x):
    return "other"


kind.register(np.ndarray, lambda x: "array")
kind.register(float, lambda x: "float")


def answers(x):
    match x:
        case float():
            matched = "float"
        case _:
            matched = None
    return [isinstance(x, cls) for cls in CLASSES], kind(x), matched, np.isscalar(x)


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("x", [X, np.array(1.0), 1.5, np.float64(1), np.float32(1), 1j], ids=repr)
def test_type_tests_get_the_plain_answers(run, x):
    seen = []
    RUNS[run](lambda x: seen.append(answers(x)) or 2 * x, x)
    assert seen and all(got == answers(x) for got in seen)


def test_type_tests_under_vmap():
    def f(x):
        return (2 if isinstance(x, np.ndarray) else 5) * x * (3 if isinstance(x[0], float) else 7)

    assert_allclose(cr.vmap(f)(np.ones((2, 3))), 6)


def test_a_tracer_is_still_a_tracer():
    assert cr.grad(lambda x: x * isinstance(x, cr.Tracer))(1.0) == 1


def test_issparse():
    sparse = pytest.importorskip("scipy.sparse")
    pytest.importorskip("chainrules.scipy")
    gradient = cr.grad(lambda a: a.sum() * (2 if sparse.issparse(a) else 5))(sparse.csr_array(np.eye(2)))
    assert_allclose(gradient.toarray(), 2 * np.eye(2))


def test_numpys_own_type_test():
    c = np.arange(9.0).reshape(3, 3)  # three polynomials, each at every point
    y, dy = cr.jvp(lambda x: np.polynomial.polynomial.polyval(x, c), (X,), (np.ones(3),))
    assert_allclose(y, np.polynomial.polynomial.polyval(X, c))
    assert_allclose(dy, c[1, :, None] + 2 * c[2, :, None] * X)


def test_harmless_attributes_are_answered():
    def f(x):
        assert x.flags.c_contiguous and not x[::2].flags.c_contiguous and x[1:].base is x
        assert x[0].is_integer() and not (x[0] / 2).is_integer()
        assert hasattr(x, "tobytes") and not hasattr(x, "hex")
        return x.sum()

    assert_allclose(cr.grad(f)(X), 1)


@pytest.mark.parametrize("use", [lambda x: x.byteswap(), lambda x: x[0].hex(), lambda x: x.ctypes, np.from_dlpack])
def test_the_other_attributes_are_refused(use):
    with pytest.raises(cr.TracerError, match=rf"(?s){HERE}.*primitive"):
        cr.grad(use)(X)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_shuffle(make):
    def f(x):
        x = x * 1
        make(0).shuffle(x)
        return x

    x = np.arange(12.0)
    assert_allclose(cr.jvp(f, (x,), (x,)), [f(x), f(x)])
    with pytest.raises(cr.TracerError, match=rf"(?s){HERE}.*permutation"):
        cr.vjp(f, x.reshape(6, 2))


def test_a_swap_of_rows_in_python_does_as_numpy_does():
    def f(x):
        x[0], x[1] = x[1], x[0]
        return x

    assert_allclose(cr.vjp(f, np.eye(2))[0], f(np.eye(2)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("large", [1.7e9, 1e18])
@pytest.mark.parametrize(
    "change",
    [
        lambda a: a[:, 1:].fill(2),
        lambda a: a[777:778, 2].fill(0.5),
        lambda a: np.negative(a[:, 1], out=a[:, 1]),
        lambda a: np.copyto(a, a[::-1].copy()),
    ],
)
def test_a_fingerprint_sees_small_changes_beside_large_entries(dtype, large, change):
    a = np.random.default_rng(0).random((20_000, 4)).astype(dtype)
    a[:, 0] = large
    before = fingerprint(a)
    assert fingerprint(a.copy()) == before
    change(a)
    assert fingerprint(a) != before


def test_a_fingerprint_sees_a_new_column_of_tiny_numbers():
    a = np.ones((20_000, 4)) * [1, 1, 1, 1e-30]
    before = fingerprint(a)
    a[:, 3] *= 2
    assert fingerprint(a) != before


SOLVERS = {
    "golden": lambda optimize, a: optimize.minimize_scalar(lambda z: np.exp(z - a) - z, method="golden").x,
    "warm newton": lambda optimize, a: optimize.newton(lambda z: z - a, 0.3, fprime=lambda z: 1.0),
    "fmin": lambda optimize, a: optimize.fmin(lambda z: np.exp(z[0] - a) - z[0], [1.0], disp=0)[0],
}


@pytest.mark.parametrize("run", ["reverse", "forward"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_scipys_own_iterations_are_refused(solver, run):
    optimize = pytest.importorskip("scipy.optimize")
    with pytest.raises(cr.TracerError, match=rf"(?s){HERE}.*chainrules"):
        RUNS[run](lambda a: SOLVERS[solver](optimize, a), 0.3)


def test_scipys_solvers_may_work_on_constants():
    optimize = pytest.importorskip("scipy.optimize")
    assert_allclose(cr.grad(cr.adapt(lambda a: a * SOLVERS["fmin"](optimize, 2.0)))(0.3), 2, 1e-3)
    with pytest.raises(cr.TracerError, match="iterations"):
        cr.grad(cr.adapt(lambda a: SOLVERS["fmin"](optimize, a)))(0.3)


def in_a_worker(f, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f, *args).result()


def straight_through():
    cr.scalar_rule(np.floor, lambda y, x: 1)


@pytest.mark.parametrize("slope", [lambda f: cr.grad(f)(2.5), lambda f: cr.jvp(f, (2.5,), (1.0,))[1]])
def test_a_scope_follows_its_tracers_into_a_worker(slope):
    def scope_inside(x):
        with cr.rule_scope():
            straight_through()
            y = in_a_worker(np.floor, x)
        return y + 10 * in_a_worker(np.floor, x)

    def another_scope(x):
        with cr.rule_scope():
            cr.scalar_rule(np.ceil, lambda y, x: 10)
            return np.floor(x) + np.ceil(x)

    assert slope(scope_inside) == 1
    with cr.rule_scope():
        straight_through()
        assert slope(lambda x: in_a_worker(np.floor, x)) == 1
        assert slope(lambda x: in_a_worker(another_scope, x)) == 11
        assert in_a_worker(slope, np.floor) == 0
        assert slope(lambda x: in_a_worker(cr.grad(lambda u: u * np.floor(u)), x)) == 2
        assert slope(lambda x: in_a_worker(cr.grad(lambda u: x * np.floor(u)), 1.5)) == 1
        assert slope(lambda x: x * in_a_worker(slope, np.floor)) == 0


def test_an_error_that_a_worker_catches():
    def careless(x):
        try:
            return np.clip(x, 0, 5, casting="unsafe")
        except Exception:
            return 0

    with pytest.raises(cr.TracerError, match="went on without that derivative"):
        cr.grad(lambda x: np.sum(x + in_a_worker(careless, x)))(X)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16", "i1"])
def test_a_fingerprint_sees_one_bit_and_one_swap(dtype):
    rng = np.random.default_rng(0)
    a = rng.integers(-100, 100, 300_001).astype(dtype)
    before, data = fingerprint(a), a.view(np.uint8)
    for at in (0, -1, *rng.integers(data.size, size=10)):
        data[at] ^= 1
        assert fingerprint(a) != before
        data[at] ^= 1
    for gap in (1, 8, 1000, 4096):
        i = np.flatnonzero(a[:-gap] != a[gap:])[0]
        swapped = a.copy()
        swapped[[i, i + gap]] = a[[i + gap, i]]
        assert fingerprint(swapped) != before
    assert fingerprint(a) == before != fingerprint(-a)
