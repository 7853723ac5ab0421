"""What adapted code calls in place of each thing that the original calls."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, MethodType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ...core.arrays import Wrapper, is_array
from ...core.errors import _libraries
from ...core.interception import ATOMS, dispatch_numpy, traced_in
from ...core.lookup import has_rule, rule_name
from ...core.primitive import Primitive
from ...core.registry import registry_in_force
from ...core.rule import REVERSE
from ...core.spelling import is_dispatched
from ...core.trees import map_leaves, search
from ..checkpointing import _with_writes, checkpoint
from ..creation import MAKERS, holds_tracer
from ..mirrors import load_scipy_rules, mirror_of
from ..running import running_traces
from ..trace import Trace
from ..traced import Traced, TracedScalar
from ..traced_array import TracedArray
from ..transforms import Transformed
from .compiled import call_compiled
from .rewriting import rewritten

P = ParamSpec("P")
R = TypeVar("R")

_CACHED = type(functools.cache(len))
ROUTINES = (
    FunctionType,
    BuiltinFunctionType,
    MethodType,
    np.ufunc,
    type(np.sum),
    Primitive,
    functools.partial,
    _CACHED,
)
# These have arrays or tracing of their own, or compute nothing. Those kept from the standard library call back, or sum.
_LEFT_ALONE = {"chainrules", "pandas", "xarray", "torch", "jax", "autograd", "pytensor", "dask", "numba", "matplotlib"}
_LEFT_ALONE |= sys.stdlib_module_names - {"functools", "contextlib", "copy", "statistics"}
_CODE_LIMIT = 4096
_WHOLE = frozenset({float, int, np.float64, TracedScalar, TracedArray})
OPERANDS = _WHOLE | {np.ndarray}
"""The commonest types, which have no code to adapt."""

_trace: ContextVar[Trace | None] = ContextVar("chainrules.adapt", default=None)
current_trace = _trace.get
_codes: dict[int, tuple[CodeType, CodeType | None]] = {}
_MAKERS = {id(getattr(np, name)): make for name, make in MAKERS.items()}


def adapted_function(f: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(f, updated=())
    def adapted(*args: P.args, **kwargs: P.kwargs) -> R:
        given = [x for x in traced_in((f, args, kwargs)) if isinstance(x, Traced) and x.owner.direction]
        traces = [x.owner for x in given] or [trace for trace in running_traces() if trace.direction and trace.live]
        if not traces:
            return f(*args, **kwargs)
        token = _trace.set(max(traces, key=lambda trace: trace.level))
        try:
            y = callee(f)(*args, **kwargs)
        finally:
            _trace.reset(token)
        return y if given else map_leaves(_untraced, y)

    return adapted


def _untraced(path: Any, x: Any) -> Any:
    """A call on plain values may come from a rule or from compiled code, which want plain arrays back."""
    if isinstance(x, TracedArray) and x.held()[1] is None:
        return x.held()[0]
    return x


def follows(module: Any) -> bool:
    """Whether the code of this module is adapted."""
    name = module if isinstance(module, str) else ""
    return name.partition(".")[0] not in _LEFT_ALONE and not name.startswith(("numpy.ma", "scipy.sparse"))


def callee(f: Any) -> Any:
    """What adapted code calls in place of `f`."""
    if id(f) in _MAKERS:
        return functools.partial(_MAKERS[id(f)], current_trace())
    if id(f) in STAND_INS:
        return STAND_INS[id(f)]
    kind = type(f)
    if kind is np.ufunc:
        return _ufunc(f)
    if kind is MethodType and isinstance(f.__self__, Wrapper):
        return f
    mirror = mirror_of(f)
    if mirror is not None:
        return _handing_on(mirror)
    if kind is FunctionType:
        return _function(f)
    if kind is MethodType:
        inner = callee(f.__func__)
        return f if inner is f.__func__ else MethodType(inner, f.__self__)
    if is_dispatched(f):
        return functools.partial(_numpy, f)
    if kind is BuiltinFunctionType and isinstance(f.__self__, (np.ndarray, np.generic)):
        return functools.partial(_array_method, f.__name__, f.__self__)
    if kind is MethodDescriptorType and f.__objclass__ is np.ndarray:
        return functools.partial(_array_method, f.__name__)
    if kind is functools.partial:
        return functools.partial(callee(f.func), *f.args, **f.keywords)
    if kind is Primitive:
        return functools.partial(_primitive, f) if follows(f.__module__) else _handing_on(f)
    if kind is _CACHED:
        return lambda *args, **kwargs: (callee(f.__wrapped__) if holds_tracer(args, kwargs) else f)(*args, **kwargs)
    if isinstance(f, type) and type(f).__call__ is type.__call__:
        written = any(type(getattr(f, name)) is FunctionType for name in ("__new__", "__init__"))
        return functools.partial(_construct, f) if written and follows(f.__module__) else f
    if kind is Transformed:
        return Transformed(f.run, adapted_function(f.__wrapped__), f.argnums, f.has_aux)
    return hooks.special(f, "__call__") or _unfollowed(f)


def _unfollowed(f: Any) -> Any:
    """Python's own containers and functions take a tracer as they take any object. Other packages may want arrays."""
    owner = getattr(f, "__self__", None)
    module = getattr(f, "__module__", None) or type(f if owner is None else owner).__module__
    package = str(module).partition(".")[0]
    inert = package == "chainrules" or package in sys.stdlib_module_names or isinstance(f, type)
    return f if inert or not callable(f) else functools.partial(call_compiled, f)


def with_code(f: FunctionType, code: CodeType, variables: dict[str, Any], closure: Any) -> FunctionType:
    copy = FunctionType(code, variables, f.__name__, f.__defaults__, closure)
    copy.__kwdefaults__ = f.__kwdefaults__
    return copy


def _function(f: FunctionType) -> Any:
    code, module = f.__code__, f.__globals__.get("__name__")
    if not follows(module) and not _forwards(f):
        if code is _CHECKPOINTED:
            return checkpoint(adapted_function(f.__wrapped__))  # type: ignore[attr-defined]
        return _handing_on(f) if str(module).startswith("chainrules.") and code is not _ADAPTED else f
    if id(code) not in _codes:
        if len(_codes) > _CODE_LIMIT:
            _codes.clear()
        done = any(x is hooks for x in code.co_consts)  # it was defined by adapted code
        _codes[id(code)] = code, code if done else rewritten(code, f.__globals__, hooks)
    new = _codes.get(id(code), (None, None))[1]
    if new is code:
        return f
    copy = rebound(f) if new is None else with_code(f, new, f.__globals__, f.__closure__)
    if not code.co_filename.startswith(_libraries()) or f.__name__ in MAKERS:
        return copy
    # A library's tables and caches stay plain: with nothing traced to work on, its own code runs.
    return lambda *args, **kwargs: (f if _is_plain_call(f, (*args, *kwargs.values())) else copy)(*args, **kwargs)


def _forwards(f: FunctionType) -> bool:
    """Whether this is one of the engine's small wrappers, which a repeated run must pass to reach the user's code."""
    local = "<locals>" in f.__qualname__ and not hasattr(f, "__wrapped__")
    return f is _with_writes or (local and f.__module__.startswith("chainrules.engine."))


def _is_plain_call(f: FunctionType, args: tuple[Any, ...]) -> bool:
    if any(isinstance(x, ROUTINES) for x in args) or holds_tracer(f):
        return False
    return all(
        isinstance(x, (np.dtype, np.generic)) or (type(x) is np.ndarray and not x.dtype.hasobject)
        for x in search(args, ATOMS)
    )


def _adapted_argument(x: Any) -> Any:
    return (
        adapted_function(x) if callable(x) and not isinstance(x, (type, Primitive, np.ufunc)) and not is_array(x) else x
    )


def _handing_on(f: Any) -> Any:
    """`f` is not adapted, but the functions that it is given to call are."""
    if getattr(f, "__module__", "").startswith("chainrules.core") or not isinstance(f, (FunctionType, Primitive)):
        return f
    return lambda *args, **kwargs: f(
        *[_adapted_argument(x) if isinstance(x, ROUTINES) else x for x in args],
        **{key: _adapted_argument(x) if isinstance(x, ROUTINES) else x for key, x in kwargs.items()},
    )


@functools.lru_cache(maxsize=1024)
def _ufunc(f: np.ufunc) -> Callable[..., Any]:
    load_scipy_rules(f)

    def call(*args: Any, **kwargs: Any) -> Any:
        usual = not kwargs and _WHOLE.issuperset(map(type, args))
        return f(*args) if usual else _numpy(f, *args, **kwargs)

    return call


def _numpy(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy looks for tracers neither in lists nor in every argument. A function with no rule may be plain Python."""
    if not holds_tracer(args, kwargs):
        return f(*map(_adapted_argument, args), **kwargs)
    ruled = any((rule_name(f), REVERSE) in layer.rules for layer in registry_in_force().layers)
    if not ruled and type(getattr(f, "__wrapped__", None)) is FunctionType:
        return callee(f.__wrapped__)(*args, **kwargs)
    if isinstance(f, np.ufunc) and len(args) > f.nin:
        args, kwargs = args[: f.nin], {**kwargs, "out": args[f.nin :]}
    if isinstance(f, np.ufunc) and not holds_tracer(args):
        return f(*args, **kwargs)
    return dispatch_numpy(f, tuple(map(_adapted_argument, args)), kwargs)


def _array_method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method of a plain array, which NumPy never dispatches."""
    if name in ("dot", "clip", "searchsorted") and type(x) is np.ndarray and holds_tracer(args, kwargs):
        return _numpy(getattr(np, name), x, *args, **kwargs)
    y = getattr(x, name)(*args, **kwargs)
    return MAKERS["copy"](current_trace(), y, "K") if name == "copy" and type(y) is np.ndarray else y


def _primitive(f: Primitive[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    ruled = has_rule(f.reflected, args[::-1], kwargs) if f.reflected else has_rule(f, args, kwargs)
    return (f if ruled or not holds_tracer(args, kwargs) else callee(f.body))(*args, **kwargs)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    new = cls.__new__
    instance = new(cls) if new is object.__new__ else callee(new)(cls, *args, **kwargs)
    if isinstance(instance, cls) and type(instance).__init__ is not object.__init__:
        callee(type(instance).__init__)(instance, *args, **kwargs)
    return instance


_ADAPTED, _CHECKPOINTED = adapted_function(len).__code__, checkpoint(len).__code__

# These call back into this module.
from . import hooks  # noqa: E402
from .rebinding import rebound  # noqa: E402
from .stand_ins import STAND_INS  # noqa: E402
