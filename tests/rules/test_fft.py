"""Fourier transforms on random lengths, axes and norms: NumPy's value, and a pullback that is the adjoint."""

import numpy as np
import pytest

import chainrules as cr
from tests.rules.case import assert_same
from tests.rules.matrices import Draw

REAL_INPUT = ["rfft", "ihfft", "rfft2", "rfftn"]
ANY_INPUT = ["fft", "ifft", "irfft", "hfft", "fft2", "ifft2", "irfft2", "fftn", "ifftn", "irfftn"]


@pytest.mark.parametrize("name", REAL_INPUT + ANY_INPUT)
@pytest.mark.parametrize("seed", range(8))
def test_adjoint(name, seed):
    draw = Draw(seed)
    rng = draw.rng
    like = draw.real if name in REAL_INPUT or seed % 3 == 0 else draw.complex
    x, dx = like(2, *rng.integers(2, 7, size=3))
    lengths, axes = rng.integers(1, 9, size=2).tolist(), rng.integers(-3, 3, size=2).tolist()
    if name[-1] == "t":
        lengths, axes = lengths[0], axes[0]
    options = (lengths if seed % 4 else None, axes, [None, "ortho", "forward"][rng.integers(3)])

    def f(x):
        return getattr(np.fft, name)(x, *options)

    y, pullback = cr.vjp(f, x)
    dy = (draw.complex if np.iscomplexobj(y) else draw.real)(*y.shape)
    assert_same(y, f(x))
    assert_same(cr.jvp(f, (x,), (dx,))[1], f(dx))
    assert np.vdot(pullback(dy)[0], dx).real == pytest.approx(np.vdot(dy, f(dx)).real, rel=1e-10, abs=1e-12)


def test_parseval_in_single_precision():
    x = Draw(0).single(5)
    assert_same(cr.grad(lambda x: np.sum(np.fft.irfft(np.fft.rfft(x, 8)) ** 2))(x), 2 * x)
