"""The primitives of which the shipped derivative rules are made, where they aren't products or elementwise."""

from __future__ import annotations

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.values.aliases import Array, Function, Value
from ..core.values.arrays import is_array
from .axes import Axis, from_end
from .table import Batch, Call, Operand, aligned, batches, batching_rule, padded, spread


def _shifted(axis: Axis, ndim: int) -> Axis:
    """An example's axes in its batch, counted from the front."""
    axes = from_end(axis, ndim)
    return tuple(i + ndim + 1 for i in axes) if isinstance(axes, tuple) else axes + ndim + 1


@batches("constant_call")
def evaluate(call: Call, f: Function, /, *args: Value, **kwargs: Value) -> Value:
    """`f` on plain values, by its own batching rule."""
    args = tuple(Batch(ignore_derivatives(x.array), x.example) if type(x) is Batch else x for x in args)
    if f.__name__ in ("_runs", "_ranks") and f.__module__.startswith("chainrules.rules.sorting"):
        return call.f(f, args[0].array, from_end(args[1], args[0].ndim))
    rule = batching_rule(f)
    return rule and ignore_derivatives(rule(call._replace(f=f), *args, **kwargs))


@batches("group_mean")
def group_mean(call: Call, x: Operand, groups: Operand) -> Array:
    """Each example gets labels of its own."""
    labels = spread(groups, call.size)
    within = tuple(range(1, labels.ndim))
    labels = labels - np.min(labels, axis=within, keepdims=True)
    return call.f(spread(x, call.size), labels + (np.max(labels) + 1) * padded(np.arange(call.size), len(within)))


@batches("require_finite")
def require_finite(call: Call, x: Batch) -> Array:
    return np.broadcast_to(call.f(x.array), call.size)


@batches("strong_cumprod")
def strong_cumprod(call: Call, a: Batch, axis: int) -> Array:
    return call.f(a.array, _shifted(axis, a.ndim))


@batches("recurrence")
def recurrence(call: Call, m: Operand, b: Operand) -> Array:
    """It runs along the first axis."""
    return np.moveaxis(call.f(*(np.moveaxis(spread(x, call.size), 0, -1) for x in (m, b))), -1, 0)


@batches("logsumexp_keepdims")
def logsumexp(call: Call, a: Operand, b: Operand, axis: Axis, signed: bool) -> Array:
    rank = call.example.ndim
    return call.f(aligned(a, rank), aligned(b, rank), from_end(axis, rank), signed)


@batches("_fourier", "_cosine")
def transform(call: Call, x: Batch, *options: Value) -> Array:
    """The options are the transform's name, a cosine transform's type, the lengths, the axes, and others."""
    k = 2 if call.f.__name__ == "_fourier" else 3
    return call.f(x.array, *options[:k], _shifted(options[k], x.ndim), *options[k + 1 :])


@batches("half_triangle", "cholesky_adjoint", "regular_inv", "cofactors", "svd_factors", "qr_factors", "_exponential")
@batches("aligned_eigh", "aligned_factors", "tie_weights", "gap_mask", "cotangent_gap_mask", "require_no_ties")
@batches("aligning_rotation", "checked_vectors", "checked_anchors", "weighty_columns", "dependent_columns", "defective")
def on_stacks(call: Call, *args: Value) -> Value:
    """These take stacks of matrices and vectors, all of one shape."""
    return call.f(*(spread(x, call.size) if type(x) is Batch or (is_array(x) and np.ndim(x)) else x for x in args))
