"""`numpy.fft`: four transforms along one axis by their adjoints, and the others defined by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import ArrayLike, composite_rule, linear_rule
from .aliases import Array, Axis, Function
from .indexing import along
from .overriding import under_tracers
from .products import conj
from .rearranging import on_axis


def _opposite(norm: str | None) -> Any:
    """The `norm` that gives a transform in the other direction the same scale."""
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def _resized(y: Array, length: int, axis: int) -> Array:
    """`y` cropped, or padded with zeros. Each is the transpose of the other."""
    axis %= y.ndim
    missing = length - y.shape[axis]
    if missing <= 0:
        return y[along(axis, slice(length))] if missing else y
    return np.concatenate([y, np.zeros((*y.shape[:axis], missing, *y.shape[axis + 1 :]), y.dtype)], axis=axis)


def _multiplicity(half: Array, n: int, axis: int) -> Array:
    """How often each frequency of a half spectrum occurs in the whole: twice, apart from 0 and n / 2."""
    counts = np.ones(n // 2 + 1, np.finfo(half.dtype).dtype)
    counts[1 : (n + 1) // 2] = 2
    return on_axis(counts, axis, half.ndim)


def fft_adjoint(dy: Array, a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return _resized(np.fft.ifft(dy, axis=axis, norm=_opposite(norm)), a.shape[axis], axis)


def ifft_adjoint(dy: Array, a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return _resized(np.fft.fft(dy, axis=axis, norm=_opposite(norm)), a.shape[axis], axis)


def rfft_adjoint(dy: Array, a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    n = a.shape[axis] if n is None else n
    return _resized(np.fft.irfft(dy / _multiplicity(dy, n, axis), n, axis, _opposite(norm)), a.shape[axis], axis)


def irfft_adjoint(dy: Array, a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    half = np.fft.rfft(dy, axis=axis, norm=_opposite(norm))
    return _resized(half * _multiplicity(half, dy.shape[axis], axis), a.shape[axis], axis)


linear_rule(np.fft.fft, fft_adjoint)
linear_rule(np.fft.ifft, ifft_adjoint)
linear_rule(np.fft.rfft, rfft_adjoint)
linear_rule(np.fft.irfft, irfft_adjoint)
linear_rule(np.fft.fftshift, lambda dy, x, axes=None: np.fft.ifftshift(dy, axes))
linear_rule(np.fft.ifftshift, lambda dy, x, axes=None: np.fft.fftshift(dy, axes))


@composite_rule(np.fft.hfft, ArrayLike)
def hfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return np.fft.irfft(conj(a), n, axis, _opposite(norm))


@composite_rule(np.fft.ihfft, ArrayLike)
def ihfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return np.conjugate(np.fft.rfft(a, n, axis, _opposite(norm)))


def _lengths_and_axes(a: Array, s: Sequence[Any] | None, axes: Sequence[int] | None) -> list[tuple[Any, int]]:
    """The `n` and `axis` of each one-dimensional transform."""
    if axes is None:
        axes = range(-(np.ndim(a) if s is None else len(s)), 0)
    if s is None:
        s = [-1] * len(axes)
    if len(s) != len(axes):
        raise ValueError(f"`s` needs one length for each of the {len(axes)} axes, not {len(s)}.")
    return [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes)]


def _axis_by_axis(transform: Function, a: Array, steps: Sequence[tuple[Any, int]], norm: str | None) -> Array:
    for n, axis in steps:
        a = transform(a, n, axis, norm)
    return a if steps or isinstance(under_tracers(a), np.ndarray) else np.copy(a)


def fftn(a: Array, s: Any = None, axes: Axis = None, norm: str | None = None) -> Array:
    return _axis_by_axis(np.fft.fft, a, _lengths_and_axes(a, s, axes)[::-1], norm)


def ifftn(a: Array, s: Any = None, axes: Axis = None, norm: str | None = None) -> Array:
    return _axis_by_axis(np.fft.ifft, a, _lengths_and_axes(a, s, axes)[::-1], norm)


def rfftn(a: Array, s: Any = None, axes: Axis = None, norm: str | None = None) -> Array:
    *others, (n, axis) = _lengths_and_axes(a, s, axes)
    return _axis_by_axis(np.fft.fft, np.fft.rfft(a, n, axis, norm), others[::-1], norm)  # type: ignore[arg-type]


def irfftn(a: Array, s: Any = None, axes: Axis = None, norm: str | None = None) -> Array:
    *others, (n, axis) = _lengths_and_axes(a, s, axes)
    n = 2 * (n - 1) if s is None else n
    return np.fft.irfft(_axis_by_axis(np.fft.ifft, a, others, norm), n, axis, norm)  # type: ignore[arg-type]


def _on_two_axes(definition: Function) -> Function:
    return lambda a, s=None, axes=(-2, -1), norm=None: definition(a, s, axes, norm)


for _any_axes, _two_axes, _definition in (
    (np.fft.fftn, np.fft.fft2, fftn),
    (np.fft.ifftn, np.fft.ifft2, ifftn),
    (np.fft.rfftn, np.fft.rfft2, rfftn),
    (np.fft.irfftn, np.fft.irfft2, irfftn),
):
    composite_rule(_any_axes, ArrayLike, view=True)(_definition)  # over no axes, it returns its argument
    composite_rule(_two_axes, ArrayLike)(_on_two_axes(_definition))
