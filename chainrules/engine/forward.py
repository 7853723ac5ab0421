"""Forward mode: each traced value carries its tangent as its node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.strong_zero import checked_later, count_mends, has_nan
from ..core.dispatch.interception import ATOMS
from ..core.dispatch.rule import FORWARD, Match, rule_runner
from ..core.dispatch.rule_results import project_output
from ..core.errors import user_line
from ..core.projection import force, has_custom_projections, project
from ..core.tangent import part_at, tangent_from_parts
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import FLOAT64, dtype_of, is_array, is_inexact, shape_of
from ..core.values.structs import struct_of
from ..core.values.trees import Path, leaves
from ..core.zeros import NO_TANGENT, ZERO, AbstractZero, NotImplementedTangent
from ..tracing.debugging import describe_call, require_finite
from ..tracing.inputs import Inputs, private_copy
from ..tracing.reporting import explain_rule_failure
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.writes import assign
from .call_config import CallConfig
from .differentiation import Differentiation
from .elementwise_plan import NUMBERS
from .singular.masks import anywhere, is_dense, is_steep


def as_node(tangent: AnyTangent) -> AnyTangent:
    if isinstance(tangent, NotImplementedTangent):
        tangent.fail()
    return None if isinstance(tangent, AbstractZero) else tangent


_PLAIN = NUMBERS | {np.ndarray}


@np.errstate(all="ignore")
def _push_real(partials: Any, nodes: Any, y: Value, operands: Sequence[Value]) -> Any:
    """The tangent of an elementwise result, if everything is plain float64 and no strong zero is needed; else None."""
    dy = None
    for x, partial, node in zip(operands, partials, nodes):
        if getattr(x, "dtype", FLOAT64) is not FLOAT64 or (
            node is not None and (partial is None or type(node) not in _PLAIN)
        ):
            return None
    try:
        for partial, node in zip(partials, nodes):
            if node is not None:
                slope = partial(y, *operands)
                term = (
                    node
                    if type(slope) is int and slope == 1
                    else (np.float64(node) if type(node) is float else node) * slope
                )
                dy = term if dy is None else dy + term
    except (ArithmeticError, AttributeError):  # Python's numbers, which the general way converts
        return None
    fits = type(dy) in _PLAIN and dtype_of(dy) is FLOAT64 is dtype_of(y) and shape_of(dy) == shape_of(y)
    return dy if fits and not has_nan(dy) else None


class ForwardTrace(Differentiation):
    direction = FORWARD

    def moving(self, x: Traced) -> Array:
        return ignore_derivatives(x.held()[1]) != 0

    def _push(self, match: Match, tangents: Sequence[AnyTangent], exponent: Value, push: Function, *args: Value) -> Any:
        """`push(*args)`, which applies a rule to the tangents. A zero tangent at an infinite slope is a kink."""
        mends, token = count_mends(), checked_later.set(bool(rule_runner.get()))
        try:
            return push(*args)
        finally:
            checked_later.reset(token)
            if count_mends() != mends:
                self.own_mends += count_mends() - mends
                infinite = (anywhere(~np.isfinite(t)) for _, t in leaves(tuple(tangents)) if is_dense(t))
                if type(match.rule) is not ScalarRule or is_steep(match.rule, exponent) or any(infinite):
                    self.note_doubt().products = True

    def hold(self, node: Any) -> Any:
        return private_copy(node)

    def scalar_call(self, match: Match, f: Function, operands: list[Value], nodes: Any) -> Value:
        rule: Any = match.rule
        y = f(*operands)
        dy = _push_real(rule.partials, nodes, y, operands) if type(y) in _PLAIN else None
        if dy is not None:
            return self.wrap(y, dy)
        tangents = [ZERO if node is None else node for node in nodes]
        dy = self._push(match, tangents, operands[-1], rule.push, tangents, y, operands, {})
        return self.attach(match, y, lambda path, leaf: as_node(project_output(match, leaf, dy)))

    def derive(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Value:
        parts: list[dict[Path, Any]] = [{} for _ in inputs.values]
        for source in inputs.sources:
            parts[source.input][source.path] = source.node
        tangents = tuple(map(_tangent, inputs.values, parts))
        try:
            y, dy = self._push(
                match,
                tangents,
                args[-1:] and args[-1],
                match.rule.forward,
                match,
                CallConfig(inputs),
                tangents,
                f,
                args,
                kwargs,
            )
            if is_inexact(y) or not is_array(y) or not match.rule.for_ndarrays:
                dy = project_output(match, y, dy)
            result = self.attach(match, y, lambda path, leaf: as_node(part_at(dy, path)))
        except Exception as error:
            explain_rule_failure(match, error)
            raise
        if self.debugging:
            require_finite(dy, describe_call(f))
        return result

    def write(self, root: TracedArray, index: Any, value: Value, node: Any) -> Any:
        if node is None:
            return None if root.node is None else assign(root.node, index, 0)
        if self.debugging:
            require_finite(node, f"the value written at {user_line()}")
        if dtype_of(node).kind == "c" and root.dtype.kind != "c":
            node = np.real(node)
        buffer = root.node
        if not isinstance(buffer, (np.ndarray, TracedArray)):  # none yet, or the scalar tangent of a 0-d array
            buffer = np.zeros(root.shape, root.dtype) if buffer is None else np.copy(buffer)
        return assign(buffer, index, node)


def _tangent(x: Value, parts: dict[Path, AnyTangent]) -> AnyTangent:
    if () in parts:
        return parts[()]
    if type(x) in ATOMS or struct_of(type(x)) is None:
        return ZERO if is_inexact(x) else NO_TANGENT
    t = tangent_from_parts(x, parts)
    return force(project(x, t)) if parts and has_custom_projections() else t  # as reverse mode projects the cotangent
