"""One run of a function on a batch of examples."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..core.authoring.strong_zero import strong_multiply
from ..core.dispatch.interception import ATOMS
from ..core.dispatch.rule import rule_runner
from ..core.errors import LeftNumPyError, TracerError, user_line
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import example_of, shape_of
from ..core.values.trees import map_leaves
from ..tracing.inputs import private_copy
from ..tracing.running import running_traces
from ..tracing.trace import Trace
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.views import Memory, View
from . import writing
from .calls import Application
from .entrywise import is_entrywise, strong_product
from .footprint import Footprint
from .looping import run_rule
from .python_numbers import on_python_numbers
from .table import Batch, first_of, padded
from .values import CLASSES, BatchedArray, BatchedComplex, BatchedScalar, PythonScalar, class_for_kind

E = TypeVar("E", bound=Exception)
ndarray = np.ndarray
_NUMBERS = frozenset({float, int, bool, complex, np.float64, np.float32, np.complex128, np.int64, np.bool_})


class BatchTrace(Trace):
    """`size` is the number of examples. With a `footprint`, it gives up if they take too much memory."""

    batches = True
    holds_copies = False
    """Whether all its examples are equal."""

    def __init__(self, size: int, footprint: Footprint | None = None) -> None:
        super().__init__()
        self.size, self.footprint = size, footprint
        self.outer_runner = rule_runner.get()
        self.authors_loops = 0
        """How many times it has looped over a user's body, rule or pullback."""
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
        before = {trace: trace.refusal for trace in (self, *running_traces()) if trace.batches}
        try:
            y = work()
            return y if all(trace.refusal is refusal for trace, refusal in before.items()) else NotImplemented
        except MemoryError:
            raise
        except Exception:
            return NotImplemented
        finally:
            for trace, refusal in before.items():
                trace.refusal = refusal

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

    def batched(self, batch: Array, of_arrays: bool = False) -> Array:
        """The tracer for the examples along the first axis of `batch`. With `of_arrays`, none is a scalar."""
        if of_arrays:
            return self.wrap(np.asarray(first_of(batch)), batch)
        if type(batch) is ndarray and batch.ndim > 1 and self.footprint is None:
            return BatchedArray(self, first_of(batch), batch)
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
        if type(x) is Batch:  # an inner vmap's rule has passed it on as an option, and we would take it for ours
            x.refuse()
        if not isinstance(x, Traced):
            return map_leaves(lambda path, y: self.opened(y, held) if isinstance(y, (Traced, Batch)) else y, x)
        if self.written and isinstance(x, TracedArray):
            x.refresh()
        if x.owner is not self:
            return x
        value, node = x.held() if held else (x.primal, x.node)
        return value if node is None else Batch(node, example_of(value))

    def unary(self, f: Function, x: Traced) -> Array:
        return self._entrywise(f, (x,))

    def binary(self, f: Function, left: Array, right: Array) -> Array:
        return self._entrywise(f, (left, right))

    compare = binary

    def call(self, f: Function, args: Arguments, kwargs: Keywords) -> Array:
        return NotImplemented if kwargs else self._entrywise(f, args)

    def _entrywise(self, f: Function, args: Arguments) -> Array:
        """The fast path, for elementwise calls on batches of plain numbers."""
        if not self.live or not is_entrywise(f, len(args)):
            return NotImplemented
        operands, batched, rank, entries = list(args), [], 0, 1
        for k, x in enumerate(args):
            cls = type(x)
            if cls in CLASSES:
                if self.written and cls is BatchedArray:
                    x.refresh()
                if x.owner is not self or type(x.primal if x.node is None else x.node) is not ndarray:
                    return NotImplemented
                if x.node is not None:
                    batched.append(k)
                operands[k], x = x.primal if x.node is None else x.node, x.primal
            elif cls is not ndarray:
                if cls in _NUMBERS:
                    continue
                return NotImplemented
            rank, entries = max(rank, x.ndim), entries * x.size
        if not batched:
            return NotImplemented
        if self.footprint is not None and not self.footprint.allows(8 * entries):  # `entries` is only a bound
            self.footprint.expect(8 * math.prod(np.broadcast_shapes(*map(shape_of, args))))
        for k in batched:
            if operands[k].ndim <= rank:
                operands[k] = padded(operands[k], rank)
        try:
            y = strong_product(*operands) if f is strong_multiply else f(*operands)
        except Exception:  # the general way raises it again, with the shapes of one example
            return NotImplemented
        if type(y) is not ndarray or y.dtype.kind == "O":
            return NotImplemented
        return self.batched(y, of_arrays=f is np.where and not rank)  # as in NumPy

    def read(self, f: Function, x: TracedArray, index: Value) -> Array:
        x.refresh()
        if x.owner is not self or type(x.node) is not ndarray or type(x.primal) is not ndarray or not self.live:
            return NotImplemented
        y = self.wrap(x.primal[index], x.node[(slice(None), *index) if type(index) is tuple else (slice(None), index)])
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
            buffer = np.copy(np.broadcast_to(root.primal, (self.size, *root.shape)), "C")
        return writing.write_batch(buffer, index, value if node is None else Batch(node, example_of(value)))

    def apply(self, f: Function, args: Arguments, kwargs: Keywords, guarded: bool = False) -> Value:
        if PythonScalar in map(type, args) and (y := on_python_numbers(f, args, kwargs)) is not NotImplemented:
            return y
        try:
            return Application(self, f, args, kwargs).result()
        except Exception as error:  # if the function catches it, the examples that didn't fail must not follow
            self.refusal = self.refusal or LeftNumPyError(f"a call raised {error!r}, at {user_line()}.")
            raise
