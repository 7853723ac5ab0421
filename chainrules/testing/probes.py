"""Random directions that each cover a group of entries. With one entry a group, they read off the whole Jacobian."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .space import Space, weights


def partition(entries: np.ndarray, sizes: np.ndarray, count: int) -> list[np.ndarray]:
    """Split `entries` into about `count` groups of like size, so that a large entry can't hide a small one."""
    if len(entries) <= count:
        return list(entries[:, None])
    ordinary = np.isfinite(sizes) & (sizes > 0)
    groups = [entries[sizes == 0], entries[~np.isfinite(sizes)]]
    if ordinary.any():
        order = np.argsort(sizes[ordinary], kind="stable")
        decades = np.log10(sizes[ordinary][order])
        # Cut evenly by rank, and wherever the size has grown a thousandfold, as far as 4 * count cuts allow.
        bands = (decades - decades[0]) // max(3, (decades[-1] - decades[0]) / (4 * count))
        ranks = np.arange(len(order)) * count // len(order)
        groups += np.split(entries[ordinary][order], np.flatnonzero(np.diff(bands + ranks)) + 1)
    groups = [group for group in groups if len(group)]
    return groups if len(groups) > 1 else np.array_split(entries, max(count, 2))


class Probes:
    """One sparse random vector for each group of a space's entries, each inside the space's own tangent space."""

    def __init__(self, space: Space, groups: Sequence[np.ndarray], scaled: bool, rng: np.random.Generator) -> None:
        self.groups = groups
        self._size = space.size
        self._entries = np.concatenate(groups)
        self._starts = np.cumsum([0, *map(len, groups)])
        self._weights = weights(rng, len(self._entries))
        if scaled:
            self._weights *= space.scale[self._entries]
        if space.constrained:
            vectors = [space.project(self[k]) for k in range(len(groups))]
            supports = [np.union1d(np.flatnonzero(vector), group) for vector, group in zip(vectors, groups)]
            self._entries = np.concatenate(supports)
            self._starts = np.cumsum([0, *map(len, supports)])
            self._weights = np.concatenate([vector[support] for vector, support in zip(vectors, supports)])

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, k: int) -> np.ndarray:
        vector, span = np.zeros(self._size), slice(*self._starts[k : k + 2])
        vector[self._entries[span]] = self._weights[span]
        return vector

    def support(self, k: int) -> np.ndarray:
        return self._entries[slice(*self._starts[k : k + 2])]

    def dot(self, matrix: np.ndarray) -> np.ndarray:
        """Each row's product with each probe. A NaN outside a probe's group doesn't reach it."""
        return np.add.reduceat(matrix[:, self._entries] * self._weights, self._starts[:-1], axis=1)

    def spread(self, matrix: np.ndarray) -> np.ndarray:
        """The typical size of `dot`, whose terms have random signs."""
        return np.hypot.reduceat(np.abs(matrix[:, self._entries] * self._weights), self._starts[:-1], axis=1)

    def any(self, flags: np.ndarray) -> np.ndarray:
        return np.logical_or.reduceat(flags[:, self._entries], self._starts[:-1], axis=1)

    @property
    def norms(self) -> np.ndarray:
        return self.spread(np.ones((1, self._size)))[0]


class Entries:
    """Probes that are the entries themselves: a pushforward gives them all at once."""

    def __init__(self, size: int) -> None:
        self.groups = np.arange(size)[:, None]
        self.norms = np.ones(size)

    def support(self, k: int) -> np.ndarray:
        return self.groups[k]

    def dot(self, matrix: np.ndarray) -> np.ndarray:
        return matrix

    def spread(self, matrix: np.ndarray) -> np.ndarray:
        return np.abs(matrix)

    def any(self, flags: np.ndarray) -> np.ndarray:
        return flags
