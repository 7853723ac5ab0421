"""The code that `adapt` doesn't follow: which it is, and how adapted code calls it."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

import numpy as np

from ...core.errors import DifferentiationError, LeftNumPyError, name_of, user_line
from ...core.values.aliases import Value
from ...tracing.traced import Traced
from ..creation import is_constant_array
from ..object_arrays import note_alias

# These have arrays or tracing of their own, or compute nothing.
_LEFT_ALONE = {"chainrules", "pandas", "xarray", "torch", "jax", "autograd", "pytensor", "dask", "numba", "matplotlib"}
# Of the standard library, only the modules that call the user's functions or compute with floats are followed.
_LEFT_ALONE |= sys.stdlib_module_names - {"functools", "contextlib", "copy", "statistics"}


def follows(module: Any) -> bool:
    """Whether the code of the module with this name is adapted."""
    name = module if isinstance(module, str) else ""
    return name.partition(".")[0] not in _LEFT_ALONE and not name.startswith(("numpy.ma", "scipy.sparse"))


def unfollowed(f: Any) -> Any:
    """Python's own containers and functions take a tracer as they take any object. Other packages may want arrays."""
    owner = getattr(f, "__self__", None)
    module = getattr(f, "__module__", None) or type(f if owner is None else owner).__module__
    package = str(module).partition(".")[0]
    takes_tracers = package == "chainrules" or package in sys.stdlib_module_names or isinstance(f, type)
    return f if takes_tracers or not callable(f) else functools.partial(_call_compiled, f)


def _call_compiled(f: Any, /, *args: Value, **kwargs: Value) -> Any:
    """Call `f` with a plain copy of each constant traced array, and write back the changes that it makes to them."""
    traced = {id(x): x for x in (*args, *kwargs.values()) if isinstance(x, Traced)}
    constants: list[Any] = [x for x in traced.values() if is_constant_array(x) and type(x.value) is np.ndarray]
    copies = {id(x): x.held()[0].copy("K") for x in constants}
    try:
        y = f(*[copies.get(id(x), x) for x in args], **{key: copies.get(id(x), x) for key, x in kwargs.items()})
    except (TypeError, ValueError) as error:
        if isinstance(error, DifferentiationError) or len(constants) == len(traced):
            raise
        raise LeftNumPyError(
            f"{name_of(f)} refused a traced value ({error}), at {user_line()}. chainrules.adapt can't follow it.\n"
            "Mark a function around it with @chainrules.primitive, and give that a rule."
        ) from error
    for x in constants:
        if copies[id(x)].tobytes() != x.held()[0].tobytes():
            x[...] = copies[id(x)].copy()
        y = x if y is copies[id(x)] else y
        kept = weakref.ref(copies.pop(id(x)))
        if kept() is not None:  # `f` has stored the copy, or returned a view of it
            note_alias(x, kept())
    return y
