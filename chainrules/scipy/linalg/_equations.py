"""Matrix equations: Sylvester's, Lyapunov's and Riccati's."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ... import (
    AbstractZero,
    ArrayLike,
    NoTangent,
    Pullback,
    Thunk,
    frule,
    materialize,
    rrule,
)
from .._mirrors import Array, Function, mirrored, opaque, opaque_constant
from ._matrices import adjoint, each_matrix, identity, operands, square


@opaque_constant
def schur_form(a: Array) -> tuple[Array, Array]:
    return scipy.linalg.schur(a, check_finite=False)


@opaque
def sylvester(a: Array, b: Array, q: Array, forms: Any) -> Array:
    """The x in a x + x b = q, by Bartels and Stewart's method.

    For each of a and b, `forms` has a Schur form (t, u, use_adjoint): the matrix is u t u*, or the adjoint of that.
    """
    if not q.size:  # which LAPACK's wrapper refuses
        return q.copy()
    (s, u, adjoint_a), (t, v, adjoint_b) = forms
    trsyl = scipy.linalg.get_lapack_funcs("trsyl", (s, t))
    x, scale, info = trsyl(s, t, adjoint(u) @ q @ v, trana="NC"[adjoint_a], tranb="NC"[adjoint_b])
    if info:
        raise np.linalg.LinAlgError("the Sylvester equation a x + x b = q is singular: a and -b share an eigenvalue.")
    return u @ (x / scale) @ adjoint(v)


def adjoint_sylvester(a: Array, b: Array, q: Array, forms: Any) -> Array:
    """The x in a* x + x b* = q."""
    return sylvester(adjoint(a), adjoint(b), q, tuple((t, u, not use_adjoint) for t, u, use_adjoint in forms))


@frule.register(sylvester, ArrayLike, ArrayLike, ArrayLike)
def sylvester_frule(tangents: Any, f: Function, a: Array, b: Array, q: Array, forms: Any) -> tuple[Array, Array]:
    _, da, db, dq, _ = tangents
    x = f(a, b, q, forms)
    if not isinstance(da, AbstractZero):
        dq = dq - da @ x
    if not isinstance(db, AbstractZero):
        dq = dq - x @ db
    return x, f(a, b, dq, forms)


@rrule.register(sylvester, ArrayLike, ArrayLike, ArrayLike)
def sylvester_rrule(f: Function, a: Array, b: Array, q: Array, forms: Any) -> tuple[Array, Pullback]:
    x = f(a, b, q, forms)

    def sylvester_pullback(dx: Array) -> tuple[Any, ...]:
        g = adjoint_sylvester(a, b, dx, forms)
        return NoTangent(), Thunk(lambda: -g @ adjoint(x)), Thunk(lambda: -adjoint(x) @ g), g, NoTangent()

    return x, sylvester_pullback


@mirrored(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    def solver(a: Array, b: Array, q: Array) -> Array:
        return sylvester(a, b, q, ((*schur_form(a), False), (*schur_form(b), False)))

    a, b, q = operands(a, b, q, check_finite=True)
    return each_matrix(solver, square(a), square(b), q)


def lyapunov(a: Array, q: Array) -> Array:
    """The x in a x + x a* = q."""
    t, u = schur_form(a)
    return sylvester(a, adjoint(a), q, ((t, u, False), (t, u, True)))


def _stein(a: Array, q: Array) -> Array:
    """The x in x = a x a* + q. Cayley's transform makes it a Lyapunov equation."""
    inverse = np.linalg.inv(a + identity(a))
    return lyapunov(identity(a) - 2 * inverse, -2 * inverse @ q @ adjoint(inverse))


def _square_operands(*given: Any) -> list[Array]:
    return [square(np.atleast_2d(x)) for x in operands(*given, check_finite=True)]


@mirrored(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Array, q: Array) -> Array:
    return each_matrix(lyapunov, *_square_operands(a, q))


@mirrored(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Array, q: Array, method: str | None = None) -> Array:
    if (method or "direct").lower() not in ("direct", "bilinear"):
        raise ValueError(f"method must be 'direct' or 'bilinear', not {method!r}.")
    return each_matrix(_stein, *_square_operands(a, q))


@opaque
def riccati(a: Array, b: Array, q: Array, r: Array, s: Array, discrete: bool, balanced: bool) -> Array:
    solver = scipy.linalg.solve_discrete_are if discrete else scipy.linalg.solve_continuous_are
    return solver(a, b, q, r, s=s, balanced=balanced)


def _closed_loop(x: Array, a: Array, b: Array, r: Array, s: Array, discrete: bool) -> tuple[Array, Array, Array]:
    """The optimal gain k, the closed loop a - b k, and the factor by which a change in that enters the equation."""
    if discrete:
        gain = np.linalg.solve(r + adjoint(b) @ x @ b, adjoint(b) @ x @ a + adjoint(s))
        return gain, a - b @ gain, adjoint(a - b @ gain) @ x
    gain = np.linalg.solve(r, adjoint(b) @ x + adjoint(s))
    return gain, a - b @ gain, x


# The gain is optimal, so to first order x changes as the cost of a fixed gain does, by a Lyapunov equation.
@frule.register(riccati, ArrayLike)
def riccati_frule(
    tangents: Any, f: Function, a: Array, b: Array, q: Array, r: Array, s: Array, discrete: bool, balanced: bool
) -> tuple[Array, Array]:
    x = f(a, b, q, r, s, discrete, balanced)
    da, db, dq, dr, ds = map(materialize, tangents[1:6], (a, b, q, r, s))
    gain, loop, factor = _closed_loop(x, a, b, r, s, discrete)
    half = factor @ (da - db @ gain) - ds @ gain + (dq + adjoint(gain) @ dr @ gain) / 2
    change = half + adjoint(half)
    return x, _stein(adjoint(loop), change) if discrete else lyapunov(adjoint(loop), -change)


@rrule.register(riccati, ArrayLike)
def riccati_rrule(
    f: Function, a: Array, b: Array, q: Array, r: Array, s: Array, discrete: bool, balanced: bool
) -> tuple[Array, Pullback]:
    x = f(a, b, q, r, s, discrete, balanced)

    def riccati_pullback(dx: Array) -> tuple[Any, ...]:
        gain, loop, factor = _closed_loop(x, a, b, r, s, discrete)
        g = _stein(loop, dx + adjoint(dx)) if discrete else lyapunov(loop, -dx - adjoint(dx))
        da = adjoint(factor) @ g
        return NoTangent(), da, -da @ adjoint(gain), g / 2, gain @ g @ adjoint(gain) / 2, -g @ adjoint(gain)

    return x, riccati_pullback


def _riccati_mirror(original: Function, discrete: bool) -> Any:
    def definition(a: Array, b: Array, q: Array, r: Array, *, s: Array = None, balanced: bool = True) -> Array:
        a, b, q, r, *cross = map(np.atleast_2d, operands(a, b, q, r, *(() if s is None else (s,))))
        s = cross[0] if cross else np.zeros(b.shape, b.dtype)
        return each_matrix(lambda *matrices: riccati(*matrices, discrete, balanced), a, b, q, r, s)

    definition.__name__ = original.__name__
    return mirrored(original)(definition)


solve_continuous_are = _riccati_mirror(scipy.linalg.solve_continuous_are, discrete=False)
solve_discrete_are = _riccati_mirror(scipy.linalg.solve_discrete_are, discrete=True)
