import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import chainrules as cr
from chainrules import testing
from chainrules.scipy import sparse
from chainrules.scipy.sparse import linalg
from chainrules.scipy.sparse.linalg import _eigen
from tests.scipy.closed_forms import agrees

P, N = np.array([1.3, 0.7]), 8
RAMP = np.linspace(1, 2, N)


def chain(p, coupling=1.0):
    off = coupling * p[1] * np.ones(N - 1)
    return sparse.diags_array([3 + RAMP ** p[0], -off, -np.conj(off)], offsets=[0, 1, -1]).tocsc()


def summary(values, vectors):
    return np.append(values, np.abs(vectors) ** 2)


def lowest(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return values[:2], vectors[:, :2]


@pytest.mark.parametrize("check", [testing.test_rrule, testing.test_frule])
def test_the_rule(check):
    values, vectors = lowest(chain(P).toarray())
    check(_eigen.pseudo_solve, RAMP, _eigen.Pair(chain(P), np.eye(N), values[0], vectors[:, 0]), order=2)


FORMS = {
    "sparse": lambda a: linalg.eigsh(a, 2, sigma=0),
    "dense": lambda a: linalg.eigsh(a.toarray(), 2, which="SA"),
    "operator": lambda a: linalg.eigsh(linalg.LinearOperator(a.shape, lambda x: a @ x, dtype=float), 2, which="SA"),
}


@pytest.mark.parametrize("form", FORMS)
def test_pairs(form):
    exact = lambda p: summary(*lowest(chain(p).toarray()))  # noqa: E731
    agrees(lambda p: summary(*FORMS[form](chain(p))), exact, P, order=1 + (form == "sparse"))


def test_a_complex_matrix():
    def solved(p):
        return summary(*linalg.eigsh(chain(p, np.exp(1j * p[0])), 1, which="SA"))

    agrees(solved, lambda p: summary(*(x[..., :1] for x in lowest(chain(p).toarray()))), P, order=1)


def test_a_mass_matrix():
    def exact(p):
        root = (RAMP * p[0] + 1) ** -0.5
        values, vectors = lowest(root[:, None] * chain(p).toarray() * root)
        return summary(values, root[:, None] * vectors)

    agrees(lambda p: summary(*linalg.eigsh(chain(p), 2, sparse.diags_array(RAMP * p[0] + 1), sigma=0)), exact, P)


def test_values_alone_come_in_scipys_order():
    solved = cr.adapt(lambda p: scipy.sparse.linalg.eigsh(chain(p), 2, which="SA", return_eigenvectors=False))
    agrees(solved, lambda p: lowest(chain(p).toarray())[0][::-1], P)


def drum(tension):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(4, 4))
    return linalg.eigsh(sparse.kronsum(tension * line, line).tocsc(), 3, sigma=0)


def test_repeated_eigenvalues_share_and_their_vectors_are_loud():
    low, high = 2 - 2 * np.cos(np.pi * np.array([1, 2]) / 5)
    values, vectors = cr.jvp(drum, (1.0,), (1.0,))[1]
    np.testing.assert_allclose(values, [low, (low + high) / 2, (low + high) / 2])
    assert np.allclose(vectors[:, 0], 0) and np.isnan(vectors[:, 1:]).all()
    assert cr.grad(lambda s: drum(s)[0].sum() + drum(s)[1][0, 0])(1.0) == pytest.approx(2 * low + high)
    with pytest.raises(cr.DifferentiationError, match="is repeated"):
        cr.grad(lambda s: drum(s)[1][0, 1])(1.0)


def test_refusals():
    with pytest.raises(cr.DifferentiationError, match="not Hermitian"):
        cr.grad(lambda p: linalg.eigsh(sparse.triu(chain(p)), 1)[0][0])(P)
    with pytest.raises(cr.NoRuleError, match="buckling"):
        cr.grad(lambda p: linalg.eigsh(chain(p), 1, chain(P), sigma=1, mode="buckling")[0][0])(P)
