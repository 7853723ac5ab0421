"""The sums that the engine makes are as accurate as NumPy's value."""

import numpy as np
import pytest

import chainrules as cr


@pytest.mark.parametrize(("dtype", "rows"), [("f2", 5000), ("f4", 500_000), ("c8", 500_000)])
@pytest.mark.parametrize("shape", [(), (2,), (1, 2)])
def test_unbroadcasting(dtype, rows, shape):
    data, offset = np.ones((rows, 2), dtype), np.ones(shape, dtype)
    for f in (lambda x: np.mean(data + x).real, lambda x: np.mean(data * x).real):
        got = cr.grad(f)(offset)
        assert got.dtype == dtype
        np.testing.assert_allclose(got, 1 / offset.size, rtol=4 * np.finfo(dtype).eps)


def test_a_value_that_is_used_many_times():
    assert cr.grad(lambda x: np.sum(np.stack([-x for _ in range(3000)])))(np.float16(1)) == -3000


@pytest.mark.parametrize("index", [0, slice(1), [0]])
def test_an_entry_that_is_read_many_times(index):
    tenth = np.float16(0.1)
    gradient = cr.grad(lambda v: np.sum(np.stack([v[index] * tenth for _ in range(3000)])))(np.ones(2, np.float16))
    np.testing.assert_allclose(gradient, [300, 0], rtol=1e-3)


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda data, s: np.mean(data + s), 1),
        (lambda data, s: np.mean((data * s) ** 2), 1),
        (lambda data, s: np.mean((data + s).reshape(-1, 2).T[::-1], dtype=np.float32), 1),
        (lambda data, s: np.mean(np.concatenate([data * s, data]).astype(float)), 0.5),
        (lambda data, s: np.mean(np.where(data > 0, data[:, None] @ s[None], 0)), 1),
    ],
)
def test_a_cotangent_that_would_be_subnormal(f, slope):
    data = np.ones(1_000_000, np.float16)
    got = cr.grad(lambda s: f(data, s))(np.array(0.5, np.float16))
    assert got.dtype == np.float16 and got == slope


@pytest.mark.parametrize("x", [np.float16(1), np.ones(3, np.float16)])
def test_an_authors_pullback_gets_its_values_dtype(x):
    seen, f = [], cr.primitive(lambda x: x * 2)

    @cr.rrule.register(f)
    def f_rrule(f, x):
        return f(x), lambda dy: (cr.NoTangent(), seen.append(dy.dtype) or dy * 2)

    assert np.all(cr.grad(lambda x: np.sum(f(x) * 3))(x) == 6)
    assert cr.grad(lambda s: np.sum(f(x * s)))(np.float16(1)) == 2 * x.size
    assert seen == [np.float16] * 2


ROWS = np.arange(100_000) % 2


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x, rows: np.mean(x[rows] ** 2),
        lambda x, rows: np.mean(np.take(x, ROWS) ** 2),
        lambda x, rows: np.mean(x[None][0 * ROWS, ROWS] ** 2),
        lambda x, rows: np.mean(x[ROWS] ** 2) / 2 + np.mean(x[rows] ** 2) / 2,
    ],
)
def test_a_gather_under_other_transforms(f, dtype):
    x, rtol = np.array([0.3, 0.7], dtype), 4 * np.finfo(dtype).eps
    compiled = cr.compile(cr.grad(f))
    for _ in range(2):
        np.testing.assert_allclose(compiled(x, ROWS), x, rtol)
    np.testing.assert_allclose(cr.jvp(lambda x: cr.grad(f)(x, ROWS), (x,), (x,)), [x, x], rtol)
    np.testing.assert_allclose(cr.vmap(cr.grad(f), (0, None))(np.stack([x, x]), ROWS), [x, x], rtol)


@pytest.mark.parametrize("product", [lambda a, x: a @ x, lambda a, x: x @ a.T, lambda a, x: a @ x[:, None]])
def test_a_tall_sparse_product(product):
    from chainrules.scipy import sparse

    a = sparse.csr_array(np.full((100_000, 2), 0.3, "f4"))
    got = cr.grad(lambda x: np.mean(product(a, x)))(np.float32([0.5, 0.75]))
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, 0.3, rtol=4 * np.finfo("f4").eps)
