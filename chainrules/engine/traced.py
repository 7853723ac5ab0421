"""The values that the built-in engine passes through a function."""

from __future__ import annotations

import functools
import numbers
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..core.arrays import plain
from ..core.compute_guard import NotLazyError
from ..core.lazy import is_dask_naming, is_lazy
from ..core.parameters import Arguments, Keywords, parameters_of
from ..core.primitive import Primitive
from ..core.spelling import BINARY, COMPARISONS, UNARY, Function, is_dispatched
from ..core.tracer import Tracer, lost_derivative
from .sparse_operands import instead_of_array

if TYPE_CHECKING:
    from .trace import Trace


class Traced(Tracer):
    """`value` under one differentiation.

    `link` is what its trace, `owner`, knows of its derivative: a place on the tape, or a tangent. It is None for an
    array that is constant so far, such as `np.zeros_like(x)`, traced only so that it can be written to.
    """

    __slots__ = ("link", "owner", "value")

    def __init__(self, trace: Trace, value: Any, link: Any) -> None:
        self.owner = trace
        self.value = value
        self.link = link

    @property
    def level(self) -> int:  # type: ignore[override]
        return self.owner.level

    def held(self) -> tuple[Any, Any]:
        """The value and link, in a form that no later write changes."""
        return self.value, self.link

    def process(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        trace, result = self.owner, NotImplemented
        short = type(f) is Primitive and not kwargs and len(args) == len(parameters_of(f).positional) < 3
        if short and (args[0] is self or args[-1] is self):
            result = trace.binary(f, *args) if len(args) == 2 else trace.unary(f, self)
        elif type(f) is Primitive:
            result = trace.call(f, args, kwargs)
        return trace.apply(f, args, kwargs) if result is NotImplemented else result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            count = len(inputs)
            if count == 1:
                result = self.owner.unary(ufunc, self)
            else:
                result = self.owner.binary(ufunc, *inputs) if count == 2 else NotImplemented
            if result is not NotImplemented:
                return result
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __array_function__(self, f: Function, types: Any, args: Arguments, kwargs: Keywords) -> Any:
        result = self.owner.call(f, args, kwargs)
        if result is NotImplemented and not is_dispatched(f):  # np.zeros(n, like=x) and its kin
            from .creation import MAKERS  # it builds on these classes

            if f is getattr(np, f.__name__, None) and f.__name__ in MAKERS:
                return MAKERS[f.__name__](self.owner, *args, **kwargs)
        return super().__array_function__(f, types, args, kwargs) if result is NotImplemented else result

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if is_lazy(self):
            fix = "Call NumPy's function, not dask.array's; use chainrules.blockwise for code that needs NumPy arrays."
            raise NotLazyError("a conversion to a NumPy array", "it would pull the whole array into memory.", fix)
        from .object_arrays import unpack  # it builds on these classes

        stand_in = instead_of_array(self, sys._getframe(1))
        return unpack(self, dtype, copy) if stand_in is None else stand_in

    def __dask_tokenize__(self) -> NoReturn:
        """Dask names each value that it puts into a graph."""
        fix = "Call NumPy's function (np.dot, not Dask's method .dot), and chainrules.blockwise for map_blocks."
        self.owner.refusal = lost_derivative("a function or method of Dask's own", fix)
        raise self.owner.refusal

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        if is_dask_naming():  # it names a closure by pickling it, and carries on if that fails
            self.__dask_tokenize__()
        super().__reduce_ex__(protocol)

    def __float__(self) -> float:
        value, link = self.held()
        if link is None:
            return float(value)
        from .object_arrays import note_refusal

        note_refusal(self.owner)
        return super().__float__()

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        from .namespace import namespace_of

        return namespace_of(self.owner, api_version)

    device = "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        from .namespace import require_cpu

        require_cpu(device)
        return self

    def read_memory(self, name: str) -> Any:
        """One of the attributes through which compiled code reaches an array's bytes."""
        raise lost_derivative(f"reading .{name}", "Mark the function with @chainrules.primitive and give it a rule.")


def _ufunc_method(ufunc: np.ufunc, x: Traced) -> Any:
    """NumPy applies a ufunc to an object array by calling the method of that name on each entry."""
    if x.shape:
        raise AttributeError(f"a traced {type(plain(x)).__name__} has no attribute {ufunc.__name__!r}.")
    return functools.partial(ufunc, x)


for _name in ("strides", "data", "ctypes", "tobytes", "tofile"):
    setattr(Traced, _name, property(operator.methodcaller("read_memory", _name)))
for _name, _member in vars(np).items():
    if isinstance(_member, np.ufunc) and not hasattr(Traced, _name):
        setattr(Traced, _name, property(functools.partial(_ufunc_method, _member)))


def _add_shortcuts(stem: str, python: Function) -> None:
    """Operators ask the trace for its short way first, and take the general way when it has none."""
    general: Callable[..., Any] = getattr(Tracer, f"__{stem}__")
    reflected: Callable[..., Any] = getattr(Tracer, f"__r{stem}__", general)

    def unary(self: Traced) -> Any:
        result = self.owner.unary(python, self)
        return general(self) if result is NotImplemented else result

    def left(self: Traced, other: Any) -> Any:
        result = self.owner.binary(python, self, other)
        return general(self, other) if result is NotImplemented else result

    def right(self: Traced, other: Any) -> Any:
        result = self.owner.binary(python, other, self)
        return reflected(self, other) if result is NotImplemented else result

    def compare(self: Traced, other: Any) -> Any:
        if self.owner.unpacked and isinstance(self, numbers.Real) and isinstance(other, numbers.Real):
            self.owner.unpacked.tied |= stem not in ("eq", "ne") and bool(plain(self) == plain(other))
        result = self.owner.compare(python, self, other)
        return general(self, other) if result is NotImplemented else result

    setattr(Traced, f"__{stem}__", unary if stem in UNARY else left if stem in BINARY else compare)
    if stem in BINARY:
        setattr(Traced, f"__r{stem}__", right)


for _stem, (_python, _) in {**BINARY, **UNARY, **COMPARISONS}.items():
    _add_shortcuts(_stem, _python)
