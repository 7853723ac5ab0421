"""Writes to traced arrays work as in NumPy, and changes to constants never corrupt a derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from chainrules import NoTangent, rrule
from chainrules.testing import test_grads
from tests.engine import random_programs

X = np.array([0.5, -1.0, 2.0])


@pytest.mark.parametrize("first", range(0, 120, 10))
def test_random_programs(first):
    assert sum(random_programs.check(seed) for seed in range(first, first + 10)) >= 8


@pytest.mark.parametrize("seed", [5609, 5693, 25005], ids=["broadcast layout", "repeats in 0-d", "0-d view"])
def test_random_programs_with_rare_features(seed):
    assert random_programs.check(seed)


def test_a_grid_updated_in_place():
    def heat(start, rate):
        u = start.copy()
        history = np.zeros_like(u, shape=(4, *u.shape))
        for step in range(4):
            u[1:-1, 1:-1] += rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1] ** 2)
            u[0] = u[1]
            history[step] = u
        return np.sum(history**2)

    test_grads(heat, np.random.default_rng(0).uniform(size=(4, 5)), 0.1, order=2)


def test_the_last_write_to_an_entry_wins():
    def f(v):
        y = np.zeros_like(v)
        y[[2, 0, 2]] = v
        return y @ [1.0, 10.0, 100.0]

    assert_array_equal(cr.grad(f)(X), [0, 1, 100])


def test_the_callers_array_is_never_written_to():
    def f(x):
        x[0] = x[1] * x[2]
        x.sort()
        return x[0]

    x = X.copy()
    assert_array_equal(cr.grad(f)(x), [0, 2, -1])
    assert cr.jvp(f, (x,), (x,)) == (-2, -4)
    assert_array_equal(x, X)


def test_an_inner_value_is_written_into_an_outer_array():
    def f(x):
        def inner(y):
            z = x.copy()
            tail = z[1:]
            z[1] = y * y
            return np.sum(tail * x[0])

        return cr.grad(inner)(3.0)

    assert_array_equal(cr.grad(f)(X), [6, 0, 0])


def test_an_outer_array_changes_after_the_inner_tape_used_it():
    def f(x):
        z = x.copy()
        _, pullback = cr.vjp(lambda y: y * z, X)
        z *= 100
        return np.sum(pullback(X)[0])

    assert_array_equal(cr.grad(f)(X), X)


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda x: np.broadcast_to(x, (2, 3)).__setitem__(0, 1.0), "read-only"),
        (lambda x: np.zeros(3).__setitem__(0, x[0]), "zeros_like"),
        (lambda x: np.zeros(3).__iadd__(x), "zeros_like"),
        (lambda x: x.__iadd__(np.ones((2, 3))), "shape"),
        (lambda x: x.__imul__(1j), "cast"),
    ],
)
def test_writes_that_cannot_work_are_errors(write, error):
    with pytest.raises((TypeError, ValueError), match=error):
        cr.grad(lambda x: (write(x), np.sum(x))[1])(X)


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("use", [np.multiply, np.dot, lambda x, c: np.where(c > 1, 2 * x, x), lambda x, c: x / (1 / c)])
def test_a_buffer_that_is_used_again(use, size):
    def f(x):
        buffer, total = np.empty(size), 0
        for k in (1, 2):
            buffer[:] = k
            total = total + np.sum(use(x, buffer))
        buffer[:] = np.nan
        return total

    assert_allclose(cr.grad(f)(np.ones(size)), 3)


def test_slice_bounds_that_change_after_use():
    def f(x):
        y, start = np.zeros_like(x), np.array(0)
        y[start : start + 1] = x[..., start : start + 1] ** 2
        start += 1
        return np.sum(y)

    assert_array_equal(cr.grad(f)(X), [1, 0, 0])


def test_indices_and_arguments_that_change_after_use():
    x = X.copy()

    def f(traced):
        index, array = [0, 1], np.array([2])
        y = np.sum(traced[index] ** 2) + traced[array][0]
        index[0] = array[0] = 1
        x[:] = 0
        return y

    assert_array_equal(cr.grad(f)(x), [1, -2, 1])


@pytest.mark.parametrize("dtype", [float, np.float32, complex, int])
@pytest.mark.parametrize("change", [lambda a: a.__setitem__(77, 5), lambda a: np.random.default_rng(0).shuffle(a)])
def test_a_large_constant_that_changes_is_an_error(change, dtype):
    data = np.arange(200_000).astype(dtype)
    view = data[:]

    def f(x):
        y = np.real(x @ data)
        change(view)
        return y

    with pytest.raises(cr.DifferentiationError, match=r"changed in place.*test_writes.py"):
        cr.grad(f)(np.ones(200_000))
    assert data.flags.writeable


def test_a_rule_that_misbehaves_harms_no_other_derivative():
    workspace = np.zeros(3)

    @cr.primitive
    def double(x):
        x *= 2
        return np.add(x, 0, out=workspace)

    @rrule.register(double)
    def _(f, x):
        def pullback(dy):
            dy *= 2
            return NoTangent(), np.add(dy, 0, out=workspace)

        return f(x), pullback

    def f(x):
        square = x * x
        return np.sum(np.sin(square + double(x)) * double(3 * x))

    assert_allclose(cr.grad(f)(X), cr.grad(lambda x: np.sum(np.sin(x * x + 2 * x) * 6 * x))(X))


def test_a_write_through_a_users_rule_is_an_error():
    same = cr.primitive(lambda x: x)
    cr.scalar_rule(same, lambda y, x: -1)

    def f(x):
        same(x)[0] = 0
        return np.sum(x)

    with pytest.raises(cr.TracerError, match="copy"):
        cr.grad(f)(X)
