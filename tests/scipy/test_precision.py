"""The sums in a float32 derivative are as accurate as SciPy's value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules.scipy import ndimage, signal, special

IMAGE, COLUMNS = np.full((300, 300), 0.7, "f4"), np.full((100_000, 2), 0.7, "f4")
KERNEL, ONES = np.full((2, 2), 0.25, "f4"), np.ones(2, "f4")
RTOL = 8 * np.finfo("f4").eps


@pytest.mark.parametrize(
    "f",
    [
        lambda k: signal.convolve2d(IMAGE, k, "valid"),
        lambda k: signal.convolve2d(k, IMAGE, "valid"),
        lambda k: signal.correlate(IMAGE, k, "same", "direct"),
        lambda k: ndimage.convolve(IMAGE, k),
        lambda k: signal.lfilter(k[0], ONES[:1], COLUMNS.ravel()),
    ],
)
def test_the_gradient_of_a_kernel(f):
    found, expected = (cr.grad(lambda k: np.mean(f(k)))(k) for k in (KERNEL, KERNEL.astype(float)))
    assert found.dtype == np.float32
    assert_allclose(found, expected, RTOL)


@pytest.mark.parametrize(("x", "axis"), [(COLUMNS, 0), (COLUMNS.T, -1), (COLUMNS[:, None], (0, 1))])
def test_softmax_along_a_strided_axis(x, axis):
    assert_allclose(cr.jvp(lambda w: special.logsumexp(x * w, axis), (ONES[0],), (ONES[0],))[1], 0.7, RTOL)
    assert_allclose(cr.grad(lambda w: np.mean(special.log_softmax(x * w, axis)))(ONES[0]), 0, atol=RTOL)
