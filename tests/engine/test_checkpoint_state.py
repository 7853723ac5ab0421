"""`checkpoint` of functions that draw or store, and the pickling of wrapped functions."""

import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr

X = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize("at", [0.0, 2.0])
@pytest.mark.parametrize("source", ["own", "global", "stdlib"])
def test_draws_are_repeated(source, at):
    def run(wrap):
        rng, other = np.random.default_rng(0), random.Random(0)
        draw = {"own": rng.normal, "global": np.random.normal, "stdlib": other.random}[source]
        np.random.seed(0)
        noisy = wrap(lambda s: s * draw())
        return cr.grad(lambda s: noisy(s) + 3 * noisy(s))(at), draw()

    assert run(cr.checkpoint) == run(lambda f: f)


def test_a_generator_that_it_makes_itself():
    seeded = cr.checkpoint(lambda s: s * np.random.default_rng(0).normal())
    assert cr.grad(seeded)(0.0) == np.random.default_rng(0).normal()
    with pytest.raises(cr.DifferentiationError, match="another result"):
        cr.grad(cr.checkpoint(lambda s: s * np.random.default_rng().normal()))(0.0)


@pytest.mark.parametrize("use", [lambda v: v, float])
@pytest.mark.parametrize("x", [X, 2.0])
def test_a_stored_scalar_is_not_taken_for_a_constant(x, use):
    class Net:
        @cr.checkpoint
        def layer(self, x):
            self.penalty = np.sum(x**2)
            return 2 * x

    net = Net()
    assert_allclose(cr.grad(lambda x: np.sum(net.layer(x)))(x), 2)
    with pytest.raises(cr.TracerError, match=r"checkpointed function stored .*test_checkpoint_state.py:\d+"):
        cr.grad(lambda x: np.sum(net.layer(x)) + use(net.penalty))(x)


class Stepper:
    def __init__(self, power):
        self.power, self.calls = power, 0

    def __call__(self, x):
        self.calls += 1
        if self.calls % 2:
            str(np.sum(x))
        return self.dt * x**self.power


@pytest.mark.parametrize(("derivative", "power"), [(cr.grad, 1), (cr.hessian, 2)])
def test_state_that_only_the_derivative_shows(derivative, power):
    stepper = Stepper(power)

    def f(x, steps):
        return sum(np.sum(cr.checkpoint(stepper)(x)) for stepper.dt in steps)

    with pytest.raises(cr.DifferentiationError, match="another result"):
        derivative(f)(0 * X, [1.0, 2.0])
    assert_allclose(np.sum(derivative(f)(0 * X, [2.0, 2.0])), 12 * power)


def test_an_iterator_at_an_exact_fit():
    weights = iter(range(1, 9))
    with pytest.raises(cr.DifferentiationError, match="another result"):
        cr.grad(cr.checkpoint(lambda x: np.sum((x - X) * next(weights))))(X)


def test_plain_numbers_stay_plain():
    assert cr.grad(lambda x: cr.checkpoint(lambda x, key: x * {0.5: 3}[key])(x, 0.5))(1.0) == 3


def quartic(x):
    return np.sum(x**4)


@cr.adapt
@cr.checkpoint
def decorated(x):
    return np.sum(x**4)


@pytest.mark.parametrize("f", [cr.adapt(quartic), cr.checkpoint(quartic), cr.adapt(cr.checkpoint(quartic)), decorated])
def test_gradient_functions_pickle(f):
    assert_allclose(pickle.loads(pickle.dumps(cr.grad(f)))(X), 4 * X**3)


def test_a_log_and_a_pullback_that_frees_its_state_at_zeros():
    log, exp = [], cr.primitive(lambda x: np.exp(x))

    @cr.rrule.register(exp)
    def exp_rrule(f, x):
        saved = [f(x)]
        return saved[0], lambda dy: (cr.NoTangent(), dy * saved.pop())

    for block in (exp, lambda x: log.append("layer") or np.exp(x)):
        assert_allclose(cr.grad(lambda x, block=block: np.sum(cr.checkpoint(block)(x)))(0 * X), 1)
