"""Lists of floating-point numbers and arrays, seen as vectors of real coordinates."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence

import numpy as np

from ..core.values.aliases import AnyTangent, Array
from ..core.values.arrays import dtype_of, shape_of
from ..core.zeros import ZERO, AbstractZero


def is_sparse(x: Array) -> bool:
    return hasattr(x, "tocoo") and hasattr(x, "asformat")


class Leaf:
    """One number or array. A complex entry has two coordinates, and a sparse array only those that it stores."""

    def __init__(self, name: str, like: Array) -> None:
        self.name, self.like = name, like
        self.shape, self.dtype = shape_of(like), dtype_of(like)
        self.parts = 2 if self.dtype.kind == "c" else 1
        self._wide = np.dtype(complex if self.parts == 2 else float)
        self._stored = like.tocoo(copy=True) if is_sparse(like) else None
        entries = like if self._stored is None else self._stored.data
        self.point = np.array(entries, self._wide).ravel().view(float)
        self.size = self.point.size
        self.eps = float(max(np.finfo(self.dtype).eps, np.finfo(float).eps))
        self.span = slice(0, self.size)

    def widened(self) -> Leaf:
        """The same values, in double precision at least."""
        narrow = self.dtype.itemsize < self._wide.itemsize
        return Leaf(self.name, self.like.astype(self._wide)) if narrow else self

    def make(self, coordinates: np.ndarray) -> Array:
        """A new value of the same class, dtype and memory order."""
        like, entries = self.like, coordinates.view(self._wide)
        if isinstance(like, np.ndarray):
            new = like.copy("K")
            np.asarray(new)[...] = entries.reshape(self.shape)
            return new
        if isinstance(like, (np.generic, float, complex)):
            return type(like)(entries[0])
        if self._stored is None:
            return np.zeros_like(like) + entries.reshape(self.shape).astype(self.dtype)
        new = (like if like.format in ("csr", "csc") else self._stored).copy()
        new.data[...] = entries
        return new.asformat(like.format)

    def make_tangent(self, coordinates: np.ndarray) -> Array:
        if isinstance(self.like, np.ndarray):
            return coordinates.view(self._wide).reshape(self.shape).astype(self.dtype)
        return self.make(coordinates)

    def read(self, x: Array) -> np.ndarray:
        """The coordinates of a value or a tangent. They are NaN if it has another shape, or has turned complex."""
        if type(x) is np.ndarray and x.shape == self.shape and x.dtype == self.dtype and self._stored is None:
            return x.astype(self._wide).ravel().view(float)
        if isinstance(x, AbstractZero):
            return np.zeros(self.size)
        if shape_of(x) != self.shape:
            return np.full(self.size, np.nan)
        if self._stored is not None:
            if is_sparse(x) and x.ndim == 2 and self.size:
                x = x.tocsr()[self._stored.coords]
            else:
                x = np.asarray(x.toarray() if is_sparse(x) else x)[self._stored.coords]
        entries = np.asarray(x.toarray() if is_sparse(x) else x)
        if self.parts == 1 and entries.dtype.kind == "c":
            entries = np.where(entries.imag == 0, entries.real, np.nan)
        return entries.astype(self._wide).ravel().view(float)

    def label(self, coordinate: int) -> str:
        """How a user would write this coordinate."""
        entry, part = divmod(coordinate, self.parts)
        if self._stored is None:
            index = np.unravel_index(entry, self.shape)
        else:
            index = tuple(axis[entry] for axis in self._stored.coords)
        where = f"[{', '.join(map(str, index))}]" if index else ""
        return self.name + where + ("" if self.parts == 1 else (".real", ".imag")[part])


class Space:
    """Leaves laid end to end. `project` maps a vector into the subspace that their tangents are confined to."""

    def __init__(self, leaves: Sequence[Leaf], project: Callable[[np.ndarray], np.ndarray] | None = None) -> None:
        self.leaves = [copy.copy(leaf) for leaf in leaves]
        self.size = 0
        for leaf in self.leaves:
            leaf.span = slice(self.size, self.size + leaf.size)
            self.size += leaf.size
        self.constrained = project is not None
        self.project = project or (lambda vector: vector)
        self.point = _joined([leaf.point for leaf in leaves])
        self.eps = np.repeat([leaf.eps for leaf in leaves], [leaf.size for leaf in leaves])
        magnitudes = [_magnitudes(leaf) for leaf in leaves]
        self.magnitude = _joined(magnitudes)
        self.scale = _joined([_scales(part) for part in magnitudes])
        """For each coordinate, a power of two: the size of a step that would change it thoroughly."""

    def widened(self) -> Space:
        return Space([leaf.widened() for leaf in self.leaves], self.project if self.constrained else None)

    def __add__(self, other: Space) -> Space:
        def project(vector: np.ndarray) -> np.ndarray:
            return np.concatenate([self.project(vector[: self.size]), other.project(vector[self.size :])])

        return Space([*self.leaves, *other.leaves], project if self.constrained or other.constrained else None)

    def values(self, vector: np.ndarray) -> list[Array]:
        return [leaf.make(vector[leaf.span]) for leaf in self.leaves]

    def tangents(self, vector: np.ndarray) -> list[AnyTangent]:
        """A tangent for each leaf: `ZeroTangent()` for those that `vector` doesn't touch, as engines would pass."""
        parts = ((leaf, vector[leaf.span]) for leaf in self.leaves)
        return [leaf.make_tangent(part) if np.count_nonzero(part) else ZERO for leaf, part in parts]

    def dense_tangents(self, vector: np.ndarray) -> list[Array]:
        return [leaf.make_tangent(vector[leaf.span]) for leaf in self.leaves]

    def read(self, parts: Sequence[Array]) -> np.ndarray:
        return _joined([leaf.read(part) for leaf, part in zip(self.leaves, parts, strict=True)])

    def random(self, rng: np.random.Generator, scaled: bool) -> np.ndarray:
        """A random tangent with no entry near zero. If `scaled`, its entries are as large as those of the point."""
        return self.project(weights(rng, self.size) * (self.scale if scaled else 1))

    def nearby(self, rng: np.random.Generator) -> np.ndarray:
        """A random point close to this one."""
        return self.point + self.random(rng, scaled=True) / 64

    def leaf_of(self, coordinate: int) -> Leaf:
        return next(leaf for leaf in self.leaves if coordinate < leaf.span.stop)

    def label(self, coordinate: int) -> str:
        leaf = self.leaf_of(coordinate)
        return leaf.label(coordinate - leaf.span.start)


def weights(rng: np.random.Generator, count: int) -> np.ndarray:
    """Random numbers of size 1/2 to 1 and of either sign. They are exact in float16, so no cast changes them."""
    odd = rng.integers(-128, 128, count) * 2 + 1
    return (odd + np.copysign(256, odd)) / 512


def largest(*vectors: np.ndarray) -> float:
    """The size of the largest finite entry."""
    return max(float(np.abs(vector[np.isfinite(vector)]).max(initial=0)) for vector in vectors)


def typical(vector: np.ndarray) -> float:
    """The median size of the finite entries that are not 0, or 0 if there are none."""
    sizes = np.sort(np.abs(vector[np.isfinite(vector) & (vector != 0)]))
    return float(sizes[len(sizes) // 2]) if len(sizes) else 0.0


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts) if parts else np.zeros(0)


def _magnitudes(leaf: Leaf) -> np.ndarray:
    sizes = np.abs(leaf.point) if leaf.parts == 1 else np.abs(leaf.point.view(complex)).repeat(2)
    return np.where(np.isfinite(sizes), sizes, 0)


def _scales(magnitudes: np.ndarray) -> np.ndarray:
    """An entry's own size, unless it is small only by chance: smaller than most of its neighbours, and than 1."""
    least = min(typical(magnitudes) or 1.0, 1.0)
    return np.ldexp(1.0, np.frexp(np.maximum(magnitudes, least))[1] - 1)
