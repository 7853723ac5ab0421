"""Formulas for unit quaternions, which lie along the last axis with their scalar part last."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .... import ArrayLike, frule
from ..._mirrors import Array, Function, opaque
from ..._values import known_false

# Near the identity, series in the square of the angle keep every derivative smooth. The powers fall.
_COSINE = [(-1 / 4) ** n / math.factorial(2 * n) for n in range(9, -1, -1)]
_SINE = [(-1 / 4) ** n / math.factorial(2 * n + 1) / 2 for n in range(9, -1, -1)]
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in range(12, -1, -1)]

CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


def _products() -> Array:
    """Entry (a, b, c) is component c of the product of the units a and b."""
    table = np.zeros((4, 4, 4))
    table[3], table[:, 3] = np.eye(4), np.eye(4)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        table[i, i, 3], table[i, j, k], table[j, i, k] = -1, 1, -1
    return table


_PRODUCT = _products()
# A rotation takes v to q v q*, so its matrix is a quadratic form in q.
_SANDWICH = np.einsum("ajc,cbi,b->abij", _PRODUCT[:, :3], _PRODUCT[..., :3], CONJUGATE)
_MATRIX = np.reshape(_SANDWICH + np.swapaxes(_SANDWICH, 0, 1), (16, 9)) / 2


def _pairs(p: Array, q: Array) -> Array:
    products = p[..., :, None] * q[..., None, :]
    return np.reshape(products, (*products.shape[:-2], 16))


def squared_length(v: Array) -> Array:
    return np.sum(v * v, axis=-1, keepdims=True)


def unit(q: Array) -> Array:
    return q / np.sqrt(squared_length(q))


def product(p: Array, q: Array) -> Array:
    return _pairs(p, q) @ np.reshape(_PRODUCT, (16, 4))


def to_matrix(q: Array) -> Array:
    return np.reshape(_pairs(q, q) @ _MATRIX, (*q.shape[:-1], 3, 3))


def agreement(matrix: Array) -> Array:
    """The K for which q K q is the inner product of q's matrix and this one. It is Davenport's matrix."""
    return np.reshape(np.reshape(matrix, (*matrix.shape[:-2], 9)) @ _MATRIX.T, (*matrix.shape[:-2], 4, 4))


def from_vector(v: Array) -> Array:
    square = squared_length(v)
    small = square < 1
    near, angle = np.where(small, square, 0), np.sqrt(np.where(small, 1, square))
    scale = np.where(small, np.polyval(_SINE, near), np.sin(angle / 2) / angle)
    return np.concatenate([scale * v, np.where(small, np.polyval(_COSINE, near), np.cos(angle / 2))], axis=-1)


def to_vector(q: Array) -> Array:
    """For a scalar part that is not negative."""
    v, w = q[..., :3], q[..., 3:]
    square = squared_length(v)
    small = square < 0.02
    near, length = np.where(small, w, 1), np.sqrt(np.where(small, 1, square))
    return 2 * v * np.where(small, np.polyval(_ARCTANGENT, square / near**2) / near, np.arctan2(length, w) / length)


def to_angles(q: Array, seq: str) -> Array:
    """Euler's angles. In gimbal lock they jump, and they and their derivatives are NaN."""
    i, j, last = ("xyz".index(axis) for axis in (seq if seq.islower() else seq.lower()[::-1]))
    m, k, parity = to_matrix(q), 3 - i - j, 1 if (j - i) % 3 == 1 else -1
    locked = np.hypot(m[..., last, j], m[..., last, k if last == i else last]) <= 1e-7
    m = m if known_false(locked) else m * np.where(locked, np.nan, 1)[..., None, None]
    if last == i:
        first, third = (m[..., i, j], parity * m[..., i, k]), (m[..., j, i], -parity * m[..., k, i])
        second = np.hypot(*first), m[..., i, i]
    else:
        first, third = (parity * m[..., k, j], m[..., k, k]), (parity * m[..., j, i], m[..., i, i])
        second = -parity * m[..., k, i], np.hypot(*first)
    angles = [np.arctan2(*sides) for sides in (first, second, third)]
    return np.stack(angles if seq.islower() else angles[::-1], axis=-1)


@opaque
def dominant(matrix: Array, q: Array) -> Array:
    """`q`, which is the unit eigenvector of this symmetric matrix for its largest eigenvalue, as a function of it."""
    return q.copy()


@frule.register(dominant, ArrayLike, ArrayLike)
def dominant_frule(tangents: Any, f: Function, matrix: Array, q: Array) -> tuple[Array, Array]:
    """(value - K) dq = (1 - q q') dK q, with dq orthogonal to q. Other eigenvalues may repeat."""
    y = f(matrix, q)
    column, row = y[..., :, None], y[..., None, :]
    value, moved = row @ matrix @ column, tangents[1] @ column
    system = value * (np.eye(4) + column * row) - matrix
    return y, np.linalg.solve(system, moved - column * (row @ moved))[..., 0]
