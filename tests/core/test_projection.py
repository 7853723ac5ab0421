"""Projection, and the structs that it walks."""

import functools
from collections import OrderedDict, defaultdict
from dataclasses import dataclass

import attrs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import chainrules as cr
from chainrules import NoTangent, ProjectTo, Tangent, Thunk, ZeroTangent, unthunk


def test_numbers_and_arrays():
    assert_array_equal(ProjectTo(np.ones(2, np.float32))([1 + 2j, 3]), np.array([1, 3], np.float32), strict=True)
    assert ProjectTo(np.ones(1, complex))(np.ones(1)).dtype == complex
    assert (ProjectTo(3)(0.5 + 1j), ProjectTo(True)(1.0), ProjectTo(None)(1.0)) == (0.5, NoTangent(), NoTangent())
    with pytest.raises(ValueError, match=r"\(\).*\(2,\)"):
        ProjectTo(np.ones(2))(1.0)


def test_fields_are_projected_lazily_and_errors_name_them():
    project = ProjectTo({"a": [1.0, np.ones(2)], "name": "n"})
    t = project({"a": [1j + 2, Thunk(lambda: np.ones(3))], "name": 1.0})
    assert (t["a"][0], t["name"]) == (2, NoTangent())
    with pytest.raises(ValueError, match=r"\.a\[1\]"):
        unthunk(t["a"][1])


def test_a_registered_projection_shapes_cotangents_and_gradients():
    @dataclass
    class Upper:
        matrix: np.ndarray

    @ProjectTo.register(Upper)
    def _(x, dx):
        return Tangent(Upper, matrix=np.triu(dx.matrix if isinstance(dx, Tangent) else dx))

    u = Upper(np.eye(2))
    assert_array_equal(ProjectTo(u)(np.ones((2, 2))).matrix, [[1, 1], [0, 1]])
    assert ProjectTo(u)(ZeroTangent()) == ZeroTangent()
    assert_array_equal(cr.grad(lambda p: np.sum(p[0].matrix))([u])[0].matrix, [[1, 1], [0, 1]])


@pytest.mark.parametrize("shape", [(), (1,), (30,), (20, 1), (1, 30), (4, 1, 1), (4, 1, 30), (20, 30)])
def test_unbroadcast_is_the_adjoint_of_broadcasting(shape):
    rng = np.random.default_rng(0)
    x, dy = rng.normal(size=shape), rng.normal(size=(4, 20, 30))
    dx = cr.unbroadcast(dy, x)
    assert np.shape(dx) == shape
    assert np.sum(dx * x) == pytest.approx(np.sum(dy * x))


def test_unbroadcast_refuses_a_shape_that_was_not_broadcast():
    with pytest.raises(ValueError, match="broadcast"):
        cr.unbroadcast(np.ones((2, 3)), np.ones(2))


@attrs.frozen
class Slotted:
    a: float = attrs.field(validator=attrs.validators.instance_of(float))


@dataclass
class Cached:
    a: float

    @functools.cached_property
    def square(self):
        return self.a**2


class Registered:
    def __init__(self, a):
        self.a, self.fixed = a, 10.0

    def times(self, x):
        return self.a * x


cr.register_struct(Registered, ["a"])


class Attributes(dict):
    def __init__(self, **values):
        super().__init__(**values)
        self.__dict__ = self


class Row(list):
    pass


def closure(a):
    def power(n):
        return a * power(n - 1) if n else 1.0

    return power


@pytest.mark.parametrize(
    ("x", "square", "read"),
    [
        (Slotted(3.0), lambda s: s.a**2, lambda t: t.a),
        (Registered(3.0), lambda s: s.a**2 + s.fixed, lambda t: t.a),
        (Registered(3.0).times, lambda m: m(m(1.0)), lambda t: t.__self__.a),
        (functools.partial(np.multiply, 3.0), lambda p: p(p(1.0)), lambda t: t.args[0]),
        (closure(3.0), lambda f: f(2), lambda t: t.a),
        ((lambda a: lambda x, a=a: a * x)(3.0), lambda f: f(f(1.0)), lambda t: t.a),
        (Attributes(a=3.0), lambda d: d.a * d["a"], lambda t: t.a),
        (OrderedDict(a=3.0), lambda d: d["a"] ** 2, lambda t: t["a"]),
        (defaultdict(float, a=3.0), lambda d: d["a"] ** 2 + d["absent"], lambda t: t["a"]),
        (Row([3.0]), lambda r: r[0] ** 2, lambda t: t[0]),
    ],
)
def test_each_kind_of_struct(x, square, read):
    gradient = cr.grad(square)(x)
    assert read(gradient) == 6
    assert type(gradient) is (type(x) if isinstance(x, (dict, list)) else Tangent)
    assert cr.jvp(square, (x,), (gradient,))[1] == 36


def test_a_cached_property_is_computed_afresh():
    x = Cached(3.0)
    assert x.square == 9
    assert cr.grad(lambda c: c.square)(x).a == 6


def test_floats_that_no_field_reaches_are_refused():
    @dataclass
    class Derived:
        a: float

        def __post_init__(self):
            self.double = 2 * self.a

    class Box:
        def __init__(self):
            self.w = np.ones(2)

    with pytest.raises(TypeError, match=r"(?s)'double'.*register_struct"):
        cr.grad(lambda d: d.double)(Derived(1.0))
    with pytest.raises(TypeError, match=r"(?s)\.box is a Box.*register_struct"):
        cr.grad(lambda p: p["box"].w.sum())({"box": Box()})


def test_cycles_and_depth_are_refused():
    cycle, deep = [1.0], 1.0
    cycle.append({"back": cycle})
    for _ in range(100_000):
        deep = [deep]
    with pytest.raises(TypeError, match="cyclic"):
        cr.grad(lambda x: x[0])(cycle)
    with pytest.raises(TypeError, match="100 deep"):
        cr.grad(lambda x: 1.0)(deep)
    assert cr.primitive(len)(cycle) == 2
