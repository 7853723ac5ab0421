"""`x.flat` of a traced array."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.values.aliases import Array
from ..core.values.arrays import as_array


class Flat:
    """`x.flat`: the entries in C order, to read and to write."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def _index(self, index: Any) -> Any:
        size = self.array.size
        if isinstance(index, (int, np.integer)):
            flat: Any = range(size)[index]
        else:
            flat = np.arange(*index.indices(size)) if isinstance(index, slice) else np.arange(size)[index]
        return np.unravel_index(flat, self.array.shape or (1,))

    def __len__(self) -> int:
        return self.array.size

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return (self.array if self.array.shape else self.array[None])[self._index(index)]

    def __setitem__(self, index: Any, values: Any) -> None:
        at = self._index(index)
        values = as_array(values)
        if np.ndim(values) and np.shape(values) != np.shape(at[0]):
            values = np.resize(values, np.shape(at[0]))  # NumPy repeats the values; it doesn't broadcast them
        (self.array if self.array.shape else self.array[None])[at] = values
