"""Batching rules. `rule(call, *args, **kwargs)` returns the results of all examples, along a new first axis.

It gets the call's own arguments, with a `Batch` for each array that differs between examples. What a batch holds may
be traced by an outer differentiation or recording, so a rule uses only functions that dispatch. A rule covers the usual
forms of a call. For any other it may raise, or give a result of the wrong shape or dtype: the trace then loops.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np

from ..core.values.aliases import Arguments, Array, Function, Keywords, Shape, Value
from ..core.values.arrays import as_array, example_of, shape_of
from ..core.values.parameters import parameters_of
from ..tracing.naming import table_name

Operand: TypeAlias = Any
"""A `Batch`, or an array that is the same for all examples."""


class Batch:
    """`array` holds the examples along its first axis. Those that can't be stacked, as sparse arrays, are a list."""

    __slots__ = ("array", "example")

    def __init__(self, array: Array, example: Array) -> None:
        self.array, self.example = array, example

    @property
    def shape(self) -> Shape:
        """That of one example."""
        return self.example.shape

    @property
    def ndim(self) -> int:
        return len(self.example.shape)

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError("the batching rule takes one value for all examples here.")

    __array__ = __bool__ = __eq__ = refuse
    __hash__ = object.__hash__


class Call(NamedTuple):
    f: Function
    size: int
    """The number of examples."""
    example: Value
    """The result for one example."""

    def stacked(self, y: Array) -> Array:
        """`y`, which has the entries of the results in C order, in their shape."""
        return reshaped(y, (self.size, *shape_of(self.example)))


BatchingRule = TypeVar("BatchingRule", bound=Callable[..., Value])
_RULES: dict[Function | str, Callable[..., Value]] = {}


def batches(*functions: Function | str) -> Callable[[BatchingRule], BatchingRule]:
    """Decorate the rule for these functions. Our own primitives lie in packages above this one, and go by name."""

    def register(rule: BatchingRule) -> BatchingRule:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def batching_rule(f: Function) -> Callable[..., Value] | None:
    owner = getattr(f, "__self__", None)
    return _RULES.get(f"ufunc.{f.__name__}" if isinstance(owner, np.ufunc) else table_name(f))


def by_name(f: Function, args: Arguments, kwargs: Keywords) -> Keywords:
    """The arguments that follow the first, as keywords."""
    return {**dict(zip(parameters_of(f).positional[1 : len(args) + 1], args, strict=True)), **kwargs}


def reshaped(x: Array, shape: Shape) -> Array:
    if x.shape == shape:
        return x
    return x.reshape(shape) if type(x) is np.ndarray else np.reshape(x, shape)


def padded(batch: Array, rank: int) -> Array:
    """The batch, with leading axes of length one that give each example this rank."""
    shape = batch.shape
    return batch if len(shape) > rank else reshaped(batch, (shape[0], *(1,) * (rank + 1 - len(shape)), *shape[1:]))


def aligned(x: Operand, rank: int) -> Array:
    """`x` in a form that broadcasts against a batch of examples of this rank."""
    return padded(x.array, rank) if type(x) is Batch else x


def spread(x: Operand, size: int) -> Array:
    """`x` with a batch axis, along which it is repeated if it has none."""
    if type(x) is Batch:
        return x.array
    x = as_array(x)
    return np.broadcast_to(x, (size, *shape_of(x)))


def first_of(batch: Array) -> Array:
    """An example of a batch, with no gaps in memory, as a loop would have made it."""
    plain = batch if type(batch) is np.ndarray else example_of(batch)
    if not len(plain):
        return np.ones(plain.shape[1:], plain.dtype)[()]
    x = plain[0]
    return x.copy("K") if type(x) is np.ndarray and not x.flags.forc else x
