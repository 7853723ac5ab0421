"""`np.array` and `np.asarray` of tracers, which NumPy never dispatches: they give an array of traced scalars."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.dispatch.interception import ATOMS, dispatch
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registration import require_no_bypass
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import Rule
from ..core.errors import LeftNumPyError, name_of, user_line
from ..core.values.aliases import Arguments, Function, Keywords, Value
from ..core.values.arrays import numbers_of
from ..core.values.trees import map_leaves, search
from ..tracing.leaving import checking, is_checking, is_labelled, without_labels
from ..tracing.trace import Trace
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.tracer import lost_derivative
from ..tracing.views import Memory

WARN_ABOVE = 1000
"""An array of more entries than this gives a warning when it is taken apart."""


@contextlib.contextmanager
def unchecked_object_arrays() -> Iterator[None]:
    """Trust NumPy's results for object arrays of traced values, so that a function with side effects runs only once.

    Use it as a `with` block around the differentiation or inside the function, or as a decorator.
    """
    token = checking.set(False)
    try:
        yield
    finally:
        checking.reset(token)


class Unpacked:
    """What one trace has handed to other code outside NumPy's protocols. `rechecking` judges the run by it."""

    def __init__(self) -> None:
        self.line = user_line()
        self.checked = False
        """Whether any of it happened outside `unchecked_object_arrays`."""
        self.entries = False
        """Whether any object array was made."""
        self.refused = False
        """Whether we raised an error, as for `float(x)`. If the function returns all the same, it has caught it."""
        self.caught: BaseException | None = None
        """The first error about a tracer that other Python code is known to have caught."""
        self.constant = False
        """Whether a function that catches errors gave a result with no derivative."""
        self.unread = False
        """Whether it imported code that should have been watched, and can be now."""
        self.labelled = False
        """Whether a pandas or xarray object was taken for its numbers, although it aligns labels and skips NaN."""
        self.tied = False
        """Whether two equal values were compared since. NumPy then picks one, whereas rules share the derivative."""
        self.warned = False
        self.scale, self.eps = 0.0, float(np.finfo(float).eps)
        """The largest size and the coarsest precision among the entries, which set the tolerance of the check."""
        self.digest = 0
        """A hash of the entries, which tells whether a second run saw the same ones."""
        self.aliased = False
        """Whether other code got a copy of an array, where NumPy gives the array itself."""
        self._was_stale = False
        self.copies: dict[int, tuple[Any, Memory, int]] = {}
        """For each such copy that is alive: a weak reference to it, and its array's memory and count of writes."""

    def note_values(self, value: Value) -> None:
        array = np.asarray(numbers_of(value))
        self.entries = True
        self.digest = hash((self.digest, array.tobytes()))
        self.eps = max(self.eps, float(np.finfo(array.dtype).eps))
        size = abs(array[()]) if not array.ndim else np.max(np.abs(array), where=np.isfinite(array), initial=0)
        if self.scale < size < np.inf:
            self.scale = float(size)

    @property
    def stale(self) -> bool:
        """Whether an array was written to while such a copy was still in use."""
        return self._was_stale or any(memory.writes != count for _, memory, count in list(self.copies.values()))

    def release(self, reference: Any) -> None:
        _, memory, count = self.copies.pop(id(reference))
        self._was_stale |= memory.writes != count


def record_of(trace: Trace) -> Unpacked:
    trace.unpacked = trace.unpacked or Unpacked()
    trace.unpacked.checked |= is_checking()
    return trace.unpacked


def note_refusal(trace: Trace) -> None:
    record_of(trace).refused = True


def note_pandas(x: Traced) -> None:
    if isinstance(x, TracedArray) or not x.owner.live:
        return
    if x.owner.differentiates:
        record_of(x.owner).labelled = True
    elif x.owner.batches:  # so that `vmap` loops
        x.owner.refusal = LeftNumPyError(f"pandas takes a batched number for an object, at {user_line()}.")


def call_without_labels(trace: Trace, f: Function, args: Arguments, kwargs: Keywords) -> Value:
    if isinstance(f, Primitive) or not trace.differentiates or not any(map(is_labelled, search((args, kwargs), ATOMS))):
        return NotImplemented
    record_of(trace).labelled = True
    args, kwargs = map_leaves(lambda path, leaf: without_labels(leaf), (args, kwargs))
    return dispatch(f, args, kwargs)


def note_alias(x: TracedArray, copy: Any) -> None:
    """Other code holds `copy`, where it would have held `x` itself."""
    record, root = record_of(x.owner), x.root
    memory = root.memory = root.memory or Memory()
    reference = weakref.ref(copy, record.release)
    record.aliased, record.copies[id(reference)] = True, (reference, memory, memory.writes)


def users_array_rule() -> Rule | None:
    """A user's rule for one of NumPy's functions on plain arrays. NumPy would not ask for it on an object array."""
    for layer in registry_in_force().layers[:-1]:
        for (f, _), table in list(layer.rules.items()):
            if not isinstance(f, Primitive) and name_of(f).startswith(("numpy.", "operator.")):
                for signature, rule in table.items():
                    if all(issubclass(np.ndarray, cls) or cls.__module__ in ("builtins", "numpy") for cls in signature):
                        return rule
    return None


def bypass_error(rule: Rule, line: str) -> LeftNumPyError:
    return LeftNumPyError(
        f"traced values went into an object array at {line}, on which NumPy would bypass {rule}.\n"
        "Build the array with chainrules.as_array or np.stack."
    )


def unpack(x: Traced, dtype: Any, copy: bool | None) -> Any:
    """`x.__array__`. Unless a copy is asked for, the result is read-only, because a write to it could not reach `x`."""
    value, node = x.held()
    trace = x.owner
    if node is None:
        trace.release_constant()
        result = np.array(np.asarray(value, dtype))
    elif dtype is not None and np.dtype(dtype).kind in "iub":
        return np.asarray(ignore_derivatives(value), dtype)  # piecewise constant, like int(x)
    elif dtype is not None and np.dtype(dtype).kind != "O":
        note_refusal(trace)
        raise lost_derivative(
            f"conversion to a plain array of {np.dtype(dtype)}, or a write into one,",
            "Make arrays to write to with np.zeros_like(x), write `a = a + x` for `a += x`, and drop the dtype of "
            "np.asarray. For code that you can't change, use chainrules.adapt, or make it a primitive with a rule.",
        )
    else:
        result = _entries(x, value)
    if not copy and isinstance(x, TracedArray) and trace.live:
        note_alias(x, result)
    result.flags.writeable = bool(copy)
    return result


def _entries(x: Traced, value: Value) -> Any:
    """`x` as an object array of traced scalars."""
    x.owner.require_live()
    require_no_bypass()
    if not checking.get() and (rule := users_array_rule()):
        raise bypass_error(rule, user_line())
    record = record_of(x.owner)
    record.note_values(value)
    if x.size > WARN_ABOVE and not record.warned:
        record.warned = True
        warnings.warn(
            f"a traced array of {x.size} entries became an object array at {user_line()}, and each entry is now traced "
            "by itself, which is slow. Wrap the function in chainrules.adapt, which keeps arrays whole.",
            RuntimeWarning,
            stacklevel=4,
        )
    result = np.empty(x.shape, object)
    for index in np.ndindex(x.shape):
        result[index] = x[index]
    return result
