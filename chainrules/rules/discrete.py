"""The functions that pass no derivative on: they return booleans, indices or metadata, or round."""

from __future__ import annotations

import numpy as np

from ..core import non_differentiable

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
PREDICATES = (
    *(np.logical_not, np.all, np.any, np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isin),
    *(np.isnan, np.isinf, np.isfinite, np.isneginf, np.isposinf, np.signbit, np.isreal, np.iscomplex),
)
ROUNDING = (np.floor, np.ceil, np.trunc, np.rint, np.round, np.floor_divide, np.spacing)
INDICES = (
    *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.lexsort),
    *(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.digitize),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, np.linalg.matrix_rank),
)
METADATA = (
    *(np.shape, np.ndim, np.size, np.result_type, np.common_type, np.min_scalar_type, np.can_cast),
    *(np.iscomplexobj, np.isrealobj, np.may_share_memory, np.shares_memory, np.einsum_path),
)
NEW_ARRAYS = (np.zeros_like, np.ones_like, np.empty_like)
OUTPUT = (np.array2string, np.array_repr, np.array_str, np.save, np.savetxt, np.savez, np.savez_compressed)
# Not every supported release of NumPy has these.
DEPRECATED = tuple(vars(np)[name] for name in ("fix", "in1d") if name in vars(np))
METHODS = (
    *(ufunc.outer for ufunc in (*COMPARISONS, *LOGICAL, np.floor_divide)),
    *(getattr(ufunc, method) for ufunc in LOGICAL for method in ("reduce", "accumulate", "reduceat")),
)

for _f in (
    *COMPARISONS,
    *LOGICAL,
    *PREDICATES,
    *ROUNDING,
    *INDICES,
    *METADATA,
    *NEW_ARRAYS,
    *OUTPUT,
    *DEPRECATED,
    *METHODS,
):
    non_differentiable(_f)
