"""Sparse Jacobians and Hessians: find the pattern, colour it, and make one pass for each colour.

Every call runs the function once on a `PatternTrace`. If that builds the same graph as the last call did, the pattern
is the same, and it and its colouring are used again.
"""

from __future__ import annotations

import functools
import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..batching.trace import BatchTrace
from ..core.dispatch.registry import current_registry
from ..core.errors import DifferentiationError, user_line
from ..core.values.aliases import Arguments, Array, Function, Keywords, NDArray, Value
from ..core.values.arrays import cast, deferred_kind, is_inexact, shape_of
from ..core.values.trees import Path, map_leaves
from ..patterns.colouring import colour
from ..patterns.graph import INDEX, Graph
from ..patterns.reachability import Pattern, pattern_of
from ..patterns.table import SHAPED_BY_NUMBERS
from ..tracing.boundary import enter, projected_parts
from ..tracing.naming import table_name
from .blocks import arranged, block_dtype, require_one_matrix, with_aux
from .compression import Compression
from .directions import Floats, floats_of
from .passes import Tape, run_traced
from .pattern_trace import PatternTrace, is_sparse
from .sparse_passes import SparsePasses, spans_of, unrepeatable
from .sparse_results import csr_of
from .transforms import Argnums, P, Transformed, grad


class _Run(NamedTuple):
    """A run of the function on a `PatternTrace`."""

    pair: tuple[Value, Value]
    """Its result, and the auxiliary one."""
    xs: Floats
    ys: Floats
    trace: PatternTrace
    results: NDArray
    """The vertex of each entry of `ys`."""


def _dense_floats(x: Value) -> Floats:
    floats = floats_of(x)
    if any(is_sparse(leaf) or deferred_kind(leaf) for leaf in floats.values()):
        raise DifferentiationError(
            f"a sparse Jacobian needs arguments and results that are NumPy arrays, at {user_line()}.\n"
            "For a sparse array, use its .data; for a lazy one, use jvp or vjp."
        )
    return floats


def _trace(f: Function, args: list[Value]) -> _Run:
    xs = _dense_floats(args)
    spans = spans_of(xs)
    trace = PatternTrace(Graph(sum(span.stop - span.start for span in spans.values())))

    # A projection that an author has registered, such as that of a symmetric matrix, may mix the entries of a tangent.
    seeds = {
        path: trace.wrap(x, np.arange(spans[path].start + 1, spans[path].stop + 1, dtype=INDEX).reshape(shape_of(x)))
        for path, x in xs.items()
    }
    projected = projected_parts(args, seeds)
    traced, _ = enter(trace, args, lambda path, x: getattr(projected.get(path), "node", None), lambda array: array)
    pair, outputs, again = run_traced(trace, f, args, traced)
    if again:
        return _trace(again, args)
    ys, nodes = _dense_floats(pair[0]), {leaf.path: leaf.node for leaf in outputs}
    parts = [np.broadcast_to(nodes.get((0, *path), 0), shape_of(y)).ravel() for path, y in ys.items()]
    return _Run(pair, xs, ys, trace, np.concatenate([np.zeros(0, INDEX), *parts], dtype=INDEX))


class _Plan:
    """What is kept between calls: a run's graph, and a `Compression` for each float of the arguments.

    `mirrored` says that the matrix is symmetric, so that a row can be read from its column.
    """

    def __init__(self, run: _Run, mirrored: bool) -> None:
        self.graph, self.results, self.spans = run.trace.graph, run.results, spans_of(run.xs)
        self.mirrored = mirrored
        pattern = pattern_of(self.graph, self.results)
        self.symmetric = mirrored and len(run.xs) == 1 and not (pattern != pattern.T).nnz
        self.compressions: dict[Path, Compression] = {}
        for path, span in self.spans.items():
            part = pattern if len(self.spans) == 1 else pattern[:, span]
            self.compressions[path] = Compression(part, colour(part, symmetric=self.symmetric))

    def serves(self, run: _Run, mirrored: bool) -> bool:
        return (
            (self.spans, self.mirrored) == (spans_of(run.xs), mirrored)
            and np.array_equal(self.results, run.results)
            and self.graph.same_as(run.trace.graph)
        )


_plans: weakref.WeakKeyDictionary[Transformed, _Plan] = weakref.WeakKeyDictionary()


def _sparse(how: Transformed, f: Function, args: list[Value], mirrored: bool) -> Value:
    run = _trace(f, args)
    require_one_matrix(run.ys, run.xs)
    plan = _plans.get(how)
    if plan is None or not plan.serves(run, mirrored):
        plan = _Plan(run, mirrored)
        if not plan.serves(
            _trace(f, args), mirrored
        ):  # equal values would prove little: a random mask times 0 is always 0
            raise unrepeatable()
        _plans[how] = plan
    tape, rows, compressions = functools.cache(lambda: Tape(f, args)), spans_of(run.ys), plan.compressions
    entries = {}
    for path, compression in compressions.items():
        passes = SparsePasses(f, args, path, run.ys, tape)
        if run.trace.doubt:
            passes.settle_doubt()
        entries[path] = passes.entries(compression, plan.symmetric)

    def block(out: Path, path: Path) -> Array:
        pattern, data, dtype = compressions[path].pattern, entries[path], block_dtype(run.ys[out], run.xs[path])
        indptr = pattern.indptr[rows[out].start : rows[out].stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        dtype = np.promote_types(dtype, np.float32)  # SciPy has no sparse float16
        if len(rows) > 1:
            data = np.copy(data[stored])
        if data.dtype != dtype:
            data = cast(data if dtype.kind == "c" else np.real(data), dtype)
        return csr_of(data, pattern.indices[stored].copy(), indptr - indptr[0], pattern.shape[1])

    return arranged(how, run.pair, args, block)


def sparse_jacobian(how: Transformed, f: Function, args: list[Value]) -> Value:
    return _sparse(how, with_aux(how, f), args, mirrored=False)


def sparse_hessian(how: Transformed, f: Function, args: list[Value]) -> Value:
    """`f` is the scalar function itself."""
    gradient = grad(f, tuple(range(len(args))) if how.several else 0, how.has_aux)
    *others, _ = current_registry().layers  # a rule that is not shipped may give a gradient that no function has
    return _sparse(how, with_aux(how, gradient), args, mirrored=not any(layer.rules for layer in others))


def jacobian_if_sparse(f: Function, x: NDArray, per_row: int) -> Value | None:
    """The sparse Jacobian of `f` at `x`. None, at little cost, if its average row has over `per_row` entries."""
    jacobian = Transformed(sparse_jacobian, f, 0, False)
    try:
        run = _trace(with_aux(jacobian, f), [x])
        limit = per_row * len(run.results)
        if pattern_of(run.trace.graph, run.results, room=10 * limit).nnz <= limit:
            return jacobian(x)
    except DifferentiationError:
        pass
    return None


class _AnyPoint(BatchTrace):
    """Copies of the point. A mask or an index that comes from them stays traced, so no pattern relies on it."""

    holds_copies = True
    branch = ""
    """The first line that took a value itself."""

    def distrust(self, reason: str) -> None:
        self.branch = self.branch or user_line()

    def apply(self, f: Function, args: Arguments, kwargs: Keywords, guarded: bool = False) -> Value:
        if (args[0] if table_name(f) == "constant_call" else f) in SHAPED_BY_NUMBERS:
            self.distrust("a shape depends on values")
        return super().apply(f, args, kwargs, guarded)

    def copies(self, path: Path, x: Value) -> Value:
        return self.batched(np.stack([x, x])) if is_inexact(x) else x


def _sparsity(how: Transformed, f: Function, args: list[Value]) -> Value:
    _dense_floats(args)
    batch, f = _AnyPoint(2), with_aux(how, f)  # what a loop finds for a single example would count as a constant
    run = batch.attempt(lambda: batch.run(lambda: _trace(f, map_leaves(batch.copies, args))))
    if run is NotImplemented:
        run = _trace(f, args)
        batch.branch = batch.branch or (user_line() if run.trace.leaked or not run.trace.steady else "")
    pattern, rows, columns = pattern_of(run.trace.graph, run.results), spans_of(run.ys), spans_of(run.xs)
    if batch.branch and pattern.nnz < math.prod(pattern.shape):
        warnings.warn(
            f"a branch or a shape depends on the values of the argument, at {batch.branch}, so this pattern holds "
            "only where that stays the same. Choose with np.where, or use jacobian(f, sparse=True).",
            RuntimeWarning,
            stacklevel=4,
        )
    return arranged(how, run.pair, args, lambda out, path: pattern[rows[out], columns[path]])


def sparsity(f: Callable[P, Any], argnums: Argnums = 0) -> Callable[P, Pattern]:
    """The function that gives the pattern of the Jacobian of `f`, as a boolean `csr_array` of shape (y.size, x.size).

    The pattern holds for every value of the argument, with the other arguments as they are given. Only an `if` on a
    value, or a shape that depends on one, can't be followed both ways. That gives a warning.

    Examples:
        >>> import numpy as np
        >>> sparsity(lambda x: np.maximum(x[:-1], x[1:]))(np.zeros(3)).toarray()
        array([[ True,  True, False],
               [False,  True,  True]])
    """
    return Transformed(_sparsity, f, argnums, False)
