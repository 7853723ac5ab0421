"""Indexing, selection and containers: random indices against the Jacobian that NumPy itself gives."""

import operator
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from chainrules import InplaceableThunk, NoTangent, Tangent, ZeroTangent, frule, rrule, unthunk
from tests.rules.linear_maps import assert_is_numpys_linear_map, random_array


def random_index(rng, shape):
    count = rng.integers(3)
    parts = []
    for n in shape[: rng.integers(len(shape) + 1)]:
        choices = [
            int(rng.integers(-n, n)),
            slice(int(rng.integers(-n, n)), None, int(rng.choice([-2, -1, 1, 2]))),
            rng.integers(-n, n, count),
            rng.integers(-n, n, (2, 1)).tolist(),
            np.arange(n) == rng.integers(n),
        ]
        parts.append(choices[rng.integers(len(choices))])
    for extra in (None, ...):
        if rng.random() < 0.3:
            parts.insert(len(parts) if extra is ... else rng.integers(len(parts) + 1), extra)
    return parts[0] if len(parts) == 1 else tuple(parts)


@pytest.mark.parametrize("seed", range(100))
def test_random_indices(seed):
    rng = np.random.default_rng(seed)
    x = random_array(rng)
    index = random_index(rng, x.shape)
    assert_is_numpys_linear_map(lambda x: x[index], x, rng)

    y, pullback = rrule(operator.getitem, x, index)
    dx = pullback(np.ones_like(y))[1]
    assert isinstance(dx, InplaceableThunk)
    for order in "CF":
        buffer = np.ones(x.shape, x.dtype, order)
        assert dx.add_to(buffer) is buffer
        assert_array_equal(buffer, 1 + unthunk(dx))


@pytest.mark.parametrize("seed", range(25))
def test_random_selections(seed):
    rng = np.random.default_rng(seed)
    x = random_array(rng, least_ndim=2)
    axis, other = (int(i) - x.ndim * int(rng.integers(2)) for i in rng.permutation(x.ndim)[:2])
    k, indices = int(rng.integers(-4, 5)), rng.integers(-9, 9, (2, 2))
    mode = ["wrap", "clip"][seed % 2]
    along = rng.integers(x.shape[axis], size=[1 + seed % 2 if i == axis % x.ndim else 1 for i in range(x.ndim)])
    for f in (
        lambda x: np.take(x, indices, axis if seed % 3 else None, mode=mode),
        lambda x: np.take_along_axis(x, along, axis),
        lambda x: np.diagonal(x, k, axis, other),
        lambda x: np.tril(x, k),
        lambda x: np.choose(k, x, mode=mode),
    ):
        assert_is_numpys_linear_map(f, x, rng)


def test_a_repeated_index_adds_up():
    gradient = cr.grad(lambda x: np.sum(np.array([1.0, 2.0, 3.0]) * x[[2, 0, -1]]))(np.zeros(3))
    assert_array_equal(gradient, [2, 0, 4])


def test_rows_named_by_small_integers_do_not_overflow():
    gradient = cr.grad(lambda x: np.sum(x[np.array([100, 100], np.int8)]))(np.zeros((101, 3)))
    assert_array_equal(gradient[100], [2, 2, 2])
    assert gradient.sum() == 6


def test_a_python_float_indexes_like_a_numpy_scalar():
    assert cr.grad(lambda t: t[None][0] * t[()])(3.0) == 6
    assert cr.jvp(lambda t: t[..., None], (np.array(3.0),), (2.0,))[1] == [2]


def test_an_entry_that_is_not_read_passes_no_nan_on():
    with np.errstate(all="ignore"):
        assert_array_equal(cr.grad(lambda x: np.sum(np.tril(np.sqrt(x))))(np.array([[1.0, -1], [1, 1]]))[0], [0.5, 0])


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize(
    "index", [-1, (1, 2), np.s_[None, ::-2], np.s_[1:1], [3, 0], [3, -1, 0], np.s_[:, [True, False, True]]], ids=str
)
def test_a_lazy_array_has_a_lazy_cotangent(index, lazy):
    da = pytest.importorskip("dask.array")
    x = np.arange(12.0).reshape(4, 3) * (1 + 2j)
    y, pullback = rrule(operator.getitem, da.from_array(x, chunks=2), index)
    dx = unthunk(pullback(y if lazy else x[index])[1])
    assert isinstance(dx, da.Array)
    assert_allclose(dx.compute(scheduler="synchronous"), unthunk(rrule(operator.getitem, x, index)[1](x[index])[1]))


def test_a_lazy_mask():
    da = pytest.importorskip("dask.array")
    x = np.arange(12.0).reshape(4, 3)
    lazy = da.from_array(x, chunks=2)
    y, pullback = rrule(operator.getitem, lazy, lazy % 5 > 1)
    assert_array_equal(unthunk(pullback(y)[1]).compute(scheduler="synchronous"), np.where(x % 5 > 1, x, 0))


def test_choose_refuses_a_negative_choice():
    with pytest.raises(ValueError, match="2 choices"):
        cr.grad(lambda x: np.sum(np.choose([0, -1], [x, 2 * x])))(np.ones(2))


def test_a_slice_of_a_list_has_a_tangent_for_each_item():
    y, pullback = rrule(operator.getitem, [1.0, 2.0, 3.0], slice(None, None, -2))
    assert y == [3.0, 1.0]
    assert pullback([10.0, 20.0]) == (NoTangent(), Tangent(list, 20.0, ZeroTangent(), 10.0), NoTangent())


def test_a_missing_key_with_a_default_is_a_constant():
    assert rrule(operator.getitem, Counter(a=1.0), "b")[1](1.0)[1] == Tangent(Counter, {})


def test_a_container_with_its_own_indexing_is_refused():
    class Doubling(list):
        def __getitem__(self, i):
            return 2 * super().__getitem__(i)

    with pytest.raises(cr.NoRuleError, match="Doubling has its own __getitem__"):
        rrule(operator.getitem, Doubling([1.0]), 0)


def test_a_property_is_differentiated_through_the_fields():
    @dataclass
    class Box:
        width: float
        height: float
        area = property(lambda self: self.width * self.height)

        def __add__(self, other):
            return Box(self.width + other.width, self.height + other.height)

    assert rrule(getattr, Box(2.0, 3.0), "area")[1](1.0)[1] == Tangent(Box, 3.0, 2.0)
    assert frule((NoTangent(), Tangent(Box, width=1.0), NoTangent()), getattr, Box(2.0, 3.0), "area") == (6, 3)
