"""Splines in the B-spline basis."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.interpolate

from ... import composite_rule
from .._arrays import resized
from .._classes import Twin, mirror_with_twin
from .._mirrors import Array, mirror, register_mirror
from .._stencils import interpolated
from .._values import in_double, replaced, within
from ._collocation import basis, default_knots, end_conditions, fitted, fitted_periodic
from ._queries import arranged, as_query, check, column, extrapolation, in_one_period


@dataclass(eq=False, repr=False)
class Spline(Twin):
    """The first axis of `c` is that of the B-splines."""

    t: Array
    c: Array
    k: int
    extrapolate: Any
    axis: int

    @classmethod
    def of(cls, theirs: Any) -> Spline:
        return cls(theirs.t, theirs.c, theirs.k, theirs.extrapolate, theirs.axis, like=scipy.interpolate.BSpline)

    @classmethod
    def through(cls, x: Array, y: Array, k: int, t: Array = None, bc_type: Any = None) -> Spline:
        """The spline of `make_interp_spline`, along the first axis of y."""
        left, right = [bc_type] * 2 if bc_type is None or isinstance(bc_type, str) else bc_type
        periodic = bc_type == "periodic" and k > 1
        if k == 0 or (k == 1 and t is None):
            t, c = np.concatenate([x[:k], x, x[-1:]]), y
        elif periodic:
            t = default_knots(x, k, True, False)
            c = fitted_periodic(x, y, t, k)
        else:
            left, right = end_conditions(left), end_conditions(right)
            t = default_knots(x, k, False, bool(left or right)) if t is None else in_double(t)
            c = fitted(x, y, t, k, left, right)
        return cls(t, c, k, "periodic" if periodic else True, 0, like=scipy.interpolate.BSpline)

    def as_scipys(self) -> Any:
        return BSpline.construct_fast(*self.tck, self.extrapolate, self.axis)

    @property
    def tck(self) -> tuple[Array, Array, int]:
        return self.t, self.c, self.k

    def __call__(self, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
        if nu < 0:
            raise ValueError(f"the order of the derivative can't be negative, but nu is {nu}.")
        x, extrapolate = as_query(x), extrapolation(extrapolate, self.extrapolate)
        at, start, stop = np.ravel(x), self.t[self.k], self.t[-self.k - 1]
        if extrapolate == "periodic":
            at = in_one_period(at, start, stop)[1]
        y = interpolated(self.c, [basis(self.t, self.k, at, nu)])
        missing = at != at if extrapolate else ~within(at, start, stop)
        return arranged(replaced(y, column(missing, y.ndim), np.nan), x.shape, self.axis)

    def derivative(self, nu: int = 1) -> Spline:
        """As in SciPy, zeros make `c` as long as `t`."""
        if nu <= 0:
            return self.antiderivative(-nu) if nu else replace(self, c=_as_long(self.c, self.t))
        t, c, k = self.tck
        spans = t[k + 1 : -1] - t[1 : -k - 1]
        if nu > k or np.any(spans == 0):
            raise ValueError(f"this spline has no derivative of order {nu}: its degree is too low, or knots repeat.")
        c = np.diff(c[: len(spans) + 1], axis=0) * k / column(spans, c.ndim)
        return replace(self, t=t[1:-1], c=c, k=k - 1).derivative(nu - 1)

    def antiderivative(self, nu: int = 1) -> Spline:
        if nu < 0:
            return self.derivative(-nu)
        t, c, k = self.t, _as_long(self.c, self.t), self.k
        for k in range(self.k + 1, self.k + 1 + nu):
            sums = np.cumsum(c[:-k] * column(t[k:] - t[:-k], c.ndim), axis=0) / k
            c = np.concatenate([np.zeros((1, *c.shape[1:])), sums] + [sums[-1:]] * (k + 1))
            t = np.concatenate([t[:1], t, t[-1:]])
        return replace(self, t=t, c=c, k=k, extrapolate=self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        """Unless it is extrapolated, the spline counts as 0 outside its base interval."""
        ends, laps, extrapolate = in_double([a, b]), np.zeros(2), extrapolation(extrapolate, self.extrapolate)
        start, stop = self.t[self.k], self.t[-self.k - 1]
        if extrapolate == "periodic":
            laps, ends = in_one_period(ends, start, stop)
        elif not extrapolate:
            ends = np.where(ends < start, start, np.where(ends > stop, stop, ends))
        area = replace(self, axis=0).antiderivative()(np.concatenate([ends, np.stack([start, stop])]), 0, True)
        part = area[1] - area[0]
        return np.copy(part + (laps[1] - laps[0]) * (area[3] - area[2]) if extrapolate == "periodic" else part)


def _as_long(c: Array, t: Array) -> Array:
    return resized(c, (len(t), *c.shape[1:]))


def _from_coefficients(t: Array, c: Array, k: int, extrapolate: Any = True, axis: int = 0) -> Spline:
    t, c, like = in_double(t), in_double(c), scipy.interpolate.BSpline
    check(like, t, c, k, extrapolate, axis)
    return Spline(t, np.moveaxis(c, axis, 0), k, extrapolation(extrapolate, False), axis % c.ndim, like=like)


BSpline = mirror_with_twin(scipy.interpolate.BSpline, Spline, _from_coefficients)


@mirror
@functools.wraps(scipy.interpolate.make_interp_spline)
def make_interp_spline(*args: Any, **kwargs: Any) -> Any:
    return Spline.of(scipy.interpolate.make_interp_spline(*args, **kwargs)).as_scipys()


register_mirror(scipy.interpolate.make_interp_spline, make_interp_spline)


@composite_rule(make_interp_spline)
def _through_data(
    x: Array, y: Array, k: int = 3, t: Array = None, bc_type: Any = None, axis: int = 0, check_finite: bool = True
) -> Spline:
    x, y = in_double(x), in_double(y)
    check(scipy.interpolate.make_interp_spline, x, y, k, t, bc_type, axis, check_finite)
    return replace(Spline.through(x, np.moveaxis(y, axis, 0), k, t, bc_type), axis=axis % y.ndim)
