"""`scipy.special`, with its ufuncs bare. Under SCIPY_ARRAY_API=1, SciPy hides many of them in plain functions."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.special


def __getattr__(name: str) -> Any:
    if name == "__path__":
        raise AttributeError(name)
    found = getattr(scipy.special, name)
    inner = getattr(found, "__wrapped__", None)
    return globals().setdefault(name, inner if isinstance(inner, np.ufunc) else found)


def __dir__() -> list[str]:
    return dir(scipy.special)
