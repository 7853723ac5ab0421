import numpy as np
import pytest
import scipy.sparse.linalg

import chainrules as cr
from chainrules import testing
from chainrules.scipy import sparse
from chainrules.scipy.sparse import linalg
from chainrules.scipy.sparse.linalg import _direct, _operators, _solve_rule

RNG = np.random.default_rng(0)
A = scipy.sparse.csr_array([[3.0, 1.0, 0.0], [0.0, 4.0, -1.0], [0.5, 0.0, 2.0]])
B, D = RNG.normal(size=3), RNG.uniform(1, 2, 3)
TIGHT = {"rtol": 1e-13}


def laplacian(n):
    return scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")


def agrees(f, reference, x):
    """Value, both directions and both orders, against the same function in dense NumPy."""
    loss, expected = (lambda x, g=g: np.sum(np.abs(g(x) + 1) ** 3) for g in (f, reference))
    v = np.cos(np.arange(np.size(x))).reshape(np.shape(x))
    for transform in (
        lambda g: np.hstack(cr.value_and_grad(g)(x)),
        lambda g: cr.jvp(g, (x,), (v,))[1],
        lambda g: cr.hvp(g, x, v),
        lambda g: cr.grad(lambda x: np.sum(cr.grad(g)(x) * v))(x),
    ):
        np.testing.assert_allclose(transform(loss), transform(expected), rtol=1e-8)


@pytest.mark.parametrize(("a", "adjoint"), [(A, False), (A.tocsc() * (1 + 0.3j), True)])
def test_the_rule(a, adjoint):
    args = _operators.as_operator(a), B, adjoint, _direct.LU()
    testing.test_rrule(_solve_rule.solve, *args, order=2)
    testing.test_frule(_solve_rule.solve, *args, order=2)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (A, B),
        (A.tocsc(), np.stack([B, D], 1)),
        (A.tocoo(), B[:, None]),
        (A * (1 + 1j), B),
        (scipy.sparse.csr_matrix(A), B + 1j * D),
        (A.astype(np.float32), B.astype(np.float32)),
        (A.toarray(), B),
    ],
)
def test_spsolve(a, b):
    np.testing.assert_allclose(cr.vjp(linalg.spsolve, a, b)[0], linalg.spsolve(a, b), rtol=1e-6, strict=True)
    testing.test_rrule(linalg.spsolve, *((a, b) if sparse.issparse(a) else (testing.constant(a), b)))
    testing.test_frule(linalg.spsolve, *((a, b) if sparse.issparse(a) else (testing.constant(a), b)))


@pytest.mark.parametrize(("lower", "unit_diagonal"), [(True, False), (False, True)])
def test_spsolve_triangular(lower, unit_diagonal):
    a = (sparse.tril if lower else sparse.triu)(A, format="csr")
    options = {"lower": lower, "unit_diagonal": unit_diagonal}
    testing.test_rrule(linalg.spsolve_triangular, a, B, fkwargs=options)
    with pytest.raises(cr.NoRuleError, match="both triangles"):
        cr.vjp(linalg.spsolve_triangular, A, B)


def test_all_solves_share_one_factorisation(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda *args, **kwargs: calls.append(1) or splu(*args, **kwargs))
    cr.hvp(lambda d: np.sum(linalg.spsolve(A + sparse.diags_array(d), B) ** 2), D, B)
    assert len(calls) == 1


def test_factorisations():
    def dense(d):
        a = (1 + 1j) * A.toarray() + np.diag(d)
        return np.linalg.solve(a.T, np.linalg.solve(a.conj().T, np.linalg.solve(a, d)))

    def factored(d):
        lu = linalg.splu(((1 + 1j) * A + sparse.diags_array(d)).tocsc())
        return lu.solve(lu.solve(lu.solve(d), "H"), trans="T")

    agrees(factored, dense, D)
    agrees(lambda b: linalg.factorized(A)(b), lambda b: np.linalg.solve(A.toarray(), b), B)
    assert isinstance(linalg.splu(A.tocsc()), scipy.sparse.linalg.SuperLU)


@pytest.mark.parametrize("n", [2, 30])
def test_a_singular_matrix_is_refused_even_if_rounding_hides_it(n):
    difference = scipy.sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    with pytest.raises(cr.DifferentiationError, match="singular"):
        conductances = np.random.default_rng(n).uniform(1, 2, n - 1)
        cr.vjp(lambda k: linalg.spsolve(difference.T @ sparse.diags_array(k) @ difference, np.ones(n)), conductances)


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_a_penalty_on_the_diagonal_is_not_singular(format):
    a = (laplacian(5) + scipy.sparse.diags_array([1e30, 0, 0, 0, 1e30])).asformat(format)
    np.testing.assert_allclose(cr.grad(lambda b: linalg.spsolve(a, b)[2])(np.ones(5)), [0, 0.5, 1, 0.5, 0], atol=1e-12)


@pytest.mark.parametrize("form", ["sparse", "dense", "functions", "converted"])
@pytest.mark.parametrize("name", ["cg", "gmres", "bicgstab"])
def test_krylov_solvers(name, form):
    base = laplacian(3) if name == "cg" else A * (1 + 0.2j) if name == "gmres" else A

    def f(d):
        a = base + sparse.diags_array(d)
        if form == "functions":
            a = linalg.LinearOperator((3, 3), matvec=lambda x: base @ x + d * x)
        a = a.toarray() if form == "dense" else linalg.aslinearoperator(a) if form == "converted" else a
        x, info = getattr(linalg, name)(a, d * B, x0=d, M=sparse.diags_array(1 / (3 + d)), **TIGHT)
        assert info == 0
        return x

    agrees(f, lambda d: np.linalg.solve(base.toarray() + np.diag(d), d * B), D)


@pytest.mark.parametrize("name", ["cg", "gmres", "bicgstab"])
def test_krylov_rules(name):
    testing.test_rrule(getattr(linalg, name), testing.constant(laplacian(3)), B, fkwargs=TIGHT, order=2)
    testing.test_frule(getattr(linalg, name), testing.constant(laplacian(3)), B, fkwargs=TIGHT, order=2)


@pytest.mark.parametrize("name", ["cg", "gmres", "bicgstab"])
def test_an_absolute_tolerance_does_not_swallow_a_small_cotangent(name):
    a = laplacian(10)
    found = cr.grad(lambda b: 1e-30 * getattr(linalg, name)(a, b, rtol=0, atol=1e-9)[0][0])(np.ones(10))
    np.testing.assert_allclose(found, 1e-30 * np.linalg.inv(a.toarray())[0], rtol=1e-7)


def test_cg_does_not_take_an_operator_for_its_own_adjoint():
    a = 4 * np.eye(3) + 0.1 * np.eye(3, k=1)
    with_adjoint = scipy.sparse.linalg.aslinearoperator(a)
    symmetric = scipy.sparse.linalg.LinearOperator((3, 3), lambda x: (a + a.T) @ x)
    for operator, matrix in ((with_adjoint, a), (symmetric, a + a.T)):
        found = cr.grad(lambda b: linalg.cg(operator, b, rtol=1e-9)[0][0])(B)  # noqa: B023
        np.testing.assert_allclose(found, np.linalg.inv(matrix)[0], atol=1e-8)


def test_plain_operators_and_preconditioners():
    factors = scipy.sparse.linalg.spilu(A.tocsc())
    m = scipy.sparse.linalg.LinearOperator((3, 3), factors.solve)
    a = scipy.sparse.linalg.aslinearoperator(A)
    agrees(lambda b: linalg.gmres(a, b, M=m, **TIGHT)[0], lambda b: np.linalg.solve(A.toarray(), b), B)
    with pytest.raises(cr.DifferentiationError, match="rmatvec"):
        cr.grad(lambda b: linalg.gmres(m, b)[0][0])(B)


@pytest.mark.parametrize("name", ["cg", "gmres"])
def test_no_convergence_is_an_error(name):
    with pytest.raises(cr.DifferentiationError, match="did not converge"):
        cr.grad(lambda b: getattr(linalg, name)(laplacian(200), b, maxiter=2)[0][0])(np.ones(200))


def test_an_operator_that_changed_after_the_solve_is_an_error():
    a = scipy.sparse.csr_array([[4.0, 1.0], [0.0, 3.0]])
    _, pullback = cr.vjp(lambda b: linalg.gmres(linalg.aslinearoperator(a), b, rtol=1e-12)[0], np.ones(2))
    np.testing.assert_allclose(a.T @ pullback(np.ones(2))[0], 1)
    a.data *= 3
    with pytest.raises(cr.DifferentiationError, match="has changed since"):
        pullback(np.ones(2))


@pytest.mark.parametrize(
    ("ord", "axis"), [(None, None), ("fro", (1, 0)), (1, None), (-np.inf, None), (np.inf, (1, 0)), (1, -1), (None, 0)]
)
def test_norm(ord, axis):
    a = A[:2] * (1 + 0.5j)
    np.testing.assert_allclose(
        cr.vjp(lambda a: linalg.norm(a, ord, axis), a)[0], linalg.norm(a, ord, axis), strict=True
    )
    agrees(lambda d: linalg.norm(a * d, ord, axis), lambda d: np.linalg.norm(a.toarray() * d, ord, axis), D)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_inv():
    a = scipy.sparse.csc_matrix(A)
    assert type(cr.vjp(linalg.inv, a)[0]) is type(linalg.inv(a))
    agrees(lambda d: linalg.inv(A * d).toarray(), lambda d: np.linalg.inv(A.toarray() * d), D)


def test_expm_multiply():
    def dense(d):
        return cr.scipy.linalg.expm(-A.toarray() * (d - D[0]) / 2) @ d

    agrees(lambda d: linalg.expm_multiply(-A * (d - D[0]) / 2, d), dense, D)
    for a, times in ((A * 1j, {}), (-A.toarray(), {"start": 0.5, "stop": 1, "num": 2, "endpoint": False})):
        found = cr.vjp(lambda b: linalg.expm_multiply(a, b, **times), np.eye(3, 2))[0]  # noqa: B023
        np.testing.assert_allclose(found, linalg.expm_multiply(a, np.eye(3, 2), **times), atol=1e-13, strict=True)


@pytest.mark.parametrize("f", [lambda a: linalg.norm(a, 2), lambda a: linalg.expm_multiply(a, A)])
def test_options_without_a_rule(f):
    with pytest.raises(cr.NoRuleError):
        cr.vjp(f, A)


@pytest.mark.parametrize("name", ["cg", "gmres", "bicgstab"])
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e-25), (np.float32, 1e25), (float, 1e-200)])
def test_a_cotangent_whose_square_is_out_of_range(name, dtype, size):
    a, b = (laplacian(20) + scipy.sparse.eye_array(20)).astype(dtype), np.ones(20, dtype)
    found = cr.grad(lambda b: size * getattr(linalg, name)(a, b)[0].sum())(b)
    np.testing.assert_allclose(found, size * np.linalg.solve(a.toarray(), b), rtol=1e-3)


def test_a_preconditioners_transpose_is_used_or_asked_for():
    a = (scipy.sparse.eye_array(400, k=1) + scipy.sparse.eye_array(400, k=-399)).tocsc()  # no Krylov space is small
    factors = scipy.sparse.linalg.splu(a)

    def slope(*transpose):
        m = scipy.sparse.linalg.LinearOperator(a.shape, factors.solve, *transpose)
        return cr.grad(lambda b: linalg.gmres(a, b, M=m, restart=2, maxiter=3)[0][0])(np.ones(400))

    exact = np.linalg.inv(a.toarray())[0]
    np.testing.assert_allclose(slope(lambda x: factors.solve(x, "H")), exact, atol=1e-9)
    with pytest.raises(cr.DifferentiationError, match="Give M an rmatvec"):
        slope()
