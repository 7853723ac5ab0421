"""`ArrayStruct`: the base class of structs that stand for an array, such as a diagonal or low-rank matrix."""

from __future__ import annotations

import functools
import math
import operator
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from ..core.dispatch.interception import dispatch_numpy
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registration import constraint_of, named_classes
from ..core.dispatch.registry import Layer, Registry, drop_stale_choices, forget_choices
from ..core.dispatch.rule import REVERSE, Match, Rule
from ..core.errors import RuleError, name_of, user_line
from ..core.tangent import Tangent
from ..core.thunks import Thunk
from ..core.values.aliases import AnyTangent, Arguments, Function, Keywords, Value
from ..core.values.arrays import ArrayStructBase, as_array, example_of
from ..core.values.parameters import by_position, parameters_of, read_parameters
from ..core.values.spelling import METHODS, OPERATORS, PROPERTIES, is_dispatched, numpy_name, special_method
from ..core.zeros import Symbolic

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

_WRITERS = frozenset({np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal})
_ATTRIBUTES = {np.shape: "shape", np.ndim: "ndim"}
_implementations = Registry(Layer())


class _Derived:
    """A property that gives way to an instance's own attribute, so that a field may be called `shape` or `size`."""

    def __init__(self, compute: Function) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self.compute(instance)


class ArrayStruct(ArrayStructBase):
    """A dataclass, or other struct, that derives from this takes part in NumPy's functions and operators.

    Each such call, however it is spelt, is a primitive: under differentiation it goes to the rule that is registered
    for the NumPy function and these types. With no rule, or after `opt_out`, its body is differentiated. The body is
    the function given to `implements`; failing that, NumPy's own function on `to_dense()`.

    Examples:
        >>> import dataclasses
        >>> @dataclasses.dataclass
        ... class Diagonal(ArrayStruct):
        ...     d: np.ndarray
        ...     def to_dense(self):
        ...         return np.diag(self.d)
        >>> @Diagonal.implements(np.trace)
        ... def _(D):
        ...     return np.sum(D.d)
        >>> float(np.trace(Diagonal(np.ones(3)))), float(np.max(Diagonal(np.ones(3))))
        (3.0, 1.0)
    """

    __slots__ = ()

    if TYPE_CHECKING:  # the end of this module adds ndarray's operators, methods and properties

        def __getattr__(self, name: str) -> Any: ...
        def __neg__(self) -> Any: ...
        def __add__(self, other: Value) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __matmul__ = __rmatmul__ = __pow__ = __add__

    def to_dense(self) -> Any:
        """The array that this stands for, made by traceable NumPy calls. Leave it out to forbid dense fallbacks."""
        raise TypeError(f"{type(self).__name__} defines no to_dense(), so it can't be made an array, at {user_line()}.")

    @classmethod
    def implements(cls, f: Function, /, *types: Any) -> Callable[[Implementation], Implementation]:
        """Decorate the body of the NumPy function or operator `f`, for these leading types; by default, this class.

        The most specific types win. A call with an argument that the body has no parameter for, or for which it returns
        `NotImplemented`, is made on `to_dense()` instead.
        """
        function, constraints = numpy_name(f), tuple(map(constraint_of, types or (cls,)))
        if not is_dispatched(function):
            raise RuleError(
                f"NumPy doesn't hand calls of {name_of(f)} to a class, so {cls.__name__} can't implement it."
            )
        if not any(issubclass(one, ArrayStruct) for one in named_classes(constraints)):
            raise RuleError(f"the types given to implements are those of all leading arguments: add {cls.__name__}.")

        def decorate(body: Implementation) -> Implementation:
            _implementations.layers[0].add(_Implementation(function, constraints, body))
            forget_choices()
            return body

        return decorate

    @_Derived
    def shape(self) -> tuple[int, ...]:
        """A property. Override it, so that asking doesn't build the dense array."""
        return np.shape(self.to_dense())

    ndim = _Derived(lambda self: len(self.shape))
    size = _Derived(lambda self: math.prod(self.shape))

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(self.shape[0]))

    def __getitem__(self, index: Any) -> Any:
        return _operation(operator.getitem)(self, index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError(f"a {type(self).__name__} can't be made an array without a copy.")
        return np.array(self.to_dense(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value, **kwargs: Value) -> Any:
        if method == "at" and isinstance(inputs[0], ArrayStruct):
            _refuse_write(ufunc.at, inputs[0])
        return _route(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, f: Function, types: Any, args: Arguments, kwargs: Keywords) -> Any:
        args, kwargs = by_position(f, args, kwargs)
        if f in _ATTRIBUTES:
            return getattr(self, _ATTRIBUTES[f])
        if f in _WRITERS and isinstance(args[0], ArrayStruct):
            _refuse_write(f, args[0])
        return _route(numpy_name(f), args, kwargs)


def _refuse_write(f: Function, x: Value) -> NoReturn:
    raise TypeError(f"{name_of(f)} can't write into a {type(x).__name__}, at {user_line()}.\nMake a new one instead.")


def _route(f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """Run a NumPy call on an ArrayStruct as a primitive."""
    if any(isinstance(x, (Symbolic, Thunk, Tangent)) for x in args):
        return NotImplemented
    names = parameters_of(f).positional[: len(args)]
    out = args[names.index("out")] if "out" in names else kwargs.get("out")
    if out is None:
        return _operation(f)(*args, **kwargs)
    for target in out if isinstance(out, tuple) else (out,):
        if isinstance(target, ArrayStruct):
            _refuse_write(f, target)
    return dispatch_numpy(f, args, kwargs, lambda f, args, kwargs: _dense(_operation(f)(*args, **kwargs), f))


def _dense(x: Value, f: Function) -> AnyTangent:
    """`x`, or each item of the sequence `x`, as a dense array if it is an ArrayStruct."""
    if isinstance(x, (list, tuple, deque)):
        return (tuple if isinstance(x, tuple) else list)(_dense(part, f) for part in x)
    if not isinstance(x, ArrayStruct):
        return x
    if type(x).to_dense is ArrayStruct.to_dense:
        name = type(x).__name__
        raise TypeError(
            f"{name} doesn't implement this call of {name_of(f)}, at {user_line()}.\n"
            f"Add it with @{name}.implements({name_of(f)}, ...), or define {name}.to_dense() as the fallback."
        )
    return x.to_dense()


class _Implementation(Rule):
    """A function given to `implements`. It is a Rule so that it is chosen, and gets its arguments, in the same way."""

    def __init__(self, function: Function, types: Any, body: Function) -> None:
        super().__init__(getattr(body, "__name__", "implements"))
        self.function, self.types = function, types
        self.implementation, self.parameters = body, read_parameters(body)


def implementations() -> list[Rule]:
    return _implementations.rules(REVERSE)


class _Unhandled(Exception):
    """An implementation has no parameter for one of a call's arguments."""


def _match(f: Function, args: Arguments, kwargs: Keywords) -> Any:
    """The Match of the implementation for this call, or False."""
    drop_stale_choices()
    types = tuple(type(example_of(x)) for x in args)
    key = (f, *types, *kwargs)
    match = _implementations.cache.get(key)
    if match is None:
        found = next(_implementations.candidates(f, REVERSE, types), None)
        match = _implementations.remember(
            key, found is not None and Match(found, parameters_of(f), len(args), [*kwargs])
        )
    return match


class _Body:
    """Calls the implementation of `f`, or else `f` itself on dense arrays."""

    def __init__(self, f: Function) -> None:
        functools.update_wrapper(self, f, updated=())
        self.f = f

    def __call__(self, /, *args: Value, **kwargs: Value) -> Any:
        f, y = self.f, self._implemented(args, kwargs)
        if y is not NotImplemented:
            return y
        return f(*_dense(args, f), **{name: _dense(x, f) for name, x in kwargs.items()})

    def _implemented(self, args: Arguments, kwargs: Keywords) -> Any:
        match = _match(self.f, args, kwargs)
        if not match:
            return NotImplemented
        args = tuple(as_array(x) if match.rule.takes_array(i) else x for i, x in enumerate(args))
        try:
            args, kwargs = match.layout.arrange(args, kwargs, _Unhandled)
        except _Unhandled:
            return NotImplemented
        return match.rule.implementation(*args, **kwargs)


class _Operation(Primitive[..., Any]):
    """A NumPy function as a primitive. It shares the function's rules, apart from the shipped ones, for ndarrays."""

    def __init__(self, f: Function) -> None:
        super().__init__(_Body(f))
        self.function = f
        self.__module__, _, self.__qualname__ = name_of(f).rpartition(".")

    def __reduce__(self) -> Any:
        return _operation, (self.function,)


@functools.cache
def _operation(f: Function) -> _Operation:
    return _Operation(f)


def _method(f: Function, swapped: bool, is_operator: bool) -> Function:
    def method(self: Any, /, *args: Value, **kwargs: Value) -> Any:
        if is_operator and args and getattr(args[0], "__array_ufunc__", True) is None:  # NumPy's way to ask for a turn
            return NotImplemented
        return f(*args, self) if swapped else f(self, *args, **kwargs)

    return method


# == and != stay the struct's own, as a dataclass defines them.
for _name in (*(f"__{side}{stem}__" for stem in OPERATORS.keys() - {"eq", "ne"} for side in ("", "r")), *METHODS):
    if (_special := special_method(_name)) and _name not in vars(ArrayStruct):
        setattr(ArrayStruct, _name, _method(_special[1], _special[2], _name.startswith("__")))
for _name, _function in PROPERTIES.items():
    setattr(ArrayStruct, _name, _Derived(_function))
