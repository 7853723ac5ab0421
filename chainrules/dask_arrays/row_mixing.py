"""Noticing that a blockwise function mixes rows, so that its result would depend on the chunks.

The function runs again on blocks of two rows, made of the first and the last. A row must give the same result there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..core.errors import DifferentiationError
from ..core.values.aliases import NDArray, Value


class MixedRowsError(DifferentiationError):
    """A blockwise function's result for one row depends on other rows."""


def _differ(a: NDArray, b: NDArray, whole: NDArray, operands: Sequence[Value]) -> bool:
    """Rounding, and the tolerance of an iteration, may depend on the block."""
    if whole.dtype.kind not in "fc":
        return whole.dtype.kind in "biu" and not np.array_equal(a, b)
    floats = [x for x in operands if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]
    size, *others = (np.max(np.abs(x), where=np.isfinite(x), initial=0) for x in map(np.asarray, (whole, *floats)))
    eps = max(np.finfo(x.dtype).eps for x in (whole, *floats))
    return not np.allclose(a, b, 0, eps ** (1 / 3) * size + 16 * eps * max(others, default=0), equal_nan=True)


@np.errstate(all="ignore")
def mixes_rows(
    run: Callable[..., list[NDArray]],
    ndim: int,
    cut: Sequence[bool],
    blocks: Sequence[Value],
    ys: list[NDArray],
    by_rows: Sequence[bool],
) -> bool:
    """Whether `ys = run(*blocks)` did. `cut` and `by_rows` say which blocks and results have rows; others are sums."""
    if not all(isinstance(x, np.ndarray) for x, rows in zip(blocks, cut) if rows):
        return False

    def pair(first: int, second: int) -> list[Value]:
        return [x[np.ix_(*[[first, second]] * ndim)] if rows else x for x, rows in zip(blocks, cut)]

    both = pair(0, -1)
    try:
        firsts, lasts, mixed, again = (run(*operands) for operands in (pair(0, 0), pair(-1, -1), both, both))
    except Exception:  # it has just taken these rows
        return True
    for y, first, last, one, other, rows in zip(ys, firsts, lasts, mixed, again, by_rows):
        if _differ(one, other, y, both):  # it is random, which the pullback reports
            return False
        ends = [(found[(k,) * ndim], y[(k,) * ndim]) for k, found in ((0, first), (-1, last))] if rows else []
        if any(_differ(a, b, y, both) for a, b in ends):
            return True
        if not rows and ndim == 1 and _differ(first + last, 2 * one, np.stack([first, last, y]), both):
            return True
    return False
