import numbers
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import chainrules as cr
from chainrules import testing
from chainrules.scipy import sparse
from chainrules.scipy.sparse import _pattern, _products

RNG = np.random.default_rng(0)
ROWS, COLUMNS = np.array([2, 0, 1, 0, 2]), np.array([3, 1, 0, 2, 1])
VALUES, X, DENSE = RNG.uniform(0.2, 0.8, 5), RNG.normal(size=4), RNG.normal(size=(3, 4))
COO = scipy.sparse.coo_array((VALUES, (ROWS, COLUMNS)), shape=(3, 4))
CSR, CSC = COO.tocsr(), COO.tocsc()
OTHER = scipy.sparse.csr_array(DENSE * (np.arange(12).reshape(3, 4) % 3 != 2))


def dense(x):
    return x.toarray() if sparse.issparse(x) else x


def check_rule(f, *args):
    testing.test_rrule(f, *args, order=2)
    testing.test_frule(f, *args, order=2)


def check(f, *args, order=1):
    """The traced value is SciPy's, and its derivatives are right."""
    found, expected = cr.vjp(f, *args)[0], f(*args)
    assert (sparse.issparse(found), found.dtype) == (sparse.issparse(expected), expected.dtype)
    assert isinstance(found, scipy.sparse.spmatrix) == isinstance(expected, scipy.sparse.spmatrix)
    np.testing.assert_allclose(dense(found), dense(expected), rtol=1e-6, strict=True)
    testing.test_grads(lambda *args: dense(f(*args)), *args, order=order)


def test_the_linear_primitives():
    repeated = scipy.sparse.coo_array((VALUES, ([0, 0, 1, 0, 2], [1, 1, 0, 3, 1])), shape=(3, 4))
    for like in (CSC, repeated):
        check_rule(_pattern.entries, CSR, _pattern.pattern_of(like))
    check_rule(_pattern.assemble, VALUES * (1 + 2j), _pattern.pattern_of(COO))
    check_rule(_pattern.densified, CSC)
    check(lambda v: sparse.coo_array((v, repeated.coords), shape=(3, 4)) ** 2, VALUES, order=2)


@pytest.mark.parametrize("twist", [1, 1 - 0.5j])
def test_the_product_in_each_form(twist):
    p, q = _pattern.pattern_of(CSR), _pattern.pattern_of(COO.T)
    square = _pattern.pattern_of(CSR @ CSR.T)
    a, b = DENSE[:, :1] * twist, DENSE[:1] + twist
    check_rule(_products.product, VALUES * twist, b.T, p, None, None, False)
    check_rule(_products.product, VALUES, X * twist, p, None, None, True)
    check_rule(_products.product, a.T, VALUES, None, p, None, True)
    check_rule(_products.product, a, b, None, None, p, True)
    check_rule(_products.product, VALUES * twist, VALUES + twist, p, q, square, False)


UNARY = {
    "matvec": lambda a: a @ X,
    "vecmat": lambda a: X[:3] @ a,
    "matmat": lambda a: DENSE @ a.T,
    "dot": lambda a: a.dot(DENSE.T),
    "gram": lambda a: a.T @ a,
    "plain times traced": lambda a: OTHER.T @ a,
    "add": lambda a: OTHER + a - 2 * a,
    "builtin sum": lambda a: sum([a, -a / 3]),
    "add dense": lambda a: DENSE - a,
    "multiply": lambda a: OTHER * a,
    "multiply dense": lambda a: a.multiply(DENSE) * X / DENSE[:, :1],
    "power": lambda a: (a**2).power(1.5).tanh(),
    "parts": lambda a: abs((a * (1 + 2j)).conj()) + (1j * a).imag.real,
    "sum": lambda a: a.sum() * a.sum(axis=0) * a.mean(axis=-1)[0] * a.mean(),
    "diagonal": lambda a: a.diagonal(1),
    "convert": lambda a: a.tocoo().tocsc().asformat("csr").copy().astype(complex),
    "reshape": lambda a: a.reshape(6, 2),
    "slice": lambda a: a.tocsr()[[2, 0, 2]][:, 1:],
    "entries": lambda a: a.tocsr()[[0, 1], [1, 1]] + a.tocsc()[2, 3],
    "row": lambda a: a.tocsr()[2] @ X,
    "data": lambda a: a.data * a.size * a.nnz,
    "triangles": lambda a: sparse.tril(a) - sparse.triu(a, k=2, format="csr"),
    "stack": lambda a: sparse.vstack([sparse.hstack([a, OTHER]), sparse.hstack([OTHER, a])]),
    "blocks": lambda a: sparse.block_array([[a, None], [DENSE, a]]) + sparse.block_diag([a, OTHER]),
    "kron": lambda a: sparse.kron(a, a.T) + sparse.kron(scipy.sparse.eye_array(3, 4), a.T),
    "matrix": lambda a: (sparse.csr_matrix(a) * OTHER.T) ** 2 * X[:3],
}


@pytest.mark.parametrize("name", UNARY)
def test_operations(name):
    check(UNARY[name], (CSR, CSC, COO)[list(UNARY).index(name) % 3])


@pytest.mark.parametrize("a", [CSR, CSC, COO, CSR.todia(), CSR.tolil(), CSR.todok(), scipy.sparse.csr_matrix(CSR)])
def test_a_plain_matrix_with_traced_vectors(a):
    check(lambda x: a @ x + a.dot(x) + x @ a.T, X)
    check(lambda x: a @ x.T @ x, DENSE)
    check(lambda x: a * x, X)
    check(lambda s: s * a, 2.0)


@pytest.mark.parametrize(
    "build",
    [
        lambda v: sparse.csr_array((v, (ROWS, COLUMNS)), shape=(3, 4)),
        lambda v: sparse.csc_matrix((v, (ROWS % 2, COLUMNS % 2))),
        lambda v: sparse.csr_array((v, CSR.indices, CSR.indptr), dtype=complex),
        lambda v: sparse.coo_array(([v[0], 1.0, v[1]], ([0, 0, 1], [0, 0, 2]))).tocsr(),
        lambda v: sparse.csr_array(np.outer(v, X)),
        lambda v: sparse.diags_array([v, v[1:], np.ones(4)], offsets=[0, 1, -1]),
        lambda v: sparse.diags([v[0], -2.0], [-1, 0], shape=(3, 3), format="csc"),
        lambda v: sparse.dia_array((v, [1]), shape=(5, 5)),
        lambda v: sparse.spdiags(v, 0, 5, 5),
    ],
)
def test_construction(build):
    check(build, VALUES)


def test_second_order_through_a_sparse_argument():
    testing.test_grads(lambda a, x: np.sum(((a + OTHER) @ a.T @ (a @ x)) ** 2), CSR, X, order=2)


@pytest.mark.parametrize("a", [CSR, CSC, COO, scipy.sparse.csr_matrix(CSR), CSR.astype(np.float32)])
def test_a_gradient_keeps_class_dtype_and_pattern(a):
    x = np.array([1.0, 0.0, 2.0, 3.0])
    found = cr.grad(lambda a: np.sum(a @ x) + np.sum(a @ x))(a)
    assert (type(found), found.dtype, found.nnz) == (type(a), a.dtype, 5)
    np.testing.assert_array_equal(found.toarray(), 2 * x * (a.toarray() != 0))
    assert cr.ProjectTo(a)(np.ones((3, 4))).nnz == cr.grad(lambda a: 1.0)(a).nnz == 5


def test_an_entry_that_is_zero_keeps_its_derivative():
    assert cr.grad(lambda s: (s * CSR - CSR).sum())(1.0) == pytest.approx(VALUES.sum())
    assert cr.grad(lambda s: ((s * CSR) @ CSR.T).sum())(0.0) == pytest.approx((CSR @ CSR.T).sum())
    np.testing.assert_array_equal(cr.grad(lambda v: sparse.diags_array(v).tocsc().sum())(np.zeros(3)), 1)
    np.testing.assert_array_equal(cr.grad(lambda d: sparse.csr_array(d).sum())(np.zeros((2, 2))), 1)
    np.testing.assert_array_equal(
        cr.grad(lambda v: sparse.diags_array([np.array([*v])], offsets=[0]).sum())(np.zeros(2)), 1
    )
    banded = scipy.sparse.dia_array((np.zeros(3), [0]), shape=(3, 3))
    np.testing.assert_array_equal(cr.grad(lambda a: a.sum())(banded).toarray(), np.eye(3))


def test_strong_zeros():
    a = scipy.sparse.csr_array([[1.0, 2.0], [np.inf, 0.0]])
    np.testing.assert_array_equal(cr.grad(lambda x: (a @ x)[0])(np.ones(2)), [1, 2])
    np.testing.assert_array_equal(cr.jvp(lambda x: a @ x, (np.ones(2),), (np.array([0.0, 1.0]),))[1], [2, 0])
    assert cr.grad(lambda a: (a @ np.array([np.inf, 1.0]))[0])(a).toarray()[1, 0] == 0


def test_a_matrix_changed_after_use_does_not_change_the_gradient():
    a = scipy.sparse.csr_array((np.array([1.0, 2.0]), np.array([1, 0]), np.array([0, 2])))

    def f(x):
        y = a @ x
        a.sort_indices()
        a.data *= 10
        return np.sum(y + a @ x)

    np.testing.assert_array_equal(cr.grad(f)(np.ones(2)), [22, 11])


def test_nothing_is_made_dense():
    n = 20_000
    band = scipy.sparse.diags_array([1.0, 2.0], offsets=[0, 1], shape=(n, n), format="csr")
    tracemalloc.start()
    cr.grad(lambda a, x: np.sum(x @ (a @ a.T + sparse.diags_array(x))[1:].T.T[:, :].T @ band[1:] @ x), (0, 1))(
        band, np.ones(n)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * n


@pytest.mark.parametrize("seed", range(8))
def test_random_expressions_match_dense_ones(seed):
    rng = np.random.default_rng(seed)
    n, count = rng.integers(1, 6), rng.integers(0, 12)
    places, values = tuple(rng.integers(0, n, (2, count))), rng.integers(-1, 2, count) * 1.0
    fixed = scipy.sparse.random_array((n, n), density=0.4, format=rng.choice(["csr", "csc", "coo"]), random_state=rng)
    build = (sparse.csr_array, sparse.csc_array, sparse.coo_array)[seed % 3]

    def loss(a, b):
        return ((a @ b - a.T * a + b) @ a @ np.arange(n)).sum()

    def scattered(v):
        a = np.zeros_like(v, shape=(n, n))
        np.add.at(a, places, v)
        return a

    found = cr.grad(lambda v: loss(build((v, places), shape=(n, n)), fixed))(values)
    np.testing.assert_allclose(found, cr.grad(lambda v: loss(scattered(v), fixed.toarray()))(values), atol=1e-12)


def test_mirrored_classes_stand_for_scipys():
    assert type(sparse.csr_array(DENSE)) is scipy.sparse.csr_array
    assert isinstance(CSR, sparse.csr_array) and not isinstance(COO, sparse.csr_array)
    assert cr.grad(lambda a: a.sum() * (sparse.issparse(a) and isinstance(a, sparse.csr_array)))(CSR).sum() == 5

    class Mine(sparse.csr_array):
        pass

    assert type(Mine(DENSE)) is Mine and not isinstance(CSR, Mine)


def write_entry(a):
    a[0, 1] = 1.0


def write_data(a):
    a.data[0] = 1.0


def scale_in_place(a):
    a *= 2


def test_sums_over_a_tuple_of_axes():
    found = cr.vjp(lambda a: a.sum(axis=(0, 1)) * a.mean(axis=(-1,)), CSR)[0]
    np.testing.assert_allclose(found, CSR.sum() * CSR.mean(axis=1))


def test_trace():
    np.testing.assert_array_equal(cr.grad(lambda a: np.trace(a, -1))(CSR).toarray(), np.eye(3, 4, -1))


def test_a_jacobian_is_dense():
    stored = CSR.toarray().ravel() != 0
    np.testing.assert_array_equal(cr.hessian(lambda a: (a * a).sum())(CSR).reshape(12, 12), 2 * np.diag(stored))
    np.testing.assert_array_equal(cr.jacobian(lambda s: s * CSR)(2.0), CSR.toarray())
    np.testing.assert_array_equal(cr.jacobian(lambda a: a @ X)(CSR).sum(axis=0), X * (CSR.toarray() != 0))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: CSR.multiply(a.sum()), "Use an operator"),
        (lambda a: CSR.copy().__imul__(a.sum()), "lose the derivative"),
        (lambda a: CSR.multiply(a.toarray()), "Use an operator"),
        (lambda a: scipy.sparse.csr_array((a.data, (ROWS, COLUMNS))), "chainrules.scipy.sparse"),
        (lambda a: scipy.sparse.linalg.spsolve(a @ a.T, np.ones(3)), "chainrules.scipy.sparse"),
        (lambda a: np.asarray(a), "toarray"),
        (lambda a: np.exp(a), "no derivative"),
        (lambda a: a + 1.0, "dense"),
        (lambda a: a + 0 * a.sum(), "dense"),
        (lambda a: sparse.csr_matrix(a).sum(axis=0), "np.matrix"),
        (lambda a: sparse.coo_array((a.data, (ROWS * 0, COLUMNS))).data, "repeated"),
        (lambda a: a @ np.ones(3), "don't match"),
        (scale_in_place, "in place"),
        (lambda a: scipy.sparse.linalg.cg(a @ a.T, np.ones(3)), "chainrules.scipy.sparse.linalg.cg"),
        (write_entry, "can't be written"),
        (write_data, "read-only"),
    ],
)
def test_refusals(f, message):
    with pytest.raises((cr.DifferentiationError, ValueError), match=message):
        cr.vjp(f, CSR)


KINDS = [f"{form}_{kind}" for form in ("csr", "csc", "coo", "dia", "lil") for kind in ("array", "matrix")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_array_is_scaled_by_a_traced_number_on_its_right(kind):
    a = getattr(scipy.sparse, kind)(CSR)
    for s in (0.7, 0.7 + 0.2j):
        testing.test_grads(lambda s: (a * s + a / s**2 + a.dot(s)) @ X, s, order=2)
    assert cr.grad(lambda s: s * isinstance(s, numbers.Real) * np.isscalar(s) * (a * s).sum())(0.5) == pytest.approx(
        VALUES.sum()
    )


UNSORTED = scipy.sparse.csr_array(([1.0, 0.0, 3.0, 4.0], [2, 0, 1, 1], [0, 2, 4, 4]), shape=(3, 4))


@pytest.mark.parametrize("a", [CSR, CSC, COO, CSR * 1j, CSR.todia(), UNSORTED, UNSORTED[:1]])
def test_flatten_lays_out_stored_entries_and_their_gradient_alike(a):
    def loss(p):
        return np.sum(np.abs(p["a"] @ X + p["b"]) ** 2) + np.real(p["a"].T.sum() + (p["a"] + 2 * p["a"]).sum())

    p = {"a": a, "unused": OTHER, "b": 0.3}
    vector, unflatten = cr.flatten(p)
    np.testing.assert_array_equal(unflatten(2 * vector)["a"].toarray(), 2 * a.toarray())
    assert not np.shares_memory(unflatten(vector)["a"].data, vector)
    np.testing.assert_allclose(cr.flatten(cr.grad(loss)(p))[0], cr.grad(lambda v: loss(unflatten(v)))(vector))
    testing.test_grads(lambda v: loss(unflatten(v)), vector)
    testing.test_grads(lambda p: cr.flatten(p)[0] ** 2, p)


@cr.primitive
def apply(a, x):
    return a @ x


@cr.rrule.register(apply)
def apply_rrule(f, a, x):
    return f(a, x), lambda dy: (cr.NoTangent(), cr.NoTangent(), a.T @ dy)


@pytest.mark.parametrize("kind", [*KINDS, "dok_array"])
def test_a_rule_keeps_the_old_values_of_a_sparse_constant(kind):
    def f(x):
        a = getattr(scipy.sparse, kind)(CSR, copy=True)
        y = apply(a, x)
        a *= 3
        return y.sum()

    np.testing.assert_allclose(cr.grad(f)(X), CSR.sum(axis=0))


def test_a_change_to_a_large_sparse_constant_is_an_error():
    a = scipy.sparse.eye_array(50_000, format="csr")
    _, pullback = cr.vjp(lambda x: apply(a, x).sum(), np.ones(50_000))
    assert pullback(1.0)[0].sum() == 50_000
    a.data[7] = 2
    with pytest.raises(cr.DifferentiationError, match="changed in place"):
        pullback(1.0)


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.coo_matrix])
def test_kronsum(cls):
    def f(a, b):
        return sparse.kronsum(cls(a), cls(b), format="csc")

    a, b = DENSE[:, :3], DENSE[:2, :2]
    found = cr.vjp(f, a, b)[0]
    assert type(found) is type(f(a, b))
    np.testing.assert_allclose(found.toarray(), f(a, b).toarray())
    testing.test_grads(lambda a, b: f(a, b).toarray(order="F"), a, b)


def test_a_sparse_argument_is_a_separate_copy():
    total = cr.primitive(lambda a: (a * a).sum())

    @cr.rrule.register(total)
    def overwriting_rrule(f, a):
        y = f(a)
        a.data *= 2
        return y, lambda dy: (cr.NoTangent(), a * dy)

    given = CSR.copy()
    _, pullback = cr.vjp(total, given)
    np.testing.assert_array_equal(given.data, CSR.data)
    given.data *= 3
    np.testing.assert_allclose(pullback(1.0)[0].data, 2 * CSR.data)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, int])
def test_a_quotient_by_a_number_has_scipys_dtype(dtype):
    a, s = (3 * CSR).astype(dtype), np.float32(2)
    assert cr.vjp(lambda s: a / s, s)[0].dtype == (a / s).dtype


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("cls", ["csr_array", "csc_array"])
@pytest.mark.parametrize(
    "use",
    [
        lambda a: a.sort_indices(),
        lambda a: a.sum_duplicates(),
        lambda a: a.sorted_indices(),
        lambda a: sparse.linalg.spsolve(a, np.ones(2)),
        lambda a: sparse.linalg.splu(a),
        lambda a: sparse.linalg.norm(a, 1),
        lambda a: a.astype(np.float32),
        lambda a: a.sum(),
        lambda a: a.mean(),
        lambda a: a**2,
        lambda a: -a,
        abs,
    ],
)
def test_entries_are_sorted_in_place_when_scipy_sorts_them(cls, use):
    def f(values):
        a = getattr(sparse, cls)((values.copy(), [1, 0, 1, 0], [0, 2, 4]))
        before = a @ np.array([1.0, 2.0])
        use(a)
        return np.concatenate([before, a.data * (1 + a.indices), a @ before])

    values = np.array([1.0, 4.0, 3.0, 2.0])
    np.testing.assert_array_equal(cr.vjp(f, values)[0], f(values))
    exact = np.transpose([(f(values + d) - f(values - d)) / 2 for d in np.eye(4)])  # f is quadratic
    np.testing.assert_allclose(cr.jacobian(f)(values), exact)
    np.testing.assert_allclose(cr.grad(lambda x: f(x) @ np.arange(8))(values), np.arange(8) @ exact)


def test_repeated_entries_are_merged_in_place():
    def f(values):
        a = sparse.coo_array((values, ([0, 0, 0], [1, 0, 1])))
        a.sum_duplicates()
        return a.data

    np.testing.assert_array_equal(cr.jacobian(f)(np.ones(3)), [[0, 1, 0], [1, 0, 1]])
