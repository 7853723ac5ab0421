"""Jacobians as batches of directions: how often things run, how they are split, and what still works one at a time."""

import math
import tracemalloc

import numpy as np
import pytest

import chainrules as cr
from chainrules import NoTangent, frule, rrule
from chainrules.batching import footprint

T = np.linspace(0, 1, 200)
X = np.linspace(1, 2, 30)


def counted(f):
    def wrapper(*args):
        wrapper.calls += 1
        return f(*args)

    wrapper.calls = 0
    return wrapper


def decay(p, t=T):
    return np.exp(-np.outer(t, p)).sum(axis=1)


def decay_jacobian(p, t=T):
    return -t[:, None] * np.exp(-np.outer(t, p))


@pytest.fixture
def small_batches(monkeypatch):
    """Room for about ten directions of the arrays in this file."""
    monkeypatch.setattr(footprint, "_CACHE_BYTES", 1)
    monkeypatch.setattr(footprint, "_PRODUCT_ROWS", 11)


def test_columns_take_one_run_once_the_shape_is_known():
    f = counted(decay)
    jacobian = cr.jacobian(f)
    for calls in (2, 3, 4):
        found = jacobian(X)
        np.testing.assert_allclose(found, decay_jacobian(X), 1e-13)
        assert f.calls == calls and type(found) is np.ndarray and found.flags.c_contiguous


def test_the_direction_follows_a_change_of_shape():
    jacobian = cr.jacobian(decay)
    for t in (T, T[:2], T[:2], T):
        np.testing.assert_allclose(jacobian(X, t), decay_jacobian(X, t), 1e-13)


def test_rows_take_one_pullback():
    pullback = counted(lambda dy: (NoTangent(), np.cumsum(dy[::-1])[::-1]))
    running = cr.primitive(lambda x: np.cumsum(x))
    rrule.register(running)(lambda f, x: (f(x), pullback))
    np.testing.assert_array_equal(cr.jacobian(running)(X), np.tri(30))
    assert pullback.calls == 1


@pytest.mark.parametrize("t", [T, T[::4]], ids=["columns", "rows"])
def test_several_batches(small_batches, t):
    def f(p):
        return {"y": decay(np.concatenate([p["a"], [p["b"]]]), t), "unused": np.ones(2)}, p["b"]

    found, aux = cr.jacobian(f, has_aux=True)({"a": X[:-1], "b": X[-1]})
    np.testing.assert_allclose(np.c_[found["y"]["a"], found["y"]["b"]], decay_jacobian(X, t), 1e-13)
    assert aux == X[-1] and not found["unused"]["a"].any()
    slope = cr.grad(lambda p: cr.jacobian(decay)(p, t).sum())(X)
    np.testing.assert_allclose(slope, -t @ decay_jacobian(X, t), 1e-12)
    both = cr.vmap(cr.jacobian(decay), (0, None))(np.stack([X, 2 * X]), t)
    np.testing.assert_allclose(both, [decay_jacobian(X, t), decay_jacobian(2 * X, t)], 1e-13)


@pytest.mark.parametrize("repeats", [1, 5], ids=["rows", "columns"])
def test_complex_on_either_side(small_batches, repeats):
    a = np.tile(np.outer(X, X**2) + 1j * np.tri(30), (repeats, 1))
    np.testing.assert_allclose(cr.jacobian(lambda x: a @ x)(X), a)
    np.testing.assert_allclose(cr.jacobian(lambda z: np.real(a @ z))(X + 1j), a.conj())


@pytest.mark.parametrize("repeats", [1, 3], ids=["rows", "columns"])
def test_a_large_intermediate_splits_the_batch(repeats):
    t = np.linspace(0, 1, 2000)

    def f(p):
        return np.tile(np.sin(np.outer(t, p)).sum(axis=0), repeats)

    p = np.linspace(0, 1, 100)  # one batch of all directions would take 160 MB for each array
    tracemalloc.start()
    try:
        found = cr.jacobian(f)(p)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(found, np.tile(np.diag(t @ np.cos(np.outer(t, p))), (repeats, 1)), 1e-12)
    assert peak < 120e6


def test_many_live_arrays_split_the_batch(monkeypatch):
    monkeypatch.setattr(footprint, "LIVE_BYTES", 1 << 20)
    f = counted(lambda p: sum([k * np.tile(p, 10) for k in range(40)]))
    np.testing.assert_allclose(cr.jacobian(f)(X), 780 * np.tile(np.eye(30), (10, 1)))
    assert f.calls > 4


def test_what_cannot_fit_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"3,000,000 by 3,000,000(?s:.*)test_jacobians.py:\d+(?s:.*)sparse=True"):
        cr.jacobian(np.sin)(np.ones(3_000_000))


@pytest.mark.parametrize("size", [3, 30])
@pytest.mark.parametrize("traceable", [True, False])
def test_columns_of_different_draws_are_never_mixed(small_batches, size, traceable):
    """At 0 the value is the same for every draw."""
    rng = np.random.default_rng(0)
    copy = cr.primitive(lambda x: np.array(x))
    frule.register(copy)(lambda t, f, x: (f(x), t[1] if traceable else np.array(list(map(float, t[1])))))

    def f(x):
        noise = rng.normal(size=100)
        return noise * np.sum(copy(x)), noise

    if size > 10 and not traceable:  # no tape can be had, and each batch would draw again
        with pytest.raises(cr.DifferentiationError):
            cr.jacobian(f, has_aux=True)(np.zeros(size))
    else:
        found, noise = cr.jacobian(f, has_aux=True)(np.zeros(size))
        np.testing.assert_allclose(found, np.outer(noise, np.ones(size)))


@pytest.mark.parametrize("repeats", [1, 5], ids=["wide", "tall"])
@pytest.mark.parametrize("direction", ["rrule", "frule"])
def test_a_rule_that_cannot_be_traced_picks_the_direction(direction, repeats):
    def compiled(x, t):
        return np.array([math.cos(a) * float(b) for a, b in zip(x, t)])

    sine = cr.primitive(lambda x: np.array(list(map(math.sin, x))))
    if direction == "rrule":
        rrule.register(sine)(lambda f, x: (f(x), lambda dy: (NoTangent(), compiled(x, dy))))
    else:
        frule.register(sine)(lambda t, f, x: (f(x), compiled(x, t[1])))
    jacobian = cr.jacobian(lambda x: np.tile(sine(x), repeats))
    for _ in range(2):
        np.testing.assert_allclose(jacobian(X), np.tile(np.diag(np.cos(X)), (repeats, 1)))


def test_a_zero_direction_stays_zero_through_an_infinite_slope():
    root = cr.primitive(lambda x: math.sqrt(x))
    rrule.register(root)(lambda f, x: (f(x), lambda dy: (NoTangent(), dy * 0.5 / np.sqrt(x))))
    found = cr.jacobian(lambda x: np.concatenate([[root(x[0])], 2 * x[1:]]))(np.arange(30.0))
    np.testing.assert_array_equal(found, np.diag([np.inf, *[2] * 29]))
    with np.errstate(divide="ignore"):
        found = cr.jacobian(lambda x: np.tile(np.sqrt(x), 3))(np.array([0.0, 4.0]))
    np.testing.assert_array_equal(found, np.tile(np.diag([np.inf, 0.25]), (3, 1)))


def test_the_fast_forward_paths_keep_views_writes_and_users_rules():
    def f(p):
        q = p * 1
        head = q[:2]
        before = T * head[0]
        q[0] = q[2] ** 2
        return before + np.sin(T - head[0])

    p = np.array([1.0, 2.0, 3.0])
    np.testing.assert_allclose(cr.jacobian(f)(p), np.c_[T, 0 * T, -6 * np.cos(T - 9)])
    with cr.rule_scope():
        frule.register(np.sin)(lambda t, f, x: (f(x), 7 * t[1]))
        np.testing.assert_allclose(cr.jacobian(lambda p: np.sin(T * p[0]))(p), np.c_[7 * T, 0 * T, 0 * T])


def test_empty():
    assert cr.jacobian(lambda x: T + x.sum())(np.zeros(0)).shape == (200, 0)
    assert cr.jacobian(lambda x: x[:0])(X).shape == (0, 30)


@pytest.mark.parametrize("at", [0.0, 2.0])
def test_it_is_the_jacobian_of_the_first_draw(at):
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    assert np.array_equal(cr.jacobian(lambda s: s * rng.normal(size=5))(at), twin.normal(size=5))
    assert rng.normal() == twin.normal()


def test_it_is_the_jacobian_of_the_first_batch():
    batches = iter([T, 2 * T])
    assert np.array_equal(cr.jacobian(lambda s: s * next(batches))(2.0), T)
