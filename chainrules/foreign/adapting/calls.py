"""What adapted code calls in place of each thing that the original calls."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ...core.dispatch.interception import ATOMS, dispatch_numpy, traced_in
from ...core.dispatch.lookup import has_rule, rule_name
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import registry_in_force
from ...core.dispatch.rule import REVERSE
from ...core.errors import LeftNumPyError, _libraries, is_internal
from ...core.values.aliases import Function, Value
from ...core.values.arrays import TracerBase, example_of
from ...core.values.spelling import is_dispatched
from ...core.values.trees import map_leaves, search
from ...engine.checkpointing import Checkpointed, _with_writes
from ...engine.transforms import Transformed
from ...engine.wrappers import Wrapper
from ...tracing.running import running_traces
from ...tracing.trace import Trace
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from ...tracing.traced_scalar import TracedScalar
from ..creation import MAKERS, holds_tracer, is_constant_array
from ..mirrors import load_scipy_rules, mirror_of
from . import draws, hooks, jitted, rebinding, stand_ins
from .context import CACHED, ROUTINES, adapting_for, current_trace, with_code
from .rewriting import is_rewritten, rewritten
from .unfollowed import call_mirror, follows, is_mirror, is_pandas_test, unfollowed

P = ParamSpec("P")
R = TypeVar("R")

_TRACERS_AND_NUMBERS = frozenset({float, int, np.float64, TracedScalar, TracedArray})
_MAKERS_BY_ID = {id(getattr(np, name)): make for name, make in MAKERS.items()}


def adapt(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, made traceable where it leaves NumPy's protocols.

    While it is being differentiated, `f` and the Python code that it calls get traceable stand-ins for `np.zeros`,
    `np.asarray` and their kin, `math`, `float`, type tests, random draws and SciPy's functions. A Numba function is
    followed to its source. No module is changed. At other times it is just `f`.

    Examples:
        >>> import math, chainrules
        >>> float(chainrules.grad(adapt(lambda x: math.exp(float(x))))(0.0))
        1.0
    """
    if not callable(f):
        raise TypeError(f"adapt takes a function, not a {type(f).__name__}.")
    return Adapted(f)


class Adapted(Wrapper):
    def __call__(self, /, *args: Value, **kwargs: Value) -> Value:
        f = self.__wrapped__
        given = _differentiating(x.owner for x in traced_in((f, args, kwargs)) if isinstance(x, Traced))
        traces = given or _differentiating(running_traces())
        if not traces:
            return f(*args, **kwargs)
        outer = current_trace()
        try:
            adapting_for.set(max(traces, key=lambda trace: trace.level))
            y = adapted_callee(f)(*args, **kwargs)
        except (LeftNumPyError, ValueError) as error:
            _say_why_adapt_did_not_help(error)
            raise
        finally:
            adapting_for.set(outer)
        # A call on plain values may come from a rule or from compiled code, which want plain arrays back.
        return y if given else map_leaves(lambda path, x: x.held()[0] if is_constant_array(x) else x, y)


def _differentiating(traces: Iterable[Trace]) -> list[Trace]:
    return [trace for trace in traces if (trace.differentiates or trace.batches) and trace.live]


def _say_why_adapt_did_not_help(error: Exception) -> None:
    """The errors of plain code suggest `adapt`, which needs a word more where it is already in use."""
    ours = error if isinstance(error, LeftNumPyError) else error.__cause__  # NumPy wraps that of `plain[i] = x`
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if not is_internal(frame)]
    if not isinstance(ours, LeftNumPyError) or not frames or "chainrules.adapt" not in str(ours):
        return
    code, name = frames[-1].f_code, frames[-1].f_code.co_name
    new = rewritten(code, frames[-1].f_globals, hooks)
    if new is code:
        why = "it has no stand-in for this call, or other code can see the plain array that is written to"
    elif new is None:
        why = f"it has no matching Python source for {name}. If that is your code, put it in a file"
    else:
        why = f"it didn't follow the call of {name}. Decorate that function with @chainrules.adapt"
    if "already in use" not in str(ours) and "can't follow" not in str(ours):
        ours.args = (f"{ours}\nHere adapt is already in use, but {why}.",)


def adapted_callee(f: Any) -> Any:
    """What adapted code calls in place of `f`."""
    if id(f) in _MAKERS_BY_ID:
        return functools.partial(_MAKERS_BY_ID[id(f)], current_trace())
    if id(f) in stand_ins.BY_ID:
        return stand_ins.BY_ID[id(f)]
    kind = type(f)
    if is_pandas_test(f):
        return lambda x, *args, **kwargs: f(example_of(x), *args, **kwargs)
    if kind is np.ufunc:
        return _ufunc(f)
    if kind is MethodType and isinstance(f.__self__, TracerBase):
        return f
    if (mirror := f if is_mirror(f) else mirror_of(f)) is not None:
        adapted = _with_adapted_callbacks(mirror)
        return functools.partial(call_mirror, adapted) if is_mirror(mirror) else adapted
    if kind in (MethodType, BuiltinFunctionType) and draws.is_draw(f):
        return functools.partial(draws.reparameterised, f)
    if kind is FunctionType:
        return _function(f)
    if kind is MethodType:
        inner = adapted_callee(f.__func__)
        return f if inner is f.__func__ else MethodType(inner, f.__self__)
    if is_dispatched(f):
        return functools.partial(_numpy, f)
    if kind is BuiltinFunctionType and isinstance(f.__self__, (np.ndarray, np.generic)):
        return functools.partial(_array_method, f.__name__, f.__self__)
    if kind is MethodDescriptorType and f.__objclass__ is np.ndarray:
        return functools.partial(_array_method, f.__name__)
    if kind is functools.partial:
        return functools.partial(adapted_callee(f.func), *f.args, **f.keywords)
    if kind is Primitive:
        return functools.partial(_primitive, f) if follows(f.__module__) else _with_adapted_callbacks(f)
    if kind is CACHED:
        return lambda *args, **kwargs: (adapted_callee(f.__wrapped__) if holds_tracer(args, kwargs) else f)(
            *args, **kwargs
        )
    if isinstance(f, type) and type(f).__call__ is type.__call__:
        in_python = any(type(getattr(f, name)) is FunctionType for name in ("__new__", "__init__"))
        return functools.partial(_construct, f) if in_python and follows(f.__module__) else f
    if kind is Adapted:
        return adapted_callee(f.__wrapped__)
    if kind is Checkpointed:
        return Checkpointed(Adapted(f.__wrapped__))
    if kind is Transformed:
        return Transformed(f.run, Adapted(f.__wrapped__), f.argnums, f.has_aux)
    if jitted.is_jitted(f):
        return functools.partial(jitted.followed, f)
    return hooks.special(f, "__call__") or unfollowed(f)


def _function(f: FunctionType) -> Any:
    code, module = f.__code__, f.__globals__.get("__name__")
    if not follows(module) and not _is_engine_wrapper(f):
        return _with_adapted_callbacks(f) if str(module).startswith("chainrules.") else f
    new = rewritten(code, f.__globals__, hooks)
    if new is code:  # adapted code defined it
        return f
    copy = rebinding.rebound(f) if new is None else with_code(f, new, f.__globals__, f.__closure__)
    if not code.co_filename.startswith(_libraries()) or f.__name__ in MAKERS:
        return copy
    # A library's tables and caches stay plain: with nothing traced to work on, its own code runs.
    return lambda *args, **kwargs: (f if _is_plain_call(f, (*args, *kwargs.values())) else copy)(*args, **kwargs)


def _is_engine_wrapper(f: FunctionType) -> bool:
    """Whether this is a wrapper that the engine puts around the user's function before it adapts the whole."""
    local = "<locals>" in f.__qualname__ and not hasattr(f, "__wrapped__")
    return f is _with_writes or (local and f.__module__.startswith(("chainrules.engine.", "chainrules.foreign.")))


def _is_plain_call(f: FunctionType, args: tuple[Any, ...]) -> bool:
    if any(isinstance(x, ROUTINES) for x in args) or holds_tracer(f):
        return False
    return all(
        isinstance(x, (np.dtype, np.generic)) or (type(x) is np.ndarray and not x.dtype.hasobject)
        for x in search(args, ATOMS)
    )


def _adapted_callback(x: Value) -> Any:
    """`x` adapted, if it is there to be called. Rules need primitives and ufuncs as they are; an np.poly1d is data."""
    is_callback = callable(x) and not isinstance(x, (type, Primitive, np.ufunc)) and not hasattr(type(x), "__len__")
    return Adapted(x) if is_callback else x


def _with_adapted_callbacks(f: Any) -> Any:
    """`f`, one of our own functions, is not adapted, but the functions that it is given to call are."""
    if getattr(f, "__module__", "").startswith(("chainrules.core", "chainrules.blackbox")) or not isinstance(
        f, (FunctionType, Primitive)
    ):
        return f

    def given(x: Value) -> Value:
        return _adapted_callback(x) if isinstance(x, ROUTINES) or jitted.is_jitted(x) else x

    return lambda *args, **kwargs: f(*map(given, args), **{key: given(x) for key, x in kwargs.items()})


@functools.lru_cache(maxsize=1024)
def _ufunc(f: np.ufunc) -> Function:
    load_scipy_rules(f)

    def call(*args: Value, **kwargs: Value) -> Value:
        usual = not kwargs and _TRACERS_AND_NUMBERS.issuperset(map(type, args))
        return f(*args) if usual else _numpy(f, *args, **kwargs)

    return call


def _numpy(f: Any, /, *args: Value, **kwargs: Value) -> Any:
    """Call a NumPy function, also with tracers where NumPy doesn't look for them, as in lists.

    If it has no rule and is written in Python, its code is adapted.
    """
    if not holds_tracer(args, kwargs):
        return f(*map(_adapted_callback, args), **kwargs)
    ruled = any((rule_name(f), REVERSE) in layer.rules for layer in registry_in_force().layers)
    if not ruled and type(getattr(f, "__wrapped__", None)) is FunctionType:
        return adapted_callee(f.__wrapped__)(*args, **kwargs)
    if isinstance(f, np.ufunc) and len(args) > f.nin:
        args, kwargs = args[: f.nin], {**kwargs, "out": args[f.nin :]}
    if isinstance(f, np.ufunc) and not holds_tracer(args):
        return f(*args, **kwargs)
    return dispatch_numpy(f, tuple(map(_adapted_callback, args)), kwargs)


def _array_method(name: str, x: Value, /, *args: Value, **kwargs: Value) -> Any:
    """A method of a plain array, which NumPy never dispatches."""
    if name in ("dot", "clip", "searchsorted") and type(x) is np.ndarray and holds_tracer(args, kwargs):
        return _numpy(getattr(np, name), x, *args, **kwargs)
    y = getattr(x, name)(*args, **kwargs)
    return MAKERS["copy"](current_trace(), y, "K") if name == "copy" and type(y) is np.ndarray else y


def _primitive(f: Primitive[..., Any], /, *args: Value, **kwargs: Value) -> Any:
    ruled = has_rule(f.reflected, args[::-1], kwargs) if f.reflected else has_rule(f, args, kwargs)
    if not ruled and holds_tracer(args, kwargs):
        return adapted_callee(f.body)(*args, **kwargs)
    if not (ruled and type(f.body) is FunctionType and is_rewritten(f.body.__code__, hooks)):
        return f(*args, **kwargs)
    token = adapting_for.set(None)  # adapted code defined the body, which the rule runs on plain values
    try:
        return f(*args, **kwargs)
    finally:
        adapting_for.reset(token)


def _construct(cls: Any, /, *args: Value, **kwargs: Value) -> Any:
    new = cls.__new__
    instance = new(cls) if new is object.__new__ else adapted_callee(new)(cls, *args, **kwargs)
    if isinstance(instance, cls) and type(instance).__init__ is not object.__init__:
        adapted_callee(type(instance).__init__)(instance, *args, **kwargs)
    return instance
