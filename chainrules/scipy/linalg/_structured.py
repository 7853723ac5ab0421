"""Matrices that are assembled from their arguments' entries."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ... import as_array
from .._mirrors import Array, mirrored


def _joined(left: Array, right: Array) -> Array:
    """Two stacks of vectors, end to end."""
    stack = np.broadcast_shapes(left.shape[:-1], right.shape[:-1])
    return np.concatenate([np.broadcast_to(x, stack + x.shape[-1:]) for x in (left, right)], axis=-1)


@mirrored(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Array:
    blocks = [np.atleast_2d(as_array(x)) for x in arrs]
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    rows, before, width = [], 0, sum(x.shape[-1] for x in blocks)
    for x in blocks:
        margins = [(0, 0)] * (len(stack) + 1) + [(before, width - before - x.shape[-1])]
        rows.append(np.pad(np.broadcast_to(x, stack + x.shape[-2:]), margins))
        before += x.shape[-1]
    return np.concatenate(rows, axis=-2)


@mirrored(scipy.linalg.toeplitz)
def toeplitz(c: Array, r: Array = None) -> Array:
    c = np.atleast_1d(as_array(c))
    r = np.conj(c) if r is None else np.atleast_1d(as_array(r))
    m, n = c.shape[-1], r.shape[-1]
    return _joined(r[..., :0:-1], c)[..., np.arange(n - 1, m + n - 1)[:, None] - np.arange(n)]


@mirrored(scipy.linalg.hankel)
def hankel(c: Array, r: Array = None) -> Array:
    c = np.ravel(as_array(c))
    r = np.zeros(c.shape, c.dtype) if r is None else np.ravel(as_array(r))
    return _joined(c, r[1:])[np.arange(len(c))[:, None] + np.arange(len(r))]


@mirrored(scipy.linalg.circulant)
def circulant(c: Array) -> Array:
    c = np.atleast_1d(as_array(c))
    positions = np.arange(c.shape[-1])
    return c[..., positions[:, None] - positions]


@mirrored(scipy.linalg.khatri_rao)
def khatri_rao(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError(f"khatri_rao needs matrices with as many columns, not shapes {a.shape} and {b.shape}.")
    products = a[..., :, None, :] * b[..., None, :, :]
    return np.reshape(products, (*products.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1]))
