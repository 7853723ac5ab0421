"""`blockwise`, in this process."""

import math

import numpy as np
import pytest

import chainrules as cr
from tests.dask_arrays.comparing import assert_close, compare, computed, da, refusing, uneven

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(7, 4)), RNG.normal(size=4)


@cr.primitive
def bumps(x, gain):
    assert type(x) is np.ndarray
    return float(gain) * np.array([math.exp(-v * v) for v in x.flat]).reshape(x.shape)


@cr.rrule.register(bumps)
def bumps_rrule(f, x, gain):
    y = f(x, gain)
    return y, lambda dy: (cr.NoTangent(), -2 * x * y * dy, np.sum(dy * y) / gain)


@pytest.mark.parametrize("ndim", [1, 2])
def test_a_primitive_and_its_rule(ndim):
    compare(cr.blockwise(bumps, ndim=ndim), [X, 1.5], [uneven(X), 1.5])


def test_elementwise_keeps_the_chunks():
    assert cr.blockwise(bumps, ndim=2)(uneven(X), 2.0).chunks == uneven(X).chunks


def test_rows_are_whole_and_are_aligned():
    f = cr.blockwise(lambda rows, y, w: np.sort(rows * w)[:, :2] * y[:, None])
    compare(f, [X, X[:, 0], W], [uneven(X), da.from_array(X[:, 0], chunks=3), W])


def test_argnums_cuts_a_numpy_array_and_shares_a_lazy_one():
    f = cr.blockwise(lambda rows, w, y: np.median(rows * w, axis=1) * y, argnums=(0, 2))
    compare(f, [X, W, X[:, 0]], [uneven(X), uneven(W), X[:, 0]], order=1)


def test_structs_keywords_and_closures():
    def f(x, w, gain):
        def model(rows, *, parameters):
            return bumps(rows @ parameters["w"], gain) * len(parameters["name"])

        return cr.blockwise(model)(x, parameters={"w": w, "name": "net"})

    compare(f, [X, W, 0.7], [uneven(X), W, 0.7], order=1)


def test_rows_under_a_lazy_mask():
    compare(lambda x: cr.blockwise(np.sort)(x[X[:, 0] * 0 + x[:, 0] > 0.4]), [X], [uneven(X)], order=1)


def test_reverse_over_reverse():
    def penalty(w, rows):
        return np.sum(cr.grad(lambda w: np.sum(cr.blockwise(lambda r, w: bumps(r @ w, 1.0))(rows, w)))(w) ** 2)

    assert_close(computed(cr.grad(penalty)(W, uneven(X))), cr.grad(penalty)(W, X))


def test_a_body_that_overwrites_its_block_harms_nothing():
    @cr.primitive
    def doubled(x):
        x *= 2
        return x

    x = uneven(X).persist(scheduler="synchronous")
    assert_close(computed([cr.blockwise(doubled)(x), x]), [2 * X, X])


@pytest.mark.parametrize("like", [None, 0])
def test_a_rule_may_give_integers_a_derivative(like):
    with cr.rule_scope():
        quantise = cr.primitive(lambda x: np.rint(x).astype(int))
        cr.rrule.register(quantise)(lambda f, x: (f(x), lambda dy: (cr.NoTangent(), dy)))
        gradient = cr.grad(lambda x: np.sum(cr.blockwise(quantise, ndim=2, like=like)(x) * 3.0))(uneven(X))
    assert_close(computed(gradient), np.full(X.shape, 3.0))


def test_the_rules_are_those_in_force_when_the_gradient_is_built():
    gradient = cr.grad(lambda x: np.sum(cr.blockwise(np.sin)(x)))
    before = gradient(uneven(X))
    with cr.rule_scope():
        cr.scalar_rule(np.sin, lambda y, x: 7)
        inside = gradient(uneven(X))
        assert_close(before.compute(scheduler="synchronous"), np.cos(X))
    assert_close(inside.compute(scheduler="threads"), np.full(X.shape, 7.0))


def test_like_spares_the_trial():
    def inverses(stack):
        return np.linalg.inv(stack)

    stack = RNG.normal(size=(5, 2, 2)) + 3 * np.eye(2)
    with pytest.raises(ValueError, match="like="):
        cr.blockwise(inverses)(uneven(stack))
    compare(cr.blockwise(inverses, like=np.eye(2)), [stack], [uneven(stack)], order=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: cr.blockwise(np.sum)(x), "result for each row"),
        (lambda x: cr.blockwise(np.modf)(x), "returned a tuple"),
        (lambda x: cr.blockwise(np.matmul)(x, uneven(W)), "argnums"),
        (lambda x: cr.blockwise(np.exp, ndim=3)(x), "first 3 axes"),
        (lambda x: cr.blockwise(np.exp, ndim=0), "1 or more"),
        (lambda x: cr.blockwise(np.exp, argnums="x"), "argnums"),
        (lambda x: cr.blockwise(x), "takes a function"),
    ],
)
def test_bad_calls(call, message):
    with refusing(), pytest.raises((TypeError, ValueError), match=message):
        call(uneven(X))


def test_a_block_of_the_wrong_shape_is_an_error():
    with pytest.raises(ValueError, match="one result for each row"):
        computed(cr.blockwise(lambda rows: rows[:2])(da.from_array(X)))


def test_a_hidden_traced_value_is_an_error():
    class Box:
        pass

    def f(w):
        box = Box()
        box.w = w
        return np.sum(cr.blockwise(lambda rows: rows @ box.w)(uneven(X)))

    with pytest.raises(cr.TracerError, match="hidden"):
        cr.grad(f)(W)


def test_the_rules_of_a_scope_that_has_ended_still_serve_the_pullback():
    def f(x):
        with cr.rule_scope():
            cr.scalar_rule(np.sin, lambda y, x: 7)
            return np.sum(cr.blockwise(np.sin)(x))

    assert_close(computed(cr.grad(f)(uneven(X))), np.full(X.shape, 7.0))


def test_a_call_keeps_the_variables_and_containers_that_it_saw():
    def f(x):
        total, options = 0, {}
        for k, g in enumerate((np.sin, np.cos)):
            options["power"] = k + 1
            total = total + cr.blockwise(lambda rows, options: g(rows + k) ** options["power"])(x, options)  # noqa: B023
        return total

    compare(f, [X], [uneven(X)], order=1)


def test_a_random_function_is_right_or_refused():
    rng = np.random.default_rng(0)

    def f(gain):
        return np.sum(cr.blockwise(lambda rows: gain * rows * rng.normal(size=rows.shape))(uneven(X)))

    assert_close(*computed(cr.jvp(f, (1.0,), (1.0,))))
    with pytest.raises(cr.DifferentiationError, match="another result"):
        computed(cr.grad(f)(1.0))


def test_a_rule_may_compute_its_value_less_exactly():
    with cr.rule_scope():
        rough = cr.primitive(lambda x: np.exp(x))
        cr.rrule.register(rough)(lambda f, x: (f(x) + 1e-8, lambda dy: (cr.NoTangent(), dy * f(x))))
        assert_close(computed(cr.grad(lambda x: np.sum(cr.blockwise(rough)(x)))(uneven(X))), np.exp(X))


def test_masked_blocks_may_come_in_but_not_go_out():
    rows = da.ma.masked_greater(uneven(X), 1)
    gradient = cr.grad(lambda w: np.sum(cr.blockwise(lambda r: np.ma.filled(r, 0) @ w)(rows)))(W)
    assert_close(computed(gradient), np.sum(X * (X <= 1), axis=0))
    with pytest.raises(ValueError, match="MaskedArray"):
        computed(cr.blockwise(np.exp)(rows))


@pytest.mark.parametrize("mix", [lambda z: z - z.mean(), np.cumsum, lambda z: z[::-1]])
@pytest.mark.parametrize(("chunks", "like"), [(1, None), (4, None), (4, 0.0)])
@pytest.mark.parametrize("w", [0.0, 1.0])
def test_a_function_that_mixes_rows_is_refused(mix, chunks, like, w):
    data = da.from_array(np.cos(np.arange(8.0)), chunks=chunks)

    def loss(w):
        return np.sum(cr.blockwise(mix, like=like)(w * data) * data**2)

    with pytest.raises(cr.DifferentiationError, match="mixes rows"):
        computed(cr.grad(loss)(w))
