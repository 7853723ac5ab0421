"""A function with a rule writes to an argument: its caller gets the right derivative or an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import NoTangent, ZeroTangent, rrule

X = np.array([0.4, 1.1, 1.7])
pytestmark = pytest.mark.filterwarnings("ignore:.*runs uncompiled")


def with_rule(body):
    """For a `body(x, ...)` whose result is `x @ x`."""
    kernel = cr.primitive(body)

    @rrule.register(kernel)
    def rule(f, x, *rest):
        old = x.copy()
        return f(x, *rest), lambda dy: (NoTangent(), 2 * old * dy, *(ZeroTangent() for _ in rest))

    return kernel


def adding(x, forces):
    forces -= 2 * x
    return x @ x


def assigning(x, forces):
    forces[:] = -2 * x
    return x @ x


def in_torch(f, x):
    t = pytest.importorskip("torch").tensor(x, requires_grad=True)
    cr.primitive(f)(t).backward()
    return t.grad.numpy()


GRADIENTS = {
    "grad": lambda f, x: cr.grad(f)(x),
    "jvp": lambda f, x: np.array([cr.jvp(f, (x,), (v,))[1] for v in np.eye(3)]),
    "over jvp": lambda f, x: cr.jvp(cr.value_and_grad(f), (x,), (x,))[0][1],
    "compile": lambda f, x: cr.compile(cr.grad(f))(x),
    "checkpoint": lambda f, x: cr.grad(cr.checkpoint(f))(x),
    "vmap of grad": lambda f, x: cr.vmap(cr.grad(f))(np.stack([x, 2 * x]))[0],
    "grad of vmap": lambda f, x: cr.grad(lambda xs: cr.vmap(f)(xs).sum())(np.stack([x, 2 * x]))[0],
    "torch": in_torch,
}
BUFFERS = {"plain": lambda x: np.zeros(3), "constant": np.zeros_like, "traced": np.sin}
BUFFERS["view"] = lambda x: np.tile(x, 2)[3:]
every_gradient = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
both_modes = pytest.mark.parametrize("gradient", [GRADIENTS["grad"], GRADIENTS["jvp"]], ids=["grad", "jvp"])
every_buffer = pytest.mark.parametrize("make", BUFFERS.values(), ids=BUFFERS)


def refused():
    return pytest.raises(cr.RuleError, match=r"overwrote its argument at .*test_lost_writes.py")


@every_gradient
@every_buffer
@pytest.mark.parametrize("x", [X, 0 * X], ids=["anywhere", "at rest"])
def test_a_caller_that_computes_with_a_filled_array(gradient, make, x):
    kernel = with_rule(lambda x, forces: adding(x, forces))

    def both(x):
        forces = make(x)
        return kernel(x, forces) + np.sum(forces)

    for _ in range(3):
        with pytest.raises(cr.DifferentiationError, match=r"overwrote its argument|when it was run again"):
            gradient(both, x)
        assert_allclose(gradient(lambda x: kernel(x, make(x)), x), 2 * x)


@both_modes
@pytest.mark.parametrize("make", [BUFFERS["plain"], np.zeros_like])
def test_no_weight_offset_or_iterator_hides_the_write(gradient, make):
    kernel, batches = with_rule(assigning), iter(9 * [1.0])

    def loss(x, weight=1.0):
        energy = kernel(x, forces := make(x))
        return energy + weight * np.sum(forces * x) if weight else energy

    assert_allclose(gradient(lambda x: loss(x, 0.0), X), 2 * X)
    for f in (loss, lambda x: loss(x, next(batches)), lambda x: 1e-20 * loss(x), lambda x: 1e10 + loss(x)):
        with refused():
            gradient(f, X)


@both_modes
@pytest.mark.parametrize("body", [adding, assigning])
@pytest.mark.parametrize("called_before", [False, True])
def test_a_lasting_array_that_may_hold_the_values_already(gradient, body, called_before):
    kernel, forces = with_rule(body), np.zeros(3)
    if called_before:
        kernel(X, forces)
    with refused():
        gradient(lambda x: kernel(x, forces) + np.sum(forces), X)


def test_a_large_array_in_forward_mode():
    x, forces, kernel = np.ones(40_000), np.zeros(40_000), with_rule(assigning)
    for _ in range(2):
        with refused():
            cr.jvp(lambda x: kernel(x, forces) + np.sum(forces), (x,), (x,))
        assert_allclose(cr.jvp(lambda x: kernel(x, forces), (x,), (x,))[1], 80_000)


@both_modes
def test_a_branch_on_a_filled_array(gradient):
    kernel = with_rule(assigning)

    def loss(x, make):
        return kernel(x, forces := make(x)) + np.sum(np.where(forces < -1, x, 0))

    for _ in range(3):
        assert_allclose(gradient(lambda x: loss(x, np.zeros_like), X), 2 * X + [0, 1, 1])
        with refused():
            gradient(lambda x: loss(x, BUFFERS["plain"]), X)


def test_a_traced_array_gets_the_values():
    kernel = with_rule(assigning)
    for _ in range(4):
        dx, forces = cr.grad(lambda x: (kernel(x, forces := np.zeros_like(x)), forces), has_aux=True)(X)
        assert_allclose([dx, forces], [2 * X, -2 * X])
        assert_allclose(cr.grad(lambda x: (kernel(np.ones_like(x), forces := np.zeros_like(x)), forces @ x)[1])(X), -2)


@both_modes
def test_integers_are_handed_back(gradient):
    kernel = with_rule(lambda x, order: np.copyto(order, np.argsort(-x)) or x @ x)
    for _ in range(4):
        assert_allclose(gradient(lambda x: kernel(x, at := np.zeros(3, int)) + x[at[0]], X), 2 * X + [0, 0, 1])


@both_modes
@pytest.mark.parametrize("make", [BUFFERS["plain"], np.zeros_like])
def test_a_warm_start(gradient, make):
    @cr.primitive
    def root(x, guess):
        for _ in range(30):
            guess[:] = (np.maximum(guess, 0.1) + x / np.maximum(guess, 0.1)) / 2
        return guess.copy()

    rrule.register(root)(lambda f, x, guess: (y := f(x, guess), lambda dy: (NoTangent(), dy / (2 * y), ZeroTangent())))

    def twice(x):
        guess = make(x)
        return np.sum(root(root(x, guess), guess))

    for _ in range(3):
        assert_allclose(gradient(twice, X), X**-0.75 / 4)


@both_modes
def test_only_the_filled_part_of_an_array_is_touched(gradient):
    kernel, table = with_rule(lambda x, table: assigning(x, table[:3])), np.arange(6.0)
    for _ in range(3):
        assert_allclose(gradient(lambda x: kernel(x, table) + table[3:] @ x, X), 2 * X + [3, 4, 5])


@both_modes
def test_an_option_that_leaves_the_array_alone(gradient):
    kernel = with_rule(lambda x, forces, fill: assigning(x, forces) if fill else x @ x)
    for _ in range(3):
        assert_allclose(gradient(lambda x: kernel(x, np.zeros_like(x), True), X), 2 * X)
        assert_allclose(gradient(lambda x: kernel(x, kept := 3 * x, False) + kept.sum(), X), 2 * X + 3)


@both_modes
@pytest.mark.parametrize("result", [np.sum, np.array])
def test_an_argument_that_is_read_and_updated(gradient, result):
    @cr.primitive
    def square(x):
        x *= x
        return result(x)

    rrule.register(square)(lambda f, x: (lambda old: (f(x), lambda dy: (NoTangent(), 2 * old * dy)))(x.copy()))

    def refilled(x):
        work, total = np.empty_like(x), 0
        for k in (1, 2):
            work[:] = k * x
            total += np.sum(square(work))
        return total

    for _ in range(3):
        assert_allclose(gradient(refilled, X), 10 * X)
        with refused():
            gradient(lambda x: np.sum(square(y := x + 0)) + 1e-20 * y[0], X)


@both_modes
def test_a_body_that_nudges_its_argument_and_puts_it_back(gradient):
    def nudging(x):
        x += 0.3
        x -= 0.3
        return x @ x

    kernel = with_rule(nudging)
    for _ in range(3):
        assert_allclose(gradient(lambda x: kernel(y := x + 0) + y.sum(), X), 2 * X + 1)


@both_modes
def test_an_argument_that_is_returned_has_the_results_derivative(gradient):
    double = cr.primitive(lambda x: np.multiply(x, 2, out=x))
    rrule.register(double)(lambda f, x: (f(x), lambda dy: (NoTangent(), 2 * dy)))
    for _ in range(3):
        assert_allclose(gradient(lambda x: np.sum(double(y := x + 0) + y), X), 4)
        assert_allclose(gradient(lambda x: (double((y := x + 0)[1:]), y.sum())[1], X), [1, 2, 2])


@pytest.mark.parametrize("make", [BUFFERS["plain"], np.zeros_like])
def test_an_array_that_is_filled_inside_a_checkpoint(make):
    kernel = cr.checkpoint(with_rule(assigning))
    for _ in range(3):
        with refused():
            cr.grad(lambda x: kernel(x, forces := make(x)) + forces @ x)(X)
        assert_allclose(cr.grad(lambda x: kernel(x, make(x)))(X), 2 * X)
    fresh = cr.checkpoint(with_rule(assigning))
    assert_allclose(cr.grad(lambda x: fresh(x, make(x)))(X), 2 * X)


def test_a_workspace_costs_no_runs_after_the_first_gradient():
    kernel, work, rng, log = with_rule(adding), np.zeros(3), np.random.default_rng(0), []
    batches, noise = iter([X, 2 * X]), np.random.default_rng(0).normal(size=(3, 3))

    def noisy(x):
        log.append(None)
        return kernel(x + rng.normal(size=3), work)

    for row in noise:
        assert_allclose(cr.grad(noisy)(X), 2 * (X + row))
    assert len(log) == 3 + 3
    for k in (1, 2):
        assert_allclose(cr.grad(lambda x: kernel(x + next(batches), work))(X), 2 * (k + 1) * X)


def test_a_workspace_is_not_blamed_for_a_nan_of_the_functions_own():
    kernel, work = with_rule(assigning), np.zeros(3)
    with np.errstate(invalid="ignore"):
        assert np.isnan(cr.value_and_grad(lambda x: np.log(-kernel(x, work)))(X)[0])


def test_a_workspace_under_debug():
    kernel = with_rule(assigning)
    with cr.debug():
        assert_allclose(GRADIENTS["jvp"](lambda x: kernel(x, np.zeros_like(x)), X), 2 * X)


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_another_engines_caller_finds_nan(kind):
    torch, kernel = pytest.importorskip("torch"), with_rule(assigning)
    for _ in range(3):
        x, forces = torch.tensor(X, requires_grad=True), np.zeros(3)
        kernel(x, forces if kind == "numpy" else torch.from_numpy(forces)).backward()
        assert_allclose(x.grad, 2 * X)
        assert np.isnan(forces).all()


@pytest.mark.parametrize("kind", ["rule", "no rule", "batched"])
def test_a_write_under_vmap(kind):
    def body(x, forces):
        forces[...] = -2 * x
        return np.sum(x * x, axis=-1)

    kernel = with_rule(body) if kind == "rule" else cr.primitive(body, batched=kind == "batched")
    xs = np.stack([X, 2 * X])
    assert_allclose(cr.vmap(lambda x: (kernel(x, forces := np.zeros_like(x)), forces)[1])(xs), -2 * xs)
    assert np.isnan(cr.vmap(lambda x: kernel(x, forces := np.zeros(3)) + forces @ x)(xs)).all()
    assert_allclose(cr.vmap(lambda x: kernel(x, np.zeros(3)))(xs), [X @ X, 4 * X @ X])


def test_a_compiled_caller_finds_nan():
    jax, kernel, work = pytest.importorskip("jax"), with_rule(assigning), np.zeros(3)
    x = X.astype(np.float32)
    assert np.isnan(jax.jit(jax.grad(lambda x: kernel(x, forces := np.zeros(3)) + (forces * x).sum()))(x)).all()
    for _ in range(2):
        assert_allclose(jax.jit(jax.grad(lambda x: kernel(x, work)))(x), 2 * x)


@both_modes
def test_a_plain_array_that_is_read_and_updated(gradient):
    @cr.primitive
    def kick(x, velocity):
        velocity += x
        return velocity @ velocity

    rrule.register(kick)(lambda f, x, v: (f(x, v), lambda dy: (NoTangent(), 2 * v * dy, 2 * v * dy)))
    assert_allclose(gradient(lambda x: kick(x, np.ones(3)), X), 2 * (X + 1))
    with refused():
        gradient(lambda x: kick(x, velocity := np.ones(3)) + velocity.sum(), X)
