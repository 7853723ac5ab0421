"""One call on a batch: by the function's batching rule, or else by its definition, or else by a loop."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.authoring.scalar import ScalarRule
from ..core.dispatch.expansion import CompositeRule
from ..core.dispatch.interception import ATOMS, dispatch, traced_in
from ..core.dispatch.lookup import find
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.rule import REVERSE
from ..core.values.aliases import Arguments, Function, Keywords, Value
from ..core.values.arrays import TracerBase, acts_differently, dtype_of, example_of, is_array, shape_of
from ..core.values.parameters import by_position, parameters_of
from ..core.values.trees import leaves, map_leaves, search
from ..tracing.inputs import private_copy
from ..tracing.naming import READS_NO_NUMBERS, table_name
from ..tracing.sharing import independent, overlap
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.twins import Twins, can_tell, rejoined, twins_in
from ..tracing.views import View
from . import axes, indexing, products, rule_primitives, shapes  # noqa: F401  # they fill the table
from .checkpoints import checkpointed
from .entrywise import call_once, entrywise, is_entrywise
from .looping import call_author, example_at, loop
from .table import Batch, Call, batching_rule
from .values import CLASSES
from .writing import is_writer, write_by

if TYPE_CHECKING:
    from .trace import BatchTrace

ndarray = np.ndarray


class Application:
    """`args` and `kwargs` hold tracers. `opened` and `options` are the same, with `Batch`es and constants for ours."""

    def __init__(self, trace: BatchTrace, f: Function, args: Arguments, kwargs: Keywords) -> None:
        self.trace, self.f, self.name = trace, f, table_name(f)
        self.args, self.kwargs = by_position(f, args, kwargs) if kwargs else (args, kwargs)
        self.opened, self.options = trace.opened(self.args), trace.opened(self.kwargs) if self.kwargs else {}
        self.parts = _parts(*self.opened, *self.options.values())
        self.match: Any = find(REVERSE, f, self.args, self.kwargs)
        self.rule: Any = self.match and self.match.rule

    def result(self) -> Value:
        trace, f = self.trace, self.f
        varies = Batch in map(type, self.parts)
        if not trace.live:  # a constant that the function has kept in a cache is still good
            if varies:
                trace.require_live()
            return dispatch(f, self.opened, self.options)
        if f is ignore_derivatives:
            return map_leaves(lambda path, x: _without_derivative(trace, x), self.args[0])
        if is_writer(f, self.args, self.kwargs):
            return write_by(trace, self.match, f, self.args, self.kwargs)
        if self.name in READS_NO_NUMBERS:
            return trace.constant(f(*_examples(self.opened), **_examples(self.options)))
        if not varies:
            y = trace.constant(dispatch(f, self.opened, self.options))
            several_views = isinstance(y, (tuple, list)) and self._has_definition() and self.rule.view
            return self._defined() if several_views else self._with_views(y)
        if self.name == "checkpointed_call":
            return checkpointed(trace, f, *self.args)
        if self._changes_rule():
            y = NotImplemented
        elif isinstance(self.name, Primitive) or (self.rule and not self.rule.shipped and self._is_traced()):
            y = trace.attempt(self._for_user)
        else:
            y = self._by_shipped_means()
        return self._with_views(self._looped()) if y is NotImplemented else y

    def _changes_rule(self) -> bool:
        """Whether a user's rule tells a number from an array, so that a batch of numbers would get another rule."""
        numbers = any(type(x) is Batch and type(x.example) is not ndarray for x in self.opened)
        if not numbers or not self._is_traced():
            return False
        batches = tuple(x.array if type(x) is Batch else x for x in self.opened)
        other = getattr(find(REVERSE, self.f, batches, self.kwargs), "rule", None)
        return other is not self.rule and not all(rule.shipped for rule in (other, self.rule) if rule)

    def _for_user(self) -> Value:
        """A user's rule is for one example, unless it is elementwise or its primitive says that it takes a batch."""
        twins = self._twins()
        if self._is_stacked() and (getattr(self.f, "batched", False) or type(self.rule) is ScalarRule) and not twins:
            return call_once(self.trace, self.f, self.rule, self.opened, self.options)
        if self.rule is None:
            args, kwargs = rejoined(map_leaves(lambda path, x: private_copy(x), (self.args, self.kwargs)), twins)
            return self.f.body(*args, **kwargs)  # type: ignore[attr-defined]
        return NotImplemented

    def _twins(self) -> Twins:
        return twins_in((self.args, self.kwargs)) if isinstance(self.name, Primitive) and can_tell(self.f) else ()

    def _by_shipped_means(self) -> Value:
        trace, f, y = self.trace, self.f, NotImplemented
        elementwise = type(self.rule) is ScalarRule or is_entrywise(f, len(self.args))
        batching = self._is_stacked() and (entrywise if elementwise else batching_rule(f))
        if not batching and not self._has_definition():
            return trace.attempt(self._for_user) if getattr(f, "batched", False) else y
        example = self._result_of_one()
        if trace.footprint is not None:
            trace.footprint.expect(sum(getattr(x, "nbytes", 0) for x in _parts(example)))
        if batching:
            call = Call(f, trace.size, example)
            y = trace.attempt(
                lambda: self._with_views(self._paired(example, batching(call, *self.opened, **self.options)))
            )
        if y is NotImplemented and self._has_definition():
            y = trace.attempt(lambda: _like(example, self._defined()))
        return y

    def _has_definition(self) -> bool:
        return isinstance(self.rule, CompositeRule) and self.rule.shipped

    def _defined(self) -> Value:
        y = self.rule.expand(self.match, self.f, self.args, self.kwargs)
        return y if self.rule.view else independent(y, self.args)

    def _looped(self) -> Value:
        run: Function = call_author if isinstance(self.name, Primitive) else dispatch
        if twins := self._twins():
            run = functools.partial(call_author, twins=twins)
        y = loop(self.trace, self.f, self.opened, self.options, run)
        if getattr(self.rule, "view", False) and self.rule.shipped:  # the loop's examples are copies, and show no views
            for (_, leaf), (_, example) in zip(leaves(y), leaves(self._result_of_one())):
                if isinstance(leaf, TracedArray) and leaf.node is not None and leaf.dtype == example.dtype:
                    leaf.primal = example
        return y

    def _is_stacked(self) -> bool:
        """Whether each batch is one array, and no argument is an ndarray with arithmetic of its own."""
        for x in self.parts:
            cls = type(x.array if type(x) is Batch else example_of(x))
            if cls is not ndarray and (cls is list or (issubclass(cls, ndarray) and acts_differently(cls))):
                return False
        return True

    def _is_traced(self) -> bool:
        return any(isinstance(x.array if type(x) is Batch else x, TracerBase) for x in self.parts)

    def _result_of_one(self) -> Value:
        """The function itself checks the arguments, and settles the class, shape and dtype of the result."""
        args, kwargs = self.opened, self.options
        if any(name.startswith("overwrite") for name in (*parameters_of(self.f).positional[: len(args)], *kwargs)):
            args, kwargs = example_at(None, args), example_at(None, kwargs)
        return self.f(*_examples(args), **_examples(kwargs) if kwargs else {})

    def _paired(self, example: Value, batch: Value) -> Value:
        """The tracers for a result, about which the batching rule and the function itself must agree."""
        if isinstance(example, (tuple, list)):
            parts = [self._paired(*pair) for pair in zip(example, batch, strict=True)]
            return getattr(example, "_make", type(example))(parts)
        example = example if hasattr(example, "dtype") else np.asarray(example)[()]
        if batch.shape != (self.trace.size, *example.shape) or batch.dtype != example.dtype or batch.dtype.kind == "O":
            raise NotImplementedError("the batching rule doesn't cover this call.")
        return self.trace.wrap(example, batch)

    def _with_views(self, y: Value) -> Value:
        """Keep each result that is a view in step with its argument, and cut the others loose from later writes."""
        trace, args = self.trace, self.args
        arrays = [x for x in _parts(*args, *self.kwargs.values()) if isinstance(x, TracedArray) and x.owner is trace]
        for leaf in _parts(y) if arrays else ():
            if not isinstance(leaf, Traced) or leaf.owner is not trace:
                continue
            parent = next((x for x in arrays if overlap(leaf.primal, x.primal)), None)
            if parent is None or not isinstance(leaf, TracedArray):
                if trace.written and any(overlap(leaf.node, x.node) for x in arrays):
                    leaf.node = trace.hold(leaf.node)
            elif leaf is not y or parent is not args[0] or isinstance(self.name, Primitive):
                leaf.view_of = View(parent, self.f, None, {}, False)
            elif leaf.primal is parent.primal:
                return parent
            else:
                rest = map_leaves(lambda path, x: private_copy(x), args[1:]) if _parts(*args[1:]) else args[1:]
                leaf.view_of = View(
                    parent, self.f, rest, self.kwargs, leaf.dtype == parent.dtype and not traced_in(rest)
                )
        return y


def _without_derivative(trace: BatchTrace, x: Value) -> Value:
    if not isinstance(x, Traced):
        return x
    value, node = x.held()
    if x.owner is not trace or node is None:
        return ignore_derivatives(value if x.owner is trace else x)
    batch = ignore_derivatives(node)
    return x if batch is node else trace.wrap(example_of(value), batch)


def _parts(*values: Value) -> list[Value]:
    """The leaves that may be arrays."""
    parts = []
    for x in values:
        if type(x) is Batch or type(x) is ndarray or type(x) in CLASSES:
            parts.append(x)
        elif type(x) not in ATOMS and not (type(x) is tuple and ATOMS.issuperset(map(type, x))):
            parts += search(x, ATOMS)
    return parts


def _examples(x: Value) -> Value:
    """`x` for the example on show, with no tracers."""
    if type(x) is Batch:
        return x.example
    if type(x) in ATOMS or type(x) is ndarray:
        return x
    if type(x) is tuple:
        return tuple(map(_examples, x))
    return map_leaves(lambda path, leaf: leaf.example if type(leaf) is Batch else example_of(leaf), x)


def _like(example: Value, y: Value) -> Value:
    """`y`, if its arrays are those of the function's own result. A definition is written for floats."""
    own, defined = ([(path, is_array(x) and (shape_of(x), dtype_of(x))) for path, x in leaves(z)] for z in (example, y))
    if not all(spec for _, spec in own):
        return y
    examples = dict(leaves(example))
    return map_leaves(lambda path, x: _in_class_of(examples[path], x), y) if own == defined else NotImplemented


def _in_class_of(example: Value, x: Value) -> Value:
    """An array with no axes can be written to and viewed, and a scalar can't."""
    if isinstance(example, ndarray) == isinstance(example_of(x), ndarray) or shape_of(x):
        return x
    return np.copy(x) if isinstance(example, ndarray) else x[()]
