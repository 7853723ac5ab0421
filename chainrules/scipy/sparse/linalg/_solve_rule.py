"""The rule that all linear solvers share: the derivative of a solve is another solve, by the same method."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from .... import (
    AbstractZero,
    DifferentiationError,
    HasForwardMode,
    HasReverseMode,
    NoTangent,
    Thunk,
    frule,
    frule_via_ad,
    materialize,
    primitive,
    rrule,
    rrule_via_ad,
)
from ..._mirrors import Array, Function
from ._operators import Operator, ScipyOperator


class Method(Protocol):
    """A solver of plain systems, which raises if it fails. `for_derivatives` is the one to use for tangents."""

    def __call__(self, a: Any, b: Array, adjoint: bool) -> Array: ...

    @property
    def for_derivatives(self) -> Method: ...


@primitive
def solve(a: Operator, b: Array, adjoint: bool, method: Method) -> Array:
    """The x with `a(x, adjoint) = b`."""
    return method(a, b, adjoint)


@frule.register(solve, config=HasForwardMode)
def solve_frule(config: Any, tangents: Any, f: Function, a: Operator, b: Array, adjoint: bool, method: Method) -> Any:
    _, da, db, *_ = tangents
    x = f(a, b, adjoint, method)
    if _is_nonzero(da):
        db = db - frule_via_ad(config, (da,), a, x=x, adjoint=adjoint)[1]
    return x, f(a, materialize(db, x), adjoint, method.for_derivatives)


@rrule.register(solve, config=HasReverseMode)
def solve_rrule(config: Any, f: Function, a: Operator, b: Array, adjoint: bool, method: Method) -> Any:
    x = f(a, b, adjoint, method)

    def solve_pullback(dx: Array) -> Any:
        db = f(a, dx, not adjoint, method.for_derivatives)
        if isinstance(a, ScipyOperator):
            return NoTangent(), NoTangent(), db
        return NoTangent(), Thunk(lambda: rrule_via_ad(config, a, x=x, adjoint=adjoint)[1](-db)[0]), db

    return x, solve_pullback


def _is_nonzero(tangent: Any) -> bool:
    return not isinstance(tangent, AbstractZero) and not all(isinstance(part, AbstractZero) for part in tangent)


def require_system(name: str, shape: tuple[int, ...], b: Array) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or np.ndim(b) not in (1, 2) or b.shape[0] != shape[0]:
        raise ValueError(f"{name} needs a square matrix and a right-hand side to match, not {shape} and {np.shape(b)}.")


def singular() -> DifferentiationError:
    return DifferentiationError(
        "no derivative for a sparse solve: the matrix is singular to working precision, or not finite.\n"
        "Add what makes the solution unique, such as a boundary condition."
    )
