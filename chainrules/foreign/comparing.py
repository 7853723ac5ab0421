"""Running a function again on plain values, and comparing the result with that of its traced run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.overrides import as_constant
from ..core.dispatch.interception import pack_object_arrays
from ..core.errors import (
    DifferentiationError,
    LeftNumPyError,
)
from ..core.values.aliases import Function, Value
from ..core.values.arrays import dtype_of, example_of, generic_vector, holds_objects, is_array, is_inexact, numbers_of
from ..core.values.trees import Path, leaves, map_leaves
from ..engine.forward import ForwardTrace
from ..engine.reverse import ReverseTrace
from ..tracing.boundary import enter, leave, without_thunks
from ..tracing.inputs import private_copy
from ..tracing.leaving import without_labels
from ..tracing.reruns import agree, largest
from ..tracing.trace import Trace
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from .caught_errors import swallowed
from .object_arrays import Unpacked

# What code raises when it is given an object array, or a tracer, that it can't work with.
REFUSALS = (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError, NotImplementedError, SystemError)
OUT_OF_DOMAIN = (*REFUSALS, ArithmeticError, AssertionError, RuntimeError)
FIX = "Wrap the function in chainrules.adapt, or build the array with chainrules.as_array or np.stack."
OPT_OUT = "If the function has side effects or draws random numbers, use chainrules.unchecked_object_arrays."


def copies(xs: Sequence[Value], traced: bool = True) -> Any:
    """Arguments that a run may write to. Even a number becomes a new object, so that its container is copied too."""

    def copy(path: Path, x: Value) -> Any:
        if traced:
            is_number = isinstance(x, Traced) and not isinstance(x, TracedArray)
            return x.owner.wrap(*x.held()) if is_number else private_copy(x)
        value = as_constant(private_copy(x)) if is_array(x) else x
        return value.copy("K") if isinstance(value, np.ndarray) else value * 1 if is_inexact(value) else value

    return map_leaves(copy, tuple(xs))


def numbers_in(y: Value) -> list[Any]:
    """The leaves of a result, as plain numeric arrays."""
    y = pack_object_arrays(map_leaves(lambda path, leaf: without_labels(leaf), without_thunks(y)))
    found = (numbers_of(private_copy(leaf)) for _, leaf in leaves(y) if is_array(leaf))
    arrays = (x.toarray() if hasattr(x, "toarray") else np.asarray(x) for x in found)
    return [np.array(x.tolist()) if holds_objects(x) else x for x in arrays]


def _agree(a: Any, b: Any, record: Unpacked) -> bool:
    if a.shape != b.shape or a.dtype.kind not in "fciub" or b.dtype.kind not in "fciub":
        return a.shape == b.shape
    eps = max([record.eps, *(float(np.finfo(x.dtype).eps) for x in (a, b) if x.dtype.kind in "fc")])
    # Sums are taken in another order. The second term is for a result that cancels, such as a residual.
    return agree(a, b, 0, eps**0.5 * largest(b) + eps**0.75 * record.scale)


def same_numbers(got: list[Any], expected: list[Any], record: Unpacked) -> bool:
    return len(got) == len(expected) and all(_agree(a, b, record) for a, b in zip(got, expected))


def require_same(got: list[Any], expected: list[Any], record: Unpacked) -> None:
    if not same_numbers(got, expected, record):
        if record.caught is not None:
            raise swallowed(record.caught, "it gave another result when it was run again on plain values")
        if record.labelled:
            raise labels_matter(record, "the function gave another result when it was run again on plain values")
        if record.constant and not (record.entries or record.refused):
            raise LeftNumPyError(
                f"the function that is differentiated at {record.line} gave a constant, but another result on plain "
                f"values: one of its `except` blocks has hidden an error about a traced value.\nTake it out to see "
                f"the error. {OPT_OUT}"
            )
        raise LeftNumPyError(
            f"traced values left NumPy's protocols at {record.line}, and the function gave another result when it was "
            "run again on plain values. NumPy gets some results wrong for object arrays, and code that catches our "
            f"errors, such as that of float(x), takes another path.\n{FIX} {OPT_OUT}"
        )


def labels_matter(record: Unpacked, problem: str) -> LeftNumPyError:
    return LeftNumPyError(
        f"a pandas or xarray object met a traced value at {record.line}, which gives an array without labels or of "
        f"objects, and {problem}.\nConvert it with .to_numpy() first, once it is aligned and free of NaN, and keep "
        "traced values out of it."
    )


def nudged(path: Path, x: Value) -> Value:
    if not is_inexact(x) or hasattr(example_of(x), "tocoo"):
        return x
    step = (1e-2 * generic_vector(np.size(x))).astype(np.finfo(dtype_of(x)).dtype).reshape(np.shape(x))
    return x + (x + (x == 0)) * (step if step.ndim else float(step))


@np.errstate(all="ignore")
def require_same_nearby(trace: Trace, f: Function, xs: Sequence[Value], record: Unpacked) -> float:
    """Equal values at one point say little of the slopes: a term that was dropped or misaligned may be 0 just there.

    Returns the size of the smallest result nearby, a scale for one that cancels here, as a gradient does at a minimum.
    """
    xs = map_leaves(nudged, copies(xs, traced=False))
    probe: Any = ReverseTrace() if isinstance(trace, ReverseTrace) else ForwardTrace()
    node_for = (lambda path, x: probe.new_node()) if isinstance(trace, ReverseTrace) else lambda path, x: x * 1
    try:
        traced, _ = enter(probe, xs, node_for, private_copy)
        got = numbers_in(probe.run(lambda: leave(probe, f(*traced)))[0])
        expected = numbers_in(f(*xs))
    except OUT_OF_DOMAIN:
        return 0.0
    require_same(got, expected, record)
    if isinstance(record.caught, DifferentiationError) and not probe.errors:
        raise swallowed(record.caught, "remembered that, so that no later run shows what it does with plain values")
    return min((largest(y) for y in expected if y.dtype.kind in "fc"), default=0.0)
