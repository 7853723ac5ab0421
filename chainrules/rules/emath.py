"""Rules for `np.emath`: the elementary functions, which turn complex where a real argument leaves their domain."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import ArrayLike, composite_rule, ignore_derivatives
from .aliases import Array, Function
from .shapes import converted


def _widened(f: Function, x: Array) -> Array:
    """`x`, made complex if `f` would make it so."""
    dtype = f(ignore_derivatives(x)).dtype
    return converted(x, dtype if dtype.kind == "c" else np.result_type(x))


def _extension_rule(f: Function, ufunc: np.ufunc) -> None:
    composite_rule(f, ArrayLike)(lambda x: ufunc(_widened(f, x)))


for _name in ("sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh"):
    _extension_rule(getattr(np.emath, _name), getattr(np, _name))


@composite_rule(np.emath.logn, ArrayLike, ArrayLike)
def logn(n: Any, x: Array) -> Array:
    return np.emath.log(x) / np.emath.log(n)


@composite_rule(np.emath.power, ArrayLike, ArrayLike)
def power(x: Array, p: Array) -> Array:
    return np.power(_widened(np.emath.sqrt, x), p if hasattr(p, "astype") else np.asarray(p))
