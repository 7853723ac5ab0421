"""The engine's one node to `chainrules.scipy`, which is a layer above it and is imported only once SciPy is in use."""

from __future__ import annotations

import importlib
import sys
import traceback
from types import FrameType, FunctionType, MethodType
from typing import Any

import numpy as np


def load_scipy_rules(f: Any) -> None:
    """If `f` is one of SciPy's ufuncs, make sure that its rule is registered."""
    if isinstance(f, np.ufunc) and "scipy.special" in sys.modules and f.__name__ not in vars(np):
        importlib.import_module("chainrules.scipy")


def mirror_of(f: Any) -> Any:
    """The mirror of one of SciPy's functions, distributions or their methods. None for anything else."""
    module = getattr(f.__self__ if type(f) is MethodType else f, "__module__", None)
    if type(module) is not str or not module.startswith("scipy."):
        return None
    return importlib.import_module("chainrules.scipy._mirrors").mirror_of(f)


def mirror_named_in(error: BaseException) -> str | None:
    """The public name of the mirror for the outermost of SciPy's functions that the error passed through."""
    called_by_mirror = False  # a solver's mirror runs SciPy's solver, and then naming the mirror would be no help
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith("scipy."):
            called_by_mirror = module == "chainrules.scipy._solvers"
        elif not called_by_mirror:
            name, owner = frame.f_code.co_name, frame.f_locals.get("self")
            if mirror_of(owner) is not None:
                has_mirror = name.startswith("_") or mirror_of(getattr(owner, name, None)) is not None
                return _mirror_name(owner, name) if has_mirror else None
            built = () if module.startswith("scipy.sparse.") else (type(owner),)  # a sparse array's own error says more
            for function in (*built, *_public_functions(frame)):
                if mirror_of(function) is not None:
                    return _mirror_name(function, name)
    return None


def _public_package(module: str) -> str:
    """`scipy.linalg` for `scipy.linalg._basic`."""
    return module.partition("._")[0]


def _public_functions(frame: FrameType) -> list[Any]:
    """What a frame of SciPy's may stand for: its function or class, or the function that it wraps as a decorator."""
    package = sys.modules.get(_public_package(frame.f_globals["__name__"]))
    own = getattr(frame.f_code, "co_qualname", frame.f_code.co_name).partition(".")[0]  # from Python 3.11 on
    names = [own, frame.f_code.co_name, *(x.__name__ for x in frame.f_locals.values() if type(x) is FunctionType)]
    return [getattr(package, name, None) for name in names]


def _mirror_name(original: Any, default: str) -> str:
    package = _public_package(original.__module__)
    exported = (name for name, x in vars(sys.modules[package]).items() if x is original)
    if hasattr(original, "dist"):  # a frozen distribution
        default = original.dist.name
    return f"chainrules.{package}.{next(exported, default)}"
