"""Ways to switch a derivative, or a rule, off."""

from __future__ import annotations

from typing import Any, TypeVar

from ..dispatch.lookup import OptOut
from ..dispatch.primitive import primitive
from ..dispatch.registration import register
from ..values.aliases import Array, Function
from ..values.arrays import TracerBase

T = TypeVar("T")


def opt_out(f: Function, /, *types: Any) -> None:
    """For these types, differentiate the body of `f`, not a less specific or lower rule."""
    register(OptOut("opt_out"), f, types)


@primitive
def ignore_derivatives(x: T) -> T:
    """`x` as a constant: a number, an array, or a struct of them, with nothing traced in it."""
    return x


def as_constant(x: Array) -> Array:
    """The array under all tracers, for a check. A batch stays one, as its numbers are not those of one example."""
    while isinstance(x, TracerBase) and x.numbers() is x.primal:
        x = x.primal
    return ignore_derivatives(x) if isinstance(x, TracerBase) else x
