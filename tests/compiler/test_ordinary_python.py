"""Identity, type tests, floating-point errors, hidden code and the process: all as in a plain call."""

import ctypes
import ctypes.util
import dataclasses
import decimal
import gc
import logging
import math
import pickle
import subprocess
import sys
import textwrap
import threading
import types
import warnings

import numpy as np
import pytest

import chainrules as cr
from chainrules.compiler.watching.bytecode import reads_of
from tests.compiler.agreement import assert_agree, check, replayed

X, Y = np.array([0.5, 1.0, 2.0]), np.array([0.5, 1.0, 2.0])
uncompiled = pytest.mark.filterwarnings("ignore:.*runs uncompiled")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@dataclasses.dataclass
class Cell:
    content: object


def same_as_plain(f, *calls):
    compiled = cr.compile(f)
    for args in calls * 2:
        assert_agree(compiled(*args), f(*args))
    return compiled


@pytest.mark.parametrize("a, b", [(X, Y), (float("2"), float("2")), (Cell(1.0), Cell(1.0)), ([X], [X])])
@pytest.mark.parametrize("order", [1, -1])
def test_one_object_passed_twice(a, b, order):
    compiled = same_as_plain(lambda a, b: 1.0 if a is b else 2.0, *[(a, a), (a, b)][::order])
    assert (replayed(compiled, b, b), replayed(compiled, b, a)) == (1.0, 2.0)


@pytest.mark.parametrize("own, other", [(X, Y), (float("2"), float("2")), ({"w": X}, {"w": X})])
@pytest.mark.parametrize("order", [1, -1])
def test_an_argument_that_is_also_captured(own, other, order):
    same_as_plain(lambda a: 1.0 if a is own else 2.0, *[(own,), (other,)][::order])
    same_as_plain(lambda a: 1.0 if id(a) == id(own) else 2.0, *[(own,), (other,)][::order])


@uncompiled
def test_a_write_to_a_captured_struct_shows_in_the_argument():
    cell = Cell(1.0)

    def f(given):
        cell.content = cell.content + 1
        return given.content

    assert [cr.compile(f)(cell) for _ in range(2)] == [2.0, 3.0]


@uncompiled
@pytest.mark.parametrize(
    "test",
    [
        lambda x: type(x) is np.ndarray,
        lambda x: np.ndarray == type(x),  # noqa: E721
        lambda x: type(x[:2]) in (np.ndarray, list),
        lambda x: type(x).__name__ == "ndarray",
        lambda x: issubclass(type(x), np.ndarray),
        lambda x: {np.ndarray: True}.get(type(x)),
        lambda x: type(np.abs(x + 1)) is type(X),
    ],
)
def test_exact_type_tests(test):
    assert_agree(same_as_plain(lambda x: 2 * x if test(x) else x, (X,))(X), 2 * X)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: type(p)([2 * p[0]]),
        lambda p: type(p)(*[[2 * p[0]]]),
        lambda p: 2 * p[0] if type(p) is list else p[0],
        lambda p: 2 * p[0] if p else f"an empty {type(p).__name__}",
    ],
)
def test_other_uses_of_type_compile(f):
    assert not reads_of(f.__code__).tests_type
    check(f, ([X],), ([2 * X],))


@uncompiled
def test_floating_point_errors():
    def by_errstate(x):
        try:
            with np.errstate(all="raise"):
                return np.log(x)
        except ArithmeticError:
            return 0 * x

    def by_warning(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(x)
            except Exception:
                return 0 * x

    same_as_plain(by_errstate, (X,), (-X,))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        same_as_plain(by_warning, (X,), (-X,))
    compiled = check(np.log, (X,))
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        compiled(-X)
    with np.errstate(invalid="ignore"):
        assert np.isnan(replayed(compiled, -X)).all()


@on_linux
@pytest.mark.parametrize("way", ["library", "function", "list", "primitive"])
def test_draws_of_a_c_library_are_not_frozen(way):
    library = ctypes.CDLL(ctypes.util.find_library("c"))
    draw, draws, marked = library.lrand48, [library.lrand48], cr.primitive(lambda: library.lrand48())
    f = {
        "library": lambda x: x + library.lrand48(),
        "function": lambda x: x + draw(),
        "list": lambda x: x + draws[0](),
        "primitive": lambda x: x + marked(),
    }[way]
    compiled = cr.compile(f)
    with pytest.warns(UserWarning, match="may keep state"):
        assert len({compiled(0.0) for _ in range(10)}) == 10


@on_linux
def test_c_code_in_a_primitive_compiles():
    erf = ctypes.CDLL(ctypes.util.find_library("m")).erf
    erf.argtypes, erf.restype = [ctypes.c_double], ctypes.c_double
    for f in (cr.primitive(erf), cr.primitive(lambda x: erf(x))):
        cr.scalar_rule(f, lambda y, x: 2 / math.sqrt(math.pi) * np.exp(-x * x))
        check(cr.value_and_grad(f), (0.5,), (1.5,))


def test_numba_helpers():
    numba = pytest.importorskip("numba")
    noise, table = numba.njit(lambda: np.random.random()), numba.njit(lambda: 3.0)
    outer = numba.njit(lambda: noise())
    table()
    check(lambda x: x * table(), (X,))
    compiled = cr.compile(lambda x: x + outer())
    with pytest.warns(UserWarning, match="draw random numbers"):
        assert len({compiled(0.0) for _ in range(10)}) == 10


TEMPLATE = "{0.rate}"


@pytest.mark.parametrize("read", [lambda model: "{0.rate}".format(model), lambda model: TEMPLATE.format(model)])  # noqa: UP030, UP032
def test_an_attribute_that_only_a_format_string_names(read):
    model = type("Model", (), {})()
    model.rate = 2.0
    compiled = check(lambda x: x * float(read(model)), (X,))
    model.rate = 3.0
    assert_agree(compiled(X), 3 * X)


@uncompiled
def test_the_variables_and_settings_of_libraries(monkeypatch):
    by_variable, by_call = check(lambda x: x * math.tau, (X,)), cr.compile(lambda x: x * sys.getswitchinterval())
    interval = by_call(1.0)
    monkeypatch.setattr(math, "tau", 3.0)
    assert_agree(by_variable(X), 3 * X)
    sys.setswitchinterval(2 * interval)
    try:
        assert by_call(1.0) == sys.getswitchinterval() > interval
    finally:
        sys.setswitchinterval(interval)


def test_an_interrupt_leaves_nothing_behind():
    state = types.SimpleNamespace(interrupted=True)

    def f(x):
        if state.interrupted:
            raise KeyboardInterrupt
        return 2 * x

    compiled = cr.compile(f)
    for _ in range(20):
        with pytest.raises(KeyboardInterrupt):
            compiled(X)
    assert gc.isenabled() and sys.getprofile() is None
    state.interrupted = False
    compiled(X)
    assert_agree(replayed(compiled, X), 2 * X)


def output_of(source):
    return subprocess.check_output([sys.executable, "-W", "ignore", "-c", textwrap.dedent(source)], timeout=120)


@on_linux
def test_a_fork_during_another_threads_recording():
    source = """
        import gc, os, threading, numpy as np, chainrules as cr
        from chainrules.compiler import process
        inside, go = threading.Event(), threading.Event()
        pause = cr.primitive(lambda x: (inside.set(), go.wait(), x)[-1])
        f = cr.compile(lambda x: np.exp(pause(x)))
        thread = threading.Thread(target=f, args=(1.0,)); thread.start(); inside.wait()
        if not os.fork():
            busy = any(map(process.is_recording, f._entries.values()))
            print(gc.isenabled(), cr.compile(np.exp)(0.0), busy, flush=True)
            os._exit(0)
        os.wait(); go.set(); thread.join()
    """
    assert output_of(source).split() == [b"True", b"1.0", b"False"]


@on_linux
@pytest.mark.parametrize("before", ["", "cr.compile(np.sin)(1.0)"])
def test_where_executable_memory_is_denied(before):
    source = f"""
        import ctypes, numpy as np, chainrules as cr
        {before}
        denied = not ctypes.CDLL(None).prctl(65, 1, 0, 0, 0)  # PR_SET_MDWE, for this child alone
        f = cr.compile(lambda x: np.sum(np.exp(x) * x))
        print(denied, f(np.zeros(20)) + f(np.zeros(20)))
    """
    denied, total = output_of(source).split()
    if denied == b"False":
        pytest.skip("needs Linux 6.3")
    assert float(total) == 0


def test_a_function_of_a_script_pickles_for_a_worker():
    pytest.importorskip("cloudpickle")
    source = """
        import cloudpickle, pickle, sys, chainrules as cr
        @cr.compile
        def double(x): return 2 * x
        assert pickle.loads(pickle.dumps(double))(2.0) == 4
        sys.stdout.buffer.write(cloudpickle.dumps(double))
    """
    assert pickle.loads(output_of(source))(3.0) == 6.0


@uncompiled
def test_assigning_a_shape_is_not_ignored():
    def column(x):
        y = 2 * x
        y.shape = (3, 1)
        return y

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        assert_agree(cr.compile(column)(X), 2 * X[:, None])


def test_state_that_code_asks_an_inert_object_for():
    event, lock, log = threading.Event(), threading.Lock(), logging.Logger("compiled", logging.ERROR)

    def f(x):
        third = float(decimal.Decimal(1) / 3)
        return x * (event.is_set() + 2 * lock.locked() + 4 * log.isEnabledFor(logging.INFO) + third)

    compiled = cr.compile(f)
    with decimal.localcontext() as context:
        for change in (int, event.set, lock.acquire, lambda: log.setLevel(1), lambda: setattr(context, "prec", 2)):
            change()
            log._cache.clear()  # no manager knows this logger
            assert compiled(1.0) == compiled(1.0) == f(1.0)


def test_the_clock_of_a_library_of_dates():
    pd = pytest.importorskip("pandas")
    for f in (lambda x: x * pd.Timestamp.now().year, lambda x: x * np.datetime64("now").astype(int)):
        with pytest.raises(cr.DifferentiationError, match="reads the clock"):
            cr.compile(f).python_calls(1.0)
    assert cr.compile(lambda x: x * pd.Timestamp("2020-01-02").day).python_calls(1.0) is not None


def test_the_errors_of_special_functions():
    special = pytest.importorskip("scipy.special")

    def f(x, action):
        try:
            with special.errstate(all=action):
                return special.ndtri(x)
        except special.SpecialFunctionError:
            return x

    compiled = cr.compile(f)
    assert [compiled(x, "raise") for x in (0.5, -1.0)] == [0, -1]
    assert cr.compile(lambda x: f(x, "ignore") * x).python_calls(0.5) is not None


@pytest.mark.filterwarnings("ignore:.*(runs uncompiled|you are shuffling)")
@pytest.mark.parametrize(
    "f",
    [
        lambda m, b: m if (b > 0) is True else -m,
        lambda m, b: m if (m[0, 0] > b).item() is False else -m,
        lambda m, b: m if np.asarray(m) is m else -m,
        lambda m, b: np.random.RandomState(1).shuffle(rows := m * b) or rows,
    ],
)
def test_what_only_the_true_object_shows(f):
    compiled, m = cr.compile(f), np.arange(6.0).reshape(3, 2)
    for b in (1.0, 2.0, -1.0):
        np.testing.assert_array_equal(compiled(m, b), f(m, b))
