"""Norms of a sparse matrix, and the action of its exponential."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy.sparse import linalg

from .... import as_array, checkpoint, ignore_derivatives
from ..._mirrors import Array, mirrored, unsupported
from .._pattern import is_sparse, stored, tidy_like
from ._operators import MatrixOperator, as_operator
from ._solve_rule import require_system

# The last term is at most 3**32 / 32! < 1e-20, which leaves room for the factors that derivatives bring.
_STEP_NORM, _TERMS = 3, 32


@mirrored(linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None) -> Array:
    if not is_sparse(x):
        raise TypeError("scipy.sparse.linalg.norm needs a sparse array. Use np.linalg.norm for a dense one.")
    tidy_like(lambda trial: linalg.norm(trial, ord, axis if x.ndim == 2 else None), x)
    values, pattern = stored(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)

    def sums(terms: Array) -> Array:
        """Along the first of the axes."""
        kept = 1 - axes[0]
        return np.bincount(pattern.coords[kept], terms, x.shape[kept]).astype(terms.dtype)

    if len(axes) == x.ndim and ord in (None, "fro", "f"):
        return np.linalg.norm(values)
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        axes = axes if abs(ord) == 1 else axes[::-1]
        return (np.max if ord > 0 else np.min)(sums(np.abs(values)))
    if (len(axes), x.ndim) == (1, 2) and ord in (None, 1, 2):
        return sums(np.abs(values)) if ord == 1 else np.sqrt(sums(np.real(values * np.conj(values))))
    raise unsupported(f"sparse.linalg.norm with ord={ord!r} and axis={axis!r}", "Call np.linalg.norm on .toarray().")


@checkpoint
def _taylor_step(a: MatrixOperator, h: Any, b: Array) -> Array:
    """expm(h a) b, for an h a whose norm is at most `_STEP_NORM`."""
    y = b
    for k in range(_TERMS, 0, -1):
        y = b + h / k * a(y)
    return y


def _exponential_times(a: MatrixOperator, t: Any, b: Array) -> Array:
    """expm(t a) b."""
    sizes = MatrixOperator(np.abs(ignore_derivatives(a.values)), a.pattern)
    one_norm = np.max(sizes(np.ones(len(b)), adjoint=True), initial=0)
    count = max(math.ceil(abs(ignore_derivatives(t)) * one_norm / _STEP_NORM), 1)
    for _ in range(count):
        b = _taylor_step(a, t / count, b)
    return b


@mirrored(linalg.expm_multiply)
def expm_multiply(
    A: Any, B: Any, start: Any = None, stop: Any = None, num: Any = None, endpoint: Any = None, traceA: Any = None
) -> Array:
    a = as_operator(A)
    if not isinstance(a, MatrixOperator) or is_sparse(B):
        raise unsupported("sparse.linalg.expm_multiply of an operator, or a sparse B", "Pass a matrix and a dense B.")
    b = as_array(B)
    require_system("expm_multiply", a.shape, b)
    b = b.astype(np.result_type(a.dtype, b.dtype, 1.0))
    if all(option is None for option in (start, stop, num, endpoint)):
        return _exponential_times(a, 1.0, b)
    times = np.linspace(start, stop, 50 if num is None else num, True if endpoint is None else endpoint)
    states = [b]
    for step in np.diff(times, prepend=0):
        states.append(_exponential_times(a, step, states[-1]))
    return np.stack(states[1:])
