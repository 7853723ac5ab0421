"""The names under which traces keep their tables of operations."""

from __future__ import annotations

import numpy as np

from ..core.dispatch.primitive import Primitive
from ..core.values.aliases import Function
from ..core.values.spelling import numpy_name

SHAPE_QUERIES = frozenset(
    {np.shape, np.ndim, np.size, np.result_type, np.common_type, np.can_cast, np.iscomplexobj, np.isrealobj}
    | {np.einsum_path, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, "reading_order"}
)
NEW_ARRAYS = frozenset({np.zeros_like, np.ones_like, np.empty_like})
READS_NO_NUMBERS = SHAPE_QUERIES | NEW_ARRAYS | {np.may_share_memory, np.shares_memory}
"""The functions whose results are the same for all arrays of one shape, dtype and layout."""


def shipped_name(f: Function) -> str | None:
    """The name of one of chainrules' own primitives. They lie in packages that a trace may not import."""
    return f.__name__ if isinstance(f, Primitive) and str(f.__module__).startswith("chainrules.") else None


def table_name(f: Function) -> Function | str:
    return shipped_name(f) or numpy_name(f)
