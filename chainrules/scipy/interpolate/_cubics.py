"""Piecewise cubics through data. They differ only in the slopes that they take at the knots."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.interpolate

from .._classes import mirror_with_twin
from .._mirrors import Array
from .._values import in_double
from ._b_splines import Spline
from ._collocation import end_conditions, fitted
from ._piecewise import Pieces
from ._queries import check, column, extrapolation


def _chords(x: Array, y: Array) -> tuple[Array, Array]:
    """The width and the mean slope of each interval."""
    width = column(np.diff(x), y.ndim)
    return width, np.diff(y, axis=0) / width


def _cubic(like: type, x: Array, y: Array, slopes: Array, axis: int, extrapolate: Any) -> Pieces:
    width, chord = _chords(x, y)
    start, end = slopes[:-1] - chord, slopes[1:] - chord
    c = np.stack([(start + end) / width / width, -(2 * start + end) / width, slopes[:-1], y[:-1]])
    return Pieces(c, x.copy(), extrapolation(extrapolate), axis % y.ndim, like=like)


def _hermite(x: Array, y: Array, dydx: Array, axis: int = 0, extrapolate: Any = None) -> Pieces:
    x, y, dydx = in_double(x), in_double(y), in_double(dydx)
    check(scipy.interpolate.CubicHermiteSpline, x, y, dydx, axis)
    y, dydx = np.moveaxis(y, axis, 0), np.moveaxis(dydx, axis, 0)
    return _cubic(scipy.interpolate.CubicHermiteSpline, x, y, dydx, axis, extrapolate)


def _smooth_spline(x: Array, y: Array, bc_type: Any) -> Spline:
    """With too few points for "not-a-knot", the curve is a parabola, or that end has the slope of the chord."""
    if bc_type == "periodic":
        return Spline.through(x, y, 3, None, bc_type)
    ends = [bc_type] * 2 if isinstance(bc_type, str) else bc_type
    left, right = (end_conditions(end if isinstance(end, str) else [end]) for end in ends)
    if len(x) == 2:
        left, right = (end or [(1, _chords(x, y)[1][0])] for end in (left, right))
    k = 2 if len(x) == 3 and not left and not right else 3
    t = np.concatenate([x[:1]] * (k + 1) + [x[1 if left else 2 : -1 if right else -2]] + [x[-1:]] * (k + 1))
    return Spline(t, fitted(x, y, t, k, left, right), k, True, 0, like=scipy.interpolate.BSpline)


def _spline(x: Array, y: Array, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Pieces:
    x, y = in_double(x), in_double(y)
    check(scipy.interpolate.CubicSpline, x, y, axis, bc_type)
    y, extrapolate = np.moveaxis(y, axis, 0), extrapolation(extrapolate, "periodic" if bc_type == "periodic" else True)
    slopes = _smooth_spline(x, y - y[0], bc_type)(x, 1)  # without the level of y, which would cost digits
    return _cubic(scipy.interpolate.CubicSpline, x, y, slopes, axis, extrapolate)


def _end_slope(width: Array, chord: Array) -> Array:
    """That of the parabola through the first three points, limited so that the first piece is monotone."""
    slope = chord[0] + (chord[0] - chord[1]) * width[0] / (width[0] + width[1])
    overshoots = (np.sign(chord[0]) != np.sign(chord[1])) & (np.abs(slope) > 3 * np.abs(chord[0]))
    return np.where(np.sign(slope) != np.sign(chord[0]), 0, np.where(overshoots, 3 * chord[0], slope))[None]


def _monotone(x: Array, y: Array, axis: int = 0, extrapolate: Any = None) -> Pieces:
    """The inner slopes are weighted harmonic means of the chords, after Fritsch and Butland (1984)."""
    x, y = in_double(x), in_double(y)
    check(scipy.interpolate.PchipInterpolator, x, y, axis)
    y = np.moveaxis(y, axis, 0)
    width, chord = _chords(x, y)
    parts = [chord, chord]
    if len(x) > 2:
        agree = np.sign(chord[:-1]) * np.sign(chord[1:]) > 0
        before, after = np.where(agree, chord[:-1], 1), np.where(agree, chord[1:], 1)
        share = (1 + width[1:] / (width[:-1] + width[1:])) / 3
        inner = np.where(agree, before * (after / (share * after + (1 - share) * before)), 0)
        parts = [_end_slope(width, chord), inner, _end_slope(width[::-1], chord[::-1])]
    return _cubic(scipy.interpolate.PchipInterpolator, x, y, np.concatenate(parts), axis, extrapolate)


CubicHermiteSpline = mirror_with_twin(scipy.interpolate.CubicHermiteSpline, Pieces, _hermite)
CubicSpline = mirror_with_twin(scipy.interpolate.CubicSpline, Pieces, _spline)
PchipInterpolator = mirror_with_twin(scipy.interpolate.PchipInterpolator, Pieces, _monotone)
