"""Guarding the tape against arrays that the user changes after a rule has taken hold of them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.values.aliases import NDArray, Value

COPY_LIMIT = 1 << 18
"""Arrays of up to this many bytes are copied. Larger ones are watched: a copy of the data could exhaust memory."""
_TINY = 1024
_WIDTH = 2039  # a prime, so that it doesn't line up with an array's own rows
_SPARE = 1 << 20
"""So many bytes of a tape's watched arrays are compared with copies, which is quicker than two checksums."""


def fingerprint(x: NDArray, rows: bool = True) -> Any:
    """A value that changes when any bit of `x` does.

    For a large array it is a checksum, at the speed of memory: the exact sums of the columns of a table of its 64-bit
    words, and a sample, which shows a shuffle. With the sums of its `rows` too, no two or three changes can cancel.
    """
    if x.nbytes <= COPY_LIMIT or x.dtype.hasobject:
        return x.shape, x.tobytes()
    data = np.asarray(x).ravel("K").view(np.uint8)
    end = data.size - data.size % (8 * _WIDTH)
    words = data[:end].view(np.uint64)
    table = words.reshape(-1, _WIDTH)
    sums = (np.add.reduce(table, axis).tobytes() for axis in range(1 + rows))
    return x.shape, *sums, words[::509].tobytes(), data[end:].tobytes()


def _has_fingerprint(known: Any, rows: bool, x: NDArray) -> bool:
    return fingerprint(x, rows) == known


def _has_bytes(shape: tuple[int, ...], known: bytes, x: NDArray) -> bool:
    return x.shape == shape and x.flags.c_contiguous and known.startswith(x.data)  # which compares them in place


def is_overwritten(x: NDArray, old: NDArray) -> bool:
    if x.size < 4096 or x.strides != old.strides:
        return x.tobytes() != old.tobytes()
    return fingerprint(x) != fingerprint(old)


class Guard:
    """The constant arrays that one tape depends on."""

    __slots__ = ("_copies", "_spare", "_watched", "is_wary")

    def __init__(self) -> None:
        self._copies: dict[int, NDArray] = {}
        self._watched: dict[int, tuple[NDArray, Callable[[NDArray], bool], str]] = {}
        self._spare = _SPARE
        self.is_wary = True
        """Whether code that may write runs before the backward pass. If not, half the checksum will do."""

    def keep(self, x: NDArray) -> NDArray:
        """An array that will hold `x`'s present values in the backward pass. A loop's constants are copied once."""
        size = x.nbytes
        if size <= _TINY:
            return x.copy("K")
        if size > COPY_LIMIT:
            return self.watch(x)
        kept = self._copies.get(id(x))
        if kept is None or (type(kept), kept.dtype) != (type(x), x.dtype) or fingerprint(kept) != fingerprint(x):
            kept = self._copies[id(x)] = x.copy("K")
        return kept

    def sparse(self, x: Value, captured: bool) -> Any:
        """`keep`, for a sparse array of SciPy's. One that a function has `captured` may be its workspace."""
        if getattr(x, "format", None) not in ("csr", "csc", "bsr", "coo", "dia"):
            return x if captured else copy.deepcopy(x)
        if hasattr(x, "indptr") and not x.has_canonical_format:  # SciPy sorts these in place, which is no change
            return x.copy()
        twin, hold = (x, self.watch) if captured else (copy.copy(x), self.keep)
        for name, part in vars(x).items():
            if isinstance(part, np.ndarray):
                setattr(twin, name, hold(part))
            elif name == "coords":
                twin.coords = tuple(map(hold, part))
        return twin

    def watch(self, x: NDArray) -> NDArray:
        """Have it be an error if `x` changes before the backward pass."""
        if id(x) in self._watched:
            self._verify(*self._watched[id(x)])
        elif x.nbytes <= self._spare and x.flags.c_contiguous and type(x) is np.ndarray and x.dtype.kind in "fciub":
            self._spare -= x.nbytes
            self._watched[id(x)] = x, partial(_has_bytes, x.shape, x.tobytes()), user_line()
        else:
            self._watched[id(x)] = x, partial(_has_fingerprint, fingerprint(x, self.is_wary), self.is_wary), user_line()
        return x

    def verify(self) -> None:
        for entry in self._watched.values():
            self._verify(*entry)

    def release(self) -> None:
        """The forward pass is over: only the tape need hold the copies, so that it frees them as it goes."""
        self._copies.clear()

    @staticmethod
    def _verify(x: NDArray, is_intact: Callable[[NDArray], bool], line: str) -> None:
        if not is_intact(x):
            raise DifferentiationError(
                f"an array of shape {x.shape} was changed in place after it was used at {line}, and the derivative "
                "needs its old values.\nPass a .copy() of it there, or make a new array in place of the write."
            )
