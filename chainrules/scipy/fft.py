"""`scipy.fft`. Each transform is linear, and its adjoint is a transform of the same family.

The mirrors don't go through NumPy's rules, which take one axis at a time and have no `workers`.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_tuple

from .. import as_array, linear_rule
from ._arrays import resized
from ._mirrors import Array, fall_through, mirrored, opaque

_Axes = tuple[int, ...]
_DUAL_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
_DUAL_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _dual(table: dict[Any, Any], option: Any) -> Any:
    """The `norm` or `type` that the adjoint transform takes."""
    if option not in table:
        raise ValueError(f"expected one of {list(table)} for this option of the transform, not {option!r}.")
    return table[option]


def _weighted(x: Array, axis: int, where: Any, weight: float) -> Array:
    """`x`, with the entries at `where` along the axis multiplied by `weight`."""
    weights = np.ones(x.shape[axis], np.finfo(x.dtype).dtype)
    weights[where] = weight
    return x * weights.reshape(-1, *[1] * (x.ndim - 1 - axis))


@opaque
def _fourier(x: Array, name: str, s: _Axes, axes: _Axes, norm: Any, workers: Any) -> Array:
    return getattr(scipy.fft, name)(x, s, axes, norm, workers=workers)


def _fourier_transpose(dy: Array, x: Any, name: str, s: _Axes, axes: _Axes, norm: Any, workers: Any) -> Array:
    # rfftn drops half of the last axis, which the inverse complex transform pads with zeros.
    adjoint = {"fftn": "ifftn", "ifftn": "fftn", "rfftn": "ifftn", "irfftn": "rfftn"}[name]
    dx = _fourier(dy, adjoint, s, axes, _dual(_DUAL_NORM, norm), workers)
    if name == "irfftn":  # these frequencies stand for their negatives too
        dx = _weighted(dx, axes[-1], slice(1, (s[-1] + 1) // 2), 2)
    return resized(dx, x.shape)


@opaque
def _cosine(x: Array, name: str, type: int, s: _Axes, axes: _Axes, norm: Any, workers: Any, orthogonal: bool) -> Array:
    return getattr(scipy.fft, name)(x, type, s, axes, norm, workers=workers, orthogonalize=orthogonal)


def _cosine_transpose(
    dy: Array, x: Any, name: str, type: int, s: _Axes, axes: _Axes, norm: Any, workers: Any, orthogonal: bool
) -> Array:
    """The transform of the dual type. Unless orthogonalised, types 1 and 3 give their end points half the weight."""
    ends = [-1] if name == "dstn" else [0, -1] if type == 1 else [0]
    uneven = () if orthogonal or (name == "dstn" and type == 1) else axes
    for axis in uneven if type in (1, 2) else ():
        dy = _weighted(dy, axis, ends, 2)
    dx = _cosine(dy, name, _DUAL_TYPE[type], s, axes, norm, workers, orthogonal)
    for axis in uneven if type in (1, 3) else ():
        dx = _weighted(dx, axis, ends, 0.5)
    return resized(dx, x.shape)


linear_rule(_fourier, _fourier_transpose)
linear_rule(_cosine, _cosine_transpose)


def _lengths_and_axes(x: Array, s: Any, axes: Any, to_real: bool = False) -> tuple[_Axes, _Axes]:
    lengths = None if s is None else [operator.index(n) for n in np.atleast_1d(s)]
    if axes is None:
        axes = range(0 if lengths is None else x.ndim - len(lengths), x.ndim)
    axes = normalize_axis_tuple(axes, x.ndim)
    if lengths is None:
        lengths = [x.shape[axis] for axis in axes]
        if to_real and lengths:
            lengths[-1] = 2 * (lengths[-1] - 1)
    if len(lengths) != len(axes):
        raise ValueError(f"the transform's shape {s} and axes {axes} must have the same length.")
    return tuple(x.shape[axis] if n == -1 else n for n, axis in zip(lengths, axes)), axes


def _fourier_mirrors(stem: str) -> list[Any]:
    """The mirrors for one, two and any number of axes. `overwrite_x` is a permission, which is not used."""

    def many(
        x: Array, s: Any = None, axes: Any = None, norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Array:
        x = as_array(x)
        s, axes = _lengths_and_axes(x, s, axes, stem in ("irfft", "hfft"))
        if stem == "hfft":
            return _fourier(np.conj(x), "irfftn", s, axes, _dual(_DUAL_NORM, norm), workers)
        if stem == "ihfft":
            return np.conj(_fourier(x, "rfftn", s, axes, _dual(_DUAL_NORM, norm), workers))
        return _fourier(x, f"{stem}n", s, axes, norm, workers) if axes else x

    def two(
        x: Array, s: Any = None, axes: Any = (-2, -1), norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Array:
        return many(x, s, axes, norm, overwrite_x, workers)

    def one(
        x: Array, n: Any = None, axis: int = -1, norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Array:
        return many(x, _positive(n), axis, norm, overwrite_x, workers)

    return [mirrored(getattr(scipy.fft, stem + end))(f) for end, f in (("", one), ("2", two), ("n", many))]


def _positive(n: Any) -> Any:
    if n is not None and n < 1:
        raise ValueError(f"a transform needs at least one point, not n={n}.")
    return n


def _cosine_mirrors(stem: str) -> list[Any]:
    def many(
        x: Array,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Array:
        x = as_array(x)
        orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
        if stem.startswith("i"):
            type, norm = _dual(_DUAL_TYPE, type), _dual(_DUAL_NORM, norm)
        s, axes = _lengths_and_axes(x, s, axes)
        return _cosine(x, f"{stem[-3:]}n", type, s, axes, norm, workers, orthogonal) if axes else x

    def one(
        x: Array,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Array:
        return many(x, type, _positive(n), axis, norm, overwrite_x, workers, orthogonalize)

    return [mirrored(getattr(scipy.fft, stem + end))(f) for end, f in (("", one), ("n", many))]


fft, fft2, fftn = _fourier_mirrors("fft")
ifft, ifft2, ifftn = _fourier_mirrors("ifft")
rfft, rfft2, rfftn = _fourier_mirrors("rfft")
irfft, irfft2, irfftn = _fourier_mirrors("irfft")
hfft, hfft2, hfftn = _fourier_mirrors("hfft")
ihfft, ihfft2, ihfftn = _fourier_mirrors("ihfft")
dct, dctn = _cosine_mirrors("dct")
idct, idctn = _cosine_mirrors("idct")
dst, dstn = _cosine_mirrors("dst")
idst, idstn = _cosine_mirrors("idst")


@mirrored(scipy.fft.fftshift)
def fftshift(x: Array, axes: Any = None) -> Array:
    return np.fft.fftshift(as_array(x), axes)


@mirrored(scipy.fft.ifftshift)
def ifftshift(x: Array, axes: Any = None) -> Array:
    return np.fft.ifftshift(as_array(x), axes)


__getattr__, __dir__ = fall_through(__name__, scipy.fft)
