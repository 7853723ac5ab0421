"""Whether a strong zero or a tie on the tape can matter to the derivative.

A zero cotangent that meets an infinite slope is harmless if it was selected away, or if what it would have carried is
stopped further on, as on the diagonal of `sqrt(sum(d * d))`. A tie is harmless if its entries can't move. Further walks
over the steps tell. They carry marks in place of cotangents: NaN where a derivative may flow, and 0 where none can.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.authoring.scalar import ScalarRule
from ...core.thunks import InplaceableThunk, unthunk
from ...core.unbroadcasting import sum_to
from ...core.values.aliases import AnyTangent, Arguments, Array
from ...core.values.arrays import FLOAT64, Spec, cast, deferred_kind, dtype_of, shape_of
from ...core.values.trees import leaves
from ...tracing.inputs import private_copy
from ..backward import BackwardPass
from ..elementwise_steps import elementwise_parts
from ..reverse import ReverseTrace
from ..steps import FOLLOWED, Operand, Step, call, freed_step, part, written
from .masks import anywhere, is_dense, is_steep, is_visible, looking

_PIECEWISE_LINEAR = (np.maximum, np.minimum, np.fmax, np.fmin)
"""Their zero partials select, although they are computed."""
_SIGNED = (np.add, np.subtract, np.negative, *_PIECEWISE_LINEAR)
_MOST_MARK = 2**14
"""Sums of many such numbers are exact even in float32."""


class _Marks(BackwardPass):
    """With `through_zeros`, a partial that merely happens to be 0 here lets the marks pass."""

    def __init__(self, trace: ReverseTrace, through_zeros: bool) -> None:
        super().__init__(trace)
        self.through_zeros = through_zeros
        self.at: dict[int, AnyTangent] = {}

    def add_in_place(self, node: int, dx: InplaceableThunk, like: Spec, dy: AnyTangent) -> bool:
        return not self.trace.deferred and super().add_in_place(node, dx, like, dy)

    def spread(self, steps: Iterable[Step], watched: Collection[int] = ()) -> None:
        for step in steps:
            marks, self.cotangents[step[1]] = self.cotangents[step[1]], None
            if marks is None:
                continue
            if step[1] not in self.trace.deferred_nodes and (kind := deferred_kind(marks)):
                marks = kind.read(marks)
            if step[1] in watched:
                self.at[step[1]] = private_copy(marks)
            if parts := elementwise_parts(step):
                self._elementwise(*parts, marks)
            elif step[0] is freed_step or (step[0] in (call, written) and not self._follows(step)):
                self.everywhere(step[4], _any_marked(marks))
            else:
                step[0](self, step, marks)

    def _follows(self, step: Step) -> bool:
        """A 0 in a constant matrix selects. One in a product of two traced operands was computed."""
        function = step[2].rule.function
        computed = self.through_zeros and function is np.matmul and len(step[4]) > 1
        return function in FOLLOWED and step[2].rule.pure and not computed

    def _elementwise(self, rule: ScalarRule, values: Arguments, wanted: list[Operand], marks: Array) -> None:
        for k, _, node, like in wanted:
            freed = any(read and x is None for read, x in zip(rule.reads[k], values))
            passes = freed or (self.through_zeros and (not rule.pure or _is_computed(rule, k, wanted)))
            self.mark(node, like, marks != 0 if passes else (marks != 0) & (_partial(rule, k, values, marks) != 0))

    def mark(self, node: int, like: Spec | None, mask: Array, marks: Array = np.nan) -> None:
        shape, dtype = (shape_of(mask), FLOAT64) if like is None else (like.shape, like.dtype)
        self.add(node, sum_to(np.where(mask, cast(marks, dtype), dtype.type(0))[()], shape))

    def everywhere(self, wanted: list[Operand], marked: Array) -> None:
        for _, _, node, like in wanted:
            blank = np.zeros_like(like, bool) if deferred_kind(like) else np.broadcast_to(False, like.shape)
            self.mark(node, like, blank | marked)


def _any_marked(marks: AnyTangent) -> Array:
    return functools.reduce(operator.or_, [np.any(leaf != 0) for _, leaf in leaves(marks)])


def _partial(rule: ScalarRule, k: int, values: Arguments, dy: Array) -> Array:
    return unthunk(rule.partial(k, rule.safe_values(ignore_derivatives(values), dtype_of(dy)), {}))


def _is_computed(rule: ScalarRule, k: int, wanted: list[Operand]) -> bool:
    """Whether a partial depends on what is being differentiated by."""
    reads = rule.reads[k]
    return rule.function not in _PIECEWISE_LINEAR and (reads[0] or any(reads[i + 1] for i, *_ in wanted))


def _is_origin(rule: ScalarRule, values: Arguments, wanted: list[Operand], k: int) -> Array:
    """Where an infinite slope is not just that of infinite data, a division by a constant 0, or an earlier step."""
    if rule.pure and not _is_computed(rule, k, wanted):
        return False
    if rule.function is np.divide and is_dense(y := values[0]):  # it keeps no numerator
        return np.isfinite(ignore_derivatives(y)) | (ignore_derivatives(values[2]) == 0)
    finite = (np.isfinite(ignore_derivatives(x)) for x in values[1:] if is_dense(x))
    return functools.reduce(operator.and_, finite, True)


class _Differences(_Marks):
    """Its marks are whole numbers for as long as they are only added and subtracted, so that `x - x` cancels."""

    def _elementwise(self, rule: ScalarRule, values: Arguments, wanted: list[Operand], marks: Array) -> None:
        if not (rule.shipped and rule.function in _SIGNED and is_dense(marks)):
            return super()._elementwise(rule, values, wanted, marks)
        for k, _, node, like in wanted:
            sign = _partial(rule, k, values, marks)
            self.mark(node, like, (marks != 0) & (sign != 0), np.where(abs(sign) == 1, sign * marks, np.nan))


@np.errstate(all="ignore")
def can_move(trace: ReverseTrace, ties: list[tuple[list[tuple[int, Spec]], Array]], inputs: list[int]) -> bool:
    """Whether the inputs can part any of these entries of two operands, other than through what was selected away."""
    live, rng = _Differences(trace, True), np.random.default_rng(0)
    for operands, entries in ties:
        whole = rng.integers(1, _MOST_MARK, shape_of(entries)) if is_dense(entries) else np.nan
        for (node, like), sign in zip(operands, (1, -1)):
            live.mark(node, like, entries, sign * whole)
    live.spread(reversed(trace.tape))
    found = [marks for node in inputs if (marks := live.cotangents[node]) is not None]
    return bool(found) and anywhere(_any_marked(found))


@np.errstate(all="ignore")
def doubted(back: BackwardPass, seeds: list[tuple[int, Array]], overflowed: bool) -> list[Array | None]:
    """For each input's node, marks on the entries that the strong zeros of `back` may have got wrong.

    An infinite cotangent that met a zero partial is a kink, unless it came from a steep root or the value `overflowed`.
    """
    live, doubts = _Marks(back.trace, True), _Marks(back.trace, False)
    deferred = () if looking.get() else back.trace.deferred_nodes
    for node, dy in seeds:
        if is_visible(dy) and node not in deferred:
            live.mark(node, Spec(shape_of(dy), dtype_of(dy)), dy != 0)
    for step in back.done if deferred else ():  # whatever meets data that may not be computed is live
        if step[1] in deferred and step[0] is not part:
            live.everywhere([operand for operand in step[4] if type(operand[3]) is Spec], True)
    last = back.mends[-1][0]
    live.spread(
        back.done[: 1 + next(i for i, s in enumerate(back.done) if s[1] == last[1])], {s[1] for s, *_ in back.mends}
    )
    suspect_infinities = overflowed or any(is_steep(p[0], p[1][-1]) for p in map(elementwise_parts, back.done) if p)
    for step, k, dy, partial in back.mends:
        marks, parts = live.at.get(step[1]), elementwise_parts(step)
        if back.trace.found_infinity and k is not None:  # to drop an infinity once it is there is a special case
            marks = np.isinf(partial) | (marks is not None and marks != 0)
        if marks is None:
            continue
        if parts is None or k is None:
            pairs = zip(dy.values(), map(marks.get, dy)) if type(dy) is dict else [(dy, marks)]
            steep = suspect_infinities and step[2].rule.function not in FOLLOWED
            spoilt = [((leaf == 0) | (steep & np.isinf(leaf))) & (m != 0) for leaf, m in pairs if m is not None]
            doubts.everywhere(step[4], _any_marked(spoilt))
            continue
        rule, _, wanted = parts
        mask = (dy == 0) & ~np.isfinite(partial) & (overflowed or _is_origin(*parts, k))
        if suspect_infinities and _is_computed(rule, k, wanted):
            mask = mask | (~np.isfinite(dy) & (partial == 0))
        node, like = next(operand[2:] for operand in wanted if operand[0] == k)
        doubts.mark(node, like, mask & (marks != 0))
    doubts.spread(back.done)
    return doubts.cotangents
