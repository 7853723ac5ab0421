"""Shapes, joining and padding: random calls against NumPy, memory layouts, and bad input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from tests.rules.linear_maps import assert_is_numpys_linear_map, random_array


@pytest.mark.parametrize("seed", range(30))
def test_random_rearrangements(seed):
    rng = np.random.default_rng(seed)
    x = random_array(rng, least_ndim=1, least_length=0)
    axis, k = int(rng.integers(-x.ndim, x.ndim)), int(rng.integers(3))
    n, some_axis = x.shape[axis], axis if seed % 3 else None
    axes, counts, reps = rng.permutation(x.ndim), rng.integers(3, size=n), tuple(rng.integers(3, size=k))
    cuts = rng.integers(-n, n + 1, 2)
    for f in (
        lambda x: np.transpose(x, axes),
        lambda x: np.rollaxis(x, axis, min(k, x.ndim)),
        lambda x: np.reshape(x, x.shape[::-1], order="F"),
        lambda x: np.broadcast_to(x, (k, *x.shape)),
        lambda x: np.roll(x, seed - 9, some_axis),
        lambda x: np.tile(x, reps),
        lambda x: np.repeat(x, seed % 11, some_axis),
        lambda x: np.repeat(x, counts, axis),
        lambda x: np.resize(x, (k, 5)),
        lambda x: np.delete(x, np.s_[k::2], some_axis),
        lambda x: np.insert(x, cuts, np.sum(x), axis),
        lambda x: np.stack([x, 2 * x], axis),
        lambda x: np.concatenate([x, 2 * x], some_axis),
        lambda x: np.concatenate(np.split(x, cuts, axis)[::-1], axis),
        lambda x: np.array_split(x, k + 1, axis)[k // 2],
        lambda x: np.block([[x, x], [2 * x, x]]),
        lambda x: np.hstack([x, x]),
        lambda x: np.dstack([x, x]),
        lambda x: np.column_stack([x, x]),
    ):
        assert_is_numpys_linear_map(f, x, rng)


@pytest.mark.parametrize("seed", range(12))
def test_random_pads(seed):
    rng = np.random.default_rng(seed)
    x = random_array(rng)
    widths = rng.integers(9, size=(x.ndim, 2)) if x.ndim else 1
    for mode, options in (
        *((mode, {}) for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", "mean")),
        *((mode, {"reflect_type": "odd"}) for mode in ("reflect", "symmetric")),
        ("mean", {"stat_length": (1, 3)}),
    ):
        assert_is_numpys_linear_map(lambda x: np.pad(x, widths, mode, **options), x, rng)  # noqa: B023


@pytest.mark.parametrize(
    ("mode", "keyword", "slopes"), [("constant", "constant_values", [1, 2]), ("linear_ramp", "end_values", [1, 1.5])]
)
def test_the_values_of_a_margin_have_derivatives(mode, keyword, slopes):
    def total(x, ends):
        return np.sum(np.pad(x, (1, 2), mode, **{keyword: (ends[0], ends[1])}))

    assert_allclose(cr.grad(total, (0, 1))(np.ones(3), np.ones(2))[1], slopes)


def test_a_padding_function_may_write_traced_values():
    def twice_the_edge(vector, widths, axis, options):
        vector[: widths[0]] = options["factor"] * vector[widths[0]]

    x = np.arange(6.0).reshape(2, 3)
    assert_is_numpys_linear_map(lambda x: np.pad(x, (2, 1), twice_the_edge, factor=2), x, np.random.default_rng(0))


LAYOUTS = {
    "C": lambda x: x,
    "F": lambda x: x.T,
    "permuted": lambda x: np.transpose(x, (1, 2, 0)),
    "strided": lambda x: x.T[::-1, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("f", [lambda x: x.ravel("K"), lambda x: x.flatten("A"), lambda x: x.reshape(2, -1, order="A")])
def test_an_order_follows_the_layout_of_the_value_not_of_its_tangent(f, layout):
    def moved(x):
        return f(LAYOUTS[layout](x))

    x = np.arange(24.0).reshape(2, 3, 4)
    y, dy = cr.jvp(moved, (x,), (np.asfortranarray(x),))
    assert_array_equal(y, moved(x))
    assert_array_equal(dy, y)
    assert_array_equal(cr.vjp(moved, x)[1](np.asfortranarray(y))[0], np.where(np.isin(x, y), x, 0))


def test_the_memory_order_of_a_broadcast_array_is_refused():
    with pytest.raises(cr.NoRuleError, match="order='K'"):
        cr.grad(lambda x: np.broadcast_to(x, (2, 3)).ravel("K")[1])(np.ones(3))


@pytest.mark.parametrize("dtype", [int, "uint8", bool, np.dtype(np.int32)])
def test_a_conversion_to_integers_is_piecewise_constant(dtype):
    def f(x):
        return np.sum(x * x.astype(dtype))

    x = np.array([1.5, 2.5])
    assert_array_equal(cr.grad(f)(x), x.astype(dtype))
    assert cr.jvp(f, (x,), (np.full(2, 3.0),))[1] == 3 * x.astype(dtype).sum()


def test_a_python_float_converts_like_a_numpy_scalar():
    assert cr.value_and_grad(lambda t: t.astype(np.float32) * t.astype(int))(2.5) == (5, 2)


def test_a_conversion_to_objects_is_refused():
    with pytest.raises(cr.NoRuleError, match="dtype object"):
        cr.grad(lambda x: np.sum(x.astype(object)))(np.ones(2))


def test_full_like_can_be_written_to():
    def f(x):
        y = np.full_like(x, 2.0)
        y[0] = x[1]
        return np.sum(y * x)

    assert_array_equal(cr.grad(f)(np.array([3.0, 5.0])), [5, 5])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.split(x, 3),
        lambda x: np.array_split(x, 0),
        lambda x: np.dsplit(x, 1),
        lambda x: np.hstack([x, x[0]]),
        lambda x: np.block([[x], x]),
        lambda x: np.block([(x, x)]),
        lambda x: np.block([[x], []]),
        lambda x: np.reshape(x, 4, order="K"),
        lambda x: np.meshgrid(x, indexing="yx"),
        lambda x: np.pad(x, -1),
        lambda x: np.pad(x, 1.5),
        lambda x: np.pad(x, 1, "mirror"),
        lambda x: np.pad(x, 1, "edge", constant_values=1),
        lambda x: np.pad(x[:0], 1, "wrap"),
        lambda x: np.apply_along_axis(np.sum, 1, x[:0]),
    ],
)
def test_what_numpy_refuses_is_refused(f):
    with pytest.raises((TypeError, ValueError)) as refusal:
        f(np.ones((2, 2)))
    with pytest.raises(refusal.type):
        cr.vjp(f, np.ones((2, 2)))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "longer", [lambda x: np.pad(x, 1), lambda x: np.pad(x, 1, "reflect"), lambda x: np.insert(x, 1, 7.0, 0)]
)
def test_a_longer_copy_keeps_the_memory_order(longer, order):
    x = np.arange(6.0).reshape(2, 3).copy(order)
    assert cr.vjp(lambda x: longer(x).ravel("K"), x)[0].tolist() == longer(x).ravel("K").tolist()
