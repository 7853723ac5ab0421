"""Following a function that Numba compiles to its Python source."""

from __future__ import annotations

import copy
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

from ...core.errors import DifferentiationError, name_of, user_line
from ...core.values.arrays import example_of, is_inexact
from ...core.values.trees import leaves, map_leaves
from ...tracing.reruns import agree, largest
from . import context
from .unfollowed import only_constants, unfollowed

_following: ContextVar[bool] = ContextVar("chainrules.adapt.jitted", default=False)


def is_jitted(f: Any) -> bool:
    """Whether `f` was made by Numba's `jit` or `vectorize`."""
    made = str(type(f).__module__).startswith("numba.") and type(getattr(f, "__wrapped__", None)) is FunctionType
    return made and (hasattr(f, "py_func") or getattr(f, "signature", "") is None)


def _snapshot(x: Any) -> Any:
    """Plain values, with copies of what a call can change."""

    def copied(path: Any, leaf: Any) -> Any:
        leaf = example_of(leaf)
        return copy.deepcopy(leaf) if isinstance(leaf, (np.ndarray, np.random.Generator)) else leaf

    return map_leaves(copied, x)


def _rounding(x: Any) -> float:
    return float(np.finfo(np.result_type(x)).eps) if is_inexact(x) else 0.0


def _agree(ours: Any, theirs: Any) -> bool:
    """To half the digits, since Numba rounds otherwise. A result that is all rounding is measured by the others."""
    one, other = ([x for _, x in leaves(y) if np.asarray(x).dtype.kind in "biufc"] for y in (ours, theirs))
    sizes = [largest(x) if is_inexact(x) else 0 for x in other]
    eps = max(map(_rounding, one + other), default=0.0)
    return len(one) == len(other) and all(
        agree(a, b, 0, eps**0.5 * size + 100 * eps * max(sizes)) for a, b, size in zip(one, other, sizes)
    )


def followed(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the source where there is something to differentiate, and check its result against the compiled code's."""
    if only_constants(args, kwargs):
        return unfollowed(f)(*args, **kwargs)
    source = context.callee(f.py_func if hasattr(f, "py_func") else np.vectorize(f.__wrapped__))
    if _following.get():  # the outermost call checks for all
        return source(*args, **kwargs)
    copies = _snapshot((args, kwargs))
    expected = f(*copies[0], **copies[1])
    token = _following.set(True)
    try:
        y = source(*args, **kwargs)
    finally:
        _following.reset(token)
    if not _agree(_snapshot((y, (args, kwargs))), (expected, copies)):
        raise DifferentiationError(
            f"the Python source of {name_of(f)} gave another result than Numba's code for it, at {user_line()}.\n"
            "Numba keeps the globals that it was compiled with, and has its own random state: pass such values as "
            "arguments. To differentiate the source as it is, call its `py_func`."
        )
    return y
