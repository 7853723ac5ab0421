"""Reverse mode, the forward pass: each traced value's node is the number of the step on the tape that made it.

Values with the same derivative, such as `x` and `x + 1`, may share a node.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.constant import non_differentiable
from ..core.authoring.linear import LinearRule
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.strong_zero import has_nan
from ..core.dispatch.interception import ATOMS, traced_in
from ..core.dispatch.primitive import primitive
from ..core.dispatch.rule import REVERSE, Match
from ..core.dispatch.terms import MACHINERY, declare_terms
from ..core.errors import user_line
from ..core.projection import project
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import Spec, deferred_kind, dtype_of, numbers_of, shape_of, spec_of, tangent_dtype
from ..core.values.trees import Path, search
from ..tracing.constants import COPY_LIMIT, Guard
from ..tracing.debugging import describe_call
from ..tracing.inputs import Inputs, private_copy
from ..tracing.reporting import explain_rule_failure
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.views import is_basic
from . import elementwise, elementwise_steps, linear_calls, plans, steps
from .call_config import CallConfig
from .differentiation import Differentiation
from .lookouts import lookout_of
from .singular.lengths import SQUARES
from .singular.overflow import rooted
from .steps import HALF, Operand, Step, cotangent_spec
from .vetting import GuardedPullback, needs_vetting, paths_of, vetted_reverse

ndarray = np.ndarray


class ReverseTrace(Differentiation):
    direction = REVERSE
    guard: Guard
    reused = True
    """Whether its tape may be walked more than once."""
    found_nan = found_infinity = False
    ties: dict[tuple[bool, str], list[tuple[list[tuple[int, Spec]], Array]]] | None = None
    """By `Doubt.kinks` and the user's line, the operands of each test, and the entries that it found tied."""
    deferred_nodes: Any = frozenset()
    """The steps whose arguments or results were deferred arrays."""

    def __init__(self) -> None:
        super().__init__()
        self.tape: list[Step] = []
        """Each step comes after those that it depends on."""
        self.new_node = itertools.count().__next__
        self.guard = Guard()
        self.calls: dict[int, str] = {}
        """When debugging: the call behind each step."""

    unary, binary, read, call = elementwise.unary, elementwise.binary, linear_calls.read, plans.call

    def compare(self, f: Function, left: Array, right: Array) -> Array:
        return self.call(f, (left, right), {})

    def _step_of(self, x: Value) -> Step | None:
        return self._step_at(getattr(x, "node", None) if getattr(x, "owner", None) is self else None)

    def _step_at(self, node: int | None) -> Step | None:
        at = bisect.bisect_left(self.tape, node, key=operator.itemgetter(1)) if node is not None else len(self.tape)
        return self.tape[at] if at < len(self.tape) and self.tape[at][1] == node else None

    def takes_roots(self) -> bool:
        return any(map(rooted, self.tape))

    def is_length(self, x: Value) -> bool:
        function = _function_of(self._step_of(x))
        return function in SQUARES or function in (np.square, np.sum)

    def moving(self, x: Traced) -> Array:
        """An argument moves. Any computed number may be stationary, but of arrays only lengths are suspected."""
        if x.shape:
            return not self.is_length(x)
        step = self._step_of(x)
        return step is None or step[0] is linear_calls.read_step

    def note_tie(self, entries: Array, operands: list[Traced], kinks: bool) -> None:
        """It is no special case if they can't move, as a dead unit's zeros can't. The finished tape will tell."""
        self.ties = self.ties or {}
        self.ties.setdefault((kinks, user_line()), []).append(([(x.held()[1], spec_of(x)) for x in operands], entries))

    def orientation(self, a: Traced, b: Traced | None) -> tuple[int, None]:
        if b is not None:
            return 1 if a.node < b.node else -1, None
        rule, _, wanted = ((step := self._step_of(a)) and elementwise_steps.elementwise_parts(step)) or (None, (), [])
        if rule is None or rule.function not in (np.negative, np.subtract):
            return 1, None
        earliest = min(wanted, key=operator.itemgetter(2))[0]
        return 1 if rule.function is np.subtract and earliest == 0 else -1, None

    def note_nan_test(self, x: Traced) -> None:
        """The backward pass will show where an array's NaN came from. A number may be dropped by a branch instead."""
        if deferred_kind(x) or has_nan(numbers_of(x)):
            self.found_nan = True
            if not x.shape:
                self.note_doubt()

    def note_infinity_test(self, x: Traced) -> None:
        self.found_infinity |= bool(deferred_kind(x) or np.any(np.isinf(numbers_of(x))))

    def stay_tied(self, a: Traced, b: Traced, tied: Array) -> Array:
        """They may, unless the smaller operand is another argument, a part of one, or a total."""
        node, whole = (x.held()[1] for x in sorted((a, b), key=operator.attrgetter("size")))
        while node != whole and (step := self._step_at(node)):
            if step[0] is linear_calls.read_step:
                node = step[-1]
            elif (function := _function_of(step)) is operator.getitem:
                node = step[4][0][2]
            else:
                return function not in (np.sum, np.mean)
        return node == whole

    def kept(self, args: Arguments, values: list[Value]) -> list[Value]:
        """The `values` of these arguments, in a form that no later write changes."""
        for k, x in enumerate(args):
            if type(x) is ndarray:
                values[k] = self.guard.keep(x)
            elif type(x) is tuple:
                values[k] = (*self.kept(x, [*x]),)
            elif type(x) not in ATOMS and isinstance(x, TracedArray):
                values[k] = x.held()[0] if x.owner is self else x.frozen()
        return values

    def lent(self, args: Arguments, values: list[Value]) -> list[Value]:
        """The `values` of these arguments, as C-contiguous arrays that an impure rule may keep and overwrite."""
        lent = []
        for k, value in enumerate(values):
            if type(value) is not ndarray:
                lent.append(value if type(value) in ATOMS else private_copy(value))
            elif args[k] is value and value.nbytes > COPY_LIMIT and value.flags.c_contiguous:
                lent.append(self.guard.watch(value))
            else:
                lent.append(value.copy())
        return lent

    def keep_constant(self, constant: Any) -> Any:
        return self.guard.keep(constant) if isinstance(constant, np.ndarray) else private_copy(constant)

    def scalar_call(self, match: Match, f: Function, operands: list[Value], nodes: Any) -> Value:
        return self.record_elementwise(match, f(*operands), operands, nodes)

    def record_elementwise(self, match: Match, y: Value, operands: Sequence[Value], nodes: Any) -> Value:
        """Record an elementwise call of any dtypes, keeping only the values that the wanted partials read."""
        rule: Any = match.rule
        wanted = [
            (k, (), node, cotangent_spec(operands[k]))
            for k, node in enumerate(nodes)
            if node is not None and rule.partials[k]
        ]
        if isinstance(y, tuple):
            held = [x if node is not None else self.keep_constant(x) for x, node in zip(operands, nodes)]
            return self.record(match, y, rule.pullback(match, y, held, {}), wanted, {})
        reads_y, *reads = rule.reads[wanted[0][0]] if len(wanted) == 1 else rule.all_reads
        kept = [
            None if not read else x if node is not None else self.keep_constant(x)
            for x, node, read in zip(operands, nodes, reads)
        ]

        def node_for(path: Path, leaf: Value) -> Any:
            if path:
                raise match.malformed("an elementwise function must return a number, an array or a tuple of those.")
            if not wanted:
                return None
            n = self.new_node()
            values = rule.safe_values((y if reads_y else None, *kept), tangent_dtype(leaf))
            self.tape.append((elementwise_steps.general_step, n, match, values, wanted))
            return n

        return self.attach(match, y, node_for)

    def derive(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Value:
        start = len(self.tape)
        sources = inputs.sources
        rule: Any = match.rule
        if type(rule) is ScalarRule and match.layout.unchanged and not any(source.path for source in sources):
            nodes = [None] * len(args)
            for source in sources:
                nodes[source.input] = source.node
            kept = args if rule.pure else tuple(map(private_copy, args))  # the body may overwrite its own
            if needs_vetting(match) or lookout_of(rule):
                y, pullback = vetted_reverse(match, None, f, args, {}, paths_of(inputs))
            else:
                y, pullback = rule.evaluate(f, args, {}), None
            if type(pullback) is GuardedPullback:
                result = self.record(
                    match, y, pullback, [(s.input, (), s.node, cotangent_spec(s.primal)) for s in sources], {}
                )
            else:
                result = self.record_elementwise(match, y, kept, nodes)
        else:
            result = self._call(match, f, args, kwargs, inputs)
        if self.deferred and deferred_kind(search((inputs.values, result), ATOMS)):
            self.deferred_nodes = self.deferred_nodes or set()
            self.deferred_nodes.update(step[1] for step in self.tape[start:])
        if self.debugging:
            self.calls.update((step[1], describe_call(f)) for step in self.tape[start:])
        return result

    def _call(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Value:
        rule = match.rule
        if type(rule) is ScalarRule and not kwargs:  # its constants came unguarded, for the way above
            args = tuple(self.keep_constant(x) for x in args)
        self.verdicts = [] if self.verdicts is None else self.verdicts
        config = CallConfig(inputs, self.verdicts)
        try:
            y, pullback = (
                rule.reverse(match, config, f, args, kwargs)
                if rule.pure
                else vetted_reverse(match, config, f, args, kwargs, paths_of(inputs))
            )
        except Exception as error:
            explain_rule_failure(match, error)
            raise
        if type(rule) is not LinearRule:
            self.nested = self.nested or bool(traced_in(inputs.values))
        wanted = [(s.input, s.path, s.node, cotangent_spec(s.primal)) for s in inputs.sources]
        # A struct's own projection needs the struct. Lists for a linear function need no values at all.
        lists = type(rule) is LinearRule and isinstance(args[0], (list, tuple))
        structs = {} if lists else {s.input: inputs.values[s.input] for s in inputs.sources if s.path}
        return self.record(match, y, pullback, wanted, structs)

    def record(self, match: Match, y: Value, pullback: Any, wanted: list[Operand], structs: dict[int, Any]) -> Value:
        """Put a pullback on the tape."""
        n, parts, halves = self.new_node(), [], []

        def node_for(path: Path, leaf: Value) -> int:
            parts.append((steps.part, self.new_node(), n, path) if path else None)
            halves.append(dtype_of(leaf) == HALF)
            return parts[-1][1] if path else n  # type: ignore[index]

        result = self.attach(match, y, node_for)
        if any(halves) and not (match.rule.pure and match.rule.listed):
            pullback = functools.partial(_in_own_dtype, pullback, y)
        if parts:
            self.tape.append((steps.call, n, match, pullback, wanted, structs, y if parts[0] else None))
            self.tape += filter(None, parts)
        return result

    def write(self, root: TracedArray, index: Any, value: Value, node: Any) -> Any:
        if node is None and root.node is None:
            return None
        last = None
        if not is_basic(index):
            kept = Inputs(self, True, False, self.guard)
            kept.add(index)
            (index,) = kept.values
            last = None if node is None else _last_writes(root, index)
        n = self.new_node()
        dtype = dtype_of(cotangent_spec(value))
        self.tape.append((steps.write, n, root.node, index, node, shape_of(value), dtype, last))
        if self.debugging:
            self.calls[n] = f"the write at {user_line()}"
        return n


def _function_of(step: Step | None) -> Function | None:
    return getattr(getattr(step[2], "rule", None), "function", None) if step else None


def _in_own_dtype(pullback: Function, y: Value, dy: AnyTangent) -> Any:
    """Only the rule set's formulas take a cotangent that is wider than its value."""
    return pullback(project(y, dy))


def _last_writes(root: TracedArray, index: Any) -> Any:
    """Which of the values written through a repeated index stay, or None if all do. NumPy itself is asked."""
    last = _stays(root.shape, index)
    return None if not isinstance(last, Traced) and np.all(last) else last


@primitive
def _stays(shape: tuple[int, ...], index: Any) -> Any:
    """It is a primitive so that `compile`, which traces indices, makes the call again."""
    scratch = np.empty(shape, np.intp)  # only the selected entries are touched, so its size costs nothing
    selected = scratch[index]
    order = np.arange(np.size(selected)).reshape(np.shape(selected))
    scratch[index] = order
    return scratch[index] == order


declare_terms(__name__, MACHINERY)
non_differentiable(_stays)
