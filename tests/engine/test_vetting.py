"""A function that overwrites its argument, or saves state, gives the right derivative or an error."""

import ctypes
import dataclasses
import functools
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import chainrules as cr
from chainrules import NoTangent, Thunk, frule, rrule

X = np.array([0.4, -1.1, 1.7])


def square_in_place(x):
    x *= x
    return x.sum()


def gradient(f, x=X):
    return cr.grad(lambda x: np.sum(f(x)))(x)


def slope(f, x=X):
    return cr.jvp(f, (x,), (np.ones_like(x),))[1]


@pytest.mark.parametrize("derivative", [gradient, slope])
@pytest.mark.parametrize("kind", ["late", "early", "by name", "forward"])
def test_a_rule_that_reads_what_its_body_overwrote_is_refused(derivative, kind):
    f = cr.primitive(square_in_place)

    def early(f, x):
        y, doubled = f(x), 2 * x
        return y, lambda dy: (NoTangent(), doubled * dy)

    if kind == "forward":
        frule.register(f)(lambda tangents, f, x: (f(x), 2 * x @ tangents[1]))
    elif kind == "early":
        rrule.register(f)(early)
    else:
        rrule.register(f)(lambda g, x: ((g if kind == "late" else f)(x), lambda dy: (NoTangent(), 2 * x * dy)))
    for _ in range(3):
        with pytest.raises(cr.RuleError, match="after it has been overwritten"):
            derivative(f)


def test_a_rule_may_mean_to_read_what_its_body_left():
    exp = cr.primitive(lambda x: np.exp(x, out=x).sum())
    rrule.register(exp)(lambda f, x: (f(x), lambda dy: (NoTangent(), x * dy)))
    snap = cr.primitive(lambda x: np.round(x, out=x))
    rrule.register(snap)(lambda f, x: (f(x), lambda dy: (NoTangent(), dy)))
    for _ in range(3):
        assert_allclose([*gradient(exp), slope(exp)], [*np.exp(X), np.exp(X).sum()])
        assert_allclose([gradient(snap), slope(snap)], 1)


@dataclasses.dataclass
class Solver:
    size: int = 3

    @functools.cached_property
    def work(self):
        return np.zeros(self.size)


def saving_sine(where):
    """A sine that saves its slope, and a function that reads it."""
    box, buffer, stack, cell = types.SimpleNamespace(), np.zeros(3), [], None
    memory = (ctypes.c_double * 3)()

    solver, matrix, raw = Solver(), sparse.eye_array(3).tocsr(), bytearray(24)
    work, subclass = functools.lru_cache(np.zeros), np.zeros(3).view(np.recarray)

    def factorise(value):
        box.lu = sparse.linalg.splu(sparse.diags_array(1 / value).tocsc())

    def rebind(value):
        nonlocal cell
        cell = value

    save, read = {
        "attribute": (lambda value: setattr(box, "slope", value), lambda: box.slope),
        "buffer": (lambda value: np.copyto(buffer, value), lambda: buffer),
        "list": (stack.append, lambda: stack[-1]),
        "cell": (rebind, lambda: cell),
        "C": (lambda value: ctypes.memmove(memory, value.ctypes.data, 24), lambda: np.array(memory)),
        "factorisation": (factorise, lambda: box.lu.solve(np.ones(3))),
        "no field": (lambda value: setattr(solver, "slope", value), lambda: solver.slope),
        "cached property": (lambda value: np.copyto(solver.work, value), lambda: solver.work),
        "lru_cache": (lambda value: np.copyto(work(3), value), lambda: work(3)),
        "read-only": (lambda value: rebind(np.broadcast_to(value.tolist(), 3)), lambda: cell),
        "long list": (lambda value: rebind(value.tolist() * 100), lambda: np.array(cell[:3])),
        "subclass": (lambda value: np.copyto(subclass, value), lambda: np.asarray(subclass)),
        "sparse": (lambda value: np.copyto(matrix.data, value), matrix.diagonal),
        "bytes": (lambda value: np.copyto(np.frombuffer(raw), value), lambda: np.frombuffer(raw)),
    }[where]

    @cr.primitive
    def sine(x):
        save(np.cos(x))
        return np.sin(x)

    return sine, read


PLACES = ["attribute", "buffer", "list", "cell", "C", "factorisation", "no field", "cached property", "lru_cache"]
PLACES += ["read-only", "long list", "subclass", "sparse", "bytes"]


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("kind", ["pullback", "thunk", "partial"])
@pytest.mark.parametrize("history", ["none", "plain call", "gradients"])
def test_state_that_a_later_call_replaces(where, kind, history):
    sine, read = saving_sine(where)
    if kind == "partial":
        cr.scalar_rule(sine, lambda y, x: read())
    else:
        when = Thunk if kind == "thunk" else lambda compute: compute()
        rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), when(lambda: read() * dy))))
    if history == "plain call":
        sine(X)
    for _ in range(3 * (history == "gradients")):
        assert_allclose(gradient(sine), np.cos(X))
    assert_allclose(gradient(lambda x: sine(sine(x))), np.cos(np.sin(X)) * np.cos(X))
    assert_allclose(gradient(lambda x: sine(x) + sine(2 * X)), np.cos(X))


LAST = None


@pytest.mark.parametrize("x", [0.5, X])
@pytest.mark.parametrize("where", ["instance", "global"])
def test_a_saved_argument(where, x):
    class Sine:
        @cr.primitive
        def __call__(self, x):
            self.x = x
            return np.sin(x)

    @cr.primitive
    def sine(x):
        global LAST
        LAST = x
        return np.sin(x)

    rrule.register(Sine.__call__)(lambda f, x: (f(x), lambda dy: (NoTangent(), np.cos(f.x) * dy)))
    rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), np.cos(LAST) * dy)))
    f = Sine() if where == "instance" else sine
    assert_allclose(gradient(lambda x: f(f(x)), x), np.cos(np.sin(x)) * np.cos(x))


def test_a_saved_option():
    plan = {}
    shift = cr.primitive(lambda x, by: plan.update(by=by) or np.roll(x, by))
    rrule.register(shift)(lambda f, x, by: (f(x, by), lambda dy: (NoTangent(), np.roll(dy, -plan["by"]))))
    assert gradient(lambda x: shift(x, 1)[0] + shift(x, 2)[0]).tolist() == [0, 1, 1]


TRANSFORMS = {
    "vmap of grad": lambda f: cr.vmap(lambda x: gradient(f, x))(np.stack([-X, X]))[0],
    "grad of vmap": lambda f: gradient(cr.vmap(f), np.stack([-X, X]))[0],
    "compile": lambda f: [*map(cr.compile(lambda x: gradient(f, x)), (X, -X))][1],
    "jacobian": lambda f: cr.jacobian(f)(-X).sum(0),
}


@pytest.mark.filterwarnings("ignore:.*runs uncompiled")
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("kind", ["pullback", "frule", "overwritten"])
def test_a_rule_that_is_first_used_inside_a_transform(kind, transform):
    sine, read = saving_sine("buffer")
    if kind == "overwritten":
        sine = cr.primitive(lambda x: np.sin(x, out=x))
        rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), np.cos(x) * dy)))
        with pytest.raises(cr.RuleError, match="after it has been overwritten"):
            transform(sine)
        return
    if kind == "frule":
        frule.register(sine)(lambda tangents, f, x: (f(x), read() * tangents[1]))
    else:
        rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), read() * dy)))
    try:
        found = transform(lambda x: sine(x + sine(x)))
    except cr.DifferentiationError as error:  # unless it can run uncompiled
        assert transform is TRANSFORMS["compile"] and "state that its function's calls share" in str(error)
    else:
        assert_allclose(found, np.cos(X + np.sin(X)) * (1 + np.cos(X)))


@pytest.mark.parametrize("kind", ["pullback", "partial"])
@pytest.mark.parametrize("derivative", [gradient, slope])
@pytest.mark.parametrize("x", [X, np.outer(X, X + 1)])
def test_a_saved_global_under_vmap(kind, derivative, x):
    @cr.primitive
    def sine(x):
        global LAST
        LAST = np.cos(x)
        return np.sin(x)

    if kind == "partial":
        cr.scalar_rule(sine, lambda y, x: LAST)
    else:
        rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), LAST * dy)))
    for _ in range(2):
        assert_allclose(cr.vmap(lambda x: derivative(lambda x: sine(sine(x)), x))(x), np.cos(np.sin(x)) * np.cos(x))


def test_a_saved_number():
    saved = [0.0]
    sine = cr.primitive(lambda x: saved.__setitem__(0, float(np.cos(x))) or np.sin(x))
    cr.scalar_rule(sine, lambda y, x: saved[0])
    assert cr.grad(lambda x: sine(sine(x)))(0.5) == pytest.approx(np.cos(np.sin(0.5)) * np.cos(0.5))


def test_a_plan_that_is_set_from_indices():
    plan = {}
    take = cr.primitive(lambda x, at: plan.update(at=at.copy()) or x[at])
    cr.linear_rule(take, lambda dy, x, at: np.bincount(plan["at"], dy, x.size))
    assert gradient(lambda x: take(x, np.array([0, 0])) + take(x, np.array([1, 2]))).tolist() == [2, 1, 1]


def test_a_random_body_can_not_be_run_again_for_its_state():
    random, saved = np.random.default_rng(0), {}
    noisy = cr.primitive(lambda x: saved.update(gain=random.uniform(1, 2, x.shape)) or saved["gain"] * x)
    cr.scalar_rule(noisy, lambda y, x: saved["gain"])
    y, pullback = cr.vjp(noisy, X)
    assert_allclose(pullback(X)[0], y)
    with pytest.raises(cr.RuleError, match="a later call has replaced"):
        gradient(lambda x: noisy(noisy(x)))


def test_a_right_rule_runs_its_body_once_for_each_call():
    calls, matrix = [], np.eye(3)
    f = cr.primitive(lambda x: calls.append(x) or matrix @ x)
    rrule.register(f)(lambda f, x: (f(x), lambda dy: (NoTangent(), matrix.T @ dy + 0 * x)))
    gradient(lambda x: f(f(f(x))))
    assert len(calls) == 3


class Clock:
    time = 0.0

    @cr.primitive
    def __call__(self, x):
        self.time += 1.0
        self.slope = self.time * np.cos(x)
        return self.time * np.sin(x)


def test_a_rule_that_takes_its_state_at_once_is_not_run_again():
    with cr.rule_scope():
        rrule.register(Clock.__call__)(lambda f, x: (f(x), lambda dy, slope=f.slope: (NoTangent(), slope * dy)))
        clock = Clock()
        assert_allclose(gradient(lambda x: clock(x) + clock(x) + clock(x)), 6 * np.cos(X))


def test_a_function_that_a_trial_would_move_on_is_refused():
    with cr.rule_scope():
        rrule.register(Clock.__call__)(lambda f, x: (f(x), lambda dy: (NoTangent(), f.slope * dy)))
        for _ in range(2):
            with pytest.raises(cr.RuleError, match="moves on with each call"):
                gradient(Clock())


@pytest.mark.parametrize("history", ["none", "gradients", "vmap"])
@pytest.mark.parametrize("is_list", [False, True])
def test_a_workspace_that_the_first_call_makes(history, is_list):
    work = functools.lru_cache((lambda n: []) if is_list else np.zeros)
    sine = cr.primitive(lambda x: work(3).__setitem__(slice(None), np.cos(x)) or np.sin(x))

    @rrule.register(sine)
    def rule(f, x):
        y, slope = f(x), work(3)
        return y, lambda dy: (NoTangent(), slope * dy)

    for _ in range(3 * (history == "gradients")):
        gradient(sine)
    if history == "vmap":
        gradient(cr.vmap(sine), np.stack([X, X]))
    assert_allclose(gradient(lambda x: sine(x) + sine(2 * X)), np.cos(X))


def test_a_body_that_skips_a_repeated_point():
    memo = types.SimpleNamespace(x=None)

    @cr.primitive
    def sine(x):
        if not np.array_equal(x, memo.x):
            memo.x, memo.slope = x.copy(), np.cos(x)
        return np.sin(x)

    rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), memo.slope * dy)))
    for x in (X, 2 * X, 3 * X):  # as an optimiser asks
        sine(x)
        gradient(sine, x)
    assert_allclose(gradient(lambda x: sine(sine(x))), np.cos(np.sin(X)) * np.cos(X))


@pytest.mark.parametrize(
    ("body", "save"),
    [
        (np.abs, np.sign),
        (lambda x: x.max() + 0 * x, np.argmax),
        (lambda x: x.max() + 0 * x, lambda x: int(np.argmax(x))),
        (lambda x: x * (x > 0), lambda x: x > 0),
    ],
    ids=["sign", "index", "int", "mask"],
)
def test_saved_values_that_are_the_same_nearby(body, save):
    box = types.SimpleNamespace()
    f = cr.primitive(lambda x: setattr(box, "saved", save(x)) or body(x))

    def pullback(dy):
        return NoTangent(), box.saved * dy if np.ndim(box.saved) else np.eye(3)[box.saved] * dy.sum()

    rrule.register(f)(lambda f, x: (f(x), pullback))
    for _ in range(3):
        gradient(f)
    assert_allclose(gradient(lambda x: f(x) + 2 * f(-x)), gradient(lambda x: body(x) + 2 * body(-x)))


def test_a_rule_that_asks_for_the_engine():
    sine, read = saving_sine("attribute")
    rrule.register(sine, config=cr.HasReverseMode)(lambda _, f, x: (f(x), lambda dy: (NoTangent(), read() * dy)))
    assert_allclose(gradient(lambda x: sine(sine(x))), np.cos(np.sin(X)) * np.cos(X))


def test_a_batched_rule_that_reads_what_its_body_left():
    exp = cr.primitive(lambda x: np.exp(x, out=x).sum(-1), batched=True)
    rrule.register(exp)(lambda f, x: (f(x), lambda dy: (NoTangent(), x * dy[..., None])))
    rows = np.stack([X, -X])
    assert_allclose(cr.vmap(cr.grad(exp))(rows), np.exp(rows))


class Model:
    """Its rule is right, and its pullback shares an object with its body."""

    def __init__(self, habit):
        self.habit, self.counts, self.order = habit, np.zeros(2, int), None

    def solve(self, A, weights):
        self.counts[0] += 1
        if self.habit == "validates" and not (np.allclose(A, A.T) and np.isclose(weights.sum(), 1)):
            raise ValueError
        if self.order is None:
            self.order = np.arange(2)
        self.lu = linalg.lu_factor(A)
        return linalg.lu_solve(self.lu, weights)

    def rule(self, f, A, weights):
        y, lu = f(A, weights), self.lu

        def pullback(dy):
            self.counts[1] += 1
            dy = dy[self.order] if self.habit == "lazy" else dy
            return NoTangent(), -np.outer(linalg.lu_solve(lu, dy, trans=1), y), NoTangent()

        return y, pullback


@pytest.mark.parametrize("habit", ["validates", "lazy"])
def test_a_right_rule_with_state_is_cleared(habit):
    model, A, weights = Model(habit), np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([0.3, 0.7])
    solve = cr.primitive(lambda A, weights: model.solve(A, weights))
    rrule.register(solve)(model.rule)
    for _ in range(3):
        model.counts[:] = 0
        found = gradient(lambda A: solve(A, weights), A)
        assert_allclose(found, gradient(lambda A: np.linalg.solve(A, weights), A))
    assert model.counts.tolist() == [1, 1]


def test_a_solver_and_its_adjoint_may_start_warm():
    last = {}

    def iterate(name, target):
        for _ in range(30):
            last[name] = (last.get(name, 0) + target) / 2
        return last[name]

    sine = cr.primitive(lambda x: iterate("forward", np.sin(x)))
    rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), iterate("adjoint", np.cos(x) * dy))))
    assert_allclose(gradient(lambda x: sine(sine(x))), np.cos(np.sin(X)) * np.cos(X), 1e-7)


@pytest.mark.parametrize("transform", [gradient, lambda f: cr.jvp(lambda x: gradient(f, x), (X,), (X,))[0]])
def test_trials_leave_the_random_numbers_as_they_were(transform):
    random, saved = np.random.default_rng(0), {}
    noisy = cr.primitive(lambda x: saved.update(gain=random.uniform(1, 2, 3)) or saved["gain"] * x)
    rrule.register(noisy)(lambda f, x: (f(x), lambda dy, gain=saved["gain"]: (NoTangent(), gain * dy)))
    assert_allclose(transform(noisy), np.random.default_rng(0).uniform(1, 2, 3))


def test_state_in_a_file(tmp_path):
    sine = cr.primitive(lambda x: np.save(tmp_path / "slope.npy", np.cos(x)) or np.sin(x))
    cr.scalar_rule(sine, lambda y, x: np.load(tmp_path / "slope.npy"))
    assert_allclose(gradient(lambda x: sine(sine(x))), np.cos(np.sin(X)) * np.cos(X))


def test_state_beside_more_data_than_can_be_looked_at():
    inner = {}
    model = {"mesh": [[i] for i in range(30_000)], "solver": {"work": inner}}
    model |= {"grid": np.broadcast_arrays(np.zeros((10**6, 1)), np.zeros(10**6))}
    sine = cr.primitive(lambda x: model["solver"]["work"].update(slope=np.cos(x)) or np.sin(x))
    cr.scalar_rule(sine, lambda y, x: model["solver"]["work"]["slope"])
    assert_allclose(gradient(lambda x: sine(sine(x))), np.cos(np.sin(X)) * np.cos(X))


def test_counters_are_no_state():
    counts = {"calls": 0, "steps": 0}

    def kernel(x):
        counts["calls"] += 1
        return 2 * x

    double = cr.primitive(lambda x: counts.update(steps=counts["steps"] + 17) or kernel(x))
    cr.linear_rule(double, lambda dy, x: kernel(dy))
    gradient(double)
    assert counts == {"calls": 2, "steps": 17}


def test_a_global_that_equals_the_point_is_no_memo():
    calls = []
    f = cr.primitive(lambda x: calls.append(None) or X * x)
    cr.scalar_rule(f, lambda y, x: X)
    assert_allclose(gradient(f, X), X)
    assert len(calls) == 1


def test_a_trial_starts_from_a_sparse_argument_as_it_was():
    sparse, saved = pytest.importorskip("scipy.sparse"), {}
    pytest.importorskip("chainrules.scipy")

    @cr.primitive
    def total(a):
        saved["slope"] = 2 * a
        a.data **= 2
        return a.sum()

    rrule.register(total)(lambda f, a: (f(a), lambda dy: (NoTangent(), saved["slope"] * dy)))
    value, gradient = cr.value_and_grad(total)(sparse.csr_array(np.diag([2.0, 3.0])))
    assert value == 13
    assert_allclose(gradient.data, [4, 6])
