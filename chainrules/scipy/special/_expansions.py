"""Derivatives in shape parameters, which have no closed form: those of a series, continued fraction or quadrature.

An expansion is plain NumPy code, `expansion(depth, *vectors)`. Forward mode differentiates it exactly, and the depth is
doubled until that derivative has settled.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import NoRuleError, jvp, not_implemented, scalar_rule
from .._mirrors import Array, Function, opaque

FIRST_DEPTH, LAST_DEPTH = 16, 2**14
_SETTLED = 1e-9  # Convergence is geometric, so after a doubling the error is far below the change.
_AGREES = 1e-8
_BLOCK = 2**16  # terms of an expansion, over all its entries, that are held at once

Regions = Sequence[tuple[Array, Function | None]]


def _differentiated(f: Function, position: int) -> Function:
    def derivative(*args: Array) -> Array:
        x = args[position]
        return jvp(lambda x: f(*args[:position], x, *args[position + 1 :]), (x,), (np.ones(x.shape),))[1]

    return derivative


def _derivative(expansion: Function, depth: int, orders: tuple[int, ...], args: Sequence[Array]) -> Array:
    f: Function = functools.partial(expansion, depth)
    for position, order in enumerate(orders):
        for _ in range(order):
            f = _differentiated(f, position)
    block = _BLOCK // depth
    return np.concatenate([f(*(x[i : i + block] for x in args)) for i in range(0, len(args[0]), block)])


def _refusal(name: str, args: Sequence[Array], reason: str) -> NoRuleError:
    point = ", ".join(f"{x[0]:.6g}" for x in args)
    return NoRuleError(
        f"the derivative of scipy.special.{name} in a parameter is not implemented at ({point}): {reason}.\n"
        "Keep that parameter constant, with chainrules.ignore_derivatives."
    )


def _limit(f: Function, expansion: Function, orders: tuple[int, ...], args: list[Array], verify: bool) -> Array:
    """The derivative of the expansion at infinite depth. Entries drop out of the work as they settle."""
    result, pending = np.empty(args[0].shape), np.arange(args[0].size)
    depth = FIRST_DEPTH
    previous = _derivative(expansion, depth, orders, args)
    while pending.size:
        if depth >= LAST_DEPTH:
            raise _refusal(f.__name__, args, f"its expansion needs more than {LAST_DEPTH} terms")
        depth *= 2
        current, value = _derivative(expansion, depth, orders, args), _derivative(expansion, depth, (), args)
        # The second term lets a derivative that is zero but for rounding settle.
        done = ~(np.abs(current - previous) > _SETTLED * np.abs(current) + 1e-15 * np.abs(value))
        if verify:
            exact = f(*args)
            wrong = done & ~(np.abs(value - exact) <= _AGREES * (np.abs(exact) + np.abs(current)))
            if wrong.any():
                raise _refusal(f.__name__, [x[wrong] for x in args], "its expansion overflows or cancels there")
        result[pending[done]] = current[done]
        pending, previous, args = pending[~done], current[~done], [x[~done] for x in args]
    return result


def expansion_derivative(
    f: Function, count: int, regions: Function, verify: bool = False, density: Function | None = None
) -> Any:
    """A primitive `g(*args, orders=...)`: `f` differentiated `orders[i]` times in the i-th of its `count` arguments.

    `regions(*args)` gives pairs (mask, expansion), and each entry uses the first pair whose mask is true there. An
    expansion may differ from `f` by a constant; None means that `f` is constant in the region. With `verify`, the
    expansion's value must equal that of `f`, which catches cancellation. `density` is the partial of `f` in its
    last argument, for the edges of a support, where `f` is constant in the others alone.
    """

    def derivative(*args: Array, orders: tuple[int, ...]) -> Array:
        dtype = np.result_type(*args, 1.0)
        if dtype.kind == "c":
            raise _refusal(f.__name__, [np.ravel(x) for x in args], "it needs real arguments")
        arrays = np.broadcast_arrays(*(np.asarray(x, float) for x in args))
        result = np.full(arrays[0].shape, np.nan)
        with np.errstate(all="ignore"):
            left = ~np.isnan(f(*arrays))
            for mask, expansion in regions(*arrays):
                chosen, left = left & mask, left & ~mask
                if chosen.any():
                    parts = [x[chosen] for x in arrays]
                    if expansion:
                        result[chosen] = _limit(f, expansion, orders, parts, verify)
                    elif density and orders[-1]:
                        rest = (*orders[:-1], orders[-1] - 1)
                        result[chosen] = _derivative(lambda depth, *x: density(*x), 1, rest, parts)
                    else:
                        result[chosen] = 0
        if left.any():
            raise _refusal(f.__name__, [x[left] for x in arrays], "no expansion converges there")
        return result.astype(dtype)[()]

    def partial(position: int) -> Function:
        return lambda y, *args, orders: g(*args, orders=tuple(n + (i == position) for i, n in enumerate(orders)))

    derivative.__name__ = derivative.__qualname__ = f"{f.__name__}_derivative"
    derivative.__module__ = regions.__module__
    g = opaque(derivative)
    scalar_rule(g, *map(partial, range(count)))
    return g


def no_formula(what: str) -> Function:
    """The partial for an argument in which there is a derivative, but no practical formula for it."""
    return lambda *values: not_implemented(f"the derivative of {what} has no practical formula.")
