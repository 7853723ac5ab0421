"""Gradients on two worker processes, on the loopback address."""

import runpy
import threading
from pathlib import Path

import numpy as np
import pytest

import chainrules as cr
from tests.dask_arrays.comparing import assert_close, dask, uneven

distributed = pytest.importorskip("distributed")

X = np.linspace(0.1, 2.0, 12).reshape(6, 2)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(death_timeout=60, **options) as cluster, distributed.Client(cluster, timeout=60) as c:
        yield c


def fetch(client, lazy):
    return client.compute(lazy).result(timeout=120)


def gradient_of(f):
    return cr.grad(lambda x: np.sum(cr.blockwise(f)(x)))(uneven(X))


def test_a_primitive_brings_its_rules_in_their_order(client):
    f = cr.primitive(lambda x: np.array(x.tolist()) ** 2)
    with cr.rule_scope():
        cr.rrule.register(f, np.ndarray)(lambda f, x: (f(x), lambda dy: (cr.NoTangent(), 3 * dy)))
        lower = gradient_of(f)
        with cr.rule_scope():  # less specific and of the other direction, but in a higher layer
            cr.frule.register(f)(lambda tangents, f, x: (f(x), 5 * tangents[1]))
            higher = gradient_of(f)
    assert_close([fetch(client, lower), fetch(client, higher)], [0 * X + 3, 0 * X + 5])


def test_rules_for_importable_functions_arrive_and_then_are_gone(client):
    def f(x):
        return np.sin(x) + cr.strong_multiply(x, 2.0) + np.cumsum(x, axis=1)

    with cr.rule_scope():
        cr.scalar_rule(np.sin, lambda y, x: 7)
        cr.scalar_rule(cr.strong_multiply, lambda y, a, b: 100, None)
        cr.linear_rule(np.cumsum, lambda dy, x, axis: 1000 * dy)
        scoped = gradient_of(f)
    assert_close(fetch(client, scoped), 0 * X + 1107)
    assert_close(fetch(client, gradient_of(f)), np.cos(X) + 2 + [2, 1])


def test_a_rule_that_cannot_travel_matters_only_if_it_is_needed(client):
    lock = threading.Lock()
    with cr.rule_scope():
        cr.scalar_rule(np.tanh, lambda y, x: 1 + lock.locked())
        spared, needy = gradient_of(np.exp), gradient_of(np.tanh)
    assert_close(fetch(client, spared), np.exp(X))
    with pytest.raises(cr.RuleError, match="tanh could not be sent"):
        fetch(client, needy)


def test_parameters_pass_through_any_rule(client):
    def loss(w, rows):
        v = np.linalg.solve(np.eye(2) + np.outer(w, w), np.sort(w))
        v[0] = v[1] ** 2
        return np.mean(np.tanh(rows[[0, 4, 4], ::-1] @ v))

    assert_close(fetch(client, cr.grad(loss)(X[1], uneven(X))), cr.grad(loss)(X[1], X))


def test_scipys_rules_are_loaded_on_the_workers(client):
    special = pytest.importorskip("chainrules.scipy.special")
    erf = special.erf
    assert_close(fetch(client, gradient_of(lambda x: erf(x))), 2 / np.sqrt(np.pi) * np.exp(-(X**2)))


def test_the_example_fits_its_model(client, capsys):
    pytest.importorskip("scipy")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dask_logistic.py"))
    result = example["fit"](client, *example["make_data"](40_000, 20_000))
    assert result.success
    assert_close(result.x, example["TRUTH"], 0.06)
    assert "100% Completed" in capsys.readouterr().out


@pytest.mark.parametrize("by_name", [True, False])
def test_persisting_during_a_differentiation_leaves_the_data_on_the_workers(client, by_name):
    def f(x):
        data = (uneven(X) + 1).persist()
        assert distributed.futures_of(data)
        return np.sum(x * data)

    with dask.config.set(scheduler="dask.distributed" if by_name else client):
        gradient = cr.grad(f)(uneven(X))
    assert_close(fetch(client, gradient), X + 1)


def test_a_checkpoint_sent_to_a_worker_still_knows_which_floats_vary(client):
    def loss(gain, rows):
        return np.sum(rows @ cr.checkpoint(lambda gain, w: np.sin(gain * w))(gain, X[0]))

    assert_close(fetch(client, cr.grad(loss)(0.7, uneven(X))), cr.grad(loss)(0.7, X))


def test_parameters_pass_through_a_primitive_that_workers_cannot_import(client):
    f = cr.primitive(lambda w: w**2)
    with cr.rule_scope():
        cr.rrule.register(f)(lambda f, w: (f(w), lambda dy: (cr.NoTangent(), 7 * dy)))
        gradient = cr.grad(lambda w: np.sum(uneven(X) @ f(w)))(X[0])
    assert_close(fetch(client, gradient), 7 * X.sum(axis=0))


def test_a_primitive_of_a_notebook_reaches_the_workers(client, monkeypatch):
    def square(x):
        return x**2

    square.__module__, square.__qualname__ = "__main__", "square"
    f = cr.primitive(square)
    monkeypatch.setattr("__main__.square", f, raising=False)
    with cr.rule_scope():
        cr.scalar_rule(f, lambda y, x: 7)
        gradient = gradient_of(f)
    assert_close(fetch(client, gradient), 0 * X + 7)


def test_a_pullback_on_a_worker_is_told_which_derivatives_are_wanted(client):
    f = cr.primitive(lambda gain, w: gain * w)
    with cr.rule_scope():

        @cr.rrule.register(f, config=cr.HasReverseMode)
        def rule(config, f, gain, w):
            return f(gain, w), lambda dy: (cr.NoTangent(), dy @ w * config.wants(gain), dy * gain)

        gradient = cr.grad(lambda gain: np.sum(uneven(X) @ f(gain, X[0])))(0.7)
    assert_close(fetch(client, gradient), np.sum(X @ X[0]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_worker_settles_a_singular_step(client):
    rows, lock = client.persist(uneven(X[:, 0])), threading.Lock()
    with pytest.raises(cr.DifferentiationError, match=r"(?s)singular here.*test_cluster.py"):
        fetch(client, cr.grad(lambda w: np.sum(np.cos(np.sqrt(rows * w))))(0.0))
    assert fetch(client, cr.grad(lambda w: np.sum(rows * w * np.sqrt(rows * w)))(0.0)) == 0
    locked = cr.grad(lambda w: np.sum(np.sqrt(rows * w) ** 2) + lock.locked())
    assert_close(fetch(client, locked(1.0)), X[:, 0].sum())
    with pytest.raises(cr.DifferentiationError, match="could not be sent"):
        fetch(client, locked(0.0))
