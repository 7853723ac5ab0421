"""Piecewise polynomials in the power basis."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.interpolate

from .._classes import Twin, mirror_with_twin
from .._mirrors import Array, mirror_of
from .._tracers import indexable
from .._values import in_double, replaced, within
from ._queries import arranged, as_query, check, column, extrapolation, in_one_period, interval_of


def _horner(c: Array, offset: Array) -> Array:
    y, offset = c[0], column(offset, c.ndim - 1)
    for power in range(1, len(c)):
        y = y * offset + c[power]
    return y


def _differentiated(c: Array, nu: int) -> Array:
    if nu >= len(c):
        return 0 * c[:1]
    return (
        c[:-nu] * column(np.array([math.perm(p, nu) for p in range(len(c) - 1, nu - 1, -1)], float), c.ndim)
        if nu
        else c
    )


def _integrated(c: Array) -> Array:
    """The coefficients of each piece's integral from its own start, but for the constant term."""
    return c / column(np.arange(len(c), 0.0, -1), c.ndim)


def _areas(c: Array, width: Array) -> Array:
    return _horner(_integrated(c), width) * column(width, c.ndim - 1)


@dataclass(eq=False, repr=False)
class Pieces(Twin):
    """The axes of `c` are the falling powers, the intervals, and then those of the values."""

    c: Array
    x: Array
    extrapolate: Any
    axis: int
    rising: bool = True

    @classmethod
    def of(cls, theirs: Any) -> Pieces:
        x = theirs.x
        return cls(theirs.c, x, theirs.extrapolate, theirs.axis, bool(x[0] <= x[-1]), like=type(theirs))

    def as_scipys(self) -> Any:
        return (mirror_of(self.like) or self.like).construct_fast(self.c, self.x, self.extrapolate, self.axis)

    def _locate(self, at: Array, extrapolate: Any) -> tuple[Array, Array, Array]:
        """Each point's interval, its offset in that, and whether it has no value."""
        x, s = (self.x, at) if self.rising else (-self.x, -at)
        interval = interval_of(x, s)
        return interval, at - indexable(self.x, interval)[interval], s != s if extrapolate else ~within(s, x[0], x[-1])

    def __call__(self, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
        if nu < 0:
            raise ValueError(f"the order of the derivative can't be negative, but nu is {nu}.")
        x, extrapolate = as_query(x), extrapolation(extrapolate, self.extrapolate)
        at = np.ravel(x)
        if extrapolate == "periodic":
            at = in_one_period(at, self.x[0], self.x[-1])[1]
        interval, offset, missing = self._locate(at, extrapolate)
        y = _horner(_differentiated(indexable(self.c, interval)[:, interval], nu), offset)
        return arranged(replaced(y, column(missing, y.ndim), np.nan), x.shape, self.axis)

    def derivative(self, nu: int = 1) -> Pieces:
        return self.antiderivative(-nu) if nu < 0 else replace(self, c=_differentiated(self.c, nu))

    def antiderivative(self, nu: int = 1) -> Pieces:
        if nu <= 0:
            return self.derivative(-nu)
        c = self.c
        for _ in range(nu):
            before = np.cumsum(_areas(c, np.diff(self.x)), axis=0)[:-1]
            c = np.concatenate([_integrated(c), np.concatenate([np.zeros((1, *c.shape[2:])), before])[None]])
        return replace(self, c=c, extrapolate=self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        """The whole pieces between the limits are summed, since a difference of two antiderivatives would cancel."""
        ends, laps, extrapolate = in_double([a, b]), np.zeros(2), extrapolation(extrapolate, self.extrapolate)
        if extrapolate == "periodic":
            laps, ends = in_one_period(ends, self.x[0], self.x[-1])
        interval, offset, missing = self._locate(ends, extrapolate)
        pieces, parts = np.arange(self.c.shape[1]), _areas(self.c[:, interval], offset)
        times = column(laps[1] - laps[0] + (pieces < interval[1]) - (pieces < interval[0]), parts.ndim)
        whole = np.sum(np.where(times == 0, 0, times * _areas(self.c, np.diff(self.x))), axis=0)
        return np.copy(replaced(whole + (parts[1] - parts[0]), np.any(missing), np.nan))


def _from_coefficients(c: Array, x: Array, extrapolate: Any = None, axis: int = 0) -> Pieces:
    c, x = in_double(c), in_double(x)
    check(scipy.interpolate.PPoly, c, x, extrapolate, axis)
    c = np.moveaxis(c, (axis, axis + 1), (0, 1))
    return Pieces(c, x, extrapolation(extrapolate), axis, bool(x[0] <= x[-1]), like=scipy.interpolate.PPoly)


PPoly = mirror_with_twin(scipy.interpolate.PPoly, Pieces, _from_coefficients)
