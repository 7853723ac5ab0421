"""Products, numpy.linalg and numpy.fft."""

import math

import numpy as np
from numpy import linalg


def on_squares(f, count=1):
    """`f` of square matrices with about n entries. They are positive definite, and their determinants are near 1."""

    def make(n, rng):
        side = math.isqrt(n)
        noise = rng.normal(size=(count, side, side)) / side
        return f, tuple(np.eye(side) + noise + noise.mT)

    return make


def on_shapes(f, shapes):
    return lambda n, rng: (f, tuple(rng.normal(size=shape) for shape in shapes(n)))


def on_tall(f):
    return on_shapes(f, lambda n: [(n // 20, 20)])


SOLVERS = ["inv", "det", "slogdet", "pinv", "norm", "cond"]
DECOMPOSITIONS = ["cholesky", "qr", "eigh", "eigvalsh", "eig", "eigvals", "svd", "svdvals"]
TRANSFORMS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fft2", "rfft2", "irfft2", "fftshift"]

CASES = {
    **{name: on_squares(getattr(linalg, name)) for name in SOLVERS + DECOMPOSITIONS},
    **{name: on_shapes(getattr(np.fft, name), lambda n: [(n // 200, 200)]) for name in TRANSFORMS},
    **{f.__name__: on_squares(f, 2) for f in (np.matmul, np.inner, np.vdot, np.vecdot, np.tensordot, linalg.solve)},
    "matmul vector": on_shapes(np.matmul, lambda n: [(n // 100, 100), (100,)]),
    "matmul stack": on_shapes(np.matmul, lambda n: [(n // 100, 10, 10), (10, 10)]),
    "outer": on_shapes(np.outer, lambda n: [(n // 100,), (100,)]),
    "kron": on_shapes(np.kron, lambda n: [(n // 1000, 10), (10, 10)]),
    "cross": on_shapes(np.cross, lambda n: [(n // 3, 3)] * 2),
    "trace": on_squares(np.trace),
    "multi_dot": on_squares(lambda *chain: linalg.multi_dot(chain), 4),
    "einsum": on_squares(lambda a, b: np.einsum("ij,jk", a, b, optimize=True), 2),
    "einsum chain": on_squares(lambda *chain: np.einsum("ij,jk,kl,lm", *chain, optimize=True), 4),
    "einsum diagonal": on_shapes(lambda t, v: np.einsum("...ii,i", t, v), lambda n: [(n // 100, 10, 10), (10,)]),
    "matrix_power": on_squares(lambda a: linalg.matrix_power(a, 5)),
    "nuclear norm": on_squares(lambda a: linalg.norm(a, "nuc")),
    "row norms": on_tall(lambda a: linalg.norm(a, axis=1)),
    "qr tall": on_tall(linalg.qr),
    "qr raw": on_tall(lambda a: linalg.qr(a, "raw")),
    "svd tall": on_tall(lambda a: linalg.svd(a, full_matrices=False)),
    "pinv tall": on_tall(linalg.pinv),
    "lstsq": on_shapes(lambda a, b: linalg.lstsq(a, b)[0], lambda n: [(n // 20, 20), (n // 20,)]),
}
