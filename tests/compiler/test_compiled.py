"""What `compile` takes and returns, its limits, and how it mixes with the rest of the library."""

import contextvars
import copy
import dataclasses
import inspect
import math
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import chainrules as cr
from chainrules.compiler import backends, graph
from chainrules.compiler import compiled as cache
from chainrules.compiler.replay.source import Source
from tests.compiler.agreement import assert_agree, check, replayed

X = np.array([0.5, -1.0, 2.0])


class Pair(NamedTuple):
    a: float
    b: np.ndarray


@dataclasses.dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    pair: Pair
    name: str = "layer"


def energy(x):
    return np.sum(np.sin(x) * x[::-1])


@cr.compile
def decorated(x, scale=2.0):
    """Its own words."""
    return scale * x


def test_structs_in_and_out(backend):
    def loss(p):
        layer = p["layer"]
        return np.sum(layer.weights * layer.pair.b) * layer.pair.a + p["list"][0] ** p["n"], {"mean": p["list"][1]}

    def arguments(x):
        return ({"layer": Layer(x, Pair(float(x[0]), x * 2)), "list": [x[1], x], "n": 2, "none": None},)

    check(cr.value_and_grad(loss, has_aux=True), arguments(X), arguments(X + 1))


@pytest.mark.parametrize(
    "f",
    [
        cr.jacobian(lambda x: np.outer(x, np.tanh(x))),
        cr.jacobian(lambda x: np.cumsum(x)[1:] ** 2),
        cr.hessian(energy),
        lambda x: cr.hvp(energy, x, x * x),
        lambda x: cr.jvp(energy, (x,), (np.ones(3),)),
        cr.grad(lambda x: np.sum(cr.grad(energy)(x) ** 2)),
        cr.grad(cr.checkpoint(energy)),
        cr.grad(lambda x: np.abs(np.sum(np.fft.fft(x * 1j) ** 2))),
    ],
)
def test_transforms(f, backend):
    check(f, (X,), (X + 1,))


def test_writes_and_views(backend):
    def f(x):
        y = np.zeros_like(x, shape=(3, 3))
        row, before = y[1], x[1:]
        x = x.copy()
        for i in range(3):
            y[i, : i + 1] += x[i] * x[: i + 1]
        x[1:] = x[:-1]
        row *= x
        np.add.at(y, ([0, 0], [2, 2]), before)
        np.multiply(y, y.T, out=y)
        return np.sum(y * np.arange(3.0)) + row[0]

    check(f, (X,), (X + 1,))
    check(cr.value_and_grad(f), (X,), (X + 1,))


@pytest.mark.parametrize("size", [3, 5000])
def test_results_share_no_memory(size, backend):
    data = np.ones(size)

    def f(x):
        y = 2 * x
        return x, x[::-1], y, y, y[1:], data, np.sort(x), np.broadcast_to(y[0], x.shape), x + data

    x = np.arange(size, dtype=float)
    compiled = cr.compile(f)
    arrays = [*compiled(x), *replayed(compiled, x), *replayed(compiled, x)]
    for i, a in enumerate(arrays):
        assert a.flags.writeable
        assert not any(np.shares_memory(a, b) for b in (x, data, *arrays[:i]))
    for a in arrays:
        a[...] = -1
    assert_agree(replayed(compiled, x), f(x))


def test_the_conjugate_of_a_mask_is_the_mask():
    check(lambda x: (x > 0).conj(), (X,), (-X,))


def test_containers_of_results_are_new():
    compiled = cr.compile(lambda x: {"y": [x], "options": [1, 2]})
    compiled(1.0)["options"].clear()
    compiled(1.0)["options"].clear()
    assert compiled(2.0) == {"y": [2.0], "options": [1, 2]}


@pytest.mark.parametrize(
    "f, x",
    [
        (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0)), [0.0, -1.0, 4.0]),
        (lambda x: np.sum(np.sqrt(x) ** 3), [0.0, 1.0, 0.0]),
        (lambda x: np.sum(np.abs(x)) + np.max(x) + np.sum(np.maximum(x, 0)), [0.0, 0.0, -1.0]),
        (lambda x: np.linalg.norm(x), [0.0, 0.0, 0.0]),
        (lambda x: (np.outer(1 / x, x) @ x)[1], [0.0, 1.0, 2.0]),
        (lambda x: (np.tile(1 / x, (2000, 1)).T @ np.tile(x[1], 2000))[1], [0.0, 1.0, 2.0]),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_strong_zeros_and_kinks(f, x, backend):
    gradient, x = cr.grad(f), np.array(x)
    compiled = check(gradient, (np.array([1.0, 2.0, 3.0]),))
    assert_agree(compiled(x), gradient(x))  # a singular point may need a recording of its own
    assert_agree(replayed(compiled, x), gradient(x))


def test_a_body_and_a_rule_get_arrays_in_c_order(backend):
    @cr.primitive
    def first_row(a, b):
        return np.frombuffer(a.data.cast("B"))[:3] * np.frombuffer(b.data.cast("B"))[:3]

    @cr.rrule.register(first_row)
    def first_row_rrule(f, a, b):
        weights = np.frombuffer(b.data.cast("B"))[:3]
        return f(a, b), lambda dy: (
            cr.NoTangent(),
            np.outer([1, 0, 0], np.frombuffer(dy.data) * weights),
            cr.ZeroTangent(),
        )

    table = np.arange(9.0).reshape(3, 3)
    compiled = cr.compile(cr.value_and_grad(lambda a: np.sum(first_row(a.T, table.T)[::-1] * X)))
    expected = np.sum(table[:, 0] ** 2 * X[::-1]), np.outer(table[:, 0] * X[::-1], [1, 0, 0])
    assert_agree(compiled(table.copy()), expected)
    assert_agree(replayed(compiled, table.copy()), expected)


def test_a_users_pullback_is_skipped_for_a_zero_cotangent(backend):
    root = cr.primitive(np.sqrt)

    @cr.rrule.register(root)
    def root_rrule(f, x):
        y = f(x)
        return y, lambda dy: (cr.NoTangent(), dy / (2 * y))

    compiled = cr.compile(cr.grad(lambda x, weight: root(x) * weight))
    assert compiled(4.0, 1.0) == 0.25
    assert compiled(0.0, 0.0) == 0.0


def test_an_opaque_primitive_stays_a_call(backend):
    seen, buffer = [], np.empty(3)

    @cr.primitive
    def black_box(x):
        seen.append(type(x))
        buffer[:] = [float(v) ** 3 for v in x]
        return {"cubes": buffer.copy(), "count": len(x)}

    @cr.rrule.register(black_box)
    def black_box_rrule(f, x):
        return f(x), lambda dy: (cr.NoTangent(), 3 * x**2 * dy["cubes"])

    gradient = cr.grad(lambda x: np.sum(black_box(x)["cubes"] * black_box(x)["cubes"]))
    gradient(X)  # a rule's first use inside a transform would take one more call
    seen.clear()
    compiled = cr.compile(gradient)
    for x in (X, X, X + 1, X + 2):
        assert_agree(compiled(x), 6 * x**5)
    assert seen == [np.ndarray] * 8


def test_a_result_is_in_c_order(backend):
    assert replayed(check(lambda x: (x[:, None] * x**2).T, (X,), (X + 1,)), X).flags.c_contiguous


def test_a_primitive_whose_result_changes_shape(backend):
    positive = cr.primitive(lambda x: x[x > 0])
    compiled = cr.compile(lambda x: np.mean(positive(x)))
    assert (compiled(X), compiled(X + 2), compiled(-X)) == (1.25, 2.5, 1.0)


def slopes(x):
    """Stands for compiled code, which takes plain numbers only."""
    return np.array([3 * float(v) ** 2 for v in x])


def eager_pullback(f, x):
    return f(x), lambda dy: (cr.NoTangent(), slopes(x) * dy)


def lazy_pullback(f, x):
    return f(x), lambda dy: (cr.NoTangent(), cr.Thunk(lambda: slopes(x) * dy))


def early_work(f, x):
    kept = slopes(x)

    def pullback(dy):
        dy *= kept
        return cr.NoTangent(), dy

    return f(x), pullback


@pytest.mark.parametrize(
    "register",
    [
        *(lambda f, rule=rule: cr.rrule.register(f)(rule) for rule in (eager_pullback, lazy_pullback, early_work)),
        lambda f: cr.scalar_rule(f, lambda y, x: slopes(x)),
        lambda f: cr.scalar_rule(f, lambda y, x: 3 * y / x if x[0] > 1 else 3 * x * x),
    ],
)
def test_a_rule_that_leaves_numpy_or_branches_stays_a_call(register, backend):
    cube = cr.primitive(lambda x: x**3)
    register(cube)
    check(cr.grad(lambda x: np.sum(np.sin(cube(x)))), (X,), (X + 2,), (X / 2,))


def test_a_rule_that_chooses_between_pullbacks(backend):
    ramp = cr.primitive(lambda x: max(x, 0.0))

    @cr.rrule.register(ramp)
    def ramp_rrule(f, x):
        if x > 0:
            return f(x), lambda dy: (cr.NoTangent(), dy)
        return f(x), lambda dy: (cr.NoTangent(), 0 * dy)

    compiled = cr.compile(cr.grad(ramp))
    assert [compiled(x) for x in (1.0, -1.0, 2.0, -2.0)] == [1, 0, 1, 0]


def test_a_primitive_that_differentiates_inside(backend):
    check(cr.primitive(cr.grad(energy)), (X,), (X + 1,))
    check(cr.primitive(lambda x: cr.jvp(energy, (x,), (x,))), (X,), (X + 1,))


def test_a_guard_that_never_holds_is_reported_with_its_line():
    compiled = cr.compile(lambda x: math.sin(x))
    with pytest.warns(UserWarning, match=r"runs uncompiled.*test_compiled.py:\d+"):
        assert [compiled(float(i)) for i in range(12)] == [math.sin(i) for i in range(12)]


def test_under_other_differentiations():
    compiled = check(energy, (X,))
    assert_agree(cr.grad(compiled)(X), cr.grad(energy)(X))
    assert_agree(cr.jacobian(cr.compile(cr.grad(energy)))(X), cr.hessian(energy)(X))
    check(cr.grad(compiled), (X,), (X + 1,))

    def outer(a):
        return cr.compile(lambda x: np.sum(a * x))(X) * compiled(X)

    assert_agree(cr.grad(outer)(2.0), np.sum(X) * energy(X))


def test_a_constant_sparse_matrix_is_recorded_once(backend):
    sparse = pytest.importorskip("scipy.sparse")
    pytest.importorskip("chainrules.scipy")
    matrix = sparse.csr_array(np.tri(3)[::-1] if backend == "native" else np.tri(3))
    check(cr.grad(lambda x: np.sum((matrix @ x) ** 2)), (X,), (X + 1,))


def test_under_torch():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    cr.compile(cr.primitive(energy))(x).backward()
    assert_agree(x.grad.numpy(), cr.grad(energy)(X))


def test_debug_sees_each_operation():
    compiled = check(cr.grad(lambda x: np.sqrt(x)), (1.0,))
    with cr.debug(), pytest.raises(FloatingPointError, match="sqrt"):
        compiled(0.0)


def test_is_differentiating_is_as_in_a_plain_call():
    def f(x):
        return x * (2.0 if cr.is_differentiating() else 3.0)

    compiled = check(f, (1.0,))
    check(cr.grad(f), (1.0,))
    assert cr.grad(lambda a: a * compiled(1.0))(1.0) == 2.0


def overwrite(x):
    x[0] = 9.0
    return x


def overwrite_through_asarray(x):
    y = 2 * x
    np.asarray(y)[0] = 9.0
    return y


@pytest.mark.parametrize(
    "f, x, reason",
    [
        (overwrite, X, "writes to an argument"),
        (cr.primitive(overwrite), X, "overwrites its argument"),
        (overwrite_through_asarray, X, "np.asarray"),
        (overwrite, [1.0, 2.0], "changes a list"),
        (lambda x: x.strides[0] * x, X, "reads .strides"),
        (lambda x: x + x, np.array(["a"], object), "dtype object"),
    ],
)
def test_what_cannot_be_recorded_runs_as_it_is(f, x, reason):
    ours, theirs, compiled = copy.deepcopy(x), copy.deepcopy(x), cr.compile(f)
    with pytest.warns(UserWarning, match=reason):
        assert_agree(compiled(ours), f(theirs))
    assert_agree(ours, theirs)


def test_a_returned_pullback_works():
    with pytest.warns(UserWarning, match="returns a function"):
        _, pullback = cr.compile(lambda x: cr.vjp(energy, x))(X)
    assert_agree(pullback(1.0)[0], cr.grad(energy)(X))


def test_errors_are_the_functions_own(backend):
    compiled = check(lambda x, i: x[i], (X, np.array(1)), (X, np.array(2)))
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(X, np.array(3))
    with pytest.raises(cr.DifferentiationError, match="needs a real scalar"):
        cr.compile(cr.grad(np.sin))(X)
    with pytest.raises(TypeError, match="takes a function"):
        cr.compile(3)


def test_a_long_recording_is_refused_with_advice(monkeypatch):
    def endless(x):
        while True:
            x = np.sin(x)

    monkeypatch.setattr(graph, "MAX_OPERATIONS", 1000)
    compiled = cr.compile(cr.grad(endless))
    for _ in range(cache.MAX_RECORDINGS + 1):
        with pytest.raises(cr.DifferentiationError, match=r"at most 1,000 operations.*test_compiled.py(.|\n)*loop"):
            compiled(1.0)


def test_each_new_count_of_turns_is_not_recorded_at_once(monkeypatch):
    def settle(x):
        while x > 1:
            x = x - cr.grad(lambda y: 0.25 * y * y)(x)
        return x

    sizes, record = [], cache.record
    monkeypatch.setattr(cache, "_CHEAP", 50)
    monkeypatch.setattr(cache, "record", lambda *args: sizes.append(0) or record(*args))
    compiled = cr.compile(settle)
    with pytest.warns(UserWarning, match="keep changing"):
        assert [compiled(0.75 * 2.0**n) for n in range(30, 60)] == [0.75] * 30
    assert len(sizes) == 1 and replayed(compiled, 0.8 * 2.0**30) == 0.8
    for _ in range(cache._MISSES_PER_RECORDING):
        compiled(2.0**40)
    assert len(sizes) == 2 and replayed(compiled, 2.0**40) == 1.0


def test_the_shortcut_tells_calls_apart(monkeypatch):
    for registered in ("custom_projections", "users_rules"):  # by other tests, whose globals would be watched too
        monkeypatch.setattr(f"chainrules.compiler.watching.walk.{registered}", dict)

    def f(p, n):
        return p["a"] * n + (p["a"] is p["b"][0]) + np.sum(p["b"][0]) * len(p["b"]) + len(next(iter(p)))

    first = {"a": X, "b": [X + 1, 2.0]}, 2
    changes = [{"a": X[::-1]}, {"a": X[:1]}, {"a": X.astype(np.float32)}, {"b": [X, 2.0]}, {"b": [X + 1]}, {"a": 1.0}]
    for g in (f, lambda p, n: p["a"] * n + np.sum(p["b"][0]) * len(p["b"])):
        compiled = cr.compile(g)
        for args in [*((first[0] | change, 2) for change in changes), (first[0], 3), ({"cc": 1.0} | first[0], 2)]:
            for call in (first, first, first, args):
                assert_agree(contextvars.Context().run(compiled, *call), g(*call))
    assert contextvars.Context().run(lambda: compiled(*first) is not None and compiled._shortcut[0])


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(backends, "has_native_code", lambda: False)
    compiled = cr.compile(lambda x: x * int(x[0]))
    with pytest.warns(UserWarning, match="keep changing"):
        for size in range(1, 200):
            assert compiled(np.ones(size)).shape == (size,)
    assert len(compiled._entries) == cache.MAX_SIGNATURES
    for i in range(1000):
        assert compiled(np.full(1, i)) == i * i
    assert max(len(entry.replays) for entry in compiled._entries.values()) <= cache.MAX_RECORDINGS


def test_threads_share_a_compiled_function(backend):
    eager = cr.value_and_grad(lambda x: np.sum(np.tanh(np.outer(x, x) @ x) * np.sort(x)))
    compiled, xs = cr.compile(eager), np.random.default_rng(0).normal(size=(200, 100))
    with ThreadPoolExecutor(4) as pool:
        assert_agree(list(pool.map(compiled, xs)), list(map(eager, xs)))


def test_one_thread_records_while_the_others_run_the_function(monkeypatch):
    started, finish, record = threading.Event(), threading.Event(), cache.record
    recordings = []

    def slow_record(*args):
        recordings.append(started.set() or finish.wait(30))
        return record(*args)

    monkeypatch.setattr(cache, "record", slow_record)
    compiled = cr.compile(energy)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(compiled, X)
        started.wait(30)
        assert_agree(compiled(X + 1), energy(X + 1))
        finish.set()
        assert_agree(first.result(), energy(X))
    assert recordings == [True]
    assert_agree(replayed(compiled, X + 2), energy(X + 2))


def test_a_primitive_and_its_rule_may_read_the_clock():
    def timed_slopes(x):
        time.perf_counter()  # as Numba does when it is given a new type
        return slopes(x)

    cube = cr.primitive(lambda x: timed_slopes(x) * x / 3)
    cr.scalar_rule(cube, lambda y, x: timed_slopes(x))
    check(cr.grad(lambda x: np.sum(cube(x))), (X,), (X + 1,))


def test_no_text_of_the_users_reaches_generated_source(backend, monkeypatch):
    texts, code = [], Source.code
    monkeypatch.setattr(Source, "code", lambda self: texts.append("\n".join(self.lines)) or code(self))
    key = "odd'\"\nkey{}"
    check(lambda d: {key: np.einsum("q,q", d[key], d[key]), "label": key}, ({key: X},), ({key: X + 1},))
    assert texts
    assert not any(part in "".join(texts) for part in ("odd", "label", "q,q", "'", '"'))


def test_it_stands_in_for_the_function():
    class Model:
        rate = 3.0

        @cr.compile
        def predict(self, x):
            return self.rate * x

    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its own words.")
    assert list(inspect.signature(decorated).parameters) == ["x", "scale"]
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert_agree(pickle.loads(pickle.dumps(check(cr.grad(energy), (X,))))(X), cr.grad(energy)(X))
    assert Model().predict(2.0) == 6.0
    assert decorated(2.0, scale=4.0) == 8.0
    assert replayed(decorated, 2.0, scale=5.0) == 10.0


def test_without_llvmlite_it_says_so_once():
    script = """if True:
        import sys, warnings
        sys.modules["llvmlite"] = None
        warnings.simplefilter("always")
        import chainrules as cr
        assert "chainrules.compiler.compiled" not in sys.modules
        for n in (2, 3):
            slope = cr.compile(cr.grad(lambda x: x**n))
            assert (slope(1.0), slope(2.0)) == (n, n * 2 ** (n - 1))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr.count("chainrules[fast]") == 1


@pytest.mark.parametrize("view", [np.transpose, lambda x: x[::-1, ::2], lambda x: np.broadcast_to(x[0], x.shape)])
def test_a_body_gets_c_order_with_no_derivative_too(view, backend):
    kernel = cr.primitive(lambda x, table: np.frombuffer(x) + np.frombuffer(table)[1])  # which refuses other layouts
    x, table = np.arange(12.0).reshape(3, 4), np.arange(90_000.0).reshape(300, 300).T
    compiled = cr.compile(lambda x: kernel(view(x), table))
    assert_agree(compiled(x), view(x).ravel() + 300)
    assert_agree(replayed(compiled, x + 1), view(x).ravel() + 301)
