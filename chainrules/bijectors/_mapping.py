"""Mapping a user's function over items or columns. Values that the function closes over get gradients too."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import (
    ArrayLike,
    HasReverseMode,
    NoTangent,
    RuleConfig,
    Tangent,
    Tracer,
    ZeroTangent,
    as_array,
    primitive,
    rrule,
    rrule_via_ad,
    unthunk,
)
from ._arrays import Array, Function, Ruled, as_rank


def _is_array(x: Any) -> bool:
    return isinstance(x, (np.ndarray, Tracer))


def _items(x: Any) -> list[Any]:
    """The items of a sequence. An array is copied first, so that the function may write to its rows."""
    return list(x.copy() if _is_array(x) else x)


def _stacked(parts: list[Any]) -> Array:
    """`np.stack`. On many small plain parts, `np.array` is several times faster."""
    return np.array(parts) if set(map(type, parts)) <= {np.ndarray, np.float64} else np.stack(parts)


def _require_same_length(name: str, sequences: Sequence[Any]) -> None:
    try:
        lengths = [len(x) for x in sequences]
    except TypeError:
        raise TypeError(f"{name} maps over arrays, lists, tuples or ranges, not scalars or iterators.") from None
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(f"{name} needs arguments of one length, which is at least 1; got lengths {lengths}.")


def _map(name: str, f: Function, sequences: Sequence[Any]) -> list[Any]:
    _require_same_length(name, sequences)
    return list(map(f, *map(_items, sequences)))


class _Calls:
    """All calls of a map, as a function of `f` and the sequences that need a derivative.

    It is not a struct, so the engine leaves the other sequences plain: `f` may hand their items to `math`, say.
    """

    def __init__(self, sequences: Sequence[Any], wanted: Sequence[bool], combine: Function) -> None:
        self.sequences, self.wanted, self.combine = sequences, wanted, combine

    def __call__(self, f: Function, *moving: Any) -> Any:
        given = iter(moving)
        items = [_items(next(given) if wanted else x) for x, wanted in zip(self.sequences, self.wanted)]
        return self.combine(list(map(f, *items)))


def _map_rrule(
    config: RuleConfig, name: str, f: Function, sequences: Sequence[Any], args: Sequence[Any], combine: Function = list
) -> Ruled:
    """`combine` of the results of `_map`, and its pullback, which returns `(df, *dsequences)`.

    `args` are the rule's arguments that the sequences came from. The calls share one tape: with a tape each, an array
    that `f` closes over would get a dense cotangent from each.
    """
    _require_same_length(name, sequences)
    wanted = [config.wants(x) for x in args[: len(sequences)]]
    moving = [x if _is_array(x) and not x.dtype.hasobject else list(x) for x in itertools.compress(sequences, wanted)]
    results, pullback = rrule_via_ad(config, _Calls(sequences, wanted, combine), f, *moving)

    def map_pullback(dresults: Any) -> tuple[Any, ...]:
        _, df, *dmoving = map(unthunk, pullback(dresults))
        found = iter(dmoving)
        return df, *(_sequence_cotangent(next(found)) if wants else ZeroTangent() for wants in wanted)

    return results, map_pullback


def _sequence_cotangent(d: Any) -> Any:
    """A plain list fits a list, a tuple or an object array alike."""
    return list(map(unthunk, d)) if isinstance(d, (Tangent, list)) else d


def _cotangent(result: Any, d: Array) -> Any:
    """The cotangent of one result, from its slice `d` of the whole. A scalar result was given an axis."""
    return d[0] if isinstance(result, float) or not np.ndim(result) else d


def _pieces(results: list[Any]) -> list[Array]:
    pieces = [as_array(result) for result in results]
    return [piece if getattr(piece, "ndim", 0) else np.reshape(piece, 1) for piece in pieces]


@primitive
def map_concat(f: Function, *xs: Any) -> Array:
    """`concatenate([atleast_1d(f(*a)) for a in zip(*xs)])`, for arrays, lists or tuples `xs` of one length."""
    return np.concatenate(_pieces(_map("map_concat", f, xs)))


@rrule.register(map_concat, config=HasReverseMode)
def map_concat_rrule(config: RuleConfig, _: Function, f: Function, *xs: Any) -> Ruled:
    results, pullback = _map_rrule(config, "map_concat", f, xs, xs)
    pieces = _pieces(results)

    def map_concat_pullback(d: Array) -> tuple[Any, ...]:
        ends = itertools.pairwise(itertools.accumulate(map(len, pieces), initial=0))
        return NoTangent(), *pullback([_cotangent(y, d[start:stop]) for y, (start, stop) in zip(results, ends)])

    return np.concatenate(pieces), map_concat_pullback


def _columns(name: str, X: Any, s: Any) -> tuple[Any, ...]:
    columns = as_rank(X, (2,), f"the X of {name}").T
    columns = columns.astype(float) if columns.dtype.kind in "iu" else columns
    return (columns,) if s is None else (columns, s)


def _side_by_side(results: list[Any]) -> Array:
    pieces = _pieces(results)
    shapes = sorted({piece.shape for piece in pieces})
    if len(shapes) > 1 or len(shapes[0]) > 1:
        raise ValueError(f"the f of map_columns must return scalars, or vectors of one length; got shapes {shapes}.")
    return _stacked(pieces).T.copy()


def _column_cotangents(df: Any, dcolumns: Any, ds: Any = None) -> tuple[Any, ...]:
    return NoTangent(), df, dcolumns.T, NoTangent() if ds is None else ds


@primitive
def map_columns(f: Function, X: Array, s: Any = None) -> Array:
    """The matrix whose column `j` is `f(X[:, j])`, or `f(X[:, j], s[j])`. Scalar results make one row."""
    return _side_by_side(_map("map_columns", f, _columns("map_columns", X, s)))


@rrule.register(map_columns, object, ArrayLike, config=HasReverseMode)
def map_columns_rrule(config: RuleConfig, _: Function, f: Function, X: Array, s: Any = None) -> Ruled:
    columns = _columns("map_columns", X, s)
    Y, pullback = _map_rrule(config, "map_columns", f, columns, (X, s), _side_by_side)

    def map_columns_pullback(D: Array) -> tuple[Any, ...]:
        return _column_cotangents(*pullback(D))

    return Y, map_columns_pullback


def _total(results: list[Any]) -> Array:
    terms = [as_array(result) for result in results]
    shapes = sorted({getattr(term, "shape", ()) for term in terms})
    if len(shapes) > 1:
        raise ValueError(f"the f of sum_columns must return results of one shape; got shapes {shapes}.")
    return sum(terms)


@primitive
def sum_columns(f: Function, X: Array, s: Any) -> Array:
    """The sum over `j` of `f(X[:, j], s[j])`."""
    return _total(_map("sum_columns", f, _columns("sum_columns", X, s)))


@rrule.register(sum_columns, object, ArrayLike, config=HasReverseMode)
def sum_columns_rrule(config: RuleConfig, _: Function, f: Function, X: Array, s: Any) -> Ruled:
    total, pullback = _map_rrule(config, "sum_columns", f, _columns("sum_columns", X, s), (X, s), _total)

    def sum_columns_pullback(d: Array) -> tuple[Any, ...]:
        return _column_cotangents(*pullback(d))

    return total, sum_columns_pullback
