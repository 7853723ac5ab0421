"""The scale on which a function varies, which may be far from that of its argument: a rate per second, over a year.

`exp`, `sin` and their kin take pure numbers. A step is small if the ones that are 0 at the point stay well below 1.
"""

from __future__ import annotations

import math
from contextvars import ContextVar

import numpy as np

from ...core.values.aliases import Function, NDArray, Value
from ...core.values.arrays import numbers_of
from ...tracing.trace import Trace
from ...tracing.traced import Traced
from .masks import is_dense

_ANY_UNIT = {np.absolute, np.fabs, np.negative, np.positive, np.conjugate, np.sign, np.square, np.sqrt, np.cbrt}
_ANY_UNIT |= {np.reciprocal, np.log, np.log2, np.log10, np.isnan, np.isfinite, np.isinf, np.signbit}
_MOST_ENTRIES = 2**23


class Gauge:
    """The pure numbers that one run has met."""

    def __init__(self) -> None:
        self.numbers: list[tuple[Function, NDArray]] = []
        self.entries = 0

    def attach(self, trace: Trace) -> None:
        plain = trace.unary

        def unary(f: Function, x: Traced) -> Value:
            if isinstance(f, np.ufunc) and f not in _ANY_UNIT and self.entries < _MOST_ENTRIES and is_dense(x):
                self.numbers.append((f, size := np.abs(np.ravel(numbers_of(x)))))
                self.entries += 1024 + size.size
            return plain(f, x)

        trace.unary = unary  # type: ignore[method-assign]

    def excess(self, step: float, nearer: Gauge, smaller_step: float) -> float:
        """How many times as large `step` is for the function as for its argument. Each number is taken for a power."""
        largest = -math.inf
        for (f, far), (g, near) in zip(self.numbers, nearer.numbers):
            if f is not g or far.shape != near.shape:
                break
            powers = np.log(far / near) / math.log(step / smaller_step)
            logs = np.log(far) / powers - math.log(step)
            largest = np.max(logs, initial=largest, where=(powers > 0.45) & np.isfinite(logs) & (near > 0))
        return 1.0 if largest == -math.inf else math.exp(np.clip(largest, -200, 200))


gauging: ContextVar[Gauge | None] = ContextVar("chainrules.gauging", default=None)
