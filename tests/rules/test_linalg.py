"""numpy.linalg where it is hard: singular matrices, repeated values, kinks, masked stacks, size and third order."""

import functools

import numpy as np
import pytest
from numpy import linalg

import chainrules as cr
from chainrules import testing
from chainrules.rules.linalg.triangular import solve_triangular
from tests.rules.case import assert_same
from tests.rules.matrices import Draw

draw = Draw(0)
WEIGHTS = draw.real(3, 3)
REPEATED = [np.diag([2.0, 2.0, 5.0]), draw.hermitian(draw.real(3, 3), [2, 2, 5])]


def close(value, expected):
    np.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-11)


def forward_gradient(f, x):
    return np.reshape([cr.jvp(f, (x,), (e.reshape(x.shape),))[1] for e in np.eye(x.size)], x.shape)


def check_gradient(f, x, expected):
    close(cr.grad(f)(x), expected)
    close(forward_gradient(f, x), expected)


def slope(f, x, dx, step=1e-5):
    return (f(x + step * dx) - f(x - step * dx)) / (2 * step)


def symmetric(a):
    return (a + a.T) / 2


def squares(y):
    """A smooth scalar of every float in a result."""
    parts = [part for part in (y if isinstance(y, tuple) else (y,)) if part.dtype.kind in "fc"]
    return sum(
        np.sum(np.real((part + 0.5 + 0.25j) ** 2 * np.cos(np.arange(part.size)).reshape(part.shape))) for part in parts
    )


SQUARE = {
    "solve": lambda a: linalg.solve(a, a[..., :1] ** 2),
    "inv": linalg.inv,
    "det": linalg.det,
    "slogdet": linalg.slogdet,
    "cholesky": linalg.cholesky,
    "eigh": linalg.eigh,
    "eig": linalg.eig,
}
ANY_SHAPE = {
    "qr": linalg.qr,
    "complete": lambda a: linalg.qr(a, "complete"),
    "svd": lambda a: linalg.svd(a, full_matrices=False),
    "svdvals": linalg.svdvals,
    "pinv": linalg.pinv,
    "norm": linalg.matrix_norm,
}
FUNCTIONS = {**SQUARE, **ANY_SHAPE, "lstsq": lambda a: linalg.lstsq(a, a[:, 0] ** 2)}


def example(name, draw, like, m, n, stack=()):
    return draw.hermitian(like(*stack, n, n)) if name in SQUARE else draw.conditioned(like(*stack, m, n))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_third_order(name):
    draw = Draw(1)
    a = example(name, draw, draw.complex, 3, 2)
    u, v = draw.complex(2, *a.shape)

    def second(a):
        return np.vdot(u, cr.hvp(lambda a: squares(FUNCTIONS[name](a)), a, v)).real

    testing.test_grads(lambda t: second(a + t * u), 0.0)


@pytest.mark.parametrize("name", [*SQUARE, *ANY_SHAPE])
@pytest.mark.parametrize("seed", range(4))
def test_random_shapes(name, seed):
    draw = Draw(seed)
    like = draw.complex if seed % 2 else draw.real
    a = example(name, draw, like, *draw.rng.integers(1, 9, size=2), stack=[(), (2,), (1, 2)][seed % 3])
    da = like(*a.shape)

    def along(t):
        return squares(FUNCTIONS[name](a + t * da))

    testing.test_grads(along, 0.0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_empty_matrices(name):
    for shape in [(0, 0), (0, 2, 2)] if name in SQUARE else [(3, 0), (0, 2, 3)] if name != "lstsq" else [(0, 2)]:
        a = np.ones(shape)
        assert cr.grad(lambda a: squares(FUNCTIONS[name](a)))(a).shape == shape
        assert_same(cr.jvp(FUNCTIONS[name], (a,), (a,))[0], FUNCTIONS[name](a))


@pytest.mark.parametrize("lower", [True, False])
def test_block_substitution(lower):
    t, b = draw.complex(2, 70, 70) + 20 * np.eye(70), draw.real(70, 3)
    assert_same(solve_triangular(t, b, lower), linalg.solve(np.tril(t) if lower else np.triu(t), b))


@pytest.mark.parametrize("upper", [False, True])
def test_the_blocked_pullback_of_cholesky_is_the_adjoint(upper):
    a, da, dy = draw.hermitian(draw.complex(2, 70, 70)), *draw.complex(2, 2, 70, 70)
    f = functools.partial(linalg.cholesky, upper=upper)
    close(np.vdot(cr.vjp(f, a)[1](dy)[0], da).real, np.vdot(dy, cr.jvp(f, (a,), (da,))[1]).real)


def test_large_cholesky_gives_the_gradient_of_logdet():
    a = draw.hermitian(draw.real(70, 70))
    close(cr.grad(lambda a: 2 * np.sum(np.log(np.diag(linalg.cholesky(symmetric(a))))))(a), linalg.inv(a))


@pytest.mark.parametrize("f", [linalg.cholesky, linalg.eigvalsh])
def test_the_unread_triangle_has_no_gradient(f):
    a = np.array([[4.0, np.nan], [2.0, 5.0]])
    gradient = cr.grad(lambda a: np.sum(f(a) ** 3))(a)
    assert gradient[0, 1] == 0
    close(gradient, cr.grad(lambda a: np.sum(f(a) ** 3))(np.nan_to_num(a)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["solve", "inv", "det", "slogdet", "qr", "norm"])
def test_a_masked_matrix_of_nan_has_no_gradient(name):
    a = np.stack([draw.hermitian(draw.real(2, 2)), np.full((2, 2), np.nan)])

    def first(a):
        y = FUNCTIONS[name](a)
        return squares((y[-1] if isinstance(y, tuple) else y)[0])

    check_gradient(first, a, [cr.grad(first)(a[:1])[0], np.zeros((2, 2))])


def test_slogdet_of_a_singular_matrix_spoils_only_its_own_gradient():
    a = np.stack([2 * np.eye(2), np.ones((2, 2))])
    check_gradient(lambda a: linalg.slogdet(a)[1][0], a, [np.eye(2) / 2, np.zeros((2, 2))])
    assert np.isnan(cr.grad(lambda a: linalg.slogdet(a)[1][1])(a)[1]).all()


@pytest.mark.parametrize("values", [[3, 2, 0], [3, 0, 0], [0, 0, 0], [3, 1e-9, 1e-13]])
def test_det_of_a_singular_matrix_to_third_order(values):
    a = draw.conditioned(draw.real(3, 3), values)

    def triple_product(a):
        return np.cross(a[0], a[1]) @ a[2]

    check_gradient(linalg.det, a, cr.grad(triple_product)(a))
    close(cr.hessian(linalg.det)(a), cr.hessian(triple_product)(a))
    third = [cr.grad(lambda a, f=f: np.sum(cr.hvp(f, a, WEIGHTS) * WEIGHTS.T))(a) for f in (linalg.det, triple_product)]
    close(*third)


def test_cofactors_where_det_underflows():
    np.testing.assert_allclose(cr.grad(linalg.det)(1e-120 * np.eye(3)), 1e-240 * np.eye(3), rtol=1e-12)


def test_a_derivative_of_det_that_would_not_fit_in_memory_is_refused():
    a = np.eye(500)
    with pytest.raises(cr.DifferentiationError, match="slogdet"):
        cr.jvp(lambda a: cr.hvp(linalg.det, a, a), (a,), (a,))


@pytest.mark.parametrize("a", REPEATED)
class TestRepeatedValues:
    @pytest.mark.parametrize("values", [linalg.eigvalsh, linalg.eigvals, linalg.svdvals, lambda a: linalg.svd(a).S])
    def test_a_symmetric_function_of_the_values(self, a, values):
        check_gradient(lambda a: np.sum(values(symmetric(a)) ** 3).real, a, 3 * a @ a)

    def test_ties_share_equally(self, a):
        check_gradient(lambda a: linalg.eigvalsh(symmetric(a))[0], a, (5 * np.eye(3) - a) / 6)

    @pytest.mark.parametrize("vector", [lambda a: linalg.eigh(a)[1][:, 2], lambda a: linalg.svd(a)[0][:, 0]])
    def test_the_vector_of_a_simple_value(self, a, vector):
        testing.test_grads(lambda a: np.outer(vector(a), vector(a)), a)

    def test_the_hessian_of_a_simple_value(self, a):
        testing.test_grads(cr.grad(lambda a: linalg.eigvalsh(a)[2]), a)

    def test_the_span_of_the_repeated_vectors(self, a):
        def through(columns):
            return lambda a: np.sum(WEIGHTS * ((v := linalg.eigh(a)[1][:, columns]) @ v.T))

        close(cr.grad(through(slice(2)))(a), -cr.grad(through(slice(2, 3)))(a))

    def test_the_polar_factor(self, a):
        def polar(a):
            u, _, vh = linalg.svd(a)
            return np.sum(WEIGHTS * (u @ vh))

        def by_newton(a):
            for _ in range(8):
                a = (a + linalg.inv(a).T) / 2
            return np.sum(WEIGHTS * a)

        close(cr.grad(polar)(a), cr.grad(by_newton)(a))

    @pytest.mark.parametrize("decompose", [linalg.eigh, linalg.eig, lambda a: linalg.svd(a)[1::-1]])
    def test_a_function_of_the_matrix_is_never_a_wrong_number(self, a, decompose):
        def f(a):
            w, v = decompose(a)
            return np.sum(WEIGHTS * ((v * w**2) @ linalg.inv(v))).real

        with pytest.raises(cr.DifferentiationError, match="repeated"):
            cr.grad(f)(a)
        assert np.isnan(cr.jvp(f, (a,), (WEIGHTS,))[1])

    def test_a_repeated_vector_has_no_derivative(self, a):
        with pytest.raises(cr.DifferentiationError, match="repeated"):
            cr.grad(lambda a: WEIGHTS[0] @ linalg.eigh(a)[1][:, 0])(a)

    @pytest.mark.parametrize("values", [linalg.eigvalsh, linalg.svdvals, lambda a: linalg.svd(a).S])
    @pytest.mark.parametrize("centre", [0, 2])  # at 2, the gradient has no part in the repeated values
    def test_the_hessian_of_a_symmetric_function_of_the_values(self, a, values, centre):
        def f(a):
            w = values(a) - centre
            return np.sum(w**2) + np.sum(w**3) ** 2

        np.testing.assert_allclose(cr.hvp(f, a, WEIGHTS), slope(cr.grad(f), a, WEIGHTS), rtol=1e-7, atol=1e-5)

    def test_the_hessian_of_eigvals_is_never_a_wrong_number(self, a):
        assert np.isnan(cr.hvp(lambda a: np.sum(linalg.eigvals(a) ** 3).real, a, WEIGHTS)[:2]).all()


def test_a_kernel_matrix_whose_small_eigenvalues_crowd_together():
    t = np.linspace(0, 1, 12)
    y = np.sin(5 * t)

    def kernel(p):
        return np.exp(-p * (t[:, None] - t) ** 2) + 1e-6 * np.eye(12)

    def by_eigh(p):
        w, v = linalg.eigh(kernel(p))
        return np.sum((y @ v) ** 2 / w + np.log(w))

    expected = cr.grad(lambda p: y @ linalg.solve(kernel(p), y) + linalg.slogdet(kernel(p))[1])(0.5)
    assert cr.grad(by_eigh)(0.5) == pytest.approx(expected, rel=1e-6)


def test_the_hessian_of_an_elastic_energy_at_rest():
    rest = np.stack([np.eye(3), linalg.qr(WEIGHTS).Q])
    strain = draw.real(2, 3, 3)
    expected = strain + rest @ strain.mT @ rest
    close(cr.hvp(lambda a: np.sum((linalg.svdvals(a) - 1) ** 2), rest, strain), expected)


def forward_derivative(f):
    return lambda t: cr.jvp(f, (t,), (1.0,))[1]


@pytest.mark.parametrize("values", [linalg.eigvalsh, linalg.svdvals, lambda a: linalg.svd(a).S])
@pytest.mark.parametrize(
    ("outer", "inner"), [(cr.grad, cr.grad), (cr.grad, forward_derivative), (forward_derivative, forward_derivative)]
)
def test_only_forward_over_reverse_mode_goes_through_repeated_values(values, outer, inner):
    def energy(t):
        return np.sum((values(np.eye(2) + t * np.array([[0.0, 1.0], [1.0, 0.0]])) - 1) ** 2)

    close(forward_derivative(cr.grad(energy))(0.0), 4)
    with pytest.raises(cr.DifferentiationError, match="hvp"):
        outer(inner(energy))(0.0)


def test_eigvals_of_a_large_matrix_keep_their_order():
    a = draw.real(200, 200)
    close(cr.vjp(linalg.eigvals, a)[0], linalg.eigvals(a))


def test_small_values_are_not_ties():
    a = np.diag([1.0, 1e-20, 3e-20])
    for values in (linalg.eigvalsh, linalg.svdvals):
        check_gradient(lambda a, values=values: np.sum(np.log(values(a))), a, linalg.inv(a))


def test_a_defective_eigenvalue_has_no_derivative():
    jordan = np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 5]])
    for a in (jordan, WEIGHTS @ jordan @ linalg.inv(WEIGHTS)):
        assert np.isnan(cr.grad(lambda a: np.sum(linalg.eigvals(a) ** 2).real)(a)).any()
        testing.test_grads(lambda a: np.max(linalg.eigvals(a).real), a)


def test_qr_after_a_dependent_column_is_never_a_wrong_number():
    def f(a):
        return np.sum(linalg.qr(a).R ** 2)

    a = np.array([[0.1, 0.3, 3], [0.2, 0.6, 1], [0.7, 2.1, 2]])
    assert np.isnan(cr.grad(f)(a)).any()
    assert np.isnan(forward_gradient(f, a)).any()
    wide = np.array([[1.0, 2, 3], [2, 4, 1]])  # the first column settles all of Q
    check_gradient(f, wide, 2 * wide)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("size", [5, 40])
def test_a_zero_on_the_diagonal_of_a_triangle_gives_nan(lower, size):
    for seed in range(10):
        t = Draw(seed).real(size, size)
        t[1, 1] = 0
        assert np.isnan(solve_triangular(t, np.ones((size, 1)), lower)).any()


def test_qr_with_columns_of_very_different_sizes():
    a = draw.conditioned(draw.real(3, 3)) * [1, 1e-20, 1e20]
    check_gradient(lambda a: np.sum(np.log(np.abs(np.diag(linalg.qr(a).R)))), a, linalg.inv(a).T)


def test_a_phase_that_nothing_fixes():
    a = np.diag([1.0, 2.0, 3.0]) + 0j
    testing.test_grads(lambda a: np.outer(v := linalg.eigh(a)[1][:, 1], v.conj()), a)
    with pytest.raises(cr.DifferentiationError, match="phase"):
        cr.grad(lambda a: linalg.eigh(a)[1][1, 1].imag)(a)


@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (2, 3)])
def test_the_null_vector_of_a_rank_two_matrix(shape):
    a = draw.conditioned(draw.real(*shape), [3, 1, 0][: min(shape)])
    testing.test_grads(lambda a: np.outer(v := linalg.svd(a).Vh[-1], v), a)


def test_the_best_rank_one_fit_of_a_rank_one_matrix():
    def fit(a):
        u, s, vh = linalg.svd(a)
        return s[0] * np.outer(u[:, 0], vh[0])

    testing.test_grads(fit, np.outer([1.0, 0, 0], [3.0, 0, 0, 0]))


def test_the_vectors_of_a_zero_singular_value_are_never_a_wrong_number():
    def rebuilt(a):
        u, s, vh = linalg.svd(a, full_matrices=False)
        return np.sum(u * s @ vh)

    check_gradient(rebuilt, np.diag([1.0, 0.0]), np.ones((2, 2)))
    tall = np.eye(3, 2) * [1.0, 0.0]
    with pytest.raises(cr.DifferentiationError, match="singular value of 0"):
        cr.grad(rebuilt)(tall)
    assert np.isnan(cr.jvp(rebuilt, (tall,), (np.ones((3, 2)),))[1])


def test_only_the_span_of_the_extra_columns_has_a_derivative():
    a, weights = draw.real(4, 2), draw.real(4, 4)
    span = cr.grad(lambda a: np.sum(weights * ((u := linalg.svd(a).U[:, 2:]) @ u.T)))(a)
    close(span, cr.grad(lambda a: -np.sum(weights * (a @ linalg.pinv(a))))(a))
    with pytest.raises(cr.DifferentiationError, match="full_matrices=False"):
        cr.grad(lambda a: np.sum(weights * linalg.svd(a).U))(a)
    a = draw.real(6, 4)  # too square for LAPACK to start with a QR
    assert np.isnan(cr.jvp(lambda a: linalg.svd(a).U, (a,), (a**2,))[1][:, 4:]).all()


@pytest.mark.parametrize("rcond", [None, 1e-6])
def test_pinv_of_the_identity_to_second_order(rcond):
    hessians = [
        cr.hessian(lambda a, f=f: np.sum(WEIGHTS * f(a)))(np.eye(3))
        for f in (lambda a: linalg.pinv(a, rcond), linalg.inv)
    ]
    close(*hessians)


@pytest.mark.parametrize("values", [[3, 1, 0], [3, 0, 0], [3, 3, 0], [0, 0, 0]])
def test_pinv_and_lstsq_of_a_rank_deficient_matrix(values):
    a, b = draw.conditioned(draw.real(4, 3), values), draw.real(4)
    if any(values):
        testing.test_grads(lambda a: linalg.pinv(a, 0.1), a)
        testing.test_grads(lambda a, b: linalg.lstsq(a, b, 0.1)[0], a, b)
    check_gradient(lambda b: np.sum(linalg.lstsq(a, b)[0]), b, linalg.pinv(a).sum(axis=0))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("order", [None, 1, 2, 3, 0.5, -1, np.inf, -np.inf, "fro", "nuc", -2])
def test_every_norm_has_slope_zero_at_zero(order):
    shapes = [(2, 3)] if isinstance(order, str) else [(3,)] if order in (3, 0.5) else [(3,), (2, 3)]
    for shape in shapes:
        check_gradient(lambda x: linalg.norm(x, order), np.zeros(shape), np.zeros(shape))


def test_matrix_norms_take_the_least_subgradient():
    rank_one = np.array([[1.0, 2.0], [2.0, 4.0]])
    check_gradient(lambda a: linalg.norm(a, "nuc"), rank_one, rank_one / 5)
    rotation = linalg.qr(WEIGHTS).Q
    check_gradient(lambda a: linalg.norm(a, 2), rotation, rotation / 3)
    check_gradient(lambda x: linalg.norm(x, np.inf), np.array([2.0, -2.0, 1.0]), [0.5, -0.5, 0.0])


def test_cond_of_a_singular_matrix_is_infinite():
    for p in (None, 1, "fro"):
        assert cr.vjp(lambda a, p=p: linalg.cond(a, p), np.zeros((2, 2)))[0] == np.inf


@pytest.mark.parametrize(
    "call",
    [
        lambda x: linalg.norm(x, 3),
        lambda x: linalg.norm(x[0], "fro"),
        lambda x: linalg.norm(x[None], 1),
        lambda x: linalg.norm(x, axis=(0, 0)),
        lambda x: linalg.matrix_power(x, 1),
        lambda x: linalg.matrix_power(x[:, :2], 0.5),
        lambda x: linalg.inv(x[:, :2]),
        lambda x: linalg.cond(x, 1),
        lambda x: linalg.qr(x[0]),
        lambda x: linalg.pinv(x, 0.1, rtol=0.1),
        lambda x: linalg.tensorinv(x, 0),
        lambda x: linalg.tensorsolve(x, x[:, 0]),
    ],
)
def test_what_numpy_refuses_is_refused(call):
    x = np.ones((2, 3))
    with pytest.raises((ValueError, TypeError)) as plain:
        call(x)
    with pytest.raises(plain.type):
        cr.vjp(call, x)


@pytest.mark.parametrize("shape", [(2, 4), (5, 3), (2, 6, 2)])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_the_extra_vectors_of_a_full_svd_in_forward_mode(shape, imaginary):
    a, da = (draw.real(*shape) + imaginary * draw.real(*shape) for _ in range(2))

    def extra(a):
        u, s, vh = linalg.svd(a)
        return u[..., s.shape[-1] :] if shape[-2] > shape[-1] else vh[..., s.shape[-1] :, :]

    np.testing.assert_allclose(cr.jvp(extra, (a,), (da,))[1], slope(extra, a, da), atol=1e-6)


@pytest.mark.parametrize("uplo", "LU")
def test_the_phases_of_a_block_diagonal_matrix_in_forward_mode(uplo):
    a, da = (np.kron(np.eye(2), np.ones((2, 2))) * (draw.real(4, 4) + 1j * draw.real(4, 4)) for _ in range(2))

    def vectors(a):
        return linalg.eigh(a, uplo)[1]

    np.testing.assert_allclose(cr.jvp(vectors, (a,), (da,))[1], slope(vectors, a, da), atol=1e-6)


@pytest.mark.parametrize("order", [1.0, 2.0, 2.5])
def test_the_derivative_of_a_norm_by_its_order(order):
    x = np.array([0.0, -2.0, 3.0])
    expected = slope(lambda p: linalg.norm(x, p), order, 1.0)
    np.testing.assert_allclose(cr.grad(linalg.norm, (0, 1))(x, order)[1], expected, rtol=1e-6)
    with pytest.raises(cr.DifferentiationError):  # NumPy hands over no call in which only `ord` is traced
        cr.grad(lambda p: linalg.norm(x, p))(order)
    for f in (linalg.norm, linalg.cond):
        _, pullback = cr.rrule(f, WEIGHTS, 2.0)  # a matrix's order only picks the norm
        close(cr.unthunk(pullback(1.0)[1]), cr.grad(f)(WEIGHTS, 2))


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("columns", [(), (3,)])
def test_solving_with_a_large_triangle(lower, columns):
    rng = np.random.default_rng(0)
    a = np.tril(rng.normal(size=(140, 140))) + 20 * np.eye(140)
    a, b, t = a if lower else a.T, *rng.normal(size=(2, 140, *columns))
    pullback = cr.vjp(np.linalg.solve, a, b)[1]
    np.testing.assert_allclose(pullback(t)[1], np.linalg.solve(a.T, t), atol=1e-14)
    np.testing.assert_allclose(
        cr.jvp(lambda b: np.linalg.solve(a, b), (b,), (t,))[1], np.linalg.solve(a, t), atol=1e-14
    )
    a[70, 70 + (1 if lower else -1)] = 1  # one entry outside the triangle
    np.testing.assert_allclose(cr.vjp(np.linalg.solve, a, b)[1](t)[1], np.linalg.solve(a.T, t), atol=1e-14)
