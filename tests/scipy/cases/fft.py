import numpy as np

from chainrules.scipy import fft
from tests.rules.case import Case

rng = np.random.default_rng(0)
X = rng.normal(size=(3, 4))
Z = X + 1j * rng.normal(size=(3, 4))

FOURIER = {"fft": Z, "ifft": Z, "rfft": X, "irfft": Z, "hfft": Z, "ihfft": X}
COSINE = ("dct", "idct", "dst", "idst")

CASES = [
    *(Case(getattr(fft, stem), x) for stem, x in FOURIER.items()),
    *(Case(getattr(fft, stem + "2"), x, (2, 5), norm="ortho") for stem, x in FOURIER.items()),
    *(Case(getattr(fft, stem + "n"), x, [-1, 6], (1, 0), "forward") for stem, x in FOURIER.items()),
    *(Case(getattr(fft, stem), X, kind) for kind, stem in enumerate(COSINE, 1)),
    *(Case(getattr(fft, stem + "n"), Z, 2, (4, 3), norm="ortho") for stem in COSINE),
    Case(fft.irfft, X, 3, 0, workers=1),
    Case(fft.rfft, np.float32(X)),
    Case(fft.dct, np.float32(X), n=3, axis=0),
    Case(fft.fftshift, X, 0),
    Case(fft.ifftshift, X),
]
