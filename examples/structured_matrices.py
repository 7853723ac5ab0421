"""Diagonal, symmetric and low-rank matrix types whose gradients keep their structure, at the cost of their fields."""

import tracemalloc
from dataclasses import dataclass

import numpy as np

import chainrules as cr
from chainrules import ArrayLike, NoTangent, ProjectTo, Tangent, Thunk, rrule


@dataclass
class Diagonal(cr.ArrayStruct):
    d: np.ndarray

    @property
    def shape(self):
        return len(self.d), len(self.d)

    def to_dense(self):
        return np.diag(self.d)


@ProjectTo.register(Diagonal)
def project_diagonal(D, dD):
    return dD if isinstance(dD, Tangent) else Tangent(Diagonal, d=np.diagonal(dD))


def along_rows(d, x):
    """`d`, shaped to scale the rows of the vector or matrix `x`."""
    if x.shape[:1] != d.shape or x.ndim > 2:
        raise ValueError(f"a diagonal of length {len(d)} doesn't fit an operand of shape {x.shape}.")
    return d if x.ndim == 1 else d[:, None]


@Diagonal.implements(np.matmul, Diagonal, ArrayLike)
def diagonal_times(D, x):
    return along_rows(D.d, x) * x


@Diagonal.implements(np.matmul, ArrayLike, Diagonal)
def times_diagonal(x, D):
    return (D @ x.T).T


@Diagonal.implements(np.trace)
@Diagonal.implements(np.sum)
def diagonal_sum(D):
    return np.sum(D.d)


@Diagonal.implements(np.linalg.solve, Diagonal, ArrayLike)
def diagonal_solve(D, b):
    return b / along_rows(D.d, b)


@rrule.register(np.linalg.solve, Diagonal, ArrayLike)
def diagonal_solve_rrule(f, D, b):
    x = f(D, b)

    def diagonal_solve_pullback(dx):
        db = f(Diagonal(np.conj(D.d)), dx)
        dd = Thunk(lambda: -(db * np.conj(x)).reshape(len(x), -1).sum(axis=1))
        return NoTangent(), Tangent(Diagonal, d=dd), db

    return x, diagonal_solve_pullback


@dataclass
class Symmetric(cr.ArrayStruct):
    """It stores both triangles. The projection keeps its tangents symmetric."""

    data: np.ndarray

    def to_dense(self):
        return self.data


@ProjectTo.register(Symmetric)
def project_symmetric(S, dS):
    dense = dS.data if isinstance(dS, Tangent) else dS
    return Tangent(Symmetric, data=(dense + dense.T) / 2)


@Symmetric.implements(np.linalg.det)
def symmetric_det(S):
    return np.prod(np.linalg.eigvalsh(S.data))


# The body reads one triangle, so this rule is right only along symmetric changes: those that the checker makes.
@rrule.register(np.linalg.det, Symmetric)
def symmetric_det_rrule(f, S):
    y = f(S)
    return y, lambda dy: (NoTangent(), dy * y * np.linalg.inv(S.data))


@dataclass
class LowRank(cr.ArrayStruct):
    """`U @ V.T`. It has no `to_dense`, so a call that would build the matrix is an error."""

    U: np.ndarray
    V: np.ndarray

    @property
    def shape(self):
        return len(self.U), len(self.V)


@LowRank.implements(np.matmul, LowRank, ArrayLike)
def low_rank_times(A, x):
    return A.U @ (A.V.T @ x)


@cr.primitive
def energy(A, x):
    """Another library's function, for any real matrix. Its rule forms a dense cotangent."""
    return x @ (A @ x)


@rrule.register(energy)
def energy_rrule(f, A, x):
    return f(A, x), lambda dy: (NoTangent(), Thunk(lambda: dy * np.outer(x, x)), Thunk(lambda: dy * (A @ x + x @ A)))


cr.opt_out(energy, (Diagonal, LowRank))


def loss(D, A, x):
    return energy(D, x) + energy(A, np.linalg.solve(D, x)) + np.trace(D)


def main(n=1_000_000):
    rng = np.random.default_rng(0)

    def sample(n):
        return Diagonal(rng.uniform(1, 2, n)), LowRank(*rng.normal(size=(2, n, 2))), rng.normal(size=n)

    D, A, x = sample(4)
    M = rng.normal(size=(4, 4))
    S = Symmetric(M + M.T)
    cr.testing.test_rrule(np.linalg.solve, D, M, order=2)
    cr.testing.test_rrule(np.linalg.det, S, order=2)
    cr.testing.test_rrule(energy, S, x)
    cr.testing.test_grads(loss, D, A, x)

    # Structured and dense uses add up, and the sum has the argument's structure.
    dD = cr.grad(lambda D: np.trace(D) + np.sum(M * D))(D)
    assert np.allclose(dD.d, 1 + np.diagonal(M))
    dS = cr.grad(lambda S: energy(S, x) + np.sum(M * S))(S)
    assert np.allclose(dS.data, np.outer(x, x) + (M + M.T) / 2)

    D, A, x = sample(n)
    tracemalloc.start()
    dD, dA = cr.grad(loss, argnums=(0, 1))(D, A, x)
    floats = tracemalloc.get_traced_memory()[1] / 8
    tracemalloc.stop()
    z = x / D.d
    assert np.allclose(dD.d, x * x + 1 - (A @ z + LowRank(A.V, A.U) @ z) * z / D.d)
    assert np.allclose(dA.U, np.outer(z, z @ A.V))
    assert floats < 50 * n
    print(f"gradients for two {n} by {n} matrices, with a peak of {floats / n:.0f} n floats in memory")


if __name__ == "__main__":
    main()
