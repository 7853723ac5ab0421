"""Functions that work entry by entry, and primitives that take a whole batch."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from ..core.authoring.scalar import ScalarRule
from ..core.authoring.strong_zero import strong_multiply
from ..core.dispatch.interception import ATOMS
from ..core.dispatch.rule import Rule
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import FLOAT64, TracerBase, acts_differently, as_array, example_of, is_array, shape_of
from ..core.values.spelling import numpy_name
from ..core.values.trees import leaves, map_leaves, search
from ..tracing.inputs import private_copy
from ..tracing.reruns import same_floats
from .footprint import LIVE_BYTES
from .looping import call_author, example_at, lent
from .table import Batch, Call, Operand, aligned, batches, spread

if TYPE_CHECKING:
    from .trace import BatchTrace


def is_entrywise(f: Function, count: int) -> bool:
    name = numpy_name(f)
    return (isinstance(name, np.ufunc) and not name.signature) or f is strong_multiply or (f is np.where and count == 3)


@batches(np.isclose, np.round, np.real, np.imag, np.isneginf, np.isposinf, np.isreal, np.iscomplex, np.astype)
@batches(np.nan_to_num, np.angle, np.clip)
def entrywise(call: Call, *args: Value, **kwargs: Value) -> Value:
    rank = np.ndim(call.example[0] if isinstance(call.example, tuple) else call.example)
    return call.f(*[aligned(x, rank) for x in args], **{name: aligned(x, rank) for name, x in kwargs.items()})


def strong_product(a: Array, b: Array) -> Array:
    """`strong_multiply` of plain arrays. The gradient of each example's weights is an outer product with short rows.

    NumPy broadcasts over those at half the speed of `einsum`, and finite factors need no search for NaN.
    """
    if type(a) is type(b) is np.ndarray and a.size > 4096 and a.dtype is b.dtype is FLOAT64 and a.ndim == b.ndim == 3:
        outer = a.shape[2] == b.shape[1] == 1 and min(a.shape[1], b.shape[2]) > 2
        if outer and np.isfinite(a).all() and np.isfinite(b).all():
            return np.einsum("...,...->...", a, b)
    return strong_multiply.body(a, b)


@batches(np.copy)
def copy(call: Call, a: Batch, order: str = "K", subok: bool = False) -> Array:
    return np.copy(a.array, "K" if order == "K" else "C")


@batches("ufunc.outer")
def outer(call: Call, a: Operand, b: Operand, **kwargs: Value) -> Array:
    added, rank = (None,) * np.ndim(b.example if type(b) is Batch else b), np.ndim(call.example)
    left = a.array[(..., *added)] if type(a) is Batch else np.reshape(a, np.shape(a) + (1,) * len(added))
    return call.f.__self__(left, aligned(b, rank), **kwargs)  # type: ignore[attr-defined]


def call_once(trace: BatchTrace, f: Function, rule: Rule, args: Arguments, kwargs: Keywords) -> Value:
    """Call a user's function, which is elementwise or takes leading axes, on the batch. It raises if that fails."""
    arrays = [x for x in search((args, kwargs), ATOMS) if _has_axes(x)]
    if isinstance(rule, ScalarRule):
        args = tuple(as_array(x) if rule.takes_array(i) and type(x) in (list, tuple) else x for i, x in enumerate(args))
        shape = np.broadcast_shapes(*map(shape_of, args), *map(shape_of, arrays))
        doubtful = any(_has_axes(x) and not rule.takes_array(i) for i, x in enumerate((*args, *kwargs.values())))
        doubtful = doubtful or not rule.shipped  # a quantiser may scale by its array's maximum
        expand = functools.partial(aligned, rank=len(shape))
    else:  # every array gets the axis, so that those of nested maps can't be mistaken for each other
        shape, doubtful, expand = None, len(arrays) > 1, functools.partial(spread, size=trace.size)
        if trace.size * sum(x.nbytes for x in arrays if type(x) is not Batch) > LIVE_BYTES:
            return NotImplemented

    def given_for(path: object, x: Value) -> Value:
        if not _has_axes(x):
            return x
        array = expand(x)
        return private_copy(array) if type(array) is not np.ndarray else lent(x) if array is x else array.copy()

    given, options = map_leaves(given_for, (args, kwargs))
    y = f(*given, **options)

    def unstacked(path: object, leaf: Value) -> Value:
        if not is_array(leaf):
            return leaf
        fits = shape_of(leaf)[:1] == (trace.size,) and shape in (None, shape_of(leaf)[1:])
        if not fits or leaf.dtype.kind not in "biufc" or acts_differently(type(example_of(leaf))):
            raise NotImplementedError("the function doesn't take a batch.")
        return trace.batched(private_copy(leaf), of_arrays=type(one.get(path)) is np.ndarray)

    one: dict[object, Value] = {}
    if doubtful and trace.size:
        batch = example_of(next(x.array for x in arrays if type(x) is Batch))
        smaller = min((trace.size - 1, 0), key=lambda i: np.max(np.abs(batch[i]), initial=0))
        one.update(leaves(_checked_example(f, smaller, args, kwargs, y)))  # the larger may hold the maximum
    return map_leaves(unstacked, y)


def _has_axes(x: Value) -> bool:
    return type(x) is Batch or isinstance(x, (np.ndarray, TracerBase))


def _checked_example(f: Function, i: int, args: Arguments, kwargs: Keywords, y: Value) -> Value:
    """An argument such as a matrix of weights may be meant whole. An example tells whether it was taken so."""

    def plain(x: Value) -> Value:
        return Batch(example_of(x.array), x.example) if type(x) is Batch else example_of(x)

    args, kwargs = example_at(i, map_leaves(lambda path, x: plain(x), (args, kwargs)))
    one = call_author(f, args, kwargs)
    expected = [x for _, x in leaves(one) if is_array(x)]
    found = [example_of(x)[i] for _, x in leaves(y) if is_array(x)]
    if list(map(np.shape, found)) != list(map(np.shape, expected)) or not same_floats(found, expected, normwise=True):
        raise NotImplementedError("the function doesn't take a batch.")
    return one
