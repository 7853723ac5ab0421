"""The rules of `numpy.linalg`, one module a topic. Its products, such as `multi_dot`, are in `tensor_products`."""

from . import determinants, eigen, least_squares, norms, qr, solving, svd, triangular

__all__ = ["determinants", "eigen", "least_squares", "norms", "qr", "solving", "svd", "triangular"]
