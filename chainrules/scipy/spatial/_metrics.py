"""Distances between vectors that lie along the last axis, with the names of SciPy's parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import Tracer, as_array, length_rule, scalar_rule
from .. import _ufuncs as sp
from .._mirrors import Array, Function, opaque


def _weights(w: Any, u: Array) -> Array:
    w = as_array(w)
    if np.shape(w) != u.shape[-1:] or np.any(w < 0):
        raise ValueError(f"the weights must be {u.shape[-1]} numbers that are not negative.")
    return w


def _total(terms: Array, w: Any) -> Array:
    return np.sum(terms if w is None else terms * _weights(w, terms), axis=-1)


def _root(total: Array, p: Any) -> Array:
    """total**(1 / p). Where it is 0 the distance has a kink, and every derivative is taken as 0."""
    return np.where(total <= 0, 0, np.where(total <= 0, 1, total) ** (1 / p))[()]


@opaque
def euclidean_root(total: Array) -> Array:
    """`_root` for p = 2, as a length, so that its square is exact at 0."""
    return np.sqrt(np.maximum(total, 0))


scalar_rule(euclidean_root, lambda y, total: np.where(y == 0, 0, 0.5 / np.where(y == 0, 1, y)))
length_rule(euclidean_root, lambda total: total)


def chebyshev(u: Array, v: Array, w: Any = None) -> Array:
    gaps = np.abs(u - v)
    return np.max(gaps if w is None else np.where(_weights(w, u) > 0, gaps, 0), axis=-1, initial=0)


def minkowski(u: Array, v: Array, p: Any = 2, w: Any = None) -> Array:
    if p <= 0:
        raise ValueError("p must be greater than 0.")
    if p == np.inf:
        return chebyshev(u, v, w)
    gaps = u - v
    if not isinstance(p, Tracer) and p == 2:
        return euclidean_root(_total(np.square(gaps), w))
    # |x|**2 has a curvature at 0 that the kink of |x| would hide.
    return _root(_total(np.where(gaps < 0, -gaps, gaps) ** p if p > 1 else np.abs(gaps) ** p, w), p)


def correlation(u: Array, v: Array, w: Any = None, centered: bool = True) -> Array:
    if not u.shape[-1]:
        return np.sum(u * v, axis=-1) * np.nan
    if centered:
        count = _total(np.ones(u.shape[-1], np.result_type(u.dtype, 1.0)), w)
        u, v = (x - _total(x, w)[..., None] / count for x in (u, v))
    u, v = (x / np.sqrt(_total(x * x, w))[..., None] for x in (u, v))
    if u.ndim == 3:  # all pairs, without an array that has an axis for the components too
        return 1 - (u if w is None else u * as_array(w))[:, 0] @ v[0].T
    return 1 - _total(u * v, w)


def canberra(u: Array, v: Array, w: Any = None) -> Array:
    sizes = np.abs(u) + np.abs(v)
    return _total(np.abs(u - v) / np.where(sizes == 0, np.inf, sizes), w)


def jensenshannon(p: Array, q: Array, *, axis: int = -1) -> Array:
    p, q = (x / np.sum(x, axis, keepdims=True) for x in (p, q))
    middle = (p + q) / 2
    return euclidean_root(np.sum(sp.rel_entr(p, middle) + sp.rel_entr(q, middle), axis) / 2)


METRICS: dict[str, Function] = {
    "braycurtis": lambda u, v, w=None: _total(np.abs(u - v), w) / _total(np.abs(u + v), w),
    "canberra": canberra,
    "chebyshev": chebyshev,
    "cityblock": lambda u, v, w=None: _total(np.abs(u - v), w),
    "correlation": correlation,
    "cosine": lambda u, v, w=None: correlation(u, v, w, centered=False),
    "euclidean": lambda u, v, w=None: np.sqrt(_total(np.square(u - v), w)),
    "jensenshannon": jensenshannon,
    "mahalanobis": lambda u, v, VI: euclidean_root(np.sum((u - v) @ np.atleast_2d(as_array(VI)) * (u - v), axis=-1)),
    "minkowski": minkowski,
    "seuclidean": lambda u, v, V: np.sqrt(_total(np.square(u - v), 1 / as_array(V))),
    "sqeuclidean": lambda u, v, w=None: _total(np.square(u - v), w),
}
