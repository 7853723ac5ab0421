"""The backward steps of elementwise calls: `dy * partial`, summed to the operand's shape.

`general_step` serves them all. The others are for real operands of one dtype, and leave whatever is unusual (a NaN, a
traced cotangent) to `_carefully`. On numbers and small arrays the time goes into Python. On large ones it goes into
allocating and into passes over memory, so the product is formed in a temporary that exists already, or not at all.

    values            `(y, a, b)`, or `(y, a)`, with None for each that no partial reads
    i, j              the nodes of `a` and `b`; None for a constant
    shape_a, shape_b  the shape of an operand that was broadcast; None if it has the shape of `y`
    formula           computes a partial from the `values`; None if the partial is always 1
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..core.authoring.scalar import ScalarRule, adjoint, scale
from ..core.authoring.strong_zero import count_mends, has_nan
from ..core.dispatch.rule import Match, rule_runner
from ..core.projection import project
from ..core.thunks import Quotient, unthunk
from ..core.unbroadcasting import sum_to
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, NDArray, Shape
from ..core.values.arrays import FLOAT64, Spec, dtype_of, numbers_of, shape_of
from ..core.zeros import Symbolic
from ..tracing.inputs import private_copy
from ..tracing.reporting import explain_rule_failure
from ..tracing.views import unrepeated
from .steps import Operand, Step

if TYPE_CHECKING:
    from .backward import BackwardPass

LARGE = 4096
ndarray, float64 = np.ndarray, np.float64
_NUMBERS = frozenset({np.float64, np.float32, float, int})
# A partial that is one number in this range is neither 0 nor infinite, even in float32, so it needs no strong zeros.
_LEAST, _MOST = 1e-37, 1e38
_PYTHON_ERRORS = (ArithmeticError, AttributeError, TypeError)
"""What a formula may raise on Python's numbers, which `_carefully` converts."""


def general_step(back: BackwardPass, step: Step, dy: Array) -> Step | None:
    _, _, match, values, wanted = step
    rule, direct = match.rule, not rule_runner.get()
    for k, _, node, like in wanted:
        try:
            given = (
                values if rule.pure or (len(wanted) == 1 and not back.trace.reused) else [*map(private_copy, values)]
            )
            partial = rule.partials[k](*given) if direct else rule.partial(k, given, {})
            usual = type(partial) is ndarray is type(dy) and partial.dtype is dy.dtype is like.dtype is FLOAT64
            if usual and partial.shape == dy.shape == like.shape and not has_nan(dx := dy * partial):
                back.add(node, dx)
            else:
                _add_product(back, step, k, node, like, dy, partial)
        except Exception as error:
            _explain(match, k, error)
            raise
    if back.mends or getattr(dy, "size", 1) < LARGE:
        return None
    traced = {0, *(operand[0] + 1 for operand in wanted)}
    return *step[:3], [None if k in traced else x for k, x in enumerate(values)], wanted


def authors_step(back: BackwardPass, step: Step, dy: Array) -> Step | None:
    """`general_step` for an author's function of one small float64 array, on a tape that is walked once."""
    if back.trace.reused or type(dy) is not ndarray or rule_runner.get():
        return general_step(back, step, dy)
    _, _, match, values, ((_, _, node, like),) = step
    try:
        partial = match.rule.partials[0](*values)
        if type(partial) is ndarray and partial.dtype is FLOAT64 and partial.shape == dy.shape == like.shape:
            dx = dy * partial
            if back.cotangents[node] is None and not has_nan(dx):
                back.cotangents[node] = dx
                return None
        _add_product(back, step, 0, node, like, dy, partial)
    except Exception as error:
        _explain(match, 0, error)
        raise
    return None


def _explain(match: Match, k: int, error: Exception) -> None:
    explain_rule_failure(match, error)
    if isinstance(error, ValueError) and "broadcast" in str(error):
        raise match.malformed(f"its partial derivative has the wrong shape: {error}", k) from error


def _add_product(back: BackwardPass, step: Step, k: int, node: int, like: Spec, dy: Array, partial: AnyTangent) -> None:
    partial, mends = adjoint(partial), count_mends()
    dx = scale(dy, partial)
    if count_mends() != mends:
        back.note_mend(step, k, dy, unthunk(partial))
    back.receive(node, dx if isinstance(dx, Symbolic) else project(like, sum_to(dx, like.shape)))


def _carefully(back: BackwardPass, step: Step, k: int, dy: Array) -> None:
    rule, values, wanted = elementwise_parts(step)  # type: ignore[misc]
    _, _, node, like = wanted[-1 if k else 0]
    like = Spec(like.shape if like else shape_of(dy), dtype_of(dy))
    _add_product(back, step, k, node, like, dy, rule.partial(k, rule.safe_values(values, like.dtype), {}))


def elementwise_parts(step: Step) -> tuple[ScalarRule, Arguments, list[Operand]] | None:
    """The rule, values and operands of any of these steps that has partials. A spec is None if it is that of `y`."""
    kind, _, plan, *rest = step
    shapes: Sequence[Shape | None] = (None, None)
    if kind is general_step or kind is authors_step:
        return plan.rule, rest[0], rest[1]
    if kind is small_step or kind is large_step or kind is traced_step:
        values, nodes, shapes = rest[0], rest[1::2], rest[2::2]
    elif kind is unary_step:
        values, nodes = rest[:2], rest[2:]
    elif kind is both_step:
        values, nodes = rest[:3], rest[3:]
    elif kind is one_step:
        values, nodes = rest[:3], [rest[3], None] if rest[4] is plan.first else [None, rest[3]]
    else:
        return None
    likes = [None if shape is None else Spec(shape, FLOAT64) for shape in shapes]
    return plan.rule, values, [(k, (), node, likes[k]) for k, node in enumerate(nodes) if node is not None]


def sum_step(back: BackwardPass, step: Step, dy: Array) -> None:
    """Both partials are 1, and neither operand was broadcast."""
    _, _, i, j = step
    cotangents = back.cotangents
    cotangents[i] = dy if (have := cotangents[i]) is None else have + dy
    cotangents[j] = dy if (have := cotangents[j]) is None else have + dy


def unary_step(back: BackwardPass, step: Step, dy: Array) -> None:
    """A function of one number."""
    _, _, plan, y, a, i = step
    try:
        da = dy if plan.first is None else dy * plan.first(y, a)
    except _PYTHON_ERRORS:
        da = None
    if type(da) is float64 and da == da:
        have = back.cotangents[i]
        back.cotangents[i] = da if have is None else have + da
    else:
        _carefully(back, step, 0, dy)


def one_step(back: BackwardPass, step: Step, dy: Array) -> None:
    """A function of two numbers, of which one is constant."""
    _, _, plan, y, a, b, node, formula = step
    try:
        dx = dy * formula(y, a, b)
    except _PYTHON_ERRORS:
        dx = None
    if type(dx) is float64 and dx == dx:
        have = back.cotangents[node]
        back.cotangents[node] = dx if have is None else have + dx
    else:
        _carefully(back, step, int(formula is not plan.first), dy)


def both_step(back: BackwardPass, step: Step, dy: Array) -> None:
    """A function of two traced numbers."""
    _, _, plan, y, a, b, i, j = step
    try:
        if plan.multiplies:
            da, db = dy * b, dy * a
        else:
            da = dy if plan.first is None else dy * plan.first(y, a, b)
            db = dy if plan.second is None else dy * plan.second(y, a, b)
    except _PYTHON_ERRORS:
        da = db = None
    if type(da) is type(db) is float64 and da == da and db == db:
        cotangents = back.cotangents
        cotangents[j] = db if (have := cotangents[j]) is None else have + db
        cotangents[i] = da if (have := cotangents[i]) is None else have + da
    else:
        _carefully(back, step, 0, dy)
        _carefully(back, step, 1, dy)


def small_step(back: BackwardPass, step: Step, dy: Array) -> None:
    """Arrays of fewer than `LARGE` entries. The two halves are written out, as a loop or a call would cost more."""
    _, _, plan, values, i, shape_a, j, shape_b = step
    cotangents = back.cotangents
    if i is not None:
        dx = dy if plan.first is None and shape_a is None else _small(plan.first, values, shape_a, dy)
        if dx is None:
            _carefully(back, step, 0, dy)
        else:
            cotangents[i] = dx if cotangents[i] is None else cotangents[i] + dx
    if j is not None:
        dx = dy if plan.second is None and shape_b is None else _small(plan.second, values, shape_b, dy)
        if dx is None:
            _carefully(back, step, 1, dy)
        else:
            cotangents[j] = dx if cotangents[j] is None else cotangents[j] + dx


def _small(formula: Function | None, values: Arguments, shape: Shape | None, dy: Array) -> Array | None:
    """`dy` times the partial, summed to `shape`; None in an unusual case."""
    if type(dy) is not ndarray:
        return None
    if formula is None:
        return dy if shape is None else sum_to(dy, shape)
    try:
        partial = formula(*values)
        if type(partial) is not ndarray and type(partial) is not Quotient:
            if type(partial) not in _NUMBERS or not _LEAST < abs(partial) < _MOST:
                return None
            dx = dy if shape is None else sum_to(dy, shape)
            return -dx if partial == -1 else dx * float(partial)
    except _PYTHON_ERRORS:
        return None
    if shape is None:
        dx = dy * partial
    elif not shape and dy.ndim == 1 and type(partial) is ndarray and partial.shape == dy.shape:
        dx = dy.dot(partial)
    else:
        dx = sum_to(dy * partial, shape)
    if dx.dtype is not dy.dtype:
        return None
    if dx.ndim == 1:  # `has_nan`, written out
        return dx if (square := dx.dot(dx)) == square else None
    return None if has_nan(dx) else dx


def large_step(back: BackwardPass, step: Step, dy: Array) -> Step | None:
    _, n, plan, values, i, shape_a, j, shape_b = step
    spare = n in back.owned and (i is None or j is None)  # nothing else needs dy, so it may be overwritten
    for k, formula, node, shape in ((0, plan.first, i, shape_a), (1, plan.second, j, shape_b)):
        if node is not None and not (type(dy) is ndarray and _add_large(back, formula, values, node, shape, dy, spare)):
            _carefully(back, step, k, dy)
    return _with_constants_only(back, step)


def _with_constants_only(back: BackwardPass, step: Step) -> Step | None:
    kind, n, plan, values, i, shape_a, j, shape_b = step
    if back.mends or values[0] is values[1] is values[-1] is None:  # as for a difference
        return None
    constants = None, values[1] if i is None else None, values[-1] if j is None and len(values) > 2 else None
    return kind, n, plan, constants[: len(values)], i, shape_a, j, shape_b


def traced_step(back: BackwardPass, step: Step, dy: Array) -> Step | None:
    """Float64 values that an outer trace follows, as it will the product."""
    _, _, plan, values, i, shape_a, j, shape_b = step
    for k, formula, node, shape in ((0, plan.first, i, shape_a), (1, plan.second, j, shape_b)):
        if node is None:
            continue
        try:
            dx = dy if formula is None else dy * formula(*values)
        except _PYTHON_ERRORS:
            dx = None
        numbers = numbers_of(dx)
        usual = type(numbers) is float64 or (type(numbers) is ndarray and numbers.dtype is FLOAT64)
        if usual and (dx is dy or not has_nan(numbers)):
            back.add(node, dx if shape is None else sum_to(dx, shape))
        else:
            _carefully(back, step, k, dy)
    return _with_constants_only(back, step) if getattr(dy, "size", 1) >= LARGE else None


def _add_large(
    back: BackwardPass,
    formula: Function | None,
    values: Arguments,
    node: int,
    shape: Shape | None,
    dy: Array,
    spare: bool,
) -> bool:
    """Add `dy` times the partial to the cotangent of `node`. In an unusual case, do nothing and return False."""
    try:
        partial = 1 if formula is None else formula(*values)
    except _PYTHON_ERRORS:
        return False
    if type(partial) is ndarray:
        if partial.dtype is not dy.dtype and not np.can_cast(partial.dtype, dy.dtype):
            return False
        on_tape = partial is values[0] or partial is values[1] or partial is values[-1]  # as the slope of exp is y
        dx = _times_array(dy, partial, shape, not on_tape and partial.base is None and partial.dtype is dy.dtype)
        if dx is None:
            return False
        if on_tape and dx is partial:
            back.add(node, dx, fresh=False)
            return True
    elif type(partial) is Quotient:
        dx = sum_to(dy * partial, dy.shape if shape is None else shape)
        if dx.dtype is not dy.dtype or has_nan(dx):
            return False
    elif type(partial) not in _NUMBERS or not _LEAST < abs(partial) < _MOST:
        return False
    elif shape is not None:
        dx = sum_to(dy, shape)
        dx = dx if partial == 1 else dx * float(partial)
    elif partial == 1:
        back.add(node, dy, fresh=spare)
        return True
    elif partial == -1 and node in back.owned and type(back.cotangents[node]) is ndarray:
        back.cotangents[node] -= dy
        return True
    elif 0 in dy.strides:  # a sum's cotangent is a broadcast, and can stay one
        dx = np.broadcast_to(unrepeated(dy) * float(partial), dy.shape)
    else:
        dx = np.multiply(dy, float(partial), out=dy if spare else None)
    back.add(node, dx, fresh=dx.base is None)
    return True


def _times_array(dy: Array, partial: NDArray, shape: Shape | None, temporary: bool) -> Array | None:
    """The product, summed to `shape`; None if it needs strong zeros. A `temporary` partial may be overwritten."""
    if partial.shape != dy.shape:
        dx = dy * partial
    elif not any(dy.strides) and 0 < abs(factor := dy.item(0)) < math.inf:  # the cotangent of a total is one number
        if factor != 1 or partial.dtype is not dy.dtype:
            partial = np.multiply(partial, dy.dtype.type(factor), partial if temporary else None)
        return partial if shape is None else sum_to(partial, shape)
    elif shape == () and dy.dtype is FLOAT64 and dy.flags.c_contiguous and partial.flags.c_contiguous:
        dx, shape = np.vdot(dy, partial), None
    else:
        dx = np.multiply(dy, partial, out=partial if temporary else None)
    if shape is not None:
        dx = sum_to(dx, shape)
    return None if has_nan(dx) else dx
