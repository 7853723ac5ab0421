"""What both modes share: finding a call's rule, taking the tracers off its inputs, and putting them on its result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..core.authoring.constant import ConstantRule
from ..core.authoring.linear import LinearRule
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.strong_zero import count_mends, strong_multiply
from ..core.dispatch.expansion import CompositeRule
from ..core.dispatch.interception import traced_in
from ..core.dispatch.lookup import find
from ..core.dispatch.primitive import Primitive, hidden_tracer_error
from ..core.dispatch.rule import REVERSE, Match, Rule
from ..core.errors import TracerError, name_of, user_line
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import (
    acts_differently,
    as_numbers,
    cast,
    dtype_of,
    example_of,
    holds_objects,
    is_array,
    is_inexact,
)
from ..core.values.parameters import by_position, parameters_of
from ..core.values.trees import Path, leaves, map_leaves
from ..tracing.hidden_floats import require_known
from ..tracing.inputs import Inputs, private_copy
from ..tracing.reporting import no_rule
from ..tracing.sharing import independent, memory_of, overlap
from ..tracing.trace import TRACER_CLASSES
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.twins import can_tell, rejoined, twins_in
from ..tracing.views import View
from .elementwise_plan import NUMBERS, elementwise_plan
from .lost_writes import lost_write, note_writes, outputs, require_use
from .rule_checks import on_own_tangent, require_traceable
from .singular.doubting import Doubting
from .singular.lengths import SQUARES, follow_lengths, is_root
from .singular.masks import is_dense
from .singular.overflow import takes_root, watched_for_overflow
from .singular.ties import TESTS, look_for_tie, watched_for_ties
from .vetting import paths_of


class Differentiation(Doubting):
    """A trace that applies rules. Subclasses define `derive`, `scalar_call` and `write`."""

    differentiates = True
    unused: dict[int, tuple[TracedArray, Function, str]] | None = None
    """The results that stand for a write to an argument, while nothing has used them."""
    last_write: tuple[Function, str] | None = None
    counts_on: tuple[Function, str] | None = None
    """The function and line of a write to a rule's copy: the latest, and one that the caller may have counted on."""

    transposed: Rule | None = None
    """The frule that it traces, to derive a pullback."""

    def note_truncation(self, x: Traced) -> None:
        if self.live:
            look_for_tie(self, np.trunc, (x,))

    def derive(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Value:
        """Run the rule on the plain `args`, and return its result with tracers in it."""
        raise NotImplementedError

    def scalar_call(self, match: Match, f: Function, operands: list[Value], nodes: Any) -> Value:
        """Apply a scalar rule. At least one of the nodes is not None."""
        raise NotImplementedError

    def apply(self, f: Function, args: Arguments, kwargs: Keywords, guarded: bool = False) -> Value:
        """`guarded` says that the call is inside the guard of its deferred arrays already."""
        if not self.live:
            return self._after_the_end(f, args, kwargs)
        if not guarded and (kind := self.meet(*args, *kwargs.values())):
            with kind.guard(f, args):
                return self.apply(f, kind.unread(f, args), kwargs, True)
        if kwargs:
            args, kwargs = by_position(f, args, kwargs)
        match = find(self.direction, f, args, kwargs)
        if match is None:
            return self._without_rule(f, args, kwargs)
        if match.rule is self.transposed:
            return on_own_tangent(match, f, args, kwargs)
        function = match.rule.function
        if function in TESTS:
            look_for_tie(self, function, args)
            args = watched_for_ties(self, match.rule, args) if self.deferred else args
        elif self.deferred and args and takes_root(match.rule, args[-1]):
            args = watched_for_overflow(self, args)
        mends = count_mends()
        y = self._by_rule(match, f, args, kwargs)
        if function is strong_multiply and count_mends() != mends:  # a differentiation inside it needed a strong zero
            self.note_doubt()
        if self.lengths is not None and (self.lengths or function in SQUARES):
            y = follow_lengths(self.lengths, match.rule, args, kwargs, y)
            if isinstance(y, Traced) and id(y.primal) in self.lengths and is_dense(y):
                self.fast, outer = False, y.primal
                while isinstance(outer, Traced):
                    outer.owner.note_zero(outer)
                    outer = outer.primal
        return y

    def _by_rule(self, match: Match, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        rule = match.rule
        if isinstance(rule, CompositeRule):
            if rule.for_ndarrays and type(args[0] if args else None) in (list, tuple):
                _require_plain_parts(f, args[0])
            y = rule.expand(match, f, args, kwargs)
            return y if rule.view else independent(y, args)
        constant, linear = isinstance(rule, ConstantRule), isinstance(rule, LinearRule)
        if rule.for_ndarrays and not constant and not isinstance(f, Primitive):
            args = tuple(map(_numeric, args))
        guard = None if constant or linear or (isinstance(rule, ScalarRule) and not kwargs) else self.guard
        inputs = Inputs(self, not (constant or linear), not rule.pure, guard)
        for x in (*args, *kwargs.values()) if kwargs else args:
            inputs.add(x)
            if linear:  # a transpose keeps nothing of the first argument, and all of the rest
                inputs.guard = self.guard
        values = inputs.values
        if not rule.pure and type(f) is Primitive and can_tell(f):
            values = rejoined(values, twins_in((*args, *kwargs.values())))
        plain_args, plain_kwargs = tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :])) if kwargs else {}
        if constant:
            return self.constant_result(f, f(*plain_args, **plain_kwargs), [value for _, value in inputs.shared])
        if inputs.sources:
            if self.lengths is not None and not rule.traceable:
                require_traceable(match, f, plain_args, plain_kwargs, paths_of(inputs))
            y = self.derive(match, f, plain_args, plain_kwargs, inputs)
        else:
            y = self.attach(match, f(*plain_args, **plain_kwargs), lambda path, leaf: None)
        if linear and rule.pure:
            if isinstance(args[0], TracedArray) and isinstance(y, TracedArray):
                return self.note_view(y, args[0], f, plain_args[1:], plain_kwargs)
        elif not rule.pure:
            self.isolate(y, f, [*inputs.shared, *(pair for pair in zip(args, values) if type(pair[0]) is np.ndarray)])
            if rule in outputs:
                note_writes(self, rule, f, (*args, *kwargs.values()))
        return y

    def _after_the_end(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """An array that was traced only to be writable, and that the code kept in a cache, is still a good constant."""
        inputs = Inputs(self, False, True, None)
        inputs.add((args, kwargs))
        if inputs.sources or not inputs.shared:
            self.require_live()
        args, kwargs = inputs.values[0]
        return f(*args, **kwargs)

    def isolate(self, y: Value, f: Function, given: Iterable[tuple[Value, Value]]) -> Value:
        """A user's rule may return its argument, or a buffer that it will use again.

        `given` has each argument, with the value that the rule saw for it.
        """
        by_memory: dict[int, list[Any]] = {}
        for x, value in given:
            if isinstance(x, TracedArray) and x.owner is self:
                if y is None and _differ(x, value):
                    raise lost_write(f, user_line())
            elif type(x) is not np.ndarray or x is value:
                continue
            by_memory.setdefault(id(memory_of(value)), []).append((x, value))
        for _, leaf in leaves(y):
            if isinstance(leaf, TracedArray) and leaf.owner is self:
                related = by_memory.get(id(memory_of(leaf.primal)), ())
                parent = next((x for x, value in related if overlap(leaf.primal, value)), None)
                written = (
                    parent is not None and any(leaf.primal is value for _, value in related) and _differ(leaf, parent)
                )
                leaf.primal, leaf.node = private_copy(leaf.primal), self.hold(leaf.node)
                if isinstance(parent, TracedArray):
                    leaf.view_of = View(parent, f, None, {}, False)
                if written:
                    require_use(self, leaf, f)
        return y

    def attach(self, match: Match, y: Value, node_for: Callable[[Any, Any], Any]) -> Value:
        """Wrap each float in a rule's result, with the node that `node_for(path, leaf)` gives."""

        def visit(path: Path, leaf: Value) -> Value:
            if not is_array(leaf):
                what = f"the result of {name_of(match.rule.function)}"
                if isinstance(leaf, Iterator):  # what it yields would come without a derivative
                    raise TracerError(f"{what} is an iterator, at {user_line()}.\nReturn a list or a tuple.")
                require_known(leaf, what, path)
                return leaf
            if isinstance(leaf, Traced) and leaf.level >= self.level:
                raise hidden_tracer_error(match.rule.function)
            if match.rule.for_ndarrays and isinstance(leaf, np.ndarray) and acts_differently(type(leaf)):
                raise no_rule(match.rule.function, (leaf,), {})
            if holds_objects(leaf) and match.rule.for_ndarrays and not isinstance(match.rule.function, Primitive):
                raise TracerError(
                    f"{name_of(match.rule.function)} gave an array of objects, which can't carry a derivative, at "
                    f"{user_line()}.\nConvert its other arguments with np.asarray(data, float)."
                )
            if not is_inexact(leaf):
                if path or match.rule.for_ndarrays or dtype_of(leaf).kind not in "iu":
                    return leaf
                leaf = cast(leaf, float)  # a user's rule gives these integers a derivative, as for a quantiser
            return self.wrap(leaf, node_for(path, leaf))

        cls = TRACER_CLASSES.get(type(y))
        outer = cls is not None and isinstance(y, Traced) and y.level < self.level
        if outer and type(example_of(y)) in TRACER_CLASSES and y.dtype.kind in "fc":
            return self.wrap(y, node_for((), y))
        if cls is not None and (
            (type(y) is np.ndarray and y.dtype.kind in "fc") or not isinstance(y, (Traced, np.ndarray))
        ):
            return self.wrap(y, node_for((), y))
        return map_leaves(visit, y)

    def constant_result(self, f: Function, y: Value, arguments: list[Any]) -> Value:
        """Float arrays that NumPy makes from traced ones stay traced, so that traced values can be written to them."""

        def visit(path: Path, leaf: Value) -> Value:
            if isinstance(leaf, (np.ndarray, TracedArray)):
                if any(leaf is value or overlap(leaf, value) for value in arguments):
                    leaf = private_copy(leaf)
                if not isinstance(f, Primitive) and leaf.dtype.kind in "fc":
                    return self.wrap(leaf, None)
            return leaf

        return (
            visit((), y) if not isinstance(y, (tuple, list)) and not isinstance(f, Primitive) else map_leaves(visit, y)
        )

    def _without_rule(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        if isinstance(f, Primitive):
            return f.body(*args, **kwargs)
        ours = [x for x in traced_in((*args, *kwargs.values())) if isinstance(x, Traced) and x.level == self.level]
        if not isinstance(f, np.ufunc) or kwargs or any(x.held()[1] is not None for x in ours):
            raise no_rule(f, args, kwargs)
        inputs = Inputs(self, False, False, None)
        for x in args:
            inputs.add(x)
        return self.constant_result(f, f(*inputs.values), inputs.values)

    # Elementwise calls and comparisons of ordinary values skip `apply`.

    def unary(self, f: Function, x: Traced) -> Value:
        return self.on_operands(f, (x,))

    def binary(self, f: Function, left: Value, right: Value) -> Value:
        return self.on_operands(f, (left, right))

    def call(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        return self.on_operands(f, args) if type(f) is Primitive and not kwargs else NotImplemented

    def on_operands(self, f: Function, args: Arguments) -> Value:
        plan: Any = (
            type(f) is not Primitive or 0 < len(args) == len(parameters_of(f).positional) < 3
        ) and elementwise_plan(f, len(args))
        opened = plan and len(plan.rule.partials) == len(args) and self._open(args)
        if not opened or all(node is None for node in opened[1]):
            return NotImplemented
        if self.lengths is not None and is_root(plan.rule.function, args):
            return NotImplemented
        if plan.kinked:
            look_for_tie(self, plan.rule.function, args)
        mends = count_mends()
        y = self.scalar_call(plan.match, f, *opened)
        if f is strong_multiply and count_mends() != mends:
            self.note_doubt()
        return y

    def compare(self, f: Function, left: Value, right: Value) -> Value:
        opened = self._open((left, right))
        match = opened and find(REVERSE, f, opened[0], {})
        if not match or type(match.rule) is not ConstantRule:
            return NotImplemented
        look_for_tie(self, match.rule.function, (left, right))
        return f(*opened[0])

    def _open(self, args: Arguments) -> Value:
        """The values and nodes of operands that are, or stand for, ndarrays of numbers or `NUMBERS`.

        The values must stay a list. `f(*values)` would pass a tuple on as it is, and if nothing else held a large
        array in it, NumPy would take that for a temporary and let an operator overwrite it with the result.
        """
        values, nodes = [], []
        for x in args:
            node = None
            if isinstance(x, Traced):
                if x.level == self.level:
                    x, node = x.held()
                elif x.level > self.level:
                    return None
            value = x
            while isinstance(value, Traced):
                value = value.primal
            if type(value) not in NUMBERS and (type(value) is not np.ndarray or value.dtype.kind not in "fciub"):
                return None
            values.append(x)
            nodes.append(node)
        return (values, nodes) if self.fast else None


def _differ(a: Array, b: Array) -> bool:
    return is_dense(a) and not np.array_equal(example_of(a), example_of(b), equal_nan=True)


def _numeric(x: Value) -> Any:
    """A constant object array of numbers as a numeric one. Left as it is, it would make the result one of objects."""
    if type(x) is list and any(map(holds_objects, x)):
        return list(map(_numeric, x))
    return as_numbers(x) if type(x) is np.ndarray else x


def _require_plain_parts(f: Function, parts: Any) -> None:
    """A definition for ndarrays doesn't describe a subclass with arithmetic of its own, even inside a list."""
    for part in parts:
        if isinstance(part, np.ndarray) and acts_differently(type(part)):
            raise no_rule(f, (part,), {})
