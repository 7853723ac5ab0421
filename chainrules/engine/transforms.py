"""`grad` and its kin."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from ..core.dispatch.pickling import name_what_is_wrapped
from ..core.errors import DifferentiationError, name_of, user_line
from ..core.tangent import zeros_for
from ..core.values.aliases import AnyTangent, Function, Value
from ..core.values.arrays import deferred_kind, dtype_of, is_array, shape_of
from ..core.values.structs import register_struct
from ..tracing.boundary import differentiable, ordinary
from ..tracing.leaving import with_labelled_constants
from ..tracing.reporting import with_short_traceback
from ..tracing.running import running_traces
from .passes import Tape, push

P = ParamSpec("P")
_ONE = np.float64(1)
Argnums = int | Sequence[int]


class Transformed:
    """A function made from `f`. It keeps `f`'s signature, binds as a method, and pickles if `f` does."""

    def __init__(self, run: Function, f: Function, argnums: Argnums, has_aux: bool) -> None:
        if not callable(f):
            raise TypeError(f"{run.__name__.lstrip('_')} takes a function, not a {type(f).__name__}.")
        positions = (argnums,) if not isinstance(argnums, Sequence) else tuple(argnums)
        if not all(hasattr(i, "__index__") for i in positions):
            raise TypeError(f"argnums must be an integer or a sequence of integers, not {argnums!r}.")
        self.run, self.__wrapped__, self.argnums, self.has_aux = run, f, argnums, bool(has_aux)
        self.positions, self.several = tuple(map(int, positions)), isinstance(argnums, Sequence)
        self.__name__ = self.__qualname__ = f"{run.__name__.lstrip('_')}({name_of(f)})"

    @with_short_traceback
    def __call__(self, /, *args: Value, **kwargs: Value) -> Any:
        count = len(args)
        if count == 1 and self.positions == (0,) and not kwargs and not self.has_aux:
            return self.run(self, self.__wrapped__, [differentiable(args[0], "argument 0")])
        positions = [i % count for i in self.positions if -count <= i < count]
        if len(set(positions)) != len(self.positions):
            raise TypeError(
                f"argnums={self.argnums!r} must name different positional arguments, and {self.__name__} was called "
                f"with {count} of them, at {user_line()}."
            )

        others = [None if i in positions else x for i, x in enumerate(args)]  # so that `of_chosen` can't reach its own

        depth = len(running_traces()) if self.has_aux else 0

        def of_chosen(*xs: Value) -> Any:
            given = others.copy()
            for i, x in zip(positions, xs):
                given[i] = x
            result = self.__wrapped__(*given, **kwargs)
            if not self.has_aux:
                return result
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise TypeError(f"with has_aux=True, {name_of(self.__wrapped__)} must return a pair (value, aux).")
            return result[0], with_labelled_constants(result[1], depth)

        return self.run(self, of_chosen, [differentiable(args[i], f"argument {i}") for i in positions])

    def pick(self, derivatives: Sequence[Any]) -> Any:
        return tuple(derivatives) if self.several else derivatives[0]

    def __get__(self, instance: Any, owner: type | None = None) -> Function:
        return self if instance is None else functools.partial(self, instance)

    def __getstate__(self) -> dict[str, Value]:
        name_what_is_wrapped(self)
        return vars(self)

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"


register_struct(Transformed, ["__wrapped__"])  # rules must see what the function captures


def _value_and_grad(how: Transformed, f: Function, xs: list[Value]) -> Any:
    tape = Tape(f, xs, once=True)
    y, aux = tape.y if how.has_aux else (tape.y, None)
    if type(y) is not np.float64 and (not is_array(y) or shape_of(y) or dtype_of(y).kind not in "fiub"):
        got = f"a {dtype_of(y)} value of shape {shape_of(y)}" if is_array(y) else f"a {type(y).__name__}"
        raise DifferentiationError(
            f"a gradient needs a real scalar, and {name_of(how.__wrapped__)} returned {got}, at {user_line()}.\n"
            "Reduce it (np.sum, np.real), use has_aux=True for further results, or use jacobian or vjp."
        )
    one = _ONE if type(y) is np.float64 else dtype_of(y).type(1) if deferred_kind(y) else zeros_for(y) + 1
    seeds = [(leaf.node, one) for leaf in tape.outputs if leaf.path == (0,) * how.has_aux]
    return (y, aux) if how.has_aux else y, how.pick(tape.gradients(seeds))


def _grad(how: Transformed, f: Function, xs: list[Value]) -> Any:
    value, gradient = _value_and_grad(how, f, xs)
    return (gradient, value[1]) if how.has_aux else gradient


def value_and_grad(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, tuple[Any, Any]]:
    """Like `grad`, but the function returns `(value, gradient)`; with `has_aux`, `((value, aux), gradient)`."""
    return Transformed(_value_and_grad, f, argnums, has_aux)


def grad(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the gradient of `f`, which returns a real scalar.

    Args:
        f: plain NumPy code. Its arguments may be numbers, arrays, or structs of them.
        argnums: the position of the argument to differentiate by. A sequence gives a tuple of gradients.
        has_aux: `f` returns `(value, aux)`, and the result is `(gradient, aux)`.

    Examples:
        >>> float(grad(lambda x: x**3)(2.0))
        12.0
    """
    return Transformed(_grad, f, argnums, has_aux)


def _arguments(xs: Sequence[Value]) -> list[Any]:
    return [differentiable(x, f"argument {i}") for i, x in enumerate(xs)]


@with_short_traceback
def _pull_back(tape: Tape, dy: AnyTangent) -> tuple[Any, ...]:
    return tape.gradients(tape.seeds(dy))


@with_short_traceback
def vjp(f: Function, /, *xs: Value) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`(y, pullback)` for `y = f(*xs)`. `pullback(dy)` is a tuple with the cotangent of each argument."""
    tape = Tape(f, _arguments(xs))
    return tape.y, lambda dy: _pull_back(tape, dy)


@with_short_traceback
def jvp(f: Function, xs: Sequence[Value], dxs: Sequence[AnyTangent]) -> tuple[Any, Any]:
    """`(y, dy)`: `f(*xs)`, and its derivative along the tangents `dxs`."""
    if not isinstance(xs, (tuple, list)) or not isinstance(dxs, (tuple, list)) or len(xs) != len(dxs):
        raise TypeError(
            f"jvp takes a tuple of arguments and a tuple of as many tangents: jvp(f, (x,), (dx,)), at {user_line()}."
        )
    y, parts = push(f, _arguments(xs), dxs)
    return y, ordinary(y, parts)


def hvp(f: Function, x: Value, v: Any) -> Any:
    """The Hessian of `f` at `x`, times `v`. It costs a few gradients, and never forms the Hessian."""
    return jvp(grad(f), (x,), (v,))[1]
