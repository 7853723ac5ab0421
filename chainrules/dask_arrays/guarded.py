"""The Dask arrays that a rule gets. They refuse to be computed unasked while it runs.

Dask computes an array when NumPy converts it, when Python asks for its truth, and when it lacks a NumPy function. Each
of those happens inside a method of the array, and starts by asking it for its `__dask_postcompute__`.
"""

from __future__ import annotations

import functools
from contextvars import ContextVar
from types import FunctionType

import dask.array as da

from ..core.errors import ArrayKindError, DifferentiationError, user_line
from ..core.values.aliases import Function, Value

_EXPLICIT = {"compute_chunk_sizes", "store", "to_zarr", "to_hdf5", "to_tiledb", "to_delayed", "to_dask_dataframe"}
_FIX = (
    "Apply it to each block of rows with chainrules.blockwise, write it with functions that Dask has, or call "
    ".compute() on the data first if it fits in memory."
)

in_rule = ContextVar("in_rule", default=False)
_method = ContextVar("method", default="")
"""The method through which the rule has called into Dask."""


class NotLazyError(ArrayKindError):
    """An operation on a Dask array can't be differentiated without computing the array."""

    def __init__(self, what: str, why: str, fix: str = "") -> None:
        super().__init__(what, why, fix or _FIX)

    def __str__(self) -> str:
        what, why, fix = self.args
        return f"{what} can't stay lazy on a Dask array, at {self._line}: {why}\n{fix}"


class GuardedArray(da.Array):  # type: ignore[misc]
    """Inside a rule, what its methods return is guarded too. Anywhere else it is an ordinary Dask array."""

    def __dask_postcompute__(self) -> Value:
        method = _method.get()
        if method in ("__bool__", "__int__", "__float__", "__complex__", "__index__"):
            fix = "Choose with np.where in place of a branch, or ask for the value with .compute()."
            raise NotLazyError("a branch on a value", "it would compute the data for a branch or a number.", fix)
        if method:
            raise NotLazyError(f"Dask's {method}", "it would pull the whole array into memory.")
        return super().__dask_postcompute__()


def require_graphs() -> None:
    if da.array_expr_enabled():
        raise DifferentiationError(
            f"Dask's query-planning arrays are not supported, at {user_line()}.\nUnset DASK_ARRAY__QUERY_PLANNING, or "
            "the setting array.query-planning, before dask.array is imported."
        )


def guarded(x: Value) -> Value:
    """`x`, or the entries of a list or tuple, with a guarded copy for each Dask array. That copies no data."""
    if type(x) in (list, tuple):
        return type(x)(map(guarded, x))
    if type(x) is not da.Array:
        return x
    require_graphs()
    return GuardedArray(x.dask, x.name, x.chunks, meta=x)


def _guarding(method: Function) -> Function:
    @functools.wraps(method)
    def call(*args: Value, **kwargs: Value) -> Value:
        if _method.get() or not in_rule.get():
            return method(*args, **kwargs)
        token = _method.set(method.__name__)
        try:
            return guarded(method(*args, **kwargs))
        finally:
            _method.reset(token)

    return call


for _name, _member in vars(da.Array).items():
    if _name in ("T", "real", "imag"):
        setattr(GuardedArray, _name, property(_guarding(_member.fget)))
    elif isinstance(_member, FunctionType) and _name not in _EXPLICIT and not _name.startswith("__dask"):
        setattr(GuardedArray, _name, _guarding(_member))
