"""A function that was written for another engine, as a primitive whose rule is that engine's derivative.

It is flattened to a function of a list of arrays. Its pullback and its pushforward are again such functions, so one
primitive, `_run`, serves every order.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from ...core.authoring.calling import frule, rrule
from ...core.authoring.composite import composite_rule
from ...core.dispatch.config import HasReverseMode
from ...core.dispatch.interception import traced_in
from ...core.dispatch.primitive import Primitive, primitive
from ...core.dispatch.registry import GLOBAL, in_force
from ...core.errors import DifferentiationError, name_of, user_line
from ...core.tangent import part_at, tangent_from_parts
from ...core.values.aliases import AnyTangent, Arguments, Array, Function, NDArray, Pullback, Value
from ...core.values.arrays import is_array, is_inexact
from ...core.zeros import NO_TANGENT, ZERO
from ...tracing.templates import extract, insert
from .call import needed
from .operations import Arrays, Flat, Indices


class Lender(Protocol):
    """What `borrow` needs of an engine. Cotangents are in our convention. It must pickle."""

    def owns(self, x: Value) -> bool: ...

    def at_home(self, x: Array, others: Arrays) -> Array:
        """A NumPy array or a number, for a call among `others` of the engine's own."""

    def evaluate(self, f: Flat, xs: Arrays, wanted: Indices) -> tuple[list[NDArray], Flat]:
        """`f` for NumPy's arrays, and a pullback from its floating results to the `wanted` inputs, also for those."""

    def pull(self, f: Flat, xs: Arrays, dys: Arrays) -> list[Array]:
        """For an `f` from floats to floats, and the engine's own arrays: the cotangents of `xs`."""

    def push(self, f: Flat, xs: Arrays, dxs: Arrays) -> list[Array]:
        """Likewise the tangents of the results."""


class _Flat:
    """A function from the engine's arrays to a list of them. It is no struct, so nothing traces what it holds."""

    def __init__(self, lender: Lender, f: Function, template: Value) -> None:
        self.lender, self.f, self.template = lender, f, template

    def __call__(self, xs: Arrays) -> list[Array]:
        args, kwargs = insert(self.template, xs)
        ys: list[Array] = []
        self.result, _ = extract(self.f(*args, **kwargs), self.lender.owns, ys)
        return ys


class _Derivative(_Flat):
    """Takes the `arity` inputs of `base`, then tangents of the `moving` ones, or cotangents of its `floats`."""

    def __init__(self, base: _Flat, arity: int, moving: Indices, floats: Indices, reverse: bool) -> None:
        self.lender, self.f, self.base = base.lender, base.f, base
        self.arity, self.moving, self.floats, self.reverse = arity, moving, floats, reverse

    def __call__(self, xs: Arrays) -> list[Array]:
        def of_moving(moving: Arrays) -> list[Array]:
            changed = dict(zip(self.moving, moving))
            ys = self.base([changed.get(i, x) for i, x in enumerate(xs[: self.arity])])
            return [ys[k] for k in self.floats]

        derive = self.lender.pull if self.reverse else self.lender.push
        return derive(of_moving, [xs[i] for i in self.moving], xs[self.arity :])


def _floats(xs: Arrays) -> Indices:
    return tuple(i for i, x in enumerate(xs) if is_inexact(x))


def _evaluate(flat: _Flat, xs: Arrays, wanted: Indices) -> tuple[list[Array], Flat]:
    ys, pullback = flat.lender.evaluate(flat, xs, wanted)
    bits = [[np.finfo(np.result_type(side[i])).bits for i in _floats(side)] for side in (xs, ys)]
    if all(bits) and min(bits[0]) == 64 > min(bits[1]):
        raise DifferentiationError(
            f"{name_of(flat.f)} was given float64 and returned float{min(bits[1])}, at {user_line()}.\n"
            "Make it compute in float64 (for a module of PyTorch, call .double()), or give it float32."
        )
    return [y if y.ndim else y[()] for y in ys], pullback


@primitive
def _run(flat: _Flat, *xs: Array) -> list[Array]:
    return _evaluate(flat, xs, ())[0]


def _like(t: AnyTangent, x: Array) -> Array:
    """A tangent as the engine needs it: dense, and of its value's dtype."""
    if (t := needed(t)) is None:
        return np.zeros(np.shape(x), np.result_type(getattr(x, "dtype", float)))
    return t


def _run_rrule(config: Any, f: Function, flat: _Flat, *xs: Array) -> tuple[list[Array], Pullback]:
    wanted = tuple(i for i in _floats(xs) if config.wants(xs[i]))
    ys, recorded = (f(flat, *xs), None) if traced_in(xs) else _evaluate(flat, xs, wanted)
    floats = _floats(ys)

    def borrowed_pullback(dy: AnyTangent) -> tuple[AnyTangent, ...]:
        dys = [_like(part_at(dy, (k,)), ys[k]) for k in floats]
        if recorded is None or traced_in(dys):
            dxs = f(_Derivative(flat, len(xs), wanted, floats, True), *xs, *dys) if wanted else []
        else:
            dxs = recorded(dys)
        found = dict(zip(wanted, dxs))
        return NO_TANGENT, NO_TANGENT, *(found.get(i, ZERO) for i in range(len(xs)))

    return ys, borrowed_pullback


def _run_frule(tangents: Arguments, f: Function, flat: _Flat, *xs: Array) -> tuple[list[Array], AnyTangent]:
    ys = f(flat, *xs)
    moving = {i: dx for i in _floats(xs) if (dx := needed(tangents[i + 2])) is not None}
    floats = _floats(ys)
    dys = (
        f(_Derivative(flat, len(xs), tuple(moving), floats, False), *xs, *moving.values()) if moving and floats else ()
    )
    return ys, tangent_from_parts(ys, {(k,): dy for k, dy in zip(floats, dys)})


with in_force(GLOBAL):  # this module may first be imported inside a scope
    rrule.register(_run, config=HasReverseMode)(_run_rrule)
    frule.register(_run)(_run_frule)


class _Borrowed:
    """The body of a borrowed function. It takes the values of any engine."""

    def __init__(self, lender: Lender, f: Function) -> None:
        self.lender, self.function = lender, f
        self.__name__ = self.__qualname__ = name_of(f)
        self.__doc__ = getattr(f, "__doc__", None)

    def __call__(self, /, *args: Value, **kwargs: Value) -> Value:
        xs: list[Array] = []
        positional, _ = extract(args, _is_input, xs)
        keywords, _ = extract(kwargs, lambda x: _is_input(x) and type(x) not in (float, complex), xs)
        flat = _Flat(self.lender, self.function, (positional, keywords))
        traced = traced_in(xs)
        if traced and all(map(self.lender.owns, traced)):
            args, kwargs = insert(
                flat.template, [x if self.lender.owns(x) else self.lender.at_home(x, traced) for x in xs]
            )
            return self.function(*args, **kwargs)
        ys = _run(flat, *xs)
        return insert(flat.result, ys)


def _is_input(x: Value) -> bool:
    """Python's integers stay as they are: they may be axes or lengths."""
    return (is_array(x) and type(x) not in (int, bool)) or bool(traced_in((x,)))


def borrow(lender: Lender, f: Function) -> Primitive[..., Any]:
    """`f`, which was written for the engine of `lender`, as a primitive for every engine."""
    if not callable(f):
        raise TypeError(f"only a function can be borrowed from an engine, not a {type(f).__name__}.")
    body = _Borrowed(lender, f)
    borrowed = Primitive(body, native=True)
    composite_rule(borrowed)(body)
    return borrowed
