"""Aliases, and Python's own errors about tracers: no method of a tracer is told of either."""

import contextlib
import dataclasses
import decimal
import gc
import importlib
import json
import pickle
import statistics
import sys
import threading
import weakref
from collections import abc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules.tracing import constants, reach
from chainrules.tracing.habits import reading_of

HERE = r"test_unseen.py:\d+"
ANOTHER_NAME = rf"another name, at .*{HERE}"
X = np.array([1.0, 2.0, 3.0])
MODES = pytest.mark.parametrize("run", [cr.vjp, lambda f, *xs: cr.jvp(f, xs, xs)], ids=["reverse", "forward"])


def kernel(a, b):
    return np.sum(a * b) + (0.5 if a is b else 0)


def writes_first(a, b):
    a[0] = 7.0
    return np.sum(a * b)


def writes_second(a, b):
    b += 1
    return np.sum(a * b)


def writes_through_out(a, b):
    return np.sum(np.multiply(a, 2, out=a) * b)


@MODES
@pytest.mark.parametrize("f", [kernel, writes_first, writes_second, writes_through_out])
def test_an_array_that_is_passed_twice(f, run):
    x = X.copy()
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        run(f, x, x)
    assert_allclose(x, X)
    assert run(f, x, x.copy())[0] == f(X.copy(), X.copy())


@pytest.mark.parametrize("f", [kernel, writes_first, writes_second])
def test_an_argument_that_is_also_data(f):
    x = X.copy()
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        cr.grad(f)(x, x)
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        cr.grad(lambda a: f(a, x))(x)


@pytest.mark.filterwarnings("ignore:.*runs uncompiled")
@pytest.mark.parametrize("outer", [cr.compile, cr.jacobian])
@pytest.mark.parametrize("f", [kernel, writes_first])
def test_an_alias_of_an_outer_trace(f, outer):
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        outer(lambda x: cr.grad(f)(x, x))(X.copy())
    harmless = outer(lambda x: cr.grad(lambda a: f(a, np.ones(len(x))))(x) * x)(X.copy())
    assert_allclose(harmless if harmless.ndim == 1 else harmless @ X, X * [f is kernel, 1, 1])


def test_a_global_and_a_view():
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        cr.grad(lambda a: np.sum(a) * (2 if a is X else 3))(X)
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        cr.grad(lambda a: writes_first(a, X[::-1]))(X[:])
    assert_allclose(X, [1, 2, 3])


def test_aliases_that_make_no_difference():
    x = X.copy()
    assert_allclose(cr.grad(lambda a, b: np.sum(a * b**2), (0, 1))(x, x), [x**2, 2 * x**2])
    assert_allclose(cr.grad(lambda a: writes_first(a, np.ones(len(x))))(x), [0, 1, 1])
    assert_allclose(x, X)


def test_a_function_that_only_writes_to_its_argument_runs_once():
    runs = []
    cr.grad(lambda a, b: runs.append(1) or writes_first(a, b))(X.copy(), X.copy())
    assert len(runs) == 1


@dataclasses.dataclass
class Cell:
    content: float


@MODES
def test_a_struct_that_is_there_twice(run):
    def f(cells):
        cells[0]["a"] = 3 * cells[0]["a"]
        return cells[1]["a"] ** 2

    shared = {"a": 2.0}
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        run(f, [shared, shared])
    assert shared == {"a": 2.0}
    assert run(f, [shared, dict(shared)])[0] == 4


def test_a_struct_that_is_also_captured():
    def f(cell):
        cell.content *= 3
        return cell.content * shared.content

    shared = Cell(2.0)
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        cr.grad(f)(shared)
    assert shared == Cell(2.0)


def exact(x):
    return np.sum(x) * (2 if type(x) is np.ndarray else 5) * (3 if type(x[0]) in (float, np.float64) else 7)


def test_an_exact_type_test():
    assert_allclose(cr.grad(exact)(X), 6)
    assert_allclose(cr.grad(lambda a, x: a * exact(x), 1)(1.0, X), 6)
    assert cr.jvp(exact, (X,), (X,)) == (36, 36)


def test_duck_typing_takes_no_second_run():
    runs = []

    def f(x):
        runs.append(1)
        with contextlib.suppress(AttributeError):
            x = x.values
        with contextlib.suppress(TypeError):
            x = next(iter(x))
        return 2 * x

    assert cr.grad(f)(1.0) == 2 and len(runs) == 1


REFUSED = {
    "json": lambda x: json.dumps(x[0]),
    "memoryview": memoryview,
    "Decimal": lambda x: decimal.Decimal(x[0]),
}


@MODES
@pytest.mark.parametrize("touch", REFUSED.values(), ids=REFUSED)
def test_a_penalty_for_one_of_pythons_errors(touch, run):
    def f(x):
        try:
            if x[0] < 5:
                touch(x)
            return np.sum(x**2)
        except Exception:
            return 1e10

    assert run(f, X + 5)[0] == f(X + 5)
    with pytest.raises(cr.TracerError, match=HERE):
        run(f, X)


def test_a_term_that_one_of_pythons_errors_drops():
    def f(x):
        total = np.sum(x)
        with contextlib.suppress(Exception):
            total = total + len(memoryview(x)) * np.sum(x - X)
        return total

    for _ in range(2):
        with pytest.raises(cr.TracerError, match=rf"caught an error at .*{HERE}"):
            cr.grad(f)(X)
    assert sys.gettrace() is None


def test_handlers_that_hide_nothing():
    runs = []

    def f(x):
        runs.append(1)
        try:
            return np.sum(np.linalg.cholesky(np.diag(x)) ** 2)
        except Exception:
            return 1e10

    assert_allclose(cr.grad(f)(X), 1)
    assert len(runs) == 1
    assert_allclose(cr.grad(f)(-X), 0)


@MODES
def test_a_dropped_float_that_is_zero_here(run):
    def f(x):
        with contextlib.suppress(TypeError):
            return np.sum(x) + float(x[0] - 1)
        return np.sum(x)

    with pytest.raises(cr.TracerError, match="another result"):
        run(f, X)


def test_a_fallback_that_is_remembered():
    failed = []

    def f(x):
        try:
            return np.sum(x) + (0 if failed else float(x[0]))
        except TypeError:
            failed.append(True)
            return np.sum(x)

    with pytest.raises(cr.TracerError, match="remembered"):
        cr.grad(f)(X)


def test_an_error_of_compiled_code_is_explained():
    with pytest.raises(cr.TracerError, match=rf"(?s)refused a traced value at .*{HERE}.*primitive"):
        cr.grad(lambda x: len(memoryview(x)) * x[0])(X)


def test_a_compiler_is_not_taken_for_the_users_code():
    numba = pytest.importorskip("numba")
    runs, sine = [], cr.primitive(numba.njit(lambda x: np.sin(x)))
    cr.scalar_rule(sine, lambda y, x: np.cos(x))
    sine(X)
    assert_allclose(cr.grad(lambda x: runs.append(1) or np.sum(sine(x) * X))(X), X * np.cos(X))
    assert len(runs) == 1


def dropping(x):
    total = np.sum(x)
    with contextlib.suppress(Exception):
        if x[0] < 5:
            total = total + len(memoryview(x)) * np.sum(x - X)
    return total


def test_an_error_that_is_swallowed_after_a_clean_run():
    assert_allclose(cr.grad(dropping)(X + 5), 1)
    with pytest.raises(cr.TracerError, match=HERE):
        cr.grad(dropping)(X)


def test_an_error_that_a_worker_thread_swallows():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        gradient = cr.grad(lambda x: pool.submit(dropping, x).result())
        assert_allclose(gradient(X + 5), 1)
        with pytest.raises(cr.TracerError, match="caught an error"):
            gradient(X)


def test_an_error_that_is_swallowed_under_a_debugger():
    def debugger(frame, event, argument):
        seen.add(frame.f_code.co_name)

    before, seen = sys.gettrace(), set()
    sys.settrace(debugger)
    try:
        assert_allclose(cr.grad(dropping)(X + 5), 1)
        with pytest.raises(cr.TracerError, match="caught an error"):
            cr.grad(dropping)(X)
        assert sys.gettrace() is debugger and "dropping" in seen
    finally:
        sys.settrace(before)


REFUSALS = (TypeError, BufferError)


def test_a_handler_for_a_tuple_with_a_name():
    def f(x):
        try:
            return np.sum(x) * len(memoryview(x))
        except REFUSALS:
            return np.sum(x)

    with pytest.raises(cr.TracerError, match=HERE):
        cr.grad(f)(X)


def test_code_without_broad_handlers_is_not_watched():
    class Model:
        def load(self):
            with contextlib.suppress(Exception):
                return json.loads("")

        def loss(self, x):
            try:
                with np.errstate(all="ignore"):
                    if x.ndim != 1:
                        raise ValueError(f"a float vector, not a {type(x)}")
                    print(np.shape(x), x.dtype, type(x))
                    return np.sum(x)
            except (np.linalg.LinAlgError, KeyError):
                raise

    assert not reading_of(Model().loss, [X]).habits


INSTALLED = """
import numpy as np

DEFAULT = np.array([1.0, 2.0, 3.0])

def by_type(x):
    return np.sum(x) * (2 if type(x) is np.ndarray else 5)

def by_identity(x):
    return np.sum(x) * (2 if x is DEFAULT else 5)

class Model:
    def loss(self, x):
        try:
            return np.sum(x) * len(memoryview(x))
        except Exception:
            return np.sum(x)
"""


def test_an_installed_package(tmp_path, monkeypatch):
    (tmp_path / "installed_model.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(reach, "_libraries", lambda before=reach._libraries(): (*before, str(tmp_path)))  # noqa: B008
    package = importlib.import_module("installed_model")
    assert_allclose(cr.grad(package.by_type)(X), 2)
    assert_allclose(cr.grad(lambda x: package.by_identity(x))(X), 5)
    with pytest.raises(cr.TracerError, match="another name"):
        cr.grad(lambda x: package.by_identity(x))(package.DEFAULT)
    with pytest.raises(cr.TracerError, match="caught an error"):
        cr.grad(package.Model().loss)(X)


FACTORS = {np.ndarray: 2}


class Typed:
    def __init__(self, x):
        self.factor = 2 if type(x) is np.ndarray else 5


@pytest.mark.parametrize(
    "factor",
    [
        lambda x: FACTORS.get(type(x), 5),
        lambda x: 2 if type(x).__name__ == "ndarray" else 5,
        lambda x: 2 if type(x).__module__ == np.__name__ else 5,
        lambda x: 2 if type(x) is type(X) else 5,
        lambda x: Typed(x).factor,
        lambda x: 2 if np.dtype(type(x[0])).kind == "f" else 5,
        lambda x: 2 if np.empty(1, dtype=type(x[0])).dtype != "O" else 5,
        lambda x: 2 if type(x[0]) in np.ScalarType else 5,
        lambda x: 5 if hasattr(x[0], "__iter__") else 2,
        lambda x: 5 if isinstance(x[0], abc.Sized) else 2,
        lambda x: 5 if isinstance(x[0], abc.Container) else 2,
        lambda x: 5 if hasattr(x[0].item(), "shape") or isinstance(x.tolist()[0], np.floating) else 2,
    ],
)
def test_other_spellings_of_a_type_test(factor):
    assert_allclose(cr.grad(lambda x: np.sum(x) * factor(x))(X), 2)


def kind(x):
    return type(x)


@pytest.mark.filterwarnings("ignore:.*(uncompiled|looped)")
@pytest.mark.parametrize(
    "test",
    [
        lambda x: isinstance(X, type(x)),
        lambda x: kind(x) is np.ndarray,
        lambda x: np.issubdtype(type(x[0]), np.floating),
        lambda x: hasattr(x, "__array_interface__"),
        lambda x: not hasattr(x[0], "__iter__"),
        lambda x: pd.api.types.is_scalar(x[0]),
        lambda x: pd.api.types.is_float(x[0]),
    ],
)
def test_a_type_test_under_each_transform(test):
    def f(x):
        return np.sum(x) * (2 if test(x) else 5)

    assert_allclose(cr.grad(f)(X), 2)
    assert_allclose(cr.compile(cr.grad(f))(X), 2)
    assert cr.compile(f)(X) == cr.vmap(f)(X[None]) == 12


@pytest.mark.parametrize("x", [X, 0 * X])
def test_a_column_that_pandas_drops(x):
    def f(x):
        return pd.DataFrame({"p": list(x), "q": X}).sum(numeric_only=True).sum() + x[0]

    with pytest.raises(cr.TracerError, match=HERE):
        cr.grad(f)(x)
    assert_allclose(cr.grad(lambda x: pd.Series(list(x)).sum())(x), 1)
    assert cr.vmap(f)(x[None]) == f(x)
    with pytest.warns(UserWarning, match="uncompiled"):
        assert cr.compile(f)(x.copy()) == f(x)


def test_what_equal_values_hide_at_zeros():
    w = np.zeros(3)

    def doubles(a, b):
        a *= 2
        return np.sum(b)

    for f in (doubles, lambda a, b: np.sum(a + b) * (2 if a is b else 1)):
        with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
            cr.grad(f, (0, 1))(w, w)
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        cr.grad(lambda a: np.sum(a) * (2 if a is w else 1))(w)
    with pytest.raises(cr.TracerError, match=HERE):
        cr.grad(lambda x: np.sum(x) * (2 if np.asarray(x).dtype == float else 1))(w)
    assert_allclose(cr.grad(lambda a, b: 2 * np.sum(a) if a is b else np.sum(a + b))(w, w), 1)
    assert not w.any()


def test_a_dead_weak_proxy_within_reach():
    proxy = weakref.proxy(Typed(X))
    assert cr.grad(lambda x: (proxy, x)[1])(1.0) == 1


def helper(x):
    return np.sum(x)


def test_code_that_a_function_meets_only_later(monkeypatch):
    def given(x, g):
        return g(x)

    def by_name(x):
        return helper(x)

    assert_allclose([cr.grad(given)(X, g=helper), cr.grad(by_name)(X)], 1)
    monkeypatch.setitem(globals(), "helper", exact)
    assert_allclose([cr.grad(given)(X, g=helper), cr.grad(by_name)(X)], 6)


def test_a_model_whose_layers_change():
    @dataclasses.dataclass
    class Model:
        layers: list

    gradient = cr.grad(lambda x, model: model.layers[0](x))
    assert_allclose(gradient(X, Model([helper])), 1)
    assert_allclose(gradient(X, Model([exact])), 6)


def by_exception(x):
    try:
        return x * (5 + x.ndim)
    except AttributeError:
        return x * 2


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * (5 if hasattr(x, "shape") else 2),
        lambda x: x * (2 if getattr(x * x, "dtype", None) is None else 5),
        lambda x: x * (5 if any(hasattr(x, name) for name in ("sum", "astype", "size", "T")) else 2),
        by_exception,
    ],
)
def test_a_python_float_lacks_numpys_attributes(f):
    for x, slope in ((3.0, 2), (np.float64(3), 5)):
        assert f(x) == 3 * slope
        assert cr.grad(f)(x) == cr.jvp(f, (x,), (1.0,))[1] == slope
        assert cr.grad(cr.grad(lambda x: x * f(x)))(x) == 2 * slope
    assert cr.grad(lambda x: (x * x).sum())(3.0) == 6


def test_a_type_test_in_a_worker_thread():
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(cr.TracerError, match=rf"{HERE} tests `type"):
            cr.grad(lambda x: sum(pool.map(exact, [x])))(X)
        assert_allclose(cr.grad(lambda x: sum(pool.map(cr.adapt(exact), [x])))(X), 6)


class Noisy:
    def __init__(self):
        self.params, self.layers, self.steps = X.copy(), [np.sin, np.cos], 0
        self.rng = np.random.default_rng(0)

    def noise(self):
        return sum(self.rng.normal(size=3) for layer in self.layers if layer is not self.layers[-1])

    def counted(self, params):
        self.steps += 1
        return self.steps * params @ self.noise()

    def with_a_default(self, params=None):
        return (self.params if params is None else params) @ self.noise()

    def telling(self, params):
        return params @ self.noise() * (2 if params is self.params else 1)


def test_an_unrelated_identity_test_in_a_random_loss():
    noise, net = np.random.default_rng(0).normal(size=(4, 3)), Noisy()
    assert_allclose([cr.grad(net.counted)(net.params) for _ in range(2)], [noise[0], 2 * noise[1]])
    assert_allclose([cr.grad(net.with_a_default)(net.params) for _ in range(2)], noise[2:])
    assert_allclose(cr.grad((net := Noisy()).with_a_default)(np.multiply(net.params, 0, out=net.params)), noise[0])
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        cr.grad(net.telling)(net.params)


@pytest.mark.parametrize("mark", [lambda f: f, cr.primitive])
def test_local_classes_are_freed(mark):
    def once():
        data = np.ones(3)

        class Model:
            f = mark(lambda self, x: x * data[0])

        model = Model()
        cr.grad(lambda x: model.f(x))(1.0)
        return weakref.ref(data)

    references = [once() for _ in range(24)]
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 9


@pytest.mark.filterwarnings("ignore:.*(uncompiled|looped)")
@pytest.mark.parametrize("touch", [*REFUSED.values(), statistics.mean, pickle.dumps])
def test_a_caught_error_without_a_derivative(touch):
    def f(x):
        try:
            touch(x)
            return np.sum(x**2) if isinstance(x, np.ndarray) else 0.0
        except Exception:
            return np.float64(1e10)

    assert cr.compile(f)(X) == cr.vmap(f)(X[None]) == 14


def test_a_handler_that_hides_nothing_is_compiled():
    assert cr.compile(dropping).python_calls(X + 5) is not None


@pytest.mark.filterwarnings("ignore:.*(uncompiled|looped)")
@pytest.mark.parametrize(
    "slope",
    [lambda f: cr.grad(f)(X), lambda f: cr.compile(f)(X) / 6, lambda f: cr.vmap(f)(X[None]) / 6],
    ids=["grad", "compile", "vmap"],
)
def test_a_module_that_the_function_imports(slope, tmp_path, monkeypatch):
    def whole(x):
        import late_package.model

        return late_package.model.by_type(x)

    def by_name(x):
        from late_package.other import relative

        return relative(x)

    (package := tmp_path / "late_package").mkdir()
    (package / "__init__.py").touch()
    (package / "model.py").write_text(INSTALLED)
    (package / "third.py").write_text(INSTALLED)
    (package / "other.py").write_text("def relative(x):\n    from . import third\n    return third.by_type(x)")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert_allclose([slope(f) for f in (whole, whole, by_name, by_name)], 2)
    finally:
        for name in [name for name in sys.modules if name.startswith("late_package")]:
            del sys.modules[name]


class Holder:
    def __init__(self):
        self.loss = helper

    def method(self, x):
        return helper(x)


TABLE, HOLDER, HOOK = dict.fromkeys(range(12), helper), Holder(), None


@pytest.mark.parametrize(
    ("f", "replace"),
    [
        (lambda x: TABLE[11](x), lambda patch: patch.setitem(TABLE, 11, exact)),
        (lambda x: HOLDER.loss(x), lambda patch: patch.setattr(HOLDER, "loss", exact)),
        (lambda x: HOLDER.method(x), lambda patch: patch.setattr(Holder, "method", lambda self, x: exact(x))),
        (lambda x: (HOOK or helper)(x), lambda patch: patch.setitem(globals(), "HOOK", exact)),
    ],
)
def test_code_that_is_replaced_inside_a_global(f, replace, monkeypatch):
    assert_allclose(cr.grad(f)(X), 1)
    replace(monkeypatch)
    assert_allclose(cr.grad(f)(X), 6)


def by_a_future(job):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(job)
    return future.exception()


def by_a_forgotten_future(job):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(job)


def by_a_thread(job):
    worker = threading.Thread(target=job)
    worker.start()
    worker.join()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("run", [by_a_future, by_a_forgotten_future, by_a_thread])
def test_an_error_that_stays_in_its_thread(run):
    def f(x, touch):
        terms = [np.sum(x)]
        run(lambda: terms.append(len(touch(x)) * x[0]))
        return sum(terms)

    assert_allclose(cr.grad(f)(X, list), [4, 1, 1])
    with pytest.raises(cr.TracerError, match="caught an error"):
        cr.grad(f)(X, memoryview)
    assert threading.gettrace() is None


def test_a_logging_thread_takes_no_second_run():
    runs = []
    assert cr.grad(lambda x: by_a_thread(lambda: runs.append(1)) or 2 * x)(1.0) == 2 and len(runs) == 1


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="nothing is traced")
def test_an_interrupt_while_tracing_is_being_stopped(monkeypatch):
    def interrupted(hook, settrace=sys.settrace):
        if hook is None:
            monkeypatch.undo()
            raise KeyboardInterrupt
        settrace(hook)

    monkeypatch.setattr(sys, "settrace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cr.grad(dropping)(X + 5)
    assert sys.gettrace() is None


def by_keyword(arrays):
    np.multiply(arrays[0], 2, out=arrays[0])


def in_a_loop(arrays):
    for array in arrays:
        array *= 2


@pytest.mark.parametrize("double", [by_keyword, in_a_loop])
def test_other_spellings_of_a_write_to_the_captured_argument(double):
    x = X.copy()
    with pytest.raises(cr.TracerError, match=ANOTHER_NAME):
        cr.grad(lambda a: double([x]) or a @ a)(x)


@pytest.mark.parametrize("size", [50_000, 500_000])
def test_sign_flips_that_cancel_in_a_sum(size):
    data = np.ones(size)

    def f(w):
        y = np.sum(data * w)
        data[[1, 1 + constants._WIDTH]] *= -1
        return y

    with pytest.raises(cr.DifferentiationError, match="changed in place"):
        cr.grad(f)(1.0)


def with_a_rule(body):
    f = cr.primitive(body)
    cr.rrule.register(f)(lambda f, a, b: (f(a, b), lambda d: (cr.NoTangent(), d * (b + (a is b)), d * a)))
    return f


@pytest.mark.parametrize("mark", [cr.checkpoint, cr.primitive, with_a_rule])
def test_one_array_twice_stays_one_inside_a_call(mark):
    k = mark(lambda a, b: np.sum(a * b) + (np.sum(a) if a is b else 0))

    def f(x):
        return k(x, x) + 100 * k(x, b=1 * x)

    rows, compiled = np.stack([X, X]), cr.compile(cr.value_and_grad(f))
    for run in [cr.value_and_grad(f)] * 3 + [compiled] * 2:
        assert_allclose(np.hstack(run(X)), [1420, *(202 * X + 1)])
    assert_allclose([*cr.vmap(f)(rows), cr.jvp(f, (X,), (X,))[0]], 1420)
    assert_allclose(cr.grad(lambda rows: cr.vmap(f)(rows).sum())(rows), 202 * rows + 1)
    assert cr.compile(f).python_calls(X) is not None


def test_a_checkpoint_that_captures_its_argument():
    assert cr.value_and_grad(lambda x: cr.checkpoint(lambda a: kernel(a, x))(x))(X)[0] == 14.5


def test_code_that_unwraps_quantities_does_not_unwrap_a_tracer():
    def f(x):
        assert x.shape == (2,) and x.dtype == float
        return np.sum(getattr(x, "value", x) ** 2) + (x[0].value if hasattr(x[0], "value") else x[0])

    x, fast = np.array([1.0, 2.0]), cr.compile(f)
    assert cr.grad(f)(x).tolist() == [3, 4] and cr.jvp(f, (x,), (x,))[1] == 11
    assert [fast(x), fast(2 * x)] == cr.vmap(f)(np.stack([x, 2 * x])).tolist() == [6, 22]


def test_a_rule_that_overwrites_its_copy_gets_two_of_one_array():
    @cr.primitive
    def product(a, b, act=np.tanh):
        return a * b * b if np.tanh is act else 0 * a

    @cr.rrule.register(product)
    def product_rrule(f, a, b, act=np.tanh):
        y = f(a, b)
        a *= 2 * b
        return y, lambda dy: (cr.NoTangent(), dy * b * b, dy * a)

    assert cr.grad(lambda x: np.sum(product(x, x)))(np.array([1.0, 2.0])).tolist() == [3, 12]
