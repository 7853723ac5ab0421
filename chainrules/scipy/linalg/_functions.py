"""Functions of a matrix.

Their derivatives come from f([[A, E], [0, A]]) = [[f(A), df], [0, f(A)]], where df is the change along E (Higham,
Functions of Matrices, chapter 3). Its adjoint is E -> df(A, E*)*.
"""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
import scipy.linalg

from ... import (
    ArrayLike,
    DifferentiationError,
    NoTangent,
    Pullback,
    Tracer,
    composite_rule,
    frule,
    ignore_derivatives,
    rrule,
)
from .._mirrors import Array, Function, mirrored, opaque, opaque_constant
from ._equations import adjoint_sylvester, schur_form, sylvester
from ._matrices import adjoint, each_matrix, operands, square


def _block_frechet(f: Function, a: Array, e: Array) -> Array:
    """df(a, e), by the block formula. e is scaled to the size of a, so that it adds no squarings to f."""
    sizes = [np.max(np.abs(ignore_derivatives(x)), axis=(-2, -1), keepdims=True, initial=0) for x in (a, e)]
    both = (sizes[0] > 0) & (sizes[1] > 0)
    scale = np.where(both, sizes[1], 1) / np.where(both, sizes[0], 1)
    a, e = np.broadcast_arrays(a, e / scale)
    top, bottom = np.concatenate([a, e], axis=-1), np.concatenate([np.zeros(a.shape, a.dtype), a], axis=-1)
    size = a.shape[-1]
    return f(np.concatenate([top, bottom], axis=-2))[..., :size, size:] * scale


def _matrix_function(body: Function, change: Function) -> Any:
    """A primitive for `body(a)`, with rules from its Fréchet derivative `change(a, e)` on plain values."""
    function, frechet = opaque(body), opaque(change)
    composite_rule(frechet, ArrayLike, ArrayLike)(lambda a, e: _block_frechet(function, a, e))

    @frule.register(function, ArrayLike)
    def function_frule(tangents: Any, f: Function, a: Array) -> tuple[Array, Array]:
        return f(a), frechet(a, tangents[1])

    @rrule.register(function, ArrayLike)
    def function_rrule(f: Function, a: Array) -> tuple[Array, Pullback]:
        def function_pullback(dy: Array) -> tuple[Any, ...]:
            return NoTangent(), adjoint(frechet(a, adjoint(dy)))

        return f(a), function_pullback

    return function


def _exponential(a: Array) -> Array:
    return scipy.linalg.expm(a)


def _exponential_frechet(a: Array, e: Array) -> Array:
    if a.ndim > 2 or len(a) < 30:  # expm_frechet does less arithmetic, but in Python
        return _block_frechet(scipy.linalg.expm, a, e)
    return scipy.linalg.expm_frechet(a, e, compute_expm=False, check_finite=False)


def _logarithm(a: Array) -> Array:
    return each_matrix(scipy.linalg.logm, a)


def _logarithm_frechet(a: Array, e: Array) -> Array:
    """In the Schur basis the block matrix is triangular, so rounding can't split an eigenvalue across the cut."""

    def change(a: Array, e: Array) -> Array:
        t, u = scipy.linalg.schur(a)
        if np.any(np.diagonal(t, -1)):
            t, u = scipy.linalg.rsf2csf(t, u)
        return u @ _block_frechet(scipy.linalg.logm, t, adjoint(u) @ e @ u) @ adjoint(u)

    return each_matrix(change, a, e)


exponential = _matrix_function(_exponential, _exponential_frechet)
logarithm = _matrix_function(_logarithm, _logarithm_frechet)


@opaque
def square_root(a: Array) -> Array:
    return scipy.linalg.sqrtm(a)


def _schur_forms(y: Array) -> Any:
    return ((*schur_form(y), False),) * 2


@frule.register(square_root, ArrayLike)
def sqrtm_frule(tangents: Any, f: Function, a: Array) -> tuple[Array, Array]:
    """y dy + dy y = da"""
    y = f(a)
    return y, sylvester(y, y, tangents[1], _schur_forms(y))


@rrule.register(square_root, ArrayLike)
def sqrtm_rrule(f: Function, a: Array) -> tuple[Array, Pullback]:
    y = f(a)

    def sqrtm_pullback(dy: Array) -> tuple[Any, ...]:
        return NoTangent(), adjoint_sylvester(y, y, dy, _schur_forms(y))

    return y, sqrtm_pullback


def _matrix(a: Any) -> Array:
    return square(np.atleast_2d(*operands(a)))


@mirrored(scipy.linalg.expm)
def expm(A: Array) -> Array:
    return exponential(_matrix(A))


@mirrored(scipy.linalg.logm)
def logm(A: Array) -> Array:
    return logarithm(_matrix(A))


@mirrored(scipy.linalg.sqrtm)
def sqrtm(A: Array) -> Array:
    return each_matrix(square_root, _matrix(A))


@mirrored(scipy.linalg.expm_frechet)
def expm_frechet(A: Array, E: Array, method: Any = None, compute_expm: bool = True, check_finite: bool = True) -> Any:
    if method not in (None, "SPS", "blockEnlarge"):
        raise ValueError(f"method must be 'SPS' or 'blockEnlarge', not {method!r}.")
    a, e = map(square, operands(A, E, check_finite=check_finite))
    change = _block_frechet(exponential, a, e)
    return (exponential(a), change) if compute_expm else change


@mirrored(scipy.linalg.cosm)
def cosm(A: Array) -> Array:
    a = _matrix(A)
    return (exponential(1j * a) + exponential(-1j * a)) / 2 if a.dtype.kind == "c" else np.real(exponential(1j * a))


@mirrored(scipy.linalg.sinm)
def sinm(A: Array) -> Array:
    a = _matrix(A)
    return (exponential(1j * a) - exponential(-1j * a)) / 2j if a.dtype.kind == "c" else np.imag(exponential(1j * a))


@mirrored(scipy.linalg.coshm)
def coshm(A: Array) -> Array:
    return (exponential(_matrix(A)) + exponential(-_matrix(A))) / 2


@mirrored(scipy.linalg.sinhm)
def sinhm(A: Array) -> Array:
    return (exponential(_matrix(A)) - exponential(-_matrix(A))) / 2


@mirrored(scipy.linalg.tanm)
def tanm(A: Array) -> Array:
    return np.linalg.solve(cosm(A), sinm(A))


@mirrored(scipy.linalg.tanhm)
def tanhm(A: Array) -> Array:
    return np.linalg.solve(coshm(A), sinhm(A))


@mirrored(scipy.linalg.fractional_matrix_power)
def fractional_matrix_power(A: Array, t: Any) -> Array:
    if isinstance(t, numbers.Real) and not isinstance(t, Tracer) and t == math.floor(t):  # it needs no logarithm
        return np.linalg.matrix_power(_matrix(A), math.floor(t))
    return exponential(t * logarithm(_matrix(A)))


@opaque
def unitary_factor(a: Array) -> Array:
    """The u in a = u p, for one matrix that is not wide."""
    return scipy.linalg.polar(a)[0]


@opaque_constant
def full_rank_form(p: Array) -> tuple[Array, Array]:
    """The Schur form of the Hermitian polar factor, or an error if that is singular up to rounding."""
    t, basis = schur_form(p)
    values = np.diagonal(t).real
    if values.size and values.min() <= 16 * np.finfo(values.dtype).eps * values.max():
        raise DifferentiationError(
            "the polar factors of a matrix that lacks full rank have no derivative.\nUse svdvals, or restore the rank."
        )
    return t, basis


def _unitary_frechet(a: Array, u: Array, e: Array) -> Array:
    """The change of u along e, which is its own adjoint. Unlike singular vectors, u is smooth where values tie."""
    p, inner = adjoint(u) @ a, adjoint(u) @ e
    rotation = u @ sylvester(p, p, inner - adjoint(inner), ((*full_rank_form(p), False),) * 2)
    return rotation if a.shape[0] == a.shape[1] else rotation + (e - u @ inner) @ np.linalg.inv(p)


@frule.register(unitary_factor, ArrayLike)
def polar_frule(tangents: Any, f: Function, a: Array) -> tuple[Array, Array]:
    u = f(a)
    return u, _unitary_frechet(a, u, tangents[1])


@rrule.register(unitary_factor, ArrayLike)
def polar_rrule(f: Function, a: Array) -> tuple[Array, Pullback]:
    u = f(a)

    def polar_pullback(du: Array) -> tuple[Any, ...]:
        return NoTangent(), _unitary_frechet(a, u, du)

    return u, polar_pullback


@mirrored(scipy.linalg.polar)
def polar(a: Array, side: str = "right") -> tuple[Array, Array]:
    if side not in ("right", "left"):
        raise ValueError(f"side must be 'right' or 'left', not {side!r}.")
    (a,) = operands(a, check_finite=True)
    wide = a.shape[-2] < a.shape[-1]
    u = adjoint(each_matrix(unitary_factor, adjoint(a))) if wide else each_matrix(unitary_factor, a)
    return u, adjoint(u) @ a if side == "right" else a @ adjoint(u)
