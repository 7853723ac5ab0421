"""Sums of products of Dask arrays, by a NumPy function on each combination of their blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Array = Any


def any_lazy(operands: Sequence[Array]) -> bool:
    return any(type(x) is not np.ndarray and hasattr(x, "chunks") for x in operands)


def matmul_subscripts(a: Array, b: Array) -> str:
    """What `np.matmul` does with operands of these ranks, in `einsum`'s words."""
    stack = "".join(chr(ord("A") + i) for i in range(max(a.ndim, b.ndim) - 2))
    left, right = (stack[len(stack) - max(x.ndim - 2, 0) :] for x in (a, b))
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return f"{left}{rows}j,{right}j{columns}->{stack}{rows}{columns}"


def _partial_sum(contract: Callable[..., Array], summed: int, *blocks: Array) -> Array:
    return np.asarray(contract(*blocks))[(..., *[None] * summed)]


def contract_by_blocks(contract: Callable[..., Array], subscripts: str, operands: Sequence[Array]) -> Array:
    """The lazy result of `contract`, which computes the contraction `subscripts` on NumPy arrays."""
    import dask.array as da

    inputs, output = subscripts.split("->")
    summed = [label for label in dict.fromkeys(inputs) if label not in output + ","]
    dtype = np.result_type(*(x.dtype for x in operands))
    partial_sums = da.blockwise(
        functools.partial(_partial_sum, contract, len(summed)),
        (*output, *summed),
        *(item for x, labels in zip(operands, inputs.split(",")) for item in (da.asarray(x), tuple(labels))),
        token="contract",
        adjust_chunks=dict.fromkeys(summed, 1),
        meta=np.empty((0,) * (len(output) + len(summed)), dtype),
    )
    return partial_sums.sum(axis=tuple(range(-len(summed), 0)), dtype=dtype) if summed else partial_sums
