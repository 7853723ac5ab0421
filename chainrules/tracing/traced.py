"""The values that the built-in engine passes through a function."""

from __future__ import annotations

import functools
import numbers
import operator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..core.dispatch.primitive import Primitive
from ..core.errors import NoRuleError
from ..core.values.aliases import Arguments, Function, Keywords, Value
from ..core.values.arrays import cast, deferred_kind, example_of, numbers_of
from ..core.values.spelling import BINARY, COMPARISONS, UNARY, is_dispatched
from .callers import apparent_class, instead_of_array, is_dask_naming, is_duck_typing, require_no_solver
from .leaving import foreign
from .tracer import Tracer, lost_derivative

if TYPE_CHECKING:
    from .trace import Trace

_SPECIAL_CASES = (ZeroDivisionError, FloatingPointError, RuntimeWarning)
"""A function that catches one of these has tested for a special case, as `if x == 0` does."""


class Traced(Tracer):
    """`primal` under one differentiation.

    `node` is what its trace, `owner`, knows of its derivative: a place on the tape, or a tangent. It is None for an
    array that is constant so far, such as `np.zeros_like(x)`, traced only so that it can be written to.
    """

    __slots__ = ("node", "owner", "primal")
    __class__ = property(apparent_class, vars(object)["__class__"].__set__)  # type: ignore[assignment]
    view_of: Any = None
    """Only an array can be a view."""

    def __init__(self, trace: Trace, value: Value, node: Any) -> None:
        self.owner = trace
        self.primal = value
        self.node = node

    @property
    def level(self) -> int:  # type: ignore[override]
        return self.owner.level

    @property
    def value(self) -> Value:  # type: ignore[override]
        """`getattr(x, "value", x)` is how code unwraps quantities and parameters, and must not unwrap a tracer."""
        if is_duck_typing():
            raise AttributeError("value")
        return self.primal

    def held(self) -> tuple[Any, Any]:
        """The value and node, in a form that no later write changes."""
        return self.primal, self.node

    def process(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        if self.view_of is not None and self.owner is not self.view_of.root.owner:
            self.held()  # a write has handed its root to another trace
        trace = self.owner
        result = trace.call(f, args, kwargs) if type(f) is Primitive else NotImplemented
        try:
            return trace.apply(f, args, kwargs) if result is NotImplemented else result
        except NoRuleError:
            if (result := foreign.target.call_without_labels(trace, f, args, kwargs)) is NotImplemented:
                raise
            return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value, **kwargs: Value) -> Any:
        try:
            if method == "__call__" and not kwargs:
                count = len(inputs)
                if count == 1:
                    result = self.owner.unary(ufunc, self)
                else:
                    result = self.owner.binary(ufunc, *inputs) if count == 2 else NotImplemented
                if result is not NotImplemented:
                    return result
            return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)
        except _SPECIAL_CASES:
            self.owner.note_zero(self)
            raise

    def __array_function__(self, f: Function, types: Any, args: Arguments, kwargs: Keywords) -> Any:
        result = self.owner.call(f, args, kwargs)
        if result is NotImplemented and not is_dispatched(f):  # np.zeros(n, like=x) and its kin
            result = foreign.target.make_like(self.owner, f, args, kwargs)
        return super().__array_function__(f, types, args, kwargs) if result is NotImplemented else result

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if kind := deferred_kind(self):
            fix = "Call NumPy's function, not that of the array's package, or use chainrules.blockwise."
            raise kind.refusal("a conversion to a NumPy array", "it would pull the whole array into memory.", fix)
        stand_in = instead_of_array(self)
        return foreign.target.unpack(self, dtype, copy) if stand_in is None else stand_in

    def __dask_tokenize__(self) -> NoReturn:
        """Dask names each value that it puts into a graph."""
        fix = "Call NumPy's function (np.dot, not Dask's method .dot), and chainrules.blockwise for map_blocks."
        self.owner.refusal = lost_derivative("a function or method of Dask's own", fix)
        raise self.owner.refusal

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        if is_dask_naming():  # it names a closure by pickling it, and carries on if that fails
            self.__dask_tokenize__()
        super().__reduce_ex__(protocol)

    def __bool__(self) -> bool:
        truth = bool(self.primal)
        if not truth:
            self.owner.note_zero(self)
        return truth

    def __float__(self) -> float:
        value, node = self.held()
        if node is None:
            self.owner.release_constant()
            return float(value)
        foreign.target.note_refusal(self.owner)
        return super().__float__()

    def item(self, *index: Any) -> Any:
        entry = super().item(*index)
        return python_number(entry) if self.owner.differentiates else entry

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.shape else python_number(self[()])

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return foreign.target.namespace_of(self.owner, api_version)

    device = "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        require_cpu(device)
        return self

    def read_memory(self, name: str) -> Any:
        """An attribute of the plain value that no rule stands behind. Most reach its bytes, as compiled code does.

        Code may catch an AttributeError, and nobody would know. So it is raised only where the plain value raises it.
        """
        value = example_of(self)
        member = None if name == "_numba_type_" else getattr(value[...] if type(value) is np.ndarray else value, name)
        if name in ("flags", "setflags", "__dlpack_device__"):  # of a view, so that the caller's array keeps its flags
            return member
        if name == "base" and not isinstance(value, np.generic):
            return None if self.root is self else self.root  # type: ignore[attr-defined]
        if name == "is_integer":
            return lambda: bool(self % 1 == 0)  # type: ignore[operator]

        def refuse(*args: Value, **kwargs: Value) -> NoReturn:
            use = "handing it to another package's compiled code" if name.startswith("_") else f"using .{name}"
            raise lost_derivative(use, "Mark a function around it with @chainrules.primitive, and give that a rule.")

        return refuse if callable(member) else refuse()


def python_number(x: Value) -> Any:
    """`x.item()`, still traced. Unlike NumPy's scalars, Python's raise on `1 / x` at 0, and compare to a `bool`."""
    if not isinstance(x, Traced):
        return x.item() if isinstance(x, (np.generic, np.ndarray)) and not x.ndim else x
    kind = type(example_of(x))
    if kind is float or kind is complex:
        return x
    if not x.owner.differentiates:  # `compile` records the conversion, and a batch keeps NumPy's numbers
        return x.item()
    if issubclass(kind, np.ndarray):
        return x.item()
    if kind is not np.float64 and kind is not np.complex128:
        x = cast(x, complex if x.dtype.kind == "c" else float)
    return x.owner.converted(x, python_number(x.primal))


def _ufunc_method(ufunc: np.ufunc, x: Traced) -> Any:
    """NumPy applies a ufunc to an object array by calling the method of that name on each entry."""
    if x.shape:
        raise AttributeError(f"a traced {type(example_of(x)).__name__} has no attribute {ufunc.__name__!r}.")
    return functools.partial(ufunc, x)


_PUBLIC = {name for cls in (np.ndarray, np.float64) for name in dir(cls) if not name.startswith("_")}
for _name in (*_PUBLIC.difference(dir(Traced)), "__dlpack_device__", "_numba_type_"):
    setattr(Traced, _name, property(operator.methodcaller("read_memory", _name)))
for _name, _member in vars(np).items():
    if isinstance(_member, np.ufunc) and not hasattr(Traced, _name):
        setattr(Traced, _name, property(functools.partial(_ufunc_method, _member)))


def _add_shortcuts(stem: str, python: Function) -> None:
    """Operators ask the trace for its fast path first, and take the general way when it has none."""
    general: Function = getattr(Tracer, f"__{stem}__")
    reflected: Function = getattr(Tracer, f"__r{stem}__", general)

    def unary(self: Traced) -> Value:
        result = self.owner.unary(python, self)
        return general(self) if result is NotImplemented else result

    def left(self: Traced, other: Value) -> Any:
        try:
            result = self.owner.binary(python, self, other)
            return general(self, other) if result is NotImplemented else result
        except _SPECIAL_CASES:
            self.owner.note_zero(self)
            raise

    def right(self: Traced, other: Value) -> Any:
        try:
            result = self.owner.binary(python, other, self)
            return reflected(self, other) if result is NotImplemented else result
        except _SPECIAL_CASES:
            self.owner.note_zero(self)
            raise

    def compare(self: Traced, other: Value) -> Value:
        require_no_solver(self, other)
        if self.owner.unpacked and isinstance(self, numbers.Real) and isinstance(other, numbers.Real):
            self.owner.unpacked.tied |= stem not in ("eq", "ne") and bool(np.any(numbers_of(self == other)))
        result = self.owner.compare(python, self, other)
        return general(self, other) if result is NotImplemented else result

    setattr(Traced, f"__{stem}__", unary if stem in UNARY else left if stem in BINARY else compare)
    if stem in BINARY:
        setattr(Traced, f"__r{stem}__", right)


for _stem, (_python, _) in {**BINARY, **UNARY, **COMPARISONS}.items():
    _add_shortcuts(_stem, _python)


def require_cpu(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f"traced NumPy arrays live on the device 'cpu', not {device!r}.")
