"""What a rule's first calls don't show: a write on another branch, hidden defaults, and a caller that needs a write."""

import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import NoTangent, ZeroTangent, frule, rrule

X = np.array([0.4, 1.1, 1.7])


def gradient(f, x=X):
    return cr.grad(lambda x: np.sum(f(x)))(x)


def slope(f, x=X):
    return cr.jvp(f, (x,), (np.ones_like(x),))[1]


def in_torch(f, x=X):
    t = pytest.importorskip("torch").tensor(x, requires_grad=True)
    f(t).sum().backward()
    return t.grad.numpy()


@pytest.mark.parametrize("derivative", [gradient, slope, in_torch])
@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize("is_spoilt", [True, False])
def test_a_body_that_overwrites_on_a_later_branch(derivative, size, is_spoilt):
    @cr.primitive
    def square(x):
        if x[-1] < 0:
            x[-1] *= -1
        return x * x

    @rrule.register(square)
    def rule(f, x):
        old = x if is_spoilt else x.copy()
        return f(x), lambda dy: (NoTangent(), 2 * old * dy)

    x = np.ones(size)
    for _ in range(4):
        assert_allclose(derivative(square, x), 2)
    x[-1] = -1000
    for _ in range(2):
        if is_spoilt:
            with pytest.raises(cr.RuleError, match="after it has been overwritten"):
                derivative(square, x)
        else:
            assert_allclose(derivative(square, x), 2 * x)


SAVED = None


@pytest.mark.parametrize("where", ["attribute", "global", "cell", "item", "buffer"])
@pytest.mark.parametrize("kind", ["pullback", "partial"])
def test_a_body_that_saves_state_on_a_later_branch(where, kind):
    box, table, buffer, cell = types.SimpleNamespace(), {}, np.zeros(3), None

    def save(value):
        global SAVED
        nonlocal cell
        if where == "global":
            SAVED = value
        elif where == "cell":
            cell = value
        elif where == "attribute":
            box.slope = value
        elif where == "item":
            table["slope"] = value
        else:
            buffer[:] = value

    def partial(y, x):
        if x[0] > 0:
            return np.cos(x)
        return {"global": SAVED, "cell": cell, "item": table.get("slope"), "buffer": buffer}.get(where) + 0

    def of_attribute(y, x):
        return np.cos(x) if x[0] > 0 else box.slope

    sine = cr.primitive(lambda x: (x[0] < 0 and save(np.cos(x))) or np.sin(x))
    read = of_attribute if where == "attribute" else partial
    if kind == "partial":
        cr.scalar_rule(sine, read)
    else:
        rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), read(None, x) * dy)))
    for x in (X, X, X, -X, -X):
        assert_allclose(gradient(lambda x: sine(sine(x)), x), np.cos(np.sin(x)) * np.cos(x))


def test_another_instance_that_saves_state():
    class Sine:
        def __init__(self, saves):
            self.saves = saves

        @cr.primitive
        def __call__(self, x):
            if self.saves:
                self.x = x
            return np.sin(x)

    rrule.register(Sine.__call__)(lambda f, x: (f(x), lambda dy: (NoTangent(), np.cos(f.x if f.saves else x) * dy)))
    for f in map(Sine, (False, False, True)):
        assert_allclose(gradient(lambda x, f=f: f(f(x))), np.cos(np.sin(X)) * np.cos(X))


def test_a_right_rule_that_writes_runs_once_for_each_call():
    counts = {"calls": 0}

    def kernel(x):
        counts["calls"] += 1
        return 2 * x

    double = cr.primitive(kernel)
    rrule.register(double)(lambda f, x: (f(x), lambda dy: (NoTangent(), kernel(dy))))
    for _ in range(5):
        gradient(double)
    assert counts["calls"] == 10


@pytest.mark.parametrize("derivative", [gradient, slope, in_torch, lambda f, x: cr.vmap(cr.grad(f))(x)])
@pytest.mark.parametrize("x", [X, 0 * X])
@pytest.mark.parametrize("direction", ["rrule", "frule"])
def test_the_defaults_of_a_function_that_shows_none(derivative, x, direction):
    def ruled(default):
        scaled = cr.primitive(lambda *args: (lambda x, by=2.0: by * x)(*args))
        if direction == "rrule":
            rrule.register(scaled)(lambda f, x, by=default: (f(x, by), lambda dy: (NoTangent(), by * dy)))
        else:
            frule.register(scaled)(lambda tangents, f, x, by=default: (f(x, by), by * tangents[1]))
        for _ in range(3):
            assert_allclose(derivative(lambda x: scaled(x, 5.0), x), 5)
        return scaled

    assert_allclose(derivative(ruled(2.0), x), 2)
    wrong = ruled(3.0)
    for _ in range(2):
        with pytest.raises(cr.RuleError, match="its own default for 'by'"):
            derivative(wrong, x)


def energy_and_forces():
    @cr.primitive
    def kernel(x, forces):
        forces -= 2 * x
        return x @ x

    rrule.register(kernel)(lambda f, x, forces: (f(x, forces), lambda dy: (NoTangent(), 2 * x * dy, ZeroTangent())))
    return kernel


@pytest.mark.filterwarnings("ignore:.*runs uncompiled")
@pytest.mark.parametrize("derivative", [gradient, slope, lambda f: cr.compile(cr.grad(f))(X)])
@pytest.mark.parametrize("make", [np.zeros_like, lambda x: np.zeros(3), np.sin, lambda x: np.tile(x, 2)[3:]])
def test_a_caller_that_uses_an_array_which_the_body_filled(derivative, make):
    kernel = energy_and_forces()

    def both(x):
        forces = make(x)
        return kernel(x, forces) + np.sum(forces)

    for _ in range(3):
        assert_allclose(np.sum(derivative(lambda x: kernel(x, make(x)))), 2 * X.sum())
        with pytest.raises(cr.RuleError, match=r"kernel overwrote its argument at .*test_late_habits.py"):
            derivative(both)


def test_the_plain_run_leaves_a_workspace_as_it_was():
    kernel, work = energy_and_forces(), np.zeros(3)
    assert_allclose(gradient(lambda x: kernel(x, work)), 2 * X)
    assert not work.any()


def test_an_argument_that_is_updated_beside_a_number():
    @cr.primitive
    def normalise(x):
        length = np.linalg.norm(x)
        x /= length
        return length

    rrule.register(normalise)(lambda f, x: (f(x), lambda dy: (NoTangent(), x * dy)))
    rng = np.random.default_rng(0)
    for _ in range(3):
        assert_allclose(gradient(lambda x: normalise(x) + rng.normal()), X / np.linalg.norm(X))
        with pytest.raises(cr.RuleError, match="a plain run gives another result"):
            gradient(lambda x: normalise(x) + x[0])


def test_a_workspace_in_a_loss_with_state_is_checked_once():
    kernel, work, rng, log = energy_and_forces(), np.zeros(3), np.random.default_rng(0), []
    batches, noise = iter([X, 2 * X]), np.random.default_rng(0).normal(size=(3, 3))

    def noisy(x):
        log.append(None)
        return kernel(x + rng.normal(size=3), work)

    for row in noise:
        assert_allclose(gradient(noisy), 2 * (X + row))
    assert len(log) == 3 + 3
    for k in (1, 2):
        assert_allclose(gradient(lambda x: kernel(x + next(batches), work)), 2 * (k + 1) * X)


def test_a_write_that_is_zero_at_the_point():
    kernel = energy_and_forces()
    gradient(lambda x: kernel(x, np.zeros(3)))
    with pytest.raises(cr.RuleError, match="a plain run gives another result"):
        gradient(lambda x: kernel(x, forces := np.zeros(3)) + np.sum(forces), 0 * X)
