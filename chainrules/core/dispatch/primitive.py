"""`@primitive`: functions and methods whose calls an engine can intercept."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from numpy import ndarray

from .. import hooks
from ..errors import TracerError, name_of, user_line
from ..values.aliases import Arguments, Function, Keywords, Value
from ..values.arrays import TracerBase
from ..values.caching import cached_by_class, holding_classes
from ..values.parameters import parameters_of
from ..values.spelling import PrimitiveBase, special_method
from ..values.trees import search
from .interception import ATOMS, hand_over, hides_tracer, traced_in
from .lookup import has_any_rule, has_rule
from .registry import forget_choices

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
_sweeps = itertools.cycle([False] * 7 + [True])
holding_classes.extend((functools.partial(forget_choices, changed=False), parameters_of.cache_clear))


class Primitive(PrimitiveBase, Generic[P, R]):
    """What `@primitive` returns. On plain values it calls `body`; otherwise the engine that traces them decides."""

    __name__: str
    __qualname__: str

    def __init__(self, body: Callable[P, R], native: bool = False, out: Any = None, batched: bool = False) -> None:
        if not callable(body):
            raise TypeError(f"@primitive marks a function, not a {type(body).__name__}.")
        self.__name__ = self.__qualname__ = type(body).__name__
        functools.update_wrapper(self, body, updated=())
        self.body, self.native, self.out, self.batched = body, native, out, batched
        self.owner: type | None = None
        self.method_name = ""
        self.function = self
        """The name under which its rules are kept: `np.matmul` for a `__matmul__`."""
        self.reflected: Primitive[..., Any] | None = None
        """For a `__rmatmul__`: the same operation, with its operands in the order that rules see."""
        if next(_sweeps):  # the caches hold earlier primitives, and so all that those capture
            forget_choices(changed=False)
            parameters_of.cache_clear()

    def __set_name__(self, owner: type, name: str) -> None:
        if self.owner is not None:  # as in `__rmul__ = __mul__`
            return
        self.owner, self.method_name = owner, name
        if special := special_method(name):
            _, function, swapped = special
            if swapped:
                self.reflected = Primitive(_Swapped(self), self.native, self.out, self.batched)
                self.reflected.__name__, self.reflected.__qualname__ = self.__name__, self.__qualname__
                self.reflected.function = function
            self.function = function

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Primitive[P, R]: ...
    @overload
    def __get__(
        self: Primitive[Concatenate[Any, Q], R], instance: Any, owner: type | None = None
    ) -> Callable[Q, R]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        inputs: Any = (*args, *kwargs.values()) if kwargs else args
        for x in inputs:  # most calls are on plain numbers and arrays, and must cost next to nothing
            if (type(x) is not ndarray or x.dtype.hasobject) and type(x) not in ATOMS:
                if len(inputs) == 1 and isinstance(x, TracerBase):
                    return x.process(self, args, kwargs)  # type: ignore[attr-defined, no-any-return]
                if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
                    return hooks.in_torch_compile(self, args, kwargs)  # type: ignore[return-value]
                if found := traced_in(inputs):
                    if self.reflected is not None:
                        return hand_over(found, self.reflected, args[::-1], kwargs)
                    return hand_over(found, self, args, kwargs)
                self._refuse_unbridged(inputs)
                break
        y: Any = self.body(*args, **kwargs)
        cls = type(y)
        if cls in ATOMS or (cls is ndarray and not y.dtype.hasobject):
            return y
        if traced_in((y,)) or hides_tracer(y):
            self._refuse_if_ruled(args, kwargs)
        return y

    def _refuse_if_ruled(self, args: Arguments, kwargs: Keywords) -> None:
        """Plain arguments gave a traced result, so the body was differentiated. That must not bypass a rule."""
        if has_rule(self.reflected or self, args[::-1] if self.reflected else args, kwargs):
            raise hidden_tracer_error(self)

    def _refuse_unbridged(self, inputs: Arguments) -> None:
        """An engine that we don't know would differentiate the body, in place of the rule."""
        for x in search(inputs, ATOMS):
            if _is_tensor_class(type(x)) and type(x) is not self.owner and _is_tracked(x) and has_any_rule(self):
                raise TracerError(
                    f"{name_of(self)} has a rule, and was given a {type(x).__module__}.{type(x).__name__}, "
                    f"at {user_line()}. That engine has no bridge, and would ignore the rule.\n"
                    "Write a bridge with chainrules.bridge."
                )

    @property
    def _numba_type_(self) -> object:
        """Numba calls a marked kernel as it would the kernel."""
        return self.body._numba_type_  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: Any) -> Primitive[P, R]:
        return self

    def __repr__(self) -> str:
        return f"<primitive {name_of(self)}>"


@cached_by_class
def _is_tensor_class(cls: type) -> bool:
    marks = ("backward", "requires_grad", "stop_gradient", "attach_grad", "derivatives")
    return hasattr(cls, "__mul__") and any(hasattr(cls, name) for name in marks)


def _is_tracked(x: object) -> bool:
    flags = {"requires_grad": False, "constant": True, "stop_gradient": True}
    return not any(getattr(x, name, None) is off for name, off in flags.items())


class _Swapped:
    def __init__(self, method: Primitive[..., Any]) -> None:
        self.method = method

    def __call__(self, left: Value, right: Value) -> Any:
        return self.method.body(right, left)


def hidden_tracer_error(f: Function) -> TracerError:
    return TracerError(
        f"a traced value reached {name_of(f)} where its rule can't see it, at {user_line()}: it is hidden in a global, "
        "in the function's own closure, or in an object that is not a struct.\n"
        "Pass it as an argument, or name the object's fields with chainrules.register_struct."
    )


@overload
def primitive(f: Callable[P, R], /, *, native: bool = ..., out: Any = ..., batched: bool = ...) -> Primitive[P, R]: ...
@overload
def primitive(
    *, native: bool = ..., out: Any = ..., batched: bool = ...
) -> Callable[[Callable[P, R]], Primitive[P, R]]: ...
def primitive(f: Any = None, /, *, native: bool = False, out: Any = None, batched: bool = False) -> Any:
    """Mark a function or method, so that engines use its rule. With no matching rule, its body is differentiated.

    Args:
        f: the function.
        native: let the body and rule see another engine's own arrays, not NumPy copies of them.
        out: declares the result's shapes and dtypes, for engines that need them before the body runs.
        batched: declares that the body and the rule accept extra leading axes, so that `vmap` calls them once.
    """
    if f is None:
        return functools.partial(Primitive, native=native, out=out, batched=batched)
    return Primitive(f, native, out, batched)
