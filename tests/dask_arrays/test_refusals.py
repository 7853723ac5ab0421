"""What would compute a Dask array raises, says so, and leaves Dask as it was."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chainrules as cr
from tests.dask_arrays.comparing import assert_close, computed, da, dask, refusing, uneven

X = np.arange(1.0, 7.0)


@cr.primitive
def needs_numpy(x):
    return np.exp(np.asarray(x))


cr.scalar_rule(needs_numpy, lambda y, x: y)

lazy_value = cr.primitive(lambda x: 2 * x)
cr.rrule.register(lazy_value)(lambda f, x: (f(x), lambda dy: (cr.NoTangent(), cr.Thunk(lambda: 2 * np.asarray(dy)))))

REFUSED = {
    "a function that Dask lacks": (np.sort, "numpy.sort can't stay lazy"),
    "a keyword that Dask lacks": (lambda x: np.sum(x, initial=1.0), "numpy.sum can't stay lazy"),
    "a dtype that depends on values": (np.emath.sqrt, "can't stay lazy"),
    "the truth of a traced value": (lambda x: x if x[0] else -x, "np.where"),
    "np.asarray": (np.asarray, "whole array into memory"),
    "a function of dask.array": (da.asarray, "Call NumPy's function"),
    "a method of the data": (uneven(X).dot, "Call NumPy's function"),
    "a closure for Dask": (lambda x: uneven(X).map_blocks(lambda b: b * x[0], meta=X), "Call NumPy's function"),
    "a primitive that needs NumPy": (needs_numpy, "needs_numpy can't stay lazy(.|\n)*chainrules.blockwise"),
    "map_blocks": (lambda x: x.map_blocks(np.exp), "chainrules.blockwise"),
    "compute": (lambda x: x.compute(), "would lose the derivative"),
    "a number": (lambda x: math.exp(x[0]), "would lose the derivative"),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("mode", [cr.vjp, lambda f, x: cr.jvp(f, (x,), (x,))], ids=["reverse", "forward"])
def test_refused(name, mode):
    f, message = REFUSED[name]
    with refusing():
        scheduler = dask.config.get("scheduler")
        with pytest.raises(cr.DifferentiationError, match=message) as caught:
            mode(f, uneven(X))
        assert dask.config.get("scheduler") is scheduler
    assert "test_refusals.py" in str(caught.value)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_direct_call_of_a_rule_computes_nothing_either():
    with refusing():
        with pytest.raises(cr.DifferentiationError, match="can't stay lazy"):
            cr.rrule(needs_numpy, uneven(X))
        with pytest.raises(cr.DifferentiationError, match="can't stay lazy"):
            cr.frule((cr.NoTangent(), X), needs_numpy, uneven(X))
        _, pullback = cr.rrule(lazy_value, uneven(X))
        with pytest.raises(cr.DifferentiationError, match="can't stay lazy"):
            cr.unthunk(pullback(X)[1])


def test_lazy_data_is_not_written_into_memory():
    def f(w):
        w = w * 1.0
        w[0] = uneven(X) @ w
        return np.sum(w)

    with refusing(), pytest.raises(cr.DifferentiationError, match="can't stay lazy"):
        cr.grad(f)(X)


def test_object_arrays_are_not_checked_by_computing():
    def f(w):
        return np.sum(uneven(X) * np.sum(np.array([w[0], 2 * w[1]])))

    with refusing():
        with pytest.raises(cr.TracerError, match="adapt"):
            cr.grad(f)(X[:2])
        gradient = cr.grad(cr.adapt(f))(X[:2])
    assert_close(computed(gradient), [1, 2] * X.sum(keepdims=True))


def test_a_mistake_of_shape_is_still_a_value_error():
    with pytest.raises(ValueError, match="broadcast"):
        cr.grad(lambda x: np.sum(x + np.ones(4)))(uneven(X))


@pytest.mark.parametrize("scheduler", [None, "synchronous"])
def test_what_is_asked_for_is_computed_and_other_threads_are_left_alone(scheduler):
    data = uneven(X)

    def f(x):
        y = x * data
        with ThreadPoolExecutor(1) as pool:
            assert_close(pool.submit(np.asarray, data).result(), X)
        assert dask.config.get("scheduler", None) == scheduler
        return np.sum(y) / data.sum().compute()

    with dask.config.set(scheduler=scheduler):
        gradient = cr.grad(f)(X)
        assert dask.config.get("scheduler", None) == scheduler
    assert_close(computed(gradient), X / X.sum())


def test_a_function_without_lazy_operands_may_use_dask_as_it_likes():
    assert cr.grad(lambda x: x * float(uneven(X).sum()))(1.0) == X.sum()


@pytest.mark.parametrize("scheduler", [None, "synchronous", "processes"])
def test_other_threads_get_the_very_scheduler_that_is_configured(scheduler):
    def resolve():
        return dask.base.get_scheduler(collections=[uneven(X)])

    def f(x):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(resolve).result() is expected
        return np.sum(x)

    with dask.config.set(scheduler=scheduler):
        expected = resolve()
        cr.grad(f)(uneven(X))


def test_masked_blocks_are_not_taken_for_plain_ones():
    masked = da.ma.masked_greater(uneven(X), 3)
    for f, x in ((lambda w: np.sum(masked + w), 1.0), (np.sum, masked)):
        with pytest.raises(cr.NoRuleError, match="MaskedArray blocks"):
            cr.grad(f)(x)


def test_a_jacobian_needs_known_lengths():
    with pytest.raises(cr.DifferentiationError, match="jacobian can't stay lazy"):
        cr.jacobian(lambda x: x[x > 2])(uneven(X))


def test_query_planning_is_refused_by_name():
    code = "import dask.array as da, chainrules as cr; cr.grad(lambda w: (w * da.ones(2)).sum())(1.0)"
    environment = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "DifferentiationError: Dask's query-planning arrays" in done.stderr


def test_a_later_write_to_a_large_constant_changes_nothing():
    matrix, w = np.ones((6, 200_000)), np.ones(200_000)
    gradient = cr.grad(lambda w: np.sum(uneven(X) * (matrix @ (w * matrix[0]))))(w)
    matrix[:] = 2
    assert np.all(computed(gradient) == X.sum())


def test_a_later_write_to_an_array_in_memory_changes_nothing():
    def loss(w):
        return np.sum((uneven(X) * w * scale) ** 2) + np.sum(cr.blockwise(np.multiply)(uneven(X)[:, None] * w, scale))

    w, scale = np.ones(6), np.ones(6)
    lazy = cr.value_and_grad(loss)(w)
    expected = computed(lazy)
    w[:], scale[:] = 2, 3
    assert_close(computed(lazy), expected)
