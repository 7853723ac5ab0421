"""What only the interpreter can tell: who is asking a tracer, what code does, and what an object holds.

To `isinstance`, a tracer is of its value's class, so that code takes the branch of a plain run. The exception is the
code that must tell the two apart: ours, and that of packages which would reach for an ndarray's memory.

The other main case is `A @ x`, `A * x` and `A / x` for a plain SciPy sparse array `A` and a traced `x`.
Python asks `A` first, and SciPy's sparse operators ignore `__array_ufunc__` and `__array_priority__`. They return
NotImplemented, which gives the tracer its turn, only if both of these hold:

- `np.isscalar(x)` is false. But other code needs a traced number to be a `numbers.Real`, which makes it true.
- `np.asanyarray(x)` is an object array of no dimensions. But other code needs an array of the shape of `x`.

So a tracer must answer SciPy's operators differently from other callers, and only the call stack tells them apart. The
alternative is to monkeypatch SciPy's classes. If a release of SciPy stops matching these checks, it goes on to convert
the tracer to floats, which is an error and not a wrong number.
"""

from __future__ import annotations

import abc
import dis
import functools
import gc
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, TypeVar

import numpy as np

from ..core.errors import _OURS, TracerError, calling_frames, is_internal, user_line
from ..core.values.aliases import Value
from ..core.values.arrays import TracerBase, example_of
from ..core.values.variables import instructions_of
from .leaving import foreign
from .tracer import lost_derivative

R = TypeVar("R")
_ABC_CHECK = abc.ABCMeta.__instancecheck__.__code__
_OPERATORS = frozenset({"__matmul__", "__mul__", "__truediv__", "dot"})
_KNOWING = (
    *("chainrules.", "numpy._core.", "numpy.ma.", "numpy.matrixlib.", "scipy.sparse.", "pandas.", "xarray.", "dask."),
    *("torch.", "jax.", "autograd.", "pytensor.", "numba.", "tensorflow.", "mlx.", "casadi.", "abc.", "json."),
)
_SOLVERS = ("scipy.optimize.", *(f"scipy.integrate._{m}." for m in ("ivp", "bvp", "quad_vec", "tanhsinh", "cubature")))
_seen_knowing: set[object] = set()
"""Nearly every question comes from a module that has asked before, and must be quick."""
_ASKING = frozenset({"hasattr", "getattr", "AttributeError"})
_STORE = dis.opmap["STORE_SUBSCR"]


@functools.lru_cache(maxsize=1024)
def _knows_tracers(module: object) -> bool:
    return f"{module}.".startswith(_KNOWING)


@functools.lru_cache(maxsize=1024)
def _is_solver(module: object) -> bool:
    return f"{module}.".startswith(_SOLVERS) and module != "scipy.optimize._numdiff"


def _sparse_frames(frame: FrameType | None) -> list[FrameType]:
    """The unbroken run of calls in `scipy.sparse` that ends at `frame`. The last is the one that the user made."""
    frames = []
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("scipy.sparse._"):
        frames.append(frame)
        frame = frame.f_back
    return frames


def apparent_class(x: TracerBase) -> type:
    """`x.__class__`, which `isinstance` reads once the true class has not matched."""
    asker: Any = sys._getframe(1)
    module = asker.f_globals.get("__name__")
    if module in _seen_knowing:
        return type(x)
    if module == "functools":  # singledispatch asks for its caller
        module = asker.f_back.f_globals.get("__name__")
    if not _knows_tracers(module):
        return type(example_of(x))
    if module.startswith("pandas."):
        foreign.target.note_pandas(x)
        return type(x)
    if module != "abc" and module != "scipy.sparse._base":
        _seen_knowing.add(module)
        return type(x)
    value = example_of(x)
    if asker.f_code is _ABC_CHECK:
        asker = asker.f_back
        if isinstance(value, (np.generic, float, int, complex)):
            operators = _sparse_frames(asker.f_back) if asker.f_code.co_name == "isscalar" else ()
            return type(x if any(f.f_code.co_name in ("__mul__", "__truediv__") for f in operators) else value)
    if asker.f_code.co_name.startswith(("issparse", "isspmatrix")):
        asker = asker.f_back
    return type(x if _knows_tracers(asker.f_globals.get("__name__")) else value)


def require_no_solver(x: Any, other: Value) -> None:
    """Refuse a comparison by which one of SciPy's solvers decides its next step, or that it has converged.

    Its steps have a derivative, but not the solution's: golden sections ignore the size of values, and a good start
    takes no step at all.
    """
    if not _is_solver(sys._getframe(2).f_globals.get("__name__")) or not x.owner.differentiates:
        return
    if x.node is not None or getattr(other, "node", None) is not None:
        x.owner.refusal = lost_derivative(
            "differentiating the iterations of one of SciPy's own solvers",
            "Use a solver from chainrules.scipy, or give a function around this one a chainrules.implicit_rule.",
        )
        raise x.owner.refusal


def require_no_shuffle() -> None:
    """A row is being assigned a view that the last write changed. In a shuffle, that would repeat rows."""
    caller: Any = sys._getframe(2)
    while caller.f_code.co_name == "__setitem__" and isinstance(caller.f_locals.get("self"), TracerBase):
        caller = caller.f_back
    if caller.f_code.co_code[caller.f_lasti] != _STORE and caller.f_code.co_name != "__setitem__":
        raise TracerError(
            f"compiled code, such as rng.shuffle, swaps the rows of a traced array through views, at {user_line()}.\n"
            "Write x = x[rng.permutation(len(x))]."
        )


def instead_of_array(x: Value) -> Any:
    """What `x.__array__` must give to its caller, or None if it should convert `x` as usual."""
    if frames := _sparse_frames(sys._getframe(2)):
        name = frames[-1].f_code.co_name
        if name in _OPERATORS and any(value is x for value in frames[-1].f_locals.values()):
            # COO's own `dot` raises for an array of no dimensions. It discards any other, and goes on to `A @ x`.
            return np.empty(1 if name == "dot" and len(frames) == 1 else (), object)
        if x.held()[1] is not None:
            raise lost_derivative(
                f"SciPy's sparse {name.replace('__init__', 'constructor')}",
                "Use an operator in place of a method (`A * x`, `A @ x`), or a mirror from chainrules.scipy.sparse.",
            )
    if type(example_of(x)).__module__.startswith("scipy.sparse"):
        raise lost_derivative(
            "conversion of a sparse array", "Use the mirrors in chainrules.scipy.sparse.linalg, or call .toarray()."
        )
    return None


def is_numpy_converting() -> bool:
    """Whether `x.dtype` is being read by NumPy's own Python code, which may go on to call `dtype.type`."""
    caller = sys._getframe(2)
    return "type" in caller.f_code.co_names and caller.f_globals.get("__name__", "").startswith("numpy.")


def is_duck_typing() -> bool:
    """Whether an attribute is being read by code that may take another branch if there is none."""
    caller = sys._getframe(2)
    module = caller.f_globals.get("__name__")
    asks = not _ASKING.isdisjoint(caller.f_code.co_names) and "Tracer" not in caller.f_code.co_names
    return asks and not _knows_tracers(module) and not str(module).startswith("numpy.")


def is_dask_naming() -> bool:
    """Whether the caller runs because Dask is making up a name for a part of a graph."""
    return any(frame.f_globals.get("__name__") == "dask.tokenize" for frame in calling_frames())


def is_our_branch() -> bool:
    """Whether the `bool(x)` that is being answered is none that the user wrote: a rule's, or NumPy's for a write."""
    frames = itertools.dropwhile(lambda frame: frame.f_code.co_name != "__bool__", calling_frames())
    caller = next(frame for frame in frames if frame.f_code.co_name != "__bool__")
    return is_internal(caller) or caller.f_code.co_code[caller.f_lasti] == _STORE


Step = tuple[str, str]
"""An instruction's name, and its operator or the name that it uses."""


def steps_of(code: CodeType) -> list[Step]:
    return [(i.opname, i.argval if type(i.argval) is str else i.argrepr) for i in instructions_of(code)]


class UnwatchedError(Exception):
    """Stands for the errors that may have been caught where they can't be seen."""


Note = Callable[[BaseException], None]
_watchers: dict[Note, int | None] = {}
"""Each with its thread, if that one is traced."""
_HANDING_OVER = {"submit", "join", "put", "apply_async", "_map_async", "imap", "imap_unordered"}
_THREADING = {"concurrent.futures.thread", "threading", "queue", "multiprocessing.pool"}


def _on_raise(code: CodeType, offset: int, error: BaseException) -> None:
    if _watchers and not code.co_filename.startswith(_OURS):
        for note in list(_watchers):
            note(error)


@functools.cache
def _monitors() -> bool:
    """From Python 3.12, each error in each thread is reported, at no cost to code that raises none."""
    monitoring: Any = getattr(sys, "monitoring", None)
    for tool in (4, 3) if monitoring else ():  # the others are set aside for debuggers and their kin
        if monitoring.get_tool(tool) is None:
            monitoring.use_tool_id(tool, "chainrules")
            monitoring.register_callback(tool, monitoring.events.RAISE, _on_raise)
            monitoring.set_events(tool, monitoring.events.RAISE)
            return True
    return False


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    if frame.f_code.co_filename.startswith(_OURS):
        return None
    if frame.f_code.co_name in _HANDING_OVER and frame.f_globals.get("__name__") in _THREADING:
        for note, thread in list(_watchers.items()):
            if thread == threading.get_ident():
                note(UnwatchedError("in another thread"))
    frame.f_trace_lines = False
    return _on_event if getattr(frame.f_code, "co_exceptiontable", True) else None


def _on_event(frame: FrameType, event: str, argument: Any) -> Any:
    if event == "exception":
        _on_raise(frame.f_code, 0, argument[1].with_traceback(argument[2]))
    return _on_event


def _in_worker(frame: FrameType, event: str, argument: Any) -> Any:
    """A pool's thread may outlive the run that started it."""
    return _on_call(frame, event, argument) if _watchers else sys.settrace(None)


def _with_hook(start: Callable[[], object], run: Callable[[], R], stop: Callable[[], object]) -> R:
    """Ctrl-C may land in a `finally`, or before a context manager's exit. It can't cut short both of these."""
    try:
        try:
            start()
            return run()
        finally:
            stop()
    finally:
        stop()


def watching_errors(note: Note, run: Callable[[], R], here: bool, in_workers: bool) -> R:
    """`run()`, passing `note` each error that goes through code other than ours and NumPy's.

    Before Python 3.12, that is in this thread, if `here`, and in those that it starts, if `in_workers`.
    """
    here, in_workers = here and not _monitors(), in_workers and not _monitors()
    starts = here and sys.gettrace() is None

    def start() -> None:
        _watchers[note] = threading.get_ident() if here else None
        if starts:
            sys.settrace(_on_call)
        if in_workers and threading.gettrace() is None:
            threading.settrace(_in_worker)

    def watched() -> R:
        y = run()
        if here and sys.gettrace() not in (_on_call, _in_worker):
            note(UnwatchedError("under a debugger or a coverage tool"))
        return y

    def stop() -> None:
        _watchers.pop(note, None)
        if starts and sys.gettrace() is _on_call:
            sys.settrace(None)
        if not _watchers and threading.gettrace() is _in_worker:
            threading.settrace(None)

    return _with_hook(start, watched, stop)


def is_profiled() -> bool:
    return sys.getprofile() is not None


def watching_calls(note: Callable[[FrameType, str, Any], object], run: Callable[[], R]) -> R:
    """`run()`, with `note` as its profiler. There must be no other."""
    return _with_hook(lambda: sys.setprofile(note), run, lambda: sys.setprofile(None))


def tracers_inside(x: object) -> Iterator[Any]:
    """The tracers at any depth inside an object of any class. Modules, classes and globals are not searched."""
    pending, seen = [x], {}
    while pending:
        x = pending.pop()
        cls = type(x)
        if cls in (float, int, str) or id(x) in seen or issubclass(cls, (type, ModuleType)):
            continue
        seen[id(x)] = x
        if issubclass(cls, TracerBase):
            yield x
        elif isinstance(x, FunctionType):
            pending += x.__closure__ or ()
        elif isinstance(x, GeneratorType):
            pending += x.gi_frame.f_locals.values() if x.gi_frame else ()
        elif isinstance(x, np.ndarray) and x.dtype.hasobject:
            pending += x.ravel().tolist()
        elif cls is not FrameType and not (isinstance(x, dict) and "__builtins__" in x):
            pending += gc.get_referents(x)
