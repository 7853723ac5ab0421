"""Comparing both modes, and the second order, with differences of the plain function."""

import numpy as np
from numpy.testing import assert_allclose

import chainrules as cr


def differences(f, x, step=1e-6):
    x = np.asarray(x, float)
    moves = step * np.eye(x.size).reshape(x.size, *x.shape)
    columns = [(np.asarray(f((x + h)[()])) - np.asarray(f((x - h)[()]))) / (2 * step) for h in moves]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def assert_differentiates(f, x, plain=None, second=True):
    """`plain` is the function that gives the reference, if that isn't `f`."""
    plain = plain or f
    y, want = np.asarray(plain(np.copy(x)[()])), differences(plain, x)
    rng = np.random.default_rng(0)
    dx, dy = rng.normal(size=np.shape(x))[()], rng.normal(size=y.shape)[()]

    value, pullback = cr.vjp(f, x)
    assert_allclose(value, y, 1e-12, 1e-12)
    assert_allclose(pullback(dy)[0], np.tensordot(dy, want, y.ndim).real, 1e-6, 1e-7)
    assert_allclose(cr.jvp(f, (x,), (dx,))[1], np.tensordot(want, dx, np.ndim(x)), 1e-6, 1e-7)
    if second:
        gradient = cr.grad(lambda x: np.sum(np.real(cr.as_array(f(x)) * dy)))
        curvature = np.tensordot(differences(gradient, x), dx, np.ndim(x))
        assert_allclose(cr.jvp(gradient, (x,), (dx,))[1], curvature, 1e-5, 1e-6)
        assert_allclose(cr.grad(lambda x: np.sum(gradient(x) * dx))(x), curvature, 1e-5, 1e-6)
