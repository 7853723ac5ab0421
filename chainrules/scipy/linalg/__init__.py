"""`scipy.linalg`, with mirrors of its differentiable functions."""

# ruff: noqa: F401
import scipy.linalg

from .._mirrors import fall_through
from ._equations import (
    solve_continuous_are,
    solve_continuous_lyapunov,
    solve_discrete_are,
    solve_discrete_lyapunov,
    solve_sylvester,
)
from ._factors import cho_factor, cholesky, lu, lu_factor, qr
from ._functions import (
    coshm,
    cosm,
    expm,
    expm_frechet,
    fractional_matrix_power,
    logm,
    polar,
    sinhm,
    sinm,
    sqrtm,
    tanhm,
    tanm,
)
from ._solving import (
    cho_solve,
    det,
    inv,
    lstsq,
    lu_solve,
    pinv,
    pinvh,
    solve,
    solve_banded,
    solve_toeplitz,
    solve_triangular,
    solveh_banded,
)
from ._spectra import eig, eigh, eigvals, eigvalsh, norm, svd, svdvals
from ._structured import block_diag, circulant, hankel, khatri_rao, toeplitz

solve_lyapunov = solve_continuous_lyapunov

__getattr__, __dir__ = fall_through(__name__, scipy.linalg)
