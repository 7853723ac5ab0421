"""`scipy.spatial.distance`, for the metrics of real vectors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.spatial.distance

from ... import (
    ArrayLike,
    NoTangent,
    Pullback,
    as_array,
    frule,
    ignore_derivatives,
    length_rule,
    materialize,
    rrule,
    strong_multiply,
)
from .._mirrors import Array, Function, fall_through, mirrored, opaque, unsupported
from ._metrics import METRICS as _METRICS

_BLOCK = 2**16
"""How many differences are held at once: few enough to stay in the cache."""

# For each metric (slope, scale): with d = u - v, a tangent dd changes the distance y by scale(sum(slope(d) * dd), y).
_SLOPES: dict[str, tuple[Function, Function]] = {
    "euclidean": (lambda d: d, lambda t, y: strong_multiply(t, 1 / np.where(y == 0, np.inf, y))),
    "sqeuclidean": (lambda d: d, lambda t, y: 2 * t),
    "cityblock": (np.sign, lambda t, y: t),
}


@opaque
def _all_pairs(a: Array, b: Array, metric: str) -> Array:
    return scipy.spatial.distance.cdist(a, b, metric)


def _blocks(a: Array, b: Array) -> Iterator[slice]:
    rows = max(_BLOCK // max(b.size, 1), 1)
    return (slice(start, start + rows) for start in range(0, max(len(a), 1), rows))


def _differences(a: Array, b_columns: Array) -> Array:
    """Indexed by component, row of a and row of b, so that the long axis is the contiguous one."""
    return a.T[:, :, None] - b_columns[:, None, :]


@frule.register(_all_pairs, ArrayLike, ArrayLike)
def _cdist_frule(tangents: Any, f: Function, a: Array, b: Array, metric: str) -> tuple[Array, Array]:
    da, db = materialize(tangents[1], a), materialize(tangents[2], b)
    y, (slope, scale), columns, moves = f(a, b, metric), _SLOPES[metric], np.copy(b.T, "C"), np.copy(db.T, "C")
    parts = [
        np.sum(strong_multiply(slope(_differences(a[rows], columns)), _differences(da[rows], moves)), axis=0)
        for rows in _blocks(a, b)
    ]
    return y, scale(np.concatenate(parts), y)


@rrule.register(_all_pairs, ArrayLike, ArrayLike)
def _cdist_rrule(f: Function, a: Array, b: Array, metric: str) -> tuple[Array, Pullback]:
    y, (slope, scale) = f(a, b, metric), _SLOPES[metric]

    def cdist_pullback(dy: Array) -> tuple[Any, ...]:
        columns, da, db = np.copy(b.T, "C"), [], 0.0
        for rows in _blocks(a, b):
            terms = strong_multiply(slope(_differences(a[rows], columns)), scale(dy[rows], y[rows]))
            da.append(np.sum(terms, axis=2).T)
            db = db - np.sum(terms, axis=1).T
        return NoTangent(), np.concatenate(da), db

    return y, cdist_pullback


length_rule(_all_pairs, lambda a, b, metric: _all_pairs(a, b, "sqeuclidean") if metric == "euclidean" else None)


def _points(x: Any) -> Array:
    x = as_array(x)
    if np.ndim(x) != 2 or np.iscomplexobj(x):
        raise ValueError(f"expected a real matrix with a point in each row, not {x.dtype} of shape {np.shape(x)}.")
    return x.astype(float, copy=False)


def _distances(a: Array, b: Array, sample: Function, metric: Any, options: dict[str, Any]) -> Array:
    """`sample()` gives the points from which a metric estimates the variances that it wasn't given."""
    if options.pop("out", None) is not None:
        raise unsupported("spatial.distance with `out`", "Use the result that the function returns.")
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"the points must have the same dimension; the shapes are {a.shape} and {b.shape}.")
    name = metric.lower() if isinstance(metric, str) else next((n for n, f in _ORIGINALS.items() if f is metric), None)
    if name is None:
        return as_array([[metric(u, v, **options) for v in b] for u in a])
    if name not in _METRICS:
        raise unsupported(f"spatial.distance with the metric {metric!r}", f"There are rules for {', '.join(_METRICS)}.")
    options = {key: value for key, value in options.items() if value is not None}
    if name in _SLOPES and not options:
        return _all_pairs(a, b, name)
    if name == "seuclidean" and "V" not in options:
        options["V"] = np.var(sample(), axis=0, ddof=1)
    if name == "mahalanobis" and "VI" not in options:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(sample().T)))
    return _METRICS[name](a[:, None], b[None], **options)


@mirrored(scipy.spatial.distance.cdist)
def cdist(XA: Array, XB: Array, metric: Any = "euclidean", **options: Any) -> Array:
    a, b = _points(XA), _points(XB)
    return _distances(a, b, lambda: np.concatenate([a, b]), metric, options)


@mirrored(scipy.spatial.distance.pdist)
def pdist(X: Array, metric: Any = "euclidean", **options: Any) -> Array:
    x = _points(X)
    return _distances(x, x, lambda: x, metric, options)[_above_diagonal(len(x))]


def _above_diagonal(size: int) -> Array:
    return ~np.tri(size, dtype=bool)


@mirrored(scipy.spatial.distance.squareform)
def squareform(X: Array, force: str = "no", checks: bool = True) -> Array:
    x = as_array(X)
    if x.ndim == 2:
        scipy.spatial.distance.squareform(ignore_derivatives(x), force, checks)  # for its errors
        return x[_above_diagonal(len(x))]
    positions = scipy.spatial.distance.squareform(np.arange(1, x.size + 1).reshape(x.shape), force)
    return np.concatenate([np.zeros(1, x.dtype), x])[positions]


def _vector_mirror(name: str) -> Any:
    metric = _METRICS[name]

    def definition(u: Array, v: Array, *args: Any, **options: Any) -> Array:
        u, v = as_array(u), as_array(v)
        if np.ndim(u) != 1 or np.ndim(v) != 1 or np.iscomplexobj(u) or np.iscomplexobj(v):
            raise ValueError(
                f"a traced {name} distance needs two real vectors; the shapes are {np.shape(u)}, {np.shape(v)}."
            )
        return metric(u, v, *args, **options)

    definition.__name__ = name
    return mirrored(_ORIGINALS[name])(definition)


_ORIGINALS = {name: getattr(scipy.spatial.distance, name) for name in _METRICS}

braycurtis = _vector_mirror("braycurtis")
canberra = _vector_mirror("canberra")
chebyshev = _vector_mirror("chebyshev")
cityblock = _vector_mirror("cityblock")
correlation = _vector_mirror("correlation")
cosine = _vector_mirror("cosine")
euclidean = _vector_mirror("euclidean")
mahalanobis = _vector_mirror("mahalanobis")
minkowski = _vector_mirror("minkowski")
seuclidean = _vector_mirror("seuclidean")
sqeuclidean = _vector_mirror("sqeuclidean")


@mirrored(scipy.spatial.distance.jensenshannon)
def jensenshannon(p: Array, q: Array, base: Any = None, *, axis: int = 0, keepdims: bool = False) -> Array:
    y = _METRICS["jensenshannon"](as_array(p), as_array(q), axis=axis)
    y = y if base is None else y / np.log(base) ** 0.5
    return np.expand_dims(y, axis) if keepdims else y


__getattr__, __dir__ = fall_through(__name__, scipy.spatial.distance)
