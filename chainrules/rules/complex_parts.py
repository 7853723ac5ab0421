"""Rules for the parts of a number: real and imaginary, magnitude and sign. None of them is holomorphic."""

from __future__ import annotations

import numpy as np

from ..core import (
    ArrayLike,
    NoTangent,
    Pullback,
    ZeroTangent,
    composite_rule,
    frule,
    ignore_derivatives,
    linear_rule,
    primitive,
    rrule,
    scalar_rule,
    strong_multiply,
)
from .aliases import Array, DType, Function, Tangents
from .overriding import under_tracers


def is_complex(x: Array) -> bool:
    """`np.iscomplexobj`, without the cost of a call that engines must handle."""
    return x.dtype.kind == "c" if hasattr(x, "dtype") else isinstance(x, complex)


linear_rule(np.conjugate, lambda dy, x, *, dtype=None: np.conjugate(dy))
linear_rule(np.real, lambda dy, val: dy)
linear_rule(np.imag, lambda dy, val: 1j * dy if val.dtype.kind == "c" else ZeroTangent())

scalar_rule(np.absolute, lambda y, x: np.conjugate(np.sign(x)) if is_complex(x) else np.sign(x))
scalar_rule(np.fabs, lambda y, x: np.sign(x))


@composite_rule(np.angle, ArrayLike)
def angle(z: Array, deg: bool = False) -> Array:
    radians = np.arctan2(np.imag(z), np.real(z))
    return radians * (180 / np.pi) if deg else radians


@composite_rule(np.real_if_close, ArrayLike, view=True)
def real_if_close(a: Array, tol: float = 100) -> Array:
    a = a if np.ndim(a) or isinstance(under_tracers(a), np.ndarray) else np.copy(a)
    return a if np.iscomplexobj(np.real_if_close(ignore_derivatives(a), tol)) else found_real(a)


def found_real(z: Array) -> Array:
    """The real part of `z`, where NumPy has dropped the imaginary part because it happens to be 0.

    That is a special case, like `if x == 0`. The comparison shows it to the engine, which checks the derivative nearby.
    """
    if is_complex(z):
        dropped = np.imag(z)
        np.equal(dropped - ignore_derivatives(dropped), 0)
    return np.real(z)


@composite_rule(np.sign, ArrayLike)
def sign(x: Array, *, dtype: DType = None) -> Array:
    x = x if dtype is None else np.positive(x, dtype=dtype)
    return phase(x) if is_complex(x) else np.sign(ignore_derivatives(x))


@primitive
def phase(z: Array) -> Array:
    """z / abs(z), and 0 at 0."""
    return np.sign(z)


def _phase_derivative(dz: Array, y: Array, z: Array) -> Array:
    """i y Im(conj(y) dz) / |z|: only the part of dz at right angles to z moves the phase y. It is its own adjoint."""
    perpendicular = np.imag(strong_multiply(dz, np.conjugate(y)))
    with np.errstate(all="ignore"):
        return strong_multiply(strong_multiply(perpendicular, 1 / np.abs(z)), 1j * y)


@frule.register(phase)
def phase_frule(tangents: Tangents, f: Function, z: Array) -> tuple[Array, Array]:
    _, dz = tangents
    y = f(z)
    return y, _phase_derivative(dz, y, z)


@rrule.register(phase)
def phase_rrule(f: Function, z: Array) -> tuple[Array, Pullback]:
    y = f(z)

    def phase_pullback(dy: Array) -> Tangents:
        return NoTangent(), _phase_derivative(dy, y, z)

    return y, phase_pullback
