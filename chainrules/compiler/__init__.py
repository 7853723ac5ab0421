"""`compile`: record a function once, simplify the recording, and replay it. It holds no derivative formula.

Start at `compiled`. It looks a call up by its `signature`, and replays a recording if `watching` finds that nothing
else has changed. Otherwise `recording` runs the function and builds a `graph`, which a backend turns into a replay:
`native` if llvmlite is installed, and `replay` if not. `loops` holds `scan`.
"""

from __future__ import annotations

from collections.abc import Callable

from .compiled import Compiled, P, R
from .loops.scanning import scan

__all__ = ["compile", "scan"]


def compile(f: Callable[P, R]) -> Compiled[P, R]:
    """`f`, recorded once for each set of argument shapes and then replayed as optimised code.

    Arrays and floats among the arguments may change freely. A change to anything else that `f` reads, or a branch that
    goes the other way, leads to a new recording. What can't be replayed runs as it is, with one warning that says why.
    The result's `python_calls(*args)` lists the operations that are left out of native code.

    Examples:
        >>> from chainrules import grad
        >>> slope = compile(grad(lambda x: x**3))
        >>> float(slope(2.0)), float(slope(3.0))
        (12.0, 27.0)
    """
    return Compiled(f)
