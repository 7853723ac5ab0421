"""`adapt`: running code that leaves NumPy's protocols, with traceable stand-ins for what it calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def adapt(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, made traceable where it leaves NumPy's protocols.

    While it is being differentiated, `f` and the Python code that it calls get traceable stand-ins for `np.zeros`,
    `np.asarray` and their kin, `math`, `float`, `isinstance` and SciPy's functions. No module is changed. At other
    times it is just `f`.

    >>> import math, chainrules
    >>> float(chainrules.grad(adapt(lambda x: math.exp(float(x))))(0.0))
    1.0
    """
    if not callable(f):
        raise TypeError(f"adapt takes a function, not a {type(f).__name__}.")
    from .calls import adapted_function  # not before it is needed, to keep `import chainrules` quick

    return adapted_function(f)
