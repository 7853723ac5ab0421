"""Sums of products of Dask arrays, by a NumPy function on each combination of their blocks."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import dask.array as da
import numpy as np

from ..core.values.aliases import Array, Function
from ..rules.einsum import strong_contract
from ..rules.overriding import override
from ..rules.products import strong_matmul
from .guarded import guarded


@override(strong_matmul, da.Array)
def matmul_by_blocks(a: Array, b: Array) -> da.Array:
    return _by_blocks(strong_matmul, _matmul_subscripts(a, b), (a, b))


@override(strong_contract, da.Array)
def contract_by_blocks(subscripts: str, *operands: Array) -> da.Array:
    return _by_blocks(functools.partial(strong_contract, subscripts), subscripts, operands)


def _matmul_subscripts(a: Array, b: Array) -> str:
    """What `np.matmul` does with operands of these ranks, in `einsum`'s words."""
    stack = "".join(chr(ord("A") + i) for i in range(max(a.ndim, b.ndim) - 2))
    left, right = (stack[len(stack) - max(x.ndim - 2, 0) :] for x in (a, b))
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return f"{left}{rows}j,{right}j{columns}->{stack}{rows}{columns}"


def _partial_sum(contract: Function, summed: int, *blocks: Array) -> Array:
    return np.asarray(contract(*blocks))[(..., *[None] * summed)]


def _by_blocks(contract: Function, subscripts: str, operands: Sequence[Array]) -> Array:
    """The lazy result of `contract`, which computes the contraction `subscripts` on NumPy arrays."""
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
    return guarded(partial_sums.sum(axis=tuple(range(-len(summed), 0)), dtype=dtype) if summed else partial_sums)
