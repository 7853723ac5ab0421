"""Turning a graph into a function: native code where that can be had, and otherwise generated NumPy calls."""

from __future__ import annotations

import contextlib
import functools
import warnings

from ..core.values.aliases import Function, Value
from . import process
from .errors import NoNativeCode
from .graph import Graph, Node
from .replay import numpy_calls


@functools.cache
def has_native_code() -> bool:
    try:
        with process.LOCK:
            from .native import program  # noqa: F401
    except NoNativeCode as error:
        reason = f"{error}."
    except (ImportError, OSError) as error:
        reason = (
            f"llvmlite can't be used ({error}). For native code, which is many times faster on small arrays: "
            "pip install 'chainrules[fast]'."
        )
    else:
        return True
    warnings.warn(f"chainrules.compile runs generated NumPy calls, since {reason}", stacklevel=4)
    return False


def build(graph: Graph, result: Value) -> Function:
    """The function of the graph's inputs that returns `result`, with a value for each node in it."""
    if has_native_code():
        from .native import program  # it needs llvmlite

        with contextlib.suppress(NoNativeCode):
            return program.build(graph, result)
    return numpy_calls.build(graph, result)


def left_to_python(graph: Graph, results: list[Node]) -> list[Node]:
    """The nodes that native code doesn't compute, and the loops around them."""
    if has_native_code():
        from .native.lowering import Lowering
        from .native.statements import Step

        with contextlib.suppress(NoNativeCode):
            return [item.node for item in Lowering(graph, results).items if isinstance(item, Step) and item.node]
    return graph.nodes
