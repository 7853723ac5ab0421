"""Forward mode: each traced value carries its tangent as its node."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.linear import LinearRule
from ..core.authoring.overrides import ignore_derivatives
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.strong_zero import checked_later, count_mends, has_nan
from ..core.dispatch.interception import ATOMS, is_option
from ..core.dispatch.lookup import find
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import FORWARD, Match, rule_runner
from ..core.dispatch.rule_results import project_output
from ..core.errors import user_line
from ..core.projection import force, has_custom_projections, project
from ..core.tangent import part_at, tangent_from_parts
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import FLOAT64, dtype_of, is_array, is_inexact, numbers_of
from ..core.values.structs import struct_of
from ..core.values.trees import Path, leaves
from ..core.zeros import NO_TANGENT, ZERO, AbstractZero, NotImplementedTangent
from ..tracing.debugging import describe_call, require_finite
from ..tracing.inputs import Inputs, private_copy
from ..tracing.reporting import explain_rule_failure
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.traced_scalar import TracedScalar
from ..tracing.views import is_basic
from ..tracing.writes import assign
from .call_config import CallConfig
from .differentiation import Differentiation
from .elementwise_plan import NUMBERS, Elementwise, elementwise_plan
from .singular.lengths import is_root
from .singular.masks import anywhere, is_dense, is_steep, is_visible, magnifies
from .singular.overflow import takes_root
from .singular.ties import look_for_tie
from .vetting import paths_of, vetted_forward


def as_node(tangent: AnyTangent) -> AnyTangent:
    if isinstance(tangent, NotImplementedTangent):
        tangent.fail()
    return None if isinstance(tangent, AbstractZero) else tangent


ndarray, float64 = np.ndarray, np.float64


@np.errstate(all="ignore")
def _push_real(plan: Elementwise, y: Array, operands: list[Array], da: Array | None, db: Array | None) -> Array | None:
    """The tangent of an elementwise result in float64; None if it needs a strong zero or a conversion."""
    try:
        if da is not None and plan.first is not None:
            da = da * plan.first(y, *operands)
        if db is not None and plan.second is not None:
            db = db * plan.second(y, *operands)
        dy = db if da is None else da if db is None else da + db
    except (ArithmeticError, AttributeError):  # Python's numbers, which the general way converts
        return None
    if type(dy) is float64:
        return None if dy != dy else dy if type(y) is not ndarray else np.broadcast_to(dy, y.shape)
    if type(dy) is not ndarray or dy.dtype is not FLOAT64 or type(y) is not ndarray or has_nan(dy):
        return None
    return dy if dy.shape == y.shape else np.broadcast_to(dy, y.shape)


class ForwardTrace(Differentiation):
    direction = FORWARD
    unsure = False
    """Whether it has met a strong zero, or a factorisation, whose vectors may be arbitrary. See `hindsight`."""
    _has_root = False
    made_nan = False
    """Whether a product or a quotient has made a NaN of operands that were none."""

    def takes_roots(self) -> bool:
        return self._has_root

    def note_nan_test(self, x: Traced) -> None:
        if anywhere(np.isnan(ignore_derivatives(x))) and self.made_nan:  # in this order, so that `compile` guards it
            self.note_doubt()

    def note_infinity_test(self, x: Traced) -> None:
        if anywhere(np.isinf(ignore_derivatives(x)) & np.isinf(ignore_derivatives(x.held()[1]))):
            self.note_doubt()

    def stay_tied(self, a: Traced, b: Traced, tied: Array) -> Array:
        da, db = ignore_derivatives((a.held()[1], b.held()[1]))
        return ~np.any(tied & (abs(da - db) > abs(da) / 100))

    def _look_for_new_nan(self, match: Match, y: Value, operands: Sequence[Value]) -> None:
        divides = match.rule.function in (np.divide, np.multiply)
        if divides and (has_nan(numbers_of(y)) if is_dense(y) else is_visible(y)):
            y, a, b = (np.isnan(ignore_derivatives(x)) for x in (y, *operands[:2]))
            self.made_nan |= anywhere(y & ~(a | b))

    def moving(self, x: Traced) -> Array:
        return ignore_derivatives(x.held()[1]) != 0

    def orientation(self, a: Traced, b: Traced | None) -> tuple[int, Array | None]:
        return 1, ignore_derivatives(a.held()[1]) - (0 if b is None else ignore_derivatives(b.held()[1]))

    def _push(
        self, match: Match, tangents: Sequence[AnyTangent], exponent: Value, y: Value, push: Function, *args: Value
    ) -> Any:
        """`push(*args)`, which applies a rule to the tangents. `y` is its result, if that is known and elementwise.

        A zero tangent at an infinite slope is a kink. A constant 0 is a mask, and a NaN is either seen or dropped.
        """
        self._has_root = self._has_root or takes_root(match.rule, exponent)
        mends, token = count_mends(), checked_later.set(bool(rule_runner.get()))
        try:
            return push(*args)
        finally:
            checked_later.reset(token)
            if count_mends() != mends:
                self.unsure = True
                masks = match.rule.function is np.multiply and any(t is ZERO for t in tangents)
                kept = not masks and (not is_dense(y) or ~np.isnan(ignore_derivatives(y)))
                infinite = (anywhere(~np.isfinite(t) & kept) for _, t in leaves(tuple(tangents)) if is_visible(t))
                scalar = type(match.rule) is ScalarRule
                if (scalar and is_steep(match.rule, exponent)) or any(infinite):
                    doubt = self.note_doubt()
                    doubt.products = True
                    doubt.magnifies |= scalar and is_dense(tangents[0]) and magnifies(match.rule, tangents[0], exponent)
                elif not scalar:
                    self.note_doubt()

    def hold(self, node: Any) -> Any:
        return private_copy(node)

    def unary(self, f: Function, x: Traced) -> Value:
        return self._on_doubles(f, (x,))

    def binary(self, f: Function, left: Value, right: Value) -> Value:
        return self._on_doubles(f, (left, right))

    def _on_doubles(self, f: Function, args: Arguments) -> Value:
        """An elementwise call on plain float64 values and tangents."""
        plan = registry_in_force().cache.get(f) or elementwise_plan(f, len(args))
        if not plan or not self.fast or (self.lengths is not None and is_root(plan.rule.function, args)):
            return self.on_operands(f, args)
        operands, tangents = [], [None, None]
        for k, x in enumerate(args):
            if (type(x) is TracedScalar or type(x) is TracedArray) and x.owner is self:
                if self.written and x.level != self.level:  # a write has handed its root to another trace
                    return NotImplemented
                x, t = x.held() if self.written else (x.primal, x.node)
                if type(t) is float:
                    t = float64(t)
                elif t is not None and type(t) is not float64 and type(t) is not ndarray:
                    return self.on_operands(f, args)
                tangents[k] = t
            if type(x) not in NUMBERS and (type(x) is not ndarray or x.dtype is not FLOAT64):
                return self.on_operands(f, args)
            operands.append(x)
        if plan.kinked:
            look_for_tie(self, plan.rule.function, args)
        elif plan.roots and not self._has_root:
            self._has_root = takes_root(plan.rule, operands[-1])
        y = f(*operands)
        real = type(y) is float64 or type(y) is float or (type(y) is ndarray and y.dtype is FLOAT64)
        if real and (dy := _push_real(plan, y, operands, *tangents)) is not None:
            return (TracedArray if type(y) is ndarray else TracedScalar)(self, y, dy)
        return self._pushed(plan.match, y, operands, tangents[: len(args)])

    def read(self, f: Function, x: TracedArray, index: Value) -> Value:
        return self.call(f, (x, index), {}) if type(index) is not tuple or is_basic(index) else NotImplemented

    def call(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """A pure linear function of one plain array, with options for its other arguments, is its own pushforward."""
        x = args[0] if args else None
        if type(x) is TracedArray and x.owner is self and self.fast and not kwargs and all(map(is_option, args[1:])):
            x.refresh()
            match = x.owner is self and type(x.node) is ndarray is type(x.primal) and find(FORWARD, f, args, kwargs)
            if match and type(match.rule) is LinearRule and match.rule.pure and match.layout.as_spelt:
                y = f(x.primal, *args[1:])
                if type(y) is float64:
                    return TracedScalar(self, y, f(x.node, *args[1:]))
                if type(y) is ndarray and y.dtype is x.dtype:
                    return self.note_view(TracedArray(self, y, f(x.node, *args[1:])), x, f, args[1:], kwargs)
        return super().call(f, args, kwargs)

    def scalar_call(self, match: Match, f: Function, operands: list[Value], nodes: Sequence[Array | None]) -> Value:
        return self._pushed(match, f(*operands), operands, nodes)

    def _pushed(self, match: Any, y: Array, operands: list[Value], nodes: Sequence[Array | None]) -> Value:
        rule = match.rule
        self._look_for_new_nan(match, y, operands)
        tangents = [ZERO if node is None else node for node in nodes]
        dy = self._push(match, tangents, operands[-1], y, rule.push, tangents, y, operands, {})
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
                None,
                match.rule.forward if match.rule.pure else functools.partial(vetted_forward, moving=paths_of(inputs)),
                match,
                CallConfig(inputs),
                tangents,
                f,
                args,
                kwargs,
            )
            self.unsure |= isinstance(y, tuple)
            if is_inexact(y) or not is_array(y) or not match.rule.for_ndarrays:
                dy = project_output(match, y, dy)
            result = self.attach(match, y, lambda path, leaf: as_node(part_at(dy, path)))
        except Exception as error:
            explain_rule_failure(match, error)
            raise
        self._look_for_new_nan(match, y, args)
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
