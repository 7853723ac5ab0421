"""`scan` is the Python loop, eagerly and compiled. Set CHAINRULES_ALL_CASES=1 for a long run of random programs."""

import math
import subprocess
import sys

import numpy as np
import pytest

import chainrules as cr
from chainrules import scan, vmap
from chainrules.compiler import graph
from chainrules.compiler.recording import looping
from tests.compiler.agreement import assert_agree, check, replayed
from tests.compiler.random_loops import loop_program, python_loop
from tests.sampling import seeds

DATA = np.random.default_rng(0).normal(size=30)
SETTINGS = {"rate": 0.5}
uncompiled = pytest.mark.filterwarnings("ignore:.*runs uncompiled")


@pytest.fixture
def rolled(monkeypatch):
    """No loop of a hundred steps fits a recording, unless it stays a loop."""
    monkeypatch.setattr(graph, "MAX_OPERATIONS", 500)


@pytest.mark.parametrize("seed", seeds(9, 300))
def test_random_loop(seed, backend, monkeypatch, recwarn):
    monkeypatch.setattr(looping, "_WORTH_COMPILING", 0 if seed % 4 == 1 else 10**9)
    if seed % 5 == 1 and backend == "native":
        monkeypatch.setattr("chainrules.compiler.native.layout.LARGE_BYTES", 24)
        monkeypatch.setattr("chainrules.compiler.native.program.LARGE_BYTES", 24)
    f, p = loop_program(seed)
    q = tuple(np.cos(x) for x in p)
    derivative = [
        lambda g, p, v: cr.value_and_grad(g)(p),
        lambda g, p, v: cr.jvp(g, (p,), (v,)),
        lambda g, p, v: cr.hvp(g, p, v),
        lambda g, p, v: cr.grad(lambda p: cr.grad(g)(p)[2] @ v[2])(p),
        lambda g, p, v: cr.grad(lambda p: cr.jvp(g, (p,), (v,))[1])(p),
        lambda g, p, v: vmap(lambda w: cr.grad(g)((*p[:2], w, p[3])))(v[3]),
        lambda g, p, v: cr.grad(lambda ws: np.sum(vmap(lambda w: g((w, *p[1:])))(ws) ** 2))(v[3]),
        lambda g, p, v: vmap(lambda rows: g((p[0], rows, *p[2:])))(np.stack([p[1], v[1]])),
        lambda g, p, v: cr.hessian(lambda w: g((*p[:2], w, p[3])))(p[2]),
    ][seed % 9]
    compiled = cr.compile(lambda p, v: derivative(lambda p: f(scan, p), p, v))
    for args in ((p, q), (q, p)):
        refusals = [str(w.message) for w in recwarn if "runs uncompiled" in str(w.message)]
        assert all("singular point" in reason for reason in refusals)  # such as the cross product of a and a
        found = compiled(*args) if args[0] is p or refusals else replayed(compiled, *args)
        assert_agree(found, derivative(lambda p: f(python_loop, p), *args), ulps=1e7)


def test_structs_lists_and_none():
    last, ys = scan(lambda c, x: ({"sum": c["sum"] + x[0] * x[1]}, (None, c["sum"])), {"sum": 0}, ([1, 2], range(2)))
    assert last == {"sum": 2} and ys[0] is None and ys[1].tolist() == [0, 0]
    assert scan(lambda c, x: (None, None), None, length=3) == (None, None)
    assert scan(lambda c, x: (c, c * x), np.ones(2), np.zeros((0, 2)))[1].shape == (0, 2)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: scan(lambda c, x: (c, x), 0.0), "neither xs nor length"),
        (lambda: scan(lambda c, x: (c, x), 0.0, (DATA, DATA[1:])), r"xs\[1\] has length 29"),
        (lambda: scan(lambda c, x: (c, x), 0.0, DATA, 3), "length is 3"),
        (lambda: scan(lambda c, x: (c, x), 0.0, length=-1), "length is -1"),
        (lambda: scan(lambda c, x: (c, x), 0.0, 2.0), "no axis"),
        (lambda: scan(lambda c, x: c + x, 0.0, DATA), "must return a pair"),
        (lambda: scan(lambda c, x: ({"v": np.ones(2)}, x), {"v": 0.0}, DATA), r"carry.v .* shape \(\), and is of"),
        (lambda: scan(lambda c, x: (c + 1, np.ones(c)), 1, DATA), "result y"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((ValueError, TypeError), match=f"{message}.*test_scan.py"):
        call()


def test_a_step_may_write_to_its_carry(backend, rolled):
    def f(start):
        def step(c, x):
            c += x
            c[0] *= 0.5
            return c, c

        return scan(step, start, np.tile(DATA, 4))[1]

    start = np.ones(2)
    assert_agree(f(start)[:, 1], 1 + np.cumsum(np.tile(DATA, 4)))
    assert (start == 1).all()
    check(f, (start,), (2 * start,))
    check(cr.grad(lambda start: np.sum(f(start) ** 2)), (start,), (2 * start,))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.complex128])
def test_dtypes_are_those_of_the_python_loop(dtype, backend, rolled):
    def f(x):
        def step(carry, _):
            u, time, count = carry
            return (u * 0.5 + time * x / (1 + count), time + 0.01, count + 1), u

        last, us = scan(step, (x, 0.0, 0), length=100)
        return np.sum(np.abs(us[-1])), (last, us)

    check(cr.value_and_grad(f, has_aux=True), (np.ones(2, dtype),), (np.full(2, 2, dtype),), ulps=50)


def test_pythons_integers_do_not_overflow(backend):
    def f(x):
        _, total = scan(lambda c, _: ((3 * c[0], c[1] + x * (c[0] > 0)), None), (1, 0.0), length=60)[0]
        return total

    assert [cr.compile(f)(1.0) for _ in range(2)] == [60.0, 60.0]


def test_what_the_step_captures(backend, rolled):
    class Model:
        def __init__(self, rate):
            self.inner = type("Inner", (), {})()
            self.inner.rate = rate

        def step(self, c, _):
            return np.sin(c * self.inner.rate), None

    def f(rate, table=np.tile(DATA, 4)):  # noqa: B008
        c = scan(Model(rate).step, 1.0, length=100)[0]
        for k in (1.0, rate):  # the derivative comes after the variable has moved on
            c = scan(lambda c, i: (np.cos(k * c) + table[i], None), c, range(100))[0]  # noqa: B023
        return c

    check(cr.value_and_grad(f), (0.5,), (0.7,))


def test_indices_and_arrays_of_tracers(backend, monkeypatch):
    def f(table):
        def step(c, i):
            c = np.array([c[1] * table[i % 2, i % 3], np.sin(c[0] + DATA[i % 30])])
            return c + table[:, i % 3], None

        return np.sum(scan(step, table[:, 0], range(200))[0])

    monkeypatch.setattr(graph, "MAX_OPERATIONS", 1000)
    table = 0.1 * DATA[:6].reshape(2, 3)
    calls = check(cr.grad(f), (table,), (table + 0.1,), ulps=1e4).python_calls(table)
    assert backend == "numpy" or max(calls.values(), default=0) < 10


def test_users_rules_and_primitives(backend, rolled):
    erf = cr.primitive(lambda x: math.erf(x))

    @cr.rrule.register(erf)
    def erf_rrule(f, x):
        return f(x), lambda dy: (cr.NoTangent(), dy * 2 / math.sqrt(math.pi) * math.exp(-x * x))

    def f(k):
        with cr.rule_scope():
            cr.scalar_rule(np.floor, lambda y, x: 1.0)
            return scan(lambda c, _: (erf(k * c) + 0.1 * np.floor(k), None), 1.0, length=100)[0]

    expected, compiled = cr.value_and_grad(f)(2.5), cr.compile(cr.value_and_grad(f))
    compiled(1.5)

    assert_agree(replayed(compiled, 2.5), expected)


def test_holding_still_after_convergence(rolled):
    def root(a):
        def step(x, _):
            better = (x + a / x) / 2
            return np.where(abs(better - x) < 1e-15 * x, x, better), None

        return scan(step, a, length=100)[0]

    check(cr.grad(root), (4.0,), (1e6,))


def test_third_derivative(backend):
    def f(k):
        return scan(lambda c, _: (c * k, None), 1.0, length=20)[0]

    compiled = check(cr.grad(cr.grad(cr.grad(f))), (0.9,))
    assert np.isclose(compiled(1.1), 20 * 19 * 18 * 1.1**17, rtol=1e-12)


def branching(k):
    return scan(lambda c, x: (c * k if x > 0 else c + k, None), 1.0, DATA)[0]


def leaving_numpy(k):
    return scan(lambda c, x: (c * k + math.sin(x), None), 1.0, DATA)[0]


def reading(k):
    feed = iter(DATA.tolist())
    return scan(lambda c, _: (c + k * next(feed), None), 0.0, DATA)[0]


def drawing(k):
    rng = np.random.default_rng(0)
    return scan(lambda c, _: (c + k * rng.normal(), None), 0.0, DATA)[0]


def counting(k):
    count = 0

    def step(c, _):
        nonlocal count
        count += 1
        return c * k + count, None

    return scan(step, 0.0, DATA)[0] + count


def collecting(k):
    seen = []
    scan(lambda c, x: (c * k, seen.append(c) if x < 2 else None), k, DATA)
    return sum(seen)


def writing(k):
    total = np.zeros_like(k, shape=2)

    def step(c, x):
        total[0] += c * x
        return c * k, None

    scan(step, 1.0, DATA)
    return total[0]


def catching(k):
    def step(c, x):
        try:
            return c + np.linalg.inv(np.eye(2) * k * (x > 0))[0, 0], None
        except np.linalg.LinAlgError:
            return c, None

    return scan(step, k, DATA)[0]


def changing_a_global(k):
    SETTINGS["rate"] = 0.7
    try:
        return scan(lambda c, _: (c * k * SETTINGS["rate"] + 1, None), 1.0, DATA)[0]
    finally:
        SETTINGS["rate"] = 0.5


@uncompiled
@pytest.mark.parametrize(
    "f", [branching, leaving_numpy, reading, drawing, counting, collecting, writing, catching, changing_a_global]
)
def test_the_first_steps_never_decide_for_the_others(f, backend):
    for g in (f, cr.grad(f)):
        compiled = cr.compile(g)
        for k in (0.9, 0.9, 0.8):
            assert_agree(compiled(k), g(k))


@uncompiled
def test_a_guard_is_checked_at_every_step_of_a_replay(backend):
    def f(xs):
        return scan(lambda c, x: (c + x if x > 0 else c - 1, None), 0.0, xs)[0]

    xs = np.ones(30)
    compiled = check(f, (xs,))
    xs[20] = -5
    assert compiled(xs) == 28


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("derivative", [cr.grad, lambda f: lambda k, xs: cr.jvp(lambda k: f(k, xs), (k,), (k,))])
def test_masks_that_only_some_steps_need(derivative, backend, monkeypatch):
    def f(k, xs):
        def step(c, x):
            c = np.where(np.isnan(x), c, c + k * (x - c))  # a missing reading
            return c, np.where(x > 0, np.log(k * x), 0.0) + np.where(x < 3, np.log(k * (3 - x)), 0.0)

        last, ys = scan(step, 0.0, xs)
        return last + np.sum(ys)

    monkeypatch.setattr(looping, "_WORTH_COMPILING", 0)
    xs = np.linspace(0.1, 2, 30)
    odd = xs.copy()
    odd[[10, 15, 20]] = 0, 3, np.nan
    check(derivative(f), (0.3, odd), (0.5, odd[::-1].copy()), (0.4, xs))


@uncompiled
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("first, second", [(np.sqrt, np.cos), (lambda c: c**3, np.cbrt), (np.abs, np.square)])
@pytest.mark.parametrize("order", [1, 2])
def test_a_singular_point_that_spans_two_steps(first, second, order):
    def outcome(f):
        try:
            return f(0.0)
        except cr.DifferentiationError:
            return np.nan

    def f(x):
        def step(c, t):
            one, two = first(np.where(t == 10, c, 1.0)), second(np.where(t == 11, c, 1.0))
            return np.where(t == 10, one, np.where(t == 11, two, c)), None

        return scan(step, x, np.arange(20))[0]

    derivative = cr.grad(f) if order == 1 else cr.grad(cr.grad(f))
    compiled = cr.compile(derivative)
    compiled(0.5)
    np.testing.assert_equal(outcome(compiled), outcome(derivative))


@pytest.mark.parametrize("derivative", [cr.grad, lambda f: lambda xs: cr.jvp(f, (xs,), (xs + 1,))])
def test_a_singular_step_is_named_in_the_warning(derivative):
    f, xs = derivative(lambda xs: scan(lambda c, x: (c + x * np.sqrt(x), None), 0.0, xs)[0]), np.arange(9.0)[::-1]
    with pytest.warns(UserWarning, match="a step of a scan is at a singular point"):
        assert_agree(cr.compile(f)(xs), f(xs))


def test_a_loop_that_is_too_long_says_why(rolled):
    def f(x):
        for _ in range(1000):
            x = np.sin(x)
        return x

    with pytest.raises(cr.DifferentiationError, match=r"chainrules\.scan"):
        cr.compile(f)(1.0)
    feed = iter(range(10**6))
    with pytest.raises(cr.DifferentiationError, match=r"scan at .*test_scan.py.* changes state"):
        cr.compile(lambda x: scan(lambda c, _: (c + next(feed), None), x, length=1000))(1.0)


def test_reverse_mode_keeps_only_the_carries_that_it_needs(monkeypatch):
    graphs = []
    monkeypatch.setattr("chainrules.compiler.compiled.backends.build", lambda graph, result: graphs.append(graph))
    monkeypatch.setattr(looping, "_WORTH_COMPILING", 10**9)

    def f(p):
        return np.sum(scan(lambda c, _: ((np.sin(c[0]), 0.5 * c[1] + c[0]), None), (p[0], p), length=50)[0][1])

    cr.compile(cr.grad(f))(np.ones(4))
    assert [node.shape[1:] for node in graphs[0].nodes if node.op is graph.STACK] == [()]


def test_eagerly_it_needs_no_llvm():
    code = "import sys, chainrules.compiler as c; c.scan(lambda c, _: (c, c), 1.0, length=9); print(*sys.modules)"
    assert "llvmlite" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize(("dtype", "steps", "scale"), [("f2", 3000, 1), ("f2", 3000, 1e-3), ("f4", 30_000, 1)])
@pytest.mark.parametrize("step", [lambda w, c, k: (c, w * k), lambda w, c, k: (c, c * k)], ids=["captured", "carried"])
def test_a_parameters_gradient_is_an_accurate_sum(step, dtype, steps, scale, rolled):
    data, w = np.full(steps, 0.7, dtype), np.ones((), dtype)[()]
    found = cr.compile(cr.grad(lambda w: scale * np.mean(scan(lambda c, k: step(w, c, k), w, data)[1])))(w)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, 0.7 * scale, rtol=4 * np.finfo(dtype).eps)
