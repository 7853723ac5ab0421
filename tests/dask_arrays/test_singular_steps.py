"""Singular steps in a function that also has Dask data."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules.dask_arrays import pooling
from tests.dask_arrays.comparing import computed, da, dask, refusing
from tests.engine.singular_programs import HARMLESS
from tests.engine.singular_programs import SMOOTH as STEPS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DATA = np.random.default_rng(0).uniform(0.5, 2, size=(12, 2))
ROWS = da.from_array(DATA, chunks=(7, 2))
ZERO, V = np.zeros(2), np.array([1.0, -2.0])


@pytest.fixture(autouse=True)
def in_one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def box_cox(w):
    return np.sum(np.log(ROWS) if w[0] == 0 else (ROWS ** w[0] - 1) / w[0]) + w[1]


SMOOTH = {
    "special case": box_cox,
    "root in a penalty": lambda w: np.sum(ROWS @ w) + np.sum(np.cos(np.sqrt(w))),
    "root before the data": lambda w: np.sum(np.cos(ROWS * np.sqrt(w))),
    "root before a sort": lambda w: np.sum(np.cos(ROWS * np.sort(np.sqrt(w + np.array([0.0, 1.0]))))),
    "pole": lambda w: np.sum(ROWS / (1 + 2 / w)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_singular_step_of_the_parameters_is_refused(name):
    with pytest.raises(cr.DifferentiationError, match=r"(?s)test_singular_steps.py.*singular here"):
        computed(cr.grad(SMOOTH[name])(ZERO))


@pytest.mark.parametrize("name", SMOOTH)
def test_and_in_forward_mode(name):
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        computed(cr.jvp(SMOOTH[name], (ZERO,), (abs(V),)))


@pytest.mark.parametrize(
    "f",
    [
        lambda w, rows: np.sum(rows @ np.where(w > 0, np.sqrt(w), 0)),
        lambda w, rows: np.sum(rows @ w) + np.sum(np.where(w > 0, w * np.log(w), 0)),
        lambda w, rows: np.sum(np.maximum(rows @ w, 0)) + np.sum(abs(w)) + np.linalg.norm(w - w[0]) ** 2,
        lambda w, rows: np.sum(np.where(rows * w > 0, rows * w, 0)),
    ],
)
def test_masks_and_kinks_compute_nothing(f):
    w = np.array([0.0, 1.0])
    with refusing():
        gradient = cr.grad(f)(w, ROWS)
    assert_allclose(gradient, cr.grad(f)(w, DATA))


def test_the_square_of_a_length_in_memory():
    product = cr.hvp(lambda w: np.sum((ROWS @ w) ** 2) + np.linalg.norm(w) ** 2, ZERO, V)
    assert_allclose(product, 2 * DATA.T @ DATA @ V + 2 * V)


@pytest.mark.parametrize(
    "square",
    [
        lambda r: np.linalg.norm(r) ** 2,
        lambda r: np.sum((2 * abs(r)[1:]) ** 2),
        lambda r: np.sum(np.square(np.hypot(r, 2 * r))),
        lambda r: np.sum(np.where(np.arange(12) > 3, np.sqrt(r * r), 0) ** 2),
    ],
)
def test_the_square_of_a_lazy_length(square):
    expected = cr.hvp(lambda w: square(DATA @ w), V, V)  # it is quadratic
    fitted = (ROWS * V)[:, 0] + (ROWS * V)[:, 1]
    with refusing():
        product = cr.hvp(lambda w: square((ROWS * w)[:, 0] + (ROWS * w)[:, 1] - fitted), V, V)
    assert_allclose(product, expected)


def test_a_start_from_zeros_with_kinks_in_the_data():
    def softplus(w):
        return np.sum(np.maximum(ROWS @ w, 0) + np.log1p(np.exp(-abs(ROWS @ w))))

    with refusing():
        gradient = cr.grad(softplus)(ZERO)
        product = cr.hvp(lambda w: np.sum(np.logaddexp(0, ROWS @ w) + np.log(1 / (1 + np.exp(ROWS @ w)))), ZERO, V)
    assert_allclose(gradient, DATA.sum(0) / 2)
    assert_allclose(product, 0, atol=1e-14)
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        cr.hvp(softplus, ZERO, V).compute()
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        cr.grad(lambda w: np.sum(np.where(ROWS @ w == 0, 1, np.expm1(ROWS @ w) / (ROWS @ w))))(ZERO).compute()
    assert_allclose(cr.hvp(lambda w: np.sum(abs(ROWS @ w)), ZERO, V), 0)


ONE_ZERO = np.array([0.5, 0.0, 0.25])
WAYS = {
    "grad": lambda f, x: cr.grad(f)(x),
    "jvp": lambda f, x: cr.jvp(f, (x,), (np.ones(x.shape),))[1],
    "hvp": lambda f, x: cr.hvp(f, x, np.ones(x.shape)),
}


def outcome(derivative):
    try:
        return np.asarray(derivative())
    except cr.DifferentiationError as error:
        assert "singular here" in str(error)
        return None


@pytest.mark.parametrize(
    ("name", "way", "lazy"),
    [
        ("cosine of a root", "grad", "data"),
        ("saturation", "jvp", "argument"),
        ("cube root", "grad", "argument"),
        ("patched", "grad", "argument"),
        ("NaN replaced", "jvp", "data"),
        ("NaN skipped", "grad", "data"),
        ("threshold", "grad", "data"),
        ("signed", "jvp", "data"),
        ("cosine of a length", "hvp", "argument"),
        ("series", "grad", "data"),
        ("power by a root", "grad", "argument"),
        ("kink", "grad", "argument"),
    ],
)
def test_a_step_on_lazy_values_is_settled_as_in_memory(name, way, lazy):
    step, points = (STEPS | HARMLESS)[name][0], da.from_array(ONE_ZERO, chunks=2)
    if lazy == "data":
        expected = outcome(lambda: WAYS[way](lambda w: np.sum(step(ONE_ZERO + (w - 1))), np.ones(1)))
        with refusing():
            found = WAYS[way](lambda w: np.sum(step(points + (w - 1))), np.ones(1))
    else:
        expected = outcome(lambda: WAYS[way](lambda x: np.sum(step(x)), ONE_ZERO))
        with refusing():
            found = WAYS[way](lambda x: np.sum(step(x)), points)
    found = outcome(found.compute)
    assert (found is None) == (expected is None)
    if found is not None:
        assert_allclose(found, expected, atol=1e-12)


def runs_of(f, x):
    runs = []
    gradient = cr.grad(lambda x: (runs.append(None), f(x))[1])(x).compute()
    return gradient, len(runs)


def test_an_ordinary_point_takes_one_run_and_a_mask_is_not_probed():
    def f(x):
        return np.sum(np.where(x > 0, x * np.log(x), 0))

    assert runs_of(f, da.from_array(ONE_ZERO + 1, chunks=2))[1] == 1
    gradient, runs = runs_of(f, da.from_array(ONE_ZERO, chunks=2))
    assert_allclose(gradient, cr.grad(f)(ONE_ZERO))
    assert runs <= 3


def test_rows_of_zeros_are_no_special_case():
    rows = np.array([[0.0, 0], [1, 2], [3, 1]])

    def loss(w, rows):
        z = rows @ w
        return np.sum(np.where(z == 0, 1, np.expm1(z) / z) + np.cos(np.sqrt(z * z)))

    assert_allclose(cr.grad(loss)(V, da.from_array(rows, chunks=2)), cr.grad(loss)(V, rows))


def test_one_entry_among_more_than_the_probe_can_hold(monkeypatch):
    monkeypatch.setattr(pooling, "_MOST", 8)
    x = np.linspace(0.5, 2, 120).reshape(40, 3)
    x[17, 1] = 0
    lazy = da.from_array(x, chunks=(25, 3))
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        cr.grad(lambda x: np.sum(np.cos(np.sqrt(x))))(lazy).compute()
    assert_allclose(cr.grad(lambda x: np.sum(x * np.sqrt(x)))(lazy), 1.5 * np.sqrt(x))


def test_a_root_of_a_lazy_overflow_is_loud_in_forward_mode_unless_it_is_masked():
    w = np.array([1.0, 1e200])
    with pytest.raises(cr.DifferentiationError, match="overflowed"):
        cr.jvp(lambda w: np.sum(np.sqrt(1 + (ROWS * w) ** 2)), (w,), (V,))[1].compute()
    gradient = cr.grad(lambda w: np.sum(np.where([True, False], np.sqrt((ROWS * w) ** 2), 0)))(w)
    assert_allclose(gradient, [DATA[:, 0].sum(), 0])


@pytest.mark.parametrize("f", [lambda z: np.log(1 + np.exp(z)), lambda z: np.sqrt(1 + z**200)])
def test_an_overflow_in_lazy_values_is_loud(f):
    gradient = cr.grad(lambda w: np.sum(f(ROWS * w)))(np.array([1.0, 500]))
    for _ in range(2):
        with pytest.raises(cr.DifferentiationError, match="overflowed"):
            gradient.compute()


def test_threads_name_the_line_and_see_the_argument_as_it_was():
    w = ZERO.copy()
    product = cr.hvp(lambda w: np.sum(np.cos(abs(ROWS @ w))), w, V)
    w += 1
    with dask.config.set(scheduler="threads"), pytest.raises(cr.DifferentiationError, match=r"(?s)singular.*steps.py"):
        product.compute()


def test_a_rectifier_on_padding_takes_one_run():
    padded = da.from_array(np.array([[0.0, 0], [1, 2], [3, -1]]), chunks=2)

    def leaky(z):
        return np.where(z > 0, z, z / 10)

    assert runs_of(lambda w: np.sum(leaky(leaky(padded @ w))), V)[1] == 1
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        cr.grad(lambda w: np.sum(leaky(ROWS @ w) - leaky(-(ROWS @ w))))(ZERO).compute()


def test_the_function_is_run_again_as_it_was_called():
    rng, gradients = np.random.default_rng(0), []
    for offset in (0.0, 1.0):
        gradients.append(cr.grad(lambda w: np.sum(np.cos(np.sqrt(ROWS @ w + offset))) + rng.normal())(ZERO))  # noqa: B023
    state = rng.bit_generator.state
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        gradients[0].compute()
    assert rng.bit_generator.state == state


def test_a_model_that_keeps_an_activation_is_freed():
    class Model:
        def loss(self, w):
            self.z = ROWS @ w
            return np.sum(1 / self.z)

    model = Model()
    cr.grad(model.loss)(V).compute()
    model = weakref.ref(model)
    gc.collect()
    assert model() is None


def test_a_block_is_judged_with_the_whole_function():
    padded = DATA * (np.arange(12) != 3)[:, None]

    def loss(w, rows):
        return np.sum(cr.blockwise(lambda z: np.sign(z) * np.log1p(abs(z)))(rows @ w))

    assert_allclose(cr.grad(loss)(V, da.from_array(padded, chunks=(7, 2))), cr.grad(loss)(V, padded))
    for f in (lambda w: loss(w, ROWS), lambda w: np.sum(cr.blockwise(lambda z: np.sqrt(z))(ROWS @ w) ** 2)):
        with pytest.raises(cr.DifferentiationError, match="singular here"):
            cr.grad(f)(ZERO).compute()


@pytest.mark.parametrize(
    "f", [lambda a, b: np.copysign(np.log1p(abs(a)), a), lambda a, b: np.hypot(a, b) * np.cos(np.arctan2(b, a))]
)
def test_tests_that_have_a_derivative(f):
    def loss(w, rows):
        return np.sum(f(rows @ w, rows[:, 0] * w[0]))

    assert_allclose(cr.grad(loss)(V, ROWS), cr.grad(loss)(V, DATA))
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        cr.grad(loss)(ZERO, ROWS).compute()
