"""A `csr_array` from stored entries that may be traced."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..core.errors import TracerError, user_line
from ..core.hooks import Hook
from ..core.values.aliases import Array, NDArray, Shape
from ..core.values.structs import Fields, Struct, register_kind
from ..patterns.reachability import scipy_sparse
from ..tracing.traced import Traced

traceable_csr: Hook[Callable[..., Array]] = Hook("traceable csr_array")


@dataclasses.dataclass(eq=False)
class _Recorded:
    """What `compile` sees, since it records dense arrays only. Rebuilt with plain parts, it is the `csr_array`."""

    data: Array
    indices: NDArray
    indptr: NDArray
    shape: Shape

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TracerError(f"a sparse Jacobian is used at {user_line()}, and a compiled function can only return one.")

    __matmul__ = __rmatmul__ = __mul__ = __rmul__ = __add__ = __radd__ = __sub__ = __rsub__ = __neg__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.__array__()


def _rebuilt(old: _Recorded, changes: Fields) -> Array:
    new = _Recorded(**{**vars(old), **changes})
    if not all(type(part) is np.ndarray for part in (new.data, new.indices, new.indptr)):
        return new
    return _plain(new.data, new.indices, new.indptr, new.shape)


register_kind(_Recorded, Struct(vars, _rebuilt))


def _plain(data: NDArray, indices: NDArray, indptr: NDArray, shape: Shape) -> Array:
    result = scipy_sparse().csr_array((data, indices, indptr), shape=shape)
    result.has_canonical_format = True
    return result


def csr_of(data: Array, indices: NDArray, indptr: NDArray, width: int) -> Array:
    """The result keeps the arrays that it is given, and SciPy's methods may change them."""
    shape = len(indptr) - 1, width
    if not isinstance(data, Traced):
        return _plain(data, indices, indptr, shape)
    if data.owner.records:
        return _Recorded(data, indices, indptr, shape)
    return traceable_csr.target((data, indices, indptr), shape=shape)
