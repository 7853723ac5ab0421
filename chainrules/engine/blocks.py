"""What dense and sparse Jacobians share: there is a block for each float of the result and each of the arguments."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.tangent import build_tangent
from ..core.values.aliases import Array, DType, Function, Value
from ..core.values.arrays import dtype_of, is_inexact
from ..core.values.trees import Path
from ..core.zeros import NO_TANGENT
from .directions import Floats
from .transforms import Transformed


def is_complex(x: Array) -> bool:
    return dtype_of(x).kind == "c"


def with_aux(how: Transformed, f: Function) -> Function:
    """`f` as a function that returns a pair, whether or not it has an auxiliary result."""
    return f if how.has_aux else lambda *args: (f(*args), None)


def require_one_matrix(ys: Floats, xs: Floats) -> None:
    if any(map(is_complex, ys.values())) and any(map(is_complex, xs.values())):
        raise DifferentiationError(
            f"one matrix can't hold the derivative of a complex result by a complex argument, at {user_line()}.\n"
            "Pass the real and imaginary parts as real arguments, or use jvp or vjp."
        )


def block_dtype(y: Array, x: Array) -> DType:
    return np.result_type(dtype_of(x), 1j) if is_complex(y) else dtype_of(x)


def arranged(
    how: Transformed, pair: tuple[Value, Value], args: list[Value], block: Callable[[Path, Path], Array]
) -> Value:
    """The structure of the result, with that of the arguments at each of its floats. `pair` is `(y, aux)`."""

    def for_result(out: Path, y: Value) -> Value:
        def for_argument(path: Path, x: Value) -> Value:
            return block(out, path) if is_inexact(x) else None if x is None else NO_TANGENT

        if not is_inexact(y):
            return None if y is None else NO_TANGENT
        return how.pick(build_tangent(args, for_argument, containers=True))

    found = build_tangent(pair[0], for_result, containers=True)
    return (found, pair[1]) if how.has_aux else found
