"""Rotations. SciPy gives each new quaternion, with its choice of sign, and a formula gives the derivatives."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import transform

from .... import constant_call, ignore_derivatives, with_value
from ..._classes import Twin, mirror_with_twin
from ..._mirrors import Array, unsupported
from ..._values import in_double
from . import _quaternions as quaternions


def _scipys(quat: Array) -> Any:
    return transform.Rotation(np.array(quat), normalize=False)


def _made(constructor: str, *args: Any, **kwargs: Any) -> Array:
    """The quaternion that one of SciPy's constructors gives."""
    return getattr(transform.Rotation, constructor)(*args, **kwargs).as_quat()


def _read(quat: Array, method: str, *args: Any, **kwargs: Any) -> Array:
    """The array or the quaternion that one of SciPy's methods gives."""
    y = getattr(_scipys(quat), method)(*args, **kwargs)
    return y.as_quat() if isinstance(y, transform.Rotation) else y


def _best_fit(a: Array, b: Array, weights: Array) -> tuple[Array, Array]:
    rotation, distance = transform.Rotation.align_vectors(a, b, weights)
    return rotation.as_quat(), np.float64(distance)


def _turn(quat: Array) -> Turn:
    return Turn(quat, like=transform.Rotation)


def _in_radians(angles: Any, degrees: bool) -> Array:
    return np.deg2rad(in_double(angles)) if degrees else in_double(angles)


def _normalised(quat: Array, normalize: bool = True, copy: bool = True, scalar_first: bool = False) -> Turn:
    quat = in_double(quat)
    value = constant_call(_made, "from_quat", quat, scalar_first=scalar_first)
    quat = np.roll(quat, -1, axis=-1) if scalar_first else quat.copy()
    return _turn(with_value(quaternions.unit(quat), value) if normalize else quat)


@dataclass(eq=False, repr=False)
class Turn(Twin):
    """One rotation, or an array of them."""

    quat: Array

    @classmethod
    def of(cls, theirs: Any) -> Turn:
        return theirs if isinstance(theirs, Turn) else _turn(theirs.as_quat())

    def as_scipys(self) -> Any:
        return _adopted(_scipys(self.quat))

    @staticmethod
    def from_quat(quat: Array, *, scalar_first: bool = False) -> Turn:
        return _normalised(quat, scalar_first=scalar_first)

    @staticmethod
    def from_rotvec(rotvec: Array, degrees: bool = False) -> Turn:
        rotvec = in_double(rotvec)
        value = constant_call(_made, "from_rotvec", rotvec, degrees)
        return _turn(with_value(quaternions.from_vector(_in_radians(rotvec, degrees)), value))

    @staticmethod
    def from_mrp(mrp: Array) -> Turn:
        mrp = in_double(mrp)
        value, square = constant_call(_made, "from_mrp", mrp), quaternions.squared_length(mrp)
        return _turn(with_value(np.concatenate([2 * mrp, 1 - square], axis=-1) / (1 + square), value))

    @staticmethod
    def from_euler(seq: str, angles: Array, degrees: bool = False) -> Turn:
        value = constant_call(_made, "from_euler", seq, in_double(angles), degrees)
        halves = np.reshape(_in_radians(angles, degrees), (*value.shape[:-1], len(seq), 1)) / 2
        steps = np.sin(halves) * np.eye(4)[["xyz".index(axis) for axis in seq.lower()]] + np.cos(halves) * np.eye(4)[3]
        order = [steps[..., i, :] for i in range(len(seq))]
        return _turn(with_value(functools.reduce(quaternions.product, order[::-1] if seq.islower() else order), value))

    @staticmethod
    def from_matrix(matrix: Array, *, assume_valid: bool = False) -> Turn:
        """SciPy takes the nearest rotation. If it may assume one, it reads the largest row of K + 1 = 4 q q'."""
        matrix = in_double(matrix)
        value = constant_call(_made, "from_matrix", matrix, **({"assume_valid": True} if assume_valid else {}))
        k = quaternions.agreement(matrix)
        if not assume_valid:
            return _turn(quaternions.dominant(k, value))
        row = np.argmax(np.diagonal(k, axis1=-2, axis2=-1), axis=-1)[..., None, None]
        return _turn(with_value(quaternions.unit(np.take_along_axis(k + np.eye(4), row, -2)[..., 0, :]), value))

    @staticmethod
    def concatenate(rotations: Any) -> Turn:
        if isinstance(rotations, Rotation):
            return _turn(rotations.as_quat())
        return _turn(np.concatenate([np.atleast_2d(rotation.as_quat()) for rotation in rotations]))

    @staticmethod
    def align_vectors(
        a: Array, b: Array, weights: Array = None, return_sensitivity: bool = False
    ) -> tuple[Turn, Array]:
        if return_sensitivity:
            raise unsupported("spatial.transform.Rotation.align_vectors with `return_sensitivity`", "Leave it out.")
        a, b = np.atleast_2d(in_double(a), in_double(b))
        weights = np.ones(len(a)) if weights is None else in_double(weights)
        value, distance = constant_call(_best_fit, a, b, weights)
        if np.any(np.isinf(weights)):
            raise unsupported("spatial.transform.Rotation.align_vectors with infinite `weights`", "Use a large one.")
        if len(a) > 1:
            turn = _turn(quaternions.dominant(quaternions.agreement((weights[:, None] * a).T @ b), value))
        else:  # the shortest way, which opposite vectors don't have
            u, v = quaternions.unit(b[0]), quaternions.unit(a[0])
            quat = np.concatenate([np.cross(u, v), quaternions.squared_length(u + v) / 2])
            turn = _turn(with_value(quaternions.unit(quat * np.sign(ignore_derivatives(quat) @ value)), value))
        return turn, with_value(np.sqrt(np.sum(weights[:, None] * np.square(a - turn.apply(b)))), distance)

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        quat = self.quat.copy()
        if canonical:
            chosen = constant_call(_read, quat, "as_quat", True)
            quat = np.where(np.sum(ignore_derivatives(quat) * chosen, axis=-1, keepdims=True) < 0, -quat, quat)
        return np.roll(quat, 1, axis=-1) if scalar_first else quat

    def as_matrix(self) -> Array:
        return quaternions.to_matrix(self.quat)

    def as_rotvec(self, degrees: bool = False) -> Array:
        vector = quaternions.to_vector(self.as_quat(True))
        return np.rad2deg(vector) if degrees else vector

    def as_mrp(self) -> Array:
        quat = np.where(self.quat[..., 3:] < 0, -self.quat, self.quat)
        return quat[..., :3] / (1 + quat[..., 3:])

    def as_euler(self, seq: str, degrees: bool = False, **options: Any) -> Array:
        value = constant_call(_read, self.quat, "as_euler", seq, degrees, **options)
        angles = quaternions.to_angles(self.quat, seq)
        return with_value(np.rad2deg(angles) if degrees else angles, value)

    def magnitude(self) -> Array:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def apply(self, vectors: Array, inverse: bool = False) -> Array:
        vectors, matrix = in_double(vectors), self.as_matrix()
        if vectors.shape[-1:] != (3,):
            raise ValueError(f"the last axis of the vectors must have 3 entries; their shape is {vectors.shape}.")
        matrix = matrix if inverse else np.swapaxes(matrix, -1, -2)
        return vectors @ matrix if self.single else (vectors[..., None, :] @ matrix)[..., 0, :]

    def inv(self) -> Turn:
        return _turn(self.quat * quaternions.CONJUGATE)

    def mean(self, weights: Array = None, axis: Any = None) -> Turn:
        value = constant_call(_read, self.quat, "mean", weights, *(() if axis is None else (axis,)))
        quat = np.atleast_2d(self.quat)
        terms = (quat if weights is None else in_double(weights)[..., None] * quat)[..., :, None] * quat[..., None, :]
        axes = range(quat.ndim - 1) if axis is None else np.atleast_1d(axis) % (quat.ndim - 1)
        return _turn(quaternions.dominant(np.sum(terms, axis=tuple(set(axes))), value))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation):
            return NotImplemented
        return _turn(quaternions.unit(quaternions.product(self.quat, Turn.of(other).quat)))

    def __rmul__(self, other: Any) -> Any:
        return Turn.of(other) * self if isinstance(other, Rotation) else NotImplemented

    def __pow__(self, n: Any, modulus: None = None) -> Turn:
        value = constant_call(_read, self.quat, "__pow__", n, modulus)
        quat = quaternions.from_vector(n * self.as_rotvec())
        return _turn(
            with_value(quat * np.sign(np.sum(ignore_derivatives(quat) * value, axis=-1, keepdims=True)), value)
        )

    @property
    def single(self) -> bool:
        return self.quat.ndim == 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.quat.shape[:-1]

    def _several(self) -> Array:
        if self.single:
            raise TypeError("a single rotation has no length, and can't be indexed.")
        return self.quat

    def __len__(self) -> int:
        return len(self._several())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Turn]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, indexer: Any) -> Turn:
        return _turn(self._several()[indexer, ...].copy())

    def __setitem__(self, indexer: Any, value: Any) -> None:
        self._several()[indexer, ...] = value.as_quat()

    def approx_equal(self, other: Any, atol: Any = None, degrees: bool = False) -> Any:
        return constant_call(_are_close, self.quat, other.as_quat(), atol, degrees)


def _are_close(p: Array, q: Array, *options: Any) -> Array:
    return _scipys(p).approx_equal(_scipys(q), *options)


def _adopted(x: Any) -> Any:
    """SciPy's methods make objects of its own class, whatever the class of `self`."""
    if type(x) is tuple:
        return tuple(map(_adopted, x))
    return type.__call__(Rotation, x.as_quat(), normalize=False) if type(x) is transform.Rotation else x


_CONSTANT = ("identity", "random", "create_group", "from_davenport", "reduce", "__getitem__")
Rotation = mirror_with_twin(transform.Rotation, Turn, _normalised, _adopted, _CONSTANT)
Rotation.__iter__ = lambda self: iter([self[i] for i in range(len(self))])


@dataclass(eq=False, repr=False)
class Path(Twin):
    """From each of the rotations, a turn about one axis leads to the next."""

    times: Array
    rotations: Turn
    rotvecs: Array

    @classmethod
    def of(cls, theirs: Any) -> Path:
        return cls(theirs.times, Turn.of(theirs.rotations), theirs.rotvecs, like=transform.Slerp)

    def __call__(self, times: Array) -> Turn:
        times = in_double(times)
        if times.ndim > 1 or np.any((times < self.times[0]) | (times > self.times[-1])):
            raise ValueError("the times must be a number or a vector, within the range of the key times.")
        leg = np.searchsorted(ignore_derivatives(self.times)[1:-1], ignore_derivatives(times))
        start, stop = np.take(self.times, leg), np.take(self.times, leg + 1)
        step = quaternions.from_vector(np.take(self.rotvecs, leg, 0) * ((times - start) / (stop - start))[..., None])
        return _turn(np.take(self.rotations.quat, leg, 0)) * _turn(step)


def _path(times: Array, rotations: Any) -> Path:
    times, turns = in_double(times), Turn.of(rotations)
    if times.ndim != 1 or turns.shape != times.shape or len(times) < 2 or np.any(times[1:] <= times[:-1]):
        raise ValueError("Slerp needs two or more rising times, and a rotation for each.")
    return Path(times, turns[:-1], (turns[:-1].inv() * turns[1:]).as_rotvec(), like=transform.Slerp)


Slerp = mirror_with_twin(transform.Slerp, Path, _path, _adopted)
