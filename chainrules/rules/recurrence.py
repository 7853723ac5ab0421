"""The linear recurrence z[k] = m[k] z[k - 1] + b[k].

The derivative of a running product is such a recurrence, and so is the derivative of a recurrence.
"""

from __future__ import annotations

import numpy as np

from ..core import NoTangent, Pullback, Thunk, frule, materialize, primitive, rrule, strong_multiply
from .aliases import Array, Function, Tangents
from .overriding import overridable
from .precision import safe_terms, widened
from .products import conj
from .reduced_axes import broadcast_like

_WIDE = 256  # with this many entries in each step, a loop over the steps has little overhead


def delayed(x: Array, first: int) -> Array:
    """`x` one step later along axis 0, starting with `first`."""
    return np.concatenate([broadcast_like(np.array(first, x.dtype), x[:1]), x[:-1]])


def _step_by_step(m: Array, b: Array, multiply: Function) -> Array:
    z = b.copy()
    for k in range(1, len(z)):
        z[k] += multiply(m[k], z[k - 1])
    return z


def _by_pairs(m: Array, b: Array, multiply: Function) -> Array:
    """Two steps make one step of a recurrence half as long, so this takes linear work in log n array operations."""
    if len(b) <= 8 or b[0].size >= _WIDE:
        return _step_by_step(m, b, multiply)
    z = b.copy()
    z[1::2] = _by_pairs(multiply(m[1::2], m[:-1:2]), multiply(m[1::2], b[:-1:2]) + b[1::2], multiply)
    z[2::2] += multiply(m[2::2], z[1:-1:2])
    return z


@primitive
@overridable
def recurrence(m: Array, b: Array) -> Array:
    """`z[0] = b[0]` and `z[k] = m[k] * z[k - 1] + b[k]`, with strong zeros. `m` and `b` have one shape."""
    dtype = np.result_type(m, b)
    m, b = np.asarray(m, dtype), np.asarray(b, dtype)
    if len(b) > safe_terms(dtype):
        return recurrence(widened(m, len(b)), widened(b, len(b))).astype(dtype)
    with np.errstate(all="ignore"):
        z = _by_pairs(m, b, np.multiply)
        if np.isfinite(z).all():
            return z
        if np.isfinite(m).all() and np.isfinite(b).all():  # a product of many m may overflow where z doesn't
            return _step_by_step(m, b, strong_multiply)
        return _by_pairs(m, b, strong_multiply)


def recurrence_transpose(m: Array, dz: Array) -> Array:
    """The cotangent of `b`: the same recurrence, run backwards."""
    return recurrence(delayed(conj(m)[::-1], 0), dz[::-1])[::-1]


@frule.register(recurrence)
def recurrence_frule(tangents: Tangents, f: Function, m: Array, b: Array) -> tuple[Array, Array]:
    _, dm, db = tangents
    z = f(m, b)
    return z, f(m, strong_multiply(materialize(dm, m), delayed(z, 0)) + db)


@rrule.register(recurrence)
def recurrence_rrule(f: Function, m: Array, b: Array) -> tuple[Array, Pullback]:
    z = f(m, b)

    def recurrence_pullback(dz: Array) -> Tangents:
        db = recurrence_transpose(m, dz)
        return NoTangent(), Thunk(lambda: strong_multiply(db, conj(delayed(z, 0)))), db

    return z, recurrence_pullback
