import numpy as np

from chainrules.scipy import signal
from chainrules.testing import constant
from tests.rules.case import Case

rng = np.random.default_rng(0)
X, K, IMAGE, KERNEL = rng.normal(size=7), rng.normal(size=4), rng.normal(size=(4, 5)), rng.normal(size=(2, 3))
Z = K + 1j * rng.normal(size=4)
B, A = np.array([0.5, -0.3, 0.2]), np.array([1.6, -0.5])
SECTIONS = rng.uniform(-0.4, 0.4, (2, 6))
MODES = ("full", "same", "valid")


def with_unit_leading(f, sos, *args):
    return f(np.where(np.arange(6) == 3, 1, sos), *args)


CASES = [
    *(Case(signal.convolve, Z, X, mode) for mode in MODES),
    Case(signal.convolve, IMAGE, KERNEL, "valid", "direct"),
    Case(signal.convolve, np.float32(X), np.float32(K), method="fft"),
    Case(signal.correlate, X, Z, mode="same"),
    Case(signal.fftconvolve, IMAGE, KERNEL[:1], "same", axes=1),
    Case(signal.oaconvolve, X, Z, "valid"),
    Case(signal.convolve2d, IMAGE, KERNEL, "same", "fill", 0.7),
    Case(signal.correlate2d, IMAGE, KERNEL * 1j, boundary="symm"),
    Case(signal.lfilter, B, A, X),
    Case(signal.lfilter, constant(B), A, constant(X)).to_order(3),
    Case(signal.lfilter, Z, A * (1 + 0.5j), IMAGE, 0),
    Case(signal.lfilter, B, 2.0, IMAGE),
    Case(signal.lfilter, B, A, IMAGE, -1, rng.normal(size=(4, 2))).to_order(1),
    Case(signal.lfilter, K, A, X[:2], -1, B),
    Case(signal.lfilter, np.float32(B), np.float32(A), np.float32(X)),
    Case(signal.sosfilt, SECTIONS, X).through(with_unit_leading),
    Case(signal.sosfilt, SECTIONS, KERNEL.T, 0, rng.normal(size=(2, 2, 2))).through(with_unit_leading).to_order(1),
    Case(signal.lfilter_zi, B, A),
    Case(signal.filtfilt, B, A, X, padlen=3),
    Case(signal.filtfilt, B, A, IMAGE, 0, "even", 2).to_order(1),
    Case(signal.detrend, IMAGE, 0),
    Case(signal.detrend, X, bp=3),
    Case(signal.savgol_filter, X, 5, 2, 1, 0.3),
    Case(signal.savgol_filter, IMAGE, 4, 1, 0, 1.0, 0, "constant", 0.4),
    Case(signal.hilbert, X),
    Case(signal.hilbert, IMAGE, 6, 0),
]
