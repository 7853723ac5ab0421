"""Summing tangents, in place where that is safe."""

from __future__ import annotations

import numpy as np

from .tangent import Tangent, field, map_fields, structural, tangent_of
from .thunks import InplaceableThunk, Thunk, unthunk
from .values.aliases import AnyTangent
from .values.arrays import dtype_of, shape_of
from .values.structs import is_container
from .zeros import ZERO, AbstractZero, Symbolic


def copy_tangent(t: AnyTangent) -> AnyTangent:
    """A forced tangent that shares no memory with `t`."""
    t = structural(unthunk(t))
    if isinstance(t, Tangent):
        return map_fields(copy_tangent, t)
    return t.copy() if hasattr(t, "copy") and not isinstance(t, np.generic) else t


def accumulate(acc: AnyTangent, t: AnyTangent) -> AnyTangent:
    """`acc + t`. It may reuse `acc`; it never changes `t`, nor returns memory that `t` holds."""
    if isinstance(t, AbstractZero):
        return acc + t if isinstance(acc, AbstractZero) else acc
    if isinstance(acc, Symbolic):
        return copy_tangent(t) if isinstance(acc, AbstractZero) else acc
    if isinstance(acc, Thunk):  # others may still read the value that it caches
        acc = copy_tangent(acc)
    writable = type(acc) is np.ndarray and acc.flags.writeable and acc.dtype.kind in "fc"
    if writable and isinstance(t, InplaceableThunk):
        return t.add_to(acc)
    t = unthunk(t)
    if isinstance(t, Symbolic) or isinstance(acc, Symbolic):
        return accumulate(acc, t) if isinstance(t, AbstractZero) or isinstance(acc, AbstractZero) else acc + t
    if is_container(acc) or is_container(t) or isinstance(acc, Tangent) or isinstance(t, Tangent):
        return _accumulate_fields(structural(acc), structural(t))
    if (
        writable
        and (type(t) is np.ndarray or isinstance(t, (np.generic, float, int)))
        and shape_of(t) in (acc.shape, ())
        and np.can_cast(dtype_of(t), acc.dtype)
        and not np.may_share_memory(acc, t)
    ):
        acc += t
        return acc
    return acc + t


def _accumulate_fields(acc: AnyTangent, t: AnyTangent) -> AnyTangent:
    if not (isinstance(acc, Tangent) and isinstance(t, Tangent)):
        raise TypeError(
            f"can't add a {type(acc).__name__} and a {type(t).__name__}: map both through chainrules.ProjectTo first."
        )
    # The sum with zeros checks that the two fit. Fields are added afresh, as two of them may share a buffer.
    total = acc + map_fields(lambda part: ZERO, t)
    fields = {key: accumulate(copy_tangent(field(acc, key)), field(t, key)) for key in total._fields}
    return tangent_of(total.primal_type, fields)
