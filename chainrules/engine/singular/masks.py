"""The questions that the other modules ask of a value or a step, whatever traces it."""

from __future__ import annotations

import enum
from contextvars import ContextVar

import numpy as np

from ...core.dispatch.rule import Rule
from ...core.values.aliases import Array, Value
from ...core.values.arrays import cast, deferred_kind, dtype_of, example_of
from ...tracing.traced import Traced


class Looking(enum.IntEnum):
    """What a pass may compute deferred arrays for. Only one that is made again, for a step that was met, may."""

    NOT = 0
    AT_TIES = 1
    AT_PRODUCTS = 2


looking = ContextVar("chainrules.looking", default=Looking.NOT)


def anywhere(mask: Array) -> bool:
    """In any entry of any example of a batch. `compile` guards the answer."""
    found = mask if type(mask) is bool else mask.any()
    while isinstance(found, Traced) and not found.owner.records:
        found = np.any(found.numbers())
    return bool(kind.read(found) if looking.get() and (kind := deferred_kind(found)) else found)


def is_dense(x: Value) -> bool:
    """Whether `x` is, or stands for, a number or an ndarray of numbers."""
    x = example_of(x)
    return x.dtype.kind in "fciub" if type(x) is np.ndarray else isinstance(x, (np.number, float, int, complex))


def is_dense_or_deferred(x: Value) -> bool:
    return is_dense(x) or deferred_kind(x) is not None


def is_visible(x: Value) -> bool:
    """Whether the entries of `x` may be looked at."""
    return is_dense(x) or bool(looking.get() and deferred_kind(x))


def is_steep(rule: Rule, exponent: Array) -> bool:
    """Whether it is a root other than the square root. That of a stationary value has a kink; `cbrt(x**3)` has none."""
    if rule.function in (np.power, np.float_power):
        return not isinstance(exponent, (int, float)) or (exponent < 1 and exponent != 0.5)
    return rule.function is np.cbrt


def magnifies(rule: Rule, base: Array, exponent: Array) -> bool:
    """Whether it is a root that takes the least positive float above the machine epsilon."""
    if rule.function not in (np.power, np.float_power) or not isinstance(exponent, (float, np.floating)):
        return False
    floats = np.finfo(np.result_type(dtype_of(base), np.float32))
    return bool(exponent > 0 and floats.smallest_subnormal**exponent > floats.eps)


def shifted(x: Array, change: Array) -> Array:
    """`x + change` in the dtype of `x`. An array of no dimensions stays one, as it may be written to."""
    near = cast(x + change, dtype_of(x))
    return np.reshape(near[None], ()) if isinstance(example_of(x), np.ndarray) and not x.shape else near
