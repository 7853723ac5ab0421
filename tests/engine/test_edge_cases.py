"""Unusual but legitimate programs: each gets the right derivative or a clear error."""

import array
import dataclasses
import math
from collections import deque
from collections.abc import Iterable
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import chainrules as cr

X = np.array([0.3, 1.2, 2.6])
FACTORIALS = [math.factorial(k) for k in (2, 3, 25)]  # the last is beyond 64 bits, so NumPy makes an object array
OBJECTS = np.array([2.0, 3, 4], object)


@pytest.mark.parametrize(
    ("f", "want"),
    [
        (lambda x: x / FACTORIALS, [1 / k for k in FACTORIALS]),
        (lambda x: x * OBJECTS, [2, 3, 4]),
        (lambda x: np.outer(x, OBJECTS), [9, 9, 9]),
        (lambda x: np.where(x > 1, x, OBJECTS), [0, 1, 1]),
        (lambda x: np.concatenate([x, OBJECTS]), [1, 1, 1]),
    ],
)
def test_numbers_in_an_object_array_are_ordinary_constants(f, want):
    np.testing.assert_allclose(cr.grad(lambda x: np.sum(f(x)))(X), want)
    np.testing.assert_allclose(cr.jvp(lambda x: np.sum(f(x)), (X,), (X,))[1], X @ want)


@pytest.mark.parametrize("reduce", [np.sum, np.mean, np.prod, np.cumsum, np.cumprod, np.nansum, np.add.reduce])
def test_a_reduction_in_dtype_object_is_refused(reduce):
    with pytest.raises(cr.DifferentiationError, match="object"):
        cr.grad(lambda x: np.sum(reduce(x, dtype=object)))(X)


def test_checkpoint_keeps_the_rules_of_a_scope_that_has_ended():
    def f(x):
        with cr.rule_scope():
            cr.scalar_rule(np.floor, lambda y, x: 1)
            return np.sum(cr.checkpoint(lambda x: np.floor(x))(x))

    np.testing.assert_array_equal(cr.grad(f)(X), [1, 1, 1])


def test_the_jacobian_of_a_random_function_belongs_to_one_draw():
    rng = np.random.default_rng(0)

    def f(x):
        noise = rng.normal(size=9)
        return noise * (x[0] + x[1]), noise

    jacobian, noise = cr.jacobian(f, has_aux=True)(np.ones(2))
    np.testing.assert_array_equal(jacobian, np.stack([noise, noise], 1))


@pytest.mark.parametrize(
    "part",
    [
        deque([1.0]),
        {1.0},
        array.array("d", [1.0]),
        MappingProxyType({"w": 1.0}),
        OBJECTS,
        np.zeros(2, [("w", float)]),
    ],
    ids=lambda part: type(part).__name__,
)
def test_floats_that_no_derivative_can_reach_are_refused(part):
    with pytest.raises(cr.DifferentiationError, match=r"argument 0\.part"):
        cr.grad(lambda p: p["x"])({"x": 1.0, "part": part})


def test_collections_without_floats_are_constants():
    given = {"x": 1.0, "names": {"a", "b"}, "labels": np.array(["a", 1], object)}
    assert cr.grad(lambda p: p["x"])(given) == {"x": 1.0, "names": cr.NoTangent(), "labels": cr.NoTangent()}


def test_a_tracer_deep_in_an_unknown_result_is_refused():
    with pytest.raises(cr.DifferentiationError, match="SimpleNamespace"):
        cr.grad(lambda x: (x, SimpleNamespace(history=[x])), has_aux=True)(1.0)


def test_arrays_made_like_a_traced_one_take_its_values():
    def f(x):
        y = np.zeros(2, like=x)
        y[0] = x[0] ** 2
        return np.sum(y + np.full(2, x[1], like=x) + np.asarray([x[2], 1.0], like=x))

    np.testing.assert_allclose(cr.grad(f)(X), [0.6, 2, 1])


@pytest.mark.parametrize("x", [2.0, 2j])
def test_a_traced_number_does_not_pass_for_a_sequence(x):
    def f(x):
        with pytest.raises(TypeError):
            len(x)
        assert not isinstance(x, Iterable) and not hasattr(x, "__len__") and not np.iterable(x)
        return abs(x)

    assert cr.grad(f)(x) == x / 2


def test_the_conjugate_method_of_a_real_array_is_that_array():
    def f(x):
        y = x * x
        y.conj()[0] = 0
        return np.sum(y)

    value, gradient = cr.value_and_grad(f)(X)
    assert value == f(X)
    np.testing.assert_allclose(gradient, [0, 2.4, 5.2])


def test_assigning_a_part_of_a_complex_array_names_the_fix():
    def f(x):
        z = x + 0j
        z.imag = x
        return np.sum(abs(z))

    with pytest.raises(cr.TracerError, match=r"a \+ 1j \* b"):
        cr.grad(f)(X)


def appends(x):
    penalties = []
    y = cr.checkpoint(lambda x: penalties.append(np.sum(x * x)) or x)(x)
    return np.sum(y) + penalties[0]


def updates_a_dict(x):
    state = {"h": x}
    cr.checkpoint(lambda state: state.update(h=2 * state["h"]))(state)
    return np.sum(state["h"])


def rebinds(x):
    total = x[0]

    def add(x):
        nonlocal total
        total = total + x[1]

    cr.checkpoint(add)(x)
    return total


def sets_an_attribute(x):
    layer = SimpleNamespace()
    y = cr.checkpoint(lambda x: setattr(layer, "hidden", x * x) or x)(x)
    return np.sum(y + layer.hidden)


def writes_to_an_alias(x):
    y = x.copy()
    return cr.checkpoint(lambda a, b: a.fill(0) or np.sum(b))(y, y[1:])


@pytest.mark.parametrize("f", [appends, updates_a_dict, rebinds, sets_an_attribute, writes_to_an_alias])
def test_side_effects_that_checkpoint_cannot_follow_are_refused(f):
    with pytest.raises(cr.DifferentiationError, match="Return"):
        cr.grad(f)(X)
    with pytest.raises(cr.DifferentiationError, match="Return"):
        cr.jvp(f, (X,), (X,))


def test_checkpoint_may_count_its_calls_and_write_to_separate_views():
    calls = []

    def step(new, old):
        calls.append(len(calls))
        new[...] = old * old

    def f(x):
        y = x.copy()
        cr.checkpoint(step)(y[:1], y[2:])
        return np.sum(y)

    np.testing.assert_allclose(cr.grad(f)(X), [0, 1, 6.2])


@pytest.mark.parametrize("derive", [lambda model: model.scale, lambda model: lambda x: model.w * x])
def test_a_callable_attribute_that_holds_the_fields_is_refused(derive):
    @dataclasses.dataclass
    class Model:
        w: float

        def scale(self, x):
            return self.w * x

    model = Model(3.0)
    model.activation = np.tanh
    assert cr.grad(lambda model: model.activation(model.scale(2.0)))(model).w == pytest.approx(2 / np.cosh(6) ** 2)
    model.layer = derive(model)
    with pytest.raises(cr.DifferentiationError, match="'layer' that holds floats"):
        cr.grad(lambda model: model.layer(2.0))(model)
