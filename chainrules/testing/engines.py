"""The check of an engine: does it use rules as the contract says?"""

from __future__ import annotations

import numpy as np

from ..core.dispatch.registry import rule_scope
from ..core.values.aliases import Function
from .promises import FIRST_ORDER, SECOND_ORDER, Engine
from .reporting import CheckError, not_a_test, report


@not_a_test
def test_engine(grad: Function | None = None, *, jvp: Function | None = None, order: int = 1) -> None:
    """Check that an engine keeps its promises to the authors of rules. The `AssertionError` lists those it breaks.

    The functions that it is given call only `@primitive` functions, so its values need not support NumPy.

    Args:
        grad: `grad(f)(x)` is the gradient of a real scalar function of one real NumPy array.
        jvp: for a forward engine, `jvp(f, (x,), (dx,))` is `(y, dy)`.
        order: 2 also checks that the engine nests.
    """
    __tracebackhide__ = True
    if grad is None and jvp is None:
        raise TypeError("test_engine needs the engine's grad, or jvp=its_jvp.")
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}.")
    engines = []
    if grad is not None:
        engines.append(Engine(grad, lambda f, x: grad(f)(x), reverse=True))
    if jvp is not None:
        engines.append(_from_jvp(jvp))
    report(lambda: _check(engines, order))


def _from_jvp(jvp: Function) -> Engine:
    def grad(f: Function) -> Function:
        return lambda x: np.array([jvp(f, (x,), (dx,))[1] for dx in np.eye(len(x), dtype=x.dtype)])

    return Engine(grad, lambda f, x: jvp(f, (x,), (np.ones(x.shape),))[1], reverse=False)


def _check(engines: list[Engine], order: int) -> None:
    broken, cause = [], None
    for engine in engines:
        for promise in FIRST_ORDER + SECOND_ORDER * (order > 1):
            try:
                with rule_scope():
                    promise(engine)
            except Exception as error:
                cause = cause or error
                found = str(error) if isinstance(error, CheckError) else f"it raised {type(error).__name__}: {error}"
                mode = "reverse" if engine.reverse else "forward"
                broken.append(f"- {promise.__doc__ or promise.__name__}\n  In {mode} mode {found}")
    if broken:
        raise CheckError("\n".join(["The engine breaks these promises:", *broken])) from cause
