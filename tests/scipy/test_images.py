"""`ndimage` in every boundary mode, against SciPy's own filters and transforms."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import chainrules as cr
from chainrules.scipy import ndimage, signal
from chainrules.scipy.ndimage import _resampling

MODES = ["reflect", "grid-mirror", "constant", "grid-constant", "nearest", "mirror", "grid-wrap", "wrap"]
IMAGE = np.random.default_rng(0).random((5, 6))


def assert_transposed(ours, theirs, x, rng):
    """The pullback is the transpose of SciPy's function, which is linear."""
    y, pullback = cr.vjp(ours, x)
    dy, dx = rng.normal(size=y.shape), rng.normal(size=x.shape)
    np.testing.assert_allclose(y, theirs(x), atol=1e-13)
    np.testing.assert_allclose(np.sum(pullback(dy)[0] * dx), np.sum(dy * theirs(dx)), atol=1e-11)


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 50)])
@pytest.mark.parametrize("mode", MODES)
def test_pullbacks_are_the_transposes_of_scipys_functions(mode, shape):
    rng = np.random.default_rng([MODES.index(mode), *shape])
    rank, sizes = len(shape), rng.integers(1, 9, len(shape))
    origin = [int(rng.integers(-(n // 2), (n + 1) // 2)) for n in sizes]
    points = np.round(rng.uniform(-4, 6, (rank, 12)) * np.array(shape)[:, None]) / 2  # far outside, and on ties
    calls = [
        *((name, (rng.normal(size=sizes),), {"origin": origin}) for name in ("convolve", "correlate")),
        ("uniform_filter", (sizes,), {"origin": origin}),
        ("gaussian_filter", (1.3, rng.integers(0, 4, rank)), {}),
        *(("map_coordinates", (points,), {"order": order}) for order in range(6)),
        ("shift", (rng.normal(size=rank),), {"order": 3, "prefilter": False}),
        ("affine_transform", (rng.normal(size=(rank, rank)), 0.4), {"order": 2}),
    ]
    for name, args, options in calls:
        ours, theirs = (
            lambda x, m=module, name=name, args=args, options=options: getattr(m, name)(x, *args, mode=mode, **options)
            for module in (ndimage, scipy.ndimage)
        )
        assert_transposed(ours, theirs, rng.normal(size=shape), rng)


@pytest.mark.parametrize("mode", ["interp", "mirror", "constant", "nearest", "wrap"])
def test_savgol_filter(mode):
    rng = np.random.default_rng(0)
    for options in [(5, 2, 0), (6, 3, 1), (3, 1, 2), (1, 0, 0)]:
        ours, theirs = (
            lambda x, f=module.savgol_filter, options=options: f(x, *options, 0.5, 0, mode)
            for module in (signal, scipy.signal)
        )
        assert_transposed(ours, theirs, rng.normal(size=(7, 2)), rng)


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("mode", ["reflect", "grid-constant", "nearest", "mirror", "grid-wrap"])
def test_a_shift_of_zero_has_the_slope_of_central_differences(mode, order):
    ahead, behind = (scipy.ndimage.shift(IMAGE, (step, 0), order=order, mode=mode) for step in (1e-6, -1e-6))
    slope = cr.jvp(lambda s: ndimage.shift(IMAGE, (s, 0), order=order, mode=mode), (0.0,), (1.0,))[1]
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, atol=1e-6)


def test_a_tiny_tangent_of_a_kernel_is_not_dropped():
    kernel = IMAGE[:3, :3]
    for f, w in ((ndimage.convolve, kernel), (ndimage.convolve1d, kernel[0])):
        slope = cr.jvp(lambda w, f=f: f(IMAGE, w), (w,), (1e-30 * w,))[1]
        np.testing.assert_allclose(slope, 1e-30 * f(IMAGE, w))


def test_many_points_are_read_in_blocks(monkeypatch):
    def f(points, image):
        return np.sum(np.sin(ndimage.map_coordinates(image, points, mode="mirror")))

    points = np.random.default_rng(0).uniform(0, 4, (2, 30))
    whole = cr.grad(f, (0, 1))(points, IMAGE)
    monkeypatch.setattr(_resampling, "_BLOCK", 1)
    for found, expected in zip(cr.grad(f, (0, 1))(points, IMAGE), whole):
        np.testing.assert_allclose(found, expected)


def test_pixels_outside_a_nan_border_keep_their_gradient():
    def total(step, cval):
        return np.sum(ndimage.shift(IMAGE, step, cval=cval)[1:, 1:])

    assert cr.grad(total)(0.3, np.nan) == cr.grad(total)(0.3, 0.0) != 0


@pytest.mark.parametrize(
    "f", [lambda s: ndimage.gaussian_filter(np.eye(3, dtype=int), s), lambda s: ndimage.shift(IMAGE, s, IMAGE.copy())]
)
def test_an_output_that_would_lose_the_derivative_is_named(f):
    with pytest.raises(cr.NoRuleError, match="`output`"):
        cr.vjp(f, 0.7)


def test_adapt_follows_scipys_filters_that_are_made_of_these():
    def f(image, angle):
        return scipy.ndimage.rotate(scipy.ndimage.sobel(image), angle, mode="mirror")[1:3, 2]

    cr.testing.test_grads(cr.adapt(f), IMAGE[:3, :3], 20.0)


def test_under_adapt_a_filter_of_constants_is_scipys():
    def f(gain):
        counts, smooth = scipy.ndimage.convolve(np.eye(3, dtype=int), np.ones((2, 2))), np.zeros(IMAGE.shape)
        scipy.ndimage.gaussian_filter(IMAGE, 1, output=smooth)
        smooth[0, 0] = gain
        return gain * np.sum(counts) + np.sum(smooth)

    np.testing.assert_allclose(cr.value_and_grad(cr.adapt(f))(2.0), [f(2.0), f(1.0) - f(0.0)])
