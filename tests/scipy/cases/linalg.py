import numpy as np

from chainrules.scipy import linalg
from chainrules.testing import constant
from tests.rules.case import Case
from tests.scipy.case import STACKS, lean, since

rng = np.random.default_rng(0)


def real(*shape):
    return rng.uniform(-1, 1, shape)


def complex_(*shape):
    return real(*shape) + 1j * real(*shape)


def hermitian(a):
    return (a + np.conj(np.swapaxes(a, -1, -2))) / 2


SHIFT = np.diag([2.0, 3.5, 5.0])
A, B, C, D, STACK = (
    real(3, 3) + SHIFT,
    real(3, 3) + SHIFT,
    complex_(3, 3) + SHIFT,
    complex_(3, 3) + SHIFT,
    real(2, 3, 3) + SHIFT,
)
V, W, R, TALL, WIDE = real(3), complex_(3), real(3, 2), real(4, 3), complex_(2, 3)
BANDS = real(4, 5) + np.array([[0], [4], [0], [0]])
SWAPPED = A[[2, 0, 1]]
A32, V32 = np.float32(A), np.float32(V)


def factored(factor, **options):
    return lambda solver, a, b, **rest: solver(factor(a, **options), b, **rest)


def with_symmetric_costs(f, a, b, q, r, s=None):
    return f(a, b, hermitian(q), hermitian(r), s=s)


CASES = [
    Case(linalg.solve, SWAPPED, V).to_order(3),
    Case(linalg.solve, C, R),
    Case(linalg.solve, A32, V32, overwrite_a=False, check_finite=False),
    Case(linalg.solve, A, R, transposed=True),
    Case(linalg.solve, C, W, True, assume_a="pos"),
    Case(linalg.solve, C, W, assume_a="her"),
    Case(linalg.solve, C, W, lower=True, assume_a="sym"),
    *(Case(linalg.solve, A, V, assume_a=kind) for kind in ("lower triangular", "diagonal", "tridiagonal", "banded")),
    *(Case(linalg.solve_triangular, C, W, trans, trans == 1) for trans in (0, 1, "C")),
    Case(linalg.solve_triangular, A, R, lower=True, unit_diagonal=True),
    Case(linalg.solve_triangular, A32, V),
    Case(linalg.cho_solve, (C, True), R),
    Case(linalg.cho_solve, C, W).through(factored(linalg.cho_factor)),
    *(Case(linalg.lu_solve, C[::-1], R, trans=trans).through(factored(linalg.lu_factor)) for trans in (0, 1, 2)),
    Case(linalg.solve_banded, (2, 1), BANDS, real(5)),
    Case(linalg.solve_banded, (1, 1), BANDS[:3] + 1j * real(3, 5), real(5, 2)),
    Case(linalg.solveh_banded, BANDS[:2] + 1j * real(2, 5), real(5)),
    Case(linalg.solveh_banded, BANDS[1:], real(5, 2), lower=True),
    Case(linalg.solve_toeplitz, (C[0], W), R),
    Case(linalg.solve_toeplitz, A[0], V),
    *(Case(f, a) for f in (linalg.inv, linalg.det) for a in (C, A32)),
    Case(linalg.det, STACK),
    Case(linalg.lstsq, TALL, real(4)),
    Case(linalg.lstsq, WIDE, real(2, 2), 1e-8),
    Case(linalg.lstsq, TALL, real(4, 2), lapack_driver="gelsy").through(lambda f, *args, **kw: f(*args, **kw)[:3]),
    Case(linalg.pinv, WIDE),
    Case(linalg.pinv, A, atol=2.7, return_rank=True),
    Case(linalg.pinvh, C, lower=False),
    *(Case(linalg.lu, a) for a in (SWAPPED, TALL, WIDE)),
    Case(linalg.lu, STACK[:, ::-1], permute_l=True),
    Case(linalg.lu, SWAPPED, p_indices=True),
    Case(linalg.lu_factor, np.float32(SWAPPED)),
    Case(linalg.cholesky, C),
    Case(linalg.cholesky, A32, lower=True),
    Case(linalg.cho_factor, A, True),
    Case(linalg.qr, A),
    Case(linalg.qr, WIDE, mode="economic", pivoting=True),
    Case(linalg.qr, TALL, mode="r"),
    Case(linalg.eigh, A),
    Case(linalg.eigh, C, lower=False),
    Case(linalg.eigh, A, subset_by_index=[1, 2]),
    Case(linalg.eigh, A, subset_by_value=(0, 4.2), eigvals_only=True),
    Case(linalg.eigh, A, driver="evd"),
    Case(linalg.eigh, C, D),
    *(Case(linalg.eigh, A, B, type=kind, lower=False).to_order(1) for kind in (2, 3)),
    Case(linalg.eigvalsh, C, lower=False),
    Case(linalg.eig, C),
    Case(linalg.eigvals, A),
    Case(linalg.svd, WIDE, False),
    Case(linalg.svd, A, lapack_driver="gesvd"),
    Case(linalg.svd, TALL, compute_uv=False),
    Case(linalg.svdvals, WIDE),
    Case(linalg.polar, WIDE),
    Case(linalg.polar, np.eye(3), "left"),
    Case(linalg.norm, W),
    Case(linalg.norm, TALL, 1, axis=0, keepdims=True),
    Case(linalg.norm, TALL, "nuc"),
    Case(linalg.expm, A - SHIFT).to_order(3),
    *(Case(linalg.expm, a) for a in (C - SHIFT, STACK - SHIFT, np.zeros((2, 2)), np.float32(A - SHIFT))),
    Case(linalg.expm, real(30, 30) / 5).to_order(1),
    Case(linalg.expm_frechet, A - SHIFT, B),
    Case(linalg.logm, A[:2, :2]),
    *(Case(linalg.logm, a).to_order(1) for a in (C[:2, :2], np.array([[1.0, -2], [2, 1]]))),
    *(Case(linalg.sqrtm, a) for a in (C, np.eye(2), np.array([[1.0, -2], [2, 1]]))),
    *(
        Case(f, a - SHIFT).to_order(1 + (a is A))
        for f in (linalg.cosm, linalg.sinm, linalg.coshm, linalg.sinhm)
        for a in (A, C)
    ),
    *(lean(Case(f, A - SHIFT)) for f in (linalg.tanm, linalg.tanhm)),
    lean(Case(linalg.fractional_matrix_power, A[:2, :2], 0.3)),
    Case(linalg.fractional_matrix_power, A - SHIFT, 2),
    Case(linalg.solve_sylvester, A, B[:2, :2], R),
    Case(linalg.solve_sylvester, C, D, A),
    Case(linalg.solve_continuous_lyapunov, C, D),
    Case(linalg.solve_discrete_lyapunov, C / 8, B),
    Case(linalg.solve_continuous_are, A - SHIFT, R, B, A[1:, 1:]).through(with_symmetric_costs),
    Case(linalg.solve_discrete_are, C[:2, :2] / 3, WIDE[:, :1], D[1:, 1:], A[2:, 2:], R[:2, :1]).through(
        with_symmetric_costs
    ),
    Case(linalg.block_diag, R, 2.0, W, constant(np.eye(2))),
    Case(linalg.toeplitz, W),
    Case(linalg.toeplitz, V, r=real(4)),
    Case(linalg.hankel, V),
    Case(linalg.hankel, V, real(2)),
    Case(linalg.circulant, R),
    Case(linalg.khatri_rao, TALL, WIDE),
    *since(
        STACKS,
        Case(linalg.solve, STACK, V),
        Case(linalg.solve_triangular, STACK, R),
        Case(linalg.solve_triangular, A, real(2, 3, 1)),
        Case(linalg.cho_solve, STACK, V).through(factored(linalg.cho_factor, lower=True)),
        Case(linalg.lu_solve, STACK[:, ::-1], R).through(factored(linalg.lu_factor)),
        Case(linalg.solve_banded, (1, 1), np.stack([BANDS[:3], 2 * BANDS[:3]]), real(5)).to_order(1),
        *(Case(f, STACK).to_order(1) for f in (linalg.inv, linalg.cholesky, linalg.eigh, linalg.svd, linalg.qr)),
        *(Case(f, STACK).to_order(1) for f in (linalg.sqrtm, linalg.pinv, linalg.polar, linalg.toeplitz)),
        Case(linalg.lstsq, real(2, 4, 3), real(4)).to_order(1),
        Case(linalg.solve_sylvester, STACK, B, A).to_order(1),
        Case(linalg.block_diag, STACK, R).to_order(1),
    ),
    *since((1, 17), Case(linalg.inv, C, assume_a="pos", lower=True)),
]
