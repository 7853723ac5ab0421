"""A Dask array's entries as a vector that fits in memory, for judging a singular step.

Each block has as many places in the vector. If it has more entries, they are dealt to those in turn, and summed.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import dask
import dask.array as da
import numpy as np

from ..core.values.aliases import NDArray

_MOST = 2**18


def _places(x: da.Array) -> int:
    most = max(1, _MOST // x.npartitions)
    return int(size) if 0 < (size := math.prod(x.chunksize)) < most else most


def _pool(block: NDArray, places: int) -> NDArray:
    padded = np.pad(np.ravel(block), (0, -np.size(block) % places))
    return padded.reshape(-1, places).sum(axis=0, dtype=np.result_type(block, float))  # type: ignore[no-any-return]


def pooled(x: da.Array) -> NDArray:
    pools = [dask.delayed(_pool)(block, _places(x)) for block in x.to_delayed().ravel()]
    return np.concatenate(dask.compute(*pools))


def spread(entries: Callable[[int], NDArray], like: da.Array) -> da.Array:
    pools = entries(like.npartitions * _places(like)).reshape(*like.numblocks, -1)
    axes = tuple(range(like.ndim))
    return da.blockwise(
        lambda block, pool: np.resize(pool[0], np.shape(block)),
        axes,
        *(like, axes),
        *(da.from_array(pools, chunks=(*[1] * like.ndim, -1)), (*axes, like.ndim)),
        align_arrays=False,
        adjust_chunks=dict(enumerate(like.chunks)),
        meta=np.empty((0,) * like.ndim, pools.dtype),
    )
