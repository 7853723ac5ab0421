"""Seeded arrays for the tests of products, linear algebra and Fourier transforms."""

import numpy as np


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def real(self, *shape):
        return self.rng.normal(size=shape)

    def complex(self, *shape):
        return self.real(*shape) + 1j * self.real(*shape)

    def single(self, *shape):
        return self.real(*shape).astype(np.float32)

    def conditioned(self, like, values=None):
        """A matrix with the shape and dtype of `like`, and these singular values: by default, well apart."""
        u, s, vh = np.linalg.svd(like, full_matrices=False)
        values = np.arange(s.shape[-1], 0, -1) if values is None else values
        return (u * np.asarray(values, s.dtype)) @ vh

    def hermitian(self, like, values=None):
        """A Hermitian matrix with the shape and dtype of `like`, and these eigenvalues: by default 1, 2, 3..."""
        q = np.linalg.qr(like).Q
        values = np.arange(1, q.shape[-1] + 1) if values is None else values
        return (q * np.asarray(values, q.real.dtype)) @ q.conj().mT
