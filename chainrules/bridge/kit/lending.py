"""How arrays pass between an engine and NumPy code, with no harm to either side."""

from __future__ import annotations

import numpy as np
from numpy import ndarray

from ...core.dispatch.primitive import hidden_tracer_error
from ...core.values.aliases import Function, NDArray
from ...core.values.arrays import Spec, TracerBase
from ...tracing.constants import COPY_LIMIT, Guard
from .operations import Arrays, Flat


class Snapshot(Guard):
    """For an engine that compiles: constants are copied once. Only the body can reach the copies."""

    def keep(self, x: NDArray) -> NDArray:
        kept = x.copy("C")
        return Guard.watch(self, kept) if kept.nbytes > COPY_LIMIT else kept

    def watch(self, x: NDArray) -> NDArray:
        kept = x.copy("K")
        kept.flags.writeable = False
        return kept


def lend(f: Function, compute: Flat, xs: Arrays) -> list[NDArray]:
    """`compute` on copies in C order, with NumPy scalars for arrays of no dimension. Its results are copied too.

    So the body may overwrite its arguments, hand their memory to compiled code, and return a buffer that it uses again.
    """
    ys = compute([np.array(x, order="C") if x.ndim else x[()] for x in xs])
    for y in ys:
        if type(y) is not ndarray and isinstance(y, TracerBase):
            raise hidden_tracer_error(f)
    return [np.array(y, order="C") for y in ys]


def from_bytes(x: NDArray, spec: Spec) -> NDArray:
    return np.ascontiguousarray(x).view(spec.dtype).reshape(spec.shape)
