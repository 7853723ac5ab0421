"""The kinds of step on a tape. Each hands the cotangent of its result on to its inputs, by the rule that it holds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.accumulation import copy_tangent
from ..core.authoring.calling import complete
from ..core.authoring.linear import LinearRule
from ..core.authoring.scalar import ScalarRule
from ..core.dispatch.rule import Match
from ..core.dispatch.rule_results import project_input
from ..core.errors import DifferentiationError
from ..core.projection import fit, force, has_custom_projections, is_zero, project
from ..core.tangent import part_at, tangent_from_parts
from ..core.thunks import InplaceableThunk, unthunk
from ..core.unbroadcasting import sum_to
from ..core.values.arrays import Spec, dtype_of, is_array, shape_of
from ..core.zeros import Symbolic
from ..tracing.inputs import private_copy
from ..tracing.reporting import explain_rule_failure
from ..tracing.traced import Traced

if TYPE_CHECKING:
    from .backward import BackwardPass

ndarray, float64 = np.ndarray, np.float64
SCALAR = Spec((), np.dtype(float))

# A step is a tuple that begins with one of the functions below, and the node of its result. The steps of elementwise
# functions of real scalars begin with one of these tags instead: `BackwardPass` has them written out in its loop.
SUM = "sum"  # (SUM, node, i, j): both partials are 1. Small arrays of one shape have it too
BOTH = "both"  # (BOTH, node, plan, y, a, b, i, j): both operands have a derivative
ONE = "one"  # (ONE, node, plan, y, a, b, i, partial): one of them has
UNARY = "unary"  # (UNARY, node, plan, y, a, i)


def pull_operand(rule: ScalarRule, k: int, dy: Any, y: Any, operands: Any, like: Any) -> Any:
    dx = rule.pull(k, dy, y, operands, {})
    return dx if isinstance(dx, Symbolic) else project(like, sum_to(dx, like.shape))


def scalar_elementwise(back: BackwardPass, step: Any, dy: Any) -> None:
    """The careful way through a step on real scalars: for strong zeros, and for a cotangent that is traced."""
    kind, _, plan, y, *rest = step
    if kind is UNARY:
        operands, nodes = rest[:1], rest[1:]
    elif kind is BOTH:
        operands, nodes = rest[:2], rest[2:]
    else:
        operands, nodes = rest[:2], [rest[2], None] if rest[3] is plan.first else [None, rest[2]]
    for k, node in enumerate(nodes):
        if node is not None:
            back.receive(node, pull_operand(plan.rule, k, dy, y, operands, SCALAR))


def elementwise(back: BackwardPass, step: Any, dy: Any) -> None:
    _, _, match, y, operands, wanted = step
    for k, node, like in wanted:
        try:
            dx = pull_operand(match.rule, k, dy, y, operands, like)
        except Exception as error:
            explain_rule_failure(match, error)
            if isinstance(error, ValueError) and "broadcast" in str(error):
                raise match.malformed(f"its partial derivative has the wrong shape: {error}", k) from error
            raise
        back.receive(node, dx)


def receive_transposed(back: BackwardPass, node: int, like: Any, dx: Any, dy: Any) -> None:
    """Hand on `dx`, which the transpose of a shipped linear function has made from `dy`."""
    if type(dx) is ndarray and dx.shape == like.shape and dx.dtype is like.dtype:
        back.add(node, dx)
    elif not (type(dx) is InplaceableThunk and back.add_in_place(node, dx, like, dy)):
        back.receive(node, project(like, unthunk(dx)))


def part(back: BackwardPass, step: Any, dy: Any) -> None:
    """One array of a structured result. The call's cotangent is a dict of such parts."""
    _, _, whole, path = step
    if back.cotangents[whole] is None:
        back.cotangents[whole] = {}
    back.cotangents[whole][path] = dy


def call(back: BackwardPass, step: Any, dy: Any) -> None:
    """Any rule, through its pullback."""
    _, _, match, pullback, wanted, structs, y = step
    rule = match.rule
    if y is not None:
        dy = tangent_from_parts(y, dy)
        if has_custom_projections():
            dy = force(project(y, dy))
            if is_zero(dy):
                return
            dy = complete(y, dy)
    elif (isinstance(dy, float) and dy == 0) or (
        not rule.traceable and _is_recorded_zero(dy)
    ):  # a strong zero, whatever the pullback would make of it
        return
    try:
        # A user's pullback may change its cotangent, or return a buffer that it uses again.
        entries = pullback(dy if rule.pure else copy_tangent(dy))
        projected: dict[int, Any] = {}
        for index, path, node, like in wanted:
            dx = entries[index]
            if path:
                dx = _leaf_of(match, index, path, dx, structs, projected)
            elif (
                type(dx) is InplaceableThunk
                and _may_add_in_place(back, rule, node)
                and (rule.for_ndarrays or not _needs_real_part(like, dy))
                and back.add_in_place(node, dx, like, dy)
            ):
                _require_buffer(match, index, back.cotangents[node], like)
                continue
            if type(dx) is float64 and like is SCALAR:
                back.add(node, dx)
                continue
            dx = unthunk(dx)
            if not (type(dx) is ndarray and type(like) is Spec and dx.shape == like.shape and dx.dtype is like.dtype):
                dx = project_input(match, index, like, dx)
            back.receive(node, dx if rule.pure else private_copy(dx))
    except Exception as error:
        explain_rule_failure(match, error)
        raise


def _is_recorded_zero(dy: Any) -> bool:
    """Whether `dy` is the same strong zero, as `compile` records it."""
    return isinstance(dy, Traced) and dy.owner.records and isinstance(dy.value, float) and not dy


def _may_add_in_place(back: BackwardPass, rule: Any, node: int) -> bool:
    """A transpose uses only its cotangent. Other pullbacks may hold traced values, which no plain buffer can take."""
    return type(rule) is LinearRule or (back.plain and back.cotangents[node] is not None)


def _needs_real_part(like: Any, dy: Any) -> bool:
    """Adding in place skips the projection, and a real buffer refuses what is made from a complex cotangent."""
    return is_array(dy) and dtype_of(dy).kind == "c" and dtype_of(like).kind != "c"


def _require_buffer(match: Match, index: int, buffer: Any, like: Spec) -> None:
    if not is_array(buffer) or shape_of(buffer) != like.shape:
        raise match.malformed("the add_to of its InplaceableThunk must return the buffer.", index)


def _leaf_of(match: Match, index: int, path: Any, dx: Any, structs: Any, projected: dict[int, Any]) -> Any:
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


def write(back: BackwardPass, step: Any, dy: Any) -> None:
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
