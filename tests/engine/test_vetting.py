"""A function that overwrites its argument, or saves state, gives the right derivative or an error."""

import ctypes
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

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


def saving_sine(where):
    """A sine that saves its slope, and a function that reads it."""
    box, buffer, stack, cell = types.SimpleNamespace(), np.zeros(3), [], None
    memory = (ctypes.c_double * 3)()

    def rebind(value):
        nonlocal cell
        cell = value

    save, read = {
        "attribute": (lambda value: setattr(box, "slope", value), lambda: box.slope),
        "buffer": (lambda value: np.copyto(buffer, value), lambda: buffer),
        "list": (stack.append, lambda: stack[-1]),
        "cell": (rebind, lambda: cell),
        "C": (lambda value: ctypes.memmove(memory, value.ctypes.data, 24), lambda: np.array(memory)),
    }[where]

    @cr.primitive
    def sine(x):
        save(np.cos(x))
        return np.sin(x)

    return sine, read


@pytest.mark.parametrize("where", ["attribute", "buffer", "list", "cell", "C"])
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


def test_a_rule_that_copies_its_state_is_tried_only_once():
    calls, saved = [], {}
    sine = cr.primitive(lambda x: calls.append(None) or saved.update(slope=np.cos(x)) or np.sin(x))
    rrule.register(sine)(lambda f, x: (f(x), lambda dy, slope=saved["slope"]: (NoTangent(), slope * dy)))
    gradient(sine)
    calls.clear()
    assert_allclose(gradient(lambda x: sine(sine(x))), np.cos(np.sin(X)) * np.cos(X))
    assert len(calls) == 2
