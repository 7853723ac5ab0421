"""The rules of `numpy.linalg`, one module a topic. Its products are with NumPy's other products."""

from . import determinants, eigen, least_squares, norms, qr, solving, svd, triangular

__all__ = ["determinants", "eigen", "least_squares", "norms", "qr", "solving", "svd", "triangular"]
