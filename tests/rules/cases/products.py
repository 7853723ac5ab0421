"""Matrix, tensor and Einstein products."""

import numpy as np

from chainrules.rules.einsum import contract, strong_contract, writable_diagonal
from chainrules.rules.products import strong_matmul
from chainrules.testing import constant
from tests.rules.case import Case
from tests.rules.matrices import Draw

draw = Draw(0)
R, C, F = draw.real, draw.complex, draw.single

CASES = [
    Case(np.matmul, R(3), C(3)),
    Case(np.matmul, C(2, 3), R(3)),
    Case(np.matmul, C(3), C(3, 2)),
    Case(np.matmul, R(2, 3), R(3, 2)),
    Case(np.matmul, F(2, 3), F(3, 2)),
    Case(np.matmul, C(2, 2, 3), C(3)),
    Case(np.matmul, C(3), C(2, 3, 2)),
    Case(np.matmul, C(2, 2, 3), C(3, 2)),
    Case(np.matmul, C(2, 1, 2, 3), C(2, 3, 1)),
    Case(np.matmul, constant([[1, 2]]), R(2, 2)),
    Case(np.matmul, R(2, 0), R(0, 3)).to_order(0),
    Case(strong_matmul, C(2, 3), R(3, 2)),
    Case(np.linalg.matmul, R(2, 3), R(3)),
    Case(np.dot, 1.5, F(3)),
    Case(np.dot, C(3), C(3)),
    Case(np.dot, R(2, 2, 3), R(3, 2)),
    Case(np.dot, R(2, 3), C(2, 3, 2)),
    Case(np.vdot, C(2, 3), C(6)),
    Case(np.vdot, 2.0, 3.0),
    Case(np.inner, R(2, 3), C(2, 1, 3)),
    Case(np.inner, R(2, 3), R(3)),
    Case(np.inner, 2.0, R(2, 2)),
    Case(np.outer, R(2, 2), C(3)),
    Case(np.outer, 2.0, F(3)),
    Case(np.linalg.outer, R(2), R(3)),
    Case(np.kron, R(2, 2), C(3)),
    Case(np.kron, R(2), R(2, 1, 2)),
    Case(np.kron, 2.0, R(2)),
    Case(np.tensordot, R(2, 3, 2), C(3, 2)),
    Case(np.tensordot, R(2, 3), R(2), 0),
    Case(np.tensordot, R(2, 3), R(2, 3)),
    Case(np.tensordot, R(2, 3, 2), R(2, 3, 2), axes=([-1, 1], [0, 1])),
    Case(np.linalg.tensordot, R(2, 3), R(2, 2), axes=(0, 1)),
    Case(np.cross, C(2, 3), R(3)),
    Case(np.cross, R(3, 2), R(2, 3), axisa=0, axisc=0),
    Case(np.linalg.cross, R(3, 2), R(3, 1), axis=0),
    Case(np.trace, C(3, 3)),
    Case(np.trace, F(2, 3, 4), 1, -1, 1, float),
    Case(np.linalg.trace, R(2, 3, 3), offset=-1),
    Case(np.vecdot, C(2, 3), C(3)),
    Case(np.vecdot, R(3, 2), R(3), axis=0, keepdims=True),
    Case(np.linalg.vecdot, C(3, 2), R(3, 1), axis=-2),
    Case(np.linalg.multi_dot, [R(2, 3), R(3)]),
    Case(np.linalg.multi_dot, [R(2), C(2, 3), R(3, 1), R(1, 2), R(2)]),
    Case(np.linalg.multi_dot, (R(3, 1), R(1, 3), R(3, 2))),
    Case(contract, "ij,jk->ki", R(2, 3), C(3, 2)),
    Case(strong_contract, "i,i,i->", R(2), C(2), C(2)),
    Case(np.einsum, "ba,aC", R(2, 3), R(3, 2)),
    Case(np.einsum, "ij -> ji", R(2, 3)),
    Case(np.einsum, "iji", C(2, 3, 2)),
    Case(np.einsum, "ii", R(2, 2)),
    Case(np.einsum, "iii->i", R(2, 2, 2)),
    Case(writable_diagonal, R(2, 3, 2), 0, 2),
    Case(np.einsum, "...ii,i->...", R(2, 3, 3), C(3)),
    Case(np.einsum, "i...j,...j", R(2, 2, 1, 3), R(2, 3)),
    Case(np.einsum, "ij,ij->i", R(2, 1), R(1, 3)),
    Case(np.einsum, "ij,k->", R(2, 3), F(2)),
    Case(np.einsum, ",i", 2.0, F(2)),
    Case(np.einsum, "ij,j", constant(np.eye(2, dtype=bool)), R(2)),
    Case(np.einsum, R(2, 3), [27, 0], R(3, 2), [0, 1]),
    Case(np.einsum, R(2, 3), [..., 0], R(3, 2), [0, 1], [1, ...]),
    Case(np.einsum, "ij,jk,kl,l->i", R(2, 3), R(3, 2), C(2, 2), R(2), optimize=True),
    Case(np.einsum, "ij,jk,k", R(2, 3), R(1, 2), R(2), optimize=["einsum_path", (1, 2), (0, 1)]),
    Case(np.einsum, "i,j", F(2), F(3), dtype=float, order="F"),
]

if hasattr(np, "matvec"):
    CASES += [
        Case(np.matvec, C(2, 3), C(3)),
        Case(np.matvec, R(2, 3), R(2, 3)),
        Case(np.vecmat, C(2), C(2, 3)),
        Case(np.vecmat, C(2, 2), R(2, 2, 3)),
    ]
