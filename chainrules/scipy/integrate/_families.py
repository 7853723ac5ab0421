"""A user's function as a family of functions, with one real vector of parameters.

An integrand or a right-hand side may capture any number of traced values. `parametrise` gathers them into a vector
`theta`, so that the rules of `quad` and `solve_ivp` have one argument to differentiate. A *family* is any object whose
`at(theta)` gives the function for those parameters.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import DifferentiationError, Tracer, ignore_derivatives, jvp, map_leaves
from .._mirrors import Array, Function
from .._tracers import tracer_depth
from ..sparse._pattern import assemble, is_sparse, stored


class _Slot:
    """The placeholder for a traced value, which knows its part of `theta`. `owner` tells nested families apart."""

    def __init__(self, owner: object, start: int, like: Any, pattern: Any) -> None:
        self.owner, self.start, self.pattern = owner, start, pattern
        self.shape, self.size, self.dtype = like.shape, like.size, like.dtype

    def _part(self, theta: Array, start: int) -> Array:
        part = theta[start : start + self.size] if self.shape else theta[start]
        return part.reshape(self.shape) if len(self.shape) > 1 else part

    def read(self, theta: Array) -> Any:
        x = self._part(theta, self.start)
        if self.dtype.kind == "c":
            x = x + 1j * self._part(theta, self.start + self.size)
        x = x if x.dtype == self.dtype else x.astype(self.dtype)
        return assemble(x, self.pattern) if self.pattern else x


@dataclass(eq=False)
class Family:
    """The function with slots for its traced values. It is a struct, so the engine guards its constants too."""

    template: Any
    owner: object

    def at(self, theta: Array) -> Any:
        def filled(path: Any, leaf: Any) -> Any:
            return leaf.read(theta) if type(leaf) is _Slot and leaf.owner is self.owner else leaf

        return map_leaves(filled, self.template)


def parametrise(f: object) -> tuple[Family, Array]:
    """A family and the vector `theta` such that `family.at(theta)` is `f`."""
    owner, pieces, size = object(), [np.zeros(0)], 0
    slots: dict[int, _Slot] = {}

    def emptied(path: Any, leaf: Any) -> Any:
        nonlocal size
        if isinstance(leaf, Tracer) and id(leaf) not in slots:
            values, pattern = stored(leaf) if is_sparse(leaf) else (leaf, None)
            slots[id(leaf)] = _Slot(owner, size, values, pattern)
            pieces.append(as_real(np.ravel(values)))
            size += pieces[-1].size
        return slots.get(id(leaf), leaf)

    return Family(map_leaves(emptied, f), owner), np.concatenate(pieces)


def as_real(z: Array) -> Array:
    """Along the last axis: the real parts of complex entries, then their imaginary parts."""
    return np.concatenate([z.real, z.imag], axis=-1) if z.dtype.kind == "c" else z


def as_complex(x: Array) -> Array:
    half = x.shape[-1] // 2
    return x[..., :half] + 1j * x[..., half:]


def advance(rate: Function, t: Any, y: Array, dt: Any) -> Array:
    """The solution of y' = rate(t, y) a vanishing time `dt` later, by as many Taylor terms as are differentiated."""

    def along(g: Function) -> Function:
        return lambda t, y: jvp(g, (t, y), (1.0, rate(t, y)))[1]

    total, term, weight = y, rate, 1.0
    for order in range(1, tracer_depth(dt) + 1):
        weight, slope = weight * dt / order, term(t, y)
        if not np.all(np.isfinite(slope)):
            raise DifferentiationError(
                f"no derivative in the limit of an integration at {ignore_derivatives(t)}, where the function is not "
                "finite or not smooth.\nChange the variable so that this limit is constant."
            )
        total, term = total + weight * slope, along(term)
    return total


def retreat(rate: Function, t: Any, y: Array, dt: Any) -> Array:
    """The state at `t` from which `advance` arrives at `y`. Each correction gains an order."""
    start = y
    for _ in range(tracer_depth(dt)):
        start = start + (y - advance(rate, t, start, dt))
    return start
