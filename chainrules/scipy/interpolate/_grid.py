"""`RegularGridInterpolator` and `interpn`."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.interpolate

from ... import constant_call, ignore_derivatives, with_value
from .._classes import Twin, mirror_with_twin
from .._mirrors import Array, mirrored, unsupported
from .._stencils import interpolated
from .._values import in_double, in_floats, replaced, within
from ._b_splines import Spline
from ._collocation import basis
from ._queries import arranged, check, column
from ._tables import DEGREES, filled, line_stencil


def _at_nodes(grid: tuple[Array, ...], values: Array, method: str, options: dict[str, Any]) -> Array:
    table = scipy.interpolate.RegularGridInterpolator(grid, values, method, **options)
    return table(tuple(np.meshgrid(*grid, indexing="ij")))


def _tensor_spline(grid: tuple[Array, ...], values: Array, method: str) -> tuple[list[Array], Array]:
    """The knots along each axis, and the coefficients."""
    knots = []
    for axis, x in enumerate(grid):
        t, c, _ = Spline.through(x, np.moveaxis(values, axis, 0), _degree(method)).tck
        knots.append(t)
        values = np.moveaxis(c, 0, axis)
    return knots, values


def _degree(method: str) -> Any:
    """None for a method that needs no fit."""
    if method == "pchip":
        raise unsupported('interpolate.RegularGridInterpolator with method="pchip"', 'Use "linear" or "cubic".')
    if method not in ("linear", "nearest") and method.removesuffix("_legacy") not in ("slinear", "cubic", "quintic"):
        raise ValueError(f"RegularGridInterpolator has no method {method!r}.")
    return DEGREES.get(method.removesuffix("_legacy"))


def _fit(grid: tuple[Array, ...], values: Array, method: str, **options: Any) -> Any:
    """SciPy's solver stops short of the data, so the spline is fitted to the values that SciPy's own has there."""
    if not _degree(method):
        return None
    return _tensor_spline(grid, with_value(values, constant_call(_at_nodes, grid, values, method, options)), method)


_FITS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


@dataclass(eq=False, repr=False)
class Grid(Twin):
    """Each axis of the grid rises. `fit` is the spline, for the methods that have one."""

    grid: tuple[Array, ...]
    values: Array
    method: str
    bounds_error: bool
    fill_value: Any
    fit: Any

    @classmethod
    def of(cls, theirs: Any) -> Grid:
        grid, method, like = theirs.grid, theirs.method, scipy.interpolate.RegularGridInterpolator
        fit = None
        if _degree(method) and method.endswith("_legacy"):  # SciPy too fits these anew for each call
            fit = _tensor_spline(grid, theirs.values, method)
        elif _degree(method):
            if theirs not in _FITS:
                _FITS[theirs] = _tensor_spline(grid, theirs(tuple(np.meshgrid(*grid, indexing="ij"))), method)
            fit = _FITS[theirs]
        return cls(grid, theirs.values, method, theirs.bounds_error, theirs.fill_value, fit, like=like)

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
        method, count = self.method if method is None else method, len(self.grid)
        shape, points = _points(xi, count)
        if _degree(method):
            knots, c = self.fit if method == self.method else _fit(self.grid, self.values, method)
            orders = [0] * count if nu is None else nu
            if len(orders) != count or min(orders) < 0:
                raise ValueError(f"nu must have an order that is not negative for each of the {count} axes, not {nu}.")
            stencils = [
                line_stencil(t[1:-1], at) if _degree(method) == 1 and not n else basis(t, _degree(method), at, n)
                for t, at, n in zip(knots, points, orders)
            ]
            y = interpolated(c, stencils)
        elif nu is not None:
            raise ValueError(f"nu needs a method that is a spline, not {method!r}.")
        elif method == "linear":
            y = interpolated(self.values, [line_stencil(x, at) for x, at in zip(self.grid, points)])
        else:
            taps = [line_stencil(*ignore_derivatives(pair)) for pair in zip(self.grid, points)]
            y = self.values[tuple(np.where(weights[-1] > 0.5, at[-1], at[0]) for at, weights, _ in taps)]
        outside = functools.reduce(np.logical_or, (~within(at, x[0], x[-1]) for x, at in zip(self.grid, points)))
        if self.bounds_error or self.fill_value is not None:
            y = filled(y, outside, self.bounds_error, self.fill_value)
        missing = functools.reduce(np.logical_or, (at != at for at in points))
        return arranged(replaced(y, column(missing, y.ndim), np.nan), shape, 0)


def _points(xi: Any, count: int) -> tuple[tuple[int, ...], list[Array]]:
    """The shape of the query, and a vector of coordinates for each axis. A tuple has an array for each axis."""
    if isinstance(xi, tuple) and len(xi) > 1:
        parts = np.broadcast_arrays(*map(in_double, xi))
    else:
        xi = in_double(xi[0] if isinstance(xi, tuple) else xi)
        parts = tuple(np.moveaxis(np.reshape(xi, (-1, count)) if xi.ndim == 1 else xi, -1, 0))
    if len(parts) != count:
        raise ValueError(f"the points have {len(parts)} coordinates, but the grid has {count} axes.")
    return parts[0].shape, [np.ravel(part) for part in parts]


def _grid(
    points: Any,
    values: Array,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
    *,
    solver: Any = None,
    solver_args: Any = None,
) -> Grid:
    grid, values, like = [in_double(x) for x in points], in_floats(values), scipy.interpolate.RegularGridInterpolator
    options = {"solver": solver, "solver_args": solver_args}
    check(like, grid, values, "linear", bounds_error, fill_value, **({} if _degree(method) else options))
    for axis, x in enumerate(grid):
        if x[0] > x[-1]:
            grid[axis], values = x[::-1], np.flip(values, axis)
    fit = _fit(tuple(grid), values, method, **options)
    return Grid(tuple(grid), values, method, bounds_error, fill_value, fit, like=like)


RegularGridInterpolator = mirror_with_twin(scipy.interpolate.RegularGridInterpolator, Grid, _grid)


@mirrored(scipy.interpolate.interpn)
def interpn(
    points: Any, values: Array, xi: Any, method: str = "linear", bounds_error: bool = True, fill_value: Any = np.nan
) -> Array:
    if method == "splinef2d":
        raise unsupported('interpolate.interpn with method="splinef2d"', 'Use "cubic", which is the same spline.')
    return RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)
