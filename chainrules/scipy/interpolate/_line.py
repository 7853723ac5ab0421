"""`interp1d`."""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.interpolate

from ... import constant_call, ignore_derivatives, with_value
from .._classes import Twin, mirror_with_twin
from .._mirrors import Array, unsupported
from .._stencils import interpolated
from .._values import in_double, in_floats
from ._b_splines import Spline
from ._queries import arranged, check, interval_of
from ._tables import DEGREES, filled, line_stencil


def _step(x: Array, at: Array, kind: str) -> Array:
    """The index that a piecewise constant kind of `interp1d` reads."""
    x, at = ignore_derivatives((x, at))
    if kind == "previous" or kind == "next":
        return np.searchsorted(x[1:], at, "right") if kind == "previous" else np.searchsorted(x[:-1], at, "left")
    cell = interval_of(x, at, "left" if kind == "nearest" else "right")
    after = np.minimum(cell + 1, len(x) - 1)
    middle = x[cell] / 2 + x[after] / 2
    return np.where(at <= middle if kind == "nearest" else at < middle, cell, after)


def _spline(x: Array, y: Array, axis: int, kind: Any) -> Spline | None:
    degree = DEGREES.get(kind, kind)
    if isinstance(degree, str):
        return None
    return Spline.through(in_double(x), np.moveaxis(in_double(y), axis, 0), degree)


@np.errstate(all="ignore")
def _kind_of(theirs: Any) -> Any:
    """No public attribute tells the kind of an `interp1d`. It is the first that gives the same numbers, to the bit."""
    x, options = theirs.x, (theirs.axis, True, theirs.bounds_error, theirs.fill_value, True)
    at = np.concatenate([x, x[:-1] / 2 + x[1:] / 2, *(x[:-1] + share * np.diff(x) for share in (0.1, 0.35, 0.7))])
    at = at if theirs.bounds_error else np.append(at, [2 * x[0] - x[-1], 2 * x[-1] - x[0]])
    values = scipy.interpolate.interp1d.__call__(theirs, at)
    for kind in ("linear", "nearest", "nearest-up", "previous", "next", *range(min(len(x), 32))):
        with contextlib.suppress(ValueError):  # this kind can't take these knots
            if np.array_equal(scipy.interpolate.interp1d(x, theirs.y, kind, *options)(at), values, equal_nan=True):
                return kind
    raise unsupported("interpolate.interp1d whose table was changed after it was made", "Make a new one.")


_KINDS: weakref.WeakKeyDictionary[Any, tuple[Any, Spline | None]] = weakref.WeakKeyDictionary()


@dataclass(eq=False, repr=False)
class Line(Twin):
    """`x` is sorted. `spline` is None for the kinds that are not splines."""

    x: Array
    y: Array
    axis: int
    kind: Any
    spline: Spline | None
    bounds_error: bool
    fill_value: Any

    @classmethod
    def of(cls, theirs: Any) -> Line:
        if theirs not in _KINDS:
            kind = _kind_of(theirs)
            _KINDS[theirs] = kind, _spline(in_floats(theirs.x), theirs.y, theirs.axis, kind)
        options = theirs.axis, *_KINDS[theirs], theirs.bounds_error, theirs.fill_value
        return cls(theirs.x, theirs.y, *options, like=scipy.interpolate.interp1d)

    def _straight(self, table: Array, at: Array) -> Array:
        """SciPy has `np.interp` do what it can, which shows beside a NaN and where knots repeat."""
        if (
            table.ndim == 1
            and table.dtype == float
            and self.x.dtype in (float, int)
            and not isinstance(self.fill_value, str)
        ):
            return with_value(
                interpolated(table, [line_stencil(self.x, at)]), constant_call(np.interp, at, self.x, table)
            )
        return interpolated(table, [line_stencil(self.x, at, leftmost=True)])

    def __call__(self, x: Array) -> Array:
        x, table = in_floats(x), np.moveaxis(self.y, self.axis, 0)
        at = np.ravel(x)
        if self.spline is not None:
            y = np.reshape(self.spline(at), at.shape + table.shape[1:])
        elif self.kind == "linear":
            y = self._straight(table, at)
        else:
            y = table[_step(self.x, at, self.kind)]
        if not isinstance(self.fill_value, str):
            pair = isinstance(self.fill_value, tuple) and len(self.fill_value) == 2
            below, above = self.fill_value if pair else [self.fill_value] * 2
            at, knots = ignore_derivatives((at, self.x))
            y = filled(filled(y, at < knots[0], self.bounds_error, below), at > knots[-1], self.bounds_error, above)
        return arranged(y, x.shape, self.axis)


def _line(
    x: Array,
    y: Array,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Line:
    x, y, like = in_floats(x), in_floats(y), scipy.interpolate.interp1d
    check(like, x, y, kind, axis, copy, bounds_error, fill_value, assume_sorted)
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, y = x[order], np.take(y, order, axis)
    elif copy:
        x, y = x.copy(), y.copy()
    extrapolates = isinstance(fill_value, str)
    if extrapolates and kind in ("previous", "next"):
        fill_value = (np.nan, np.take(y, -1, axis)) if kind == "previous" else (np.take(y, 0, axis), np.nan)
    bounded = not extrapolates if bounds_error is None else bounds_error
    return Line(x, y, axis % y.ndim, kind, _spline(x, y, axis, kind), bounded, fill_value, like=like)


interp1d = mirror_with_twin(scipy.interpolate.interp1d, Line, _line)
