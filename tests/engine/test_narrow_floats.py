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
