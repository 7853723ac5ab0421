import numpy as np

from chainrules.scipy import ndimage
from chainrules.testing import constant
from tests.rules.case import Case
from tests.scipy.case import on_a_line

rng = np.random.default_rng(0)
IMAGE, KERNEL, LINE = rng.normal(size=(3, 4)), rng.normal(size=(2, 3)), rng.normal(size=100)
POINTS, WIDTHS = np.array([[0.3, 1.7, -1.2], [2.4, 0.6, 4.3]]), np.array([0.7, 0.45])
MATRIX = np.array([[0.91, 0.23], [-0.17, 0.83]])

CASES = [
    on_a_line(Case(ndimage.convolve, IMAGE, KERNEL, None, "constant", 0.4)),
    on_a_line(Case(ndimage.correlate, IMAGE[:2], KERNEL * (1 + 1j), origin=(-1, 1))),
    Case(ndimage.correlate, np.float32(IMAGE), KERNEL[0], mode="wrap", axes=0),
    on_a_line(Case(ndimage.convolve1d, IMAGE, KERNEL[:, 0], 0, mode="mirror")),
    on_a_line(Case(ndimage.correlate1d, IMAGE[0], LINE[:7], mode="nearest")),
    on_a_line(Case(ndimage.gaussian_filter, IMAGE, WIDTHS)),
    Case(ndimage.gaussian_filter, IMAGE, 0.7, (0, 2), mode=("wrap", "constant"), radius=2),
    on_a_line(Case(ndimage.gaussian_filter1d, IMAGE[0], 0.7, order=1)),
    on_a_line(Case(ndimage.gaussian_laplace, constant(IMAGE), 0.7, truncate=2)),
    on_a_line(Case(ndimage.gaussian_gradient_magnitude, constant(IMAGE), 0.7)),
    on_a_line(Case(ndimage.uniform_filter, IMAGE, (2, 3))),
    on_a_line(Case(ndimage.uniform_filter1d, IMAGE[0], 6, -1, None, "constant", 0.4, 1)),
    on_a_line(Case(ndimage.map_coordinates, IMAGE, POINTS, mode="mirror")),
    Case(ndimage.map_coordinates, np.float32(IMAGE), POINTS, None, 1, "grid-constant", 0.4),
    on_a_line(Case(ndimage.shift, IMAGE, WIDTHS, order=2, mode="nearest")),
    on_a_line(Case(ndimage.zoom, IMAGE, constant(1.5))),
    on_a_line(Case(ndimage.affine_transform, IMAGE, MATRIX, WIDTHS, mode="reflect")),
    Case(ndimage.affine_transform, IMAGE * (1 + 1j), np.c_[MATRIX, WIDTHS], output_shape=(2, 2), order=1),
    Case(ndimage.affine_transform, IMAGE, np.diag(MATRIX).copy(), 0.4, mode="grid-wrap"),
    Case(ndimage.spline_filter1d, np.ones(2)).through(lambda f, v: f(v @ np.reshape(LINE, (2, 50)))[[0, 1, -1]]),
    on_a_line(Case(ndimage.spline_filter, IMAGE, 4, mode="reflect")),
]
