"""Whether NumPy's floating-point errors would change the course of a program. A replay doesn't check for them."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Container, Sequence
from contextvars import copy_context

import numpy as np

REASON = "floating-point errors are raised or caught, and a replay doesn't check for them"
_ACTING = frozenset({"raise", "call"})
_HEEDING = frozenset({"error", "always"})


def errors_are_raised() -> bool:
    """NumPy keeps its settings in a context variable, and asking for them costs as much as a small replay."""
    return bool(copy_context()) and not _ACTING.isdisjoint(np.geterr().values())


def special_errors_are_raised() -> bool:
    """SciPy's special functions have settings of their own. By default, only a lack of memory is raised."""
    special = sys.modules.get("scipy.special")
    return special is not None and "raise" in {**special.geterr(), "memory": None}.values()


def may_set_special_errors(reached: Container[int]) -> bool:
    special = sys.modules.get("scipy.special")
    return any(id(getattr(special, name, ...)) in reached for name in ("errstate", "seterr") if special)


def warnings_are_raised(before: Sequence[object]) -> bool:
    """Whether code has turned warnings into errors, or set out to collect them, since the filters were as `before`."""
    return warnings.filters is not before and any(f[0] in _HEEDING and f not in before for f in warnings.filters)
