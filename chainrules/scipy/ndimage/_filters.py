"""Linear filters. Each extends the image as its mode says, and then takes the windows that lie wholly inside."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.lib.array_utils import normalize_axis_index

from ... import as_array, ignore_derivatives, linear_rule
from .. import _ufuncs as sp
from .._arrays import bordered, conj
from .._convolving import convolution
from .._mirrors import Array, mirrored, opaque
from .._values import in_double
from ._arguments import chosen_axes, delivered, per_axis

_PADDING: dict[str, Any] = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    "mirror": "reflect",
    "nearest": "edge",
}


def _along(axis: int, ndim: int, value: Any, default: Any) -> list[Any]:
    return [value if i == normalize_axis_index(axis, ndim) else default for i in range(ndim)]


def _extended(x: Array, window: Sequence[int], origins: Sequence[int], mode: str, cval: Any) -> Array:
    """`x`, with the margins that a window reaches. Its centre is its middle entry, moved by the origin."""
    margins = [(n // 2 + origin, (n - 1) // 2 - origin) for n, origin in zip(window, origins)]
    if np.min(margins) < 0:
        raise ValueError(f"a filter must hold its own centre, but its shape is {window} and its origin {origins}.")
    if not isinstance(mode, str) or mode not in _PADDING:
        raise RuntimeError(f"the boundary mode must be one of {', '.join(_PADDING)}, not {mode!r}.")
    if _PADDING[mode] == "constant" or not x.size:
        return bordered(x, margins, cval)
    return np.pad(x, margins, _PADDING[mode])


def _filtered(x: Array, weights: Array, origins: Sequence[int], mode: str, cval: Any, flip: bool, method: str) -> Array:
    """The convolution if `flip`, and otherwise the correlation."""
    if weights.ndim != x.ndim or not weights.size:
        raise RuntimeError(f"weights of shape {weights.shape} don't fit an image of shape {x.shape}.")
    if flip:
        origins = [n % 2 - 1 - origin for n, origin in zip(weights.shape, origins)]
    extended = _extended(in_double(x), weights.shape, origins, mode, cval)
    if not x.size:
        return x * np.sum(weights)
    return convolution(extended, weights if flip else np.flip(conj(weights)), "valid", method, tuple(range(x.ndim)))


def _line_filter(original: Any, flip: bool) -> Any:
    def definition(
        input: Array,
        weights: Array,
        axis: int = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Array:
        x, weights = as_array(input), in_double(weights)
        if weights.ndim != 1:
            raise RuntimeError(f"the weights must be a vector, not of shape {weights.shape}.")
        weights = np.reshape(weights, _along(axis, x.ndim, len(weights), 1))
        return delivered(_filtered(x, weights, _along(axis, x.ndim, origin, 0), mode, cval, flip, "lines"), x, output)

    return mirrored(original)(definition)


def _image_filter(original: Any, flip: bool) -> Any:
    def definition(
        input: Array,
        weights: Array,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        x = as_array(input)
        axes = chosen_axes(axes, x)
        given = dict(zip(axes if len(axes) < x.ndim else range(x.ndim), per_axis(origin, len(axes))))
        weights = np.expand_dims(in_double(weights), [axis for axis in range(x.ndim) if axis not in axes])
        origins = [given.get(axis, 0) for axis in range(x.ndim)]
        return delivered(_filtered(x, weights, origins, mode, cval, flip, "image"), x, output)

    return mirrored(original)(definition)


correlate1d, convolve1d = _line_filter(scipy.ndimage.correlate1d, False), _line_filter(scipy.ndimage.convolve1d, True)
correlate, convolve = _image_filter(scipy.ndimage.correlate, False), _image_filter(scipy.ndimage.convolve, True)


@mirrored(scipy.ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Array,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Array:
    radius = int(ignore_derivatives(truncate * sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or radius < 0 or order < 0:
        raise ValueError(f"the radius and order must be integers that are not negative; they are {radius}, {order}.")
    z = np.arange(-int(radius), int(radius) + 1) / sigma
    bell = np.exp(-z * z / 2)
    weights = bell / np.sum(bell)
    if order:
        weights = weights * sp.eval_hermitenorm(order, z) / (-sigma) ** order
    return convolve1d(input, weights, axis, output, mode, cval)


@mirrored(scipy.ndimage.gaussian_filter)
def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    y = in_double(input)
    axes = chosen_axes(axes, y)
    for axis, width, n, edge, reach in zip(axes, *(per_axis(x, len(axes)) for x in (sigma, order, mode, radius))):
        if width > 1e-15:
            y = gaussian_filter1d(y, width, axis, n, None, edge, cval, truncate, radius=reach)
    return delivered(y, input, output)


def _gaussian_derivatives(original: Any, order: int, combine: Any) -> Any:
    """A filter that combines the derivatives of this order along each axis."""

    def definition(
        input: Array,
        sigma: Any,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        *,
        axes: Any = None,
        **kwargs: Any,
    ) -> Array:
        x = in_double(input)
        axes = chosen_axes(axes, x)
        parts = [
            gaussian_filter(x, sigma, [order * (i == axis) for i in axes], None, edge, cval, axes=axes, **kwargs)
            for axis, edge in zip(axes, per_axis(mode, len(axes)))
        ]
        return delivered(combine(parts) if parts else x, input, output)

    return mirrored(original)(definition)


gaussian_laplace = _gaussian_derivatives(scipy.ndimage.gaussian_laplace, 2, sum)
gaussian_gradient_magnitude = _gaussian_derivatives(
    scipy.ndimage.gaussian_gradient_magnitude, 1, lambda parts: np.sqrt(np.sum(np.square(np.stack(parts)), axis=0))
)


@opaque
def _window_means(x: Array, size: int, axis: int) -> Array:
    """By running sums, so that the cost doesn't depend on the size."""
    inside = slice(size // 2, x.shape[axis] - (size - 1) // 2)
    return scipy.ndimage.uniform_filter1d(x, size, axis)[tuple(_along(axis, x.ndim, inside, slice(None)))]


linear_rule(
    _window_means,
    lambda dy, x, size, axis: _window_means(np.pad(dy, _along(axis, x.ndim, (size - 1,) * 2, (0, 0))), size, axis),
)


@mirrored(scipy.ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    x = in_double(input)
    extended = _extended(x, _along(axis, x.ndim, size, 1), _along(axis, x.ndim, origin, 0), mode, cval)
    return delivered(_window_means(extended, size, axis), input, output)


@mirrored(scipy.ndimage.uniform_filter)
def uniform_filter(
    input: Array,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    y = in_double(input)
    axes = chosen_axes(axes, y)
    for axis, width, edge, centre in zip(axes, *(per_axis(x, len(axes)) for x in (size, mode, origin))):
        if width > 1:
            y = uniform_filter1d(y, int(width), axis, None, edge, cval, centre)
    return delivered(y, input, output)
