"""Lazy derivatives against eager ones."""

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.values.trees import leaves

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def refusing():
    return dask.config.set(scheduler=lambda *args, **options: pytest.fail("something was computed"))


def uneven(x):
    """`x` as a Dask array, with a short chunk and a long one along each axis that has room."""
    return da.from_array(np.asarray(x), chunks=tuple((n // 3, n - n // 3) if n > 2 else (n,) for n in np.shape(x)))


def computed(x):
    return dask.compute(x, scheduler="synchronous", optimize_graph=False)[0]


def assert_close(found, expected, tolerance=1e-10):
    found, expected = leaves(found), leaves(expected)
    assert [path for path, _ in found] == [path for path, _ in expected]
    for (_, a), (_, b) in zip(found, expected):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def derivatives(loss, xs, vs, order):
    found = [cr.value_and_grad(loss)(xs), cr.jvp(loss, (xs,), (vs,))[1]]
    return found if order == 1 else [*found, cr.hvp(loss, xs, vs)]


def compare(f, xs, lazy_xs, order=2, tolerance=1e-10):
    """The derivatives of a loss of `f(*xs)` compute nothing, have their arguments' chunks, and are right."""

    def loss(xs):
        return np.sum(np.real(np.sin(f(*xs))))

    vs = [0.5 * np.cos(x) for x in xs]
    with refusing():
        lazy = derivatives(loss, list(lazy_xs), vs, order)
    for dxs in (lazy[0][1], *lazy[2:]):
        for x, dx in zip(lazy_xs, dxs):
            if isinstance(x, da.Array):
                assert (dx.chunks, dx.dtype) == (x.chunks, x.dtype)
    assert_close(computed(lazy), derivatives(loss, list(xs), vs, order), tolerance)
