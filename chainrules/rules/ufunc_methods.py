"""`reduce`, `accumulate`, `reduceat` and `outer` of the binary ufuncs.

The general definition applies the ufunc one entry at a time. Associative ufuncs need only a few array operations.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..core import ArrayLike, DifferentiationError, composite_rule, ignore_derivatives, linear_rule, primitive
from .aliases import Array, Axis, DType, Function
from .exact_value import constant_call, untraced, with_value
from .recurrence import delayed, recurrence
from .reduced_axes import as_rows, given
from .shapes import converted

_TOTALS: dict[np.ufunc, Function] = {np.add: np.sum, np.multiply: np.prod}
_RUNNING: dict[np.ufunc, Function] = {np.add: np.cumsum, np.multiply: np.cumprod}
_EXTREMES: dict[np.ufunc, Function] = {np.maximum: np.max, np.minimum: np.min, np.fmax: np.nanmax, np.fmin: np.nanmin}
_ASSOCIATIVE = (np.logaddexp, np.logaddexp2)
# a - b - c = a + (-b) + (-c), and likewise for division.
_INVERSES: dict[np.ufunc, tuple[np.ufunc, np.ufunc]] = {
    np.subtract: (np.add, np.negative),
    np.divide: (np.multiply, np.reciprocal),
}
_STEP_BY_STEP = (np.power, np.float_power, np.arctan2, np.remainder, np.fmod, np.copysign, np.nextafter, np.heaviside)
_DIFFERENTIABLE = (*_TOTALS, *_EXTREMES, *_ASSOCIATIVE, *_INVERSES, *_STEP_BY_STEP, np.hypot)


def _cast(a: Array, dtype: DType) -> Array:
    return a if dtype is None else converted(a, dtype)


def _fold_by_pairs(ufunc: np.ufunc, steps: Array) -> Array:
    while len(steps) > 1:
        half = len(steps) // 2
        pairs = ufunc(steps[:half], steps[half : 2 * half])
        steps = np.concatenate([pairs, steps[-1:]]) if len(steps) % 2 else pairs
    return steps[0]


def _scale(norm: Array) -> Array:
    """A constant by which to scale entries, so that their squares neither overflow nor vanish."""
    norm = np.abs(norm)
    return np.where((norm > 0) & (norm < np.inf), norm, 1)


def _fold(ufunc: np.ufunc, steps: Array, selected: Array | None) -> Array:
    """`ufunc` applied along axis 0, skipping the steps that aren't `selected`. The first always is."""
    if ufunc is np.hypot and len(steps) > 1:  # step by step, two zeros would make a kink that the whole lacks
        steps = steps if selected is None else np.where(selected, steps, 0)
        scale = _scale(np.max(np.abs(ignore_derivatives(steps)), axis=0))
        return scale * np.sqrt(np.sum(np.square(steps / scale), axis=0))
    if ufunc in _ASSOCIATIVE:
        return _fold_by_pairs(ufunc, steps if selected is None else np.where(selected, steps, ufunc.identity))
    if ufunc in _INVERSES:
        direct, inverse = _INVERSES[ufunc]
        rest = steps[1:] if selected is None else np.where(selected[1:], steps[1:], direct.identity)
        return direct.reduce(np.concatenate([steps[:1], inverse(rest)]))
    y = steps[0]
    for k in range(1, len(steps)):
        y = ufunc(y, steps[k]) if selected is None else np.where(selected[k], ufunc(y, steps[k]), y)
    return y


@untraced
def confirmed(name: str, value: Array, fold: Array) -> Array:
    """NumPy's `value`, or an error if it is not the `fold` that the derivatives belong to.

    With AVX-512, NumPy's loops for `power` and `arctan2` feed one running result to all lanes, and so skip entries.
    """
    limits = np.finfo(value.dtype)
    if not np.allclose(value, np.reshape(fold, value.shape), limits.eps**0.5, limits.tiny, equal_nan=True):
        raise DifferentiationError(
            f"NumPy's own np.{name} is wrong here: it differs from applying the function entry by entry. "
            "This is a fault of its loops for some CPUs.\nTake the last result of `accumulate`, or write the loop."
        )
    return value.copy()


def _with_fold(ufunc: np.ufunc, method: str, value: Array, fold: Array) -> Array:
    """`with_value`, which checks a fold that takes the very steps that NumPy should."""
    if ufunc in _STEP_BY_STEP and value.dtype.kind in "fc":
        value = confirmed(f"{ufunc.__name__}.{method}", value, fold)
    return with_value(fold, value)


def _steps(a: Array, axis: Axis) -> Array:
    """`a` with its reduced axes merged into one, which comes first."""
    return np.moveaxis(as_rows(a, axis), -1, 0)


def _reduce(
    ufunc: np.ufunc,
    array: Array,
    axis: Axis = 0,
    dtype: DType = None,
    keepdims: bool = False,
    initial: Array = ...,  # None would tell NumPy to start from the first entry, not from the identity
    where: Array = True,
) -> Array:
    start = {} if initial is ... else {"initial": initial}
    options = {"axis": axis, "keepdims": keepdims, **start, **given(where=where)}
    if ufunc in _TOTALS:
        return _TOTALS[ufunc](array, dtype=dtype, **options)
    if ufunc in _EXTREMES:
        return _EXTREMES[ufunc](_cast(array, dtype), **options)
    value = constant_call(ufunc.reduce, array, dtype=dtype, **options)
    steps = _steps(_cast(array, value.dtype), axis)
    selected = None if where is True else _steps(np.broadcast_to(where, np.shape(array)), axis)
    initial = ufunc.identity if initial is ... else initial
    if initial is not None:
        first = (1, *steps.shape[1:])
        steps = np.concatenate([np.broadcast_to(_cast(initial, value.dtype), first), steps])
        selected = None if selected is None else np.concatenate([np.ones(first, bool), selected])
    with np.errstate(all="ignore"):
        return _with_fold(ufunc, "reduce", value, _fold(ufunc, steps, selected))


def _scan_by_pairs(ufunc: np.ufunc, steps: Array) -> Array:
    """The results at the odd places are the scan of the neighbours' pairs. One more step gives the even places."""
    if len(steps) < 2:
        return steps
    odd = _scan_by_pairs(ufunc, ufunc(steps[:-1:2], steps[1::2]))
    even = np.concatenate([steps[:1], ufunc(odd[: (len(steps) - 1) // 2], steps[2::2])])
    woven = np.reshape(np.stack([even[: len(odd)], odd], axis=1), (2 * len(odd), *steps.shape[1:]))
    return np.concatenate([woven, even[-1:]]) if len(steps) % 2 else woven


def _running_extreme(ufunc: np.ufunc, steps: Array, records: Array) -> Array:
    """The running maximum or minimum `records`, as the mean of the entries so far that tie for it."""
    plain = ignore_derivatives(records)  # a record always equals itself, so only the last test is one for a true tie
    ties = ignore_derivatives(steps) == plain
    unbroken = (plain[1:] == plain[:-1]) | (steps[1:] == records[:-1])
    if ufunc in (np.maximum, np.minimum):  # a NaN is a record that is never broken
        ties, unbroken = ties | (steps != steps), unbroken | (records[:-1] != records[:-1])
    unbroken = np.concatenate([np.zeros(steps[:1].shape, bool), unbroken]) * 1.0
    return recurrence(unbroken, np.where(ties, steps, 0)) / np.maximum(recurrence(unbroken, ties * 1.0), 1)


def _running_norm(steps: Array, norms: Array) -> Array:
    """The root of a running sum of squares, each sum scaled by its own size. The first entry keeps its sign."""
    scale = _scale(norms)
    squares = recurrence(delayed(scale, 0) / scale, np.square(steps / np.sqrt(scale))) / scale
    return np.concatenate([steps[:1], scale[1:] * np.sqrt(squares[1:])])


def _scan(ufunc: np.ufunc, steps: Array) -> Array:
    if ufunc in _ASSOCIATIVE:
        return _scan_by_pairs(ufunc, steps)
    if ufunc in _INVERSES:
        direct, inverse = _INVERSES[ufunc]
        return direct.accumulate(np.concatenate([steps[:1], inverse(steps[1:])]))
    results = [steps[0]]
    for k in range(1, len(steps)):
        results.append(ufunc(results[-1], steps[k]))
    return np.stack(results)


def _accumulate(ufunc: np.ufunc, array: Array, axis: Axis = 0, dtype: DType = None) -> Array:
    if ufunc in _RUNNING and type(axis) is int and np.ndim(array):
        return _RUNNING[ufunc](array, axis=axis, dtype=dtype)
    value = constant_call(ufunc.accumulate, array, axis, dtype)
    if not value.size:
        return value
    axis = _single(axis)
    steps = np.swapaxes(_cast(array, value.dtype), 0, axis)
    with np.errstate(all="ignore"):
        if ufunc in _EXTREMES:
            y = _running_extreme(ufunc, steps, np.swapaxes(value, 0, axis))
        elif ufunc is np.hypot:
            y = _running_norm(steps, np.swapaxes(value, 0, axis))
        else:
            y = _RUNNING[ufunc](steps, axis=0) if ufunc in _RUNNING else _scan(ufunc, steps)
        return _with_fold(ufunc, "accumulate", value, np.swapaxes(y, 0, axis))


def _single(axis: Axis) -> int:
    """The one axis that NumPy has accepted: it may be given in a tuple, or as None for a vector."""
    return 0 if axis is None else axis[0] if isinstance(axis, tuple) else axis


@primitive
def segment_sums(steps: Array, lengths: Array) -> Array:
    """The sums of consecutive segments along axis 0. The lengths are positive, and cover the axis."""
    return np.add.reduceat(steps, np.cumsum(lengths) - lengths)


linear_rule(segment_sums, lambda dy, steps, lengths: np.repeat(dy, lengths, axis=0))


def _reduce_segments(ufunc: np.ufunc, steps: Array, starts: Array, lengths: Array) -> Array:
    if ufunc is np.add:
        ends = np.cumsum(lengths)
        if starts[0] + ends[-1] == len(steps) and np.array_equal(starts[1:], starts[0] + ends[:-1]):
            return segment_sums(steps[starts[0] :], lengths)
        return segment_sums(steps[np.arange(ends[-1]) + np.repeat(starts - ends + lengths, lengths)], lengths)
    # Segments of one length are reduced together. Of n entries in all, there are under sqrt(2n) lengths.
    order = np.argsort(lengths, kind="stable")
    distinct, firsts = np.unique(lengths[order], return_index=True)
    groups = [steps[np.arange(n)[:, None] + at] for n, at in zip(distinct, np.split(starts[order], firsts[1:]))]
    reduce = functools.partial(_fold, ufunc, selected=None) if ufunc in _STEP_BY_STEP else ufunc.reduce
    reduced = np.concatenate([group[0] if len(group) == 1 else reduce(group) for group in groups])
    return reduced[np.argsort(order)]


def _reduceat(ufunc: np.ufunc, array: Array, indices: Any, axis: Axis = 0, dtype: DType = None) -> Array:
    value = constant_call(ufunc.reduceat, array, indices, axis, dtype)
    if not value.size:
        return value
    axis = _single(axis)
    steps = np.swapaxes(_cast(array, value.dtype), 0, axis)
    starts = np.asarray(indices, np.intp)
    lengths = np.maximum(np.diff(starts, append=len(steps)), 1)  # a start that isn't before the next gives one entry
    with np.errstate(all="ignore"):
        y = _reduce_segments(ufunc, steps, starts, lengths)
        return _with_fold(ufunc, "reduceat", value, np.swapaxes(y, 0, axis))


# Whether a Python number takes the other operand's precision depends on NumPy's version.
_OUTER_IS_WEAK = np.multiply.outer(np.ones(1, np.float32), 2.0).dtype == np.float32


def _outer(ufunc: np.ufunc, a: Array, b: Array, /, **options: Any) -> Any:
    if _OUTER_IS_WEAK and not (np.ndim(a) and np.ndim(b)):
        return ufunc(a, b, **options)
    b = b if hasattr(b, "ndim") and b.ndim else np.reshape(b, ())  # outer gives a Python number a dtype
    return ufunc(np.reshape(a, np.shape(a) + (1,) * b.ndim), b, **options)


def _define(ufunc: np.ufunc, method: str, definition: Function, *types: Any) -> None:
    bound = functools.partial(definition, ufunc)
    bound.__name__ = method  # type: ignore[attr-defined]
    composite_rule(getattr(ufunc, method), *types)(bound)


# floor_divide has no derivative, but its reductions have: they return a lone entry unchanged.
for _ufunc in (*_DIFFERENTIABLE, np.floor_divide):
    _define(_ufunc, "reduce", _reduce, ArrayLike)
    _define(_ufunc, "accumulate", _accumulate, ArrayLike)
    _define(_ufunc, "reduceat", _reduceat, ArrayLike)

for _ufunc in (*_DIFFERENTIABLE, np.ldexp, np.divmod):
    _define(_ufunc, "outer", _outer, ArrayLike, ArrayLike)
