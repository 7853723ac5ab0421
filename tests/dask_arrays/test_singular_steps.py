"""Singular steps in a function that also has Dask data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.dask_arrays.comparing import da, refusing

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DATA = np.random.default_rng(0).uniform(0.5, 2, size=(12, 2))
ROWS = da.from_array(DATA, chunks=(5, 2))
ZERO, V = np.zeros(2), np.array([1.0, -2.0])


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
        cr.grad(SMOOTH[name])(ZERO)


@pytest.mark.parametrize("name", SMOOTH)
def test_and_in_forward_mode(name):
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        cr.jvp(SMOOTH[name], (ZERO,), (abs(V),))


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
        lambda r: np.sum(abs(r) ** 2),
        lambda r: np.sum((2 * abs(r)[1:]) ** 2),
        lambda r: np.std(r) ** 2,
        lambda r: np.sum(np.square(np.hypot(r, 2 * r))),
        lambda r: np.sum(np.where(np.arange(12) > 3, np.sqrt(r * r), 0) ** 2),
    ],
)
def test_the_square_of_a_lazy_length(square):
    expected = cr.hvp(lambda w: square(DATA @ w), V, V)  # it is quadratic
    assert_allclose(cr.hvp(lambda w: square(ROWS @ w), ZERO, V), expected)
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
        cr.hvp(softplus, ZERO, V)
    with pytest.raises(cr.DifferentiationError, match="singular here"):
        cr.grad(lambda w: np.sum(np.where(ROWS @ w == 0, 1, np.expm1(ROWS @ w) / (ROWS @ w))))(ZERO)
    assert_allclose(cr.hvp(lambda w: np.sum(abs(ROWS @ w)), ZERO, V), 0)
