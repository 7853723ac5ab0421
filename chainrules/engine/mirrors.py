"""Finding the mirrors of SciPy's functions. `chainrules.scipy` is a library above the engine, loaded on sight."""

from __future__ import annotations

import importlib
import sys
import traceback
from types import MethodType
from typing import Any

import numpy as np


def load_scipy_rules(f: Any) -> None:
    """If `f` is one of SciPy's ufuncs, make sure that its rule is registered."""
    if isinstance(f, np.ufunc) and "scipy.special" in sys.modules and f.__name__ not in vars(np):
        importlib.import_module("chainrules.scipy")


def mirror_of(f: Any) -> Any:
    module = getattr(f.__self__ if type(f) is MethodType else f, "__module__", None)
    if type(module) is not str or not module.startswith("scipy."):
        return None
    return importlib.import_module("chainrules.scipy._mirrors").mirror_of(f)


def mirror_named_in(error: BaseException) -> str | None:
    """The public name of the mirror for the outermost of SciPy's functions that the error passed through."""
    by_solver = False  # whether a solver's mirror made the call, so that naming it would be no help
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith("scipy."):
            by_solver = module == "chainrules.scipy._solvers"
        elif not by_solver:
            name, variables = frame.f_code.co_name, frame.f_locals
            package = sys.modules.get(frame.f_globals["__name__"].partition("._")[0])
            # A decorator's frame knows the function that it wraps.
            names = [name, *(x.__name__ for x in variables.values() if type(x) is type(mirror_of))]
            for candidate in (variables.get("self"), *(getattr(package, key, None) for key in names)):
                home = getattr(candidate, "__module__", "").partition("._")[0]
                if mirror_of(candidate) is not None:
                    is_method = candidate is variables.get("self") and not name.startswith("_")
                    if is_method and mirror_of(getattr(candidate, name, None)) is None:
                        return None  # the mirror would hand this call back to SciPy
                    public = [key for key, x in vars(sys.modules[home]).items() if x is candidate]
                    frozen = getattr(getattr(candidate, "dist", None), "name", name)
                    return f"chainrules.{home}.{public[0] if public else frozen}"
    return None
