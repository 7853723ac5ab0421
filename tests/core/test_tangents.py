"""Zeros, thunks, structural tangents, and summing them."""

import operator
import pickle
import sys
import types
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import chainrules as cr
from chainrules import NoTangent, Tangent, Thunk, ZeroTangent, unthunk

WILD = np.array([[np.nan, 1.0], [2.0, -np.inf]])


@dataclass(frozen=True)
class Circle:
    radius: float
    centre: tuple = (0.0, 0.0)
    label: str = "c"

    def __post_init__(self):
        if self.radius < 0:
            raise ValueError("negative radius")


class Span(NamedTuple):
    low: float
    high: float


def never():
    raise AssertionError("forced")


@pytest.mark.parametrize("zero", [ZeroTangent(), NoTangent()])
def test_zero_is_neutral_in_sums_and_absorbs_products(zero):
    for total in (WILD + zero, zero + WILD, WILD - zero, -(zero - WILD), np.add(zero, WILD)):
        assert_array_equal(total, WILD)
    products = [WILD * zero, zero * WILD, WILD @ zero, zero @ WILD, np.float64(2) * zero, np.dot(WILD, zero)]
    products += [zero.T, zero[1:], zero.conj(), np.conj(zero), np.sum(zero, axis=0), zero.reshape(2), zero / 3]
    assert all(product == zero for product in products)
    assert not zero


def test_zero_in_an_in_place_operation_leaves_an_array():
    a = np.ones(2)
    a += ZeroTangent()
    assert_array_equal(a, [1, 1])
    a *= ZeroTangent()
    assert_array_equal(a, [0, 0])


def test_the_two_zeros_combine():
    for a, b in [(NoTangent(), ZeroTangent()), (ZeroTangent(), NoTangent())]:
        assert (a + b, a * b) == (NoTangent(), ZeroTangent())


@pytest.mark.parametrize("use", [list, np.asarray, np.exp, lambda z: np.ones(2) / z, lambda z: np.stack([z, z])])
def test_a_zero_refuses_what_needs_a_shape(use):
    with pytest.raises(TypeError, match="materialize"):
        use(ZeroTangent())


def test_thunk_is_forced_once_by_arithmetic_and_numpy():
    runs = []
    t = Thunk(lambda: runs.append(1) or Thunk(lambda: np.array([1.0, 4.0])))
    assert (t + ZeroTangent() is t, ZeroTangent() + t is t, t * ZeroTangent(), runs) == (True, True, ZeroTangent(), [])
    assert_array_equal([2 * t, t + t, np.sqrt(t) * [2, 4], np.stack([t, t]).sum(0)], [[2, 8]] * 4)
    assert (t.shape, t[1], runs) == ((2,), 4, [1])


def test_not_implemented_passes_through_until_needed():
    missing = cr.not_implemented("too hard")
    assert all(t is missing for t in (missing + WILD, WILD * missing, -missing, missing + Thunk(never), 2 - missing))
    assert ZeroTangent() * missing == missing * NoTangent() == ZeroTangent()
    for use in (float, np.asarray, np.exp, lambda t: Circle(1.0) + Tangent(Circle, radius=t)):
        with pytest.raises(cr.NoRuleError, match="too hard"):
            use(missing)


def test_tangents_read_like_their_primal():
    low, high = Tangent(Span, high=2.0)
    assert (low, high, Tangent(Span, 1.0)[0], Tangent(Span, 1.0, 3.0)[-1]) == (ZeroTangent(), 2, 1, 3)
    keyed = Tangent(dict, {"k": 1.0})
    assert (keyed["k"], keyed["other"], list(keyed.items())) == (1, ZeroTangent(), [("k", 1)])
    assert repr(cr.canonicalize(Tangent(Span, high=2.0))) == "Tangent(Span, low=ZeroTangent(), high=2.0)"
    with pytest.raises(AttributeError, match="diameter"):
        _ = Tangent(Circle).diameter


def test_adding_to_a_primal_skips_its_validation():
    moved = Circle(1.0) + Tangent(Circle, radius=-3.0, centre=(1.0, ZeroTangent()))
    assert (moved.radius, moved.centre, moved.label) == (-2, (1, 0), "c")
    assert [1.0, 2.0] - Tangent(list, 1.0, 1.0) == [0, 1]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Tangent(Circle, area=1.0), "area"),
        (lambda: Tangent(Span, 1.0, 2.0, 3.0), "too many"),
        (lambda: Tangent(float, 1.0), "register_struct"),
        (lambda: Tangent(Span, low=1.0) + Tangent(Circle, radius=1.0), "Circle"),
        (lambda: Tangent(tuple, 1.0) + Tangent(tuple, 1.0, 2.0), "length"),
        (lambda: {"a": 1.0} + Tangent(dict, {"b": 1.0}), "'b'"),
    ],
)
def test_structural_mistakes(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


small = st.integers(-9, 9).map(float)
circles = st.builds(lambda r, x, y: Tangent(Circle, radius=r, centre=[x, y]), small, small, small)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(circles, circles, small)
def test_tangents_form_a_vector_space(s, t, k):
    assert s + t == t + s
    assert k * (s + t) == k * s + t * k
    assert (Circle(1.0) + s) + t - s == Circle(1.0) + t


def test_zero_tangent_is_dense():
    t = cr.zero_tangent({"w": np.ones(2, np.float32), "n": 3, "c": Circle(1.0)})
    assert_array_equal(t["w"], np.zeros(2, np.float32), strict=True)
    assert (t["n"], t["c"].radius, t["c"].label) == (NoTangent(), 0, NoTangent())


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: Thunk(lambda: t), lambda t: Tangent(tuple, t, t)])
def test_accumulate_never_touches_or_returns_the_addend(wrap):
    t = np.ones(2)
    total = ZeroTangent()
    for _ in range(3):
        total = cr.accumulate(total, wrap(t))
    for part in total if isinstance(total, Tangent) else [total]:
        assert_array_equal(part, [3, 3])
    assert_array_equal(t, [1, 1])
    assert_array_equal(cr.accumulate(t, t), [2, 2])
    assert_array_equal(t, [1, 1])


def test_accumulate_reuses_its_buffer_when_it_can():
    buffer = np.ones(2)
    adding = cr.InplaceableThunk(lambda b: operator.iadd(b, 2), Thunk(never))
    assert cr.accumulate(cr.accumulate(buffer, np.ones(2)), adding) is buffer
    assert_array_equal(buffer, [4, 4])
    assert cr.accumulate(np.ones(2, np.float32), np.ones(2)).dtype == np.float64


def test_tangents_pickle():
    t = Tangent(Circle, radius=Thunk(lambda: 2.0), centre=Tangent(tuple, ZeroTangent(), 1.0), label=NoTangent())
    back = pickle.loads(pickle.dumps(t))
    assert back == t
    assert unthunk(back.radius) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda zero, out: np.dot(WILD, zero, out),
        lambda zero, out: np.einsum("ij,j", WILD, zero, out=out),
        lambda zero, out: np.negative(zero, out=out),
        lambda zero, out: np.sum(zero, 0, out=out),
        lambda zero, out: zero.sum(0, out=out),
    ],
)
def test_a_zero_is_written_to_out(call):
    out = np.ones(2)
    assert call(ZeroTangent(), out) is out
    assert not out.any()
    with pytest.raises(cr.NoRuleError, match="too hard"):
        call(cr.not_implemented("too hard"), out)


def test_a_sum_that_does_not_start_at_zero_is_no_zero():
    with pytest.raises(cr.DifferentiationError, match="no shape"):
        np.sum(ZeroTangent(), initial=1.0)


def test_a_long_tangent_prints_a_field_a_line():
    assert repr(Tangent(Circle, radius=np.eye(2), centre=Tangent(dict, k=1.0))).splitlines() == [
        "Tangent(",
        "    Circle,",
        "    radius=array([[1., 0.],",
        "                  [0., 1.]]),",
        "    centre=Tangent(dict, {'k': 1.0})",
        ")",
    ]
    assert "label" in dir(Tangent(Circle))


def test_part_at_reads_a_gradient_made_of_plain_containers():
    assert cr.part_at(cr.grad(lambda p: 3 * p["a"][1])({"a": [1.0, 2.0]}), ("a", 1)) == 3


def test_structs_with_a_compiled_base():
    class Bag(types.SimpleNamespace):
        area = property(lambda self: self.side**2)

    @dataclass
    class Both(dict):
        side: float

    with pytest.raises(TypeError, match="read-only property"):
        cr.register_struct(Bag, ["area"])
    cr.register_struct(Bag, ["side"])
    assert cr.grad(lambda bag: bag.area)(Bag(side=3.0)).side == 6
    assert cr.grad(lambda pair: 2 * pair[0])((1.0, sys.version_info))[0] == 2
    with pytest.raises(cr.DifferentiationError, match="compiled class"):
        cr.grad(lambda both: both.side)(Both(1.0))
