"""Running a NumPy function on each block of some Dask arrays, as one differentiable call.

The derivative of such a call is another such call, whose function differentiates the first within a block. So every
rule works unchanged, on NumPy arrays, in both directions and to any order.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence

import numpy as np

from ..core.authoring.calling import frule, rrule
from ..core.authoring.linear import linear_rule
from ..core.authoring.overrides import ignore_derivatives
from ..core.authoring.strong_zero import count_mends
from ..core.dispatch.config import HasReverseMode, RuleConfig
from ..core.dispatch.primitive import primitive
from ..core.dispatch.terms import MACHINERY, declare_terms
from ..core.errors import user_line
from ..core.projection import is_zero
from ..core.values.aliases import AnyTangent, Array, DType, Function, NDArray, Pullback, Value
from ..core.values.arrays import Spec, acts_differently, dtype_of, has_unknown_size, is_inexact, shape_of
from ..core.zeros import NO_TANGENT, ZERO
from ..engine.singular.probe import reporting
from ..engine.transforms import jvp, vjp
from ..tracing.reruns import not_repeatable, same_floats
from .chunking import is_lazy, rechunk
from .delivery import Delivery
from .row_mixing import MixedRowsError, mixes_rows

Results = tuple[Array, ...]

declare_terms(__name__, MACHINERY)
linear_rule(rechunk, lambda dy, x, *args, **options: dy)  # projection restores the chunks


class Plan:
    """A function of blocks, and how its operands and results relate to whole arrays.

    `cut` has a flag for each operand. If it is set, the operand's first `ndim` axes are divided among the calls; if
    not, the operand goes whole to each. `results` has a pair for each result: whether it is cut in the same way (if
    not, it is summed over the calls), and its dtype and the shape of its other axes.
    """

    def __init__(
        self, name: str, function: Function, ndim: int, cut: Sequence[bool], results: Sequence[tuple[bool, Spec]]
    ) -> None:
        self.name, self.function, self.ndim, self.cut, self.results = name, function, ndim, cut, results
        self.line = user_line()

    def __call__(self, *blocks: Value) -> list[NDArray]:
        ys, by_rows = self._run(*blocks), [cut for cut, _ in self.results]
        blocks = tuple(map(_unnested, blocks))
        has_rows = self.ndim and all(0 not in x.shape[: self.ndim] for x, cut in zip(blocks, self.cut) if cut)
        if has_rows and mixes_rows(self._run, self.ndim, self.cut, blocks, ys, by_rows):
            raise MixedRowsError(
                f"the blockwise function {self.name}, called at {self.line}, mixes rows: what it gives for one row "
                "depends on the others in its block.\nReduce over the rows outside it, and pass that in as an argument."
            )
        return ys

    def _run(self, *blocks: Value) -> list[NDArray]:
        blocks = tuple(map(_own, blocks))
        grid = next((x.shape[: self.ndim] for x, cut in zip(blocks, self.cut) if cut), ())
        wanted = [(grid * cut + spec.shape, spec.dtype) for cut, spec in self.results]
        if 0 in grid:
            return [np.zeros(*pair) for pair in wanted]
        return [self._checked(y, shape, dtype) for y, (shape, dtype) in zip(self.function(*blocks), wanted)]

    def _checked(self, y: Value, shape: tuple[int, ...], dtype: DType) -> AnyTangent:
        if isinstance(y, np.ndarray) and acts_differently(type(y)):
            raise ValueError(f"{self.name} gave a {type(y).__name__}. A blockwise function must give a plain ndarray.")
        y = np.asarray(y)
        if y.shape != shape or not np.can_cast(y.dtype, dtype, "same_kind"):
            raise ValueError(
                f"{self.name} gave a block of shape {y.shape} and dtype {y.dtype}, not {shape} and {dtype}.\n"
                "A blockwise function must give one result for each row, always of the same shape and dtype."
            )
        return y.astype(dtype, copy=False)


class DerivativePlan(Plan):
    """One whose function differentiates. A singular step in one block is judged with the whole function."""


def _unnested(block: Value) -> Value:
    """Dask nests a block in a list for each whole axis."""
    while type(block) is list:
        (block,) = block
    return block


def _own(block: Value) -> Value:
    """A copy, as the function may overwrite what other tasks read."""
    block = _unnested(block)
    return block.copy("K") if isinstance(block, np.ndarray) else block


def _whole_rows(x: Value, ndim: int) -> Array:
    """`x` with one chunk along each axis after the first `ndim`, in blocks of about their present size."""
    chunks: dict[int, int] = dict.fromkeys(range(ndim, x.ndim), -1)
    merged = math.prod(x.numblocks[ndim:])
    if merged == 1:
        return x
    if ndim and not has_unknown_size(x):
        chunks[0] = max(1, x.chunksize[0] // merged)
    return x.rechunk(chunks)


def _pick(results: list[NDArray], k: int, new_axes: int) -> NDArray:
    return results[k][(*[None] * new_axes, ...)]


@primitive
def on_blocks(plan: Plan, *operands: Array) -> Results:
    """The lazy results of the plan. One task a block computes a list of them all, and further tasks pick each out."""
    import dask.array as da

    from .alarms import watched_blocks

    ndim, grid = plan.ndim, tuple(f"row{axis}" for axis in range(plan.ndim))
    indexed: list[Value] = []
    for i, (x, cut) in enumerate(zip(operands, plan.cut)):
        if is_lazy(x) or isinstance(x, np.ndarray):
            x = _whole_rows(x if is_lazy(x) else da.from_array(x, chunks=-1), ndim * cut)
            indexed += [x, (*grid * cut, *(f"{i}.{axis}" for axis in range(ndim * cut, x.ndim)))]
        else:
            indexed += [x, None]
    name = f"{plan.name}-{os.urandom(16).hex()}"
    task: Function = Delivery(plan)
    if isinstance(plan, DerivativePlan):
        task, alarm = watched_blocks(task)
        indexed[:0] = alarm, None
    packed = da.blockwise(task, grid, *indexed, name=name, meta=np.empty((0,) * ndim, object))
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


def restricted_to(
    function: Function, operands: Sequence[Value], varied: Sequence[int], used: Sequence[int]
) -> Function:
    """The `used` results, as a function of the `varied` operands."""

    def restricted(*xs: Value) -> Results:
        given = dict(zip(varied, xs))
        results = function(*(given.get(i, x) for i, x in enumerate(operands)))
        return tuple(results[k] for k in used)

    return restricted


def _push(plan: Plan, varied: Sequence[int], *blocks: Array) -> Results:
    """The results within a block, then their tangents. `blocks` are the operands, then the `varied` ones' tangents."""
    operands, tangents = blocks[: len(plan.cut)], blocks[len(plan.cut) :]
    f = restricted_to(plan.function, operands, varied, range(len(plan.results)))
    ys, dys = jvp(f, [operands[i] for i in varied], tangents)
    return *ys, *dys


def _pull(plan: Plan, varied: Sequence[int], used: Sequence[int], line: str, *blocks: Array) -> Value:
    """The cotangents of the `varied` operands within a block.

    `blocks` are the operands, then the cotangents of the `used` results, then the values of those that are cut.
    """
    count = len(plan.cut)
    operands, cotangents, before = blocks[:count], blocks[count : count + len(used)], blocks[count + len(used) :]
    f, xs = restricted_to(plan.function, operands, varied, used), [operands[i] for i in varied]
    ys, pullback = vjp(f, *xs)
    again = tuple(y for k, y in zip(used, ys) if plan.results[k][0])
    # A rule's value, or another machine's, may differ a little. Two plain runs here may not.
    if not same_floats(before, again) and not same_floats(f(*map(_own, xs)), f(*map(_own, xs))):
        raise not_repeatable("a blockwise function", line)
    mends, dxs = count_mends(), pullback(cotangents)
    if count_mends() != mends and not all(map(np.all, cotangents)) and (report := reporting.get()):
        report()  # those zeros may have been computed
    return dxs


@frule.register(on_blocks)
def on_blocks_frule(
    tangents: Sequence[AnyTangent], f: Function, plan: Plan, *operands: Array
) -> tuple[Results, AnyTangent]:
    if any(spec.dtype.kind not in "fc" for _, spec in plan.results):  # only a plan with one result has such a dtype
        return f(plan, *operands), NO_TANGENT
    dxs = {i: dx for i, dx in enumerate(tangents[2:]) if not is_zero(dx)}
    cut = [*plan.cut, *(plan.cut[i] for i in dxs)]
    pushed = DerivativePlan(
        f"{plan.name}_tangent", functools.partial(_push, plan, list(dxs)), plan.ndim, cut, [*plan.results] * 2
    )
    found = f(pushed, *operands, *dxs.values())
    return found[: len(plan.results)], found[len(plan.results) :]


@rrule.register(on_blocks, config=HasReverseMode)
def on_blocks_rrule(config: RuleConfig, f: Function, plan: Plan, *operands: Array) -> tuple[Results, Pullback]:
    ys, line = f(plan, *operands), user_line()
    with_present_rules = Delivery(f)  # the call's rule_scope may end before the backward pass
    wants = getattr(config, "wants", is_inexact)
    varied = [i for i, x in enumerate(operands) if is_inexact(x) and wants(x)]
    results = [
        (plan.cut[i], Spec(shape_of(operands[i])[plan.ndim * plan.cut[i] :], dtype_of(operands[i]))) for i in varied
    ]

    def on_blocks_pullback(dys: AnyTangent) -> tuple[AnyTangent, ...]:
        used = [k for k in range(len(plan.results)) if not is_zero(dys[k])]
        values = [ignore_derivatives(ys[k]) for k in used if plan.results[k][0]]
        function = functools.partial(_pull, plan, varied, used, line)
        cut = [*plan.cut, *(plan.results[k][0] for k in used), *[True] * len(values)]
        pulled = DerivativePlan(f"{plan.name}_pullback", function, plan.ndim, cut, results)
        dxs = dict(zip(varied, with_present_rules(pulled, *operands, *(dys[k] for k in used), *values)))
        return NO_TANGENT, NO_TANGENT, *(dxs.get(i, ZERO) for i in range(len(operands)))

    return ys, on_blocks_pullback
