"""Running a NumPy function on each block of some Dask arrays, as one differentiable call.

The derivative of such a call is another such call, whose function differentiates the first within a block. So every
rule serves as it is, on NumPy arrays, in both directions and to any order.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Spec, dtype_of, is_inexact, shape_of
from ..core.calling import frule, rrule
from ..core.config import HasReverseMode
from ..core.delivery import Delivery
from ..core.lazy import has_unknown_size, is_lazy, rechunk
from ..core.linear import linear_rule
from ..core.primitive import primitive
from ..core.projection import is_zero
from ..core.zeros import NO_TANGENT, ZERO
from .transforms import jvp, vjp

Function = Callable[..., Sequence[Any]]

linear_rule(rechunk, lambda dy, x, *args, **options: dy)  # projection restores the chunks


class Plan:
    """A function of blocks, and how its operands and results relate to whole arrays.

    The first `ndim` axes of a `cut` operand are divided among the calls; any other operand goes whole to each. Each of
    `results` says whether it is cut likewise, or else is the sum over all calls, and gives the rest of its shape.
    """

    def __init__(
        self, name: str, function: Function, ndim: int, cut: Sequence[bool], results: Sequence[tuple[bool, Spec]]
    ) -> None:
        self.name, self.function, self.ndim, self.cut, self.results = name, function, ndim, cut, results

    def __call__(self, *blocks: Any) -> list[Any]:
        blocks = tuple(map(_own, blocks))
        grid = next((x.shape[: self.ndim] for x, cut in zip(blocks, self.cut) if cut), ())
        wanted = [(grid * cut + spec.shape, spec.dtype) for cut, spec in self.results]
        if 0 in grid:
            return [np.zeros(*pair) for pair in wanted]
        found = [np.asarray(y) for y in self.function(*blocks)]
        for y, (shape, dtype) in zip(found, wanted):
            if y.shape != shape or not np.can_cast(y.dtype, dtype, "same_kind"):
                raise ValueError(
                    f"{self.name} gave a block of shape {y.shape} and dtype {y.dtype}, not {shape} and {dtype}.\n"
                    "A blockwise function must give one result for each row, always of the same shape and dtype."
                )
        return [y.astype(dtype, copy=False) for y, (_, dtype) in zip(found, wanted)]


def _own(block: Any) -> Any:
    """A copy, as the function may overwrite what other tasks read. Dask nests it in a list for each whole axis."""
    while type(block) is list:
        (block,) = block
    return block.copy("K") if isinstance(block, np.ndarray) else block


def _whole_rows(x: Any, ndim: int) -> Any:
    """`x` with one chunk along each axis after the first `ndim`, in blocks of about their present size."""
    chunks: dict[int, int] = dict.fromkeys(range(ndim, x.ndim), -1)
    merged = math.prod(x.numblocks[ndim:])
    if merged == 1:
        return x
    if ndim and not has_unknown_size(x):
        chunks[0] = max(1, x.chunksize[0] // merged)
    return x.rechunk(chunks)


def _pick(results: list[Any], k: int, new_axes: int) -> Any:
    return results[k][(*[None] * new_axes, ...)]


@primitive
def on_blocks(plan: Plan, *operands: Any) -> tuple[Any, ...]:
    """The lazy results of the plan."""
    import dask.array as da

    ndim, grid = plan.ndim, tuple(f"row{axis}" for axis in range(plan.ndim))
    indexed: list[Any] = []
    for i, (x, cut) in enumerate(zip(operands, plan.cut)):
        if is_lazy(x) or isinstance(x, np.ndarray):
            x = _whole_rows(x if is_lazy(x) else da.from_array(x, chunks=-1), ndim * cut)
            indexed += [x, (*grid * cut, *(f"{i}.{axis}" for axis in range(ndim * cut, x.ndim)))]
        else:
            indexed += [x, None]
    name = f"{plan.name}-{os.urandom(16).hex()}"
    packed = da.blockwise(Delivery(plan), grid, *indexed, name=name, meta=np.empty((0,) * ndim, object))
    results = []
    for k, (cut, spec) in enumerate(plan.results):
        rest = {f"own{axis}": length for axis, length in enumerate(spec.shape)}
        y = da.blockwise(
            functools.partial(_pick, k=k, new_axes=0 if cut else ndim),
            (*grid, *rest),
            *(packed, grid),
            new_axes=rest,
            adjust_chunks=None if cut else dict.fromkeys(grid, 1),
            meta=np.empty((0,) * (ndim + spec.ndim), spec.dtype),
        )
        results.append(y if cut or not ndim else y.sum(axis=tuple(range(ndim))))
    return tuple(results)


def _of_some(function: Function, operands: Sequence[Any], varied: Sequence[int], used: Sequence[int]) -> Function:
    """The `used` results, as a function of the `varied` operands."""

    def restricted(*xs: Any) -> Any:
        given = dict(zip(varied, xs))
        results = function(*(given.get(i, x) for i, x in enumerate(operands)))
        return tuple(results[k] for k in used)

    return restricted


def _push(function: Function, varied: Sequence[int], used: Sequence[int], *blocks: Any) -> Any:
    operands, tangents = blocks[: -len(varied)], blocks[-len(varied) :]
    return jvp(_of_some(function, operands, varied, used), [operands[i] for i in varied], tangents)[1]


def _pull(function: Function, varied: Sequence[int], used: Sequence[int], *blocks: Any) -> Any:
    operands, cotangents = blocks[: -len(used)], blocks[-len(used) :]
    return vjp(_of_some(function, operands, varied, used), *(operands[i] for i in varied))[1](cotangents)


@frule.register(on_blocks)
def on_blocks_frule(tangents: Any, f: Any, plan: Plan, *operands: Any) -> Any:
    ys, dxs = f(plan, *operands), tangents[2:]
    varied = [i for i, dx in enumerate(dxs) if not is_zero(dx)]
    used = [k for k, y in enumerate(ys) if is_inexact(y)]
    function = functools.partial(_push, plan.function, varied, used)
    cut = [*plan.cut, *(plan.cut[i] for i in varied)]
    pushed = Plan(f"{plan.name}_tangent", function, plan.ndim, cut, [plan.results[k] for k in used])
    dys = dict(zip(used, f(pushed, *operands, *(dxs[i] for i in varied))))
    return ys, tuple(dys.get(k, NO_TANGENT) for k in range(len(ys)))


@rrule.register(on_blocks, config=HasReverseMode)
def on_blocks_rrule(config: Any, f: Any, plan: Plan, *operands: Any) -> Any:
    wants = getattr(config, "wants", is_inexact)
    varied = [i for i, x in enumerate(operands) if is_inexact(x) and wants(x)]
    results = [
        (plan.cut[i], Spec(shape_of(operands[i])[plan.ndim * plan.cut[i] :], dtype_of(operands[i]))) for i in varied
    ]

    def on_blocks_pullback(dys: Any) -> Any:
        used = [k for k in range(len(plan.results)) if not is_zero(dys[k])]
        function = functools.partial(_pull, plan.function, varied, used)
        cut = [*plan.cut, *(plan.results[k][0] for k in used)]
        pulled = Plan(f"{plan.name}_pullback", function, plan.ndim, cut, results)
        dxs = dict(zip(varied, f(pulled, *operands, *(dys[k] for k in used))))
        return NO_TANGENT, NO_TANGENT, *(dxs.get(i, ZERO) for i in range(len(operands)))

    return f(plan, *operands), on_blocks_pullback
