"""Asking reverse mode about the entries of a tangent that forward mode can't judge.

A pushforward doesn't know how its result will be used, so it gives NaN for whatever is arbitrary, such as the phase of
an eigenvector. Nor does it know whether a zero tangent was the caller's, or has underflowed. A pullback knows both.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.authoring.strong_zero import strong_multiply
from ...core.errors import DifferentiationError
from ...core.values.aliases import Array, Function, Value
from ...core.values.arrays import cast, dtype_of, generic_vector, shape_of
from ...tracing.boundary import Leaf
from ...tracing.reruns import same_floats
from .ladder import Parts
from .masks import anywhere, is_dense
from .probe import probing

if TYPE_CHECKING:
    from ..passes import Tape


def _generic(y: Array) -> Array:
    numbers = generic_vector(np.size(y)).reshape(shape_of(y))
    return cast(numbers * (1 + 0.7j if dtype_of(y).kind == "c" else 1), dtype_of(y))


@np.errstate(all="ignore")
def review(taped: type[Tape], f: Function, xs: list[Value], inputs: list[list[Leaf]], outputs: list[Leaf]) -> Parts:
    """The tangent, mended where it is NaN at a finite value, or finite at an infinite one. Each node is a tangent."""
    moved = [(i, leaf) for i, found in enumerate(inputs) for leaf in found]
    if not all(is_dense(leaf.primal) for leaf in (*outputs, *(leaf for _, leaf in moved))):
        return {}
    unknown = {path: np.isnan(dy) & np.isfinite(y) for path, dy, y in outputs}
    lost = {path: np.isfinite(ignore_derivatives(dy)) & np.isinf(y) for path, dy, y in outputs}
    any_unknown, any_lost = (any(map(anywhere, masks.values())) for masks in (unknown, lost))
    if not (any_unknown or any_lost):
        return {}

    def paired(dys: Parts) -> Array:
        """Re <dy, J dx>, whose gradient in dy is the tangent J dx."""
        pulled = tape.pull([(node, dys[path]) for path, node, _ in tape.outputs if path in dys])
        pairs = ((pulled[i][path], dx) for i, (path, dx, _) in moved if path in pulled[i])
        return sum((np.sum(np.real(strong_multiply(np.conj(g), dx))) for g, dx in pairs), np.float64(0))

    parts, wanted = {path: dy for path, dy, _ in outputs}, {id(leaf.primal) for _, leaf in moved}
    try:
        tape = taped(f, xs, [lambda x: id(x) in wanted] * len(xs))
        if not same_floats([x.primal for x in tape.outputs], [x.primal for x in outputs], normwise=True):
            return {}
        if any_lost:
            spoilt = ~np.isfinite(paired({path: cast(lost[path], dtype_of(y)) for path, _, y in outputs}))
            parts = {path: np.where(lost[path] & spoilt, np.nan, dy)[()] for path, dy in parts.items()}
        if any_unknown:
            twice = taped(paired, [{path: _generic(y) * unknown[path] for path, _, y in outputs}])
            (tangents,) = twice.gradients(twice.seeds(1.0))
            parts = {path: np.where(unknown[path], tangents[path], dy)[()] for path, dy in parts.items()}
    except DifferentiationError:  # each NaN stands
        if probing.get():  # a refusal tells the probe that it can't vouch for the point
            raise
    return parts
