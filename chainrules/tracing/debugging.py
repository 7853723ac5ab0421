"""`debug()`: stop at the first derivative that is not finite."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..core.errors import name_of, user_line
from ..core.values.aliases import Function
from ..core.values.arrays import numbers_of
from ..core.values.spelling import numpy_name
from ..core.values.trees import leaves
from .running import running_traces

_on = ContextVar("chainrules.debug", default=False)
is_debugging = _on.get


@contextlib.contextmanager
def debug() -> Iterator[None]:
    """Raise `FloatingPointError` at the first operation in the block whose derivative is not finite.

    The block may lie around a differentiation or inside one. The error names the operation and the user's line.
    Reverse mode meets operations last to first.
    """
    token = _on.set(True)
    watched = [trace for trace in running_traces() if not trace.debugging]
    for trace in watched:
        trace.debugging, trace.fast = True, False
    try:
        yield
    finally:
        _on.reset(token)
        for trace in watched:
            trace.debugging, trace.fast = False, trace.live


def describe_call(f: Function) -> str:
    return f"{name_of(numpy_name(f))}, called at {user_line()}"


def require_finite(derivative: Any, call: str) -> None:
    for _, leaf in leaves(derivative):
        leaf = numbers_of(leaf)
        if isinstance(leaf, (np.ndarray, np.generic, float, complex)) and not np.isfinite(leaf).all():
            at = tuple(map(int, np.argwhere(~np.isfinite(np.atleast_1d(leaf)))[0]))
            entry = f" in entry {list(at)}" if np.ndim(leaf) else ""
            raise FloatingPointError(
                f"the derivative of {call} is {np.atleast_1d(leaf)[at]}{entry}.\n"
                "Keep its argument finite and away from the singular point, as in np.sqrt(np.where(x > 0, x, 1))."
            )
