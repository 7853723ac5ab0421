"""Whether NumPy's floating-point errors would change the course of a program. A replay doesn't check for them."""

from __future__ import annotations

from contextvars import copy_context

import numpy as np

REASON = "floating-point errors are raised or caught, and a replay doesn't check for them"
_ACTING = frozenset({"raise", "call"})


def errors_are_raised() -> bool:
    """NumPy keeps its settings in a context variable, and asking for them costs as much as a small replay."""
    return bool(copy_context()) and not _ACTING.isdisjoint(np.geterr().values())
