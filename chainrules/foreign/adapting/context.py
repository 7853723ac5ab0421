"""What the parts of `adapt` share. Adapting is recursive, so `callee` is a hook: each calls it, and it uses each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from ...core.dispatch.primitive import Primitive
from ...core.hooks import Hook, providers
from ...engine.wrappers import Wrapper
from ...tracing.trace import Trace

CACHED = type(functools.cache(len))
ROUTINES = (
    FunctionType,
    BuiltinFunctionType,
    MethodType,
    np.ufunc,
    type(np.sum),
    Primitive,
    functools.partial,
    CACHED,
    Wrapper,
)
adapting_for: ContextVar[Trace | None] = ContextVar("chainrules.adapt", default=None)
current_trace = adapting_for.get
"""The trace whose values can be written into the arrays that adapted code makes."""


providers["adapter"] = f"{__package__}.calls:adapted_callee"
adapter: Hook[Callable[[Any], Any]] = Hook("adapter")


def callee(f: Any) -> Any:
    """What adapted code calls in place of `f`."""
    return adapter.target(f)


def with_code(f: FunctionType, code: CodeType, variables: dict[str, Any], closure: Any) -> FunctionType:
    copy = FunctionType(code, variables, f.__name__, f.__defaults__, closure)
    copy.__kwdefaults__ = f.__kwdefaults__
    return copy
