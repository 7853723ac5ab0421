"""`adapt`: running code that leaves NumPy's protocols, with traceable stand-ins for what it calls.

`rewriting` compiles a function's source again, so that `g(x)` reads `hooks.callee(g)(x)`, and likewise for attributes
and operators. `calls.callee` decides what is called in place of `g`: one of the `stand_ins`, an adapted copy of `g`,
or, for `unfollowed` code, `g` itself. A function with no source is adapted less fully, by `rebinding` its globals.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def adapt(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, made traceable where it leaves NumPy's protocols.

    While it is being differentiated, `f` and the Python code that it calls get traceable stand-ins for `np.zeros`,
    `np.asarray` and their kin, `math`, `float`, type tests and SciPy's functions. No module is changed. At other
    times it is just `f`.

    Examples:
        >>> import math, chainrules
        >>> float(chainrules.grad(adapt(lambda x: math.exp(float(x))))(0.0))
        1.0
    """
    if not callable(f):
        raise TypeError(f"adapt takes a function, not a {type(f).__name__}.")
    from .calls import adapted_function  # not before it is needed, to keep `import chainrules` quick

    return adapted_function(f)
