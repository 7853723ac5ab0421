"""Checking that a function which is run more than once for one derivative gives the same result each time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError
from ..core.values.aliases import Array
from ..core.values.arrays import dtype_of, example_of, is_inexact, numbers_of
from ..core.values.trees import leaves


def same_floats(a: Any, b: Any, *, normwise: bool = False) -> bool:
    """Whether two results hold the same floats, up to rounding. Sparse and lazy arrays aren't compared.

    Rounding is relative to each entry, or with `normwise` to the largest entry of its array.
    """
    one, other = ({path: numbers_of(x) for path, x in leaves(y) if is_inexact(x)} for y in (a, b))
    return one.keys() == other.keys() and all(_same(x, other[path], normwise) for path, x in one.items())


def _same(a: Any, b: Any, normwise: bool) -> bool:
    if not all(isinstance(x, (np.ndarray, np.generic, float, complex)) for x in (a, b)) or np.array_equal(a, b):
        return True
    rtol = 1e3 * np.finfo(dtype_of(b)).eps
    return agree(a, b, rtol, rtol * largest(b) if normwise else 0.0)


def agree(a: Array, b: Array, rtol: float, atol: float) -> bool:
    """The one comparison of two runs' numbers. Each caller knows how far its runs may differ."""
    return np.shape(a) == np.shape(b) and bool(np.allclose(a, b, rtol, atol, equal_nan=True))


def largest(x: Array) -> float:
    """The largest finite size among the entries."""
    return float(np.max(np.abs(x * 1.0), where=np.isfinite(x), initial=0))


def not_repeatable(function: str, line: str) -> DifferentiationError:
    return DifferentiationError(
        f"{function}, called at {line}, gave another result when it was run again.\n"
        "Make it depend on its arguments alone: draw random numbers outside it, and pass them in. A rule "
        "inside it must give the same value as its function."
    )


def has_zeros(values: Iterable[Any]) -> bool:
    """Whether one of these floats is all zeros. Equal results then say little: `c * x` is 0 at 0, whatever `c` is."""
    for x in map(example_of, values):
        if type(x) is np.ndarray:
            if x.size and x.item(0) == 0 and not x.any():
                return True
        elif isinstance(x, (np.generic, float, complex)) and x == 0:
            return True
    return False
