"""The code that `adapt` doesn't follow: which it is, and how adapted code calls it."""

from __future__ import annotations

import copy
import functools
import sys
import weakref
from types import FunctionType
from typing import Any

import numpy as np

from ...core.dispatch.interception import traced_in
from ...core.dispatch.primitive import Primitive
from ...core.errors import DifferentiationError, LeftNumPyError, name_of, user_line
from ...core.hooks import known_packages
from ...core.values.aliases import Function, Value
from ...core.values.trees import map_leaves
from ...tracing.instructions import PANDAS_TESTS
from ...tracing.traced import Traced
from ..creation import holds_tracer, is_constant_array, undifferentiated, writable
from ..object_arrays import note_alias
from .context import current_trace

# These have arrays or tracing of their own, or compute nothing.
_LEFT_ALONE = {"chainrules", "pandas", "xarray", "numba", "matplotlib", *known_packages()}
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


def is_pandas_test(f: Any) -> bool:
    is_function = hasattr(type(f), "__code__")
    return is_function and f.__name__ in PANDAS_TESTS and str(f.__module__).startswith("pandas.")


def only_constants(*values: Value) -> bool:
    """Whether all that is traced in the values is arrays that have no derivative, and plain values under them."""
    return all(is_constant_array(x) and type(x.primal) is np.ndarray for x in traced_in(values))


def is_mirror(f: Any) -> bool:
    """Whether `f` mirrors a function or class of SciPy's. A sparse array keeps its data, so that must stay traced."""
    inner = getattr(f, "__wrapped__", None) if type(f) is FunctionType else f  # as that of a class's constructor
    module = str(f.__module__) if isinstance(inner, (Primitive, type)) else ""
    return module.startswith("chainrules.scipy.") and follows(module.removeprefix("chainrules."))


def call_mirror(f: Function, /, *args: Value, **kwargs: Value) -> Value:
    """With nothing to differentiate, SciPy's own code runs, with all of its options and methods."""
    if not holds_tracer(args, kwargs) or not only_constants(args, kwargs) or any(map(callable, args)):
        return f(*args, **kwargs)
    args = tuple(copy.deepcopy(undifferentiated(x)) if type(x) in (list, tuple) else x for x in args)
    return map_leaves(lambda path, y: writable(current_trace(), y), _call_compiled(f, *args, **kwargs))


def _call_compiled(f: Any, /, *args: Value, **kwargs: Value) -> Any:
    """Call `f` with a plain copy of each constant traced array, and write back the changes that it makes to them."""
    traced = {id(x): x for x in (*args, *kwargs.values()) if isinstance(x, Traced)}
    constants: list[Any] = [x for x in traced.values() if is_constant_array(x) and type(x.primal) is np.ndarray]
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
