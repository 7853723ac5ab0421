"""`vmap` as its users meet it: axes, structs, primitives, what falls back on a loop, and bad input."""

import dataclasses
import functools
import math
import numbers
import pickle
import random
from unittest import mock

import numpy as np
import pytest

import chainrules as cr
from chainrules import NoTangent, rrule
from tests.batching.agreement import assert_agree, check, looped

rng = np.random.default_rng(0)
ROWS, W, A = rng.normal(size=(6, 3)), rng.normal(size=3), rng.normal(size=(3, 3)) + 3 * np.eye(3)
PICKS = np.array([0, 2, 1, 1, 0, 2])


def counted(f):
    def wrapper(*args):
        wrapper.calls += 1
        return f(*args)

    wrapper.calls = 0
    return wrapper


@pytest.fixture
def no_loops():
    refuse = mock.Mock(side_effect=AssertionError("vmap looped"))
    with mock.patch("chainrules.batching.calls.loop", refuse), mock.patch("chainrules.batching.mapping.loop", refuse):
        yield
    assert not refuse.called


def masked(x):
    x = x.copy()
    x[x < 0] = 0
    x[np.argmax(x)] += x[0]
    return x


FAMILIES = {
    "elementwise": lambda x: np.where((x > 0) & ~(x > 1), np.hypot(x, W), np.clip(x, -0.5, 2)),
    "reductions": lambda x: np.mean(x) * np.max(x) + np.std(x, keepdims=True) + np.linalg.norm(x) * np.prod(x),
    "scans": lambda x: np.cumsum(x) * np.cumprod(x) + np.diff(x, prepend=0),
    "shapes": lambda x: np.roll(np.outer(x, W).T.reshape(-1), 2) * np.tile(x, 3) + np.pad(x, 3),
    "indexing": lambda x: x[[0, 0, 2]] * x[::-1] * np.take(x, np.argsort(x)),
    "writes": masked,
    "joining": lambda x: np.vstack([np.concatenate([x, W]), np.hstack([x, x]), np.stack([x, W], -1).ravel()]),
    "products": lambda x: A @ x + x @ A + np.dot(x, x) + np.einsum("i,ij,j", x, A, x) + np.cross(x, W),
    "solving": lambda x: np.linalg.solve(A, x) + np.linalg.inv(A + np.diag(x)) * np.linalg.det(A + np.diag(x)),
    "factors": lambda x: np.linalg.cholesky(A @ A.T + np.outer(x, x)) * np.linalg.eigvalsh(A + np.diag(x)),
    "fft": lambda x: np.abs(np.fft.fft(x)) + np.fft.irfft(np.fft.rfft(x) ** 2, 3),
    "sorting": lambda x: np.sort(x) * W,
    "tables": lambda x: np.isin(np.argsort(x), [0, 2], assume_unique=True) * x * np.searchsorted(np.sort(W), x),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_common_families_have_batching_rules(family, no_loops):
    f = FAMILIES[family]
    check(f, ROWS)
    check(cr.grad(lambda x: np.sum(np.sin(f(x)))), ROWS)
    check(lambda x: cr.jvp(f, (x,), (W,)), ROWS)


def test_axes_structs_and_keywords():
    @dataclasses.dataclass
    class Pair:
        a: np.ndarray
        b: float

    def f(p, v, *, k):
        return {"dot": p.a @ v * p.b, "scaled": k * v, "shared": W, "name": "text"}

    axes = {"dot": 0, "scaled": -1, "shared": None, "name": None}
    got = cr.vmap(f, (Pair(0, None), 1), axes)(Pair(ROWS, 2.0), ROWS.T, k=PICKS)
    assert_agree(got, {"dot": 2 * np.sum(ROWS**2, 1), "scaled": ROWS.T * PICKS, "shared": W, "name": "text"})


def test_lists_and_ranges_stand_for_arrays():
    assert_agree(cr.vmap(np.dot)(ROWS.tolist(), range(6)), ROWS * np.arange(6)[:, None])


def test_results_are_the_callers_own_and_arguments_are_left_alone():
    def f(row, shared):
        y = row * 2
        row[0] = shared[1] = row[1]
        return row[1:], y, y, W, shared

    rows, shared = ROWS.copy(), W.copy()
    results = [*cr.vmap(f, (0, None))(rows, shared), cr.vmap(lambda row: row)(rows)]
    assert_agree([rows, shared, results[4][:, 1]], [ROWS, W, ROWS[:, 1]])
    for i, y in enumerate(results):
        assert y.flags.writeable and not any(np.shares_memory(y, other) for other in (rows, W, *results[:i]))


def test_one_array_passed_twice_stays_one():
    def f(a, b):
        a[0] = 7
        return b

    assert np.all(cr.vmap(f)(ROWS, ROWS)[:, 0] == 7)


def test_many_examples_of_an_outer_product_keep_their_strong_zeros():
    rows = rng.normal(size=(1500, 3))
    gradients = cr.vmap(cr.grad(lambda a, row: (row @ a)[0]), (None, 0))
    for last in (1.0, np.inf):
        rows[-1] = last
        with np.errstate(invalid="ignore"):
            assert_agree(gradients(A, rows), np.pad(rows[..., None], [(0, 0), (0, 0), (0, 2)]))


def test_no_examples():
    assert cr.vmap(cr.grad(lambda x: np.linalg.solve(A, x) @ np.convolve(x, W, "same")))(ROWS[:0]).shape == (0, 3)


def test_single_precision_sums_stay_pairwise():
    columns = np.full((300_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(cr.vmap(np.sum, 1)(columns), 30_000, 1e-6)


def test_it_binds_as_a_method_and_pickles():
    class Model:
        @cr.vmap
        def twice(self, x):
            return 2 * x

    assert_agree(Model().twice(ROWS), 2 * ROWS)
    assert_agree(pickle.loads(pickle.dumps(cr.vmap(np.sum)))(ROWS), ROWS.sum(1))


def test_nested_with_indices_of_either_level(no_loops):
    picks = cr.vmap(cr.vmap(lambda row, i: row[i] * masked(row), (None, 0)), (0, None))
    assert_agree(picks(ROWS, PICKS), ROWS[:, PICKS, None] * looped(masked, ROWS)[:, None])
    assert_agree(cr.vmap(lambda i: cr.vmap(lambda row: row[i])(ROWS))(PICKS), ROWS.T[PICKS])


def test_a_shared_table_takes_each_examples_index(no_loops):
    gradient = cr.grad(lambda table, i: table[i].sum())
    check(lambda i: gradient(A, i), PICKS)
    compiled = cr.compile(cr.vmap(cr.grad(lambda table, i: table[i] @ table[i]), (None, 0)))
    for picks in (PICKS, PICKS[::-1].copy()):
        assert_agree(compiled(A, picks), 2 * np.eye(3)[picks][..., None] * A)


def test_adapted_code_stays_in_the_batch(no_loops):
    def f(row):
        out = np.zeros(2)
        out[1] = math.sin(row[0]) * float(row[1])
        return np.array([out[1], row[2]]) @ W[:2]

    check(cr.adapt(f), ROWS)
    check(cr.grad(cr.adapt(f)), ROWS)


def test_a_checkpoint_inside_still_saves_memory():
    with_count = mock.Mock(side_effect=lambda x: np.sin(x) * x)
    inner = functools.partial(with_count)
    found = cr.grad(lambda rows: cr.vmap(cr.checkpoint(inner))(rows).sum())(ROWS)
    assert_agree(found, np.cos(ROWS) * ROWS + np.sin(ROWS))
    assert with_count.call_count == 2  # the second run is that of the backward pass


def test_a_write_hands_an_outer_array_and_its_views_to_the_batch():
    def total(w, use):
        def f(row):
            z = 2 * w
            head = z[:1]
            z[0] = np.maximum(row[0], 0)
            return use(head, z)

        return cr.vmap(f)(ROWS).sum()

    assert_agree(cr.grad(total)(W, lambda head, z: head[0] * z[1]), np.array([0, 2 * ROWS[:, 0].clip(0).sum(), 0]))
    with pytest.raises(cr.TracerError, match="branch"):
        cr.grad(total)(W, lambda head, z: z[1] if head else -z[1])


def stale_copy(row):
    out = np.zeros_like(row)
    plain = np.asarray(out)
    out[0] = row[0]
    return plain


def with_fallback(row):
    try:
        return np.linalg.cholesky(np.diag(row + 1))
    except np.linalg.LinAlgError:
        return np.eye(3)


@np.errstate(invalid="raise")
def with_trap(row):
    try:
        return np.sqrt(row[0])
    except FloatingPointError:
        return 0 * row[0]


def doubled_where_negative(row):
    row = row.copy()
    row[row < 0] *= 2
    return row


@pytest.mark.parametrize(
    "f",
    [
        lambda row: math.sin(row[0]),
        lambda row: np.array([row[0], 2 * row[1]]),
        lambda row: A[np.argmax(row)],
        lambda row: row[row > 0].sum(),
        lambda row: row * int(3 * row[0]),
        lambda row: row[np.argmin(row) :].sum(),
        lambda row: {0: 1.0, 1: 2.0, 2: 5.0}[np.argmax(row)],
        lambda row: row * row.flags.c_contiguous,
        lambda row: np.sum(row * np.ma.masked_less(W, 0)),
        cr.grad(lambda row: np.sum(row * np.asarray(3 * row, int))),
        cr.grad(lambda row: np.array([row[0] * row[1], row[2]]).sum()),
        lambda row: np.emath.sqrt(row[0]) + 0j,
        lambda row: np.isrealobj(np.linalg.eigvals(np.stack([row[:2], row[1:]]))) * row,
        lambda row: np.isrealobj(np.linalg.eigvals(np.stack([row[:2], -row[1:]]))) * row,
        cr.grad(lambda row: np.sum(np.linalg.lstsq(A, row)[0]) * len(np.trim_zeros(np.maximum(row, 0)))),
        with_fallback,
        with_trap,
        stale_copy,
        doubled_where_negative,
    ],
)
def test_what_a_batch_cannot_follow_is_looped_over(f):
    check(f, ROWS)


def test_a_long_loop_warns():
    with pytest.warns(RuntimeWarning, match=r"looped over 1001 examples.*test_vmap.py:\d+"):
        cr.vmap(lambda x: math.sin(x))(np.zeros(1001))


class Noisy:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def draw(self):
        return self.generator.normal()

    def f(self, x):
        return x * self.draw()


noisy_slope = cr.primitive(lambda x: x)
rrule.register(noisy_slope)(lambda f, x: (f(x), lambda dy: (NoTangent(), x * dy * rng.normal())))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * rng.normal(),
        lambda x: x * np.random.normal(),
        lambda x: x * random.random(),
        lambda x: x * np.random.default_rng().normal(),
        functools.partial(lambda draw, x: x * draw(), rng.normal),
        cr.grad(lambda x: x * rng.normal()),
        Noisy().f,
        cr.grad(noisy_slope),
    ],
)
def test_each_example_gets_its_own_draw(f):
    assert len(set(cr.vmap(f)(np.ones(6)))) == 6


def test_a_coin_from_a_new_generator_is_tossed_for_each_example():
    assert len(set(cr.vmap(lambda x: x * (np.random.default_rng().random() < 0.5))(np.ones(100)))) == 2


def test_each_example_gets_its_own_item_of_an_iterator():
    items = iter(W)
    assert_agree(cr.vmap(lambda x: x * next(items))(W), W * W)


def test_the_draws_are_those_of_a_loop():
    assert_agree(cr.vmap(Noisy().f)(ROWS), looped(Noisy().f, ROWS))


def swallowing(row):
    try:
        return row if row[0] > 0 else -row
    except Exception:
        return 0 * row


@pytest.mark.parametrize("f", [lambda row: row if row[0] > 0 else -row, lambda row: max(row), swallowing])
def test_a_branch_names_the_line_and_the_fix(f):
    for g in (f, cr.grad(lambda row: np.sum(f(row)))):
        with pytest.raises(cr.TracerError, match=r"branch.*test_vmap.py:\d+\.\n.*np\.where"):
            cr.vmap(g)(ROWS)


def test_a_branch_on_which_all_agree_is_taken(no_loops):
    check(lambda row: row if np.all(np.isfinite(row)) else -row, ROWS)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: cr.vmap(np.add)(ROWS, ROWS[:4]), ValueError, "argument 0 has 6 and argument 1 has 4"),
        (lambda: cr.vmap(np.sum, 2)(ROWS), ValueError, r"axis 2 .* argument 0, of shape \(6, 3\)"),
        (lambda: cr.vmap(np.add)(ROWS, 2.0), ValueError, "in_axes=None"),
        (lambda: cr.vmap(np.sum, 0, 1)(ROWS), ValueError, "axis 1 .* the result"),
        (lambda: cr.vmap(np.sum, 0, None)(ROWS), ValueError, "depends on the example"),
        (lambda: cr.vmap(np.add, (0,))(ROWS, ROWS), ValueError, "2 positional arguments"),
        (lambda: cr.vmap(sum, ((0, 0, 0),))((ROWS, ROWS)), ValueError, "one axis for each part"),
        (lambda: cr.vmap(np.sum)(ROWS, axis=0), ValueError, "functools.partial"),
        (lambda: cr.vmap(np.sum, None)(ROWS), ValueError, "no array to map over"),
        (lambda: cr.vmap(np.sum, 0.0)(ROWS), TypeError, "an integer or None"),
        (lambda: cr.vmap(np.sum)(np.ma.masked_less(ROWS, 0)), TypeError, "MaskedArray"),
        (lambda: cr.vmap(lambda row: row[row > 0])(ROWS), cr.TracerError, "for one example"),
        (lambda: cr.vmap(lambda row: mock.Mock(held=row))(ROWS), cr.DifferentiationError, "Mock"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call()
    assert "test_vmap.py:" in str(caught.value)


def test_the_functions_own_error_comes_from_one_example():
    with pytest.raises(ValueError, match=r"\(3,\) \(2,\)"):
        cr.vmap(lambda row: row + np.ones(2))(ROWS)
    with pytest.raises(IndexError):
        cr.vmap(lambda row, i: row[i])(ROWS, PICKS + 1)


def test_a_value_that_escapes_is_refused():
    kept = []
    cr.vmap(lambda row: kept.append(row) or row)(ROWS)
    with pytest.raises(cr.TracerError, match="escaped"):
        kept[0] * 2


def test_a_black_box_is_looped_over_with_its_rule():
    """Its body overwrites its argument and reuses its result, and its pullback leaves NumPy."""
    buffer = np.zeros(3)

    @cr.primitive
    def square(x):
        x *= x
        buffer[:] = x
        return buffer

    @rrule.register(square)
    def _(f, x):
        slopes = [7 * float(v) for v in x]
        return f(x), lambda dy: (NoTangent(), np.array([s * float(d) for s, d in zip(slopes, dy)]))

    f, rows = counted(lambda x: square(x) @ W), ROWS.copy()
    assert_agree(cr.vmap(cr.value_and_grad(f))(rows), (ROWS**2 @ W, 7 * ROWS * W))
    assert_agree(cr.grad(lambda rows: cr.vmap(f)(rows).sum())(rows), 7 * ROWS * W)
    assert f.calls == 2 and np.array_equal(rows, ROWS)


def test_a_users_rule_for_a_numpy_function_sees_one_example():
    with cr.rule_scope():
        rrule.register(np.multiply)(lambda f, a, b: (f(a, b), lambda dy: (NoTangent(), dy * len(dy), dy * 0)))
        assert_agree(cr.grad(lambda rows: cr.vmap(lambda row: row * W)(rows).sum())(ROWS), np.full((6, 3), 3.0))


@pytest.mark.parametrize(("cls", "slope"), [(float, 7.0), (np.ndarray, 1.0)])
def test_a_rule_for_numbers_or_for_arrays_alone_goes_by_the_example(cls, slope):
    with cr.rule_scope():
        rrule.register(np.positive, cls)(lambda f, x: (f(x), lambda dy: (NoTangent(), 7 * dy)))
        assert_agree(cr.grad(lambda x: cr.vmap(np.positive)(x).sum())(W), np.full(3, slope))


@pytest.mark.parametrize(("body", "calls"), [(np.sin, 2), (math.sin, 7)])
def test_an_elementwise_primitive_is_called_once_if_it_takes_arrays(body, calls):
    body = counted(body)
    f = cr.primitive(lambda x: body(x))
    cr.scalar_rule(f, lambda y, x: 2 * np.cos(x))
    assert_agree(cr.vmap(cr.grad(f))(ROWS[:, 0]), 2 * np.cos(ROWS[:, 0]))
    assert body.calls == calls


def test_an_array_of_options_is_not_taken_for_an_operand():
    f = cr.primitive(lambda x, coefficients: np.polyval(coefficients, x))
    cr.scalar_rule(f, lambda y, x, coefficients: np.polyval(np.polyder(coefficients), x), None)
    check(lambda x: f(x, W), W)
    check(cr.grad(f), W, A)


def test_a_declared_primitive_is_called_once_at_any_depth():
    body = counted(lambda x, y: np.sum(x * y**2, axis=-1))
    f = cr.primitive(lambda x, y: body(x, y), batched=True)
    rrule.register(f)(lambda f, x, y: (f(x, y), lambda dz: (NoTangent(), dz[..., None] * y**2, 0 * y)))
    pairs = cr.vmap(cr.vmap(f, (None, 0)), (0, None))
    assert_agree(pairs(ROWS, ROWS), ROWS @ ROWS.T**2)
    assert body.calls <= 3  # the others check that both arrays were meant to have the axis
    assert_agree(cr.grad(lambda x: pairs(x, ROWS).sum())(ROWS), np.tile(np.sum(ROWS**2, 0), (6, 1)))


def test_an_argument_of_a_declared_primitive_may_be_meant_whole():
    f = cr.primitive(lambda x, weights: x * weights[0], batched=True)
    rrule.register(f)(lambda f, x, weights: (f(x, weights), lambda dy: (NoTangent(), dy * weights[0])))
    check(lambda x: f(x, W), A)


def test_sparse_arrays():
    sparse = pytest.importorskip("scipy.sparse")
    from chainrules.scipy.sparse import diags_array
    from chainrules.scipy.sparse.linalg import spsolve

    s = sparse.csr_array(A)
    f = counted(lambda x: np.sum(np.sin(s @ x) * spsolve((s + diags_array(x * x)).tocsr(), x @ s)))
    check(cr.grad(f), ROWS)
    assert f.calls == 7


@pytest.mark.parametrize("batched", [False, True])
def test_an_authors_body_gets_contiguous_arrays_of_its_own(batched):
    @cr.primitive(batched=batched)
    def scaled(x, shared):
        assert x.flags.c_contiguous and shared.flags.c_contiguous
        shared *= 2
        return x * shared

    rrule.register(scaled)(lambda f, x, shared: (f(x, shared), lambda dy: (NoTangent(), 2 * dy * A.T)))
    stack, shared = np.stack([A, 2 * A]).T, A.copy().T
    assert_agree(cr.vmap(lambda x: scaled(x, shared), 2)(stack), 2 * A.T * np.stack([A.T, 2 * A.T]))
    assert np.array_equal(shared, A.T)


def test_an_elementwise_primitive_with_two_results():
    both = cr.primitive(lambda x: (np.sin(x), np.cos(x)))
    cr.scalar_rule(both, lambda y, x: (y[1], -y[0]))
    check(cr.grad(lambda x: np.sum(both(x)[0] * both(x)[1] ** 2)), ROWS)


def test_type_tests_take_the_branch_of_one_example():
    def f(row, i):
        kinds = [(row, np.ndarray), (row[0], float), (i, np.integer), (i, numbers.Integral), (row[0] > 0, np.bool_)]
        return np.array([isinstance(*pair) for pair in kinds] + [isinstance(i, float), np.isscalar(row[0])])

    check(f, ROWS, PICKS)


def test_code_that_could_tell_a_tracer_gets_plain_examples():
    def catches(row):
        try:
            return len(memoryview(row)) * row[0]
        except Exception:
            return 0.0

    rows = np.ones((2, 3))
    assert cr.vmap(catches)(rows).tolist() == [3, 3]
    assert cr.vmap(lambda row: row[0] * (2 if type(row) is np.ndarray else 5))(rows).tolist() == [2, 2]


def test_a_scalar_rule_whose_body_reads_its_whole_array_sees_one_example():
    quantise = cr.primitive(lambda x: np.round(x / (step := abs(x).max() / 7)) * step)
    cr.scalar_rule(quantise, lambda y, x: 1.0)
    rows = np.array([[3.0, 7.0], [30.0, 70.0]])
    assert np.allclose(cr.vmap(quantise)(rows), rows) and np.allclose(cr.vmap(quantise)(rows[::-1]), rows[::-1])


@pytest.mark.parametrize("f", [np.triu, np.tril, np.roll, np.rot90, np.linalg.matrix_power])
@pytest.mark.parametrize("count", [2, 6])
def test_an_option_of_the_inner_map_is_not_paired_with_the_outer_examples(f, count):
    matrices = rng.normal(size=(count, 3, 3))
    got = cr.vmap(lambda a: cr.vmap(lambda k: f(a, k))(PICKS))(matrices)
    assert_agree(got, np.array([[f(a, k) for k in PICKS] for a in matrices]))


def test_floats_written_into_integers_carry_no_derivative():
    def loss(row, counts):
        counts = counts.copy()
        counts[:] = 3 * row
        np.put(counts, 0, 5 * row[1])
        return row @ counts

    expected = np.trunc(ROWS[:, [1, 1, 2]] * [5, 3, 3])
    assert_agree(cr.vmap(cr.grad(loss))(ROWS, np.zeros(ROWS.shape, int)), expected)


@pytest.mark.parametrize(
    "f",
    [
        lambda row, i: {"w1": 2.0}.get(f"w{i}", 1.0) * row,
        lambda row, i: row * (str(row > 0) == str(ROWS[0] > 0)),
        lambda row, i: row * f"{row[0]:.1f}".startswith("-"),
        lambda row, i: row * np.asarray(3 * row, int),
    ],
)
def test_text_and_plain_integers_are_those_of_each_example(f):
    check(f, ROWS, PICKS)


def test_each_example_gets_its_own_quasi_random_point():
    qmc = pytest.importorskip("scipy.stats.qmc")
    sequence = qmc.Halton(3, scramble=False)
    assert_agree(cr.vmap(lambda row: row + sequence.random()[0])(ROWS), ROWS + qmc.Halton(3, scramble=False).random(6))


@pytest.mark.parametrize("name", ["CubicSpline", "make_interp_spline"])
def test_a_spline_is_read_in_one_batch(name, no_loops):
    build = getattr(pytest.importorskip("chainrules.scipy").interpolate, name)
    check(cr.value_and_grad(build(np.linspace(-2, 2, 6), ROWS[:, 0])), ROWS[:, 1])


@pytest.mark.parametrize("transform", [cr.jacobian, lambda f: lambda row: cr.jvp(f, (row,), (W,))])
@pytest.mark.parametrize("with_rule", [False, True])
def test_a_primitive_may_branch_under_any_derivative(transform, with_rule):
    f = cr.primitive(lambda row: 2 * row if row[0] > 0 else 3 * row[::-1])
    if with_rule:
        cr.frule.register(f)(lambda dxs, f, row: (f(row), 2 * dxs[1] if row[0] > 0 else 3 * dxs[1][::-1]))
    check(transform(f), ROWS)


def test_a_write_to_a_plain_mask():
    def f(row):
        mask = np.zeros(2, bool)
        mask[0] = row[1] > 0
        return np.sum(row * mask)

    assert cr.vmap(f)(np.array([[1.0, 2.0], [3.0, -4.0]])).tolist() == [1, 0]
