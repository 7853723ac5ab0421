"""Fourier transforms: cropped and padded, of odd and even lengths, with each norm."""

import numpy as np

from tests.rules.case import Case
from tests.rules.matrices import Draw

draw = Draw(0)
R, C, F = draw.real, draw.complex, draw.single
fft = np.fft

CASES = [Case(f, R(3, 4), axes) for f in (fft.fftshift, fft.ifftshift) for axes in (None, 0)]

for functions, X in (((fft.fft, fft.ifft, fft.irfft, fft.hfft), C), ((fft.rfft, fft.ihfft), R)):
    for f in functions:
        CASES += [
            Case(f, F(4)),
            Case(f, X(3, 2), 7, 0, "ortho"),
            Case(f, X(2, 5), n=3, norm="forward"),
            Case(f, X(4, 2), n=2, axis=-2, norm="backward"),
        ]

for f, X in ((fft.fftn, C), (fft.ifftn, C), (fft.rfftn, R), (fft.irfftn, C)):
    CASES += [Case(f, X(2, 3)), Case(f, X(2, 2, 3), s=(5, -1), axes=(2, 0), norm="ortho"), Case(f, X(3), axes=(0, 0))]

for f, X in ((fft.fft2, C), (fft.ifft2, R), (fft.rfft2, R), (fft.irfft2, C)):
    CASES += [Case(f, X(2, 2, 3)), Case(f, X(3, 2), (2, 5), norm="forward")]
