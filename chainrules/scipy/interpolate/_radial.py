"""Radial basis functions. With `neighbors`, each point has a small system of its own, along a leading axis."""

from __future__ import annotations

import itertools
import math
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.interpolate
import scipy.spatial

from ... import constant_call, ignore_derivatives
from .. import _ufuncs as sp
from .._classes import Twin, mirror_with_twin
from .._mirrors import Array, Function
from .._values import in_double
from ..spatial.distance import cdist
from ._queries import check


def _odd_power(square: Array, power: int) -> Array:
    """r**power. At r = 0 the derivatives below that order are 0, and the next has a kink."""
    return np.where(square == 0, 0, np.where(square == 0, 1, square) ** (power / 2))


# Functions of the square of the scaled distance.
_KERNELS: dict[str, Function] = {
    "linear": lambda s: -_odd_power(s, 1),
    "thin_plate_spline": lambda s: -sp.entr(s) / 2,
    "cubic": lambda s: _odd_power(s, 3),
    "quintic": lambda s: -_odd_power(s, 5),
    "multiquadric": lambda s: -np.sqrt(1 + s),
    "inverse_multiquadric": lambda s: 1 / np.sqrt(1 + s),
    "inverse_quadratic": lambda s: 1 / (1 + s),
    "gaussian": lambda s: np.exp(-s),
}
_LEAST_DEGREE = {"thin_plate_spline": 1, "cubic": 1, "quintic": 2}


def _squares(a: Array, b: Array) -> Array:
    if a.ndim == 2:
        return cdist(a, b, "sqeuclidean")
    return np.sum(np.square(a[:, :, None] - b[:, None]), axis=-1)


def _monomials(x: Array, centres: Array, degree: int) -> Array:
    """Of coordinates in which the centres span [-1, 1]. That choice of basis doesn't change the interpolant."""
    low, high = (end(ignore_derivatives(centres), axis=-2, keepdims=True) for end in (np.min, np.max))
    x = (2 * x - (low + high)) / np.where(low == high, 2, high - low)
    products = (itertools.combinations_with_replacement(range(x.shape[-1]), n) for n in range(degree + 1))
    ones = np.ones((*x.shape[:-1], 1))
    columns = [math.prod((x[..., i, None] for i in axes), start=ones) for axes in itertools.chain(*products)]
    return np.concatenate([ones[..., :0], *columns], axis=-1)


def _nearest(centres: Array, x: Array, count: int) -> Array:
    return np.reshape(scipy.spatial.KDTree(centres).query(x, count)[1], (len(x), count))


_WEIGHTS: weakref.WeakKeyDictionary[Any, Array] = weakref.WeakKeyDictionary()


@dataclass(eq=False, repr=False)
class Radial(Twin):
    """`y` has the centres, and `d` the data. With `neighbors` there are no `weights`."""

    y: Array
    d: Array
    neighbors: int | None
    smoothing: Array
    kernel: str
    epsilon: Any
    degree: int
    weights: Array = None

    @classmethod
    def of(cls, theirs: Any) -> Radial:
        d = np.reshape(theirs.d.view(theirs.d_dtype), (len(theirs.y), *theirs.d_shape))
        degree = int(np.max(np.sum(theirs.powers, axis=1), initial=-1))
        options = theirs.neighbors, theirs.smoothing, theirs.kernel, theirs.epsilon, degree
        twin = cls(theirs.y, d, *options, like=scipy.interpolate.RBFInterpolator)
        if twin.neighbors is None and theirs not in _WEIGHTS:
            _WEIGHTS[theirs] = twin._solved(np.arange(len(d)))
        return replace(twin, weights=_WEIGHTS.get(theirs))

    def _solved(self, chosen: Any) -> Array:
        """The weights of the kernels at the chosen centres, and then those of the monomials."""
        centres, data = np.take(self.y, chosen, 0), np.take(np.reshape(self.d, (len(self.d), -1)), chosen, 0)
        apart = ~np.eye(centres.shape[-2], dtype=bool)
        squares = np.where(apart, self.epsilon**2 * _squares(centres, centres), 0)
        kernels = _KERNELS[self.kernel](squares) + np.where(apart, 0, np.take(self.smoothing, chosen)[..., None])
        tail = _monomials(centres, centres, self.degree)
        more = [(0, 0)] * (centres.ndim - 2) + [(0, tail.shape[-1]), (0, 0)]
        left = np.concatenate([kernels, np.swapaxes(tail, -1, -2)], axis=-2)
        return np.linalg.solve(np.concatenate([left, np.pad(tail, more)], axis=-1), np.pad(data, more))

    def __call__(self, x: Array) -> Array:
        x, centres, weights = in_double(x), self.y, self.weights
        if x.shape[1:] != centres.shape[1:]:
            raise ValueError(f"x must have a row of {centres.shape[1]} numbers for each point; its shape is {x.shape}.")
        if self.neighbors is not None:
            chosen = constant_call(_nearest, centres, x, self.neighbors)
            x, centres, weights = x[:, None], np.take(centres, chosen, 0), self._solved(chosen)
        kernels, count = _KERNELS[self.kernel](self.epsilon**2 * _squares(x, centres)), centres.shape[-2]
        y = kernels @ weights[..., :count, :] + _monomials(x, centres, self.degree) @ weights[..., count:, :]
        return np.reshape(y, (len(x), *self.d.shape[1:]))


def _radial(
    y: Array,
    d: Array,
    neighbors: int | None = None,
    smoothing: Any = 0.0,
    kernel: str = "thin_plate_spline",
    epsilon: Any = None,
    degree: int | None = None,
) -> Radial:
    y, d, smoothing = in_double(y), in_double(d), in_double(smoothing)
    count = len(y) if neighbors is None else int(min(neighbors, len(y)))
    smoothing = smoothing if smoothing.ndim else smoothing * np.ones(len(y))
    check(scipy.interpolate.RBFInterpolator, y, d, count, smoothing, kernel, epsilon, degree)
    kernel = kernel.lower()
    degree = _LEAST_DEGREE.get(kernel, 0) if degree is None else int(degree)
    options = None if neighbors is None else count, smoothing, kernel, 1.0 if epsilon is None else epsilon, degree
    twin = Radial(y, d, *options, like=scipy.interpolate.RBFInterpolator)
    return replace(twin, weights=twin._solved(np.arange(len(y)))) if neighbors is None else twin


RBFInterpolator = mirror_with_twin(scipy.interpolate.RBFInterpolator, Radial, _radial)
