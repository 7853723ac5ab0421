"""The memory that the batches of one trace take, for a caller that can start again with fewer examples."""

from __future__ import annotations

import functools
import weakref

import numpy as np

from ..core.values.aliases import Array, NDArray
from ..core.values.arrays import example_of

_CACHE_BYTES = 1 << 20
"""NumPy's loops gain nothing from a larger batch, and lose the processor's cache."""
_PRODUCT_ROWS, _ARRAY_BYTES = 32, 1 << 25
"""But a matrix product needs this many examples to run at speed. It gets them if they fit in that many bytes."""
LIVE_BYTES = 1 << 28
"""The most for all the batches that are in use at one time."""
_WORTH_COUNTING = 1 << 12


def fitting(example_bytes: int) -> int:
    """How many examples of this size to take at once."""
    return max(_CACHE_BYTES // (example_bytes or 1), min(_PRODUCT_ROWS, _ARRAY_BYTES // (example_bytes or 1)))


@functools.cache
def keep_freed_memory() -> None:
    """For a caller that runs many batches. Between them glibc would return its heap, and fault each page in again.

    It keeps up to twice the size of the largest block that has been freed (see M_MMAP_THRESHOLD in mallopt(3)).
    """
    np.empty(_ARRAY_BYTES // 2, np.uint8)


class TooManyExamples(BaseException):
    """Not an `Exception`, so that no function on the way catches it."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting


class Footprint:
    def __init__(self, size: int) -> None:
        self.size = size
        self._arrays: list[weakref.ref[NDArray]] = []
        self._bytes = 0
        """Those of the arrays that were alive at the last count, and of all that were made since."""

    def allows(self, example_bytes: int) -> bool:
        """It is lenient, since starting again throws work away."""
        return example_bytes * self.size <= 4 * _CACHE_BYTES or self.size <= fitting(example_bytes)

    def expect(self, example_bytes: int) -> None:
        """A batch of examples of this size is about to be made."""
        if not self.allows(example_bytes):
            raise TooManyExamples(min(fitting(example_bytes), self.size // 2))

    def note(self, batch: Array) -> None:
        array = batch if type(batch) is np.ndarray else example_of(batch)
        if type(array) is not np.ndarray or array.nbytes < _WORTH_COUNTING:
            return
        memory = array.base if type(array.base) is np.ndarray else array
        self._arrays.append(weakref.ref(memory))
        self._bytes += memory.nbytes
        if self._bytes > LIVE_BYTES:
            alive = {id(x): x for reference in self._arrays if (x := reference()) is not None and x.size >= self.size}
            self._arrays, self._bytes = list(map(weakref.ref, alive.values())), sum(x.nbytes for x in alive.values())
            if self._bytes > LIVE_BYTES // 2:
                raise TooManyExamples(self.size // 4)
