"""The kinds of step on a tape. Each hands the cotangent of its result on to its inputs, by the rule that it holds."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.accumulation import copy_tangent
from ..core.authoring.calling import complete
from ..core.authoring.linear import LinearRule
from ..core.authoring.strong_zero import count_mends, has_nan
from ..core.dispatch.rule import LeftOut, Match, Rule, run_users_code
from ..core.dispatch.rule_results import project_input
from ..core.errors import DifferentiationError
from ..core.projection import fit, force, has_custom_projections, is_zero, project
from ..core.tangent import part_at, structural, tangent_from_parts
from ..core.thunks import InplaceableThunk, Thunk, unthunk
from ..core.unbroadcasting import sum_to
from ..core.values.aliases import AnyTangent, Array, Function, Value
from ..core.values.arrays import Spec, dtype_of, is_array, numbers_of, shape_of, spec_of
from ..core.values.trees import Path, leaves
from ..tracing.constants import COPY_LIMIT
from ..tracing.inputs import private_copy
from ..tracing.reporting import explain_rule_failure
from ..tracing.traced import Traced
from .singular.masks import is_dense

if TYPE_CHECKING:
    from .backward import BackwardPass

ndarray, float64 = np.ndarray, np.float64
SCALAR = Spec((), np.dtype(float))
HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)

Step = tuple[Any, ...]
"""An entry of the tape: `(go_back, node, ...)`. `go_back(back, step, dy)` gets the cotangent of the node.

A finished step is kept, for `singular.marks`. One that holds much memory returns a lighter stand-in for itself.
"""
Operand = tuple[int, Path, int, Any]
"""An input that has a derivative: its index among the call's inputs, its path in that, its node and its spec."""

FOLLOWED = frozenset({np.where, np.sum, np.mean, np.matmul})
"""The written rules whose finished steps are kept: they often select, and can pull any cotangent back."""


def cotangent_spec(x: Value) -> Any:
    """`spec_of(x)`, but float32 for float16, in which 1 / n is subnormal and a running sum stops at 2048 terms."""
    like = spec_of(x)
    return Spec(like.shape, _SINGLE) if type(like) is Spec and like.dtype is HALF else like


def freed_step(back: BackwardPass, step: Step, dy: AnyTangent) -> None:
    """The kind of a finished call that has let go of its pullback."""


def _finished(back: BackwardPass, step: Step, dy: AnyTangent, mends: int) -> Step | None:
    if count_mends() != mends:
        back.note_mend(step, None, dy, None)
    rule = step[2].rule
    if rule.function in FOLLOWED and rule.pure and (rule.function is not np.matmul or step[4][0][3].size < 4096):
        return None
    return freed_step, step[1], step[2], None, step[4]


def part(back: BackwardPass, step: Step, dy: AnyTangent) -> None:
    """One array of a structured result. The call's cotangent is a dict of such parts."""
    _, _, whole, path = step
    if back.cotangents[whole] is None:
        back.cotangents[whole] = {}
    back.cotangents[whole][path] = dy


def call(back: BackwardPass, step: Step, dy: AnyTangent) -> Step | None:
    """Any rule, through its pullback."""
    _, _, match, pullback, wanted, structs, y = step
    rule, parts, mends = match.rule, dy, count_mends()
    if y is not None:
        dy = tangent_from_parts(y, dy)
        if has_custom_projections():
            dy = force(project(y, dy))
            if is_zero(dy):
                return None
            dy = complete(y, dy)
    elif _is_zero_number(rule, pullback, dy):  # a strong zero, whatever the pullback would make of it
        return _finished(back, step, dy, mends if rule.function in FOLLOWED or type(rule) is LinearRule else -1)
    try:
        # An impure pullback may change its cotangent, or return a buffer that it uses again.
        entries = pullback(dy if rule.pure else copy_tangent(dy))
        projected: dict[int, AnyTangent] = {}
        for index, path, node, like in wanted:
            if path:
                _hand_on(
                    back, match, index, node, like, _leaf_of(match, index, path, entries[index], structs, projected)
                )
            else:
                _hand_on(back, match, index, node, like, entries[index], dy)
    except Exception as error:
        explain_rule_failure(match, error)
        raise
    return _finished(back, step, parts, mends)


def written(back: BackwardPass, step: Step, dy: Array) -> Step | None:
    """`call`, for a plan: the pullback is the author's own, and its entries are in the order of the arguments."""
    _, n, match, pullback, wanted = step
    rule, mends = match.rule, count_mends()
    if type(dy) is not ndarray and (type(dy) is not float64 or not (dy or rule.pure)):
        checked = rule.for_callers(match, pullback if rule.traceable else functools.partial(run_users_code, pullback))
        return call(back, (call, n, match, checked, wanted, {}, None), dy)
    try:
        entries = pullback(dy if rule.pure or type(dy) is float64 else dy.copy())
        if not (rule.pure or (type(entries) is tuple and len(entries) == match.layout.width + 1)):
            entries = (None, *rule.in_callers_order(match, entries))
        for k, _, node, like in wanted:
            dx = entries[k + 1] if k + 1 < len(entries) else LeftOut(match, k)
            if type(dx) is Thunk:
                dx = dx._force()
            if (type(dx) is ndarray or type(dx) is float64) and dx.shape == like.shape and dx.dtype is like.dtype:
                if not rule.pure and type(dx) is ndarray:
                    back.add(node, dx.copy("K"))
                else:  # a pure pullback is linear, so an array that it makes for one argument is new
                    back.add(node, dx, dx.nbytes > COPY_LIMIT and len(wanted) == 1 and dx.base is None and dx is not dy)
            else:
                _hand_on(back, match, k, node, like, dx, dy)
    except Exception as error:
        explain_rule_failure(match, error)
        raise
    return _finished(back, step, dy, mends)


def _hand_on(
    back: BackwardPass, match: Match, index: int, node: int, like: Any, dx: AnyTangent, dy: AnyTangent = None
) -> None:
    """Add one entry of a pullback's result to its node. If it was made from `dy`, it may add itself."""
    rule = match.rule
    in_place = type(dx) is InplaceableThunk and dy is not None and _may_add_in_place(back, rule, node)
    if in_place and (rule.for_ndarrays or not _needs_real_part(like, dy)) and back.add_in_place(node, dx, like, dy):
        return _require_buffer(match, index, back.cotangents[node], like)
    dx = unthunk(dx)
    if not (type(dx) is ndarray and type(like) is Spec and dx.shape == like.shape and dx.dtype is like.dtype):
        dx = project_input(match, index, like, dx)
    back.receive(node, dx if rule.pure else private_copy(dx))


def _is_zero_number(rule: Rule, pullback: Function, dy: AnyTangent) -> bool:
    if not isinstance(dy, Traced):
        return isinstance(dy, float) and dy == 0
    # `compile` guards the answer, which would keep a loop from being rolled. So ask only if the zero gives NaN.
    if rule.traceable or not dy.owner.records or not isinstance(dy.primal, float) or dy.primal:
        return False
    entries = [force(structural(unthunk(dx))) for dx in pullback(dy)]
    return any(is_dense(dx) and has_nan(numbers_of(dx)) for _, dx in leaves(entries)) and not dy


def _may_add_in_place(back: BackwardPass, rule: Rule, node: int) -> bool:
    """A transpose uses only its cotangent. Other pullbacks may hold traced values, which no plain buffer can take."""
    return type(rule) is LinearRule or (back.plain and back.cotangents[node] is not None)


def _needs_real_part(like: Any, dy: AnyTangent) -> bool:
    """Adding in place skips the projection, and a real buffer refuses what is made from a complex cotangent."""
    return is_array(dy) and dtype_of(dy).kind == "c" and dtype_of(like).kind != "c"


def _require_buffer(match: Match, index: int, buffer: Any, like: Spec) -> None:
    if not is_array(buffer) or shape_of(buffer) != like.shape:
        raise match.malformed("the add_to of its InplaceableThunk must return the buffer.", index)


def _leaf_of(
    match: Match, index: int, path: Path, dx: AnyTangent, structs: dict[int, Value], projected: dict[int, AnyTangent]
) -> AnyTangent:
    if index not in structs:  # the nested lists that a transpose returns
        for key in path:
            dx = unthunk(dx)[key]
        return dx
    if index not in projected:
        projected[index] = project_input(match, index, structs[index], dx)
    try:
        return part_at(projected[index], path)
    except DifferentiationError:
        raise
    except (TypeError, ValueError) as error:
        raise match.malformed(str(error), index) from None


def write(back: BackwardPass, step: Step, dy: AnyTangent) -> None:
    """`target[index] = source`: those entries of the cotangent go to the source, and the rest to the old target."""
    _, n, target, index, source, shape, dtype, last = step
    if n not in back.owned or not isinstance(dy, back.buffers):
        dy = np.copy(dy)
    if source is not None:
        dx = private_copy(dy[index])
        if last is not None:
            dx = np.where(last, dx, 0)
        extra = len(shape) - len(shape_of(dx))  # NumPy drops leading axes of length one from what is written
        dx = np.reshape(sum_to(dx, shape[extra:]), shape) if extra > 0 else sum_to(dx, shape)
        back.add(source, fit(dx, shape, dtype))
    if target is not None:
        dy[index] = 0
        if back.cotangents[target] is None:
            back.owned.add(target)
        back.add(target, dy)
