"""logsumexp, softmax and log_softmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    as_array,
    frule,
    ignore_derivatives,
    rrule,
    strong_multiply,
    unbroadcast,
)
from .. import _ufuncs as sp
from .._arrays import conj
from .._mirrors import Array, Function, mirror, mirrored, opaque, opaque_constant, unsupported
from .._values import widened

softmax = mirror(sp.softmax)
log_softmax = mirror(sp.log_softmax)


@opaque
def safe_softmax(x: Array, axis: Any = None) -> Array:
    """softmax, but where the largest entries are infinite they share equally."""
    top = np.max(np.real(x), axis, keepdims=True, initial=-np.inf)
    with np.errstate(invalid="ignore"):
        terms = np.exp(np.where(x == top, 0, x - top) if np.isinf(top).any() else x - top)
    return terms / _total(terms, axis)


def _total(x: Array, axis: Any) -> Array:
    """NumPy adds pairwise only along the axis that is contiguous."""
    pairwise = axis in (None, -1, x.ndim - 1) and (type(x) is not np.ndarray or x.flags.c_contiguous)
    wide = x if pairwise else widened(x, x.shape[axis] if type(axis) is int and x.ndim else x.size)
    total = np.sum(wide, axis, keepdims=True)
    return total if wide is x else total.astype(x.dtype)


def _centred(t: Array, p: Array, axis: Any) -> Array:
    """t - sum(p t). Where one p is near 1, its t is subtracted first, which avoids cancellation."""
    if not np.iscomplexobj(p):
        t = t - _total(np.where(p > 0.75, t, 0), axis)
    return t - _total(strong_multiply(p, t), axis)


@frule.register(softmax, ArrayLike)
@frule.register(safe_softmax, ArrayLike)
def softmax_frule(tangents: Any, f: Function, x: Array, axis: Any = None) -> tuple[Array, Array]:
    y = f(x, axis)
    return y, strong_multiply(y, _centred(tangents[1], y, axis))


@rrule.register(softmax, ArrayLike)
@rrule.register(safe_softmax, ArrayLike)
def softmax_rrule(f: Function, x: Array, axis: Any = None) -> tuple[Array, Pullback]:
    y = f(x, axis)

    def softmax_pullback(dy: Array) -> tuple[Any, ...]:
        p = conj(y)
        return NoTangent(), strong_multiply(p, _centred(dy, p, axis))

    return y, softmax_pullback


@frule.register(log_softmax, ArrayLike)
def log_softmax_frule(tangents: Any, f: Function, x: Array, axis: Any = None) -> tuple[Array, Array]:
    return f(x, axis), _centred(tangents[1], safe_softmax(x, axis), axis)


@rrule.register(log_softmax, ArrayLike)
def log_softmax_rrule(f: Function, x: Array, axis: Any = None) -> tuple[Array, Pullback]:
    def log_softmax_pullback(dy: Array) -> tuple[Any, ...]:
        p = conj(safe_softmax(x, axis))
        dx = dy - strong_multiply(p, _total(dy, axis))
        if np.iscomplexobj(p):
            return NoTangent(), dx
        # The entries sum to zero, which gives the dominant one without cancellation.
        return NoTangent(), np.where(p > 0.75, -_total(np.where(p > 0.75, 0, dx), axis), dx)

    return f(x, axis), log_softmax_pullback


def _logsumexp_partials(a: Array, b: Array, axis: Any) -> tuple[Array, Array]:
    """The partial derivatives in a and in b, in their common shape."""
    if b is None:
        return safe_softmax(a, axis), None
    a, b = np.broadcast_arrays(a, b)
    top = np.max(np.where(b == 0, -np.inf, np.real(ignore_derivatives(a))), axis, keepdims=True, initial=-np.inf)
    with np.errstate(all="ignore"):
        terms = np.exp(np.where(np.isinf(top) & (a == top), 0, a - top))
        in_b = terms / _total(strong_multiply(b, terms), axis)
    return strong_multiply(b, in_b), in_b


@opaque
def logsumexp_keepdims(a: Array, b: Array, axis: Any, signed: bool) -> Array:
    """logsumexp with the summed axes kept. If `signed`, it is the logarithm of the sum's magnitude."""
    y = sp.logsumexp(a, axis, b, True, signed)
    return y[0] if signed else y


@frule.register(logsumexp_keepdims, ArrayLike)
def logsumexp_frule(tangents: Any, f: Function, a: Array, b: Array, axis: Any, signed: bool) -> tuple[Array, Array]:
    pairs = zip(tangents[1:], _logsumexp_partials(a, b, axis))
    terms = sum(strong_multiply(t, partial) for t, partial in pairs if not isinstance(t, AbstractZero))
    return f(a, b, axis, signed), _total(terms, axis)


@rrule.register(logsumexp_keepdims, ArrayLike)
def logsumexp_rrule(f: Function, a: Array, b: Array, axis: Any, signed: bool) -> tuple[Array, Pullback]:
    def logsumexp_pullback(dy: Array) -> tuple[Any, ...]:
        in_a, in_b = _logsumexp_partials(a, b, axis)
        db = NoTangent() if b is None else Thunk(lambda: unbroadcast(strong_multiply(dy, conj(in_b)), b))
        return NoTangent(), unbroadcast(strong_multiply(dy, conj(in_a)), a), db

    return f(a, b, axis, signed), logsumexp_pullback


@opaque_constant
def _sign(a: Array, b: Array, axis: Any, keepdims: bool) -> Array:
    return sp.logsumexp(a, axis, b, keepdims, True)[1]


@mirrored(sp.logsumexp)
def logsumexp(a: Array, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    a, b = np.atleast_1d(as_array(a)), b if b is None else as_array(b)
    if return_sign and (np.iscomplexobj(a) or np.iscomplexobj(b)):
        raise unsupported("special.logsumexp with return_sign=True on complex values", "Take the complex result apart.")
    y = logsumexp_keepdims(a, b, axis, return_sign)
    y = y if keepdims else np.squeeze(y, axis)[()]
    if not return_sign:
        return y
    return y, _sign(a, b, axis, keepdims)
