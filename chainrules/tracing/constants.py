"""Guarding the tape against arrays that the user changes after a rule has taken hold of them."""

from __future__ import annotations

import copy
import zlib
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.values.aliases import NDArray, Value
from ..core.values.arrays import generic_vector

COPY_LIMIT = 1 << 18
"""Arrays of up to this many bytes are copied. Larger ones are watched: a copy of the data could exhaust memory."""
_TINY = 1024
_BLOCK = 128
_WEIGHTS = generic_vector(_BLOCK)
_ODD_WEIGHTS = (_WEIGHTS * 2.0**50).astype(np.uint64) | np.uint64(1)


def fingerprint(x: NDArray) -> Any:
    """A value that changes when `x` does.

    For large float arrays it is a weighted sum of each block of entries, which sees reorderings too.
    """
    if x.nbytes <= COPY_LIMIT or x.dtype.hasobject:
        return x.shape, x.tobytes()
    flat = np.asarray(x).ravel("K")
    if flat.dtype.char in "FD":
        flat = flat.view(flat.real.dtype)
    if flat.dtype.char not in "fd":
        return x.shape, zlib.crc32(flat.view(np.uint8).data)
    return x.shape, (flat.dtype.char == "d" and _rounded_sums(flat)) or _exact_sums(flat.view(np.uint8))


@np.errstate(all="ignore")
def _rounded_sums(flat: NDArray) -> tuple[bytes, ...] | None:
    """BLAS sums at the speed of memory. None if a sum is so large that its rounding could hide a change of 1e-11.

    A sample of the entries shows a new column of numbers that are smaller still.
    """
    end = flat.size - flat.size % _BLOCK
    sums = flat[:end].reshape(-1, _BLOCK).dot(_WEIGHTS)
    return (sums.tobytes(), flat[end:].tobytes(), flat[::509].tobytes()) if abs(sums).max() < 3e4 else None


def _exact_sums(data: NDArray) -> tuple[bytes, ...]:
    """Sums of integers, which wrap round. Changes to two top bits cancel, so words are cut with no sign bit there."""
    end = data.size - (data.size - 2) % (8 * _BLOCK)
    sums = np.einsum("ij,j", data[2:end].view(np.uint64).reshape(-1, _BLOCK), _ODD_WEIGHTS)
    return sums.tobytes(), data[:2].tobytes(), data[end:].tobytes()


class Guard:
    """The constant arrays that one tape depends on."""

    __slots__ = ("_copies", "_watched")

    def __init__(self) -> None:
        self._copies: dict[int, NDArray] = {}
        self._watched: dict[int, tuple[NDArray, Any, str]] = {}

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
        else:
            self._watched[id(x)] = x, fingerprint(x), user_line()
        return x

    def verify(self) -> None:
        for entry in self._watched.values():
            self._verify(*entry)

    def release(self) -> None:
        """The forward pass is over: only the tape need hold the copies, so that it frees them as it goes."""
        self._copies.clear()

    @staticmethod
    def _verify(x: NDArray, known: Any, line: str) -> None:
        if fingerprint(x) != known:
            raise DifferentiationError(
                f"an array of shape {x.shape} was changed in place after it was used at {line}, and the derivative "
                "needs its old values.\nPass a .copy() of it there, or make a new array in place of the write."
            )
