"""The trace that finds a sparsity pattern: each traced value carries the vertices of its entries as its node.

It is a differentiation, so that it takes the rules, and the function takes the paths, that the derivative will.
A call gets its vertices from the first of these that can tell: the table of pattern rules; a run of the call's forward
rule on tangents that are traced in this way; and the assumption that each result depends on every operand.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.authoring.linear import LinearRule
from ..core.authoring.overrides import ignore_derivatives
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.strong_zero import strong_multiply
from ..core.authoring.written import WrittenRule
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.rule import FORWARD, Match
from ..core.dispatch.rule_results import project_output
from ..core.tangent import part_at, tangent_from_parts
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import dtype_of, example_of, generic_vector, is_inexact, shape_of
from ..core.values.trees import Path, leaves, map_leaves
from ..core.zeros import AbstractZero
from ..patterns.call import Call, CannotTell, Moving, numbers, some_nonzero
from ..patterns.graph import INDEX, Graph, Vertices
from ..patterns.sparse_arrays import Stored, stored_with
from ..patterns.table import pattern_rule
from ..tracing.boundary import leave, projected_parts
from ..tracing.inputs import Inputs, private_copy
from ..tracing.naming import READS_NO_NUMBERS, table_name
from ..tracing.traced_array import TracedArray
from .call_config import CallConfig
from .differentiation import Differentiation

Nodes = Callable[[Path, Array], Any]
"""The node for each float of a result."""


def is_sparse(x: Value) -> bool:
    return hasattr(example_of(x), "tocoo")


class PatternTrace(Differentiation):
    """`following` holds the functions whose forward rules this trace runs inside."""

    direction = FORWARD

    def __init__(self, graph: Graph, following: frozenset[Function] = frozenset()) -> None:
        super().__init__()
        self.graph, self.following = graph, following
        self.leaked = False
        """Whether floats without a derivative have been computed from its values."""
        self.steady = not following
        """Whether constants are likely to have the same zeros at other points: no mask has come from its values."""

    def hold(self, node: Any) -> Any:
        return node.copy() if type(node) is np.ndarray else node

    def apply(self, f: Function, args: Arguments, kwargs: Keywords, guarded: bool = False) -> Value:
        if f is ignore_derivatives and self.following:  # what a rule makes of the result still depends on its tangent
            return map_leaves(lambda path, x: self.wrap(*x.held()) if getattr(x, "owner", 0) is self else f(x), args[0])
        return super().apply(f, args, kwargs, guarded)

    def compare(self, f: Function, left: Any, right: Any) -> Any:
        self.steady = False
        return super().compare(f, left, right)

    def constant_result(self, f: Function, y: Any, arguments: list[Any]) -> Any:
        if table_name(f) not in READS_NO_NUMBERS:
            self.leaked = self.leaked or any(is_inexact(leaf) for _, leaf in leaves(y))
            self.steady = self.steady and f is ignore_derivatives  # rules use it to ask what is traced
        return super().constant_result(f, y, arguments)

    def scalar_call(self, match: Match, f: Function, operands: list[Any], nodes: Any) -> Any:
        return self._elementwise(match, f, f(*operands), operands, nodes, range(len(nodes)))

    def _elementwise(
        self, match: Match, f: Function, y: Array, operands: Sequence[Array], nodes: Sequence[Any], places: Any
    ) -> Value:
        rule: Any = match.rule
        parts = [x for x, i in zip(nodes, places) if x is not None and (type(i) is not int or rule.partials[i])]
        node = self.graph.union(parts, shape_of(y)) if parts else None
        if len(parts) == 1 and rule.shipped and rule.function in (np.multiply, strong_multiply):
            factor = operands[nodes[0] is not None]
            if self.steady and type(factor) is np.ndarray and (mask := some_nonzero(factor)) is not None:
                node = node * mask
        return self.attach(match, y, lambda path, leaf: node)

    def derive(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Any:
        rule, sources = match.rule, inputs.sources
        if isinstance(rule, ScalarRule) and not any(s.path or isinstance(s.node, Stored) for s in sources):
            nodes = {s.input: s.node for s in sources}
            placed = [nodes.get(i) for i in range(len(inputs.values))]
            return self._elementwise(match, f, rule.evaluate(f, args, kwargs), args, placed, match.layout.places)
        y: Value = NotImplemented
        if rule.shipped and (by_table := pattern_rule(rule.function)):
            y = f(*args, **kwargs)
            with contextlib.suppress(CannotTell):
                return self.attach(
                    match, y, self._by_table(by_table, Call(self.graph, f, y, self.steady), len(args), kwargs, inputs)
                )
        if found := self._by_forward_rule(match, f, len(args), kwargs, inputs):
            return self.attach(match, *found)
        return self.attach(match, f(*args, **kwargs) if y is NotImplemented else y, self._all_to_all(f, inputs))

    def _by_table(self, rule: Function, call: Call, count: int, kwargs: Keywords, inputs: Inputs) -> Nodes:
        moving = {(s.input, *s.path): Moving(s.node, s.primal) for s in inputs.sources}
        given = list(inputs.values)
        for i in {path[0] for path in moving}:
            given[i] = moving.get((i,)) or map_leaves(lambda path, x, i=i: moving.get((i, *path), x), given[i])  # type: ignore[misc]
        found = rule(call, *given[:count], **dict(zip(kwargs, given[count:])))
        if not all(x.read for x in moving.values()):
            raise CannotTell
        if type(found) is np.ndarray and not found.shape:
            found = found[()]  # it may be a view, which a later write would change
        return (lambda path, leaf: found[path]) if type(found) is dict else (lambda path, leaf: found)

    def _by_forward_rule(
        self, match: Match, f: Function, count: int, kwargs: Keywords, inputs: Inputs
    ) -> tuple[Value, Nodes] | None:
        """None if the rule can't be traced, or hides its tangents from the trace."""
        rule, sources = match.rule, inputs.sources
        linear = isinstance(rule, LinearRule) and isinstance(f, Primitive) and not rule.shipped and len(sources) == 1
        if not (linear or isinstance(rule, WrittenRule)) or rule.function in self.following:
            return None
        if any(isinstance(s.node, Stored) for s in sources) or (len(sources) == 1 and not shape_of(sources[0].primal)):
            return None
        trace = PatternTrace(self.graph, self.following | {rule.function})
        values = inputs.values if rule.pure else map_leaves(lambda path, x: private_copy(x), inputs.values)
        args, options = tuple(values[:count]), dict(zip(kwargs, values[count:]))
        seeds = {(s.input, *s.path): trace.wrap(_seed(s.primal), s.node) for s in sources}

        def forward() -> tuple[Value, Any]:
            tangents = tangent_from_parts(values, projected_parts(values, seeds))
            if linear:  # it is its own forward rule, so its body is what runs on the tangent
                y, dy = f(*args, **options), f.body(seeds[0,], *args[1:], **options)  # type: ignore[attr-defined]
            else:
                y, dy = rule.forward(match, CallConfig(inputs), tuple(tangents), f, args, options)
            dy = project_output(match, y, dy)
            parts = {path: part_at(dy, path) for path, leaf in leaves(y) if is_inexact(leaf) or not path}
            return y, leave(trace, {path: t for path, t in parts.items() if not isinstance(t, AbstractZero)})

        try:
            y, (parts, found) = trace.run(forward)
        except Exception:  # if the derivative fails too, its own pass will say why
            return None
        nodes = {leaf.path[0]: leaf.node for leaf in found}
        if trace.leaked or trace.unpacked or len(nodes) < len(parts):
            return None
        return y, lambda path, leaf: nodes.get(path)

    def _all_to_all(self, f: Function, inputs: Inputs) -> Nodes:
        operands = [np.ravel(s.node.vertices if isinstance(s.node, Stored) else s.node) for s in inputs.sources]
        everything = np.concatenate(operands)
        self.graph.note_mixing(f, len(everything))
        vertex = self.graph.reduce(everything)[0]

        def node_for(path: Path, y: Array) -> Vertices:
            return stored_with(vertex, example_of(y)) if is_sparse(y) else np.broadcast_to(vertex, shape_of(y))

        return node_for

    def write(self, root: TracedArray, index: Any, value: Any, node: Any) -> Any:
        if node is None and root.node is None:
            return None
        old, new = root.node, INDEX(0) if node is None else node
        try:
            index = numbers(index, masks=bool(shape_of(value)))
        except CannotTell:  # any entry may be the one that is written
            written = self.graph.reduce(np.ravel(new))[0]
            return np.array(self.graph.union([written] if old is None else [old, written], root.shape))
        if type(old) is not np.ndarray:
            old = np.full(root.shape, 0 if old is None else old, INDEX)
        old[index] = new
        return old


def _seed(x: Array) -> Array:
    """A tangent with no zeros and no equal entries, at which a rule takes no short cut."""
    seed = generic_vector(np.size(example_of(x))).reshape(shape_of(x)).astype(dtype_of(x))
    return seed if isinstance(example_of(x), np.ndarray) else seed[()]
