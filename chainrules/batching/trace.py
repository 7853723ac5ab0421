"""One run of a function on a batch of examples."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.authoring.scalar import ScalarRule
from ..core.dispatch.expansion import CompositeRule
from ..core.dispatch.interception import ATOMS, dispatch, traced_in
from ..core.dispatch.lookup import find
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.rule import REVERSE, Match, rule_runner
from ..core.errors import LeftNumPyError, TracerError, user_line
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import TracerBase, acts_differently, dtype_of, example_of, is_array, shape_of
from ..core.values.parameters import by_position, parameters_of
from ..core.values.trees import leaves, map_leaves, search
from ..tracing.inputs import private_copy
from ..tracing.sharing import independent, overlap
from ..tracing.trace import Trace
from ..tracing.traced import Traced
from ..tracing.traced_array import Memory, TracedArray, View
from . import axes, indexing, products, rule_primitives, shapes, writing  # noqa: F401  # they fill the table
from .entrywise import call_once, entrywise, is_entrywise
from .footprint import Footprint
from .looping import example_at, loop, run_rule
from .table import Batch, Call, batching_rule, first_of, padded, table_name
from .values import BatchedArray, BatchedComplex, BatchedScalar, class_for_kind

E = TypeVar("E", bound=Exception)
ndarray = np.ndarray
_NUMBERS = frozenset({float, int, bool, complex, np.float64, np.float32, np.complex128, np.int64, np.bool_})
_OURS = frozenset({BatchedArray, BatchedScalar, BatchedComplex})
# Their results follow from the shapes, dtypes and layouts of the arguments.
_SHAPE_QUERIES = {np.shape, np.ndim, np.size, np.result_type, np.common_type, np.can_cast, np.einsum_path}
_SHAPE_QUERIES |= {np.iscomplexobj, np.isrealobj, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from}
_SHAPE_QUERIES |= {np.zeros_like, np.ones_like, np.empty_like, np.may_share_memory, np.shares_memory, "reading_order"}  # type: ignore[arg-type]


class BatchTrace(Trace):
    """`size` is the number of examples. With a `footprint`, it gives up if they take too much memory."""

    batches = True

    def __init__(self, size: int, footprint: Footprint | None = None) -> None:
        super().__init__()
        self.size, self.footprint = size, footprint
        self.outer_runner = rule_runner.get()
        self.lent: list[tuple[Memory, int]] = []
        """For each array that np.asarray has copied: the memory of its root, and its count of writes at that time."""

    def run(self, f: Callable[[], Value]) -> Value:
        token = rule_runner.set(functools.partial(run_rule, self))
        try:
            y = super().run(f)
            if self.unpacked or any(memory.writes != count for memory, count in self.lent):
                raise self.refuse(LeftNumPyError(f"a plain array stood for one of vmap's, at {user_line()}."))
            return y
        finally:
            rule_runner.reset(token)

    def require_live(self) -> None:
        if not self.live:
            raise TracerError(
                f"a batched value escaped from the function that vmap was mapping, and was used at {user_line()}.\n"
                "Return it from the function, and write only to arrays that were made inside it."
            )

    def refuse(self, error: E) -> E:
        """`error`, which ends the run even if the function catches it: a plain run would not have gone that way."""
        self.refusal = error
        return error

    def attempt(self, work: Callable[[], Value]) -> Value:
        """The result of `work`, or NotImplemented if it fails. A true error arises again in the loop that follows."""
        before, self.refusal = self.refusal, None
        try:
            y = work()
            return y if self.refusal is None else NotImplemented
        except MemoryError:
            raise
        except Exception:
            return NotImplemented
        finally:
            self.refusal = before

    def wrap(self, value: Array, node: Array | None) -> Array:
        if self.footprint is not None and node is not None:
            self.footprint.note(node)
        example = value if type(value) is ndarray else example_of(value)
        if type(example) is ndarray:
            return BatchedArray(self, value, node)
        if not isinstance(example, (np.generic, float, int, complex)):
            return class_for_kind(example)(self, value, node)
        if node is None:
            return value
        return (BatchedComplex if isinstance(example, np.complexfloating) else BatchedScalar)(self, value, node)

    def batched(self, batch: Array) -> Array:
        """The tracer for the examples along the first axis of `batch`."""
        return self.wrap(first_of(batch), batch)

    def constant(self, x: Value) -> Value:
        """`x`, which is the same for all examples, with tracers for its arrays of numbers."""

        def visit(path: object, leaf: Value) -> Value:
            example = example_of(leaf)
            return self.wrap(leaf, None) if type(example) is ndarray and example.dtype.kind in "biufc" else leaf

        return x if type(x) in ATOMS else map_leaves(visit, x)

    def hold(self, node: Array) -> Array:
        return private_copy(node)

    def opened(self, x: Value, held: bool = False) -> Value:
        """`x` with a `Batch` or a constant for each of our tracers. If `held`, later writes don't change them."""
        if type(x) in ATOMS or type(x) is ndarray:
            return x
        if type(x) is tuple:
            return tuple([self.opened(part, held) for part in x])
        if not isinstance(x, Traced):
            return map_leaves(lambda path, leaf: self.opened(leaf, held) if isinstance(leaf, Traced) else leaf, x)
        if self.written and isinstance(x, TracedArray):
            x.refresh()
        if x.owner is not self:
            return x
        value, node = x.held() if held else (x.value, x.node)
        return value if node is None else Batch(node, example_of(value))

    def unary(self, f: Function, x: Traced) -> Array:
        return self._entrywise(f, (x,))

    def binary(self, f: Function, left: Array, right: Array) -> Array:
        return self._entrywise(f, (left, right))

    compare = binary

    def _entrywise(self, f: Function, args: Arguments) -> Array:
        """The fast path, for elementwise calls on batches of plain numbers."""
        if not self.live or not is_entrywise(f, len(args)):
            return NotImplemented
        operands, batched, rank, entries = list(args), [], 0, 1
        for k, x in enumerate(args):
            cls = type(x)
            if cls in _OURS:
                if self.written and cls is BatchedArray:
                    x.refresh()
                if x.owner is not self or type(x.value if x.node is None else x.node) is not ndarray:
                    return NotImplemented
                if x.node is not None:
                    batched.append(k)
                operands[k], x = x.value if x.node is None else x.node, x.value
            elif cls is not ndarray:
                if cls in _NUMBERS:
                    continue
                return NotImplemented
            rank, entries = max(rank, x.ndim), entries * x.size
        if not batched:
            return NotImplemented
        if self.footprint is not None and entries * self.size > 4096:
            self.footprint.expect(8 * math.prod(np.broadcast_shapes(*map(shape_of, args))))
        for k in batched:
            operands[k] = padded(operands[k], rank)
        y = self.attempt(lambda: getattr(f, "body", f)(*operands))
        return self.batched(y) if type(y) is ndarray and y.dtype.kind != "O" else NotImplemented

    def read(self, f: Function, x: TracedArray, index: Value) -> Array:
        x.refresh()
        if x.owner is not self or type(x.node) is not ndarray or type(x.value) is not ndarray or not self.live:
            return NotImplemented
        y = self.wrap(x.value[index], x.node[(slice(None), *index) if type(index) is tuple else (slice(None), index)])
        if type(y) is BatchedArray:
            y.view_of = View(x, f, (index,), {}, True)
        elif self.written:
            y.node = y.node.copy()
        return y

    store, update = writing.store, writing.update  # type: ignore[assignment]

    def write(self, root: TracedArray, index: Value, value: Array, node: Array | None) -> Array | None:
        if type(root) is TracedArray:  # an outer differentiation's array, which this write has made ours
            root.__class__ = BatchedArray
        if root.node is None and node is None:
            return None
        buffer = root.node
        if buffer is None:
            buffer = np.copy(np.broadcast_to(root.value, (self.size, *root.shape)), "C")
        return writing.write_batch(buffer, index, value if node is None else Batch(node, example_of(value)))

    def apply(self, f: Function, args: Arguments, kwargs: Keywords, guarded: bool = False) -> Value:
        if kwargs:
            args, kwargs = by_position(f, args, kwargs)
        opened, options = self.opened(args), self.opened(kwargs) if kwargs else {}
        parts = search((opened, options), ATOMS)
        batches = [x for x in parts if type(x) is Batch]
        if not self.live:  # a constant that the function has kept in a cache is still good
            if batches:
                self.require_live()
            return dispatch(f, opened, options)
        if f is ignore_derivatives:
            return map_leaves(lambda path, x: self._without_derivative(x), args[0])
        if writing.is_writer(f, args, kwargs):
            return writing.write_by(self, f, args, kwargs)
        name = table_name(f)
        if name in _SHAPE_QUERIES:
            return self.constant(f(*_examples(opened), **_examples(options)))
        if not batches:
            y = self.constant(dispatch(f, opened, options))
        elif name == "checkpointed_call":
            return writing.checkpointed(self, f, *args)
        else:
            y = self._apply(f, args, kwargs, opened, options, _can_stack(parts))
        return self._settled(y, f, args, kwargs)

    def _apply(
        self, f: Function, args: Arguments, kwargs: Keywords, opened: Arguments, options: Keywords, stacked: bool
    ) -> Value:
        match = find(REVERSE, f, args, kwargs)
        rule = match and match.rule
        if isinstance(table_name(f), Primitive) or (match and not rule.shipped and _is_traced((opened, options))):  # type: ignore[union-attr]
            y = self._by_users_rule(f, match, args, kwargs, opened, options) if stacked else NotImplemented
            return loop(self, f, opened, options) if y is NotImplemented else y
        batching = entrywise if type(rule) is ScalarRule or is_entrywise(f, len(args)) else batching_rule(f)
        composite = isinstance(rule, CompositeRule) and rule.shipped
        if (batching and stacked) or composite:
            example = _result_of_one(f, opened, options)
            if self.footprint is not None:
                self.footprint.expect(sum(getattr(x, "nbytes", 0) for x in search(example, ATOMS)))
            if batching and stacked:
                call = Call(f, self.size, example)
                y = self.attempt(lambda: self._paired(example, batching(call, *opened, **options)))
                if y is not NotImplemented:
                    return y
            if composite:
                y = self.attempt(lambda: self._expanded(match, example, f, args, kwargs))  # type: ignore[arg-type]
                if y is not NotImplemented:
                    return y
        y = loop(self, f, opened, options)
        if not isinstance(f, Primitive) and f in shapes.MAY_VIEW:  # the loop's examples are copies
            example = _result_of_one(f, opened, options)
            for (_, leaf), (_, own) in zip(leaves(y), leaves(example)):
                leaf.value = own
        return y

    def _by_users_rule(
        self, f: Function, match: Match | None, args: Arguments, kwargs: Keywords, opened: Arguments, options: Keywords
    ) -> Value:
        """A user's rule is for one example, unless it is elementwise or its primitive says that it takes a batch."""
        if match is None:
            return self.attempt(lambda: f.body(*map_leaves(lambda path, x: private_copy(x), args), **kwargs))  # type: ignore[attr-defined]
        if getattr(f, "batched", False) or type(match.rule) is ScalarRule:
            return self.attempt(lambda: call_once(self, f, match.rule, opened, options))
        return NotImplemented

    def _paired(self, example: Value, batch: Value) -> Value:
        """The tracers for a result, which the batching rule and the function itself must agree about."""
        if isinstance(example, (tuple, list)):
            parts = [self._paired(*pair) for pair in zip(example, batch, strict=True)]
            return getattr(example, "_make", type(example))(parts)
        if type(example) is not ndarray and not isinstance(example, np.generic):
            example = example if hasattr(example, "dtype") else np.asarray(example)[()]
        if batch.shape != (self.size, *example.shape) or batch.dtype != example.dtype or batch.dtype.kind == "O":
            raise NotImplementedError("the batching rule doesn't cover this call.")
        return self.wrap(example, batch)

    def _expanded(self, match: Match, example: Value, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        rule: CompositeRule = match.rule  # type: ignore[assignment]
        y = rule.expand(match, f, args, kwargs)
        if all(is_array(x) for _, x in leaves(example)) and _specs(y) != _specs(example):  # it is written for floats
            raise NotImplementedError("the definition doesn't cover this call.")
        return _Expanded(y if rule.view else independent(y, args))

    def _settled(self, y: Value, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """Keep each result that is a view in step with its argument, and cut the others loose from later writes."""
        if type(y) is _Expanded:
            return y.result
        arrays = [x for x in search((args, kwargs), ATOMS) if isinstance(x, TracedArray) and x.owner is self]
        for leaf in search(y, ATOMS) if arrays else ():
            if not isinstance(leaf, Traced) or leaf.owner is not self or getattr(leaf, "view_of", None):
                continue
            parent = next((x for x in arrays if overlap(leaf.value, x.value)), None)
            if parent is None or not isinstance(leaf, TracedArray):
                if self.written and any(overlap(leaf.node, x.node) for x in arrays):
                    leaf.node = self.hold(leaf.node)
            elif leaf is not y or parent is not args[0] or isinstance(table_name(f), Primitive):
                leaf.view_of = View(parent, f, None, {}, False)
            elif leaf.value is parent.value:
                return parent
            else:
                selects = leaf.dtype == parent.dtype and not traced_in(args[1:])
                leaf.view_of = View(parent, f, map_leaves(lambda path, x: private_copy(x), args[1:]), kwargs, selects)
        return y

    def _without_derivative(self, x: Value) -> Value:
        if not isinstance(x, Traced):
            return x
        value, node = x.held()
        if x.owner is not self or node is None:
            return ignore_derivatives(value if x.owner is self else x)
        batch = ignore_derivatives(node)
        return x if batch is node else self.wrap(example_of(value), batch)


class _Expanded:
    """The result of a definition, whose own calls have seen to its views."""

    def __init__(self, result: Value) -> None:
        self.result = result


def _examples(x: Value) -> Value:
    """`x` for the example on show, with no tracers."""
    if type(x) is Batch:
        return x.example
    if type(x) in ATOMS or type(x) is ndarray:
        return x
    if type(x) is tuple:
        return tuple(map(_examples, x))
    return map_leaves(lambda path, leaf: leaf.example if type(leaf) is Batch else example_of(leaf), x)


def _result_of_one(f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """The function itself checks the arguments, and settles the class, shape and dtype of the result."""
    named = {**dict(zip(parameters_of(f).positional, args)), **kwargs}
    if any(name.startswith("overwrite") for name in named):
        args, kwargs = example_at(None, args), example_at(None, kwargs)
    return f(*_examples(args), **_examples(kwargs) if kwargs else {})


def _can_stack(parts: list[Value]) -> bool:
    """Whether each batch is one array, and no argument has arithmetic of its own."""
    classes = (type(example_of(x)) for x in parts)
    odd = any(issubclass(cls, ndarray) and acts_differently(cls) for cls in classes)
    return not odd and not any(type(x) is Batch and type(x.array) is list for x in parts)


def _is_traced(x: Value) -> bool:
    return any(isinstance(part.array if type(part) is Batch else part, TracerBase) for part in search(x, ATOMS))


def _specs(y: Value) -> list[object]:
    return [(path, shape_of(x), dtype_of(x)) for path, x in leaves(y) if is_array(x)]
