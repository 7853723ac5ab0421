"""`flatten`: a struct as one real vector, for optimisers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.vectors import as_vector
from .boundary import differentiable


def flatten(x: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`(vector, unflatten)`: the floats of `x` in one float64 vector, and the function that rebuilds `x` from such.

    A complex array takes its real parts, then its imaginary parts. A gradient flattens in its argument's order.
    Both functions can be differentiated.

    >>> vector, unflatten = flatten({"w": np.ones(2), "name": "net"})
    >>> unflatten(3 * vector)
    {'w': array([3., 3.]), 'name': 'net'}
    """
    return as_vector(differentiable(x, "the argument of flatten"))
