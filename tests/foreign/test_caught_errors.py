"""Functions that catch the errors which only traced values cause."""

import contextlib
import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr

X = np.array([1.0, 2.0])


@functools.lru_cache
def remembered(t):
    return t * t


REFUSED = {
    "no rule": lambda x: np.frompyfunc(abs, 1, 1)(x).astype(float),
    "a keyword": lambda x: np.clip(x, 0, 5, casting="unsafe"),
    "a masked array": lambda x: x * np.ma.array([1.0, 2.0]),
    "pickling": lambda x: pickle.loads(pickle.dumps(x)),
    "a hash": lambda x: remembered(x[0]),
    "a complex hash": lambda x: abs(remembered(x[0] * 1j)),
    "memory": lambda x: len(x.tobytes()) * x,
    "float": lambda x: float(x[0]),
}
MODES = {
    "reverse": lambda f: cr.grad(f)(X),
    "forward": lambda f: cr.jvp(f, (X,), (X,)),
    "second order": lambda f: cr.hessian(f)(X),
}


def with_penalty(g):
    def objective(x):
        try:
            return np.sum(g(x))
        except Exception:
            return 1e10

    return objective


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("g", REFUSED.values(), ids=REFUSED)
def test_a_penalty_does_not_become_a_zero_derivative(g, mode):
    assert with_penalty(g)(X) < 100
    with pytest.raises(cr.TracerError, match=r"caught an error at .*test_caught_errors.py:\d+, and "):
        MODES[mode](with_penalty(g))


@pytest.mark.parametrize("mode", MODES)
def test_a_dropped_term_that_is_zero_at_this_point(mode):
    def f(x):
        with contextlib.suppress(Exception):
            return np.sum(x + REFUSED["a keyword"](x) - X)
        return np.sum(x)

    with pytest.raises(cr.TracerError, match="went on without that derivative"):
        MODES[mode](f)


def test_compile_does_not_replay_a_fallback():
    def f(x):
        with contextlib.suppress(TypeError):
            return x[0] + float(x[0]) * np.maximum(x[1] - 5, 0)
        return x[0]

    compiled = cr.compile(cr.value_and_grad(f))
    assert compiled(X)[0] == 1
    with pytest.raises(cr.TracerError, match="another result"):
        compiled(X + 5)


def square_by_cache(t):
    try:
        return remembered(t)
    except TypeError:
        return t * t


@pytest.mark.parametrize("square", [square_by_cache, lambda t: np.prod(np.array([t, t]))])
def test_a_checkpointed_function_with_writes_and_views_passes_the_check(square):
    def step(y):
        y[0] = square(y[1])
        return y[:1]

    def f(x):
        return cr.checkpoint(step)(x)[0]

    assert_allclose(cr.grad(f)(X), [0, 4])
    assert cr.jvp(f, (X,), (X,)) == (4, 8)


def test_the_caught_error_is_the_cause():
    def f(x):
        total = np.sum(x)
        with contextlib.suppress(TypeError):
            total = total + np.sum(REFUSED["a keyword"](x))
        return total

    with pytest.raises(cr.TracerError, match="casting") as raised:
        cr.grad(cr.adapt(f))(X)
    assert isinstance(raised.value.__cause__, cr.NoRuleError)


def test_a_fallback_with_the_same_value_is_differentiated():
    assert cr.grad(square_by_cache)(3.0) == 6
    assert cr.grad(cr.grad(square_by_cache))(3.0) == 2


def test_an_error_that_only_the_outer_derivative_causes():
    def f(a):
        def inner(b):
            try:
                return b * remembered(a)
            except TypeError:
                return b

        return cr.grad(inner)(1.0)

    with pytest.raises(cr.TracerError, match="another result"):
        cr.grad(f)(3.0)


def test_an_error_that_the_engine_handles_itself_causes_no_second_run():
    @cr.primitive
    def spread(t):
        return t * np.arange(4.0)

    @cr.rrule.register(spread)
    def spread_rrule(f, t):
        return f(t), lambda dy: (cr.NoTangent(), np.arange(4.0) @ np.asarray(dy, float))

    with pytest.raises(cr.DifferentiationError):
        cr.jvp(spread, (1.0,), (1.0,))
    runs = []

    def f(x):
        runs.append(1)
        return x @ cr.jacobian(spread)(1.0)[2:]  # forward mode is tried first

    assert_allclose(cr.grad(f)(X), [2, 3])
    assert len(runs) == 1


def test_the_check_can_be_turned_off_inside_the_function():
    runs = []

    def f(t):
        runs.append(1)
        with cr.unchecked_object_arrays(), contextlib.suppress(TypeError):
            hash(t)
        return t * t

    assert cr.grad(f)(3.0) == 6
    assert len(runs) == 1
