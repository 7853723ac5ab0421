"""A user's function as a family of functions of one real vector, which holds all the traced values that it captures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import DifferentiationError, Tracer, ignore_derivatives, jvp, map_leaves
from .._mirrors import Array, Function
from .._solvers import plainly
from .._tracers import tracer_depth
from ..sparse._pattern import assemble, is_sparse, stored


class _Slot:
    """Stands where a traced value was, and reads its like from the vector. `owner` tells nested families apart."""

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
    """A struct, so that the engine keeps the constants in `template` as they were at the time of the call."""

    template: Any
    owner: object

    def at(self, theta: Array) -> Function:
        def filled(path: Any, leaf: Any) -> Any:
            return leaf.read(theta) if type(leaf) is _Slot and leaf.owner is self.owner else leaf

        return map_leaves(filled, self.template)


def lift(f: Function) -> tuple[Family, Array]:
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


def watch(family: Any, theta: Array, *point: Any) -> Function:
    """A check that the family is still what it is now. A pullback calls it later, when a global may have changed."""

    def sample(family: Any, theta: Array, *point: Any) -> Array:
        with np.errstate(all="ignore"):
            return family.at(theta)(*point)

    def require_same(now: Array, before: Array) -> None:
        if not np.allclose(now, before, rtol=1e-12, atol=0, equal_nan=True):
            raise DifferentiationError(
                "a solver's function gives other values in the backward pass than it gave the solver: a global or an "
                "attribute has changed since, or it draws random numbers.\nPass what varies through `args`."
            )

    before = plainly(sample, family, theta, *point)
    return lambda: plainly(require_same, plainly(sample, family, theta, *point), before)


def displacement(t: Any) -> Any:
    """Zero, with the derivatives of `t`."""
    return t - ignore_derivatives(t)


def advance(rate: Function, t: Any, y: Array, dt: Any) -> Array:
    """The solution of y' = rate(t, y) a vanishing time `dt` later, by as many Taylor terms as are differentiated."""

    def along(g: Function) -> Function:
        return lambda t, y: jvp(g, (t, y), (1.0, rate(t, y)))[1]

    total, term, weight = y, rate, 1.0
    for order in range(1, tracer_depth(dt) + 1):
        weight, slope = weight * dt / order, term(t, y)
        if not np.all(np.isfinite(slope)):
            raise DifferentiationError(
                f"no derivative in the limit of an integration at {t}, where the function is not finite or not smooth."
                "\nChange the variable so that this limit is constant."
            )
        total, term = total + weight * slope, along(term)
    return total
