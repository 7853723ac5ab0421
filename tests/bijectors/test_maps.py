"""What the bijectors compute: inverses, log-Jacobians, edges of their domains, and bad input."""

import math
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from chainrules import bijectors as bj
from tests.bijectors.cases import PD, POINTS, M, s

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def pull(f, x, d, *options):
    y, pullback = cr.rrule(f, x, *options)
    return y, cr.unthunk(pullback(d)[1])


@pytest.mark.parametrize("seed", range(12))
def test_inverses_and_log_jacobians_at_random_points(seed):
    rng = np.random.default_rng(seed)
    K = 2 + seed % 5
    y, Y = rng.normal(size=K), rng.normal(size=(K, K)) / 2

    x = bj.simplex_invlink(y)
    assert np.all(x > 0) and math.isclose(x.sum(), 1)
    assert_allclose(bj.simplex_link(x), [*y[:-1], 0], atol=1e-9)
    assert_allclose(bj.simplex_invlink(bj.simplex_link(0.8 * x, proj=False), proj=False), 0.8 * x)
    assert_allclose(bj.simplex_logabsdetjac(x), np.linalg.slogdet(cr.jacobian(bj.simplex_link)(x)[:-1, :-1])[1])

    W = bj.lkj_invlink(Y)
    assert_allclose(np.linalg.norm(W, axis=0), 1)
    assert_array_equal(np.tril(W, -1), 0)
    assert_allclose(bj.lkj_link(W), np.triu(Y, 1), atol=1e-9)

    def inverse_link(Y):
        return bj.getpd(bj.replace_diag(np.exp, Y))

    X, free = inverse_link(Y), np.tril_indices(K)
    assert_allclose(bj.pd_link(X), bj.lower(Y), atol=1e-9)
    jacobian = cr.jacobian(inverse_link)(Y)[free][:, free[0], free[1]]
    assert_allclose(bj.pd_logpdf_with_trans(lambda X: 0, X, True), np.linalg.slogdet(jacobian)[1])

    for a, scale in ((-1.5, np.multiply), (y, np.multiply), (Y, np.matmul)):
        assert_allclose(bj.scale_logabsdetjac(a, x, 1), np.linalg.slogdet(cr.jacobian(scale, 1)(a, x))[1])
    assert_allclose(bj.log_logabsdetjac(x), np.linalg.slogdet(cr.jacobian(np.log)(x))[1])


def test_the_centre_of_the_simplex_is_the_origin():
    assert_allclose(bj.simplex_invlink([0, 0, 0, 0]), 0.25)


@pytest.mark.parametrize("corner", np.eye(3))
def test_the_boundary_of_the_simplex_is_finite_to_second_order(corner):
    def f(x):
        return np.sum(bj.simplex_link(x)) + bj.simplex_logabsdetjac(x)

    for value in (f(corner), cr.grad(f)(corner), cr.hessian(f)(corner), cr.jvp(f, (corner,), (s,))[1]):
        assert np.all(np.isfinite(value))


def test_a_floored_term_has_no_derivative():
    assert_array_equal(cr.grad(bj.simplex_logabsdetjac)(np.array([0.5, 0.0, 0.5])), [0, 2, 0])


@pytest.mark.parametrize("far", [800.0, np.inf])
def test_saturation_is_silent(far):
    with np.errstate(all="raise"):
        x, dy = pull(bj.simplex_invlink, np.array([-far, far, 0]), s)
        W, dY = pull(bj.lkj_invlink, np.array([[0, far, -far], [0, 0, 1], [0, 0, 0]]), M)
    assert_array_equal(x, [0, 1, 0])
    assert_array_equal(W, [[1, 1, -1], [0, 0, 0], [0, 0, 0]])
    assert not dy.any() and not dY.any()


def test_small_entries_keep_their_digits():
    x, dy = pull(bj.simplex_invlink, np.array([60.0, 0.0]), np.array([0.0, 1.0]))
    assert_allclose([x[1], -dy[0]], math.exp(-60), rtol=1e-13)
    W, dY = pull(bj.lkj_invlink, np.array([[0, 30.0], [0, 0]]), np.eye(2))
    assert_allclose([W[1, 1], -dY[0, 1]], 2 * math.exp(-30), rtol=1e-13)


@pytest.mark.parametrize(
    ("f", "x", "unread", "constant"),
    [
        (bj.lkj_invlink, M, np.tri(3), np.tri(3, k=-1) + np.diag([1, 0, 0])),
        (bj.lkj_link, M / 5, np.tri(3), np.tri(3)),
        (bj.lower, M, np.tri(3, k=-1).T, np.tri(3, k=-1).T),
        (bj.getpd, M, np.tri(3, k=-1).T, 0),
        (bj.pd_link, PD, 0, np.tri(3, k=-1).T),
        (bj.simplex_link, POINTS[:, 0], [0, 0, 0, 1], [0, 0, 0, 1]),
        (bj.simplex_invlink, s, [0, 0, 1], 0),
    ],
)
def test_unread_entries_and_cotangents_of_constants_are_ignored(f, x, unread, constant):
    d = np.cos(x)
    found = pull(f, np.where(unread, np.nan, x), np.where(constant, np.nan, d))
    for part, expected in zip(found, pull(f, x, d)):
        assert_allclose(part, expected, equal_nan=False)


@pytest.mark.parametrize("f", [bj.log_logabsdetjac, bj.simplex_link, bj.simplex_invlink, bj.simplex_logabsdetjac])
def test_an_unused_column_cannot_poison_the_gradient(f):
    X = np.where([False, True], np.nan, POINTS)
    gradient = cr.grad(lambda X: np.sum(f(X)[..., 0] ** 2))
    assert_allclose(gradient(X), gradient(POINTS), equal_nan=False)


@pytest.mark.parametrize(
    ("f", "x"),
    [(f, np.full(50_000, 2e-5)) for f in (bj.simplex_link, bj.simplex_invlink, bj.simplex_logabsdetjac)]
    + [(f, np.eye(200)) for f in (bj.lkj_link, bj.lkj_invlink)],
)
def test_pullbacks_take_memory_in_proportion_to_their_argument(f, x):
    tracemalloc.start()
    try:
        pull(f, x, np.ones_like(f(x)))
        assert tracemalloc.get_traced_memory()[1] < 20 * x.nbytes
    finally:
        tracemalloc.stop()


def test_an_infinite_bound_is_constant():
    for f, bound in ((bj.locscale_minimum, -np.inf), (bj.locscale_maximum, np.inf)):
        assert cr.value_and_grad(f, (0, 1, 2))(1.0, 2.0, bound) == (bound, (0, 0, 0))
        assert cr.jvp(f, (1.0, 2.0, bound), (1.0, 1.0, 1.0)) == (bound, 0)


def test_a_singular_matrix_is_shifted_once():
    def f(X):
        return bj.pd_logpdf_with_trans(np.trace, X, True)

    value, gradient = cr.value_and_grad(f)(np.ones((2, 2)))
    assert value == f(np.ones((2, 2))) and np.isfinite(value) and np.all(np.isfinite(gradient))
    assert bj.pd_logpdf_with_trans(lambda X: -np.inf, -PD, True) == -np.inf
    assert_array_equal(cr.grad(lambda X: bj.pd_logpdf_with_trans(np.trace, X, transform=False))(-PD), np.eye(3))


def test_replace_diag_shows_f_the_diagonal_alone():
    seen = []
    cr.grad(lambda X: np.sum(bj.replace_diag(lambda t: seen.append(cr.ignore_derivatives(t)) or t, X)))(M)
    assert_array_equal(seen, [np.diagonal(M)])


@dataclass
class Scale:
    a: float

    def __call__(self, x):
        return self.a * x


def test_a_stack_of_bijectors_gets_gradients_for_its_parameters():
    def stacked(parts, x):
        return np.sum(bj.map_concat(lambda b, where: b(x[where]), parts, [slice(2), 2]))

    (first, second), dx = cr.grad(stacked, (0, 1))([Scale(2.0), Scale(3.0)], s)
    assert_allclose([first.a, second.a, *dx], [s[0] + s[1], s[2], 2, 2, 3])


def test_integer_columns_count_as_floats_and_integer_items_as_indices():
    _, pullback = cr.rrule(bj.sum_columns, lambda c, i: c[i] ** 2, np.array([[1, 2], [3, 4]]), np.array([1, 0]))
    _, _, dX, ds = pullback(1.0)
    assert_array_equal(dX, [[0, 4], [6, 0]])
    assert ds == cr.NoTangent()


def test_constant_items_stay_plain():
    gradient = cr.grad(lambda X: bj.sum_columns(lambda c, t: math.exp(t) * np.sum(c), X, s))(M)
    assert_allclose(gradient, np.tile(np.exp(s), (3, 1)))
    assert_allclose(cr.grad(lambda w: np.sum(bj.map_concat(lambda t: w * math.sin(t), s)))(1.0), np.sin(s).sum())


def test_a_function_that_writes_to_its_argument_changes_no_input():
    def doubled(x, t=None):
        x *= 2
        return x

    def loss(X):
        maps = bj.map_columns(doubled, X) + bj.replace_diag(doubled, X) + bj.sum_columns(doubled, X, s)
        return (
            np.sum(maps) + np.sum(bj.map_concat(doubled, X)) + bj.pd_logpdf_with_trans(lambda X: doubled(X).sum(), X, 0)
        )

    X = M.copy()
    value, gradient = cr.value_and_grad(loss)(X)
    assert_allclose([value, loss(X)], 13 * M.sum() + np.trace(M))
    assert_allclose(gradient, 13 + np.eye(3))
    assert_array_equal(X, M)


def test_is_differentiating():
    def f(x):
        return x * (2.0 if bj.is_differentiating() else 1.0)

    assert (f(1.0), cr.grad(f)(1.0), cr.jvp(f, (1.0,), (1.0,))) == (1, 2, (2, 2))
    assert_array_equal(cr.rrule(bj.map_concat, f, s)[0], 2 * s)
    flag, pullback = cr.rrule(cr.is_differentiating)
    assert flag is True and pullback(1.0) == (cr.NoTangent(),)
    assert cr.frule((cr.NoTangent(),), bj.is_differentiating) == (True, cr.NoTangent())
    with pytest.raises(ZeroDivisionError):
        cr.grad(lambda x: 1 // 0)(1.0)
    assert bj.is_differentiating() is False


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "at least 2 rows", (bj.simplex_link, np.ones(1))),
        (ValueError, "at least 2 rows", (bj.simplex_invlink, np.ones((1, 3)))),
        (ValueError, r"vector or a matrix, but has shape \(2, 2, 2\)", (bj.simplex_logabsdetjac, np.ones((2, 2, 2)))),
        (ValueError, "vector or a matrix", (bj.log_logabsdetjac, 2.0)),
        (TypeError, "must be real", (bj.simplex_invlink, 1j * s)),
        (ValueError, "square", (bj.lkj_link, POINTS)),
        (ValueError, "square", (bj.lkj_invlink, POINTS)),
        (ValueError, "square", (bj.getpd, POINTS)),
        (ValueError, "square", (bj.pd_link, POINTS)),
        (ValueError, "must be a matrix", (bj.lower, s)),
        (ValueError, "elementwise", (bj.replace_diag, np.diff, M)),
        (np.linalg.LinAlgError, "pd_link is not positive definite", (bj.pd_link, np.ones((2, 2)))),
        (np.linalg.LinAlgError, "not positive definite", (bj.pd_logpdf_with_trans, np.trace, -PD, True)),
        (ValueError, "logp .* must be a scalar", (bj.pd_logpdf_with_trans, np.diag, PD, True)),
        (ValueError, "0 or 1", (bj.scale_logabsdetjac, 2.0, s, 2)),
        (ValueError, "event_ndim=0 must be a scalar", (bj.scale_logabsdetjac, s, s, 0)),
        (ValueError, "can't scale", (bj.scale_logabsdetjac, M, POINTS, 1)),
        (ValueError, "must be positive", (bj.locscale_minimum, 0.0, -1.0, 0.0)),
        (ValueError, "loc .* must be a scalar", (bj.locscale_maximum, s, 1.0, 0.0)),
        (ValueError, r"lengths \[3, 2\]", (bj.map_concat, np.add, s, s[:2])),
        (ValueError, "at least 1", (bj.map_concat, np.sin, [])),
        (TypeError, "not scalars or iterators", (bj.map_concat, np.sin, 1.0)),
        (ValueError, r"lengths \[2, 3\]", (bj.sum_columns, np.multiply, POINTS, s)),
        (ValueError, "one shape", (bj.sum_columns, lambda c, n: c[:n], M, [1, 3, 3])),
        (ValueError, "one length", (bj.map_columns, lambda c, n: c[:n], M, [1, 2, 3])),
        (ValueError, "must be a matrix", (bj.map_columns, np.sin, s)),
    ],
)
def test_bad_input_is_refused_by_the_function_and_by_its_rule(error, words, call):
    for run in (lambda f, *args: f(*args), cr.rrule):
        with pytest.raises(error, match=words):
            run(*call)


def test_a_mask_is_not_dropped():
    with pytest.raises(TypeError, match="masked"):
        bj.log_logabsdetjac(np.ma.masked_less(s, 0))


@pytest.mark.parametrize("f", [bj.pd_link, lambda X: bj.pd_logpdf_with_trans(np.trace, X, True)])
def test_a_matrix_of_several_blocks(f):
    A, V = np.random.default_rng(0).normal(size=(2, 75, 75))
    X = A @ A.T / 75 + np.eye(75)

    def derivatives():
        return cr.jvp(cr.grad(lambda X: np.sum(np.sin(f(X)))), (X,), (V,))

    by_rule = derivatives()
    with cr.rule_scope():
        cr.opt_out(bj.pd_link)
        cr.opt_out(bj.pd_logpdf_with_trans)
        assert_allclose(by_rule, derivatives(), atol=1e-9)
