"""The pattern rules of sums of products. A term whose constant factor is 0 is left out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.values.aliases import Array, NDArray, Shape
from .call import MAX_EDGES, Call, CannotTell, Moving, vertices
from .graph import INDEX, Graph, Vertices

Labels = Sequence[Any]
"""A name for each axis, as in `einsum`."""
Labelled = tuple[NDArray, Labels]


def _squeezed(x: NDArray, labels: Labels) -> Labelled:
    """Without the axes of length 1, which may be broadcast."""
    return np.squeeze(x), [label for label, n in zip(labels, np.shape(x)) if n != 1]


def _aligned(x: NDArray, labels: Labels, wanted: Labels) -> NDArray:
    """`x` with its axes in the order of `wanted`, and one of length 1 for each label that it lacks."""
    x = np.transpose(x, [labels.index(label) for label in wanted if label in labels])
    return np.expand_dims(x, [i for i, label in enumerate(wanted) if label not in labels])


def _summed(graph: Graph, x: Vertices, labels: Labels, kept: Labels) -> Labelled:
    return _squeezed(graph.reduce(x, [i for i, label in enumerate(labels) if label not in kept]), labels)


def _through_mask(graph: Graph, operand: Labelled, factor: Labelled, out: Labels) -> Labelled:
    """What each entry of the result takes from the operand, given where a constant factor is not 0."""
    (x, labels), (mask, masked) = operand, factor
    unrelated = tuple(i for i, label in enumerate(masked) if label not in (*labels, *out))
    mask, masked = _squeezed(np.asarray(mask.any(unrelated, keepdims=True)), masked)
    free = [label for label in labels if label in out and label not in masked]
    free_shape = [x.shape[labels.index(label)] for label in free]
    if mask.all() or not mask.ndim or np.count_nonzero(mask) * math.prod(free_shape) > MAX_EDGES:
        return _summed(graph, x, labels, out)
    x = _aligned(*_summed(graph, x, labels, [*masked, *free]), [*masked, *free])
    shown = [label for label in masked if label in out]
    shape = (*(mask.shape[masked.index(label)] for label in shown), *free_shape)
    places = _aligned(np.arange(math.prod(shape), dtype=INDEX).reshape(shape), [*shown, *free], [*masked, *free])
    x, places = (np.broadcast_to(a, (*mask.shape, *free_shape))[mask] for a in (x, places))
    return graph.scatter(x, places, shape), [*shown, *free]


def _contraction(call: Call, operands: Sequence[Moving | Array], inputs: Sequence[Labels], out: Labels) -> Vertices:
    masks = [_squeezed(mask, labels) for x, labels in zip(operands, inputs) if (mask := call.nonzero(x)) is not None]
    parts = []
    for x, labels in zip(operands, inputs):
        if isinstance(x, Moving):
            found = _squeezed(vertices(x), labels)
            related = [mask for mask in masks if set(mask[1]) & set(labels)] or masks
            if related:
                found = _through_mask(call.graph, found, min(related, key=lambda mask: mask[0].mean()), out)
            else:
                found = _summed(call.graph, *found, out)
            parts.append(_aligned(*found, out))
    return call.graph.union(parts, call.shape)


def contract(call: Call, subscripts: str, *operands: Moving | Array) -> Vertices:
    inputs, out = subscripts.split("->")
    return _contraction(call, operands, inputs.split(","), out)


def matmul(call: Call, a: Moving | Array, b: Moving | Array, **options: Any) -> Vertices:
    if options.keys() - {"dtype"}:
        raise CannotTell
    left, right = len(a.shape), len(b.shape)
    rows, columns = ["i"][: left - 1], ["j"][: right - 1]
    inputs = [*range(2 - left, 0), *rows, "k"], [*range(2 - right, 0), "k", *columns]
    return _contraction(call, (a, b), inputs, [*range(2 - max(left, right), 0), *rows, *columns])


def _convolved(call: Call, a: Moving | Array, b: Moving | Array, starts: Shape) -> Vertices:
    """The part of the full convolution that begins at `starts`."""
    parts = []
    for x, other in ((a, b), (b, a)):
        if isinstance(x, Moving):
            heads, mask = np.atleast_1d(vertices(x)), call.nonzero(other)
            taps = np.nonzero(np.ones(other.shape or 1, bool) if mask is None else mask)
            if heads.size * len(taps[0]) > MAX_EDGES:
                raise CannotTell
            own = np.indices(heads.shape, INDEX).reshape(heads.ndim, -1, 1)
            at = [i + (j - start).astype(INDEX) for i, j, start in zip(own, taps, starts)]
            inside = np.logical_and.reduce([(i >= 0) & (i < n) for i, n in zip(at, call.shape)])
            places = np.ravel_multi_index([i[inside] for i in at], call.shape)
            parts.append(call.graph.scatter(np.repeat(heads.ravel(), inside.sum(axis=1)), places, call.shape))
    return call.graph.union(parts, call.shape)


def convolve(call: Call, a: Moving | Array, v: Moving | Array, mode: str = "full") -> Vertices:
    """Every mode gives the middle of the full convolution."""
    a, v = (x if hasattr(x, "shape") else np.asarray(x) for x in (a, v))
    lengths = zip(a.shape or (1,), v.shape or (1,), call.shape)
    return _convolved(call, a, v, tuple((m + n - 1 - size) // 2 for m, n, size in lengths))


def convolve_part(call: Call, a: Moving | Array, v: Moving | Array, start: int, size: int) -> Vertices:
    return _convolved(call, a, v, (start,))


def convolution(call: Call, a: Moving | Array, b: Moving | Array, mode: str, method: str, axes: Shape) -> Vertices:
    """SciPy's. Along an axis that is not in `axes` it is elementwise, which is a convolution only by one tap."""
    if any(min(m, n) > 1 for axis, (m, n) in enumerate(zip(a.shape, b.shape)) if axis not in axes):
        raise CannotTell
    return convolve(call, a, b)
