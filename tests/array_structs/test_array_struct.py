"""Custom array types: routing, rules, opting out, projections and the checker."""

import operator
import pickle
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import ArrayLike, NoTangent, ProjectTo, Tangent, frule, rrule
from chainrules.testing import test_frule, test_grads, test_rrule

d = np.array([1.0, 2.0, 4.0])
b = np.array([0.5, -1.0, 3.0])
M = np.random.default_rng(0).normal(size=(3, 3))


@pytest.fixture(autouse=True)
def scope():
    with cr.rule_scope():
        yield


@dataclass
class Diag(cr.ArrayStruct):
    d: np.ndarray

    def to_dense(self):
        return np.diag(self.d)


@ProjectTo.register(Diag)
def _(D, dD):
    return dD if isinstance(dD, Tangent) else Tangent(Diag, d=np.diagonal(dD))


@Diag.implements(np.sum)
def _(D):
    return np.sum(D.d)


@Diag.implements(operator.matmul, Diag, ArrayLike)
def _(D, x):
    return D.d * x if x.ndim == 1 else NotImplemented


@Diag.implements(np.linalg.inv)
def _(D):
    return Diag(1 / D.d)


def assigned(A, M):
    out = M * 1
    out[...] = A
    out += A
    return np.add(out, A, out=out) * M


CALLS = {
    "sum": lambda A, M: np.sum(A) * M,
    "sum with a keyword": lambda A, M: np.sum(A, axis=0) * M,
    "keywords only": lambda A, M: np.linalg.solve(a=A, b=M),
    "method": lambda A, M: A.sum() + A.max(axis=1) + M,
    "left product": lambda A, M: A @ M + A @ M[0],
    "right product": lambda A, M: M @ A + np.matmul(M, A) + np.dot(M, A),
    "list operand": lambda A, M: A @ [M[0, 0], 2.0, 3.0],
    "both": lambda A, M: A @ A + np.linalg.inv(A) @ M,
    "arithmetic": lambda A, M: (2 * A - M) / (1 + abs(-A)) + M * A**2 + M[0, 0] * A,
    "ufunc": lambda A, M: np.exp(A) + np.add.reduce(A) + np.multiply.outer(M[0], A)[0],
    "comparison": lambda A, M: np.where(A > 0.5, M, A) + (M < A),
    "nested": lambda A, M: np.block([[A, M]]) + np.concatenate([M, A], axis=1),
    "indexing": lambda A, M: A[1, 1] * A.T[::-1] + sum(A) + M,
    "einsum": lambda A, M: np.einsum("ij,jk", A, M),
    "conversion": lambda A, M: cr.as_array(A) * M + np.asarray(A)[1, 1],
    "writes": assigned,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_calls_agree_with_the_dense_array(call):
    def structured(d, M):
        return call(Diag(d), M)

    def dense(d, M):
        return call(np.diag(d), M)

    assert_allclose(structured(d, M), dense(d, M))
    assert_allclose(cr.jvp(structured, (d, M), (b, M.T))[1], cr.jvp(dense, (d, M), (b, M.T))[1])
    for argnums in (0, 1) if call is not assigned else (1,):
        found, expected = (cr.grad(lambda *xs, f=f: np.sum(f(*xs) ** 2), argnums)(d, M) for f in (structured, dense))
        assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("f", "types", "spellings"),
    [
        (np.sum, (Diag,), [np.sum, lambda D: D.sum(), lambda D: np.sum(a=D)]),
        (np.max, (Diag,), [np.max, np.amax]),
        (np.transpose, (Diag,), [lambda D: D.T]),
        (np.linalg.solve, (Diag,), [lambda D: np.linalg.solve(D, b), lambda D: np.linalg.solve(D, b=b)]),
        (np.matmul, (Diag, ArrayLike), [lambda D: D @ b, lambda D: np.matmul(D, b), lambda D: D @ list(b)]),
        (operator.matmul, (np.ndarray, Diag), [lambda D: b @ D, lambda D: np.matmul(b, D), lambda D: (0 * D.d) @ D]),
        (np.add.reduce, (Diag,), [np.add.reduce]),
        (operator.getitem, (Diag,), [lambda D: D[0]]),
    ],
)
def test_every_spelling_reaches_the_rule(f, types, spellings):
    @rrule.register(f, *types)
    def _(f, *args):
        def pullback(dy):
            return NoTangent(), *(
                7 * np.mean(dy) * np.eye(3) if isinstance(x, Diag) else cr.ZeroTangent() for x in args
            )

        return f(*args), pullback

    for spelling in spellings:
        y, pullback = cr.vjp(spelling, Diag(d))
        assert_allclose(pullback(np.ones_like(y))[0].d, [7, 7, 7])
        assert_allclose(np.sum(cr.jvp(spelling, (Diag(d),), (np.ones((3, 3)),))[1]), 21)


def test_the_helpers_give_rules_too():
    cr.linear_rule(np.trace, lambda dy, D: 3 * dy * np.eye(3), Diag)
    cr.composite_rule(np.linalg.det, Diag)(lambda D: 5 * np.sum(D.d))
    cr.non_differentiable(np.max, Diag)
    f = lambda D: np.trace(D) + np.linalg.det(D) + np.max(D)  # noqa: E731
    assert_allclose(cr.grad(f)(Diag(d)).d, [8, 8, 8])
    assert_allclose(cr.jvp(f, (Diag(d),), (Tangent(Diag, d=b),))[1], 6 * np.sum(b))  # trace is its own pushforward


def test_opt_out_of_a_numpy_function_differentiates_the_implementation():
    rrule.register(np.sum, cr.ArrayStruct)(lambda f, A: (f(A), lambda dy: (NoTangent(), 7 * dy * np.eye(3))))
    assert_allclose(cr.grad(np.sum)(Diag(d)).d, [7, 7, 7])
    cr.opt_out(np.sum, Diag)
    assert_allclose(cr.grad(np.sum)(Diag(d)).d, [1, 1, 1])
    assert rrule(np.sum, Diag(d)) is None


def test_opt_out_holds_when_the_other_operand_is_traced():
    rrule.register(np.matmul)(lambda f, a, b: (f(a, b), lambda dy: (NoTangent(), cr.ZeroTangent(), cr.ZeroTangent())))
    cr.opt_out(np.matmul, Diag)
    assert_allclose(cr.grad(lambda x: np.sum(Diag(d) @ x))(b), d)


def test_a_structured_result_has_a_structured_cotangent():
    @rrule.register(np.linalg.inv, Diag)
    def _(f, D):
        Y = f(D)
        return Y, lambda dY: (NoTangent(), Tangent(Diag, d=-dY.d * Y.d**2))

    test_rrule(np.linalg.inv, Diag(d), order=2)
    test_frule(np.linalg.inv, Diag(d), order=2)
    assert_allclose(cr.vjp(np.linalg.inv, Diag(d))[1](M)[0].d, -np.diagonal(M) / d**2)
    test_grads(lambda D: np.linalg.inv(D) @ b + np.linalg.inv(D) * M, Diag(d), order=2)


@dataclass
class Lazy(cr.ArrayStruct):
    d: np.ndarray
    shape = (3, 3)


def test_a_field_may_have_the_name_of_an_array_attribute():
    @dataclass
    class Filled(cr.ArrayStruct):
        value: float
        shape: tuple

        def to_dense(self):
            return self.value * np.ones(self.shape)

    assert Filled(1.0, (2, 3)).size == cr.grad(np.sum)(Filled(1.0, (2, 3))).value == 6


def test_without_to_dense_there_is_no_fallback():
    assert (np.shape(Lazy(d)), np.ndim(Lazy(d)), Lazy(d).size) == ((3, 3), 2, 9)
    for call in (lambda: np.trace(Lazy(d)), lambda: cr.grad(np.trace)(Lazy(d))):
        with pytest.raises(TypeError, match=r"test_array_struct.py(.|\n)*Lazy.implements\(numpy.trace"):
            call()
    with pytest.raises(TypeError, match="to_dense"):
        np.asarray(Lazy(d))


@pytest.mark.parametrize(
    "write",
    [
        lambda D: np.fill_diagonal(D, 0),
        lambda D: np.copyto(dst=D, src=M),
        lambda D: np.add(M, M, out=D),
        lambda D: np.add.at(D, 0, 1),
        lambda D: np.dot(M, M, D),
        lambda D: np.dot(D, M, out=D),
    ],
)
def test_writes_into_the_struct_are_refused(write):
    with pytest.raises(TypeError, match="can't write into a Diag"):
        write(Diag(d))


def test_implements_refuses_what_would_never_run():
    with pytest.raises(cr.RuleError, match="doesn't hand calls"):
        Diag.implements(np.asarray)
    with pytest.raises(cr.RuleError, match="add Diag"):
        Diag.implements(np.matmul, np.ndarray)


def test_the_function_that_a_rule_gets_can_be_pickled():
    seen = []
    rrule.register(np.sum, Diag)(lambda f, D: (seen.append(f) or f(D), lambda dy: (NoTangent(), dy * np.eye(3))))
    cr.grad(np.sum)(Diag(d))
    assert pickle.loads(pickle.dumps(seen[0])) is seen[0]


# Classes that don't route a call.


@dataclass
class Converts:
    d: np.ndarray

    def __array__(self, dtype=None, copy=None):
        return np.asarray(np.diag(self.d))

    @cr.primitive
    def __matmul__(self, x):
        return self.d * x


class Pair(NamedTuple):
    a: float
    b: float


class Intercepts(Diag):
    T = property(lambda self: self)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return NotImplemented

    def sum(self):
        return 0.0


@pytest.mark.parametrize(
    ("target", "fix"),
    [
        ((np.linalg.solve, Converts), "Derive Converts from chainrules.ArrayStruct"),
        ((np.matmul, np.ndarray, Converts), "Converts.__rmatmul__"),
        ((np.exp, (Diag, Converts)), "Derive Converts"),
        ((np.sum, Pair), "Derive Pair"),
        ((np.transpose, Intercepts), "Intercepts.implements"),
        ((np.exp, Intercepts), "Intercepts.implements"),
        ((np.sum, Intercepts), "Mark Intercepts.sum"),
    ],
)
def test_a_rule_that_would_be_bypassed_is_refused(target, fix):
    with pytest.raises(cr.RuleError, match=fix):
        rrule.register(*target)


def test_conversion_behind_a_rule_is_refused():
    def by_function(A):
        return np.sum(np.matmul(A, b))

    with cr.rule_scope():
        rule = lambda f, A, x: (f(A, x), lambda dy: (NoTangent(), Tangent(Converts, d=7 * dy), dy * A.d))  # noqa: E731
        rrule.register(np.matmul, Converts)(rule)
        assert_allclose(cr.grad(lambda A: np.sum(A @ b))(Converts(d)).d, [7, 7, 7])
        with pytest.raises(cr.TracerError, match=r"would bypass(.|\n)*ArrayStruct"):
            cr.grad(by_function)(Converts(d))
    assert_allclose(cr.grad(by_function)(Converts(d)).d, b)


# Projections onto a subspace of the fields.


@dataclass
class Sym(cr.ArrayStruct):
    data: np.ndarray

    def to_dense(self):
        return self.data


@ProjectTo.register(Sym)
def _(S, dS):
    dense = dS.data if isinstance(dS, Tangent) else dS
    return Tangent(Sym, data=(dense + dense.T) / 2)


class SymArray(np.ndarray):
    pass


@ProjectTo.register(SymArray)
def _(S, dS):
    return (dS + dS.T) / 2


S = M + M.T


def test_rules_see_projected_tangents_in_both_modes():
    corner, wrap = cr.primitive(lambda S: S.data[0, 1]), cr.primitive(lambda X: Sym(X.copy()))
    frule.register(corner)(lambda dargs, f, S: (f(S), dargs[1].data[0, 1]))
    rrule.register(wrap)(lambda f, X: (f(X), lambda dS: (NoTangent(), dS.data)))
    expected = np.zeros((3, 3))
    expected[0, 1] = expected[1, 0] = 0.5
    for f in (lambda X: corner(Sym(X)), lambda X: wrap(X).data[0, 1]):
        assert_allclose(cr.grad(f)(S), expected)
        assert_allclose(cr.jvp(f, (S,), (M,))[1], np.sum(expected * M))


@pytest.mark.parametrize("make", [Sym, lambda X: X.view(SymArray)])
def test_the_checker_stays_in_the_subspace(make):
    corner = cr.primitive(lambda S: S[0, 1] ** 2)
    other_corner = np.outer([0, 1, 0], [1, 0, 0])
    rrule.register(corner)(lambda f, S: (f(S), lambda dy: (NoTangent(), 2 * dy * S[1, 0] * other_corner)))
    test_rrule(corner, make(S), order=2)
    test_frule(corner, make(S), order=2)
    with pytest.raises(AssertionError):
        test_rrule(corner, S)
    rrule.register(corner)(lambda f, S: (f(S), lambda dy: (NoTangent(), dy * S[1, 0] * other_corner)))
    with pytest.raises(AssertionError):
        test_rrule(corner, make(S))


def test_an_array_subclass_projects_arguments_but_not_what_inherits_its_class():
    product = cr.primitive(lambda A, B: A @ B)
    rrule.register(product)(lambda f, A, B: (f(A, B), lambda dy: (NoTangent(), dy @ B.T, A.T @ dy)))

    def f(X):
        return np.sum(np.sin(X @ M)[:2] * M[1:]) + np.sum(product(product(X, M), X)[0] ** 2)

    X, full = S.view(SymArray), cr.grad(f)(S)
    assert_allclose(cr.grad(f)(X), (full + full.T) / 2)
    assert_allclose(cr.jacobian(f)(X), (full + full.T) / 2)
    assert_allclose(cr.jvp(f, (X,), (M,))[1], np.sum(full * S / 2))
    assert_allclose(cr.grad(lambda B: np.sum(np.sin(X @ B) * M))(M), S @ (np.cos(S @ M) * M))
    assert_allclose(cr.unthunk(rrule(np.matmul, X, M)[1](M.T)[1]), (M.T @ M.T + M @ M) / 2)
    test_grads(f, X, order=2)
    test_rrule(product, X, M[:, :2])


@pytest.mark.parametrize("make", [Sym, lambda X: X.view(SymArray)])
def test_jacobians_are_projected_in_either_direction(make):
    def field(t):
        return t.data if isinstance(t, Tangent) else t

    for f in (lambda A: (A @ b)[:2], lambda A: np.tile(A @ M, (2, 1))):
        full = cr.jacobian(f)(S)
        assert_allclose(field(cr.jacobian(f)(make(S))), (full + full.mT) / 2)


def test_a_value_that_a_rule_computes_is_wanted():
    inner, outer = cr.primitive(lambda x: x * x), cr.primitive(lambda x, c: (c * x) ** 2)
    frule.register(inner)(lambda dargs, f, x: (f(x), 2 * x * dargs[1]))

    @rrule.register(outer, config=cr.HasReverseMode)
    def _(config, f, x, c):
        assert config.wants(x) and not config.wants(c)
        y, pullback = rrule(config, inner, c * x)
        return y, lambda dy: (NoTangent(), c * pullback(dy)[1], cr.ZeroTangent())

    assert_allclose(cr.grad(lambda x: np.sum(outer(x, d)))(b), 2 * d * d * b)


def test_compile_sees_what_bodies_read():
    gains = {"sum": 2.0, "dense": 2.0}

    @dataclass
    class Scaled(cr.ArrayStruct):
        d: np.ndarray

        def to_dense(self):
            return gains["dense"] * self.d

    Scaled.implements(np.sum)(lambda A: gains["sum"] * np.sum(A.d))
    gradient = cr.compile(cr.grad(lambda d: np.sum(Scaled(d)) + np.mean(Scaled(d))))
    assert_allclose(gradient(d), 2 + 2 / 3)
    gains.update(sum=3.0, dense=6.0)
    assert_allclose(gradient(d), 5)
