"""Checking that a body gives the same result when it runs again.

Forward mode, higher orders and compiled code run a body later than its call. If it draws random numbers, or reads a
global or an object that has changed meanwhile, the derivative would be that of another function.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, name_of
from ..core.values.arrays import numbers_of

_ENTRIES = 512


def excerpt(y: Any) -> Any:
    """A copy of a small array, or of evenly spaced entries of a large one."""
    return y.flat[:: y.size // _ENTRIES | 1]


def agree(excerpts: Iterable[Any], ys: Iterable[Any]) -> bool:
    """Whether floats match their excerpts. The margin allows for rounding, and for a solver that starts warm."""
    for old, y in zip(excerpts, ys):
        new = excerpt(np.asarray(numbers_of(y)))
        if old.dtype.kind in "fc" and old.tobytes() != new.tobytes():
            scale = np.abs(old[np.isfinite(old)]).max(initial=0)
            margin = 1e-4 * scale + 100 * np.finfo(old.dtype).eps * (1 + scale)
            if old.shape != new.shape or not np.allclose(old, new, 0, margin, equal_nan=True):
                return False
    return True


def changed_result(f: Any, when: str) -> DifferentiationError:
    return DifferentiationError(
        f"{name_of(f)} gave another result when it was run again {when}. It draws random numbers, or reads something "
        "that has changed since it was called.\nMake it depend on its arguments alone: pass it the random numbers and "
        "the values that change, and don't write to an argument after the call."
    )
